"""Arrays with one entry a row: NumPy, or Dask arrays that stay on their workers."""

from collections.abc import Callable
from typing import Any, TypeVar
from uuid import uuid4

import numpy as np

from leaveout._data.arrays import is_lazy
from leaveout._threads import spread, with_config
from leaveout._types import Array, Floats, Ints

Result = TypeVar("Result")

_RUN_ROWS = 2**18


def rowwise(function: Callable[..., Array], first: Array, *others: Array | None) -> Array:
    """The array that a row-by-row `function` makes of aligned arrays, lazy if they are."""
    if not is_lazy(first):
        return function(first, *others)
    sample = function(*(_empty(array) for array in (first, *others)))
    axes = dict(zip("yz", sample.shape[1:], strict=False))
    return _blockwise(function, (first, *others), "i" + "".join(axes), new_axes=axes, meta=sample)


def by_chunk(
    function: Callable[..., Result], first: Array, *others: Array | None, threads: int = 1
) -> list[Result]:
    """The small result of `function` on each chunk of aligned arrays."""
    if not is_lazy(first) and len(first) <= _RUN_ROWS:
        return [function(first, *others)]
    if not is_lazy(first):
        # Short runs keep the function's working arrays small.
        runs = (slice(at, at + _RUN_ROWS) for at in range(0, len(first), _RUN_ROWS))
        parts = ([a if a is None else a[run] for a in (first, *others)] for run in runs)
        return list(spread(lambda arrays: function(*arrays), parts, threads))

    def boxed(*parts: Array) -> np.ndarray:
        return np.fromiter([function(*parts)], object)

    options = {"adjust_chunks": {"i": 1}, "meta": np.empty(0, object)}
    return list(_blockwise(boxed, (first, *others), "i", **options).compute())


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


def _blockwise(
    function: Callable[..., Any], arrays: tuple[Any, ...], indices: str, **options: Any
) -> Array:
    """`function` on whole rows of each array, in the row chunks of the first."""
    import dask.array as da

    sizes = arrays[0].chunks[0]
    arguments: list[Any] = []
    for letter, array in zip("abcdefgh", arrays, strict=False):
        if array is None:
            arguments += [None, None]
        else:
            array = da.asarray(array).rechunk((sizes, *[-1] * (array.ndim - 1)))
            arguments += [array, ("i" + letter)[: array.ndim]]
    # A name of its own spares hashing the function, which may hold a whole model.
    name = f"rows-{uuid4().hex}"
    function = with_config(function)
    return da.blockwise(function, indices, *arguments, concatenate=True, name=name, **options)


def _empty(array: Array | None) -> Array | None:
    return None if array is None else np.empty((0, *array.shape[1:]), array.dtype)


def weighted_mean(values: Array, weight: Array | None) -> float:
    totals, masses = zip(*by_chunk(_totals, values, weight), strict=True)
    return float(sum(totals) / sum(masses))


def _totals(values: Floats, weight: Floats | None) -> tuple[float, float]:
    if weight is None:
        return values.sum(), len(values)
    return (values * weight).sum(), weight.sum()
