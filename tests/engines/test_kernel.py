"""Kernel models behind steps that each fold refits, and hard settings, against real refits."""

import numpy as np
import pytest
from oracle import (
    assert_close,
    fit_without,
    mixed_table,
    refit_predictions,
    rows_of,
    uneven_weights,
)
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern, WhiteKernel
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, LeaveOneOut
from sklearn.pipeline import make_pipeline as pipe
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

import leaveout as lo
from leaveout._data.row_sets import RowSets
from leaveout._driver.study import Study
from leaveout._engines.kernel import engine as kernel_engine
from leaveout._engines.kernel import folds

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::scipy.linalg.LinAlgWarning")

SCALED, IMPUTED = StandardScaler(), SimpleImputer()


def rbf(alpha=0.1, **params):
    return KernelRidge(kernel="rbf", alpha=alpha, **params)


def process(kernel, **params):
    return GaussianProcessRegressor(kernel, optimizer=None, **params)


def curve(n):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 3))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 2 + 0.3 * rng.normal(size=n)
    return X * [1, 30, 0.01] + [0, 5, 1], y + 2


def targets(n):
    X, y = curve(n)
    return X, np.column_stack([y, 100 * np.cos(y), np.zeros(n)])


def gaps(n):
    X, y = curve(n)
    X[np.random.default_rng(1).random(X.shape) < 0.1] = np.nan
    return X, y


def outliers(n):
    X, y = curve(n)
    X[0, 0], X[4, 1] = 1e7, -900
    return np.column_stack([X, np.arange(n) == 7, np.ones(n)]), y


def skewed(n):
    X, y = curve(n)
    return np.exp(SCALED.fit_transform(X)), y


