"""The leading eigenpairs of many positive semidefinite matrices that are much alike."""

from bisect import bisect_left
from collections.abc import Callable

import numpy as np

from leaveout._types import EPS, Floats, Mask

# Rounding may turn an eigenvector by this much before it is corrected, and before it is given up.
_SLIGHT_TURN, _HOPELESS_TURN = 1e-10, 1e-3
_TOLERANCE = 1e-12


def lanczos_steps(matrix: Floats, count: int) -> int:
    """How many steps find `count` eigenpairs of matrices like this one; 0 if too many would."""
    options = range(count + 4, len(matrix) // 2, 3)

    def enough(steps: int) -> bool:
        return bool(_lanczos(matrix[None], count, steps)[2].all())

    if not options or not enough(options[-1]):
        return 0
    return options[bisect_left(options[:-1], True, key=enough)] + 1


@np.errstate(all="ignore")
def leading_eigenpairs(
    matrices: Floats, count: int, steps: int, times: Callable[[Floats], Floats]
) -> tuple[Floats, Floats]:
    """(sets, count) eigenvalues, largest first, and their (sets, count, size) vectors.

    `times` multiplies such vectors by the matrices, without the digits that forming those lost. A
    pair is NaN if rounding blurs it with its neighbour.
    """
    if steps:
        values, vectors, found = _lanczos(matrices, count, steps)
        if not found.all():
            values[~found], vectors[~found] = _all_pairs(matrices[~found], steps)
    else:
        values, vectors = _all_pairs(matrices, matrices.shape[1])
    gaps = abs(np.diff(values, append=0))[:, :count]
    turns = EPS * values[:, :1] / gaps
    kept, leading = values[:, :count], vectors[:, :count]
    if (turns > _SLIGHT_TURN).any():
        # First-order perturbation among the known vectors, and a power step for all the others.
        errors = times(leading) - kept[..., None] * leading
        overlaps = errors @ vectors.mT
        apart = (
            kept[..., None] - values[:, None] + np.where(np.eye(count, values.shape[1]), np.inf, 0)
        )
        leading = (
            leading + (errors - overlaps @ vectors) / kept[..., None] + overlaps / apart @ vectors
        )
        kept = kept + np.einsum("sii->si", overlaps[..., :count])
    return np.where(turns < _HOPELESS_TURN, kept, np.nan), leading


def _all_pairs(matrices: Floats, count: int) -> tuple[Floats, Floats]:
    values, vectors = np.linalg.eigh(np.nan_to_num(matrices, copy=False, posinf=0, neginf=0))
    return values[:, ::-1][:, :count].copy(), vectors.mT[:, ::-1][:, :count].copy()


@np.errstate(all="ignore")
def _lanczos(matrices: Floats, count: int, steps: int) -> tuple[Floats, Floats, Mask]:
    """All Ritz pairs, and whether the first `count` are proved to be the leading eigenpairs."""
    n_sets, size, _ = matrices.shape
    basis, small = np.empty((n_sets, steps, size)), np.zeros((n_sets, steps, steps))
    vector = matrices @ np.random.default_rng(0).normal(size=size)
    for step in range(steps):
        length = np.sqrt(np.vecdot(vector, vector))
        basis[:, step] = vector / length[:, None]
        known, vector = basis[:, : step + 1], np.matvec(matrices, basis[:, step])
        for _ in range(2):
            shares = np.matvec(known, vector)
            vector -= np.vecmat(shares, known)
            small[:, step, : step + 1] += shares
    values, mixes = _all_pairs(small, steps)
    least, length = values[:, count - 1], np.sqrt(np.vecdot(vector, vector))
    residuals = length[:, None] * abs(mixes[:, :count, -1])
    allowed = _TOLERANCE * abs(np.diff(values)[:, :count]) + EPS * values[:, :1]
    converged = (residuals <= allowed).all(axis=1)
    # An eigenvalue that was missed would show in what is left of the trace, and of the squares.
    flat = matrices.reshape(n_sets, -1)
    trace = np.einsum("sii->s", matrices) - values.sum(axis=1)
    squares = np.vecdot(flat, flat) * (1 + size * EPS) - np.vecdot(values, values)
    complete = (trace < least) | (squares < least**2)
    orthogonal = abs(np.matvec(basis[:, :-1], basis[:, -1])).max(axis=1) < _TOLERANCE
    return values, mixes @ basis, converged & complete & orthogonal
