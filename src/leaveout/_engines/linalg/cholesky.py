"""Inverse Cholesky factors: the upper triangular W with WᵀAW = I, so that W Wᵀ = A⁻¹."""

import numpy as np
from scipy.linalg import lapack

from leaveout._types import EPS, Floats


def inverse_factor(
    matrix: Floats, norm: float, most_condition: float = np.inf
) -> tuple[Floats, float] | None:
    """W, written over `matrix`, and `norm` times the norm of the inverse: the condition.

    It is None if the matrix is not positive definite, or past `most_condition`. Its diagonal and
    upper triangle are then as they were.
    """
    diagonal = matrix.diagonal().copy()
    upper, failed = lapack.dpotrf(matrix.T, overwrite_a=True, clean=False)
    condition = np.inf if failed else 1 / max(lapack.dpocon(upper, norm)[0], EPS)
    if failed or condition > most_condition:
        np.fill_diagonal(matrix, diagonal)
        return None
    inverse = lapack.dtrtri(upper, overwrite_c=True)[0]
    for column in range(len(inverse)):
        inverse[column + 1 :, column] = 0
    return inverse, condition


def scaled_inverse_factor(
    matrix: Floats, most_condition: float = np.inf, ridge: float = 0.0
) -> tuple[Floats, float] | None:
    """`inverse_factor` of a copy, with the condition and a `ridge` taken at a unit diagonal."""
    units = np.sqrt(np.maximum(matrix.diagonal(), np.finfo(float).tiny))
    scaled = matrix / units / units[:, None]
    np.fill_diagonal(scaled, scaled.diagonal() + ridge)
    found = inverse_factor(scaled, 1.0, most_condition)
    return found and (found[0] / units[:, None], found[1])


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
