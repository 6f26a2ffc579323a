"""Stability and moments of ridge regression without an intercept."""

import math
from dataclasses import dataclass

import numpy as np

from leaveout._types import Array
from leaveout.bounds import _checks as check
from leaveout.bounds._general import KAPPA

# Far past any useful bound, and low enough that no constant overflows.
LARGEST_RHO = 1e50


@dataclass(frozen=True)
class RidgeConstants:
    """Everything that depends only on ρ = x_bound² / lam, for y of unit size."""

    rho: float

    @classmethod
    def of(cls, lam: float, x_bound: float) -> "RidgeConstants":
        x_bound = check.positive("x_bound", x_bound)
        rho = x_bound * (x_bound / check.positive("lam", lam))
        if rho > LARGEST_RHO:
            raise ValueError(f"x_bound² / lam must be at most {LARGEST_RHO:g}, got {rho:g}.")
        return cls(rho)

    @property
    def a(self) -> float:
        """The largest prediction."""
        return math.sqrt(self.rho) / 2 if self.rho >= 1 else self.rho / (1 + self.rho)

    @property
    def largest_loss(self) -> float:
        return (1 + self.a) ** 2

    def g(self, q: Array) -> Array:
        """n times the stability of order q >= 2."""
        a = self.a
        return 2 * (1 + a) * ((1 + a) * self.rho ** (1 - 2 / q) * a ** (2 / q) + a)

    def centred_moment(self, n: int, q: Array, *, bounded: bool) -> Array:
        """The sharp bound on ‖Δ − EΔ‖_q."""
        if bounded:
            return ((q - 1) / float(n)) ** 0.5 * (2 * self.g(q) + self.largest_loss / 2)
        return ((q - 1) / float(n)) ** 0.5 * (2 * self.g(math.inf) + self.largest_loss)

    @property
    def gammas(self) -> tuple[float, float, float, float]:
        """Γ_0, which the paper lacks, and its Γ_1, Γ_2 and Γ_3 at η = 0."""
        rho, root = self.rho, math.sqrt(KAPPA)
        growth = (2 + rho) * (1 + rho)
        second = 2 * root * rho * ((8 + math.sqrt(2)) * growth + 4 * rho)
        return 2 * root, 8 * root * rho, second, 2 * rho * growth


def _squared_size(y_bound: float | None, y_norm: float | None) -> float:
    if (y_bound is None) == (y_norm is None):
        raise ValueError(
            "Give exactly one of y_bound (a bound on |y|) and y_norm (a bound on its L^2q norm)."
        )
    name, given = ("y_bound", y_bound) if y_norm is None else ("y_norm", y_norm)
    size = check.finite(name, given, 0)
    return size * size


def ridge_stability(
    n: int,
    *,
    q: float,
    lam: float,
    x_bound: float,
    y_bound: float | None = None,
    y_norm: float | None = None,
    form: str = "sharp",
) -> float:
    """Bound the L^q stability of ridge regression under the squared loss (Theorem 1).

    With ρ = x_bound² / lam, and a = √ρ / 2 if ρ ≥ 1 and ρ / (1 + ρ) otherwise::

        sharp, bounded y   g_q y_bound² / n,  g_q = 2(1 + a) [(1 + a) ρ^(1 − 2/q) a^(2/q) + a]
        sharp, any y       g_∞ y_norm² / n
        paper              2ρ (2 + ρ)(1 + ρ) y_norm² / n

    Orders below 2 use g_2. The paper's conditions on lam and η are not needed.

    Parameters
    ----------
    n : int
        Rows, at least 2.
    q : float
        At least 1; may be infinite, which gives uniform stability.
    lam : float
        The model minimises mean((y − Xβ)²) + lam |β|², with no intercept. On n rows that is
        scikit-learn's ``alpha = n * lam``, so alpha shrinks when a row is removed.
    x_bound : float
        A bound on the Euclidean length of a row, over the population and not just the sample.
    y_bound, y_norm : float
        Give one: a bound on |y|, or on (E|y|^(2q))^(1/(2q)).
    form : {"sharp", "paper"}

    Examples
    --------
    >>> ridge_stability(1000, q=2, lam=1, x_bound=1, y_bound=1)
    0.00375
    """
    n, q = check.count("n", n, 2), check.order(q)
    ridge, size = RidgeConstants.of(lam, x_bound), _squared_size(y_bound, y_norm)
    if not check.is_sharp(form):
        return ridge.gammas[3] * size / n
    return ridge.g(math.inf if y_bound is None else max(q, 2)) * size / n


def ridge_coefficient_change(
    n: int,
    *,
    lam: float,
    x_bound: float,
    y_bound: float | None = None,
    y: Array | None = None,
    row: int = 0,
    form: str = "sharp",
) -> float:
    """Bound the distance that ridge's coefficients move when one row is removed (Lemma 1).

    The bound is [ρ (|y_row| + f) + f] / (n x_bound), where f bounds the predictions of the fit
    without that row. In the paper's form f is ρ times the mean of the other |y|. The sharp one
    takes a times their root mean square, if that is less.

    Parameters
    ----------
    n, lam, x_bound, form
        As in `ridge_stability`. This holds for every sample, so its own maxima will do.
    y_bound : float
    y : array of shape (n,)
        Give one: a bound on |y|, or the sample's own targets, which need no bound.
    row : int
        The position in `y` of the row that is removed.
    """
    ridge, n = RidgeConstants.of(lam, x_bound), check.count("n", n, 2)
    own, others = _sizes(y_bound, y, row)
    if y is not None and len(others) != n - 1:
        raise ValueError(f"y must have n = {n} values, got {len(others) + 1}.")
    reach = _reach(ridge, others, form)
    return (ridge.rho * (own + reach) + reach) / (n * x_bound)


