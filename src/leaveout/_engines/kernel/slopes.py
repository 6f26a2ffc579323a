"""How each leave-one-out fold moves the features, and how the kernel matrix follows."""

from collections.abc import Iterator

import numpy as np
from scipy.linalg import get_blas_funcs

from leaveout._engines.kernel.functions import Kernel
from leaveout._steps.columns import Affine
from leaveout._steps.design import Design
from leaveout._types import Floats, Mask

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
    jumps : (rows,) bool
        Folds that change the extreme of a range or lose a level, which no direction covers.
    """

    def __init__(self, kernel: Kernel, X: Floats, design: Design, folds: Affine) -> None:
        steps, full = design.steps, design.steps.full
        self._kernel, self._threads = kernel, design.blocks.threads
        self.features = features = full.apply(X)
        self.matrix = kernel(features, None)
        spread = features.std(axis=0)
        spread[spread == 0] = 1
        ranged = steps.where(lambda column: column.jumps)
        differs = (folds.scale != full.scale) | (folds.center != full.center)
        self.jumps: Mask = differs[:, ranged].any(axis=1) | folds.lost.any(axis=1)
        gaps = np.isnan(X)
        middle = features.mean(axis=0) * kernel.stationary
        kinds = [
            (~ranged, full.scale / folds.scale - 1, features - middle),
            (
                ~ranged & (not kernel.stationary),
                (full.center - folds.center) / folds.scale / spread,
                np.broadcast_to(spread, X.shape),
            ),
            (gaps.any(axis=0), (folds.fill - full.fill) / folds.scale / spread, gaps * spread),
        ]
        kinds = [(used & moves.any(axis=0), moves, ways) for used, moves, ways in kinds]
        self.columns = np.concatenate([np.flatnonzero(used) for used, _, _ in kinds])
        self.moves = np.hstack([moves[:, used] for used, moves, _ in kinds])
        self.directions = np.vstack([ways.T[used] for used, _, ways in kinds])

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
