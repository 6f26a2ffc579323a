"""Which models `compare` tells from the best."""

import numpy as np
import pytest
from scipy.special import ndtr
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge

import leaveout as lo
from leaveout._api.compare import _stepped_up


@pytest.mark.parametrize(("equal", "worse"), [(2, 0), (3, 0), (5, 0), (10, 0), (2, 3), (4, 4)])
def test_a_model_as_good_as_any_is_seldom_called_worse_than_the_best(equal, worse):
    truths = np.r_[np.zeros(equal), np.full(worse, 4.0)]
    wrong = []
    for risks in np.random.default_rng(0).normal(truths, size=(4_000, len(truths))):
        pvalues = dict(enumerate(2 * ndtr((risks.min() - risks) / np.sqrt(2))))
        del pvalues[risks.argmin()]
        wrong.append(any(p < 0.05 and name < equal for name, p in _stepped_up(pvalues).items()))
    assert 0.02 < np.mean(wrong) < 0.06


def test_hopeless_rivals_do_not_blunt_the_verdict():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 2))
    y = X @ [1, 0.4] + rng.normal(size=200)
    results = {"both": lo.loo(Ridge(), X, y), "one": lo.loo(Ridge(), X[:, :1], y)}
    pvalue = lo.compare(results).difference("both", "one").pvalue
    for guess in (5, 6, 7):
        results[f"{guess}"] = lo.loo(DummyRegressor(strategy="constant", constant=guess), X, y)
    compared = lo.compare(results, confidence_level=1 - 2 * pvalue)
    assert compared.pvalues["both"] == 1
    assert compared.pvalues["one"] == pvalue == compared.to_frame().pvalue_best["one"]
    assert compared.difference("both", "one").pvalue == pytest.approx(10 * pvalue)
    assert compared.notes == ()
    (note,) = lo.compare(results, confidence_level=1 - pvalue / 2).notes
    assert note.message == "The data cannot tell both apart from one."
