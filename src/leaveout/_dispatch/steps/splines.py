"""SplineTransformer. Uniform knots are fixed ones, once a fold has mapped its range to [0, 1]."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.preprocessing import SplineTransformer

from leaveout._dispatch.flow import Flow, giving_arrays
from leaveout._dispatch.reader import Params, Reader, Unsupported, whole_number
from leaveout._dispatch.steps.scalers import RangeScaler
from leaveout._types import Floats


def _read(step: Any, params: Params, flow: Flow) -> Flow:
    flow, knots = flow.numbers(), params["knots"]
    whole_number(params, "degree")  # At degree 0, rounding decides the side of a knot.
    if isinstance(knots, str):
        if knots != "uniform":
            raise Unsupported(f"SplineTransformer has knots={knots!r}")
        # Such knots move with the values, so an earlier scaler changes nothing.
        unit = RangeScaler(True, True, (0.0, 1.0), 0.0)
        flow = replace(flow, columns=tuple(replace(c, scaler=unit) for c in flow.columns))
        knots = np.linspace(np.zeros(len(flow.columns)), 1, whole_number(params, "n_knots"))
        # Every column then has the same splines, so one call serves them all.
        one = giving_arrays(clone(step).set_params(knots=knots[:, :1])).fit(knots[:, :1])
        return flow.expanded(step, partial(_of_each_column, one))
    fitted = giving_arrays(clone(step)).fit(np.zeros((2, len(flow.columns))))
    return flow.expanded(step, fitted.transform)


def _of_each_column(splines: SplineTransformer, X: Floats) -> Floats:
    return splines.transform(X.reshape(-1, 1)).reshape(len(X), -1)


READERS = [
    Reader(
        SplineTransformer,
        _read,
        {"n_knots", "degree", "knots", "include_bias"},
        {"order"},
        {
            "extrapolation": ("constant", "linear", "continue", "periodic"),
            "handle_missing": ("error", "zeros"),
            "sparse_output": (False,),
        },
    )
]