def ridge_residual_sum(
    *,
    lam: float,
    x_bound: float,
    y_bound: float | None = None,
    y: Array | None = None,
    row: int = 0,
    y_new: float | None = None,
    form: str = "sharp",
) -> float:
    """Bound the sum of ridge's residuals at a new row, with and without one row (Lemma 2).

    The bound is 2 |y_new| plus the f of `ridge_coefficient_change` for each of the two fits. The
    printed lemma has x_bound where ρ needs its square, and is false for x_bound > 1.

    Parameters
    ----------
    lam, x_bound, y_bound, y, row, form
        As in `ridge_coefficient_change`.
    y_new : float
        With `y`, the new row's target.
    """
    ridge, (own, others) = RidgeConstants.of(lam, x_bound), _sizes(y_bound, y, row)
    new = own if y is None else abs(check.finite("y_new", y_new))
    return 2 * new + _reach(ridge, others, form) + _reach(ridge, np.r_[own, others], form)


def _sizes(y_bound: float | None, y: Array | None, row: int) -> tuple[float, Array]:
    """The size of the removed row's target, and those of the others."""
    if (y_bound is None) == (y is None):
        raise ValueError("Give exactly one of y_bound (a bound on |y|) and y (the targets).")
    sizes = (
        np.full(2, check.finite("y_bound", y_bound, 0)) if y is None else abs(np.asarray(y, float))
    )
    if sizes.ndim != 1 or len(sizes) < 2 or not np.isfinite(sizes).all():
        raise ValueError("y must be a list of at least 2 finite numbers.")
    if check.count("row", row, 0) >= len(sizes) and y is not None:
        raise ValueError(f"row must be below {len(sizes)}, got {row}.")
    row *= y is not None
    return float(sizes[row]), np.delete(sizes, row)


def _reach(ridge: RidgeConstants, sizes: Array, form: str) -> float:
    """The largest prediction of a fit on targets of these sizes."""
    by_mean = ridge.rho * float(sizes.mean())
    by_squares = ridge.a * math.hypot(*sizes) / math.sqrt(len(sizes))
    return min(by_mean, by_squares) if check.is_sharp(form) else by_mean


def ridge_loss_spread(
    *,
    q: float,
    lam: float,
    x_bound: float,
    y_bound: float | None = None,
    y_norm: float | None = None,
    form: str = "sharp",
) -> float:
    """Bound V_q, the L^q norm of the difference of ridge's losses at two rows (Proposition 3).

    With c = 1 for bounded y and 2^(1/q) otherwise, and y's bound or norm written B::

        sharp   c (1 + a)² B²
        paper   (c + 4ρ + 4ρ²) B²

    The printed proposition lacks c, which comes from y² − y′², and is false.

    Parameters
    ----------
    q, lam, x_bound, y_bound, y_norm, form
        As in `ridge_stability`.
    """
    q = check.order(q)
    ridge, size = RidgeConstants.of(lam, x_bound), _squared_size(y_bound, y_norm)
    pair = 2 ** (1 / q) if y_bound is None else 1.0
    if check.is_sharp(form):
        return pair * ridge.largest_loss * size
    return (pair + 4 * ridge.rho * (1 + ridge.rho)) * size


def ridge_moment_bound(
    n: int,
    *,
    q: float,
    lam: float,
    x_bound: float,
    y_bound: float | None = None,
    y_norm: float | None = None,
    centered: bool = False,
    form: str = "sharp",
) -> float:
    """Bound ‖Δ‖_q, or ‖Δ − EΔ‖_q, for ridge regression (Corollary 1).

    With M = (1 + a)², the centred bound is::

        sharp, bounded y   √((q − 1) / n) (2 g_q + M / 2) y_bound²
        sharp, any y       √((q − 1) / n) (2 g_∞ + M) y_norm²
        paper              √(q / n) (Γ_0 + Γ_1 + Γ_2) y_norm²

    and the other adds a bound on the stability. The printed corollary lacks Γ_0 = 2√κ, and is
    false.

    Parameters
    ----------
    n : int
        Rows, at least 3.
    q : float
        Finite and at least 2.
    lam, x_bound, y_bound, y_norm, form
        As in `ridge_stability`.
    centered : bool
        Whether to bound Δ − EΔ rather than Δ.
    """
    n, q = check.count("n", n, 3), check.finite("q", q, 2)
    ridge, size = RidgeConstants.of(lam, x_bound), _squared_size(y_bound, y_norm)
    if check.is_sharp(form):
        moment = size * ridge.centred_moment(n, q, bounded=y_bound is not None)
    else:
        moment = size * math.sqrt(q / n) * sum(ridge.gammas[:3])
    if centered:
        return moment
    return moment + ridge_stability(
        n, q=1, lam=lam, x_bound=x_bound, y_bound=y_bound, y_norm=y_norm, form=form
    )
