"""The a-priori bounds: reference values, exact laws and input checks."""

import doctest
import itertools
import math

import numpy as np
import pytest
from scipy.stats import binom, norm

from leaveout import bounds
from leaveout.bounds import _general, _knn, _ridge, _ridge_tails

FORMS = ["sharp", "paper"]
RIDGE_CASES = [(1000, 1, 0.05), (10_000, 0.01, 0.05), (1_000_000, 10, 0.05), (10_000, 1, 1e-6)]
RIDGE_VALUES = {
    "a": [0.5, 0.009900990099, 1.58113883, 0.5],
    "g_2": [3.75, 0.04019407921, 29.23024947, 3.75],
    "g_inf": [6, 0.0403960396, 141.4078309, 6],
    "theorem_3": [23.5310546, 0.1313131381, 147.5323839, 14.32852586],
    "theorem_4": [616.0914127, 3.438048066, 3862.701283, 1371.595201],
    "moment": [1.192228445, 0.02149148151, 0.2763698352, 1.076400575],
    "efron_stein": [3.45375, 0.06536937273, 0.7816384931, 3.403947598],
    "bousquet_elisseeff": [1.133357197, 0.016049794, 0.777374215, 0.7076138603],
    "mcdiarmid": [0.8734255519, 0.0149633991, 0.7329212307, 0.5457856922],
    "chebyshev": [0.1758034194, 0.02282363995, 0.01077330152, 11.56185102],
    "sub_gaussian": [0.8721749132, 0.1149660494, 0.07667962822, 14.6442186],
    "best": [0.1758034194, 0.0149633991, 0.01077330152, 0.5457856922],
}


@pytest.mark.parametrize("case", range(4))
def test_ridge_reference_values(case):
    n, rho, delta = RIDGE_CASES[case]
    ridge = {"lam": 9 / rho, "x_bound": 3}
    bounded = {**ridge, "y_bound": 1}
    light = {**ridge, "y_mean": 0.5, "y_subgaussian": 0.01}
    found = bounds.ridge_half_widths(n, delta=delta, **bounded) | {
        "a": bounds.ridge_residual_sum(**bounded) / 2 - 1,
        "g_2": n * bounds.ridge_stability(n, q=2, **bounded),
        "g_inf": n * bounds.ridge_stability(n, q=np.inf, **bounded),
        "theorem_3": bounds.ridge_half_width(n, delta=delta, form="paper", **bounded),
        "theorem_4": bounds.ridge_half_width(n, delta=delta, form="paper", **light),
        "sub_gaussian": bounds.ridge_half_width(n, delta=delta, **light),
        "best": bounds.ridge_half_width(n, delta=delta, **bounded),
    }
    for name, values in RIDGE_VALUES.items():
        assert found[name] == pytest.approx(values[case], rel=1e-9), name


@pytest.mark.parametrize(
    ("k", "flips", "paper_ratio", "binary", "general"),
    [
        (1, 0.5, 3.192, 0.1234744871, 0.1234744871),
        (2, 0.8888888889, 2.539, 0.1529230856, 0.2141320344),
        (3, 0.75, 3.685, 0.1434213562, 0.2579509757),
        (4, 1.0368, 3.078, 0.163424437, 0.2955475947),
        (5, 0.9375, 3.806, 0.1571103501, 0.3290370349),
        (15, 1.571044922, 3.934, 0.1988426012, 0.5672680509),
    ],
)
def test_knn_reference_values(k, flips, paper_ratio, binary, general):
    two = {"k": k, "n_classes": 2}
    assert 1000 * bounds.knn_stability(1000, **two) == pytest.approx(flips, rel=1e-9)
    assert 1000 * bounds.knn_stability(1000, q=2, **two) ** 2 == pytest.approx(flips, rel=1e-9)
    assert round(1000 * bounds.knn_stability(1000, k=k, form="paper") / flips, 3) == paper_ratio
    assert bounds.knn_half_width(1000, **two) == pytest.approx(binary, rel=1e-9)
    for other in [{"n_classes": 3}, {}, {"n_classes": 2, "weighted": True}]:
        assert bounds.knn_half_width(1000, k=k, **other) == pytest.approx(general, rel=1e-9)


