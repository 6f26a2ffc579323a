"""One set of coordinates in which every fold's linear model can be written.

The features are those of the steps fitted on all rows. A fold's own scaler then only stretches the
penalty on each coefficient, and its own fills and centres shift the entries that `masks` marks.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leaveout._data.arrays import to_host
from leaveout._data.blocks import batch_size, slices
from leaveout._data.memory import may_keep
from leaveout._data.row_sets import RowSets
from leaveout._engines.linear.frame import LinearModels
from leaveout._steps.design import Design, typical
from leaveout._types import Floats, Ints, Mask

# A column that shrinks more than this in a fold has too few digits left in the shared features.
_LEAST_STRETCH = 1e-4
# So has one that is nearly all fill or centre, as when a wild cell sets its mean.
_MOST_SHIFTED = 0.95
_TYPICAL_ROWS = 65


@dataclass(frozen=True, eq=False)
class Shifts:
    """How the folds without `sets` differ from the shared features.

    Attributes
    ----------
    share : (sets,)
        Of the weight, that each fold keeps.
    stretch : (sets, features)
        The fold's scale over the shared one: its coefficient is the shared one times this.
    gaps : (gaps,)
        The features that have missing values.
    fill : (sets, gaps)
        What is added to their filled entries.
    centring : (sets, 0 or 1, features)
        What is added to all entries, unless the intercept absorbs it.
    unsure : (sets,)
        The folds that these coordinates cannot describe.
    """

    sets: RowSets
    share: Floats
    stretch: Floats
    gaps: Ints
    fill: Floats
    centring: Floats
    unsure: Mask

    def __getitem__(self, which: Ints) -> "Shifts":
        by_set = self.fill[which], self.centring[which], self.unsure[which]
        sets = self.sets.select(which)
        return Shifts(sets, self.share[which], self.stretch[which], self.gaps, *by_set)

    def offsets(self, coef: Floats) -> Floats:
        """What each mask adds to the scores of (sets, scores, features) coefficients."""
        filled = coef[:, :, self.gaps] * self.fill[:, None]
        if not self.centring.size:
            return filled
        return np.concatenate([filled, coef @ self.centring.mT], axis=2)

    def add_transposed(self, by_mask: Floats, total: Floats) -> None:
        """Add the transpose of `offsets`, applied to (sets, scores, masks) values, to `total`."""
        total[:, :, self.gaps] += by_mask[:, :, : len(self.gaps)] * self.fill[:, None]
        if self.centring.size:
            total += by_mask[:, :, -1:] * self.centring

    def sizes(self, units: Floats) -> Floats:
        """For each set and mask, the sum of the features' absolute shifts times their `units`."""
        filled = np.abs(self.fill) * units[..., self.gaps]
        return np.column_stack([filled, np.matvec(np.abs(self.centring), units)])


