"""Weighted sums of products of the features, the masks and the targets."""

from functools import cached_property, reduce
from operator import add

import numpy as np

from leaveout._data.blocks import batch_size, slices
from leaveout._data.memory import may_keep
from leaveout._engines.linear.features import Features, centre
from leaveout._threads import spread
from leaveout._types import Array, Floats, Ints

_ROUNDING = 1e-13


class LassoGram:
    """The columns [features, masks, targets], centred if there is an intercept, and their products.

    Attributes
    ----------
    columns : (rows, columns)
    means, squares : (columns,)
        What was subtracted, and each column's product with itself.
    masks, targets : positions in `columns`
    """

    def __init__(self, features: Features) -> None:
        design, self.weight, self.total_weight = features.design, features.weight, features.mass
        self.n_features, self.threads = design.n_columns, design.blocks.threads
        self.intercept = features.constant is not None
        values = features.values[:, : self.n_features]
        self.columns = np.hstack([values, features.masks, design.whole.y])
        self.masks = self.n_features + np.arange(features.masks.shape[1])
        self.targets = range(self.n_features + len(self.masks), self.columns.shape[1])
        self.means = np.zeros(self.columns.shape[1])
        if self.intercept:
            self.means = centre(self.columns, self.weight)
        self.squares = np.einsum("i,ij,ij->j", self.weight, self.columns, self.columns)

    @cached_property
    def _stored(self) -> Floats | None:
        n_rows, width = self.columns.shape
        if width > 8 * n_rows or not may_keep(2 * width**2):
            return None

        def part(rows: slice) -> Floats:
            return products(self.columns[rows], self.weight[rows])

        blocks = slices(n_rows, max(batch_size(width), 2 * width))
        return reduce(add, spread(part, blocks, self.threads))

    def among(self, which: Ints) -> Floats:
        """The products of some columns with each other."""
        if self._stored is None:
            return products(self.columns[:, which], self.weight)
        return self._stored[which].take(which, axis=1)

    def times(self, coef: Floats, which: Ints) -> Floats:
        """The (sets, columns) products with (sets, len(which)) combinations of some columns."""
        if self._stored is None:
            return np.linalg.multi_dot([coef, self.columns[:, which].T * self.weight, self.columns])
        return coef @ self._stored[which]


def products(columns: Floats, weight: Floats) -> Floats:
    scaled = columns * np.sqrt(weight)[:, None]
    return scaled.T @ scaled


def slack(squares: Floats, target_squares: Array, bound: Array) -> Floats:
    """The rounding error of correlations near `bound`, from the sums of squares of both sides."""
    return np.ascontiguousarray(_ROUNDING * (np.sqrt(abs(squares * target_squares)) + 100 * bound))
