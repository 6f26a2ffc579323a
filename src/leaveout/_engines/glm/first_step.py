"""One Newton step from the fit on all rows towards each row's fold.

Besides losing its row, a fold has its own penalty, class weights, fills and centres: its "drift".
That enters the gradient to first order.
"""

from functools import cached_property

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


class FirstStep:
    """Each array has one entry a row.

    Attributes
    ----------
    scores, pull : (rows, scores)
        Where the step leads, and its pull as in `Influence.step`.
    length
        In the norm of the Hessian on all rows.
    deviation, leverage
        As in `Influence`.
    mean_leverage
        The trace of the row's block of the hat matrix, over the number of scores.
    drift
        The relative change of the Hessian that is not due to the move.
    room
        The least share of the Hessian that the fold keeps.
    """

    def __init__(self, fit: NewtonFit, features: Features, response: Response) -> None:
        self.fit, self.features, self.response = fit, features, response
        n_scores, n_rows = fit.scores.shape
        self.scores, self.pull = features.values @ fit.coef.T, np.empty((n_rows, n_scores))
        self.length, self.deviation, self.leverage, self.drift = np.zeros((4, n_rows))
        self.mean_leverage, size = np.empty(n_rows), n_scores * len(fit.inverse.root)
        self._mask_gradient = fit.slope @ features.masks
        self._mask_sizes = np.sqrt(np.einsum("aan->n", fit.curvature) @ features.masks)
        at_once = batch_size(max(size, fit.coef.size) // 2)
        in_batches("Stepping", self._step, n_rows, at_once, fit.problem.threads_for(size))
        self.drift += fit.inverse.error
        self.drift[~(self.leverage < HIGHEST_LEVERAGE)] = np.inf
        self.room = np.maximum(1 - self.leverage, 1 - HIGHEST_LEVERAGE)

    def folds(self, rows: Ints) -> GlmFolds:
        shifts = self.features.shifts(RowSets.singles(rows))
        return GlmFolds(self.fit, self.features.masks, self.response, shifts)

    def _step(self, rows: slice) -> None:
        influence, inverse, rest = self.fit.influence(rows), self.fit.inverse, None
        folds = GlmFolds(self.fit, self.features.masks, self.response, self.features.singles(rows))
        if self.features.refitted or self.response.balanced or self.response.per_weight:
            gradient, offsets = self.drift_gradient(folds)
            rest = inverse.whiten(gradient)
            wide = inverse.basis.span is not None
            squares = dot(gradient, inverse.solve(gradient)) if wide else np.vecdot(rest, rest)
            by_masks = np.linalg.norm(offsets, axis=1) @ self._mask_sizes
            self.length[rows] = np.sqrt(np.abs(squares)) + by_masks
            self.scores[rows] += np.matvec(offsets, self.features.masks[rows])
            self.drift[rows] = self._drift(folds, offsets, influence.deviation)
        self.drift[rows][folds.other_model] = np.inf
        move, self.pull[rows] = influence.step(influence.slope, rest)
        self.scores[rows] += move
        self.length[rows] += influence.norm(self.pull[rows])
        self.deviation[rows], self.leverage[rows] = influence.deviation, influence.leverage
        self.mean_leverage[rows] = np.einsum("iaa->i", influence.hat) / move.shape[1]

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
