"""The kernel of each fold: its steps, its gamma, and the products of rows that it is made from."""

from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from leaveout._data.arrays import to_host
from leaveout._engines.svm.kernel_rows import MOST_EXPANDED, RBF, KernelRows
from leaveout._engines.svm.spec import SvmSpec
from leaveout._steps.columns import Affine
from leaveout._steps.design import Design, typical
from leaveout._types import Floats, Ints

# Subtracting all but this share of a sum of squares still leaves ten digits.
_LEAST_SHARE_LEFT = 1e-6
_TILE_ROWS = 12


def folds_share_kernel(design: Design, spec: SvmSpec) -> bool:
    return spec.gamma != "scale" and not design.steps.refitted


class FoldKernels:
    """`products` are those of `KernelRows`, under the steps fitted on all rows."""

    def __init__(self, design: Design, spec: SvmSpec) -> None:
        self.design, self.spec = design, spec
        self.X = np.require(to_host(design.whole.X), float, ["C", "W"])
        self._pivot = typical(self.X)
        # A common shift changes neither distances nor a line with a free intercept.
        self._shifts = spec.kernel == "rbf" or (spec.kernel == "linear" and not spec.against_rest)
        self.gamma = float(self.gammas(np.empty((1, 0), np.intp), design.steps.full.repeated(1))[0])
        self._features = self._placed(self.X)
        self.products = self.products_with(None)

    def _placed(self, X: Floats) -> Floats:
        fill, center, unit = self.fits(self.design.steps.full.repeated(1))[0]
        return (np.where(np.isnan(X), fill, X) - center) * unit

    def products_with(self, X: Floats | None) -> Floats:
        """Between new rows, or else the design's, and the design's."""
        own, spec = self._features, self.spec
        rows = own if X is None else self._placed(X)
        if spec.kernel == "precomputed":
            return (own + own.T) / 2 if X is None else rows
        if spec.kernel == "rbf":
            left, right = (-0.5 * np.vecdot(table, table)[:, None] for table in (rows, own))
            if -self.gamma * right.min() > MOST_EXPANDED:
                return -0.5 * cdist(rows, own, "sqeuclidean")
            return np.c_[rows, left, np.ones_like(left)] @ np.c_[own, np.ones_like(right), right].T
        products = rows @ own.T
        return np.tanh(self.gamma * products + spec.coef0) if spec.kernel == "sigmoid" else products

    def matrix(self) -> Floats:
        """The kernel on all rows, which the solver itself never needs whole."""
        if self.spec.kernel == "poly":
            return (self.gamma * self.products + self.spec.coef0) ** self.spec.degree
        return (
            np.exp(2 * self.gamma * self.products) if self.spec.kernel == "rbf" else self.products
        )

    def fits(self, steps: Affine) -> Floats:
        """The (sets, 3, columns) fills, centres and inverse scales."""
        center = np.broadcast_to(self._pivot, steps.fill.shape) if self._shifts else steps.center
        return np.stack([steps.fill, center, ~steps.lost / steps.scale], axis=1)

    def gammas(self, table: Ints, steps: Affine) -> Floats:
        """Without each row of `table`. NaN where too few digits are left."""
        gamma, width = self.spec.gamma, self.design.n_columns
        if gamma != "scale":
            return np.full(len(table), 1 / width if gamma == "auto" else gamma)
        rows, fill = self.design.n_rows - table.shape[1], steps.fill - self._pivot
        gaps, sums, squares = self._sums[:, None] - _sums(self.X[table] - self._pivot)
        mean = (sums + gaps * fill) / rows
        within = ((squares + gaps * fill**2) / rows - mean**2) / steps.scale**2
        between = ((self._pivot - steps.center + mean) / steps.scale).var(axis=1)
        total = within.sum(axis=1) + width * between
        sure = total >= _LEAST_SHARE_LEFT * (self._sums[2] / rows / steps.scale**2).sum(axis=1)
        return np.where(sure | (not table.size), 1 / np.where(total > 0, total, 1), np.nan)

    @cached_property
    def _sums(self) -> Floats:
        return _sums(self.X - self._pivot)

    def rows(self, rows: Ints, own_steps: bool) -> KernelRows:
        """An empty kernel among some rows, on the shared products or else on each fold's own."""
        spec, size = self.spec, len(rows)
        values = np.ascontiguousarray(self.X[rows].T) if own_steps else np.empty((0, size))
        gamma, offset, degree = self.gamma, spec.coef0, RBF if spec.kernel == "rbf" else spec.degree
        if spec.kernel not in ("rbf", "poly"):
            gamma, offset, degree = 1.0, (spec.constant or 0.0) ** 2, 1
        return KernelRows(
            self.X if own_steps else self.products,
            rows,
            values,
            np.empty((3, len(values))),
            np.array([gamma]),
            offset,
            degree,
            np.empty((_TILE_ROWS, len(values) + 2)),
            np.empty((len(values) + 2, size)),
            np.empty((_TILE_ROWS, size)),
            np.empty((size, size)),
            np.zeros(size, bool),
        )


def _sums(values: Floats) -> Floats:
    """Over the rows: the number of gaps, and the sum and the squares of the rest."""
    gaps = np.isnan(values)
    values = np.where(gaps, 0.0, values)
    return np.array([gaps.sum(axis=-2), values.sum(axis=-2), (values * values).sum(axis=-2)])
