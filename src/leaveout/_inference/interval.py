"""Confidence intervals for the true risk, and for the difference of two risks.

The variance of a mean of held-out losses is the usual s²/n plus the covariance of two of them,
E[D_ij D_ji], where D_ij is the change in the loss at unit i when unit j is left out as well.
`tail` turns that variance into the two ends of an interval.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from leaveout._inference.summary import LossSummary
from leaveout._inference.tail import Side, unseen_contribution, within_width
from leaveout._types import Floats

# No sample rules out an infinite mean, so the allowance for unseen losses needs a limit: it may
# take the 95% interval to this many times the width of mean ± 1.96 standard errors.
_WIDEST = 2.9
# A small sample understates the kurtosis; at this many units it is doubled.
_SMALL_SAMPLE = 100


class Interval(NamedTuple):
    """The two ends of a confidence interval."""

    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Pairs:
    """Leave-two-out changes of the loss, on sampled pairs of units (i, j).

    Attributes
    ----------
    forward, backward
        D_ij and D_ji, multiplied by the relative weights of i and of j.
    share
        The fraction of all pairs that each listed pair stands for.
    """

    forward: Floats
    backward: Floats
    share: float

    def with_noise(self, error: float) -> "Pairs":
        """Add to the variance the standard `error` of a sampled part of the estimate."""
        if not error:
            return self
        kept = np.sqrt(self.share) * (self.forward @ self.backward > 0)
        return Pairs(np.r_[self.forward * kept, error], np.r_[self.backward * kept, error], 1.0)


def risk_interval(
    summary: LossSummary,
    pairs: Pairs,
    *,
    confidence_level: float,
    upper: float,
    binary: bool,
    lower: float = 0.0,
) -> Interval:
    """An interval for the true risk, for losses in [lower, upper]; `binary` for the 0-1 loss."""
    tail = tail_probability(confidence_level)
    if _uninformative(summary):
        return Interval(lower, upper)
    if binary:
        return _error_rate_interval(summary, pairs, tail)
    down, up = _sides(summary, pairs, lower, upper, paired=False)
    if np.isfinite(upper - lower):
        # Losses that add up to less than one worst case say nothing of how often that happens.
        missing = (upper - lower) / summary.effective_count - (summary.mean - lower)
        up = replace(up, unseen=max(up.unseen, missing / _unit(summary, lower, upper)))
    return _interval(summary, down, up, tail, lower, upper)


def difference_test(
    summary: LossSummary, pairs: Pairs, *, confidence_level: float, bound: float, binary: bool
) -> tuple[Interval, float]:
    """An interval for a difference of true risks, and the p-value of no difference.

    The paired differences lie in [-bound, bound]. The interval leaves out 0 exactly when the
    p-value is below ``1 - confidence_level``.
    """
    tail = tail_probability(confidence_level)
    if _uninformative(summary):
        return Interval(-bound, bound), 1.0
    down, up = _sides(summary, pairs, -bound, bound, paired=True)
    unit = _unit(summary, -bound, bound)
    if binary and summary.scale == 0:
        # Two classifiers that agree on every row seen may yet disagree on the next.
        down = replace(down, unseen=(bound + summary.mean) / summary.effective_count / unit)
        up = replace(up, unseen=(bound - summary.mean) / summary.effective_count / unit)
    interval = _interval(summary, down, up, tail, -bound, bound)
    if summary.mean == 0:
        return interval, 1.0
    t = (down if summary.mean > 0 else up).quantile(abs(summary.mean) / unit)
    return interval, min(1.0, 2 * float(special.stdtr(_degrees_of_freedom(summary), -t)))


def _sides(
    summary: LossSummary, pairs: Pairs, lower: float, upper: float, *, paired: bool
) -> tuple[Side, Side]:
    """The laws of the distance down and up to the true mean, the same at every level."""
    unit, count = _unit(summary, lower, upper), summary.count
    shrink = summary.scale / unit
    usual = _usual_variance(summary) * shrink**2
    covariance = _covariance(pairs, unit)
    variance, caution = usual + covariance, 1 + _SMALL_SAMPLE / summary.effective_count
    if paired:
        # Two equally good methods give fitted models whose risks differ by the luck of the sample.
        # In simulations of unstable methods, that adds about the covariance again.
        variance += min(covariance, usual / 2)
        # An unseen row that is hard for one model is mostly hard for both.
        caution = 1.0
    # The covariance is taken to widen the law and leave its skewness as it is.
    third = (
        2 * summary.moments[1, 3] * (variance / _usual_variance(summary)) ** 1.5 if usual else 0.0
    )
    contributions = summary.contributions * shrink
    below, above = -contributions[contributions < 0], contributions[contributions > 0][::-1]

    def side(outward: Floats, opposite: Floats, sign: int, room: float) -> Side:
        unseen = unseen_contribution(outward, usual, count, caution)
        unseen = min(unseen, max(room, 0.0) / unit / summary.effective_count)
        return Side(variance, sign * third, unseen, opposite, count)

    # Losses with a floor hold no surprise below.
    down = side(below, above, -1, 0.0 if lower == 0 else summary.mean - lower)
    up = side(above, below, 1, upper - summary.mean)
    if usual == 0:
        return down, up
    usual_width = 2 * special.ndtri(0.975) * np.sqrt(usual)
    return within_width(down, up, _student(summary, 0.025), _WIDEST * usual_width)


def _interval(
    summary: LossSummary, down: Side, up: Side, tail: float, lower: float, upper: float
) -> Interval:
    t, unit = _student(summary, tail), _unit(summary, lower, upper)
    return Interval(
        float(max(lower, summary.mean - unit * down.reach(t))),
        float(min(upper, summary.mean + unit * up.reach(t))),
    )


def _error_rate_interval(summary: LossSummary, pairs: Pairs, tail: float) -> Interval:
    """Clopper and Pearson's interval, for the number of coin flips that has the same variance."""
    rate, flips = summary.mean, summary.effective_count
    if summary.scale > 0 and 0 < rate < 1:
        variance = _usual_variance(summary) * summary.scale**2 + _covariance(pairs, 1.0)
        # The variance is itself estimated, which matters when the units are a few groups.
        discount = (special.ndtri(0.975) / _student(summary, 0.025)) ** 2
        flips = discount * min(rate * (1 - rate) / variance, flips)
    wrong, right = rate * flips, (1 - rate) * flips
    low = special.betaincinv(wrong, right + 1, tail) if wrong > 0 else 0.0
    high = special.betainccinv(wrong + 1, right, tail) if right > 0 else 1.0
    return Interval(float(min(low, rate)), float(max(high, rate)))


