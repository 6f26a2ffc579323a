"""Gaussian naive Bayes where a fold loses a class, or all the spread of a column."""

import numpy as np
import pytest
from oracle import assert_close, classification, fit_without, refit_predictions
from sklearn.naive_bayes import GaussianNB

import leaveout as lo

X, Y = classification(16, 3)
LONE = np.r_[2, Y[1:]]


def test_a_class_that_a_fold_lacks_has_no_probability():
    expected = fit_without(GaussianNB(), X, LONE, [0]).predict_proba(X[:1])[0]
    assert_close(lo.loo(GaussianNB(), X, LONE, method="exact").probabilities[0], [*expected, 0])
    with pytest.raises(ValueError, match="one class for each of the priors"):
        lo.loo(GaussianNB(priors=[0.2, 0.3, 0.5]), X, LONE)


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("priors", [None, [0.5, 0.5]])
def test_a_class_whose_weight_lies_in_one_row(priors):
    weight = np.where(Y[0] == Y, 0.0, 1.0)
    weight[0] = 2
    model = GaussianNB(priors=priors, var_smoothing=0.3)
    result = lo.loo(model, X, Y, sample_weight=weight, method="exact")
    assert_close(
        result.probabilities, refit_predictions(model, X, Y, weight, None, "predict_proba")
    )


def test_only_the_smoothing_is_left_of_a_column_that_one_row_marks():
    marked = np.column_stack([X, np.arange(16) == 3])
    result = lo.loo(GaussianNB(), marked, Y, method="exact")
    expected = refit_predictions(GaussianNB(), marked, Y, method="predict_proba")
    # Row 3's log densities are near -1e8, and their rounding is that of the probabilities.
    assert_close(result.probabilities, expected, 1e-7)
    with pytest.raises(ValueError, match="constant within a class"):
        lo.loo(GaussianNB(var_smoothing=0), marked, Y)
