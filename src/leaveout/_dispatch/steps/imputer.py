"""SimpleImputer: a mean or median is refitted by each fold, and other fills are watched."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.impute import MissingIndicator, SimpleImputer

from leaveout._data.arrays import off_device, to_host
from leaveout._dispatch.flow import Flow, giving_arrays, side_by_side, unchanged
from leaveout._dispatch.reader import Params, Reader, Unsupported
from leaveout._steps.columns import Column
from leaveout._steps.statistics import Imputer
from leaveout._steps.watch import Watch
from leaveout._types import Array, Mask


def _impute(step: Any, params: Params, flow: Flow) -> Flow:
    strategy = params["strategy"]
    marker = params["missing_values"]
    marked_by_nan = isinstance(marker, float) and np.isnan(marker)
    if any(column.learns for column in flow.columns):
        if not marked_by_nan or not flow.findings.complete or flow.gap_counts().any():
            raise Unsupported("an imputer comes after a scaler or another imputer")
        return flow
    if strategy not in ("mean", "constant") or params["add_indicator"]:
        flow.require_all_rows("an imputer that reads more than the mean")
    by_fold = strategy in ("mean", "median")
    if by_fold and not marked_by_nan:
        raise Unsupported(f"SimpleImputer has missing_values={marker!r}")
    flow = flow.numbers() if by_fold else flow.then(off_device)
    if by_fold and not flow.findings.complete:
        return replace(flow, columns=tuple(replace(c, imputer=Imputer()) for c in flow.columns))

    find_gaps = partial(_gaps, None if by_fold else _gap_finder(params, flow.table))
    gaps = find_gaps(flow.table)
    _watch_rows(flow, ~gaps[:, gaps.any(axis=0)], "SimpleImputer gets a column with no values")
    if by_fold:
        # The median costs a sort, so only columns with gaps pay for it.
        wanted = gaps.any(axis=0) | (strategy == "mean")
        pairs = zip(flow.columns, wanted, strict=True)
        learnt = Imputer(0.5 if strategy == "median" else None)
        columns = tuple(replace(c, imputer=learnt) if needed else c for c, needed in pairs)
        fill: Callable[[Any], Any] = unchanged
    else:
        if strategy == "most_frequent":
            _watch_modes(flow, gaps)
        imputer = giving_arrays(SimpleImputer(**params | {"copy": True, "add_indicator": False}))
        columns, fill = flow.columns, imputer.fit(flow.table).transform
    if not params["add_indicator"] or not gaps.any():
        return flow.then(fill, columns=columns)
    if not by_fold and fill(flow.table).dtype.kind not in "biuf":
        raise Unsupported("SimpleImputer adds indicators to text columns")
    marked = np.flatnonzero(gaps.any(axis=0))
    _watch_rows(flow, gaps[:, marked], "")
    columns += tuple(Column(f"{flow.names[j]} is missing") for j in marked)
    return flow.then(partial(_with_indicators, fill, find_gaps, marked), columns=columns)


def _gap_finder(params: Params, table: Any) -> Any:
    return giving_arrays(
        MissingIndicator(missing_values=params["missing_values"], features="all")
    ).fit(table)


def _gaps(finder: Any, table: Any) -> Mask:
    if sparse.issparse(table):
        raise Unsupported("SimpleImputer is given a sparse matrix")
    return np.isnan(to_host(table)) if finder is None else finder.transform(table)


def _with_indicators(fill: Any, find_gaps: Any, marked: Any, table: Any) -> Array:
    return side_by_side([fill(table), find_gaps(table)[:, marked]], keep_sparse=False)


def _watch_rows(flow: Flow, members: Mask, if_empty: str) -> None:
    """Watch for a fold that removes every row marked in a column of `members`."""
    counts = members.sum(axis=0)
    if not counts.all():
        raise Unsupported(if_empty)
    rows, tags = np.nonzero(members)
    flow.findings.watches.append(Watch(flow.findings.rows[rows], tags, counts))


def _watch_modes(flow: Flow, gaps: Mask) -> None:
    import pandas as pd

    values = np.asarray(flow.table)
    for j in np.flatnonzero(gaps.any(axis=0)):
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
