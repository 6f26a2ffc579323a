"""Measured stability, against double refits and known truths."""

import numpy as np
import pytest
from oracle import classification, fit_without, regression
from sklearn.base import is_classifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso, Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import NuSVR

import leaveout as lo

ORDERS = [1, 2, 3.5, np.inf]


@pytest.mark.parametrize(
    "model",
    [
        Ridge(),
        make_pipeline(StandardScaler(), Ridge()),
        KernelRidge(kernel="rbf"),
        KNeighborsClassifier(3),
        make_pipeline(StandardScaler(), KNeighborsRegressor(3)),
        Lasso(0.1, tol=1e-13),
        NuSVR(),
    ],
    ids=str,
)
def test_stability_equals_double_refits(model):
    n = 11
    X, y = classification(n, 3) if is_classifier(model) else regression(n, 3)

    def loss(i, j):
        return (fit_without(model, X, y, [i, j]).predict(X[[i]])[0] - y[i]) ** 2

    losses = np.array([[loss(i, j) for j in range(n)] for i in range(n)])
    changes = abs(losses - losses.diagonal()[:, None])
    expected = [np.linalg.norm(changes.ravel(), q) / (n * (n - 1)) ** (1 / q) for q in ORDERS]
    result = lo.stability(model, X, y, q=ORDERS)
    np.testing.assert_allclose(result.values, expected, rtol=1e-8)
    assert result.all_pairs and not result.standard_errors.any()
    influences = changes.sum(axis=0) / (n - 1)
    np.testing.assert_allclose(result.influences, influences[result.influential_rows], atol=1e-9)
    assert result.influences[0] == pytest.approx(influences.max())


@pytest.mark.parametrize(("k", "truth"), [(1, 0.5), (5, 0.9375)])
def test_neighbours_on_fair_coins(k, truth):
    rng, n = np.random.default_rng(0), 40_000
    result = lo.stability(
        KNeighborsClassifier(k), rng.random((n, 2)), rng.integers(2, size=n), q=[1, 2]
    )
    assert result.all_pairs
    assert n * result.values[0] == pytest.approx(truth, rel=0.03)
    assert result.values[1] ** 2 == pytest.approx(result.values[0])


@pytest.mark.parametrize("model", [Ridge(), make_pipeline(StandardScaler(), KNeighborsRegressor())])
def test_a_sample_of_pairs_is_within_its_standard_error(model):
    X, y = regression(230, 3)
    X[17] *= 4
    y[17] += 15
    truth = lo.stability(model, X, y, q=[1, 2], n_pairs=10**6)
    samples = [lo.stability(model, X, y, q=[1, 2], n_pairs=6000, rng=seed) for seed in range(20)]
    assert truth.all_pairs and not samples[0].all_pairs
    scores = np.array([(s.values - truth.values) / s.standard_errors for s in samples])
    assert (abs(scores.mean(axis=0)) < 0.9).all()
    assert (scores.std(axis=0) < 1.7).all()
    assert samples[0].influential_rows[0] == truth.influential_rows[0]


def test_ridge_stays_under_its_bound_and_falls_as_one_over_n():
    rng, n, lam = np.random.default_rng(0), 3200, 0.1
    X = rng.normal(size=(n, 4))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    y = np.clip(X[:, 0] + rng.normal(size=n) / 2, -1, 1)
    curve = lo.stability(Ridge(lam * n, fit_intercept=False), X, y, q=[2, 4]).curve()
    np.testing.assert_allclose(curve.exponents, curve.proved_exponents, atol=0.07)
    for size, values in zip(curve.sizes, curve.values, strict=True):
        for q, value in zip(curve.q, values, strict=True):
            assert value < lo.bounds.ridge_stability(size, q=q, lam=lam, x_bound=1, y_bound=1)
