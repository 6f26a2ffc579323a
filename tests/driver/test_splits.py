"""Splits that are no partition, through the public functions."""

import numpy as np
import pandas as pd
import pytest
from oracle import assert_close, regression
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import (
    GroupShuffleSplit,
    KFold,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import leaveout as lo

SPLITTERS = [
    TimeSeriesSplit(4, gap=2),
    TimeSeriesSplit(3, max_train_size=12),
    RepeatedKFold(n_splits=3, n_repeats=2, random_state=0),
    ShuffleSplit(4, train_size=0.6, test_size=0.2, random_state=0),
]


def in_row_order(splits, predict):
    """The rows and the predictions of all splits."""
    rows = np.concatenate([test for _, test in splits])
    order = np.argsort(rows, kind="stable")
    return rows[order], np.concatenate([predict(*split) for split in splits])[order]


@pytest.mark.parametrize("cv", SPLITTERS)
@pytest.mark.parametrize(
    "model", [make_pipeline(StandardScaler(), Ridge()), DecisionTreeRegressor(random_state=0)]
)
def test_any_splitter_equals_refits(model, cv):
    X, y = regression(40, 3)
    rows, expected = in_row_order(
        list(cv.split(X)), lambda train, test: clone(model).fit(X[train], y[train]).predict(X[test])
    )
    result = lo.loo(model, pd.DataFrame(X, index=np.arange(40) + 100), y, cv=cv)
    assert result.rows.tolist() == rows.tolist()
    assert_close(result.predictions, expected)
    assert result.risk == pytest.approx(np.mean((expected - y[rows]) ** 2))
    assert result.score("rmse") == pytest.approx(result.risk**0.5)
    assert result.to_frame().index.tolist() == (rows + 100).tolist()
    assert f"on {len(set(rows))} of 40 rows" in repr(result)


@pytest.mark.parametrize("cv", SPLITTERS[2:])
def test_nesting_uses_only_the_rows_that_a_split_trains_on(cv):
    (X, y), alphas = regression(40, 12), [0.1, 10, 30, 100]
    splits = list(cv.split(X))

    def inner_loss(alpha, rows):
        total = 0
        for train, test in splits:
            train, test = np.intersect1d(train, rows), np.intersect1d(test, rows)
            if len(test) and len(train):
                total += (
                    (Ridge(alpha).fit(X[train], y[train]).predict(X[test]) - y[test]) ** 2
                ).sum()
        return total

    def predict(train, test):
        alpha = min(alphas, key=lambda alpha: inner_loss(alpha, train))
        return Ridge(alpha).fit(X[train], y[train]).predict(X[test])

    nested = lo.tune(Ridge(), {"alpha": alphas}, X, y, cv=cv).nested()
    assert_close(nested.predictions, in_row_order(splits, predict)[1])


def test_the_error_bar_counts_a_repeated_row_once():
    X, y = regression(300, 3)
    folds = list(KFold(10).split(X))
    once, often = (lo.loo(Ridge(), X, y, cv=folds * k).confidence_interval() for k in (1, 6))
    assert often == pytest.approx(once, rel=0.01)


def test_groups_may_be_cut_only_forward_in_time():
    X, y = regression(40, 3)
    series = np.arange(40) % 4
    assert lo.loo(Ridge(), X, y, groups=series, cv=TimeSeriesSplit(3)).method == "exact"
    assert lo.loo(Ridge(), X, y, groups=series, cv=GroupShuffleSplit(3, random_state=0)).risk > 0
    backwards = [(test, train) for train, test in TimeSeriesSplit(3).split(X)]
    with pytest.raises(ValueError, match="cuts through a group"):
        lo.loo(Ridge(), X, y, groups=series, cv=backwards)


def test_results_of_other_splits_cannot_be_compared():
    X, y = regression(40, 3)
    a, b, c = (lo.loo(Ridge(k), X, y, cv=TimeSeriesSplit(3, gap=k // 9)) for k in (1, 2, 9))
    assert lo.compare({"a": a, "b": b}).difference("a", "b").estimate == a.risk - b.risk
    with pytest.raises(ValueError, match="different folds"):
        lo.compare({"a": a, "c": c})
