"""Ridge and least squares."""

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.linear_model import (
    LinearRegression,
    Ridge,
    RidgeClassifier,
    RidgeClassifierCV,
    RidgeCV,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

import leaveout as lo
from cases.data import classification, prepared, real, regression, table
from cases.registry import Race, add

ALPHAS = np.logspace(-3, 3, 50)
TWICE = {"RidgeCV": 2}


def products(X, count):
    """The Gram matrix, and the products of the second pass (half of one, for a single alpha)."""
    if X.shape[1] > len(X):
        return lambda: X @ X.T
    weights = np.ones((X.shape[1], X.shape[1] // 2 if count == 1 else X.shape[1] + 2 * count))
    out = np.empty((len(X), weights.shape[1]))
    return lambda: (X.T @ X, np.matmul(X, weights, out=out))


def one_alpha(n, d, form=np.asarray):
    X, y = regression(n, d)
    floor, X = products(X, 1) if form is np.asarray and n > 1000 else None, form(X)
    peers = {"RidgeCV": lambda: RidgeCV([1.0]).fit(X, y)}
    return Race(lambda: lo.loo(Ridge(), X, y), peers, lambda: Ridge().fit(X, y), floor)


def grid(n, d):
    X, y = regression(n, d)
    peers = {"RidgeCV": lambda: RidgeCV(ALPHAS).fit(X, y)}
    floor = products(X, len(ALPHAS)) if n > max(d, 1000) else None
    return Race(
        lambda: lo.tune(Ridge(), {"alpha": ALPHAS}, X, y), peers, lambda: Ridge().fit(X, y), floor
    )


def with_targets(n, d, targets):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    return X, 2 * X @ rng.normal(size=(d, targets)) / np.sqrt(d) + rng.normal(size=(n, targets))


def many_targets(n, d, targets):
    X, y = with_targets(n, d, targets)
    peers = {"RidgeCV": lambda: RidgeCV([1.0]).fit(X, y)}
    return Race(lambda: lo.loo(Ridge(), X, y), peers, lambda: Ridge().fit(X, y))


def encoding_model(each):
    from himalaya import ridge

    (X, y), alphas = with_targets(3_000, 500, 5_000), np.logspace(-1, 5, 12)
    folds = ridge.RidgeCV(alphas, fit_intercept=True, solver_params={"local_alpha": each})
    peers = {
        "RidgeCV": lambda: RidgeCV(alphas, alpha_per_target=each).fit(X, y),
        "himalaya (5-fold)": lambda: folds.fit(X, y),
    }
    return Race(lambda: lo.RidgeLOO(alphas, alpha_per_target=each).fit(X, y), peers)


def against_refits(model, X, y, folds=20):
    # Such small fits are quicker on one thread.
    @threadpool_limits.wrap(1)
    def refits():
        for row in range(folds):
            kept = np.arange(len(y)) != row
            model.fit(X[kept], y[kept]).predict(X[[row]])

    return Race(lambda: lo.loo(model, X, y), {"refits": refits}, scale=len(y) / folds)


def rare_levels(n, levels):
    X, y = regression(n, 3)
    X = np.c_[X, np.eye(levels)[np.random.default_rng(0).integers(levels, size=n)]]
    return against_refits(LinearRegression(), X, y)


def wild_rows(n, d):
    X, y = regression(n, d)
    X[: d // 2] *= 1e6
    return against_refits(Ridge(1e-6), X, y)


def repeated_rows(n, d):
    X, y = regression(n, d)
    X[: n // 8] = X[-(n // 8) :]
    return against_refits(make_pipeline(StandardScaler(), Ridge(1e-6)), X, y)


def wide_and_sparse(n, d):
    X, y = regression(n, d)
    return against_refits(make_pipeline(StandardScaler(with_mean=False), Ridge()), thin(X), y)


def smooth_spectra(n, d):
    rng, at = np.random.default_rng(0), np.linspace(0, 1, d)
    peaks = np.exp(-(((at - rng.random((12, 1))) / rng.uniform(0.03, 0.2, (12, 1))) ** 2))
    amounts = rng.lognormal(0, 0.3, (n, len(peaks)))
    X, y = amounts @ peaks + rng.normal(0, 1e-4, (n, d)), rng.normal(amounts[:, 0], 0.05)
    return against_refits(make_pipeline(StandardScaler(), Ridge(0.001)), X, y)


def least_squares(n, d):
    from statsmodels.api import OLS, add_constant

    X, y = regression(n, d)
    peers = {"statsmodels": lambda: OLS(y, add_constant(X)).fit().get_influence().resid_press}
    return Race(
        lambda: lo.loo(LinearRegression(), X, y), peers, lambda: LinearRegression().fit(X, y)
    )


def many_classes(n, d, classes):
    X, y = classification(n, d, classes)
    peers = {"RidgeClassifierCV": lambda: RidgeClassifierCV([1.0]).fit(X, y)}
    return Race(lambda: lo.loo(RidgeClassifier(), X, y), peers, lambda: RidgeClassifier().fit(X, y))


def against_one_fit(model, make_data, groups=None):
    X, y = make_data()
    groups = groups and np.random.default_rng(0).integers(groups, size=len(y))
    return Race(lambda: lo.loo(model, X, y, groups=groups), fit=lambda: model.fit(X, y))


def thin(X):
    return sparse.csr_array(X * (np.random.default_rng(0).random(X.shape) < 0.02))


for n, d, least in [
    (1_000_000, 20, 2),
    (200_000, 100, 2),
    (20_000, 1_000, 1.5),
    (900_000, 23, 2),
    (170_000, 111, 2),
    (18_000, 950, 2),
    (2_000, 10_000, 1.8),
    (400, 10, 1),
    (100_000, 20, None),
    (7_919, 131, None),
    (307, 2_003, None),
]:
    add("Ridge", f"{n:,} × {d:,}", one_alpha, n, d, at_least=least and {"RidgeCV": least})
add("Ridge", "123,457 × 57, Fortran order", one_alpha, 123_457, 57, np.asfortranarray)
add("Ridge", "123,457 × 57, float32", one_alpha, 123_457, 57, np.float32, at_least=TWICE)
add("Ridge", "123,457 × 57, data frame", one_alpha, 123_457, 57, pd.DataFrame, at_least=TWICE)
add("Ridge", "30,000 × 700, sparse", one_alpha, 30_000, 700, thin)
add("Ridge", "60,000 × 500, sparse", one_alpha, 60_000, 500, thin, at_least=TWICE)
add("Ridge", "50,000 × 60, 40 targets", many_targets, 50_000, 60, 40, at_least=TWICE)
for name, each in [("one alpha", False), ("an alpha each", True)]:
    name, least = f"RidgeLOO, 3,000 × 500, 5,000 targets, {name}", TWICE | {"himalaya (5-fold)": 2}
    add("Ridge", name, encoding_model, each, at_least=least)
for n, d, least in [(200_000, 100, 20), (20_000, 1_000, 20), (400, 10, None), (1_000, 3_000, None)]:
    add("Ridge", f"{n:,} × {d:,}, 50 alphas", grid, n, d, at_least=least and {"RidgeCV": least})
add("Ridge", "least squares, 50,000 × 40", least_squares, 50_000, 40)
add("Ridge", "30 classes, 50,000 × 60", many_classes, 50_000, 60, 30)

SCALED = make_pipeline(StandardScaler(), Ridge())
for name, model, make_data, most in [
    ("scaler, 50,000 × 30", SCALED, lambda: regression(50_000, 30), 3),
    ("scaler, 300 × 2,000", SCALED, lambda: regression(300, 2_000), None),
    ("table with gaps, 20,000 rows", prepared(Ridge()), lambda: table(*regression(20_000, 12)), 10),
    (
        "the same with 900 levels",
        prepared(Ridge()),
        lambda: table(*regression(20_000, 12), [900]),
        None,
    ),
    ("diamonds", prepared(Ridge()), lambda: real("ggplot2", "diamonds", "price"), None),
]:
    add("Ridge in pipelines and by groups", name, against_one_fit, model, make_data, most_fits=most)
add(
    "Ridge in pipelines and by groups",
    "500 groups, 50,000 × 50",
    against_one_fit,
    Ridge(),
    lambda: regression(50_000, 50),
    groups=500,
    most_fits=3,
)
add(
    "Ridge in pipelines and by groups",
    "scaler, alpha 0.001, smooth spectra, 220 × 600",
    smooth_spectra,
    220,
    600,
    at_least={"refits": 10},
)
for name, make, *shape in [
    ("least squares, 600 rows of 500 levels", rare_levels, 600, 500),
    ("alpha 1e-6, 150 wild rows, 900 × 300", wild_rows, 900, 300),
    ("scaler, alpha 1e-6, repeated rows, 150 × 600", repeated_rows, 150, 600),
    ("scaler, sparse, 200 × 5,000", wide_and_sparse, 200, 5_000),
]:
    add("Ridge on hard data", name, make, *shape, at_least={"refits": 1})
