"""Exact fits of any folds, whose own steps may change the whole kernel matrix.

Such a fold's kernel is built once for all alphas. When few rows leave, it is close to that of
all rows, whose inverse then makes conjugate gradients converge in a few steps. Other folds, and
those that do not converge, are factorised.
"""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from scipy.linalg import lapack

from leaveout._data.arrays import as_float64, to_host
from leaveout._data.memory import at_once
from leaveout._data.row_sets import RowSets
from leaveout._engines.batches import in_batches
from leaveout._engines.dual import SmootherModels, Spectrum, note_conditioning
from leaveout._engines.kernel.system import KernelSystem
from leaveout._engines.linalg.conjugate import conjugate_gradients, inverse_without
from leaveout._types import EPS, Array, Floats, Ints

_LEAST_ITERATED_ROWS = 100
_LEAST_ITERATED_SETS = 8
_MOST_ITERATED_SHARE = 0.04
_MOST_STEPS = 25
# The error left in any prediction, as a share of the typical y.
_TOLERANCE = 1e-11


def iterates(n_rows: int, size: int, n_targets: int) -> bool:
    # Each target takes steps of its own, whereas one factorisation serves them all.
    few_targets = n_targets <= 3 + n_rows / 100
    return few_targets and n_rows >= _LEAST_ITERATED_ROWS and size <= _MOST_ITERATED_SHARE * n_rows


