"""Weighted sums of products of the features, the masks and the targets."""

from functools import cached_property, reduce
from operator import add

import numpy as np

from leaveout._data.blocks import batch_size, slices
from leaveout._engines.linear.features import Features
from leaveout._threads import spread
from leaveout._types import Floats, Ints

_MOST_STORED_COLUMNS = 4096


class Gram:
    """The columns [features, masks, targets], centred if there is an intercept, and their products.

    Attributes
    ----------
    columns : (rows, columns)
    means : (columns,)
        What was subtracted.
    masks, targets : positions in `columns`
    """

    def __init__(self, frame: Features) -> None:
        whole, self.n_features = frame.design.whole, frame.design.n_columns
        self.intercept = frame.constant is not None
        self.threads = frame.design.blocks.threads
        self.weight = np.ones(len(whole)) if whole.weight is None else whole.weight
        self.total_weight = float(self.weight.sum())
        if not self.total_weight > 0:
            raise ValueError("All rows that the model is fitted on have a weight of zero.")
        self.columns = np.hstack([frame.features[:, : self.n_features], frame.masks, whole.y])
        self.masks = self.n_features + np.arange(frame.masks.shape[1])
        self.targets = np.arange(self.n_features + len(self.masks), self.columns.shape[1])
        self.means = np.zeros(self.columns.shape[1])
        if self.intercept:
            self.means = centre(self.columns, self.weight)

    @cached_property
    def _stored(self) -> Floats | None:
        n_rows, width = self.columns.shape
        if width > min(_MOST_STORED_COLUMNS, 8 * n_rows):
            return None

        def part(rows: slice) -> Floats:
            return products(self.columns[rows], self.weight[rows])

        blocks = slices(n_rows, max(batch_size(width), 2 * width))
        return reduce(add, spread(part, blocks, self.threads))

    @cached_property
    def squares(self) -> Floats:
        """Each column's product with itself."""
        return np.einsum("i,ij,ij->j", self.weight, self.columns, self.columns)

    @cached_property
    def of_masks(self) -> Floats:
        """The (masks, columns) products."""
        return (self.columns[:, self.masks].T * self.weight) @ self.columns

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


def centre(columns: Floats, weight: Floats) -> Floats:
    """Subtract the weighted means in place and return them. Constants become exactly zero."""
    first = columns[np.argmax(weight > 0)].copy()
    columns -= first
    means = weight @ columns / weight.sum()
    columns -= means
    return first + means


def products(columns: Floats, weight: Floats) -> Floats:
    scaled = columns * np.sqrt(weight)[:, None]
    return scaled.T @ scaled
