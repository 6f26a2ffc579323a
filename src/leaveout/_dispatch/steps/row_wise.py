"""Steps that learn nothing from the rows, and so are applied once."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import preprocessing

from leaveout._data.arrays import off_device
from leaveout._dispatch.flow import Flow, giving_arrays
from leaveout._dispatch.reader import Params, Reader
from leaveout._steps.columns import Column
from leaveout._types import Array


def _row_wise(step: Any, params: Params, flow: Flow) -> Flow:
    flow = flow.settled(step).numbers()
    flow.check_finite()
    flow.findings.levels_mixed |= any(column.level for column in flow.columns)
    flow = flow.then(_host_float64)
    fitted = giving_arrays(type(step)(**params | ({"copy": True} if "copy" in params else {})))
    flow = flow.then(fitted.fit(flow.table).transform)
    names = fitted.get_feature_names_out(flow.names)
    return replace(flow, columns=tuple(Column(str(name)) for name in names))


def _host_float64(table: Array) -> Array:
    return off_device(table).astype(np.float64, copy=False)


READERS = [
    Reader(
        preprocessing.PolynomialFeatures,
        _row_wise,
        {"degree", "interaction_only", "include_bias"},
        {"order"},
    ),
    Reader(preprocessing.Normalizer, _row_wise, {"norm"}, {"copy"}),
    Reader(preprocessing.Binarizer, _row_wise, {"threshold"}, {"copy"}),
]
