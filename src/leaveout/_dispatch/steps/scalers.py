"""Scalers, which each fold refits from column statistics."""

from dataclasses import replace
from typing import Any

from sklearn import preprocessing

from leaveout._dispatch.flow import Flow
from leaveout._dispatch.reader import Params, Reader, Unsupported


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


READERS = [
    Reader(preprocessing.StandardScaler, _standard, {"with_mean", "with_std"}, {"copy"}),
    Reader(preprocessing.MinMaxScaler, _min_max, {"feature_range"}, {"copy"}, {"clip": (False,)}),
    Reader(preprocessing.MaxAbsScaler, _max_abs, set(), {"copy"}, {"clip": (False,)}),
]
