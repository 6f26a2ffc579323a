"""How each leave-one-out fold moves the features, and how the kernel matrix follows."""

from collections.abc import Iterator

import numpy as np

from leaveout._data.steps import Affine, Steps
from leaveout._engines.kernel.functions import Kernel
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
        Folds that change the extreme of a range, which no direction covers.
    """

    def __init__(self, kernel: Kernel, X: Floats, steps: Steps, folds: Affine) -> None:
        full, self._kernel = steps.full, kernel
        self.features = features = full.apply(X)
        self.matrix = kernel(features, None)
        spread = features.std(axis=0)
        spread[spread == 0] = 1
        ranged = steps.where(lambda column: column.scale in ("range", "max_abs"))
        differs = (folds.scale != full.scale) | (folds.center != full.center)
        self.jumps: Mask = differs[:, ranged].any(axis=1)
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

    def matrices(self) -> Iterator[Floats]:
        """The derivative of the kernel matrix along each direction."""
        for column, direction in zip(self.columns, self.directions, strict=True):
            moved = self.features.copy()
            moved[:, column] += _STEP * direction
            slope = self._kernel(moved, None)
            slope -= self.matrix
            slope /= _STEP
            yield slope

    def applied(self, vectors: Floats) -> Floats:
        """(vectors, directions, rows) products of the derivatives with (vectors, rows)."""
        gamma = self._kernel.rbf_gamma(self.features.shape[1])
        products = np.empty((len(vectors), *self.directions.shape))
        if gamma is None:
            for index, slope in enumerate(self.matrices()):
                products[:, index] = vectors @ slope
            return products
        # The derivative is -2 gamma K[a, b] (z[a] - z[b]) (q[a] - q[b]), multiplied out.
        z, q = (self.features - self.features.mean(axis=0)).T[self.columns], self.directions
        for product, vector in zip(products, vectors, strict=True):
            by_z, by_q, by_both = (np.array([z, q, z * q]) * vector) @ self.matrix
            product[...] = z * q * (vector @ self.matrix) + by_both - z * by_q - q * by_z
        return -2 * gamma * products
