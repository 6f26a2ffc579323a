"""Scores of pooled predictions, each with the influence of a row, which gives its error bar."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from leaveout._data.arrays import sums_by
from leaveout._inference.interval import coin_interval
from leaveout._types import Array, Floats

CALL_SCORES = ("balanced_accuracy", "recall", "specificity", "precision", "f1", "mcc")
_NEWTON_STEPS = 50
# Chosen on the design tables of benchmarks/scores.py: the weight of an unseen row, and how far a
# sample understates a variance, always and for having few units.
_UNSEEN, _UNDERSTATED, _FEW_UNITS = 0.75, 1.1, 3


class UndefinedScoreError(ValueError):
    """The rows at hand give a score no value; the message says why."""


@dataclass(frozen=True, eq=False)
class Linearised:
    """A score that, to first order, moves as the mean of ``influence(y, predictions)`` does.

    One more row could move it by about its range over `count`.
    """

    value: float
    influence: Callable[[Array, Array], Array]
    count: float


def bounded_interval(
    value: float, variance: float, count: float, units: float, tail: float
) -> tuple[float, float]:
    """For a score in [0, 1], Clopper and Pearson's interval for coin flips of the same variance.

    The variance allows for one unseen row, and for being estimated from so many `units`.
    """
    value = min(max(value, 0.0), 1.0)
    variance = variance * (_UNDERSTATED + _FEW_UNITS / units) + _UNSEEN / count**2
    variance *= (special.stdtrit(max(units - 1, 1), 0.975) / special.ndtri(0.975)) ** 2
    inner = (value * count + _UNSEEN) / (count + 2 * _UNSEEN)
    return coin_interval(value, inner * (1 - inner) / variance, tail)


def call_score(name: str, table: Floats, n_rows: float, classes: list[str]) -> Linearised:
    """A score of `Caller.margins`: of the second of two classes, or else the mean over all."""
    _, actual, called = table
    wanted = np.arange(2) == 1 if len(classes) == 2 else (actual > 0) | (called > 0)
    if name == "balanced_accuracy" or (name == "recall" and len(classes) > 2):
        wanted = actual > 0
    sizes = {"precision": called, "specificity": actual.sum() - actual, "f1": actual + called}
    size = sizes.get(name, actual)
    if name in ("balanced_accuracy", "mcc") and np.count_nonzero(actual) < 2:
        raise UndefinedScoreError(f"every row is of class {classes[actual.argmax()]}")
    if name != "mcc" and (empty := wanted & (size <= 0)).any():
        how = {"precision": "no row is predicted to be", "specificity": "every row is"}
        raise UndefinedScoreError(
            f"{how.get(name, 'no row is')} of class {classes[empty.argmax()]}"
        )
    # A step along the imaginary axis gives the derivatives with no rounding error.
    steps = 1e-20j * actual.sum() * np.eye(table.size).reshape(-1, *table.shape)
    slopes = (_of_margins(name, table + steps, wanted).imag / 1e-20).reshape(table.shape)
    count = 4 * actual[actual > 0].min() if name == "mcc" else size[wanted].min() * wanted.sum()
    return Linearised(
        float(_of_margins(name, table, wanted)),
        lambda y, calls: slopes[0, y] * (y == calls) + slopes[1, y] + slopes[2, calls],
        count * n_rows / actual.sum() / (2 if name == "f1" else 1),
    )


def mcc_with_more_hits(table: Floats, weight: float) -> float:
    """The MCC if that much more of the rarest class were found. A few hits move it very far."""
    hits, actual, called = table
    rarest = np.arange(len(hits)) == np.where(actual > 0, actual, np.inf).argmin()
    more, false = rarest * np.minimum(weight, actual - hits), ~rarest * (called - hits)
    called = called + more - more.sum() * false / (false.sum() or 1)
    return float(_of_margins("mcc", np.array([hits + more, actual, called]), rarest))


def _of_margins(name: str, table: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    hits, actual, called = np.moveaxis(table, -2, 0)
    total = actual.sum(axis=-1, keepdims=True)
    if name == "mcc":
        spreads = (called * (total - called)).sum(-1) * (actual * (total - actual)).sum(-1)
        varies = (called.real > 0).sum(axis=-1) > 1
        agreement = (hits * total - actual * called).sum(axis=-1)
        return varies * agreement / np.sqrt(np.where(varies, spreads, 1))
    part, whole = {
        "precision": (hits, called),
        "specificity": (total - actual - called + hits, total - actual),
        "f1": (2 * hits, actual + called),
    }.get(name, (hits, actual))
    return (part[..., wanted] / whole[..., wanted]).mean(axis=-1)


def share_below(values: Floats, weight: Floats) -> Callable[..., Floats]:
    """The function that gives the share of `values` below a point, with a part of their ties."""
    order = np.argsort(values)
    ranked, sums = values[order], np.r_[0, weight[order].cumsum()]

    def below(points: Floats, ties: float = 0.5) -> Floats:
        left, right = (sums[np.searchsorted(ranked, points, side)] for side in ("left", "right"))
        return (left + ties * (right - left)) / sums[-1]

    return below


def average_precision(
    positive: np.ndarray, p: Floats, weight: Floats, moves: Floats | float = 0.0
) -> Linearised:
    """`moves` are added to each positive's share of negatives that rank at least as high.

    A row counts in its own precision only so far that a random ranking gets the share of positives.
    """
    weight = weight / weight.sum()
    own, shares, rate = p[positive], weight[positive], weight[positive].sum()
    hits, others = (share_below(p[side], weight[side]) for side in (positive, ~positive))
    ties = np.unique(own, return_inverse=True)[1]  # Positives that tie move as one.
    moves = (sums_by(ties, shares * moves) / sums_by(ties, shares))[ties]
    false = (1 - rate) * np.clip(1 - others(own, 0) + moves, 0, 1)
    places = np.unique(np.c_[false.round(12), -own], axis=0, return_inverse=True)[1].ravel()
    true = sums_by(places, shares).cumsum()[places]
    above = (1 - share_below(p, weight)(p, 0)).clip(weight)
    full, rest = true / (true + false), true + false - shares
    without = np.where(rest > 1e-12, (true - shares) / rest.clip(1e-12), np.nan)
    known, part = ~np.isnan(without), 1 / (weight / above).sum()
    value = shares @ full / rate
    if known.any():
        value = part * value + (1 - part) * np.average(without[known], weights=shares[known])

    def precision(points: Floats) -> Floats:
        found, wrong = rate * (1 - hits(points, 0)), (1 - rate) * (1 - others(points, 0))
        return (found + shares.mean() / 2) / (found + wrong + shares.mean() / 2)

    pulls = shares / rate / above[positive]
    gains, costs = (
        (share_below(own, terms), terms.sum()) for terms in (pulls, pulls * precision(own))
    )

    def influence(y: Floats, points: Floats) -> Floats:
        gain, cost = (total * below(points, 1) for below, total in (gains, costs))
        return y * ((precision(points) - value) / rate + gain) - cost

    return Linearised(float(value), influence, len(own))


def pearson(y: Floats, p: Floats, weight: Floats) -> Linearised:
    """It is 0 if the predictions are all equal."""
    of_y, of_p = standardiser(y, weight), standardiser(p, weight)
    r = float(np.average(of_y(y) * of_p(p), weights=weight))

    def influence(y: Floats, p: Floats) -> Floats:
        u, v = of_y(y), of_p(p)
        return u * v - r * (u * u + v * v) / 2

    return Linearised(r, influence, len(y))


def spearman(y: Floats, p: Floats, weight: Floats) -> Linearised:
    """Its influence allows for what a row does to the ranks of the others."""
    ranks = share_below(y, weight), share_below(p, weight)
    u, v = ranks[0](y), ranks[1](p)
    plain = pearson(u, v, weight)
    # How the correlation follows each row's rank, summed over the rows above a point.
    pulls = []
    for values, own, other in ((y, u, v), (p, v, u)):
        spread = np.sqrt(np.average((own - 0.5) ** 2, weights=weight))
        slopes = standardiser(other, weight)(other) - plain.value * standardiser(own, weight)(own)
        order = np.argsort(values)
        sums = np.r_[0, (slopes * weight)[order].cumsum()] / weight.sum() / max(spread, 1e-6)
        pulls.append((values[order], sums))

    def influence(y: Floats, p: Floats) -> Floats:
        found = plain.influence(ranks[0](y), ranks[1](p))
        for points, (ranked, sums) in zip((y, p), pulls, strict=True):
            for side in ("left", "right"):
                found = found - sums[np.searchsorted(ranked, points, side)] / 2
        return found

    return Linearised(plain.value, influence, len(y))


def calibration_slope(y: Floats, p: Floats, weight: Floats, logistic: bool) -> Linearised:
    """The slope of y on `p` by least squares, or of its log odds by logistic regression."""
    if not weight.any() or np.ptp(p[weight > 0]) == 0:
        raise UndefinedScoreError("the model predicts the same for every row")
    if logistic and (p[y == 0].max() <= p[y == 1].min() or p[y == 1].max() <= p[y == 0].min()):
        raise UndefinedScoreError("the predictions separate the classes, which makes it infinite")
    weight, scaled = weight / weight.sum(), standardiser(p, weight)
    mean = special.expit if logistic else np.asarray
    basis, line = np.c_[np.ones(len(p)), scaled(p)], np.zeros(2)
    for _ in range(_NEWTON_STEPS if logistic else 1):
        fit = mean(basis @ line)
        inverse = np.linalg.pinv(basis.T * (weight * (fit * (1 - fit) if logistic else 1)) @ basis)
        step = inverse @ (basis.T @ (weight * (y - fit)))
        line += step / max(1, logistic * abs(step).max() / (1 + abs(line).max()))
        if abs(step).max() < 1e-10:
            break
    unit = np.ptp(basis[:, 1]) / np.ptp(p)

    def influence(y: Floats, p: Floats) -> Floats:
        x = scaled(p)
        return (inverse[1, 0] + inverse[1, 1] * x) * (y - mean(line[0] + line[1] * x)) * unit

    return Linearised(float(line[1] * unit), influence, len(y))


def standardiser(values: Floats, weight: Floats) -> Callable[[Floats], Floats]:
    """The map to mean 0 and variance 1, or to 0 if the values are all equal."""
    centre = np.average(values, weights=weight)
    spread = np.sqrt(np.average((values - centre) ** 2, weights=weight))
    return lambda points: (points - centre) / (spread if np.ptp(values) else np.inf)
