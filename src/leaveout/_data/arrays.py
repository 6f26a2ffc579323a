"""The few operations that differ between NumPy, SciPy sparse and device arrays."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from array_api_compat import (
    array_namespace,
    device,
    is_array_api_obj,
    is_cupy_array,
    is_torch_array,
    to_device,
)
from scipy.sparse import issparse, vstack

from leaveout._types import Array, Floats, Ints

Key = TypeVar("Key", bound=Hashable)

_NUMPY = (np.ndarray, np.generic)


def on_device(array: Array) -> bool:
    """Whether `array` belongs to an array API library other than NumPy."""
    return not isinstance(array, _NUMPY) and is_array_api_obj(array)


def namespace(array: Array) -> Any:
    """The module that computes with `array`, or with its dense form."""
    return array_namespace(array) if on_device(array) else np


def to_host(array: Array) -> Any:
    """`array` as a dense NumPy array."""
    if type(array) is np.ndarray:
        return array
    if issparse(array):
        return array.toarray()
    if is_cupy_array(array):
        return to_device(array, "cpu")
    if is_torch_array(array):
        array = array.detach().cpu()
        return (array.float() if "bfloat" in str(array.dtype) else array).numpy()
    if on_device(array) and hasattr(array, "__dlpack__"):
        return np.from_dlpack(array)
    return np.asarray(array)


def off_device(table: Any) -> Any:
    """A device array as a NumPy array, and anything else as it is."""
    return to_host(table) if on_device(table) else table


def beside(values: Array, array: Array) -> Array:
    """Host `values`, moved to wherever `array` lives."""
    if not on_device(array):
        return values
    return namespace(array).asarray(np.array(values, order="C"), device=device(array))


def as_float64(array: Array) -> Array:
    """A dense float64 form of `array` on its own device, without a copy where it has that form."""
    array = array.toarray() if issparse(array) else array
    xp = namespace(array)
    return xp.astype(array, xp.float64, copy=False)


def less_pivot(X: Array, pivot: Floats) -> Array:
    """X less `pivot`, in float64. With no pivot it may be X itself, and then sparse."""
    if not pivot.any():
        return X if issparse(X) else as_float64(X)
    return as_float64(X) - beside(pivot, X) if on_device(X) else to_host(X) - pivot


def gap_columns(X: Array) -> Ints:
    """The columns of a host array or CSR matrix that have missing values."""
    if issparse(X):
        return np.unique(X.indices[np.isnan(X.data)])
    return np.flatnonzero(np.isnan(X).any(axis=0))


def by_column(matrix: np.ndarray) -> bool:
    """Whether each column lies together in memory, as a data frame's do."""
    return matrix.strides[0] < matrix.strides[1]


def dots(a: Array, b: Array) -> Array:
    """Products summed over the last axis. In PyTorch, `vecdot` is many tiny matrix products."""
    return namespace(a).sum(a * b, axis=-1) if on_device(a) else np.vecdot(a, b)


def sum_over_rows(a: Array, b: Array) -> Floats:
    """aᵀb on the host. Unlike `@`, `dot` lets other threads run even when its result is small."""
    if type(a) is np.ndarray and type(b) is np.ndarray:
        if a.shape[1] <= 2:
            # A matrix product would first copy all of b, and so would `dot` if b is a slice.
            times = np.dot if b.flags.forc else np.matmul
            return np.array([times(column, b) for column in np.ascontiguousarray(a.T)])
        if a.shape[1] * b.shape[1] < 1024:
            return np.dot(a.T, b)
    return to_host(a.T @ b)


def take_rows(table: Any, rows: Any) -> Any:
    """Rows of an array, sparse matrix or data frame, by slice or by positions."""
    if hasattr(table, "iloc"):
        return table.iloc[rows]
    if type(table) is np.ndarray and table.ndim == 2 and _is_long_gather(table, rows):
        return table.T.take(rows, axis=1).T
    if not on_device(table):
        return table[rows]
    if isinstance(rows, slice):
        return table[rows, ...]
    return namespace(table).take(table, beside(rows, table), axis=0)


def take_columns(table: Any, positions: Ints) -> Any:
    """Columns of an array, sparse matrix or data frame, on the host."""
    return table.iloc[:, positions] if hasattr(table, "iloc") else off_device(table)[:, positions]


def _is_long_gather(matrix: np.ndarray, rows: Any) -> bool:
    """Whether to go column by column, as the matrix lies in memory."""
    listed = isinstance(rows, np.ndarray) and rows.dtype.kind == "i" and rows.ndim == 1
    return listed and matrix.flags.f_contiguous and 2 * len(rows) > len(matrix) > 4096


def stack_rows(tables: Sequence[Any]) -> Any:
    """Host arrays, sparse matrices or data frames, one below the other."""
    if hasattr(tables[0], "iloc"):
        import pandas as pd

        return pd.concat(tables)
    return vstack(tables, format="csr") if issparse(tables[0]) else np.concatenate(tables)


def is_lazy(value: Any) -> bool:
    """Whether `value` is a Dask collection."""
    return hasattr(value, "__dask_graph__")


def sums_by(codes: Ints, values: Array, count: int = 0) -> Floats:
    """The sum of `values` for each of at least `count` codes, as floats even if there are none."""
    return np.bincount(codes, values, count).astype(float, copy=False)


def sums_left(codes: Ints, values: Array, count: int, table: Ints) -> Floats:
    """The (sets, codes) `sums_by`, without each row of a (sets, size) table of positions."""
    cells = np.arange(len(table))[:, None] * count + codes[table]
    gone = sums_by(cells.ravel(), values[table].ravel(), len(table) * count)
    return sums_by(codes, values, count) - gone.reshape(-1, count)


def weighted_sums(losses: Array, weight: Array | None) -> Floats:
    """Host sums over the last axis."""
    if weight is None:
        return to_host(namespace(losses).sum(losses, axis=-1))
    return to_host(losses @ (weight if on_device(losses) else to_host(weight)))


def positions_by(keys: Iterable[Key]) -> dict[Key, list[int]]:
    """Where each distinct key stands, in order of first appearance."""
    found: dict[Key, list[int]] = {}
    for position, key in enumerate(keys):
        found.setdefault(key, []).append(position)
    return found
