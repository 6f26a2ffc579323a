"""The inverse Cholesky factor of a Hessian that rounding may have made indefinite."""

import numpy as np
from scipy.linalg.lapack import dtrtri

from leaveout._types import EPS, Floats


def inverse_root(hessian: Floats) -> tuple[Floats, float]:
    """The upper triangular R with R Rᵀ = H⁻¹, and the largest variance inflation factor.

    That factor is infinite where H needed a small ridge to be factorised.
    """
    if not len(hessian):
        return hessian, 1.0
    sizes = np.sqrt(np.maximum(hessian.diagonal(), np.finfo(float).tiny))
    scaled = hessian / sizes / sizes[:, None]
    try:
        lower, least = np.linalg.cholesky(scaled), 1.0
    except np.linalg.LinAlgError:
        ridge = 1e3 * EPS * len(scaled) * np.eye(len(scaled))
        lower, least = np.linalg.cholesky(scaled + ridge), np.inf
    root = dtrtri(lower.T, overwrite_c=True)[0]
    return root / sizes[:, None], float(np.einsum("ij,ij->i", root, root).max(initial=least))
