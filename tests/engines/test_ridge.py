"""Ridge on designs that break the usual shortcuts, against refits in 120-digit arithmetic."""

import tracemalloc

import mpmath
import numpy as np
import pytest
from oracle import (
    assert_close,
    fit_without,
    mixed_table,
    needs_1_9,
    refit_predictions,
    regression,
    uneven_weights,
)
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.model_selection import GridSearchCV, LeaveOneGroupOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import leaveout as lo
from leaveout._data.row_sets import RowSets
from leaveout._driver.study import Study
from leaveout._engines.linalg import products
from leaveout._engines.ridge import base, solve

to_exact = np.frompyfunc(mpmath.mpf, 1, 1)


def precise_loo(X, y, alpha, weight, intercept, scaled):
    with mpmath.workdps(120):
        X, y, weight = to_exact(X), to_exact(y), to_exact(weight)
        predictions = []
        for row in range(len(y)):
            kept = np.arange(len(y)) != row
            Z, w = X, weight[kept]
            if scaled:
                Z = X - X[kept].sum(axis=0) / kept.sum()
                spread = [mpmath.sqrt(v / kept.sum()) for v in (Z[kept] ** 2).sum(axis=0)]
                Z = Z / np.array([s if s > 1e-60 else 1 for s in spread])
            Z, mean = Z - intercept * (w @ Z[kept]) / w.sum(), intercept * (w @ y[kept]) / w.sum()
            system = (Z[kept].T * w) @ Z[kept] + np.eye(X.shape[1]) * (alpha or mpmath.mpf(1e-60))
            right = (Z[kept].T * w) @ (y[kept] - mean)
            slopes = mpmath.lu_solve(mpmath.matrix(system.tolist()), mpmath.matrix(right.tolist()))
            predictions.append(float(mean + Z[row] @ np.array(list(slopes))))
    return np.array(predictions)


def hard_design(kind, rng):
    n, weight = 11, None
    X = rng.integers(-9, 10, (n, {"square": n - 1, "almost square": n - 2}.get(kind, 4))) * 1.0
    if kind.startswith("wide"):
        n, X = 8, rng.integers(-9, 10, (8, 11)) * 1.0
    if "constant" in kind:
        X[:, 0], X[:, 1] = 0.1, 0
    if "collinear" in kind:
        X[:, 0], X[:, 3] = X[:, 1] + X[:, 2], 4 * X[:, 1]
    if "singleton" in kind:
        X[:, 2] = np.arange(n) == 3
    if "repeats" in kind:
        X[1] = X[0]
        X[5] = X[4] = X[2]
    if "scales" in kind:
        X *= 2.0 ** rng.integers(-20, 21, X.shape[1])
    if "offset" in kind:
        X += 2.0**20
    if "outlier" in kind:
        X[2, 1] = 1e7
    if "weights" in kind:
        weight = 10 ** rng.uniform(-6, 6, n)
    return X, rng.normal(size=n) + 5, weight


KINDS = [
    "square",
    "almost square",
    "constant",
    "collinear",
    "collinear scales",
    "singleton scales",
    "singleton weights",
    "offset",
    "outlier",
    "weights",
    "wide scales",
    "wide repeats",
    "wide weights",
    "wide offset constant",
]


@pytest.mark.parametrize("scaled", [False, True], ids=["bare", "scaled"])
@pytest.mark.parametrize("kind", KINDS)
def test_hard_designs(kind, scaled):
    rng = np.random.default_rng(KINDS.index(kind))
    X, y, weight = hard_design(kind, rng)
    alphas = [0.0, 1e-9, 2.0]
    intercept = "offset" in kind or bool(rng.random() < 0.7)
    risks = []
    for alpha in alphas:
        model = Ridge(alpha, fit_intercept=intercept)
        model = make_pipeline(*[StandardScaler()] * scaled, model)
        result = lo.loo(model, X, y, sample_weight=weight, method="exact")
        given = np.ones(len(y)) if weight is None else weight
        expected = precise_loo(X, y, alpha, given, intercept, scaled)
        assert_close(result.predictions, expected, 1e-8)
        risks.append(np.average((expected - y) ** 2, weights=weight))
    tuned = lo.tune(model, {"ridge__alpha": alphas}, X, y, sample_weight=weight)
    np.testing.assert_allclose(tuned.risks, risks, rtol=1e-7)


