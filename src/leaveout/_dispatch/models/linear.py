"""Ridge, LinearRegression and RidgeClassifier."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.linear_model import LinearRegression, Ridge, RidgeClassifier

from leaveout._data.blocks import ArrayBlocks
from leaveout._data.splits import Splits
from leaveout._dispatch.reader import Reader, Reading, Unsupported, class_weight_by_code, number
from leaveout._dispatch.versions import BEFORE_1_9
from leaveout._engines.ridge import RidgeSpec, ridge_engine
from leaveout._engines.ridge.classifier import ClassifierSpec, RidgeClassifierEngine
from leaveout._steps.design import Design

_FEW_SPLITS, _UNNOTICED_PRODUCTS = 6, 1e8


def ridge_reading(spec: RidgeSpec, alpha: float) -> Reading:
    return Reading(
        "ridge",
        ridge_engine,
        spec,
        alpha,
        takes_sparse=True,
        streams=True,
        whole_grid=True,
        check=_check,
        check_speed=_check_speed,
    )


def _check(spec: RidgeSpec, design: Design, is_sparse: bool) -> RidgeSpec:
    # On sparse input LinearRegression iterates, and cuts nothing.
    return replace(spec, cut=0.0) if is_sparse else spec


def _check_speed(reading: Reading, design: Design, splits: Splits) -> None:
    rows, columns, blocks = design.n_rows, design.n_columns, design.blocks
    wide = reading.value and columns >= rows and rows**2 * columns > _UNNOTICED_PRODUCTS
    in_memory = isinstance(blocks, ArrayBlocks) and type(blocks.whole.X) is np.ndarray
    if wide and in_memory and len(splits) <= _FEW_SPLITS and design.steps.refitted:
        raise Unsupported("each of these few folds has a kernel of its own, so refits are quicker")


def _ridge(params: dict[str, Any]) -> Reading:
    return ridge_reading(RidgeSpec(bool(params["fit_intercept"])), number(params, "alpha"))


def _least_squares(params: dict[str, Any]) -> Reading:
    reading = ridge_reading(RidgeSpec(bool(params["fit_intercept"]), number(params, "tol")), 0.0)
    return replace(reading, check=_cut_by_shape) if BEFORE_1_9 else reading


def _cut_by_shape(spec: RidgeSpec, design: Design, is_sparse: bool) -> RidgeSpec:
    """Singular values were cut at the size of rounding, whatever `tol` said."""
    eps = np.finfo(np.float32 if design.head.X.dtype == np.float32 else float).eps
    cut = max(design.n_rows, design.n_columns) * float(eps)
    return _check(replace(spec, cut=cut), design, is_sparse)


def _classifier(params: dict[str, Any]) -> Reading:
    def with_weights(spec: ClassifierSpec, design: Design, is_sparse: bool) -> ClassifierSpec:
        return replace(spec, class_weight=class_weight_by_code(params["class_weight"], design))

    spec = ClassifierSpec(RidgeSpec(bool(params["fit_intercept"])), None)
    alpha = number(params, "alpha")
    return Reading(
        "ridge", RidgeClassifierEngine, spec, alpha, takes_sparse=True, check=with_weights
    )


_SOLVER_SETTINGS = {"copy_X", "max_iter", "tol", "random_state"}
_RESTRICTED = {
    "positive": (False,),
    "solver": ("auto", "svd", "cholesky", "lsqr", "sparse_cg", "sag", "saga"),
}
READERS = [
    Reader(Ridge, _ridge, {"alpha", "fit_intercept"}, _SOLVER_SETTINGS, _RESTRICTED),
    Reader(
        LinearRegression,
        _least_squares,
        {"fit_intercept", "tol"},
        {"copy_X", "n_jobs"},
        {"positive": (False,)},
    ),
    Reader(
        RidgeClassifier,
        _classifier,
        {"alpha", "fit_intercept", "class_weight"},
        _SOLVER_SETTINGS,
        _RESTRICTED,
    ),
]
