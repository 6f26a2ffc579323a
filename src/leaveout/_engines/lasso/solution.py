"""The solution on all rows, and from it the solution without each row."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from leaveout._engines.lasso.folds import LassoFolds
from leaveout._engines.linalg.cholesky import inverse_root
from leaveout._engines.linear.influence import HIGHEST_LEVERAGE
from leaveout._types import Array, Floats, Ints

_ALWAYS_WORKING = 256
_LEAST_DIAGONAL = 1e-7
_SAFETY = 3.0
# The largest relative change of the Hessian that the drift may make.
_MOST_DRIFT = 0.1


class Solution:
    """The coefficients of `whole`, which leaves out no row, and the features' correlations."""

    def __init__(self, whole: LassoFolds, coef: Floats) -> None:
        self.objective, self.gram, self.coef = whole.objective, whole.gram, coef
        self.correlations, self.n_active = whole.correlations(coef[None])[0], len(coef[coef != 0])
        self._order = np.argsort(-np.where(coef, np.inf, abs(self.correlations)), kind="stable")

    def working(self, spare: int) -> Ints:
        """The active features, and so many more, from the nearest to entering."""
        return self._order[: self.n_active + spare]

    def hessian(self, features: Ints) -> Floats:
        return self.gram.among(features) + self.objective.ridge * np.eye(len(features))

    @cached_property
    def inverse_root(self) -> tuple[Floats, float]:
        """W with W Wᵀ the inverse Hessian of the active features, and about its condition."""
        return inverse_root(self.hessian(self.working(0)))

    def residuals(self) -> Floats:
        columns = self.gram.columns
        return columns[:, self.objective.target] - columns[:, : len(self.coef)] @ self.coef

    def whitened(self, rows: Array) -> Floats:
        """The rows' active features and intercept, in coordinates where the Hessian is I."""
        features = self.gram.columns[rows][:, self.working(0)] @ self.inverse_root[0]
        constant = np.full(len(features), self.gram.intercept / np.sqrt(self.gram.total_weight))
        return np.column_stack([features, constant])

    def penalty_force(self, features: Ints) -> Floats:
        """The gradient of the penalty."""
        coef = self.coef[features]
        return self.objective.bound * np.sign(coef) + self.objective.ridge * coef


