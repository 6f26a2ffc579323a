"""Coordinates that whiten the penalised Gram matrix for a range of alphas at once."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from leaveout._data.arrays import as_float64, beside, namespace
from leaveout._types import Array, Floats

_EPS = np.finfo(float).eps
_PANEL_COLUMNS = 48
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
        Whether `lifted` is zero below its first subdiagonal.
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

    def squared_norms(self, rows: Array) -> Array:
        """|U|² for augmented rows; a triangular basis skips nearly half of the product."""
        xp, (inputs, rank) = namespace(rows), self.lifted.shape
        dense = self.triangular and not hasattr(rows, "tocsr")
        panels = min(max(1, rank // _PANEL_COLUMNS), _MOST_PANELS) if dense else 1
        lifted, total = beside(self.lifted, rows), 0.0
        for panel in range(panels):
            start, stop = rank * panel // panels, rank * (panel + 1) // panels
            used = inputs if stop == rank else stop + 1
            part = as_float64(rows[:, :used] @ lifted[:used, start:stop])
            total = total + (
                np.einsum("ij,ij->i", part, part) if xp is np else xp.vecdot(part, part)
            )
        return total


def least_margin(condition: float) -> float:
    """The margin that keeps the error of a held-out residual under about 1e-8 of its size."""
    return float(np.clip(1e8 * _EPS * condition, 1e-4, 1e-2))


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
