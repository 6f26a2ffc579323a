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
from itertools import compress

import numpy as np

from leaveout._data.row_sets import RowSets
from leaveout._engines.kernel.folds import KernelModels
from leaveout._engines.kernel.slopes import Slopes
from leaveout._engines.kernel.system import KernelSystem
from leaveout._engines.refinement import worst_rows
from leaveout._types import Floats, Ints

_PROBES_OF_A_KIND = 8
_SAFETY = 4.0
# The third term is left out while it could use up less than this share of the tolerance.
_SPARE = 0.42
# Its products are in float32 while that moves no residual by more than this share.
_MOST_ROUNDING = 1e-5


def estimate(system: KernelSystem, alphas: Sequence[float]) -> tuple[Floats, Floats]:
    """(alphas, rows, targets) outputs and limits on their errors, 0 where they are exact.

    Several alphas are only being ranked, so they go without the costly term.
    """
    outputs, limits = np.zeros((2, len(alphas), *system.y.shape))
    slopes, definite = Slopes(system), np.array([system.is_definite(alpha) for alpha in alphas])
    if series := [_Series(system, slopes, alpha) for alpha in compress(alphas, definite)]:
        if (slopes.smooth * slopes.sizes).any():
            _add_second_terms(system, slopes, series)
        if len(alphas) == 1:
            series[0].add_third_term()
        outputs[definite] = [one.outputs() for one in series]
        limits[definite] = [one.third + one.rest for one in series]
    for which, rows in (definite, ~slopes.smooth), (~definite, np.ones_like(slopes.smooth)):
        if which.any() and rows.any():
            sets, cells = RowSets.singles(np.flatnonzero(rows)), np.ix_(which, rows)
            outputs[cells] = KernelModels(system, sets, list(compress(alphas, which))).by_alpha()
            limits[cells] = 0
    return outputs, limits


def _add_second_terms(system: KernelSystem, slopes: Slopes, series: list["_Series"]) -> None:
    """Every kernel is built once for all alphas."""
    # The errors are measured at the largest moves, at the loneliest rows, and at random ones.
    left, probes = np.flatnonzero(slopes.smooth * system.weight * slopes.sizes), np.empty(0, int)
    loneliness = np.max([one.leverage for one in series], axis=0) / (system.weight + 1e-300)
    for rank in slopes.sizes, loneliness, np.random.default_rng(system.seed).random(len(system.y)):
        first, left = np.split(left[np.argsort(-rank[left], kind="stable")], [_PROBES_OF_A_KIND])
        probes = np.r_[probes, first]
    amounts = np.array([one.amounts for one in series])
    tests, flat = np.array([one.tests(probes) for one in series]), np.concatenate(amounts)
    changed = np.empty((len(probes), len(series), 1 + amounts.shape[1], len(system.y)))
    change, steps = np.empty_like(slopes.matrix), system.design.affine(probes[:, None])
    for at in range(len(probes)):
        system.spec.kernel.write(steps[at].apply(system.X), change, system.design.blocks.threads)
        change -= slopes.matrix
        vectors = np.hstack([tests[:, at, None], amounts])
        changed[at] = (np.concatenate(vectors) @ change).reshape(vectors.shape)
    for at, applied in enumerate(np.split(slopes.applied(flat), len(series))):
        series[at].add_second_term(applied, probes, tests[at], changed[:, at])