class CoinRidge:
    """Ridge with X = 1 and y a coin: every quantity is a function of the number of heads."""

    def __init__(self, n, lam, p=0.5):
        self.n, self.lam, self.p = n, lam, p
        heads = np.arange(n + 1)
        self.mass = binom.pmf(heads, n, p)
        full = self.fit(heads, n)
        loo = heads * (1 - self.fit(heads - 1, n - 1)) ** 2
        loo += (n - heads) * self.fit(heads, n - 1) ** 2
        self.loo = loo / n
        self.risk = p * (1 - full) ** 2 + (1 - p) * full**2
        self.gap = self.loo - self.risk

    def fit(self, heads, n):
        return heads / (n * (1 + self.lam))

    def norm(self, values, q, centered=False):
        return (self.mass @ np.abs(values - centered * (self.mass @ values)) ** q) ** (1 / q)

    def _over_two_coins(self, n, q, difference):
        heads, coin = np.arange(n), [1 - self.p, self.p]
        total = sum(
            coin[i] * coin[j] * binom.pmf(heads, n - 1, self.p) @ abs(difference(heads, i, j)) ** q
            for i, j in itertools.product([0, 1], repeat=2)
        )
        return total ** (1 / q)

    def stability(self, n, q):
        return self._over_two_coins(
            n, q, lambda h, j, y: (y - self.fit(h + j, n)) ** 2 - (y - self.fit(h, n - 1)) ** 2
        )

    def spread(self, q):
        m = self.n - 1
        return self._over_two_coins(
            self.n, q, lambda h, y, z: (y - self.fit(h, m)) ** 2 - (z - self.fit(h, m)) ** 2
        )

    def miss_rate(self, half_width):
        return self.mass[np.abs(self.gap) > half_width].sum()


def test_the_printed_theorem_3_fails_where_the_corrected_bounds_hold():
    law, rho = CoinRidge(100, lam=1e5), 1e-5
    growth = (1 + (1 + rho) / 0.5) * (1 + rho)
    printed_gamma = 2 * rho * (math.sqrt(1.271) * (4 + (8 + 2**0.5) * growth + 4 * rho) + growth)
    printed = printed_gamma * math.sqrt(2 * math.e * (1 + math.log(20)) / 100)
    assert printed == pytest.approx(3.668e-4, rel=1e-3)
    assert law.miss_rate(printed) == pytest.approx(0.9204, abs=1e-4)
    assert law.spread(2) == pytest.approx(0.7071, abs=1e-4)

    ridge = {"lam": 1e5, "x_bound": 1}
    light = {"y_mean": 0.5, "y_subgaussian": 1 / (16 * math.e**2)}
    for form in FORMS:
        assert law.spread(2) <= bounds.ridge_loss_spread(q=2, y_bound=1, form=form, **ridge)
        assert law.norm(law.gap, 2) <= bounds.ridge_moment_bound(
            100, q=2, y_bound=1, form=form, **ridge
        )
        for size in [{"y_bound": 1}, light]:
            assert law.miss_rate(bounds.ridge_half_width(100, form=form, **ridge, **size)) <= 0.05


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("lam", [1e-3, 0.3, 30, 1e5])
@pytest.mark.parametrize(("n", "p"), [(3, 0.5), (40, 0.02), (500, 0.5)])
def test_bounds_hold_on_exact_laws(n, p, lam, form):
    law = CoinRidge(n, lam, p)
    for q in [2, 3.5, 12]:
        now, before, spread = law.stability(n, q), law.stability(n - 1, q), law.spread(q)
        common = {"q": q, "form": form}
        assert law.norm(law.risk, q, True) <= bounds.risk_moment_bound(n, stability=now, **common)
        measured = {"previous_stability": before, "spread": spread, **common}
        assert law.norm(law.loo, q, True) <= bounds.loo_moment_bound(n, **measured)
        assert law.norm(law.gap, q, True) <= bounds.moment_bound(n, stability=now, **measured)
        for size in [{"y_bound": 1}, {"y_norm": p ** (1 / (2 * q))}]:
            given = {"lam": lam, "x_bound": 1, **size, **common}
            assert now <= bounds.ridge_stability(n, **given)
            assert spread <= bounds.ridge_loss_spread(**given)
            for centered in [False, True]:
                bound = bounds.ridge_moment_bound(n, centered=centered, **given)
                assert law.norm(law.gap, q, centered) <= bound
    assert law.norm(law.gap, 2) <= bounds.second_moment_bound(
        n,
        stability=law.stability(n, 2),
        previous_stability=law.stability(n - 1, 2),
        loss_sd=law.spread(2) / math.sqrt(2),
    )
    for delta in [0.5, 0.05, 1e-4]:
        width = bounds.ridge_half_width(n, lam=lam, x_bound=1, y_bound=1, delta=delta, form=form)
        assert law.miss_rate(width) <= delta


