"""Studies without some columns of X, and the columns that could stand in for each other."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components
from sklearn.dummy import DummyClassifier, DummyRegressor

from leaveout._data.arrays import off_device, take_rows, to_host
from leaveout._data.row_sets import complement
from leaveout._dispatch.narrowing import NamedTable, NoColumnsLeft, narrowed
from leaveout._driver.study import Study
from leaveout._types import Ints

_LEAST_CORRELATION = 0.7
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
    data = data.with_columns(kept)
    return Study(model, study.grid, data, study.loss, study.method, study.n_jobs)


def correlated_sets(study: Study, sets: Sequence[Ints]) -> list[Ints]:
    """Clusters of positions in `sets`, linked by a high plain or partial correlation."""
    import pandas as pd

    if not 2 <= len(sets) <= sum(map(len, sets)) <= _MOST_CORRELATED:
        return []
    rows = take_rows(study.data.X, study.data.probe_rows)
    table = (rows if hasattr(rows, "iloc") else pd.DataFrame(to_host(rows))).infer_objects()
    parts, owners = [], []
    for owner, own in enumerate(sets):
        for position in own:
            values = (column := table.iloc[:, position]).to_numpy()[:, None]
            if column.dtype.kind in "biuf":
                values = column.to_numpy(float, na_value=np.nan)[:, None]
            else:
                codes = pd.factorize(column.astype(str))[0]
                values = codes[:, None] == np.argsort(-np.bincount(codes))[:_MOST_LEVELS]
            parts.append(values)
            owners += [owner] * values.shape[1]
    numbers = np.ma.masked_invalid(np.hstack(parts, dtype=float))
    centred = (numbers - numbers.mean(axis=0)).filled(0)
    centred /= np.linalg.norm(centred, axis=0).clip(1e-300)
    links = abs(centred.T @ centred)
    if 2 * len(links) < len(centred):
        inverse = np.linalg.inv(centred.T @ centred + 1e-3 * np.eye(len(links)))
        links = np.maximum(links, abs(inverse) / np.sqrt(np.outer(*[inverse.diagonal()] * 2)))
    linked = np.zeros((len(sets), len(sets)), bool)
    linked[tuple(np.take(owners, np.nonzero(links > _LEAST_CORRELATION)))] = True
    codes = connected_components(linked, directed=False)[1]
    return [np.flatnonzero(codes == code) for code in np.flatnonzero(np.bincount(codes) > 1)]
