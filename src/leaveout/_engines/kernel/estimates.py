"""Leave-one-out under each fold's own steps, from the factorisation of all rows.

With M the penalised inverse and a = M y, let v = M[i] / M[i, i] and c = a - a[i] v, the
coefficients without row i. Its held-out residual is vᵀy. If the fold's steps add E to the kernel,
and P is the inverse without row i, the residual becomes

    vᵀy - vᵀE a + a[i] vᵀE v + (E v)ᵀ P (E c) + terms of third order.

To first order E is a sum of derivative matrices that all folds share, so the second term costs n²
for each. The third costs n³ for each, and is computed only at the rows where it could matter.
What is left out is measured with the true E at a sample of rows, and carried to the others in
proportion to the size of their move and of their v.
"""

from collections.abc import Sequence

import numpy as np

from leaveout._data.row_sets import RowSets
from leaveout._engines.kernel.folds import FoldSolver
from leaveout._engines.kernel.slopes import Slopes
from leaveout._engines.kernel.system import Inverse, System
from leaveout._types import Floats, Ints

# A fold that moves a feature by a larger share of its spread is solved.
_LARGEST_MOVE = 0.05
_PROBES = 24
_SAFETY = 4.0
# The third term is left out while it could move the squared error by less than this share.
_SPARE = 4e-4
# Its products are in float32 while that moves no residual by more than this share.
_MOST_ROUNDING = 1e-5


