"""An engine's models, with a refit for each set that the engine cannot vouch for."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import issparse

from leaveout._data.arrays import take_rows, to_host
from leaveout._data.blocks import Block
from leaveout._data.dataset import Dataset, as_table
from leaveout._data.finite import reject_unusable
from leaveout._data.numeric import column_names, numeric
from leaveout._data.row_sets import RowSets, complement
from leaveout._dispatch.refitter import fitted_steps, is_pairwise
from leaveout._dispatch.routes import Route
from leaveout._engines.base import Engine
from leaveout._engines.refit import refit_failure
from leaveout._errors import RowsError
from leaveout._progress import progress
from leaveout._steps.design import Design
from leaveout._steps.watch import changed_sets
from leaveout._types import Array, Floats, Ints


class GuardedModels:
    """Like an engine's `Models`, but never NaN, and `predict` takes rows as the caller has them."""

    def __init__(
        self, engine: Engine, local: int, route: Route, data: Dataset, sets: RowSets
    ) -> None:
        self._engine, self._value, self._route = engine, engine.values[local], route
        self._data, self._sets = data, sets
        self._models = engine.without(sets, local)
        self._changed = changed_sets(route.encoding.watches, sets, data.n_rows)
        self._kept: dict[int, Callable[[Any], Floats]] = {}

    def held_out(self) -> Floats:
        sets, outputs = self._sets, self._models.held_out()
        again = np.union1d(sets.owners[np.isnan(outputs[:, 0])], self._changed)
        with progress("Refitting a few folds", len(again)) as advance:
            for index in again:
                predict = self._kept.get(index) or self._refitted(sets[index])
                X = self._data.blocks.take(sets[index]).X
                outputs[sets.bounds[index] : sets.bounds[index + 1]] = predict(X)
                advance(1)
        return outputs

    def predict(self, X: Any) -> Floats:
        outputs = self._models.predict(encoded(self._route, X))
        for index in np.union1d(np.flatnonzero(np.isnan(outputs[:, 0, 0])), self._changed):
            if index not in self._kept:
                self._kept[index] = self._refitted(self._sets[index])
            outputs[index] = self._kept[index](X)
        return outputs

    def _refitted(self, removed: Ints) -> Callable[[Any], Floats]:
        """Fit the steps by scikit-learn and the model by its engine, on the remaining rows."""
        data, labels, route = self._data, self._data.labels, self._route
        if not data.blocks.resident:
            raise RowsError(
                "Leaving out ",
                removed,
                " changes the structure of a step, and refitting it needs X in memory. "
                'Use OneHotEncoder(handle_unknown="ignore") without `drop`.',
            )
        kept = complement(removed, data.n_rows)
        train = data.blocks.take(kept)
        keep_sparse = issparse(route.encoding.design.head.X)

        def features(table: Any) -> Array:
            table = numeric(table := as_table(table), column_names(table))
            table = take_rows(table.T, kept).T if is_pairwise(route.model) else table
            return table if keep_sparse and issparse(table) else to_host(table)

        def predict(X: Any) -> Floats:
            try:
                with warnings.catch_warnings():
                    # That a level is unknown here is the very reason for the refit.
                    warnings.filterwarnings("ignore", "Found unknown categories")
                    table = transform(X)
                return model.predict(features(table))[0]
            except ValueError as error:
                raise refit_failure(removed, error) from error

        try:
            own, transform = fitted_steps(route.model, train.X, labels.decoded(train.y), data.seed)
            whole = Block(kept, features(own), train.y, train.weight)
            design = Design.plain(whole, labels.classes, data.blocks.threads)
            engine = route.reading.engine(design, route.reading.spec, [self._value], data.seed)
            model = engine.without(RowSets.nothing(), 0)
        except ValueError as error:
            raise refit_failure(removed, error) from error
        for note in engine.notes:
            self._engine.note(note.code, note.message)
        return predict


def encoded(route: Route, X: Any) -> Array:
    """New rows in the form of the route's design, on the host."""
    table, columns = route.encoding.encode(X), route.encoding.design.columns
    if not columns:
        return table
    table = table if issparse(table) else to_host(table)
    if not np.isfinite(table.data if issparse(table) else table).all():
        imputed = np.array([column.imputer is not None for column in columns])
        names = [column.name for column in columns]
        reject_unusable("X_new", to_host(table), range(table.shape[0]), names, imputed)
    return table
