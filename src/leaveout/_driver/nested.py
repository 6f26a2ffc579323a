"""Tuning redone without each fold."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from operator import add

import numpy as np

from leaveout._data.arrays import to_host
from leaveout._data.blocks import Block, slices
from leaveout._data.per_row import at, by_chunk, frozen, rowwise
from leaveout._driver.evaluation import Evaluation, evaluate, weighted_mean
from leaveout._driver.grid import GridRisks, first_least, weighted_sums
from leaveout._driver.pairs import neighbour_changes, pair_losses
from leaveout._driver.study import Study
from leaveout._inference.summary import merge, summarise
from leaveout._losses import Loss
from leaveout._notes import Note
from leaveout._types import Array, Floats, Ints

# Pairs of rows times candidates, for engines with a quick leave-two-out.
MOST_QUICK_PAIRS = 10**9
_SAMPLED_QUICK_PAIRS = 5 * 10**7
# By the engines' cost formulas. For refits this is about 20,000 fits.
_SET_SECONDS = {"exact": 3.0, "approximate": 3.0, "refit": 60.0}
_LEAST_SAMPLED = 16
_OUTER_ROWS_AT_ONCE = 128


@dataclass(frozen=True, eq=False)
class Nested:
    """`offset` is the sampled cost of tuning, which the losses of `result` do not include."""

    result: Evaluation
    offset: float


def nest(study: Study, grid: GridRisks, most_folds: int | None) -> Nested:
    """Each fold's loss under the candidate that the other folds choose."""
    best, folds = grid.best, study.data.folds
    if len(study.grid) == 1:
        return Nested(best, 0.0)
    if len(folds) < 3:
        raise ValueError(f"Nested tuning needs at least 3 folds, and there are {len(folds)}.")
    count, rough = _effort(study, best.candidate)
    if most_folds is not None:
        count, rough = min(most_folds, len(folds)), False
    if count == len(folds):
        outer, candidates = np.arange(count), np.arange(len(study.grid))
    else:
        outer = _sampled_folds(study, count)
        candidates = _contenders(study, grid, outer)
    choices = np.full(len(outer), best.candidate)
    if len(candidates) > 1:
        choices = candidates[first_least(_inner_sums(study, candidates, outer, rough))]
    changed = _held_out_by_choice(study, outer, choices, best.candidate)
    notes = best.notes
    if rough and not study.engine(best.candidate)[0].pairs_are_exact:
        message = (
            "The choice without each row was made by a quick leave-two-out, which keeps the "
            "scaling and imputation of all rows. The losses of the chosen models are exact."
        )
        notes += (Note("quick_nesting", message),)
    labels = study.data.labels
    if count == len(folds):
        outputs = best.outputs.copy()
        for rows, values in changed:
            outputs[rows] = values
        losses = frozen(rowwise(lambda part, y: study.loss(y, part), outputs, labels.y))
        risk = weighted_mean(losses, labels.weight)
        return Nested(
            replace(best, outputs=frozen(outputs), losses=losses, risk=risk, notes=notes), 0
        )
    extra = 0.0
    for rows, values in changed:
        gain = study.loss(at(labels.y, rows), values) - at(best.losses, rows)
        extra += float(weighted_sums(gain, _weights(study, rows)))
    offset = extra / float(_weights(study, folds.joined(outer).rows).sum() or 1)
    unit = "rows" if folds.codes is None else "folds"
    message = (
        f"The cost of tuning, {offset:.3g}, was estimated on {count:,} of the {len(folds):,} {unit} "
        "and added to the risk. Each row keeps its plain held-out loss."
    )
    notes += (Note("sampled_nesting", message),)
    return Nested(replace(best, risk=best.risk + offset, notes=notes), offset)


