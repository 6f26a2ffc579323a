"""The settings that all of scikit-learn's logistic regressions share."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from leaveout._dispatch.reader import (
    Unsupported,
    class_weight,
    class_weight_by_code,
    flag,
    number,
    positive,
)
from leaveout._engines.glm import LogisticSpec
from leaveout._steps.design import Design

_SOLVERS = ("lbfgs", "liblinear", "newton-cg", "newton-cholesky", "sag", "saga")


def logistic_base(
    params: Mapping[str, Any],
) -> tuple[LogisticSpec, Callable[[LogisticSpec, Design], LogisticSpec]]:
    """The spec, and a function that adds to it what depends on the classes."""
    solver, weights = params["solver"], class_weight(params["class_weight"])
    intercept, liblinear = flag(params, "fit_intercept"), solver == "liblinear"
    if solver not in _SOLVERS or (flag(params, "dual") and not liblinear):
        raise Unsupported(f"solver={solver!r} with dual={params['dual']!r} is not valid")
    balanced = weights == "balanced"

    def settle(spec: LogisticSpec, design: Design) -> LogisticSpec:
        if liblinear and design.n_classes != 2:
            raise Unsupported("liblinear takes only two classes")
        if balanced or not weights:
            return spec
        return replace(spec, class_weight=class_weight_by_code(weights, design))

    scaling = positive(params, "intercept_scaling")
    return LogisticSpec(intercept, scaling if liblinear and intercept else None, balanced), settle


def logistic_penalty(params: Mapping[str, Any]) -> tuple[float, float]:
    """1 / C, and the share of L1. The deprecated `penalty`, where set, overrules `l1_ratio`."""
    penalty, solver = params.get("penalty", "deprecated"), params["solver"]
    given = None if params["l1_ratio"] is None else number(params, "l1_ratio", high=1)
    infinite = isinstance(params["C"], Real) and params["C"] == np.inf
    strength = 0.0 if infinite else 1 / positive(params, "C")
    ratios = {"deprecated": 0 if infinite else given or 0, "l1": 1, "l2": 0, "elasticnet": given}
    ratio = 0 if penalty is None else ratios.get(penalty)
    by_liblinear = solver == "liblinear" and ratio == 1 and not params["dual"]
    mixed = penalty == "elasticnet"
    if ratio is None or ((ratio or mixed) and solver != "saga" and (mixed or not by_liblinear)):
        raise Unsupported(f"solver={solver!r} does not take this penalty")
    if solver == "liblinear" and (penalty is None or infinite):
        raise Unsupported("liblinear needs a penalty")
    return (0.0 if penalty is None else strength), float(ratio)
