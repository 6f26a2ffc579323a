"""Rows in time order, and how many of them each forward split may know."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leaveout._data.row_sets import RowSets
from leaveout._types import Ints


@dataclass(frozen=True, eq=False)
class Timeline:
    """Split s trains on none of `order[seen[s]:]`.

    It also stands for those sets of rows, which would take rows² numbers to list.

    Attributes
    ----------
    times : (rows,)
        Numbers or dates.
    order : (rows,)
    seen : (splits,)
    """

    times: np.ndarray
    order: Ints
    seen: Ints

    @cached_property
    def ranks(self) -> Ints:
        """Each row's position in `order`."""
        return np.argsort(self.order)

    @property
    def sizes(self) -> Ints:
        return len(self.order) - self.seen

    def select(self, splits: Ints) -> RowSets:
        return RowSets.of([self.order[seen:] for seen in self.seen[splits]])

    def arrivals(self) -> RowSets:
        """The rows that each split knows and the one before it does not."""
        return RowSets(self.order[: self.seen[-1]], np.r_[0, self.seen])

    def among(self, kept: Ints) -> "Timeline":
        """The same splits for the table of the ascending rows `kept`."""
        ranks = self.ranks[kept]
        return Timeline(
            self.times[kept], np.argsort(ranks), np.searchsorted(np.sort(ranks), self.seen)
        )

    def equals(self, other: object) -> bool:
        if not isinstance(other, Timeline):
            return False
        return np.array_equal(self.order, other.order) and np.array_equal(self.seen, other.seen)