def _effort(study: Study, candidate: int) -> tuple[int, bool]:
    """How many outer folds to do, and whether an inexact quick leave-two-out may serve."""
    folds, count = study.data.folds, len(study.grid)
    engine, local = study.engine(candidate)
    per_fold = len(folds) * count * engine.set_cost(2 * folds.mean_size)
    affordable = int(_SET_SECONDS[engine.method] / per_fold)
    if folds.codes is None and not (affordable >= len(folds) / 2 and not engine.pairs_are_exact):
        if engine.neighbour_pairs(local) is not None:
            return len(folds), True
        if engine.pairs(engine.design.probe.positions[:1], local) is not None:
            if len(folds) ** 2 * count <= MOST_QUICK_PAIRS:
                return len(folds), True
            return max(_LEAST_SAMPLED, _SAMPLED_QUICK_PAIRS // (len(folds) * count)), True
    # With all folds, each pair serves twice.
    sampled = max(affordable, _LEAST_SAMPLED)
    return (len(folds) if sampled >= len(folds) / 2 else sampled), False


def _sampled_folds(study: Study, count: int) -> Ints:
    data = study.data
    if data.folds.codes is None and count <= len(data.probe):
        return data.probe.positions[:count]
    return data.random("nested").choice(len(data.folds), count, replace=False)


def _weights(study: Study, rows: Ints) -> Floats:
    weight = study.data.labels.weight
    return np.ones(len(rows)) if weight is None else at(weight, rows)


def _contenders(study: Study, grid: GridRisks, outer: Ints) -> Ints:
    """The best candidate, and those that one fold could promote and that would change the risk."""
    labels, best = study.data.labels, grid.best
    sets = study.data.folds.joined(outer)
    y, weight = at(labels.y, sets.rows), _weights(study, sets.rows)
    losses = [study.loss(y, study.held_out(sets, c)) for c in range(len(study.grid))]
    shifts = np.array(
        [np.bincount(sets.owners, (x - losses[best.candidate]) * weight) for x in losses]
    )
    summary = merge(by_chunk(summarise, best.losses, labels.weight))
    # A fold moves an inner total by its own loss and by about as much through the other folds.
    in_reach = summary.weight * (grid.risks - grid.errors - best.risk) <= 10 * abs(shifts).max(
        axis=1
    )
    standard_error = summary.scale * np.sqrt(summary.moments[0, 2])
    matters = abs(shifts).sum(axis=1) > 0.05 * standard_error * weight.sum()
    return np.union1d(np.flatnonzero(in_reach & matters), [best.candidate])


def _held_out_by_choice(
    study: Study, outer: Ints, choices: Ints, best: int
) -> list[tuple[Ints, Floats]]:
    changed = []
    for candidate in np.setdiff1d(choices, [best]):
        sets = study.data.folds.joined(np.sort(outer[choices == candidate]))
        changed.append((sets.rows, study.held_out(sets, candidate)))
    return changed


def _inner_sums(study: Study, candidates: Ints, outer: Ints, rough: bool) -> Floats:
    """(candidates, outer): the other folds' total held-out loss when an outer fold is gone."""
    sums = np.full((len(study.grid), len(outer)), np.nan)
    failure = None
    for route in study.routes:
        members = [c for c in route.candidates if c in candidates]
        if members and rough:
            sums[members] = _quick_sums(study, members, outer)
        for candidate in members:
            try:
                if rough and np.isnan(sums[candidate]).all():
                    sums[candidate] = _neighbour_sums(study, candidate)[outer]
                unknown = np.isnan(sums[candidate])
                sums[candidate, unknown] = _set_sums(study, candidate, outer[unknown])
            except ValueError as error:
                # A candidate that cannot be fitted on two rows fewer is never chosen.
                sums[candidate], failure = np.inf, error
    if failure is not None and np.isinf(sums[candidates]).all():
        raise failure
    return sums[candidates]


def _set_sums(study: Study, candidate: int, outer: Ints) -> Floats:
    count = len(study.data.folds)
    if len(outer) == count:
        first, second = np.triu_indices(count, 1)
        losses = pair_losses(study, candidate, first, second)
        totals = np.bincount(first, losses[:, 1], count) + np.bincount(second, losses[:, 0], count)
        return totals[outer]
    slot, second = np.nonzero(outer[:, None] != np.arange(count))
    return np.bincount(slot, pair_losses(study, candidate, outer[slot], second)[:, 1], len(outer))


def _neighbour_sums(study: Study, candidate: int) -> Floats:
    """For every row; NaN if the engine has no neighbours."""
    engine, local = study.engine(candidate)
    n_rows = study.data.n_rows
    if engine.neighbour_pairs(local) is None or _must_watch(study, candidate):
        return np.full(n_rows, np.nan)
    losses, weight = (
        np.asarray(evaluate(study, candidate).losses),
        _weights(study, np.arange(n_rows)),
    )
    sums = losses @ weight - losses * weight
    for rows, others, changes in neighbour_changes(study, candidate, losses):
        sums += np.bincount(others.ravel(), (changes * weight[rows, None]).ravel(), n_rows)
    return sums


def _must_watch(study: Study, candidate: int) -> bool:
    """Whether a pair might change a step's structure, on data small enough to see to that."""
    watched = bool(study.route(candidate).encoding.watches)
    return watched and study.engine(candidate)[0].pairs_are_exact and study.data.n_rows <= 200


def _quick_sums(study: Study, members: list[int], outer: Ints) -> Floats:
    """(members, outer) sums by an engine's quick leave-two-out; NaN where it cannot tell."""
    engine, _ = study.engine(members[0])
    sums = np.full((len(members), len(outer)), np.nan)
    if _must_watch(study, members[0]):
        return sums
    design = engine.design
    size = max(_OUTER_ROWS_AT_ONCE, design.n_columns)
    for part in slices(len(outer), size):
        quick = [engine.pairs(outer[part], study.engine(c)[1]) for c in members]
        if any(function is None for function in quick):
            break
        work = partial(_block_sums, quick, study.loss, outer[part])
        width = max(len(outer[part]) * (design.n_classes or 1), design.n_columns)
        sums[:, part], unknown = design.blocks.reduce(work, _add_sums, width)
        _add_unknown(study, members, outer[part], sums[:, part], unknown)
    return sums


def _add_unknown(
    study: Study, members: list[int], outer: Ints, sums: Floats, unknown: list[Ints]
) -> None:
    """Add the losses of the (member, outer slot, row) entries that the quick pass left out."""
    entries = np.concatenate([np.empty((0, 3), np.intp), *unknown])
    for local in np.unique(entries[:, 0]):
        _, slot, rows = entries[entries[:, 0] == local].T
        losses = pair_losses(study, members[local], outer[slot], rows)[:, 1]
        sums[local] += np.bincount(slot, losses, len(outer))


def _add_sums(
    a: tuple[Floats, list[Ints]], b: tuple[Floats, list[Ints]]
) -> tuple[Floats, list[Ints]]:
    return add(a[0], b[0]), a[1] + b[1]


def _block_sums(
    quick: list[Callable[[Block], Array]], loss: Loss, outer: Ints, block: Block
) -> tuple[Floats, list[Ints]]:
    block = block.to_host()
    positions = block.positions
    same = np.flatnonzero((outer >= positions[0]) & (outer <= positions[-1]))
    sums, unknown = np.empty((len(quick), len(outer))), []
    for local, function in enumerate(quick):
        outputs = to_host(function(block))
        outputs[same, outer[same] - positions[0]] = np.nan
        losses = loss(block.y, outputs)
        losses[same, outer[same] - positions[0]] = 0
        sums[local] = weighted_sums(losses, block.weight)
        if np.isnan(sums[local]).any():
            slot, rows = np.nonzero(np.isnan(losses))
            unknown.append(np.column_stack([np.full(len(slot), local), slot, positions[rows]]))
            losses[slot, rows] = 0
            sums[local] = weighted_sums(losses, block.weight)
    return sums, unknown
