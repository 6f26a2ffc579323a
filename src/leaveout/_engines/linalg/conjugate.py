"""Many systems at once, each a slight change of one whose inverse is known, less a few rows."""

from collections.abc import Callable

import numpy as np

from leaveout._engines.linalg.small_systems import guarded_inverse
from leaveout._types import Floats, Ints

Operator = Callable[[Floats], Floats]


def inverse_without(inverse: Operator, borders: Floats, rows: Ints) -> Operator:
    """The inverse of a matrix less each of (sets, size) `rows`, for (sets, k, rows) vectors.

    `borders` are those rows of the whole `inverse`. A set that leaves it singular gives NaN.
    """
    at = rows[:, None]
    corners = np.take_along_axis(borders, at, axis=2)
    units = np.sqrt(corners.diagonal(axis1=1, axis2=2))[:, None]
    idle = units == 0
    units = np.where(idle, 1, units) * np.where(idle, 1, units).mT
    solved, margin = guarded_inverse(corners / units + idle * np.eye(rows.shape[1]))
    solved[margin == 0] = np.nan
    borders = (solved / units) @ borders

    def apply(vectors: Floats) -> Floats:
        result = inverse(vectors)
        return result - np.take_along_axis(result, at, axis=2) @ borders

    return apply


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def conjugate_gradients(
    times: Callable[[Floats], tuple[Floats, Floats]],
    precondition: Operator,
    right: Floats,
    enough: Floats,
    most_steps: int,
) -> Floats:
    """B A⁻¹ `right` along the last axis, where `times(v)` gives Av and Bv (v, for the solution).

    A system is solved once the energy of its residual is at most `enough`. It gives NaN if that
    takes over `most_steps`, or if it meets a direction that is not positive.
    """
    residual, direction = right, precondition(right)
    energy, total = np.vecdot(residual, direction), np.zeros(())
    active, failed = ~(abs(energy) <= enough), np.zeros(energy.shape, bool)
    for _ in range(most_steps):
        image, effect = times(direction)
        curvature = np.vecdot(direction, image)
        failed |= active & ~((energy > 0) & (curvature > 0))
        active &= ~failed
        length = np.where(active, energy / curvature, 0)[..., None]
        total, residual = total + length * effect, residual - length * image
        step = precondition(residual)
        energy, previous = np.vecdot(residual, step), energy
        active &= ~(abs(energy) <= enough)
        if not active.any():
            break
        direction = step + np.where(active, energy / previous, 0)[..., None] * direction
    return np.where((failed | active)[..., None], np.nan, total)
