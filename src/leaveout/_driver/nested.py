"""Tuning redone without each split."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from leaveout._data.arrays import sums_by, to_host
from leaveout._data.blocks import ArrayBlocks, Block
from leaveout._data.per_row import at, by_chunk
from leaveout._data.row_sets import complement
from leaveout._driver.evaluation import Evaluation, evaluate, with_outputs
from leaveout._driver.grid import GridRisks, first_least, split_sums
from leaveout._driver.history import forward_choices
from leaveout._driver.study import Study
from leaveout._driver.two_out import TwoOut, two_out
from leaveout._engines.base import HeldOut
from leaveout._inference.sampling import estimated_total, proportional_sample
from leaveout._inference.summary import merge, summarise
from leaveout._losses import Loss
from leaveout._notes import Note
from leaveout._progress import progress
from leaveout._types import Floats, Ints, Mask

# By the engines' cost formulas. For refits this is about 20,000 fits.
_SET_SECONDS, _REFIT_SECONDS = 3.0, 60.0
_LEAST_SAMPLED = 16
# Each candidate costs a millisecond or so for each choice, however small the table.
_MOST_CHOICE_PASSES = 2_000
_LEAST_BLOCKS, _MOST_BLOCKS = 5, 12

# How tuning picks a candidate of a study's grid.
Chooser = Callable[[Study], int]


def nest(
    study: Study, grid: GridRisks, most_splits: int | None, judge: Study, best: Evaluation
) -> Evaluation:
    """Each split's losses under the candidate that the other splits choose.

    The choice goes by the loss of `study`. The result has that of `judge`, as `best` does.
    """
    splits = study.data.splits
    if len(study.grid) == 1:
        return best
    if splits.is_forward:
        choices, outputs = forward_choices(study)
        return replace(with_outputs(judge, best, outputs), choices=choices)
    _check_enough_folds(len(splits))
    count, strategy, exact = nesting_effort(study, most_splits)
    if not exact:
        message = (
            "The choice without each row was made by a quick, approximate leave-two-out. The "
            "losses of the chosen models are exact."
        )
        best = best.noting(Note("quick_nesting", message))
    if count < len(splits):
        return _sampled(strategy, grid, count, judge, best)
    sums = strategy.inner_sums(np.arange(len(study.grid)), np.arange(len(splits)))
    return with_choices(judge, best, first_least(sums))


def _check_enough_folds(count: int) -> None:
    if count < 3:
        raise ValueError(f"Nested tuning needs at least 3 folds, and there are {count}.")


def nest_by(study: Study, best: Evaluation, choose: Chooser, most_blocks: int | None) -> Evaluation:
    """Like `nest`, for any way to choose: that is redone without each split, or block of them."""
    splits, share = study.data.splits, _share_of_budget(study)
    _check_enough_folds(len(splits))
    affordable = max(1 / (share + len(study.grid) / _MOST_CHOICE_PASSES), _MOST_BLOCKS)
    count = min(len(splits), max(int(most_blocks or affordable), _LEAST_BLOCKS))
    blocks = _dealt(study, count)
    choices = np.array([_choice_without(study, blocks == own, choose) for own in range(count)])
    if count < len(splits):
        message = (
            f"The choice was redone without each of {count} blocks of the "
            f"{'rows' if splits.by_row else 'folds'}. The losses of the chosen models are exact."
        )
        best = best.noting(Note("blocked_nesting", message))
    return with_choices(study, best, choices[blocks])


def with_choices(study: Study, best: Evaluation, choices: Ints) -> Evaluation:
    """Each split's losses under its own candidate."""
    outputs = np.array(best.outputs)
    for entries, values in _rechosen(study, np.arange(len(choices)), choices, best.candidate):
        outputs[entries] = values
    return replace(with_outputs(study, best, outputs), choices=choices)


def choices_without_pairs(study: Study, first: Ints, second: Ints, choose: Chooser) -> Ints:
    """For each pair of splits, a candidate chosen on rows that neither of them removes.

    The splits are dealt into a few blocks, and the grid is tuned without each pair of blocks.
    """
    count = block_count(study)
    blocks = _dealt(study, count)
    low, high = np.sort([blocks[first], blocks[second]], axis=0)
    keys, owner = np.unique(low * count + high, return_inverse=True)
    choices = []
    with progress("Tuning without each pair", len(keys)) as advance:
        for key in keys:
            choices.append(_choice_without(study, np.isin(blocks, divmod(key, count)), choose))
            advance(1)
    return np.array(choices)[owner]


def block_count(study: Study) -> int:
    affordable = np.sqrt(4 / _share_of_budget(study))
    return min(len(study.data.splits), int(np.clip(affordable, _LEAST_BLOCKS, _MOST_BLOCKS)))


def _dealt(study: Study, count: int) -> Ints:
    """Each split's block, with the values of y spread evenly."""
    splits, y = study.data.splits, np.asarray(study.labels.y)
    entries = splits.entries_of(np.arange(len(splits)))
    chance = study.data.random("blocks").random(len(splits))
    leading = y.reshape(len(y), -1)[entries.rows[entries.bounds[:-1]], 0]
    return np.argsort(np.lexsort((chance, leading))) % count


def _choice_without(study: Study, gone: Mask, choose: Chooser) -> int:
    removed = study.data.splits.removed_by(np.flatnonzero(gone)).rows
    return best_feasible(study.within(complement(removed, study.data.n_rows)), choose)


