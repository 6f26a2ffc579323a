"""The estimators that tune themselves."""

import numpy as np
import pytest
from oracle import assert_close, classification, refit_predictions, regression, uneven_weights
from scipy import sparse
from sklearn import config_context
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import leaveout as lo


@pytest.mark.parametrize(
    "kind", [lo.RidgeLOO, lo.KNeighborsClassifierLOO, lo.KNeighborsRegressorLOO]
)
def test_scikit_learn_checks(kind):
    check_estimator(kind(), on_skip=None)


def test_ridge_agrees_with_ridge_cv_on_easy_data():
    X, y = regression(60, 20)
    alphas = np.logspace(-1, 3, 9)
    ours, theirs = lo.RidgeLOO(alphas).fit(X, y), RidgeCV(alphas).fit(X, y)
    assert ours.alpha_ == theirs.alpha_
    assert_close(ours.predict(X), theirs.predict(X))
    assert_close(ours.risk_, -theirs.best_score_)


@pytest.mark.parametrize("shape", [(24, 3), (24, 30)])
@pytest.mark.parametrize("kind", ["plain", "weights", "sparse", "groups", "absolute", "lone row"])
def test_ridge_with_many_targets_has_the_risks_of_refits(shape, kind, monkeypatch):
    X, y = regression(*shape, targets=12)
    y = y + 100 + np.random.default_rng(1).normal(size=y.shape) * np.logspace(-1, 2, 12)
    alphas, intercept = [30, 1e-7 if kind == "lone row" else 0.01, 1, 1000], kind != "sparse"
    X[:, 0] = np.arange(len(X)) == 3 if kind == "lone row" else X[:, 0]
    weight = uneven_weights(len(X)) if kind == "weights" else None
    groups = np.arange(len(X)) // 3 if kind == "groups" else None
    models = [Ridge(alpha, fit_intercept=intercept, solver="svd") for alpha in alphas]
    errors = np.array([refit_predictions(model, X, y, weight, groups) - y for model in models])
    risks = np.average(abs(errors) if kind == "absolute" else errors**2, axis=1, weights=weight)
    if shape[1] == 3 and kind in ("plain", "weights", "sparse"):
        monkeypatch.setattr("leaveout._driver.grid.evaluate", None)
    for each, expected in [(True, risks), (False, risks.mean(axis=1))]:
        options = {"loss": "absolute" if kind == "absolute" else None, "alpha_per_target": each}
        ours = lo.RidgeLOO(alphas, fit_intercept=intercept, **options)
        ours.fit(sparse.csr_array(X) if kind == "sparse" else X, y, weight, groups)
        np.testing.assert_allclose(ours.risks_, expected, 1e-8)
        np.testing.assert_allclose(ours.risk_, expected.min(axis=0), 1e-8)
        np.testing.assert_array_equal(ours.alpha_, np.take(alphas, ours.risks_.argmin(axis=0)))
        plain = Ridge(ours.alpha_, fit_intercept=intercept, solver="svd").fit(X, y, weight)
        assert_close(ours.predict(X + 1), plain.predict(X + 1), 1e-8)


def test_an_alpha_for_each_target_is_that_of_ridge_cv():
    X, y = regression(60, 8, targets=700)
    y = y + np.random.default_rng(1).normal(size=y.shape) * np.logspace(-1, 2, 700)
    for targets in (y, y[:, 0]):
        ours, theirs = (
            kind(np.logspace(-1, 3, 9), alpha_per_target=True).fit(X, targets)
            for kind in (lo.RidgeLOO, RidgeCV)
        )
        np.testing.assert_array_equal(ours.alpha_, theirs.alpha_, strict=True)
        assert_close(ours.coef_, theirs.coef_)


def test_neighbours_predict_with_the_best_k():
    pairs = [
        (lo.KNeighborsClassifierLOO, KNeighborsClassifier, classification(50, 3, classes=3)),
        (lo.KNeighborsRegressorLOO, KNeighborsRegressor, regression(50, 3)),
    ]
    for tuning, plain, (X, y) in pairs:
        fitted = tuning([1, 5, 9, 50]).fit(X, y)
        risks = [lo.loo(plain(k), X, y).risk for k in (1, 5, 9)]
        assert_close(fitted.risks_, risks)
        assert_close(fitted.predict(X + 0.1), plain(fitted.n_neighbors_).fit(X, y).predict(X + 0.1))


@pytest.mark.parametrize(
    ("tuning", "plain", "name", "values"),
    [
        (lo.RidgeLOO, Ridge, "alpha", [0.1, 10, 1000]),
        (lo.KNeighborsRegressorLOO, KNeighborsRegressor, "n_neighbors", [1, 9, 30]),
        (lo.KNeighborsClassifierLOO, KNeighborsClassifier, "n_neighbors", [1, 9, 30]),
    ],
)
def test_groups_are_held_out_whole(tuning, plain, name, values):
    rng, site = np.random.default_rng(0), np.repeat(list("abcdefghij"), 6)
    X = np.repeat(rng.normal(size=(10, 20)), 6, axis=0) + 0.1 * rng.normal(size=(60, 20))
    y = np.repeat(np.arange(10) % 2, 6)
    risks = [
        np.mean(
            (cross_val_predict(plain(**{name: v}), X, y, groups=site, cv=LeaveOneGroupOut()) - y)
            ** 2
        )
        for v in values
    ]
    assert_close(tuning(values).fit(X, y, groups=site).risks_, risks)
    with config_context(enable_metadata_routing=True):
        routed = make_pipeline(tuning(values).set_fit_request(groups=True)).fit(X, y, groups=site)
    assert_close(routed[-1].risks_, risks)
    if name == "n_neighbors":
        assert tuning([54, 55]).fit(X, y, groups=site).candidates_ == [54]