class Estimator:
    """What all alphas share. Rows that are not `smooth` move too far for a series."""

    def __init__(self, system: System, solver: FoldSolver, seed: int) -> None:
        self.system, self._solver, self._seed = system, solver, seed
        self.singles = RowSets.singles(np.arange(len(solver.X)))
        self._folds = solver.steps(self.singles.rows[:, None])
        self.slopes = Slopes(system.spec.kernel, solver.X, system.design, self._folds)
        self.sizes = np.linalg.norm(self.slopes.moves, axis=1)
        small = abs(self.slopes.moves).max(axis=1, initial=0) <= _LARGEST_MOVE
        self.smooth = small & ~self.slopes.jumps

    def estimate(self, alphas: Sequence[float]) -> tuple[Floats, Floats]:
        """(alphas, rows, targets) outputs and limits on their errors, 0 where they are exact.

        Several alphas are only being ranked, so they go without the costly term.
        """
        system = self.system
        outputs, limits = (np.zeros((len(alphas), *system.y.shape)) for _ in range(2))
        inverses = {at: system.inverse(alpha) for at, alpha in enumerate(alphas)}
        fits = {at: _Fit(self, M, alphas[at]) for at, M in inverses.items() if M is not None}
        if fits:
            self._correct(list(fits.values()))
        for at, fit in fits.items():
            if len(alphas) == 1:
                fit.add_third_term()
            outputs[at], limits[at] = fit.outputs(), fit.limits()
        unsafe = [at for at in inverses if at not in fits]
        for which, rows in ((list(fits), ~self.smooth), (unsafe, np.ones_like(self.smooth))):
            if which and rows.any():
                sets = RowSets.singles(np.flatnonzero(rows))
                solved = self._solver.held_out(sets, [alphas[at] for at in which])
                cells = np.ix_(np.array(which), sets.rows)
                outputs[cells] = system.with_means(solved, sets, sets.owners)
                limits[cells] = 0
        return outputs, limits

    def _probes(self, leverage: Floats) -> Ints:
        """Where to measure the errors: the largest moves, the loneliest rows, and random ones."""
        weight, chance = self.system.weight, np.random.default_rng(self._seed).random(len(leverage))
        left, probes = np.flatnonzero(self.smooth & (weight > 0) & (self.sizes > 0)), []
        for rank in self.sizes, leverage / np.where(weight, weight, 1), chance:
            first, left = np.split(left[np.argsort(-rank[left], kind="stable")], [_PROBES // 3])
            probes.append(first)
        return np.concatenate(probes)

    def _correct(self, fits: list["_Fit"]) -> None:
        """Give each fit the products that it needs; every kernel is built once for all of them."""
        slopes, kernel = self.slopes, self.system.spec.kernel
        self.probes = self._probes(np.max([fit.leverage for fit in fits], axis=0))
        amounts = np.vstack([fit.amounts for fit in fits])
        tests = np.array([fit.tests(self.probes) for fit in fits])
        changes = np.empty((len(self.probes), len(fits) + len(amounts), len(self.sizes)))
        change, threads = np.empty_like(slopes.matrix), self.system.design.blocks.threads
        for at, row in enumerate(self.probes):
            kernel.write(self._folds[row].apply(self._solver.X), change, threads)
            change -= slopes.matrix
            changes[at] = np.vstack([tests[:, at], amounts]) @ change
        applied = np.split(slopes.applied(amounts), len(fits))
        changed = np.split(changes[:, len(fits) :], len(fits), axis=1)
        for at, fit in enumerate(fits):
            fit.add_second_term(applied[at])
            fit.measure(tests[at], changes[:, at], changed[at])


class _Fit:
    """One alpha's residuals for the system's `targets`, as terms are added."""

    def __init__(self, shared: Estimator, inverse: Inverse, alpha: float) -> None:
        self._shared, self._inverse, self._system = shared, inverse, shared.system
        weight, matrix = self._system.weight, shared.slopes.matrix
        self._idle = weight == 0
        self._diagonal = np.where(self._idle, 1, inverse.diagonal)
        self.amounts = inverse(self._system.targets.T)
        self._plain = self._tested(self._system.targets.T).T
        self._shift = np.zeros_like(self._plain)
        # The leverage bounds vᵀK v M[i, i], which sets the scale of every term with v in it.
        leverage = np.maximum(1 - alpha * self._diagonal / np.where(self._idle, 1, weight), 1e-16)
        self.leverage = leverage
        test_norms = np.where(self._idle, matrix.diagonal(), leverage / self._diagonal)
        own = self.amounts[: self._system.y.shape[1]]
        fit_norms = abs(np.vecdot(own, own @ matrix)) + own.T**2 * test_norms[:, None]
        self._third_scale = shared.sizes * leverage / self._diagonal
        self._rest_scale = shared.sizes[:, None] ** 2 * np.sqrt(test_norms[:, None] * fit_norms)
        self._curvature = np.ones(len(weight))
        self._third, self._rest = np.zeros_like(own.T), np.zeros_like(own.T)

    def tests(self, rows: Ints) -> Floats:
        """The (rows, all rows) vectors v, of rows that have weight."""
        return self._inverse.rows(rows) / self._diagonal[rows, None]

    def _tested(self, table: Floats) -> Floats:
        """vᵀx for each row's v, along the last axis. A row of no weight is a new point."""
        solved = self._inverse(table)
        idle = table[..., self._idle] - solved @ self._shared.slopes.matrix[self._idle].T
        solved /= self._diagonal
        solved[..., self._idle] = idle
        return solved

    def add_second_term(self, applied: Floats) -> None:
        self._shift -= np.einsum("tpi,ip->it", self._tested(applied), self._shared.slopes.moves)

    def measure(self, tests: Floats, changed_tests: Floats, changed_amounts: Floats) -> None:
        """Set the limits from v, E v and (probes, targets, rows) E a at the probes."""
        rows, width = self._shared.probes, self._system.y.shape[1]
        own = self.amounts.T[rows]
        third = np.vecdot(tests, changed_tests)
        ratio = _largest_ratio(abs(third), self._third_scale[rows])
        self._third = ratio * self._third_scale[:, None] * abs(self.amounts.T[:, :width])
        # The third term's own curvature: its size times the relative change of vᵀK v.
        self._curvature = np.minimum(1, (1 + ratio / _SAFETY) * self._shared.sizes)
        curved = self._shift[rows] + np.vecdot(tests[:, None], changed_amounts)
        solved = self._inverse(changed_tests)
        solved -= solved[np.arange(len(rows)), rows, None] * tests
        crossed = np.vecdot(
            solved[:, None], changed_amounts - own[..., None] * changed_tests[:, None]
        )
        rest = abs(crossed - curved)[:, :width]
        self._rest = _largest_ratio(rest, self._rest_scale[rows]) * self._rest_scale

    def add_third_term(self) -> None:
        weight = self._system.weight * self._shared.smooth
        residuals = abs(self._system.y - self.outputs())
        slack = weight * np.vecdot(self._third, 2 * residuals + self._third)
        order = np.argsort(slack)
        rows = order[np.cumsum(slack[order]) > _SPARE * (weight @ residuals**2).sum()]
        slopes = self._shared.slopes
        # Each direction costs a kernel, as does each row that the driver refines.
        if len(rows) <= len(slopes.columns):
            return
        tests, amounts = self.tests(rows), self.amounts.T[rows]
        noise = np.finfo(np.float32).eps * slopes.matrix.diagonal().max()
        rounding = noise * np.vecdot(tests, tests) * self._shared.sizes[rows]
        single = 1e-25 < noise < 1e15 and (rounding * self._diagonal[rows]).max() < _MOST_ROUNDING
        forms = slopes.forms(tests.astype(np.float32) if single else tests)
        self._shift[rows] += amounts * np.vecdot(forms, slopes.moves[rows])[:, None]
        self._third[rows] *= self._curvature[rows, None]
        self._third[rows] += single * rounding[:, None] * abs(amounts[:, : self._third.shape[1]])

    def outputs(self) -> Floats:
        singles = self._shared.singles
        outputs = self._system.targets - (self._plain + self._shift)
        return self._system.with_means(outputs, singles, singles.rows)

    def limits(self) -> Floats:
        return self._third + self._rest


def _largest_ratio(errors: Floats, scales: Floats) -> Floats:
    ratios = np.divide(errors, scales, out=np.zeros_like(errors), where=scales > 0)
    return _SAFETY * ratios.max(axis=0, initial=0)
