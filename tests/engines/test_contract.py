"""Every fast path, against real refits: engine x steps x split x weights x array type."""

import numpy as np
import pytest
from oracle import (
    assert_close,
    classification,
    fit_without,
    mixed_table,
    refit_predictions,
    regression,
    rows_of,
    uneven_weights,
)
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern, WhiteKernel
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import (
    ElasticNet,
    Lasso,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    RidgeClassifier,
)
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline as pipe
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)

import leaveout as lo
from leaveout._data.row_sets import RowSets
from leaveout._driver.study import Study

N = 24
NUMBERS, WORDS = ["a", "b", "c"], ["colour", "size"]


def tall():
    return regression(N, 4)


def wide():
    return regression(N, 40)


def targets():
    return regression(N, 4, targets=3)


def counts():
    X, y = regression(N, 3)
    return X, np.random.default_rng(0).poisson(np.exp(y / 3)).astype(float)


def positive():
    X, y = tall()
    return abs(X), y


def classes(count, width=3):
    return lambda: classification(N, width, classes=count)


def table(gaps=False, labels=False):
    def make():
        X, y = mixed_table(N, gaps=gaps)
        return X, (y > np.median(y) if labels else y)

    return make


def gappy(make):
    def with_gaps():
        X, y = make()
        X[np.random.default_rng(1).random(X.shape) < 0.12] = np.nan
        return X, y

    return with_gaps


def thin(make):
    def as_sparse():
        X, y = make()
        return sparse.csr_array(X * (np.random.default_rng(2).random(X.shape) < 0.7)), y

    return as_sparse


def columns(*numeric, **encoder):
    return make_column_transformer(
        (pipe(*numeric), NUMBERS), (OneHotEncoder(handle_unknown="ignore", **encoder), WORDS)
    )


def nested_columns():
    inner = ColumnTransformer([("m", MinMaxScaler(), [0])], remainder=StandardScaler())
    words = make_column_selector(dtype_exclude="number")
    return ColumnTransformer(
        [("n", inner, slice("a", "c")), ("w", OneHotEncoder(handle_unknown="ignore"), words)]
    )


def logistic(**params):
    return LogisticRegression(solver="newton-cholesky", tol=1e-12, **params)


def lasso(kind=Lasso, **params):
    return kind(alpha=0.1, tol=1e-14, max_iter=100_000, **params)


def process(kernel, **params):
    return GaussianProcessRegressor(kernel, optimizer=None, **params)


