"""The kind of step that learns nothing, and so may be applied once for all folds."""

from collections.abc import Callable

import numpy as np

from leaveout._types import Floats

_TRIED_ROWS = 200


def acts_row_by_row(function: Callable[[Floats], Floats], table: Floats) -> bool:
    """Whether `function` gives each row the same finite values, alone or among others.

    It is tried on the extremes, on rows from all over, and on the lower and upper half.
    """
    order = np.argsort(table[:, 0])
    spread = order[np.linspace(0, len(order) - 1, min(len(order), _TRIED_ROWS)).astype(np.intp)]
    singles = np.unique(np.r_[spread, table.argmin(axis=0), table.argmax(axis=0)])
    parts = [*singles[:, None], *np.array_split(order, 2)]
    whole = function(table)
    found = np.concatenate([function(table[rows]) for rows in parts])
    # Vector instructions may round a long array and a short one differently.
    same = np.allclose(found, whole[np.concatenate(parts)], rtol=1e-13, atol=0)
    return same and bool(np.isfinite(whole).all())
