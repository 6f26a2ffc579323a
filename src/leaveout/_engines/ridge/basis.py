"""Coordinates that whiten the penalised Gram matrix for a range of alphas at once."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import lapack
from scipy.sparse import issparse

from leaveout._data.arrays import beside, namespace
from leaveout._data.blocks import slices
from leaveout._types import Array, Floats

_PANEL_COLUMNS = 36
_MOST_PANELS = 8


@dataclass(frozen=True, eq=False)
class Basis:
    """With U = augmented rows @ `lifted`, UᵀU plus `alpha` times the penalty is the identity.

    Attributes
    ----------
    whiten : (parameters, rank)
    lifted : (n_inputs, rank)
        Zero in the directions that only the penalty sees.
    solution : (rank, targets)
    least_margin : float
        Below this, one minus a leverage has too few digits left.
    penalty : (rank,) or None
        The penalty's eigenvalues, if the basis diagonalises it.
    triangular : bool
        Whether this comes from a well-conditioned Cholesky factor, and X has no gaps.
    """

    alpha: float
    whiten: Floats
    lifted: Floats
    solution: Floats
    least_margin: float
    penalty: Floats | None = None
    triangular: bool = False

    def diagonalised(self, scale: Floats) -> "Basis":
        penalised = scale[:, None] * self.whiten[len(self.whiten) - len(scale) :]
        values, turn = np.linalg.eigh(penalised.T @ penalised)
        turned = (self.whiten @ turn, self.lifted @ turn, turn.T @ self.solution)
        return Basis(self.alpha, *turned, self.least_margin, np.maximum(values, 0))

    def gains(self, alphas: Floats) -> Floats:
        """The (alphas, rank) diagonals of the inverse of the penalised Gram matrix."""
        assert self.penalty is not None
        return 1 / (1 + np.outer(alphas - self.alpha, self.penalty))

    def reaches(self, alpha: float, most_condition: float) -> bool:
        """Whether the eigenvalues, each known to eps times the largest, serve for `alpha`."""
        gains = self.gains(np.array([alpha]))
        return bool(gains.max(initial=0) <= most_condition * gains.min(initial=1))

    def at(self, alpha: float) -> "Basis":
        if alpha == self.alpha:
            return self
        roots = np.sqrt(self.gains(np.array([alpha]))[0])
        scaled = {"whiten": self.whiten * roots, "lifted": self.lifted * roots}
        return replace(self, alpha=alpha, solution=roots[:, None] * self.solution, **scaled)

    def whitened(self, rows: Array) -> Array:
        """U, for augmented rows."""
        return rows[:, : len(self.lifted)] @ beside(self.lifted, rows)

    @cached_property
    def _panels(self) -> list[Floats]:
        """The slopes' part of `lifted` in strips of columns, each without its zeros."""
        slopes, rank = self.lifted[1:], self.lifted.shape[1]
        width = max(_PANEL_COLUMNS, rank // _MOST_PANELS)
        return [np.array(slopes[: part.stop, part], order="C") for part in slices(rank, width)]

    def triangular_norms(self, shifted: Array) -> Array:
        """|U|² for rows of X less the pivot, with little more than half of the full product."""
        level, slopes = self.lifted[0], self.lifted[1:]
        total = shifted @ beside(2 * slopes @ level, shifted) + float(level @ level)
        for panel in [slopes] if issparse(shifted) else self._panels:
            used = shifted if len(panel) == len(slopes) else shifted[:, : len(panel)]
            total += squared_lengths(used @ beside(panel, shifted))
        return total


def squared_lengths(rows: Array) -> Array:
    xp = namespace(rows)
    return np.einsum("ij,ij->i", rows, rows) if xp is np else xp.vecdot(rows, rows)


def by_cholesky(system: Floats, most_condition: float) -> tuple[Floats, float] | None:
    """An upper triangular W with WᵀAW = I and A's condition, unless that is too large."""
    diagonal = system.diagonal()
    if not (diagonal > 0).all():
        return None
    units = np.sqrt(diagonal)
    triangle, failed = lapack.dpotrf((system / units / units[:, None]).T, overwrite_a=True)
    if failed:
        return None
    reciprocal, _ = lapack.dpocon(triangle, 1.0)
    if reciprocal * most_condition < 1:
        return None
    return lapack.dtrtri(triangle, overwrite_c=True)[0] / units[:, None], 1 / reciprocal
