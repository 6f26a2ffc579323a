"""Errors that point at a value which no model can use."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import issparse

from leaveout._data.arrays import namespace, to_host
from leaveout._data.blocks import Block
from leaveout._errors import RowsError
from leaveout._types import Array, Ints, Mask

# Sums of squares of anything larger can overflow float64.
LARGEST = 1e150


def check_finite(names: Sequence[str], imputed: Mask, block: Block) -> None:
    """Raise at the first infinite or huge value, or NaN outside the `imputed` columns."""
    values = block.X.data if issparse(block.X) else block.X
    if not is_usable(values):
        reject_unusable("X", to_host(block.X), block.positions, names, imputed)


def is_usable(values: Array) -> bool:
    """Whether all `values` are finite and within the limit."""
    if 0 in values.shape:
        return True
    if isinstance(values, np.ndarray) and values.dtype == np.float64 and values.flags.forc:
        flat = values.ravel(order="K")
        if np.einsum("i,i", flat, flat) < LARGEST**2:  # One sweep, where the extremes take two.
            return True
    xp = namespace(values)
    return float(xp.min(values)) > -LARGEST and float(xp.max(values)) < LARGEST


def reject_unusable(
    what: str,
    values: Array,
    rows: Ints | range,
    names: Sequence[str] | None = None,
    imputed: Mask | None = None,
) -> None:
    """Raise for the first bad entry of (rows, columns) host `values`, if there is one."""
    bad = ~(np.abs(values) < np.float64(LARGEST))
    if imputed is not None:
        bad &= ~(np.isnan(values) & imputed)
    if not bad.any():
        return
    row, column = np.argwhere(bad)[0]
    value = values[row, column]
    place = "" if names is None else f", column {names[column]}"
    if np.isnan(value):
        imputer = ", or put a SimpleImputer in the pipeline" if what == "X" else ""
        found, advice = "a missing value (NaN)", f". Drop that row{imputer}."
    elif np.isinf(value):
        found, advice = "an infinite value", ". Correct or drop that row."
    else:
        found, advice = f"the value {value:g}", f", past the limit of {LARGEST:g}. Rescale it."
    raise RowsError(f"{what} has {found} at ", [rows[row]], place + advice)
