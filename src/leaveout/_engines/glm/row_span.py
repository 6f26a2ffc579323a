"""Wide features, rotated into as many columns as there are rows."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpstrf
from scipy.sparse import csr_array, issparse

from leaveout._data.arrays import to_host
from leaveout._engines.linear.features import Features
from leaveout._steps.design import Design
from leaveout._types import EPS, Array, Floats

# The rounding error of the rows' inner products must stay this far below the penalty.
_HARMLESS = 1e-7


class RowSpanFeatures(Features):
    """Features built from the rows' inner products alone, so that sparse rows stay sparse.

    The L2 penalty is the same in every rotation and keeps the coefficients within the span of the
    rows. That holds only while no fold rescales or fills a column.
    """

    @staticmethod
    def suits(design: Design, free_intercept: bool, least_penalty: float) -> bool:
        """`least_penalty` is measured against the largest weight of a row."""
        if design.n_columns < 2 * design.n_rows or design.steps.refitted:
            return False
        return 0 < EPS * (_rows(design, free_intercept) ** 2).sum() < _HARMLESS * least_penalty

    def _placed(self, free_intercept: bool) -> tuple[Floats, Floats]:
        rows = _rows(self.design, free_intercept)
        factor, order, rank, _ = dpstrf(to_host(rows @ rows.T), lower=True)
        factor = np.tril(factor[:, :rank])
        self._anchors, self._factor = rows[order[:rank] - 1], factor[:rank]
        values = np.pad(factor[np.argsort(order)], [(0, 0), (0, self.constant is not None)])
        return self.design.pivot * free_intercept, values

    def _slopes(self, coef: Floats) -> Floats:
        flat = coef.reshape(-1, coef.shape[2]).T
        amounts = solve_triangular(self._factor.T, flat, check_finite=False)
        return (amounts.T @ self._anchors).reshape(*coef.shape[:2], -1)


def _rows(design: Design, free_intercept: bool) -> Array:
    X = design.whole.X
    return csr_array(X, dtype=float) if issparse(X) else X - design.pivot * free_intercept
