"""Tuning redone without each fold."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from leaveout._data.arrays import sums_by, to_host
from leaveout._data.blocks import ArrayBlocks, Block
from leaveout._data.per_row import at, by_chunk, frozen, rowwise
from leaveout._driver.evaluation import Evaluation, evaluate, weighted_mean
from leaveout._driver.grid import GridRisks, first_least, fold_sums
from leaveout._driver.inner import inner_sums
from leaveout._driver.pairs import mean_weight
from leaveout._driver.study import Study
from leaveout._engines.base import HeldOut
from leaveout._inference.sampling import estimated_total, proportional_sample
from leaveout._inference.summary import merge, summarise
from leaveout._losses import Loss
from leaveout._notes import Note
from leaveout._types import Floats, Ints

# Pairs of rows times candidates, for engines with a quick leave-two-out.
_MOST_QUICK_PAIRS = 10**9
_SAMPLED_QUICK_PAIRS = 3 * 10**7
# By the engines' cost formulas. For refits this is about 20,000 fits.
_SET_SECONDS = {"exact": 3.0, "approximate": 3.0, "refit": 60.0}
_LEAST_SAMPLED = 16
# Out of core, a pass over all rows is better than fetching more than this many.
_MOST_FETCHED_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Nested:
    """`offset` is a sampled cost of tuning, which the losses of `result` do not include."""

    result: Evaluation
    offset: float = 0.0
    error: float = 0.0


def nest(study: Study, grid: GridRisks, most_folds: int | None) -> Nested:
    """Each fold's loss under the candidate that the other folds choose."""
    best, folds = grid.best, study.data.folds
    if len(study.grid) == 1:
        return Nested(best)
    if len(folds) < 3:
        raise ValueError(f"Nested tuning needs at least 3 folds, and there are {len(folds)}.")
    count, rough, exact = (most_folds, False, True) if most_folds else _effort(study)
    if rough and not exact:
        message = (
            "The choice without each row was made by a quick, approximate leave-two-out. The "
            "losses of the chosen models are exact."
        )
        best = replace(best, notes=(*best.notes, Note("quick_nesting", message)))
    if count < len(folds):
        return _sampled(study, replace(grid, best=best), count, rough)
    outputs, labels = best.outputs.copy(), study.data.labels
    every = np.arange(len(study.grid))
    for rows, values in _rechosen(study, every, np.arange(len(folds)), best.candidate, rough):
        outputs[rows] = values
    losses = frozen(rowwise(lambda part, y: study.loss(y, part), outputs, labels.y))
    risk = weighted_mean(losses, labels.weight)
    return Nested(replace(best, outputs=frozen(outputs), losses=losses, risk=risk))


