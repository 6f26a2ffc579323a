"""The logistic and Poisson engine against scikit-learn's converged refits."""

import numpy as np
import pytest
from approximations import Case, check_limits, check_sets
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression, PoissonRegressor

from leaveout._data.row_sets import RowSets


def logistic(**params):
    return LogisticRegression(
        **{"solver": "newton-cholesky", "tol": 1e-12, "max_iter": 500} | params
    )


def poisson(**params):
    return PoissonRegressor(solver="newton-cholesky", tol=1e-12, **params)


def sample(kind, n=90, d=4, seed=0, gaps=False):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, d))
    scores = X @ rng.normal(size=(d, 4)) / np.sqrt(d)
    if kind == "counts":
        y = rng.poisson(np.exp(0.5 + scores[:, 0] / 2)).astype(float)
    else:
        y = np.argmax((scores + rng.gumbel(size=(n, 4)))[:, :kind], axis=1)
    X = X * np.geomspace(0.3, 3, d) + 1
    if gaps:
        X[:, :2][rng.random((n, 2)) < 0.15] = np.nan
    return X, y


MODELS = {
    "binary": (2, logistic()),
    "no intercept": (2, logistic(C=0.1, fit_intercept=False)),
    "no penalty": (2, logistic(C=np.inf)),
    "balanced": (2, logistic(class_weight="balanced")),
    "liblinear": (2, logistic(solver="liblinear", intercept_scaling=0.5, class_weight="balanced")),
    "multinomial": (3, logistic(C=0.5)),
    "multinomial, balanced": (4, logistic(class_weight="balanced", fit_intercept=False)),
    "multinomial, no penalty": (3, logistic(C=np.inf)),
    "poisson": ("counts", poisson(alpha=0.3)),
    "poisson, no penalty": ("counts", poisson(alpha=0, fit_intercept=False)),
}


@pytest.mark.parametrize("steps", [None, ("mean", "standard"), ("median", "range")])
@pytest.mark.parametrize("name", MODELS)
def test_equals_refits_and_limits_hold(name, steps):
    kind, model = MODELS[name]
    X, y = sample(kind, gaps=steps is not None)
    weight = (
        np.random.default_rng(1).integers(0, 4, len(y)) * 1.5
        if steps != ("median", "range")
        else None
    )
    case = Case(model, X, y, weight, steps)
    check_sets(case, atol=2e-6)
    check_limits(case)
    assert not case.engine.notes


@pytest.mark.parametrize("steps", [None, ("mean", "standard")])
@pytest.mark.parametrize("kind", [2, 3, "counts"])
def test_more_features_than_rows(kind, steps):
    X, y = sample(kind, n=30, d=70, gaps=steps is not None)
    case = Case(poisson() if kind == "counts" else logistic(C=0.1), X, y, steps=steps)
    check_sets(case)
    check_limits(case)


@pytest.mark.parametrize("steps", [None, (None, "standard")])
@pytest.mark.parametrize("C", [100, 10_000])
def test_nearly_separable(C, steps):
    X, y = load_breast_cancer(return_X_y=True)
    case = Case(logistic(C=C), X, y, steps=steps)
    truth = check_limits(case)
    worst = np.argsort(truth[np.arange(len(y)), y])[[0, 1, 2, 10, 20, 40]]
    for row in worst:
        np.testing.assert_allclose(truth[row], case.refit([row], [row])[0], rtol=1e-4, atol=1e-12)
    assert not case.engine.notes


@pytest.mark.parametrize("kind", [2, 3, "counts"])
def test_limits_hold_in_many_dimensions_with_rare_levels(kind):
    X, y = sample(kind, n=700, d=25)
    levels = np.random.default_rng(2).choice(4, len(y), p=[0.96, 0.01, 0.01, 0.02])
    X = np.column_stack([X, np.eye(4)[levels]])
    check_limits(Case(poisson(alpha=1e-3) if kind == "counts" else logistic(), X, y), share=0.995)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_rare_class(class_weight):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(300, 8))
    y = (np.argsort(np.argsort(X[:, 0] + rng.normal(size=300))) >= 282).astype(int)
    case = Case(logistic(C=10, class_weight=class_weight), X, y)
    check_sets(case)
    check_limits(case)


