"""The leave-two-out that every engine and split has: fit without the rows of both splits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import add

import numpy as np

from leaveout._data.arrays import sums_by, to_host, weighted_sums
from leaveout._data.blocks import Block, slices
from leaveout._data.memory import at_once
from leaveout._data.per_row import at
from leaveout._data.row_sets import RowSets
from leaveout._data.splits import pass_width
from leaveout._driver.evaluation import Evaluation
from leaveout._driver.study import Study
from leaveout._engines.base import FoldOutputs
from leaveout._inference.pairs import NO_PAIRS, Pairs, draw_pairs
from leaveout._inference.units import summarise_entries
from leaveout._losses import Loss
from leaveout._types import Array, Floats, Ints

LEAST_PAIRS, _MOST_PAIRS = 20, 2_000
_PAIR_SECONDS = 0.004
# An approximate engine steps towards many folds, but each pair of folds costs a pass over all rows.
_MOST_PAYING_FOLDS = 2_500


class TwoOut:
    """Subclasses add a shortcut, which serves `sample` and `inner_sums`; `losses` stays exact."""

    def __init__(self, study: Study) -> None:
        self.study, self.splits = study, study.data.splits

    def is_exact(self, candidate: int) -> bool:
        """Whether a subclass's shortcut gives what refits would."""
        return self.study.engine(candidate)[0].pairs_are_exact

    def seconds(self, candidate: int) -> float:
        """The cost of `losses` for each pair, by the engine's formula."""
        return self.study.engine(candidate)[0].set_cost(2 * self.splits.mean_removed)

    def outer_splits(self) -> int:
        """For how many splits the shortcut can afford the grid's `inner_sums`."""
        return 0

    def losses(self, candidate: int, first: Ints, second: Ints) -> Floats:
        """(pairs, 2) weighted sums of the losses of two splits, when both are left out.

        An entry counts only if the other split trains on its row.
        """
        if (found := self._losses_in_a_pass([candidate], first, second)) is not None:
            return found[0]
        study, splits = self.study, self.splits
        sums = np.zeros((len(first), 2))
        width = 8 * splits.mean_removed * (study.labels.n_classes or 1)
        for part in slices(len(first), at_once(width)):
            entries = self._entries(first[part], second[part])
            scored = RowSets(splits.row_of(entries.rows), entries.bounds[::2])
            if not len(needed := np.flatnonzero(scored.sizes)):
                continue
            removed = splits.removed_by(first[part][needed], second[part][needed])
            outputs = study.held_out(removed, candidate, scored.select(needed))
            losses = study.loss(at(study.labels.y, entries.rows), outputs)
            losses *= study.labels.weights_at(entries.rows)
            sums[part] = sums_by(entries.owners, losses, len(entries)).reshape(-1, 2)
        return sums

    def sample_size(self, candidate: int) -> int:
        """For how many pairs the error bar fits."""
        count = len(self.splits)
        if count < 3 or self.splits.is_forward:
            return 0
        affordable = int(_PAIR_SECONDS / self.seconds(candidate))
        stepped = self.study.engine(candidate)[0].method == "approximate" and not self.splits.by_row
        paying = min(count, _MOST_PAYING_FOLDS) if stepped else count
        size = max(affordable, min(LEAST_PAIRS, count), paying // 25)
        return min(size, _MOST_PAIRS, count * (count - 1) // 2)

    def sample(self, result: Evaluation) -> Pairs:
        """Changes of the loss on a sample of pairs, for the error bar."""
        # A forward split never trains on the rows of a later one, so one of two changes is 0.
        if len(self.splits) < 3 or self.splits.is_forward:
            return NO_PAIRS
        if (dependence := self.study.dependence(result.candidate)) is not None:
            return NO_PAIRS.with_noise(np.sqrt(dependence.covariance) * self._usual_error(result))
        try:
            return self._sample(result)
        except ValueError:
            # The model cannot be fitted on so few rows, or without a rare class or level.
            return NO_PAIRS

    def inner_sums(self, candidates: Ints, outer: Ints) -> Floats:
        """(candidates, outer) total losses of the other splits, when an outer one is gone too."""
        sums = np.full((len(self.study.grid), len(outer)), np.nan)
        failure = None
        for route in self.study.routes:
            if not (members := [c for c in route.candidates if c in candidates]):
                continue
            sums[members] = self._shortcut_sums(members, outer)
            engine = self.study.engine(members[0])[0]
            with engine.in_turn([route.candidates.index(c) for c in members]):
                for candidate in members:
                    unknown = np.isnan(sums[candidate])
                    try:
                        losses = partial(self.losses, candidate)
                        sums[candidate, unknown] = self._totals(losses, outer[unknown])
                    except ValueError as error:
                        # A candidate that cannot be fitted on two rows fewer is never chosen.
                        sums[candidate], failure = np.inf, error
        if failure is not None and np.isinf(sums[candidates]).all():
            raise failure
        return sums[candidates]

    def _shortcut_sums(self, members: list[int], outer: Ints) -> Floats | float:
        """`inner_sums` for some candidates of one route; NaN where the shortcut cannot tell."""
        if self.splits.codes is None:
            return np.nan
        return self._totals(partial(self._losses_in_a_pass, members), outer)

    def _sample(self, result: Evaluation) -> Pairs:
        study, count = self.study, len(self.splits)
        size = self.sample_size(result.candidate)
        first, second = draw_pairs(count, size, study.data.random("pairs"))
        entries = self._entries(first, second)
        alone = at(result.losses, entries.rows) * study.labels.weights_at(entries.rows)
        changes = self.losses(result.candidate, first, second)
        changes -= sums_by(entries.owners, alone, len(entries)).reshape(-1, 2)
        changes /= study.mean_weight * self.splits.n_entries / count
        pairs = Pairs(changes[:, 0], changes[:, 1], 1 / len(first), np.stack([first, second]))
        return self._free_of_classes(pairs)

    def _usual_error(self, result: Evaluation) -> float:
        """The standard error that the risk would have if the splits were independent."""
        by_split = replace(self.splits, groups=self.splits.codes)
        return summarise_entries(result.losses, by_split, self.study.labels.weight).standard_error

    def _free_of_classes(self, sample: Pairs) -> Pairs:
        labels = self.study.labels
        if labels.classes is None or sample.splits is None:
            return sample
        entries = self.splits.entries_of(sample.splits.ravel())
        classes = np.asarray(labels.y)[entries.rows]
        leading = classes[entries.bounds[:-1]]
        if (classes != leading[entries.owners]).any():
            return sample
        return sample.within_classes(*leading.reshape(2, -1))

    def _changes(self, block: Block, outputs: Array, losses: Floats) -> Floats:
        """Weighted (..., rows) changes from `losses`; 0 where the engine could not tell."""
        changes = self.study.loss(block.y, to_host(outputs)) - losses
        if block.weight is not None:
            changes *= block.weight / self.study.mean_weight
        changes[np.isnan(changes)] = 0
        return changes

    def _must_watch(self, candidate: int) -> bool:
        """Whether a pair might change a step's structure, on data small enough to see to that."""
        watched = bool(self.study.route(candidate).encoding.watches)
        return watched and self.is_exact(candidate) and self.splits.n_rows <= 200

    def _entries(self, first: Ints, second: Ints) -> RowSets:
        """The entries that count in `losses`: two sets for each pair."""
        splits, table = self.splits, np.column_stack([first, second])
        entries = splits.entries_of(table.ravel())
        if splits.is_partition:
            return entries
        others = splits.removed_by(table[:, ::-1].ravel())
        trained = others.find(entries.owners, splits.row_of(entries.rows)) < 0
        possible = splits.removed_by(first, second).sizes < splits.n_rows
        return entries.where(trained & possible[entries.owners // 2])

    def _totals(
        self, losses_of: Callable[[Ints, Ints], Floats | None], outer: Ints
    ) -> Floats | float:
        """(..., outer) totals from the (..., pairs, 2) losses of pairs of splits, or NaN."""
        count = len(self.splits)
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

    def _losses_in_a_pass(
        self, candidates: Sequence[int], first: Ints, second: Ints
    ) -> Floats | None:
        """`losses` for each of some candidates of one route, or None if the engine cannot."""
        study, folds = self.study, self.splits.entries
        if folds is None or not self.splits.is_partition or not len(first):
            return None
        if study.route(candidates[0]).encoding.watches and study.data.blocks.resident:
            return None  # A pair may need its steps refitted, which rows in memory allow.
        engine, table = study.engine(candidates[0])[0], np.column_stack([first, second])
        local = [study.engine(candidate)[1] for candidate in candidates]
        if (on := engine.without_folds(folds, table, local)) is None:
            return None
        work = partial(_slot_sums, on, study.loss, (len(candidates), table.size))
        width = pass_width(len(folds), engine.design.n_columns)
        return engine.design.blocks.reduce(work, add, width).reshape(len(candidates), -1, 2)


def _slot_sums(on: FoldOutputs, loss: Loss, shape: tuple[int, int], block: Block) -> Floats:
    sums = np.zeros(shape)
    for slots, rows, outputs in on(block):
        sums[:, slots] += weighted_sums(loss(rows.y, outputs), rows.weight)
    return sums
