"""Grids and nested tuning, against literal searches."""

import numpy as np
import pytest
from oracle import assert_close, classification, mixed_table, regression, rows_of, uneven_weights
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import leaveout as lo
from leaveout._inference.sampling import estimated_total, proportional_sample

ALPHAS = [0.1, 3, 10, 30, 300]
COLUMNS = make_column_transformer(
    (StandardScaler(), ["a", "b", "c"]), remainder=OneHotEncoder(handle_unknown="ignore")
)
SEARCHES = {
    "ridge": (Ridge(), {"alpha": ALPHAS}, regression(22, 8)),
    "wide": (Ridge(), {"alpha": ALPHAS, "fit_intercept": [True, False]}, regression(18, 30, 3)),
    "table": (make_pipeline(COLUMNS, Ridge()), {"ridge__alpha": [0.1, 1, 2, 4]}, mixed_table(18)),
    "classifier": (RidgeClassifier(), {"alpha": ALPHAS}, classification(22, 6, classes=3)),
    "kernel": (
        KernelRidge(kernel="rbf"),
        {"alpha": [0.01, 0.1], "gamma": [0.01, 0.02]},
        regression(20, 3),
    ),
    "knn": (KNeighborsRegressor(), {"n_neighbors": [1, 2, 3, 6]}, regression(22, 3)),
    "votes": (KNeighborsClassifier(), {"n_neighbors": [1, 3, 5]}, classification(22, 3, 1)),
    "scaled knn": (
        make_pipeline(StandardScaler(), KNeighborsRegressor()),
        {"kneighborsregressor__n_neighbors": [2, 3, 4, 5]},
        regression(20, 3),
    ),
    "mixed": (
        make_pipeline(StandardScaler(), Ridge()),
        {"standardscaler": [None, StandardScaler()], "ridge__alpha": [1, 5, 30]},
        regression(12, 3),
    ),
    "lasso": (Lasso(), {"alpha": [0.03, 0.1, 0.2]}, regression(16, 5)),
    "tree": (DecisionTreeRegressor(), {"max_depth": [1, 2]}, regression(12, 2)),
}


def literal_nested(model, grid, X, y, weight=None, groups=None):
    """Tune without each fold, then predict it. `tune` itself is tested against GridSearchCV."""
    folds = np.arange(len(y)) if groups is None else groups
    predictions, chosen = np.empty(len(y)), set()
    for fold in np.unique(folds):
        kept, left = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        options = {"sample_weight": weight, "groups": groups}
        options = {name: value[kept] for name, value in options.items() if value is not None}
        inner = lo.tune(model, grid, rows_of(X, kept), y[kept], **options)
        predictions[left] = inner.best_estimator.predict(rows_of(X, left))
        chosen.add(inner.best_index)
    return predictions, chosen


@pytest.mark.parametrize("name", SEARCHES)
def test_risks_equal_a_grid_search(name):
    model, grid, (X, y) = SEARCHES[name]
    model = clone(model).set_params(tol=1e-13) if name == "lasso" else model
    model = clone(model).set_params(random_state=0) if name == "tree" else model
    scoring = "accuracy" if y.dtype.kind == "i" else "neg_mean_squared_error"
    search = GridSearchCV(model, grid, cv=LeaveOneOut(), scoring=scoring).fit(X, y)
    tuned = lo.tune(model, grid, X, y)
    expected = (scoring == "accuracy") - search.cv_results_["mean_test_score"]
    np.testing.assert_allclose(tuned.risks, expected, rtol=1e-8)
    assert tuned.best_params == search.best_params_
    assert_close(tuned.best_estimator.predict(X), search.predict(X), 1e-8)


@pytest.mark.parametrize("split", ["rows", "weighted rows", "groups"])
@pytest.mark.parametrize("name", SEARCHES)
def test_nested_equals_literal_nesting(name, split):
    model, grid, (X, y) = SEARCHES[name]
    model = clone(model).set_params(tol=1e-13) if name == "lasso" else model
    weight = uneven_weights(len(y)) if split == "weighted rows" else None
    groups = np.arange(len(y)) % 7 if split == "groups" else None
    nested = lo.tune(model, grid, X, y, sample_weight=weight, groups=groups).nested()
    assert_close(nested.predictions, literal_nested(model, grid, X, y, weight, groups)[0], 1e-8)


