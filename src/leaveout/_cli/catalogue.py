"""The command's models, one record each. `--help` reads this file, so it imports nothing heavy."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

REGRESSION, CLASSIFICATION = "regression", "classification"
BASELINE = "baseline"

Settings = dict[str, list[Any]]


@dataclass(frozen=True)
class Situation:
    """What a model's default settings may depend on."""

    task: str
    loss: str
    n_training: int  # the fewest rows that any fit gets
    n_features: int  # once categories are encoded
    n_columns: int  # before that
    spread: Callable[[], float]  # of a numeric target, as the model sees it
    given: Settings  # by the user


@dataclass(frozen=True)
class ModelRecord:
    """All that the command knows of a model.

    Attributes
    ----------
    regressor, classifier : str or None
        Its class in scikit-learn, for each task that it suits.
    settings : callable
        The values of each setting that the user leaves out. Several are tuned among.
    presets : dict
        Arguments that are not worth showing in the answer.
    short_names : dict
        What else `--param` may call a setting.
    default_for : tuple of str
        The tasks for which it runs when no model is named.
    wide_only : bool
        Whether it does so only on wide tables, such as spectra.
    lighter : callable
        For a task and a number of rows, ever cheaper settings for a default that would be slow.
    stand_in : str or None
        A cheaper model of its kind, for when even those would be.
    streams : bool
        Whether it can read a large file from disk.
    affine : bool
        Whether it is linear in the features, so that the "transfer" guarantee covers it.
    self_tuning : dict
        By task and setting, an estimator of leaveout's that tunes that one setting as it fits.
    """

    regressor: str | None
    classifier: str | None
    settings: Callable[[Situation], Settings] = lambda _: {}
    presets: dict[str, Any] = field(default_factory=dict)
    short_names: dict[str, str] = field(default_factory=dict)
    default_for: tuple[str, ...] = ()
    wide_only: bool = False
    lighter: Callable[[str, int], list[dict[str, Any]]] = lambda task, n_rows: []
    stand_in: str | None = None
    streams: bool = False
    affine: bool = False
    self_tuning: dict[tuple[str, ...], str] = field(default_factory=dict)

    def estimator(self, task: str) -> str | None:
        return self.regressor if task == REGRESSION else self.classifier


def _lasso_settings(at: Situation) -> Settings:
    spread = at.spread()
    return {"alpha": [_rounded(spread * 10 ** (-step / 3)) for step in range(10, -1, -1)]}


def _kernel_settings(at: Situation) -> Settings:
    settings = {"alpha": [0.001, 0.01, 0.1, 1.0, 10.0]}
    if at.given.get("kernel") not in (["linear"], ["cosine"]):
        settings["gamma"] = [_rounded(width / at.n_features) for width in (0.01, 0.1, 1)]
    return settings


def _pls_settings(at: Situation) -> Settings:
    most = max(1, min(at.n_columns, at.n_training - 1))
    return {"n_components": [count for count in _COMPONENTS if count <= most]}


def _svm_settings(at: Situation) -> Settings:
    # For a number, both C and epsilon are in the target's units.
    unit = at.spread() if at.task == REGRESSION else 1.0
    settings = {
        "C": [_rounded(unit * cost) for cost in (0.1, 1, 10, 100)],
        "gamma": [_rounded(1 / at.n_features)],
    }
    return settings | ({"epsilon": [_rounded(unit / 10)]} if at.task == REGRESSION else {})


def _lighter_forests(task: str, n_rows: int) -> list[dict[str, Any]]:
    """Trees that each draw few rows are quick to grow, and lack most groups of rows."""
    fewer_columns = {"max_features": 0.33} if task == REGRESSION else {}
    shares = [share for share in (0.5, 0.2, 0.1, 0.05, 0.02) if share * n_rows >= _LEAST_DRAWS]
    return [fewer_columns, *(fewer_columns | {"max_samples": share} for share in shares)]


def _rounded(value: float) -> float:
    return float(f"{value:.1g}")


_NEIGHBORS = (1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 100)
_LEAST_DRAWS = 50
_COMPONENTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20)

CATALOGUE = {
    BASELINE: ModelRecord(
        "dummy.DummyRegressor",
        "dummy.DummyClassifier",
        lambda at: {"strategy": ["median"]} if at.loss == "absolute" else {},
        default_for=(REGRESSION, CLASSIFICATION),
        streams=True,
    ),
    "ridge": ModelRecord(
        "linear_model.Ridge",
        "linear_model.RidgeClassifier",
        lambda _: {"alpha": [0.001, 0.01, 0.1, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1e3, 1e4, 1e5]},
        short_names={"lambda": "alpha"},
        default_for=(REGRESSION,),
        streams=True,
        affine=True,
        self_tuning={(REGRESSION, "alpha"): "RidgeLOO"},
    ),
    "ols": ModelRecord("linear_model.LinearRegression", None, streams=True, affine=True),
    "lasso": ModelRecord(
        "linear_model.Lasso",
        None,
        _lasso_settings,
        presets={"max_iter": 10_000},
        short_names={"lambda": "alpha"},
        affine=True,
    ),
    "logistic": ModelRecord(
        None,
        "linear_model.LogisticRegression",
        lambda _: {"C": [0.001, 0.01, 0.1, 1.0, 10.0, 100.0]},
        presets={"solver": "newton-cholesky", "tol": 1e-8},
        default_for=(CLASSIFICATION,),
        stand_in="ridge",
    ),
    "knn": ModelRecord(
        "neighbors.KNeighborsRegressor",
        "neighbors.KNeighborsClassifier",
        lambda at: {"n_neighbors": [k for k in _NEIGHBORS if k <= max(at.n_training, 1)]},
        short_names={"k": "n_neighbors"},
        default_for=(REGRESSION, CLASSIFICATION),
        self_tuning={
            (REGRESSION, "n_neighbors"): "KNeighborsRegressorLOO",
            (CLASSIFICATION, "n_neighbors"): "KNeighborsClassifierLOO",
        },
    ),
    "kernel": ModelRecord(
        "kernel_ridge.KernelRidge",
        None,
        _kernel_settings,
        presets={"kernel": "rbf"},
        short_names={"lambda": "alpha"},
    ),
    "bayes": ModelRecord(None, "naive_bayes.GaussianNB"),
    "forest": ModelRecord(
        "ensemble.RandomForestRegressor",
        "ensemble.RandomForestClassifier",
        presets={"random_state": 0},
        short_names={"trees": "n_estimators"},
        default_for=(REGRESSION, CLASSIFICATION),
        lighter=_lighter_forests,
    ),
    "pls": ModelRecord(
        "cross_decomposition.PLSRegression",
        None,
        _pls_settings,
        presets={"scale": False},
        short_names={"components": "n_components"},
        default_for=(REGRESSION,),
        wide_only=True,
    ),
    "svm": ModelRecord("svm.SVR", "svm.SVC", _svm_settings),
    "boosting": ModelRecord(
        "ensemble.HistGradientBoostingRegressor",
        "ensemble.HistGradientBoostingClassifier",
        presets={"random_state": 0},
        short_names={"trees": "max_iter"},
    ),
}


def defaults(task: str, *, wide: bool = False) -> list[str]:
    """Return the models that run when none is named."""
    return [
        name
        for name, record in CATALOGUE.items()
        if task in record.default_for and (wide or not record.wide_only)
    ]
