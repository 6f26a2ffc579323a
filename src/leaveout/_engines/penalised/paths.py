"""Many quadratic problems with elastic-net penalties, each solved exactly."""

import numpy as np

from leaveout._engines.lasso.active_set import compiled, solve
from leaveout._types import Floats

# A correlation may pass its bound by this share of the largest.
_SLACK = 1e-13


@compiled
def solve_paths(
    grams: Floats, targets: Floats, bounds: Floats, ridges: Floats, coef: Floats, positive: bool
) -> None:
    """Minimise ½ θᵀ (G + ridge) θ - cᵀ θ + Σ bound × |θ| along a path of penalties.

    `bounds` and `coef` are (problems, steps, columns), and `ridges` is (problems, steps). A path
    starts from its first `coef`, and is NaN from where it cannot be solved. `grams` is spoilt.
    """
    width = targets.shape[1]
    slack, diagonal = np.empty(width), np.empty(width)
    for problem in range(len(grams)):
        gram, target, size, solved = grams[problem], targets[problem], 0.0, True
        for k in range(width):
            diagonal[k] = gram[k, k]
            if diagonal[k] > 0:
                size = max(size, abs(target[k]) / np.sqrt(diagonal[k]))
        for step in range(coef.shape[1]):
            for k in range(width):
                gram[k, k] = diagonal[k] + ridges[problem, step]
                slack[k] = _SLACK * size * np.sqrt(gram[k, k])
                coef[problem, step, k] = coef[problem, max(step - 1, 0), k]
            own = coef[problem, step]
            solved = solved and solve(gram, target, bounds[problem, step], slack, own, positive)
            if not solved:
                own[0] = np.nan
