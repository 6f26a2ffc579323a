"""Refits that a grid shares in each fold: of its steps, and of an ensemble at its largest size."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np
from scipy.sparse import issparse

from leaveout._data.arrays import positions_by
from leaveout._data.blocks import Block
from leaveout._data.containers import as_table
from leaveout._data.numeric import column_names, numeric
from leaveout._data.row_sets import RowSets, complement
from leaveout._dispatch.ensembles import cut_short, growth, last_step
from leaveout._dispatch.pipeline import SplitParams, unpack
from leaveout._dispatch.reader import Params, Reading, Unsupported, read_model
from leaveout._dispatch.refitter import Refitter, configured, fitted_steps, is_pairwise
from leaveout._dispatch.weights import routes_weights
from leaveout._steps.design import Design
from leaveout._types import Array, Floats, Ints

_NO_ROWS = np.empty(0, np.intp)


class SharingRefitter(Refitter):
    def groups(self, grid: Sequence[Params]) -> list[list[int]]:
        if (self.labels.weight is not None and routes_weights()) or is_pairwise(self.model):
            return super().groups(grid)
        steps, _, prefix = unpack(self.model)
        alike = positions_by(
            SplitParams.at(prefix, params).key if steps else self._growth(params)[1]
            for params in grid
        )
        return list(alike.values())

    def count(self, grid: Sequence[Params]) -> int:
        steps, _, prefix = unpack(self.model)
        total = 0
        for group in self.groups(grid):
            if not steps or len(group) == 1:
                total += 1
                continue
            split = [SplitParams.at(prefix, grid[at]) for at in group]
            final, own = unpack(configured(self.model, split[0].shared))[1], [s.own for s in split]
            total += 1 if _one_engine(final, own) else replace(self, model=final).count(own)
        return total

    def outputs(
        self, grid: Sequence[Params], removed: Ints, X: Sequence[Any]
    ) -> list[list[Floats]]:
        found: dict[int, list[Floats]] = {}
        shared = self._together if unpack(self.model)[0] else self._grown
        for group in self.groups(grid):
            fit = shared if len(group) > 1 else super().outputs
            found.update(zip(group, fit([grid[at] for at in group], removed, X), strict=True))
        return [found[position] for position in range(len(grid))]

    def _growth(self, params: Params) -> tuple[str, Hashable]:
        """The setting that counts an ensemble's members, and a key for all other settings."""
        final, prefix = last_step(self.model)
        own = SplitParams.at(prefix, params).own
        # With routing on, a pipeline would not hand on the options that cut a booster short.
        if (found := growth(final, own)) is None or (prefix and routes_weights()):
            return "", object()
        name = prefix + found[0]
        return name, (found, SplitParams(params | {name: 0}, {}).key)

    def _grown(self, grid: Sequence[Params], removed: Ints, X: Sequence[Any]) -> list[list[Floats]]:
        name = self._growth(grid[0])[0]
        largest = self.fit(max(grid, key=itemgetter(name)), removed)
        cuts = (cut_short(largest.model, int(params[name])) for params in grid)
        fits = (replace(largest, model=model, options=options) for model, options in cuts)
        return [[fitted.outputs(table) for table in X] for fitted in fits]

    def _together(
        self, grid: Sequence[Params], removed: Ints, X: Sequence[Any]
    ) -> list[list[Floats]]:
        kept = complement(removed, len(self.labels.y))
        split = [SplitParams.at(unpack(self.model)[2], params) for params in grid]
        model, own = configured(self.model, split[0].shared), [part.own for part in split]
        labels = self.labels.take(kept)
        train, transform = fitted_steps(model, self.rows(kept), labels.decoded(labels.y), self.seed)
        last = replace(self, model=unpack(model)[1], X=train, labels=labels)
        X = [transform(table) for table in X]
        if readings := _one_engine(last.model, own):
            with suppress(Unsupported):
                return _by_one_engine(last, readings, X)
        return last.outputs(own, _NO_ROWS, X)


def _one_engine(final: Any, grid: Sequence[Params]) -> list[Reading]:
    """The candidates' readings, if one engine serves them all for the price of one fit."""
    settings = final.get_params(deep=False)
    try:
        readings = [read_model(final, settings | params) for params in grid]
    except Unsupported:
        return []
    served = (
        isinstance(r, Reading) and r.whole_grid and r.spec == readings[0].spec for r in readings
    )
    return readings if all(served) else []


def _by_one_engine(last: Refitter, readings: list[Reading], X: Sequence[Any]) -> list[list[Floats]]:
    first = readings[0]
    train, *X = map(as_features, [last.X, *X])
    design = Design.plain(Block(_NO_ROWS, train, last.labels.y, last.labels.weight), None, 1)
    spec = first.checked(design, issparse(train)).spec
    engine = first.engine(design, spec, [reading.value for reading in readings], last.seed)
    models = (engine.without(RowSets.nothing(), local) for local in range(len(readings)))
    outputs = [[model.predict(table)[0] for table in X] for model in models]
    if not all(np.isfinite(part).all() for parts in outputs for part in parts):
        raise Unsupported("scikit-learn will say what is wrong")
    return outputs


def as_features(table: Any) -> Array:
    """What a step gives, in any container, as a numeric matrix."""
    table = as_table(table)
    return numeric(table, column_names(table))
