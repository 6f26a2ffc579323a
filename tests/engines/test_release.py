"""Once a result is dropped, X is freed at once: no reference cycle waits for the collector."""

import gc
import weakref

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso, LogisticRegression, Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import leaveout as lo
from leaveout._data import snapshot

MODELS = [
    (Ridge(), "alpha"),
    (RidgeClassifier(), "alpha"),
    (RidgeClassifier(class_weight="balanced"), "alpha"),
    (KNeighborsClassifier(), "n_neighbors"),
    (KernelRidge(kernel="rbf"), "alpha"),
    (LogisticRegression(), "C"),
    (Lasso(0.1), "alpha"),
    (DummyClassifier(), "random_state"),
    (DecisionTreeClassifier(), "max_depth"),
]


@pytest.fixture
def no_collector(monkeypatch):
    # Small inputs are copied, which would hide a cycle.
    monkeypatch.setattr(snapshot, "_MOST_COPIED", 0)
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("shape", [(24, 3), (12, 20)], ids=["tall", "wide"])
@pytest.mark.parametrize("steps", [[], [SimpleImputer(), StandardScaler()]], ids=["bare", "steps"])
@pytest.mark.parametrize(("final", "setting"), MODELS, ids=str)
def test_x_is_freed_with_the_result(final, setting, steps, shape, no_collector):
    X, rows = np.random.default_rng(0).normal(size=shape), np.arange(shape[0])
    alive, model = weakref.ref(X), make_pipeline(*steps, final)
    grid = {f"{model.steps[-1][0]}__{setting}": [1, 2]}
    lo.loo(model, X, rows % 2).confidence_interval()
    lo.tune(model, grid, X, rows % 2, groups=rows % 3).nested()
    del X
    assert alive() is None
