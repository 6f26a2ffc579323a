"""Keeping X for later: a copy when it is small, and otherwise a fingerprint."""

import zlib
from typing import Any

import numpy as np
from scipy.sparse import issparse

from leaveout._data.arrays import namespace, on_device, take_rows, to_host
from leaveout._types import Array

_MOST_COPIED = 2**20
_SAMPLED_ROWS, _SAMPLED_VALUES = 256, 2**15


def is_small(X: Any) -> bool:
    return (X.nnz if issparse(X) else np.prod(X.shape)) <= _MOST_COPIED


def copy_of(X: Any) -> Any:
    if on_device(X):
        return namespace(X).asarray(X, copy=True)
    return np.array(X) if isinstance(X, np.ndarray) else X.copy()


def fingerprint(X: Any) -> tuple[Any, ...]:
    """Changes when any one number does, and nearly always when rows move.

    A file on disk is only sampled: reading all of it would cost as much as a pass.
    """
    count = np.clip(_SAMPLED_VALUES // np.prod(X.shape[1:], dtype=int), 8, _SAMPLED_ROWS)
    sample = take_rows(X, np.linspace(0, X.shape[0] - 1, count).astype(np.intp))
    if hasattr(X, "iloc"):
        import pandas as pd

        text = pd.util.hash_pandas_object(sample, index=False).to_numpy()
        numbers = X.select_dtypes("number")
        totals = [_total(column.to_numpy()) for _, column in numbers.items()]
        return X.shape, tuple(X.columns), zlib.crc32(text), totals
    total = None if isinstance(X, np.memmap) else _total(X.data if issparse(X) else X)
    sample = sample.data if issparse(X) else to_host(sample)
    return X.shape, zlib.crc32(np.ascontiguousarray(sample).tobytes()), total


def _total(values: Array) -> Any:
    if on_device(values):
        return repr(float(namespace(values).sum(values)))
    if values.dtype.kind not in "biuf" or values.itemsize > 8:
        return None
    # Integer addition wraps and never rounds, so no change of a single value can hide.
    bits = values.view(f"u{values.itemsize}")
    return int(bits.sum(dtype=bits.dtype))
