"""The lasso engine against scikit-learn's converged refits."""

import tracemalloc

import numpy as np
import pytest
from approximations import Case, check_limits, check_sets
from scipy.sparse import csr_array
from sklearn.linear_model import ElasticNet, Lasso

from leaveout._data.row_sets import RowSets

CONVERGED = {"tol": 1e-13, "max_iter": 300_000}


def sample(n=80, d=12, seed=0, gaps=False, targets=1):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d)) + 0.7 * rng.normal(size=(n, 1))
    y = X[:, :4] @ rng.normal(size=(4, targets)) + rng.normal(size=(n, targets)) + 2
    X = X * np.geomspace(0.5, 2, d) + 0.5
    if gaps:
        X[:, 2:5][rng.random((n, 3)) < 0.15] = np.nan
    return X, y


MODELS = {
    "lasso": Lasso(0.02, **CONVERGED),
    "all zero": Lasso(100, **CONVERGED),
    "no intercept": Lasso(0.05, fit_intercept=False, **CONVERGED),
    "positive": Lasso(0.01, positive=True, **CONVERGED),
    "elastic net": ElasticNet(0.05, l1_ratio=0.4, **CONVERGED),
    "only ridge": ElasticNet(0.5, l1_ratio=0, fit_intercept=False, tol=1e-13, max_iter=3000),
}


@pytest.mark.parametrize(
    "steps", [None, (None, "standard"), ("mean", "standard"), ("median", "range")]
)
@pytest.mark.parametrize("name", MODELS)
def test_equals_refits_and_limits_hold(name, steps):
    X, y = sample(gaps=bool(steps and steps[0]), targets=1 if steps else 2)
    weight = (
        np.random.default_rng(1).integers(0, 4, len(y)) * 1.5
        if steps != ("median", "range")
        else None
    )
    case = Case(MODELS[name], X, y, weight, steps)
    check_sets(case)
    check_limits(case)
    assert not case.engine.notes


@pytest.mark.parametrize("steps", [None, ("mean", "standard")])
@pytest.mark.parametrize(
    ("d", "alpha", "ratio"), [(28, 3e-3, 1), (60, 5e-3, 1), (500, 0.2, 1), (500, 0.2, 0.3)]
)
def test_an_active_set_near_the_number_of_rows(d, alpha, ratio, steps):
    X, y = sample(n=30, d=d, gaps=steps is not None)
    case = Case(ElasticNet(alpha, l1_ratio=ratio, **CONVERGED), X, y, steps=steps)
    check_sets(case)
    check_limits(case)
    assert not case.engine.notes


def test_duplicate_and_constant_columns_and_a_level_of_one_row():
    X, y = sample()
    y[3] += 20
    X = np.column_stack(
        [X, X[:, :3], -X[:, 1], np.full(80, 0.1), np.eye(3)[np.arange(80) % 3], np.arange(80) == 3]
    )
    case = Case(MODELS["lasso"], X, y)
    check_sets(case)
    np.testing.assert_allclose(check_limits(case)[3], case.refit([3], [3])[0], atol=1e-6)


def test_a_wild_outlier_and_an_offset():
    X, y = sample()
    expected = Case(MODELS["lasso"], X, y).refit([7], np.arange(5))
    X[7, 0] = 1e9
    case = Case(MODELS["lasso"], X + 1e6, y)
    found = case.engine.without(RowSets.singles(np.array([7])), 0).predict(case.X[:5])[0]
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_path_in_any_order_equals_each_alpha_alone():
    X, y = sample(n=60, d=40)
    alphas = [0.01, 1.0, 0.1, 0.001, 0.1]
    case = Case(Lasso(), X, y, values=alphas)
    passes = list(case.engine.passes(None, range(5)))
    assert sorted(one.candidates[0] for one in passes) == list(range(5))
    for one in passes:
        alone = Case(Lasso(alphas[one.candidates[0]]), X, y).converged()
        np.testing.assert_allclose(one.on(case.whole).outputs[0], alone, atol=1e-8)


@pytest.mark.parametrize(("degree", "codes"), [(6, []), (10, ["not_converged"])])
def test_features_too_collinear_to_solve_get_a_note(degree, codes):
    x = np.random.default_rng(0).uniform(1, 10, 200)
    case = Case(Lasso(1e-13), x[:, None] ** np.arange(1, degree + 1), np.sin(x))
    case.quick()
    assert [note.code for note in case.engine.notes] == codes


def test_sparse_equals_dense():
    X, y = sample()
    X[X < 1] = 0
    dense, sparse = (check_limits(Case(MODELS["lasso"], form, y)) for form in (X, csr_array(X)))
    np.testing.assert_allclose(sparse, dense, atol=1e-9)


def test_pairs_follow_refits_and_give_way_near_saturation():
    assert Case(Lasso(0.1), *sample(n=300)).pairs_error() < 0.25
    assert Case(Lasso(1e-3), *sample(n=30, d=60)).engine.pairs(np.arange(3), 0) is None


def test_threads_change_nothing():
    X, y = sample(n=3000, d=100)
    one, two = (Case(ElasticNet(0.01), X, y, threads=threads).quick() for threads in (1, 2))
    np.testing.assert_array_equal(one.outputs, two.outputs)
    np.testing.assert_array_equal(one.low, two.low)


def test_gaps_in_thousands_of_columns_take_little_memory():
    X, y = sample(n=30, d=1500)
    X[np.random.default_rng(0).random(X.shape) < 0.05] = np.nan
    case = Case(Lasso(0.3, **CONVERGED), X, y, steps=("mean", "standard"))
    case.engine.fit(0)
    tracemalloc.start()
    found = case.converged()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3e7
    np.testing.assert_allclose(found[3], case.refit([3], [3])[0], atol=1e-7)
