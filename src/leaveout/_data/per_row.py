"""Arrays with one entry a row: NumPy, or Dask arrays that stay on their workers."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from leaveout._data.arrays import is_lazy
from leaveout._types import Array, Ints

Result = TypeVar("Result")


def rowwise(function: Callable[..., Array], first: Array, *others: Array | None) -> Array:
    """The array that a row-by-row `function` makes of aligned arrays, lazy if they are."""
    if not is_lazy(first):
        return function(first, *others)
    import dask.array as da

    parts = _tasks(function, first, others)
    sample = function(*(_empty(array) for array in (first, *others)))
    return da.concatenate(
        [
            da.from_delayed(part, (size, *sample.shape[1:]), sample.dtype)
            for part, size in zip(parts, first.chunks[0], strict=True)
        ]
    )


def by_chunk(function: Callable[..., Result], first: Array, *others: Array | None) -> list[Result]:
    """The small result of `function` on each chunk of aligned arrays."""
    if not is_lazy(first):
        return [function(first, *others)]
    import dask

    return list(dask.compute(*_tasks(function, first, others)))


def rows_where(test: Callable[..., Array], first: Array, *others: Array | None) -> Ints:
    """The positions of the rows that pass `test`."""
    if not is_lazy(first):
        return np.flatnonzero(test(first, *others))
    found = by_chunk(lambda *parts: (len(parts[0]), np.flatnonzero(test(*parts))), first, *others)
    starts = np.cumsum([0] + [size for size, _ in found])
    return np.concatenate([start + rows for start, (_, rows) in zip(starts, found, strict=False)])


def at(array: Array, rows: Ints | slice) -> Array:
    """Some entries, as a NumPy array."""
    return np.asarray(array[rows])


def frozen(array: Array) -> Array:
    """`array`, made read-only."""
    if isinstance(array, np.ndarray):
        array.flags.writeable = False
    return array


def _tasks(
    function: Callable[..., Any], first: Array, others: tuple[Array | None, ...]
) -> list[Any]:
    import dask
    import dask.array as da

    sizes = first.chunks[0]
    columns = [
        [None] * len(sizes)
        if array is None
        else da.asarray(array)
        .rechunk((sizes, *[-1] * (array.ndim - 1)))
        .to_delayed(optimize_graph=False)
        .ravel()
        for array in (first, *others)
    ]
    task = dask.delayed(lambda *parts: function(*parts))
    return [task(*parts) for parts in zip(*columns, strict=True)]


def _empty(array: Array | None) -> Array | None:
    return None if array is None else np.empty((0, *array.shape[1:]), array.dtype)
