"""Studies without some columns of X, and the columns that could stand in for each other."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse.csgraph import connected_components
from sklearn.dummy import DummyClassifier, DummyRegressor

from leaveout._data.arrays import off_device, take_columns, take_rows, to_host
from leaveout._data.blocks import Block
from leaveout._data.numeric import column_names
from leaveout._data.row_sets import RowSets, complement
from leaveout._dispatch.narrowing import NamedTable, NoColumnsLeft, narrowed
from leaveout._dispatch.stages import keeps_columns_apart
from leaveout._driver.evaluation import Evaluation, with_outputs
from leaveout._driver.study import Study
from leaveout._driver.two_out import QuickTwoOut, TwoOut
from leaveout._engines.base import Narrowed
from leaveout._types import Array, Ints

_LEAST_CORRELATION, _MANY_ROWS = 0.7, 5_000
_MOST_LEVELS, _MOST_CORRELATED = 20, 1_000


def without_columns(study: Study, columns: Ints) -> Study:
    """The study of the same pipeline on the other columns, or of the baseline if it gets none."""
    data, labels = study.data, study.data.labels
    kept = complement(columns, data.X.shape[1])
    full = NamedTable.of(off_device(data.X))
    try:
        model = narrowed(study.model, full, full.only(kept), labels.decoded(labels.y))
    except NoColumnsLeft:
        baseline = DummyRegressor() if labels.classes is None else DummyClassifier()
        return Study(baseline, study.grid, data, study.loss)
    return replace(study, model=model, data=data.with_columns(kept))


def quickly_without(
    study: Study, run: Evaluation, sets: Sequence[Ints]
) -> Iterator[tuple[int, Evaluation, TwoOut]]:
    """What the engine's one factorisation gives for those of `sets` that are one of its columns."""
    encoding = study.route(0).encoding
    if (
        not study.data.splits.by_row
        or not keeps_columns_apart(encoding.stages)
        or len(study.fragile_rows(0))
    ):
        return
    names, made = column_names(study.data.X), [column.name for column in encoding.design.columns]
    # The levels of a category are named after it.
    uses = Counter(name.split(" = ")[0] for name in made)
    places = {name: place for place, name in enumerate(made) if uses[name] == 1}
    served = [slot for slot, own in enumerate(sets) if len(own) == 1 and names[own[0]] in places]
    columns = np.array([places[names[sets[slot][0]]] for slot in served], np.intp)
    for slot, found in zip(served, study.engine(0)[0].without_columns(columns, 0), strict=False):
        less = with_outputs(study, run, found.outputs)
        if np.isfinite(less.risk):
            yield slot, less, NarrowedTwoOut(study, found)


class NarrowedTwoOut(QuickTwoOut):
    """The pairs without a column, or with all of them. Each column pays for its own sample."""

    def __init__(self, study: Study, found: Narrowed | None = None) -> None:
        super().__init__(study)
        self._found = found
        if study.data.n_rows >= _MANY_ROWS:
            self.sampled_rows //= 2

    def table(self, candidate: int, removed: Ints, block: Block) -> Array:
        if self._found is None:
            return super().table(candidate, removed, block)
        return self._found.pairs(block.at(removed))(block)


def correlated_sets(study: Study, sets: Sequence[Ints]) -> list[Ints]:
    """Clusters of positions in `sets`, linked by a high plain or partial correlation."""
    if not 2 <= len(sets) <= sum(map(len, sets)) <= _MOST_CORRELATED:
        return []
    rows = take_rows(study.data.X, study.data.probe_rows[:_MOST_CORRELATED])
    rows = take_columns(rows, np.concatenate(sets))
    table = (rows if hasattr(rows, "iloc") else pd.DataFrame(to_host(rows))).infer_objects()
    parts = [_as_numbers(column) for _, column in table.items()]
    owners = np.repeat(RowSets.of(sets).owners, [len(part) for part in parts])
    numbers = np.ma.masked_invalid(np.vstack(parts, dtype=float))
    centred = (numbers - numbers.mean(axis=1, keepdims=True)).filled(0)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-300)
    links = centred @ centred.T
    if 2 * len(links) < len(table):
        inverse = np.linalg.inv(links + 1e-3 * np.eye(len(links)))
        links = np.maximum(links**2, inverse**2 / np.outer(*[inverse.diagonal()] * 2)) ** 0.5
    linked = np.zeros((len(sets), len(sets)), bool)
    linked[tuple(owners[np.array(np.nonzero(abs(links) > _LEAST_CORRELATION))])] = True
    codes = connected_components(linked, directed=False)[1]
    return [np.flatnonzero(codes == code) for code in np.flatnonzero(np.bincount(codes) > 1)]


def _as_numbers(column: Any) -> Array:
    """A row of numbers, or one of indicators for each common level."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)[None]
    codes = column.astype(str).factorize(use_na_sentinel=False)[0]
    return codes == np.argsort(-np.bincount(codes))[:_MOST_LEVELS, None]