@needs_1_9
def test_the_cut_of_linear_regression_is_followed_and_noted():
    X, y = regression(40, 4)
    X[:, 0] *= 1e8
    result = lo.loo(LinearRegression(), X, y)
    assert_close(result.predictions, refit_predictions(LinearRegression(), X, y))
    assert "singular_value_cut" in [note.code for note in result.notes]
    assert result.risk > 1.2 * lo.loo(Ridge(0), X, y).risk


@pytest.mark.parametrize("layout", [np.float32, np.asfortranarray, np.int16, lambda X: X[::-1]])
def test_any_layout_gives_the_answer_of_its_values(layout):
    X, y = regression(9000, 30)
    X = layout(10 * X)
    plain = lo.loo(Ridge(), np.array(X, float, order="C"), y)
    assert_close(lo.loo(Ridge(), X, y).predictions, plain.predictions, 1e-12)


def test_a_large_grid_matches_single_alphas():
    X, y = regression(12_000, 100)
    alphas = np.logspace(-2, 5, 8)
    tuned = lo.tune(Ridge(), {"alpha": alphas}, X, y)
    singles = [lo.loo(Ridge(alpha), X, y) for alpha in alphas]
    np.testing.assert_allclose(tuned.risks, [single.risk for single in singles], rtol=1e-11)
    assert_close(tuned.best_result.predictions, singles[tuned.best_index].predictions)
    rows = np.arange(12_000) >= 1
    refit = Ridge(**tuned.best_params).fit(X[rows], y[rows])
    assert tuned.best_result.predictions[0] == pytest.approx(refit.predict(X[:1])[0], rel=1e-10)


def test_a_screened_grid_bounds_its_errors_and_finds_the_winner():
    X, y = regression(15_000, 50)
    X[:, 0] = np.random.default_rng(0).standard_t(1, len(X))
    y = y + 10 * np.random.default_rng(1).normal(size=len(y))
    alphas = np.logspace(0, 6, 10)
    tuned = lo.tune(make_pipeline(StandardScaler(), Ridge()), {"ridge__alpha": alphas}, X, y)
    exact = [lo.loo(make_pipeline(StandardScaler(), Ridge(a)), X, y).risk for a in alphas]
    assert not tuned.exact.all()
    assert (abs(tuned.risks - exact) <= tuned.risk_errors + 1e-10 * tuned.risks).all()
    assert tuned.best_index == np.argmin(exact)
    assert tuned.exact[tuned.best_index]


def test_large_groups_match_refits():
    X, y = regression(3000, 5)
    groups = np.random.default_rng(0).integers(60, size=len(y))
    for model in (Ridge(), make_pipeline(StandardScaler(), Ridge(30))):
        expected = refit_predictions(model, X, y, folds=groups)
        assert_close(lo.loo(model, X, y, groups=groups).predictions, expected)


def test_tall_ridge_makes_no_copy_of_x():
    X, y = regression(150_000, 100)
    tracemalloc.start()
    lo.tune(Ridge(), {"alpha": np.logspace(-2, 2, 50)}, X, y, n_jobs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(SimpleImputer(), LinearRegression()),
        make_pipeline(SimpleImputer(), StandardScaler(), LinearRegression(fit_intercept=False)),
    ],
    ids=str,
)
@pytest.mark.parametrize("gaps", [[], [7, 8, 9]])
def test_a_fold_whose_own_fill_or_centre_empties_a_column(model, gaps):
    X, y = regression(30, 3)
    X[:, 2] = np.arange(30) == 4
    X[gaps, 2] = np.nan
    assert_close(lo.loo(model, X, y).predictions, refit_predictions(model, X, y))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("alpha", [0.3, 3, 3000])
