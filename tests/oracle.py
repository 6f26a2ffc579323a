"""Literal refits by scikit-learn: what every fast path must reproduce."""

from functools import partial

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from leaveout._data.stream import Part, Stream
from leaveout._dispatch.steps.scalers import RangeScaler
from leaveout._dispatch.versions import BEFORE_1_9
from leaveout._steps.columns import Column
from leaveout._steps.statistics import Imputer, Standardizer
from leaveout._types import EPS

needs_1_9 = pytest.mark.skipif(BEFORE_1_9, reason="scikit-learn 1.8 lacks what this is about")
SCALERS = {
    None: None,
    "standard": Standardizer(True, True),
    "range": RangeScaler(True, True, (0, 1), EPS),
    "max_abs": RangeScaler(False, True, None, EPS),
}
IMPUTERS = {None: None, "mean": Imputer(), "median": Imputer(0.5)}


def marked_columns(width, impute=None, scale=None):
    """The columns of a design that is made by hand."""
    return [Column(str(j), IMPUTERS[impute], SCALERS[scale]) for j in range(width)]


def rows_of(X, rows):
    return X.iloc[rows] if hasattr(X, "iloc") else X[rows]


def fit_without(model, X, y, removed, weight=None):
    kept = np.delete(np.arange(len(y)), removed)
    final, prefix = model, ""
    if isinstance(model, Pipeline):
        final, prefix = model[-1], model.steps[-1][0] + "__"
    if hasattr(final, "regressor"):  # It hands the weights on.
        final = final.regressor or LinearRegression()
        if isinstance(final, Pipeline):
            final, prefix = final[-1], f"{prefix}{final.steps[-1][0]}__"
    options = {}
    if weight is not None and has_fit_parameter(final, "sample_weight"):
        options[prefix + "sample_weight"] = weight[kept]
    return clone(model).fit(rows_of(X, kept), np.asarray(y)[kept], **options)


def refit_predictions(model, X, y, weight=None, folds=None, method="predict"):
    """Each row's prediction without its fold; `folds` labels the rows, and None is one each."""
    folds = np.arange(len(y)) if folds is None else np.asarray(folds)
    sets = [np.flatnonzero(folds == fold) for fold in np.unique(folds)]
    parts = [
        getattr(fit_without(model, X, y, rows, weight), method)(rows_of(X, rows)) for rows in sets
    ]
    return np.concatenate(parts)[np.argsort(np.concatenate(sets))]


def assert_close(actual, expected, rtol=1e-9):
    """Errors are measured against the largest expected value."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert actual.shape == expected.shape
    error = np.abs(actual - expected).max() / np.abs(expected).max()
    assert error <= rtol, f"relative error {error:.2g}"


def regression(n, d, seed=0, targets=None):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)) * rng.uniform(0.5, 3, d) + rng.normal(size=d)
    shape = () if targets is None else (targets,)
    return X, X @ rng.normal(size=(d, *shape)) / np.sqrt(d) + rng.normal(size=(n, *shape)) + 3


def classification(n, d, seed=0, classes=2):
    X, y = regression(n, d, seed)
    return X, np.searchsorted(np.quantile(y, np.arange(1, classes) / classes), y)


def uneven_weights(n, seed=0):
    weight = np.random.default_rng(seed).lognormal(size=n)
    weight[[1, n // 2]] = 0
    return weight


def mixed_table(n, seed=0, gaps=False):
    """Numbers, a category with a level seen once, and a regression target."""
    import pandas as pd

    X, y = regression(n, 3, seed)
    rng = np.random.default_rng(seed + 1)
    frame = pd.DataFrame(X, columns=["a", "b", "c"], index=rng.permutation(n) + 100)
    frame["colour"] = rng.choice(["red", "green", "blue"], n)
    frame["size"] = rng.choice(["s", "m"], n)
    frame.iloc[4, 3] = "rare"
    if gaps:
        frame.iloc[rng.choice(n, n // 5, replace=False), 0] = np.nan
        frame.iloc[rng.choice(n, n // 7, replace=False), 2] = np.nan
    return frame, y + (frame["colour"] == "red").to_numpy()


def in_batches(table, size=64):
    """A stream of the table: three batches to a part, after an empty part."""

    def part(rows):
        batches = [rows_of(rows, slice(at, at + size)) for at in range(0, len(rows), size)]
        return Part(len(rows), partial(iter, batches))

    starts = range(0, len(table), 3 * size)
    runs = [slice(0, 0), *(slice(at, at + 3 * size) for at in starts)]
    return Stream([part(rows_of(table, run)) for run in runs])


def on_strict_device(array):
    """Like a GPU, this device refuses to mix with NumPy arrays, or to be read as one."""
    import array_api_strict as xp

    return xp.asarray(array, device=xp.Device("device1"))