def test_collinear_dummies_without_a_penalty():
    X, y = sample(2, n=150)
    dummies = np.eye(3)[np.arange(150) % 3]
    case = Case(logistic(C=np.inf), np.column_stack([X, dummies, X[:, 0]]), y)
    independent = Case(logistic(C=np.inf), np.column_stack([X, dummies[:, 1:]]), y)
    truth = check_limits(case)
    for row in range(5):
        np.testing.assert_allclose(truth[row], independent.refit([row], [row])[0], atol=1e-7)
    assert not case.engine.notes


def test_offsets_and_ill_conditioning_change_nothing_without_a_penalty():
    rng = np.random.default_rng(4)
    x = rng.integers(1, 1025, 200) / 1024
    y = (rng.random(200) < expit(np.sin(6 * x))).astype(int)
    powers = (100 * x[:, None] + 100) ** np.arange(1, 7)
    expected = check_limits(
        Case(logistic(C=np.inf), np.linalg.qr(np.vander(x - 0.5, 7, True))[0][:, 1:], y)
    )
    np.testing.assert_allclose(
        check_limits(Case(logistic(C=np.inf), powers, y)), expected, atol=1e-6
    )
    plain, moved = (check_limits(Case(logistic(), x[:, None] + c, y)) for c in (0, 1e8))
    np.testing.assert_allclose(moved, plain, atol=1e-8)


@pytest.mark.parametrize("steps", [None, (None, "standard")])
def test_a_wild_outlier_is_solved_or_handed_back(steps):
    X, y = sample(2)
    X[7, 0] = 1e8
    case = Case(logistic(), X, y, steps=steps)
    found = case.engine.without(RowSets.singles(np.array([7])), 0).predict(X[:5])[0]
    if steps is None:
        np.testing.assert_allclose(found, case.refit([7], np.arange(5)), atol=1e-6)
    else:
        assert np.isnan(found).all()


@pytest.mark.parametrize("d", [4, 200])
def test_sparse_equals_dense(d):
    X, y = sample(3, d=d)
    X[X < 1] = 0
    dense, sparse = (check_limits(Case(logistic(), form, y)) for form in (X, csr_array(X)))
    np.testing.assert_allclose(sparse, dense, atol=1e-8)


def test_wide_features_of_very_different_sizes():
    X, y = sample(2, n=30, d=70)
    X[:, 0] *= 1e6
    case = Case(logistic(), X, y)
    assert not case.engine.works_in_row_span
    check_sets(case)


def separable(how):
    X, y = sample(2, n=120, d=2)
    if how == "quasi":
        return np.column_stack([X, (y == 1) & (np.arange(120) < 12)]), y
    y = (X[:, 0] > 1).astype(int)
    if how == "in a fold":
        y[np.argmin(X[:, 0])] = 1
    return X, y


@pytest.mark.parametrize("C", [np.inf, 1e20])
@pytest.mark.parametrize("how", ["complete", "quasi", "in a fold"])
def test_separable_classes_get_a_note(how, C):
    case = Case(logistic(C=C), *separable(how))
    assert np.isfinite(case.quick().outputs).all()
    assert [note.code for note in case.engine.notes] == ["separable"]


def test_quasi_separation_leaves_the_other_rows_as_without_the_separated_ones():
    X, y = separable("quasi")
    rest = X[:, -1] == 0
    found = check_limits(Case(logistic(C=np.inf), X, y))
    expected = check_limits(Case(logistic(C=np.inf), X[rest, :-1], y[rest]))
    np.testing.assert_allclose(found[rest], expected, atol=1e-6)


def test_a_level_with_only_zero_counts_gets_a_note():
    X, y = sample("counts")
    case = Case(poisson(alpha=0), np.column_stack([X, (y == 0) & (np.arange(90) < 30)]), y)
    case.quick()
    assert [note.code for note in case.engine.notes] == ["separable"]


