"""Solvers: Newton's method for one problem, and a quasi-Newton method for many at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leaveout._engines.glm.hessian import Basis, Inverse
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
class Fit:
    """A solved problem, with the (…, rows) derivatives of the loss there.

    Attributes
    ----------
    separated : bool
        Whether only the damping keeps the coefficients finite.
    """

    problem: Problem
    coef: Floats
    scores: Floats
    slope: Floats
    curvature: Floats
    inverse: Inverse
    converged: bool
    separated: bool

    def influence(self, rows: Array) -> Influence:
        whitened = self.inverse.rows(rows, len(self.coef))
        return Influence(whitened, self.slope[:, rows].T, self.curvature[:, :, rows].T)


def fit(problem: Problem, basis: Basis, start: Floats | None = None) -> Fit:
    """Newton's method with a line search, and cheaper steps in between where Hessians are dear."""
    with np.errstate(over="ignore", invalid="ignore"):
        coef = problem.cold_start()
        if start is not None and _value(problem, start) < _value(problem, coef):
            coef = start
        for steps_left in reversed(range(_MOST_NEWTON_STEPS)):
            scores = problem.scores(coef)
            slope, curvature = problem.slope(scores), problem.curvature(scores)
            inverse = Inverse.at(problem, basis, curvature)
            basis = inverse.basis
            step = -inverse.solve((slope @ problem.features + problem.penalty * coef)[None])[0]
            move = problem.scores(step)
            size = np.abs(move).max()
            converged = bool(size < _LAST_STEP)
            if converged or not steps_left:
                break
            length = _step_length(problem, coef, scores, step, move)
            coef = coef + length * step
            if problem.features.size * len(inverse.root) * len(coef) > _CHEAP_HESSIAN:
                flattening = (
                    problem.curvature(scores + length * move).sum(axis=2).trace()
                    / curvature.sum(axis=2).trace()
                )
                coef = _polished(problem, inverse.scaled(1 / np.clip(flattening, 0.1, 10)), coef)
    if converged:
        coef, scores = coef + step, scores + move
        slope = slope + np.einsum("abn,bn->an", curvature, move)
        inverse = replace(inverse, error=inverse.error + 2 * size)
    separated = bool(problem.damping) and _held_by_damping(problem, inverse, scores)
    return Fit(problem, coef, scores, slope, curvature, inverse, converged, separated)


def _value(problem: Problem, coef: Floats) -> float:
    return problem.objective(coef, problem.scores(coef))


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


def _polished(problem: Problem, inverse: Inverse, coef: Floats) -> Floats:
    """Go on with the same Hessian for about as long as a new one would take."""
    found, converged = quasi_newton(
        lambda coefs, _: problem.gradient(coefs[0])[None],
        inverse,
        coef[None],
        _LAST_STEP / 2,
        12 + min(len(inverse.root) // 8, 30),
    )
    return found[0] if converged[0] or _value(problem, found[0]) < _value(problem, coef) else coef


def _held_by_damping(problem: Problem, inverse: Inverse, scores: Floats) -> bool:
    """Whether a Newton step without the damping would move the scores visibly."""
    pull = (problem.damping * problem.weight * scores) @ problem.features
    return bool(np.abs(problem.scores(inverse.solve(pull[None])[0])).max() > 0.05)


def quasi_newton(
    gradient: Callable[[Floats, Ints], Floats],
    inverse: Inverse,
    start: Floats,
    tolerance: float,
    most_steps: int,
) -> tuple[Floats, Mask]:
    """Minimise several convex functions whose Hessians are near that of `inverse`, by L-BFGS.

    `gradient` takes (sets, scores, features) coefficients and says which functions they belong to.
    Returns the coefficients, and whether each last step was within `tolerance` in the norm of H.
    """
    found, converged = start.copy(), np.zeros(len(start), bool)
    active, coef, length = np.arange(len(start)), start, np.ones(len(start))
    history: list[tuple[Floats, Floats, Floats]] = []
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        current = gradient(coef, active)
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
            step = length[:, None, None] * direction
            trial = gradient(coef + step, active)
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
    gradient: Floats, history: list[tuple[Floats, Floats, Floats]], inverse: Inverse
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
