"""Refits are shared, never repeated, counted beforehand, and announced when they are long."""

import logging
from itertools import count
from math import comb

import numpy as np
import pytest
from oracle import assert_close, classification, refit_predictions, regression
from sklearn import ensemble
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone
from sklearn.impute import KNNImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline as pipe
from sklearn.svm import NuSVC

import leaveout as lo
from leaveout import _progress

FITS = []


class Centroids(ClassifierMixin, BaseEstimator):
    """It leans on the class shares, so that the correction for them runs."""

    def __init__(self, lean=30.0):
        self.lean = lean

    def fit(self, X, y):
        FITS.append((self.lean, X.tobytes()))
        self.classes_, counts = np.unique(y, return_counts=True)
        self.means_ = np.array([X[y == label].mean(axis=0) for label in self.classes_])
        self.shares_ = counts / len(y)
        return self

    def decision_function(self, X):
        scores = self.lean * self.shares_ - ((X[:, None] - self.means_) ** 2).sum(axis=2)
        return scores[:, 1] - scores[:, 0]

    def predict(self, X):
        return self.classes_[(self.decision_function(X) > 0).astype(int)]


@pytest.fixture
def fits():
    FITS.clear()
    return FITS


def balanced(n):
    return np.random.default_rng(0).normal(size=(n, 2)), np.arange(n) % 2