def _effort(study: Study) -> tuple[int, bool, bool]:
    """How many outer folds to do, whether by a quick leave-two-out, and whether that is exact."""
    folds, count = study.data.folds, len(study.grid)
    per_fold, exact = 0.0, True
    for route in study.routes:
        engine, local = study.engine(route.candidates[0])
        seconds = len(folds) * len(route.candidates) * engine.set_cost(2 * folds.mean_size)
        per_fold += seconds / _SET_SECONDS[engine.method]
        exact &= engine.pairs_are_exact
    affordable = max(int(1 / per_fold), _LEAST_SAMPLED)
    # With all folds, each pair serves twice.
    complete = affordable >= len(folds) / 2
    alike = len({route.reading.name for route in study.routes}) == 1
    if folds.codes is None and alike and (exact or not complete):
        if engine.neighbour_pairs(local) is not None:
            return len(folds), True, exact
        if engine.pairs(engine.design.probe_rows[:1], local) is not None:
            if len(folds) ** 2 * count <= _MOST_QUICK_PAIRS:
                return len(folds), True, exact
            return max(_LEAST_SAMPLED, _SAMPLED_QUICK_PAIRS // (len(folds) * count)), True, exact
    return (len(folds) if complete else affordable), False, True


def _rechosen(
    study: Study, candidates: Ints, outer: Ints, best: int, rough: bool
) -> list[tuple[Ints, Floats]]:
    """The rows of the outer folds that choose another candidate than `best`, with its outputs."""
    if len(candidates) < 2 or not len(outer):
        return []
    choices = candidates[first_least(inner_sums(study, candidates, outer, rough))]
    changed = []
    for candidate in np.setdiff1d(choices, [best]):
        sets = study.data.folds.joined(outer[choices == candidate])
        resident = study.route(candidate).encoding.design.blocks.resident
        if resident or len(sets.rows) <= _MOST_FETCHED_ROWS:
            changed.append((sets.rows, study.held_out(sets, candidate)))
        else:
            changed.append((sets.rows, at(evaluate(study, candidate).outputs, sets.rows)))
    return changed


def _sampled(study: Study, grid: GridRisks, count: int, rough: bool) -> Nested:
    """Redo the choice for `count` folds, drawn by how much it could change their loss."""
    data, labels, best = study.data, study.data.labels, grid.best
    pool, losses = grid.folds, _remembered_losses(study, grid)
    shifts = abs(losses - losses[best.candidate])
    weight = fold_sums(study, np.broadcast_to(1.0, data.n_rows), pool).sum()
    candidates = _contenders(study, grid, shifts, weight)
    drawn, chances = proportional_sample(
        shifts[candidates].max(axis=0), count, data.random("nested")
    )
    outer, extra = pool[drawn], np.zeros(len(drawn))
    for rows, values in _rechosen(study, candidates, outer, best.candidate, rough):
        change = study.loss(at(labels.y, rows), values) - at(best.losses, rows)
        slots = np.searchsorted(outer, data.folds.containing(rows))
        np.add.at(extra, slots, change * labels.weights_at(rows))
    share = len(pool) / len(data.folds)
    total_weight = data.n_rows * mean_weight(study)
    offset, error = estimated_total(extra / total_weight, chances * share)
    unit = "rows" if data.folds.codes is None else "folds"
    message = (
        f"The cost of tuning, {offset:.2g} ± {error:.1g}, was estimated from a sample of the "
        f"{unit} and added to the risk. Each row keeps its plain held-out loss."
    )
    if not offset and not error:
        message = f"Tuning was redone without each of a sample of the {unit}, and added no error."
    notes = (*best.notes, Note("sampled_nesting", message))
    return Nested(replace(best, risk=best.risk + offset, notes=notes), offset, error)


def _remembered_losses(study: Study, grid: GridRisks) -> Floats:
    """Every candidate's `fold_sums` of losses at `grid.folds`, or close to them."""
    losses, folds = dict(grid.losses), study.data.folds
    for route in study.routes:
        wanted = [local for local, c in enumerate(route.candidates) if c not in losses]
        if not wanted:
            continue
        engine, _ = study.engine(route.candidates[0])
        blocks = engine.design.blocks
        if not blocks.resident and not route.reading.streams:
            for candidate in (route.candidates[local] for local in wanted):
                losses[candidate] = fold_sums(study, evaluate(study, candidate).losses, grid.folds)
            continue
        if blocks.resident or folds.codes is None:
            blocks = ArrayBlocks(engine.design.take(folds.joined(grid.folds).rows), 1)
        for given in engine.passes(folds.sets, wanted):
            work = partial(_pooled_losses, given.on, study.loss, folds.codes, grid.folds)
            sums = blocks.reduce(work, add, given.width)
            losses |= {
                route.candidates[i]: own for i, own in zip(given.candidates, sums, strict=True)
            }
    table = np.array([losses[candidate] for candidate in range(len(study.grid))])
    # A row that a pass could not vouch for may well matter.
    return np.where(np.isnan(table), 2 * table[grid.best.candidate], table)


def _pooled_losses(
    on: Callable[[Block], HeldOut], loss: Loss, codes: Ints | None, pool: Ints, block: Block
) -> Floats:
    """The block's (candidates, pool) weighted sums of losses, in the sorted folds of `pool`."""
    own = block.positions if codes is None else codes[block.rows]
    slots = np.searchsorted(pool, own)
    slots[pool.take(slots, mode="clip") != own] = len(pool)
    losses = loss(block.y, to_host(on(block).outputs))
    losses = losses if block.weight is None else losses * block.weight
    return np.array([sums_by(slots, values, len(pool) + 1)[:-1] for values in losses])


def _contenders(study: Study, grid: GridRisks, shifts: Floats, weight: float) -> Ints:
    """The best candidate, and those that one fold could promote and that would change the risk."""
    best = grid.best
    summary = merge(by_chunk(summarise, best.losses, study.data.labels.weight))
    gaps = summary.weight * (grid.risks - grid.errors - best.risk)
    # A fold moves an inner total by its own loss, and by about as much through the other folds.
    in_reach = gaps <= 4 * shifts.max(axis=1)
    standard_error = summary.scale * np.sqrt(summary.moments[0, 2])
    matters = shifts.sum(axis=1) > 0.05 * standard_error * weight
    return np.union1d(np.flatnonzero(in_reach & matters), [best.candidate])
