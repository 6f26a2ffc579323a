"""The converged models of any folds."""

from dataclasses import dataclass

import numpy as np

from leaveout._engines.glm.estimates import FirstStep
from leaveout._engines.glm.folds import Folds
from leaveout._engines.glm.newton import TOLERANCE, Fit, quasi_newton
from leaveout._engines.linear.influence import HIGHEST_LEVERAGE
from leaveout._types import Floats, Ints

# No step can be told from rounding error below this length in the Hessian's norm.
_SHORTEST_STEP = 1e-10
# A fold may have become separable if some score moves this far.
_SUSPECT_MOVE = 5.0


@dataclass(frozen=True, eq=False)
class Solved:
    """(sets, scores, features) coefficients, NaN for folds of another model, and note codes."""

    coef: Floats
    doubts: set[str]


def converge(fit: Fit, first: FirstStep, folds: Folds) -> Solved:
    """Solve the folds together with the Hessian on all rows, and one by one where that fails."""
    problem, count = fit.problem, len(folds.sets)
    coef = np.repeat(fit.coef[None], count, axis=0)
    settled = folds.other_model | (folds.sets.sizes == 0)
    near = ~settled & (folds.penalty_factor.min(axis=1) > 1 - HIGHEST_LEVERAGE)
    leverage = np.bincount(folds.sets.owners, first.leverage[folds.sets.rows], count)
    for index in np.flatnonzero(near & (leverage >= HIGHEST_LEVERAGE)):
        near[index] = _joint_leverage(fit, folds.sets[index]) < HIGHEST_LEVERAGE

    which = np.flatnonzero(near)
    if len(which):
        deviation = first.deviation[problem.weight > 0].max()
        coef[which], settled[which] = quasi_newton(
            lambda coefs, active: folds[which[active]].gradient(coefs),
            fit.inverse,
            coef[which],
            max(TOLERANCE / max(deviation, 1.0), _SHORTEST_STEP),
            30 + min(len(fit.inverse.root) // 2, 100),
        )
    if problem.damping and not fit.separated:
        moves = (coef[which] - fit.coef) @ problem.features.T
        settled[which] &= np.abs(moves).max(axis=(1, 2), initial=0) < _SUSPECT_MOVE

    doubts = set()
    for index in np.flatnonzero(~settled):
        coef[index], own = folds.refit(int(index), coef[index] if near[index] else None)
        doubts |= doubts_about(own)
        if problem.damping and len(own.inverse.root) < len(fit.inverse.root):
            doubts.add("undetermined")
    coef[folds.other_model] = np.nan
    return Solved(coef, doubts)


def doubts_about(fit: Fit) -> set[str]:
    """The codes of the notes that a fit calls for."""
    if fit.separated:
        return {"separable"}
    return set() if fit.converged else {"not_converged"}


def _joint_leverage(fit: Fit, rows: Ints) -> float:
    """The largest share of the Hessian, in any direction, that these rows make up."""
    influence = fit.influence(rows)
    values, vectors = np.linalg.eigh(influence.curvature)
    roots = (vectors * np.sqrt(np.maximum(values, 0))[:, None]).mT @ influence.whitened
    roots = roots.reshape(-1, roots.shape[2])
    gram = roots @ roots.T if len(roots) < roots.shape[1] else roots.T @ roots
    return float(np.linalg.eigvalsh(gram)[-1])
