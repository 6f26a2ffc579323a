"""Jackknife+, against its definition and its guarantee."""

import tracemalloc

import dask.array as da
import numpy as np
import pytest
from oracle import assert_close, fit_without, regression
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import PredefinedSplit
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import NuSVR

import leaveout as lo


@pytest.mark.parametrize(
    "model",
    [
        Ridge(),
        KernelRidge(kernel="rbf"),
        KNeighborsRegressor(3),
        NuSVR(),
        make_pipeline(SimpleImputer(), StandardScaler(), Ridge()),
        make_pipeline(SimpleImputer(), Ridge()),
        make_pipeline(SimpleImputer(strategy="median"), Ridge()),
        make_pipeline(SimpleImputer(add_indicator=True), StandardScaler(), KNeighborsRegressor(3)),
        make_pipeline(SimpleImputer(), KernelRidge(kernel="rbf")),
    ],
    ids=str,
)
def test_intervals_equal_their_definition(model):
    X, y = regression(34, 3)
    X, y, new = X[:29], y[:29], X[29:]
    if hasattr(model, "steps"):
        new[1, 2] = np.nan
    fits = [fit_without(model, X, y, [i]) for i in range(29)]
    errors = np.array([abs(fit.predict(X[[i]]) - y[i]) for i, fit in enumerate(fits)])
    predictions = np.array([fit.predict(new) for fit in fits])
    result = lo.prediction_intervals(model, X, y, new, confidence_level=0.9)
    assert_close(result.low, np.sort(predictions - errors, axis=0)[2])
    assert_close(result.high, np.sort(predictions + errors, axis=0)[26])
    assert_close(result.predictions, fit_without(model, X, y, []).predict(new))
    assert result.method == ("refit" if isinstance(model, NuSVR) else "exact")
    assert "guarantee only 80%" in " ".join(repr(result).split())


def test_a_marker_that_only_new_rows_have():
    X, y = regression(19, 2)
    X[:, 1] = np.r_[[1] * 9, [7] * 10]  # Leaving out a 7 changes the most frequent value.
    model = make_pipeline(SimpleImputer(missing_values=-1, strategy="most_frequent"), Ridge())
    found, expected = (
        lo.prediction_intervals(model, X, y + X[:, 1], [[0, -1]], method=method)
        for method in ("auto", "refit")
    )
    assert_close([found.low, found.high], [expected.low, expected.high])


def test_a_gap_that_only_new_rows_have_on_dask():
    X, y = regression(24, 3)
    model, new = make_pipeline(SimpleImputer(), Ridge()), [[np.nan, 0, 0]]
    found = lo.prediction_intervals(model, da.from_array(X, 8), y, new)
    expected = lo.prediction_intervals(model, X, y, new, method="refit")
    assert_close([found.low, found.high], [expected.low, expected.high])


def test_coverage_with_heavy_tails():
    rng, covered = np.random.default_rng(0), []
    for _ in range(150):
        X = rng.normal(size=(130, 10))
        y = X[:, 0] + rng.standard_t(2, 130)
        result = lo.prediction_intervals(Ridge(), X[:30], y[:30], X[30:])
        covered.append(np.mean((result.low <= y[30:]) & (y[30:] <= result.high)))
    assert 0.88 < np.mean(covered) < 0.94


def test_too_few_rows_give_an_infinite_interval():
    X, y = regression(8, 2, targets=2)
    result = lo.prediction_intervals(Ridge(), X, y, X[:3])
    assert result.low.shape == (3, 2) and np.isinf(result.high).all()
    assert "needs 9 rows" in result.notes[0].message


def test_no_train_by_test_matrix_is_held():
    X, y = regression(5000, 3)
    tracemalloc.start()
    lo.prediction_intervals(Ridge(), X, y, X, n_jobs=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 5000**2 / 4


@pytest.mark.parametrize("model", [Ridge(), NuSVR()], ids=str)
@pytest.mark.parametrize("split", ["folds", "groups", "folds of groups"])
def test_folds_and_groups_equal_their_definition(model, split):
    X, y = regression(64, 3)
    X, y, new = X[:60], y[:60], X[60:]
    units = np.arange(60) if split == "folds" else np.random.default_rng(0).integers(25, size=60)
    folds = units if split == "groups" else units % 4
    options = {"groups": None if split == "folds" else units}
    options["cv"] = None if split == "groups" else PredefinedSplit(folds)
    fits = {k: fit_without(model, X, y, np.flatnonzero(folds == k)) for k in set(folds)}
    errors = np.array([abs(fits[k].predict(X[[i]]) - y[i]) for i, k in enumerate(folds)])
    predictions = np.array([fits[k].predict(new) for k in folds])
    n, votes = len(set(units)), 1 / np.bincount(units)[units]

    def upper(values):
        return min(v for v in values if votes[values <= v].sum() >= 0.8 * (n + 1) - 1e-9)

    result = lo.prediction_intervals(model, X, y, new, confidence_level=0.8, **options)
    assert_close(result.high, [upper(column) for column in (predictions + errors).T])
    assert_close(result.low, [-upper(column) for column in (errors - predictions).T])
    assert result.guaranteed_level == pytest.approx(0.6 - (split != "groups") * 1.6 * 3 / (n + 4))


@pytest.mark.parametrize("cv", [None, 5])
def test_coverage_of_new_groups(cv):
    rng, covered = np.random.default_rng(0), []
    for _ in range(60):
        groups = np.r_[np.arange(29).repeat(rng.integers(1, 8, 29)), np.arange(29, 129)]
        X = rng.normal(size=(129, 4))[groups] + 0.2 * rng.normal(size=(len(groups), 4))
        X, y, n = X[:, 1:], X[:, 0] + X[:, 1], len(groups) - 100
        result = lo.prediction_intervals(Ridge(), X[:n], y[:n], X[n:], groups=groups[:n], cv=cv)
        covered.append(np.mean((result.low <= y[n:]) & (y[n:] <= result.high)))
    assert 0.88 < np.mean(covered) < 0.94


def test_too_few_groups_and_splits_that_are_no_folds():
    X, y = regression(40, 2)
    result = lo.prediction_intervals(Ridge(), X, y, X[:2], groups=np.arange(40) % 5)
    assert np.isinf(result.low).all() and "9 groups, and there are 5" in result.notes[0].message
    with pytest.raises(ValueError, match=r"hold out each row once.*predictor\(\)"):
        lo.prediction_intervals(Ridge(), X, y, X[:2], cv=lo.Forward())
