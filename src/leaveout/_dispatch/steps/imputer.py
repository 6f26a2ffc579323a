"""SimpleImputer: a mean or median is refitted by each fold, and other fills are watched."""

from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.impute import SimpleImputer
from sklearn.utils import check_array

from leaveout._data.arrays import to_host
from leaveout._dispatch.flow import Flow, giving_arrays
from leaveout._dispatch.reader import Params, Reader, Unsupported
from leaveout._dispatch.stages import Stage, float_type, side_by_side, through
from leaveout._steps.columns import Column
from leaveout._steps.statistics import Imputer
from leaveout._steps.watch import Watch
from leaveout._types import Array, Ints, Mask


def _impute(step: Any, params: Params, flow: Flow) -> Flow:
    strategy, marker = params["strategy"], params["missing_values"]
    marked_by_nan = marker is pd.NA or (isinstance(marker, float) and np.isnan(marker))
    if flow.varying or any(column.learns for column in flow.columns):
        if not marked_by_nan or not flow.findings.complete or flow.has_gaps:
            raise Unsupported("an imputer comes after a scaler, a selector or another imputer")
        return flow
    if strategy not in ("mean", "constant") or params["add_indicator"]:
        flow.require_all_rows("an imputer that reads more than the mean")
    fill: list[Stage] = []
    if by_fold := strategy in ("mean", "median"):
        if not marked_by_nan:
            raise Unsupported(f"SimpleImputer has missing_values={marker!r}")
        learnt = Imputer(0.5 if strategy == "median" else None, not params["keep_empty_features"])
        flow, marker = flow.numbers(), np.nan
        if not flow.findings.complete:
            return replace(flow, columns=tuple(replace(c, imputer=learnt) for c in flow.columns))
    else:
        flow = flow.then(("host",)) if marked_by_nan else flow.comparable(step)
        imputer = giving_arrays(SimpleImputer(**params | {"copy": True, "add_indicator": False}))
        fill = [("transform", imputer.fit(flow.table))]
    gaps = _gaps(marker, flow.table)
    gappy = gaps.any(axis=0)
    if strategy != "constant" or not params["keep_empty_features"]:
        _watch_rows(flow, ~gaps[:, gappy], "SimpleImputer gets a column with no values")
        # Out of core, the watch needs rows from all over, with and without each column's value.
        flow.findings.categorical.append(partial(through, (*flow.stages, partial(_gaps, marker))))
    filled = gappy | np.array([column.new_gaps for column in flow.columns])
    if by_fold:
        # The median costs a sort, so only columns with gaps pay for it.
        pairs = zip(flow.columns, filled | (strategy == "mean"), strict=True)
        columns = tuple(
            Column(c.name, learnt, None, c.level, c.new_gaps) if needed else c
            for c, needed in pairs
        )
    else:
        columns = tuple(replace(c, new_gaps=False) if c.new_gaps else c for c in flow.columns)
        if strategy == "most_frequent":
            _watch_modes(flow, gaps, np.flatnonzero(filled))
    if not params["add_indicator"] or not gappy.any():
        return replace(reduce(Flow.then, fill, flow), columns=columns)
    if not by_fold and through(fill, flow.table).dtype.kind not in "biuf":
        raise Unsupported("SimpleImputer adds indicators to text columns")
    marked = np.flatnonzero(gappy)
    _watch_rows(flow, gaps[:, marked], "")
    columns += tuple(Column(f"{flow.names[j]} is missing") for j in marked)
    stage = partial(_with_indicators, fill, marker, marked)
    return flow.then(
        stage, columns=columns, dtypes=flow.dtypes or frozenset([float_type(flow.table)])
    )


def _gaps(marker: Any, table: Any) -> Mask:
    """Where an imputer sees its `marker`. To it, None is no NaN, but both are pandas' NA."""
    if sparse.issparse(table):
        raise Unsupported("SimpleImputer is given a sparse matrix")
    values = _as_seen(table)
    if marker is pd.NA:
        return pd.isna(values)
    return values != values if marker != marker else values == marker


def _as_seen(table: Any) -> np.ndarray:
    if hasattr(table, "iloc"):
        return check_array(table, dtype=None, ensure_all_finite=False, ensure_min_samples=0)
    return to_host(table)


def _with_indicators(fill: Any, marker: Any, marked: Any, table: Any) -> Array:
    return side_by_side([through(fill, table), _gaps(marker, table)[:, marked]], keep_sparse=False)


def _watch_rows(flow: Flow, members: Mask, if_empty: str) -> None:
    """Watch for a fold that removes every row marked in a column of `members`."""
    counts = members.sum(axis=0)
    if not counts.all():
        raise Unsupported(if_empty)
    rows, tags = np.nonzero(members)
    flow.findings.watches.append(Watch(flow.findings.rows[rows], tags, counts))


def _watch_modes(flow: Flow, gaps: Mask, columns: Ints) -> None:
    values = _as_seen(flow.table)
    for j in columns:
        seen = np.flatnonzero(~gaps[:, j])
        codes = pd.factorize(values[seen, j], use_na_sentinel=False)[0]
        counts = np.bincount(codes, minlength=2)
        # Ties go to the smallest value, so a tie after the removal counts as a change.
        limits = np.where(
            counts == counts.max(), max(1, int(np.ptp(np.sort(counts)[-2:]))), len(values)
        )
        flow.findings.watches.append(Watch(flow.findings.rows[seen], codes, limits))


READERS = [
    Reader(
        SimpleImputer,
        _impute,
        {"missing_values", "fill_value", "add_indicator", "keep_empty_features"},
        {"copy"},
        {"strategy": ("mean", "median", "most_frequent", "constant")},
    ),
]
