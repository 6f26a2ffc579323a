"""Leave-one-out of tall ridge without each of some columns, from the one factorisation.

In whitened coordinates, a slope of zero rules out one direction v. Row u then loses (u·v)² of its
leverage, and (u·v)(v·solution) of its fit. A refitted scaler enters to first order, as in `drift`,
and a row that moves it further gets its own system, once for all columns.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from leaveout._data.blocks import Block, slices
from leaveout._data.memory import at_once
from leaveout._engines.base import Narrowed
from leaveout._engines.ridge.passes import PairPass
from leaveout._engines.ridge.update import Update
from leaveout._types import Ints

# What the first order leaves out is smaller than the solution by the square of this.
_MOST_DRIFT = 1e-5
_MOST_PENALTY_LOST = 0.99


def without_each_column(update: Update, whole: Block, columns: Ints) -> Iterator[Narrowed]:
    """For one target, and dense rows without gaps."""
    frame, basis, y = update.frame, update.basis, whole.y[:, 0]
    weight = np.ones(len(y)) if whole.weight is None else whole.weight
    solution, whitened = basis.solution[:, 0], basis.lifted.T @ frame.rows(whole)[:, :-1].T
    errors = solution @ whitened + frame.y_pivot - y
    margins = 1 - weight * np.einsum("ri,ri->i", whitened, whitened)
    margins[margins < basis.least_margin] = np.nan
    ways = basis.lifted[1 + columns] / np.linalg.norm(basis.lifted[1 + columns], axis=1)[:, None]
    far, solved = np.empty(0, np.intp), np.empty((len(ways), 0))
    if drifts := update.steps.refitted and basis.alpha > 0:
        changes, penalised = update.active.changes(update.active_part(whole.X))[0], update.penalised
        sizes = basis.alpha * abs(changes)
        reach = np.minimum(
            np.linalg.norm(penalised, 2) ** 2 * sizes.max(axis=0), (penalised**2).sum(1) @ sizes
        )
        far = np.flatnonzero(reach > _MOST_DRIFT * margins)
        # About as many own systems as cost the same as a pass for each column.
        affordable = len(columns) * (50 + len(y) / len(solution) / 4)
        if not changes.min() > -_MOST_PENALTY_LOST or len(far) > affordable:
            return
        changes *= basis.alpha
        solved = np.empty((len(ways), len(far)))
        for slot, row in enumerate(far):
            u = whitened[:, row]
            system = np.eye(len(solution)) + penalised.T * changes[:, row] @ penalised
            inverse = np.linalg.inv(system - weight[row] * np.outer(u, u))
            own, turned = solution - weight[row] * u * (y[row] - frame.y_pivot), ways @ inverse
            lost = (turned @ u) * (turned @ own) / np.vecdot(turned, ways)
            solved[:, slot] = u @ inverse @ own + frame.y_pivot - y[row] - lost
        pulls = penalised @ whitened
        moved = changes * pulls
        bends = np.einsum("ki,ki->i", moved, pulls)
    for part in slices(len(columns), at_once(8 * len(y))):
        some = ways[part]
        solutions, along = solution - some * (some @ solution)[:, None], some @ whitened
        if drifts:
            slopes, turns = solutions @ penalised.T, some @ penalised.T
            plain, turned = np.stack([slopes, turns]) @ moved
            crossed, squared = np.stack([slopes * turns, turns**2]) @ changes
        for j, (way, z) in enumerate(zip(some, along, strict=True)):
            margin = margins + weight * z * z
            held_out = (errors - z * (way @ solution)) / margin
            if drifts:
                bend = bends + z * (z * squared[j] - 2 * turned[j])
                held_out -= (plain[j] - z * crossed[j] + weight * held_out * bend) / margin
            held_out[far] = solved[part][j]
            lifted = basis.lifted - np.outer(basis.lifted @ way, way)
            narrow = replace(basis, lifted=lifted, solution=solutions[j, :, None])
            yield Narrowed((held_out + y)[:, None], partial(PairPass, frame, narrow))
