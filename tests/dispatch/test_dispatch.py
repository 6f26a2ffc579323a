"""Dispatch fails closed: what is not understood is refitted, and never leaks."""

from importlib import import_module
from inspect import signature

import numpy as np
import pytest
from oracle import assert_close, classification, mixed_table, refit_predictions, regression
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.cross_decomposition import PLSRegression
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegressionCV, MultiTaskLasso, Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    Binarizer,
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    StandardScaler,
)
from sklearn.svm import NuSVC, NuSVR

import leaveout as lo
from leaveout._dispatch import models, pipeline, steps

READERS = [pipeline.PIPELINE, pipeline.COLUMN_TRANSFORMER]
for package in (models, steps):
    for module in package.ADAPTERS:
        READERS += import_module(f"{package.__name__}.{module}").READERS


class ShiftedRidge(Ridge):
    def predict(self, X):
        return super().predict(X) + 1


@pytest.mark.parametrize("reader", READERS, ids=lambda reader: reader.estimator.__name__)
def test_every_parameter_is_classed(reader):
    """This fails when scikit-learn adds a parameter, which must then be understood."""
    assert set(signature(reader.estimator).parameters) <= {
        *reader.used,
        *reader.harmless,
        *reader.restricted,
    }


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (ShiftedRidge(), "ShiftedRidge"),
        (Ridge(positive=True), "positive=True"),
        (
            make_pipeline(FunctionTransformer(lambda X: X - X.mean(0)), Ridge()),
            "FunctionTransformer",
        ),
        (make_pipeline(StandardScaler(), Binarizer(), Ridge()), "after a scaler"),
        (make_pipeline(MinMaxScaler(clip=True), Ridge()), "clip=True"),
        (
            make_pipeline(
                ColumnTransformer([("v", "passthrough", lambda X: X.std(0) > 1)]), Ridge()
            ),
            "selects",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_understood_is_refitted(model, reason):
    X, y = regression(15, 4)
    planned, result = lo.plan(model, X, y), lo.loo(model, X, y)
    assert (planned.method, planned.refits, result.method) == ("refit", 15, "refit")
    assert reason in planned.reason
    assert reason in next(note.message for note in result.notes if note.code == "refit")
    assert planned.seconds > 0
    assert_close(result.predictions, refit_predictions(model, X, y))


def test_subclasses_and_optimised_kernels_are_not_matched():
    X, y = regression(15, 4, targets=2)
    assert lo.plan(MultiTaskLasso(), X, y).engine == "refit"
    assert lo.plan(LogisticRegressionCV(refit=False), *classification(15, 4)).engine == "refit"
    assert "optimizer=None" in lo.plan(GaussianProcessRegressor(), X, y).reason


def test_an_unknown_parameter_means_refits(monkeypatch):
    known = Ridge.get_params
    model = Ridge()
    monkeypatch.setattr(Ridge, "__sklearn_clone__", lambda self: self, raising=False)
    monkeypatch.setattr(Ridge, "get_params", lambda self, deep=True: known(self) | {"novel": 1})
    assert "novel" in lo.plan(model, *regression(15, 4)).reason


def test_feature_selection_shows_no_skill_on_noise():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 2000)), rng.normal(size=60)
    select = SelectKBest(f_regression, k=10)
    assert lo.loo(make_pipeline(select, Ridge()), X, y).score("r2") < 0.05
    assert lo.loo(Ridge(), select.fit_transform(X, y), y).score("r2") > 0.3


def test_a_precomputed_kernel_is_cut_on_both_axes():
    X, y = regression(20, 3)
    kernel, weight = rbf_kernel(X, gamma=0.1), np.arange(1.0, 21)
    for kind in (KernelRidge, NuSVR):
        given = lo.loo(kind(kernel="precomputed"), kernel, y, sample_weight=weight)
        expected = refit_predictions(kind(kernel="rbf", gamma=0.1), X, y, weight)
        assert_close(given.predictions, expected, 1e-7)


