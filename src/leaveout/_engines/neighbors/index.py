"""Exact neighbours of any queries, each without a set of rows and under that set's own steps.

A search under the steps of the full fit proposes candidates. They are measured and ranked under
the query's own steps, and the answer stands if no other point can be as near as the k-th.
Otherwise the search is repeated wider and with more care, and in the end over all points.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from leaveout._data.arrays import on_device
from leaveout._data.blocks import batch_size, slices
from leaveout._data.hashing import scrambled
from leaveout._data.memory import at_once
from leaveout._data.row_sets import RowSets
from leaveout._engines.neighbors.coordinates import Coordinates
from leaveout._engines.neighbors.geometry import Geometry
from leaveout._engines.neighbors.queries import Queries, Removal
from leaveout._engines.neighbors.ranking import Members, Neighbours, Ranking, reach
from leaveout._engines.neighbors.search import INTEGERS, SINGLE, Search
from leaveout._engines.neighbors.tiles import Candidates
from leaveout._threads import spread
from leaveout._types import Array, Ints, Mask

_WIDEST = 4096
_FEW_QUERIES = 16
_PILOT_QUERIES, _LEAST_PILOTED = 64, 2304
_TRIAL_QUERIES = 8
# In this many terms of distances, NumPy takes as long as an index to set up, or numba to load.
_FEW_TERMS, _MANY_TERMS = 5e5, 5e7


@dataclass(eq=False)
class Index:
    """The distinct `points` among some rows, searched on the device of the array `like`.

    Inside, queries with no source count points, and a point with one row skips itself.
    """

    geometry: Geometry
    points: Coordinates
    members: Members
    like: Array = None
    threads: int = 1
    # Every point's candidates among the others, the neighbours that they suffice for, their care.
    _table: tuple[Candidates | None, int, int] = field(default=(None, 0, SINGLE), init=False)

    def nearest(self, queries: Queries, k: int) -> Neighbours:
        """The exact neighbours of the index's own rows, or of other host rows."""
        removal, n_points = queries.removal, len(self.points)
        if queries.source is not None:
            return self._nearest(replace(queries, source=self.geometry.split(queries.source)), k)
        if self.members.point_of is None:
            return self._nearest(queries, k)
        rows, queries = queries.which, replace(queries, which=self.members.point_of[queries.which])
        if removal.grouped:
            codes = queries.owners * n_points + queries.which
            codes, places = np.unique(codes, return_inverse=True)
            once = Queries(None, codes % n_points, codes // n_points, removal)
            return self._nearest(once, k)[places]
        if removal.most != 1 or removal.fits is not None:
            return self._nearest(queries, k)
        # Rank once for each point; each of its rows then drops itself, or else the last.
        asked = np.bincount(queries.which) > 0
        once = replace(queries, which=np.flatnonzero(asked)).without(RowSets.nothing())
        shared, places = self._nearest(once, k + 1), (np.cumsum(asked) - 1)[queries.which]
        found, distances = shared.rows.take(places, axis=0), shared.distances.take(places, axis=0)
        stays = found != rows[:, None]
        stays[:, -1] = ~stays[:, :-1].all(axis=1)
        return Neighbours(found[stays].reshape(-1, k), distances[stays].reshape(-1, k))

    @cached_property
    def _search(self) -> Search:
        embedded = self.points if self.geometry.is_plain else self.geometry.embed(self.points)
        return Search(embedded, self.geometry.power, self.like, self.threads)

    def _nearest(self, queries: Queries, k: int) -> Neighbours:
        width, care, table = self._first_search(queries, k)
        if care is None:
            nearest, pending = Neighbours.blank(len(queries), k), np.arange(len(queries))
            care = SINGLE
        else:
            nearest, pending = self._settle(queries, k, width, care, table)
        if len(pending):
            # Where most queries are in doubt, one widening seldom suffices.
            needed = self._wider(4 * width if 2 * len(pending) > len(queries) else width)
            pending = self._settle_by_set(queries, nearest, pending, needed)
        # A few doubts are mostly ties or steps, for which width is enough.
        care -= 10 * len(pending) < len(queries)
        few = _FEW_TERMS // (len(self.points) * self.geometry.base.weight.size)
        while len(pending):
            # Queries at the same point then share a search.
            pending = pending[np.argsort(queries.which[pending], kind="stable")]
            width = len(self.points) if len(pending) <= few else self._wider(width)
            nearest[pending], unclear = self._settle(queries[pending], k, width, care := care + 1)
            # For the last few, measuring all points costs less than preparing a finer search.
            pending, few = pending[unclear], max(few, _FEW_QUERIES)
        return nearest

    def _wider(self, width: int) -> int:
        return 4 * width if 4 * width <= min(_WIDEST, len(self.points) / 2) else len(self.points)

    def _first_search(self, queries: Queries, k: int) -> tuple[int, int | None, Candidates | None]:
        """A width and a care that suit most queries, and every point's candidates if that pays."""
        removal, own, n_points = queries.removal, queries.source is None, len(self.points)
        depth = k if removal.grouped else k + min(max(removal.most - own, 0), k + 2)
        table, deepest, care = self._table
        terms = len(queries) * n_points * (self.geometry.base.weight.size + 32)
        if len(queries) <= 4 and terms < _FEW_TERMS:  # Less work than preparing any search.
            return n_points, SINGLE, None
        piloted = min(24 * (depth + 4), n_points // 4, _WIDEST) * (len(queries) >= _LEAST_PILOTED)
        if self._steps_defeat(queries, k, widest := min(max(piloted, depth + 8), n_points)):
            return widest, None, None
        if table is None or deepest < depth or removal.grouped or not own:
            width, care = self._pilot(queries, k, depth)
            partly = removal.grouped and len(removal.sets.rows) < removal.n_rows
            if width >= n_points or 2 * len(queries) < n_points or partly or not own:
                return width, care, None
            # The same rows are asked for next under the steps of the full fit, a little deeper.
            more = 0 if removal.fits is None else 2
            labels = self._labels(removal)
            table = self._search.nearest(self._search.points, width + more, (labels, labels), care)
            deepest = depth + more
            if not removal.grouped:
                self._table = table, deepest, care
        whole = table.points.shape[1]
        return min(whole, whole * (depth + 8) // (deepest + 8) + 2), care, table

    def _steps_defeat(self, queries: Queries, k: int, width: int) -> bool:
        """Whether the folds' steps differ so much that even `width` candidates would be in vain."""
        terms = len(queries) * (k + 8) * self.geometry.base.weight.size
        if queries.removal.fits is None or terms < _FEW_TERMS or len(queries) < 4 * _TRIAL_QUERIES:
            return False
        trial = _sample(queries, _TRIAL_QUERIES)
        return 2 * len(self._settle(trial, k, width, SINGLE)[1]) > len(trial)

    def _pilot(self, queries: Queries, k: int, depth: int) -> tuple[int, int]:
        """The least width and care that settle nearly all of a sample of the queries.

        Repeated rows need fewer points than neighbours; ties and refitted steps need more.
        """
        n_points, n_rows, search = len(self.points), queries.removal.n_rows, self._search
        refitted = queries.removal.fits is not None
        tight = search.by_tree and not refitted
        spare = (1 if tight else 4 + depth // 16) + on_device(self.like) * (depth + 8)
        usual = depth + spare
        if len(queries) < _LEAST_PILOTED or (tight and n_points == n_rows):
            return min(usual + (2 + depth // 8) * refitted, n_points), SINGLE
        for care in (cares := search.cares):
            width, unclear = depth * n_points // n_rows + spare, _sample(queries, _PILOT_QUERIES)
            widest = (4 if care == INTEGERS != cares[-1] else 24) * usual
            while width < min(widest, n_points / 4, _WIDEST):
                unclear = unclear[self._settle(unclear, k, width, care)[1]]
                if (share := len(unclear) / _PILOT_QUERIES) < 0.04:
                    # A doubt in the sample stands for many, and each costs a search of its own.
                    return width + (2 + width // 8) * (share > 0), care
                width += max(2, int(width * (0.15 + 0.85 * share**2)))
        return min(usual, n_points), SINGLE

    def _settle(
        self, queries: Queries, k: int, width: int, care: int, table: Candidates | None = None
    ) -> tuple[Neighbours, Ints]:
        """The neighbours among `width` candidates a query, and the queries left in doubt."""
        n_columns = self.geometry.base.weight.size
        terms = len(queries) * width * n_columns
        compiled = terms > _MANY_TERMS or (terms > _FEW_TERMS / 8 and self._search.worth_compiling)
        numbers = width * (1 + min(n_columns, 512) // 64) if compiled else width * n_columns // 2
        numbers += n_columns * (queries.removal.fits is not None)
        size = batch_size(numbers, least=64 if compiled and width <= _WIDEST else 1)
        nearest, clear = Neighbours.blank(len(queries), k), np.empty(len(queries), bool)

        def rank(part: slice) -> None:
            own = slice(chunk.start + part.start, chunk.start + part.stop)
            some = found.select(places[part], width if table else found.points.shape[1])
            nearest[own], clear[own] = self._rank(queries[own], k, some, compiled)

        for chunk in slices(len(queries), 2 * at_once(width)):
            asked = queries[chunk]
            found, places = (table, asked.which) if table else self._propose(asked, width, care)
            list(spread(rank, slices(len(places), size), self.threads if compiled else 1))
        return nearest, np.flatnonzero(~clear)

    def _rank(
        self, queries: Queries, k: int, found: Candidates, compiled: bool
    ) -> tuple[Neighbours, Mask]:
        geometry, removal, floor = self.geometry, queries.removal, self.geometry.floor
        fits = geometry.base if removal.fits is None else removal.fits(queries.owners)
        at = (self.points if queries.source is None else queries.source)[queries.which]
        screened = found.bounds.shape[1] > 1 and queries.source is None and removal.most == 1
        lacks = queries.lacks if removal.most else None
        ranking = Ranking(self.members, k, floor, removal.most, lacks, screened)
        if found.tight and geometry.embeds_exactly and removal.fits is None:
            nearest = ranking.of_sorted(found.bounds, found.points)
        else:
            distances = geometry.distances(at, fits, self.points, found.points, compiled)
            nearest = ranking.of(distances, found.points)
        clearance = geometry.clearance(found.bounds[:, -1], at, fits)
        last = reach(reach(nearest.distances[:, -1], floor), floor)
        return nearest, (last < clearance) | np.isinf(clearance)

    def _propose(self, queries: Queries, width: int, care: int) -> tuple[Candidates, Ints]:
        """Lists of candidates, and which of them serves each query."""
        removal, source = queries.removal, queries.source
        if width >= len(self.points):
            return Candidates(np.arange(width)[None], np.full((1, 1), np.inf)), 0 * queries.which
        theirs = self._labels(removal)
        if removal.grouped:
            which, places, own = queries.which, np.arange(len(queries)), queries.owners
        else:
            which, places = np.unique(queries.which, return_inverse=True)
            own = theirs[which] if source is None else np.full(len(which), -1)
        at = self._search.points[which] if source is None else self.geometry.embed(source[which])
        return self._search.nearest(at, width, (own, theirs), care), places

    def _labels(self, removal: Removal) -> Ints:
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

    def _settle_by_set(
        self, queries: Queries, nearest: Neighbours, pending: Ints, width: int
    ) -> Ints:
        """A set that leaves many queries in doubt gets a search that skips it, under its steps.

        The others are returned. They will need about `width` candidates each.
        """
        removal, owners = queries.removal, queries.owners[pending]
        if removal.fits is None and (removal.grouped or removal.most <= 4 * _FEW_QUERIES):
            return pending
        many = np.clip(len(queries) // 200, 4 * _FEW_QUERIES, 32 * _FEW_QUERIES)
        if removal.fits is not None:
            embedding = _FEW_TERMS / self.geometry.base.weight.size + 4 * len(self.points)
            many = min(many, embedding * (4 if self._search.worth_compiling else 1) / width)
        troubled = np.bincount(owners) > many
        for index in np.argwhere(troubled):
            own, some = self, pending[owners == index]
            if removal.fits is not None:
                own = replace(self, geometry=self.geometry.under(removal.fits(index), self.points))
            alone = queries[some].without(removal.sets.select(index))
            nearest[some] = own._nearest(alone, nearest.rows.shape[1])
        return pending[~troubled[owners]]


def _sample(queries: Queries, count: int) -> Queries:
    return queries[(scrambled(np.arange(count)) % len(queries)).astype(np.intp)]
