"""The augmented rows [1, X - pivot, gap marks, y - pivot] that every ridge sum is taken over.

They do not depend on a fold's fill, centre or scale. A fold's own features are a linear map of
them, and its scale only moves the penalty. The parameters are the intercept, if there is one, and
then one slope for each column of X in its raw unit.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse import issparse

from leaveout._data.arrays import (
    as_float64,
    beside,
    by_column,
    less_pivot,
    namespace,
    on_device,
    to_host,
)
from leaveout._data.blocks import Block
from leaveout._steps.columns import Affine
from leaveout._types import Array, Floats, Ints, Mask


@dataclass(frozen=True, eq=False)
class Frame:
    intercept: bool
    pivot: Floats
    y_pivot: Floats
    gaps: Ints

    @property
    def n_inputs(self) -> int:
        """How many augmented columns come before the targets."""
        return 1 + len(self.pivot) + len(self.gaps)

    @property
    def width(self) -> int:
        return self.n_inputs + len(self.y_pivot)

    @property
    def marks(self) -> slice:
        return slice(1 + len(self.pivot), self.n_inputs)

    def rows(self, block: Block) -> Array:
        """The (rows, width) augmented rows: sparse if X is."""
        X, marks = block.X, self.marks
        if sparse.issparse(X):
            absent = X[:, self.gaps]
            absent.data = np.isnan(absent.data)
            values = np.where(np.isnan(X.data), 0, X.data) if len(self.gaps) else X.data
            X = sparse.csr_array((values, X.indices, X.indptr), X.shape)
            parts = [np.ones((len(block), 1)), X, absent, block.y - self.y_pivot]
            return sparse.hstack([sparse.csr_array(part) for part in parts], "csr", dtype=float)
        if on_device(X):
            xp = namespace(X)
            shifted, targets = less_pivot(X, self.pivot), block.y - beside(self.y_pivot, X)
            absent = as_float64(xp.isnan(xp.take(shifted, beside(self.gaps, X), axis=1)))
            shifted = xp.where(xp.isnan(shifted), 0.0, shifted) if len(self.gaps) else shifted
            return xp.concat([xp.ones_like(targets[:, :1]), shifted, absent, targets], axis=1)
        X = to_host(X)
        rows = np.empty((len(block), self.width), order="F" if by_column(X) else "C")
        rows[:, 0] = 1
        shifted = np.subtract(X, self.pivot, out=rows[:, 1 : marks.start])
        np.subtract(block.y, self.y_pivot, out=rows[:, marks.stop :])
        if len(self.gaps):
            some = shifted if len(self.gaps) == len(self.pivot) else shifted[:, self.gaps]
            rows[:, marks] = absent = np.isnan(some)
            np.copyto(some, 0, where=absent)
            if some is not shifted:
                shifted[:, self.gaps] = some
        return rows

    def weighted_rows(self, block: Block) -> Array:
        rows = self.rows(block)
        if block.weight is None:
            return rows
        rows = rows * namespace(rows).sqrt(block.weight)[:, None]
        return rows.tocsr() if issparse(rows) else rows

    def features(self, rows: Floats, fit: Affine) -> Floats:
        """The (..., parameters) features under `fit`, from (..., width) augmented host rows."""
        features = rows[..., : self.marks.start].copy(order="K")
        if len(self.gaps):
            features[..., 1 + self.gaps] += rows[..., self.marks] * self._fills(fit)
        if self.intercept:
            return features
        return features[..., 1:] + rows[..., :1] * (self.pivot - fit.center)

    def lift(self, parameters: Floats, fit: Affine) -> Floats:
        """(..., parameters) vectors as (..., n_inputs) ones that act on augmented rows."""
        if not self.intercept:
            at_pivot = np.vecdot(parameters, self.pivot - fit.center)
            parameters = np.concatenate([at_pivot[..., None], parameters], axis=-1)
        if not len(self.gaps):
            return parameters
        return np.concatenate([parameters, parameters[..., 1 + self.gaps] * self._fills(fit)], -1)

    def _fills(self, fit: Affine) -> Floats:
        return fit.fill[..., self.gaps] - self.pivot[self.gaps]

    def emptied(self, nonzeros: Array, fit: Affine) -> Mask:
        """The columns that a fold gives no slope, from its counts for the augmented columns."""
        empty = nonzeros[..., 1 : self.marks.start] == 0
        empty[..., self.gaps] &= nonzeros[..., self.marks] == 0
        return fit.lost | empty & (self.intercept or fit.center == self.pivot)

    def models(self, parameters: Floats, fits: Affine) -> "LinearModels":
        """From (sets, targets, parameters) and one fit of the steps for each set."""
        lifted = self.lift(parameters, fits[:, None])
        at_pivot, slopes = lifted[..., 0], lifted[..., 1 : self.marks.start]
        return LinearModels(self.pivot, at_pivot + self.y_pivot, slopes, np.array(fits.fill))


@dataclass(frozen=True, eq=False)
class LinearModels:
    """Each model predicts `at_pivot + slopes @ (x - pivot)`, with its own `fill` in the gaps of x.

    The shapes are (sets, targets), (sets, targets, columns) and (sets, columns).
    """

    pivot: Floats
    at_pivot: Floats
    slopes: Floats
    fill: Floats

    @classmethod
    def unknown(cls, frame: Frame, count: int) -> "LinearModels":
        shape = (count, len(frame.y_pivot), len(frame.pivot))
        return cls(frame.pivot, np.full(shape[:2], np.nan), np.zeros(shape), np.zeros(shape[::2]))

    @classmethod
    def joined(cls, parts: Sequence["LinearModels"]) -> "LinearModels":
        names = ("at_pivot", "slopes", "fill")
        return cls(parts[0].pivot, *(np.concatenate([getattr(p, n) for p in parts]) for n in names))

    def __getitem__(self, sets: slice | Ints) -> "LinearModels":
        return LinearModels(self.pivot, self.at_pivot[sets], self.slopes[sets], self.fill[sets])

    def put(self, sets: Ints, models: "LinearModels") -> None:
        self.at_pivot[sets], self.slopes[sets] = models.at_pivot, models.slopes
        self.fill[sets] = models.fill

    @property
    def unsafe(self) -> Ints:
        """The sets whose models are NaN."""
        return np.flatnonzero(np.isnan(self.at_pivot[:, 0]))

    def predict(self, X: Array) -> Floats:
        """(sets, points, targets) predictions."""
        count, targets, width = self.slopes.shape
        flat = self.slopes.reshape(-1, width)
        X = X if sparse.issparse(X) else to_host(X)
        values = (to_host(X) - self.pivot if self.pivot.any() else X) @ flat.T
        if np.isnan(values[:, 0]).any():
            shifted = to_host(X) - self.pivot
            gaps = np.isnan(shifted)
            shifted[gaps] = 0
            filled = (self.fill - self.pivot)[:, None] * self.slopes
            values = shifted @ flat.T + gaps @ filled.reshape(-1, width).T
        values += self.at_pivot.ravel()
        return values.reshape(-1, count, targets).swapaxes(0, 1)
