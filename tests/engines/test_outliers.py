"""Wild cells and rare large amounts must not fool the limits of an approximate engine."""

import numpy as np
import pytest
from awkward import FAMILIES, FLAWS, grouped_problem, random_problem
from oracle import refit_predictions
from sklearn.impute import SimpleImputer
from sklearn.linear_model import ElasticNet, LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import leaveout as lo
from leaveout._data.row_sets import RowSets
from leaveout._driver.study import Study
from leaveout._engines.glm.folds import GlmFolds
from leaveout._engines.glm.limits import Limits

SIZES = dict.fromkeys(FAMILIES, (30, 100, 300)) | {"kernel": (100, 200)}
# Problems that fool limits which go by the Hessian on all rows, or by a sample of ordinary rows.
TRAPS = {
    "logistic": [24, 45, 115],
    "poisson": [11, 24, 44, 120],
    "lasso": [43],
    "elastic net": [1, 114],
    "kernel": [170, 184],
}


@pytest.mark.parametrize("family", FAMILIES)
def test_the_risk_is_within_its_stated_error(family, monkeypatch):
    monkeypatch.setattr("leaveout._engines.kernel.engine._EXACT_SECONDS", 0)
    for seed in {*range(len(FLAWS)), *TRAPS[family]}:
        error, stated = random_problem(family, seed, SIZES[family]).errors()
        assert error <= stated + 1e-7, seed
        assert stated <= 1e-3, seed


@pytest.mark.parametrize("family", ["logistic", "poisson"])
def test_the_risk_by_groups_is_within_its_stated_error(family):
    found = [grouped_problem(family, seed, (200, 400)).errors() for seed in range(2 * len(FLAWS))]
    errors, stated = np.transpose(found)
    assert (errors <= stated + 1e-7).all()
    assert 0 < stated.max() <= 1e-3


@pytest.mark.parametrize("family", ["logistic", "poisson"])
def test_limits_from_a_sample_hold_too(family, monkeypatch):
    monkeypatch.setattr("leaveout._engines.glm.limits._WORTH_SAMPLING", 0)
    for seed in {*range(len(FLAWS)), *TRAPS[family]}:
        error, stated = random_problem(family, seed, SIZES[family]).errors()
        assert error <= stated + 1e-7, seed


def test_rows_of_no_slope_do_not_spoil_the_sample(monkeypatch):
    rng, stepped, improve = np.random.default_rng(0), [], Limits._improve

    def counting(limits, which):
        stepped.append(len(which))
        return improve(limits, which)

    monkeypatch.setattr(Limits, "_improve", counting)
    X = rng.normal(size=(4000, 150))
    y = X.sum(axis=1) / 6 + rng.normal(size=4000) > 0
    engine, _ = Study.of(LogisticRegression(), X, y).engine(0)
    found = next(engine.passes(None, [0])).on(engine.design.whole)
    assert len(stepped) == 2
    assert sum(stepped) < 400
    exact = engine.without(RowSets.singles(np.arange(200)), 0).held_out()
    assert ((found.low[0, :200] - 1e-8 <= exact) & (exact <= found.high[0, :200] + 1e-8)).all()


@pytest.fixture
def solved(monkeypatch):
    """The number of folds in each batch that is solved to convergence."""
    counts, converged = [], GlmFolds.converged

    def counting(folds, *arguments):
        counts.append(len(folds.shifts.sets))
        return converged(folds, *arguments)

    monkeypatch.setattr(GlmFolds, "converged", counting)
    return counts


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("scaler", [StandardScaler(), "passthrough"])
def test_small_groups_are_stepped_to_within_limits_that_hold_refits(scaler, n_classes, solved):
    rng = np.random.default_rng(0)
    X, y = classes(rng, 2000)
    y = np.where(rng.random(2000) < 0.3, n_classes - 1, y)
    # Group 0 is too large for a step.
    groups = np.r_[np.zeros(100, int), rng.integers(1, 500, 1900)]
    model = make_pipeline(scaler, LogisticRegression(solver="newton-cholesky", tol=1e-12))
    study = Study.of(model, X, y, groups=groups)
    engine, _ = study.engine(0)
    found = next(engine.passes(study.data.splits.entries, [0])).on(engine.design.whole)
    assert 1 <= sum(solved) <= 10
    exact = lo.loo(model, X, y, groups=groups, method="exact").probabilities
    assert ((found.low[0] - 1e-8 <= exact) & (exact <= found.high[0] + 1e-8)).all()
    for group in groups[[0, 100, 200]]:
        out = groups == group
        expected = model.fit(X[~out], y[~out]).predict_proba(X[out])
        np.testing.assert_allclose(exact[out], expected, atol=1e-7)


