"""DummyRegressor and DummyClassifier."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor

from leaveout._dispatch.reader import Reader, Reading, Unsupported, number
from leaveout._engines.constant import ConstantEngine, ConstantSpec
from leaveout._steps.design import Design


def _read(params: dict[str, Any]) -> Reading:
    strategy = params["strategy"]
    if strategy in ("median", "quantile"):
        fraction = 0.5 if strategy == "median" else number(params, "quantile", 0, 1)
        spec = ConstantSpec("quantile", fraction)
    elif strategy == "constant":
        spec = ConstantSpec("fixed")
    else:
        spec = ConstantSpec("mode" if strategy == "most_frequent" else "mean")

    def check(spec: ConstantSpec, design: Design, is_sparse: bool) -> ConstantSpec:
        if spec.kind == "quantile" and design.head.weight is not None:
            raise Unsupported("a weighted quantile has no closed form here")
        if spec.kind != "fixed":
            return spec
        constant = np.ravel(params["constant"])
        if design.classes is not None and len(constant) == 1 and constant[0] in design.classes:
            return replace(spec, outputs=tuple(1.0 * (design.classes == constant[0])))
        numeric = design.classes is None and constant.dtype.kind in "iuf"
        if numeric and np.isfinite(constant).all() and len(constant) == design.head.y.shape[1]:
            return replace(spec, outputs=tuple(constant))
        raise Unsupported(f"constant={params['constant']!r} does not suit y")

    return Reading(
        "constant", ConstantEngine, spec, None, streams=True, ignores_features=True, check=check
    )


READERS = [
    Reader(
        DummyRegressor,
        _read,
        {"constant", "quantile"},
        restricted={"strategy": ("mean", "median", "quantile", "constant")},
    ),
    Reader(
        DummyClassifier,
        _read,
        {"constant"},
        {"random_state"},
        {"strategy": ("prior", "most_frequent", "constant")},
    ),
]
