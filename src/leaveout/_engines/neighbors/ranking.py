"""The tie rule: the k nearest rows among some candidates, by distance and then by tag."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from leaveout._data.hashing import Hashes, has_repeats, with_targets
from leaveout._data.memory import require_memory
from leaveout._engines.neighbors.selection import along
from leaveout._types import Array, Floats, Ints, Mask

# Distances this close, relative to their size, differ by rounding alone.
TIE = 1e-12


def reach(distances: Floats, floor: float) -> Floats:
    """The greatest distances that are tied with `distances`."""
    stretched = distances * (1 + TIE)
    return stretched + floor if floor else stretched


@dataclass(frozen=True, eq=False)
class Neighbours:
    """(queries, k) rows and distances, nearest first. Missing ones are -1, infinitely far."""

    rows: Ints
    distances: Floats

    def __getitem__(self, which: Any) -> "Neighbours":
        return Neighbours(self.rows[which], self.distances[which])

    def __setitem__(self, which: slice | Ints, other: "Neighbours") -> None:
        self.rows[which], self.distances[which] = other.rows, other.distances

    def first(self, k: int) -> "Neighbours":
        return self[:, :k]

    def joined(self, other: "Neighbours") -> "Neighbours":
        rows, distances = (self.rows, other.rows), (self.distances, other.distances)
        return Neighbours(np.hstack(rows), np.hstack(distances))

    @classmethod
    def blank(cls, n_queries: int, k: int) -> "Neighbours":
        # The candidates behind them take as much again.
        require_memory(4 * n_queries * k, f"Ranking {k:,} neighbours for {n_queries:,} rows")
        return cls(np.empty((n_queries, k), np.intp), np.empty((n_queries, k)))


def draw_tags(hashes: Hashes, y: Array, weight: Floats | None = None, seed: int = 0) -> Ints:
    """A random permutation, dealt to the rows in an order that their values alone decide.

    Rows that agree in X and y are interchangeable as neighbours. Their weights, which only the
    risk reads, put them in order.
    """
    keys = with_targets(hashes, y)
    canonical = np.argsort(keys, kind="stable") if weight is None else np.lexsort((weight, keys))
    tags = np.empty(len(keys), np.intp)
    tags[canonical] = np.random.default_rng(seed).permutation(len(keys))
    return tags


class Members:
    """The rows at each distinct point, in order of their tags.

    Where no two rows are the same, point i is row i, and `point_of` is None. Tags are drawn only
    when a tie needs them.
    """

    def __init__(self, tags: Callable[[], Ints], hashes: Hashes | None = None) -> None:
        self._draw = tags
        self.point_of: Ints | None = None
        if hashes is None or not has_repeats(hashes):
            return
        # Equal hashes stand for equal rows: a million rows collide with probability 3e-8.
        self.point_of = np.unique(hashes, return_inverse=True)[1]
        self.rows = self.by_tag[np.argsort(self.point_of[self.by_tag], kind="stable")]
        self.counts = np.bincount(self.point_of)
        self.starts = np.cumsum(self.counts) - self.counts
        self.first = self.rows[self.starts]

    def distinct(self, X: Array) -> Array:
        """One of the rows `X` for each point."""
        return X if self.point_of is None else X[self.first]

    @cached_property
    def tags(self) -> Ints:
        """A permutation of the rows' positions."""
        return self._draw()

    @cached_property
    def by_tag(self) -> Ints:
        rows = np.empty_like(self.tags)
        rows[self.tags] = np.arange(len(rows))
        return rows


