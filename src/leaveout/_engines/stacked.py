"""Engines that fit many folds side by side, with one leading axis for the sets of rows."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.sparse import issparse

from leaveout._data.arrays import to_host
from leaveout._data.blocks import Block, batch_size, slices
from leaveout._data.memory import at_once
from leaveout._data.row_sets import RowSets
from leaveout._engines.base import Deferred, Engine, HeldOut, Pass
from leaveout._progress import progress
from leaveout._steps.design import Design
from leaveout._types import Array, Floats, Ints

Predict = Callable[[Array], Floats]


class StackedEngine(Engine):
    """A subclass writes `outputs` and `width`. All candidates are then served in one run."""

    # The latest sets, and the held-out outputs without them of some candidates.
    _latest: tuple[RowSets, dict[int, Floats]] | None = None

    @abstractmethod
    def outputs(self, table: Ints, X: Floats, values: Sequence[Any]) -> Floats:
        """(values, sets, points, outputs), without each row of a (sets, size) table.

        X is dense, and (sets or 1, points, columns).
        """

    @abstractmethod
    def width(self, size: int, points: int) -> int:
        """How many numbers a set takes in the largest array that `outputs` makes."""

    @property
    def diagnoser(self) -> type["StackedEngine"] | None:
        """For a model of components, an engine like this whose outputs are leverage, T² and Q."""
        return None

    def on_all_rows(self, value: Any) -> Predict:
        """The fit that leaves nothing out, which may not give NaN."""
        return lambda X: self.outputs(np.empty((1, 0), np.intp), to_host(X)[None], [value])[0, 0]

    def without(self, row_sets: RowSets, candidate: int) -> Deferred:
        value = self.values[candidate]
        on_all_rows = None if row_sets.sizes.all() else self.on_all_rows(value)

        def predict(X: Array) -> Floats:
            outputs = np.empty((len(row_sets), X.shape[0], self.n_outputs))
            if on_all_rows is not None:
                outputs[row_sets.sizes == 0] = on_all_rows(X)
            for which, slots in self.batches(row_sets, X.shape[0]):
                outputs[which] = self.vouched(row_sets.rows[slots], to_host(X)[None], [value])[0]
            return outputs

        return Deferred(lambda: self.held_out(row_sets, [candidate])[0], predict)

    def passes(self, folds: RowSets | None, candidates: Sequence[int]) -> Iterator[Pass]:
        sets = self.sets_of(folds)
        for part in slices(len(candidates), at_once(len(sets.rows) * self.n_outputs)):
            outputs = self.held_out(sets, candidates[part])[:, np.argsort(sets.rows)]
            width = len(outputs) * self.n_outputs
            yield Pass("exact", candidates[part], partial(_rows_of, outputs), width)

    def held_out(self, sets: RowSets, candidates: Sequence[int]) -> Floats:
        """(candidates, rows, outputs). Once a second candidate asks about some sets, all will."""
        found = self._latest[1] if self._latest and self._latest[0].equals(sets) else {}
        if missing := [candidate for candidate in candidates if candidate not in found]:
            if found and len(self.values) <= at_once(len(sets.rows) * self.n_outputs):
                missing = [other for other in range(len(self.values)) if other not in found]
            else:
                found = {kept: found[kept] for kept in candidates if kept in found}
            values = [self.values[candidate] for candidate in missing]
            outputs = np.empty((len(values), len(sets.rows), self.n_outputs))
            for _, slots in self.batches(sets):
                table = sets.rows[slots]
                outputs[:, slots] = self.vouched(table, self.rows_at(table), values)
            found |= dict(zip(missing, outputs, strict=True))
            self._latest = sets, found
        return np.array([found[candidate] for candidate in candidates])

    def rows_at(self, table: Ints) -> Floats:
        rows = to_host(self.design.whole.X[table.ravel()])
        return rows.reshape(*table.shape, self.design.n_columns)

    def vouched(self, table: Ints, X: Floats, values: Sequence[Any]) -> Floats:
        """`outputs`, with NaN throughout each set that has any number which is not finite."""
        with np.errstate(all="ignore"):
            outputs = self.outputs(table, X, values)
        outputs[~np.isfinite(outputs).all(axis=(2, 3))] = np.nan
        return outputs

    def batches(self, sets: RowSets, points: int = 0) -> Iterator[tuple[Ints, Ints]]:
        """Some sets of one size above zero, and their (sets, size) slots in `sets.rows`."""
        with progress("Fitting the folds", len(sets)) as advance:
            for which, slots in sets.by_size():
                if size := slots.shape[1]:
                    # Four times the usual batch, since each one takes hundreds of NumPy calls.
                    count = batch_size(self.width(size, points or size) // 4, least=8)
                    for part in slices(len(which), count):
                        yield which[part], slots[part]
                        advance(part.stop - part.start)


def delegated(design: Design, fit: Callable[..., Predict], value: Any) -> Predict:
    """The model on all rows, by `fit(value, features, design)`."""

    def features(X: Array) -> Array:
        return design.steps.full.apply(to_host(X)) if design.steps.refitted else X

    predict = fit(value, features(design.whole.X), design)
    return lambda X: predict(features(X))


class DelegatingEngine(StackedEngine):
    """Leaves to `spec.fit` a fit on all rows, and so a hard fold, that it cannot vouch for."""

    def on_all_rows(self, value: Any) -> Predict:
        fallback = cache(partial(delegated, self.design, self.spec.fit, value))
        nothing = np.empty((1, 0), np.intp)

        def predict(X: Array) -> Floats:
            parts = slices(X.shape[0], at_once(X.shape[1]) if issparse(X) else X.shape[0])
            found = [self.vouched(nothing, to_host(X[part])[None], [value])[0, 0] for part in parts]
            if np.isnan(outputs := np.concatenate(found)).any():
                return fallback()(X)[:, : self.n_outputs]
            return outputs

        return predict


class SelfCheckingEngine(DelegatingEngine):
    """Solves each fit until it meets its conditions of optimality."""

    method = "approximate"


def _rows_of(outputs: Floats, block: Block) -> HeldOut:
    return HeldOut(outputs[:, block.rows])
