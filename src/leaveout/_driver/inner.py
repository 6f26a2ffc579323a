"""The inner loop of nested tuning: the other folds' total held-out loss when one fold is gone."""

from collections.abc import Callable
from functools import partial

import numpy as np

from leaveout._data.arrays import sums_by, to_host
from leaveout._data.blocks import Block, slices
from leaveout._driver.evaluation import evaluate
from leaveout._driver.grid import weighted_sums
from leaveout._driver.pairs import neighbour_changes, pair_losses, pair_losses_in_a_pass
from leaveout._driver.study import Study
from leaveout._losses import Loss
from leaveout._types import Array, Floats, Ints

_OUTER_ROWS_AT_ONCE = 256


def inner_sums(study: Study, candidates: Ints, outer: Ints, rough: bool) -> Floats:
    """(candidates, outer) totals. With `rough`, an inexact quick leave-two-out may serve."""
    sums = np.full((len(study.grid), len(outer)), np.nan)
    failure, count = None, len(study.data.folds)
    for route in study.routes:
        members = [c for c in route.candidates if c in candidates]
        if members and rough:
            sums[members] = _quick_sums(study, members, outer)
        elif members and study.data.folds.codes is not None:
            sums[members] = _set_sums(partial(pair_losses_in_a_pass, study, members), count, outer)
        for candidate in members:
            try:
                if rough and np.isnan(sums[candidate]).all():
                    sums[candidate] = _neighbour_sums(study, candidate)[outer]
                unknown = np.isnan(sums[candidate])
                sums[candidate, unknown] = _set_sums(
                    partial(pair_losses, study, candidate), count, outer[unknown]
                )
            except ValueError as error:
                # A candidate that cannot be fitted on two rows fewer is never chosen.
                sums[candidate], failure = np.inf, error
    if failure is not None and np.isinf(sums[candidates]).all():
        raise failure
    return sums[candidates]


def _set_sums(
    losses_of: Callable[[Ints, Ints], Floats | None], count: int, outer: Ints
) -> Floats | float:
    """(..., outer) totals from the (..., pairs, 2) losses of pairs of `count` folds, or NaN."""
    if len(outer) == count:
        first, second = np.triu_indices(count, 1)
    else:
        slot, second = np.nonzero(outer[:, None] != np.arange(count))
        first = outer[slot]
    if (losses := losses_of(first, second)) is None:
        return np.nan

    def totals(pairs: Floats) -> Floats:
        if len(outer) < count:
            return sums_by(slot, pairs[:, 1], len(outer))
        return (sums_by(first, pairs[:, 1], count) + sums_by(second, pairs[:, 0], count))[outer]

    return totals(losses) if losses.ndim == 2 else np.array([totals(own) for own in losses])


def _neighbour_sums(study: Study, candidate: int) -> Floats:
    """For every row; NaN if the engine has no neighbours."""
    engine, local = study.engine(candidate)
    n_rows = study.data.n_rows
    if engine.neighbour_pairs(local) is None or _must_watch(study, candidate):
        return np.full(n_rows, np.nan)
    losses, weight = (
        np.asarray(evaluate(study, candidate).losses),
        study.data.labels.weights_at(np.arange(n_rows)),
    )
    sums = losses @ weight - losses * weight
    for rows, others, changes in neighbour_changes(study, candidate, losses):
        sums += sums_by(others.ravel(), (changes * weight[rows, None]).ravel(), n_rows)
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
        offered = (engine.pairs(outer[part], study.engine(c)[1]) for c in members)
        quick = [function for function in offered if function is not None]
        if len(quick) < len(members):
            break
        work = partial(_block_sums, quick, study.loss, outer[part])
        width = max(2 * len(outer[part]) * (design.n_classes or 1), design.n_columns)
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
        sums[local] += sums_by(slot, losses, len(outer))


def _add_sums(
    a: tuple[Floats, list[Ints]], b: tuple[Floats, list[Ints]]
) -> tuple[Floats, list[Ints]]:
    return a[0] + b[0], a[1] + b[1]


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
