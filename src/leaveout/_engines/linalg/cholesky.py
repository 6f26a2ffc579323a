"""Inverse Cholesky factors: the upper triangular W with WᵀAW = I, so that W Wᵀ = A⁻¹."""

import numpy as np
from scipy.linalg import blas, lapack

from leaveout._types import EPS, Floats

# At these sizes of the halves, products invert a triangle up to twice as fast as LAPACK does.
_HALVED = range(48, 512)


def inverse_factor(
    matrix: Floats, norm: float, most_condition: float = np.inf
) -> tuple[Floats, float] | None:
    """W, written over `matrix`, and `norm` times the norm of the inverse: the condition.

    It is None if the matrix is not positive definite, or past `most_condition`. Its diagonal and
    lower triangle are then as they were.
    """
    diagonal = matrix.diagonal().copy()
    lower, failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True, clean=False)
    condition = np.inf if failed else 1 / max(lapack.dpocon(lower, norm, "L")[0], EPS)
    if failed or condition > most_condition:
        np.fill_diagonal(matrix, diagonal)
        return None
    return _inverted(lower).T, condition


def _inverted(lower: Floats) -> Floats:
    """The inverse of a lower triangle, written over it if it lies together by column."""
    half = len(lower) // 2
    if half not in _HALVED:
        inverse = lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]
        for start in range(0, len(inverse), 64):
            part = inverse[: start + 64, start : start + 64]
            part[:] = np.tril(part, -start)
        return inverse
    lower[:half, :half] = first = _inverted(lower[:half, :half])
    lower[half:, half:] = second = _inverted(lower[half:, half:])
    corner = blas.dtrmm(-1.0, first, lower[half:, :half], side=1, lower=True)
    lower[half:, :half] = blas.dtrmm(1.0, second, corner, lower=True, overwrite_b=True)
    lower[:half, half:] = 0
    return lower


def scaled_inverse_factor(
    matrix: Floats, most_condition: float = np.inf, ridge: float = 0.0
) -> tuple[Floats, float] | None:
    """`inverse_factor` of a copy, with the condition and a `ridge` taken at a unit diagonal."""
    units = np.sqrt(np.maximum(matrix.diagonal(), np.finfo(float).tiny))
    scaled = np.divide(matrix, units, order="C")
    scaled /= units[:, None]
    np.fill_diagonal(scaled, scaled.diagonal() + ridge)
    found = inverse_factor(scaled, 1.0, most_condition)
    return found and (np.divide(found[0], units[:, None], out=found[0]), found[1])


def inverse_root(hessian: Floats) -> tuple[Floats, float]:
    """W for a Hessian that rounding may have made indefinite, and the largest variance inflation.

    That is infinite where the Hessian needed a small ridge to be factorised.
    """
    if not len(hessian):
        return hessian, 1.0
    if found := scaled_inverse_factor(hessian):
        inflation = np.einsum("ij,ij->i", found[0], found[0]) * hessian.diagonal()
        return found[0], float(inflation.max(initial=1.0))
    if found := scaled_inverse_factor(hessian, ridge=1e3 * EPS * len(hessian)):
        return found[0], np.inf
    raise np.linalg.LinAlgError("The Hessian is not positive definite.")
