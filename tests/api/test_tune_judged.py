"""A model that is tuned by one loss and judged by another."""

import pickle

import numpy as np
import pytest
from sklearn.linear_model import Ridge

import leaveout as lo

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 8))
y = X[:, 0] + rng.standard_t(3, 40)
GRID = {"alpha": np.logspace(0, 3, 12)}


@pytest.mark.parametrize("options", [{}, {"cv": lo.Forward()}, {"rule": "one_se"}])
def test_the_choices_stay_and_the_losses_change(options):
    tuned = lo.tune(Ridge(), GRID, X, y, **options)
    own, judged = tuned.nested(), tuned.nested(loss="absolute")
    np.testing.assert_allclose(judged.predictions, own.predictions)
    assert judged.risk == pytest.approx(np.mean(abs(own.predictions - y[own.rows])))
    low, high = pickle.loads(pickle.dumps(judged)).confidence_interval()
    assert low < judged.risk < high
    other = lo.tune(Ridge(), GRID, X, y, loss="absolute", **options).nested()
    assert other.risk != pytest.approx(judged.risk)


def test_a_sampled_cost_of_tuning_is_in_the_loss_that_judges():
    small, large = (lo.tune(Ridge(), GRID, X, scale * y) for scale in (1, 100))
    first, second = (tuned.nested(max_folds=20, loss="absolute") for tuned in (small, large))
    assert first.risk != pytest.approx(first.losses.mean())
    assert second.risk == pytest.approx(100 * first.risk)
