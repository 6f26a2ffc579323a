"""A bound on the squared-error risk of every clipped affine predictor at once.

A pilot sample fixes a reference model and a Gaussian prior around it. The other rows settle one
bet on the user's model, blurred by the prior's noise, and the bet pays for the distance between
the two models. The proof is under "Transfer" in docs/theory.md.

The proof needs each `Wager` to be a function of the pilot and of its rung alone: not of the
user's model, the other rows, or even the number of columns, since a one-hot column may owe its
existence to a later row. Everything else in this file affects only how tight the bound is.

The target and all predictions are in units in which the target's range is [0, 1].
"""

import math
from dataclasses import dataclass
from itertools import chain

import numpy as np

from leaveout._certify.bet import choose_bankroll, lower_bound, upper_bound
from leaveout._certify.transfer_charge import LARGEST_STAND_IN, blurred_charges, blurred_gains
from leaveout._certify.transfer_pilot import PilotRows
from leaveout._types import Array, Floats

# The share of delta kept for models that are far from the reference.
_SPARE = 0.02
_RUNG_RATIO = 4.0
_PENALTIES = np.geomspace(1e-9, 1e3, 49)
_BLURS = np.geomspace(1 / 16, 2, 11)
_LOW_BLURS, _LOW_BANKROLLS = np.geomspace(0.02, 3, 17), np.geomspace(0.3, 3000, 21)
_CAUTIONS = np.geomspace(1, 3, 13)


@dataclass(frozen=True)
class Wager:
    """One bet, with its prior."""

    precision: Floats  # of the prior, for the intercept and then along each of the pilot's axes
    bankroll: float
    budget: float  # −ln of its share of delta

    def blur(self, squares: Floats) -> Floats:
        """The prior's standard deviation at rows, from the squares of their coordinates."""
        return np.sqrt(1 / self.precision[0] + squares @ (1 / self.precision[1:]))

    def cost(self, shift: Floats) -> float:
        """The budget, plus the divergence from the prior of the prior moved by `shift`."""
        return self.budget + float(self.precision @ shift**2) / 2


@dataclass(frozen=True)
class Ledger:
    """The bets on one model. It is sent to each block of rows, and is of size d²."""

    origin: Floats
    axes: Floats  # (columns, axes): takes a row, less the origin, to its coordinates
    reference: Floats  # the reference model, on a 1 followed by the coordinates
    shift: Floats  # the user's model less the reference
    wagers: tuple[Wager, ...]
    opposites: tuple[Wager, ...]  # the bets that the risk is not small

    def charge(self, X: Floats, y: Floats) -> Floats:
        """Each wager's total charge, and each opposite's gain, outside the pilot. Blocks add up."""
        z = (X - self.origin) @ self.axes
        reference = self.reference[0] + z @ self.reference[1:]
        prediction = reference + self.shift[0] + z @ self.shift[1:]
        np.square(z, out=z)
        charges = (
            blurred_charges(y, reference, prediction, w.blur(z), w.bankroll) for w in self.wagers
        )
        gains = (blurred_gains(y, prediction, w.blur(z), w.bankroll) for w in self.opposites)
        return np.array([each.sum() for each in chain(charges, gains)])

    def settle(self, totals: Floats, count: int) -> float:
        """The bound on the risk, from the charges summed over all `count` rows."""
        highs = [
            upper_bound(total, count, wager.bankroll, wager.cost(self.shift))
            for total, wager in zip(totals, self.wagers, strict=False)
        ]
        return float(np.clip(np.min(highs), 0, 1))

    def settle_below(self, totals: Floats, count: int) -> float:
        """The lower limit on the risk, from the same totals."""
        lows = [
            lower_bound(total, count, wager.bankroll, wager.cost(self.shift))
            for total, wager in zip(totals[len(self.wagers) :], self.opposites, strict=True)
        ]
        return float(np.max([0, *lows]))


