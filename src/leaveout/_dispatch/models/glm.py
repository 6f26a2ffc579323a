"""Logistic and Poisson regression, the lasso and the elastic net."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import issparse
from sklearn.linear_model import ElasticNet, Lasso, LogisticRegression, PoissonRegressor
from sklearn.utils.class_weight import compute_class_weight

from leaveout._dispatch.reader import Reader, Reading, Unsupported, number
from leaveout._engines.glm import GlmEngine, LogisticSpec, PoissonSpec
from leaveout._engines.lasso import LassoEngine, LassoSpec
from leaveout._steps.design import Design

GlmSpec = TypeVar("GlmSpec", LogisticSpec, PoissonSpec)

MOST_HESSIAN_ROWS = 10_000
MOST_DENSE_ENTRIES = 2**27
_LEAST_RATIO_IF_WIDE = 0.01

_SOLVERS = ("lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga")
_STOPPING = {"max_iter", "tol", "warm_start"}


def _reading(
    name: str, engine: type, spec: Any, value: float, check: Callable[[Any, Design, bool], Any]
) -> Reading:
    return Reading(name, engine, spec, value, "approximate", takes_sparse=True, check=check)


def _read_logistic(params: Mapping[str, Any]) -> Reading:
    solver, weights = params["solver"], params["class_weight"]
    strength, liblinear = _logistic_strength(params), solver == "liblinear"
    intercept = _flag(params, "fit_intercept")
    if solver not in _SOLVERS or (_flag(params, "dual") and not liblinear):
        raise Unsupported(f"solver={solver!r} with dual={params['dual']!r} is not valid")
    if liblinear and not strength:
        raise Unsupported("liblinear needs a penalty")
    balanced = isinstance(weights, str) and weights == "balanced"
    if not (balanced or weights is None or isinstance(weights, dict)):
        raise Unsupported(f"class_weight={weights!r} is not valid")
    by_label = weights if isinstance(weights, dict) else {}
    if not all(isinstance(w, Real) and 0 <= float(w) < np.inf for w in by_label.values()):
        raise Unsupported("class_weight has a value that is not a finite number from 0 up")
    scaling = _positive(params, "intercept_scaling")
    spec = LogisticSpec(intercept, scaling if liblinear and intercept else None, balanced)
    settle = partial(_settled_logistic, by_label, liblinear, strength)
    return _reading("logistic", GlmEngine, spec, strength, settle)


def _logistic_strength(params: Mapping[str, Any]) -> float:
    """1 / C. The deprecated `penalty`, where it is set, overrules `l1_ratio`."""
    penalty, ratio = params.get("penalty", "deprecated"), params["l1_ratio"]
    ratio = 0 if ratio is None else number(params, "l1_ratio", high=1)
    infinite = isinstance(params["C"], Real) and params["C"] == np.inf
    strength = 0.0 if infinite else 1 / _positive(params, "C")
    if penalty is None:
        return 0.0
    if penalty == "l2" or (penalty == "deprecated" and (ratio == 0 or infinite)):
        return strength
    raise Unsupported("LogisticRegression has a penalty other than L2")


def _settled_logistic(
    by_label: Mapping[Any, float],
    binary_only: bool,
    strength: float,
    spec: LogisticSpec,
    design: Design,
    sparse: bool,
) -> LogisticSpec:
    if binary_only and design.n_classes != 2:
        raise Unsupported("liblinear takes only two classes")
    if by_label:
        weights = compute_class_weight(by_label, classes=design.classes, y=design.classes)
        spec = replace(spec, class_weight=tuple(weights))
    return _checked_glm(strength, spec, design, sparse)


def _read_poisson(params: Mapping[str, Any]) -> Reading:
    spec, alpha = PoissonSpec(_flag(params, "fit_intercept")), number(params, "alpha")
    return _reading("poisson", GlmEngine, spec, alpha, partial(_checked_glm, alpha))


def _checked_glm(strength: float, spec: GlmSpec, design: Design, sparse: bool) -> GlmSpec:
    size = max((design.n_classes or 0) - 1, 1) * min(design.n_rows, design.n_columns)
    if size > MOST_HESSIAN_ROWS:
        raise Unsupported(
            f"the Hessian would have {size:,} rows, past the limit of {MOST_HESSIAN_ROWS:,}"
        )
    reason = _too_large_when_dense(design)
    if reason and not GlmEngine(design, spec, [strength], 0).works_in_row_span:
        raise Unsupported(reason)
    return spec


def _read_lasso(params: Mapping[str, Any]) -> Reading:
    ratio = number(params, "l1_ratio", high=1) if "l1_ratio" in params else 1.0
    spec = LassoSpec(ratio, _flag(params, "fit_intercept"), _flag(params, "positive"))
    return _reading("lasso", LassoEngine, spec, _positive(params, "alpha"), _checked_lasso)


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


def _flag(params: Mapping[str, Any], key: str) -> bool:
    if not isinstance(params[key], bool | np.bool_):
        raise Unsupported(f"{key}={params[key]!r} is not True or False")
    return bool(params[key])


def _positive(params: Mapping[str, Any], key: str) -> float:
    if not number(params, key):
        raise Unsupported(f"{key} is 0")
    return number(params, key)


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
