"""Questions put to a result later: on part of the rows, or after pickling."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import leaveout as lo

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 4))
Y = X[:, 0] + RNG.normal(size=30)


def test_a_precomputed_kernel_is_cut_both_ways_for_part_of_the_rows():
    def answers(kernel, table):
        model = KernelRidge(kernel=kernel)
        nested = lo.tune(model, {"alpha": [0.1, 10, 30, 100]}, table, Y, rule="one_se").nested()
        return np.r_[nested.losses, lo.stability(model, table, Y).curve([10]).values.ravel()]

    assert answers("precomputed", X @ X.T) == pytest.approx(answers("linear", X))


def test_a_result_that_was_pickled_without_its_large_table_still_has_a_frame(monkeypatch):
    monkeypatch.setattr("leaveout._data.snapshot._MOST_COPIED", 0)
    result = lo.loo(Ridge(), X, Y)
    assert pickle.loads(pickle.dumps(result)).to_frame().equals(result.to_frame())


def test_a_count_of_one_is_no_edge_of_a_grid():
    steps = np.repeat([[0.0], [10.0]], 6, axis=0)
    tuned = lo.tune(DecisionTreeRegressor(), {"max_depth": [1, 2]}, steps, steps[:, 0], n_jobs=1)
    assert tuned.best_params == {"max_depth": 1}
    assert "grid_edge" not in [note.code for note in tuned.notes]


@pytest.mark.parametrize("fitted", [False, True])
def test_later_changes_to_the_model_do_not_reach_a_result(fitted):
    model = make_pipeline(StandardScaler(), Ridge(alpha=np.array([3.0])))
    expected = clone(model).fit(X, Y).predict(X)
    result = lo.loo(model.fit(-X, Y) if fitted else model, X, Y)
    model[0].with_std, model[1].alpha[0], model[1].fit_intercept = False, 100, False
    model.steps.pop(0)
    assert result.predictor().predict(X) == pytest.approx(expected)


def test_losses_that_are_found_in_runs_keep_their_rows(monkeypatch):
    monkeypatch.setattr("leaveout._losses._OUTPUTS_AT_ONCE", 8)
    targets = np.c_[Y, X[:, 1]]
    result = lo.loo(Ridge(), X, targets, n_jobs=2)
    assert result.losses == pytest.approx(((result.predictions - targets) ** 2).mean(axis=1))
