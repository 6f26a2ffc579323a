"""Each fold's fitted steps, in the form in which distances use them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from leaveout._data.blocks import batch_size, slices
from leaveout._data.memory import may_keep
from leaveout._data.row_sets import RowSets
from leaveout._steps.columns import Affine, Steps
from leaveout._steps.design import Design
from leaveout._types import EPS, Floats, Ints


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
    small = len(sets) == 1 or may_keep(6 * len(sets) * design.n_columns)
    return fit(np.arange(len(sets))).__getitem__ if small else fit


def _fits_without(design: Design, sets: RowSets, filled: Ints, which: Ints) -> Fits:
    distinct, places = np.unique(which, return_inverse=True)
    sets, found = sets.select(distinct), np.empty((3, len(distinct), design.n_columns))
    for same_size, slots in sets.by_size():
        for part in slices(len(slots), batch_size(slots.shape[1] * design.n_columns, least=1)):
            fits = Fits.of(design.affine(sets.rows[slots[part]]), design.steps, filled)
            found[:, same_size[part]] = fits.fill, fits.center, fits.weight
    return Fits(*found)[places]
