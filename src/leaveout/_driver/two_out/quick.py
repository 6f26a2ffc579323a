"""Leave-two-out by an engine's formula for a table of pairs of rows."""

from collections.abc import Callable
from functools import partial
from math import isqrt

import numpy as np

from leaveout._data.arrays import sums_by, to_host
from leaveout._data.blocks import Block, add_pairs, slices
from leaveout._data.per_row import at
from leaveout._driver.evaluation import Evaluation
from leaveout._driver.grid import known_sums
from leaveout._driver.two_out.sets import TwoOut
from leaveout._inference.pairs import Pairs
from leaveout._losses import Loss
from leaveout._threads import serial_blas
from leaveout._types import Array, Floats, Ints

_OUTER_ROWS_AT_ONCE = 256
# With many outputs, fewer rows are sampled, so that pairs times outputs stay near the first.
_SAMPLED_OUTPUTS, _LEAST_SAMPLED_ROWS = 400_000, 64
# Pairs of rows times candidates: all are done up to the first, and otherwise about the second.
_MOST_PAIRS, _SAMPLED_PAIRS = 10**9, 3 * 10**7


class QuickTwoOut(TwoOut):
    sampled_rows = 200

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

    def _sample(self, result: Evaluation) -> Pairs:
        probe = self.study.engine(result.candidate)[0].design.probe
        affordable = max(isqrt(_SAMPLED_OUTPUTS // result.outputs.shape[1]), _LEAST_SAMPLED_ROWS)
        block = probe.part(slice(0, min(self.sampled_rows, affordable, len(probe))))
        rows = block.positions
        outputs = self.table(result.candidate, rows, block)
        changes = self._changes(block, outputs, at(result.losses, rows))
        upper = ~np.tri(len(rows), dtype=bool)
        forward, backward = changes[upper], changes.T[upper]
        both = np.stack(
            [np.broadcast_to(side, upper.shape)[upper] for side in (rows, rows[:, None])]
        )
        return self._free_of_classes(Pairs(forward, backward, 1 / len(forward), both))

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
            for local, candidate in enumerate(members):
                slot, rows = np.concatenate(lacking[local :: len(members)]).T
                if len(slot):
                    losses = self.losses(candidate, outer[part][slot], rows)[:, 1]
                    sums[local, part] += sums_by(slot, losses, len(outer[part]))
        return sums


def _block_sums(
    quick: list[Callable[[Block], Array]], loss: Loss, outer: Ints, block: Block
) -> tuple[Floats, list[Ints]]:
    """The (functions, outer) sums, and for each function the entries that its sums lack."""
    block = block.to_host()
    positions = block.positions
    same = np.flatnonzero((outer >= positions[0]) & (outer <= positions[-1]))
    sums, unknown = np.empty((len(quick), len(outer))), []
    for local, function in enumerate(quick):
        outputs = to_host(function(block))
        outputs[same, outer[same] - positions[0]] = np.nan
        losses = loss(block.y, outputs)
        losses[same, outer[same] - positions[0]] = 0
        sums[local], lacking = known_sums(losses, block)
        unknown.append(lacking)
    return sums, unknown
