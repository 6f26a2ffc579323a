"""Half-widths for ridge regression without an intercept."""

import math
from functools import partial

import numpy as np

from leaveout.bounds import _checks as check
from leaveout.bounds._general import second_moment_bound, tail_from_moments
from leaveout.bounds._inverse import rows_needed
from leaveout.bounds._ridge import RidgeConstants

# Markov's inequality holds at each order, and the choice does not look at the data.
ORDERS = np.arange(200, 10_001) / 100


def _chebyshev(n: int, g: float, loss_sd: float, delta: float) -> float:
    root_mean_square = second_moment_bound(
        n, stability=g / n, previous_stability=g / (n - 1), loss_sd=loss_sd
    )
    return root_mean_square / math.sqrt(delta)


def ridge_half_widths(
    n: int, *, lam: float, x_bound: float, y_bound: float, delta: float = 0.05
) -> dict[str, float]:
    """The half-width that each line of proof gives for ridge with bounded y.

    Parameters
    ----------
    n, lam, x_bound, y_bound, delta
        As in `ridge_half_width`, which returns the least of these.

    Returns
    -------
    dict
        ``"chebyshev"`` (from the second moment), ``"mcdiarmid"`` (bounded differences),
        ``"moment"`` (sharp Theorem 2), ``"efron_stein"`` (the paper's route, with its best
        constants), ``"bousquet_elisseeff"`` (uniform stability) and ``"largest_loss"``.
    """
    n, delta = check.count("n", n, 3), check.probability("delta", delta)
    ridge, y_bound = RidgeConstants.of(lam, x_bound), check.finite("y_bound", y_bound, 0)
    top, g_2, g_inf = ridge.largest_loss, ridge.g(2), ridge.g(math.inf)
    mean_loss = min(top / 2, (1 + ridge.rho / (n - 1)) ** 2)
    gaussian = math.sqrt((math.log(2) - math.log(delta)) / (2 * n))
    markov = delta ** (-1 / ORDERS) * ridge.centred_moment(n, ORDERS, bounded=True)
    kappa = 0.5 / (1 - (1 - 1 / ORDERS) ** (ORDERS / 2))
    widths = {
        "chebyshev": _chebyshev(n, g_2, math.sqrt(mean_loss * (top - mean_loss)), delta),
        "mcdiarmid": g_2 / n + top * (1 + 8 * ridge.rho) * gaussian,
        "moment": g_2 / n + markov.min(),
        "efron_stein": g_2 / n + (2 * np.sqrt(2 * kappa) * markov).min(),
        "bousquet_elisseeff": g_inf / n + (4 * g_inf + top) * gaussian,
        "largest_loss": top,
    }
    return {name: float(width) * y_bound * y_bound for name, width in widths.items()}


def _sub_gaussian(n: int, ridge: RidgeConstants, mean: float, v: float, delta: float) -> float:
    squared_norms = (abs(mean) + 2 * math.e * np.sqrt(2 * ORDERS * v)) ** 2
    g_inf = ridge.g(math.inf)
    moments = squared_norms * (ridge.centred_moment(n, ORDERS, bounded=False) + g_inf / n)
    second = squared_norms[0] * _chebyshev(n, g_inf, ridge.largest_loss, delta)
    return float(min((delta ** (-1 / ORDERS) * moments).min(), second))


def ridge_half_width(
    n: int,
    *,
    lam: float,
    x_bound: float,
    y_bound: float | None = None,
    y_mean: float | None = None,
    y_subgaussian: float | None = None,
    delta: float = 0.05,
    form: str = "sharp",
) -> float:
    """Bound the gap between ridge's leave-one-out and true mean squared errors (Theorems 3, 4).

    With probability at least 1 − delta, the gap is at most the value returned. The sharp form for
    bounded y is the least of `ridge_half_widths`. With x = 1 + ln(1 / delta), the paper's is::

        bounded y        Γ y_bound² √(2ex / n)
        sub-Gaussian y   Γ [2 √(2ex) y_mean² + 16e² (2ex)^(3/2) y_subgaussian] / √n

    where Γ = Γ_0 + Γ_1 + Γ_2 + Γ_3. The printed theorems lack Γ_0 = 2√κ, and are false.

    Parameters
    ----------
    n : int
        Rows, at least 3.
    lam : float
        The model minimises mean((y − Xβ)²) + lam |β|², with no intercept. Leave-one-out with
        scikit-learn's `alpha` has ``lam = alpha / (n - 1)``, and the bound is then about the fit
        on all rows with ``alpha * n / (n - 1)``. It and any scaling of X are fixed before the
        data are seen; to choose among m settings, divide `delta` by m.
    x_bound : float
        A bound on the Euclidean length of a row, over the population and not just the sample.
    y_bound : float, optional
        A bound on |y| over the population.
    y_mean, y_subgaussian : float, optional
        In place of `y_bound`: a bound on |Ey|, and a v with ‖y − Ey‖_q ≤ 2e √(vq) for all q ≥ 1.
    delta : float
        The probability of failure.
    form : {"sharp", "paper"}

    Examples
    --------
    >>> round(ridge_half_width(10_000, lam=1, x_bound=1, y_bound=1), 4)
    0.0517
    >>> round(ridge_half_width(10_000, lam=1, x_bound=1, y_bound=1, form="paper"), 2)
    7.44
    """
    n, delta = check.count("n", n, 3), check.probability("delta", delta)
    ridge, sharp = RidgeConstants.of(lam, x_bound), check.is_sharp(form)
    if y_bound is not None and y_mean is None and y_subgaussian is None:
        if sharp:
            widths = ridge_half_widths(n, lam=lam, x_bound=x_bound, y_bound=y_bound, delta=delta)
            return min(widths.values())
        scales, powers = [check.finite("y_bound", y_bound, 0) ** 2], [0.5]
    elif y_bound is None and y_mean is not None and y_subgaussian is not None:
        mean, v = check.finite("y_mean", y_mean), check.finite("y_subgaussian", y_subgaussian, 0)
        if sharp:
            return _sub_gaussian(n, ridge, mean, v, delta)
        scales, powers = [2 * mean**2, 16 * math.e**2 * v], [0.5, 1.5]
    else:
        raise ValueError("Give either y_bound, or both y_mean and y_subgaussian.")
    tail = tail_from_moments(scales, powers, delta=delta, form="paper")
    return sum(ridge.gammas) / math.sqrt(n) * tail


def ridge_rows_needed(
    half_width: float,
    *,
    lam: float,
    x_bound: float,
    y_bound: float | None = None,
    y_mean: float | None = None,
    y_subgaussian: float | None = None,
    delta: float = 0.05,
    form: str = "sharp",
) -> int:
    """The fewest rows at which `ridge_half_width` is at most `half_width`.

    Parameters
    ----------
    half_width : float
        The gap in mean squared error that can be tolerated.
    lam, x_bound, y_bound, y_mean, y_subgaussian, delta, form
        As in `ridge_half_width`. It is lam that stays fixed as the rows grow, not alpha.

    Examples
    --------
    >>> ridge_rows_needed(0.05, lam=1, x_bound=1, y_bound=1)
    10672
    """
    width_at = partial(ridge_half_width, lam=lam, x_bound=x_bound, delta=delta, form=form)
    width_at = partial(width_at, y_bound=y_bound, y_mean=y_mean, y_subgaussian=y_subgaussian)
    return rows_needed(width_at, half_width, least=3)
