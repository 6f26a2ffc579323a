"""The risk of every candidate, scored block by block so that no grid of predictions is held."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from leaveout._data.arrays import sums_by, to_host, weighted_sums
from leaveout._data.blocks import Block, add_pairs
from leaveout._data.per_row import at
from leaveout._driver.evaluation import Evaluation, evaluate, evaluations
from leaveout._driver.study import Study
from leaveout._engines.base import EXACT_RISK, HeldOut, Pass
from leaveout._inference.units import summarise_entries
from leaveout._losses import Loss
from leaveout._types import Array, Floats, Ints

# Risks that differ by less than this share are equal: the first of them wins.
_TIE = 1e-12
_MOST_REMEMBERED = 2**20


@dataclass(frozen=True, eq=False)
class GridRisks:
    """`errors` bound the error of `risks`, and are 0 where those are exact.

    For nesting, `losses` has the `split_sums` at `splits` of the candidates that were evaluated one
    by one. `standard_errors` are NaN where they are cheap to find later, or X is large.
    If a score made the choice, `scores` are NaN where it is undefined, and `costs` rank them.
    """

    risks: Floats
    errors: Floats
    best: Evaluation
    splits: Ints
    losses: dict[int, Floats]
    standard_errors: Floats
    scores: Floats | None = None
    costs: Floats | None = None


def first_least(values: Floats) -> Ints:
    """The first position along the first axis whose value ties with the least."""
    least = values.min(axis=0)
    return np.argmax(values <= least + _TIE * abs(least), axis=0)


def grid_risks(study: Study) -> GridRisks:
    count = len(study.grid)
    risks, errors = np.full(count, np.inf), np.zeros(count)
    spreads = np.full(count, np.nan)
    kept: Evaluation | None = None
    splits, losses = _remembered_splits(study), {}

    def settle(candidate: int, given: Pass | None = None) -> Evaluation:
        return record(evaluate(study, candidate, given))

    def record(result: Evaluation) -> Evaluation:
        candidate = result.candidate
        risks[candidate], errors[candidate] = result.risk, result.error
        losses[candidate] = split_sums(study, result.losses, splits)
        if study.data.owned and study.route(candidate).reason is not None:
            spreads[candidate] = standard_error(study, result.losses)
        return result if kept is None or first_least(risks) == candidate else kept

    for route in study.routes:
        engine, _ = study.engine(route.candidates[0])
        if not study.data.splits.is_partition:
            for result in evaluations(study, route.candidates):
                kept = record(result)
            continue
        for given in engine.passes(study.data.splits.entries, range(len(route.candidates))):
            candidates = [route.candidates[local] for local in given.candidates]
            if len(candidates) == 1:
                kept = settle(candidates[0], given)
            elif given.accuracy == "estimated":
                for candidate in candidates:
                    kept = settle(candidate)
            else:
                risks[candidates], errors[candidates] = _screen(study, candidates, given)
    errors[errors <= EXACT_RISK * abs(risks)] = 0
    # Finish the screened candidates that could still win.
    while True:
        best = int(first_least(risks))
        in_reach = np.flatnonzero((errors > 0) & (risks - errors < risks[best]))
        hopeful = [candidate for candidate in in_reach.tolist() if candidate not in losses]
        if kept is None or kept.candidate != best:
            kept = None
            kept = settle(best)
        elif hopeful:
            kept = settle(min(hopeful, key=risks.__getitem__))
        else:
            return GridRisks(risks, errors, kept, splits, losses, spreads)


def target_risks(study: Study) -> Floats:
    """The (candidates, targets) risks of a regressor on rows in memory."""
    y, weight = study.labels.y, study.labels.weight
    cells = (evaluate(study, c).outputs.reshape(-1, 1) for c in range(len(study.grid)))
    losses = (study.loss(y.reshape(-1, 1), outputs).reshape(y.shape) for outputs in cells)
    return np.array([np.average(table, axis=0, weights=weight) for table in losses])


def standard_error(study: Study, losses: Array) -> float:
    """That of the mean of `losses`, if the units were independent."""
    return summarise_entries(losses, study.data.splits, study.labels.weight).usual_error


def split_sums(study: Study, values: Array, splits: Ints) -> Floats:
    """The weighted sum of one value a row, over each of some splits."""
    codes, weight = study.data.splits.codes, study.labels.weight
    if codes is None:
        return at(values, splits) * study.labels.weights_at(splits)
    return sums_by(codes, np.asarray(values if weight is None else values * weight))[splits]


def known_sums(losses: Array, block: Block) -> tuple[Floats, Ints]:
    """The weighted sums of a block's (slots, rows) losses, and the (slot, row) of each NaN."""
    sums = weighted_sums(losses, block.weight)
    if not np.isnan(sums).any():
        return sums, np.empty((0, 2), np.intp)
    missing = np.isnan(losses := to_host(losses))
    slots, rows = np.nonzero(missing)
    sums = weighted_sums(np.where(missing, 0, losses), block.weight)
    return sums, np.column_stack([slots, block.positions[rows]])


def _remembered_splits(study: Study) -> Ints:
    """All splits if their losses take little room, and otherwise a random sample, in order."""
    data = study.data
    share = _MOST_REMEMBERED / (data.splits.n_entries * len(study.grid))
    # Ridge scores a whole grid at once, so its losses would have to be computed again.
    again = data.splits.by_row and any(route.reading.whole_grid for route in study.routes)
    if share >= 1 and data.blocks.resident and not again:
        return np.arange(len(data.splits))
    if data.splits.by_row:
        return np.sort(data.probe_rows)
    count = min(len(data.splits), max(20, int(share * len(data.splits))))
    return np.sort(data.random("folds").permutation(len(data.splits))[:count])


def _screen(study: Study, candidates: list[int], given: Pass) -> Floats:
    """The (2, candidates) risks, and the limits on their errors."""
    design = study.route(candidates[0]).encoding.design
    work = partial(_tally, given.on, study.loss, study.fragile_rows(candidates[0]))
    sums, lacking = design.blocks.reduce(work, add_pairs, given.width)
    unknown, splits = np.concatenate(lacking), study.data.splits
    for local in np.unique(unknown[:, 0]):
        rows = unknown[unknown[:, 0] == local, 1]
        redone, outputs = study.scored(np.unique(splits.split_of(rows)), candidates[local])
        wanted = np.isin(redone, rows)
        block = design.take(redone[wanted])
        losses = study.loss(block.y, outputs[wanted])
        sums[0, local] += weighted_sums(losses, block.weight)
    return sums / (splits.n_entries * study.mean_weight)


def _tally(
    on: Callable[[Block], HeldOut], loss: Loss, fragile: Ints, block: Block
) -> tuple[Floats, list[Ints]]:
    """The (2, candidates) sums of losses and of their slack, and the entries that those lack."""
    result, slack = on(block), None
    losses = loss(block.y, result.outputs)
    if result.low is not None and result.high is not None:
        slack = loss.slack(block.y, losses, result.low, result.high)
    if len(fragile):
        losses = np.where(np.isin(block.positions, fragile), np.nan, to_host(losses))
    sums = np.zeros((2, losses.shape[0]))
    sums[0], unknown = known_sums(losses, block)
    if slack is not None:
        slack = np.where(np.isnan(to_host(losses)), 0, to_host(slack)) if len(unknown) else slack
        sums[1] = weighted_sums(slack, block.weight)
    return sums, [unknown]
