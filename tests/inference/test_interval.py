"""The error bar's arithmetic: summaries, limits, invariances, and agreement with the p-value."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from leaveout._inference.interval import difference_test, risk_interval
from leaveout._inference.pairs import NO_PAIRS, Pairs
from leaveout._inference.summary import merge, summarise

LEVELS = [1e-6, 0.1, 0.5, 0.8, 0.95, 0.999, 1 - 1e-9]


def risk(values, weights=None, *, pairs=NO_PAIRS, level=0.95, upper=np.inf, binary=False, **more):
    summary = summarise(values, weights)
    return risk_interval(summary, pairs, confidence_level=level, upper=upper, binary=binary, **more)


def difference(values, weights=None, *, pairs=NO_PAIRS, level=0.95, bound=np.inf, binary=False):
    summary = summarise(values, weights)
    return difference_test(summary, pairs, confidence_level=level, bound=bound, binary=binary)


def usual_width(values):
    return 2 * stats.norm.ppf(0.975) * stats.sem(values)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("kind", ["continuous", "rare ones", "constant"])
@pytest.mark.parametrize("n", [3, 513, 20_000])
def test_summary_holds_the_moments_and_the_extremes(n, kind, weighted):
    rng = np.random.default_rng(n)
    values = {
        "continuous": rng.standard_t(3, n),
        "rare ones": 1.0 * (rng.random(n) < 0.005),
        "constant": np.full(n, 0.1),
    }[kind]
    weights = rng.exponential(size=n) if weighted else np.ones(n)
    summary = summarise(values, weights if weighted else None)
    terms = np.sort(weights / weights.sum() * (values - np.average(values, weights=weights)))
    assert_allclose(summary.mean, np.average(values, weights=weights))
    assert_allclose(summary.moments[0, 2] * summary.scale**2, np.sum(terms**2), atol=1e-20)
    assert_allclose(summary.moments[1, 3] * summary.scale**3, np.sum(terms**3), atol=1e-20)
    kept = summary.contributions * summary.scale
    assert_allclose(kept[:256], terms[:256], atol=1e-15)
    assert_allclose(kept[-256:], terms[-256:], atol=1e-15)
    assert len(pickle.dumps(summary)) < 10_000


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("order", ["random", "sorted"])
def test_merged_blocks_give_the_interval_of_the_whole(order, weighted):
    rng = np.random.default_rng(0)
    values = rng.normal(size=9_000) ** 2
    values = np.sort(values) if order == "sorted" else values
    weights = rng.exponential(size=9_000) if weighted else np.ones(9_000)
    weights[:40] = 0
    blocks = np.split(np.arange(9_000), [0, 30, 41, 700, 5_000])
    parts = [summarise(values[rows], weights[rows]) for rows in blocks]
    merged = merge([merge(parts[:3]), merge(parts[3:])])
    options = {"confidence_level": 0.95, "upper": np.inf, "binary": False}
    assert merged.count == 8_960
    assert_allclose(risk_interval(merged, NO_PAIRS, **options), risk(values, weights), rtol=1e-10)


def test_zero_weights_drop_units_and_equal_weights_change_nothing():
    values = np.random.default_rng(0).exponential(size=80)
    weights = np.r_[np.full(80, 7.0), 0, 0]
    assert_allclose(risk(np.r_[values, 1e9, np.inf], weights), risk(values))


@pytest.mark.parametrize("scale", [1e-150, 1e150])
@pytest.mark.parametrize("spread", [0, 1])
def test_results_follow_the_scale_of_losses_and_ignore_that_of_weights(scale, spread):
    rng = np.random.default_rng(0)
    values, weights = 0.2 + spread * rng.exponential(size=60), rng.random(60)
    changes = rng.normal(size=30) / 10
    pairs, scaled = Pairs(changes, changes, 1 / 30), Pairs(changes * scale, changes * scale, 1 / 30)
    assert_allclose(
        np.divide(risk(values * scale, weights * scale, pairs=scaled), scale),
        risk(values, weights, pairs=pairs),
    )
    assert_allclose(
        difference(values * scale, weights / scale, pairs=scaled)[1],
        difference(values, weights, pairs=pairs)[1],
    )


@pytest.mark.parametrize("n", [2, 3, 10, 300])
@pytest.mark.parametrize(("upper", "binary"), [(np.inf, False), (1.0, False), (1.0, True)])
def test_intervals_hold_the_estimate_and_grow_with_the_level(n, upper, binary):
    rng = np.random.default_rng(n)
    for _ in range(5):
        values, weights = rng.beta(0.3, 2, n), rng.exponential(size=n) ** 2
        values = 1.0 * (values > 0.2) if binary else values
        lows, highs = np.transpose(
            [risk(values, weights, level=level, upper=upper, binary=binary) for level in LEVELS]
        )
        ends = np.r_[0, lows[::-1], summarise(values, weights).mean, highs, upper]
        assert (np.diff(ends) >= 0).all()
        assert lows[4] < highs[4] < np.inf


@pytest.mark.parametrize("n", [2, 3, 30, 400])
@pytest.mark.parametrize("kind", ["normal", "skewed", "binary"])
def test_the_interval_reaches_zero_at_the_level_of_the_p_value(kind, n):
    rng = np.random.default_rng(n)
    options = {"bound": 1.0, "binary": True} if kind == "binary" else {}
    for _ in range(10):
        values = {
            "normal": rng.normal(n**-0.5, size=n),
            "skewed": rng.lognormal(0, 1.5, n) - 2.5,
            "binary": rng.choice([-1.0, 0, 1], n, p=[0.1, 0.75, 0.15]),
        }[kind]
        pvalue = difference(values, **options)[1]
        assert_allclose(difference(-values, **options)[1], pvalue, rtol=1e-8)
        for alpha in (0.999 * pvalue, 1.001 * pvalue, 0.05):
            if 1e-9 < alpha < 1:
                low, high = difference(values, level=1 - alpha, **options)[0]
                assert (low > 0 or high < 0) == (pvalue < alpha)


def test_identical_models_cannot_be_told_apart():
    assert difference(np.zeros(50)) == ((0, 0), 1)
    (low, high), pvalue = difference(np.zeros(50), bound=1.0, binary=True)
    assert pvalue == 1
    assert_allclose([-low, high], 1 - 0.025 ** (1 / 50), rtol=0.1)


def test_one_huge_win_does_not_hide_many_small_ones():
    values = np.r_[np.random.default_rng(0).exponential(size=199), 1e4]
    assert stats.ttest_1samp(values, 0).pvalue > 0.3
    assert difference(values)[1] < 1e-6
    assert difference(values)[0].low < 1


@pytest.mark.parametrize("errors", [0, 1, 30, 200])
def test_error_rates_get_about_the_exact_binomial_interval(errors):
    interval = risk(1.0 * (np.arange(200) < errors), upper=1.0, binary=True)
    assert_allclose(interval, stats.binomtest(errors, 200).proportion_ci(), atol=1e-3)


@pytest.mark.parametrize("loss", [0, 1e-200, 1e-6])
def test_tiny_bounded_losses_leave_room_for_a_rare_worst_case(loss):
    assert risk(loss * np.linspace(0, 1, 100), upper=1.0).high >= 1 - 0.025 ** (1 / 100)


@pytest.mark.parametrize("level", LEVELS)
def test_the_lower_end_is_zero_only_if_the_losses_are(level):
    assert risk(np.r_[np.zeros(39), 1e9], level=level).low > 0
    assert risk([1e-9, 5.0], level=level).low > 0
    assert risk(np.zeros(40), level=level).low == 0


def test_a_few_wins_among_ties_prove_nothing():
    wins = np.r_[np.zeros(197), 0.3, 0.7, 1.1]
    assert difference(wins)[1] > 0.05
    assert difference(np.sign(wins), bound=1.0, binary=True)[1] > 0.05


def test_shifting_a_summary_is_shifting_its_values():
    values = np.random.default_rng(0).exponential(size=200)
    shifted = summarise(values).centred_on(values.mean() + 0.5)
    options = {"confidence_level": 0.95, "upper": np.inf, "binary": False}
    assert_allclose(risk_interval(shifted, NO_PAIRS, **options), risk(values + 0.5))


def test_a_known_range_limits_the_stretch():
    values = np.random.default_rng(0).beta(0.1, 2, 1_000)
    assert np.ptp(risk(values, upper=1.0)) < 1.15 * usual_width(values) < np.ptp(risk(values))


def test_constant_missing_and_infinite_losses():
    assert risk(np.full(7, 0.1)) == (0.1, 0.1)
    assert risk([3.0]) == risk([]) == risk([1.0, np.inf]) == (0, np.inf)
    assert difference([3.0]) == ((-np.inf, np.inf), 1)


def test_a_loss_without_a_floor_is_treated_alike_on_both_sides():
    values = np.random.default_rng(0).exponential(size=100) - 5
    low, high = risk(values, lower=-np.inf)
    assert_allclose(risk(-values, lower=-np.inf), (-high, -low))


def test_the_covariance_adds_to_the_variance_and_never_subtracts():
    values, one = np.random.default_rng(0).uniform(size=100_000), np.ones(1)
    tripled = risk(values, pairs=Pairs(one, one, 8 * stats.sem(values) ** 2))
    assert_allclose(np.ptp(tripled), 3 * usual_width(values), rtol=0.01)
    assert risk(values, pairs=Pairs(one, -one, 1.0)) == risk(values)


def test_the_stretch_is_limited_and_fades():
    rng = np.random.default_rng(0)
    heavy, light = rng.pareto(1.2, 500), rng.normal(size=1_000_000) ** 2
    for values in (heavy, heavy[:40]):
        assert (
            usual_width(values) / 2 < risk(values).high - values.mean() < 2.1 * usual_width(values)
        )
    assert_allclose(np.ptp(risk(light)), usual_width(light), rtol=0.01)


@pytest.mark.parametrize("level", [0, 1, 95, np.nan])
def test_a_level_outside_the_unit_interval_is_refused(level):
    with pytest.raises(ValueError, match="strictly between 0 and 1"):
        risk([1.0, 2.0], level=level)
