"""How each leave-one-out fold moves the features, and how the kernel matrix follows."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import get_blas_funcs

from leaveout._engines.kernel.system import KernelSystem
from leaveout._types import Floats

# A fold that moves a feature by a larger share of its spread is solved.
_LARGEST_MOVE = 0.05
# A finite difference's error is then below the second-order terms that are left out anyway.
_STEP = 1e-4


class Slopes:
    """A fold adds `moves[fold, p]` times `directions[p]` to feature `columns[p]`, for each p.

    The directions are a feature itself (its scale), a constant (its centre) and its gaps (the
    fill), in units that make a move of 1 as large as the feature's spread.

    Attributes
    ----------
    matrix : (rows, rows)
        The kernel under the steps of all rows.
    sizes : (rows,)
        The length of each fold's moves.
    smooth : (rows,) bool
        The folds that a series can describe. The others move far, or in a direction of their own.
    """

    def __init__(self, system: KernelSystem) -> None:
        self._kernel, self._threads = system.spec.kernel, system.design.blocks.threads
        self.features, masks = system.features.values, system.features.masks
        self.matrix = self._kernel(self.features, None)
        shifts, spread = system.features.singles(slice(0, len(masks))), self.features.std(axis=0)
        spread[spread == 0] = 1
        every = np.arange(len(spread))
        kinds = [(every, 1 - shifts.stretch, self.features)]
        filled = masks[:, : len(shifts.gaps)] * spread[shifts.gaps]
        kinds.append((shifts.gaps, shifts.fill / spread[shifts.gaps], filled))
        if shifts.centring.size:
            kinds.append((every, shifts.centring[:, 0] / spread, masks[:, -1:] * spread))
        columns, moves, directions = map(np.hstack, zip(*kinds, strict=True))
        moves /= shifts.stretch[:, columns]
        # A direction costs more than solving a few folds, such as the two that end a range.
        used = np.count_nonzero(moves, axis=0) > 2
        self.smooth = (abs(moves) <= _LARGEST_MOVE * used).all(axis=1)
        self.columns, self.moves = columns[used], moves[:, used]
        self.directions = directions.T[used]
        self.sizes = np.linalg.norm(self.moves, axis=1)
        if not (self.smooth * self.sizes * system.weight).any():
            # The errors of a series are measured at rows that have weight.
            self.smooth &= self.sizes == 0

    def _differences(self, dtype: np.dtype) -> Iterator[Floats]:
        """`_STEP` times the derivative of the kernel along each direction, in one reused array."""
        stepped = np.empty_like(self.matrix)
        difference = stepped if dtype == stepped.dtype else np.empty_like(stepped, dtype)
        for column, direction in zip(self.columns, self.directions, strict=True):
            moved = self.features.copy()
            moved[:, column] += _STEP * direction
            self._kernel.write(moved, stepped, self._threads)
            yield np.subtract(stepped, self.matrix, out=difference)

    def forms(self, vectors: Floats) -> Floats:
        """(vectors, directions) values of vᵀ G v for each derivative G, in the vectors' type."""
        forms = np.empty((len(vectors), len(self.columns)))
        triangular_product = get_blas_funcs("trmm", (vectors,))
        for index, difference in enumerate(self._differences(vectors.dtype)):
            # G is symmetric, so one triangle gives half of the form for half of the work.
            difference.flat[:: len(difference) + 1] /= 2
            forms[:, index] = np.vecdot(triangular_product(2.0, difference.T, vectors.T).T, vectors)
        return forms / _STEP

    def applied(self, vectors: Floats) -> Floats:
        """(vectors, directions, rows) products of the derivatives with (vectors, rows)."""
        gamma = self._kernel.rbf_gamma(self.features.shape[1])
        products = np.empty((len(vectors), *self.directions.shape))
        if gamma is None:
            for index, difference in enumerate(self._differences(vectors.dtype)):
                products[:, index] = vectors @ difference
            return products / _STEP
        # The derivative is -2 gamma K[a, b] (z[a] - z[b]) (q[a] - q[b]), multiplied out.
        z, q = (self.features - self.features.mean(axis=0)).T[self.columns], self.directions
        for product, vector in zip(products, vectors, strict=True):
            by_z, by_q, by_both = (np.array([z, q, z * q]) * vector) @ self.matrix
            product[...] = z * q * (vector @ self.matrix) + by_both - z * by_q - q * by_z
        return -2 * gamma * products