@pytest.mark.parametrize(("n_classes", "wild"), [(2, 0), (3, 0), (2, 1e3)])
def test_wide_folds_are_solved_in_the_span_of_the_rows(n_classes, wild, monkeypatch):
    rng, settled, within_span = np.random.default_rng(0), [], GlmFolds._within_span

    def recording(*arguments):
        found = within_span(*arguments)
        settled.extend(found[1])
        return found

    monkeypatch.setattr(GlmFolds, "_within_span", recording)
    X, y = rng.normal(size=(24, 200)), np.arange(24) % n_classes
    X[0, :50] *= wild or 1
    logistic = LogisticRegression(solver="newton-cholesky", tol=1e-13, class_weight="balanced")
    model = make_pipeline(StandardScaler(), logistic)
    found = lo.loo(model, X, y, method="exact").probabilities
    assert np.mean(settled) > 0.9
    for row in range(3):
        model.fit(np.delete(X, row, 0), np.delete(y, row))
        np.testing.assert_allclose(found[row], model.predict_proba(X[[row]])[0], atol=1e-7)


def classes(rng, n):
    X = rng.normal(size=(n, 4))
    return X, X @ [1, 0.5, -1, 0] + rng.normal(size=n) > 0


def test_a_wild_cell_after_a_scaler_gives_the_risk_of_refits():
    X, y = classes(np.random.default_rng(2), 100)
    X[0, 3] = 9999
    model = make_pipeline(StandardScaler(), LogisticRegression(solver="newton-cholesky", tol=1e-12))
    expected = log_loss(y, refit_predictions(model, X, y, method="predict_proba"))
    assert expected == pytest.approx(0.7525, abs=1e-4)
    assert lo.loo(model, X, y, loss="log").risk == pytest.approx(expected, rel=1e-3)


def test_a_wild_cell_in_one_of_two_complementary_dummies():
    error, stated = random_problem("elastic net", 85, (30, 100, 300, 600, 2000)).errors()
    assert error <= stated + 1e-7


@pytest.mark.parametrize("wild", [1e4, 1e8, 1e11])
@pytest.mark.parametrize("step", [SimpleImputer(), StandardScaler(with_std=False)])
@pytest.mark.parametrize(
    "model", [PoissonRegressor(solver="newton-cholesky", tol=1e-12), ElasticNet(0.02, tol=1e-13)]
)
def test_the_fold_without_a_wild_cell_that_set_a_fill_or_centre(model, step, wild):
    X, y = classes(np.random.default_rng(0), 90)
    X[0, 0], fills = wild, isinstance(step, SimpleImputer)
    X[1 : 40 * fills, 0] = np.nan
    model, y, out = make_pipeline(step, model.set_params(fit_intercept=fills)), 3 * y, [0, 30, 60]
    found = lo.loo(model, X, y, groups=np.arange(90) % 30).predictions[out[1:]]
    expected = model.fit(np.delete(X, out, 0), np.delete(y, out)).predict(X[out[1:]])
    np.testing.assert_allclose(found, expected, atol=1e-7)


def test_an_ordinary_row_that_loosens_the_hold_of_a_far_out_one():
    rng = np.random.default_rng(344)
    rng.integers(6), rng.integers(3)
    X, y = classes(rng, 300)
    rng.integers(7), rng.uniform()
    X[:, 3] = (rng.random(300) < 0.03) * rng.lognormal(5, 3, 300)
    result = lo.loo(make_pipeline(StandardScaler(), LogisticRegression(C=100)), X, y, loss="log")
    # The risk of converged refits.
    assert result.risk == pytest.approx(0.58633, abs=result.approximation_error + 5e-6)


@pytest.mark.parametrize("model", [LogisticRegression(), PoissonRegressor(), ElasticNet(0.05)])
@pytest.mark.parametrize("scaler", [StandardScaler(), "passthrough"])
def test_quick_pairs_with_a_wild_row_equal_converged_ones(model, scaler):
    X, y = classes(np.random.default_rng(0), 150)
    X[7, 0] = 60
    engine, _ = Study.of(make_pipeline(scaler, model), X, 1 * y).engine(0)
    wild, others = np.array([7]), np.delete(np.arange(150), 7)
    for removed, rows in (wild, others), (others, wild):
        quick = engine.pairs(removed, 0)(engine.design.take(rows))
        table = np.array([(row, other) for other in removed for row in rows])
        expected = engine.without(RowSets.uniform(table), 0).held_out()[::2]
        np.testing.assert_allclose(quick.reshape(expected.shape), expected, rtol=1e-2, atol=2e-3)
