"""Leave-one-out of a small two-class logistic model, for one labelling of its rows after another.

At this size the engine's time goes into Python. Here all folds take plain steps side by side, each
with the Hessian of all rows less its own, and whatever does not settle is left to the engine.
"""

import numpy as np

from leaveout._types import Floats, Ints

_MOST_STEPS, _TOLERANCE = 25, 1e-7
# While steps halve, all later ones add up to less than the last. This leaves room for slower ones.
_SAFETY = 10


@np.errstate(over="ignore", invalid="ignore", divide="ignore")
def held_out_scores(X: Floats, y: Ints, penalties: Floats, signs_only: bool) -> Floats:
    """Each row's log odds under its fold's (rows, features) `penalties`, or NaN.

    With `signs_only`, a fold stops once its sign is sure.
    """
    coef, penalty, signs = np.zeros(X.shape[1]), penalties.mean(axis=0), y - 0.5
    for _ in range(_MOST_STEPS):
        halves = np.tanh(X @ coef / 2) / 2
        curvature = 0.25 - halves**2
        inverse = np.linalg.inv((X.T * curvature) @ X + np.diag(penalty))
        coef += (step := inverse @ ((signs - halves) @ X - penalty * coef))
        if not abs(X @ step).max() > 0.01:
            break
    solved = X @ inverse
    variance = np.vecdot(solved, X)
    gain = 1 / (1 - curvature * variance)
    pull = (np.tanh(X @ coef / 2) / 2 - signs) * gain
    coefs, lengths = coef + solved * pull[:, None], abs(pull) * np.sqrt(variance / gain)
    rows, scores = np.arange(len(y)), np.full(len(y), np.nan)
    for _ in range(_MOST_STEPS):
        slopes = np.tanh(coefs / 2 @ X.T)
        slopes[np.arange(len(rows)), rows] = 2 * signs[rows]
        force = signs @ X - slopes @ X / 2 - penalties[rows] * coefs
        own = np.vecdot(solved[rows], force) * (curvature * gain)[rows]
        steps = force @ inverse + solved[rows] * own[:, None]
        coefs += steps
        before, lengths = lengths, np.sqrt(np.vecdot(steps, force))
        found, reach = np.vecdot(coefs, X[rows]), lengths * np.sqrt(variance * gain)[rows]
        done = reach < _TOLERANCE
        if signs_only:
            done |= (_SAFETY * reach < abs(found)) & (2 * lengths < before)
        scores[rows[done]] = found[done]
        if done.all():
            break
        rows, coefs, lengths = rows[~done], coefs[~done], lengths[~done]
    return scores
