"""Steps that learn nothing from the rows, and so are applied once."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from sklearn import preprocessing

from leaveout._data.arrays import off_device, to_host
from leaveout._data.numeric import numeric
from leaveout._dispatch.flow import Flow, float_type
from leaveout._dispatch.reader import Params, Reader, Unsupported
from leaveout._types import EPS, Array


def _in_float64(step: Any, params: Params, flow: Flow) -> Flow:
    return flow.settled(step).numbers().then(_host_float64).mapped(step)


def _normalizer(step: Any, params: Params, flow: Flow) -> Flow:
    if flow.eps > EPS:
        sizes = to_host(abs(_host_float64(flow.numbers().table)).max(axis=1))
        if ((sizes > 0) & (sizes < 10 * flow.eps)).any():
            raise Unsupported("Normalizer takes very small rows of float32 for zeros")
    return _in_float64(step, params, flow)


def _binarizer(step: Any, params: Params, flow: Flow) -> Flow:
    flow = flow.settled(step).comparable(step)
    return flow.then(partial(_in_own_type, flow.names)).mapped(step)


def _host_float64(table: Array) -> Array:
    return off_device(table).astype(np.float64, copy=False)


def _in_own_type(names: Sequence[str], table: Any) -> Array:
    table = off_device(table)
    return numeric(table, names).astype(float_type(table), copy=False)


READERS = [
    Reader(
        preprocessing.PolynomialFeatures,
        _in_float64,
        {"degree", "interaction_only", "include_bias"},
        {"order"},
    ),
    Reader(preprocessing.Normalizer, _normalizer, {"norm"}, {"copy"}),
    Reader(preprocessing.Binarizer, _binarizer, {"threshold"}, {"copy"}),
]
