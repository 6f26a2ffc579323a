"""The objectives of several folds, as changes to the objective on all rows, and their solutions."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from leaveout._data.row_sets import complement
from leaveout._engines.batches import in_batches
from leaveout._engines.glm.hessian import HessianBasis
from leaveout._engines.glm.newton import TOLERANCE, NewtonFit, fit, quasi_newton
from leaveout._engines.glm.specs import Response
from leaveout._engines.linear.features import Shifts
from leaveout._engines.linear.influence import HIGHEST_LEVERAGE
from leaveout._steps.design import typical
from leaveout._types import Floats, Ints, Mask

# No step can be told from rounding error below this length in the Hessian's norm.
_SHORTEST_STEP = 1e-10
# A fold may have become separable if some score moves this far.
_SUSPECT_MOVE = 5.0
# Each round within the rows' span is solved to this share of the last round's correction.
_ROUND_SHARE = 1e-3
_MOST_ROUNDS = 12


@dataclass(frozen=True, eq=False)
class GlmFolds:
    """Each fold drops a set of rows, shifts its features, and rescales its penalty and classes."""

    full: NewtonFit
    masks: Floats
    response: Response
    shifts: Shifts

    def __getitem__(self, which: Ints) -> "GlmFolds":
        return replace(self, shifts=self.shifts[which])

    @cached_property
    def other_model(self) -> Mask:
        """The folds that are no such change, for one because they lose a class."""
        return self.shifts.unsure | self.response.loses_kind(self.shifts.sets)

    @cached_property
    def rebalance(self) -> Floats | None:
        return self.response.rebalance(self.shifts.sets) if self.response.balanced else None

    @cached_property
    def penalty_factor(self) -> Floats:
        """The (sets, features) factors on the penalty."""
        return self.shifts.stretch**2 * self.shifts.share[:, None] ** self.response.per_weight

    def _slope(self, scores: Floats, rows: slice) -> Floats:
        """Each fold's weighted first derivatives at its (sets, scores, rows) scores of a run."""
        slope, sets = self.full.problem.slope(scores, rows), self.shifts.sets
        if self.rebalance is not None:
            slope *= self.rebalance[:, None, self.response.kind[rows]]
        inside = (rows.start <= sets.rows) & (sets.rows < rows.stop)
        slope[sets.owners[inside], :, sets.rows[inside] - rows.start] = 0
        return slope

    def gradient(self, coef: Floats) -> Floats:
        """Each fold's gradient at its own (sets, scores, features) coefficients."""
        problem, width = self.full.problem, coef.shape[2]
        flat, shifted = coef.reshape(-1, width), self.masks.shape[1] > 0
        offsets = self.shifts.offsets(coef).reshape(len(flat), -1)

        def part(rows: slice) -> Floats:
            features, masks = problem.features[rows], self.masks[rows]
            scores = flat @ features.T
            if shifted:
                scores += offsets @ masks.T
            slope = self._slope(scores.reshape(*coef.shape[:2], -1), rows).reshape(len(flat), -1)
            return np.hstack([slope @ features, slope @ masks]) if shifted else slope @ features

        total = problem.total(part, len(flat)).reshape(*coef.shape[:2], -1)
        gradient = total[:, :, :width] + (problem.penalty * self.penalty_factor)[:, None] * coef
        if shifted:
            self.shifts.add_transposed(total[:, :, width:], gradient)
        return gradient

    def converged(self, leverage: Floats, deviation: Floats, doubts: set[str]) -> Floats:
        """Solve the folds together with the Hessian on all rows, and one by one where that fails.

        The arrays are each row's, as in `Influence`. The codes of notes are added to `doubts`.
        """
        full, problem, sets = self.full, self.full.problem, self.shifts.sets
        coef, basis = np.repeat(full.coef[None], len(sets), axis=0), full.inverse.basis
        settled = self.other_model | (sets.sizes == 0)
        least = self.shifts.stretch.min(axis=1) ** 2 * self.shifts.share**self.response.per_weight
        near = ~settled & (least > 1 - HIGHEST_LEVERAGE)
        leverages = np.bincount(sets.owners, leverage[sets.rows], len(sets))
        for index in np.flatnonzero(near & (leverages >= HIGHEST_LEVERAGE)):
            near[index] = full.influence(sets[index]).joint_leverage() < HIGHEST_LEVERAGE
        tolerance = max(TOLERANCE / deviation[problem.weight > 0].max(initial=1), _SHORTEST_STEP)
        steps, which = 30 + min(len(full.inverse.root) // 2, 100), np.flatnonzero(near)

        def iterate(part: slice) -> None:
            some = which[part]
            if basis.span is not None and not (basis.whitened or self.masks.size):
                coef[some], settled[some] = self[some]._within_span(tolerance, steps)
                if not len(some := some[~settled[some]]):
                    return
                coef[some] = full.coef
            coef[some], settled[some] = quasi_newton(
                lambda left: self[some[left]].gradient, full.inverse, coef[some], tolerance, steps
            )
            if problem.damping and "separable" not in full.doubts:
                moves = (coef[some] - full.coef) @ problem.features.T
                settled[some] &= np.abs(moves).max(axis=(1, 2)) < _SUSPECT_MOVE

        def refit(part: slice) -> None:
            index = failed[part.start]
            coef[index], own = self[failed[part]]._refit(coef[index] if near[index] else None)
            doubts.update(own.doubts)
            if problem.damping and len(own.inverse.root) < len(full.inverse.root):
                doubts.add("undetermined")

        in_batches("Refining", iterate, len(which), problem.sets_at_once, problem.threads)
        failed = np.flatnonzero(~settled)
        in_batches("Refitting a few folds", refit, len(failed), 1, problem.threads)
        coef[self.other_model] = np.nan
        return coef

    @np.errstate(over="ignore", invalid="ignore")
    def _within_span(self, tolerance: float, steps: int) -> tuple[Floats, Mask]:
        """Solve wide folds in the span of the rows, and say which converged.

        A fold's own penalty adds a little to the coefficients, which shifts the scores, which
        changes what it adds. Only that takes all features, and over many it soon dies down.
        """
        problem, basis, count = self.full.problem, self.full.inverse.basis, len(self.shifts.sets)
        assert basis.span is not None
        inverse = replace(self.full.inverse, basis=HessianBasis(None, basis.features))
        penalty, rows = problem.penalty[-basis.span.shape[1] :], slice(0, len(problem.y))
        give = (1 - 1 / self.penalty_factor[:, None]) * ((problem.penalty > 0) / problem.strength)
        # Unlike @, this makes one product for all sets.
        times = partial(np.tensordot, axes=1)
        inner = np.repeat((self.full.coef @ basis.span)[None], count, axis=0)
        shift, change = np.zeros((count, *self.full.scores.shape)), np.full(count, np.inf)

        def slope(which: Ints, coef: Floats) -> Floats:
            return bare[which]._slope(times(coef, basis.features.T) + shift[which], rows)

        def gradient(which: Ints, coef: Floats) -> Floats:
            return times(slope(which, coef), basis.features) + penalty * coef

        bare = replace(self, shifts=replace(self.shifts, stretch=self.shifts.stretch[:, :0]))
        for _ in range(_MOST_ROUNDS):
            rough = max(_ROUND_SHARE * np.fmin.reduce(change, initial=1) / TOLERANCE, 1)
            inner, solved = quasi_newton(
                lambda left: partial(gradient, left), inverse, inner, rough * tolerance, steps
            )
            added = times(slope(np.arange(count), inner), problem.features) * give
            last, shift = shift, times(added, problem.features.T)
            before, change = change, np.abs(shift - last).max(axis=(1, 2))
            solved &= (change < TOLERANCE) & (rough == 1)
            if (solved | ~(change < np.maximum(before / 2, TOLERANCE))).all():
                break
        return added + times(inner, basis.span.T), solved

    def _refit(self, start: Floats | None) -> tuple[Floats, NewtonFit]:
        """Solve a single fold with Hessians of its own, in its own features."""
        whole, stretch = self.full.problem, self.shifts.stretch[0]
        kept = complement(self.shifts.sets.rows, len(whole.y))
        features, weight = whole.features[kept], whole.weight[kept]
        self.shifts.add_transposed(self.masks[None, kept], features[None])
        origin = np.zeros(len(stretch))
        if whole.free_intercept and start is None:
            origin[:-1] = typical(features[:, :-1])
        if self.rebalance is not None:
            weight *= self.rebalance[0, self.response.kind[kept]]
        strength = whole.strength * self.shifts.share[0] ** self.response.per_weight
        features = (features - origin) / stretch
        problem = replace(
            whole, features=features, y=whole.y[kept], weight=weight, strength=strength
        )
        solved = fit(problem, HessianBasis.of(problem), None if start is None else start * stretch)
        coef = solved.coef / stretch
        coef[:, -1] -= coef @ origin
        return coef, solved
