"""Random forests, and extra trees with `bootstrap=True`."""

from copy import deepcopy
from dataclasses import fields, replace
from functools import cache, partial
from numbers import Integral
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn import ensemble
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from leaveout._data.memory import may_keep
from leaveout._data.splits import Splits
from leaveout._dispatch.reader import Params, Reader, Reading, Unsupported, class_weight_by_code
from leaveout._dispatch.versions import BEFORE_1_9, require_1_9
from leaveout._engines.forest.engine import ForestEngine
from leaveout._engines.forest.trees import CRITERIA, ForestSpec, Training, tree_outputs
from leaveout._steps.design import Design

_SETTINGS = {field.name for field in fields(ForestSpec)} - {"splitter", "fractions", "rounds_draws"}


def _check(spec: ForestSpec, design: Design, is_sparse: bool) -> ForestSpec:
    if issparse(design.head.X) and not may_keep(design.n_rows * design.n_columns / 16):
        raise Unsupported("X is too large for the dense copy that shared trees are grown on")
    if spec.criterion == "poisson":
        y = design.blocks.take(np.arange(design.n_rows)).y
        if (y < 0).any() or np.count_nonzero(y) < 2:
            raise Unsupported(
                'criterion="poisson" needs y to be positive or zero, and not all zero'
            )
    if design.head.weight is not None:
        require_1_9("a forest with sample_weight")
    if spec.class_weight == "balanced_subsample":
        return spec
    if spec.class_weight is not None:
        require_1_9("a forest with class_weight")
    return replace(spec, class_weight=class_weight_by_code(spec.class_weight, design))


def _check_speed(reading: Reading, design: Design, splits: Splits) -> None:
    if splits.by_row:
        return
    if splits.entries is not None and splits.is_partition:
        pools = reading.engine(design, reading.spec, [1], 0).pools(splits.entries)
        if sum(pool.forests for pool in pools) < len(splits) / 2:
            return
    raise Unsupported("few trees would lack all the rows of a split, so refits are cheaper")


@cache
def _builders_work(criterion: str, splitter: str, best_first: bool, pruned: bool) -> bool:
    """Whether scikit-learn's private builders still grow the tree that its estimator does."""
    X = np.random.default_rng(0).random((12, 3), np.float32)
    y, bag = np.arange(12.0)[:, None] % 2, np.arange(12.0) % 3
    n_classes = 2 if criterion in ("gini", "entropy", "log_loss") else None
    tree = (DecisionTreeClassifier if n_classes else DecisionTreeRegressor)(
        criterion=criterion,
        splitter=splitter,
        max_features=2,
        max_leaf_nodes=4 if best_first else None,
        ccp_alpha=0.01 * pruned,
        random_state=0,
    )
    settings = {name: value for name, value in tree.get_params().items() if name in _SETTINGS}
    spec = ForestSpec(splitter, frozenset(), max_samples=None, **settings)
    training = Training(y, n_classes, np.zeros(3, bool), 12)
    try:
        outputs = tree_outputs(spec.grow(training, X, bag, np.random.RandomState(0)), X)
    except (AttributeError, ImportError, TypeError, ValueError):
        return False
    tree.fit(X, y[:, 0], bag)
    expected = tree.predict_proba(X) if n_classes else tree.predict(X)[:, None]
    return np.array_equal(outputs, expected)


def _read(forest: Any, splitter: str, params: Params) -> Reading:
    try:
        forest(**params)._validate_params()
    except ValueError as error:
        raise Unsupported(str(error)) from None
    except AttributeError:
        raise Unsupported("this version of scikit-learn checks settings in another way") from None
    best_first, pruned = params["max_leaf_nodes"] is not None, bool(params["ccp_alpha"])
    if not _builders_work(params["criterion"], splitter, best_first, pruned):
        raise Unsupported("this version of scikit-learn builds its trees in another way")
    settings = {name: params[name] for name in _SETTINGS & params.keys()}
    if isinstance(state := settings["random_state"], np.random.RandomState):
        settings["random_state"] = int(deepcopy(state).randint(2**31))
    fractions = frozenset(name for name in settings if not isinstance(settings[name], _WHOLE))
    spec = ForestSpec(splitter, fractions, **settings, rounds_draws=BEFORE_1_9)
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
        check_speed=_check_speed,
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
