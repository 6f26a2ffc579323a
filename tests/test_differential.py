"""A few random trials of each model. benchmarks/differential.py runs thousands."""

import zlib

import numpy as np
import pytest
from oracle import assert_close, fit_without, regression
from random_pipelines import MODELS, Trial, judge
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import RobustScaler

import leaveout as lo
from leaveout._engines.base import stored_pass
from leaveout._engines.constant import ConstantEngine


def trials(model, count):
    return [Trial(zlib.crc32(model.encode()) + seed, model) for seed in range(count)]


@pytest.mark.parametrize("model", MODELS)
def test_random_pipelines_match_refits(model):
    verdicts = {str(trial): judge(trial) for trial in trials(model, 8)}
    assert not {trial: verdict.fault for trial, verdict in verdicts.items() if verdict.fault}
    assert sum(verdict.compared for verdict in verdicts.values()) >= 24
    assert np.mean([verdict.refitted for verdict in verdicts.values()]) < 0.5


@pytest.mark.parametrize(("output", "fault"), [(np.nan, "fell back"), (5.0, "refits give")])
def test_a_broken_engine_is_noticed(output, fault, monkeypatch):
    def passes(self, folds, candidates):
        yield stored_pass("exact", 0, np.full((self.design.n_rows, 1), output))

    monkeypatch.setattr(ConstantEngine, "passes", passes)
    assert any(fault in str(judge(trial).fault) for trial in trials("mean", 20))


def test_a_kernel_whose_scaler_no_row_moves():
    X, y = regression(700, 2)
    X, model = 1.0 * (X.mean(axis=0) < X), make_pipeline(RobustScaler(), KernelRidge(kernel="rbf"))
    expected = fit_without(model, X, y, [0]).predict(X[:1])
    assert_close(lo.loo(model, X, y).predictions[:1], expected)


def test_a_model_that_is_refitted_is_noticed():
    (trial,) = trials("ridge", 1)
    trial.model.steps[-1] = ("ridge", Ridge(positive=True))
    assert judge(trial).fault
