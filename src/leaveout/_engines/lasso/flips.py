"""The lasso without one row, solved on the few coordinates whose optimality condition fails.

Each coordinate has an input and an output: one that is active on all rows takes its correlation and
gives its coefficient, and an inactive one the reverse. Outputs fall by the tableau times a change
of the inputs, and leaving out a row changes the tableau by a term of rank one. So setting k
coordinates free costs a lasso of size k, and k columns.
"""

import numpy as np

from leaveout._engines.active_factor import from_compiled, from_python
from leaveout._engines.lasso.active_set import descend, excess, factorise
from leaveout._types import Floats, Ints, Mask

_LEAST_BEND = 1e-6
# The transposed tableau, and for each coordinate: the least diagonal entry that is not rounding
# error, its sign on all rows, and the rounding error of its correlation.
Table = tuple[Floats, Floats, Floats, Floats]


@from_python()
def flip_rows(
    table: Table,
    terms: tuple[Floats, Floats, Floats, Floats, Floats],
    gain: Floats,
    share: Floats,
    bounds: Floats,
    positive: bool,
    coefs: Floats,
) -> Mask:
    """Write each row's fold's coefficients, and say whether they meet every condition.

    Before any flip, row i's outputs are start + amount[i] × push[i] - pull[i] × response[i], and
    its bounds are share[i] × bounds[i]; `push` and `bounds` may have one row for all. It adds
    gain[i] × response[i] × response[i]ᵀ to the tableau, with the inactive inputs negated.
    """
    (start, amount, push, pull, response), (sign, slack), width = terms, table[2:], coefs.shape[1]
    solved, free = np.ones(len(coefs), np.bool_), np.empty(width, np.intp)
    listed, (bound, changes, coef) = np.full(width, -1), np.empty((3, width))
    for i in range(len(coefs)):
        out, own = coefs[i], response[i]
        pushed, limit = push[i % len(push)], bounds[i % len(bounds)]
        pushing, pulling, kept, count, failing = amount[i], pull[i], share[i], 0, 0
        for k in range(width):
            out[k], bound[k] = start[k] + pushing * pushed[k] - pulling * own[k], kept * limit[k]
            failing += (sign[k] * out[k] < 0) | ((sign[k] == 0) & (abs(out[k]) > bound[k]))
        while failing and solved[i]:
            failing = 0
            for k in range(width):
                enters = sign[k] == 0 and excess(out[k], bound[k], slack[k], positive) > 0
                if (sign[k] * out[k] < 0 or enters) and listed[k] != i:
                    free[count], listed[k], changes[count], coef[count] = k, i, 0, 0
                    count, failing = count + 1, 1
            if failing:
                row = gain[i], own, bound, out
                solved[i] = _settle(table, positive, row, free[:count], changes, coef)
        for k in range(width):
            out[k] *= sign[k] != 0
        for a in range(count):
            out[free[a]] = coef[a]
    return solved


@from_compiled()
def _settle(
    table: Table,
    positive: bool,
    row: tuple[float, Floats, Floats, Floats],
    free: Ints,
    changes: Floats,
    coef: Floats,
) -> bool:
    """Solve for the free coordinates' `coef`. Update the `changes` of their inputs, and `out`."""
    (columns, least, sign, slack), (gain, own, bound, out), count = table, row, len(free)
    gram, (target, limit, rounding) = np.empty((count, count)), np.empty((3, count))
    for a, k in enumerate(free):
        target[a], limit[a], rounding[a] = out[k], bound[k], slack[k]
        for b, j in enumerate(free):
            gram[a, b] = columns[j, k] + gain * own[k] * (own[j] if sign[j] else -own[j])
            target[a] += gram[a, b] * (sign[j] * bound[j] + changes[b])
        if not gram[a, a] > least[k]:
            return False
    # Exchanging the input and output of each active coordinate leaves an ordinary lasso.
    for a, k in enumerate(free):
        if sign[k]:
            diagonal, gram[a, a] = gram[a, a], 1
            for b in range(count):
                gram[a, b] /= diagonal
            target[a] /= diagonal
            for b in range(count):
                if b != a:
                    ratio, gram[b, a] = gram[b, a], 0
                    target[b] -= ratio * target[a]
                    for c in range(count):
                        gram[b, c] -= ratio * gram[a, c]
    room = np.empty((count, count)), np.empty(count, np.intp), np.empty((2, count))
    size = factorise(gram, coef[:count], room)
    if descend(gram, target, limit, rounding, coef[:count], positive, room, size) < 0:
        return False
    bend = 0.0
    for a, k in enumerate(free):
        fitted = 0.0
        for b in range(count):
            fitted += gram[a, b] * coef[b]
        bend += coef[a] * (fitted - _LEAST_BEND * gram[a, a] * coef[a])
        change = target[a] - fitted - sign[k] * bound[k] if sign[k] else coef[a]
        step, changes[a] = change - changes[a], change
        feedback = gain * (own[k] if sign[k] else -own[k])
        for j in range(len(out)):
            out[j] -= step * (columns[k, j] + feedback * own[j])
    # With the other signs held, there may be no minimum, and only rounding error stops the step.
    return bend >= 0
