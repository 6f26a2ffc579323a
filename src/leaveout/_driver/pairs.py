"""How the held-out loss of one fold changes when a second is left out too."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import add

import numpy as np

from leaveout._data.arrays import to_host
from leaveout._data.blocks import Block, slices
from leaveout._data.folds import pass_width
from leaveout._data.per_row import at
from leaveout._driver.evaluation import Evaluation, weighted_mean
from leaveout._driver.grid import fold_sums, weighted_sums
from leaveout._driver.study import Study
from leaveout._engines.base import FoldOutputs
from leaveout._inference.interval import Pairs
from leaveout._losses import Loss
from leaveout._threads import serial_blas, spread
from leaveout._types import Array, Floats, Ints

_GRID_ROWS = 200
_NEIGHBOUR_ROWS = 2_000
_LEAST_PAIRS, _MOST_PAIRS = 20, 2_000
_PAIR_SECONDS = 0.004
_REMOVED_ROWS_AT_ONCE = 2**20


@dataclass(frozen=True, eq=False)
class PairSample:
    """The error bar's evidence on stability; `key` tells whether two samples share their pairs."""

    pairs: Pairs
    key: bytes

    def minus(self, other: "PairSample") -> Pairs:
        """The evidence for the difference of two models' losses."""
        a, b = self.pairs, other.pairs
        if self.key == other.key:
            return Pairs(a.forward - b.forward, a.backward - b.backward, a.share)
        # The cross term is unknown. Models mostly move together, so leaving it out is cautious.
        forward = np.r_[a.forward * np.sqrt(a.share), b.forward * np.sqrt(b.share)]
        backward = np.r_[a.backward * np.sqrt(a.share), b.backward * np.sqrt(b.share)]
        return Pairs(forward, backward, 1.0)


def sample_pairs(study: Study, result: Evaluation) -> PairSample:
    """Leave-two-out changes on a sample of pairs of folds, the cheapest way that the engine has."""
    engine, local = study.engine(result.candidate)
    try:
        if len(study.data.folds) < 3:
            return _no_pairs()
        if study.data.folds.codes is None:
            if (neighbours := engine.neighbour_pairs(local)) is not None:
                return _among_neighbours(study, result, neighbours)
            grid = engine.design.probe.part(slice(0, min(_GRID_ROWS, len(engine.design.probe))))
            with serial_blas():
                if (quick := engine.pairs(grid.positions, local)) is not None:
                    return _on_grid(study, result, grid, quick)
        return _by_sets(study, result)
    except ValueError:
        # The model cannot be fitted on so few rows, or without a rare class or level.
        return _no_pairs()


