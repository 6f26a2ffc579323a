"""Naive Bayes on counts, beyond its contract rows."""

import numpy as np
import pytest
from oracle import assert_close, fit_without
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, MultinomialNB

import leaveout as lo


@pytest.mark.parametrize("model", [MultinomialNB(), BernoulliNB(), CategoricalNB(min_categories=3)])
@pytest.mark.parametrize("cv", [None, lo.Forward(start=4)])
def test_a_fold_that_lacks_a_class_needs_no_refit(model, cv, monkeypatch):
    rng = np.random.default_rng(0)
    X, y = rng.integers(3, size=(24, 5)), np.arange(24) % 3
    y[9] = 3
    with monkeypatch.context() as patch:
        patch.setattr(type(model), "fit", None)
        result = lo.loo(model, X, y, cv=cv)
    for row, found in zip(result.rows, result.probabilities, strict=True):
        fit = fit_without(model, X, y, [row] if cv is None else np.arange(row, 24), None)
        expected = np.zeros(4)
        expected[fit.classes_] = fit.predict_proba(X[[row]])[0]
        assert_close(found, expected)
