"""Which removals change the structure of a fitted step."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from leaveout._data.row_sets import RowSets
from leaveout._data.timeline import Timeline
from leaveout._types import Ints, Mask


@dataclass(frozen=True, eq=False)
class Watch:
    """Row `rows[i]` carries `tags[i]`. Removing `limits[tag]` rows with a tag changes the step."""

    rows: Ints
    tags: Ints
    limits: Ints

    def fragile_rows(self) -> Ints:
        """The rows that change the step when left out alone."""
        return self.rows[self.limits[self.tags] <= 1]

    def changed_by(self, sets: RowSets | Timeline, n_rows: int) -> Mask:
        if isinstance(sets, Timeline):
            # A split changes the step until it has seen all but `limits - 1` rows of each tag.
            ranks = sets.ranks[self.rows]
            order = np.lexsort((-ranks, self.tags))
            tags = self.tags[order]
            deciding = (
                np.arange(1, len(tags) + 1) - np.searchsorted(tags, tags) >= self.limits[tags]
            )
            return sets.seen <= ranks[order][deciding].max(initial=-1)
        changed = np.zeros(len(sets), bool)
        rare = self.limits[self.tags] <= sets.sizes.max(initial=0)
        if rare.any():
            carried = (np.ones(rare.sum()), (self.rows[rare], self.tags[rare]))
            members = csr_array(
                (np.ones(len(sets.rows)), sets.rows, sets.bounds), (len(sets), n_rows)
            )
            counts = (members @ csr_array(carried, (n_rows, len(self.limits)))).tocoo()
            changed[counts.row[counts.data >= self.limits[counts.col]]] = True
        return changed


def changed_sets(watches: Sequence[Watch], sets: RowSets | Timeline, n_rows: int) -> Ints:
    """The sets whose removal changes the structure of any step."""
    return np.flatnonzero(np.any([watch.changed_by(sets, n_rows) for watch in watches], axis=0))
