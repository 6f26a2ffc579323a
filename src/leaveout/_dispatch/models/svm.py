"""SVC, SVR and LinearSVC."""

from dataclasses import replace
from functools import partial
from itertools import combinations
from numbers import Integral
from typing import Any

import numpy as np
from scipy.linalg.lapack import dpotrf
from scipy.sparse import issparse
from sklearn.svm import SVC, SVR, LinearSVC

from leaveout._data.memory import may_keep
from leaveout._data.splits import Splits
from leaveout._dispatch.delegation import EstimatorFit
from leaveout._dispatch.reader import (
    Params,
    Reader,
    Reading,
    Unsupported,
    class_weight_by_code,
    number,
    positive,
)
from leaveout._engines.svm.dual_engine import DualSvmEngine
from leaveout._engines.svm.engine import SvmEngine
from leaveout._engines.svm.kernels import FoldKernels, folds_share_kernel
from leaveout._engines.svm.primal_engine import PrimalSvmEngine
from leaveout._engines.svm.spec import SvmSpec
from leaveout._steps.design import Design

MOST_KERNEL_ROWS = 8_000
# Single precision leaves a kernel's eigenvalues this far below 0, as a share of its trace.
_ROUNDED_EIGENVALUE = 1e-9
_NEARLY_BOTH_MARGINS = 2.2
# The fit on all rows costs up to one of libsvm's for each so many rows.
_ROWS_PER_REFIT, _MOST_FORWARD_CLASSES = 250, 3
_LEAST_DENSITY = 0.02
_BOTH = (False, True)


def _in_primal(design: Design, spec: SvmSpec) -> bool:
    return spec.squared and (design.n_columns < design.n_rows / 4 or design.n_columns <= 20)


def _engine(design: Design, spec: SvmSpec, values: list[float], seed: int) -> SvmEngine:
    kind = PrimalSvmEngine if _in_primal(design, spec) else DualSvmEngine
    return kind(design, spec, values, seed)


def _reading(spec: SvmSpec, params: Params) -> Reading:
    positive(params, "tol")
    return Reading(
        "support vectors",
        _engine,
        spec,
        positive(params, "C"),
        counts_columns=isinstance(spec.gamma, str) or spec.kernel != "linear",
        takes_sparse=True,
        inverts=not spec.against_rest,
        check=partial(_checked, params["C"], params.get("class_weight")),
        check_speed=_check_speed,
    )


def _read_libsvm(estimator: type, params: Params) -> Reading:
    kernel, gamma, degree = params["kernel"], params["gamma"], params["degree"]
    if not isinstance(degree, Integral) or degree < (kernel == "poly"):
        raise Unsupported(f"degree={degree!r} is not a whole number above 0")
    if params.get("break_ties") and params["decision_function_shape"] == "ovo":
        raise Unsupported('break_ties needs decision_function_shape="ovr"')
    gamma = gamma if gamma in ("scale", "auto") else number(params, "gamma")
    # The engine's scores are those of each class, whatever shape the caller asks for.
    shape = {"decision_function_shape": "ovr"} if estimator is SVC else {}
    spec = SvmSpec(
        EstimatorFit(estimator, "C", params | shape),
        kernel,
        1.0 if kernel in ("linear", "precomputed") else gamma,
        int(degree) if kernel == "poly" else 1,
        number(params, "coef0", -np.inf) if kernel in ("poly", "sigmoid") else 0.0,
        number(params, "epsilon") if "epsilon" in params else 0.0,
        break_ties=bool(params.get("break_ties")),
    )
    return _reading(spec, params)


def _read_liblinear(params: Params) -> Reading:
    squared, scaling = params["loss"] == "squared_hinge", number(params, "intercept_scaling")
    if not scaling or not (squared or params["dual"]):
        raise Unsupported("LinearSVC's settings are not valid")
    fit = EstimatorFit(LinearSVC, "C", params | {"random_state": params["random_state"] or 0})
    spec = SvmSpec(fit, constant=scaling * params["fit_intercept"], squared=squared)
    return _reading(spec, params)


