"""What the error bar needs to know about the losses, in a form that merges across blocks."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import pascal

from leaveout._types import Floats, Ints

# Units kept at each end. Far more than the error bar reads, because with weights a block can only
# rank its units around its own mean.
_KEPT = 256


@dataclass(frozen=True, eq=False)
class LossSummary:
    """Moments and extremes of one value per independent unit.

    A unit's *share* is its fraction of the total weight, its *deviation* is
    ``(value - mean) / scale``, and its *contribution* is the product of the two.

    Attributes
    ----------
    count
        Units with positive weight.
    weight
        Their total weight.
    mean
        Their weighted mean.
    least, most
        The ends of their range.
    moments
        ``moments[k, j]`` is the sum of ``share**(k + 2) * deviation**j``, for j up to k + 2.
    values, shares
        The units with the lowest and the highest contributions.
    """

    count: int
    weight: float
    mean: float
    least: float
    most: float
    moments: Floats
    values: Floats
    shares: Floats

    @property
    def scale(self) -> float:
        """The greatest distance from a value to the mean, which keeps powers in range."""
        return max(self.most - self.mean, self.mean - self.least) if len(self.values) else 0.0

    @property
    def effective_count(self) -> float:
        """Kish's effective sample size: the count, when the weights are equal."""
        return float(1 / self.moments[0, 0])

    @property
    def standard_error(self) -> float:
        """That of the mean, if the units were independent."""
        return self.scale * float(np.sqrt(max(self.moments[0, 2], 0)))

    @property
    def usual_error(self) -> float:
        """s/√n, which is `standard_error` with Bessel's correction."""
        return self.standard_error * (self.count / max(self.count - 1, 1)) ** 0.5

    @property
    def degrees_of_freedom(self) -> float:
        return max(1.0, self.effective_count - 1)

    @property
    def skewness(self) -> float:
        """That of the mean: the values' own over √n, so between -1 and 1."""
        cubed = max(self.moments[0, 2], 0) ** 1.5
        return float(self.moments[1, 3] / cubed) if cubed else 0.0

    def centred_on(self, mean: float) -> "LossSummary":
        """The summary of the same values, all shifted to have this mean."""
        shift = mean - self.mean
        least, most = mean - (self.mean - self.least), mean + (self.most - self.mean)
        return replace(self, mean=mean, least=least, most=most, values=self.values + shift)

    @property
    def contributions(self) -> Floats:
        """The contributions of the extreme units, in ascending order."""
        return np.sort(self.shares * (self.values - self.mean)) / (self.scale or 1.0)


def summarise(values: Floats, weights: Floats | None = None) -> LossSummary:
    """Summarise one value per independent unit; units of zero weight are left out."""
    values = np.asarray(values, dtype=float)
    shares, weight = None, float(len(values))
    if weights is not None:
        weights = np.asarray(weights, dtype=float)
        if not weights.all():
            values, weights = values[weights > 0], weights[weights > 0]
        weight = float(weights.sum())
        shares = weights / weight
    count = len(values)
    if count == 0:
        return _without_spread(0, 0.0, np.nan)
    least, most = float(values.min()), float(values.max())
    if not (np.isfinite(least) and np.isfinite(most)):
        return _without_spread(count, weight, least + most)

    # Clipping makes the mean of equal values exact.
    mean = float(np.clip(values.mean() if shares is None else shares @ values, least, most))
    scale = max(most - mean, mean - least)
    deviations = values - mean
    deviations /= scale or 1.0
    if shares is None:
        cubes = np.einsum("i,i,i", deviations, deviations, deviations)
        sums = [count, deviations.sum(), np.einsum("i,i", deviations, deviations), cubes]
        moments = np.outer([count**-2.0, count**-3.0], sums)
    else:
        deviations *= shares
        moments = np.zeros((2, 4))
        for order in (2, 3):
            for power in range(order + 1):
                factors = [deviations] * power + [shares] * (order - power)
                moments[order - 2, power] = np.einsum(",".join("i" * order), *factors)
    kept = _extremes(deviations)
    kept_shares = np.full(len(kept), 1 / count) if shares is None else shares[kept]
    return LossSummary(count, weight, mean, least, most, moments, values[kept], kept_shares)


def merge(summaries: Iterable[LossSummary]) -> LossSummary:
    """The summary of all the blocks together."""
    parts = [part for part in summaries if part.count]
    if len(parts) < 2:
        return parts[0] if parts else _without_spread(0, 0.0, np.nan)
    count, weight = sum(part.count for part in parts), sum(part.weight for part in parts)
    means = np.array([part.mean for part in parts])
    if not np.isfinite(means).all():
        return _without_spread(count, weight, sum(part.mean for part in parts))
    fractions = np.array([part.weight / weight for part in parts])
    mean = float(np.clip(fractions @ means, means.min(), means.max()))
    least, most = min(part.least for part in parts), max(part.most for part in parts)

    powers, binomials = np.arange(4), pascal(4, kind="upper")
    unit = max(most - mean, mean - least) or 1.0
    moments = np.zeros((2, 4))
    for part, fraction in zip(parts, fractions, strict=True):
        # The binomial theorem moves a block's moments from its own mean to the common one.
        shift = binomials * ((part.mean - mean) / unit) ** abs(powers - powers[:, None])
        rescaled = part.moments * np.outer(fraction ** powers[2:], (part.scale / unit) ** powers)
        moments += rescaled @ shift

    values = np.concatenate([part.values for part in parts])
    shares = np.concatenate([part.shares * (part.weight / weight) for part in parts])
    kept = _extremes(shares * (values - mean))
    return LossSummary(count, weight, mean, least, most, moments, values[kept], shares[kept])


def _without_spread(count: int, weight: float, mean: float) -> LossSummary:
    """The summary of no units, or of values that are not all finite."""
    return LossSummary(count, weight, mean, 0.0, 0.0, np.zeros((2, 4)), np.empty(0), np.empty(0))


def _extremes(keys: Floats) -> Ints:
    """Positions of the lowest and the highest keys."""
    if len(keys) <= 2 * _KEPT:
        return np.arange(len(keys))
    # The extremes of a thinned copy give cuts that discard nearly every unit in one pass.
    step = int(np.sqrt(len(keys) / _KEPT))
    thinned = keys[::step]
    low, high = np.sort(thinned)[[_KEPT - 1, -_KEPT]]
    below, above = np.flatnonzero(keys < low), np.flatnonzero(keys > high)
    # Keys equal to a cut fill a short end, from opposite sides so that no unit is taken twice.
    if len(below) < _KEPT:
        below = np.concatenate([below, step * np.flatnonzero(thinned == low)[: _KEPT - len(below)]])
    if len(above) < _KEPT:
        above = np.concatenate(
            [above, step * np.flatnonzero(thinned == high)[len(above) - _KEPT :]]
        )
    lowest = below[np.argpartition(keys[below], _KEPT - 1)[:_KEPT]]
    highest = above[np.argpartition(keys[above], -_KEPT)[-_KEPT:]]
    return np.concatenate([lowest, highest])
