"""The least few scores in each row of a tile, in any array library."""

import numpy as np
from array_api_compat import is_torch_array

from leaveout._data.arrays import namespace, on_device
from leaveout._types import Array

LARGEST_GROUP = 64
_COLUMN_BITS = np.int32(2**9 - 1)


def least(scores: Array, count: int) -> tuple[Array, Array]:
    """The `count` least scores of each row, in order and perhaps rounded down, and their columns.

    They lie in the `count` groups of columns whose minima are least, so one quick pass over the
    tile leaves little to select from. The number of columns is a multiple of `LARGEST_GROUP`.
    """
    xp = namespace(scores)
    n_rows, n_columns = scores.shape
    size = min(LARGEST_GROUP, 2 ** round(np.log2(n_columns / count) / 2))
    size = size if size >= 4 else 1
    n_groups = n_columns // size
    packs = xp is np and scores.dtype == np.float32 and max(n_groups, count * size) <= _COLUMN_BITS
    select = _select_packed if packs else _select
    if size == 1:
        return select(scores, count)
    _, groups = select(xp.min(xp.reshape(scores, (n_rows, size, n_groups)), axis=1), count)
    steps = xp.arange(0, n_columns, n_groups, device=scores.device)[:, None]
    columns = xp.reshape(groups[:, None, :] + steps, (n_rows, -1))
    values, places = select(along(scores, columns), count)
    return values, along(columns, places)


def along(values: Array, columns: Array) -> Array:
    """Each row of `values` at its own `columns`."""
    if on_device(values):
        return namespace(values).take_along_axis(values, columns, axis=1)
    return values.take(columns + np.arange(len(values))[:, None] * values.shape[1])


def _select(scores: Array, count: int) -> tuple[Array, Array]:
    """The array API has no partial sort, so this uses the library's own where it knows one."""
    if is_torch_array(scores):
        found = scores.topk(count, dim=1, largest=False)
        return found.values, found.indices
    if hasattr(scores, "argpartition") and scores.shape[1] > 2 * count:
        columns = scores.argpartition(count - 1, axis=1)[:, :count]
        values, places = _select(along(scores, columns), count)
        return values, along(columns, places)
    columns = namespace(scores).argsort(scores, axis=1, stable=False)[:, :count]
    return along(scores, columns), columns


def _select_packed(scores: Array, count: int) -> tuple[Array, Array]:
    """NumPy sorts far faster than it argsorts, so each score carries its column in its last bits.

    Negative scores come first in no useful order, but they all stand for a distance of zero.
    """
    keys = scores.view(np.int32) & ~_COLUMN_BITS
    keys |= np.arange(scores.shape[1], dtype=np.int32)
    keys.sort(axis=1)
    keys = keys[:, :count]
    return (keys & ~_COLUMN_BITS).view(np.float32), keys & _COLUMN_BITS
