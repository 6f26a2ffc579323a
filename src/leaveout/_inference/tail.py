"""How far the true mean can lie to one side of the sample mean.

A sample that lacks the rare large losses has both a low mean and a small standard error. So each
side allows for one further unit, beyond those seen. With a random weight on every unit, as in the
Bayesian bootstrap, the unseen one adds its contribution to the mean, its square to the variance and
twice its cube to the third cumulant. Quantiles come from the gamma law with those cumulants.

All lengths are in units of the summary's scale.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq

from leaveout._types import Floats

# How many of the largest contributions make up a tail.
_TAIL = 32
# The unseen unit lies at most this many times as far out as the farthest one seen. That lets the
# allowance fade as the sample grows, even where the kurtosis is infinite.
_FARTHEST = 8.0


@dataclass(frozen=True, eq=False)
class Side:
    """The law of the true mean's distance from the sample mean, in one direction.

    Attributes
    ----------
    variance, third
        The second and third cumulants, without the unseen unit.
    unseen
        The contribution of the unseen unit.
    opposite
        The largest contributions in the other direction, in descending order.
    count
        The number of units.
    """

    variance: float
    third: float
    unseen: float
    opposite: Floats
    count: int

    def reach(self, t: float) -> float:
        """The distance that corresponds to the quantile ``t`` of a symmetric law."""
        shifts, spreads, skew = self._shape()
        # Wilson and Hilferty's cube, multiplied out so that it holds at zero skew.
        centred = t - skew / 6
        bend = skew * centred / 6
        quantile = centred * (1 + bend + bend * bend / 3)
        return max(0.0, float(np.min(shifts + spreads * quantile)))

    def quantile(self, distance: float) -> float:
        """The ``t`` at which `reach` gets to a distance."""
        shifts, spreads, skew = self._shape()
        with np.errstate(divide="ignore", invalid="ignore"):
            quantile = float(np.where(distance == shifts, 0, (distance - shifts) / spreads).max())
        if not np.isfinite(quantile):
            return quantile
        root = float(np.cbrt(1 + skew * quantile / 2))
        return 3 * quantile / (root * root + root + 1) + skew / 6

    def _shape(self) -> tuple[Floats, Floats, float]:
        """Shift and spread with 0, 1, 2, ... opposite outliers deleted, and the skewness."""
        variance = self.variance + self.unseen**2
        # Skew may lengthen a side but not shorten it: that fails when the outliers seen are flukes.
        third = max(0.0, self.third + 2 * self.unseen**3)
        skew = third / variance / variance**0.5 if variance else 0.0
        # Still, a fluke can at most be deleted, which moves the mean by its contribution.
        deleted = np.concatenate([[0.0], self.opposite[: min(_TAIL, self.count // 10)]])
        total, left = np.cumsum(deleted), self.count - np.arange(len(deleted))
        shifts = total * (self.count / left)
        rest = variance - (np.cumsum(deleted**2) + total**2 / left) * self.count / (self.count - 1)
        spreads = np.sqrt(np.maximum(rest, 0.0)) * (self.count / left)
        return self.unseen + shifts, spreads, skew


def unseen_contribution(outward: Floats, variance: float, count: int, caution: float) -> float:
    """Place the unseen unit as many standard deviations out as this side's kurtosis.

    Parameters
    ----------
    outward
        The contributions on this side of the mean, in descending order.
    variance
        The usual squared standard error.
    count
        The number of units.
    caution
        A factor on the kurtosis.
    """
    if variance == 0 or len(outward) == 0:
        return 0.0
    kurtosis = count * np.sum((outward[:_TAIL] ** 2 / variance) ** 2)
    return float(min(caution * kurtosis * np.sqrt(variance / count), _FARTHEST * outward[0]))


def within_width(down: Side, up: Side, t: float, width: float) -> tuple[Side, Side]:
    """Draw the unseen units in, if need be, until the two reaches at ``t`` add up to ``width``."""

    def limited(fraction: float) -> tuple[Side, Side]:
        limit = fraction * max(down.unseen, up.unseen)
        return (
            replace(down, unseen=min(down.unseen, limit)),
            replace(up, unseen=min(up.unseen, limit)),
        )

    def excess(fraction: float) -> float:
        return sum(side.reach(t) for side in limited(fraction)) / width - 1

    if excess(1.0) <= 0:
        return down, up
    return limited(0.0 if excess(0.0) >= 0 else brentq(excess, 0.0, 1.0))
