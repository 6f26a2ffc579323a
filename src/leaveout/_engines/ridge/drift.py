"""How refitting a scaler or imputer without a row moves that row's prediction, to first order.

Without the row, each penalty changes by a share Δ and each fill by δ, both of order 1/n. In
whitened coordinates that adds a matrix E to the system and leaves a gradient G at the solution
with fixed steps, so the prediction moves by uᵀG / margin. What this leaves out is smaller again by
the norm of E. On large data it is below rounding, and no row needs a solution of its own.

A grid shares one product: each alpha's row g∘u, with g its gains, is taken as a multiple of u.
Arrays end in the row axis, on the block's device.
"""

from dataclasses import dataclass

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


class Drift:
    """For the alphas of `grid`, which shares its basis with `update`.

    Attributes
    ----------
    tolerance : (alphas, targets, 1)
        The error of a solution that counts as rounding.
    misfits : (alphas, rank)
        Weights of u² that sum to the squared error of taking g∘u as a multiple of u.
    """

    def __init__(self, grid: AlphaGrid, update: Update) -> None:
        self.grid, self.update, self._multiples = grid, update, _multiples(grid)
        alphas, gains, solutions = grid.alphas, grid.gains, grid.solutions
        penalised = update.penalised
        self.tolerance = TOLERANCE * np.sqrt((solutions**2 / gains[:, None]).sum(2, keepdims=True))
        self.misfits = (gains - self._multiples[:, None]) ** 2 / gains
        # For each alpha, a bound on the active columns' penalty as a share of the system.
        largest = abs(penalised @ penalised.T).sum(axis=1).max()
        self._shares = np.minimum(alphas * np.minimum(gains @ (penalised**2).sum(0), largest), 1)
        # The standardised slopes. Where there are gaps: the raw slope, and their residuals' sum.
        slopes, raw = solutions @ penalised.T, solutions @ update.gap_slopes.T
        residuals = update.coupling[update.frame.n_inputs :] - solutions @ update.whitened_coupling
        # Maps from Δ², and from |δ|. The first row of each bounds E, and the others G.
        penalties = slopes**2 * (alphas * self._shares)[:, None, None]
        self._by_penalty = np.vstack([np.ones(len(penalised)), *penalties])
        lengths = np.linalg.norm(update.gap_slopes, axis=1)
        counts = np.sqrt(update.coupling[update.extra].diagonal())
        self._by_fill = np.vstack([lengths * counts, *lengths * abs(residuals) + counts * abs(raw)])
        # The map from inputs to what G is made of, and the map from its terms to uᵀG.
        parts = np.vstack([penalised, update.gap_slopes, update.whitened_coupling.T])
        terms = np.concatenate([-alphas[:, None, None] * slopes, residuals, -raw], axis=2)
        self._to_parts = parts @ update.basis.lifted.T
        self._to_moves = np.concatenate(terms * self._multiples[:, None, None])

    def changes(self, X: Array) -> StepChanges:
        """NaN marks the rows that change a scale too much for a short formula."""
        penalties, fills = self.update.active.changes(self.update.active_part(X))
        xp = namespace(penalties)
        norms = xp.sqrt(beside(self._by_penalty, penalties) @ (penalties * penalties))
        size = xp.where(norms[0, :] < 0.5, norms[0, :], np.nan) * float(self._shares.max())
        gradient = norms[1:, :]
        if fills.shape[0]:
            norms = beside(self._by_fill, fills) @ xp.abs(fills)
            size = size + norms[0, :] * (2 + norms[0, :])
            gradient = gradient + norms[1:, :]
        gradient = xp.reshape(gradient, (*self.tolerance.shape[:2], -1))
        return StepChanges(penalties, fills, size, gradient)

    def moves(self, rows: Array, changes: StepChanges, own: Array) -> Array:
        """uᵀG for augmented `rows`, given their `own` weighted residuals under fixed steps."""
        xp, to_parts, to_moves = namespace(own), self._to_parts, self._to_moves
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


def _multiples(grid: AlphaGrid) -> Floats:
    """For each alpha, a multiple of u that is near g∘u. Any would do, with wider limits."""
    if grid.basis.penalty is None:
        return np.ones(len(grid.alphas))
    seen = np.maximum(1 - grid.basis.alpha * grid.basis.penalty, 1e-300)
    best_on_average = seen.sum() / (seen / grid.gains).sum(axis=1)
    # The median is not swayed by the direction of a rare level, which most rows lack.
    usual = np.quantile(grid.gains, 0.5, axis=1, weights=seen, method="inverted_cdf")
    return np.minimum(usual, 2 * best_on_average)


def _sums(a: Array, b: Array, c: Array) -> Array:
    xp = namespace(a)
    return np.einsum("ij,ij,ij->j", a, b, c) if xp is np else xp.sum(a * b * c, axis=0)
