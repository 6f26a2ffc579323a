"""The risk of every candidate, scored block by block so that no grid of predictions is held."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from leaveout._data.arrays import beside, namespace, sums_by, to_host, weighted_sums
from leaveout._data.blocks import Block
from leaveout._data.per_row import at
from leaveout._driver.evaluation import Evaluation, evaluate, evaluations
from leaveout._driver.study import Study
from leaveout._driver.summaries import summarise_entries
from leaveout._engines.base import EXACT_RISK, HeldOut, Pass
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
    """

    risks: Floats
    errors: Floats
    best: Evaluation
    splits: Ints
    losses: dict[int, Floats]
    standard_errors: Floats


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
    splits, weight = study.data.splits, study.labels.weight
    return summarise_entries(np.asarray, losses, splits=splits, weight=weight).usual_error


def split_sums(study: Study, values: Array, splits: Ints) -> Floats:
    """The weighted sum of one value a row, over each split in an array of them."""
    codes, labels = study.data.splits.codes, study.labels
    if codes is None:
        return (at(values, splits.ravel()) * labels.weights_at(splits.ravel())).reshape(
            splits.shape
        )
    return sums_by(codes, np.asarray(values if labels.weight is None else values * labels.weight))[
        splits
    ]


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


@dataclass(frozen=True)
class _Tally:
    """Weighted sums for each candidate, less the (candidate, row) entries in `unknown`."""

    losses: Floats
    slack: Floats
    weight: float
    unknown: list[Ints]

    def __add__(self, other: "_Tally") -> "_Tally":
        return _Tally(
            self.losses + other.losses,
            self.slack + other.slack,
            self.weight + other.weight,
            self.unknown + other.unknown,
        )


def _screen(study: Study, candidates: list[int], given: Pass) -> tuple[Floats, Floats]:
    design = study.route(candidates[0]).encoding.design
    work = partial(_tally, given.on, study.loss, study.fragile_rows(candidates[0]))
    tally = design.blocks.reduce(work, _Tally.__add__, given.width)
    totals, splits = tally.losses, study.data.splits
    unknown = np.concatenate([np.empty((0, 2), np.intp), *tally.unknown])
    for local in np.unique(unknown[:, 0]):
        rows = unknown[unknown[:, 0] == local, 1]
        redone, outputs = study.scored(np.unique(splits.split_of(rows)), candidates[local])
        wanted = np.isin(redone, rows)
        block = design.take(redone[wanted])
        losses = study.loss(block.y, outputs[wanted])
        totals[local] += weighted_sums(losses, block.weight)
    return totals / tally.weight, tally.slack / tally.weight


def _tally(on: Callable[[Block], HeldOut], loss: Loss, fragile: Ints, block: Block) -> _Tally:
    result = on(block)
    losses = loss(block.y, result.outputs)
    slack = None
    if result.low is not None and result.high is not None:
        slack = loss.slack(block.y, losses, result.low, result.high)
    totals, unknown = weighted_sums(losses, block.weight), []
    skipped = np.isin(block.positions, fragile) if len(fragile) else np.False_
    if np.isnan(totals).any() or skipped.any():
        xp = namespace(losses)
        missing = to_host(xp.isnan(losses)) | skipped
        locals_, rows = np.nonzero(missing)
        unknown = [np.column_stack([locals_, block.positions[rows]])]
        gaps, zeros = beside(missing, losses), xp.zeros_like(losses)
        totals = weighted_sums(xp.where(gaps, zeros, losses), block.weight)
        slack = None if slack is None else xp.where(gaps, zeros, slack)
    slacks = np.zeros(len(totals)) if slack is None else weighted_sums(slack, block.weight)
    mass = len(block) if block.weight is None else float(weighted_sums(block.weight, None))
    return _Tally(totals, slacks, mass, unknown)