@pytest.mark.parametrize("form", FORMS)
def test_deterministic_ridge_lemmas(form):
    rng = np.random.default_rng(0)
    for _ in range(300):
        n, d, lam = int(rng.integers(2, 9)), rng.integers(1, 4), 10 ** rng.uniform(-1, 3)
        X = rng.normal(size=(n + 1, d))
        X *= 4 * rng.choice([1, 0.2], (n + 1, 1)) / np.linalg.norm(X, axis=1, keepdims=True)
        y = rng.choice([-2.0, 2.0], n + 1)
        full, fewer = (
            np.linalg.solve(X[:m].T @ X[:m] + m * lam * np.eye(d), X[:m].T @ y[:m])
            for m in (n, n - 1)
        )
        given = {"lam": lam, "x_bound": 4, "y_bound": 2 + 1e-12, "form": form}
        residuals = y[n] - X[n] @ full, y[n] - X[n] @ fewer
        assert np.linalg.norm(full - fewer) <= bounds.ridge_coefficient_change(n, **given)
        assert abs(sum(residuals)) <= bounds.ridge_residual_sum(**given)
        change = abs(residuals[0] ** 2 - residuals[1] ** 2)
        assert change <= bounds.ridge_stability(n, q=np.inf, **given)


@pytest.mark.parametrize("k", [1, 3, 5, 7])
def test_fair_coins_attain_the_knn_stability(k):
    labels = np.array(list(itertools.product([0, 1], repeat=k + 1)))
    votes_without = labels.sum(axis=1, keepdims=True) - labels > k / 2
    flips = (votes_without != votes_without[:, -1:]).sum(axis=1).mean()
    assert 50 * bounds.knn_stability(50, k=k, n_classes=2) == pytest.approx(flips)


def test_tail_from_moments():
    for delta in [0.9, 0.05, 1e-9]:
        # A standard normal variable has ‖X‖_q ≤ √q.
        sharp, paper = (bounds.tail_from_moments([1], [0.5], delta=delta, form=f) for f in FORMS)
        assert norm.isf(delta / 2) < sharp < paper
        for form in FORMS:
            # X = 1 meets this moment bound, and breaks the printed proposition.
            assert bounds.tail_from_moments([2], [0.5], constant=1 / 8, delta=delta, form=form) >= 1


@pytest.mark.parametrize(
    ("inverse", "width", "options"),
    [
        (bounds.knn_rows_needed, bounds.knn_half_width, {"k": 7, "n_classes": 4}),
        (bounds.ridge_rows_needed, bounds.ridge_half_width, {"lam": 2, "x_bound": 3, "y_bound": 2}),
        (
            bounds.ridge_rows_needed,
            bounds.ridge_half_width,
            {"lam": 1e-3, "x_bound": 1, "y_mean": 1, "y_subgaussian": 0.1, "form": "paper"},
        ),
    ],
)
def test_rows_needed_is_the_first_that_is_enough(inverse, width, options):
    n = inverse(0.03, delta=0.1, **options)
    assert width(n, delta=0.1, **options) <= 0.03 < width(n - 1, delta=0.1, **options)


