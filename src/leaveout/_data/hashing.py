"""The one hash of rows."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from leaveout._data.blocks import batch_size, slices
from leaveout._threads import spread
from leaveout._types import Array

Hashes: TypeAlias = NDArray[np.uint64]

_ODD = np.uint64(0x9E3779B97F4A7C15)


def row_hashes(X: Any, threads: int = 1) -> Hashes:
    """64 bits for each host row. Numbers hash alike whether dense or sparse, in any type."""
    if hasattr(X, "iloc") or X.dtype.kind not in "biuf":
        import pandas as pd

        return pd.util.hash_pandas_object(pd.DataFrame(X).astype(str), index=False).to_numpy()
    X = X if X.ndim == 2 else X.reshape(len(X), -1)
    salts = scrambled(np.arange(1, X.shape[1] + 1)) | np.uint64(1)
    if issparse(X):
        X = X.tocsr().astype(float)
        X.sum_duplicates()
        running = np.zeros(len(X.data) + 1, np.uint64)
        np.cumsum(_scramble(_bits(X.data), salts[X.indices]), out=running[1:])
        return np.diff(running[X.indptr])
    parts = slices(X.shape[0], batch_size(2 * X.shape[1], least=1))
    sums = spread(lambda part: np.einsum("ij->i", _scramble(_bits(X[part]), salts)), parts, threads)
    return np.concatenate([np.empty(0, np.uint64), *sums])


def has_repeats(hashes: Hashes) -> bool:
    return not np.diff(np.sort(hashes)).all()


def with_targets(hashes: Hashes, y: Array) -> Hashes:
    """The hashes of rows together with their targets."""
    return scrambled(hashes) + row_hashes(y)


def scrambled(integers: NDArray[np.integer]) -> Hashes:
    """Keys that look random, one for each distinct integer."""
    return _scramble(integers.astype(np.uint64), _ODD)


def _bits(values: Array) -> Hashes:
    # Adding zero turns -0.0 into 0.0.
    return np.add(values, 0.0, dtype=float).view(np.uint64)


def _scramble(bits: Hashes, salt: Hashes | np.uint64) -> Hashes:
    """Mix `bits` in place, one to one. Zero stays zero, so unstored entries need no visit."""
    bits ^= bits >> np.uint64(32)
    bits *= salt
    bits ^= bits >> np.uint64(29)
    bits *= _ODD
    bits ^= bits >> np.uint64(32)
    return bits
