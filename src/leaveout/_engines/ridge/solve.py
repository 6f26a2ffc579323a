"""The stable solver, for designs that are badly scaled, collinear, or both."""

from dataclasses import dataclass

import numpy as np
from numpy.linalg import norm
from scipy.linalg import block_diag, qr, solve_triangular

from leaveout._engines.linear.frame import Frame
from leaveout._steps.columns import Affine
from leaveout._types import EPS, Floats


@dataclass(frozen=True, eq=False)
class Factor:
    """Coordinates in which the penalised problem is the identity.

    Attributes
    ----------
    whiten : (parameters, rank)
        It spans the directions that the data see; the minimum-norm solution lies there.
    solution : (rank, targets)
    condition : float
        Rounding errors in whitened rows are about eps times this.
    truncated : bool
        Whether the singular value cut dropped a direction that the data do see.
    """

    whiten: Floats
    solution: Floats
    condition: float
    truncated: bool


def factor(frame: Frame, root: Floats, fit: Affine, alpha: float, cut: float) -> Factor:
    """Ridge under the steps `fit`, in the limit if alpha is 0.

    `root` may be any matrix with the Gram matrix of the weighted augmented rows. Singular values
    below `cut` times the largest are dropped, as LinearRegression drops them.
    """
    if not root[:, 0].any():
        raise ValueError("A fold leaves no row with a sample_weight above zero.")
    features, targets = frame.features(root, fit), root[:, frame.n_inputs :]
    intercept, scale = frame.intercept, fit.scale
    # What was subtracted from each column sets how much of it is rounding noise.
    offsets = norm(root[:, 0]) * abs(frame.pivot)
    columns = centred = features[:, int(intercept) :]
    if intercept:
        unit = features[:, 0] / norm(features[:, 0])
        centred = columns - np.outer(unit, unit @ columns)
    noise = 8 * EPS * np.sqrt(min(columns.shape) + 16) * (4 * norm(columns, axis=0) + offsets)
    seen = _seen_directions(centred, scale, np.where(noise > 0, noise, 1))
    truncated = False
    if cut and seen.shape[1]:
        _, values, vectors = np.linalg.svd(centred / scale, full_matrices=False)
        kept = int((values > cut * values[0]).sum())
        if truncated := kept < seen.shape[1]:
            seen = vectors[:kept].T / scale[:, None]
    span = block_diag(1.0, seen) if intercept else seen
    if not span.shape[1]:
        return Factor(span, np.zeros((0, targets.shape[1])), 1.0, False)
    penalty = np.sqrt(alpha) * scale[:, None] * span[int(intercept) :]
    zeros = np.zeros((len(scale), targets.shape[1]))
    system = np.block([[features @ span, targets], [penalty, zeros]])
    rank = span.shape[1]
    triangle = triangle_of(system, norm(system[:, :rank], axis=1))[:rank]
    inverse = solve_triangular(triangle[:, :rank], np.eye(rank), check_finite=False)
    condition = float(norm(norm(triangle[:, :rank], axis=0)[:, None] * inverse, axis=1).max())
    return Factor(span @ inverse, triangle[:, rank:], condition, truncated)


def triangle_of(rows: Floats, sizes: Floats) -> Floats:
    """The R of a QR factorisation. Large rows go first, or their rounding would swamp the rest."""
    return np.asarray(np.linalg.qr(rows[np.argsort(-sizes, kind="stable")], mode="r"))


def shortened(rows: Floats, most: int) -> Floats:
    """Weighted augmented `rows`, or if they are over `most` times their width, their triangle."""
    return triangle_of(rows, abs(rows[:, 0])) if len(rows) > most * rows.shape[1] else rows


def _seen_directions(centred: Floats, scale: Floats, noise: Floats) -> Floats:
    """(columns, rank) slopes that span the minimum-norm solutions.

    The rank is decided with each column in units of its own rounding noise, so a column's scale
    does not matter. Direction j has the same effect on the data as the j-th independent column.
    """
    width = centred.shape[1]
    triangle, order = qr(centred / noise, mode="r", pivoting=True, check_finite=False)
    rank = int((abs(triangle.diagonal()) > 1).sum())
    if rank in (0, width):
        return np.eye(width, rank)
    inverse = solve_triangular(triangle[:rank, :rank], np.eye(rank), check_finite=False)
    mixing = inverse @ triangle[:rank, rank:]
    # Noise in a coefficient that should be 0 would tie together columns of very different scale.
    mixing[abs(mixing) < norm(inverse, axis=1)[:, None]] = 0
    effects = np.empty((width, rank))
    effects[order] = np.vstack([np.eye(rank), mixing.T])
    effects *= (noise / scale)[:, None]
    effects /= norm(effects, axis=0)
    heavy_first = np.argsort(-norm(effects, axis=1), kind="stable")
    orthogonal, triangle, _ = qr(effects[heavy_first], mode="economic", pivoting=True)
    directions = np.empty((width, rank))
    directions[heavy_first] = solve_triangular(triangle, orthogonal.T, check_finite=False).T
    return directions / scale[:, None]
