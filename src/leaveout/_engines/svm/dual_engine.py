"""Machines with any kernel, solved in the dual."""

from functools import cached_property
from typing import Any

import numpy as np

from leaveout._engines.svm.active_set import Dual, optimal_intercept, solve
from leaveout._engines.svm.engine import Machine, SvmEngine
from leaveout._engines.svm.kernel_rows import RBF, KernelRows
from leaveout._engines.svm.kernels import FoldKernels, folds_share_kernel
from leaveout._engines.svm.resume import Optimum, Removals, resume
from leaveout._types import Floats, Ints

# Of the largest target.
_TOLERANCE = 1e-12


class DualSvmEngine(SvmEngine):
    @cached_property
    def _kernels(self) -> FoldKernels:
        return FoldKernels(self.design, self.spec)

    @cached_property
    def _solvers(self) -> list["_Solver"]:
        weights = self.side_weights(np.empty((1, 0), np.intp))[0][:, 0]
        return [
            _Solver(self._kernels, machine, self.weight[machine.rows], own)
            for machine, own in zip(self.machines, weights, strict=True)
        ]

    def prepare(self, C: float) -> bool:
        for solver in self._solvers:
            if C not in solver.optima and not np.isnan(solver.side_weights).any():
                solver.optima[C] = solver.fitted(C)
            if C in solver.optima and solver.optima[C] is None:
                return False
        return True

    def decisions(self, C: float, table: Ints, weights: Floats, X: Floats | None) -> Floats:
        design, kernels = self.design, self._kernels
        own_steps = bool(design.steps.refitted and table.size)
        shared = folds_share_kernel(design, self.spec) or not table.size
        steps = design.affine(table) if own_steps else design.steps.full.repeated(len(table))
        fits = kernels.fits(steps) if own_steps else np.empty((len(table), 3, 0))
        if X is None:
            points, values = table, kernels.X if own_steps else kernels.products
        else:
            points = np.tile(np.arange(len(X)), (len(table), 1))
            values = np.require(X if own_steps else kernels.products_with(X), float, ["C", "W"])
        gammas = None if shared else kernels.gammas(table, steps)
        decisions = np.full((len(self.machines), *points.shape), np.nan)
        for solver, own, out in zip(self._solvers, weights, decisions, strict=True):
            if (optimum := solver.optima.get(C)) is not None:
                kernel = solver.kernel._replace(tile=np.empty_like(solver.kernel.tile))
                kernel = kernel if shared else kernels.rows(kernel.rows, own_steps)
                gamma = kernel.gamma.repeat(len(table)) if gammas is None else gammas
                ratios = np.ascontiguousarray(own / solver.side_weights)
                sets = Removals(solver.positions[table], ratios, fits, gamma)
                resume(solver.blank(), kernel, optimum, sets, shared, values, points, out)
                out += solver.middle
        return decisions

    def set_cost(self, size: int) -> float:
        design, rows = self.design, len(self.machines[0].rows)
        columns = design.n_columns * design.steps.refitted
        own = not folds_share_kernel(design, self.spec)
        each = 1e-7 * rows * np.sqrt(size) + rows**2 * (1e-10 * size**0.7 + own * 4e-10)
        return float(len(self.machines) * (2e-6 + each + columns * rows * (1e-9 + 2e-11 * rows)))


class _Solver:
    """One machine's kernel on all rows, and its optimum there for each C."""

    def __init__(
        self, kernels: FoldKernels, machine: Machine, weight: Floats, side_weights: Floats
    ) -> None:
        self.side_weights, self._spec = side_weights, kernels.spec
        self._regression = kernels.design.classes is None
        self.middle = float(np.median(machine.target)) if self._regression else 0.0
        self._target = machine.target - self.middle
        self._weight = weight * side_weights[(self._target > 0).astype(int)]
        self.kernel = kernels.rows(machine.rows, False)
        self.positions = np.full(kernels.design.n_rows, -1)
        self.positions[machine.rows] = np.arange(len(machine.rows))
        self.optima: dict[float, Optimum | None] = {}
        diagonal = _diagonal(self.kernel)
        tie = (
            0.0 if self._spec.against_rest else float(np.sort(diagonal)[len(diagonal) // 2]) or 1.0
        )
        tolerance = _TOLERANCE * float(abs(self._target).max())
        self._settings = self._spec.tube, tie, tolerance, np.sqrt(diagonal)

    def blank(self) -> Dual:
        size = len(self._target)
        low, high, ridge, coef, residual, side, rise, fall = np.zeros((8, size))
        free, factor = np.empty(size, np.intp), np.empty((size, size))
        state: tuple[Any, ...] = coef, residual, side, free, factor, rise, fall
        scratch: tuple[Any, ...] = np.empty((3, size)), np.arange(size)
        return Dual(*self._settings, low, high, ridge, *state, *scratch)

    def fitted(self, C: float) -> Optimum | None:
        """None if the solver does not converge."""
        dual, target, cost = self.blank(), self._target, C * self._weight
        if self._spec.squared:
            dual.ridge[:] = 0.5 / np.where(cost > 0, cost, 1)
            cost = np.where(cost > 0, np.inf, 0)
        dual.low[:] = np.where((target < 0) | self._regression, -cost, 0)
        dual.high[:] = np.where((target > 0) | self._regression, cost, 0)
        dual.residual[:], count = target, 0
        if np.isnan(intercept := optimal_intercept(dual)):
            intercept, count = solve(dual, self.kernel, 0)
        if np.isnan(intercept):
            return None
        signs = np.flatnonzero(dual.coef < 0), np.flatnonzero(dual.coef > 0)
        pulls = np.array([dual.coef[rows] @ self.kernel.matrix[rows] for rows in signs])
        free = dual.side, dual.free[:count], dual.factor[:count, :count].copy()
        return Optimum(target, dual.low, dual.high, dual.ridge, dual.coef, pulls, *free)


def _diagonal(kernel: KernelRows) -> Floats:
    products = kernel.gamma * kernel.table[kernel.rows, kernel.rows] + kernel.offset
    return np.ones(len(products)) if kernel.degree == RBF else abs(products) ** kernel.degree
