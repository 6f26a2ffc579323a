"""Steps that learn nothing from the rows, and so are applied once."""

from typing import Any

from sklearn import preprocessing

from leaveout._data.arrays import to_host
from leaveout._dispatch.flow import Flow
from leaveout._dispatch.reader import Params, Reader, Unsupported
from leaveout._types import EPS


def _in_float64(step: Any, params: Params, flow: Flow) -> Flow:
    return flow.settled(step).numbers().then(("float64",)).mapped(step)


def _normalizer(step: Any, params: Params, flow: Flow) -> Flow:
    if flow.eps > EPS:
        sizes = to_host(abs(flow.numbers().then(("float64",)).table).max(axis=1))
        if ((sizes > 0) & (sizes < 10 * flow.eps)).any():
            raise Unsupported("Normalizer takes very small rows of float32 for zeros")
    return _in_float64(step, params, flow)


def _binarizer(step: Any, params: Params, flow: Flow) -> Flow:
    flow = flow.settled(step).comparable(step)
    return flow.then(("own_float", flow.names)).mapped(step)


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
