"""A result's predictor is the plain fit, and its intervals cover what they say."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from oracle import assert_close, regression
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.cross_decomposition import PLSRegression
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import RepeatedKFold
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import NuSVR

import leaveout as lo

X, y = regression(40, 3)
NEW = X[:7] + 0.3


def covered(predictor, X, y, level=0.9):
    low, high = predictor.predict_interval(X, level)
    return (low <= y) & (y <= high)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (make_pipeline(StandardScaler(), Ridge()), {}),
        (Ridge(), {"groups": np.arange(40) // 4}),
        (Ridge(), {"cv": lo.Forward()}),
        (Ridge(), {"cv": lo.Buffered(X[:, :2], 0.3)}),
        (Ridge(), {"cv": RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)}),
        (Ridge(), {"sample_weight": np.arange(40) % 3}),
        (NuSVR(), {"cv": 4}),
        (KNeighborsRegressor(), {}),
        (DummyRegressor(), {}),
        (PLSRegression(2), {}),
        (RandomForestRegressor(5, random_state=0), {}),
        (TransformedTargetRegressor(Ridge(), func=np.arcsinh, inverse_func=np.sinh), {}),
    ],
)
def test_it_is_the_fit_on_all_rows(model, options):
    predictor = pickle.loads(pickle.dumps(lo.loo(model, X, y, n_jobs=1, **options).predictor()))
    weights = {name: value for name, value in options.items() if name == "sample_weight"}
    expected = clone(model).fit(X, y, **weights).predict(NEW)
    assert_close(predictor.predict(NEW), expected)
    wide, narrow = predictor.predict_interval(NEW), predictor.predict_interval(NEW, 0.5)
    assert (np.diff([wide.low, narrow.low, expected, narrow.high, wide.high], axis=0) > 0).all()
    assert is_regressor(predictor) and np.isfinite(wide).all()


def test_tuned_and_nested_results_share_the_fit_but_not_the_errors():
    tuned = lo.tune(KNeighborsRegressor(), {"n_neighbors": range(1, 12)}, X, y)
    plain, nested = tuned.predictor(), tuned.nested().predictor()
    expected = KNeighborsRegressor(**tuned.best_params).fit(X, y).predict(NEW)
    tuned.best_estimator.fit(X, -y)
    assert_close([plain.predict(NEW), nested.predict(NEW)], [expected, expected])
    assert tuned.nested().risk != tuned.best_risk
    assert not np.allclose(plain.predict_interval(NEW), nested.predict_interval(NEW))


@pytest.mark.parametrize("model", [LogisticRegression(), RidgeClassifier()], ids=str)
def test_classifiers(model):
    frame, labels = pd.DataFrame(X, columns=list("abc")), np.where(y > y.mean(), "up", "down")
    predictor, fit = lo.loo(model, frame, labels).predictor(), clone(model).fit(frame, labels)
    assert is_classifier(predictor) and predictor.classes_.tolist() == ["down", "up"]
    assert predictor.score(frame, labels) == fit.score(frame, labels)
    assert predictor.feature_names_in_.tolist() == list("abc")
    for method in ("predict_proba", "decision_function", "predict_interval"):
        assert hasattr(predictor, method) == hasattr(fit, method)
        if hasattr(fit, method):
            assert_close(getattr(predictor, method)(frame), getattr(fit, method)(frame))


@pytest.mark.parametrize("where", ["memory", "dask", "disk"])
@pytest.mark.parametrize("indicator", [False, True])
def test_each_of_several_targets_gets_its_own_widths(where, indicator, tmp_path):
    gappy, both = np.where(X > 1.5, np.nan, X), np.c_[y, 100 * y[::-1]]
    np.save(tmp_path / "X.npy", gappy)
    rows = {"dask": da.from_array(gappy, 16), "disk": np.load(tmp_path / "X.npy", mmap_mode="r")}
    fill = SimpleImputer(add_indicator=indicator and where != "dask")
    model = make_pipeline(fill, StandardScaler(), Ridge())
    stored = pickle.dumps(lo.loo(model, rows.get(where, gappy), both).predictor())
    assert b"leaveout._" not in stored
    found = np.array(pickle.loads(stored).predict_interval(gappy))
    for j in range(2):
        alone = lo.loo(model, gappy, both[:, j]).predictor()
        assert_close(found[..., j], alone.predict_interval(gappy))


def test_what_it_refuses():
    predictor = lo.loo(Ridge(), X[:8], y[:8]).predictor()
    assert np.isinf(predictor.predict_interval(NEW)).all()
    assert np.isfinite(predictor.predict_interval(NEW, 0.8)).all()
    with pytest.raises(ValueError, match="between 0 and 1"):
        predictor.predict_interval(NEW, 90)
    with pytest.raises(TypeError, match="cannot be refitted"):
        predictor.fit(X, y)
    with pytest.raises(ValueError, match="not in memory"):
        lo.loo(KNeighborsRegressor(), da.from_array(X, 16), y).predictor()


def test_no_errors_give_no_width():
    low, high = lo.loo(DummyRegressor(), X, np.full(40, 2.0)).predictor().predict_interval(NEW)
    assert (low == 2).all() and (high == 2).all()


def test_widths_follow_the_row_and_a_positive_target_stays_positive():
    rng = np.random.default_rng(0)
    x = rng.uniform(0.1, 3, (55_000, 1))
    y = x[:, 0] * rng.exponential(size=len(x))
    predictor = lo.loo(Ridge(), x[:30_000], y[:30_000]).predictor()
    x, y = x[30_000:], y[30_000:]
    fifths = covered(predictor, x, y)[np.argsort(x[:, 0])].reshape(5, -1).mean(axis=1)
    assert abs(fifths - 0.9).max() < 0.02
    assert predictor.predict_interval(x, 0.999).low.min() == 0


@pytest.mark.parametrize("model", [DummyRegressor(), make_pipeline(OneHotEncoder(), Ridge())])
def test_rows_that_share_a_prediction(model):
    """Their held-out predictions are sorted by their errors, with the least at the full fit's."""
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=(8000, 1))
    y = x[:, 0] + rng.normal(size=8000)
    predictor = lo.loo(model, x[:2000], y[:2000]).predictor()
    assert 0.88 < covered(predictor, x[2000:], y[2000:]).mean() < 0.92


@pytest.mark.parametrize(("n_groups", "size"), [(30, 1), (12, 10)])
def test_coverage_of_small_samples_and_new_groups(n_groups, size):
    rng, shares = np.random.default_rng(0), []
    for _ in range(100):
        groups = np.r_[np.arange(n_groups).repeat(size), n_groups + np.arange(200)]
        effects, n = rng.normal(size=(n_groups + 200, 3))[groups], n_groups * size
        x = effects[:, :2] + 0.3 * rng.normal(size=(n + 200, 2))
        y = x[:, 0] + effects[:, 2] + 0.5 * rng.normal(size=n + 200)
        predictor = lo.loo(Ridge(), x[:n], y[:n], groups=groups[:n], n_jobs=1).predictor()
        shares.append(covered(predictor, x[n:], y[n:]).mean())
    assert 0.88 < np.mean(shares) < 0.94


def test_weights_choose_the_rows_that_are_covered():
    rng = np.random.default_rng(0)
    x, calm = rng.normal(size=(4000, 1)), np.arange(4000) % 2 == 0
    y = rng.normal(size=4000) * np.where(calm, 1, 10)
    result = lo.loo(Ridge(), x, y, sample_weight=np.where(calm, 1e9, 1e3))
    assert 0.89 < covered(result.predictor(), x[calm], y[calm]).mean() < 0.91
