"""Leave-two-out by an engine's formula for a table of pairs of rows."""

from collections.abc import Callable
from functools import partial

import numpy as np

from leaveout._data.arrays import sums_by, to_host, weighted_sums
from leaveout._data.blocks import Block, add_pairs, slices
from leaveout._data.per_row import at
from leaveout._driver.evaluation import Evaluation
from leaveout._driver.two_out.sample import PairSample
from leaveout._driver.two_out.sets import TwoOut
from leaveout._inference.interval import Pairs
from leaveout._losses import Loss
from leaveout._threads import serial_blas
from leaveout._types import Array, Floats, Ints

_OUTER_ROWS_AT_ONCE = 256
# Pairs of rows times candidates: all are done up to the first, and otherwise about the second.
_MOST_PAIRS, _SAMPLED_PAIRS = 10**9, 3 * 10**7

# Sums, and the (member, outer slot, row) entries that they lack.
_Partial = tuple[Floats, list[Ints]]


class QuickTwoOut(TwoOut):
    sampled_rows = 200

    def is_exact(self, candidate: int) -> bool:
        return self.study.engine(candidate)[0].pairs_are_exact

    def outer_splits(self) -> int:
        count = len(self.splits)
        each = count * len(self.study.grid)
        return count if count * each <= _MOST_PAIRS else max(1, _SAMPLED_PAIRS // each)

    def table(self, candidate: int, removed: Ints, block: Block) -> Array:
        """(removed, rows, outputs) outputs at a block of the design, by the shortcut."""
        engine, local = self.study.engine(candidate)
        with serial_blas():
            quick = engine.pairs(removed, local)
            assert quick is not None
            return to_host(quick(block))

    def _sample(self, result: Evaluation) -> PairSample:
        probe = self.study.engine(result.candidate)[0].design.probe
        block = probe.part(slice(0, min(self.sampled_rows, len(probe))))
        rows = block.positions
        outputs = self.table(result.candidate, rows, block)
        changes = self._changes(block, outputs, at(result.losses, rows))
        upper = ~np.tri(len(rows), dtype=bool)
        forward, backward = changes[upper], changes.T[upper]
        second, first = (
            np.broadcast_to(side, upper.shape)[upper] for side in (rows[:, None], rows)
        )
        pairs = Pairs(forward, backward, 1 / len(forward))
        return self._free_of_classes(PairSample(pairs, first, second))

    def _shortcut_sums(self, members: list[int], outer: Ints) -> Floats:
        study, (engine, _) = self.study, self.study.engine(members[0])
        design, sums = engine.design, np.full((len(members), len(outer)), np.nan)
        if self._must_watch(members[0]):
            return sums
        for part in slices(len(outer), max(_OUTER_ROWS_AT_ONCE, design.n_columns)):
            offered = (engine.pairs(outer[part], study.engine(c)[1]) for c in members)
            quick = [function for function in offered if function is not None]
            if len(quick) < len(members):
                break
            work = partial(_block_sums, quick, study.loss, outer[part])
            width = max(2 * len(outer[part]) * (design.n_classes or 1), design.n_columns)
            sums[:, part], lacking = design.blocks.reduce(work, add_pairs, width)
            unknown = np.concatenate([np.empty((0, 3), np.intp), *lacking])
            for local in np.unique(unknown[:, 0]):
                _, slot, rows = unknown[unknown[:, 0] == local].T
                losses = self.losses(members[local], outer[part][slot], rows)[:, 1]
                sums[local, part] += sums_by(slot, losses, len(outer[part]))
        return sums


def _block_sums(
    quick: list[Callable[[Block], Array]], loss: Loss, outer: Ints, block: Block
) -> _Partial:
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
