"""Proximal Newton steps for many logistic regressions with elastic-net penalties."""

from dataclasses import dataclass, replace

import numpy as np

from leaveout._types import Floats, Ints

# A full step that moves no score by more than this leaves an error of about its square.
_SETTLED = 1e-4
# Up to this move of the scores, the quadratic model is close enough to descend unchecked.
_SAFE = 0.3
_MOST_STEPS, _SPARE_COLUMNS = 100, 24
# It makes a softmax's Hessian regular, and moves no solution.
_DAMPING = 1e-11


def probabilities(scores: Floats) -> Floats:
    """(..., classes, rows) from (..., scores, rows). A single score is the log odds of two."""
    if scores.shape[-2] == 1:
        return 1 / (1 + np.exp(scores * [[1.0], [-1.0]]))
    odds = np.exp(scores - scores.max(axis=-2, keepdims=True))
    return odds / odds.sum(axis=-2, keepdims=True)


@dataclass(frozen=True)
class LogisticStack:
    """For each set: Σ weight × log loss + Σ bound × |coef| + Σ ridge × coef² / 2.

    Attributes
    ----------
    features : (sets or 1, columns, rows)
    targets : (scores, rows)
        Indicators of the classes, or just of the second of two.
    weight : (sets, rows)
    bound, ridge : (sets, columns)
    """

    features: Floats
    targets: Floats
    weight: Floats
    bound: Floats
    ridge: Floats

    def solved(self, start: Floats) -> Floats:
        """(sets, scores, columns) coefficients; NaN for the sets that do not converge."""
        found, left, stack, coef = np.full(start.shape, np.nan), np.arange(len(start)), self, start
        scores = coef @ self.features
        for _ in range(_MOST_STEPS):
            step, complete = stack._step(coef, scores)
            moves = step @ stack.features
            # A softmax does not feel a move that all classes share.
            size = (abs(moves[:, 0]) if coef.shape[1] == 1 else np.ptp(moves, axis=1)).max(axis=1)
            if len(far := np.flatnonzero(size > _SAFE)):
                length = stack._only(far)._length(coef[far], scores[far], step[far], moves[far])
                step[far] *= length
                moves[far] *= length
            coef, scores, done = coef + step, scores + moves, complete & (size < _SETTLED)
            found[left[done]] = coef[done]
            if not len(rest := np.flatnonzero(~done & np.isfinite(size))):
                break
            if len(rest) < len(left):
                left, stack, coef, scores = left[rest], stack._only(rest), coef[rest], scores[rest]
        return found

    def _only(self, sets: Ints) -> "LogisticStack":
        if len(sets) == len(self.weight):
            return self
        features = self.features if len(self.features) == 1 else self.features[sets]
        own = {"weight": self.weight[sets], "bound": self.bound[sets], "ridge": self.ridge[sets]}
        return replace(self, features=features, **own)

    def _step(self, coef: Floats, scores: Floats) -> tuple[Floats, np.ndarray]:
        """The step to the quadratic model's minimum, and whether all columns had their chance."""
        count, n_scores, width = coef.shape
        chances = 1 / (1 + np.exp(-scores)) if n_scores == 1 else probabilities(scores)
        slopes = (chances - self.targets) * self.weight[:, None]
        gradient = slopes @ self.features.mT + self.ridge[:, None] * coef
        features, columns, complete = self.features, np.arange(width)[None], np.ones(count, bool)
        active, excess = coef.any(axis=1), abs(gradient).max(axis=1) - self.bound
        needed = (active | (excess > 0)).sum(axis=1)
        size = max(1, min(needed.max(), 2 * active.sum(axis=1).max() + _SPARE_COLUMNS))
        if size + _SPARE_COLUMNS < width and self.bound.any():
            columns = np.argpartition(np.where(active, -np.inf, -excess), size, axis=1)[:, :size]
            features = features[np.arange(count)[:, None] % len(features), columns]
            complete = needed <= size
        at = np.arange(count)[:, None, None], np.arange(n_scores)[:, None], columns[:, None]
        own, slope, bound, ridge = (
            np.broadcast_to(part, coef.shape)[at].reshape(count, -1)
            for part in (coef, gradient, self.bound[:, None], self.ridge[:, None])
        )
        hessian, diagonal = self._hessian(features, chances), np.arange(own.shape[1])
        hessian[:, diagonal, diagonal] += ridge + _DAMPING * hessian[:, diagonal, diagonal] + 1e-300
        if bound.any():
            from leaveout._engines.penalised.paths import solve_paths

            target, ahead = np.vecdot(hessian, own[:, None]) - slope, own[:, None].copy()
            solve_paths(hessian, target, bound[:, None].copy(), np.zeros((count, 1)), ahead, False)
            change = ahead[:, 0] - own
        else:
            change = -np.linalg.solve(hessian, slope[..., None])
        step = np.zeros(coef.shape)
        step[at] = change.reshape(count, n_scores, -1)
        return step, complete

    def _hessian(self, features: Floats, chances: Floats) -> Floats:
        (count, n_scores, _), width = chances.shape, features.shape[1]
        hessian = np.empty((count, n_scores, width, n_scores, width))
        for a, b in zip(*np.tril_indices(n_scores), strict=True):
            curvature = self.weight * chances[:, a] * ((a == b) - chances[:, b])
            hessian[:, a, :, b] = hessian[:, b, :, a] = features * curvature[:, None] @ features.mT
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
        if scores.shape[1] == 1:
            totals = np.maximum(scores[:, 0], 0) + np.log1p(np.exp(-abs(scores[:, 0])))
        else:
            top = scores.max(axis=1)
            totals = top + np.log(np.exp(scores - top[:, None]).sum(axis=1))
        penalty = self.bound[:, None] * abs(coef) + self.ridge[:, None] * coef**2 / 2
        losses = totals - (scores * self.targets).sum(axis=1)
        return np.vecdot(self.weight, losses) + penalty.sum(axis=(1, 2))
