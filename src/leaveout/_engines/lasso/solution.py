"""The solution on all rows, and from it the solution without each row."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leaveout._engines.lasso.folds import LEAST_SHARE_LEFT, Folds, Objective
from leaveout._engines.linalg.cholesky import inverse_root
from leaveout._engines.linear.influence import HIGHEST_LEVERAGE
from leaveout._types import Array, Floats, Ints

_ALWAYS_WORKING = 256
_LEAST_PIVOT = 1e-7
_SAFETY = 3.0
# The largest relative change of the Hessian that the drift may make.
_MOST_DRIFT = 0.1


@dataclass(frozen=True, eq=False)
class Solution:
    """The coefficients on all rows, and the features' correlations with the residuals."""

    objective: Objective
    coef: Floats
    correlations: Floats

    @cached_property
    def n_active(self) -> int:
        return int(np.count_nonzero(self.coef))

    @cached_property
    def order(self) -> Ints:
        """The active features, then the others from the nearest to entering."""
        return np.argsort(
            -np.where(self.coef != 0, np.inf, np.abs(self.correlations)), kind="stable"
        )

    def working(self, spare: int) -> Ints:
        """The active features and some more."""
        return self.order[: self.n_active + spare]

    def factorise(self) -> tuple[Floats, float]:
        """R with Rᵀ R the inverse Hessian of the active features, and about its condition."""
        ridge = self.objective.ridge * np.eye(self.n_active)
        root, condition = inverse_root(self.objective.gram.among(self.working(0)) + ridge)
        return root.T, condition

    def residuals(self, rows: Array) -> Floats:
        columns = self.objective.gram.columns[rows]
        return columns[:, self.objective.target] - columns[:, : len(self.coef)] @ self.coef


