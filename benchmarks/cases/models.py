"""Kernels, generalised linear models, the lasso, and refits."""

from functools import partial

import numpy as np
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import TruncatedSVD
from sklearn.dummy import DummyRegressor
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso, LassoCV, LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import GridSearchCV, LeaveOneOut, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler, StandardScaler
from sklearn.svm import NuSVR

import leaveout as lo
from cases.data import classification, prepared, regression, table
from cases.registry import Race, add
from cases.ridge import against_one_fit

NEWTON = LogisticRegression(solver="newton-cholesky")


def logistic(n, d):
    X, y = classification(n, d)

    def bbai():
        import bbai.glm

        bbai.glm.LogisticRegression(C=1.0).fit(X, y)

    return Race(lambda: lo.loo(NEWTON, X, y, loss="log"), {"bbai": bbai}, lambda: NEWTON.fit(X, y))


def lasso_path(n, d):
    X, y = regression(n, d)
    y = X[:, :20].sum(axis=1) + 3 * np.random.default_rng(1).normal(size=n)
    folds = LassoCV(alphas=50, cv=5).fit(X, y)
    return Race(
        lambda: lo.tune(Lasso(), {"alpha": folds.alphas_}, X, y), fit=lambda: folds.fit(X, y)
    )


def kernel_grid(n, d):
    from himalaya.kernel_ridge import KernelRidgeCV

    X, y = regression(n, d)
    alphas = np.logspace(-3, 2, 20)
    peer = KernelRidgeCV(alphas, kernel="rbf", kernel_params={"gamma": 1 / d}, cv=5)
    return Race(
        lambda: lo.tune(KernelRidge(kernel="rbf"), {"alpha": alphas}, X, y),
        {"himalaya (5-fold)": lambda: peer.fit(X, y)},
    )


def refits(n, d):
    X, y = regression(n, d)
    peers = {
        "cross_val_predict": lambda: cross_val_predict(NuSVR(), X, y, cv=LeaveOneOut(), n_jobs=-1)
    }
    peers["cross_val_predict"]()  # Its workers are then running.
    return Race(lambda: lo.loo(NuSVR(), X, y), peers, traced=False)


def against_refits(model, make_data, grid=None):
    """With a `grid`, scikit-learn searches on every tenth fold."""
    X, y = make_data()
    if grid is None:
        peers = {"cross_val_predict": lambda: cross_val_predict(model, X, y, cv=LeaveOneOut())}
        return Race(lambda: lo.loo(model, X, y), peers)
    folds = list(LeaveOneOut().split(X))[::10]
    search = GridSearchCV(model, grid, cv=folds, scoring="neg_mean_squared_error", refit=False)
    peers = {"GridSearchCV": lambda: search.fit(X, y)}
    return Race(lambda: lo.tune(model, grid, X, y, n_jobs=1), peers, scale=10, traced=False)


def against_some_refits(model, n, d, size):
    """Groups of `size` rows. scikit-learn refits five of the folds."""
    X, y = classification(n, d)
    groups = np.arange(n) // size

    def ours():
        return lo.loo(model, X, y, loss="log", groups=groups if size > 1 else None)

    def five_refits():
        for out in groups == np.arange(5)[:, None]:
            model.fit(X[~out], y[~out]).predict_proba(X[out])

    return Race(lambda: ours().confidence_interval(), {"refits": five_refits}, scale=n / size / 5)


def counts(n, d):
    X, y = regression(n, d)
    return X, np.random.default_rng(0).poisson(np.exp(y / 4))


GROUP = "Other models"
for n, d in [(20_000, 50), (5_000, 280)]:
    add(GROUP, f"logistic, {n:,} × {d}", logistic, n, d, at_least={"bbai": 2}, most_fits=2)
add(GROUP, "logistic, 500 × 15", logistic, 500, 15)
SCALED = make_pipeline(StandardScaler(), LogisticRegression())
for name, model, shape, least in [
    ("logistic, 30,000 × 20, groups of 4", LogisticRegression(), (30_000, 20, 4), 300),
    ("logistic, 120,000 × 20, groups of 4", LogisticRegression(), (120_000, 20, 4), 300),
    ("scaler and logistic, 30,000 × 20, groups of 4", SCALED, (30_000, 20, 4), 300),
    ("scaler and logistic, 90 × 12,000", SCALED, (90, 12_000, 1), 20),
]:
    add(GROUP, name, against_some_refits, model, *shape, at_least={"refits": least})
for name, model, make_data, most in [
    ("logistic, 7 classes, 9,001 × 23", NEWTON, lambda: classification(9_001, 23, 7), None),
    (
        "logistic, table with gaps, 20,000 rows",
        prepared(NEWTON),
        lambda: table(*classification(20_000, 12)),
        10,
    ),
    (
        "Poisson, 30,000 × 40",
        PoissonRegressor(solver="newton-cholesky"),
        lambda: counts(30_000, 40),
        None,
    ),
    ("kernel ridge, 4,000 × 20", KernelRidge(kernel="rbf"), lambda: regression(4_000, 20), 2),
    (
        "scaler and kernel ridge, 1,000 × 8",
        make_pipeline(StandardScaler(), KernelRidge(kernel="rbf")),
        lambda: regression(1_000, 8),
        None,
    ),
    (
        "Gaussian process, 2,000 × 5",
        GaussianProcessRegressor(RBF(2.0), alpha=0.5, optimizer=None),
        lambda: regression(2_000, 5),
        None,
    ),
    ("the mean, 1,000,000 rows", DummyRegressor(), lambda: regression(1_000_000, 1), None),
]:
    add(GROUP, name, against_one_fit, model, make_data, most_fits=most)
add(GROUP, "kernel ridge, 2,000 × 20, 20 alphas", kernel_grid, 2_000, 20)
add(
    GROUP,
    "lasso, 5,000 × 200, 50 alphas (a fit is 5-fold LassoCV)",
    lasso_path,
    5_000,
    200,
    most_fits=10,
)
add(GROUP, "refits of NuSVR, 300 × 5", refits, 300, 5)
SIGNED_LOG = TransformedTargetRegressor(Ridge(), func=np.arcsinh, inverse_func=np.sinh)
for name, model, make_data in [
    ("naive Bayes", GaussianNB(), classification),
    ("scaler and naive Bayes", make_pipeline(StandardScaler(), GaussianNB()), classification),
    ("robust scaler and ridge", make_pipeline(RobustScaler(), Ridge()), regression),
    ("ridge on a transformed target", SIGNED_LOG, regression),
]:
    least = {"cross_val_predict": 50}
    add(
        GROUP,
        f"{name}, 500 × 12",
        against_refits,
        model,
        partial(make_data, 500, 12),
        at_least=least,
    )
add(
    GROUP,
    "shared steps: truncated SVD and ridge, 100 × 12, 20 alphas",
    against_refits,
    make_pipeline(TruncatedSVD(5), Ridge()),
    partial(regression, 100, 12),
    {"ridge__alpha": np.logspace(-2, 3, 20)},
)
add(
    GROUP,
    "the 10 best columns and ridge, 100 × 20,000",
    against_refits,
    make_pipeline(SelectKBest(f_regression), Ridge()),
    partial(regression, 100, 20_000),
    at_least={"cross_val_predict": 30},
)
