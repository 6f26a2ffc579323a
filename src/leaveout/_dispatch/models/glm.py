"""Logistic and Poisson regression, the lasso and the elastic net."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from scipy.sparse import issparse
from sklearn.linear_model import ElasticNet, Lasso, LogisticRegression, PoissonRegressor

from leaveout._data.splits import Splits
from leaveout._dispatch.few_splits import decline_if_slower
from leaveout._dispatch.logistic import logistic_base, logistic_penalty
from leaveout._dispatch.reader import Reader, Reading, Unsupported, flag, number, positive
from leaveout._engines.glm import GlmEngine, LogisticSpec, PoissonSpec
from leaveout._engines.lasso import LassoEngine, LassoSpec
from leaveout._steps.design import Design

Spec = TypeVar("Spec", LogisticSpec, PoissonSpec)

MOST_HESSIAN_ROWS = 10_000
MOST_DENSE_ENTRIES = 2**27
_LEAST_RATIO_IF_WIDE = 0.01

_STOPPING = {"max_iter", "tol", "warm_start"}


def _glm_reading(name: str, spec: Spec, strength: float, check: Any, solver: str) -> Reading:
    reading = Reading(
        name, GlmEngine, spec, strength, "approximate", takes_sparse=True, check=check
    )
    # That solver forms Hessians too, for each split.
    return reading if solver == "newton-cholesky" else replace(reading, check_speed=_check_speed)


def _check_speed(reading: Reading, design: Design, splits: Splits) -> None:
    size = _hessian_size(design)
    decline_if_slower(5e-10 * design.n_rows * size * max(size, design.n_columns), design, splits)


def _hessian_size(design: Design) -> int:
    return max((design.n_classes or 0) - 1, 1) * min(design.n_rows, design.n_columns)


def _read_logistic(params: Mapping[str, Any]) -> Reading:
    strength, ratio = logistic_penalty(params)
    if ratio:
        from leaveout._dispatch.models.penalised import elastic_logistic

        return elastic_logistic(dict(params))

    def check(spec: LogisticSpec, design: Design, sparse: bool) -> LogisticSpec:
        return _checked_glm(strength, settle(spec, design), design, sparse)

    spec, settle = logistic_base(params)
    return _glm_reading("logistic", spec, strength, check, params["solver"])


def _read_poisson(params: Mapping[str, Any]) -> Reading:
    spec, alpha = PoissonSpec(flag(params, "fit_intercept")), number(params, "alpha")
    return _glm_reading("poisson", spec, alpha, partial(_checked_glm, alpha), params["solver"])


def _checked_glm(strength: float, spec: Spec, design: Design, sparse: bool) -> Spec:
    if (size := _hessian_size(design)) > MOST_HESSIAN_ROWS:
        raise Unsupported(
            f"the Hessian would have {size:,} rows, past the limit of {MOST_HESSIAN_ROWS:,}"
        )
    reason = _too_large_when_dense(design)
    if reason and not GlmEngine(design, spec, [strength], 0).works_in_row_span:
        raise Unsupported(reason)
    return spec


def _read_lasso(params: Mapping[str, Any]) -> Reading:
    ratio = number(params, "l1_ratio", high=1) if "l1_ratio" in params else 1.0
    spec = LassoSpec(ratio, flag(params, "fit_intercept"), flag(params, "positive"))
    alpha = positive(params, "alpha")
    return Reading(
        "lasso", LassoEngine, spec, alpha, "approximate", takes_sparse=True, check=_checked_lasso
    )


def _checked_lasso(spec: LassoSpec, design: Design, sparse: bool) -> LassoSpec:
    if reason := _too_large_when_dense(design):
        raise Unsupported(reason)
    if spec.l1_ratio < _LEAST_RATIO_IF_WIDE and design.n_columns > MOST_HESSIAN_ROWS:
        raise Unsupported(f"with l1_ratio={spec.l1_ratio}, too many features would be active")
    return spec


def _too_large_when_dense(design: Design) -> str | None:
    entries = design.n_rows * design.n_columns
    if not issparse(design.head.X) or entries <= MOST_DENSE_ENTRIES:
        return None
    return (
        f"sparse X would have {entries:,} dense entries, past the limit of {MOST_DENSE_ENTRIES:,}"
    )


def _lasso_reader(estimator: type, *more: str) -> Reader:
    return Reader(
        estimator,
        _read_lasso,
        used={"alpha", "fit_intercept", "positive", *more},
        harmless={"copy_X", "random_state", *_STOPPING},
        restricted={"precompute": (False, True), "selection": ("cyclic", "random")},
    )


READERS: list[Reader] = [
    Reader(
        LogisticRegression,
        _read_logistic,
        used={"C", "class_weight", "dual", "fit_intercept", "intercept_scaling"}
        | {"l1_ratio", "penalty", "solver"},
        harmless={"n_jobs", "random_state", "verbose", *_STOPPING},
    ),
    Reader(
        PoissonRegressor,
        _read_poisson,
        used={"alpha", "fit_intercept"},
        harmless={"verbose", *_STOPPING},
        restricted={"solver": ("lbfgs", "newton-cholesky")},
    ),
    _lasso_reader(Lasso),
    _lasso_reader(ElasticNet, "l1_ratio"),
]