class Tableau:
    """How a solution responds to small changes, as long as its active set stays.

    Without a row, the Gram matrix changes by a term of rank one and the bounds are rescaled, which
    pivoting handles exactly. What else changes (the ridge term, fills and centres) is the "drift".
    It enters to first order, and the next order gives the radius.
    """

    def __init__(self, solution: Solution, refitted: bool) -> None:
        self.solution, self.objective, self.refitted = solution, solution.objective, refitted
        self.gram, size = self.objective.gram, solution.n_active
        self.working = solution.working(max(_ALWAYS_WORKING, 2 * size))
        self.size = size
        gram = self.gram.among(self.working) + self.objective.ridge * np.eye(len(self.working))
        self.root = solution.factorise()[0]
        cross = self.root @ gram[:size, size:]
        regression = self.root.T @ cross
        # Row k says how the outputs fall with input k.
        self.columns = np.block(
            [
                [self.root.T @ self.root, -regression],
                [regression.T, gram[size:, size:] - cross.T @ cross],
            ]
        )
        self.sign = np.sign(solution.coef[self.working])
        self.start = np.where(
            self.sign, solution.coef[self.working], solution.correlations[self.working]
        )
        own_scale = np.where(self.sign, self.columns.diagonal(), gram.diagonal())
        self.least_pivot = _LEAST_PIVOT * own_scale
        self._drifts = bool(self.objective.ridge or len(self.gram.masks))

    def response(self, forces: Floats) -> Floats:
        """The change of the outputs when (rows, working) forces are added to the correlations."""
        response = forces[:, : self.size] @ self.columns[: self.size]
        response[:, self.size :] += forces[:, self.size :]
        return response

    def whitened(self, rows: Array) -> Floats:
        """The rows' active features and intercept, in coordinates where the Hessian is I."""
        features = self.gram.columns[rows][:, self.working[: self.size]] @ self.root.T
        constant = np.full(len(features), self.gram.intercept / np.sqrt(self.gram.total_weight))
        return np.column_stack([features, constant])

    def held_out(self, folds: Folds) -> tuple[Floats, Floats, Floats]:
        """For folds of one row each: its held-out error, the radius of that, and its leverage.

        The radius is infinite where pivoting found no solution.
        """
        from leaveout._engines.lasso.pivots import pivot_rows

        objective, working, size = self.objective, self.working, self.size
        removed, weight = folds.removed[:, 0], folds.weight[:, 0]
        features = removed.take(working, axis=1)
        response = self.response(features)
        variance = np.einsum("ik,ik->i", features[:, :size], response[:, :size])
        # The row's share in the mean makes it count for more than its weight.
        inflation = 1 / np.maximum(folds.share, LEAST_SHARE_LEFT) ** self.gram.intercept
        room = 1 - weight * inflation * variance
        usable = (room > 1 - HIGHEST_LEVERAGE) & ~folds.unsure
        room[~usable] = 1

        before = self._drift(folds, self.solution.coef) if self._drifts else None
        push, amount, bound = self._push(folds, before)
        pushed = np.einsum("ik,ik->i", features[:, :size], push[:, :size]) * amount
        fitted = removed[:, objective.target] - features[:, :size] @ self.start[:size]
        coef, solved = np.empty_like(response), np.zeros(len(room), bool)
        pivot_rows(
            self.columns, self.least_pivot, self.sign, size, self.start, objective.slack[working],
            objective.positive, push, amount, bound, folds.share, weight * inflation / room,
            fitted - pushed, response, coef, solved,
        )  # fmt: skip
        errors = (removed[:, objective.target] - np.einsum("ik,ik->i", features, coef)) * inflation
        solved &= usable
        radius = np.zeros(len(room))

        if self._drifts or len(working) < self.gram.n_features:
            whole = np.zeros((len(room), self.gram.n_features))
            whole[:, working] = coef
            errors = folds.residuals(whole)[0][:, 0]
        if len(working) < self.gram.n_features:
            excess = objective.excess(folds.correlations(whole), folds.bounds)
            excess[:, working] = 0
            solved &= ~(excess > 0).any(axis=1)
        if before is not None:
            variances = self._variances(response**2 * (weight * inflation / room)[:, None])
            change = self._drift_size(folds, variances)
            sensitivity = np.abs(response)
            sensitivity[:, size:] *= variances[:, size:]
            neglected = np.abs(self._drift(folds, whole) - before)
            radius = np.einsum("ik,ik->i", sensitivity, neglected) * inflation / room
            # Flips change the sensitivity, so then only the size of the whole move is a guide.
            flipped = (np.sign(coef) != self.sign).any(axis=1)
            radius = _SAFETY * (radius + flipped * change * np.abs(errors - fitted))
            solved &= change < _MOST_DRIFT
        leverage = weight * (variance + self.gram.intercept / self.gram.total_weight)
        return errors, np.where(solved, radius, np.inf), leverage

    def _push(self, folds: Folds, drift: Floats | None) -> tuple[Floats, Floats, Floats]:
        """`push`, `amount` and `bound` for `pivot_rows`, from the folds' penalties and drift."""
        bound, working = self.objective.bound, self.working
        if not self.refitted:
            bounds = np.full((1, len(working)), bound)
            return self.response(self.penalty_force[None]), 1 - folds.share, bounds
        bounds = bound * folds.shifts.stretch.take(working, axis=1)
        force = self.sign * (bound - folds.share[:, None] * bounds)
        if drift is not None:
            force += drift
        return self.response(force), np.ones(len(force)), bounds

    @cached_property
    def penalty_force(self) -> Floats:
        """The gradient of the penalty, on the working features."""
        coef = self.solution.coef[self.working]
        return self.objective.bound * self.sign + self.objective.ridge * coef

    def _variances(self, removed: Floats) -> Floats:
        """The diagonal of each fold's inverse Hessian; an inactive feature as if it alone entered.

        `removed` is each row's term in the tableau's diagonal. That is nearly all of it for a wild
        cell, so the Hessian on all rows is no guide.
        """
        diagonal = self.columns.diagonal()
        own = np.maximum(diagonal - removed, self.least_pivot)
        return np.where(self.sign, diagonal + removed, 1 / np.where(own > 0, own, np.inf))

    def _drift_size(self, folds: Folds, variances: Floats) -> Floats:
        """About the largest relative change of the Hessian that each fold's drift makes."""
        gram, ridge, size = self.gram, self.objective.ridge, np.zeros(len(folds.rows))
        if ridge:
            change = np.abs(folds.ridges.take(self.working, axis=1) - ridge)
            size += np.minimum(change.max(axis=1) / ridge, np.vecdot(change, variances))
        if len(gram.masks):
            deviations = np.zeros((len(size), gram.n_features))
            deviations[:, self.working] = np.sqrt(variances)
            size += 2 * folds.shifts.sizes(deviations) @ np.sqrt(gram.squares[gram.masks])
        return size

    def _drift(self, folds: Folds, coef: Floats) -> Floats:
        """What the drift adds to the (rows, working) correlations at `coef`."""
        gram, target = self.gram, self.objective.target
        drift = (self.objective.ridge - folds.ridges) * coef
        if len(gram.masks):
            coef = np.broadcast_to(coef, drift.shape)
            features, offsets = slice(gram.n_features), folds.offsets(coef)
            removed, weight = folds.removed[:, 0], folds.weight
            masks, of_masks = removed[:, gram.masks], gram.of_masks
            inflation = 1 / np.maximum(folds.share[:, None], LEAST_SHARE_LEFT) ** gram.intercept
            own_offset = (masks * offsets).sum(axis=1, keepdims=True)
            drift += weight * inflation * own_offset * removed[:, features]
            drift -= offsets @ of_masks[:, features]
            by_mask = of_masks[:, target] - coef @ of_masks[:, features].T
            by_mask -= offsets @ of_masks[:, gram.masks] + weight * folds.residuals(coef)[0] * masks
            folds.shifts.add_transposed(by_mask[:, None], drift[:, None])
        return drift.take(self.working, axis=1)
