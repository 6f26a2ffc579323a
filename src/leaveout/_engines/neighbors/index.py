"""Exact neighbours of any queries, each without a set of rows and under that set's own steps.

A search under the steps of the full fit proposes candidates. They are measured and ranked under
the query's own steps, and the answer stands if no other point can be as near as the k-th.
Otherwise the search is repeated wider and with more care, and in the end over all points.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from leaveout._data.arrays import on_device
from leaveout._data.blocks import batch_size, slices
from leaveout._data.row_sets import RowSets
from leaveout._engines.neighbors.coordinates import Coordinates
from leaveout._engines.neighbors.geometry import Geometry
from leaveout._engines.neighbors.ranking import Absent, Members, Neighbours, Ranking, reach
from leaveout._engines.neighbors.removal import Removal
from leaveout._engines.neighbors.search import INTEGERS, SINGLE, Search
from leaveout._engines.neighbors.space import Space
from leaveout._engines.neighbors.tiles import Candidates, Labels
from leaveout._threads import spread
from leaveout._types import Array, Ints, Mask

_MOST_CANDIDATES = 2**23
_WIDEST = 4096
_FEW_QUERIES = 16
_PILOT_QUERIES = 96
_MANY_TERMS = 5e7

# Gives the candidates of a run of queries.
Proposal = Callable[[slice], Candidates]


@dataclass(frozen=True, eq=False)
class Queries:
    """Query i stands at `source[which[i]]`, and must do without the set `owners[i]`.

    With no source, `which` counts the index's own points, and a point with one row skips itself.
    """

    source: Coordinates | None
    which: Ints
    owners: Ints
    removal: Removal

    def __len__(self) -> int:
        return len(self.which)

    def __getitem__(self, some: slice | Ints) -> "Queries":
        return replace(self, which=self.which[some], owners=self.owners[some])


@dataclass(frozen=True, eq=False)
class _Table:
    """Every point's candidates among the others, wide enough for `depth` neighbours."""

    candidates: Candidates
    depth: int
    care: int


