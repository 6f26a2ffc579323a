"""Wide features, rotated into as many columns as there are rows."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf
from scipy.sparse import csr_array, issparse

from leaveout._data.arrays import to_host
from leaveout._engines.linear.features import Features
from leaveout._steps.design import Design, typical
from leaveout._types import EPS, Array, Floats

# The rounding error of the rows' inner products must stay this far below the penalty.
_HARMLESS = 1e-7


class RowSpanFeatures(Features):
    """A frame built from the rows' inner products alone, so that sparse rows stay sparse.

    The L2 penalty is the same in every rotation and keeps the coefficients within the span of the
    rows. That holds only while no fold rescales or fills a column.
    """

    @staticmethod
    def suits(design: Design, free_intercept: bool, least_penalty: float) -> bool:
        """`least_penalty` is measured against the largest weight of a row."""
        if design.n_columns < 2 * design.n_rows or design.steps.refitted:
            return False
        rows = _rows(design.whole.X, _origin(design, free_intercept))
        squares = np.square(rows.data if issparse(rows) else rows).sum()
        return bool(0 < EPS * squares < _HARMLESS * least_penalty)

    def _place_all(self, free_intercept: bool) -> tuple[Floats, Floats]:
        self._origin = _origin(self.design, free_intercept)
        rows = _rows(self.design.whole.X, self._origin)
        factor, pivots, rank, _ = dpstrf(to_host(rows @ rows.T), lower=True)
        factor = np.tril(factor[:, :rank])
        self._anchors, self._factor = rows[pivots[:rank] - 1], factor[:rank]
        return self._completed(factor[np.argsort(pivots)])

    def place(self, X: Array) -> tuple[Floats, Floats]:
        products = to_host(self._anchors @ _rows(X, self._origin).T)
        return self._completed(solve_triangular(self._factor, products, lower=True).T)

    def _completed(self, columns: Floats) -> tuple[Floats, Floats]:
        if self.constant is not None:
            columns = np.column_stack([columns, np.full(len(columns), self.constant)])
        return columns, np.empty((len(columns), 0))


def _origin(design: Design, free_intercept: bool) -> Floats:
    X = design.whole.X
    return typical(X) if free_intercept and not issparse(X) else np.zeros(design.n_columns)


def _rows(X: Array, origin: Floats) -> Array:
    if issparse(X) and not origin.any():
        return csr_array(X, dtype=float)
    return to_host(X) - origin
