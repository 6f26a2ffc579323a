"""Leave-two-out for a model whose prediction at a row depends on a few other rows only."""

from collections.abc import Iterator

import numpy as np

from leaveout._data.arrays import sums_by
from leaveout._data.blocks import Block
from leaveout._data.per_row import at
from leaveout._driver.evaluation import Evaluation, evaluate
from leaveout._driver.two_out.sets import LEAST_PAIRS, TwoOut
from leaveout._inference.pairs import NO_PAIRS, Pairs
from leaveout._threads import spread
from leaveout._types import Floats, Ints

_SAMPLED_ROWS = 2_000


class NeighbourTwoOut(TwoOut):
    def outer_splits(self) -> int:
        return len(self.splits)

    def changes(self, result: Evaluation) -> Iterator[tuple[Ints, Floats]]:
        """Block by block: the (rows, k) neighbours, and the weighted change without each one."""
        labels, engine = self.study.labels, self.study.engine(result.candidate)[0]
        y, losses = np.asarray(labels.y), np.asarray(result.losses)
        weight = None if labels.weight is None else np.asarray(labels.weight)
        every = Block(slice(0, len(y)), np.empty((len(y), 0)), y, weight)

        def around(block: Block) -> tuple[Ints, Floats]:
            return self._around(result.candidate, losses, block)

        width = around(every.part(slice(0, 1)))[1].size * result.outputs.shape[1]
        return spread(around, every.split(width), engine.design.blocks.threads)

    def _around(self, candidate: int, losses: Floats, block: Block) -> tuple[Ints, Floats]:
        engine, local = self.study.engine(candidate)
        neighbours = engine.neighbour_pairs(local)
        assert neighbours is not None
        others, outputs = neighbours(block)
        return others, self._changes(block, outputs.swapaxes(0, 1), at(losses, block.positions)).T

    def _sample(self, result: Evaluation) -> Pairs:
        design = self.study.route(result.candidate).encoding.design
        sample = design.probe.part(slice(0, min(_SAMPLED_ROWS, len(design.probe))))
        others, changes = self._around(result.candidate, result.losses, sample)
        if others.size > 10 * _SAMPLED_ROWS and design.n_rows > len(sample):
            # With many neighbours each, fewer rows give as many pairs.
            size = max(LEAST_PAIRS, 10 * _SAMPLED_ROWS // others.shape[1])
            sample, others, changes = sample.part(slice(0, size)), others[:size], changes[:size]
        which, slot = np.nonzero(changes)
        if not len(which):
            return NO_PAIRS
        first = sample.positions[which]
        second, back = np.unique(others[which, slot], return_inverse=True)
        theirs, their_changes = self._around(result.candidate, result.losses, design.take(second))
        backward = (their_changes[back] * (theirs[back] == first[:, None])).sum(axis=1)
        share = 1 / (len(sample) * (design.n_rows - 1))
        return Pairs(changes[which, slot], backward, share, np.stack([first, second[back]]))

    def _shortcut_sums(self, members: list[int], outer: Ints) -> Floats:
        study, n_rows = self.study, self.splits.n_rows
        sums = np.full((len(members), len(outer)), np.nan)
        weight = study.labels.weights_at(np.arange(n_rows))
        for slot, candidate in enumerate(members):
            if self._must_watch(candidate):
                continue
            result = evaluate(study, candidate)
            losses = np.asarray(result.losses) * weight
            totals = losses.sum() - losses
            try:
                for others, changes in self.changes(result):
                    totals += sums_by(others.ravel(), changes.ravel(), n_rows) * study.mean_weight
            except ValueError:
                continue  # Too few rows are left for this k, as the exact losses will say.
            sums[slot] = totals[outer]
        return sums
