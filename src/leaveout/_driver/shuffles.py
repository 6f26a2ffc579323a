"""Data in which the targets are dealt to other rows, and the risks that a study has on those."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from leaveout._data.dataset import Dataset
from leaveout._data.row_sets import RowSets
from leaveout._data.splits import Splits
from leaveout._types import Floats, Ints


class Shuffler:
    """Draws *donors*: for each row, the row whose target it gets.

    What is dealt are the rows, or whole groups if each has one target. In time or space a shuffle
    would break the likeness of neighbours, so there they are shifted round a circle.
    """

    def __init__(self, data: Dataset) -> None:
        self._data, self._labels = data, data.labels.take(np.arange(data.n_rows))
        splits, y, weight = data.splits, self._labels.y, self._labels.weight
        self._unit = self._firsts = np.arange(data.n_rows)
        self._strata, self._swaps = np.zeros(data.n_rows, np.intp), False
        if (groups := splits.groups) is not None:
            firsts = np.unique(groups, return_index=True)[1]
            self._swaps = np.array_equal(y[firsts][groups], y)
            if self._swaps:
                self._unit, self._firsts, self._strata = groups, firsts, np.zeros_like(firsts)
            elif splits.places is None:
                self._strata = groups
        if weight is not None:
            # Rows of no weight keep to themselves.
            self._strata = 2 * self._strata + (np.bincount(self._unit, weight) > 0)
            kinds = np.unique(y, axis=0, return_index=True, return_inverse=True)
            by_target = np.array_equal(weight[kinds[1]][kinds[2].ravel()], weight)
            self._moves_weights = by_target or not self._swaps

    @property
    def description(self) -> str:
        splits = self._data.splits
        what = "the targets of whole groups" if self._swaps else "the targets"
        how = "shifted in time" if splits.is_forward else "shifted in space"
        within = splits.groups is not None and not self._swaps and splits.places is None
        return f"{what} {how if splits.is_dependent else 'shuffled'}{' within groups' * within}"

    def draw(self, count: int, purpose: str) -> Iterator[Ints]:
        """`count` donors, or all shifts if there are fewer."""
        rng, strata, places = self._data.random(purpose), self._strata, self._line
        own = np.lexsort((places, strata))
        if self._data.splits.is_dependent:
            cuts = rng.permutation(np.unique(places)[1:])[:count]
            keys = ((places, places < cut, strata) for cut in cuts)
        else:
            keys = ((rng.random(len(own)), strata) for _ in range(count))
        slots = np.argsort(own)[self._unit]
        return (self._firsts[np.lexsort(key)][slots] for key in keys)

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
        if labels.weight is not None and not self._moves_weights:
            labels = replace(labels, weight=self._labels.weight)
        # The folds of classes may be stratified, and must stay as well balanced.
        stays = labels.classes is None or data.splits.is_dependent
        return data.with_labels(labels, data.splits if stays else _following(data.splits, donors))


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