def tail_probability(confidence_level: float) -> float:
    """The chance of a miss on one side."""
    if not 0 < confidence_level < 1:
        raise ValueError(
            f"confidence_level must lie strictly between 0 and 1, such as 0.95; "
            f"got {confidence_level!r}."
        )
    return (1 - confidence_level) / 2


def _uninformative(summary: LossSummary) -> bool:
    return summary.count < 2 or not np.isfinite(summary.mean)


def _unit(summary: LossSummary, lower: float, upper: float) -> float:
    """The length that counts as 1, so that cubes neither overflow nor vanish."""
    if np.isfinite(upper - lower):
        return max(summary.scale, 1e-30 * (upper - lower)) or 1.0
    return summary.scale or abs(summary.mean) or 1.0


def _usual_variance(summary: LossSummary) -> float:
    """The squared standard error of independent units, over the squared scale."""
    return max(0.0, float(summary.moments[0, 2])) * summary.count / (summary.count - 1)


def _covariance(pairs: Pairs, unit: float) -> float:
    """E[D_ij D_ji] over the squared unit; a negative estimate is not trusted to narrow the bar."""
    return max(0.0, pairs.share * float((pairs.forward / unit) @ (pairs.backward / unit)))


def _degrees_of_freedom(summary: LossSummary) -> float:
    return max(1.0, summary.effective_count - 1)


def _student(summary: LossSummary, tail: float) -> float:
    return -float(special.stdtrit(_degrees_of_freedom(summary), tail))
