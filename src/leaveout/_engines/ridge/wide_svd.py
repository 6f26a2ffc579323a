"""The spectrum of wide rows whose kernel has lost too many digits, from the rows themselves."""

import numpy as np
from numpy.linalg import norm
from scipy.linalg.lapack import dgejsv

from leaveout._engines.dual import Spectrum
from leaveout._engines.ridge.base import RidgeSpec
from leaveout._types import EPS, Floats

# Of the kernel matrix. Past this, Jacobi's SVD replaces the usual one.
_MOST_CONDITION = 1e12
_MOST_JACOBI_ERROR = 1e-9


def is_doubtful(spectrum: Spectrum, alpha: float, cut: float, hidden: float, most: float) -> bool:
    """Whether it is past `most`, near the cut, or has nulls in which `hidden` may matter."""
    hides = spectrum.null.any() and alpha * most < hidden
    return hides or spectrum.condition * cut**2 > 0.1 or spectrum.condition > most


def by_svd(
    given: Floats, weight: Floats, spec: RidgeSpec, alpha: float
) -> tuple[Spectrum, Floats] | None:
    """The spectrum for `alpha` and above, and its (columns, vectors) slopes; None if doubtful."""
    roots = np.sqrt(weight)
    basis = _contrasts(weight, norm(given, axis=1)) if spec.intercept else np.eye(len(given))
    rows = (basis.T * roots) @ given
    # Large columns go first, or their rounding would swamp the rest.
    order = np.argsort(-(norms := norm(rows, axis=0)), kind="stable")
    orthogonal, triangle = np.linalg.qr(rows[:, order].T)
    left, values, turn = np.linalg.svd(triangle.T)
    right, size = (orthogonal @ turn.T)[np.argsort(order)], values[0] ** 2
    noise = (8 * EPS) ** 2 * len(values) * size
    spectrum = Spectrum.from_eigenvalues(basis @ left, values**2, noise, alpha, size)
    # Among columns or rows of very different size, a tiny singular value may be real.
    lengths = norm(rows, axis=1)
    spread = _spread(norms) * max(_spread(roots), _spread(lengths[lengths**2 > noise]))
    if is_doubtful(spectrum, alpha, spec.cut, size * (spread > 1e6), _MOST_CONDITION):
        if spec.cut or not (found := _by_jacobi(given, basis, roots, alpha)):
            return None
        left, values, right = found
        spectrum = Spectrum.from_eigenvalues(basis @ left, values**2, 0, alpha, size)
    return spectrum, right * values * ~spectrum.null


def _contrasts(weight: Floats, sizes: Floats) -> Floats:
    """Helmert's (rows, rows - 1) basis of the weighted rows that have a mean of 0.

    Each row is set against the smaller ones, so that a huge row does not swamp their digits.
    """
    order = np.argsort(sizes, kind="stable")
    roots, mass = np.sqrt(weight[order]), weight[order].cumsum()
    basis = -np.triu(np.outer(roots, roots[1:] / mass[:-1])) + np.eye(len(roots), k=-1)[:, :-1]
    return (basis * np.sqrt(mass[:-1] / mass[1:]))[np.argsort(order)]


@np.errstate(all="ignore")
def _by_jacobi(
    rows: Floats, basis: Floats, roots: Floats, alpha: float
) -> tuple[Floats, Floats, Floats] | None:
    """The SVD of the weighted rows in `basis`, by a method that keeps tiny singular values.

    It does so for most rows and columns of very different size, but not all. So it runs twice, with
    the last digits changed, and is None unless both runs give the same held-out errors and slopes.
    """
    rng, answers = np.random.default_rng(0), []
    probe = basis.T @ (rng.normal(size=len(rows)) * roots)
    for nudge in (4 * EPS * rng.normal(size=rows.shape), 0):
        nudged = (basis.T * roots) @ (rows + rows * nudge)
        values, right, left, work, _, failed = dgejsv(nudged.T, joba=2)
        values *= np.nan if failed else work[0] / work[1]
        vectors, gains = basis @ left, 1 / (values**2 + alpha)
        amounts = gains * (probe @ left)
        answers.append(
            (vectors @ amounts / (vectors**2 @ gains) / roots, right @ (amounts * values))
        )
    (errors, slopes), (again, other) = answers
    agree = (abs(errors - again) < _MOST_JACOBI_ERROR * (1 + abs(again))).all()
    agree &= norm(slopes - other) < _MOST_JACOBI_ERROR * norm(other)
    return (left, values, right) if agree else None


def _spread(sizes: Floats) -> float:
    return float(sizes.max(initial=0) / sizes[sizes > 0].min(initial=np.inf))