def duplicates(n):
    X, y = curve(n)
    X[: n // 4] = X[n // 4 : 2 * (n // 4)]
    return X, y


def thin(n):
    X, y = curve(n)
    return sparse.csr_array(X * (np.random.default_rng(2).random(X.shape) < 0.6)), y


def table(n):
    return mixed_table(n, gaps=True)


def columns(*numeric):
    return make_column_transformer(
        (pipe(*numeric), ["a", "b", "c"]),
        (OneHotEncoder(handle_unknown="ignore"), ["colour", "size"]),
    )


MIXED = make_column_transformer((MinMaxScaler(), [0]), remainder=SCALED)
CASES = {
    "rbf": (pipe(SCALED, rbf()), targets),
    "gaps": (pipe(IMPUTED, SCALED, rbf()), gaps),
    "gaps unscaled": (pipe(IMPUTED, rbf(gamma=0.01)), gaps),
    "median": (pipe(SimpleImputer(strategy="median"), SCALED, rbf()), gaps),
    "outliers": (pipe(SCALED, rbf()), outliers),
    "skewed": (pipe(SCALED, rbf(0.01)), skewed),
    "tiny alpha": (pipe(SCALED, rbf(1e-7, gamma=1.0)), curve),
    "duplicates": (pipe(SCALED, rbf(1e-4)), duplicates),
    "range and scale": (pipe(MIXED, rbf(gamma=2.0)), curve),
    "sparse": (pipe(StandardScaler(with_mean=False), rbf()), thin),
    "table": (pipe(columns(IMPUTED, SCALED), rbf()), table),
    "poly": (pipe(IMPUTED, SCALED, KernelRidge(kernel="poly")), gaps),
    "laplacian": (pipe(SCALED, KernelRidge(kernel="laplacian")), curve),
    "cosine": (pipe(StandardScaler(with_std=False), KernelRidge(kernel="cosine")), skewed),
    "indefinite": (pipe(SCALED, KernelRidge(kernel="sigmoid", alpha=0.05)), curve),
    "process": (pipe(SCALED, process(Matern(2.0) + WhiteKernel(0.1), normalize_y=True)), targets),
    "process dot": (pipe(SCALED, process(DotProduct() + RBF(2.0), alpha=0.2)), curve),
}


def weights_for(name, n):
    return None if name.startswith("process") or name == "rbf" else uneven_weights(n)


@pytest.fixture
def estimated(monkeypatch):
    """Estimates on data so small that their errors are far larger than they are in use."""
    monkeypatch.setattr(kernel_engine, "_EXACT_SECONDS", 0)


@pytest.mark.parametrize("name", CASES)
def test_small_data_is_exact_for_rows_and_groups(name):
    model, make = CASES[name]
    (X, y), weight = make(20), weights_for(name, 20)
    for groups in (None, np.arange(20) ** 2 % 7):
        result = lo.loo(model, X, y, sample_weight=weight, groups=groups)
        assert result.method == "exact"
        assert_close(result.predictions, refit_predictions(model, X, y, weight, groups))
        assert name == "table" or "refitted_rows" not in [note.code for note in result.notes]


@pytest.mark.parametrize("name", CASES)
def test_iterated_fits_without_any_set_equal_refits(name):
    model, make = CASES[name]
    (X, y), weight = make(130), weights_for(name, 130)
    chosen = ([], [0], [1], [4], [7], [9], [1, 65], [2, 34], [9, 0, 12, 3], range(20, 70))
    sets = RowSets.of([np.array(rows, np.intp) for rows in chosen])
    study = Study.of(model, X, y, sample_weight=weight)
    new = rows_of(X, np.array([2, 5, 11]))
    fits = [fit_without(model, X, y, rows, weight) for rows in sets]
    own = [f.predict(rows_of(X, rows)) for f, rows in zip(fits, sets, strict=True) if len(rows)]
    expected = np.concatenate(own)
    assert_close(study.held_out(sets, 0).reshape(expected.shape), expected)
    expected = np.array([fit.predict(new) for fit in fits])
    assert_close(study.without(sets, 0).predict(new).reshape(expected.shape), expected)


@pytest.mark.parametrize("name", ["rbf", "gaps", "poly", "process"])
def test_ordinary_folds_need_no_factorisation(name, monkeypatch):
    model, make = CASES[name]
    monkeypatch.delattr(folds.KernelModels, "_factorised")
    assert lo.loo(model, *make(110), sample_weight=weights_for(name, 110)).method == "exact"


@pytest.mark.parametrize(("n_targets", "unused"), [(3, "_factorised"), (12, "_iterated")])
def test_many_targets_share_one_factorisation(n_targets, unused, monkeypatch):
    model = pipe(StandardScaler(), KernelRidge(kernel="rbf"))
    X, y = np.hsplit(np.random.default_rng(0).normal(size=(110, 4 + n_targets)), [4])
    monkeypatch.delattr(folds.KernelModels, unused)
    result = lo.loo(model, X, y)
    assert_close(result.predictions, refit_predictions(model, X, y))
    assert result.method == "exact"
    assert "refitted_rows" not in [note.code for note in result.notes]


@pytest.mark.usefixtures("estimated")
@pytest.mark.parametrize("name", [name for name in CASES if name != "indefinite"])
def test_estimates_keep_to_their_limits(name):
    model, make = CASES[name]
    (X, y), weight = make(160), weights_for(name, 160)
    engine, _ = Study.of(model, X, y, sample_weight=weight).engine(0)
    (given,) = engine.passes(None, [0])
    found = given.on(engine.design.whole)
    exact = engine.without(RowSets.singles(np.arange(160)), 0).held_out()
    errors, limits = abs(found.outputs[0] - exact), found.high[0] - found.outputs[0]
    assert (limits[:, 0] > 0).mean() > 0.8
    assert (errors > limits + 1e-9 * abs(exact).max()).sum() == 0
    # The correction is worth having: it removes most of the effect of the fold's own steps.
    unmoved = engine.smoother(engine.values[0]).one_out(0, engine.values[0])
    if not engine.spec.center_y:
        before = abs(unmoved.on(engine.design.whole).outputs[0] - exact)
        assert np.median(errors[:, 0]) < 0.1 * np.median(before[:, 0])


@pytest.mark.usefixtures("estimated")
@pytest.mark.parametrize("name", ["rbf", "outliers", "tiny alpha", "table", "indefinite"])
def test_an_approximate_risk_is_within_its_stated_error(name):
    model, make = CASES[name]
    (X, y), weight = make(120), weights_for(name, 120)
    result = lo.loo(model, X, y, sample_weight=weight)
    exact = lo.loo(model, X, y, sample_weight=weight, method="exact")
    assert (result.method, exact.method) == ("approximate", "exact")
    assert abs(result.risk - exact.risk) <= result.approximation_error + 1e-9 * exact.risk
    assert result.approximation_error <= 1e-3 * exact.risk
    rows = [0, 1, 4, 50]
    expected = [fit_without(model, X, y, [i], weight).predict(rows_of(X, [i]))[0] for i in rows]
    assert_close(exact.predictions[rows], expected)


@pytest.mark.usefixtures("estimated")
def test_estimates_where_no_fold_moves_a_fill():
    X, y = gaps(120)
    model = pipe(SimpleImputer(strategy="median"), MinMaxScaler(), rbf())
    X = np.round(X / [1, 30, 0.01])
    assert_close(lo.loo(model, X, y).predictions, refit_predictions(model, X, y))


def test_the_method_follows_the_size_and_the_split():
    model, large = pipe(SCALED, rbf()), curve(800)
    assert lo.plan(model, *curve(400)).method == "exact"
    assert lo.plan(model, *large).method == "approximate"
    assert lo.plan(model, *large, cv=3).method == lo.loo(model, *large, cv=3).method == "exact"
    for step in (MinMaxScaler(), IMPUTED, StandardScaler(with_std=False)):
        assert lo.plan(pipe(step, rbf()), *large).method == "exact"


@pytest.mark.parametrize("alphas", [[1.0, 0.01, 0.1, 1.0], np.logspace(-3, 1, 10)])
def test_a_grid_has_the_risks_of_its_members(alphas, monkeypatch):
    X, y = gaps(110)
    model, grid = pipe(IMPUTED, SCALED, rbf()), {"kernelridge__alpha": alphas}
    exact = lo.tune(model, grid, X, y)
    alone = [lo.loo(pipe(IMPUTED, SCALED, rbf(alpha)), X, y).risk for alpha in alphas]
    assert_close(exact.risks, alone)
    monkeypatch.setattr(kernel_engine, "_EXACT_SECONDS", 0)
    screened = lo.tune(model, grid, X, y)
    assert screened.best_params == exact.best_params
    assert screened.best_result.risk == pytest.approx(min(alone), rel=1e-3)
    assert (abs(screened.risks - exact.risks) <= screened.risk_errors + 1e-9).all()


def test_nested_tuning_equals_a_search_without_each_row():
    X, y = curve(9)
    model = pipe(SCALED, rbf())
    grid = {"kernelridge__alpha": [0.01, 0.3], "kernelridge__gamma": [0.05, 0.5]}
    search = GridSearchCV(model, grid, cv=LeaveOneOut(), scoring="neg_mean_squared_error")
    nested = lo.tune(model, grid, X, y).nested()
    assert_close(nested.predictions, refit_predictions(search, X, y))


@pytest.mark.parametrize("model", [rbf(gamma=0.5), pipe(SCALED, rbf()), process(RBF(), alpha=0.1)])
def test_an_offset_of_1e8_changes_nothing(model):
    X, y = curve(40)
    # On this lattice the offset is added without rounding.
    X = np.round(SCALED.fit_transform(X) * 2**16) / 2**16
    assert_close(lo.loo(model, X + 1e8, y).predictions, refit_predictions(model, X, y))


@pytest.mark.parametrize("scaled", [False, True])
def test_alpha_0_with_duplicate_rows_is_the_minimum_norm_fit(scaled):
    X, y = duplicates(24)
    X = SCALED.fit_transform(X)
    expected = []
    for row in range(24):
        kept = np.arange(24) != row
        Z = StandardScaler().fit(X[kept]).transform(X) if scaled else X
        kernel = rbf_kernel(Z, Z[kept], gamma=1.0)
        expected.append(kernel[row] @ np.linalg.lstsq(kernel[kept], y[kept], rcond=1e-12)[0])
    model = rbf(0.0, gamma=1.0)
    result = lo.loo(pipe(SCALED, model) if scaled else model, X, y)
    assert_close(result.predictions, expected)
    assert_close(result.predictions[:6], y[6:12])


def test_a_nearly_singular_kernel_gets_a_note():
    result = lo.loo(pipe(SCALED, rbf(1e-13, gamma=1e-3)), *curve(40), cv=4)
    assert "ill_conditioned" in [note.code for note in result.notes]
