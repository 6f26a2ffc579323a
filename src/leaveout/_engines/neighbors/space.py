"""The metric, each fold's fitted steps, and limits on how those steps change a distance.

A distance here is Euclidean or Manhattan. For the cosine metric it is the chord between unit
vectors, whose square is twice scikit-learn's cosine distance.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from leaveout._engines.neighbors.coordinates import Coordinates
from leaveout._steps.columns import Affine, Steps
from leaveout._types import EPS, Floats, Ints, Mask

Metric = Literal["euclidean", "manhattan", "cosine"]


@dataclass(frozen=True, eq=False)
class Fits:
    """Fitted steps: a feature is (x, or `fill` where x is NaN, minus `center`) times `weight`.

    Each is (fits, columns), with one fit for all queries or one for each. A lost level has weight
    zero. `filled` marks the columns in which NaN occurs.
    """

    fill: Floats
    center: Floats
    weight: Floats
    filled: Mask

    @classmethod
    def of(cls, affine: Affine, steps: Steps) -> "Fits":
        weight = np.where(affine.lost, 0.0, 1 / affine.scale)
        fill, center = np.array(affine.fill, order="C"), np.array(affine.center, order="C")
        filled = np.zeros(len(steps.columns), bool)
        filled[steps.gaps] = True
        if steps.moments is not None and filled.any():
            # A mean of whole numbers that is whole but for rounding must be at distance zero.
            moments, means = steps.moments, fill[..., filled]
            size = (np.abs(moments.mean) + np.sqrt(moments.squares / moments.n_rows))[filled]
            whole = np.abs(means - np.rint(means)) <= np.minimum(16 * EPS * size, 1e-9)
            fill[..., filled] = np.where(whole, np.rint(means), means)
        return cls(np.atleast_2d(fill), np.atleast_2d(center), np.atleast_2d(weight), filled)

    def __getitem__(self, fits: Ints) -> "Fits":
        return Fits(self.fill[fits], self.center[fits], self.weight[fits], self.filled)


@dataclass(frozen=True)
class Distortion:
    """Limits on what other steps do: low (d - shift) <= new distance <= high (d + shift).

    Each is (fits,). Lost levels are left out of both d and the new distance.
    """

    low: Floats
    high: Floats
    shift: Floats


@dataclass(frozen=True, eq=False)
class Space:
    """A metric, and the `base` steps under which candidates are searched for.

    `must_be_dense` marks the columns that some fit fills or, for the cosine metric, shifts.
    """

    metric: Metric
    base: Fits
    must_be_dense: Mask

    @classmethod
    def of(cls, metric: Metric, steps: Steps) -> "Space":
        base = Fits.of(steps.full, steps)
        shifted = base.filled
        if metric == "cosine":
            shifted = steps.where(lambda column: column.shifted)
        return cls(metric, base, base.filled | shifted)

    @property
    def power(self) -> int:
        return 1 if self.metric == "manhattan" else 2

    @property
    def floor(self) -> float:
        """The absolute rounding error of a distance, which only unit vectors have."""
        return 32 * EPS if self.metric == "cosine" else 0.0

    def distortion(self, fits: Fits) -> Distortion:
        base = self.base.weight
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = fits.weight / base
        counted = fits.weight > 0
        low = ratios.min(axis=1, where=counted, initial=np.finfo(float).max)
        high = ratios.max(axis=1, where=counted, initial=0)
        filled = np.flatnonzero(fits.filled)
        moved = (fits.fill[:, filled] - self.base.fill[:, filled]) * base[:, filled]
        shift = Coordinates(moved).powers(self.power) ** (1 / self.power)
        return Distortion(np.minimum(low, high), high, shift)