@pytest.mark.parametrize("options", [{}, {"groups": np.arange(24) // 3}, {"cv": 4}], ids=str)
def test_no_fit_is_made_twice_and_the_plan_counts_them(options, fits):
    (X, y), grid = balanced(24), {"lean": [30.0, 60.0]}
    plan = lo.plan(Centroids(), X, y, param_grid=grid, n_jobs=1, **options)
    further = plan.further_refits
    tuned = lo.tune(Centroids(), grid, X, y, n_jobs=1, **options)
    assert len(fits) == plan.refits
    for name, ask in [
        ("error bar", lambda: repr(tuned)),
        ("auc", lambda: tuned.best_result.score("auc")),
        ("nested", lambda: repr(tuned.nested())),
    ]:
        before = len(fits)
        ask(), ask()
        assert len(fits) - before <= further[name]
    assert len(set(fits)) == len(fits)
    assert len(fits) > plan.refits + 2 * comb(plan.refits // 2, 2)
    before = len(fits)
    tuned.nested().score("auc")
    assert further["nested auc"] / 2 <= len(fits) - before <= further["nested auc"]
    before = len(fits)
    tuned.nested().score("auc")
    assert len(fits) == before


def test_the_counts_of_a_plan_are_reached(fits):
    X, y = balanced(30)
    plan = lo.plan(Centroids(), X, y)
    lo.loo(Centroids(), X, y, n_jobs=1).score("auc")
    assert len(fits) == plan.refits + plan.further_refits["auc"] == 30 + 15 * 15
    fits.clear()
    repr(lo.loo(Centroids(300.0), X, y, n_jobs=1))
    assert 0.9 < (len(fits) - 30) / plan.further_refits["error bar"] <= 1
    assert "up to 225 more refits" in repr(plan)
    assert "second" in dict(plan._rows())["time"]


def test_the_plan_counts_sampled_nesting(fits, monkeypatch):
    monkeypatch.setattr("leaveout._driver.nested._REFIT_SECONDS", 1.0)
    (X, y), grid = balanced(40), {"lean": [0.0, 0.1]}
    tuned = lo.tune(Centroids(), grid, X, y, n_jobs=1)
    fits.clear()
    tuned.nested(max_folds=16)
    most = lo.plan(Centroids(), X, y, param_grid=grid).further_refits["nested"]
    assert len(fits) <= most == 2 * (16 * 39 - 120) + 24 + 40


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (ensemble.GradientBoostingClassifier(subsample=0.7), "n_estimators"),
        (ensemble.GradientBoostingRegressor(n_iter_no_change=1), "n_estimators"),
        (ensemble.HistGradientBoostingClassifier(min_samples_leaf=2), "max_iter"),
        (ensemble.AdaBoostClassifier(), "n_estimators"),
        (ensemble.AdaBoostRegressor(), "n_estimators"),
        (pipe(KNNImputer(), ensemble.ExtraTreesRegressor()), "extratreesregressor__n_estimators"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_grid_over_the_size_of_an_ensemble_costs_one_fit(model, name, monkeypatch):
    labelled = hasattr(model, "predict_proba")
    X, y = classification(30, 3) if labelled else regression(30, 3)
    options = {"cv": 3, "n_jobs": 1, "loss": "brier" if labelled else None}
    plain = lo.tune(model, {name: [2, 6, 1]}, X, y, method="refit", **options)
    kind, calls = type(model[-1] if "__" in name else model), count()
    fit = kind.fit
    monkeypatch.setattr(kind, "fit", lambda *given: (next(calls), fit(*given))[1])
    shared = lo.tune(model, {name: [2, 6, 1]}, X, y, **options)
    assert_close(shared.risks, plain.risks)
    assert next(calls) == 3 == lo.plan(model, X, y, param_grid={name: [2, 6, 1]}, cv=3).refits
    shared.nested()
    assert next(calls) == 3 + 1 + 3


def test_the_plan_counts_shared_steps_once():
    X, y = regression(12, 3)
    grid = {"ridge__alpha": [1, 2, 3], "knnimputer__n_neighbors": [1, 2]}
    assert lo.plan(pipe(KNNImputer(), Ridge()), X, y, param_grid=grid).refits == 2 * 12
    model = pipe(KNNImputer(), Ridge(positive=True))
    assert lo.plan(model, X, y, param_grid=grid).refits == 6 * 12


class StandIn(RegressorMixin, BaseEstimator):
    """LightGBM's settings, on a model that predicts its number of rounds."""

    __module__ = "lightgbm.sklearn"

    def __init__(self, n_estimators=9, n_jobs=None, verbose=None, random_state=None, boost=None):
        self.n_estimators, self.n_jobs, self.verbose = n_estimators, n_jobs, verbose
        self.random_state, self.boost = random_state, boost

    def fit(self, X, y):
        FITS.append(self.get_params())
        return self

    def predict(self, X, num_iteration=None):
        return np.full(len(X), num_iteration or self.n_estimators)


@pytest.mark.parametrize(("boost", "each"), [(None, 1), ("dart", 2)])
def test_a_booster_is_quiet_on_one_thread_with_its_own_seed(boost, each, fits):
    X, y = regression(6, 2)
    tuned = lo.tune(StandIn(boost=boost), {"n_estimators": [1, 5]}, X, y, n_jobs=1)
    assert_close(tuned.risks, [np.mean((y - 1) ** 2), np.mean((y - 5) ** 2)])
    assert len(fits) == 6 * each
    assert {(f["n_jobs"], f["verbose"], f["random_state"]) for f in fits} == {(1, -1, None)}
    assert tuned.best_estimator.n_jobs is None


@pytest.mark.parametrize(
    ("package", "name", "settings", "rounds"),
    [
        ("xgboost", "XGBClassifier", {"subsample": 0.8}, "n_estimators"),
        ("lightgbm", "LGBMClassifier", {"min_child_samples": 2}, "n_estimators"),
        ("catboost", "CatBoostClassifier", {"learning_rate": 0.2, "depth": 2}, "iterations"),
    ],
)
def test_real_boosters(package, name, settings, rounds, tmp_path, monkeypatch, capfd):
    model = getattr(pytest.importorskip(package), name)(**settings)
    monkeypatch.chdir(tmp_path)
    (X, y), grid = classification(40, 3), {rounds: [2, 7]}
    shared, plain = (
        lo.tune(model, grid, X, y, cv=3, loss="brier", method=method, n_jobs=1).risks
        for method in ("auto", "refit")
    )
    assert_close(shared, plain)
    assert lo.plan(model, X, y, param_grid=grid, cv=3).refits == 3
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())


def test_a_sampler_is_refitted_in_each_fold_and_spares_the_held_out_rows():
    pytest.importorskip("imblearn")
    from imblearn.over_sampling import SMOTE
    from imblearn.pipeline import make_pipeline

    X, y = regression(20, 3)[0], np.arange(20) % 4 == 0
    model = make_pipeline(SMOTE(k_neighbors=2, random_state=1), LogisticRegression())
    expected = refit_predictions(clone(model), X, y, method="predict_proba")
    assert_close(lo.loo(model, X, y, n_jobs=1).probabilities, expected)
    with pytest.raises(ValueError, match="A sampler changes the rows"):
        lo.loo(model, X, y, sample_weight=np.ones(20))


@pytest.mark.parametrize(("step", "said"), [(0.5, 0), (6, 1)])
def test_long_work_is_announced_at_once(step, said, monkeypatch, caplog, fits):
    class Clock:
        monotonic = staticmethod(lambda: step * len(fits))

    heard = []
    caplog.set_level(logging.WARNING, "leaveout")
    caplog.handler.addFilter(lambda record: heard.append(len(fits)) or True)
    monkeypatch.setattr(_progress, "time", Clock)
    lo.loo(Centroids(), *balanced(40), n_jobs=1)
    words = (
        "Refitting the model will take about 4 minutes. With cv=10 it would take about 60 seconds."
    )
    assert caplog.messages == [f"leaveout: {words}"] * said
    assert heard == [3] * said


def test_a_count_and_an_equal_share_do_not_share_a_fit():
    X, y = regression(24, 4)
    model = ensemble.GradientBoostingRegressor(random_state=0)
    grid = {"n_estimators": [2, 4], "max_features": [1, 1.0]}
    shared, plain = (lo.tune(model, grid, X, y, cv=3, method=m) for m in ("auto", "refit"))
    assert_close(shared.risks, plain.risks)


def test_scores_of_pairs_are_not_taken_for_those_of_classes():
    X, y = classification(24, 3, classes=3)
    outputs = lo.loo(NuSVC(decision_function_shape="ovo"), X, y, cv=3)._run.outputs
    assert outputs[:, :3].argmax(axis=1).tolist() == outputs[:, 3].tolist()
