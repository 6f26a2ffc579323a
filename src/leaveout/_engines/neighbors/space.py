"""The metric, each fold's fitted steps, and limits on how those steps change a distance.

A distance here is Euclidean or Manhattan. For the cosine metric it is the chord between unit
vectors, whose square is twice scikit-learn's cosine distance.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from leaveout._data.blocks import batch_size, slices
from leaveout._data.memory import may_keep
from leaveout._data.row_sets import RowSets
from leaveout._engines.neighbors.coordinates import Coordinates
from leaveout._steps.columns import Affine, Steps
from leaveout._steps.design import Design
from leaveout._types import EPS, Floats, Ints, Mask

Metric = Literal["euclidean", "manhattan", "cosine"]


@dataclass(frozen=True, eq=False)
class Fits:
    """Fitted steps: a feature is (x, or `fill` where x is NaN, minus `center`) times `weight`.

    Each is (fits, columns), with one fit for all queries or one for each. A lost level has weight
    zero.
    """

    fill: Floats
    center: Floats
    weight: Floats

    @classmethod
    def of(cls, affine: Affine, steps: Steps, filled: Ints) -> "Fits":
        """For (fits, columns) steps. Outside the columns `filled`, all have the full fit's fill."""
        fill = np.tile(steps.full.fill, (len(affine.fill), 1))
        fill[:, filled] = affine.fill[:, filled]
        if steps.moments is not None and len(steps.gaps):
            # A mean of whole numbers that is whole but for rounding must be at distance zero.
            moments, means = steps.moments, fill[:, steps.gaps]
            size = (np.abs(moments.mean) + np.sqrt(moments.squares / moments.n_rows))[steps.gaps]
            whole = np.abs(means - np.rint(means)) <= np.minimum(16 * EPS * size, 1e-9)
            fill[:, steps.gaps] = np.where(whole, np.rint(means), means)
        return cls(fill, np.array(affine.center), np.where(affine.lost, 0.0, 1 / affine.scale))

    def __getitem__(self, fits: Ints) -> "Fits":
        return Fits(self.fill[fits], self.center[fits], self.weight[fits])


def refits(design: Design, sets: RowSets, filled: Ints) -> Callable[[Ints], Fits]:
    """The steps without each of any of the `sets`; kept for all if that takes little room."""
    fit = partial(_fits_without, design, sets, filled)
    small = len(sets) == 1 or may_keep(16 * len(sets) * design.n_columns)
    return fit(np.arange(len(sets))).__getitem__ if small else fit


def _fits_without(design: Design, sets: RowSets, filled: Ints, which: Ints) -> Fits:
    distinct, places = np.unique(which, return_inverse=True)
    sets, found = sets.select(distinct), np.empty((3, len(distinct), design.n_columns))
    for same_size, slots in sets.by_size():
        for part in slices(len(slots), batch_size(slots.shape[1] * design.n_columns, least=1)):
            fits = Fits.of(design.affine(sets.rows[slots[part]]), design.steps, filled)
            found[:, same_size[part]] = fits.fill, fits.center, fits.weight
    return Fits(*found)[places]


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
        dense = steps.where(lambda column: column.shifted and metric == "cosine")
        dense[steps.gaps] = True
        return cls(metric, Fits.of(steps.full.repeated(1), steps, steps.gaps), dense)

    @property
    def power(self) -> int:
        return 1 if self.metric == "manhattan" else 2

    @property
    def floor(self) -> float:
        """The absolute rounding error of a distance, which only unit vectors have."""
        return 32 * EPS if self.metric == "cosine" else 0.0

    def distortion(self, fits: Fits) -> tuple[Floats, Floats, Floats]:
        """For each fit, limits such that low (d - shift) <= new distance <= high (d + shift).

        Lost levels are left out of both d and the new distance.
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = fits.weight / self.base.weight
        low = ratios.min(axis=1, where=fits.weight > 0, initial=np.finfo(float).max)
        high = ratios.max(axis=1, where=fits.weight > 0, initial=0)
        moved = Coordinates((fits.fill - self.base.fill) * self.base.weight)
        return np.minimum(low, high), high, moved.powers(self.power) ** (1 / self.power)
