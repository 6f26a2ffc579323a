"""Folds of many rows in a table of many columns."""

import numpy as np
import pytest
from oracle import assert_close, refit_predictions, regression, uneven_weights
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.pipeline import make_pipeline as pipe
from sklearn.preprocessing import RobustScaler, StandardScaler

import leaveout as lo
from leaveout._engines.ridge.update import Update

N, GROUPS = 200, np.random.default_rng(0).permutation(200) % 7 // 2


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize("steps", [[], [RobustScaler()], [SimpleImputer(), StandardScaler()]])
def test_each_gets_a_factorisation_of_its_own(steps, weighted, intercept, monkeypatch):
    X, y = regression(N, 70, targets=2)
    X[3::9, :2] = np.nan if len(steps) > 1 else 0
    model, weight = pipe(*steps, Ridge(3, fit_intercept=intercept)), uneven_weights(N)
    weight = weight if weighted else None
    monkeypatch.setattr(Update, "solve", lambda *_: pytest.fail("the update did the work"))
    result = lo.loo(model, X, y, groups=GROUPS, sample_weight=weight)
    assert "refitted_rows" not in [note.code for note in result.notes]
    assert_close(result.predictions, refit_predictions(model, X, y, weight, GROUPS))


@pytest.mark.parametrize("steps", [[], [StandardScaler()]])
def test_a_fold_that_holds_most_of_a_columns_squares_keeps_its_digits(steps):
    X, y = regression(N, 70)
    X[0, 0] = 1e7
    model = pipe(*steps, Ridge(solver="svd"))
    found = lo.loo(model, X, y, groups=GROUPS).predictions
    np.testing.assert_allclose(found, refit_predictions(model, X, y, None, GROUPS), 1e-7, 1e-7)


def test_a_few_folds_of_a_large_wide_table_are_refitted():
    X, y = regression(250, 2_000)
    model = pipe(StandardScaler(), Ridge())
    assert [lo.plan(model, X, y, cv=cv).method for cv in (5, 10)] == ["refit", "exact"]


def test_so_are_those_of_a_large_ridge_that_tunes_itself():
    X, y = regression(1_200, 100)
    assert [lo.plan(RidgeCV(), X, y, cv=cv).method for cv in (5, 50)] == ["refit", "exact"]
