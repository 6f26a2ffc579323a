"""Gaussian naive Bayes: each class's means and variances, less the share of the rows left out.

All is worked in the design's own units. A fold's centres then cancel, and its scales matter only
to the smoothing, which is a share of the largest variance of any scaled column.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax

from leaveout._data.arrays import as_float64, sums_left
from leaveout._engines.stacked import StackedEngine
from leaveout._steps.design import typical
from leaveout._types import Array, Floats, Ints, Mask

# Subtracting all but this share of a sum still leaves twelve digits.
_LEAST_SHARE_LEFT = 1e-4
# scikit-learn learns nothing about a class that weighs no more than this.
_NO_WEIGHT = 1e-8


@dataclass(frozen=True)
class GaussianBayesSpec:
    """Without `priors`, each fold takes its classes' shares of the weight."""

    priors: tuple[float, ...] | None


class _ClassMoments:
    """For each class, its weight and the `_sums` of its rows."""

    def __init__(self, X: Floats, codes: Ints, weight: Floats, n_classes: int) -> None:
        self._X, self._codes, self._weight = X, codes, weight
        self._members = [np.flatnonzero(codes == code) for code in range(n_classes)]
        self._totals = np.bincount(codes, weight, n_classes)
        self._sums = np.stack([_sums(X[rows], weight[rows]) for rows in self._members], axis=1)

    def without(self, table: Ints, fill: Floats) -> tuple[Floats, Floats, Floats]:
        """The (sets, classes) weights, and (sets, classes, columns) means and variances."""
        known, mean, squares = self._sums
        codes = self._codes[table]
        shares = (codes[:, None] == np.arange(len(known))[:, None]) * self._weight[table][:, None]
        deviations = self._X[table] - mean[codes]
        present = ~np.isnan(deviations)
        deviations[~present] = 0
        totals, left = self._totals - shares.sum(axis=2), known - shares @ present
        moved = shares @ deviations
        step = moved / np.where(left > 0, left, 1)
        rest = np.stack([left, mean - step, squares - shares @ deviations**2 - moved * step])
        unsure = (left < _LEAST_SHARE_LEFT * known) | (rest[2] < _LEAST_SHARE_LEFT * squares)
        for index, code in np.argwhere(unsure.any(axis=2)):
            rows = self._members[code][~np.isin(self._members[code], table[index])]
            columns, weight = np.flatnonzero(unsure[index, code]), self._weight[rows]
            rest[:, index, code, columns] = _sums(self._X[np.ix_(rows, columns)], weight)
            totals[index, code] = weight.sum()
        return totals, *self._with_gaps(totals, rest, fill)

    def _with_gaps(self, totals: Floats, rest: Floats, fill: Floats) -> tuple[Floats, Floats]:
        known, mean, squares = rest
        totals = np.where(totals > 0, totals, 1)[..., None]
        filled, gap = (1 - known / totals) * self._gappy, fill[:, None] - mean
        return mean + filled * gap, squares / totals + filled * (1 - filled) * gap**2

    @cached_property
    def _gappy(self) -> Mask:
        return np.array([np.isnan(self._X[rows]).any(axis=0) for rows in self._members])


def _sums(X: Floats, weight: Floats) -> Floats:
    """For each column's known values: their weight, their mean, and the squares about it."""
    gaps, mean = np.nonzero(np.isnan(X)), np.zeros(X.shape[1])
    known = weight @ ~np.isnan(X) if len(gaps[0]) else np.full(X.shape[1], weight.sum())

    def deviations() -> Floats:
        table = X - mean
        table[gaps] = 0
        return table

    for _ in range(2):
        mean += weight @ deviations() / np.where(known > 0, known, 1)
    return np.array([known, mean, weight @ deviations() ** 2])


@dataclass(frozen=True, eq=False)
class _Gaussians:
    """For each set: (classes,) log weights, (classes, columns) parameters, and the fills."""

    offset: Floats
    mean: Floats
    precision: Floats
    fill: Floats

    def probabilities(self, X: Floats) -> Floats:
        """(sets, points, classes), from (points, columns) or (sets, points, columns)."""
        X = np.where(np.isnan(X), self.fill[:, None], X)
        distances = [
            (X - self.mean[:, None, code]) ** 2 @ self.precision[:, code, :, None]
            for code in range(self.offset.shape[1])
        ]
        return softmax(self.offset[:, None] - np.concatenate(distances, axis=2) / 2, axis=2)


class GaussianBayesEngine(StackedEngine):
    """Each candidate's value is its `var_smoothing`."""

    @cached_property
    def _pivot(self) -> Floats:
        return typical(self.design.head.X)

    @cached_property
    def _rows(self) -> Floats:
        return self.centred(self.design.whole.X)

    @cached_property
    def _classes(self) -> _ClassMoments:
        design = self.design
        return _ClassMoments(self._rows, design.whole.y, design.weights(), design.n_classes or 0)

    @cached_property
    def _pooled(self) -> _ClassMoments:
        """The smoothing takes no notice of classes or weights."""
        n_rows = self.design.n_rows
        return _ClassMoments(self._rows, np.zeros(n_rows, np.intp), np.ones(n_rows), 1)

    def centred(self, X: Array) -> Floats:
        return as_float64(X) - self._pivot

    def outputs(self, table: Ints, X: Floats, values: Sequence[float]) -> Floats:
        X = self.centred(X)
        return np.array([self.fit_without(table, value).probabilities(X) for value in values])

    def width(self, size: int, points: int) -> int:
        return (size + points + self.n_outputs) * self.design.n_columns

    def fit_without(self, table: Ints, smoothing: float) -> _Gaussians:
        """The model without each row of a (sets, size) table."""
        steps = self.design.affine(table)
        fill, units, used = steps.fill - self._pivot, steps.scale**2, ~steps.lost
        totals, mean, variance = self._classes.without(table, fill)
        largest = (self._pooled.without(table, fill)[2][:, 0] / units * used).max(axis=1)
        learnt = totals[..., None] > _NO_WEIGHT
        mean = np.where(learnt, mean, (steps.center - self._pivot)[:, None])
        variance = variance * learnt + (smoothing * largest[:, None] * units)[:, None]
        priors = self._priors(table, totals)
        variance = np.where(used[:, None] & (priors[..., None] > 0), variance, 1.0)
        if not (variance > 0).all():
            raise ValueError("A column is constant within a class, and var_smoothing adds nothing.")
        with np.errstate(divide="ignore"):
            offset = np.log(priors) - np.log(variance).sum(axis=2) / 2
        return _Gaussians(offset, mean, used[:, None] / variance, fill)

    def _priors(self, table: Ints, totals: Floats) -> Floats:
        if self.spec.priors is None:
            if not totals.any(axis=1).all():
                raise ValueError("A fold leaves no row with a sample_weight above zero.")
            return totals
        sizes = sums_left(self.design.whole.y, np.ones(self.design.n_rows), self.n_outputs, table)
        if len(self.spec.priors) != self.n_outputs or not sizes.all():
            raise ValueError("Every fold needs one class for each of the priors, and no other.")
        return np.broadcast_to(self.spec.priors, totals.shape)

    def set_cost(self, size: int) -> float:
        return 1e-6 + 5e-8 * self.design.n_columns * (size + (self.design.n_classes or 0))
