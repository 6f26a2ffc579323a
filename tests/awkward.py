"""Random problems that strain the approximate engines, for the tests and for the benchmark."""

from dataclasses import dataclass

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import ElasticNet, Lasso, LogisticRegression, PoissonRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler

import leaveout as lo

FAMILIES = ("logistic", "poisson", "lasso", "elastic net", "kernel")
FLAWS = ("none", "wild cell", "wild cells", "lone cell", "rare amounts", "wild row", "wild target")


@dataclass
class Problem:
    model: Pipeline
    X: np.ndarray
    y: np.ndarray
    options: dict

    def errors(self):
        """The error of the risk and its `approximation_error`, as shares of the exact risk."""
        quick, exact = (
            lo.loo(self.model, self.X, self.y, method=method, **self.options)
            for method in ("auto", "exact")
        )
        unit = exact.risk or 1
        return abs(quick.risk - exact.risk) / unit, quick.approximation_error / unit


def random_problem(family, seed, sizes=(30, 100, 300, 600)):
    """Successive seeds go through the flaws in turn."""
    rng, flaw = np.random.default_rng(seed), FLAWS[seed % len(FLAWS)]
    n, d = rng.choice(sizes), rng.choice([2, 4, 8] if family == "kernel" else [2, 4, 8, 20, 50])
    X = _features(n, d, rng)
    scores = (X - X.mean(0)) / (X.std(0) + 1e-9) @ rng.normal(size=(d, 3)) / np.sqrt(d)
    model, y, losses = _MODELS[family](scores * rng.choice([0, 1, 3]), rng)
    _spoil(X, y, flaw, family == "logistic", rng)
    steps = _steps(family, rng)
    if steps and isinstance(steps[0], SimpleImputer):
        X[rng.random(n) < 0.2, rng.choice([0, -1])] = np.nan
    weighted = rng.random() < 0.3 and not isinstance(model, GaussianProcessRegressor)
    weight = rng.exponential(size=n) * (rng.random(n) < 0.95) if weighted else None
    options = {"loss": str(rng.choice(losses)), "sample_weight": weight}
    return Problem(make_pipeline(*steps, model), X, y, options)


def grouped_problem(family, seed, sizes=(200, 400, 1000)):
    """Small groups: even or uneven, adjacent or scattered, or of rows that are much alike."""
    problem, rng = random_problem(family, seed, sizes), np.random.default_rng([seed, 1])
    n, kind = len(problem.y), rng.integers(4)
    size = rng.choice([size for size in (2, 4, 10) if n >= 50 * size])
    groups = np.arange(n) // size
    if kind == 1:
        groups = rng.permutation(groups)
    elif kind == 2:
        groups = np.r_[np.arange(50), (rng.random(n - 50) ** 3 * n / size).astype(int)]
    elif kind == 3:
        shared = rng.random(problem.X.shape[1]) < 0.7
        problem.X[:, shared] = problem.X[groups * size][:, shared]
        problem.y[:] = np.where(rng.random(n) < 0.8, problem.y[groups * size], problem.y)
    problem.options["groups"] = groups
    return problem


def _features(n, d, rng):
    """Normal, heavy-tailed, collinear, or the levels of a category."""
    return [
        rng.normal(size=(n, d)),
        rng.standard_t(2, size=(n, d)),
        0.1 * rng.normal(size=(n, d)) + rng.normal(size=(n, 1)),
        np.eye(d)[rng.choice(d, n, p=rng.dirichlet(np.ones(d)))],
    ][rng.choice(4, p=[0.4, 0.2, 0.2, 0.2])]


def _spoil(X, y, flaw, labels, rng):
    n, d = X.shape
    size = 10 ** rng.uniform(1, 5) * rng.choice([-1, 1])
    if flaw == "wild cell":
        X[0, -1] = size
    elif flaw == "wild cells":
        X[rng.choice(n, 3), rng.choice(d, 3)] = size * 10 ** rng.uniform(-1, 1, 3)
    elif flaw == "lone cell":
        X[:, -1] = size * (np.arange(n) == 0)
    elif flaw == "rare amounts":
        rare = rng.random(n) < rng.choice([3, 9, 20]) / n
        X[:, -1] = rare * rng.lognormal(5, rng.choice([1, 3]), n)
    elif flaw == "wild row":
        X[0] *= abs(size) ** 0.5
    elif flaw == "wild target" and not labels:
        y[0] = np.round(abs(size) ** 0.7)


def _steps(family, rng):
    scalers = [StandardScaler(), StandardScaler(with_mean=False), MinMaxScaler(), MaxAbsScaler()]
    chances = [0.6, 0.2, 0.1, 0.1, 0] if family == "kernel" else [0.45, 0.05, 0.2, 0.1, 0.2]
    scaler = scalers[rng.choice(5, p=chances) :][:1]
    imputer = SimpleImputer(strategy=str(rng.choice(["mean", "median"])))
    return [imputer, *scaler] if rng.random() < 0.35 else scaler


def _logistic(scores, rng):
    y = (scores + rng.gumbel(size=scores.shape))[:, : rng.integers(2, 4)].argmax(axis=1)
    model = LogisticRegression(
        C=10 ** rng.uniform(-3, 4),
        class_weight=rng.choice([None, None, "balanced"]),
        fit_intercept=bool(rng.random() < 0.85),
    )
    return model, y, ["log", "log", "brier", "zero_one"]


def _poisson(scores, rng):
    y = rng.poisson(np.exp(np.clip(scores[:, 0] / 2 + rng.normal(size=len(scores)) / 2, -5, 5)))
    model = PoissonRegressor(
        alpha=10 ** rng.uniform(-4, 1), fit_intercept=bool(rng.random() < 0.85)
    )
    return model, y, ["squared", "absolute", "poisson"]


def _lasso(scores, rng):
    model = Lasso(10 ** rng.uniform(-3, 0), fit_intercept=bool(rng.random() < 0.85))
    return model, scores[:, 0] + rng.standard_t(3, len(scores)), ["squared", "absolute"]


def _elastic_net(scores, rng):
    model, y, losses = _lasso(scores, rng)
    return ElasticNet(**model.get_params(), l1_ratio=rng.choice([0.05, 0.5, 0.9])), y, losses


def _kernel(scores, rng):
    alpha = 10 ** rng.uniform(-3, 1)
    models = [KernelRidge(alpha, kernel=name) for name in ("rbf", "rbf", "poly", "laplacian")]
    models.append(
        GaussianProcessRegressor(Matern(2), alpha=alpha, optimizer=None, normalize_y=True)
    )
    y = np.sin(scores[:, 0]) + scores[:, 1] / 2 + 0.3 * rng.normal(size=len(scores))
    return models[rng.integers(len(models))], y, ["squared", "absolute"]


_MODELS = dict(zip(FAMILIES, (_logistic, _poisson, _lasso, _elastic_net, _kernel), strict=True))