@dataclass(frozen=True, eq=False)
class Ranking:
    """Picks the `k` nearest rows. `floor` is the absolute rounding error of a distance.

    At most `most` rows are left out for a query, and `lacks(queries, rows)` tells which. If
    `screened`, the candidates hold no such row, except at points that several rows share.
    """

    members: Members
    k: int
    floor: float
    most: int = 0
    lacks: Callable[[Ints, Ints], Mask] | None = None
    screened: bool = False

    def of(self, distances: Floats, points: Ints) -> Neighbours:
        """From each query's candidate points, in any order. Padding is infinitely far."""
        spare = self.k + self.most
        if distances.shape[1] > 4 * spare + 256:
            distances, points = self._shortlist(distances, points, spare)
        order = np.argsort(distances, axis=1)
        return self.of_sorted(along(distances, order), along(points, order))

    def of_sorted(self, distances: Floats, points: Ints) -> Neighbours:
        k, members, queries = self.k, self.members, np.arange(len(points))
        apart = distances[:, 1:] > reach(distances[:, :-1], self.floor)
        most = min(self.most, k)
        if points.shape[1] <= k:
            return self._expand(distances, points, apart, queries, most)
        rows, plain = points[:, :k], apart[:, :k]
        if members.point_of is not None:
            plain = plain & (members.counts.take(rows) == 1)
            rows = members.first.take(rows)
        if self.lacks and not self.screened:
            plain = plain & ~self.lacks(queries[:, None], rows)
        if plain.all():
            return Neighbours(rows, distances[:, :k])
        nearest = Neighbours(rows.copy(), distances[:, :k].copy())
        rest = np.flatnonzero(~plain.all(axis=1))
        nearest[rest] = self._expand(distances[rest], points[rest], apart[rest], rest, most)
        return nearest

    def merge(self, first: Neighbours, second: Neighbours) -> Neighbours:
        """The nearest of two lists with no row in common, where each row is its own point."""
        both = first.joined(second)
        return self.of(both.distances, both.rows)

    def _expand(
        self, distances: Floats, points: Ints, apart: Mask, queries: Ints, allowance: int
    ) -> Neighbours:
        """List the points' rows, as many as suffice if `allowance` of them are absent, and sort."""
        k, members = self.k, self.members
        n_queries, width = points.shape
        enough = k + allowance
        opens_tier = np.ones(points.shape, bool)
        opens_tier[:, 1:] = apart
        tiers = np.cumsum(opens_tier.ravel()).reshape(points.shape) - 1
        counts = np.isfinite(distances)
        if members.point_of is None:
            last = np.full(n_queries, min(enough, width) - 1)
        else:
            counts = counts * np.minimum(members.counts.take(points), enough)
            last = np.minimum((np.cumsum(counts, axis=1) < enough).sum(axis=1), width - 1)
        counts = (counts * (tiers <= tiers[np.arange(n_queries), last][:, None])).ravel()
        if members.point_of is None:
            rows = points.take(entries := np.flatnonzero(counts))
        else:
            entries = np.repeat(np.arange(len(counts)), counts)
            ranks = np.arange(len(entries)) - (np.cumsum(counts) - counts).take(entries)
            rows = members.rows.take(members.starts.take(points.take(entries)) + ranks)
        gone = np.zeros(n_queries, np.intp)
        if self.lacks:
            askers = entries // width
            absent = self.lacks(queries.take(askers), rows)
            gone = np.bincount(askers[absent], minlength=n_queries)
            entries, rows = entries[~absent], rows[~absent]

        # Tiers of tied points count on from query to query, so one flat sort orders all rows.
        codes = np.append(tiers.take(entries) << 32 | members.tags.take(rows), 0)
        codes[:-1].sort()
        bounds = np.searchsorted(entries, np.arange(n_queries + 1) * width)
        places = bounds[:-1, None] + np.arange(k)
        codes = codes.take(places, mode="clip")
        rows, missing = members.by_tag.take(codes & 0xFFFFFFFF), places >= bounds[1:, None]
        nearest = Neighbours(rows, distances[opens_tier].take(codes >> 32))
        nearest.rows[missing], nearest.distances[missing] = -1, np.inf
        if len(short := np.flatnonzero(gone > allowance)):
            again = distances[short], points[short], apart[short], queries[short]
            nearest[short] = self._expand(*again, 4 * int(gone[short].max()))
        return nearest

    def _shortlist(self, distances: Floats, points: Ints, count: int) -> tuple[Floats, Ints]:
        """The points nearer than the `count`-th, and the lowest tags among those tied with it."""
        members = self.members
        last = np.partition(distances, count - 1, axis=1)[:, count - 1, None]
        tags = members.tags.take(points if members.point_of is None else members.first.take(points))
        keys = np.where(distances <= reach(last, self.floor), tags, tags + len(members.tags))
        keys[reach(distances, self.floor) < last] = -1
        chosen = np.argpartition(keys, 2 * count, axis=1)[:, : 2 * count]
        return along(distances, chosen), along(points, chosen)
