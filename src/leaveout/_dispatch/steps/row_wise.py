"""Steps that learn nothing from the rows, applied once, unless folds adjust their input."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import preprocessing
from sklearn.base import clone

from leaveout._data.arrays import take_rows, to_host
from leaveout._data.numeric import column_names, numeric_columns
from leaveout._dispatch.flow import Flow, giving_arrays
from leaveout._dispatch.reader import Params, Reader, Unsupported
from leaveout._steps.columns import Column
from leaveout._steps.row_wise import acts_row_by_row
from leaveout._types import EPS, Floats


def _in_float64(step: Any, params: Params, flow: Flow) -> Flow:
    try:
        flow = flow.settled(step)
    except Unsupported:
        fitted = giving_arrays(clone(step)).fit(np.zeros((1, len(flow.columns))))
        if not hasattr(fitted, "powers_"):
            return flow.expanded(step, fitted.transform)
        # Each term's factors, among the columns and a last one of ones.
        powers = np.c_[
            fitted.powers_, fitted.powers_.sum(axis=1).max() - fitted.powers_.sum(axis=1)
        ]
        factors = np.array([np.repeat(np.arange(len(term)), term) for term in powers]).T
        return flow.expanded(step, lambda X: np.c_[X, np.ones(len(X))].T[factors].prod(axis=0).T)
    return flow.numbers().then(("float64",)).mapped(step)


def _normalizer(step: Any, params: Params, flow: Flow) -> Flow:
    if flow.eps > EPS:
        sizes = to_host(abs(flow.numbers().then(("float64",)).table).max(axis=1))
        if ((sizes > 0) & (sizes < 10 * flow.eps)).any():
            raise Unsupported("Normalizer takes very small rows of float32 for zeros")
    return _in_float64(step, params, flow)


def _binarizer(step: Any, params: Params, flow: Flow) -> Flow:
    flow = flow.settled(step).comparable(step)
    return flow.then(("own_float", flow.names)).mapped(step)


def _function(step: Any, params: Params, flow: Flow) -> Flow:
    function = params["func"]
    if function is None and not params["validate"]:
        return flow
    flow = flow.comparable(step)
    if flow.is_sparse or (flow.findings.converted and not isinstance(function, np.ufunc)):
        raise Unsupported("FunctionTransformer is given a sparse matrix or a Polars frame")
    flow = flow.then(("dense",)) if issparse(flow.table) else flow
    step = giving_arrays(clone(step))
    apply = partial(_applied, step)
    try:
        flow = flow.settled(step)
    except Unsupported:
        inputs = flow.numbers().design("FunctionTransformer")
        _tried(function, apply, inputs.steps.full.apply(inputs.whole.X))
        return flow.expanded(step, lambda X: np.asarray(apply(X), dtype=float))
    if not isinstance(function, np.ufunc):
        flow.require_all_rows("showing that a FunctionTransformer works row by row")
    table, gaps = _tried(function, apply, flow.table), any(c.new_gaps for c in flow.columns)
    flow.mix_levels()
    columns = tuple(Column(name, new_gaps=gaps) for name in column_names(table))
    # Only a ufunc serves rows on disk, whose predictor is stored with its stages.
    stage = ("transform", step) if isinstance(function, np.ufunc) else apply
    return flow.then(stage, table, columns=columns, dtypes=frozenset())


def _applied(step: Any, table: Any) -> Any:
    """The function gets a copy, since it may write to it."""
    return step.transform(table.copy())


def _tried(function: Any, apply: Callable[[Any], Any], table: Any) -> Any:
    """What `apply` makes of the table, once it is shown to take no notice of other rows."""
    import pandas as pd

    def as_numbers(keys: Floats) -> Floats:
        made = np.asarray(apply(take_rows(table, keys[:, -1].astype(np.intp))))
        if made.dtype.kind not in "biuf":
            made = pd.util.hash_array(made.astype(str).astype(object).ravel()).reshape(made.shape)
        return np.nan_to_num(made.astype(float), nan=-np.pi * 1e300)

    try:
        with warnings.catch_warnings(action="ignore"):
            made, keys = apply(table), np.c_[numeric_columns(table)[0], : table.shape[0]]
            shaped = type(made) in (np.ndarray, pd.DataFrame) and made.shape[:-1] == (len(keys),)
            by_element = isinstance(function, np.ufunc) and function.signature is None
            if shaped and (by_element or acts_row_by_row(as_numbers, keys)):
                return made
    except Exception:  # It is the caller's code, which the refits will run on whole folds.
        pass
    raise Unsupported("a FunctionTransformer is not shown to work row by row")


READERS = [
    Reader(
        preprocessing.FunctionTransformer,
        _function,
        {"func", "kw_args", "validate", "accept_sparse", "feature_names_out"},
        {"inverse_func", "inv_kw_args", "check_inverse"},
    ),
    Reader(
        preprocessing.PolynomialFeatures,
        _in_float64,
        {"degree", "interaction_only", "include_bias"},
        {"order"},
    ),
    Reader(preprocessing.Normalizer, _normalizer, {"norm"}, {"copy"}),
    Reader(preprocessing.Binarizer, _binarizer, {"threshold"}, {"copy"}),
]
