"""The engine for the lasso and the elastic net."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leaveout._data.blocks import Block, batch_size, slices
from leaveout._data.row_sets import RowSets
from leaveout._engines.base import Engine, Models, Pass, stored_pass
from leaveout._engines.lasso.folds import Folds, LassoSpec, Objective
from leaveout._engines.lasso.gram import Gram
from leaveout._engines.lasso.solution import Solution, Tableau
from leaveout._engines.linear.features import Features, FoldModels, Shifts
from leaveout._engines.linear.influence import Influence
from leaveout._progress import progress
from leaveout._steps.design import Design
from leaveout._threads import serial_blas, spread
from leaveout._types import Array, Floats, Ints

_SPARE_FEATURES = 48
_SETS_AT_ONCE = 64
# With more of the rows' freedom used up than this, a fixed active set says little about two rows.
_MOST_MEAN_LEVERAGE = 0.5
_KEPT_SHIFTS = 2**25
_WORST_CONDITION = 1e11
_NOT_CONVERGED = (
    "The lasso was not solved to full precision on all rows or in some fold, because some features "
    "are almost exactly collinear, so some predictions may be wrong. Drop such features or raise "
    "alpha."
)


@dataclass(frozen=True, eq=False)
class _HeldOut:
    """(rows, targets) arrays."""

    errors: Floats
    radius: Floats
    leverage: Floats


class LassoEngine(Engine):
    """Each candidate's value is alpha, as the spec defines it."""

    method = "approximate"
    spec: LassoSpec

    def __init__(self, design: Design, spec: LassoSpec, values: Sequence[float], seed: int) -> None:
        super().__init__(design, spec, values, seed)
        self._solved: dict[float, list[Solution]] = {}
        self._last_held_out: dict[int, _HeldOut] = {}
        self._shifts: dict[int, Shifts] = {}

    @cached_property
    def _frame(self) -> Features:
        return Features(self.design, self.spec.intercept, 1.0 if self.spec.intercept else None)

    @cached_property
    def _gram(self) -> Gram:
        return Gram(self._frame)

    def _solutions(self, candidate: int) -> list[Solution]:
        """The solution on all rows for each target, started from the nearest alpha so far."""
        alpha, gram, spec = self.values[candidate], self._gram, self.spec
        if alpha not in self._solved:
            nearest = min(self._solved, key=lambda known: abs(np.log(known / alpha)), default=None)
            strength, shifts = alpha * gram.total_weight, self._frame.shifts(RowSets.nothing())
            bound, ridge = strength * spec.l1_ratio, strength * (1 - spec.l1_ratio)
            solutions = []
            for index, target in enumerate(gram.targets):
                objective = Objective(gram, int(target), bound, ridge, spec.positive)
                folds = Folds(objective, np.empty((1, 0), np.intp), shifts)
                if nearest is None:
                    zeros = np.zeros((1, gram.n_features))
                    start = Solution(objective, zeros[0], folds.correlations(zeros)[0])
                else:
                    start = self._solved[nearest][index]
                coef = self._solve(folds, start)
                solutions.append(Solution(objective, coef[0], folds.correlations(coef)[0]))
                if solutions[-1].factorise()[1] > _WORST_CONDITION:
                    self.note("not_converged", _NOT_CONVERGED)
            self._solved[alpha] = solutions
        return self._solved[alpha]

    def _solve(self, folds: Folds, start: Solution) -> Floats:
        coef, solved = folds.solve(start.coef, start.working(_SPARE_FEATURES))
        if not (solved | folds.unsure).all():
            self.note("not_converged", _NOT_CONVERGED)
        return coef

    def without(self, row_sets: RowSets, candidate: int) -> Models:
        with serial_blas():
            frame, solutions = self._frame, self._solutions(candidate)
            shifts = frame.shifts(row_sets)
            coef = np.empty((len(row_sets), len(solutions), frame.width))
            for index, solution in enumerate(solutions):
                for which, slots in row_sets.by_size():
                    folds = Folds(solution.objective, row_sets.rows[slots], shifts[which])
                    coef[which, index] = self._converged(folds, solution)
        return FoldModels(frame, row_sets, shifts, coef, np.matrix_transpose)

    def _converged(self, folds: Folds, solution: Solution) -> Floats:
        """The folds' coefficients with their intercepts, or NaN for folds to refit afresh."""

        def solve(part: slice) -> Floats:
            some = folds[part]
            coef = self._solve(some, solution)
            coef = np.column_stack([coef, some.intercepts(coef)])[:, : self._frame.width]
            return np.where(some.unsure[:, None], np.nan, coef)

        count, size = folds.rows.shape
        width = self._gram.columns.shape[1]
        at_once = batch_size(width * max(size, min(width, _SETS_AT_ONCE)), least=_SETS_AT_ONCE // 4)
        parts = []
        with progress("Refining", count) as advance:
            for part in spread(
                solve, slices(count, at_once if size < 8 else 1), self._gram.threads
            ):
                parts.append(part)
                advance(len(part))
        return np.concatenate(parts)

    def _held_out(self, candidate: int) -> _HeldOut:
        if candidate not in self._last_held_out:
            with serial_blas():
                by_target = map(self._errors, self._solutions(candidate))
                arrays = [np.column_stack(part) for part in zip(*by_target, strict=True)]
            self._last_held_out = {candidate: _HeldOut(*arrays)}
        return self._last_held_out[candidate]

    def _errors(self, solution: Solution) -> tuple[Floats, Floats, Floats]:
        tableau, objective, n_rows = (
            Tableau(solution, self._frame.refitted),
            solution.objective,
            self.design.n_rows,
        )

        def estimate(rows: slice) -> tuple[Floats, Floats, Floats]:
            singles = np.arange(rows.start, rows.stop)
            shifts = self._shifts.get(rows.start) or self._frame.shifts(RowSets.singles(singles))
            if len(self.values) > 1 and self._frame.features.size <= _KEPT_SHIFTS:
                self._shifts[rows.start] = shifts
            return tableau.held_out(Folds(objective, singles[:, None], shifts))

        blocks = slices(n_rows, batch_size(self._frame.width, least=_SETS_AT_ONCE * 4))
        parts = zip(*spread(estimate, blocks, self._gram.threads), strict=True)
        errors, radius, leverage = map(np.concatenate, parts)
        unknown = np.flatnonzero(np.isinf(radius))
        for part in slices(len(unknown), batch_size(self._frame.width)) if len(unknown) else []:
            rows = unknown[part]
            folds = Folds(objective, rows[:, None], self._frame.shifts(RowSets.singles(rows)))
            coef = self._converged(folds, solution)[:, : self._gram.n_features]
            errors[rows], radius[rows] = folds.residuals(coef)[0][:, 0], 0
        return errors, radius, leverage

    def _fitted_errors(self, candidate: int) -> Floats:
        return np.column_stack([one.residuals(slice(None)) for one in self._solutions(candidate)])

    def passes(self, folds: RowSets | None, candidates: Sequence[int]) -> Iterator[Pass]:
        path = sorted(candidates, key=lambda index: -self.values[index])
        if folds is not None:
            yield from super().passes(folds, path)
            return
        y = self.design.whole.y
        for candidate in path:
            found = self._held_out(candidate)
            outputs = y - found.errors
            with serial_blas():
                fitted = y - self._fitted_errors(candidate)
            yield stored_pass(
                "bounded",
                candidate,
                outputs,
                low=outputs - found.radius,
                high=outputs + found.radius,
                leverage=found.leverage.mean(axis=1),
                fitted=fitted,
            )

    def pairs(self, removed: Ints, candidate: int) -> Callable[[Block], Array] | None:
        found, gram = self._held_out(candidate), self._gram
        if found.leverage.mean() > _MOST_MEAN_LEVERAGE:
            return None
        tableaus = [Tableau(one, self._frame.refitted) for one in self._solutions(candidate)]

        def influence(rows: Array, target: int) -> Influence:
            # The slope that makes one step land on the held-out error, active set changes and all.
            weight, kept = gram.weight[rows], np.maximum(1 - found.leverage[rows, target], 0)
            slope = -weight * kept * np.nan_to_num(found.errors[rows, target])
            whitened = tableaus[target].whitened(rows)[:, None]
            return Influence(whitened, slope[:, None], weight[:, None, None])

        others = [influence(removed, target) for target in range(len(tableaus))]
        lost_share = gram.weight[removed, None] / gram.total_weight

        def without_both(block: Block) -> Floats:
            moves = []
            for target, tableau in enumerate(tableaus):
                force = np.r_[tableau.root @ tableau.penalty_force[: tableau.size], 0]
                own = influence(block.rows, target)
                moves.append(own.moves_without(others[target], -lost_share * force)[:, 0])
            return self.design.whole.y[block.rows] - found.errors[block.rows] + np.stack(moves, -1)

        return without_both

    def set_cost(self, size: int) -> float:
        width = self.design.n_columns
        working = min(width, self.design.n_rows + _SPARE_FEATURES)
        each = 2e-6 + working**2 * (1e-8 + 5e-11 * (working + size)) + 2e-10 * working * width
        return each * self.design.head.y.shape[1]