class Tableau:
    """How a solution responds to small changes, as long as its active set stays.

    Without a row, the Gram matrix changes by a term of rank one and the bounds are rescaled, which
    flips handle exactly. What else changes (the ridge term, fills and centres) is the "drift". It
    enters to first order, and the next order gives the radius.
    """

    def __init__(self, solution: Solution, refitted: bool) -> None:
        self.solution, self.objective, self.refitted = solution, solution.objective, refitted
        self.gram, self.size = solution.gram, solution.n_active
        self.working = solution.working(max(_ALWAYS_WORKING, 2 * self.size))
        hessian, root, size = solution.hessian(self.working), solution.inverse_root[0], self.size
        cross = root.T @ hessian[:size, size:]
        regression, rest = root @ cross, hessian[size:, size:] - cross.T @ cross
        # Row k says how the outputs fall with input k.
        self.columns = np.block([[root @ root.T, -regression], [regression.T, rest]])
        self.sign = np.sign(solution.coef[self.working])
        self._slack = self.objective.slack[self.working]
        self.start = np.where(solution.coef, solution.coef, solution.correlations)[self.working]
        self.least = _LEAST_DIAGONAL * np.where(self.sign, self.columns, hessian).diagonal()

    def response(self, forces: Floats) -> Floats:
        """The change of the outputs when (rows, working) forces are added to the correlations."""
        response = forces[:, : self.size] @ self.columns[: self.size]
        response[:, self.size :] += forces[:, self.size :]
        return response

    def one_out(self, folds: LassoFolds) -> tuple[Floats, Floats, Floats]:
        """For folds of one row each: its held-out error, the radius of that, and its leverage.

        The radius is infinite where flips found no solution.
        """
        from leaveout._engines.lasso.flips import flip_rows

        objective, gram, working, size = self.objective, self.gram, self.working, self.size
        removed, weight, share = folds.removed[:, 0], folds.weight[:, 0], folds.shifts.share
        features, y = removed.take(working, axis=1), removed[:, objective.target]
        response = self.response(features)
        variance = np.vecdot(features[:, :size], response[:, :size])
        # The row's share in the mean makes it count for more than its weight.
        inflation = 1 + weight * folds.mean_factor
        room = 1 - weight * inflation * variance
        usable = (room > 1 - HIGHEST_LEVERAGE) & ~folds.unsure
        room[~usable] = 1
        gain, drifts = weight * inflation / room, objective.ridge or len(gram.masks)

        before = self._drift(folds, self.solution.coef) if drifts else 0.0
        if self.refitted:
            bound = objective.bound * folds.shifts.stretch.take(working, axis=1)
            force = self.sign * (objective.bound - share[:, None] * bound) + before
            amount = np.ones(len(share))
        else:
            # All folds' penalties then fall alike, so they share one response.
            bound = np.full((1, len(working)), objective.bound)
            force, amount = self.solution.penalty_force(working)[None], 1 - share
        push, fitted = self.response(force), y - features[:, :size] @ self.start[:size]
        pull = gain * (fitted - amount * np.vecdot(features[:, :size], push[:, :size]))
        table, coef = (self.columns, self.least, self.sign, self._slack), np.empty_like(response)
        terms = self.start, amount, push, pull, response
        solved = flip_rows(table, terms, gain, share, bound, objective.positive, coef)
        errors, radius = (y - np.vecdot(features, coef)) * inflation, np.zeros(len(room))

        if drifts or len(working) < gram.n_features:
            whole = np.zeros((len(room), gram.n_features))
            whole[:, working] = coef
            errors = folds.residuals(whole)[0][:, 0]
        if len(working) < gram.n_features:
            solved &= ~(folds.excess(whole, working) > 0).any(axis=1)
        if drifts:
            variances = self._variances(gain[:, None] * response**2)
            change = self._drift_size(folds, variances)
            sensitivity = np.abs(response) * np.where(self.sign, 1, variances)
            neglected = np.vecdot(sensitivity, np.abs(self._drift(folds, whole) - before))
            # Flips change the sensitivity, so then only the size of the whole move is a guide.
            flipped = (np.sign(coef) != self.sign).any(axis=1) * change * np.abs(errors - fitted)
            radius = _SAFETY * (neglected * inflation / room + flipped)
            solved &= change < _MOST_DRIFT
        leverage = weight * (variance + gram.intercept / gram.total_weight)
        return errors, np.where(solved & usable, radius, np.inf), leverage

    def _variances(self, removed: Floats) -> Floats:
        """The diagonal of each fold's inverse Hessian; an inactive feature as if it alone entered.

        `removed` is each row's term in the tableau's diagonal. That is nearly all of it for a wild
        cell, so the Hessian on all rows is no guide.
        """
        diagonal = self.columns.diagonal()
        own = np.maximum(diagonal - removed, self.least)
        return np.where(self.sign, diagonal + removed, 1 / np.where(own > 0, own, np.inf))

    def _drift_size(self, folds: LassoFolds, variances: Floats) -> Floats:
        """About the largest relative change of the Hessian that each fold's drift makes."""
        gram, ridge, size = self.gram, self.objective.ridge, np.zeros(len(variances))
        if ridge:
            # The variances are no guide here: between collinear columns, only the ridge decides.
            size += np.abs(folds.ridges.take(self.working, axis=1) / ridge - 1).max(axis=1)
        if len(gram.masks):
            deviations = np.zeros(folds.shifts.stretch.shape)
            deviations[:, self.working] = np.sqrt(variances)
            size += 2 * folds.shifts.sizes(deviations) @ np.sqrt(gram.squares[gram.masks])
        return size

    def _drift(self, folds: LassoFolds, coef: Floats) -> Floats:
        """What the drift adds to the (rows, working) correlations at `coef`."""
        drift, shifts = (self.objective.ridge - folds.ridges) * coef, folds.shifts
        if len(self.gram.masks):
            coef = np.broadcast_to(coef, drift.shape)
            unmoved = replace(shifts, fill=0 * shifts.fill, centring=0 * shifts.centring)
            drift += folds.correlations(coef)
            drift -= LassoFolds(self.objective, unmoved).correlations(coef)
        return drift.take(self.working, axis=1)