SCALED, IMPUTED = StandardScaler(), SimpleImputer()
ROWS = {
    "ridge": (Ridge(), tall),
    "ridge no intercept": (Ridge(fit_intercept=False), tall),
    "ridge targets": (Ridge(), targets),
    "ridge wide": (Ridge(), wide),
    "ridge wide no intercept": (Ridge(fit_intercept=False), wide),
    "ridge sparse": (Ridge(tol=1e-14), thin(tall)),
    "ridge sparse wide": (Ridge(tol=1e-14), thin(wide)),
    "ols": (LinearRegression(), tall),
    "ols no intercept": (LinearRegression(fit_intercept=False), targets),
    "ols wide": (LinearRegression(), wide),
    "ols cut": (LinearRegression(tol=0.45), tall),
    "ols wide cut": (LinearRegression(tol=0.45), wide),
    "scaler ridge": (pipe(SCALED, Ridge(5)), targets),
    "scaler ridge no intercept": (pipe(SCALED, Ridge(5, fit_intercept=False)), tall),
    "centre ridge": (pipe(StandardScaler(with_std=False), Ridge(fit_intercept=False)), tall),
    "scaler ridge wide": (pipe(SCALED, Ridge(5)), wide),
    "scaler ridge wide no intercept": (pipe(SCALED, Ridge(fit_intercept=False)), wide),
    "scaler ols wide": (pipe(SCALED, LinearRegression()), wide),
    "sparse scaler ridge": (pipe(StandardScaler(with_mean=False), Ridge(tol=1e-14)), thin(tall)),
    "sparse maxabs wide": (pipe(MaxAbsScaler(), Ridge(tol=1e-14)), thin(wide)),
    "minmax ridge": (pipe(MinMaxScaler((-1, 2)), Ridge(fit_intercept=False)), tall),
    "maxabs ridge": (pipe(MaxAbsScaler(), Ridge()), tall),
    "poly ridge": (pipe(PolynomialFeatures(), SCALED, Ridge()), tall),
    "normalizer ridge": (pipe(Normalizer(), Ridge()), tall),
    "imputer ridge": (pipe(IMPUTED, Ridge()), gappy(targets)),
    "imputer scaler wide": (pipe(IMPUTED, SCALED, Ridge()), gappy(wide)),
    "imputer no intercept": (pipe(IMPUTED, SCALED, Ridge(fit_intercept=False)), gappy(tall)),
    "median scaler ridge": (pipe(SimpleImputer(strategy="median"), SCALED, Ridge()), gappy(tall)),
    "mode ridge": (pipe(SimpleImputer(strategy="most_frequent"), Ridge()), gappy(tall)),
    "indicator ridge": (pipe(SimpleImputer(add_indicator=True), SCALED, Ridge()), gappy(tall)),
    "table ridge": (pipe(columns(IMPUTED, SCALED), Ridge()), table(gaps=True)),
    "table ols": (pipe(columns(SCALED), LinearRegression()), table()),
    "table drop first": (pipe(columns(SCALED, drop="first"), Ridge()), table()),
    "table scaled levels": (pipe(columns("passthrough"), SCALED, Ridge()), table()),
    "table nested": (pipe(nested_columns(), Ridge()), table()),
    "ridge classifier": (RidgeClassifier(), classes(2)),
    "ridge classifier weights": (RidgeClassifier(class_weight={0: 3}), classes(3)),
    "ridge classifier balanced": (
        pipe(SCALED, RidgeClassifier(class_weight="balanced")),
        classes(3),
    ),
    "ridge classifier wide": (RidgeClassifier(), classes(3, 40)),
    "kernel linear": (KernelRidge(), tall),
    **{
        f"kernel {k}": (KernelRidge(kernel=k), targets)
        for k in ("rbf", "poly", "laplacian", "cosine")
    },
    "kernel sigmoid": (KernelRidge(kernel="sigmoid", alpha=0.05), tall),
    "kernel chi2": (KernelRidge(kernel="chi2", gamma=0.3), positive),
    "kernel sparse": (KernelRidge(kernel="rbf"), thin(tall)),
    "minmax kernel": (pipe(MinMaxScaler(), KernelRidge(kernel="rbf")), tall),
    "table kernel": (pipe(columns("passthrough"), KernelRidge(kernel="rbf")), table()),
    "process": (process(None), tall),
    "process noise": (process(2 * Matern(3.0) + WhiteKernel(0.3), normalize_y=True), targets),
    "process dot": (process(DotProduct() + RBF(2.0), alpha=0.2), tall),
    "mean": (DummyRegressor(), targets),
    "quantile": (DummyRegressor(strategy="quantile", quantile=0.3), targets),
    "fixed": (DummyRegressor(strategy="constant", constant=2), tall),
    "prior": (DummyClassifier(), classes(3)),
    "commonest": (DummyClassifier(strategy="most_frequent"), classes(2)),
    "knn": (KNeighborsRegressor(), targets),
    "knn votes": (KNeighborsClassifier(), classes(3)),
    "knn manhattan": (KNeighborsClassifier(weights="distance", p=1), classes(2)),
    "knn cosine": (pipe(SCALED, KNeighborsRegressor(metric="cosine")), tall),
    "knn sparse": (KNeighborsRegressor(weights="distance"), thin(wide)),
    "table knn": (
        pipe(columns(IMPUTED, SCALED), KNeighborsRegressor(weights="distance")),
        table(True),
    ),
    "logistic": (logistic(), classes(2)),
    "logistic classes": (pipe(MinMaxScaler(), logistic(class_weight={1: 2})), classes(3)),
    "table logistic": (pipe(columns(IMPUTED, SCALED), logistic()), table(True, labels=True)),
    "poisson": (pipe(SCALED, PoissonRegressor(solver="newton-cholesky", tol=1e-12)), counts),
    "lasso": (lasso(), tall),
    "lasso wide": (pipe(SCALED, lasso()), wide),
    "table elastic net": (pipe(columns(IMPUTED, SCALED), lasso(ElasticNet)), table(gaps=True)),
}
UNWEIGHTED = ("process", "quantile")
GROUPS = np.repeat(np.arange(7), [1, 2, 2, 3, 3, 4, 9])[np.random.default_rng(3).permutation(N)]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::scipy.linalg.LinAlgWarning")