class _Series:
    """One alpha's residuals for the system's `targets`, as terms are added.

    `third` and `rest` are (rows, targets) limits on the third term, and on what follows it.
    """

    def __init__(self, system: KernelSystem, slopes: Slopes, alpha: float) -> None:
        self._system, self._slopes, self._alpha = system, slopes, alpha
        self._smoother = system.smoother(alpha)
        self._diagonal, applied = self._smoother.diagonal(alpha), self._smoother.applied(alpha)
        self.amounts, self._residuals = applied.T * system.weight, applied / self._diagonal[:, None]
        self.leverage = np.maximum(1 - alpha * self._diagonal, 1e-16)
        self.third = self.rest = np.zeros_like(system.y)
        # M[i, i], or 1 for a row of no weight.
        self._precision = np.where(system.weight, system.weight * self._diagonal, 1)

    def tests(self, rows: Ints) -> Floats:
        """The (rows, all rows) vectors v."""
        return self._smoother.rows(rows, self._alpha) / self._diagonal[rows, None]

    def add_second_term(self, applied: Floats, rows: Ints, tests: Floats, changed: Floats) -> None:
        """Add it, from the slopes `applied` to a, and set the limits from the probes `rows`.

        For each of those, `tests` holds v, and `changed` holds E v and then E a for each target.
        """
        system, slopes, width = self._system, self._slopes, self._system.y.shape[1]
        tested = (
            self._smoother.applied(self._alpha, np.concatenate(applied).T) / self._diagonal[:, None]
        )
        second = -np.matvec(tested.reshape(len(tested), *applied.shape[:2]), slopes.moves)
        self._residuals += second

        # The leverage bounds vᵀK v M[i, i], which sets the scale of every term with v in it.
        test_norms = np.where(
            system.weight, self.leverage / self._precision, slopes.matrix.diagonal()
        )
        own, scale = self.amounts[:width], slopes.sizes * test_norms
        ratio = _largest_ratio(abs(np.vecdot(tests, changed[:, 0])), scale[rows])
        self.third = ratio * scale[:, None] * abs(own.T)
        # The third term's own curvature: its size times the relative change of vᵀK v.
        self._curvature = np.minimum(1, (1 + ratio / _SAFETY) * slopes.sizes)

        solved = system.solved(changed[:, 0], self._alpha)
        solved -= solved[np.arange(len(rows)), rows, None] * tests
        crossed = np.matvec(changed[:, 1:] - self.amounts.T[rows, :, None] * changed[:, :1], solved)
        curved = second[rows] + np.matvec(changed[:, 1:], tests)
        fit_norms = abs(np.vecdot(own, own @ slopes.matrix)) + own.T**2 * test_norms[:, None]
        scale = slopes.sizes[:, None] ** 2 * np.sqrt(test_norms[:, None] * fit_norms)
        self.rest = _largest_ratio(abs(crossed - curved)[:, :width], scale[rows]) * scale

    def add_third_term(self) -> None:
        slopes, residuals = self._slopes, abs(self._system.y - self.outputs())
        weight = self._system.weight * slopes.smooth
        slack = weight * np.vecdot(self.third, 2 * residuals + self.third)
        rows = worst_rows(slack, _SPARE * (weight @ residuals**2).sum())
        # Each direction costs a kernel, as does each row that the driver refines.
        if len(rows) <= len(slopes.columns):
            return
        tests, amounts = self.tests(rows), self.amounts.T[rows]
        noise = np.finfo(np.float32).eps * slopes.matrix.diagonal().max()
        rounding = noise * np.vecdot(tests, tests) * slopes.sizes[rows]
        single = 1e-25 < noise < 1e15 and (rounding * self._precision[rows]).max() < _MOST_ROUNDING
        forms = slopes.forms(tests.astype(np.float32) if single else tests)
        self._residuals[rows] += amounts * np.vecdot(forms, slopes.moves[rows])[:, None]
        self.third[rows] *= self._curvature[rows, None]
        self.third[rows] += single * rounding[:, None] * abs(amounts[:, : self.third.shape[1]])

    def outputs(self) -> Floats:
        targets = self._system.targets
        return self._system.with_means(targets - self._residuals, targets)


def _largest_ratio(errors: Floats, scales: Floats) -> Floats:
    ratios = np.divide(errors, scales, out=np.zeros_like(errors), where=scales > 0)
    return _SAFETY * ratios.max(axis=0, initial=0)
