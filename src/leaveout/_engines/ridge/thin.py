"""Products of sparse rows, from the pairs of their entries."""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import issparse

from leaveout._data.blocks import batch_size, slices
from leaveout._data.memory import may_keep
from leaveout._data.row_sets import RowSets
from leaveout._types import Array, Floats, Ints

# A dense product is about this many times quicker for each multiplication.
_SPARSE_COST = 200


def dense_unless_thin(X: Array) -> Array:
    """CSR rows as an array, if that makes the products here quicker."""
    if not issparse(X) or not may_keep(X.shape[0] * X.shape[1]):
        return X
    pairs = np.mean(np.diff(X.indptr).astype(float) ** 2)
    return X if _SPARSE_COST * pairs < X.shape[1] ** 2 else X.toarray()


def thin_gram(X: Array) -> Floats:
    half = np.zeros((X.shape[1], X.shape[1]))
    for _, cells, products in _pairs(X.tocsr()):
        np.add.at(half.ravel(), cells.ravel(), products.ravel())
    return half + half.T


def thin_forms(X: Array, symmetric: Floats) -> Floats:
    """xᵀ · `symmetric` · x for each CSR row."""
    forms = np.zeros(X.shape[0])
    for rows, cells, products in _pairs(X):
        forms[rows] = 2 * np.einsum("pr,pr->r", symmetric.take(cells, mode="clip"), products)
    return forms


def _pairs(X: Array) -> Iterator[tuple[Ints, Ints, Floats]]:
    """Some rows, and the (pairs, rows) flat cells and values of half their outer products."""
    for rows, slots in RowSets(X.indices, X.indptr).by_size():
        size = slots.shape[1]
        first, second = np.nonzero(np.tri(size, dtype=bool))
        halved = second + size * (first == second)
        for part in slices(len(rows), batch_size(len(first), least=1)):
            own = np.ascontiguousarray(slots[part].T)
            columns, values = X.indices.take(own).astype(np.intp), X.data.take(own)
            products = values.take(first, axis=0)
            products *= np.vstack([values, values / 2]).take(halved, axis=0)
            cells = (columns * X.shape[1]).take(first, axis=0)
            cells += columns.take(second, axis=0)
            yield rows[part], cells, products
