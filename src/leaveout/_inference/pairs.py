"""The error bar's evidence on how much one unit moves the loss at another."""

from dataclasses import dataclass, replace

import numpy as np

from leaveout._data.arrays import sums_by
from leaveout._types import Floats, Ints

_LEAST_TO_CENTRE = 8


@dataclass(frozen=True, eq=False)
class Pairs:
    """Leave-two-out changes of the loss, on sampled pairs of units (i, j).

    Attributes
    ----------
    forward, backward
        D_ij and D_ji, multiplied by the relative weights of i and of j.
    share
        The fraction of all pairs that each listed pair stands for.
    splits : (2, pairs) or None
        The splits i and j, if the entries are still those of single pairs.
    """

    forward: Floats
    backward: Floats
    share: float
    splits: Ints | None = None

    def covariance(self, unit: float) -> float:
        """E[D_ij D_ji] over `unit` squared. A negative one is not trusted to narrow the bar."""
        return max(0.0, self.share * float((self.forward / unit) @ (self.backward / unit)))

    def with_noise(self, error: float) -> "Pairs":
        """Add to the variance the standard `error` of a sampled part of the estimate."""
        if not error:
            return self
        kept = np.sqrt(self.share) * (self.covariance(abs(self.forward).max(initial=error)) > 0)
        return Pairs(np.r_[self.forward * kept, error], np.r_[self.backward * kept, error], 1.0)

    def minus(self, other: "Pairs") -> "Pairs":
        """The evidence for the difference of two models' losses."""
        a, b = self, other
        if a.splits is not None and b.splits is not None and np.array_equal(a.splits, b.splits):
            return Pairs(a.forward - b.forward, a.backward - b.backward, a.share)
        # The cross term is unknown. Models mostly move together, so leaving it out is cautious.
        forward = np.r_[a.forward * np.sqrt(a.share), b.forward * np.sqrt(b.share)]
        backward = np.r_[a.backward * np.sqrt(a.share), b.backward * np.sqrt(b.share)]
        return Pairs(forward, backward, 1.0)

    def within_classes(self, own: Ints, other: Ints) -> "Pairs":
        """Less what the classes of the two splits explain, which the corrected risk is free of."""
        span = max(own.max(), other.max()) + 1
        cells = np.r_[own * span + other, other * span + own]
        changes: Floats = np.r_[self.forward, self.backward]
        counts = np.bincount(cells)
        means = np.where(counts >= _LEAST_TO_CENTRE, sums_by(cells, changes), 0) / counts.clip(1)
        forward, backward = (changes - means[cells]).reshape(2, -1)
        return replace(self, forward=forward, backward=backward)


NO_PAIRS = Pairs(np.empty(0), np.empty(0), 0.0)


def draw_pairs(units: int, count: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """`count` distinct unordered pairs of `units` things, or all of them if there are no more."""
    total = units * (units - 1) // 2
    if count >= total:
        return np.triu_indices(units, 1)
    # Pair t joins unit t mod n to the one 1 + t div n further round a circle.
    step, first = np.divmod(rng.choice(total, count, replace=False), units)
    return first, (first + step + 1) % units
