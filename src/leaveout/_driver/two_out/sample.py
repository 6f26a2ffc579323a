"""The error bar's evidence on how much one unit moves the loss at another."""

from dataclasses import dataclass, replace

import numpy as np

from leaveout._data.arrays import sums_by
from leaveout._inference.interval import Pairs
from leaveout._types import Floats, Ints

_LEAST_TO_CENTRE = 8


@dataclass(frozen=True, eq=False)
class PairSample:
    """Changes of the loss on the pairs of splits (`first`, `second`)."""

    pairs: Pairs
    first: Ints
    second: Ints

    @classmethod
    def empty(cls) -> "PairSample":
        return cls(Pairs(np.empty(0), np.empty(0), 0.0), np.empty(0, int), np.empty(0, int))

    @classmethod
    def summed(cls, covariance: float) -> "PairSample":
        """A covariance that is known only as a whole."""
        root = np.sqrt([covariance])
        return replace(cls.empty(), pairs=Pairs(root, root, 1.0))

    def minus(self, other: "PairSample") -> Pairs:
        """The evidence for the difference of two models' losses."""
        a, b = self.pairs, other.pairs
        same = np.array_equal(self.first, other.first) and np.array_equal(self.second, other.second)
        if same and len(self.first):
            return Pairs(a.forward - b.forward, a.backward - b.backward, a.share)
        # The cross term is unknown. Models mostly move together, so leaving it out is cautious.
        forward = np.r_[a.forward * np.sqrt(a.share), b.forward * np.sqrt(b.share)]
        backward = np.r_[a.backward * np.sqrt(a.share), b.backward * np.sqrt(b.share)]
        return Pairs(forward, backward, 1.0)

    def within_classes(self, own: Ints, other: Ints) -> "PairSample":
        """Less what the classes of the two splits explain, which the corrected risk is free of."""
        span = max(own.max(), other.max()) + 1
        cells = np.r_[own * span + other, other * span + own]
        changes: Floats = np.r_[self.pairs.forward, self.pairs.backward]
        counts = np.bincount(cells)
        means = np.where(counts >= _LEAST_TO_CENTRE, sums_by(cells, changes), 0) / counts.clip(1)
        forward, backward = (changes - means[cells]).reshape(2, -1)
        return replace(self, pairs=Pairs(forward, backward, self.pairs.share))


def draw_pairs(units: int, count: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """`count` distinct unordered pairs of `units` things, or all of them if there are no more."""
    total = units * (units - 1) // 2
    if count >= total:
        return np.triu_indices(units, 1)
    # Pair t joins unit t mod n to the one 1 + t div n further round a circle.
    step, first = np.divmod(rng.choice(total, count, replace=False), units)
    return first, (first + step + 1) % units
