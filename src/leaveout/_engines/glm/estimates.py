"""Each row's held-out scores from one or two Newton steps, with a radius that holds the truth.

A step of length s in the norm of the Hessian misses by about s times the relative change of the
Hessian along it. That change has two parts: the curvature of the other rows' losses moves with
their scores, and the fold has its own penalty, class weights, fills and centres (its "drift").
Both count against the Hessian that the fold keeps. Where the row and the penalty alone held a
column, and the fold's scaler takes the penalty away too, steps are short although the truth is far.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np

from leaveout._data.blocks import batch_size, slices
from leaveout._data.row_sets import RowSets
from leaveout._engines.glm.folds import Folds
from leaveout._engines.glm.newton import TOLERANCE, Fit, dot
from leaveout._engines.glm.specs import Response
from leaveout._engines.linear.features import Features
from leaveout._engines.linear.influence import HIGHEST_LEVERAGE
from leaveout._threads import spread
from leaveout._types import Array, Floats, Ints

# Whatever loss is asked for, the radii must put the held-out deviance within this share.
_TIGHT_ENOUGH = 9e-4
_SAMPLED_RANKS = 24
_WATCHED_ROWS = 8
_SAFETY = 3.0
# Past this relative change of the Hessian, or of one step to the next, no radius is given.
_MOST_CHANGE = 0.5


@dataclass(frozen=True, eq=False)
class FirstStep:
    """The first step for some rows.

    Attributes
    ----------
    scores, pull : (rows, scores)
    length : (rows,)
        In the norm of the Hessian on all rows.
    deviation, leverage : (rows,)
        As in `Influence`.
    mean_leverage : (rows,)
        The trace of the row's block of the hat matrix, over the number of scores.
    drift : (rows,)
        The relative change of the Hessian that is not due to the move.
    """

    scores: Floats
    pull: Floats
    length: Floats
    deviation: Floats
    leverage: Floats
    mean_leverage: Floats
    drift: Floats

    @cached_property
    def room(self) -> Floats:
        """The least share of the Hessian that the fold keeps."""
        return np.maximum(1 - self.leverage, 1 - HIGHEST_LEVERAGE)

    @cached_property
    def reach(self) -> Floats:
        """How far the row's scores move, at most, for each unit of relative change."""
        return self.deviation * self.length / self.room