def draw_pairs(units: int, count: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """`count` distinct unordered pairs of `units` things, or all of them if there are no more."""
    total = units * (units - 1) // 2
    if count >= total:
        return np.triu_indices(units, 1)
    # Pair t joins unit t mod n to the one 1 + t div n further round a circle.
    step, first = np.divmod(rng.choice(total, count, replace=False), units)
    return first, (first + step + 1) % units


def pair_losses(study: Study, candidate: int, first: Ints, second: Ints) -> Floats:
    """(pairs, 2) weighted sums of the losses of two folds, when both are left out."""
    if (found := pair_losses_in_a_pass(study, [candidate], first, second)) is not None:
        return found[0]
    folds, labels = study.data.folds, study.data.labels
    sums = np.empty((len(first), 2))
    width = 2 * folds.mean_size * (labels.n_classes or 1)
    for part in slices(len(first), max(1, _REMOVED_ROWS_AT_ONCE // width)):
        sets = folds.joined(first[part], second[part])
        losses = study.loss(at(labels.y, sets.rows), study.held_out(sets, candidate))
        losses *= labels.weights_at(sets.rows)
        slots = 2 * sets.owners + (folds.containing(sets.rows) == second[part][sets.owners])
        sums[part] = np.bincount(slots, losses).reshape(-1, 2)
    return sums


def pair_losses_in_a_pass(
    study: Study, candidates: Sequence[int], first: Ints, second: Ints
) -> Floats | None:
    """`pair_losses` for each of some candidates of one route, or None if the engine cannot."""
    folds = study.data.folds.sets
    if folds is None or not len(first):
        return None
    if study.route(candidates[0]).encoding.watches and study.data.blocks.resident:
        return None  # A pair may need its steps refitted, which rows in memory allow.
    engine, table = study.engine(candidates[0])[0], np.column_stack([first, second])
    local = [study.engine(candidate)[1] for candidate in candidates]
    if (on := engine.without_folds(folds, table, local)) is None:
        return None
    work = partial(_slot_sums, on, study.loss, (len(candidates), table.size))
    sums = engine.design.blocks.reduce(work, add, pass_width(len(folds), engine.design.n_columns))
    return sums.reshape(len(candidates), -1, 2)


def _slot_sums(on: FoldOutputs, loss: Loss, shape: tuple[int, int], block: Block) -> Floats:
    sums = np.zeros(shape)
    for slots, rows, outputs in on(block):
        sums[:, slots] += weighted_sums(loss(rows.y, outputs), rows.weight)
    return sums


def neighbour_changes(
    study: Study, candidate: int, losses: Floats
) -> Iterator[tuple[slice | Ints, Ints, Floats]]:
    """Block by block: the rows, their (rows, k) neighbours, and the change without each one."""
    engine, local = study.engine(candidate)
    neighbours = engine.neighbour_pairs(local)
    assert neighbours is not None
    y = np.asarray(study.data.labels.y)
    every = Block(slice(0, len(y)), np.empty((len(y), 0)), y, None)

    def changes(block: Block) -> tuple[slice | Ints, Ints, Floats]:
        others, outputs = neighbours(block)
        return (
            block.rows,
            others,
            (study.loss(block.y, outputs.swapaxes(0, 1)) - losses[block.rows]).T,
        )

    width = neighbours(every.part(slice(0, 1)))[1].size
    return spread(changes, every.split(width), engine.design.blocks.threads)


def _no_pairs() -> PairSample:
    return PairSample(Pairs(np.empty(0), np.empty(0), 0.0), b"")


def mean_weight(study: Study) -> float:
    weight = study.data.labels.weight
    return 1.0 if weight is None else weighted_mean(weight, None)


def _changes(study: Study, block: Block, outputs: Array, losses: Floats) -> Floats:
    """Weighted (..., rows) changes from `losses`; 0 where the engine could not tell."""
    changes = study.loss(block.y, to_host(outputs)) - losses
    if block.weight is not None:
        changes *= block.weight / mean_weight(study)
    changes[np.isnan(changes)] = 0
    return changes


def _on_grid(
    study: Study, result: Evaluation, grid: Block, quick: Callable[[Block], Array]
) -> PairSample:
    changes = _changes(study, grid, quick(grid), at(result.losses, grid.positions))
    upper = ~np.tri(len(grid), dtype=bool)
    forward, backward = changes[upper], changes.T[upper]
    return PairSample(Pairs(forward, backward, 1 / len(forward)), grid.positions.tobytes())


def _among_neighbours(
    study: Study, result: Evaluation, neighbours: Callable[[Block], tuple[Ints, Floats]]
) -> PairSample:
    design = study.route(result.candidate).encoding.design

    def around(block: Block) -> tuple[Ints, Floats]:
        others, outputs = neighbours(block)
        losses = at(result.losses, block.positions)
        return others, _changes(study, block, outputs.swapaxes(0, 1), losses).T

    sample = design.probe.part(slice(0, min(_NEIGHBOUR_ROWS, len(design.probe))))
    others, changes = around(sample)
    if others.size > 10 * _NEIGHBOUR_ROWS and design.n_rows > len(sample):
        # With many neighbours each, fewer rows give as many pairs.
        size = max(_LEAST_PAIRS, 10 * _NEIGHBOUR_ROWS // others.shape[1])
        sample, others, changes = sample.part(slice(0, size)), others[:size], changes[:size]
    which, slot = np.nonzero(changes)
    if not len(which):
        return _no_pairs()
    first = sample.positions[which]
    second, back = np.unique(others[which, slot], return_inverse=True)
    their_others, their_changes = around(design.take(second))
    backward = (their_changes[back] * (their_others[back] == first[:, None])).sum(axis=1)
    pairs = Pairs(changes[which, slot], backward, 1 / (len(sample) * (design.n_rows - 1)))
    return PairSample(pairs, first.tobytes() + second[back].tobytes())


def _by_sets(study: Study, result: Evaluation) -> PairSample:
    folds = study.data.folds
    engine, _ = study.engine(result.candidate)
    affordable = int(_PAIR_SECONDS / engine.set_cost(2 * folds.mean_size))
    count = min(max(affordable, min(_LEAST_PAIRS, len(folds)), len(folds) // 25), _MOST_PAIRS)
    first, second = draw_pairs(len(folds), count, study.data.random("pairs"))
    alone = fold_sums(study, result.losses, np.column_stack([first, second]))
    fold_weight = mean_weight(study) * folds.n_rows / len(folds)
    changes = (pair_losses(study, result.candidate, first, second) - alone) / fold_weight
    pairs = Pairs(changes[:, 0], changes[:, 1], 1 / len(first))
    return PairSample(pairs, first.tobytes() + second.tobytes())
