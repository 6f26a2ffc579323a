"""GridSearchCV, RidgeCV and RidgeClassifierCV."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from sklearn.linear_model import Ridge, RidgeClassifier, RidgeClassifierCV, RidgeCV
from sklearn.model_selection import GridSearchCV, ParameterGrid
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from leaveout._data.splits import Splits
from leaveout._dispatch.reader import Params, Reader, Reading, Unsupported
from leaveout._dispatch.searches import InnerSearch, grid_search_rule, loss_rule, scoring_rule
from leaveout._engines.choosing.ridge import signed_squares
from leaveout._engines.choosing.rule import Rule
from leaveout._steps.design import Design

_FEW_SPLITS, _UNNOTICED_PRODUCTS = 16, 1e7


def _grid_search(params: Params) -> Reading | InnerSearch:
    model, fallback = params["estimator"], params["error_score"]
    if not (isinstance(fallback, Real) and np.isnan(float(fallback))):
        raise Unsupported(f"GridSearchCV has error_score={fallback!r}")
    weighted = has_fit_parameter(model, "sample_weight")
    rule = partial(grid_search_rule, model, params["cv"], params["scoring"], weighted)
    search = InnerSearch(model, list(ParameterGrid(params["param_grid"])), rule)
    return search if isinstance(model, Pipeline) else search.reading()


def _over_alphas(model: Any, params: Params, rule: Callable[[Design], Rule]) -> Reading:
    alphas = np.ravel(params["alphas"]).tolist()
    if params["cv"] is None and 0 in alphas:
        raise Unsupported("an alpha is 0")
    reading = InnerSearch(model, [{"alpha": alpha} for alpha in alphas], rule).reading()
    return replace(reading, check_speed=_check_speed) if params["cv"] is None else reading


def _check_speed(reading: Reading, design: Design, splits: Splits) -> None:
    """scikit-learn too scores all alphas by one factorisation, and such splits share none."""
    rows, columns = design.n_rows, design.n_columns
    unshared = splits.is_forward or len(splits) <= _FEW_SPLITS
    if unshared and rows * columns * min(rows, columns) > _UNNOTICED_PRODUCTS:
        raise Unsupported("each of these splits needs a factorisation, so refits are quicker")


def _ridge(params: Params) -> Reading:
    model, scoring = Ridge(fit_intercept=params["fit_intercept"]), params["scoring"]

    def rule(design: Design) -> Rule:
        if params["cv"] is not None:
            return grid_search_rule(model, params["cv"], scoring, True, design)
        if scoring is None:
            return loss_rule("squared", design)
        # All rows are scored together, so R² and a root rank as the mean does.
        return replace(scoring_rule(scoring, None, design), form="mean")

    return _over_alphas(model, params, rule)


def _ridge_classifier(params: Params) -> Reading:
    model = RidgeClassifier(**{key: params[key] for key in ("fit_intercept", "class_weight")})

    def rule(design: Design) -> Rule:
        if params["cv"] is not None and params["class_weight"] is None:
            return grid_search_rule(model, params["cv"], params["scoring"], True, design)
        if params["cv"] is not None or params["scoring"] is not None:
            raise Unsupported("RidgeClassifierCV has scoring without cv, or cv with class_weight")
        return replace(loss_rule(None, design), loss=signed_squares)

    return _over_alphas(model, params, rule)


_RIDGE = {"alphas", "fit_intercept", "scoring", "cv"}
READERS = [
    Reader(
        GridSearchCV,
        _grid_search,
        {"estimator", "param_grid", "scoring", "cv", "error_score"},
        {"n_jobs", "verbose", "pre_dispatch", "return_train_score"},
        {"refit": (True,)},
    ),
    Reader(
        RidgeCV, _ridge, _RIDGE, {"gcv_mode", "store_cv_results"}, {"alpha_per_target": (False,)}
    ),
    Reader(RidgeClassifierCV, _ridge_classifier, _RIDGE | {"class_weight"}, {"store_cv_results"}),
]
