"""Radii that hold each row's true held-out scores, and second steps that narrow them.

A step of length s in the norm of the Hessian misses by about s times the relative change of the
Hessian along it. That change has two parts: the drift, and the curvature of the other rows' losses,
which moves with their scores. Both count against the Hessian that the fold keeps. Where the row and
the penalty alone held a column, and the fold's scaler takes the penalty away too, steps are short
although the truth is far.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from leaveout._engines.batches import in_batches
from leaveout._engines.glm.first_step import FirstStep
from leaveout._engines.glm.newton import TOLERANCE, dot
from leaveout._types import Floats, Ints

_SAMPLED_RANKS = 24
_WATCHED_ROWS = 8
_FAR_OUT = 2.0
_SAFETY = 3.0
# Past this relative change of the Hessian, or of one step to the next, no radius is given.
_MOST_CHANGE = 0.5


class Limits:
    """The best (scores, rows) `scores` so far, and their `radius`, infinite where unknown."""

    def __init__(self, first: FirstStep) -> None:
        self.first, self.fit, self.bend = first, first.fit, first.response.family.bend
        self._by_deviation = np.argsort(-first.deviation)
        # How far each row's scores move, at most, for each unit of relative change.
        self._reach = first.deviation * first.length / first.room
        self.scores, self.radius = first.scores.T.copy(), self._worst_case()

    def narrow(self, rows: Ints, doubtful: Callable[[], Ints]) -> None:
        """Do what is cheaper than convergence for `rows`, or those that stay `doubtful`."""
        hopeful = self.first.drift < _MOST_CHANGE * self.first.room
        if len(rows) > 2 * _SAMPLED_RANKS and hopeful.sum() > 4 * _SAMPLED_RANKS:
            hopeful[self._calibrate(self._by_deviation[hopeful[self._by_deviation]])] = False
            rows = doubtful()
        self._improve(rows[hopeful[rows]])

    def _worst_case(self) -> Floats:
        """Radii that hold however the other rows lie.

        Row j makes up at most its leverage of the Hessian in any direction, and a step of length s
        changes that part by at most exp(bend × deviation × s) - 1 times. The worst direction draws
        on the rows of the largest deviation, until their leverages add up to one.
        """
        first, order = self.first, self._by_deviation
        shares = np.diff(np.minimum(np.cumsum(first.leverage[order]), 1), prepend=0)
        rates = self.bend * first.deviation[order][shares > 0]
        lengths = np.r_[0, np.geomspace(1e-3, 1e2, 36) / max(rates.max(initial=0), 1e-30)]
        changes = np.expm1(lengths[:, None] * rates) @ shares[shares > 0]
        # The change is convex in the length, so the chords lie above it.
        change = np.interp(first.length, lengths, changes, right=np.inf)
        return _radius(self._reach, change / 2 + first.drift, (change + first.drift) / first.room)

    @cached_property
    def _strain(self) -> Floats:
        """The drift, and the most that one other row's curvature changes the Hessian along a step.

        A far-out row can hold a direction alone, and lets go at the least push from rows that look
        ordinary. No sample would show that, so the moves of such rows are worked out.
        """
        first, inverse, n_scores = self.first, self.fit.inverse, len(self.scores)
        sizes = first.deviation * (first.leverage > 0), first.deviation * first.leverage
        watched = np.union1d(*(np.argsort(size)[-_WATCHED_ROWS:] for size in sizes))
        watched = watched[first.deviation[watched] > _FAR_OUT * np.median(first.deviation)]
        if not len(watched):
            return first.drift
        solved = self.fit.influence(watched).whitened @ inverse.root.T
        cross = solved.reshape(len(watched) * n_scores**2, -1) @ inverse.basis.features.T
        cross = cross.reshape(len(watched), n_scores, n_scores, -1)
        moves = np.linalg.norm(np.einsum("jabi,bi->jai", cross, first.pull.T.copy()), axis=1)
        moves[np.arange(len(watched)), watched] = 0
        growth = np.expm1(np.minimum(self.bend * moves, 700))
        return first.drift + (first.leverage[watched, None] * growth).max(axis=0)

    def _calibrate(self, order: Ints) -> Ints:
        """Narrow the radii to what a second step shows on a sample of the rows, and return those.

        In many dimensions the worst case is far off, since few rows point the same way. Rows that
        do share a rare direction have a large deviation, by which `order` ranks them. So the sample
        is denser there, and each row answers to all sampled rows from a quarter of its own rank on.
        """
        first = self.first
        spaced = [space(1, len(order), _SAMPLED_RANKS) for space in (np.geomspace, np.linspace)]
        ranks = np.unique(np.rint(spaced).astype(np.intp) - 1)
        sample, scale = order[ranks], first.deviation * first.length + first.drift
        # A row that the second step fails on says that rows like it are as bad as can be.
        ratios = np.fmin(self._improve(sample) / ((self._reach * scale)[sample] + TOLERANCE), 1)
        worst = np.maximum.accumulate(ratios[::-1])[::-1]
        ratio = worst[np.searchsorted(ranks, np.arange(len(order)) // 4)]
        change = _SAFETY * ratio * scale[order] + self._strain[order]
        narrowed = _radius(self._reach[order], change, change / first.room[order])
        narrowed[ranks] = np.inf
        self.radius[order] = np.minimum(self.radius[order], narrowed)
        return sample

    def _improve(self, rows: Ints) -> Floats:
        """Take second steps, keep those that are surer, and say how far each first may be off."""
        problem, missed = self.fit.problem, np.empty(len(rows))
        strain = self._strain if len(rows) else missed

        def improve(part: slice) -> None:
            some = rows[part]
            scores, radius = self._second_step(some, strain[some])
            missed[part] = np.linalg.norm(scores - self.first.scores[some], axis=1) + radius
            surer = radius < self.radius[some]
            self.scores[:, some[surer]], self.radius[some[surer]] = scores[surer].T, radius[surer]

        threads = problem.threads_for(len(rows) * len(self.scores))
        in_batches("Refining", improve, len(rows), problem.sets_at_once, threads)
        return missed

    @np.errstate(over="ignore", invalid="ignore")
    def _second_step(self, rows: Ints, strain: Floats) -> tuple[Floats, Floats]:
        """A step on the fold's true gradient. A third would shrink by as much again."""
        first, inverse = self.first, self.fit.inverse
        influence, folds = self.fit.influence(rows), first.folds(rows)
        features = first.features.values[rows, None]
        force = first.pull[rows, :, None] * features - first.drift_gradient(folds)[0]
        coef = self.fit.coef + inverse.solve(force)
        gradient = folds.gradient(coef)
        pull = influence.step(np.zeros_like(influence.slope), inverse.whiten(gradient))[1]
        force = pull[:, :, None] * features - gradient
        move = inverse.solve(force)
        length, room = np.sqrt(np.abs(dot(move, force))), first.room[rows]
        reach = first.deviation[rows] * length
        ratio = np.where(reach < TOLERANCE, 0, length / (first.length[rows] + TOLERANCE**2))
        change = 2 * _SAFETY * ratio + strain / room
        scores = first.features.own_scores(coef + move, folds.shifts)
        return scores, _radius(reach / room, change, change)


@np.errstate(invalid="ignore", divide="ignore")
def _radius(reach: Floats, change: Floats, contraction: Floats) -> Floats:
    """The sum of all later steps: reach × change, then each `contraction` times the last."""
    radius = reach * change / (1 - contraction) + TOLERANCE
    return np.where(contraction < _MOST_CHANGE, radius, np.inf)
