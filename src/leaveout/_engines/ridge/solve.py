"""One ridge problem, from any `root`: a matrix with the Gram matrix of its weighted rows."""

from dataclasses import dataclass

import numpy as np
from numpy.linalg import norm
from scipy.linalg import block_diag, qr, solve_triangular

from leaveout._engines.linalg.cholesky import scaled_inverse_factor
from leaveout._engines.linear.frame import Frame
from leaveout._steps.columns import Affine
from leaveout._types import EPS, Floats

# Past this a quick solver has lost too many digits, and a slower one takes over.
_MOST_CONDITION = 1e6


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
    """

    whiten: Floats
    solution: Floats
    condition: float


def refit(
    frame: Frame, root: Floats, fit: Affine, alpha: float, cut: float, like_truncated: bool
) -> tuple[Floats, bool]:
    """The (targets, parameters) solution under the steps `fit`, by the quickest safe solver.

    Singular values below `cut` times the largest are dropped, as LinearRegression drops them. The
    second result says whether that dropped a direction that the data do see. If it did so in
    a `like_truncated` problem, no time is lost on a solver that cannot.
    """
    features, centred, noise = _centred(frame, root, fit)
    real, targets = norm(centred, axis=0) > noise, root[:, frame.n_inputs :]
    columns, unit = centred[:, real] / fit.scale[real], root[:, :1] / norm(root[:, 0])
    # Columns that a scaler has centred leave the mean of y alone, as an intercept does.
    unit *= frame.intercept or (abs(unit.T @ centred) <= noise).all()
    right, truncated = targets - unit @ (unit.T @ targets), False
    found = None if real.any() else right[:0]
    if found is None and not like_truncated:
        found = _by_cholesky(columns, unit, right, alpha, cut)
    if found is None and cut:
        found, _, rank, values = np.linalg.lstsq(columns, right, rcond=cut)
        # A column may be so small that it is lost in the rounding of the others.
        floor = norm((noise / fit.scale)[real])
        small = rank < min(len(root) - 1, real.sum()) and norm(columns, axis=0).min() < floor
        truncated = bool(small or (values[rank:] > floor).any())
        found = found if truncated or values[0] < _MOST_CONDITION * values[rank - 1] else None
    if found is None:
        stable = factor(frame, root, fit, alpha)
        return (stable.whiten @ stable.solution).T, False
    slopes = np.zeros((len(real), targets.shape[1]))
    slopes[real] = found / fit.scale[real, None]
    if frame.intercept:
        level = unit.T @ (targets - features[:, 1:] @ slopes) / norm(root[:, 0])
        slopes = np.vstack([level, slopes])
    return slopes.T, truncated


def _by_cholesky(
    columns: Floats, unit: Floats, targets: Floats, alpha: float, cut: float
) -> Floats | None:
    """Slopes from the Gram matrix or the kernel, refined once. All is orthogonal to `unit`."""
    wide = columns.shape[1] >= len(columns)
    system = columns @ columns.T if wide else columns.T @ columns
    size = system.trace()
    if wide:
        system += size / len(system) * unit * unit.T
    system[np.diag_indices_from(system)] += alpha
    found = scaled_inverse_factor(system, _MOST_CONDITION)
    if found is None or cut**2 * size * norm(whiten := found[0]) ** 2 > 1:
        return None
    solution, slopes = np.zeros((len(system), 1)), np.zeros((columns.shape[1], 1))
    for _ in range(2):
        rest = targets - columns @ slopes
        step = whiten @ (whiten.T @ ((rest if wide else columns.T @ rest) - alpha * solution))
        solution, slopes = solution + step, slopes + (columns.T @ step if wide else step)
    return slopes


def _centred(frame: Frame, root: Floats, fit: Affine) -> tuple[Floats, Floats, Floats]:
    """The features, their columns less what the intercept explains, and the rounding in each."""
    if not root[:, 0].any():
        raise ValueError("A fold leaves no row with a sample_weight above zero.")
    features = frame.features(root, fit)
    # What was subtracted from each column sets how much of it is rounding noise.
    offsets = norm(root[:, 0]) * abs(frame.pivot)
    columns = centred = features[:, int(frame.intercept) :]
    if frame.intercept:
        unit = features[:, 0] / norm(features[:, 0])
        centred = columns - np.outer(unit, unit @ columns)
    noise = 8 * EPS * np.sqrt(min(columns.shape) + 16) * (4 * norm(columns, axis=0) + offsets)
    return features, centred, np.where(noise > 0, noise, 1)


def factor(frame: Frame, root: Floats, fit: Affine, alpha: float) -> Factor:
    """Stable for columns that are badly scaled, collinear, or both. An alpha of 0 is the limit."""
    features, centred, noise = _centred(frame, root, fit)
    intercept, scale, targets = frame.intercept, fit.scale, root[:, frame.n_inputs :]
    seen = _seen_directions(centred, scale, noise)
    span = block_diag(1.0, seen) if intercept else seen
    if not span.shape[1]:
        return Factor(span, np.zeros((0, targets.shape[1])), 1.0)
    penalty = np.sqrt(alpha) * scale[:, None] * span[int(intercept) :]
    zeros = np.zeros((len(scale), targets.shape[1]))
    system = np.block([[features @ span, targets], [penalty, zeros]])
    rank = span.shape[1]
    triangle = triangle_of(system, norm(system[:, :rank], axis=1))[:rank]
    inverse = solve_triangular(triangle[:, :rank], np.eye(rank), check_finite=False)
    condition = float(norm(norm(triangle[:, :rank], axis=0)[:, None] * inverse, axis=1).max())
    return Factor(span @ inverse, triangle[:, rank:], condition)


def unseen_directions(frame: Frame, ones: Floats, whiten: Floats, scale: Floats) -> Floats:
    """The (parameters, k) directions that `whiten` lacks, orthonormal once standardised.

    `ones` has the products of the intercept's column with the features.
    """
    first = int(frame.intercept)
    seen = np.linalg.qr(scale[:, None] * whiten[first:, first:], mode="complete")[0]
    slopes = seen[:, whiten.shape[1] - first :] / scale[:, None]
    return np.vstack([-ones[1:] @ slopes / ones[0], slopes]) if first else slopes


def shortest(frame: Frame, unseen: Floats, scale: Floats) -> Floats:
    """The (sets, k, parameters) map to the amounts of `unseen` to take off a solution.

    No row sees those directions, so each set's (1, columns) `scale` decides which slopes are least.
    """
    weighted = unseen.T * np.pad(scale**2, [(0, 0), (0, 0), (int(frame.intercept), 0)])
    return np.asarray(np.linalg.solve(weighted @ unseen, weighted))


def cut_margin(frame: Frame, system: Floats, whiten: Floats, scale: Floats, cut: float) -> float:
    """A fold that keeps this share of each direction of `system` has nothing under the cut."""
    if frame.intercept:
        system = system[1:, 1:] - np.outer(system[0, 1:], system[0, 1:]) / system[0, 0]
    system, inverse = (
        system / scale / scale[:, None],
        scale[:, None] * whiten[int(frame.intercept) :],
    )
    if (rough := cut**2 * system.trace() * norm(inverse) ** 2) < 1e-6:
        return float(rough)
    return float(cut**2 * np.linalg.eigvalsh(system)[-1] * norm(inverse, 2) ** 2)


def triangle_of(rows: Floats, sizes: Floats) -> Floats:
    """The R of a QR factorisation. Large rows go first, or their rounding would swamp the rest."""
    return np.asarray(np.linalg.qr(rows[np.argsort(-sizes, kind="stable")], mode="r"))


def shortened(rows: Floats, most: float) -> Floats:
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
