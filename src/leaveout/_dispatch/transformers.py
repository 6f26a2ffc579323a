"""Single pipeline steps: applied now if they are row-wise, or noted for each fold to refit."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn import preprocessing

from leaveout._data.arrays import off_device
from leaveout._data.steps import Column
from leaveout._data.watch import Watch
from leaveout._dispatch.flow import Flow, giving_arrays
from leaveout._dispatch.levels import distinct_values, one_hot, one_hot_of_distinct
from leaveout._dispatch.reader import Params, Reader, Unsupported
from leaveout._types import Array


def _rescale(flow: Flow, **changes: Any) -> Flow:
    if any(column.rescaled for column in flow.columns):
        raise Unsupported("a column passes through two scalers")
    if flow.is_sparse and (changes.get("center") or changes["scale"] == "range"):
        raise Unsupported("a scaler that shifts its input is given a sparse matrix")
    if changes["scale"] in ("range", "max_abs"):
        flow.require_all_rows("a scaler that reads the extremes")
    return replace(flow.numbers(), columns=tuple(replace(c, **changes) for c in flow.columns))


def _standard(step: Any, params: Params, flow: Flow) -> Flow:
    scale = "standard" if params["with_std"] else None
    return _rescale(flow, scale=scale, center=bool(params["with_mean"]))


def _min_max(step: Any, params: Params, flow: Flow) -> Flow:
    low, high = params["feature_range"]
    if not low < high:
        raise Unsupported(f"feature_range={params['feature_range']!r} is empty")
    # A lost level would become a column of constants, not of zeros.
    flow.findings.levels_mixed |= low != 0 and any(column.level for column in flow.columns)
    return _rescale(flow, scale="range", span=(float(low), float(high)))


def _max_abs(step: Any, params: Params, flow: Flow) -> Flow:
    return _rescale(flow, scale="max_abs")


def _row_wise(step: Any, params: Params, flow: Flow) -> Flow:
    flow = flow.settled(step).numbers()
    flow.check_finite()
    flow.findings.levels_mixed |= any(column.level for column in flow.columns)
    flow = flow.then(_host_float64)
    fitted = giving_arrays(type(step)(**params | ({"copy": True} if "copy" in params else {})))
    flow = flow.then(fitted.fit(flow.table).transform)
    names = fitted.get_feature_names_out(flow.names)
    return replace(flow, columns=tuple(Column(str(name)) for name in names))


def _one_hot(step: Any, params: Params, flow: Flow) -> Flow:
    flow = flow.settled(step).then(off_device)
    findings = flow.findings
    learnt = isinstance(params["categories"], str)
    findings.levels_mixed |= any(column.level for column in flow.columns)
    encoder = giving_arrays(type(step)(**params | {"sparse_output": True, "dtype": np.float64}))
    short, places = distinct_values(flow.table)
    table = one_hot_of_distinct(encoder.fit(short), short, places)
    if learnt:
        findings.categorical.append(flow.encode)
        every = table
        if params["drop"] is not None:
            undropped = giving_arrays(preprocessing.OneHotEncoder()).fit(short)
            every = one_hot_of_distinct(undropped, short, places)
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
    return flow.then(partial(one_hot, encoder), table, columns=columns, is_sparse=is_sparse)


def _host_float64(table: Array) -> Array:
    return off_device(table).astype(np.float64, copy=False)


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
]
