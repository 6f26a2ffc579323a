"""Finite populations, on which the risk of any predictor is known exactly. y is in [0, 1]."""

from dataclasses import dataclass

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from leaveout import certify

ATOMS = 2000


@dataclass(frozen=True)
class Population:
    X: np.ndarray
    y: np.ndarray
    mass: np.ndarray

    def sample(self, n, rng):
        rows = rng.choice(len(self.y), n, p=self.mass)
        return self.X[rows], self.y[rows]

    def squared_risk(self, predictions):
        return self.mass @ (self.y - predictions) ** 2


def population(name, n):
    """A population whose rare rows turn up about once in a sample of n, if at all."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (ATOMS, n if name == "wide" else 3))
    y = np.clip(0.15 + 0.1 * X[:, 0] + 0.02 * rng.normal(size=ATOMS), 0, 1)
    mass, rare = np.ones(ATOMS), slice(0, 20)
    if name == "coin":
        y = (rng.random(ATOMS) < 0.5 + 0.3 * X[:, 0]).astype(float)
    elif name == "rare flips":
        X[:, 0] += 3 * np.sign(X[:, 0])
        y = 1.0 * ((X[:, 0] > 0) != (np.arange(ATOMS) % 50 == 49))
    elif name == "clipped":
        y = np.clip(0.2 + X[:, 0] + 0.1 * rng.normal(size=ATOMS), 0, 1)
    elif name == "huge losses":
        y[rare] = 1
    elif name == "far rows":
        X[rare] *= 10 ** rng.uniform(1, 4, (20, 1))
        y[rare] = X[rare, 0] < 0
    elif name == "hidden column":
        X[:, 2] = 0
        X[rare, 2], y[rare] = rng.normal(size=20), np.arange(20) % 2
    elif name == "rare levels":
        levels = np.minimum(rng.zipf(1.5, ATOMS), 60) - 1
        X, y = np.eye(60)[levels], np.clip(y + (levels > 10) * (levels % 2), 0, 1)
    elif name == "gaps":
        y[rare], X[rare, 1] = 1, np.nan
        X[y > 0.2, 0] = np.nan
    elif name not in ("plain", "wide"):
        raise KeyError(name)
    mass[rare] = ATOMS / (20 * n)
    return Population(X, y, mass / mass.sum())


NAMES = [
    "plain",
    "coin",
    "clipped",
    "huge losses",
    "far rows",
    "hidden column",
    "rare levels",
    "wide",
]


def _squared(law, predictor):
    return law.squared_risk(predictor.predict(law.X))


def _error_rate(law, predictor):
    return law.mass @ (predictor.predict(law.X) != law.y)


def _drawn_error_rate(law, predictor):
    chances = predictor.predict_proba(law.X)
    return 1 - law.mass @ chances[np.arange(ATOMS), law.y.astype(int)]


UNIT, BOTH = {"y_range": (0, 1)}, {"alternative": "two-sided"}
# For each trial: the populations, the model, the options of certify, and the true risk.
TRIALS = {
    "transfer": (NAMES, LinearRegression(), UNIT | {"method": "transfer"}, _squared),
    "transfer, two-sided": (NAMES, LinearRegression(), UNIT | BOTH, _squared),
    "transfer, imputed": (
        ["gaps"],
        make_pipeline(SimpleImputer(), LinearRegression()),
        UNIT | {"method": "transfer"},
        _squared,
    ),
    "averaged, tree": (NAMES, DecisionTreeRegressor(max_features=3), UNIT, _squared),
    "averaged, 0-1 loss": (["coin"], DecisionTreeClassifier(), {}, _drawn_error_rate),
    "averaged, 0-1 loss, two-sided": (["coin"], DecisionTreeClassifier(), BOTH, _drawn_error_rate),
    "stability, kNN": (
        ["coin", "rare flips"],
        KNeighborsClassifier(3),
        {"n_classes": 2},
        _error_rate,
    ),
    "stability, ridge": (
        ["coin", "huge losses"],
        Ridge(alpha=1e5, fit_intercept=False),
        UNIT | {"method": "stability", "x_bound": 3**0.5},
        _squared,
    ),
}
CASES = [(trial, name) for trial, (names, *_) in TRIALS.items() for name in names]


def simulate_choice(method, n, width, kept, delta, repeats):
    """Misses when the columns that best fit a coin are named, and when that goes unsaid."""
    rng, misses = np.random.default_rng(2), np.zeros(2, int)
    options = UNIT | {"method": method, "confidence_level": 1 - delta, "rng": rng}
    for _ in range(repeats):
        (X, new), y = rng.choice([-1.0, 1.0], (2, n, width)), rng.integers(2, size=n)
        best = np.argsort(-abs((y - y.mean()) @ X))[:kept]
        named = make_pipeline(make_column_transformer(("passthrough", best)), Ridge())
        for at, (model, columns) in enumerate([(named, slice(None)), (Ridge(), best)]):
            g = certify(model, X[:, columns], y, **options)
            misses[at] += g.high < 0.25 + np.mean((g.predictor.predict(new[:, columns]) - 0.5) ** 2)
    return misses


def simulate(trial, name, n, delta, repeats):
    """How many of `repeats` guarantees miss the true risk, and the median of high / risk."""
    _, model, options, true_risk = TRIALS[trial]
    law, rng, misses, ratios = population(name, n), np.random.default_rng(1), 0, []
    for _ in range(repeats):
        X, y = law.sample(n, rng)
        # Files often come sorted, and the guarantees must not mind.
        order = np.argsort(y)
        g = certify(model, X[order], y[order], confidence_level=1 - delta, rng=rng, **options)
        risk = true_risk(law, g.predictor)
        misses += not g.low <= risk <= g.high
        ratios.append(g.high / risk)
    return misses, float(np.median(ratios))
