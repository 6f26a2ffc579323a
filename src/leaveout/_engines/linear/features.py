"""One set of coordinates in which every fold's linear model can be written.

The features are those of the steps fitted on all rows. A fold's own scaler then only stretches the
penalty on each coefficient, and its own fills and centres shift the entries that `masks` marks.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from leaveout._data.arrays import to_host
from leaveout._data.blocks import batch_size, slices
from leaveout._data.row_sets import RowSets
from leaveout._steps.design import Design, typical
from leaveout._types import Array, Floats, Ints, Mask

# A column that shrinks more than this in a fold has too few digits left in the shared features.
_LEAST_STRETCH = 1e-4
_TYPICAL_ROWS = 65


@dataclass(frozen=True, eq=False)
class Shifts:
    """How the features of several folds differ from the frame's.

    Attributes
    ----------
    stretch : (sets, features)
        The fold's scale over the frame's: its coefficient is the frame's times this.
    gaps : (gaps,)
        The features that have missing values.
    fill : (sets, gaps)
        What is added to their filled entries.
    level : (sets, features) or None
        What is added to all entries; None where the intercept absorbs it.
    unsure : (sets,)
        The folds that these coordinates cannot describe.
    """

    stretch: Floats
    gaps: Ints
    fill: Floats
    level: Floats | None
    unsure: Mask

    def __getitem__(self, sets: slice | Ints) -> "Shifts":
        level = None if self.level is None else self.level[sets]
        return Shifts(self.stretch[sets], self.gaps, self.fill[sets], level, self.unsure[sets])

    def offsets(self, coef: Floats) -> Floats:
        """What each mask adds to the scores of (sets, outputs, features) coefficients."""
        filled = coef[:, :, self.gaps] * self.fill[:, None]
        if self.level is None:
            return filled
        return np.concatenate([filled, coef @ self.level[:, :, None]], axis=2)

    def add_transposed(self, by_mask: Floats, total: Floats) -> None:
        """Add the transpose of `offsets`, applied to (sets, outputs, masks) values, to `total`."""
        total[:, :, self.gaps] += by_mask[:, :, : len(self.gaps)] * self.fill[:, None]
        if self.level is not None:
            total += by_mask[:, :, -1:] * self.level[:, None]

    def sizes(self, units: Floats) -> Floats:
        """For each set and mask, the sum of the features' absolute shifts times their `units`."""
        sizes = np.abs(self.fill) * units[..., self.gaps]
        if self.level is None:
            return sizes
        return np.column_stack([sizes, np.vecdot(np.abs(self.level), units)])

    def applied(self, index: int, features: Floats, masks: Floats) -> Floats:
        """One fold's own features, but for a constant that the intercept absorbs."""
        shifted = features.copy() if self.level is None else features + self.level[index]
        shifted[:, self.gaps] += masks[:, : len(self.gaps)] * self.fill[index]
        return shifted / self.stretch[index]


class Features:
    """All rows as dense float64 features.

    Parameters
    ----------
    design : Design
    free_intercept : bool
        Whether the model has an unpenalised intercept, so that the columns may be centred.
    constant : float or None
        The value of one more column, at the end.

    Attributes
    ----------
    features : (rows, features)
    masks : (rows, masks)
        An indicator of the gaps in each column that has some, then ones if centres matter.
    """

    def __init__(self, design: Design, free_intercept: bool, constant: float | None) -> None:
        self.design = design
        self.constant = constant
        self.refitted = design.steps.refitted
        moved = design.steps.where(lambda column: column.shifted)
        self._levelled = bool(moved.any()) and not free_intercept
        self.features, self.masks = self._place_all(free_intercept)
        self.width = self.features.shape[1]

    def _place_all(self, free_intercept: bool) -> tuple[Floats, Floats]:
        X = self.design.whole.X
        self._origin = np.zeros(X.shape[1])
        if free_intercept:
            self._origin = typical(self.design.steps.full.apply(self.design.head.X[:_TYPICAL_ROWS]))
        return self.place(X)

    def place(self, X: Array) -> tuple[Floats, Floats]:
        """The features and masks of any rows that are encoded like the design's."""
        X, steps = to_host(X), self.design.steps
        features = np.empty((len(X), X.shape[1] + (self.constant is not None)))
        columns = features[:, : X.shape[1]]
        learns = steps.where(lambda column: column.learns).any()
        for rows in slices(len(X), batch_size(X.shape[1])) if len(X) else []:
            part = steps.full.apply(X[rows]) if learns else X[rows]
            np.subtract(part, self._origin, out=columns[rows])
        if self.constant is not None:
            features[:, -1] = self.constant
        masks = np.ones((len(X), len(steps.gaps) + self._levelled))
        masks[:, : len(steps.gaps)] = np.isnan(X[:, steps.gaps])
        return features, masks

    def shifts(self, sets: RowSets) -> Shifts:
        """The steps refitted without each set."""
        count, steps = len(sets), self.design.steps
        fill, unsure = np.empty((count, len(steps.gaps))), np.zeros(count, bool)
        if not self.refitted:
            return Shifts(np.broadcast_to(1.0, (count, self.width)), steps.gaps, fill, None, unsure)
        stretch = np.ones((count, self.width))
        level = np.zeros((count, self.width)) if self._levelled else None
        full, columns = steps.full, slice(self.design.n_columns)
        for which, slots in sets.by_size():
            fold = self.design.affine(sets.rows[slots])
            # A lost level is constant in the fold, so any penalty holds its coefficient at zero.
            stretch[which, columns] = np.where(fold.lost, 1.0, fold.scale / full.scale)
            fill[which] = (fold.fill[:, steps.gaps] - full.fill[steps.gaps]) / full.scale[
                steps.gaps
            ]
            if level is not None:
                center = np.where(fold.lost, 0.0, fold.center)
                level[which, columns] = (full.center - center) / full.scale
        unsure = ~(stretch.min(axis=1) > _LEAST_STRETCH)
        return Shifts(stretch, steps.gaps, fill, level, unsure)

    def own_scores(self, coef: Floats, shifts: Shifts, sets: RowSets) -> Floats:
        """The (len(sets.rows), outputs) scores of each set's coefficients at its own rows."""
        scores = np.empty((len(sets.rows), coef.shape[1]))
        offsets = shifts.offsets(coef)
        for which, slots in sets.by_size():
            rows = sets.rows[slots]
            scores[slots] = (
                self.features[rows] @ coef[which].mT + self.masks[rows] @ offsets[which].mT
            )
        return scores


@dataclass(frozen=True, eq=False)
class FoldModels:
    """The models of several folds.

    Attributes
    ----------
    coef : (sets, scores, features)
    link : callable
        Turns (..., scores, rows) scores into (..., rows, outputs) outputs.
    """

    frame: Features
    sets: RowSets
    shifts: Shifts
    coef: Floats
    link: Callable[[Floats], Floats]

    def own_scores(self) -> Floats:
        return self.frame.own_scores(self.coef, self.shifts, self.sets)

    def held_out(self) -> Floats:
        return self.link(self.own_scores().T)

    def predict(self, X: Array) -> Floats:
        features, masks = self.frame.place(X)
        scores = self.coef.reshape(-1, self.frame.width) @ features.T
        scores = scores.reshape(*self.coef.shape[:2], len(features))
        if masks.shape[1]:
            scores += self.shifts.offsets(self.coef) @ masks.T
        return self.link(scores)
