"""Results for any algorithm that ignores the order of its rows."""

import math
from collections.abc import Sequence

import numpy as np

from leaveout.bounds import _checks as check

KAPPA = 1.271


def efron_stein(
    changes: Sequence[float] | None = None,
    *,
    q: float,
    sum_of_squares: float | None = None,
    form: str = "sharp",
) -> float:
    """Bound ‖F − EF‖_q for a function F of independent variables (Proposition 2).

    The bound is √(c Σ changes²), with c = q − 1 (sharp) or c = 2κq, κ = 1.271 (paper).
    The proposition's own form is √(2κq sum_of_squares), which is smaller when few variables can
    matter at once. At q = 2 its sharp form is Efron and Stein's, with ½ for 2κq.

    Parameters
    ----------
    changes : sequence of float
        For each variable, the L^q norm of the change in F when it is removed or redrawn.
    q : float
        At least 2.
    sum_of_squares : float
        In place of `changes`: the L^(q/2) norm of the sum, over the variables, of the squared
        change in F when that one is redrawn.
    form : {"sharp", "paper"}

    Examples
    --------
    >>> efron_stein([0.5] * 4, q=2)
    1.0
    """
    q = check.finite("q", q, 2)
    if (changes is None) == (sum_of_squares is None):
        raise ValueError("Give exactly one of changes and sum_of_squares.")
    if changes is None:
        factor = 0.5 if check.is_sharp(form) and q == 2 else 2 * KAPPA * q
        return math.sqrt(factor * check.finite("sum_of_squares", sum_of_squares, 0))
    length = math.hypot(*(check.finite("changes", change, 0) for change in changes))
    return math.sqrt(q - 1 if check.is_sharp(form) else 2 * KAPPA * q) * length


def risk_moment_bound(n: int, *, q: float, stability: float, form: str = "sharp") -> float:
    """Bound ‖L − EL‖_q, where L is the true risk of the fitted model (Lemma 4).

    The bound is √((q − 1) n) S_q(n), with 2κq for q − 1 in the paper's form.

    Parameters
    ----------
    n : int
        Rows, at least 2.
    q : float
        At least 2.
    stability : float
        An upper bound on S_q(n).
    form : {"sharp", "paper"}
    """
    change = check.finite("stability", stability, 0)
    return math.sqrt(check.count("n", n, 2)) * efron_stein([change], q=q, form=form)


def loo_moment_bound(
    n: int, *, q: float, previous_stability: float, spread: float, form: str = "sharp"
) -> float:
    """Bound ‖R − ER‖_q, where R is the leave-one-out risk (Lemma 3).

    ::

        sharp   √((q − 1) / n) [(n − 1) S_q(n − 1) + V_q]
        paper   2 √(κq / n) [2n S_q(n − 1) + V_q]

    Parameters
    ----------
    n, q, previous_stability, spread, form
        As in `moment_bound`.
    """
    n, q = check.count("n", n, 2), check.finite("q", q, 2)
    previous = check.finite("previous_stability", previous_stability, 0)
    spread = check.finite("spread", spread, 0)
    if check.is_sharp(form):
        return math.sqrt((q - 1) / n) * ((n - 1) * previous + spread)
    return 2 * math.sqrt(KAPPA * q / n) * (2 * n * previous + spread)


def moment_bound(
    n: int,
    *,
    q: float,
    stability: float,
    previous_stability: float,
    spread: float,
    form: str = "sharp",
) -> float:
    """Bound ‖Δ − EΔ‖_q for any algorithm, from its stability (Theorem 2).

    ::

        sharp   √((q − 1) n) [S_q(n) + (1 − 1/n) S_q(n − 1) + V_q / n]
        paper   √(κqn) [√2 S_q(n) + 4 S_q(n − 1)] + 2 √(κq / n) V_q

    Since |EΔ| ≤ S_1(n), adding `stability` to the result bounds ‖Δ‖_q.

    Parameters
    ----------
    n : int
        Rows, at least 2.
    q : float
        At least 2.
    stability, previous_stability : float
        Upper bounds on S_q(n) and S_q(n − 1). A value measured on the sample is an estimate, and
        makes the result an estimate too.
    spread : float
        An upper bound on V_q: the L^q norm of the difference between the losses of one fitted
        model at two fresh rows.
    form : {"sharp", "paper"}

    Examples
    --------
    >>> round(moment_bound(100, q=2, stability=0.01, previous_stability=0.01, spread=1), 3)
    0.299
    """
    return risk_moment_bound(n, q=q, stability=stability, form=form) + loo_moment_bound(
        n, q=q, previous_stability=previous_stability, spread=spread, form=form
    )


def second_moment_bound(
    n: int, *, stability: float, previous_stability: float, loss_sd: float
) -> float:
    """Bound ‖Δ‖_2 for any algorithm, without the factor √n of Theorem 2.

    The bound is √(σ²/n + (1 − 1/n) S_2(n − 1)²) + S_2(n). Divided by √delta it is a half-width.

    Parameters
    ----------
    n : int
        Rows, at least 2.
    stability, previous_stability : float
        Upper bounds on S_2(n) and S_2(n − 1).
    loss_sd : float
        An upper bound on σ, where σ² is the variance of the loss at a fresh row, averaged over
        models fitted on n − 1 rows.
    """
    n = check.count("n", n, 2)
    noise = check.finite("loss_sd", loss_sd, 0) / math.sqrt(n)
    overlap = math.sqrt(1 - 1 / n) * check.finite("previous_stability", previous_stability, 0)
    return math.hypot(noise, overlap) + check.finite("stability", stability, 0)


def tail_from_moments(
    scales: Sequence[float],
    powers: Sequence[float],
    *,
    delta: float = 0.05,
    constant: float = 1.0,
    q_min: float = 2.0,
    form: str = "sharp",
) -> float:
    """Turn moment bounds into a t with P(|X| > t) ≤ delta (Proposition 4).

    Suppose that E|X|^q ≤ C (Σ λ_i q^α_i)^q for every q ≥ q_min, and let α be the least α_i.

    ::

        sharp   the least (C / delta)^(1/q) Σ λ_i q^α_i over a grid of q ≥ q_min
        paper   Σ λ_i (e x / α)^α_i,   x = α q_min + ln(max(C, 1) / delta)

    The printed proposition has C for max(C, 1), and is false for C < 1.

    Parameters
    ----------
    scales, powers : sequence of float
        The λ_i ≥ 0 and the α_i > 0.
    delta : float
        The probability of failure.
    constant : float
        C.
    q_min : float
        The least order at which the moment bound holds.
    form : {"sharp", "paper"}

    Examples
    --------
    >>> round(tail_from_moments([1.0], [0.5]), 2)
    4.04
    """
    weights = np.array([check.finite("scales", scale, 0) for scale in scales])
    exponents = np.array([check.positive("powers", power) for power in powers])
    if not 0 < len(weights) == len(exponents):
        raise ValueError(
            "scales and powers must have the same length, at least 1; "
            f"got {len(weights)} and {len(exponents)}."
        )
    log_delta = math.log(check.probability("delta", delta))
    log_constant = math.log(check.positive("constant", constant))
    q_min = check.positive("q_min", q_min)
    q_paper = q_min + (max(log_constant, 0) - log_delta) / exponents.min()
    if not check.is_sharp(form):
        return float(weights @ (math.e * q_paper) ** exponents)
    q = np.geomspace(q_min, q_paper, 2001)
    with np.errstate(over="ignore"):
        markov = np.exp((log_constant - log_delta) / q)
    return float(np.min(markov * (q[:, None] ** exponents @ weights)))