class Estimator:
    """Newton steps towards each row's fold, for one fit."""

    def __init__(self, fit: Fit, frame: Features, response: Response) -> None:
        self.fit, self.frame, self.response = fit, frame, response
        self.problem = fit.problem
        self._drifts = frame.refitted or response.balanced or response.per_weight

    @cached_property
    def fitted(self) -> Floats:
        """The (scores, rows) scores of the fit, also for rows of no weight."""
        weighted = self.problem.weight.all()
        return self.fit.scores if weighted else self.fit.coef @ self.problem.features.T

    @cached_property
    def first(self) -> FirstStep:
        """The first step for all rows."""
        n_scores, size = len(self.fit.coef), len(self.fit.inverse.root)
        width = max(n_scores * size, self.fit.coef.size)
        blocks = slices(len(self.problem.y), batch_size(width // 2))
        steps = list(spread(self._first, blocks, self.problem.threads_for(n_scores * size)))
        names = [field.name for field in fields(FirstStep)]
        return FirstStep(*(np.concatenate([getattr(s, name) for s in steps]) for name in names))

    def estimates(self) -> tuple[Floats, Floats]:
        """The (rows, scores) held-out scores and their (rows,) radii, infinite where unknown."""
        first = self.first
        scores, radius = first.scores.copy(), self._worst_case()
        rows = self.doubtful(scores, radius)
        hopeful = first.drift < _MOST_CHANGE * first.room
        if len(rows) > 2 * _SAMPLED_RANKS:
            hopeful[self._calibrate(scores, radius)] = False
            rows = self.doubtful(scores, radius)
        self._improve(rows[hopeful[rows]], scores, radius)
        return scores, radius

    def doubtful(self, scores: Floats, radius: Floats) -> Ints:
        """The rows with no radius, and the fewest others without which the deviance is tight."""
        family, y, weight = self.problem.family, self.problem.y, self.response.given_weight
        unknown = np.isinf(radius) | np.isnan(scores[:, 0])
        with np.errstate(over="ignore", invalid="ignore"):
            slope = np.linalg.norm(family.slope(scores.T, y), axis=0)
            doubt = weight * slope * np.expm1(family.bend * radius) / family.bend
            loss = weight * family.loss(scores.T, y)
        unknown |= ~np.isfinite(doubt + loss)
        doubt[unknown] = loss[unknown] = 0
        if doubt.sum() > _TIGHT_ENOUGH * loss.sum():
            order = np.argsort(doubt)
            unknown[order[np.cumsum(doubt[order]) > _TIGHT_ENOUGH * loss.sum()]] = True
        return np.flatnonzero(unknown & (radius > 0))

    def _improve(self, rows: Ints, scores: Floats, radius: Floats) -> tuple[Floats, Floats]:
        """Take a second step for some rows, and keep it where it is surer. Returns that step."""
        better, better_radius = self._second_steps(rows)
        surer = better_radius < radius[rows]
        scores[rows[surer]], radius[rows[surer]] = better[surer], better_radius[surer]
        return better, better_radius

    def _first(self, rows: slice) -> FirstStep:
        influence = self.fit.influence(rows)
        scores, drift = self.fitted[:, rows].T, np.zeros(rows.stop - rows.start)
        rest, length = None, 0.0
        if self._drifts:
            folds = self._folds(np.arange(rows.start, rows.stop))
            gradient, offsets = self._drift_gradient(folds)
            rest = self.fit.inverse.whiten(gradient)
            length = self._norm(gradient, rest) + np.linalg.norm(offsets, axis=1) @ self._mask_sizes
            scores = scores + np.einsum("ikm,im->ik", offsets, self.frame.masks[rows])
            drift = self._drift(folds, offsets, influence.deviation)
            drift[folds.other_model] = np.inf
        else:
            drift[self.response.is_last(rows)] = np.inf
        move, pull = influence.step(influence.slope, rest)
        leverage = influence.top_leverage
        drift[~(leverage < HIGHEST_LEVERAGE)] = np.inf
        return FirstStep(
            scores + move,
            pull,
            length + influence.norm(pull),
            influence.deviation,
            leverage,
            np.einsum("iaa->i", influence.hat) / move.shape[1],
            drift + self.fit.inverse.error,
        )

    def pairs(self, removed: Ints) -> Callable[[Array], Floats]:
        """For any rows, the (removed, scores, rows) further moves without each of `removed`."""
        folds, others = self._folds(removed), self.fit.influence(removed)
        gradient, offsets = self._drift_gradient(folds)
        rest = self.fit.inverse.whiten(gradient)
        # To first order, a large change of the steps is better left out than extrapolated.
        wild = ~(self.first.drift[removed] < 1)
        rest[wild], offsets[wild] = 0, 0

        def moves(rows: Array) -> Floats:
            shifted = offsets @ self.frame.masks[rows].T if offsets.size else 0.0
            return self.fit.influence(rows).moves_without(others, rest, shifted)

        return moves

    def _folds(self, rows: Ints) -> Folds:
        return Folds.of(self.problem, self.frame, self.response, RowSets.singles(rows))

    def _norm(self, gradient: Floats, whitened: Floats) -> Floats:
        squares = np.einsum("ir,ir->i", whitened, whitened)
        if self.fit.inverse.basis.span is not None:
            squares += np.abs(dot(gradient, np.asarray(self.fit.inverse.beyond_span(gradient))))
        return np.sqrt(squares)

    def _drift_gradient(self, folds: Folds) -> tuple[Floats, Floats]:
        """What each fold's drift adds to the gradient, to first order, and the masks' offsets."""
        coef = self.fit.coef
        gradient = (folds.penalty_factor - 1)[:, None] * (self.problem.penalty * coef)
        offsets = folds.shifts.offsets(np.broadcast_to(coef, gradient.shape))
        if offsets.size:
            flat = offsets.reshape(len(offsets), -1)
            gradient += (flat @ self._mask_hessian).reshape(gradient.shape)
            folds.shifts.add_transposed(self._mask_gradient[None], gradient)
        if folds.rebalance is not None:
            gradient += ((folds.rebalance - 1) @ self._class_gradients).reshape(gradient.shape)
        return gradient, offsets

    def _drift(self, folds: Folds, offsets: Floats, deviation: Floats) -> Floats:
        change = np.abs(folds.penalty_factor - 1)
        variances = self.fit.inverse.variances
        drift = np.minimum(change.max(axis=1), change @ (self.problem.penalty * variances))
        if offsets.size:
            moved = folds.shifts.sizes(np.sqrt(variances))
            drift += 2 * moved @ self._mask_sizes + np.abs(offsets).sum(axis=(1, 2))
            # The row's own features shift too.
            drift += moved.sum(axis=1) / np.maximum(deviation, 1e-30)
        if folds.rebalance is not None:
            drift += 2 * np.abs(folds.rebalance - 1).max(axis=1)
        return drift

    @cached_property
    def _mask_gradient(self) -> Floats:
        return self.fit.slope @ self.frame.masks

    @cached_property
    def _mask_hessian(self) -> Floats:
        """The (scores × masks, scores × features) mixed derivatives."""
        masks, features = self.frame.masks.T, self.problem.features
        return np.block([[(masks * b) @ features for b in a] for a in self.fit.curvature])

    @cached_property
    def _mask_sizes(self) -> Floats:
        return np.sqrt(np.einsum("aan->n", self.fit.curvature) @ self.frame.masks)

    @cached_property
    def _class_gradients(self) -> Floats:
        kind, features = self.response.kind, self.problem.features
        return np.stack(
            [((self.fit.slope * (kind == k)) @ features).ravel() for k in range(kind.max() + 1)]
        )

    def _worst_case(self) -> Floats:
        """Radii that hold however the other rows lie.

        Row j makes up at most its leverage of the Hessian in any direction, and a step of length s
        changes that part by at most exp(bend × deviation × s) - 1 times. The worst direction draws
        on the rows of the largest deviation, until their leverages add up to one.
        """
        first = self.first
        order = self._by_deviation
        shares = np.diff(np.minimum(np.cumsum(first.leverage[order]), 1), prepend=0)
        rates = self.problem.family.bend * first.deviation[order][shares > 0]
        lengths = np.r_[0, np.geomspace(1e-3, 1e2, 36) / max(rates.max(initial=0), 1e-30)]
        changes = np.expm1(lengths[:, None] * rates) @ shares[shares > 0]
        # The change is convex in the length, so the chords lie above it.
        change = np.interp(first.length, lengths, changes, right=np.inf)
        return _radius(first.reach, change / 2 + first.drift, (change + first.drift) / first.room)

    @cached_property
    def _by_deviation(self) -> Ints:
        return np.argsort(-self.first.deviation)

    @cached_property
    def _strain(self) -> Floats:
        """The drift, and the most that one other row's curvature changes the Hessian along a step.

        A far-out row can hold a direction alone, and lets go at the least push from rows that look
        ordinary. No sample would show that, so the moves of such rows are worked out.
        """
        first, inverse, n_scores = self.first, self.fit.inverse, len(self.fit.coef)
        sizes = first.deviation * (self.problem.weight > 0), first.deviation * first.leverage
        watched = np.union1d(*(np.argsort(-size)[:_WATCHED_ROWS] for size in sizes))
        solved = self.fit.influence(watched).whitened @ inverse.root.T
        cross = solved.reshape(len(watched) * n_scores**2, -1) @ inverse.basis.features.T
        cross = cross.reshape(len(watched), n_scores, n_scores, -1)
        moves = np.linalg.norm(np.einsum("jabi,ib->jai", cross, first.pull), axis=1)
        moves[np.arange(len(watched)), watched] = 0
        growth = np.expm1(np.minimum(self.problem.family.bend * moves, 700))
        return first.drift + (first.leverage[watched, None] * growth).max(axis=0)

    def _calibrate(self, scores: Floats, radius: Floats) -> Ints:
        """Narrow the radii to what a second step shows on a sample of the rows, and return those.

        In many dimensions the worst case is far off, since few rows point the same way. Rows that
        do share a rare direction have a large deviation, so the sample is denser among those, and
        each row answers to all sampled rows from a quarter of its own rank on.
        """
        first = self.first
        order = self._by_deviation[first.drift[self._by_deviation] < _MOST_CHANGE]
        if len(order) <= 4 * _SAMPLED_RANKS:
            return order[:0]
        spaced = [space(1, len(order), _SAMPLED_RANKS) for space in (np.geomspace, np.linspace)]
        ranks = np.unique(np.rint(spaced).astype(np.intp) - 1)
        sample = order[ranks]
        better, better_radius = self._improve(sample, scores, radius)
        scale = first.deviation * first.length + first.drift
        missed = np.linalg.norm(better - first.scores[sample], axis=1) + better_radius
        # A row that the second step fails on says that rows like it are as bad as can be.
        ratios = np.minimum(missed / ((first.reach * scale)[sample] + TOLERANCE), 1)
        worst = np.maximum.accumulate(ratios[::-1])[::-1]
        ratio = worst[np.searchsorted(ranks, np.arange(len(order)) // 4)]
        change = _SAFETY * ratio * scale[order] + self._strain[order]
        narrowed = _radius(first.reach[order], change, change / first.room[order])
        narrowed[ranks] = np.inf
        radius[order] = np.minimum(radius[order], narrowed)
        return sample

    def _second_steps(self, rows: Ints) -> tuple[Floats, Floats]:
        if not len(rows):
            return self.first.scores[rows], np.empty(0)
        batches = [rows[part] for part in slices(len(rows), self.problem.sets_at_once)]
        threads = self.problem.threads_for(len(rows) * self.fit.coef.shape[0])
        scores, radii = zip(*spread(self._second, batches, threads), strict=True)
        return np.concatenate(scores), np.concatenate(radii)

    def _second(self, rows: Ints) -> tuple[Floats, Floats]:
        """A second step, on the fold's true gradient. A third would shrink by as much again."""
        first, inverse = self.first, self.fit.inverse
        influence, folds = self.fit.influence(rows), self._folds(rows)
        features = self.problem.features[rows, None]

        def step(slope: Floats, gradient: Array) -> tuple[Floats, Floats]:
            pull = influence.step(slope, inverse.whiten(gradient))[1]
            force = pull[:, :, None] * features - gradient
            move = inverse.solve(force)
            return move, np.sqrt(np.abs(dot(move, force)))

        with np.errstate(over="ignore", invalid="ignore"):
            coef = self.fit.coef + step(influence.slope, self._drift_gradient(folds)[0])[0]
            move, length = step(np.zeros_like(influence.slope), folds.gradient(coef))
            scores = self.frame.own_scores(coef + move, folds.shifts, folds.sets)
            change = 2 * _SAFETY * length / (first.length[rows] + TOLERANCE**2)
            change[first.deviation[rows] * length < TOLERANCE] = 0
            change += self._strain[rows] / first.room[rows]
            reach = first.deviation[rows] * length / first.room[rows]
            return scores, _radius(reach, change, change)


def _radius(reach: Floats, change: Floats, contraction: Floats) -> Floats:
    """The sum of all later steps: reach × change, then each `contraction` times the last."""
    with np.errstate(invalid="ignore", divide="ignore"):
        radius = reach * change / (1 - contraction) + TOLERANCE
        return np.where(contraction < _MOST_CHANGE, radius, np.inf)
