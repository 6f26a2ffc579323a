"""Steps with no closed form: fitted by scikit-learn once for each fold, and shared by the grid."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import issparse

from leaveout._data.blocks import Block
from leaveout._data.containers import as_table
from leaveout._data.numeric import column_names, numeric
from leaveout._data.row_sets import RowSets, complement
from leaveout._dispatch.pipeline import SplitParams, unpack
from leaveout._dispatch.reader import Params, Reading, Unsupported, read_model
from leaveout._dispatch.refitter import Refitter, configured, fitted_steps, is_pairwise
from leaveout._dispatch.weights import routes_weights
from leaveout._steps.design import Design
from leaveout._types import Array, Floats, Ints

_NO_ROWS = np.empty(0, np.intp)


class SharingRefitter(Refitter):
    def groups(self, grid: Sequence[Params]) -> list[list[int]]:
        steps, _, prefix = unpack(self.model)
        routed = self.labels.weight is not None and routes_weights()
        if not steps or routed or is_pairwise(self.model):
            return super().groups(grid)
        found: dict[Hashable, list[int]] = {}
        for position, params in enumerate(grid):
            found.setdefault(SplitParams.at(prefix, params).key, []).append(position)
        return list(found.values())

    def outputs(
        self, grid: Sequence[Params], removed: Ints, X: Sequence[Any]
    ) -> list[list[Floats]]:
        found: dict[int, list[Floats]] = {}
        for group in self.groups(grid):
            fit = self._together if len(group) > 1 else super().outputs
            found.update(zip(group, fit([grid[at] for at in group], removed, X), strict=True))
        return [found[position] for position in range(len(grid))]

    def _together(
        self, grid: Sequence[Params], removed: Ints, X: Sequence[Any]
    ) -> list[list[Floats]]:
        kept = complement(removed, len(self.labels.y))
        split = [SplitParams.at(unpack(self.model)[2], params) for params in grid]
        model, own = configured(self.model, split[0].shared), [part.own for part in split]
        labels = self.labels.take(kept)
        train, transform = fitted_steps(model, self.rows(kept), labels.decoded(labels.y), self.seed)
        last = Refitter(unpack(model)[1], train, labels, self.seed)
        X = [transform(table) for table in X]
        try:
            return _by_one_engine(last, own, X)
        except Unsupported:
            return last.outputs(own, _NO_ROWS, X)


def _by_one_engine(last: Refitter, grid: Sequence[Params], X: Sequence[Any]) -> list[list[Floats]]:
    """The outputs of a model whose engine serves the whole grid for the price of one fit."""
    settings = last.model.get_params(deep=False)
    readings = [read_model(last.model, settings | params) for params in grid]
    first = readings[0]
    if not all(isinstance(r, Reading) and r.whole_grid and r.spec == first.spec for r in readings):
        raise Unsupported("the candidates need a factorisation each")
    train, *X = map(as_features, [last.X, *X])
    design = Design.plain(Block(_NO_ROWS, train, last.labels.y, last.labels.weight), None, 1)
    spec = first.check(first.spec, design, issparse(train)) if first.check else first.spec
    engine = first.engine(design, spec, [reading.value for reading in readings], last.seed)
    models = (engine.without(RowSets.nothing(), local) for local in range(len(grid)))
    outputs = [[model.predict(table)[0] for table in X] for model in models]
    if not all(np.isfinite(part).all() for parts in outputs for part in parts):
        raise Unsupported("scikit-learn will say what is wrong")
    return outputs


def as_features(table: Any) -> Array:
    """What a step gives, in any container, as a numeric matrix."""
    table = as_table(table)
    return numeric(table, column_names(table))
