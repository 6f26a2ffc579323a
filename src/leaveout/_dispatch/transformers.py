"""Single pipeline steps: applied now if they are row-wise, or noted for each fold to refit."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import preprocessing
from sklearn.impute import MissingIndicator, SimpleImputer

from leaveout._data.arrays import on_device, to_host
from leaveout._data.steps import Column
from leaveout._data.watch import Watch
from leaveout._dispatch.flow import Flow, side_by_side
from leaveout._dispatch.reader import Reader, Unsupported
from leaveout._types import Array, Mask

Params = dict[str, Any]


def _rescale(flow: Flow, **changes: Any) -> Flow:
    if any(column.rescaled for column in flow.columns):
        raise Unsupported("a column passes through two scalers")
    if flow.is_sparse and (changes.get("center") or changes["scale"] == "range"):
        raise Unsupported("a scaler that shifts its input is given a sparse matrix")
    if changes["scale"] in ("range", "max_abs"):
        _require_all_rows(flow, "a scaler that reads the extremes")
    return replace(flow.numbers(), columns=tuple(replace(c, **changes) for c in flow.columns))


def _standard(step: Any, params: Params, flow: Flow) -> Flow:
    scale = "standard" if params["with_std"] else None
    return _rescale(flow, scale=scale, center=bool(params["with_mean"]))


def _min_max(step: Any, params: Params, flow: Flow) -> Flow:
    low, high = params["feature_range"]
    if not low < high:
        raise Unsupported(f"feature_range={params['feature_range']!r} is empty")
    return _rescale(flow, scale="range", span=(float(low), float(high)))


def _max_abs(step: Any, params: Params, flow: Flow) -> Flow:
    return _rescale(flow, scale="max_abs")


def _row_wise(step: Any, params: Params, flow: Flow) -> Flow:
    flow = flow.settled(step).numbers()
    flow.check_finite()
    flow.findings.levels_mixed |= any(column.level for column in flow.columns)
    flow = flow.then(_host_float64)
    fitted = _plain(type(step)(**params | ({"copy": True} if "copy" in params else {})))
    flow = flow.then(fitted.fit(flow.table).transform)
    names = fitted.get_feature_names_out(flow.names)
    return replace(flow, columns=tuple(Column(str(name)) for name in names))


def _one_hot(step: Any, params: Params, flow: Flow) -> Flow:
    flow = flow.settled(step).then(_host)
    findings = flow.findings
    learnt = isinstance(params["categories"], str)
    findings.levels_mixed |= any(column.level for column in flow.columns)
    findings.categorical.append(flow.encode)
    encoder = _plain(type(step)(**params | {"sparse_output": True, "dtype": np.float64}))
    table = encoder.fit_transform(flow.table)
    if learnt:
        every = table
        if params["drop"] is not None:
            every = _plain(preprocessing.OneHotEncoder()).fit_transform(flow.table)
        rows = np.repeat(findings.rows, np.diff(every.indptr))
        watch = Watch(rows, every.indices, np.bincount(every.indices))
        harmless = params["drop"] is None and params["handle_unknown"] != "error"
        (findings.level_watches if harmless else findings.watches).append(watch)
    dropped = encoder.drop_idx_ if encoder.drop_idx_ is not None else [None] * len(flow.columns)
    columns = tuple(
        Column(f"{name} = {level}", level=learnt)
        for name, levels, skipped in zip(flow.names, encoder.categories_, dropped, strict=True)
        for index, level in enumerate(levels)
        if index != skipped
    )
    is_sparse = bool(params["sparse_output"])
    return flow.then(encoder.transform, table, columns=columns, is_sparse=is_sparse)


def _impute(step: Any, params: Params, flow: Flow) -> Flow:
    strategy = params["strategy"]
    if any(column.learns for column in flow.columns):
        if not flow.findings.complete or flow.gap_counts().any():
            raise Unsupported("an imputer comes after a scaler or another imputer")
        return flow
    if strategy not in ("mean", "constant") or params["add_indicator"]:
        _require_all_rows(flow, "an imputer that reads more than the mean")
    by_fold = strategy in ("mean", "median")
    if by_fold and not (isinstance(marker := params["missing_values"], float) and marker != marker):
        raise Unsupported(f"SimpleImputer has missing_values={marker!r}")
    flow = flow.numbers() if by_fold else flow.then(_host)
    if by_fold and not flow.findings.complete:
        return replace(flow, columns=tuple(replace(c, impute="mean") for c in flow.columns))

    find_gaps = partial(_gaps, None if by_fold else _gap_finder(params, flow.table))
    gaps = find_gaps(flow.table)
    _watch_rows(flow, ~gaps[:, gaps.any(axis=0)], "SimpleImputer gets a column with no values")
    if by_fold:
        # The median costs a sort, so only columns with gaps pay for it.
        wanted = gaps.any(axis=0) | (strategy == "mean")
        pairs = zip(flow.columns, wanted, strict=True)
        columns = tuple(replace(c, impute=strategy) if needed else c for c, needed in pairs)
        fill: Callable[[Any], Any] = _unchanged
    else:
        if strategy == "most_frequent":
            _watch_modes(flow, gaps)
        imputer = _plain(SimpleImputer(**params | {"copy": True, "add_indicator": False}))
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
    return _plain(MissingIndicator(missing_values=params["missing_values"], features="all")).fit(
        table
    )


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
        limits = np.where(counts == counts.max(), max(1, np.ptp(np.sort(counts)[-2:])), len(values))
        flow.findings.watches.append(Watch(flow.findings.rows[seen], codes, limits))


def _require_all_rows(flow: Flow, what: str) -> None:
    if not flow.findings.complete:
        raise Unsupported(f"{what} needs all rows in memory")


def _plain(step: Any) -> Any:
    """The step, giving arrays whatever the global output setting is."""
    return step.set_output(transform="default")


def _unchanged(table: Any) -> Any:
    return table


def _host(table: Any) -> Any:
    return to_host(table) if on_device(table) else table


def _host_float64(table: Array) -> Array:
    return _host(table).astype(np.float64, copy=False)


READERS = [
    Reader(preprocessing.StandardScaler, _standard, {"with_mean", "with_std"}, {"copy"}),
    Reader(preprocessing.MinMaxScaler, _min_max, {"feature_range"}, {"copy"}, {"clip": (False,)}),
    Reader(preprocessing.MaxAbsScaler, _max_abs, set(), {"copy"}, {"clip": (False,)}),
    Reader(
        preprocessing.PolynomialFeatures,
        _row_wise,
        {"degree", "interaction_only", "include_bias"},
        {"order"},
    ),
    Reader(preprocessing.Normalizer, _row_wise, {"norm"}, {"copy"}),
    Reader(preprocessing.Binarizer, _row_wise, {"threshold"}, {"copy"}),
    Reader(
        preprocessing.OneHotEncoder,
        _one_hot,
        {"categories", "drop", "handle_unknown", "sparse_output"},
        {"dtype", "feature_name_combiner"},
        {"min_frequency": (None,), "max_categories": (None,)},
    ),
    Reader(
        SimpleImputer,
        _impute,
        {"missing_values", "fill_value", "add_indicator", "keep_empty_features"},
        {"copy"},
        {"strategy": ("mean", "median", "most_frequent", "constant")},
    ),
]
