"""The estimators that tune themselves."""

import numpy as np
import pytest
from oracle import assert_close, classification, regression
from sklearn.linear_model import RidgeCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.utils.estimator_checks import check_estimator

import leaveout as lo


@pytest.mark.parametrize(
    "kind", [lo.RidgeLOO, lo.KNeighborsClassifierLOO, lo.KNeighborsRegressorLOO]
)
def test_scikit_learn_checks(kind):
    check_estimator(kind(), on_skip=None)


def test_ridge_agrees_with_ridge_cv_on_easy_data():
    X, y = regression(60, 20)
    alphas = np.logspace(-1, 3, 9)
    ours, theirs = lo.RidgeLOO(alphas).fit(X, y), RidgeCV(alphas).fit(X, y)
    assert ours.alpha_ == theirs.alpha_
    assert_close(ours.predict(X), theirs.predict(X))
    assert_close(ours.risk_, -theirs.best_score_)


def test_neighbours_predict_with_the_best_k():
    pairs = [
        (lo.KNeighborsClassifierLOO, KNeighborsClassifier, classification(50, 3, classes=3)),
        (lo.KNeighborsRegressorLOO, KNeighborsRegressor, regression(50, 3)),
    ]
    for tuning, plain, (X, y) in pairs:
        fitted = tuning([1, 5, 9, 50]).fit(X, y)
        risks = [lo.loo(plain(k), X, y).risk for k in (1, 5, 9)]
        assert_close(fitted.risks_, risks)
        assert_close(fitted.predict(X + 0.1), plain(fitted.n_neighbors_).fit(X, y).predict(X + 0.1))