class Index:
    """The distinct points among host rows `X`, searched on the device of the array `like`."""

    def __init__(
        self, X: Array, members: Members, space: Space, like: Array = None, threads: int = 1
    ) -> None:
        distinct = X if members.point_of is None else X[members.first]
        self.geometry, self.points = Geometry.of(space, distinct)
        self.members, self.like, self.threads = members, like, threads
        self.n_rows = X.shape[0]
        self._table: _Table | None = None
        self._searched = 0

    def __getstate__(self) -> dict[str, Any]:
        """Searches are rebuilt on demand, on the host."""
        kept = {name: getattr(self, name) for name in ("points", "geometry", "members", "n_rows")}
        return kept | {"like": None, "threads": self.threads, "_table": None, "_searched": 0}

    def of_rows(self, rows: Ints, owners: Ints, removal: Removal, k: int) -> Neighbours:
        """The neighbours of the index's own `rows`, each of which its set in `owners` holds."""
        point_of = self.members.point_of
        if point_of is None:
            return self._nearest(Queries(None, rows, owners, removal), k)
        if removal.most == 1 and removal.fits is None:
            return self._of_repeated_rows(rows, point_of[rows], k)
        if not removal.grouped:
            return self._nearest(Queries(None, point_of[rows], owners, removal), k)
        n_points = len(self.points)
        codes, places = np.unique(owners * n_points + point_of[rows], return_inverse=True)
        return self._nearest(Queries(None, codes % n_points, codes // n_points, removal), k)[places]

    def of_new(self, X: Array, which: Ints, owners: Ints, removal: Removal, k: int) -> Neighbours:
        """The neighbours of the host rows `X[which]`, each without its set in `owners`."""
        return self._nearest(Queries(self.geometry.layout.split(X), which, owners, removal), k)

    @cached_property
    def _search(self) -> Search:
        embedded = self.geometry.embed(self.points)
        return Search(embedded, self.geometry.space.power, self.like, self.threads)

    @cached_property
    def _least_norm(self) -> tuple[float, float]:
        return (
            self.geometry.least_norm(self.points)
            if self.geometry.space.metric == "cosine"
            else (0, 0)
        )

    def _of_repeated_rows(self, rows: Ints, points: Ints, k: int) -> Neighbours:
        """Rank once for each point; each of its rows then drops itself, or else the last."""
        asked = np.bincount(points) > 0
        which, nothing = np.flatnonzero(asked), Removal(RowSets.nothing(), self.n_rows)
        shared = self._nearest(Queries(None, which, 0 * which, nothing), k + 1)
        places = (np.cumsum(asked) - 1)[points]
        found, distances = shared.rows.take(places, axis=0), shared.distances.take(places, axis=0)
        stays = found != rows[:, None]
        stays[:, -1] = ~stays[:, :-1].all(axis=1)
        return Neighbours(found[stays].reshape(-1, k), distances[stays].reshape(-1, k))

    def _nearest(self, queries: Queries, k: int) -> Neighbours:
        nearest = Neighbours.blank(len(queries), k)
        width, care, proposal = self._first_search(queries, k)
        pending = self._settle(queries, nearest, width, care, proposal)
        if len(pending):
            pending = self._settle_by_set(queries, nearest, pending)
        # A few doubts are mostly ties or steps, for which width is enough.
        care -= 10 * len(pending) < len(queries)
        while len(pending):
            # Queries at the same point then share a search.
            pending = pending[np.argsort(queries.which[pending], kind="stable")]
            width, care = 4 * width, care + 1
            if len(pending) <= _FEW_QUERIES or width > min(_WIDEST, len(self.points) / 2):
                width = len(self.points)
            some = Neighbours.blank(len(pending), k)
            unclear = self._settle(queries[pending], some, width, care)
            nearest[pending] = some
            pending = pending[unclear]
        return nearest

    def _first_search(self, queries: Queries, k: int) -> tuple[int, int, Proposal | None]:
        """A width and a care that suit most queries, and their candidates if a table has them."""
        removal, n_points = queries.removal, len(self.points)
        own = queries.source is None
        depth = k if removal.grouped else k + min(max(removal.most - own, 0), k + 2)
        table = self._table if own and not removal.grouped else None
        if table is None or table.depth < depth:
            width, care = self._pilot(queries, k, depth)
            self._searched += min(len(queries), n_points) * own
            if width >= n_points or 2 * self._searched < n_points or not own:
                return width, care, None
            if removal.grouped and len(removal.sets.rows) < self.n_rows:
                return width, care, None
            # The same rows are asked for next under the steps of the full fit, a little deeper.
            more, self._searched = 0 if removal.fits is None else 2, 0
            labels = self._point_labels(removal)
            table = _Table(
                self._search.among_themselves(width + more, labels, care), depth + more, care
            )
            if not removal.grouped:
                self._table = table
        whole = table.candidates.points.shape[1]
        width = min(whole, whole * (depth + 8) // (table.depth + 8) + 2)
        return width, table.care, partial(_looked_up, table.candidates, queries.which, width)

    def _pilot(self, queries: Queries, k: int, depth: int) -> tuple[int, int]:
        """The least width and care that settle nearly all of a sample of the queries.

        Repeated rows need fewer points than neighbours; ties and refitted steps need more.
        """
        n_points, search = len(self.points), self._search
        tight = search.by_tree and queries.removal.fits is None
        spare = 1 if tight else 4 + depth // 16
        if on_device(self.like):
            spare += depth + 8
        usual = depth + spare
        if len(queries) < 24 * _PILOT_QUERIES or (tight and n_points == self.n_rows):
            return min(
                usual + (2 + depth // 8) * (queries.removal.fits is not None), n_points
            ), SINGLE
        sample = queries[np.random.default_rng(0).integers(len(queries), size=_PILOT_QUERIES)]
        scratch = Neighbours.blank(len(sample), k)
        for care in search.cares:
            width = depth * n_points // self.n_rows + spare
            while width < min((4 if care == INTEGERS else 24) * usual, n_points / 4, _WIDEST):
                unclear = len(self._settle(sample, scratch, width, care)) / len(sample)
                if unclear < 0.04:
                    # A doubt in the sample stands for many, and each costs a search of its own.
                    return width + (2 + width // 8) * (unclear > 0), care
                width += max(2, int(width * (0.15 + 0.85 * unclear**2)))
        return min(usual, n_points), SINGLE

    def _settle(
        self,
        queries: Queries,
        nearest: Neighbours,
        width: int,
        care: int,
        proposal: Proposal | None = None,
    ) -> Ints:
        """Fill `nearest` from `width` candidates a query, and list the queries left in doubt."""
        n_columns = self.geometry.space.base.weight.size
        compiled = self._search.large or len(queries) * width * n_columns > _MANY_TERMS
        numbers = width * (1 + min(n_columns, 512) // 64) if compiled else width * n_columns // 2
        if queries.removal.fits is not None:
            numbers += n_columns
        size = batch_size(numbers, least=1 if width > _WIDEST else 64)
        complete = proposal is None and width >= len(self.points)

        def work(proposal: Proposal | None, start: int, part: slice) -> Ints:
            places = slice(start + part.start, start + part.stop)
            if proposal is None:
                points = np.tile(np.arange(width), (part.stop - part.start, 1))
                found = Candidates(points, np.full((len(points), 1), np.inf))
            else:
                found = proposal(part)
            some, clear = self._rank(queries[places], nearest.rows.shape[1], found, compiled)
            nearest[places] = some
            return places.start + np.flatnonzero(~clear)

        unclear = [np.empty(0, np.intp)]
        whole = proposal is not None or complete
        for chunk in slices(len(queries), len(queries) + 1 if whole else _MOST_CANDIDATES // width):
            found = proposal if whole else self._propose(queries[chunk], width, care)
            parts = slices(chunk.stop - chunk.start, size)
            threads = self.threads if compiled else 1
            unclear += spread(partial(work, found, chunk.start), parts, threads)
        return np.concatenate(unclear)

    def _rank(
        self, queries: Queries, k: int, found: Candidates, compiled: bool
    ) -> tuple[Neighbours, Mask]:
        geometry, removal = self.geometry, queries.removal
        points, bounds = found.points, found.bounds
        fits = geometry.space.base if removal.fits is None else removal.fits(queries.owners)
        at = (self.points if queries.source is None else queries.source)[queries.which]
        searched = bounds.shape[1] > 1
        screened = searched and queries.source is None and removal.most == 1
        holds = partial(_held, removal, queries.owners)
        absent = Absent(removal.most, holds, screened) if removal.most else None
        ranking = Ranking(self.members, k, geometry.space.floor, absent)
        if found.tight and geometry.embeds_exactly and removal.fits is None:
            nearest = ranking.of_sorted(bounds, points)
        else:
            nearest = ranking.of(
                geometry.distances(at, fits, self.points, points, compiled), points
            )
        clearance = geometry.clearance(bounds[:, -1], at, fits, self._least_norm)
        last = reach(reach(nearest.distances[:, -1], geometry.space.floor), geometry.space.floor)
        return nearest, (last < clearance) | np.isinf(clearance)

    def _propose(self, queries: Queries, width: int, care: int) -> Proposal:
        removal, labels = queries.removal, None
        if removal.grouped:
            distinct, places = queries.which, np.arange(len(queries))
            labels = Labels(queries.owners, self._point_labels(removal))
        else:
            distinct, places = np.unique(queries.which, return_inverse=True)
            if queries.source is None:
                own = self._point_labels(removal)
                labels = Labels(own[distinct], own)
        if queries.source is None:
            embedded = self._search.points[distinct]
        else:
            embedded = self.geometry.embed(queries.source[distinct])
        found = self._search.nearest(embedded, width, labels, care)
        return partial(_looked_up, found, places, found.points.shape[1])

    def _point_labels(self, removal: Removal) -> Ints:
        """For a point whose rows all leave together: their fold, or else the point itself."""
        members = self.members
        if not removal.grouped:
            points = np.arange(len(self.points))
            return points if members.point_of is None else np.where(members.counts == 1, points, -1)
        assert removal.set_of is not None
        if members.point_of is None:
            return removal.set_of
        labels = removal.set_of[members.first]
        labels[members.point_of[removal.set_of != labels[members.point_of]]] = -1
        return labels

    def _settle_by_set(self, queries: Queries, nearest: Neighbours, pending: Ints) -> Ints:
        """A set that leaves many queries in doubt gets a search that skips it, under its steps."""
        removal, owners = queries.removal, queries.owners[pending]
        if removal.fits is None and (removal.grouped or removal.most <= 4 * _FEW_QUERIES):
            return pending
        many = np.clip(len(queries) // 200, 4 * _FEW_QUERIES, 32 * _FEW_QUERIES)
        troubled = np.bincount(owners) > many
        for index in np.flatnonzero(troubled).tolist():
            own = self
            if removal.fits is not None:
                own = copy(self)
                space = replace(self.geometry.space, base=removal.fits(np.array([index])))
                own.like, own.geometry = self.like, replace(self.geometry, space=space)
            some = pending[owners == index]
            alone = Queries(queries.source, queries.which[some], 0 * some, removal.only(index))
            nearest[some] = own._nearest(alone, nearest.rows.shape[1])
        return pending[~troubled[owners]]


def _held(removal: Removal, owners: Ints, queries: Ints, rows: Ints) -> Mask:
    return removal.holds(owners.take(queries), rows)


def _looked_up(found: Candidates, places: Ints, width: int, part: slice) -> Candidates:
    return found.select(places[part], width)
