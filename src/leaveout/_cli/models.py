"""The command's models: which scikit-learn estimator each is, and what is tuned."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from leaveout._cli.recipe import Call, Named
from leaveout._report.content import BASELINE
from leaveout._tables.names import choose, listing

REGRESSION, CLASSIFICATION = "regression", "classification"
STEP = "model"

LOSSES = {
    REGRESSION: ("squared", "absolute", "poisson"),
    CLASSIFICATION: ("zero_one", "log", "brier"),
}
_LOSS_SYNONYMS = {"mse": "squared", "rmse": "squared", "mae": "absolute", "error": "zero_one"}
_LOSS_SYNONYMS |= {"zero-one": "zero_one", "log_loss": "log", "logloss": "log"}

# For each model, its estimator for numbers and for classes.
_ESTIMATORS = {
    "ridge": ("linear_model.Ridge", "linear_model.RidgeClassifier"),
    "ols": ("linear_model.LinearRegression", None),
    "knn": ("neighbors.KNeighborsRegressor", "neighbors.KNeighborsClassifier"),
    "logistic": (None, "linear_model.LogisticRegression"),
    "lasso": ("linear_model.Lasso", None),
    "kernel": ("kernel_ridge.KernelRidge", None),
    "forest": ("ensemble.RandomForestRegressor", "ensemble.RandomForestClassifier"),
    BASELINE: ("dummy.DummyRegressor", "dummy.DummyClassifier"),
}
_PRESETS: dict[str, dict[str, Any]] = {
    "logistic": {"solver": "newton-cholesky", "tol": 1e-8},
    "lasso": {"max_iter": 10_000},
    "kernel": {"kernel": "rbf"},
    "forest": {"random_state": 0},
}
STREAMING = ("ridge", "ols", BASELINE)
AFFINE = ("ridge", "ols", "lasso")

_RIDGE_ALPHAS = [0.001, 0.01, 0.1, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1e3, 1e4, 1e5]
_NEIGHBORS = [1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 100]


@dataclass(frozen=True)
class Model:
    """A model for one task: `given` settings are the user's, and `grid` is to be tuned."""

    name: str
    task: str
    given: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, list[Any]] = field(default_factory=dict)

    @property
    def estimator(self) -> Call:
        path = _ESTIMATORS[self.name][self.task == CLASSIFICATION]
        return Call(f"sklearn.{path}", **(_PRESETS.get(self.name, {}) | self.given))

    @property
    def n_candidates(self) -> int:
        return math.prod(map(len, self.grid.values()))


def model_names(typed: Sequence[str]) -> list[str]:
    names = (name for each in typed for name in each.split(","))
    return list(dict.fromkeys(choose(name, list(_ESTIMATORS), "model") for name in names))


def loss_name(typed: str) -> str:
    known = [name for names in LOSSES.values() for name in names]
    return choose(_LOSS_SYNONYMS.get(typed.lower(), typed), known, "loss")


def implied_task(names: Sequence[str], loss: str | None) -> str | None:
    """Return the one task that the models and the loss allow, if there is just one."""
    tasks = [
        task
        for at, task in enumerate((REGRESSION, CLASSIFICATION))
        if all(_ESTIMATORS[name][at] for name in names) and loss in (None, *LOSSES[task])
    ]
    return tasks[0] if len(tasks) == 1 else None


def check_suits_task(names: Sequence[str], loss: str, task: str, target: str) -> None:
    at = task == CLASSIFICATION
    taken = f'the target "{target}" is taken as {"classes" if at else "a number"} (see --task)'
    for name in names:
        if _ESTIMATORS[name][at] is None:
            others = listing(other for other in _ESTIMATORS if _ESTIMATORS[other][at])
            raise ValueError(f"{name} does not suit {task}, and {taken}. Choose from {others}.")
    if loss not in LOSSES[task]:
        raise ValueError(
            f"The {loss} loss does not suit {task}, and {taken}. "
            f"Choose from {listing(LOSSES[task])}."
        )
    if at and loss != "zero_one" and "ridge" in names:
        raise ValueError(
            f"The {loss} loss needs probabilities, and ridge gives none. Use logistic."
        )


def default_grid(
    name: str, given: Mapping[str, Any], n_training: int, n_encoded: int, spread: float
) -> dict[str, list[Any]]:
    """Return the settings to tune. `spread` is the target's scale, which only the lasso needs."""
    grids: dict[str, dict[str, list[Any]]] = {
        "ridge": {"alpha": _RIDGE_ALPHAS},
        "knn": {"n_neighbors": [k for k in _NEIGHBORS if k <= max(n_training, 1)]},
        "logistic": {"C": [0.001, 0.01, 0.1, 1.0, 10.0, 100.0]},
        "lasso": {"alpha": [_rounded(spread * 10 ** (-step / 3)) for step in range(10, -1, -1)]},
        "kernel": {
            "alpha": [0.001, 0.01, 0.1, 1.0, 10.0],
            "gamma": [_rounded(width / n_encoded) for width in (0.01, 0.1, 1)],
        },
    }
    if given.get("kernel") in ("linear", "cosine"):
        del grids["kernel"]["gamma"]
    return {key: values for key, values in grids.get(name, {}).items() if key not in given}


def preparation(table: Named) -> Call:
    """Return the steps ahead of every model, which are refitted without each held-out row."""
    steps: list[tuple[str, Call, Named]] = []
    if table.value.numbers:
        numbers = Call("sklearn.preprocessing.StandardScaler")
        if table.value.has_gaps:
            imputer = Call("sklearn.impute.SimpleImputer")
            numbers = Call("sklearn.pipeline.make_pipeline", imputer, numbers)
        steps.append(("numbers", numbers, table.attribute("numbers")))
    if table.value.categories:
        options: dict[str, Any] = {"handle_unknown": "ignore", "sparse_output": False}
        if table.value.is_streamed:
            # This spares a pass. A level that a fold lacks gets no slope either way.
            options["categories"] = table.attribute("levels")
        encoder = Call("sklearn.preprocessing.OneHotEncoder", **options)
        steps.append(("categories", encoder, table.attribute("categories")))
    return Call("sklearn.compose.ColumnTransformer", steps)


def _rounded(value: float) -> float:
    return float(f"{value:.1g}")