def best_feasible(study: Study, choose: Chooser) -> int:
    try:
        return choose(study)
    except ValueError as error:
        failure, risks = error, np.full(len(study.grid), np.inf)
    # A candidate that cannot be fitted on these fewer rows is never chosen.
    for candidate, params in enumerate(study.grid):
        with suppress(ValueError):
            risks[candidate] = evaluate(replace(study, grid=[params]), 0).risk
    if np.isinf(risks).all():
        raise ValueError(f"Too few rows are left to redo the tuning: {failure}")
    return int(first_least(risks))


def _share_of_budget(study: Study) -> float:
    """What the exact inner sums of one outer split cost, as a share of the budget."""
    plain, share = TwoOut(study), 0.0
    for route in study.routes:
        seconds = len(plain.splits) * len(route.candidates) * plain.seconds(route.candidates[0])
        share += seconds / (_SET_SECONDS if route.reason is None else _REFIT_SECONDS)
    return share


def exact_outer_splits(study: Study) -> int:
    """For how many splits the choice can be redone with no shortcut. It factorises nothing."""
    count = len(study.data.splits)
    affordable = max(int(1 / _share_of_budget(study)), _LEAST_SAMPLED)
    # With all splits, each pair serves twice.
    return count if affordable >= count / 2 else affordable


def nesting_effort(study: Study, asked: int | None = None) -> tuple[int, TwoOut, bool]:
    """How many outer splits to do, by which strategy, and whether that is exact."""
    if asked:
        return asked, TwoOut(study), True
    count, offered, exact = len(study.data.splits), [], True
    for route in study.routes:
        offered.append(two_out(study, route.candidates[0]))
        exact &= offered[-1].is_exact(route.candidates[0])
    affordable = exact_outer_splits(study)
    complete = affordable == count
    quick = offered[0].outer_splits() if len(set(map(type, offered))) == 1 else 0
    if quick and (exact or not complete):
        return max(quick, _LEAST_SAMPLED), offered[0], exact
    return affordable, TwoOut(study), True


def _rechosen(study: Study, outer: Ints, choices: Ints, best: int) -> list[tuple[Ints, Floats]]:
    """The entries of the outer splits that do not choose `best`, and their choice's outputs."""
    changed = []
    for candidate in np.setdiff1d(choices, [best]):
        which = outer[choices == candidate]
        entries = study.data.splits.entries_of(which).rows
        if study.route(candidate).encoding.design.blocks.worth_fetching(len(entries)):
            changed.append(study.scored(which, candidate))
        else:
            changed.append((entries, at(evaluate(study, candidate).outputs, entries)))
    return changed


def _sampled(
    strategy: TwoOut, grid: GridRisks, count: int, judge: Study, best: Evaluation
) -> Evaluation:
    """Redo the choice for `count` splits, drawn by how much it could change their loss."""
    study, splits = strategy.study, strategy.splits
    pool, losses, labels = grid.splits, _remembered_losses(study, grid), study.labels
    shifts = abs(losses - losses[best.candidate])
    weight = split_sums(study, np.broadcast_to(1.0, splits.n_entries), pool).sum()
    candidates = _contenders(study, grid, shifts, weight)
    rng = study.data.random("nested")
    drawn, chances = proportional_sample(shifts[candidates].max(axis=0), count, rng)
    outer, extra = pool[drawn], np.zeros(len(drawn))
    if len(outer):
        choices = candidates[first_least(strategy.inner_sums(candidates, outer))]
        for entries, values in _rechosen(study, outer, choices, best.candidate):
            change = judge.loss(at(labels.y, entries), values) - at(best.losses, entries)
            slots = np.searchsorted(outer, splits.split_of(entries))
            np.add.at(extra, slots, change * labels.weights_at(entries))
    extra /= splits.n_entries * study.mean_weight
    offset, error = estimated_total(extra, chances * len(pool) / len(splits))
    unit = "rows" if splits.by_row else "folds"
    message = (
        f"The cost of tuning, {offset:.2g} ± {error:.1g}, was estimated from a sample of the "
        f"{unit} and added to the risk. Each row keeps its plain held-out loss."
    )
    if not offset and not error:
        message = f"Tuning was redone without each of a sample of the {unit}, and added no error."
    best = best.noting(Note("sampled_nesting", message))
    return replace(best, risk=best.risk + offset, offset=offset, offset_error=error)


def _remembered_losses(study: Study, grid: GridRisks) -> Floats:
    """Every candidate's `split_sums` of losses at `grid.splits`, or close to them."""
    losses, splits = dict(grid.losses), study.data.splits
    for route in study.routes:
        wanted = [local for local, c in enumerate(route.candidates) if c not in losses]
        if not wanted:
            continue
        engine, _ = study.engine(route.candidates[0])
        blocks = engine.design.blocks
        if not blocks.resident and not route.reading.streams:
            for candidate in (route.candidates[local] for local in wanted):
                own = evaluate(study, candidate).losses
                losses[candidate] = split_sums(study, own, grid.splits)
            continue
        if blocks.resident or splits.codes is None:
            blocks = ArrayBlocks(engine.design.take(splits.entries_of(grid.splits).rows), 1)
        for given in engine.passes(splits.entries, wanted):
            work = partial(_pooled_losses, given.on, study.loss, splits.codes, grid.splits)
            sums = blocks.reduce(work, add, given.width)
            losses.update(zip(np.take(route.candidates, given.candidates), sums, strict=True))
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
    summary = merge(by_chunk(summarise, best.losses, study.labels.weight))
    gaps = summary.weight * (grid.risks - grid.errors - best.risk)
    # A fold moves an inner total by its own loss, and by about as much through the other folds.
    in_reach = gaps <= 4 * shifts.max(axis=1)
    matters = shifts.sum(axis=1) > 0.05 * summary.standard_error * weight
    return np.union1d(np.flatnonzero(in_reach & matters), [best.candidate])