def test_rows_needed_at_the_extremes():
    assert bounds.knn_rows_needed(1, k=5) == 7
    with pytest.raises(ValueError, match="more than 1e\\+30 rows"):
        bounds.knn_rows_needed(1e-20, k=5)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"n": 2}, ValueError, "n must be at least 3"),
        ({"n": 10.5}, TypeError, "n must be a whole number"),
        ({"lam": 0}, ValueError, "lam must be positive"),
        ({"lam": 1e-300}, ValueError, "lam must be at most"),
        ({"x_bound": np.inf}, ValueError, "x_bound must be finite"),
        ({"y_bound": -1}, ValueError, "y_bound must be at least 0"),
        ({"y_bound": "1"}, TypeError, "y_bound must be a number"),
        ({"y_bound": None}, ValueError, "either y_bound"),
        ({"y_mean": 0}, ValueError, "either y_bound"),
        ({"delta": np.nan}, ValueError, "delta must lie strictly between"),
        ({"form": "printed"}, ValueError, "'sharp' or 'paper'"),
    ],
)
def test_bad_ridge_arguments(change, error, message):
    with pytest.raises(error, match=message):
        bounds.ridge_half_width(**{"n": 100, "lam": 1, "x_bound": 1, "y_bound": 1} | change)


def test_other_bad_arguments():
    with pytest.raises(ValueError, match="n must be at least 7"):
        bounds.knn_half_width(6, k=5)
    with pytest.raises(ValueError, match="two classes"):
        bounds.knn_stability(100, k=5, n_classes=3, form="paper")
    with pytest.raises(ValueError, match="q must be at least 1"):
        bounds.knn_stability(100, k=5, q=0.5)
    with pytest.raises(ValueError, match="exactly one of y_bound"):
        bounds.ridge_stability(100, q=2, lam=1, x_bound=1)
    with pytest.raises(ValueError, match="q must be at least 2"):
        bounds.efron_stein([1], q=1)
    with pytest.raises(ValueError, match="same length"):
        bounds.tail_from_moments([1, 2], [0.5])


@pytest.mark.parametrize("module", [_general, _knn, _ridge, _ridge_tails])
def test_examples_in_docstrings(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed


@pytest.mark.parametrize("form", ["sharp", "paper"])
def test_lemmas_1_and_2_hold_for_unbounded_targets(form):
    rng, closest = np.random.default_rng(0), np.zeros(2)
    for _ in range(400):
        n, lam = rng.integers(2, 9), 10 ** rng.uniform(-2, 3)
        X, (*y, y_new) = rng.normal(size=(n + 1, rng.integers(1, 3))), rng.standard_cauchy(n + 1)
        y, row = np.array(y), int(rng.integers(n))
        full, fewer = (
            np.linalg.solve(A.T @ A + len(b) * lam * np.eye(A.shape[1]), A.T @ b)
            for A, b in [(X[:n], y), (np.delete(X[:n], row, 0), np.delete(y, row))]
        )
        given = {"lam": lam, "x_bound": np.linalg.norm(X, axis=1).max(), "y": y, "row": row}
        change = bounds.ridge_coefficient_change(int(n), form=form, **given)
        total = bounds.ridge_residual_sum(y_new=y_new, form=form, **given)
        ratios = (
            np.linalg.norm(full - fewer) / change,
            abs(2 * y_new - X[n] @ (full + fewer)) / total,
        )
        closest = np.maximum(closest, ratios)
    assert (closest <= 1 + 1e-12).all()
    assert (closest > 0.9).all()


@pytest.mark.parametrize("q", [2, 3, 8])
def test_proposition_2_in_its_own_form(q):
    """On five biased coins, for random functions and for their sum, by the exact law."""
    rng, points = np.random.default_rng(0), np.indices((2,) * 10).reshape(10, -1).T
    first, second, bits = points[:, :5], points[:, 5:], 2 ** np.arange(5)
    mass = np.where(points, 0.2, 0.8).prod(axis=1)
    for table in [*rng.standard_cauchy((20, 32)), np.array([bin(i).count("1") for i in range(32)])]:
        F = table[first @ bits]
        redrawn = table[(first @ bits)[:, None] + (second - first) * bits]
        norm = (mass @ ((F[:, None] - redrawn) ** 2).sum(axis=1) ** (q / 2)) ** (2 / q)
        moment = (mass @ abs(F - mass @ F) ** q) ** (1 / q)
        assert moment <= bounds.efron_stein(sum_of_squares=norm, q=q) * (1 + 1e-12)
    paper = bounds.efron_stein(sum_of_squares=norm, q=q, form="paper")
    assert paper == pytest.approx((2 * 1.271 * q * norm) ** 0.5)
    assert q > 2 or moment == pytest.approx(bounds.efron_stein(sum_of_squares=norm, q=2))
