"""The neighbours' own leave-one-out within many folds, which differ only in their scales."""

import numpy as np

from leaveout._data.arrays import to_host
from leaveout._data.row_sets import kept_rows
from leaveout._engines.choosing.rule import Rule
from leaveout._engines.compilation import compiler
from leaveout._steps.design import Design
from leaveout._types import Floats, Ints, Mask


def neighbour_risks(
    design: Design, table: Ints, power: int, ks: Ints, rule: Rule, seed: int
) -> Floats:
    """(sets, ks) sums of the held-out losses of plain votes, without each row of `table`.

    A fold's scales stretch each distance by a bounded factor, so only the rows that are nearest
    under the scales of all rows need ranking again. Ties fall in a random order.
    """
    X, y, n_rows = to_host(design.whole.X).astype(float), design.whole.y, design.n_rows
    sizes, slots = np.unique(ks, return_inverse=True)
    scale, votes = design.steps.full.scale, np.eye(design.n_classes)[y] if design.n_classes else y
    stretches = (scale / design.affine(table).scale) ** power
    spans = stretches.max(axis=1) / stretches.min(axis=1) * (1 + 1e-9)
    gone = ~kept_rows(table, n_rows)
    shuffled = np.random.default_rng(seed).permutation(n_rows)
    others, risks = X[shuffled].T.copy(), np.zeros((len(sizes), len(table)))
    outputs = np.zeros((len(sizes), len(table), 1, votes.shape[1]))
    for row in range(n_rows):
        terms = (abs(others - X[row, :, None]) / scale[:, None]) ** power
        distances = np.where(shuffled == row, np.inf, terms.sum(axis=0))
        order = np.argsort(distances, kind="stable")[:-1]
        reach = distances[order[sizes[-1] + table.shape[1] - 1]] * spans
        counts = np.searchsorted(distances[order], reach, side="right")
        near = order[: counts.max()]
        rows = shuffled[near]
        _vote(stretches @ terms[:, near], counts, gone, rows, votes[rows], sizes, outputs)
        risks += rule.loss(y[row : row + 1], outputs)[..., 0] * ~gone[:, row]
    return risks[slots].T


@compiler()
def _vote(
    distances: Floats,
    counts: Ints,
    gone: Mask,
    rows: Ints,
    votes: Floats,
    sizes: Ints,
    outputs: Floats,
) -> None:
    """Each fold's mean votes of its nearest few, among the first `counts` of almost sorted rows."""
    ranked, keys = np.empty(len(rows) + 1, np.uint64), np.empty(len(rows) + 1)
    keys[0], one = -1.0, np.uint64(1)
    for fold in range(len(counts)):
        own, absent, end = distances[fold], gone[fold], one
        for slot in range(counts[fold]):
            if not absent[rows[slot]]:
                key, place = own[slot], end
                while keys[place - one] > key:
                    keys[place], ranked[place] = keys[place - one], ranked[place - one]
                    place -= one
                keys[place], ranked[place] = key, slot
                end += one
        for output in range(votes.shape[1]):
            total, place = 0.0, one
            for which in range(len(sizes)):
                while place <= np.uint64(sizes[which]):
                    total += votes[ranked[place], output]
                    place += one
                outputs[which, fold, 0, output] = total / sizes[which]
