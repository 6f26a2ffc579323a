"""Random tags that settle ties, drawn so that the order of the rows does not matter."""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from leaveout._data.blocks import batch_size, slices
from leaveout._threads import spread
from leaveout._types import Array, Floats, Ints

Hashes: TypeAlias = NDArray[np.uint64]

_ODD = np.uint64(0x9E3779B97F4A7C15)


def row_hashes(X: Array, threads: int = 1) -> Hashes:
    """64 bits for each host row, the same whether it is stored dense or sparse, in any type."""
    salts = _scramble(np.arange(1, X.shape[1] + 1, dtype=np.uint64), _ODD) | np.uint64(1)
    if issparse(X):
        X = X.astype(float)
        X.sum_duplicates()
        running = np.zeros(len(X.data) + 1, np.uint64)
        np.cumsum(_scramble(_bits(X.data), salts[X.indices]), out=running[1:])
        return np.diff(running[X.indptr])
    parts = slices(X.shape[0], batch_size(2 * X.shape[1], least=1))
    sums = spread(lambda part: np.einsum("ij->i", _scramble(_bits(X[part]), salts)), parts, threads)
    return np.concatenate([np.empty(0, np.uint64), *sums])


def draw_tags(hashes: Hashes, y: Array, weight: Floats | None, seed: int) -> Ints:
    """A random permutation, dealt to the rows in an order that their values alone decide.

    Rows that agree in X and y are interchangeable as neighbours. Their weights, which only the
    risk reads, put them in order.
    """
    keys = _scramble(hashes.copy(), _ODD) + row_hashes(y.reshape(len(y), -1))
    canonical = np.argsort(keys, kind="stable") if weight is None else np.lexsort((weight, keys))
    tags = np.empty(len(keys), np.intp)
    tags[canonical] = np.random.default_rng(seed).permutation(len(keys))
    return tags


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
