"""Random forests, and extra trees with `bootstrap=True`."""

from copy import deepcopy
from dataclasses import fields, replace
from functools import cache, partial
from numbers import Integral
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import ensemble
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import compute_class_weight

from leaveout._data.memory import may_keep
from leaveout._data.splits import Splits
from leaveout._dispatch.reader import Params, Reader, Reading, Unsupported
from leaveout._engines.forest.engine import ForestEngine
from leaveout._engines.forest.trees import CRITERIA, ForestSpec, Training, tree_outputs
from leaveout._steps.design import Design

_SETTINGS = {field.name for field in fields(ForestSpec)} - {"splitter", "fractions"}


def _check(spec: ForestSpec, design: Design, is_sparse: bool) -> ForestSpec:
    if issparse(design.head.X) and not may_keep(design.n_rows * design.n_columns / 16):
        raise Unsupported("X is too large for the dense copy that shared trees are grown on")
    if spec.criterion == "poisson":
        y = design.blocks.take(np.arange(design.n_rows)).y
        if (y < 0).any() or np.count_nonzero(y) < 2:
            raise Unsupported(
                'criterion="poisson" needs y to be positive or zero, and not all zero'
            )
    if not isinstance(spec.class_weight, dict):
        return spec
    try:
        weights = compute_class_weight(spec.class_weight, classes=design.classes, y=design.classes)
    except ValueError as error:
        raise Unsupported(f"class_weight does not fit y: {error}") from None
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise Unsupported("a class_weight is negative or not finite")
    return replace(spec, class_weight=tuple(weights.tolist()))


def _check_splits(reading: Reading, design: Design, splits: Splits) -> None:
    if splits.entries is not None and splits.is_partition:
        pools = reading.engine(design, reading.spec, [1], 0).pools(splits.entries)
        if sum(pool.forests for pool in pools) < len(splits) / 2:
            return
    raise Unsupported("few trees would lack all the rows of a split, so refits are cheaper")


@cache
def _builders_work() -> bool:
    """Whether scikit-learn's private builders still grow the tree that its estimator does."""
    X = np.random.default_rng(0).random((12, 3), np.float32)
    y, bag = X[:, :1].astype(float), np.arange(12.0) % 3
    spec = ForestSpec("best", frozenset(), "squared_error", None, 2, 1, 0, 2, None, 0, 0, None, 0)
    expected = DecisionTreeRegressor(max_features=2, random_state=0).fit(X, y, bag).predict(X)
    try:
        tree = spec.grow(Training(y, None, np.zeros(3, bool), 12), X, bag, np.random.RandomState(0))
    except (AttributeError, TypeError, ValueError):
        return False
    return np.array_equal(tree_outputs(tree, X)[:, 0], expected)


def _read(forest: Any, splitter: str, params: Params) -> Reading:
    try:
        forest(**params)._validate_params()
    except ValueError as error:
        raise Unsupported(str(error)) from None
    if not _builders_work():
        raise Unsupported("this version of scikit-learn builds its trees in another way")
    if isinstance(params.get("class_weight"), list):
        raise Unsupported("class_weight is a list")
    settings = {name: params[name] for name in _SETTINGS & params.keys()}
    if isinstance(state := settings["random_state"], np.random.RandomState):
        settings["random_state"] = int(deepcopy(state).randint(2**31))
    fractions = frozenset(name for name in settings if not isinstance(settings[name], _WHOLE))
    spec = ForestSpec(splitter, fractions, **settings)
    return Reading(
        "forest",
        ForestEngine,
        spec,
        int(params["n_estimators"]),
        "out-of-bag",
        # A column of zeros takes the place of another among those that a split looks at.
        counts_columns=spec.n_features(2**20) < 2**20,
        takes_sparse=True,
        takes_gaps=True,
        check=_check,
        check_splits=_check_splits,
    )


_WHOLE = (Integral, str, type(None))
_RESTRICTED = {"bootstrap": (True,), "monotonic_cst": (None,), "criterion": tuple(CRITERIA)}
READERS = [
    Reader(
        forest,
        partial(_read, forest, splitter),
        {"n_estimators", *_SETTINGS},
        {"n_jobs", "verbose", "oob_score", "warm_start"},
        _RESTRICTED,
    )
    for forest, splitter in [
        (ensemble.RandomForestClassifier, "best"),
        (ensemble.RandomForestRegressor, "best"),
        (ensemble.ExtraTreesClassifier, "random"),
        (ensemble.ExtraTreesRegressor, "random"),
    ]
]
