"""Sets of rows to leave out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leaveout._types import Ints, Mask


@dataclass(frozen=True, eq=False)
class RowSets:
    """Sets of distinct row positions: set i is `rows[bounds[i]:bounds[i + 1]]`.

    Sets may overlap, differ in size, or be empty.
    """

    rows: Ints
    bounds: Ints

    @classmethod
    def uniform(cls, table: Ints) -> "RowSets":
        """One set for each row of a (sets, size) table."""
        count, size = table.shape
        return cls(table.ravel(), np.arange(count + 1) * size)

    @classmethod
    def singles(cls, rows: Ints) -> "RowSets":
        return cls.uniform(rows[:, None])

    @classmethod
    def nothing(cls) -> "RowSets":
        """One empty set, which asks for the model fitted on all rows."""
        return cls.uniform(np.empty((1, 0), np.intp))

    @classmethod
    def of(cls, sets: Sequence[Ints]) -> "RowSets":
        return cls(np.concatenate(sets), np.cumsum([0, *map(len, sets)]))

    @classmethod
    def partition(cls, codes: Ints) -> "RowSets":
        """The rows that share each code 0, 1, ..."""
        sizes = np.bincount(codes)
        # NumPy sorts small integer types by radix.
        order = np.argsort(codes.astype(np.min_scalar_type(len(sizes))), kind="stable")
        return cls(order, np.cumsum(np.r_[0, sizes]))

    @classmethod
    def grouped(cls, owners: Ints, rows: Ints, count: int) -> "RowSets":
        """`count` ascending sets from a list of (set, row) pairs, which may repeat."""
        span = rows.max(initial=0) + 1
        keys = np.sort(owners * span + rows)  # Many times quicker than np.unique, which hashes.
        owners, rows = np.divmod(keys[np.diff(keys, prepend=-1) > 0], span)
        return cls(rows, np.searchsorted(owners, np.arange(count + 1)))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, index: int | np.integer) -> Ints:
        return self.rows[self.bounds[index] : self.bounds[index + 1]]

    def __iter__(self) -> Iterator[Ints]:
        return (self[index] for index in range(len(self)))

    @cached_property
    def sizes(self) -> Ints:
        return np.diff(self.bounds)

    @cached_property
    def owners(self) -> Ints:
        """The set that each entry of `rows` belongs to."""
        return np.repeat(np.arange(len(self)), self.sizes)

    def slots(self, sets: Ints) -> Ints:
        """Where the rows of `sets`, one set after another, stand in `rows`."""
        sizes = self.sizes[sets]
        return np.repeat(self.bounds[sets] - np.cumsum(sizes) + sizes, sizes) + np.arange(
            sizes.sum()
        )

    def select(self, sets: Ints) -> "RowSets":
        return RowSets(self.rows[self.slots(sets)], np.cumsum(np.r_[0, self.sizes[sets]]))

    def equals(self, other: object) -> bool:
        if not isinstance(other, RowSets):
            return False
        return np.array_equal(self.bounds, other.bounds) and np.array_equal(self.rows, other.rows)

    def where(self, kept: Mask) -> "RowSets":
        """The sets with only those entries of `rows` that are `kept`."""
        return RowSets(self.rows[kept], np.r_[0, np.cumsum(kept)][self.bounds])

    def beside(self, other: "RowSets") -> "RowSets":
        """Each set, followed by the same set of `other`."""
        order = np.argsort(np.r_[self.owners, other.owners], kind="stable")
        return RowSets(np.r_[self.rows, other.rows][order], self.bounds + other.bounds)

    def distinct(self) -> "RowSets":
        """The sets in ascending order, from lists that may repeat a row."""
        return self.grouped(self.owners, self.rows, len(self))

    def among(self, kept: Ints) -> "RowSets":
        """The sets as positions among the ascending rows `kept`, less all other rows."""
        inside = self.where(np.isin(self.rows, kept))
        return RowSets(np.searchsorted(kept, inside.rows), inside.bounds)

    def find(self, sets: Ints, rows: Ints) -> Ints:
        """Where each (set, row) pair stands in `self.rows`; -1 if the set lacks that row."""
        span = max(self.rows.max(), rows.max(initial=0)) + 1
        keys, sought = self.owners * span + self.rows, sets * span + rows
        order = np.argsort(keys, kind="stable")
        slots = order.take(np.searchsorted(keys[order], sought), mode="clip")
        return np.where(keys[slots] == sought, slots, -1)

    def by_similar_size(self) -> Iterator[tuple[Ints, Ints]]:
        """Like `by_size` in fewer tables: a set may be padded with repeats of its last slot."""
        steps = 2 ** np.maximum(np.frexp(self.sizes)[1] - 4, 0)
        padded = -(-self.sizes // steps) * steps
        for size in np.flatnonzero(np.bincount(padded)):
            sets = np.flatnonzero(padded == size)
            slots = self.bounds[sets, None] + np.arange(size)
            yield sets, np.minimum(slots, self.bounds[sets + 1, None] - 1)

    def by_size(self) -> Iterator[tuple[Ints, Ints]]:
        """For each size: which sets have it, and their (sets, size) slots in `rows`."""
        for size in np.flatnonzero(np.bincount(self.sizes)):
            sets = np.flatnonzero(self.sizes == size)
            yield sets, self.bounds[sets, None] + np.arange(size)


def complement(rows: Ints, n_rows: int) -> Ints:
    """The rows that stay when `rows` are left out."""
    return np.delete(np.arange(n_rows), rows)


def kept_rows(table: Ints, n_rows: int) -> Mask:
    """Which (sets, rows) stay when each row of a (sets, size) table is left out."""
    kept = np.ones((len(table), n_rows), bool)
    np.put_along_axis(kept, table, False, axis=1)
    return kept
