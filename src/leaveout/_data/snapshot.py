"""Keeping X for later: a copy when it is small, and otherwise a fingerprint."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse

from leaveout._data.arrays import namespace, on_device, take_rows, to_host
from leaveout._data.blocks import batch_size, slices
from leaveout._data.memory import may_keep
from leaveout._types import Array

_MOST_COPIED = 2**20
_SAMPLED_ROWS = 256
# A prime, so that the cells of one column fall in all lanes.
_LANES = 1021


def is_small(X: Any) -> bool:
    return (X.nnz if issparse(X) else np.prod(X.shape)) <= _MOST_COPIED


def copy_of(X: Any) -> Any:
    if on_device(X):
        return namespace(X).asarray(X, copy=True)
    return np.array(X) if isinstance(X, np.ndarray) else X.copy()


@dataclass(frozen=True, eq=False)
class Fingerprint:
    """Changes when any one cell does, and nearly always when several do or rows move.

    Numbers are summed. The `rest` of the columns are copied, which for text costs a pointer a cell
    at most.
    """

    sums: list[Any]
    rest: Any = None

    @classmethod
    def of(cls, X: Any) -> "Fingerprint":
        if issparse(X):
            return cls([X.shape, *map(_checksum, (X.data, X.indices, X.indptr))])
        if on_device(X):
            parts = (namespace(X).sum(X, axis=0), _sample(X))
            return cls([X.shape, *(_checksum(to_host(part)) for part in parts)])
        if isinstance(X, np.ndarray) and X.dtype != object:
            # Reading all of a file that the system may not have cached would cost a pass.
            on_disk = isinstance(X, np.memmap) and not may_keep(X.size / 8)
            return cls([X.shape, _checksum(_sample(X) if on_disk else X)])
        import pandas as pd

        X = pd.DataFrame(X, copy=False)
        plain = np.array([isinstance(dtype, np.dtype) and dtype != "O" for dtype in X.dtypes])
        sums = [
            _checksum(c.to_numpy())
            for (_, c), is_plain in zip(X.items(), plain, strict=True)
            if is_plain
        ]
        return cls([X.shape, *X.columns, *sums], X.iloc[:, ~plain].reset_index(drop=True).copy())

    def matches(self, X: Any) -> bool:
        now = Fingerprint.of(X)
        return self.sums == now.sums and (self.rest is None or self.rest.equals(now.rest))


def _sample(X: Array) -> Array:
    return take_rows(X, np.linspace(0, X.shape[0] - 1, _SAMPLED_ROWS).astype(np.intp))


def _checksum(values: np.ndarray) -> int:
    """As quick as a sum. Integer addition wraps and never rounds, so no single change can hide."""
    values = values.T if values.flags.f_contiguous else values
    size = len(values) if values.flags.c_contiguous else batch_size(values[0].size, least=1)
    checksum = 0
    for part in slices(len(values), max(size, 1)):
        octets = np.ascontiguousarray(values[part]).reshape(-1).view(np.uint8)
        whole = len(octets) - len(octets) % (8 * _LANES)
        lanes = octets[:whole].view(np.uint64).reshape(-1, _LANES).sum(axis=0)
        checksum = zlib.crc32(octets[whole:].data, zlib.crc32(lanes.data, checksum))
    return checksum
