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

import leaveout as lo
from cases.data import classification, prepared, real, regression, table
from cases.registry import Race, add

ALPHAS = np.logspace(-3, 3, 50)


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
    (2_000, 10_000, 1.8),
    (400, 10, 1),
    (100_000, 20, None),
    (7_919, 131, None),
    (307, 2_003, None),
]:
    add("Ridge", f"{n:,} × {d:,}", one_alpha, n, d, at_least=least and {"RidgeCV": least})
add("Ridge", "123,457 × 57, Fortran order", one_alpha, 123_457, 57, np.asfortranarray)
add("Ridge", "123,457 × 57, float32", one_alpha, 123_457, 57, np.float32)
add("Ridge", "123,457 × 57, data frame", one_alpha, 123_457, 57, pd.DataFrame)
add("Ridge", "30,000 × 700, sparse", one_alpha, 30_000, 700, thin)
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
