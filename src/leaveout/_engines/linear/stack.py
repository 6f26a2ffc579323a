"""Each of several folds' own features, written out in full."""

from functools import cached_property

import numpy as np

from leaveout._data.arrays import to_host
from leaveout._data.row_sets import kept_rows
from leaveout._steps.columns import Affine
from leaveout._steps.design import Design
from leaveout._types import Array, Floats, Ints


class FoldStack:
    """The folds without each row of a (sets, size) table. A row that is left out has no weight.

    Attributes
    ----------
    kept, weight : (sets, rows)
    """

    def __init__(self, design: Design, table: Ints) -> None:
        self._design, self._table = design, table
        self.y, self.n_classes = design.whole.y, design.n_classes or 0
        self.kept = kept_rows(table, design.n_rows)
        self.weight = self.kept * design.weights()

    @cached_property
    def features(self) -> Floats:
        """The (sets or 1, columns, rows) features of the design's rows."""
        return self.encoded(self._design.whole.X)

    def encoded(self, X: Array) -> Floats:
        """(sets or 1, columns, points) features of dense (points, columns), or a stack of such."""
        X, fits = np.ascontiguousarray(to_host(X).mT, dtype=float), self._fits
        if fits is None:
            return X if X.ndim == 3 else X[None]
        if (gaps := np.isnan(X)).any():
            X = np.where(gaps, fits.fill[..., None], X)
        features = X - fits.center[..., None]
        features *= np.where(fits.lost, 0, 1 / fits.scale)[..., None]
        return features

    @cached_property
    def _fits(self) -> Affine | None:
        return self._design.affine(self._table) if self._design.needs_survey else None
