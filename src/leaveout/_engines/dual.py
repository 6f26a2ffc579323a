"""Leaving rows out of a linear smoother that is given by a kernel matrix.

With Q the inverse of the weighted, penalised kernel (the intercept projected out), the held-out
residuals of a set S are Q[S, S]⁻¹ (Q y)[S]. Nothing is subtracted from 1, so this stays accurate
when every leverage is nearly 1.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leaveout._data.arrays import beside, namespace, on_device, take_rows, to_host
from leaveout._data.blocks import Block, batch_size, slices
from leaveout._data.row_sets import RowSets
from leaveout._engines.base import Engine, HeldOut, Pass, stored_pass
from leaveout._engines.linalg.cholesky import inverse_factor
from leaveout._engines.linalg.small_systems import guarded_inverse
from leaveout._types import EPS, Array, Floats, Ints, Mask

_LEAST_MARGIN = 1e-6
# A row with less than this in the null space has only noise there, which 1/alpha would magnify.
LEAST_LOADING = 1e-7


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Q = vectors · diag(gains(alpha)) · vectorsᵀ over the rows of positive weight.

    `values` are eigenvalues, exactly 0 on the null space, or None for a Cholesky factor, which
    serves one alpha. `condition` is that of the penalised kernel at the least alpha.
    """

    vectors: Array
    values: Floats | None
    condition: float

    @classmethod
    def of(cls, kernel: Array, alphas: Sequence[float], size: float) -> "Spectrum":
        """Factorise `kernel`, which may be overwritten. Its rounding noise is eps times `size`."""
        alpha = min(alphas)
        if len(set(alphas)) == 1 and not on_device(kernel):
            diagonal = kernel.diagonal().copy()
            np.fill_diagonal(kernel, diagonal + alpha)
            if found := inverse_factor(kernel, size + alpha, np.inf if alpha else 0.01 / EPS):
                return cls(found[0], None, found[1])
            np.fill_diagonal(kernel, diagonal)
            values, vectors = np.linalg.eigh(kernel, UPLO="L")
        else:
            values, vectors = namespace(kernel).linalg.eigh(kernel)
        return cls.from_eigenvalues(vectors, to_host(values), 8 * EPS * size, alpha, size)

    @classmethod
    def from_eigenvalues(
        cls, vectors: Array, values: Floats, noise: float, alpha: float, size: float
    ) -> "Spectrum":
        null = abs(values) <= noise
        values = np.where(null, 0, values)
        if null.any():
            loadings = to_host(take_rows(vectors.T, np.flatnonzero(null)))
            outside = np.linalg.norm(loadings, axis=0) < LEAST_LOADING
            vectors = vectors * beside(1.0 - np.outer(outside, null), vectors)
        least = abs(values[~null] + alpha).min(initial=size + alpha)
        return cls(vectors, values, (size + alpha) / least if least else 1.0)

    @property
    def null(self) -> Mask:
        return np.zeros(self.vectors.shape[1], bool) if self.values is None else self.values == 0

    def gains(self, alpha: float) -> Floats:
        if self.values is None:
            return np.ones(self.vectors.shape[1])
        # The limit as alpha falls to 0 is the minimum-norm fit.
        unit = 1.0 if self.null.all() else abs(self.values[~self.null]).min()
        return 1 / (self.values + max(alpha, 1e-30 * unit))


def smoother_set_cost(size: int, n_rows: int) -> float:
    """The seconds that a `Smoother` takes to leave out one set of `size` rows."""
    return 3e-7 + (size > 2) * (3e-6 + 1e-10 * size**2 * n_rows)


def note_conditioning(engine: Engine, spectrum: Spectrum) -> None:
    if (error := spectrum.condition * EPS) > 1e-5:
        engine.note(
            "ill_conditioned",
            "The kernel matrix is nearly singular, so rounding may move predictions by "
            f"{error:.0e} of their size, here and in any refit. A larger alpha would mend that.",
        )


