"""Exact fits for folds whose own steps change the whole kernel matrix.

Each fold's kernel is built once for all alphas. When few rows leave, it is close to the kernel of
all rows, whose inverse then makes conjugate gradients converge in a few steps. Other folds, and
those that do not converge, are factorised.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np
from scipy.linalg import lapack

from leaveout._data.arrays import as_float64, to_host
from leaveout._data.blocks import batch_size, slices
from leaveout._data.memory import require_memory
from leaveout._data.row_sets import RowSets
from leaveout._engines.dual import Spectrum
from leaveout._engines.kernel.system import Inverse, System
from leaveout._engines.linalg.small_systems import guarded_inverse
from leaveout._progress import progress
from leaveout._steps.columns import Affine
from leaveout._threads import spread
from leaveout._types import EPS, Floats, Ints, Mask

_LEAST_ITERATED_ROWS = 100
_LEAST_ITERATED_SETS = 8
_MOST_ITERATED_SHARE = 0.04
_MOST_STEPS = 25
# The error left in any prediction, as a share of the typical y.
_TOLERANCE = 1e-11
_BATCH_FLOATS = 2**21


def fold_seconds(n_rows: int, n_columns: int, size: int) -> float:
    """About how long one fold of `size` rows takes, for one alpha."""
    solving = 2.5e-9 if _iterates(n_rows, size) else 5e-9 + 5e-12 * n_rows
    return 1.5e-4 + n_rows**2 * (3e-9 + 1e-11 * n_columns + solving)


def _iterates(n_rows: int, size: int) -> bool:
    return n_rows >= _LEAST_ITERATED_ROWS and size <= _MOST_ITERATED_SHARE * n_rows


class FoldSolver:
    """Results are NaN for a fold whose kernel is not finite, or that has no weight left.

    Attributes
    ----------
    met_tiny_alpha : bool
        Whether some fold's alpha was too small to rule out a nearly singular matrix.
    """

    def __init__(self, system: System) -> None:
        self._system, self.met_tiny_alpha = system, False
        self._design, self._kernel = system.design, system.spec.kernel

    @cached_property
    def X(self) -> Floats:
        """The design's rows, dense and on the host."""
        n_rows, n_columns = self._design.n_rows, self._design.n_columns
        floats = n_rows * (4 * n_columns + (5 + self._design.blocks.threads) * n_rows)
        require_memory(floats, f"A kernel for each fold of {n_rows:,} rows")
        return as_float64(to_host(self._design.whole.X))

    def steps(self, rows: Ints) -> Affine:
        """The steps fitted without each of a (sets, size) table of rows."""
        return self._design.affine(rows, self.X[rows])

    def needed(self, sets: RowSets) -> Mask:
        """Which sets have another kernel than that of all rows."""
        differ, steps = np.zeros(len(sets), bool), self._design.steps
        for which, slots in sets.by_size() if steps.refitted else ():
            width = slots.shape[1] * self._design.n_columns
            for part in slices(len(which) * bool(width), batch_size(width, least=1)):
                fits = self.steps(sets.rows[slots[part]])
                moved = fits.scale != steps.full.scale
                moved[:, steps.gaps] |= (fits.fill != steps.full.fill)[:, steps.gaps]
                if not self._kernel.stationary:
                    moved |= fits.center != steps.full.center
                differ[which[part]] = moved.any(axis=1)
        return differ

    def held_out(self, sets: RowSets, alphas: Sequence[float]) -> Floats:
        """(alphas, rows of the sets, targets) outputs for the system's `targets`."""
        outputs = np.empty((len(alphas), len(sets.rows), self._system.targets.shape[1]))
        for which, _, own in self._solved(sets, alphas):
            outputs[:, sets.slots(which)] = own.reshape(len(alphas), -1, outputs.shape[2])
        return outputs

    def coefficients(self, sets: RowSets, alpha: float) -> Floats:
        """The (sets, targets, rows) amounts of each row's kernel function."""
        amounts = np.empty((len(sets), *self._system.targets.T.shape))
        for which, solved, _ in self._solved(sets, [alpha]):
            amounts[which] = solved[0]
        return amounts

    def predict(self, sets: RowSets, coefficients: Floats, X: Floats) -> Floats:
        """(sets, points, targets) outputs at new rows."""

        # A large cross kernel has threads of its own.
        threads = self._design.blocks.threads if 2**14 < len(X) * len(self.X) <= 2**20 else 1

        def outputs(index: int) -> Floats:
            steps = self.steps(sets[index][None])[0]
            if np.isnan(coefficients[index]).any():
                return np.full((len(X), coefficients.shape[1]), np.nan)
            return self._kernel(steps.apply(X), steps.apply(self.X)) @ coefficients[index].T

        return np.array(list(spread(outputs, range(len(sets)), threads)))

    def _solved(
        self, sets: RowSets, alphas: Sequence[float]
    ) -> Iterator[tuple[Ints, Floats, Floats]]:
        """By batch: its sets, (alphas, sets, targets, rows) coefficients, and held-out outputs."""
        system, n_rows = self._system, len(self.X)
        worthwhile = len(sets) >= _LEAST_ITERATED_SETS or all(map(system.is_factorised, alphas))
        with progress("Solving each fold's kernel", len(sets)) as advance:
            for which, slots in sets.by_size():
                iterate = worthwhile and _iterates(n_rows, slots.shape[1])
                inverses = [system.inverse(alpha) if iterate else None for alpha in alphas]
                width = n_rows * max(n_rows, len(alphas) * system.targets.shape[1])
                parts = slices(len(which), max(1, _BATCH_FLOATS // width))
                # A factorisation has the threads of BLAS.
                threads = self._design.blocks.threads if any(inverses) else 1
                tables = (sets.rows[slots[part]] for part in parts)
                results = spread(partial(self._batch, alphas, inverses), tables, threads)
                for part, (amounts, own) in zip(parts, results, strict=True):
                    advance(len(own[0]))
                    yield which[part], amounts, own

    def _batch(
        self, alphas: Sequence[float], inverses: Sequence[Inverse | None], rows: Ints
    ) -> tuple[Floats, Floats]:
        targets, n_rows = self._system.targets.T, len(self.X)
        each = np.arange(len(rows))[:, None]
        weights = np.tile(self._system.weight, (len(rows), 1))
        weights[each, rows] = 0
        kernels, steps = np.empty((len(rows), n_rows, n_rows)), self.steps(rows)
        threads = 1 if any(inverses) else self._design.blocks.threads
        for fold, kernel in enumerate(kernels):
            features = steps[fold].apply(self.X)
            if np.isfinite(features).all():
                self._kernel.write(features, kernel, threads)
            else:
                kernel.fill(np.nan)
        amounts = np.full((len(alphas), len(rows), *targets.shape), np.nan)
        if usable := {at: inverse for at, inverse in enumerate(inverses) if inverse}:
            guesses = [_without(inverse, rows) for inverse in usable.values()]
            penalties = np.array(alphas)[list(usable)]
            amounts[list(usable)] = _iterated(kernels, weights, targets, penalties, guesses)
        for at, fold in np.argwhere(np.isnan(amounts).any(axis=(2, 3))):
            amounts[at, fold] = self._factorised(kernels[fold], weights[fold], alphas[at])
        return amounts, kernels[each, rows] @ amounts.swapaxes(2, 3)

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
            self.met_tiny_alpha = True
            spectrum = Spectrum.of(weighted(0.0), [alpha], size or 1.0)
            gains = spectrum.gains(alpha) * ~spectrum.null
            solved = spectrum.vectors @ (gains[:, None] * (spectrum.vectors.T @ right))
        amounts[kept] = roots * solved
        return amounts.T


def _without(inverse: Inverse, rows: Ints) -> Callable[[Floats], Floats]:
    """The inverse of the kernel of all rows less each set, for (sets, targets, rows) tables."""
    borders, at = inverse.rows(rows), rows[:, None]
    corners = np.take_along_axis(borders, at, axis=2)
    units = np.sqrt(corners.diagonal(axis1=1, axis2=2))[:, None]
    idle = units == 0
    units = np.where(idle, 1, units) * np.where(idle, 1, units).swapaxes(1, 2)
    solved, margin = guarded_inverse(corners / units + idle * np.eye(rows.shape[1]))
    solved[margin == 0] = np.nan
    borders = (solved / units) @ borders

    def apply(table: Floats) -> Floats:
        result = inverse(table)
        return result - np.take_along_axis(result, at, axis=2) @ borders

    return apply


def _iterated(
    kernels: Floats,
    weights: Floats,
    targets: Floats,
    alphas: Floats,
    guesses: Sequence[Callable[[Floats], Floats]],
) -> Floats:
    """Solve (K + alpha / weight) c = y by preconditioned conjugate gradients; NaN on failure.

    Arrays are (alphas, folds, targets, rows).
    """
    kept = (weights > 0)[:, None]
    penalties = alphas[:, None, None, None] / np.where(kept, weights[:, None], np.inf)
    residuals = np.tile(targets * kept, (len(alphas), 1, 1, 1))
    amounts, directions, images = (np.zeros_like(residuals) for _ in range(3))
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        # A prediction's squared error is at most k(x, x) times the energy of the residual.
        largest = kernels.diagonal(axis1=1, axis2=2).max(axis=1)[:, None]
        enough = _TOLERANCE**2 * np.mean(residuals**2, axis=3) / largest
        previous, failed = np.ones_like(enough), np.zeros(enough.shape, bool)
        active = ~failed
        for _ in range(_MOST_STEPS):
            steps = np.array([g(part) for g, part in zip(guesses, residuals, strict=True)]) * kept
            energy = np.vecdot(residuals, steps)
            active &= ~(abs(energy) <= enough)
            failed |= active & ~(energy > 0)
            if not (active := active & ~failed).any():
                break
            directions = steps + np.where(active, energy / previous, 0)[..., None] * directions
            for fold in np.flatnonzero(active.any(axis=(0, 2))):
                flat = directions[:, fold].reshape(-1, kernels.shape[1])
                images[:, fold] = (flat @ kernels[fold]).reshape(images[:, fold].shape)
            images = images * kept + penalties * directions * active[..., None]
            curvature = np.vecdot(directions, images)
            failed |= active & ~(curvature > 0)
            lengths = np.where(active, energy / curvature, 0)[..., None]
            amounts += lengths * directions
            residuals -= lengths * images
            previous = energy
    amounts[failed | active] = np.nan
    return amounts
