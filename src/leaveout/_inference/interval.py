"""Confidence intervals for the true risk, and for the difference of two risks."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from leaveout._inference.summary import LossSummary
from leaveout._types import Floats


class Interval(NamedTuple):
    """The two ends of a confidence interval."""

    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Pairs:
    """Leave-two-out changes of the loss, D_ij and D_ji, on sampled pairs of units."""

    forward: Floats
    backward: Floats
    share: float


def _standard_error(summary: LossSummary, pairs: Pairs) -> float:
    n = len(summary.values)
    terms = (summary.values - summary.mean) * (summary.weights / summary.weights.sum())
    covariance = max(0.0, pairs.share * float(pairs.forward @ pairs.backward))
    return float(np.sqrt(terms @ terms * n / max(n - 1, 1) + covariance))


def risk_interval(
    summary: LossSummary,
    pairs: Pairs,
    *,
    confidence_level: float,
    upper: float,
    binary: bool,
    lower: float = 0.0,
) -> Interval:
    """An interval for the true risk."""
    n = len(summary.values)
    half = special.stdtrit(n - 1, (1 + confidence_level) / 2) * _standard_error(summary, pairs)
    unseen = 1 - ((1 - confidence_level) / 2) ** (1 / n) if binary else 0.0
    return Interval(
        float(max(lower, summary.mean - max(half, unseen))),
        float(min(upper, summary.mean + max(half, unseen))),
    )


def difference_test(
    summary: LossSummary, pairs: Pairs, *, confidence_level: float, bound: float, binary: bool
) -> tuple[Interval, float]:
    """An interval for the difference of two true risks, and the p-value of no difference."""
    interval = risk_interval(
        summary, pairs, confidence_level=confidence_level, upper=bound, binary=False, lower=-bound
    )
    error = _standard_error(summary, pairs)
    if error == 0:
        return interval, float(summary.mean == 0)
    return interval, float(2 * special.stdtr(len(summary.values) - 1, -abs(summary.mean) / error))
