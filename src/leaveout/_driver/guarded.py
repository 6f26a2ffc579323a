"""An engine's models, with a refit for each set that the engine cannot vouch for."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse import issparse

from leaveout._data.arrays import take_rows, to_host
from leaveout._data.blocks import Block
from leaveout._data.dataset import Dataset
from leaveout._data.finite import reject_unusable
from leaveout._data.row_sets import RowSets, complement
from leaveout._dispatch.refitter import finite_outputs, fitted_steps, is_pairwise
from leaveout._dispatch.routes import Route
from leaveout._dispatch.shared_steps import as_features
from leaveout._engines.base import Engine, Models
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
        self._engine, self._local, self._route = engine, local, route
        self._data, self._sets = data, sets
        self._changed = changed_sets(route.encoding.watches, sets, data.n_rows)
        self._models: Models | None = None
        self._kept: dict[int, Callable[[Any], Floats]] = {}

    def held_out(self, scored: RowSets | None = None) -> Floats:
        """The outputs at the rows of each set, or at just those that are `scored`."""
        at = self._sets if scored is None else scored
        if self._models is not None and scored is None:
            outputs = self._models.held_out()
        else:
            outputs = self._engine.outputs_at(self._sets, at, self._local)
        again = np.union1d(at.owners[np.isnan(outputs[:, 0])], self._changed)
        again = again[at.sizes[again] > 0]
        with progress("Refitting a few folds", len(again)) as advance:
            for index in again:
                predict = self._kept.get(index) or self._refitted(self._sets[index])
                X = self._data.blocks.take(at[index]).X
                outputs[at.bounds[index] : at.bounds[index + 1]] = predict(X)
                advance(1)
        return outputs

    def predict(self, X: Any) -> Floats:
        if self._models is None:
            self._models = self._engine.without(self._sets, self._local)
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
                'Use OneHotEncoder(handle_unknown="ignore") without `drop`, and '
                "SimpleImputer(keep_empty_features=True).",
            )
        kept = complement(removed, data.n_rows)
        train = data.blocks.take(kept)
        keep_sparse = issparse(route.encoding.design.head.X)

        def features(table: Any) -> Array:
            table = as_features(table)
            table = take_rows(table.T, kept).T if is_pairwise(route.model) else table
            return table if keep_sparse and issparse(table) else to_host(table)

        def predict(X: Any) -> Floats:
            try:
                with warnings.catch_warnings():
                    # That a level is unknown here is the very reason for the refit.
                    warnings.filterwarnings("ignore", "Found unknown categories")
                    table = transform(X)
                return finite_outputs(model.predict(features(table))[0])
            except ValueError as error:
                raise refit_failure(removed, error, route.model) from error

        try:
            own, transform = fitted_steps(route.model, train.X, labels.decoded(train.y), data.seed)
            whole = Block(kept, features(own), train.y, train.weight)
            design = Design.plain(whole, labels.classes, data.blocks.threads)
            reading = route.reading.on_features or route.reading
            engine = reading.engine(design, reading.spec, [route.values[self._local]], data.seed)
            model = engine.without(RowSets.nothing(), 0)
        except ValueError as error:
            raise refit_failure(removed, error, route.model) from error
        self._engine.take_notes(engine)
        return predict


def encoded(route: Route, X: Any) -> Array:
    """New rows in the form of the route's design, on the host."""
    table, columns = route.encoding.encode(X), route.encoding.design.columns
    if not columns:
        return table
    table = table if issparse(table) else to_host(table)
    if not np.isfinite(table.data if issparse(table) else table).all():
        imputed = np.array([column.imputer is not None for column in columns])
        imputed |= route.reading.takes_gaps
        names = [column.name for column in columns]
        reject_unusable("X_new", to_host(table), range(table.shape[0]), names, imputed)
    return table
