"""What sets a new row apart from all known ones, so that its prediction deserves less trust."""

import numpy as np
import pandas as pd

from leaveout._tables.names import listing
from leaveout._tables.schema import NewRows
from leaveout._tables.table import Table
from leaveout._types import Mask

# Far is half as much again: of a column's range, or of the known rows' distance from their mean.
_MARGIN = 0.5
_ROWS_A_COLUMN, _MOST_COLUMNS, _MOST_NAMES = 10, 200, 5


def row_flags(table: Table, new: NewRows) -> np.ndarray:
    """Return for each row its reasons in words, or None."""
    numbers = new.X[table.numbers]
    batches = table.X.batches() if table.is_streamed else [table.X]
    ends = np.array([(part.min(), part.max()) for part in (b[table.numbers] for b in batches)])
    low, high = np.fmin.reduce(ends[:, 0]), np.fmax.reduce(ends[:, 1])
    far = (numbers < low - _MARGIN * (high - low)) | (numbers > high + _MARGIN * (high - low))
    reasons: list[list[str]] = [[] for _ in new.lines]
    kinds = {"new label": new.new_levels, "new gap": new.new_gaps, "far outside": far}
    for kind, marks in kinds.items():
        names, found = marks.columns.to_numpy(), marks.to_numpy(bool)
        for row in np.flatnonzero(found.any(axis=1)):
            reasons[row].append(f"{kind}: {listing(names[found[row]], _MOST_NAMES)}")
    if not table.is_streamed:
        odd = _odd_combinations(table.X[table.numbers].dropna(), numbers)
        for row in np.flatnonzero(odd & ~far.to_numpy(bool).any(axis=1)):
            reasons[row].append("far outside: its combination of numbers")
    return np.array(["; ".join(words) or None for words in reasons], object)


def _odd_combinations(known: pd.DataFrame, new: pd.DataFrame) -> Mask:
    """Go by the Mahalanobis distance, where the known rows are enough to measure it."""
    if not 1 < known.shape[1] <= min(len(known) / _ROWS_A_COLUMN, _MOST_COLUMNS):
        return np.zeros(len(new), bool)
    mean, spread = known.mean(), known.std().replace(0, np.inf)
    old, rows = (((part - mean) / spread).to_numpy() for part in (known, new))
    variances, axes = np.linalg.eigh(old.T @ old / len(old))
    axes /= np.sqrt(variances + 1e-3)  # Rounding may break an exact relation among columns.
    limit = (1 + _MARGIN) * np.linalg.norm(old @ axes, axis=1).max()
    return np.linalg.norm(rows @ axes, axis=1) > limit
