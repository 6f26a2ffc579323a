"""Each step of the proofs behind the measured guarantees, checked numerically."""

import numpy as np
import pytest
from certify_populations import NAMES, population
from scipy.integrate import quad
from scipy.optimize import minimize
from scipy.stats import binom, norm

from leaveout._certify.bet import bet, charges
from leaveout._certify.transfer_bound import Pilot
from leaveout._certify.transfer_charge import LARGEST_STAND_IN, blurred_charges, stand_in
from leaveout._certify.transfer_pilot import Lottery, PilotRows


@pytest.mark.parametrize("delta", [0.05, 0.5])
@pytest.mark.parametrize("pilot", [[0, 0, 0], [0, 0, 1], [1, 1, 1]])
def test_the_bet_covers_every_coin_exactly(pilot, delta):
    m = 60
    highs = np.array(
        [
            bet(1.0 * (np.arange(m) < heads), np.array(pilot, float), -np.log(delta))
            for heads in range(m + 1)
        ]
    )
    # The miss rate peaks just above each possible bound.
    rates = [binom.pmf(np.arange(m + 1), m, p)[highs < p].sum() for p in highs[highs < 1] + 1e-9]
    assert max(rates) <= delta


def test_the_bet_is_nearly_the_exact_limit_when_nothing_is_lost():
    exact = 1 - 0.05 ** (1 / 1000)
    assert exact <= bet(np.zeros(1000), np.zeros(100), np.log(20)) <= 1.9 * exact


def random_rows(count):
    rng = np.random.default_rng(1)
    y = np.clip(rng.uniform(-0.2, 1.2, count), 0, 1)
    return y, rng.uniform(-0.5, 1.5, count), 10 ** rng.uniform(-3, 0.2, count)


def test_the_blurred_stand_in_is_never_below_the_loss():
    y, reference, blur = (column[:, None] for column in random_rows(1000))
    centre, base, width, top = stand_in(y, reference, blur)
    prediction = np.linspace(-2, 3, 401)
    x = prediction - centre
    low, high = (-width - x) / blur, (width - x) / blur
    inside = norm.cdf(high) - norm.cdf(low)
    edges = blur * ((x - width) * norm.pdf(low) - (x + width) * norm.pdf(high))
    mean = (base + x**2 + blur**2) * inside + edges + top * (1 - inside)
    slack = mean - (y - np.clip(prediction, 0, 1)) ** 2
    assert -1e-12 <= slack.min() <= 1e-12
    assert (base + width**2 <= top).all()
    assert top.max() <= LARGEST_STAND_IN < 1.104


@pytest.mark.parametrize("bankroll", [1.11, 3.0])
def test_the_closed_form_charge_bounds_the_integral(bankroll):
    y, reference, blur = random_rows(150)
    prediction = reference + np.random.default_rng(2).normal(size=150) * 0.3
    closed = blurred_charges(y, reference, prediction, blur, bankroll)

    def integral(centre, base, width, top, f, tau):
        low, high = np.clip((np.array([-width, width]) + centre - f) / tau, -12, 12)

        def saving(e):
            inside = charges(base + (f + tau * e - centre) ** 2, bankroll)
            return (inside - charges(top, bankroll)) * np.exp(-e * e / 2) / np.sqrt(2 * np.pi)

        return charges(top, bankroll) + (quad(saving, low, high)[0] if high > low else 0)

    rows = zip(*stand_in(y, reference, blur), prediction, blur, strict=True)
    exact = np.array([integral(*row) for row in rows])
    assert (closed >= exact - 1e-10).all()
    assert np.median(closed - exact) < 1e-5


def pilot_of(X, y, count, delta=0.05):
    return Pilot(PilotRows.of(np.c_[X, y], np.ones(len(y), bool)), count, -np.log(delta))


def test_the_pilot_is_the_same_in_any_blocks():
    rows = 1e6 + np.random.default_rng(0).normal(size=(20_000, 3))
    lottery = Lottery.of(len(rows), seed=5)

    def summary(start, stop):
        pilot, kept = lottery.draw(start, stop - start)
        return PilotRows.of(rows[start:stop][pilot], kept[pilot])

    whole = summary(0, 20_000)
    merged = summary(0, 0) + summary(0, 777) + summary(777, 777) + summary(777, 20_000)
    assert merged.size == whole.size == 4000
    np.testing.assert_array_equal(merged.probe, whole.probe)
    np.testing.assert_allclose(merged.scatter, whole.scatter, atol=1e-5)


def high(pilot, X, y, beta):
    ledger = pilot.ledger(beta[1:], beta[0])
    return ledger.settle(ledger.charge(X, y), len(y))


def test_charges_add_over_blocks_and_ignore_columns_that_the_pilot_never_saw():
    X, y = population("plain", 500).sample(500, np.random.default_rng(0))
    beta = np.array([0.15, 0.1, 0, 0])
    pilot = pilot_of(X[:100], y[:100], 400)
    ledger = pilot.ledger(beta[1:], beta[0])
    parts = ledger.charge(X[100:130], y[100:130]) + ledger.charge(X[130:], y[130:])
    whole = high(pilot, X[100:], y[100:], beta)
    assert ledger.settle(parts, 400) == pytest.approx(whole, rel=1e-12)

    padded = np.c_[X, np.zeros((500, 70))]
    pilot = pilot_of(padded[:100], y[:100], 400)
    assert high(pilot, padded[100:], y[100:], np.r_[beta, np.zeros(70)]) == pytest.approx(whole)


@pytest.mark.parametrize("name", [name for name in NAMES if name != "wide"])
def test_a_model_chosen_with_the_true_risk_in_hand_seldom_beats_the_bound(name):
    law, rng, misses = population(name, 300), np.random.default_rng(3), 0
    for _ in range(8):
        X, y = law.sample(300, rng)
        pilot = pilot_of(X[:60], y[:60], 240, delta=0.05)

        def margin(beta, X=X, y=y, pilot=pilot):
            risk = law.squared_risk(np.clip(beta[0] + law.X @ beta[1:], 0, 1))
            return high(pilot, X[60:], y[60:], beta) - risk

        start = np.linalg.lstsq(np.c_[np.ones(300), X], y)[0]
        misses += minimize(margin, start, method="Nelder-Mead", options={"maxfev": 30}).fun < 0
    assert misses <= 1


def test_a_wide_pilot_gives_the_same_bet_from_its_rows_as_from_their_products():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 61)) + rng.normal(size=(200, 61)) / 10
    table[:10, :3], table[:, -1] = 0, 1 / (1 + np.exp(table[:, 5]))
    rows, coef = PilotRows.of(table[:10], np.ones(10, bool)), rng.normal(size=60) / 1000
    # Each row twice in the probe changes no mean, but hides that it holds the whole pilot.
    doubled = PilotRows(rows.size, rows.mean, rows.scatter, np.repeat(rows.probe, 2, axis=0))
    totals = []
    for pilot in (rows, doubled):
        ledger = Pilot(pilot, 190, 3.0).ledger(coef, 0.5, two_sided=True)
        costs = [wager.cost(ledger.shift) for wager in ledger.wagers]
        totals.append(np.r_[ledger.charge(table[10:, :-1], table[10:, -1]), costs])
    assert totals[0] == pytest.approx(totals[1], rel=1e-6)
