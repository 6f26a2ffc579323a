"""What a tree that serves many folds puts in the gaps of an imputed column.

A fill from all rows would have seen the held-out one, and each fold's own would leave no tree to
share. So a tree takes the mean or median of the rows in its bag. Where that strays from a fold's,
as with ties or an outlier, only folds with equal fills share trees.
"""

import numpy as np

from leaveout._steps.design import Design
from leaveout._types import Floats, Ints

# On average, a bag's fill may pass this many times the root of a column's count of values, or this
# share of them. In a normal column it passes 0.3 times the root.
_MOST_PASSED, _MOST_SHARE_PASSED = 0.75, 0.02
# Past this many rows, a pool for each of more than a few fills would take hours.
_FEW_ROWS, _FEW_FILLS = 1_000, 32


class BagFills:
    """Sorts the imputed `columns` into those filled `by_bag` and `by_fold`, by some trial bags."""

    def __init__(self, design: Design, columns: Ints, trials: list[Floats]) -> None:
        self._design, self._known = design, {}
        rows = np.arange(0, design.n_rows, -(-design.n_rows // _FEW_ROWS))
        folds = design.affine(rows[:, None]).fill if len(columns) else np.empty(0)
        for column in columns:
            values = design.whole.X[:, [column]]
            values = (values if isinstance(values, np.ndarray) else values.toarray())[:, 0]
            order = np.argsort(values)[: np.count_nonzero(~np.isnan(values))]
            self._known[column] = order, values[order].astype(float)
            count = len(np.unique(folds[:, column]))
            affordable = count <= _FEW_FILLS or design.n_rows <= _FEW_ROWS
            if count == 1 or (affordable and self._strays(column, trials)):
                del self._known[column]
        self.by_bag = np.array(list(self._known), np.intp)
        self.by_fold = np.setdiff1d(columns, self.by_bag)

    def fill(self, column: int, shares: Floats) -> float:
        """The fill from a bag in which each row stands for `shares` rows."""
        (rows, values), imputer = self._known[column], self._design.columns[column].imputer
        shares = shares[rows]
        if imputer is None or not (total := shares.sum()):
            return 0.0
        if imputer.fraction is None:
            return shares @ values / total
        return values[shares.cumsum().searchsorted(imputer.fraction * total)]

    def _strays(self, column: int, trials: list[Floats]) -> bool:
        values = self._known[column][1]
        fills = [self._design.steps.full.fill[column], *(self.fill(column, t) for t in trials)]
        ranks = (values.searchsorted(fills, "left") + values.searchsorted(fills, "right")) / 2
        allowed = max(_MOST_PASSED * np.sqrt(len(values)), _MOST_SHARE_PASSED * len(values))
        return abs(ranks[1:] - ranks[0]).mean() > allowed