class Pilot:
    """The reference model and the ladder of wagers that a pilot sample fixes.

    Parameters
    ----------
    rows : PilotRows
        At least 3.
    count : int
        Rows outside the pilot.
    budget : float
        −ln delta, where delta is the probability of failure on one side.
    """

    def __init__(self, rows: PilotRows, count: int, budget: float) -> None:
        size, mean, probe = rows.size, rows.mean, rows.probe
        self._count, self._budget = count, budget
        self._origin, covariance = mean[:-1], rows.scatter / size
        self._scale, self._rotation, spectrum, seen = _principal_axes(rows)
        self._axes = self._rotation / self._scale[:, None]
        cross = np.where(spectrum > 0, covariance[:-1, -1] @ self._axes, 0)
        # The reference should be near a fit on all rows, which needs less penalty per row.
        penalty = _tune_penalty(size, spectrum, seen, cross, covariance[-1, -1])
        damped = spectrum + penalty * size / (size + count)
        self._reference = np.r_[mean[-1], cross / damped]

        z = np.c_[np.ones(len(probe)), (probe[:, :-1] - self._origin) @ self._axes]
        self._y, squares = probe[:, -1], z**2
        leverage = np.minimum(squares @ (1 / np.r_[1, damped]) / size, 1 - 1e-9)
        self._held_out = self._y - (self._y - z @ self._reference) / (1 - leverage)
        self._losses = (self._y - np.clip(self._held_out, 0, 1)) ** 2

        # The sandwich forecast of the squared distance to a model fitted on all rows.
        distance = np.mean(self._losses * leverage) * count / (count + size)
        self._distance = max(float(distance), 1e-3 / count)
        # Floors keep rows that are far out along a thin axis from being blurred beyond use. Along
        # an axis with no spread at all, equally good models differ by about their own size.
        length = max(float(self._reference[1:] @ self._reference[1:]), 1e-300)
        floors = np.minimum(0.03, np.maximum(5 * spectrum, 0.1 * self._distance / length))
        self._metrics = [np.r_[1, spectrum + floor] for floor in (floors, 1e-11)]
        inner = [np.minimum(squares @ (1 / metric), size * (1 - 1e-9)) for metric in self._metrics]
        self._lengths = [np.sqrt(each / (1 - each / size)) for each in inner]

    def ledger(self, coef: Floats, intercept: float, two_sided: bool = False) -> Ledger:
        """Pick the wagers worth settling for the model x·coef + intercept.

        All wagers hold together, so the choice may look at the model.
        """
        model = np.r_[intercept + self._origin @ coef, (coef * self._scale) @ self._rotation]
        shift = model - self._reference
        rungs = [self._rung(metric @ shift**2) for metric in self._metrics]
        wanted = {(0, 0), (0, rungs[0])}
        if rungs[1] < rungs[0]:
            wanted.add((1, rungs[1]))
        wagers = tuple(self._wager(*key) for key in sorted(wanted))
        opposites = tuple(self._opposite(*key) for key in sorted(wanted) if two_sided)
        return Ledger(self._origin, self._axes, self._reference, shift, wagers, opposites)

    def _rung(self, distance: float) -> int:
        return int(math.log(np.clip(distance / self._distance, 1, 1e30), _RUNG_RATIO))

    def _terms(self, metric: int, rung: int) -> tuple[float, float]:
        """A rung's budget, and the squared distance from the reference that it expects."""
        main = metric == rung == 0
        share = 1 - _SPARE if main else _SPARE / (2 * (rung + 1) * (rung + 2))
        # A rung serves distances from its own up to the next one's.
        return self._budget - math.log(share), self._distance * _RUNG_RATIO ** (rung + 0.25)

    def _opposite(self, metric: int, rung: int) -> Wager:
        """Like `_wager`. The bankroll and the blur are rehearsed in turn."""
        (budget, distance), count = self._terms(metric, rung), self._count
        typical = math.sqrt(self._losses.mean() + distance)
        blurs = typical / float(np.median(self._lengths[metric])) * _LOW_BLURS
        bankrolls, blur = typical**2 * _LOW_BANKROLLS, blurs[len(blurs) // 2]

        def rehearse(blur: Array, bankroll: Array) -> Floats:
            each = blurred_gains(self._y, self._held_out, blur * self._lengths[metric], bankroll)
            total = count * each.mean(axis=-1, keepdims=True)
            return lower_bound(total, count, bankroll, budget + distance / (2 * blur**2))

        for _ in range(2):
            bankroll = bankrolls[np.argmax(rehearse(blur, bankrolls[:, None]))]
            blur = blurs[np.argmax(rehearse(blurs[:, None], bankroll))]
        return Wager(self._metrics[metric] / blur**2, float(bankroll), budget)

    def _wager(self, metric: int, rung: int) -> Wager:
        """The best bet, by rehearsal, on a model as far from the reference as this rung expects."""
        (budget, distance), count = self._terms(metric, rung), self._count
        lengths = self._lengths[metric]
        typical = float(np.median(lengths))

        bankroll = choose_bankroll(self._losses, count, budget + 1, above=LARGEST_STAND_IN)
        spread = typical * math.sqrt(count * (self._losses.mean() + distance))
        centre = min(math.sqrt(math.sqrt(distance) * bankroll / (2 * spread)), 0.25 / typical)
        blurs, bankrolls = centre * _BLURS[:, None], bankroll * _CAUTIONS[:, None]

        def rehearse(blur: Array, bankroll: Array) -> Floats:
            each = blurred_charges(
                self._y, self._held_out, self._held_out, blur * lengths, bankroll
            )
            total = count * each.mean(axis=-1, keepdims=True)
            return upper_bound(total, count, bankroll, budget + distance / (2 * blur**2))

        blur = blurs[np.argmin(rehearse(blurs, bankroll)), 0]
        bankroll = bankrolls[np.argmin(rehearse(blur, bankrolls)), 0]
        return Wager(self._metrics[metric] / blur**2, float(bankroll), budget)


def _principal_axes(rows: PilotRows) -> tuple[Floats, Floats, Floats, Floats]:
    """The columns' scales, the axes of the scaled columns, and the variance along each axis.

    The variances come twice: as if each constant column had a 1 in one row, and as they are.
    """
    mean, variance = rows.mean[:-1], rows.scatter.diagonal()[:-1] / rows.size
    constant = variance <= (1e-12 * mean) ** 2
    # Indicators keep their units, so that levels seen once and never are treated alike.
    indicator = np.isclose(variance, mean * (1 - mean), rtol=1e-9, atol=0)
    scale = np.where(constant | indicator, 1.0, np.sqrt(variance))
    imagined = constant / rows.size
    if len(rows.probe) == rows.size and 2 * (rows.size + constant.sum()) < len(mean):
        # Few rows span few axes, and those are far quicker to find from the rows themselves.
        ones = np.flatnonzero(constant)[:, None] == np.arange(len(mean))
        _, lengths, axes = np.linalg.svd(np.vstack([(rows.probe[:, :-1] - mean) / scale, ones]))
        spectrum, rotation = np.pad(lengths**2 / rows.size, (0, len(mean) - len(lengths))), axes.T
    else:
        covariance = rows.scatter[:-1, :-1] / rows.size / scale / scale[:, None]
        spectrum, rotation = np.linalg.eigh(covariance + np.diag(imagined))
    spectrum = np.where(spectrum > 1e-11, spectrum, 0)
    return (
        scale,
        rotation,
        spectrum,
        np.maximum(spectrum - imagined[constant] @ rotation[constant] ** 2, 0),
    )


def _tune_penalty(
    size: int, spectrum: Floats, seen: Floats, cross: Floats, variance: float
) -> float:
    """The pilot's ridge penalty per row, by generalised cross-validation."""
    damped = spectrum + _PENALTIES[:, None]
    residual = variance - ((damped + _PENALTIES[:, None]) / damped**2) @ cross**2
    # Counting each parameter 1.4 times stops a wide pilot from being interpolated.
    left = size - 1 - 1.4 * (seen / damped).sum(axis=1)
    return float(_PENALTIES[np.argmin(np.maximum(residual, 1e-15) / np.maximum(left, 1e-9) ** 2)])
