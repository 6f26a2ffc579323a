"""Forests: how often the error bar covers, and how far trees' own fills are from a fold's.

python benchmarks/forests.py [data sets]
"""

import sys

import numpy as np
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline

import leaveout as lo
from leaveout._data.row_sets import RowSets
from leaveout._driver.study import Study

NEW_ROWS = 2_000
# The model, the rows, the strength of the signal, and the size of a group.
SETTINGS = {
    "classes": (RandomForestClassifier(), 100, 1.0, 1),
    "classes, noise": (RandomForestClassifier(), 40, 0.0, 1),
    "stumps, noise": (RandomForestClassifier(max_depth=1), 40, 0.0, 1),
    "classes, 10 trees": (RandomForestClassifier(10), 100, 1.0, 1),
    "numbers": (RandomForestRegressor(), 60, 1.0, 1),
    "numbers, 10 trees": (RandomForestRegressor(10), 100, 1.0, 1),
    "numbers, pairs of rows": (RandomForestRegressor(30), 80, 1.0, 2),
}


def draw(rng, n_rows, signal, classes):
    X = rng.normal(size=(n_rows, 5))
    y = signal * (X[:, 0] + X[:, 1] * X[:, 2]) + rng.normal(size=n_rows)
    return X, (y > 0).astype(int) if classes else y


def coverage(model, n_rows, signal, size, seed):
    classes = isinstance(model, RandomForestClassifier)
    rng = np.random.default_rng(seed)
    (X, y), (X_new, y_new) = (draw(rng, n, signal, classes) for n in (n_rows, NEW_ROWS))
    groups = np.arange(n_rows) // size if size > 1 else None
    result = lo.loo(model, X, y, groups=groups, rng=seed, n_jobs=1)
    study = result._study
    truth = study.loss(y_new if classes else y_new[:, None], study.fitted(0).outputs(X_new)).mean()
    low, high = result.confidence_interval()
    errors = result.risk - truth, result.corrected_risk - truth
    return low <= truth <= high, high - low, result.corrected_risk != result.risk, *errors


def fill_bias(strategy, n_rows, seed):
    """The risk from a pool, and from a forest with each fold's own fills. Gaps tell about y."""
    rng = np.random.default_rng(seed)
    X, y = draw(rng, n_rows, 1.0, False)
    X[rng.random(X.shape) < np.where(y > 0, 0.3, 0.1)[:, None]] = np.nan
    model = make_pipeline(SimpleImputer(strategy=strategy), RandomForestRegressor(20))
    study = Study.of(model, X, y, rng=seed, n_jobs=1)
    own = [study.held_out(RowSets.singles(np.array([row])), 0)[0, 0] for row in range(n_rows)]
    return lo.loo(model, X, y, rng=seed, n_jobs=1).risk, np.mean((own - y) ** 2)


if __name__ == "__main__":
    seeds = range(int(sys.argv[1]) if len(sys.argv) > 1 else 200)
    print("setting: covers, width / (3.92 sd of the error), corrected, bias, corrected bias")
    for name, setting in SETTINGS.items():
        found = np.array([coverage(*setting, seed) for seed in seeds])
        covers, width, corrected, bias, rest = found.mean(axis=0)
        width /= 3.92 * found[:, -1].std()
        print(f"{name}: {covers:.3f} {width:.2f} {corrected:.2f} {bias:.3f} {rest:.3f}", flush=True)
    for strategy in ("mean", "median"):
        pooled, own = np.array([fill_bias(strategy, 40, seed) for seed in seeds[::2]]).T
        gaps = (pooled - own) / own.mean()
        print(
            f"{strategy} fill: {gaps.mean():+.1%} ± {gaps.std() / len(gaps) ** 0.5:.1%} of the risk"
        )
