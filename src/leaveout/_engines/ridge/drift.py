"""How refitting a scaler or imputer without a row moves that row's prediction, to first order.

Without the row, each penalty changes by a share Δ and each fill by δ, both of order 1/n. In
whitened coordinates that adds a matrix E to the system and leaves a gradient G at the solution
with fixed steps, so the prediction moves by uᵀG / margin. What this leaves out is smaller again by
the norm of E. On large data it is below rounding, and no row needs a solution of its own.

A grid shares one product: each alpha's row g∘u, with g its gains, is taken as a multiple of u.
Arrays end in the row axis, on the block's device.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leaveout._data.arrays import beside, namespace
from leaveout._engines.ridge.passes import AlphaGrid
from leaveout._engines.ridge.update import TOLERANCE, Update
from leaveout._types import Array, Floats


@dataclass(frozen=True, eq=False)
class StepChanges:
    """What leaving out each row does to the steps.

    Attributes
    ----------
    penalties, fills : (active, rows), (gaps, rows)
        Δ and δ.
    size : (rows,)
        A bound on the norm of E, for every alpha.
    gradient : (alphas, targets, rows)
        A bound on the norm of G's linear part, at the solution on all rows.
    """

    penalties: Array
    fills: Array
    size: Array
    gradient: Array


@dataclass(frozen=True, eq=False)
class Drift:
    """For the alphas of `grid`, which shares its basis with `update`."""

    grid: AlphaGrid
    update: Update

    @cached_property
    def tolerance(self) -> Floats:
        """The (alphas, targets, 1) error of a solution that counts as rounding."""
        squares = self.grid.solutions**2 / self.grid.gains[:, None]
        return TOLERANCE * np.sqrt(squares.sum(axis=2, keepdims=True))

    @cached_property
    def _multiples(self) -> Floats:
        """For each alpha, a multiple of u that is near g∘u. Any would do, with wider limits."""
        basis = self.update.basis
        if basis.penalty is None:
            return np.ones(len(self.grid.alphas))
        seen = np.maximum(1 - basis.alpha * basis.penalty, 1e-300)
        best_on_average = seen.sum() / (seen / self.grid.gains).sum(axis=1)
        # The median is not swayed by the direction of a rare level, which most rows lack.
        usual = np.quantile(self.grid.gains, 0.5, axis=1, weights=seen, method="inverted_cdf")
        return np.minimum(usual, 2 * best_on_average)

    @cached_property
    def misfits(self) -> Floats:
        """(alphas, rank) weights of u² that sum to the squared error of that multiple."""
        return (self.grid.gains - self._multiples[:, None]) ** 2 / self.grid.gains

    @cached_property
    def _shares(self) -> Floats:
        """For each alpha, a bound on the active columns' penalty as a share of the system."""
        penalised = self.update.penalised
        largest = abs(penalised @ penalised.T).sum(axis=1).max()
        traces = self.grid.gains @ (penalised**2).sum(axis=0)
        return np.minimum(self.grid.alphas * np.minimum(traces, largest), 1)

    @cached_property
    def _slopes(self) -> Floats:
        """The (alphas, targets, active) slopes of the standardised columns."""
        return self.grid.solutions @ self.update.penalised.T

    @cached_property
    def _gaps(self) -> tuple[Floats, Floats]:
        """For each column with gaps: its raw slope, and the sum of the residuals at its gaps."""
        update = self.update
        observed = update.coupling[update.frame.n_inputs :]
        residuals = observed - self.grid.solutions @ update.whitened_coupling
        return self.grid.solutions @ update.gap_slopes.T, residuals

    @cached_property
    def _bounding(self) -> tuple[Floats, Floats]:
        """Maps from Δ², and from |δ|. The first row of each bounds E, and the others G."""
        update, (slopes, residuals) = self.update, self._gaps
        penalties = self._slopes**2 * (self.grid.alphas * self._shares)[:, None, None]
        lengths = np.linalg.norm(update.gap_slopes, axis=1)
        counts = np.sqrt(update.coupling[update.extra].diagonal())
        fills = lengths * abs(residuals) + counts * abs(slopes)
        return (
            np.vstack([np.ones(penalties.shape[2]), *penalties]),
            np.vstack([lengths * counts, *fills]),
        )

    def changes(self, X: Array) -> StepChanges:
        """NaN marks the rows that change a scale too much for a short formula."""
        penalties, fills = self.update.active.changes(self.update.active_part(X))
        xp, (by_penalty, by_fill) = namespace(penalties), self._bounding
        norms = xp.sqrt(beside(by_penalty, penalties) @ (penalties * penalties))
        size = xp.where(norms[0, :] < 0.5, norms[0, :], np.nan) * float(self._shares.max())
        gradient = norms[1:, :]
        if fills.shape[0]:
            norms = beside(by_fill, fills) @ xp.abs(fills)
            size = size + norms[0, :] * (2 + norms[0, :])
            gradient = gradient + norms[1:, :]
        gradient = xp.reshape(gradient, (*self.tolerance.shape[:2], -1))
        return StepChanges(penalties, fills, size, gradient)

    @cached_property
    def _moving(self) -> tuple[Floats, Floats]:
        """The map from inputs to what G is made of, and the map from its terms to uᵀG."""
        update, (slopes, residuals) = self.update, self._gaps
        parts = np.vstack([update.penalised, update.gap_slopes, update.whitened_coupling.T])
        penalties = -self.grid.alphas[:, None, None] * self._slopes
        terms = np.concatenate([penalties, residuals, -slopes], axis=2)
        terms *= self._multiples[:, None, None]
        return parts @ update.basis.lifted.T, terms.reshape(-1, len(parts))

    def moves(self, rows: Array, changes: StepChanges, own: Array) -> Array:
        """uᵀG for augmented `rows`, given their `own` weighted residuals under fixed steps."""
        xp, (to_parts, to_moves) = namespace(own), self._moving
        active, gaps = changes.penalties.shape[0], changes.fills.shape[0]
        terms = beside(to_parts, own) @ rows[:, : to_parts.shape[1]].T
        reach = terms[:active, :]
        inward = beside(self.grid.alphas[:, None], own) * _sums(reach, reach, changes.penalties)
        terms[:active, :] *= changes.penalties
        if gaps:
            first, second = slice(active, active + gaps), slice(active + gaps, active + 2 * gaps)
            inward += 2 * _sums(terms[first, :], terms[second, :], changes.fills)
            terms[first, :] *= changes.fills
            terms[second, :] *= changes.fills
        inward *= beside(self._multiples[:, None] ** 2, own)
        return xp.reshape(beside(to_moves, own) @ terms, own.shape) - own * inward[:, None, :]


def _sums(a: Array, b: Array, c: Array) -> Array:
    xp = namespace(a)
    return np.einsum("ij,ij,ij->j", a, b, c) if xp is np else xp.sum(a * b * c, axis=0)
