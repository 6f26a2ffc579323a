"""The first-order effect of refitted steps: its limits hold, and where trusted it is exact."""

import numpy as np
import pytest
from oracle import (
    assert_close,
    fit_without,
    mixed_table,
    regression,
    uneven_weights,
)
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

import leaveout as lo
from leaveout._driver.study import Study
from leaveout._engines.ridge import tall
from leaveout._engines.ridge.drift import Drift
from leaveout._engines.ridge.refitted import RefittedSteps

ALPHAS = [0.01, 0.5, 20, 1e4]


def with_gaps(X):
    rng = np.random.default_rng(1)
    X[rng.random(len(X)) < 0.2, 0] = X[rng.random(len(X)) < 0.05, 2] = np.nan
    return X


def cases(n):
    X, y = regression(n, 4)
    X[:, 1] += 2 * X[:, 0]
    gappy, scaled = with_gaps(X.copy()), [SimpleImputer(), StandardScaler()]
    columns = make_column_transformer(
        (make_pipeline(*scaled), ["a", "b", "c"]), remainder=OneHotEncoder(handle_unknown="ignore")
    )
    uncentred = [SimpleImputer(), StandardScaler(with_mean=False), Ridge(fit_intercept=False)]
    return {
        "scaler": ([StandardScaler(), Ridge()], X, y, None),
        "imputer": ([SimpleImputer(), Ridge()], gappy, y, None),
        "weights": ([*scaled, Ridge()], gappy, y, uneven_weights(n)),
        "targets": ([*scaled, Ridge()], gappy, np.c_[y, y**2], None),
        "no intercept": (uncentred, gappy, y, None),
        "order": ([SimpleImputer(strategy="median"), MinMaxScaler(), Ridge()], gappy, y, None),
        "table": ([columns, Ridge()], *mixed_table(n, gaps=True), None),
    }


@pytest.mark.parametrize("case", cases(20))
def test_the_limits_of_a_grid_hold_the_refits(case, monkeypatch):
    monkeypatch.setattr(tall, "_UNSCREENED_WORK", 0)
    steps, X, y, weight = cases(300)[case]
    model, rows = make_pipeline(*steps), np.arange(0, 300, 12)
    grid = [{"ridge__alpha": alpha} for alpha in ALPHAS]
    engine, _ = Study.of(model, X, y, grid=grid, sample_weight=weight).engine(0)
    checked = 0
    for given in engine.passes(None, range(len(grid))):
        found = given.on(engine.design.whole)
        for at, candidate in enumerate(given.candidates * (found.low is not None)):
            one = clone(model).set_params(**grid[candidate])
            truth = [fit_without(one, X, y, [i], weight).predict(X[i : i + 1]) for i in rows]
            errors = abs(found.outputs[at, rows] - np.reshape(truth, (len(rows), -1)))
            assert (errors <= (found.high - found.outputs)[at, rows] + 1e-10).all()
            checked += 1
    assert checked >= 2


@pytest.mark.parametrize("case", cases(20))
def test_moving_narrows_the_limits_of_a_small_alpha(case, monkeypatch):
    """Limits that hold, and are far narrower than the move itself, show the move to be right."""
    monkeypatch.setattr(tall, "_UNSCREENED_WORK", 0)
    steps, X, y, weight = cases(20_000)[case]
    grid = [{"ridge__alpha": alpha} for alpha in (1, 2)]
    engine, _ = Study.of(make_pipeline(*steps), X, y, grid=grid, sample_weight=weight).engine(0)
    (given,) = engine.passes(None, [0, 1])
    block = engine.design.whole
    exact = RefittedSteps(given.on.grid, given.on.update)(block).outputs
    found, unmoved = given.on(block), given.on.grid(block)
    assert (abs(found.outputs - exact) <= found.high - found.outputs + 1e-11).all()
    assert abs(found.outputs - exact).mean() < abs(unmoved.outputs - exact).mean() / 100


def calls_of(owner, name, monkeypatch):
    """A list that gains the last argument of each call."""
    calls, method = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(given[-1]) or method(*given))
    return calls


@pytest.mark.parametrize(("alpha", "gaps", "moves_rows"), [(0.02, False, False), (30, True, True)])
def test_one_alpha_on_many_rows(alpha, gaps, moves_rows, monkeypatch):
    X, y = regression(600_000, 3)
    X[::200, 0] = np.nan if gaps else 0
    X[5, 1] = 2000  # This row needs a solution of its own.
    redone = calls_of(RefittedSteps, "__call__", monkeypatch)
    moved = calls_of(Drift, "moves", monkeypatch)
    model = make_pipeline(SimpleImputer(), StandardScaler(), Ridge(alpha))
    result = lo.loo(model, X, y)
    assert 0 < sum(map(len, redone)) < len(y) / 100
    assert (len(moved) > 1) == moves_rows
    rows = [0, 5, 6, int(np.nanargmax(abs(X[6:, 1]))) + 6]
    expected = [fit_without(model, X, y, [i]).predict(X[[i]])[0] for i in rows]
    np.testing.assert_allclose(result.predictions[rows], expected, rtol=1e-10)
    monkeypatch.setattr(tall, "DriftedSteps", RefittedSteps)
    slow = lo.loo(model, X, y)
    assert_close(result.to_frame(), slow.to_frame(), rtol=1e-11)