def _checked(
    C: float, class_weight: Any, spec: SvmSpec, design: Design, is_sparse: bool
) -> SvmSpec:
    rows, columns = design.n_rows, design.n_columns
    if design.classes is None and design.head.y.shape[1] > 1:
        raise Unsupported("SVR takes a single target")
    if issparse(design.head.X) and not _worth_densifying(spec, design):
        raise Unsupported("X is so large or so sparse that scikit-learn's sparse solver is quicker")
    if rows > MOST_KERNEL_ROWS and not _in_primal(design, spec):
        raise Unsupported(f"a kernel matrix is kept for at most {MOST_KERNEL_ROWS:,} rows")
    if spec.kernel == "precomputed":
        X = design.whole.X
        if is_sparse or rows != columns or design.steps.refitted or not np.allclose(X, X.T):
            raise Unsupported("the precomputed kernel is rescaled, sparse or not symmetric")
    if spec.kernel in ("precomputed", "sigmoid") or spec.coef0 < 0:
        _check_convex(spec, design)
    spec = replace(spec, class_weight=class_weight_by_code(class_weight, design))
    if isinstance(spec.class_weight, tuple) and not all(spec.class_weight):
        raise Unsupported("class_weight has a value of 0")
    if spec.class_weight == "balanced" and not spec.against_rest:
        _check_intercept(C, spec, design)
    return spec


def _worth_densifying(spec: SvmSpec, design: Design) -> bool:
    rows, columns, stored = design.n_rows, design.n_columns, design.whole.X.nnz
    if spec.against_rest:
        seconds = 2e-10 * columns**3 if _in_primal(design, spec) else 2e-11 * rows**3
        if seconds > 1e-3 + 1e-7 * stored:
            return False
    thin = design.steps.refitted and stored < _LEAST_DENSITY * rows * columns
    return may_keep(rows * columns) and not thin


def _check_speed(reading: Reading, design: Design, splits: Splits) -> None:
    # A growing window shares no fit among its splits.
    if splits.is_forward and (design.n_classes or 0) > _MOST_FORWARD_CLASSES:
        raise Unsupported("each forward split sets up all its machines, so refits are quicker")
    sharing = 2 if splits.is_forward else len(splits)
    if design.n_rows > _ROWS_PER_REFIT * sharing and not _in_primal(design, reading.spec):
        raise Unsupported("for these splits libsvm is quicker than a kernel matrix of all rows")


def _check_convex(spec: SvmSpec, design: Design) -> None:
    """Without convexity there are several optima, and libsvm's own path decides among them."""
    if folds_share_kernel(design, spec):
        matrix = FoldKernels(design, spec).matrix()
        rounding = _ROUNDED_EIGENVALUE * abs(np.trace(matrix)) * np.eye(len(matrix))
        if not dpotrf(matrix + rounding)[1]:
            return
    raise Unsupported(f"the {spec.kernel} kernel is not known to be positive semidefinite")


def _check_intercept(C: float, spec: SvmSpec, design: Design) -> None:
    """Balanced weights let all rows of two classes sit at their bounds, with none free.

    libsvm's sums then leave one row free by a rounding error, and that row sets the intercept at an
    end of its range. Which end it is, only libsvm can tell.
    """
    members = design.whole.y[:, None] == np.arange(design.n_classes or 0)
    members = members[:, members.any(axis=0)]
    costs = C * design.weights()[:, None] * members / members.mean(axis=0) / members.shape[1]
    pulls = FoldKernels(design, spec).matrix() @ costs
    for a, b in combinations(range(members.shape[1]), 2):
        # A fold may lack the furthest row of each side.
        leads = [np.sort((pulls[:, p] - pulls[:, q])[members[:, p]]) for p, q in ((a, b), (b, a))]
        spread = sum(lead[-2:][0] for lead in leads)
        if spread < _NEARLY_BOTH_MARGINS and np.isclose(costs[:, a].sum(), costs[:, b].sum()):
            raise Unsupported(
                f"C={C:g} is so small that every row is a support vector, and with balanced class "
                "weights rounding inside libsvm then decides the intercept"
            )


_USED = {"C", "kernel", "gamma", "degree", "coef0", "tol"}
_HARMLESS = {"cache_size", "random_state", "shrinking", "verbose"}
_LIBSVM = {"kernel": ("linear", "poly", "rbf", "sigmoid", "precomputed"), "max_iter": (-1,)}

READERS = [
    Reader(
        SVC,
        partial(_read_libsvm, SVC),
        _USED | {"class_weight"},
        _HARMLESS,
        _LIBSVM
        | {"probability": ("deprecated", False), "break_ties": _BOTH}
        | {"decision_function_shape": ("ovr", "ovo")},
    ),
    Reader(SVR, partial(_read_libsvm, SVR), _USED | {"epsilon"}, _HARMLESS, _LIBSVM),
    Reader(
        LinearSVC,
        _read_liblinear,
        {"C", "class_weight", "intercept_scaling", "tol"},
        {"max_iter", "random_state", "verbose"},
        {"penalty": ("l2",), "loss": ("hinge", "squared_hinge"), "multi_class": ("ovr",)}
        | {"dual": ("auto", *_BOTH), "fit_intercept": _BOTH},
    ),
]
