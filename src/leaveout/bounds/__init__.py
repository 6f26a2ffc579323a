"""Bounds on leave-one-out that are fixed before any data are seen.

These are the results of Celisse and Guedj (2016), "Stability revisited: new generalisation
bounds for the Leave-one-Out". ``form="paper"`` keeps the paper's shape and constants, corrected
where the printed statement is false. ``form="sharp"``, the default, is the tightest version
proved in the Theory page.

Notation: the n rows are independent draws from one population. Δ is the leave-one-out risk minus
the true risk of the model fitted on all rows. S_q(n) is the L^q norm of the change in the loss at
a fresh row when one of n training rows is removed. A half-width h has P(|Δ| > h) ≤ delta.
"""

from leaveout.bounds._general import (
    efron_stein,
    loo_moment_bound,
    moment_bound,
    risk_moment_bound,
    second_moment_bound,
    tail_from_moments,
)
from leaveout.bounds._knn import knn_half_width, knn_rows_needed, knn_stability
from leaveout.bounds._ridge import (
    ridge_coefficient_change,
    ridge_loss_spread,
    ridge_moment_bound,
    ridge_residual_sum,
    ridge_stability,
)
from leaveout.bounds._ridge_tails import ridge_half_width, ridge_half_widths, ridge_rows_needed

__all__ = [
    "efron_stein",
    "knn_half_width",
    "knn_rows_needed",
    "knn_stability",
    "loo_moment_bound",
    "moment_bound",
    "ridge_coefficient_change",
    "ridge_half_width",
    "ridge_half_widths",
    "ridge_loss_spread",
    "ridge_moment_bound",
    "ridge_residual_sum",
    "ridge_rows_needed",
    "ridge_stability",
    "risk_moment_bound",
    "second_moment_bound",
    "tail_from_moments",
]
