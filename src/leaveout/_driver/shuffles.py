"""Data in which the targets are dealt to other rows, and the risks that a study has on those."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain

import numpy as np

from leaveout._data.arrays import to_host
from leaveout._data.blocks import slices
from leaveout._data.dataset import Dataset
from leaveout._data.memory import at_once, may_keep
from leaveout._data.row_sets import RowSets
from leaveout._data.splits import Splits
from leaveout._driver.evaluation import evaluate
from leaveout._driver.study import Study
from leaveout._losses import resolve_loss
from leaveout._types import Array, Floats, Ints

_CACHED_FLOATS = 2**13


class Shuffler:
    """Draws *donors*: for each row, the row whose target it gets.

    What is dealt are the rows, or whole groups if each has one target. In time or space a shuffle
    would break the likeness of neighbours, so there they are shifted round a circle.
    """

    def __init__(self, data: Dataset) -> None:
        self._data, self._labels = data, data.labels.take(np.arange(data.n_rows))
        splits, y, weight = data.splits, self._labels.y, self._labels.weight
        self._unit = self._firsts = np.arange(data.n_rows)
        self._strata, self._swaps, self.moves_weights = np.zeros_like(self._unit), False, False
        if (groups := splits.groups) is not None:
            firsts = np.unique(groups, return_index=True)[1]
            self._swaps = np.array_equal(y[firsts][groups], y)
            if self._swaps:
                self._unit, self._firsts, self._strata = groups, firsts, np.zeros_like(firsts)
            elif splits.places is None:
                # Groups of one row have one target each, so they swap among themselves.
                self._strata = np.where(np.bincount(groups)[groups] > 1, groups + 1, 0)
        if weight is not None:
            # Rows of no weight keep to themselves.
            self._strata = 2 * self._strata + (np.bincount(self._unit, weight) > 0)
            kinds = np.unique(y, axis=0, return_index=True, return_inverse=True)
            by_target = np.array_equal(weight[kinds[1]][kinds[2].ravel()], weight)
            self.moves_weights = (by_target or not self._swaps) and np.ptp(weight[weight > 0]) > 0

    @property
    def description(self) -> str:
        splits = self._data.splits
        what = "the targets of whole groups" if self._swaps else "the targets"
        how = "shifted in time" if splits.is_forward else "shifted in space"
        within = splits.groups is not None and not self._swaps and splits.places is None
        return f"{what} {how if splits.is_dependent else 'shuffled'}{' within groups' * within}"

    def draw(self, count: int, batch: int, purpose: str) -> Iterator[Ints]:
        """(permutations, rows) batches of `count` donors, or of all shifts if there are fewer."""
        rng, strata, places = self._data.random(purpose), self._strata, self._line
        own, dependent = np.lexsort((places, strata)), self._data.splits.is_dependent
        cuts = rng.permutation(np.unique(places)[1:])[:count] if dependent else np.arange(count)
        for part in slices(len(cuts), batch):
            if dependent:
                order = np.argsort(
                    2 * strata[own] + (places[own] < cuts[part, None]), kind="stable"
                )
            else:
                order = np.argsort(2 * strata[own] + rng.random((len(cuts[part]), len(own))))
            yield self._firsts[own][order[:, np.argsort(own)[self._unit]]]

    @cached_property
    def _line(self) -> np.ndarray:
        """Each unit's place on the circle."""
        splits = self._data.splits
        if splits.timeline is not None:
            return splits.timeline.times[self._firsts]
        if splits.places is None:
            return self._firsts
        return _raster(splits.places[self._firsts])

    def dealt(self, donors: Ints) -> Dataset:
        """The data with the donors' targets. A weight goes with its target."""
        data, labels = self._data, self._labels.take(donors)
        if not self.moves_weights:
            labels = replace(labels, weight=self._labels.weight)
        # The folds of classes may be stratified, and must stay as well balanced.
        stays = labels.classes is None or data.splits.is_dependent
        return data.with_labels(labels, data.splits if stays else _following(data.splits, donors))


