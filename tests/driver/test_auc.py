from itertools import product

import numpy as np
import pytest
from oracle import classification, fit_without
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, RepeatedStratifiedKFold, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier

import leaveout as lo
from leaveout._driver import nested
from leaveout._driver.study import Study


def within_splits(splits, scores, y):
    """The AUC of each split, weighted by its number of pairs."""
    found = [
        (roc_auc_score(y[test], scores(train, test)), np.bincount(y[test]).prod())
        for train, test in splits
    ]
    return np.average([auc for auc, _ in found], weights=[pairs for _, pairs in found])


@pytest.mark.parametrize(
    "cv",
    [StratifiedKFold(2), StratifiedKFold(5), RepeatedStratifiedKFold(n_repeats=2, random_state=0)],
)
def test_k_folds_compare_the_rows_of_each_fold(cv):
    X, y = classification(43, 6)

    def scores(train, test):
        return RidgeClassifier().fit(X[train], y[train]).decision_function(X[test])

    expected = within_splits(cv.split(X, y), scores, y)
    assert lo.loo(RidgeClassifier(), X, y, cv=cv).score("auc") == pytest.approx(expected)


def test_two_groups_have_an_auc_unless_each_is_one_class():
    X, y = classification(40, 3)
    halves = np.arange(40) // 20
    assert lo.loo(RidgeClassifier(), X, y, groups=halves).score("auc") == pytest.approx(
        lo.loo(RidgeClassifier(), X, y, cv=KFold(2)).score("auc")
    )
    with pytest.raises(ValueError, match="a split that scores both classes"):
        lo.loo(KNeighborsClassifier(), X, y, groups=y).score("auc")


def test_a_nested_auc_tunes_without_each_pair():
    X, y = classification(12, 4, seed=3)
    model, grid = KNeighborsClassifier(weights="distance"), {"n_neighbors": [1, 3, 6]}
    wins, choices = [], set()
    for pair in map(list, product(np.flatnonzero(y == 1), np.flatnonzero(y == 0))):
        best = lo.tune(model, grid, np.delete(X, pair, 0), np.delete(y, pair)).best_params
        choices.add(best["n_neighbors"])
        fit = fit_without(KNeighborsClassifier(weights="distance", **best), X, y, pair)
        wins.append((np.sign(np.subtract(*fit.predict_proba(X[pair])[:, 1])) + 1) / 2)
    assert len(choices) > 1
    assert lo.tune(model, grid, X, y).nested().score("auc") == pytest.approx(np.mean(wins))


def test_a_nested_k_fold_auc_uses_each_folds_own_choice():
    X, y = classification(60, 8)
    cv = StratifiedKFold(4)
    result = lo.tune(LogisticRegression(), {"C": [0.01, 0.1, 100]}, X, y, cv=cv).nested()
    expected = within_splits(cv.split(X, y), lambda _, test: result.probabilities[test, 1], y)
    assert result.score("auc") == pytest.approx(expected)


@pytest.mark.parametrize("groups", [None, np.arange(80) // 2])
def test_on_more_rows_the_choice_for_a_pair_still_never_sees_it(groups, monkeypatch):
    X, y = classification(80, 2)
    grid = [{"alpha": 1}, {"alpha": 10}]
    study, seen = Study.of(RidgeClassifier(), X, y, grid=grid, groups=groups), []
    monkeypatch.setattr(nested, "best_feasible", lambda rest, _: seen.append(rest) or len(seen) - 1)
    first, second = np.triu_indices(len(study.data.splits), 1)
    choices = nested.choices_without_pairs(study, first, second, None)
    for rows, choice in zip(study.data.splits.removed_by(first, second), choices, strict=True):
        assert not np.isin(X[rows, 0], seen[choice].data.X[:, 0]).any()
    assert min(rest.data.n_rows for rest in seen) >= 64
