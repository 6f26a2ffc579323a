"""Logistic and Poisson regression, the lasso and the elastic net."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.linear_model import ElasticNet, Lasso, LogisticRegression, PoissonRegressor
from sklearn.utils.class_weight import compute_class_weight

from leaveout._data.design import Design
from leaveout._dispatch.reader import Reader, Reading, Unsupported, number
from leaveout._engines.glm import GlmEngine, LogisticSpec, PoissonSpec
from leaveout._engines.lasso import LassoEngine, LassoSpec

MOST_HESSIAN_ROWS = 10_000
MOST_DENSE_ENTRIES = 2**27
_LEAST_RATIO_IF_WIDE = 0.01

_SOLVERS = ("lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga")
_STOPPING = {"max_iter", "tol", "warm_start"}


@dataclass(frozen=True)
class _Logistic:
    """A spec, and what can be settled only once the classes are known."""

    spec: LogisticSpec
    weight_by_label: tuple[tuple[Any, float], ...]
    binary_only: bool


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
    logistic = _Logistic(spec, tuple(by_label.items()), liblinear)
    return Reading("logistic", _logistic, logistic, strength, "approximate", takes_sparse=True)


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


def _logistic(design: Design, logistic: _Logistic, values: Sequence[float], seed: int) -> GlmEngine:
    spec, n_classes = logistic.spec, design.n_classes or 0
    if logistic.binary_only and n_classes > 2:
        raise Unsupported("liblinear takes only two classes")
    if logistic.weight_by_label:
        labels = getattr(design, "classes", None)
        if labels is None:
            raise Unsupported("class_weight is a dict")
        weights = compute_class_weight(dict(logistic.weight_by_label), classes=labels, y=labels)
        spec = replace(spec, class_weight=tuple(weights))
    return _glm(design, spec, values, seed)


def _read_poisson(params: Mapping[str, Any]) -> Reading:
    spec, alpha = PoissonSpec(_flag(params, "fit_intercept")), number(params, "alpha")
    return Reading("poisson", _glm, spec, alpha, "approximate", takes_sparse=True)


def _glm(
    design: Design, spec: LogisticSpec | PoissonSpec, values: Sequence[float], seed: int
) -> GlmEngine:
    size = max((design.n_classes or 0) - 1, 1) * min(design.n_rows, design.n_columns)
    if size > MOST_HESSIAN_ROWS:
        raise Unsupported(
            f"the Hessian would have {size:,} rows, past the limit of {MOST_HESSIAN_ROWS:,}"
        )
    engine = GlmEngine(design, spec, values, seed)
    if (reason := _too_large_when_dense(design)) and not engine.works_in_row_span:
        raise Unsupported(reason)
    return engine


def _read_lasso(params: Mapping[str, Any]) -> Reading:
    ratio = number(params, "l1_ratio", high=1) if "l1_ratio" in params else 1.0
    spec = LassoSpec(ratio, _flag(params, "fit_intercept"), _flag(params, "positive"))
    alpha = _positive(params, "alpha")
    return Reading("lasso", _lasso, spec, alpha, "approximate", takes_sparse=True)


def _lasso(design: Design, spec: LassoSpec, values: Sequence[float], seed: int) -> LassoEngine:
    if reason := _too_large_when_dense(design):
        raise Unsupported(reason)
    if spec.l1_ratio < _LEAST_RATIO_IF_WIDE and design.n_columns > MOST_HESSIAN_ROWS:
        raise Unsupported(f"with l1_ratio={spec.l1_ratio}, too many features would be active")
    return LassoEngine(design, spec, values, seed)


def _too_large_when_dense(design: Design) -> str | None:
    entries = design.n_rows * design.n_columns
    if not issparse(design.probe.X) or entries <= MOST_DENSE_ENTRIES:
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
