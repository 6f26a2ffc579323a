"""scikit-learn's settings hold wherever, and whenever, the work is done."""

import dask
import dask.array as da
import joblib
import numpy as np
import pytest
from oracle import regression
from sklearn import config_context, get_config
from sklearn.dummy import DummyRegressor

import leaveout as lo
from leaveout._data.dataset import Dataset
from leaveout._threads import spread

X, y = regression(8, 2)


def setting(*_):
    return get_config()["working_memory"]


def reporter():
    class Reporter(DummyRegressor):
        def predict(self, X):
            return np.full(len(X), get_config()["working_memory"])

    return Reporter()


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_in_refits(backend):
    with config_context(working_memory=7), joblib.parallel_config(backend, n_jobs=2):
        assert (lo.loo(reporter(), X, y).predictions == 7).all()


def test_in_the_refits_that_a_result_makes_later():
    with config_context(working_memory=7):
        tuned = lo.tune(reporter(), {"strategy": ["mean", "median"]}, X, y)
    assert (tuned.nested().predictions == 7).all()


def test_in_threads_and_on_dask():
    with config_context(working_memory=7), dask.config.set(scheduler="threads"):
        assert set(spread(setting, range(6), 2)) == {7}
        blocks = Dataset.of(da.from_array(X, 4), y, classifier=False).blocks
        assert set(blocks.map(setting, 2)) == {7}
