"""Proximal Newton steps for many logistic regressions with elastic-net penalties."""

from dataclasses import dataclass

import numpy as np

from leaveout._engines.glm.family import Family
from leaveout._engines.lasso.gram import slack
from leaveout._types import Floats, Ints, Mask

# A full step that moves no score by more than this leaves an error of about its square.
_SETTLED = 1e-4
# Up to this move of the scores, the quadratic model is close enough to descend unchecked.
_SAFE = 0.3
_MOST_STEPS, _SPARE_COLUMNS = 100, 24
# It makes the Hessian of a softmax's logits regular, and moves no solution.
_DAMPING = 1e-11


@dataclass(frozen=True)
class LogisticStack:
    """For each set: Σ weight × log loss + Σ bound × |coef| + Σ ridge × coef² / 2.

    Attributes
    ----------
    family : Family
    y : (rows,)
    features : (sets or 1, columns, rows)
    weight : (sets, rows)
    bound, ridge : (sets, columns)
    """

    family: Family
    y: Ints
    features: Floats
    weight: Floats
    bound: Floats
    ridge: Floats

    @np.errstate(over="ignore", invalid="ignore")
    def solved(self, start: Floats) -> Floats:
        """(sets, scores, columns) coefficients; NaN for the sets that do not converge."""
        found, left, stack, coef = np.full(start.shape, np.nan), np.arange(len(start)), self, start
        scores = coef @ self.features
        for _ in range(_MOST_STEPS):
            step, complete = stack._step(coef, scores)
            moves = step @ stack.features
            # A softmax does not feel a move that all logits share.
            logits = coef.shape[1] == self.family.n_outputs
            size = (np.ptp(moves, axis=1, keepdims=True) if logits else abs(moves)).max(axis=(1, 2))
            if len(far := np.flatnonzero(size > _SAFE)):
                length = stack.only(far)._length(coef[far], scores[far], step[far], moves[far])
                step[far] *= length
                moves[far] *= length
            coef, scores, done = coef + step, scores + moves, complete & (size < _SETTLED)
            found[left[done]] = coef[done]
            if not len(rest := np.flatnonzero(~done & np.isfinite(size))):
                break
            if len(rest) < len(left):
                left, stack, coef, scores = left[rest], stack.only(rest), coef[rest], scores[rest]
        return found

    def only(self, sets: Ints) -> "LogisticStack":
        if len(sets) == len(self.weight):
            return self
        features = self.features if len(self.features) == 1 else self.features[sets]
        own = self.weight[sets], self.bound[sets], self.ridge[sets]
        return LogisticStack(self.family, self.y, features, *own)

    def _step(self, coef: Floats, scores: Floats) -> tuple[Floats, Mask]:
        """The step to the quadratic model's minimum, and whether all columns had their chance."""
        count, n_scores, width = coef.shape
        slopes = self.family.slope(scores, self.y) * self.weight[:, None]
        gradient = slopes @ self.features.mT + self.ridge[:, None] * coef
        if not self.bound.any():
            hessian = self.hessian(self.features, scores, self.ridge)
            step = np.asarray(np.linalg.solve(hessian, -gradient.reshape(count, -1, 1)), float)
            return step.reshape(coef.shape), np.ones(count, bool)
        from leaveout._engines.lasso.active_set import solve_paths

        active, excess = coef.any(axis=1), abs(gradient).max(axis=1) - self.bound
        needed, sets = (active | (excess > 0)).sum(axis=1), np.arange(count)[:, None]
        size = max(1, min(needed.max(), 2 * active.sum(axis=1).max() + _SPARE_COLUMNS))
        features, columns = self.features, np.arange(width)[None]
        if size + _SPARE_COLUMNS < width:
            columns = np.argpartition(np.where(active, -np.inf, -excess), size, axis=1)[:, :size]
            features = features[sets % len(features), columns]
        at = sets[:, None], np.arange(n_scores)[:, None], columns[:, None]
        own, bound = coef[at].reshape(count, 1, -1), np.tile(self.bound[sets, columns], n_scores)
        hessian = self.hessian(features, scores, self.ridge[sets, columns])
        target = np.vecdot(hessian, own) - gradient[at].reshape(count, -1)
        slacks = slack(np.einsum("skk->sk", hessian), self.weight.sum(axis=1, keepdims=True), bound)
        path, ahead, step = (bound[:, None].copy(), np.zeros((count, 1))), own.copy(), 0 * gradient
        ahead[~solve_paths(hessian, target, slacks, *path, ahead, False)] = np.nan
        step[at] = (ahead - own).reshape(count, n_scores, -1)
        return step, needed <= columns.shape[1]

    def hessian(self, features: Floats, scores: Floats, ridge: Floats) -> Floats:
        (count, n_scores, _), width = scores.shape, features.shape[1]
        curvature = self.family.curvature(scores) * self.weight[:, None, None]
        hessian = np.empty((count, n_scores, width, n_scores, width))
        for a in range(n_scores):
            for b in range(a + 1):
                block = features * curvature[:, a, b, None] @ features.mT
                hessian[:, a, :, b] = hessian[:, b, :, a] = block
        diagonal = np.einsum("sakak->sak", hessian)
        diagonal += ridge[:, None] + _DAMPING * diagonal + 1e-300
        return hessian.reshape(count, n_scores * width, -1)

    def _length(self, coef: Floats, scores: Floats, step: Floats, moves: Floats) -> Floats:
        """(sets, 1, 1) shares of the steps, halved until they lower the objective."""
        length, before = np.ones((len(coef), 1, 1)), self._objective(coef, scores) * (1 + 1e-14)
        for _ in range(40):
            rises = self._objective(coef + length * step, scores + length * moves) > before
            if not rises.any():
                break
            length[rises] /= 2
        return length

    def _objective(self, coef: Floats, scores: Floats) -> Floats:
        penalty = self.bound[:, None] * abs(coef) + self.ridge[:, None] * coef**2 / 2
        return np.vecdot(self.weight, self.family.loss(scores, self.y)) + penalty.sum(axis=(1, 2))


def with_constant(features: Floats, constant: float | None) -> Floats:
    """(sets, columns, rows) features, and last the intercept's column if there is one."""
    if not constant:
        return features
    return np.concatenate([features, np.full_like(features[:, :1], constant)], axis=1)