class Smoother:
    """Held-out residuals of `y`, for any alpha that `spectrum` serves.

    Row i of the operator R, over its diagonal entry, turns y into that row's held-out residual.

    Parameters
    ----------
    place : callable
        From rows of X to their (points, fitted rows) kernel, weighted, centred if there is an
        intercept, times the spectrum's vectors. Fitted rows are those of positive weight.
    """

    def __init__(
        self,
        spectrum: Spectrum,
        whole: Block,
        weight: Floats,
        intercept: bool,
        place: Callable[[Array], Array],
    ) -> None:
        self.spectrum, self.y, self._place = spectrum, to_host(whole.y), place
        self._fitted_rows, self._idle = np.flatnonzero(weight), weight == 0
        self._roots = np.sqrt(weight)
        self._shares = weight / weight.sum() * intercept
        self._mean = self._shares @ self.y
        vectors, self._loadings = spectrum.vectors, self._loaded(self.y - self._mean)
        if self._idle.any():
            # A row of no weight is a new point: its residual is y minus the smoother's output.
            idle = np.flatnonzero(self._idle)
            both = namespace(vectors).concat([vectors, -self._placed(take_rows(whole.X, idle))])
            vectors = take_rows(both, np.argsort(np.r_[self._fitted_rows, idle]))
        self._vectors = vectors
        self._inverse_roots = 1 / np.where(self._idle, 1, self._roots)
        self._formed: dict[float, Floats] = {}

    def _loaded(self, table: Floats) -> Floats:
        vectors, weighted = self.spectrum.vectors, (self._roots[:, None] * table)[self._fitted_rows]
        return to_host(vectors.T @ beside(weighted, vectors))

    def _placed(self, X: Array) -> Array:
        """New points in the coordinates of the spectrum; they have no part in its null space."""
        return self._place(X) * beside(1.0 - self.spectrum.null, self.spectrum.vectors)

    def applied(self, alpha: float, table: Floats | None = None) -> Floats:
        """R applied to y, or with no intercept, to any (rows, k) `table`."""
        loadings = self._loadings if table is None else self._loaded(table)
        table = self.y - self._mean if table is None else table
        amounts = beside(self.spectrum.gains(alpha)[:, None] * loadings, self._vectors)
        applied = to_host(self._vectors @ amounts) * self._inverse_roots[:, None]
        return applied + self._idle[:, None] * table

    def diagonal(self, alpha: float) -> Floats:
        vectors, gains = self._vectors, self.spectrum.gains(alpha)
        if self.spectrum.values is None:
            return np.where(self._idle, 1, np.einsum("ij,ij->i", vectors, vectors))
        return np.where(self._idle, 1, to_host(self._squares @ beside(gains, vectors)))

    @cached_property
    def _squares(self) -> Array:
        return self._vectors * self._vectors

    def _entries(self, products: Floats, rows: Ints, columns: Ints) -> Floats:
        """Entries of R, from the same entries of vectors · gains · vectorsᵀ."""
        entries = products * (self._inverse_roots[rows] * self._roots[columns])
        if self._idle.any():
            entries += self._idle[rows] * ((rows == columns) - self._shares[columns])
        return entries

    def _products(self, rows: Ints | slice, columns: Ints | slice, alpha: float) -> Floats:
        left, right = (take_rows(self._vectors, some) for some in (rows, columns))
        return to_host((left * beside(self.spectrum.gains(alpha), left)) @ right.T)

    def rows(self, rows: Ints, alpha: float) -> Floats:
        """Some rows of R."""
        products = self._products(rows, slice(None), alpha)
        return self._entries(products, rows[:, None], np.arange(len(self.y)))

    def _blocks(self, rows: Ints, alpha: float, many: bool) -> Floats:
        """The (sets, size, size) blocks of R for a table of rows."""
        if many:
            if alpha not in self._formed:
                self._formed = {alpha: self._products(slice(None), slice(None), alpha)}
            products = self._formed[alpha][rows[:, :, None], rows[:, None]]
        else:
            vectors = to_host(take_rows(self._vectors, rows.ravel())).reshape(*rows.shape, -1)
            products = (vectors * self.spectrum.gains(alpha)) @ vectors.mT
        return self._entries(products, rows[:, :, None], rows[:, None])

    def residuals(self, sets: RowSets, alpha: float) -> Floats:
        """Observed minus held-out at the rows of each set, NaN where that would be unsafe."""
        applied, many = self.applied(alpha), len(sets.rows) > 4 * len(self.y)
        residuals = np.empty((len(sets.rows), self.y.shape[1]))
        for _, slots in sets.by_size():
            size = slots.shape[1]
            width = size * (size if many else len(self.y))
            for part in slices(len(slots) * bool(size), batch_size(width, least=16)):
                rows = sets.rows[slots[part]]
                blocks = self._blocks(rows, alpha, many)
                # Undo the weights and scale to a unit diagonal, so that the margin means something.
                roots = 1 / self._inverse_roots[rows][..., None]
                units = np.sqrt(abs(blocks.diagonal(axis1=1, axis2=2)))[..., None]
                left, right = _quotient(roots, units), _quotient(1 / roots, units)
                inverse, margin = guarded_inverse(np.nan_to_num(blocks * left * right.mT))
                inverse[~(margin > _LEAST_MARGIN)] = np.nan
                residuals[slots[part]] = right * (inverse @ (left * applied[rows]))
        return residuals

    def one_out(self, candidate: int, alpha: float) -> Pass:
        """The leave-one-out pass."""
        applied, diagonal = self.applied(alpha), self.diagonal(alpha)
        floor = 0.0 if self.spectrum.values is None else 1 / self.spectrum.gains(alpha).max()
        shrink = max(alpha, floor * self.spectrum.null.any())
        leverage = np.where(self._idle, 0, 1 - shrink * diagonal)
        fitted = self.y - np.where(self._idle[:, None], applied, shrink * applied)
        outputs = self.y - _quotient(applied, diagonal[:, None])
        return stored_pass("exact", candidate, outputs, leverage=leverage, fitted=fitted)

    def each_out(self, candidates: Sequence[int], alphas: Sequence[float]) -> Pass:
        """`one_out` for several alphas, in two products."""
        vectors, gains = self._vectors, np.array([self.spectrum.gains(alpha) for alpha in alphas])
        amounts = (gains.T[..., None] * self._loadings[:, None]).reshape(gains.shape[1], -1)
        applied = to_host(vectors @ beside(amounts, vectors)).reshape(len(self.y), len(gains), -1)
        applied = applied.swapaxes(0, 1) * self._inverse_roots[:, None]
        applied += self._idle[:, None] * (self.y - self._mean)
        diagonals = np.where(self._idle, 1, to_host(beside(gains, vectors) @ self._squares.T))
        outputs = self.y - _quotient(applied, diagonals[..., None])
        return Pass(
            "exact", candidates, lambda block: HeldOut(outputs[:, block.rows]), amounts.shape[1]
        )

    def two_out(self, removed: Ints, alpha: float) -> Callable[[Block], Floats]:
        """The engines' quick `pairs`."""
        diagonal = self.diagonal(alpha)
        alone = _quotient(self.applied(alpha), diagonal[:, None])

        def outputs(block: Block) -> Floats:
            rows = block.positions
            products = self._products(removed, rows, alpha)
            forward = _quotient(self._entries(products, rows, removed[:, None]), diagonal[rows])
            backward = self._entries(products, removed[:, None], rows)
            margin = 1 - forward * _quotient(backward, diagonal[removed, None])
            margin[~(abs(margin) > _LEAST_MARGIN)] = np.nan
            residuals = alone[rows] - forward[..., None] * alone[removed, None]
            return self.y[rows] - residuals / margin[..., None]

        return outputs

    def predictions(self, X: Array, sets: RowSets, residuals: Floats, alpha: float) -> Floats:
        """(sets, points, targets): leaving rows out equals replacing y there by the prediction."""
        vectors = self._vectors
        placed = self._placed(X) * beside(self.spectrum.gains(alpha), vectors)
        full = self._mean + to_host(placed @ beside(self._loadings, vectors))
        outputs = np.tile(full, (len(sets), 1, 1))
        if len(sets.rows):
            pulls = to_host(vectors @ placed.T) * self._roots[:, None] + self._shares[:, None]
            for which, slots in sets.by_size():
                outputs[which] -= pulls[sets.rows[slots]].mT @ residuals[slots]
        return outputs

    def from_first(self, X: Array, seen: Ints) -> Floats:
        """The output at each point of the fit on the first `seen` rows, with no intercept.

        The spectrum must be a Cholesky factor, whose leading block is that of the leading rows.
        """
        return (self._place(X) * (self._fitted_rows < seen[:, None])) @ self._loadings

    def amounts(self, alpha: float) -> Floats:
        """The (vectors, targets) amounts of each placed coordinate in the full fit."""
        return (self.spectrum.gains(alpha) * ~self.spectrum.null)[:, None] * self._loadings


class SmootherModels:
    def __init__(self, smoother: Smoother, sets: RowSets, alpha: float) -> None:
        self._smoother, self._sets, self._alpha = smoother, sets, alpha
        self._residuals = smoother.residuals(sets, alpha)

    def held_out(self) -> Floats:
        return self._smoother.y[self._sets.rows] - self._residuals

    def predict(self, X: Array) -> Floats:
        return self._smoother.predictions(X, self._sets, self._residuals, self._alpha)


def _quotient(top: Floats, bottom: Floats) -> Floats:
    return top / np.where(bottom == 0, np.nan, bottom)
