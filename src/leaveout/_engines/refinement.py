"""Which estimates to replace by exact values, so that a risk is known closely enough."""

from collections.abc import Callable

import numpy as np

from leaveout._types import Floats, Ints

# An approximate risk is refined until its worst-case error is below this share of it.
TOLERANCE = 1e-3


def worst_rows(slack: Floats, risk: float) -> Ints:
    """The fewest rows to redo, if each may move `risk` by its `slack`."""
    # The truth may be lower than the estimate by the whole slack.
    allowed = TOLERANCE / (1 + TOLERANCE) * abs(risk)
    if slack.sum() <= allowed:
        return np.empty(0, np.intp)
    order = np.argsort(slack)
    return np.sort(order[~(np.cumsum(slack[order]) <= 0.95 * allowed) & (slack[order] != 0)])


def refine(slack: Floats, risk: Callable[[], float], redo: Callable[[Ints], Ints]) -> float:
    """Redo the worst rows until the rest hardly matter, and return how far those can move the risk.

    `redo` returns the rows that it has made exact, which may be more than it was given.
    """
    while len(rows := worst_rows(slack, risk())):
        slack[redo(rows)] = 0
    return float(slack.sum())
