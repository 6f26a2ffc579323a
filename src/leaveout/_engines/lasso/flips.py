"""The lasso without one row, by flipping the few coordinates whose optimality condition fails.

The first `n_active` coordinates are those active on all rows. Each coordinate has an input and an
output: an active one takes its correlation and gives its coefficient, an inactive one the reverse.
Outputs fall by `tableau` times a change of the inputs, and leaving out a row changes the tableau
by a term of rank one. So flipping k coordinates costs one k × k solve and k columns.
"""

import numpy as np

from leaveout._engines.lasso.active_set import compiled, internal
from leaveout._types import Floats, Ints, Mask

_MOST_FLIPS = 64
_MOST_ROUNDS = 40
# Flipping all failing coordinates at once is quick but can cycle; later rounds flip one.
_BOLD_ROUNDS = 6


@compiled
def flip_rows(
    columns: Floats,
    least_diagonal: Floats,
    sign: Floats,
    n_active: int,
    start: Floats,
    slack: Floats,
    positive: bool,
    push: Floats,
    amount: Floats,
    bound: Floats,
    share: Floats,
    gain: Floats,
    residual: Floats,
    response: Floats,
    coef: Floats,
    solved: Mask,
) -> None:
    """Write each row's fold's `coef`, and whether it meets every condition, to `solved`.

    `columns` is the transposed tableau. Before any flip, row i's outputs are
    start + amount[i] × push[i] - gain[i] × residual[i] × response[i], and its bounds are
    share[i] × bound[i]; `push` and `bound` may have a single row for all.
    """
    width = len(start)
    base, limit, state, inputs = np.empty(width), np.empty(width), np.empty(width), np.empty(width)
    flips, system = np.empty(width, np.intp), np.empty((_MOST_FLIPS, _MOST_FLIPS + 1))
    for i in range(len(coef)):
        own, out = response[i], coef[i]
        pushed, bounded = push[i % len(push)], bound[i % len(bound)]
        force, pushing, scale = -gain[i] * residual[i], amount[i], share[i]
        failing = 0
        for k in range(width):
            out[k] = start[k] + pushing * pushed[k] + force * own[k]
            limit[k] = scale * bounded[k]
            failing += (sign[k] * out[k] < 0) | ((sign[k] == 0) & (abs(out[k]) > limit[k]))
        count, solved[i] = np.intp(0), failing == 0
        if failing:
            for k in range(width):
                base[k], state[k], inputs[k] = out[k], sign[k], 0
            for attempt in range(_MOST_ROUNDS):
                most = width if attempt < _BOLD_ROUNDS else 1
                if not _flip(sign, state, out, inputs, limit, slack, positive, most):
                    solved[i] = True
                    break
                count = np.intp(0)
                for k in range(width):
                    out[k], inputs[k], flips[count] = base[k], 0, k
                    count += state[k] != sign[k]
                if count > _MOST_FLIPS or not _adjust(
                    columns, least_diagonal, sign, state, limit, own, gain[i], flips, count, system,
                    inputs, out,
                ):  # fmt: skip
                    break
        for k in range(n_active, width):
            out[k] = 0
        for j in range(count):
            k = flips[j]
            if state[k] == 0 or k >= n_active:
                out[k] = inputs[k] * (k >= n_active)


@internal
def _flip(
    sign: Floats,
    state: Floats,
    out: Floats,
    inputs: Floats,
    limit: Floats,
    slack: Floats,
    positive: bool,
    most: int,
) -> int:
    """Change the guessed sign, in `state`, of up to `most` coordinates that contradict it."""
    flipped = 0
    for k in range(len(sign)):
        if state[k] != 0:
            if state[k] * (out[k] if sign[k] != 0 else inputs[k]) >= 0:
                continue
            state[k] = 0
        else:
            correlation = sign[k] * limit[k] + inputs[k] if sign[k] != 0 else out[k]
            if (correlation if positive else abs(correlation)) <= limit[k] + slack[k]:
                continue
            state[k] = 1 if correlation > 0 else -1
        flipped += 1
        if flipped == most:
            break
    return flipped


@internal
def _adjust(
    columns: Floats,
    least_diagonal: Floats,
    sign: Floats,
    state: Floats,
    limit: Floats,
    own: Floats,
    gain: float,
    flips: Ints,
    count: int,
    system: Floats,
    inputs: Floats,
    out: Floats,
) -> bool:
    """Find the inputs that give the flipped coordinates their guessed state, and update `out`."""
    for a in range(count):
        k = flips[a]
        reversed_sign = sign[k] * state[k] < 0
        for b in range(count):
            j = flips[b]
            feedback = gain * own[k] * (own[j] if sign[j] != 0 else -own[j])
            system[a, b] = (a == b) * columns[k, k] if reversed_sign else columns[j, k] + feedback
        if reversed_sign:
            system[a, count] = 2 * state[k] * limit[k] * columns[k, k]
        else:
            system[a, count] = out[k] - state[k] * limit[k]
    # The tableau of a convex problem keeps a positive diagonal in any order of elimination.
    for a in range(count):
        if not system[a, a] > least_diagonal[flips[a]]:
            return False
        for b in range(a + 1, count):
            ratio = system[b, a] / system[a, a]
            for c in range(a + 1, count + 1):
                system[b, c] -= ratio * system[a, c]
    force = 0.0
    for a in range(count - 1, -1, -1):
        k, value = flips[a], system[a, count]
        for b in range(a + 1, count):
            value -= system[a, b] * inputs[flips[b]]
        value = inputs[k] = value / system[a, a]
        force += gain * value * (-own[k] if sign[k] != 0 else own[k])
        column = columns[k]
        for j in range(len(out)):
            out[j] -= value * column[j]
    for j in range(len(out)):
        out[j] += force * own[j]
    return True
