"""Which rows each fit leaves out, which of those it scores, and which count as one unit."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leaveout._data.patches import patches, stretches
from leaveout._data.row_sets import RowSets
from leaveout._data.timeline import Timeline
from leaveout._types import Floats, Ints


@dataclass(frozen=True, eq=False)
class Splits:
    """The fits of a study. An entry is one scored row of one split; entries are in row order.

    In a partition each row is one entry, and a split removes just the rows that it scores.

    Attributes
    ----------
    codes : (entries,) or None
        Each entry's split. None when each entry has a split of its own.
    groups : (rows,) or None
        Each row's group, by which errors are clustered.
    rows : (entries,) or None
        Each entry's row. None for a partition.
    removed : RowSets, Timeline or None
        The rows that each split does not train on, among them all that it scores. None for a
        partition.
    timeline : Timeline or None
        Set if each split trains only on rows that come before those it scores.
    warm_up : Splits or None
        Forward splits within the first training rows, for nested tuning to make its first choices.
    places : (rows, dimensions) or None
        Set if rows that lie close together may have like losses.
    """

    n_rows: int
    codes: Ints | None = None
    groups: Ints | None = None
    rows: Ints | None = None
    removed: RowSets | Timeline | None = None
    timeline: Timeline | None = None
    warm_up: "Splits | None" = None
    places: Floats | None = None

    @classmethod
    def partition(cls, n_rows: int, codes: Ints | None, groups: Ints | None) -> "Splits":
        """Splits from each row's fold and group, both given by codes from 0."""
        return cls(n_rows, _shared_codes(codes), _shared_codes(groups))

    @classmethod
    def listed(
        cls,
        n_rows: int,
        removed: RowSets | Timeline,
        scored: RowSets,
        timeline: Timeline | None = None,
        warm_up: "Splits | None" = None,
    ) -> "Splits":
        order = np.argsort(scored.rows, kind="stable")
        return cls(
            n_rows, scored.owners[order], None, scored.rows[order], removed, timeline, warm_up
        )

    def with_groups(self, groups: Ints | None) -> "Splits":
        return replace(self, groups=_shared_codes(groups))

    def __len__(self) -> int:
        return self.n_entries if self.entries is None else len(self.entries)

    @property
    def is_partition(self) -> bool:
        return self.removed is None

    @property
    def is_forward(self) -> bool:
        return self.timeline is not None

    @property
    def is_dependent(self) -> bool:
        """Whether the rows lie in time or space, so that the units are stretches or patches."""
        return self.timeline is not None or self.places is not None

    @property
    def by_row(self) -> bool:
        """Whether this is leave-one-out."""
        return self.is_partition and self.codes is None

    @property
    def by_group(self) -> bool:
        """Whether this is leave-one-group-out."""
        return self.is_partition and self.groups is not None and same(self.codes, self.groups)

    @property
    def n_entries(self) -> int:
        return self.n_rows if self.rows is None else len(self.rows)

    @cached_property
    def entries(self) -> RowSets | None:
        """The entries of each split, which in a partition are its folds. None for one each."""
        return None if self.codes is None else RowSets.partition(self.codes)

    @cached_property
    def units(self) -> Ints | None:
        """Each entry's independent unit. None if no two entries share one."""
        if self.rows is None:
            return self.groups
        if self.timeline is not None:
            return _renumbered(stretches(self.timeline.times[self.rows]))
        if self.places is not None:
            return patches(self.places, self.mean_removed)
        return _shared_codes(
            _renumbered(self.rows if self.groups is None else self.groups[self.rows])
        )

    @property
    def series(self) -> Ints | None:
        """Each entry's group, if the groups run across the units."""
        if self.groups is None or not self.is_dependent:
            return None
        return _renumbered(self.groups[self.rows])

    @property
    def mean_removed(self) -> int:
        """How many rows a split removes, on average."""
        total = self.n_rows if self.removed is None else int(self.removed.sizes.sum())
        return -(-total // len(self))

    def split_of(self, entries: Ints) -> Ints:
        return entries if self.codes is None else self.codes[entries]

    def row_of(self, entries: Ints) -> Ints:
        return entries if self.rows is None else self.rows[entries]

    def entries_of(self, splits: Ints) -> RowSets:
        return RowSets.singles(splits) if self.entries is None else self.entries.select(splits)

    def removed_by(self, *splits: Ints) -> RowSets:
        """For each position i, the rows that any of `splits[0][i]`, `splits[1][i]`, ... removes."""
        table = np.stack(splits, axis=1).ravel()
        parts = self.entries_of(table) if self.removed is None else self.removed.select(table)
        joined = RowSets(parts.rows, parts.bounds[:: len(splits)])
        overlap = len(splits) > 1 and (not self.is_partition or (splits[0] == splits[1]).any())
        return joined.distinct() if overlap else joined

    def within(self, kept: Ints) -> "Splits":
        """The same splits for the table of the ascending rows `kept`."""
        groups = None if self.groups is None else _renumbered(self.groups[kept])
        if self.is_partition:
            codes = None if self.codes is None else _renumbered(self.codes[kept])
            return Splits.partition(len(kept), codes, groups)
        every = np.arange(len(self))
        entries, line = self.entries_of(every), self.timeline and self.timeline.among(kept)
        removed = (
            line if line and self.removed is self.timeline else self.removed_by(every).among(kept)
        )
        scored = RowSets(self.row_of(entries.rows), entries.bounds).among(kept)
        useful = np.flatnonzero((scored.sizes > 0) & (removed.sizes < len(kept)))
        line = line and replace(line, seen=line.seen[useful])
        lacking = line if line and isinstance(removed, Timeline) else removed.select(useful)
        splits = Splits.listed(len(kept), lacking, scored.select(useful), line).with_groups(groups)
        return (
            splits
            if self.places is None
            else replace(splits, places=self.places[kept][splits.rows])
        )

    def equals(self, other: "Splits") -> bool:
        a, b = self.removed, other.removed
        alike = a is b if a is None or b is None else a.equals(b)
        pairs = (self.codes, other.codes), (self.groups, other.groups), (self.rows, other.rows)
        return alike and all(same(*pair) for pair in pairs)

    def describe(self) -> str:
        rows = f"{self.n_rows:,} rows"
        if self.by_row:
            return f"leave-one-out on {rows}"
        if self.by_group:
            return f"leave-one-group-out ({len(self):,} groups) on {rows}"
        if self.is_partition:
            return f"{len(self):,}-fold cross-validation on {rows}"
        if self.places is not None:
            return (
                f"buffered leave-one-out on {rows}, about {self.mean_removed:,} left out for each"
            )
        scored = len(np.unique(self.row_of(np.arange(self.n_entries))))
        kind = "forward validation" if self.is_forward else "cross-validation"
        return f"{kind} in {len(self):,} split{'s' * (len(self) > 1)}, on {scored:,} of {rows}"


def same(a: Ints | None, b: Ints | None) -> bool:
    return a is b if a is None or b is None else np.array_equal(a, b)


def pass_width(n_folds: int, width: int) -> int:
    """The width to ask for in a pass that goes fold by fold: many folds need longer blocks."""
    return width if n_folds <= 32 else width // 3 + 1


def _renumbered(codes: Ints) -> Ints:
    return np.unique(codes, return_inverse=True)[1]


def _shared_codes(codes: Ints | None) -> Ints | None:
    """Codes from 0, renumbered in the order in which they first appear; None if none repeats."""
    if codes is None or codes.max() + 1 == len(codes):
        return None
    first = np.full(codes.max() + 1, len(codes))
    np.minimum.at(first, codes, np.arange(len(codes)))
    return np.argsort(np.argsort(first))[codes]