def test_refits_take_text_and_a_class_seen_once():
    texts = ["red apple", "green apple", "red car", "fast car", "blue car", "apple pie", "dog"]
    labels = ["fruit", "fruit", "auto", "auto", "auto", "fruit", "pet"]
    result = lo.loo(make_pipeline(CountVectorizer(), MultinomialNB()), texts, labels)
    assert result.classes.tolist() == ["auto", "fruit", "pet"]
    assert result.probabilities[-1, -1] == 0
    assert result.predictions[1] == "fruit"


def test_refits_keep_the_model_s_own_decision():
    X, y = classification(30, 3, classes=3)
    for model in (NuSVC(), GaussianNB()):
        assert np.array_equal(lo.loo(model, X, y).predictions, refit_predictions(model, X, y))


def test_text_imputation_and_pandas_output():
    X, y = mixed_table(25)
    X.iloc[[2, 9], 4] = np.nan
    words = make_pipeline(
        SimpleImputer(strategy="most_frequent"),
        OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    columns = ColumnTransformer([("w", words, ["colour", "size"])], remainder=StandardScaler())
    model = make_pipeline(columns, Ridge())
    with config_context(transform_output="pandas"):
        result = lo.loo(model, X, y, method="exact")
    assert_close(result.predictions, refit_predictions(model, X, y))


def test_polars_frames():
    import polars as pl

    X, y = mixed_table(25)
    columns = ColumnTransformer(
        [("w", OneHotEncoder(handle_unknown="ignore"), ["colour", "size"])],
        remainder=StandardScaler(),
    )
    for model in (make_pipeline(columns, Ridge()), make_pipeline(columns, NuSVR())):
        result = lo.loo(model, pl.from_pandas(X), pl.Series(y))
        assert_close(result.predictions, refit_predictions(model, X, y))


def test_text_goes_to_refits_even_ahead_of_ridge():
    texts = ["red apple", "green apple", "red car", "fast car", "blue car", "apple pie"]
    model, y = make_pipeline(CountVectorizer(), Ridge()), np.arange(6.0)
    assert_close(lo.loo(model, texts, y).predictions, refit_predictions(model, np.array(texts), y))


def test_steps_that_work_in_place_never_touch_the_input():
    X, y = regression(11_000, 100)
    before = X.copy()
    model = make_pipeline(StandardScaler(copy=False), Ridge(copy_X=False))
    lo.tune(model, {"ridge__alpha": [1, 2]}, X, y)
    lo.loo(model, X, y, cv=3, method="refit")
    lo.prediction_intervals(model, X[:12], y[:12], X[12:20], method="refit")
    assert np.array_equal(X, before)


def test_steps_that_look_idle_are_not_skipped():
    X, y = regression(20, 3)
    X[[2, 5], 0] = -999
    second = SimpleImputer(missing_values=-999, strategy="constant", fill_value=0)
    model = make_pipeline(SimpleImputer(), second, Ridge())
    assert_close(lo.loo(model, X, y).predictions, refit_predictions(model, X, y))

    levels = np.array(list("aabbaabbaabbaabbaabc"))[:, None]
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    model = make_pipeline(encoder, MinMaxScaler((-1, 1)), Ridge(fit_intercept=False))
    assert_close(lo.loo(model, levels, y).predictions, refit_predictions(model, levels, y))


@pytest.mark.parametrize(
    "scaler", [StandardScaler(), StandardScaler(with_std=False), MinMaxScaler()]
)
def test_a_huge_outlier_leaves_no_trace_in_its_own_fold(scaler):
    X, y = regression(30, 3)
    X[4, 2], X[[7, 9], 2] = 1e15, np.nan
    model = make_pipeline(SimpleImputer(), scaler, Ridge())
    expected = clone(model).fit(np.delete(X, 4, 0), np.delete(y, 4)).predict(X[[4]])
    assert_close(lo.loo(model, X, y).predictions[[4]], expected)


def test_weights_reach_a_model_inside_another():
    (X, y), weight = regression(15, 3), np.arange(1.0, 16)
    inner = make_pipeline(StandardScaler(), Ridge())
    wrapped = lo.loo(TransformedTargetRegressor(inner), X, y, sample_weight=weight)
    assert_close(wrapped.predictions, refit_predictions(inner, X, y, weight))
    with pytest.raises(ValueError, match="PLSRegression takes no sample_weight"):
        lo.loo(PLSRegression(), X, y, sample_weight=weight)
