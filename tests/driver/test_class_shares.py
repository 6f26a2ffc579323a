"""Leaving out a row changes the class shares, which must not give its label away."""

import pickle

import numpy as np
import pytest
from oracle import classification, refit_predictions
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.model_selection import KFold, ShuffleSplit
from sklearn.svm import SVC

import leaveout as lo
from leaveout._driver.evaluation import evaluate
from leaveout._driver.shares import _Rebalancer
from leaveout._driver.study import Study


def noise(counts, seed=0):
    y = np.repeat(np.arange(len(counts)), counts)
    return np.random.default_rng(seed).normal(size=(len(y), 4)), y


@pytest.mark.parametrize(
    ("counts", "options"),
    [
        ((30, 30), {}),
        ((5, 5), {}),
        ((20, 20, 20), {}),
        ((6,) * 10, {}),
        ((45, 45), {"groups": np.arange(90) // 3}),
        ((30, 30), {"cv": KFold(10, shuffle=True, random_state=0)}),
        ((30, 30), {"method": "refit"}),
    ],
)
def test_the_baseline_of_equal_classes_is_corrected_to_chance(counts, options):
    result = lo.loo(DummyClassifier(), *noise(counts), **options)
    chance = 1 - 1 / len(counts)
    low, high = result.confidence_interval()
    assert result.risk == result.losses.mean() > chance + 0.09
    assert result.corrected_risk == pytest.approx(chance)
    assert low < chance < high
    assert f"corrected     {chance:.4g}" in repr(result)


def test_the_log_loss_of_the_baseline_is_corrected_too():
    result = lo.loo(DummyClassifier(), *noise((30, 30)), loss="log")
    assert result.risk == pytest.approx(np.log(59 / 29))
    assert result.corrected_risk == pytest.approx(np.log(2))


def test_held_out_predictions_stay_those_of_refits():
    X, y = noise((15, 15))
    model = LogisticRegression(C=1e-3, tol=1e-10)
    result = lo.loo(model, X, y)
    assert result.corrected_risk < 0.75 < result.risk
    np.testing.assert_array_equal(result.predictions, refit_predictions(model, X, y))


@pytest.mark.parametrize("counts", [(6000, 6000), (3000, 3000, 3000)])
def test_a_large_table_is_corrected_from_a_sample_and_pickles(counts):
    result = lo.loo(LogisticRegression(C=1e-9), *noise(counts))
    result = pickle.loads(pickle.dumps(result))
    low, high = result.confidence_interval()
    assert low < 1 - 1 / len(counts) < high < 0.9 < result.risk


def test_a_nested_result_is_corrected():
    nested = lo.tune(LogisticRegression(), {"C": [1e-4, 1e-5]}, *noise((20, 20))).nested()
    assert nested.risk == 1
    assert nested.confidence_interval().low < 0.5
    assert abs(nested.corrected_risk - 0.5) < 0.2


@pytest.mark.parametrize("counts", [(14, 27), (16, 15), (10, 33)])
def test_the_interval_holds_for_a_model_that_jumps_with_the_counts(counts):
    model = SVC(kernel="linear", C=1e-7, class_weight="balanced")
    for seed in range(2):
        X, y = noise(counts, seed)
        new, truth = noise(np.multiply(counts, 100), 99)
        low, high = lo.loo(model, X, y, n_jobs=1).confidence_interval()
        assert low <= np.mean(model.fit(X, y).predict(new) != truth) <= high


def test_noise_seldom_differs_from_the_baseline():
    claims = 0
    for seed in range(40):
        X, y = noise((30, 30), seed)
        results = {"a": lo.loo(LogisticRegression(), X, y), "b": lo.loo(DummyClassifier(), X, y)}
        gap = lo.compare(results).difference("a", "b")
        assert gap.estimate == pytest.approx(results["a"].corrected_risk - 0.5)
        claims += gap.distinguishable
    assert claims <= 3


@pytest.mark.parametrize("counts", [(40, 40), (41, 40)])
def test_a_real_model_is_told_from_the_baseline(counts):
    X, y = noise(counts)
    X[:, 0] += 3 * y
    results = {"a": lo.loo(LogisticRegression(), X, y), "b": lo.loo(DummyClassifier(), X, y)}
    assert lo.compare(results).difference("a", "b").pvalue < 1e-3


def test_a_clear_signal_needs_no_second_figure():
    result = lo.loo(LogisticRegression(), *classification(400, 3))
    assert result.corrected_risk == result.risk
    assert "corrected" not in repr(result)


@pytest.mark.parametrize(
    "options",
    [{}, {"groups": np.arange(90) % 31}, {"cv": ShuffleSplit(8, test_size=9, random_state=0)}],
)
def test_all_rebalanced_fits_see_the_same_class_counts(options):
    X, y = noise((40, 30, 20))
    study = Study.of(DummyClassifier(), X, y, **options)
    every = np.arange(len(study.data.splits))
    further = _Rebalancer(study, evaluate(study, 0), 0.1)._further_rows(every)
    removed = study.data.splits.removed_by(every).beside(further)
    assert all(len(set(rows)) == len(rows) for rows in removed)
    assert len({tuple(np.bincount(y[rows])) for rows in removed}) == 1


def test_one_huge_group_does_not_strip_the_other_fits():
    X, y = noise((100, 100))
    groups = np.where(np.arange(200) < 80, 0, 1 + np.arange(200) % 6)
    study = Study.of(DummyClassifier(), X, y, groups=groups)
    further = _Rebalancer(study, evaluate(study, 0), 0.1)._further_rows(np.arange(7))
    assert further.sizes.max() <= 25


def test_a_sample_of_the_splits_grows_only_while_it_is_too_rough(monkeypatch):
    sizes, exact = [], _Rebalancer._exact_changes

    def counting(self, chosen):
        sizes.append(len(np.unique(chosen)))
        return exact(self, chosen)

    monkeypatch.setattr(_Rebalancer, "_exact_changes", counting)
    monkeypatch.setattr(_Rebalancer, "_pilot_finds_shift", lambda *_: True)
    monkeypatch.setattr("leaveout._driver.shares._DRAW_SECONDS", 0)
    y = np.arange(3000) % 2
    X = np.random.default_rng(0).normal(size=(3000, 2)) + y[:, None]
    signal = lo.loo(RidgeClassifier(), X, y)
    assert signal.corrected_risk == signal.risk
    assert sizes == [400]
    assert lo.loo(DummyClassifier(), X, y).corrected_risk == pytest.approx(0.5)
    assert sizes[1:] == [400, 3000]
