"""Lower limits, and the leave-m-out bound for neighbours."""

from itertools import combinations

import numpy as np
import pytest
from oracle import classification, regression
from scipy.stats import norm
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

import leaveout as lo
from leaveout._certify import stability
from leaveout._certify.leave_many_out import LeaveManyOut
from leaveout._certify.transfer_charge import blurred_gains


def test_the_gain_is_just_below_its_mean_over_the_blur():
    rng = np.random.default_rng(0)
    y, prediction = rng.random((400, 1)), rng.uniform(-0.5, 1.5, (400, 1))
    prediction[:3, 0] = -1e9, 1e9, y[2, 0]
    blur, bankroll = 10 ** rng.uniform(-3, 0.5, (400, 1)), 10 ** rng.uniform(-4, 1, (400, 1))
    noise = np.linspace(-9, 9, 20_001)
    mass = norm.pdf(noise) / norm.pdf(noise).sum()
    losses = (y - np.clip(prediction + blur * noise, 0, 1)) ** 2
    stand_in = np.where(blur**2 <= bankroll / 2, losses - blur**2, 0)
    assert (stand_in @ mass <= ((y - np.clip(prediction, 0, 1)) ** 2)[:, 0] + 1e-9).all()
    exact, bound = (
        np.log1p(stand_in / bankroll) @ mass,
        blurred_gains(y, prediction, blur, bankroll),
    )
    assert (bound[:, 0] <= exact + 1e-8).all()
    assert bound.sum() > 0.95 * exact.sum()


def test_transfer_closes_in_from_both_sides():
    X, y = regression(20_000, 3)
    options = {"y_range": (-14, 20), "rng": 0}
    less, both = (lo.certify(Ridge(), X, y, alternative=a, **options) for a in (None, "two-sided"))
    assert less.low == 0
    assert 0.93 < both.low < 1 < less.high < both.high < 1.3
    assert "is between" in both.statement


def test_averaged_has_a_lower_limit_only_for_the_error_rate():
    X, y = classification(3000, 3)
    both = lo.certify(LogisticRegression(), X, y, alternative="two-sided", rng=0)
    risk = lo.loo(LogisticRegression(), X, y).risk
    assert risk - 0.04 < both.low < risk < both.high < risk + 0.04
    with pytest.raises(ValueError, match="has no lower limit"):
        lo.certify(DecisionTreeRegressor(), X, y, y_range=(0, 1), alternative="two-sided")
    with pytest.raises(ValueError, match="alternative='greater' is unknown"):
        lo.certify(LogisticRegression(), X, y, alternative="greater")


def test_less_drops_the_lower_limit_of_stability():
    X, y = classification(3000, 3)
    both, less = (
        lo.certify(KNeighborsClassifier(), X, y, n_classes=2, alternative=a, rng=0)
        for a in (None, "less")
    )
    assert (less.low, less.high) == (0, both.high)
    assert both.low > 0


@pytest.mark.parametrize(("k", "classes"), [(1, 2), (2, 2), (3, 2), (3, 3)])
def test_the_leave_many_out_error_is_the_mean_over_all_subsets(k, classes, monkeypatch):
    X, y = classification(13, 2, classes=classes)
    seen = []
    monkeypatch.setattr(LeaveManyOut, "high", lambda self, error: seen.append((self.m, error)) or 1)
    lo.certify(KNeighborsClassifier(k), X, y, confidence_level=0.01, rng=0)
    ((m, error),), apart, errors = seen, np.linalg.norm(X[:, None] - X, axis=2), []
    for out in map(list, combinations(range(13), m)):
        kept = np.delete(np.arange(13), out)
        nearest = kept[apart[np.ix_(out, kept)].argsort(axis=1)[:, :k]]
        errors.append(np.mean(2 * (y[nearest] != y[out, None]).sum(axis=1) >= k))
    assert m > 1
    assert error == pytest.approx(np.mean(errors))


def test_neighbours_on_breast_cancer(monkeypatch):
    X, y = load_breast_cancer(return_X_y=True)
    given = StandardScaler().fit_transform(X)
    assert 0.1 < lo.certify(KNeighborsClassifier(), given, y).high <= 0.2
    piped = make_pipeline(StandardScaler(), KNeighborsClassifier())
    assert lo.certify(piped, X, y).method == "averaged"
    monkeypatch.setattr(stability, "_SHARE_LEAVING_MANY_OUT", 0)
    assert lo.certify(KNeighborsClassifier(), given, y).high > 0.45