def tolerance(name):
    """The oracle's own solver stops at about 1e-7 for the iterative models."""
    return (
        1e-6 if any(word in name for word in ("logistic", "poisson", "lasso", "elastic")) else 1e-9
    )


def output_method(model):
    if not is_classifier(model):
        return "predict"
    return "predict_proba" if hasattr(model, "predict_proba") else "decision_function"


def engine_outputs(model, outputs):
    """Engine outputs in the form of `output_method`."""
    if output_method(model) == "decision_function" and outputs.shape[-1] == 2:
        return outputs[..., 1]
    return outputs[..., 0] if outputs.shape[-1] == 1 else outputs


@pytest.mark.parametrize("split", ["rows", "weighted rows", "weighted groups"])
@pytest.mark.parametrize("name", ROWS)
def test_held_out_outputs_equal_refits(name, split):
    model, make = ROWS[name]
    X, y = make()
    weighted = "weighted" in split and not name.startswith(UNWEIGHTED)
    weight = uneven_weights(N) if weighted else None
    groups = GROUPS if "groups" in split else None
    result = lo.loo(model, X, y, sample_weight=weight, groups=groups, method="exact")
    assert result.method == "exact"
    expected = refit_predictions(model, X, y, weight, groups, output_method(model))
    assert_close(engine_outputs(model, result._run.outputs), expected, tolerance(name))
    assert result.risk == pytest.approx(np.average(result.losses, weights=weight))
    low, high = result.confidence_interval()
    assert low <= result.risk <= high
    assert np.isfinite(result.to_frame()["influence"]).all()


@pytest.mark.parametrize("name", ROWS)
def test_models_without_any_set_equal_refits(name):
    model, make = ROWS[name]
    X, y = make()
    weight = None if name.startswith(UNWEIGHTED) else uneven_weights(N)
    sets = RowSets.of(
        [np.array(rows, np.intp) for rows in ([], [4], [1, 7], [7, 4], [9, 0, 12, 3])]
    )
    study = Study.of(model, X, y, sample_weight=weight)
    new = rows_of(make()[0], np.array([2, 5, 11]))
    if isinstance(new, np.ndarray):
        new = new * 1.1
    fits = [getattr(fit_without(model, X, y, rows, weight), output_method(model)) for rows in sets]
    own = [fit(rows_of(X, rows)) for fit, rows in zip(fits, sets, strict=True) if len(rows)]
    held_out = engine_outputs(model, study.held_out(sets, 0))
    assert_close(held_out, np.concatenate(own), tolerance(name))
    if "knn" not in name or isinstance(new, np.ndarray):
        predictions = engine_outputs(model, study.without(sets, 0).predict(new))
        assert_close(predictions, [fit(new) for fit in fits], tolerance(name))


@pytest.mark.parametrize("name", ROWS)
def test_quick_pairs_equal_the_general_path(name):
    model, make = ROWS[name]
    weight = None if name.startswith(UNWEIGHTED) else uneven_weights(N)
    study = Study.of(model, *make(), sample_weight=weight)
    engine, _ = study.engine(0)
    removed, rows = np.array([0, 1, 5]), np.arange(6, N)
    quick = engine.pairs(removed, 0)
    if quick is None or not engine.pairs_are_exact:
        pytest.skip("no exact quick pairs")
    sets = RowSets.uniform(np.array([(i, j) for j in removed for i in rows]))
    expected = engine.without(sets, 0).held_out()[::2]
    assert_close(quick(engine.design.take(rows)).reshape(expected.shape), expected)