class QuickRisks:
    """The least risk of each of `count` permutations, where the engines can do many at once."""

    def __init__(self, study: Study, count: int) -> None:
        self._study, self._maps, n_rows = study, dict[int, Floats](), study.data.n_rows
        self._keeps_maps = n_rows < count and may_keep(
            n_rows * study.data.splits.n_entries * len(study.grid)
        )
        most = at_once(n_rows * max(8, study.labels.n_classes or len(study.labels.targets)))
        self.batch = min(_CACHED_FLOATS // n_rows + 1, most) if self._keeps_maps else most

    def __call__(self, donors: Ints) -> Floats:
        """NaN for the permutations that need a study of their own."""
        study, rows, risks = self._study, self._study.data.splits.rows, []
        targets = to_host(study.data.labels.y)[donors]
        scored = (targets if rows is None else targets[:, rows]).reshape(-1, *targets.shape[2:])
        weight = None if study.labels.weight is None else to_host(study.labels.weight)
        for candidate in chain.from_iterable(route.candidates for route in study.routes):
            if (outputs := self._outputs(candidate, targets)) is None:
                return np.full(len(donors), np.nan)
            losses = study.loss(scored, outputs.reshape(len(scored), -1))
            risks.append(np.average(losses.reshape(len(donors), -1), axis=1, weights=weight))
        return np.min(risks, axis=0)

    def _outputs(self, candidate: int, targets: Array) -> Floats | None:
        study, data = self._study, self._study.data
        if candidate not in self._maps:
            engine, local = study.engine(candidate)
            if data.labels.classes is not None or not engine.linear_in_y:
                plain = data.splits.by_row and not len(study.fragile_rows(candidate))
                return engine.relabelled(targets, local, study.loss.binary) if plain else None
            if engine.method != "exact" or targets.shape[2] > 1:
                return None
            if not self._keeps_maps:
                return self._as_targets(candidate, targets[..., 0].T.copy())
            # The outputs for the unit vectors are the linear map itself.
            self._maps[candidate] = self._as_targets(candidate, np.eye(data.n_rows))
        return targets[..., 0] @ self._maps[candidate]

    def _as_targets(self, candidate: int, y: Floats) -> Floats:
        """The (targets, entries) outputs of one study of many targets."""
        study, labels = self._study, replace(self._study.data.labels, y=y, flat=False)
        data = study.data.with_labels(labels, study.data.splits)
        stacked = replace(
            study, grid=[study.grid[candidate]], data=data, loss=resolve_loss(None, labels)
        )
        return evaluate(stacked, 0).outputs.T


def _following(splits: Splits, donors: Ints) -> Splits:
    """The splits in which each row has its donor's part."""
    if splits.is_partition:
        return splits if splits.codes is None else replace(splits, codes=splits.codes[donors])
    every = np.arange(len(splits))
    scored = (splits.row_of(entries) for entries in splits.entries_of(every))
    removed, tested = (
        RowSets.of([np.flatnonzero(np.isin(donors, rows)) for rows in sets])
        for sets in (splits.removed_by(every), scored)
    )
    return Splits.listed(splits.n_rows, removed, tested).with_groups(splits.groups)


def _raster(points: Floats) -> Ints:
    """Ranks along strips of equal counts: a shift of those moves the map as on a torus."""
    centred = points - points.mean(axis=0)
    axes, lengths, _ = np.linalg.svd(centred, full_matrices=False)
    along, across = axes[:, 0], axes[:, :2][:, -1]
    narrowness = lengths[1] / lengths[0] if len(lengths) > 1 and lengths[0] else 0
    height = max(1, round(np.sqrt(len(points) * narrowness)))
    return np.argsort(np.lexsort((across, np.argsort(np.argsort(along)) // height)))
