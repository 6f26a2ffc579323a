"""Confidence intervals for the true risk, and for the difference of two risks.

Both are Student's, with two changes. The variance of a mean of held-out losses is the usual s²/n
plus the covariance of two of them, E[D_ij D_ji], where D_ij is the change in the loss at unit i
when unit j is left out as well. And a sample that lacks the rare large losses has both a low mean
and a small s, so s is stretched on the side of the long tail.

The constants come from benchmarks/real_tables.py and benchmarks/error_bars.py.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from leaveout._inference.pairs import Pairs
from leaveout._inference.summary import LossSummary
from leaveout._types import Floats

# No sample rules out an infinite mean, so the stretch needs a limit.
_MOST_STRETCH = 3.95
# Below about this many units, a sample mostly looks the same whether or not the tail is long.
_FEW_UNITS = 100
_MOST_DELETED = 32
# As a standard error, in rows: it gives the 3.7/n that no event in n rows leaves open.
_LEAST_DISAGREEMENT = 1.88


class Interval(NamedTuple):
    """The two ends of a confidence interval."""

    low: float
    high: float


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
    mean, skew, unit = summary.mean, summary.skewness, _unit(summary)
    error, shared = summary.usual_error, unit * np.sqrt(pairs.covariance(unit))
    t = _student(summary, tail)
    stretched = error * _stretch(summary, skew, mean - summary.least)
    # Within a known range, the stretch adds no more than one worst case would.
    stretched = min(stretched, error + (upper - mean) / summary.effective_count)
    high = mean + t * np.hypot(stretched, shared)
    if np.isinf(lower):
        low = mean - t * np.hypot(error * _stretch(summary, -skew, summary.most - mean), shared)
        return Interval(float(low), float(min(high, upper)))
    # A lower risk has a smaller error in proportion. A skewness near 1 means that one loss,
    # perhaps a fluke, carries the mean.
    reach, room = t * np.hypot(error, shared) * (1 + 3 * skew**4), mean - lower
    low = lower + room / (1 + reach / room) if room > 0 else lower
    if np.isfinite(upper):
        # The worst case may be too rare to have been seen.
        high = max(high, upper - (upper - lower) * tail ** (1 / summary.effective_count))
    return Interval(float(low), float(min(high, upper)))


def _stretch(summary: LossSummary, skew: float, room: float) -> float:
    """The factor on s for one side; `room` is from the mean to the last value on the other."""
    count = summary.effective_count
    variation = summary.usual_error / room * np.sqrt(count) if room > 0 else 0.0
    # This fades as the skewness nears 1: the rare loss has then been seen, and has swollen s.
    long_tail = 2 * skew * (1 - skew) ** 2 * variation**2.5
    return min(_MOST_STRETCH, 1 + max(long_tail, (_FEW_UNITS * variation / count) ** 1.5))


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
    # Two classifiers that agree on the rows seen may yet disagree on the next.
    least = _LEAST_DISAGREEMENT * bound / summary.effective_count if binary else 0.0
    sides = [_deletions(summary, pairs, sign, least) for sign in (-1, 1)]
    mean, t = summary.mean, _student(summary, tail)
    down, up = (float(np.min(shifts + t * errors)) for shifts, errors in sides)
    interval = Interval(max(-bound, mean - down), min(bound, mean + up))
    if mean == 0:
        return interval, 1.0
    shifts, errors = sides[mean < 0]
    statistic = np.max((abs(mean) - shifts) / errors) if errors.all() else np.inf
    return interval, 2 * float(special.stdtr(summary.degrees_of_freedom, -statistic))


def _deletions(
    summary: LossSummary, pairs: Pairs, sign: int, least: float
) -> tuple[Floats, Floats]:
    """How far the mean moves towards `sign`, and its error, without 0, 1, 2, ... opposite extremes.

    Deleting them works against that end of the interval, so the nearest of the results holds. One
    huge win then cannot hide many small ones by swelling s.
    """
    count, unit = summary.count, _unit(summary)
    usual, covariance = (summary.usual_error / unit) ** 2, pairs.covariance(unit)
    # Two equally good methods give fitted models whose risks differ by the luck of the sample.
    covariance += min(covariance, usual / 4)
    opposite = -np.sort(sign * summary.contributions)[: min(_MOST_DELETED, count // 10)]
    deleted = np.r_[0.0, opposite[opposite > 0]]
    total, left = np.cumsum(deleted), count - np.arange(len(deleted))
    rest = usual - (np.cumsum(deleted**2) + total**2 / left) * count / (count - 1)
    stretch = 1 + 2 * max(sign * summary.skewness, 0)
    # The covariance shrinks in step. Rounding must not pass for certainty where no spread is left.
    kept = np.maximum(rest / usual, 1e-14) if usual else 1.0
    errors = np.sqrt(kept * (stretch**2 * usual + covariance)) * count / left
    return unit * total * count / left, np.maximum(unit * errors, least)


def _error_rate_interval(summary: LossSummary, pairs: Pairs, tail: float) -> Interval:
    """The interval for the number of coin flips that has the same variance."""
    rate, flips = summary.mean, summary.effective_count
    if summary.scale > 0 and 0 < rate < 1:
        variance = summary.usual_error**2 + pairs.covariance(1.0)
        # The variance is itself estimated, which matters when the units are a few groups.
        discount = (special.ndtri(0.975) / _student(summary, 0.025)) ** 2
        flips = discount * min(rate * (1 - rate) / variance, flips)
    return coin_interval(rate, flips, tail)


def coin_interval(rate: float, flips: float, tail: float) -> Interval:
    """Clopper and Pearson's interval for a coin that shows heads at this rate."""
    heads, tails = rate * flips, (1 - rate) * flips
    low = special.betaincinv(heads, tails + 1, tail) if heads > 0 else 0.0
    high = special.betainccinv(heads + 1, tails, tail) if tails > 0 else 1.0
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


def _unit(summary: LossSummary) -> float:
    """The length that counts as 1, so that squares neither overflow nor vanish."""
    return summary.scale or abs(summary.mean) or 1.0


def _student(summary: LossSummary, tail: float) -> float:
    return -float(special.stdtrit(summary.degrees_of_freedom, tail))
