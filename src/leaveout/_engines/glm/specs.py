"""The models that the engine fits, and the loss and row weights that each makes of the data."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leaveout._data.row_sets import RowSets, kept_rows
from leaveout._engines.glm.family import Binary, Family, Multinomial, Poisson
from leaveout._errors import RowsError
from leaveout._steps.design import Design
from leaveout._types import Array, Floats, Ints, Mask


@dataclass(frozen=True, eq=False)
class Response:
    """The target as the solver sees it.

    Attributes
    ----------
    family : Family
    y, weight : (rows,)
        The weights include those of the classes, and give a typical row a curvature near 1.
    unit : float
        What a candidate's value is multiplied by to give the penalty that goes with `weight`.
    kind : (rows,)
        Each row's class, or whether its count is positive.
    counted : (rows,)
        A fold that loses all counted rows of a kind has another model.
    balanced : bool
        Whether each fold gives all classes the same total weight.
    per_weight : bool
        Whether a fold's penalty is proportional to its total weight.
    given_weight : (rows,)
        The weights before those of the classes.
    """

    family: Family
    y: Array
    weight: Floats
    unit: float
    kind: Ints
    counted: Mask
    given_weight: Floats
    balanced: bool = False
    per_weight: bool = False

    @cached_property
    def _totals(self) -> tuple[Array, Array]:
        return np.bincount(self.kind, self.counted), np.bincount(self.kind, self.given_weight)

    def _removed(self, values: Array, sets: RowSets) -> Array:
        """The (sets, kinds) sums of the values of the rows in each set."""
        kinds = len(self._totals[0])
        cells = sets.owners * kinds + self.kind[sets.rows]
        return np.bincount(cells, values[sets.rows], len(sets) * kinds).reshape(-1, kinds)

    def loses_kind(self, sets: RowSets) -> Mask:
        counts = self._totals[0]
        if counts[counts > 0].min(initial=np.inf) > sets.sizes.max():
            return np.zeros(len(sets), bool)
        return (self._removed(self.counted, sets) == counts) @ (counts > 0)

    def rebalance(self, sets: RowSets) -> Floats:
        """The (sets, classes) factors on the weights that balance the classes again."""
        before = self._totals[1]
        left = before - self._removed(self.given_weight, sets)
        wanted = left.sum(axis=1, keepdims=True) * before / before.sum()
        return np.divide(wanted, left, out=np.ones_like(left), where=left > 0)

    def weights_without(self, table: Ints) -> Floats:
        """The (sets, rows) weights without each row of a table; NaN if that is another model."""
        sets, weight = RowSets.uniform(table), kept_rows(table, len(self.y)) * self.weight
        if self.balanced:
            weight *= self.rebalance(sets)[:, self.kind]
        weight[self.loses_kind(sets)] = np.nan
        return weight


@dataclass(frozen=True)
class GlmSpec:
    """With `intercept_scaling`, the intercept is the penalised coefficient of that constant."""

    intercept: bool = True
    intercept_scaling: float | None = None

    @property
    def constant(self) -> float | None:
        """The value of the intercept's column, if there is one."""
        return (self.intercept_scaling or 1.0) if self.intercept else None

    @property
    def free_intercept(self) -> bool:
        return self.intercept and self.intercept_scaling is None


@dataclass(frozen=True)
class LogisticSpec(GlmSpec):
    """Minimises Σ weight × log loss + value × |coefficients|² / 2.

    Attributes
    ----------
    balanced : bool
    class_weight : tuple of float, one for each class code, or None
    """

    balanced: bool = False
    class_weight: tuple[float, ...] | None = None

    def response(self, design: Design) -> Response:
        codes, n_classes, given = design.whole.y, design.n_classes or 0, design.weights()
        weight = given if self.class_weight is None else given * np.take(self.class_weight, codes)
        totals = np.bincount(codes, weight, n_classes)
        present, listed = np.flatnonzero(totals > 0), np.count_nonzero(np.bincount(codes))
        if len(present) < 2:
            raise ValueError(
                "Logistic regression needs two classes, but the rows that it is fitted on hold "
                "only one (with a weight above zero). Each class needs rows in at least two "
                "folds: add rows of the rare class, or choose other folds."
            )
        if self.balanced:
            weight = given * totals.sum() / (listed * np.where(totals > 0, totals, 1))[codes]
        y = np.minimum(np.searchsorted(present, codes), len(present) - 1)
        family = (Binary if len(present) == 2 else Multinomial)(present, n_classes)
        scale = 1 / weight[weight > 0].mean()
        # A softmax over two classes splits the log odds between them, which halves the penalty.
        unit = scale / 2 if len(present) == 2 < listed else scale
        # A class of no weight still counts towards the size of the softmax.
        counted = (weight > 0) | (totals == 0)[codes]
        return Response(family, y, weight * scale, unit, codes, counted, given, self.balanced)


@dataclass(frozen=True)
class PoissonSpec(GlmSpec):
    """Minimises the weighted mean of half the deviance + value × |coefficients|² / 2."""

    def response(self, design: Design) -> Response:
        counts, given = design.whole.y, design.weights()
        if counts.shape[1] != 1:
            raise ValueError(f"Poisson regression takes one target, but y has {counts.shape[1]}.")
        y = np.ascontiguousarray(counts[:, 0])
        if (y < 0).any():
            row = int(np.argmax(y < 0))
            raise RowsError(
                f"Poisson regression needs y ≥ 0, but y is {y[row]:g} at ",
                [row],
                ". Correct that row, or use a model for values of any sign.",
            )
        mean = np.average(y, weights=given)
        weight = given / (given[given > 0].mean() * (mean or 1.0))
        kind, counted = (y > 0).astype(np.intp), weight * y > 0
        return Response(Poisson(), y, weight, weight.sum(), kind, counted, given, per_weight=True)
