"""TransformedTargetRegressor, with functions that learn nothing."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import LinearRegression
from sklearn.preprocessing import FunctionTransformer

from leaveout._dispatch.reader import Params, Reader, Unsupported, Wrapping
from leaveout._steps.targets import TargetTransform


def _read(params: Params) -> Wrapping:
    transformer, functions = params["transformer"], (params["func"], params["inverse_func"])
    if transformer is None and functions.count(None) != 1:
        transformer = FunctionTransformer(*functions)
    elif functions != (None, None):
        raise Unsupported("give either a transformer, or both func and inverse_func")
    if type(transformer) is not FunctionTransformer:
        raise Unsupported(f"each fold would fit the target's {type(transformer).__name__} anew")
    transform = TargetTransform(
        _bound(transformer.func, transformer.kw_args),
        _bound(transformer.inverse_func, transformer.inv_kw_args),
    )
    model = LinearRegression() if params["regressor"] is None else params["regressor"]
    return Wrapping("regressor", model, transform)


def _bound(function: Callable[..., Any] | None, arguments: Params | None) -> Callable[..., Any]:
    return np.asarray if function is None else partial(function, **arguments or {})


READERS = [
    Reader(
        TransformedTargetRegressor,
        _read,
        {"regressor", "transformer", "func", "inverse_func"},
        {"check_inverse"},
    )
]
