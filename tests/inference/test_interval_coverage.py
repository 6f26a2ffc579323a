"""Simulated coverage of the true risk, through the public interface."""

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier

import leaveout as lo
from leaveout._inference.interval import risk_interval
from leaveout._inference.pairs import Pairs
from leaveout._inference.summary import summarise

DRAWS = 200
# Name: a law with mean 0, and its variance.
NOISE = {
    "normal": (lambda rng, n: rng.normal(size=n), 1.0),
    "t3": (lambda rng, n: rng.standard_t(3, n), 3.0),
    "lognormal": (lambda rng, n: rng.lognormal(size=n) - np.exp(0.5), np.e * (np.e - 1)),
}


def excess_risk(X, y, weights=None):
    """Of ridge on standard normal features, of which the first three have coefficient 1."""
    fitted = Ridge().fit(X, y, sample_weight=weights)
    return fitted.intercept_**2 + np.sum((fitted.coef_ - (np.arange(X.shape[1]) < 3)) ** 2)


@pytest.mark.parametrize(
    ("noise", "n", "d", "weighted", "widest"),
    [
        ("normal", 50, 25, False, 2.8),
        ("normal", 1000, 5, False, 1.2),
        ("normal", 100, 5, True, 2.6),
        ("t3", 100, 5, False, 2.6),
        ("lognormal", 200, 5, False, 2.6),
    ],
)
def test_ridge_is_covered_at_a_bounded_width(noise, n, d, weighted, widest):
    rng = np.random.default_rng(0)
    law, variance = NOISE[noise]
    covered, ratios = [], []
    for _ in range(DRAWS):
        X = rng.normal(size=(n, d))
        y = X[:, :3].sum(axis=1) + law(rng, n)
        weights = rng.exponential(size=n) if weighted else np.ones(n)
        result = lo.loo(Ridge(), X, y, sample_weight=weights if weighted else None)
        low, high = result.confidence_interval()
        covered.append(low <= variance + excess_risk(X, y, weights) <= high)
        usual = 3.92 * stats.sem(weights / weights.mean() * (result.losses - result.risk))
        ratios.append((high - low) / usual)
    assert np.mean(covered) >= 0.9
    assert np.median(ratios) <= widest


def test_groups_are_covered_when_their_rows_share_an_effect():
    rng = np.random.default_rng(0)
    groups, covered = np.repeat(np.arange(25), 12), []
    for _ in range(DRAWS // 2):
        X = rng.normal(size=(300, 3))
        y = X.sum(axis=1) + 2 * rng.normal(size=25)[groups] + rng.normal(size=300)
        low, high = lo.loo(Ridge(), X, y, groups=groups).confidence_interval()
        covered.append(low <= 5 + excess_risk(X, y) <= high)
    assert np.mean(covered) >= 0.9


def test_the_nearest_neighbour_is_covered_though_its_errors_come_in_pairs():
    rng = np.random.default_rng(0)
    covered, usual = [], []
    for _ in range(2 * DRAWS):
        X, y = rng.normal(size=(200, 1)), rng.integers(2, size=200)
        result = lo.loo(KNeighborsClassifier(1), X, y)
        low, high = result.confidence_interval()
        covered.append(low <= 0.5 <= high)
        usual.append(abs(result.risk - 0.5) <= 1.96 * stats.sem(result.losses))
    assert np.mean(covered) >= 0.93 > np.mean(usual)


@pytest.mark.parametrize("rate", [0.002, 0.01, 0.03, 0.2])
def test_rare_errors_are_covered(rate):
    no_pairs, errors = Pairs(np.empty(0), np.empty(0), 0.0), np.arange(101)
    options = {"confidence_level": 0.95, "upper": 1.0, "binary": True}
    low, high = np.transpose(
        [risk_interval(summarise(1.0 * (errors[1:] <= k)), no_pairs, **options) for k in errors]
    )
    assert stats.binom.pmf(errors, 100, rate) @ ((low <= rate) & (rate <= high)) >= 0.95


@pytest.mark.parametrize(("rival", "least", "most"), [([1, 2], 0, 0.07), ([0, 1, 2], 0.95, 1)])
def test_only_unequal_models_are_called_different(rival, least, most):
    rng = np.random.default_rng(0)
    pvalues = []
    for _ in range(DRAWS):
        X = rng.normal(size=(150, 3))
        y = X.sum(axis=1) + rng.normal(size=150)
        results = {"a": lo.loo(Ridge(), X[:, [0, 2]], y), "b": lo.loo(Ridge(), X[:, rival], y)}
        pvalues.append(lo.compare(results).difference("a", "b").pvalue)
    assert least <= np.mean(np.array(pvalues) < 0.05) <= most
