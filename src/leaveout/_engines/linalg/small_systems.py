"""Inverses and products of many small matrices at once."""

import numpy as np

from leaveout._data.arrays import beside, by_column, namespace
from leaveout._types import Array, Floats


def stack_times(stack: Array, matrix: Floats) -> Array:
    """A stack of row vectors times a host matrix, as one product: several times as fast as `@`."""
    xp, (sets, size, width) = namespace(stack), stack.shape
    if xp is np and size == 1 and by_column(stack[:, 0]):
        return (matrix.T @ stack[:, 0].T).T[:, None]
    product = xp.reshape(stack, (sets * size, width)) @ beside(matrix, stack)
    return xp.reshape(product, (sets, size, matrix.shape[1]))


def guarded_inverse(matrices: Floats) -> tuple[Floats, Floats]:
    """The inverses of (sets, size, size) matrices with entries of order 1, and their margins.

    A margin is one over the largest diagonal entry of the inverse: about the least eigenvalue.
    Where a matrix is singular, it is 0, and so is the inverse.
    """
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        inverses = _inverse(matrices)
        diagonal = abs(inverses.diagonal(axis1=1, axis2=2))
        usable = ((diagonal > 0) & (diagonal < 1e14)).all(axis=1)
    inverses[~usable] = 0
    return inverses, np.where(usable, 1 / diagonal.max(axis=1, initial=1), 0)


def _inverse(matrices: Floats) -> Floats:
    size = matrices.shape[1]
    if size == 1:
        return 1 / matrices
    if size == 2:
        (a, b), (c, d) = matrices.transpose(1, 2, 0)
        return (np.array([[d, -b], [-c, a]]) / (a * d - b * c)).transpose(2, 0, 1)
    try:
        return np.asarray(np.linalg.inv(matrices), float)
    except np.linalg.LinAlgError:
        # One singular matrix fails the whole stack.
        singular = np.linalg.slogdet(matrices)[0] == 0
        inverses = np.linalg.inv(np.where(singular[:, None, None], np.eye(size), matrices))
        inverses[singular] = np.nan
        return inverses