class KernelModels:
    """For several alphas; `held_out` and `predict` serve the first.

    Outputs are NaN for a fold whose kernel is not finite, or that has no weight left.
    """

    def __init__(self, system: KernelSystem, sets: RowSets, alphas: Sequence[float]) -> None:
        self._system, self._sets, self._alphas = system, sets, alphas
        self._design, self._kernel = system.design, system.spec.kernel
        self._changed: Array = np.zeros(len(sets), bool)
        if self._design.steps.refitted:
            shifts = system.features.shifts(sets)
            moves = shifts.stretch - 1, shifts.fill, shifts.centring.sum(axis=1)
            self._changed = np.hstack(moves).any(axis=1)
        self._removed = np.zeros((len(sets), system.targets.shape[1]))
        np.add.at(self._removed, sets.owners, system.targets[sets.rows])
        # Once `predict` has solved the folds: their dual coefficients, and held-out outputs.
        self._solved: tuple[Floats, Floats] | None = None

    @cached_property
    def _closed_forms(self) -> list[SmootherModels]:
        """For each alpha, if some folds keep the kernel of all rows."""
        same = self._sets.select(np.flatnonzero(~self._changed))
        alphas = self._alphas if len(same) else []
        return [SmootherModels(self._system.smoother(alpha), same, alpha) for alpha in alphas]

    def by_alpha(self, amounts: Floats | None = None) -> Floats:
        """The (alphas, rows of the sets, targets) held-out outputs.

        Given `amounts`, it writes there each changed fold's (targets, rows) dual coefficients.
        """
        system, sets, alphas, n_rows = self._system, self._sets, self._alphas, self._design.n_rows
        outputs = np.empty((len(alphas), len(sets.rows), system.targets.shape[1]))
        for own, models in zip(outputs, self._closed_forms, strict=False):
            own[~self._changed[sets.owners]] = models.held_out()
        worthwhile = self._changed.sum() >= _LEAST_ITERATED_SETS or system.smoothers

        def solve(which: Ints, slots: Ints, iterated: list[int], part: slice) -> None:
            solved, outputs[:, slots[part]] = self._batch(sets.rows[slots[part]], iterated)
            if amounts is not None:
                amounts[which[part]] = solved[0]

        for which, slots in sets.by_size():
            if (changed := self._changed[which]).any():
                near = worthwhile and iterates(n_rows, slots.shape[1], outputs.shape[2])
                iterated = [at for at, a in enumerate(alphas) if near and system.is_definite(a)]
                size = at_once(2 * n_rows * max(n_rows, len(alphas) * outputs.shape[2]))
                # A factorisation has the threads of BLAS.
                threads = self._design.blocks.threads if iterated else 1
                work = partial(solve, which[changed], slots[changed], iterated)
                in_batches("Solving each fold's kernel", work, changed.sum(), size, threads)
        return system.with_means(outputs, self._removed[sets.owners])

    def held_out(self) -> Floats:
        return self.by_alpha()[0] if self._solved is None else self._solved[1].copy()

    def predict(self, X: Array) -> Floats:
        system, changed = self._system, np.flatnonzero(self._changed)
        outputs = np.full((len(self._sets), X.shape[0], system.targets.shape[1]), np.nan)
        if self._closed_forms:
            outputs[~self._changed] = self._closed_forms[0].predict(X)
        if len(changed):
            if self._solved is None:
                amounts = np.empty((len(self._sets), *system.targets.T.shape))
                self._solved = amounts, self.by_alpha(amounts)[0]
            amounts, X = self._solved[0], as_float64(to_host(X))

        def predict(part: slice) -> None:
            if not np.isnan(amounts[index := changed[part.start]]).any():
                steps = self._design.affine(self._sets[index][None])[0]
                outputs[index] = self._kernel(*map(steps.apply, (X, system.X))) @ amounts[index].T

        # A large cross kernel has threads of its own.
        threads = self._design.blocks.threads if 2**14 < X.shape[0] * len(system.y) <= 2**20 else 1
        in_batches("Predicting", predict, len(changed), 1, threads)
        return system.with_means(outputs, self._removed[:, None])

    def _batch(self, rows: Ints, iterated: list[int]) -> tuple[Floats, Floats]:
        """(alphas, sets, targets, rows) dual coefficients without a table of rows, and outputs."""
        system, X, each = self._system, self._system.X, np.arange(len(rows))[:, None]
        weights = np.tile(system.weight, (len(rows), 1))
        weights[each, rows] = 0
        kernels, steps = np.empty((len(rows), len(X), len(X))), self._design.affine(rows, X[rows])
        for fold, kernel in enumerate(kernels):
            if np.isfinite(features := steps[fold].apply(X)).all():
                self._kernel.write(features, kernel, 1 if iterated else self._design.blocks.threads)
            else:
                kernel.fill(np.nan)
        amounts = np.full((len(self._alphas), len(rows), *system.targets.T.shape), np.nan)
        if iterated:
            alphas = np.take(self._alphas, iterated)
            amounts[iterated] = self._iterated(kernels, weights, rows, alphas)
        for at, fold in np.argwhere(np.isnan(amounts).any(axis=(2, 3))):
            amounts[at, fold] = self._factorised(kernels[fold], weights[fold], self._alphas[at])
        return amounts, kernels[each, rows] @ amounts.mT

    def _iterated(self, kernels: Floats, weights: Floats, rows: Ints, alphas: Floats) -> Floats:
        """Solve (K + alpha / weight) c = y for each fold and alpha; NaN on failure."""
        system, kept, inverses = self._system, (weights > 0)[:, None], []
        for alpha in alphas:
            borders = system.smoother(alpha).rows(rows.ravel(), alpha).reshape(*rows.shape, -1)
            borders *= system.weight[rows, None]
            inverses.append(inverse_without(partial(system.solved, alpha=alpha), borders, rows))
        penalties = alphas[:, None, None, None] / np.where(kept, weights[:, None], np.inf)
        right = np.tile(system.targets.T * kept, (len(alphas), 1, 1, 1))

        def times(vectors: Floats) -> tuple[Floats, Floats]:
            by_fold = vectors.swapaxes(0, 1)
            images = by_fold.reshape(len(kernels), -1, len(system.y)) @ kernels
            images = images.reshape(by_fold.shape).swapaxes(0, 1)
            return images * kept + penalties * vectors, vectors

        def precondition(vectors: Floats) -> Floats:
            return np.array([f(part) for f, part in zip(inverses, vectors, strict=True)]) * kept

        # A prediction's squared error is at most k(x, x) times the energy of the residual.
        largest = kernels.diagonal(axis1=1, axis2=2).max(axis=1, initial=1e-300)[:, None]
        enough = _TOLERANCE**2 * np.mean(right**2, axis=3) / largest
        return conjugate_gradients(times, precondition, right, enough, _MOST_STEPS)

    def _factorised(self, kernel: Floats, weight: Floats, alpha: float) -> Floats:
        kept = np.flatnonzero(weight)
        roots = np.sqrt(weight[kept])[:, None]

        def weighted(penalty: float) -> Floats:
            matrix = kernel[np.ix_(kept, kept)]
            if (roots != 1).any():
                matrix *= roots
                matrix *= roots.T
            matrix.flat[:: len(kept) + 1] += penalty
            return matrix

        matrix, right = weighted(alpha), roots * self._system.targets[kept]
        size = float(np.sqrt(np.einsum("ij,ij->", matrix, matrix)))
        amounts = np.zeros(self._system.targets.shape)
        if not len(kept) or not np.isfinite(size):
            return amounts.T * np.nan
        if alpha > 1e5 * EPS * size:
            _, solved, indefinite = lapack.dposv(matrix.T, right, overwrite_a=True)
            if indefinite:
                *_, solved, singular = lapack.dgesv(weighted(alpha).T, right, overwrite_a=True)
                solved[...] = np.nan if singular else solved
        else:
            spectrum = Spectrum.of(weighted(0.0), [alpha], size or 1.0)
            note_conditioning(self._system, spectrum)
            gains = spectrum.gains(alpha) * ~spectrum.null
            solved = spectrum.vectors @ (gains[:, None] * (spectrum.vectors.T @ right))
        amounts[kept] = roots * solved
        return amounts.T