def test_a_scaler_on_many_rows(alpha, weighted):
    """Here one correction, or a few, must recover what the scale of all rows would miss."""
    X, y = regression(6000, 3, targets=2)
    X[:, 1] = 7
    weight = uneven_weights(6000) if weighted else None
    model = make_pipeline(StandardScaler(), Ridge(alpha))
    rows = [1, *np.argsort(-abs(X[:, 0]))[:4]]
    expected = [fit_without(model, X, y, [row], weight).predict(X[[row]])[0] for row in rows]
    assert_close(lo.loo(model, X, y, sample_weight=weight).predictions[rows], expected, 1e-12)


@pytest.mark.parametrize("n", [150, 30_000])
def test_a_column_with_a_large_offset_and_few_values(n):
    X, y = regression(n, 3)
    X[:, 0] = np.round(X[:, 0], 3) + 1e9
    rows = np.random.default_rng(0).permutation(n)
    X[rows[8:], 0] = np.nan
    model, centred = make_pipeline(SimpleImputer(), StandardScaler(), Ridge(5)), X - [1e9, 0, 0]
    expected = [fit_without(model, centred, y, [i]).predict(centred[[i]])[0] for i in rows[:12]]
    assert_close(lo.loo(model, X, y).predictions[rows[:12]], expected, rtol=1e-7)


@pytest.mark.parametrize("unknown", ["ignore", "error"])
def test_long_folds_in_memory_match_refits(unknown):
    X, y = mixed_table(12_000, gaps=True)
    X, y = X.drop(columns="colour"), y + 30 * np.random.default_rng(5).normal(size=len(y))
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["a", "b", "c"]),
        remainder=OneHotEncoder(handle_unknown=unknown),
    )
    model, grid = make_pipeline(columns, Ridge()), {"ridge__alpha": np.geomspace(1e3, 3e4, 5)}
    folds = np.arange(len(y)) % 4
    tuned = lo.tune(model, grid, X, y, groups=folds)
    search = GridSearchCV(model, grid, scoring="neg_mean_squared_error", cv=LeaveOneGroupOut())
    assert_close(tuned.risks, -search.fit(X, y, groups=folds).cv_results_["mean_test_score"])
    expected = np.empty(len(y))
    for train, test in LeaveOneGroupOut().split(X, y, folds):
        search.fit(X.iloc[train], y[train], groups=folds[train])
        expected[test] = search.predict(X.iloc[test])
    assert_close(tuned.nested().predictions, expected)
    assert tuned.nested().risk != tuned.best_risk


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_matrix, sparse.coo_matrix])
@pytest.mark.parametrize("shape", [(30, 4), (12, 20)])
def test_sparse_matrix_classes_with_weights(shape, form):
    X, y = regression(*shape)
    weight = uneven_weights(len(y))
    result = lo.loo(Ridge(), form(X), y, sample_weight=weight)
    assert result.method == "exact"
    assert_close(result.predictions, refit_predictions(Ridge(), X, y, weight=weight))


def test_many_levels_with_weights():
    """OneHotEncoder gives a csr_matrix, which stays sparse from a few hundred levels."""
    rng = np.random.default_rng(0)
    X, y, weight = rng.integers(0, 300, (900, 1)), rng.normal(size=900), uneven_weights(900)
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge(tol=1e-13))
    expected = [fit_without(model, X, y, [i], weight).predict(X[[i]])[0] for i in range(3)]
    assert_close(lo.loo(model, X, y, sample_weight=weight).predictions[:3], expected)


@pytest.mark.parametrize("density", [0.02, 0.3])
def test_thin_and_thick_sparse_rows_match_refits(density):
    rng, (X, y) = np.random.default_rng(0), regression(400, 120, targets=2)
    X *= rng.random(X.shape) < density
    weight, half = uneven_weights(len(X)), sparse.csr_array(X / 2)
    # Each entry is stored twice, in halves.
    parts = np.repeat(half.data, 2), np.repeat(half.indices, 2), 2 * half.indptr
    for given in (sparse.csr_array(X), sparse.csr_array(parts, X.shape)):
        result = lo.loo(Ridge(), given, y, sample_weight=weight)
        expected = [fit_without(Ridge(), X, y, [i], weight).predict(X[[i]])[0] for i in range(9)]
        assert_close(result.predictions[:9], expected)
        assert "refitted_rows" not in [note.code for note in result.notes]