def test_the_nesting_tests_see_choices_change():
    model, grid, data = SEARCHES["ridge"]
    assert len(literal_nested(model, grid, *data)[1]) > 1


def test_a_grid_may_swap_steps_and_mix_engines():
    X, y = regression(25, 3)
    model = make_pipeline(StandardScaler(), Ridge())
    grid = [
        {"standardscaler": [MinMaxScaler(), "passthrough"], "ridge__alpha": [1, 10]},
        {"ridge": [KNeighborsRegressor()], "ridge__n_neighbors": [2, 4]},
        {"ridge__positive": [True]},
        {"ridge": [make_pipeline(MinMaxScaler(), Ridge())], "ridge__ridge__alpha": [1, 2]},
    ]
    search = GridSearchCV(model, grid, cv=LeaveOneOut(), scoring="neg_mean_squared_error").fit(X, y)
    np.testing.assert_allclose(
        lo.tune(model, grid, X, y).risks, -search.cv_results_["mean_test_score"]
    )


def test_nesting_removes_the_optimism_of_the_best_of_fifty():
    """On fair coins every classifier's true risk is one half."""
    rng, plain, nested = np.random.default_rng(0), [], []
    for _ in range(60):
        X, y = rng.normal(size=(80, 3)), rng.integers(2, size=80)
        tuned = lo.tune(KNeighborsClassifier(), {"n_neighbors": range(1, 51)}, X, y)
        plain.append(tuned.best_risk)
        nested.append(tuned.nested().risk)
    margin = 2 * np.std(nested) / np.sqrt(60)
    assert np.mean(plain) < 0.5 - 2 * margin
    assert np.mean(nested) > 0.5 - margin


def test_sampled_nesting_estimates_the_complete_one():
    X, y = regression(150, 40)
    y = y + 3 * np.random.default_rng(0).normal(size=150)
    grid = {"alpha": np.logspace(1, 4, 40)}
    complete = lo.tune(Ridge(), grid, X, y).nested()
    tunes = [lo.tune(Ridge(), grid, X, y, rng=seed) for seed in range(8)]
    sampled = [tuned.nested(max_folds=40) for tuned in tunes]
    cost = complete.risk - tunes[0].best_risk
    assert np.mean([result.risk for result in sampled]) == pytest.approx(
        complete.risk, abs=cost / 5
    )
    assert np.array_equal(sampled[0].losses, tunes[0].best_result.losses)
    assert "sampled_nesting" in [note.code for note in sampled[0].notes]
    low, high = sampled[0].confidence_interval()
    assert low < sampled[0].risk < high


def test_proportional_sampling_is_unbiased():
    rng = np.random.default_rng(0)
    sizes = rng.pareto(1, 60) * (rng.random(60) < 0.7)
    terms, totals = sizes * rng.random(60), []
    for _ in range(2000):
        drawn, chances = proportional_sample(sizes, 10, rng)
        assert len(drawn) == 10
        totals.append(estimated_total(terms[drawn], chances)[0])
    assert np.mean(totals) == pytest.approx(terms.sum(), abs=3 * np.std(totals) / np.sqrt(2000))


def test_the_edge_of_a_grid_is_noted():
    X, y = regression(60, 3)

    def codes(alphas):
        return [note.code for note in lo.tune(Ridge(), {"alpha": alphas}, X, y).nested().notes]

    assert "grid_edge" in codes([1e3, 1e4, 1e5])
    assert "grid_edge" not in codes([0, 1e4, 1e5])


@pytest.mark.parametrize("cv", [4, KFold(5, shuffle=True, random_state=0)])
@pytest.mark.parametrize("model", [KNeighborsClassifier(), LogisticRegression(tol=1e-10)])
def test_k_fold_equals_cross_val_predict(model, cv):
    X, y = classification(50, 3, classes=3)
    expected = cross_val_predict(model, X, y, cv=cv, method="predict_proba")
    assert_close(lo.loo(model, X, y, cv=cv).probabilities, expected, 1e-6)
