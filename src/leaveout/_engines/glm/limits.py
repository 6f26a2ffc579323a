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

from leaveout._engines.glm.first_step import FirstStep
from leaveout._engines.glm.newton import TOLERANCE, dot
from leaveout._types import Floats, Ints

_SAMPLED_RANKS = 24
_WATCHED_ROWS = 8
_FAR_OUT = 2.0
_SAFETY = 3.0
_TRIED_MOVES = np.r_[0, np.geomspace(1e-3, 1e2, 36)]
# Past this relative change of the Hessian, or of one step to the next, no radius is given.
_MOST_CHANGE = 0.5
_LEAST_TELLING = 1e3 * TOLERANCE
# A sample costs more in Python than it gains, if it can save fewer multiplications than this.
_WORTH_SAMPLING = 2e7


class Limits:
    """The best (scores, rows) `scores` so far, and each set's `radius`, infinite where unknown.

    `first` steps towards the folds in question, and `singles` towards those of single rows.
    """

    def __init__(self, first: FirstStep, singles: FirstStep) -> None:
        self.first, self.fit, self.bend = first, first.fit, first.response.family.bend
        self._singles = singles
        # How far each set's scores move, at most, for each unit of relative change.
        self._reach = first.deviation * first.length / first.room
        # The relative change of the Hessian along a step is about in proportion to this.
        self._scale = first.deviation * first.length + np.minimum(first.drift, 1)
        self.scores, self.radius = first.scores.T.copy(), self._worst_case()

    def narrow(self, doubtful: Callable[[], Ints]) -> None:
        """Do what is cheaper than convergence for the sets that are `doubtful`."""
        first, which = self.first, doubtful()
        hopeful = first.drift < _MOST_CHANGE * first.room
        if (len(which) - 2 * _SAMPLED_RANKS) * self.fit.problem.gradient_cost > _WORTH_SAMPLING:
            # A step that is exact but for rounding says nothing about the others.
            order = np.flatnonzero(hopeful & (self._reach * self._scale > _LEAST_TELLING))
            if len(order) > 4 * _SAMPLED_RANKS:
                hopeful[self._calibrate(order[np.argsort(-first.deviation[order])])] = False
                which = doubtful()
        if len(which := which[hopeful[which]]):
            self._improve(which)

    def _worst_case(self) -> Floats:
        """Radii that hold however the other rows lie.

        Row j makes up at most its leverage of the Hessian in any direction, and a step of length s
        changes that part by at most exp(bend × deviation × s) - 1 times. The worst direction draws
        on the rows of the largest deviation, until their leverages add up to one.
        """
        first, singles = self.first, self._singles
        order = np.argsort(-singles.deviation)
        shares = np.diff(np.minimum(np.cumsum(singles.leverage[order]), 1), prepend=0)
        rates = self.bend * singles.deviation[order][shares > 0]
        lengths = _TRIED_MOVES / max(rates.max(initial=0), 1e-30)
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
        deviation, leverage, sets = self._singles.deviation, self._singles.leverage, first.sets
        sizes = deviation * (leverage > 0), deviation * leverage
        watched = np.union1d(*(np.argsort(size)[-_WATCHED_ROWS:] for size in sizes))
        watched = watched[deviation[watched] > _FAR_OUT * np.median(deviation)]
        if not len(watched):
            return first.drift
        solved = self.fit.influence(watched).whitened @ inverse.root.T
        cross = solved.reshape(len(watched) * n_scores**2, -1) @ inverse.basis.features.T
        cross = cross.reshape(len(watched), n_scores, n_scores, -1)
        moves = np.einsum("jabi,bi->jai", cross, first.pull.T.copy())
        moves = np.linalg.norm(np.add.reduceat(moves[..., sets.rows], sets.bounds[:-1], 2), axis=1)
        moves[np.arange(len(watched)), first.owner[watched]] = 0
        growth = np.expm1(np.minimum(self.bend * moves, 700))
        return first.drift + (leverage[watched, None] * growth).max(axis=0)

    def _calibrate(self, order: Ints) -> Ints:
        """Narrow the radii to what a second step shows on a sample of the sets, and return those.

        In many dimensions the worst case is far off, since few rows point the same way. Rows that
        do share a rare direction have a large deviation, by which `order` ranks them. So the sample
        is denser there, and each set answers to all sampled sets from a quarter of its own rank on.
        """
        first = self.first
        spaced = [space(1, len(order), _SAMPLED_RANKS) for space in (np.geomspace, np.linspace)]
        ranks = np.unique(np.rint(spaced).astype(np.intp) - 1)
        sample, scale = order[ranks], self._scale
        # A set that the second step fails on says that sets like it are as bad as can be.
        ratios = np.fmin(self._improve(sample) / (self._reach * scale)[sample], 1)
        worst = np.maximum.accumulate(ratios[::-1])[::-1]
        ratio = worst[np.searchsorted(ranks, np.arange(len(order)) // 4)]
        change = _SAFETY * ratio * scale[order] + self._strain[order]
        narrowed = _radius(self._reach[order], change, change / first.room[order])
        narrowed[ranks] = np.inf
        self.radius[order] = np.minimum(self.radius[order], narrowed)
        return sample

    def _improve(self, which: Ints) -> Floats:
        """Take second steps, keep those that are surer, and say how far each first may be off."""
        first, problem, missed = self.first, self.fit.problem, np.empty(len(self.radius))
        strain = self._strain

        @np.errstate(over="ignore", invalid="ignore")
        def improve(some: Ints, table: Ints) -> None:
            scores, radius = self._second_step(some, table, strain[some])
            missed[some] = np.linalg.norm(scores - first.scores[table], axis=(1, 2)) + radius
            surer = radius < self.radius[some]
            self.scores.T[table[surer]], self.radius[some[surer]] = scores[surer], radius[surer]

        threads = problem.threads_for(len(which) * len(self.scores))
        first.by_size("Refining", improve, which, problem.sets_at_once, threads)
        return missed[which]

    def _second_step(self, which: Ints, table: Ints, strain: Floats) -> tuple[Floats, Floats]:
        """A step on the fold's true gradient. A third would shrink by as much again."""
        first, inverse, shape = self.first, self.fit.inverse, (*table.shape, -1)
        influence = self.fit.influence(table.ravel()).in_sets(table.shape[1])
        folds, features = first.folds(which), first.features.values[table]
        force = first.pull[table].mT @ features - first.drift_gradient(folds)[0]
        coef = self.fit.coef + inverse.solve(force)
        gradient = folds.gradient(coef)
        pull = influence.step(np.zeros_like(influence.slope), inverse.whiten(gradient))[1]
        force = pull.reshape(shape).mT @ features - gradient
        move = inverse.solve(force)
        length, room = np.sqrt(np.abs(dot(move, force))), first.room[which]
        reach = first.deviation[which] * length
        ratio = np.where(reach < TOLERANCE, 0, length / (first.length[which] + TOLERANCE**2))
        change = 2 * _SAFETY * ratio + strain / room
        scores = first.features.own_scores(coef + move, folds.shifts)
        return scores.reshape(shape), _radius(reach / room, change, change)


@np.errstate(invalid="ignore", divide="ignore")
def _radius(reach: Floats, change: Floats, contraction: Floats) -> Floats:
    """The sum of all later steps: reach × change, then each `contraction` times the last."""
    radius = reach * change / (1 - contraction) + TOLERANCE
    return np.where(contraction < _MOST_CHANGE, radius, np.inf)