@pytest.mark.parametrize("collinear", [False, True])
def test_many_targets_are_never_multiplied_by_one_another(collinear):
    X, y = regression(30, 4, targets=4000)
    X[:, 0] = X[:, 1] if collinear else X[:, 0]
    tracemalloc.start()
    found = lo.tune(Ridge(), {"alpha": [1e-9, 1.0]}, X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * y.shape[1] ** 2 / 2
    assert_close(found.risks[1], np.mean((refit_predictions(Ridge(), X, y) - y) ** 2))


def precise_wide(X, y, new, alpha, intercept, scaled):
    """Predictions at `new` rows, through the kernel."""
    with mpmath.workdps(60):
        X, y, new = to_exact(X), to_exact(y), to_exact(new)
        center, mean = intercept * X.sum(axis=0) / len(X), intercept * y.sum() / len(y)
        variances = ((X - X.sum(axis=0) / len(X)) ** 2).sum(axis=0) / len(X) if scaled else 1
        spread = (X - center) / variances
        system = mpmath.matrix((spread @ (X - center).T + alpha * np.eye(len(X))).tolist())
        dual = np.array(list(mpmath.lu_solve(system, mpmath.matrix((y - mean).tolist()))))
        return ((new - center) @ (dual @ spread) + mean).astype(float)


@pytest.mark.parametrize(("noise", "alpha"), [(1e-4, 1e-6), (0, 1e-6), (1e-6, 1e-8)])
def test_smooth_curves_with_a_scaler_need_no_refits(noise, alpha, monkeypatch):
    monkeypatch.setattr("leaveout._engines.ridge.base.refit", None)
    rng, at = np.random.default_rng(0), np.linspace(0, 1, 50)
    amounts = rng.lognormal(0, 0.3, (24, 6))
    X = amounts @ np.exp(-(((at - rng.random((6, 1))) / 0.2) ** 2))
    X, y = X + noise * rng.normal(size=X.shape), amounts[:, 0] + 0.1 * rng.normal(size=24)
    found = lo.loo(make_pipeline(StandardScaler(), Ridge(alpha)), X, y).predictions
    for row in (0, 1, abs(found - y).argmax()):
        kept = np.arange(24) != row
        assert_close(found[[row]], precise_wide(X[kept], y[kept], X[[row]], alpha, 1, 1), 1e-10)


@pytest.mark.parametrize("intercept", [False, True])
def test_wide_rows_with_a_huge_column_predict_new_rows_precisely(intercept):
    X, y = regression(24, 30)
    X[0] *= 50
    X[:, 5] = X[:, 5] * 1e4 if intercept else X[:, 5] + 1e5
    (X, new), y = np.split(X, [20]), y[:20]
    expected = precise_wide(X, y, new, 1, intercept, False)
    assert_close(lo.RidgeLOO([1], fit_intercept=intercept).fit(X, y).predict(new), expected, 1e-10)
    # Rows of no weight are placed as new points are.
    weight, model = np.r_[np.ones(20), np.zeros(4)], Ridge(fit_intercept=intercept)
    found = lo.loo(model, np.r_[X, new], np.r_[y, np.zeros(4)], sample_weight=weight)
    assert_close(found.predictions[20:], expected, 1e-10)


def count_refits(monkeypatch):
    """A list that gains an entry for each fold that gets a factorisation of its own."""
    calls = []
    monkeypatch.setattr(base, "refit", lambda *given: calls.append(1) or solve.refit(*given))
    return calls


def with_lone_levels(n=70, lone=20):
    X, y = regression(n, 3)
    X[::6, 0] = np.nan
    return np.c_[X, np.eye(lone + 3)[np.r_[:lone, lone + np.arange(n - lone) % 3]]], y


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("scaled", [False, True])
def test_levels_seen_once_share_one_factorisation(scaled, intercept, size, monkeypatch):
    calls, (X, y) = count_refits(monkeypatch), with_lone_levels()
    model = make_pipeline(
        SimpleImputer(), *[StandardScaler()] * scaled, LinearRegression(fit_intercept=intercept)
    )
    folds, weight = np.arange(len(y)) % (len(y) // size), uneven_weights(len(y)) + 0.1
    result = lo.loo(model, X, y, groups=folds if size > 1 else None, sample_weight=weight)
    assert_close(result.predictions, refit_predictions(model, X, y, weight, folds))
    assert not calls


@pytest.mark.parametrize("scaled", [False, True])
def test_wild_rows_share_one_factorisation(scaled, monkeypatch):
    calls, (X, y) = count_refits(monkeypatch), regression(28, 14)
    X[:13] *= 1e5
    model = make_pipeline(*[StandardScaler()] * scaled, Ridge(1e-9))
    found = lo.loo(model, X, y).predictions
    np.testing.assert_allclose(found, precise_loo(X, y, 1e-9, np.ones(28), 1, scaled), rtol=1e-8)
    assert not calls


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("size", [1, 3])
def test_wide_rows_with_copies_and_a_scaler_need_no_refits(size, form, monkeypatch):
    calls, (X, y) = count_refits(monkeypatch), regression(24, 40)
    X[1], X[7], X[9], X[1:, 0] = X[0], X[2], X[2], 0
    folds, scaler = np.arange(24) // size, StandardScaler(with_mean=False)
    found = lo.loo(make_pipeline(scaler, Ridge(0)), form(X), y, groups=folds).predictions
    expected = refit_predictions(make_pipeline(scaler, LinearRegression()), X, y, folds=folds)
    assert_close(found, expected)
    assert not calls


@pytest.mark.parametrize("wild", ["rows", "columns", "cells"])
def test_wide_rows_of_very_different_sizes_need_no_refits(wild, monkeypatch):
    calls, (X, y) = count_refits(monkeypatch), regression(12, 16)
    X[{"rows": np.s_[:3], "columns": np.s_[:, :3], "cells": ([0, 1, 2], [0, 1, 2])}[wild]] *= 1e9
    found = lo.loo(Ridge(1e-6), X, y).predictions
    np.testing.assert_allclose(found, precise_loo(X, y, 1e-6, np.ones(12), 1, 0), rtol=1e-8)
    assert not calls


def test_each_fold_takes_the_least_slopes_under_its_own_scales():
    """A level that no row has shows how the slopes are shared out among collinear columns."""
    X, y = regression(40, 2)
    X = np.c_[X, np.eye(3)[np.arange(40) % 7 // 2 % 3]]
    model, new = make_pipeline(StandardScaler(), LinearRegression()), np.zeros((1, 5))
    found = Study.of(model, X, y).without(RowSets.singles(np.arange(40)), 0).predict(new)
    assert_close(found[..., 0], [fit_without(model, X, y, [i]).predict(new) for i in range(40)])


@pytest.mark.parametrize("sizes", [[1, 2, 3], [20, 23, 21]])
def test_the_first_row_of_each_set_takes_one_solve_for_all_targets(sizes, monkeypatch):
    monkeypatch.setattr("leaveout._engines.ridge.update.Update.solve", None)
    (X, y), weight = regression(300, 4, targets=5), uneven_weights(300)
    sets = [np.random.default_rng(size).permutation(300)[:size] for size in sizes]
    firsts = RowSets.singles(np.array([rows[0] for rows in sets]))
    found = Study.of(Ridge(), X, y, sample_weight=weight).held_out(RowSets.of(sets), 0, firsts)
    expected = [fit_without(Ridge(), X, y, rows, weight).predict(X[rows[:1]])[0] for rows in sets]
    assert_close(found, expected)


@pytest.mark.parametrize("width", [7, 60, 131])
@pytest.mark.parametrize("small_products", [False, True])
def test_products_in_runs_or_whole_match_refits(small_products, width, monkeypatch):
    monkeypatch.setattr(products, "has_small_products", lambda: small_products)
    X, y = regression(2500, width, targets=9)
    expected = [fit_without(Ridge(), X, y, [i]).predict(X[[i]])[0] for i in (0, 2499)]
    assert_close(lo.loo(Ridge(), X, y).predictions[[0, 2499]], expected, 1e-11)


def test_wide_rows_whose_kernel_cannot_be_squared():
    X, y = regression(9, 20)
    found = lo.loo(Ridge(1e200), 1e100 * X, y).predictions
    assert_close(found, refit_predictions(Ridge(), X, y))
