"""Coordinates that whiten the penalised Gram matrix for a range of alphas at once."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leaveout._data.arrays import beside, namespace
from leaveout._data.blocks import slices
from leaveout._types import Array, Floats

_STRIP_COLUMNS = 32
_MOST_STRIPS = 8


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
        if self.penalty is None:
            assert (alphas == self.alpha).all()
            return np.ones((len(alphas), self.lifted.shape[1]))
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

    def weighted_norms(self, rows: Array, weights: Floats) -> Array:
        """The (k, rows) sums of U² under (k, rank) weights."""
        squares = beside(self.lifted.T, rows) @ rows[:, : len(self.lifted)].T
        squares *= squares
        return beside(weights, rows) @ squares


@dataclass(frozen=True, eq=False)
class Triangle:
    """A triangular basis in strips, each without its zeros: little more than half the product.

    The last strip reads all columns, so it also carries the (columns, k) map `more`.
    """

    lifted: Floats
    more: Floats

    @cached_property
    def _strips(self) -> list[Floats]:
        level, slopes, rank = self.lifted[0], self.lifted[1:], self.lifted.shape[1]
        width = max(_STRIP_COLUMNS, rank // _MOST_STRIPS)
        *strips, last = (slopes[: part.stop, part] for part in slices(rank, width))
        strips.append(np.column_stack([2 * slopes @ level, self.more, last]))
        return [np.array(strip.T, order="C") for strip in strips]

    def __call__(self, shifted: Array) -> tuple[Array, Array]:
        """|U|² and the products with `more`, for dense rows of X less the pivot."""
        *strips, last = self._strips
        products, first = beside(last, shifted) @ shifted.T, 1 + self.more.shape[1]
        norms = squared_lengths(products[first:, :].T) + products[0, :]
        for strip in strips:
            norms += squared_lengths((beside(strip, shifted) @ shifted[:, : strip.shape[1]].T).T)
        return norms + float(self.lifted[0] @ self.lifted[0]), products[1:first, :].T


def squared_lengths(rows: Array) -> Array:
    xp = namespace(rows)
    return (
        np.einsum("ij,ij->i", rows, rows) if xp is np else xp.linalg.vector_norm(rows, axis=1) ** 2
    )
