"""One Newton step from the fit on all rows towards each fold, which lacks a row or a few.

Besides losing its rows, a fold has its own penalty, class weights, fills and centres: its "drift".
That enters the gradient to first order.
"""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from leaveout._data.blocks import batch_size
from leaveout._data.row_sets import RowSets
from leaveout._engines.batches import in_batches
from leaveout._engines.glm.folds import GlmFolds
from leaveout._engines.glm.newton import NewtonFit, dot
from leaveout._engines.glm.specs import Response
from leaveout._engines.linear.features import Features
from leaveout._engines.linear.influence import HIGHEST_LEVERAGE
from leaveout._types import Floats, Ints


def largest_stepped(n_rows: int, width: int, n_scores: int) -> float:
    """Past this many rows, a step towards a set's fold costs as much as solving that fold."""
    return max(2 * float(np.cbrt(n_rows * width)) / n_scores, 1)


class FirstStep:
    """The `sets` partition the rows. An array has one entry a set, unless it says otherwise.

    Attributes
    ----------
    scores, pull : (rows, scores)
        Where the step leads, and its pull as in `Influence.step`.
    owner : (rows,)
        The set that holds each row.
    length
        In the norm of the Hessian on all rows.
    deviation, leverage
        As in `Influence`.
    mean_leverage
        The trace of the set's block of the hat matrix, over the number of scores.
    drift
        The relative change of the Hessian that is not due to the move.
    room
        The least share of the Hessian that the fold keeps.
    """

    def __init__(
        self, fit: NewtonFit, features: Features, response: Response, sets: RowSets
    ) -> None:
        self.fit, self.features, self.response, self.sets = fit, features, response, sets
        n_scores, n_rows = fit.scores.shape
        self.scores, self.pull = features.values @ fit.coef.T, np.zeros((n_rows, n_scores))
        self.length, self.deviation, self.leverage, self.mean_leverage = np.zeros((4, len(sets)))
        self.owner, self.drift = np.empty(n_rows, np.intp), np.full(len(sets), np.inf)
        self.owner[sets.rows] = sets.owners
        self._by_row = np.array_equal(self.owner, np.arange(n_rows))
        self._mask_gradient = fit.slope @ features.masks
        self._mask_sizes = np.sqrt(np.einsum("aan->n", fit.curvature) @ features.masks)
        small = np.flatnonzero(sets.sizes <= largest_stepped(n_rows, features.width, n_scores))
        size = n_scores * len(fit.inverse.root)
        at_once = batch_size(max(size, fit.coef.size) // 2) * len(sets) // n_rows + 1
        self.by_size("Stepping", self._step, small, at_once, fit.problem.threads_for(size))
        self.drift += fit.inverse.error
        self.drift[~(self.leverage < HIGHEST_LEVERAGE)] = np.inf
        self.room = np.maximum(1 - self.leverage, 1 - HIGHEST_LEVERAGE)

    def by_size(
        self, name: str, work: Callable[[Ints, Ints], None], which: Ints, at_once: int, threads: int
    ) -> None:
        """Call `work` on batches of the sets `which`, and their (sets, size) table of rows."""
        sets = self.sets.select(which)

        def on(same: Ints, slots: Ints, part: slice) -> None:
            work(which[same[part]], sets.rows[slots[part]])

        for same, slots in sets.by_size():
            in_batches(name, partial(on, same, slots), len(same), at_once, threads)

    def folds(self, which: Ints) -> GlmFolds:
        shifts = self.features.shifts(self.sets.select(which))
        return GlmFolds(self.fit, self.features.masks, self.response, shifts)

    def _step(self, which: Ints, table: Ints) -> None:
        features, inverse, rest, drift = self.features, self.fit.inverse, None, np.zeros(len(which))
        rows = slice(which[0], which[-1] + 1) if self._by_row else table.ravel()
        influence = self.fit.influence(rows).in_sets(table.shape[1])
        if isinstance(rows, slice):
            folds = GlmFolds(self.fit, features.masks, self.response, features.singles(rows))
        else:
            folds = self.folds(which)
        if features.refitted or self.response.balanced or self.response.per_weight:
            gradient, offsets = self.drift_gradient(folds)
            rest = inverse.whiten(gradient)
            wide = inverse.basis.span is not None
            squares = dot(gradient, inverse.solve(gradient)) if wide else np.vecdot(rest, rest)
            by_masks = np.linalg.norm(offsets, axis=1) @ self._mask_sizes
            self.length[which] = np.sqrt(np.abs(squares)) + by_masks
            if offsets.size:
                self.scores[table] += features.masks[table] @ offsets.mT
            drift = self._drift(folds, offsets, influence.deviation)
        self.drift[which] = np.where(folds.other_model, np.inf, drift)
        move, pull = influence.step(influence.slope, rest)
        self.scores[rows] += move.reshape(table.size, -1)
        self.pull[rows] = pull.reshape(table.size, -1)
        self.length[which] += influence.norm(pull)
        self.deviation[which], self.leverage[which] = influence.deviation, influence.leverage
        self.mean_leverage[which] = np.einsum("iaa->i", influence.hat) / move.shape[1]

    def drift_gradient(self, folds: GlmFolds) -> tuple[Floats, Floats]:
        """What each fold's drift adds to the gradient, and the masks' offsets."""
        fit = self.fit
        gradient = (folds.penalty_factor - 1)[:, None] * (fit.problem.penalty * fit.coef)
        offsets = folds.shifts.offsets(np.broadcast_to(fit.coef, gradient.shape))
        if offsets.size:
            flat = offsets.reshape(len(offsets), -1)
            gradient += (flat @ self._mask_hessian).reshape(gradient.shape)
            folds.shifts.add_transposed(self._mask_gradient[None], gradient)
        if folds.rebalance is not None:
            gradient += np.tensordot(folds.rebalance - 1, self._class_gradients, 1)
        return gradient, offsets

    def _drift(self, folds: GlmFolds, offsets: Floats, deviation: Floats) -> Floats:
        change, variances = np.abs(folds.penalty_factor - 1), self.fit.inverse.variances
        drift = np.minimum(change.max(axis=1), change @ (self.fit.problem.penalty * variances))
        if offsets.size:
            moved = folds.shifts.sizes(np.sqrt(variances))
            drift += 2 * moved @ self._mask_sizes + np.abs(offsets).sum(axis=(1, 2))
            # The row's own features shift too.
            drift += moved.sum(axis=1) / np.maximum(deviation, 1e-30)
        if folds.rebalance is not None:
            drift += 2 * np.abs(folds.rebalance - 1).max(axis=1)
        return drift

    @cached_property
    def _mask_hessian(self) -> Floats:
        """The (scores × masks, scores × features) mixed derivatives."""
        masks, features = self.features.masks.T, self.features.values
        return np.block([[(masks * b) @ features for b in a] for a in self.fit.curvature])

    @cached_property
    def _class_gradients(self) -> Floats:
        kind, features = self.response.kind, self.features.values
        return np.stack([(self.fit.slope * (kind == k)) @ features for k in range(kind.max() + 1)])