class Features:
    """All rows as dense float64 features.

    Parameters
    ----------
    design : Design
    free_intercept : bool
        Whether the model has an unpenalised intercept, so that the columns may be centred.
    constant : float or None
        The value of one more column, at the end.
    reused : bool
        Whether several candidates will ask for the same shifts.

    Attributes
    ----------
    values : (rows, features)
    masks : (rows, masks)
        An indicator of the gaps in each column that has some, then ones if centres matter.
    weight : (rows,)
    mass : float
        Its sum.
    """

    def __init__(
        self, design: Design, free_intercept: bool, constant: float | None, reused: bool
    ) -> None:
        self.design, self.constant, self.weight = design, constant, design.weights()
        X, steps = design.whole.X, design.steps
        self._pivot, self.values = self._placed(free_intercept)
        if constant is not None:
            self.values[:, -1] = constant
        self.width, self.refitted = self.values.shape[1], steps.refitted
        self._centred = int(steps.where(lambda column: column.shifted).any() and not free_intercept)
        self.masks = np.ones((design.n_rows, len(steps.gaps) + self._centred))
        self.masks[:, : len(steps.gaps)] = np.isnan(to_host(X[:, steps.gaps]))
        self.mass, self._keeps = self.weight.sum(), reused and may_keep(self.values.size)
        self._singles: dict[tuple[int, int], Shifts] = {}

    def _placed(self, free_intercept: bool) -> tuple[Floats, Floats]:
        """What is subtracted from each column, and the features, with room for the constant."""
        X, full = self.design.whole.X, self.design.steps.full
        pivot = typical(to_host(X[:_TYPICAL_ROWS])) if free_intercept else full.center
        values = np.empty((X.shape[0], X.shape[1] + (self.constant is not None)))
        for rows in slices(X.shape[0], batch_size(X.shape[1])):
            if self.design.steps.refitted:
                values[rows, : X.shape[1]] = replace(full, center=pivot).apply(X[rows])
            else:
                np.subtract(to_host(X[rows]), pivot, out=values[rows, : X.shape[1]])
        return pivot, values

    def shifts(self, sets: RowSets) -> Shifts:
        """The steps refitted without each set."""
        count, full, gaps = len(sets), self.design.steps.full, self.design.steps.gaps
        share = 1 - np.bincount(sets.owners, self.weight[sets.rows], count) / self.mass
        fill, centring = np.empty((count, len(gaps))), np.zeros((count, self._centred, self.width))
        if not self.refitted:
            stretch = np.broadcast_to(1.0, (count, self.width))
            return Shifts(sets, share, stretch, gaps, fill, centring, np.zeros(count, bool))
        stretch, columns = np.ones((count, self.width)), slice(self.design.n_columns)
        for which, slots in self._runs(sets):
            fold = self.design.affine(sets.rows[slots])
            # A lost column is constant in the fold, so any penalty holds its coefficient at zero.
            stretch[which, columns] = np.where(fold.lost, 1.0, fold.scale / full.scale)
            fill[which] = (fold.fill[:, gaps] - full.fill[gaps]) / full.scale[gaps]
            if self._centred:
                center = np.where(fold.lost, 0.0, fold.center)
                centring[which, 0, columns] = (full.center - center) / full.scale
        unsure = ~(stretch.min(axis=1) > _LEAST_STRETCH)
        if self.masks.size:
            unsure |= self._cancelled(sets, fill, centring)
        return Shifts(sets, share, stretch, gaps, fill, centring, unsure)

    def _cancelled(self, sets: RowSets, fill: Floats, centring: Floats) -> Mask:
        """The folds whose shifts are about as long as what they keep of some feature."""
        root, cancelled = np.sqrt(len(self.values)), np.zeros(len(sets), bool)
        moved = root * abs(centring).sum(axis=1)
        moved[:, self.design.steps.gaps] += abs(fill) * self._lengths[1][: fill.shape[1]]
        # A shift of less than a unit leaves too little rounding error to matter to a penalty.
        far = np.flatnonzero((moved > root).any(axis=1))
        for which, slots in self._runs(others := sets.select(far)):
            kept = self._lengths[0] ** 2 - (self.values[others.rows[slots]] ** 2).sum(axis=1)
            most = np.maximum(_MOST_SHIFTED * np.sqrt(abs(kept)), root)
            cancelled[far[which]] = (moved[far[which]] > most).any(axis=1)
        return cancelled

    @cached_property
    def _lengths(self) -> list[Floats]:
        return [np.linalg.norm(table, axis=0) for table in (self.values, self.masks)]

    def _runs(self, sets: RowSets) -> list[tuple[Ints, Ints]]:
        """What `RowSets.by_size` gives, in runs that stay in cache."""
        size = batch_size(self.width, least=1)
        return [(a[part], b[part]) for a, b in sets.by_size() for part in slices(len(a), size)]

    def singles(self, rows: slice) -> Shifts:
        """`shifts` for each of a run of rows."""
        key = rows.start, rows.stop
        shifts = self._singles.get(key) or self.shifts(RowSets.singles(np.arange(*key)))
        if self._keeps:
            self._singles[key] = shifts
        return shifts

    def own_scores(self, coef: Floats, shifts: Shifts) -> Floats:
        """The (rows of the sets, scores) scores of each fold's coefficients at its own rows."""
        sets, offsets = shifts.sets, shifts.offsets(coef)
        scores = np.empty((len(sets.rows), coef.shape[1]))
        for which, slots in self._runs(sets):
            rows = sets.rows[slots]
            scores[slots] = (
                self.values[rows] @ coef[which].mT + self.masks[rows] @ offsets[which].mT
            )
        return scores

    def models(self, coef: Floats, shifts: Shifts) -> LinearModels:
        """The folds' (sets, scores, features) coefficients, in the units of the design."""
        full, constant = self.design.steps.full, self.constant
        intercept = (coef @ shifts.centring.mT).sum(axis=2) + coef[:, :, -1] * (constant or 0)
        fill = np.tile(full.fill, (len(coef), 1))
        fill[:, shifts.gaps] += shifts.fill * full.scale[shifts.gaps]
        slopes = self._slopes(coef if constant is None else coef[:, :, :-1])
        return LinearModels(self._pivot, intercept, slopes, fill)

    def _slopes(self, coef: Floats) -> Floats:
        full = self.design.steps.full
        return coef / np.where(full.lost, np.inf, full.scale)


def centre(columns: Floats, weight: Floats) -> Floats:
    """Subtract the weighted means in place and return them. Constants become exactly zero."""
    first = columns[np.argmax(weight > 0)].copy()
    columns -= first
    means = weight @ columns / weight.sum()
    columns -= means
    return first + means
