"""Solvers: Newton's method for one problem, and a quasi-Newton method for many at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leaveout._engines.glm.hessian import HessianBasis, InverseHessian
from leaveout._engines.glm.problem import Problem
from leaveout._engines.linear.influence import Influence
from leaveout._types import Array, Floats, Ints, Mask

# How near a converged fit's scores are to the truth.
TOLERANCE = 1e-8
# A Newton step that moves no score further than this leaves an error of about its square.
_LAST_STEP = 5e-5
_MOST_NEWTON_STEPS = 200
_MEMORY = 10
# Below this many multiplications a Hessian costs no more than the Python around it.
_CHEAP_HESSIAN = 2**22


@dataclass(frozen=True, eq=False)
class NewtonFit:
    """A solved problem, with the (…, rows) derivatives of the loss there.

    Attributes
    ----------
    doubts : set of str
        "separable" if only the damping keeps the coefficients finite, or else "not_converged".
    """

    problem: Problem
    coef: Floats
    scores: Floats
    slope: Floats
    curvature: Floats
    inverse: InverseHessian
    doubts: set[str]

    def influence(self, rows: Array) -> Influence:
        whitened = self.inverse.rows(rows, len(self.coef))
        return Influence(whitened, self.slope[:, rows].T, self.curvature[:, :, rows].T)


@np.errstate(over="ignore", invalid="ignore")
def fit(problem: Problem, basis: HessianBasis, start: Floats | None = None) -> NewtonFit:
    """Newton's method with a line search, and cheaper steps in between where Hessians are dear."""
    coef = problem.cold_start()
    if start is not None and problem.objective(start) < problem.objective(coef):
        coef = start
    for steps_left in reversed(range(_MOST_NEWTON_STEPS)):
        scores = problem.scores(coef)
        slope, curvature = problem.slope(scores), problem.curvature(scores)
        inverse = InverseHessian.at(problem, basis, curvature)
        basis = inverse.basis
        step = -inverse.solve((slope @ problem.features + problem.penalty * coef)[None])[0]
        move = problem.scores(step)
        size = np.abs(move).max()
        converged = bool(size < _LAST_STEP)
        if converged or not steps_left:
            break
        coef = coef + _step_length(problem, coef, scores, step, move) * step
        if basis.features.size * len(inverse.root) * len(coef) > _CHEAP_HESSIAN:
            coef = _polished(problem, inverse, coef, curvature)
    if converged:
        coef, scores = coef + step, scores + move
        slope = slope + np.einsum("abn,bn->an", curvature, move)
        inverse = replace(inverse, error=inverse.error + 2 * size)
    doubts = set() if converged else {"not_converged"}
    if problem.damping:
        # Would a Newton step without the damping move the scores visibly?
        pull = (problem.damping * problem.weight * scores) @ problem.features
        if np.abs(problem.scores(inverse.solve(pull[None])[0])).max() > 0.05:
            doubts = {"separable"}
    return NewtonFit(problem, coef, scores, slope, curvature, inverse, doubts)


def _step_length(
    problem: Problem, coef: Floats, scores: Floats, step: Floats, move: Floats
) -> float:
    def value(length: float) -> float:
        return problem.objective(coef + length * step, scores + length * move)

    # The curvature changes so little over a short step that it is sure to descend.
    safe = 0.5 / np.abs(move).max()
    if safe >= 1:
        return 1.0
    length, before, after = 1.0, value(0), value(1)
    if after < before:
        return 2.0 if value(2) < after else 1.0
    while length > safe and not after < before:
        length /= 4
        after = value(length)
    return length


def _polished(problem: Problem, inverse: InverseHessian, coef: Floats, before: Floats) -> Floats:
    """Go on with the last Hessian, rescaled, for about as long as a new one would take."""
    flattening = problem.curvature(problem.scores(coef)).trace().sum() / before.trace().sum()
    inverse = replace(inverse, root=inverse.root / np.sqrt(np.clip(flattening, 0.1, 10)))
    steps, gradients = 12 + min(len(inverse.root) // 8, 30), lambda _: problem.gradient
    found, converged = quasi_newton(gradients, inverse, coef[None], _LAST_STEP / 2, steps)
    return (
        found[0] if converged[0] or problem.objective(found[0]) < problem.objective(coef) else coef
    )


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def quasi_newton(
    gradients: Callable[[Ints], Callable[[Floats], Floats]],
    inverse: InverseHessian,
    start: Floats,
    tolerance: float,
    most_steps: int,
) -> tuple[Floats, Mask]:
    """Minimise several convex functions whose Hessians are near that of `inverse`, by L-BFGS.

    `gradients` gives the gradient of some of the functions, for (sets, scores, features) arrays.
    Returns the coefficients, and whether each last step was within `tolerance` in the norm of H.
    """
    found, converged = start.copy(), np.zeros(len(start), bool)
    active, coef, length = np.arange(len(start)), start, np.ones(len(start))
    history: list[tuple[Floats, Floats, Floats]] = []
    gradient = gradients(active)
    current = gradient(coef)
    for _ in range(most_steps):
        direction = _direction(current, history, inverse)
        descent = -dot(direction, current)
        done = np.abs(descent) <= tolerance**2
        if done.any():
            found[active[done]], converged[active[done]] = (coef + direction)[done], True
            going: list[Any] = [active, coef, length, current, direction, descent]
            active, coef, length, current, direction, descent = (part[~done] for part in going)
            history = [(a[~done], b[~done], c[~done]) for a, b, c in history]
            if not len(active):
                break
            gradient = gradients(active)
        step = length[:, None, None] * direction
        trial = gradient(coef + step)
        ascent = dot(trial, direction)
        overshot = ~(ascent <= 0.7 * descent)
        step[overshot], trial[overshot] = 0, current[overshot]
        change = trial - current
        bend = dot(step, change)
        history = [*history[1 - _MEMORY :], (step, change, np.where(bend > 0, 1 / bend, 0.0))]
        coef, current = coef + step, trial
        length = np.where(overshot, length * np.fmax(descent / (descent + ascent), 0.1), 1.0)
    found[active] = coef
    return found, converged


def _direction(
    gradient: Floats, history: list[tuple[Floats, Floats, Floats]], inverse: InverseHessian
) -> Floats:
    vector, shares = -gradient, []
    for step, change, weight in reversed(history):
        shares.append(weight * dot(step, vector))
        vector -= shares[-1][:, None, None] * change
    vector = inverse.solve(vector)
    for (step, change, weight), share in zip(history, reversed(shares), strict=True):
        vector += (share - weight * dot(change, vector))[:, None, None] * step
    return vector


def dot(first: Floats, second: Floats) -> Floats:
    """The inner product for each set."""
    return np.einsum("skp,skp->s", first, second)