def test_a_level_that_a_fold_loses_gets_a_note_without_a_penalty():
    X, y = sample("counts")
    row = int(np.argmax(y))
    case = Case(poisson(alpha=0), np.column_stack([X, np.arange(90) == row]), y)
    expected = Case(poisson(alpha=0), X, y).refit([row], [row])[0]
    np.testing.assert_allclose(case.quick().outputs[0, row], expected, rtol=1e-7)
    assert [note.code for note in case.engine.notes] == ["undetermined"]


def test_running_out_of_steps_gets_a_note(monkeypatch):
    monkeypatch.setattr("leaveout._engines.glm.newton._MOST_NEWTON_STEPS", 2)
    case = Case(logistic(), *sample(2))
    case.quick()
    assert [note.code for note in case.engine.notes] == ["not_converged"]


def test_a_fold_that_loses_a_class_is_handed_back_and_fitted_afresh():
    X, y = sample(2)
    y = 2 * y
    y[5] = 1
    case = Case(logistic(), X, y)
    assert np.flatnonzero(np.isnan(case.quick().outputs[0]).any(axis=1)).tolist() == [5]
    fresh = Case(logistic(), np.delete(X, 5, axis=0), np.delete(y, 5))
    found = fresh.engine.without(RowSets.nothing(), 0).predict(X[:6])[0]
    np.testing.assert_allclose(found[:, [0, 2]], case.refit([5], np.arange(6)), atol=1e-8)
    assert not found[:, 1].any()


def test_a_class_of_no_weight_stays_in_the_softmax():
    X, y = sample(3)
    case = Case(logistic(solver="lbfgs"), X, y, weight=1.0 * (y != 1))
    check_sets(case, atol=1e-5)
    assert np.isnan(case.engine.without(RowSets.of([np.flatnonzero(y == 1)]), 0).held_out()).all()


def test_one_class_is_an_error():
    X, y = sample(2)
    with pytest.raises(ValueError, match="needs two classes"):
        Case(logistic(), X, y, weight=1.0 * y).quick()


def test_a_negative_count_is_an_error():
    X, y = sample("counts")
    y[17] = -2
    with pytest.raises(ValueError, match="y is -2 at row 17"):
        Case(poisson(), X, y).quick()


@pytest.mark.parametrize("steps", [None, ("mean", "standard")])
@pytest.mark.parametrize("name", MODELS)
def test_pairs_follow_refits(name, steps):
    kind, model = MODELS[name]
    X, y = sample(kind, n=200, gaps=steps is not None)
    assert Case(model, X, y, steps=steps).pairs_error() < 0.1


def test_pairs_keep_the_inner_deviance_of_nearly_separable_classes():
    X, y = load_breast_cancer(return_X_y=True)
    case = Case(logistic(C=100), X[::4], y[::4], steps=(None, "standard"))
    rows, y = np.arange(case.n_rows), y[::4]
    removed = np.argsort(case.converged()[rows, y])[:4]
    quick = case.engine.pairs(removed, 0)(case.whole)
    for other, outputs in zip(removed, quick, strict=True):
        rest = np.delete(rows, other)
        sets = RowSets.uniform(np.column_stack([rest, np.full(len(rest), other)]))
        truth = case.engine.without(sets, 0).held_out()[::2][np.arange(len(rest)), y[rest]]
        assert np.log(outputs[rest, y[rest]]).sum() == pytest.approx(np.log(truth).sum(), rel=0.1)


def test_a_grid_too_large_to_keep_gives_the_same(monkeypatch):
    X, y = sample(3)
    expected = [Case(logistic(C=1 / value), X, y).converged() for value in (1, 0.01, 10)]
    monkeypatch.setattr("leaveout._engines.linear.path.may_keep", lambda floats: not floats)
    case = Case(logistic(), X, y, values=[1, 0.01, 10])
    assert len(list(case.engine.passes(None, range(3)))) == 3
    np.testing.assert_allclose([case.converged(k) for k in range(3)], expected, atol=1e-7)


def test_threads_change_nothing():
    X, y = sample(3, n=3000, d=100)
    one, two = (Case(logistic(), X, y, threads=threads).quick() for threads in (1, 2))
    np.testing.assert_array_equal(one.outputs, two.outputs)
    np.testing.assert_array_equal(one.low, two.low)
