"""Coordinates that whiten the penalised Gram matrix for a range of alphas at once."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy.sparse import issparse

from leaveout._data.arrays import beside, by_column, namespace
from leaveout._engines.linalg.products import times
from leaveout._engines.ridge.thin import thin_forms
from leaveout._threads import has_small_products
from leaveout._types import Array, Floats

# BLAS works on this many columns at a time.
_TILE = 12
_STRIPS = 10


@dataclass(frozen=True, eq=False)
class Whitening:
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
    unseen : (parameters, k) or None
        The directions that neither data nor penalty see, if the folds' scales differ.
    """

    alpha: float
    whiten: Floats
    lifted: Floats
    solution: Floats
    least_margin: float
    penalty: Floats | None = None
    triangular: bool = False
    unseen: Floats | None = None

    def diagonalised(self, scale: Floats) -> "Whitening":
        penalised = scale[:, None] * self.whiten[len(self.whiten) - len(scale) :]
        values, turn = np.linalg.eigh(penalised.T @ penalised)
        turned = {"whiten": self.whiten @ turn, "lifted": self.lifted @ turn, "triangular": False}
        return replace(self, solution=turn.T @ self.solution, penalty=values.clip(0), **turned)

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

    def at(self, alpha: float) -> "Whitening":
        if alpha == self.alpha:
            return self
        roots = np.sqrt(self.gains(np.array([alpha]))[0])
        scaled = {"whiten": self.whiten * roots, "lifted": self.lifted * roots}
        return replace(self, alpha=alpha, solution=roots[:, None] * self.solution, **scaled)

    def whitened(self, rows: Array) -> Array:
        """U, for augmented rows."""
        return rows[:, : len(self.lifted)] @ beside(self.lifted, rows)

    def norms(self, rows: Array, weights: Floats) -> Array:
        """The (k, rows) sums of U² under (k, rank) weights."""
        if len(weights) == 1 and (weights == 1).all():
            return squared_lengths(self.whitened(rows))[None, :]
        squares = beside(self.lifted.T, rows) @ rows[:, : len(self.lifted)].T
        squares *= squares
        return beside(weights, rows) @ squares


class Triangle:
    """A triangular basis in strips, each without its zeros: little more than half the product.

    The last strip reads all columns, so it also carries the (columns, k) map `more`.
    """

    def __init__(self, lifted: Floats, more: Floats) -> None:
        constant, slopes, rank = lifted[0], lifted[1:], lifted.shape[1]
        width = _TILE * max(4 if has_small_products() else 3, round(rank / _STRIPS / _TILE))
        edges = [*range(0, max(1, rank - width // 2), width), rank]
        *strips, last = (slopes[:stop, start:stop] for start, stop in pairwise(edges))
        strips.append(np.column_stack([2 * slopes @ constant, more, last]))
        self._strips = [np.array(strip, order="C") for strip in strips]
        self._first, self._square = 1 + more.shape[1], float(constant @ constant)
        self._slopes = slopes

    @cached_property
    def _inverse(self) -> Floats:
        return self._slopes @ self._slopes.T

    def __call__(self, shifted: Array) -> tuple[Array, Array]:
        """|U|² and the (rows, k) products with `more`, for rows of X less the pivot."""
        if issparse(shifted):
            products = shifted @ self._strips[-1][:, : self._first]
            norms = thin_forms(shifted, self._inverse)
        else:
            products = times(shifted, self._strips[-1])
            norms = squared_lengths(products[:, self._first :])
            for strip in self._strips[:-1]:
                norms += squared_lengths(times(shifted[:, : len(strip)], strip))
        return norms + products[:, 0] + self._square, products[:, 1 : self._first]


def squared_lengths(rows: Array) -> Array:
    if (xp := namespace(rows)) is np:
        return np.einsum("ij,ij->i", rows, rows) if by_column(rows) else np.vecdot(rows, rows)
    return xp.linalg.vector_norm(rows, axis=1) ** 2
