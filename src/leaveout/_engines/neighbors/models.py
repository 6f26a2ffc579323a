"""The neighbour model without each of several sets of rows."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.sparse import issparse

from leaveout._data.arrays import gap_columns, on_device, to_host
from leaveout._data.blocks import Block, batch_size, slices
from leaveout._data.hashing import Hashes, has_repeats, row_hashes
from leaveout._data.memory import at_once, may_keep
from leaveout._data.row_sets import RowSets
from leaveout._engines.neighbors.fits import Fits, refits
from leaveout._engines.neighbors.geometry import Geometry, Metric
from leaveout._engines.neighbors.index import Index
from leaveout._engines.neighbors.queries import Queries, Removal
from leaveout._engines.neighbors.ranking import TIE, Members, Neighbours, draw_tags
from leaveout._engines.neighbors.scattered import Scattered
from leaveout._engines.neighbors.votes import Ballot
from leaveout._steps.design import Design
from leaveout._threads import spread
from leaveout._types import Array, Floats, Ints


class Voters:
    """The rows of a design, ready to be found and to vote. `members` has a point for each row."""

    def __init__(self, design: Design, metric: Metric, by_distance: bool, seed: int) -> None:
        self.design, blocks = design, design.blocks
        self.geometry = Geometry.of(metric, design.steps)
        self.finder: Index | Scattered
        if blocks.resident:
            rows = {name: np.array(part) for name, part in _labels(design.whole).items()}
            self.finder = _index(design, self.geometry, partial(draw_tags, seed=seed, **rows))
            self.members = Members(partial(getattr, self.finder.members, "tags"))
        else:
            design.check_finite()
            parts = blocks.gather(_describe, design.n_columns)
            rows = {name: np.array(part) for name, part in parts.items()}
            self.members = Members(partial(draw_tags, seed=seed, **rows))
            self.finder = Scattered(design, self.members, self.geometry)
        self.ballot = Ballot(rows["y"], design.n_classes, -by_distance * (1 + (metric == "cosine")))
        # The candidates of a grid are asked for again one by one.
        self._others = self._outside = Neighbours.blank(design.n_rows, 0)
        self._folds: RowSets | None = None

    def among_others(self, k: int) -> Neighbours:
        """Each row's neighbours among the others, with the steps kept as fitted on all."""
        if self._others.rows.shape[1] < k:
            # Leave-two-out follows, and needs one more neighbour than the deepest pass.
            rows, depth = np.arange(self.design.n_rows), max(k, self._outside.rows.shape[1]) + 1
            queries = Queries(None, rows, rows, Removal(RowSets.singles(rows), len(rows)))
            self._others = self.finder.nearest(queries, min(depth, len(rows) - 1))
        return self._others.first(k)

    def outside_fold(
        self, folds: RowSets | None, k: int, removal_of: Callable[[RowSets], Removal]
    ) -> Neighbours:
        """Each row's neighbours outside its fold (None: itself), under that fold's steps."""
        if folds is not self._folds or self._outside.rows.shape[1] < k:
            rows = np.arange(self.design.n_rows)
            removal = removal_of(RowSets.singles(rows) if folds is None else folds)
            assert removal.set_of is not None
            self._outside = self.finder.nearest(Queries(None, rows, removal.set_of, removal), k)
            self._folds = folds
        return self._outside.first(k)


def _index(design: Design, geometry: Geometry, tags: Callable[[Hashes], Ints]) -> Index:
    X, threads = design.whole.X, design.blocks.threads
    if issparse(X) or has_repeats(row_hashes(X[:, :2])):
        hashes = row_hashes(X, threads)
        members = Members(partial(tags, hashes), hashes)
        geometry, points = geometry.holding(members.distinct(X))
    else:
        # Two columns have shown that all rows differ, so only a tie will need their hashes.
        geometry, points = geometry.holding(X)
        members = Members(lambda: tags(row_hashes(points.dense, threads)))
    like = design.resident.X
    return Index(geometry, points, members, like if on_device(like) else None, threads)


def _labels(block: Block) -> dict[str, Array]:
    return {"y": block.y} if block.weight is None else {"y": block.y, "weight": block.weight}


def _describe(block: Block) -> dict[str, Array]:
    return {"hashes": row_hashes(block.X), **_labels(block)}


class GridModels:
    """The models without some sets of rows, for each of the `ks` that enough rows are left for.

    Their held-out outputs are wanted at the `scored` rows of each set.
    """

    def __init__(
        self, voters: Voters, removal: Removal, scored: RowSets, ks: Sequence[int]
    ) -> None:
        self.voters, self.ballot, self.removal, self.scored = voters, voters.ballot, removal, scored
        self._ks = {k for k in ks if k + removal.most <= removal.n_rows}
        self._asked: set[int] = set()
        self._outputs: dict[int, Floats] = {}

    def held_out(self, k: int) -> Floats:
        """Asked for a second k, it ranks once for all that remain."""
        removal, sets, ks = self.removal, self.scored, sorted(self._ks - self._asked | {k})
        if k not in self._outputs:
            size = len(ks) * len(sets.rows) * self.ballot.n_outputs
            ks = ks if self._asked and may_keep(size) else [k]
            queries = Queries(None, sets.rows, sets.owners, removal)
            overlap = removal.most > 1 and len(queries) > removal.n_rows
            if overlap and self._often_unchanged(removal, ks[0]):
                outputs = self._from_usual(queries, self.voters.among_others(ks[-1] + 1), ks)
            else:
                outputs = self._ranked(queries, ks)
            self._outputs = dict(zip(ks, outputs, strict=True))
        self._asked.add(k)
        return self._outputs.pop(k)

    def predict(self, X: Array, k: int) -> Floats:
        X, design = X.tocsr() if issparse(X) else to_host(X), self.voters.design
        removal, n_sets, n_points = self.removal, len(self.removal.sets), X.shape[0]
        if removal.most and len(gaps := np.setdiff1d(gap_columns(X), design.steps.gaps)):
            fits = refits(design, removal.sets, np.r_[gaps, design.steps.gaps])
            removal = replace(removal, fits=fits)
        owners, which = np.divmod(np.arange(n_sets * n_points), max(n_points, 1))
        queries = Queries(X, which, owners, removal)
        if n_sets > 1 and n_points and self._often_unchanged(removal, k):
            usual = self.voters.finder.nearest(queries[:n_points].without(RowSets.nothing()), k + 1)
            outputs = self._from_usual(queries, usual, [k])
        else:
            outputs = self._ranked(queries, [k])
        return outputs.reshape(n_sets, n_points, self.ballot.n_outputs)

    def _ranked(self, queries: Queries, ks: Sequence[int]) -> Floats:
        """The (ks, queries, outputs) outputs, with every query's candidates ranked afresh."""
        outputs = np.empty((len(ks), len(queries), self.ballot.n_outputs))
        for part in slices(len(queries), max(queries.removal.n_rows, at_once(ks[-1]))):
            nearest = self.voters.finder.nearest(queries[part], ks[-1])
            outputs[:, part] = self.ballot.outputs(nearest, ks)
        return outputs

    def _often_unchanged(self, removal: Removal, k: int) -> bool:
        """Whether most sets leave most outputs as they are under the steps of the full fit."""
        by_order = not self.ballot.power and self.voters.geometry.metric != "cosine"
        return removal.most * k <= removal.n_rows and (removal.fits is None or by_order)

    def _from_usual(self, queries: Queries, usual: Neighbours, ks: Sequence[int]) -> Floats:
        """A query has its place's `usual` neighbours unless its set removes or reorders them."""
        removal, sizes, threads = queries.removal, np.array(ks), self.voters.design.blocks.threads
        outputs = self.ballot.outputs(usual, ks).take(queries.which, axis=1)
        last, following = usual.distances[:, sizes - 1], usual.distances[:, sizes]
        if removal.fits is not None:
            parts = slices(len(removal.sets), batch_size(self.voters.design.n_columns))
            margins = np.hstack(list(spread(partial(self._margins, removal.fits), parts, threads)))

        def depths(part: slice) -> Ints:
            """How many of the ks each query must be ranked afresh for."""
            sets, some, doubted = queries.owners[part, None], queries.which[part], 0
            if removal.fits is not None:
                stretch, shift = margins.take(sets, axis=1)
                steady = stretch * (last[some] + shift) < following[some] - shift
                doubted = (~steady * np.arange(1, len(ks) + 1)).max(axis=1)
            removed = removal.holds(sets, usual.rows.take(some, axis=0)[:, :-1]).any(axis=1)
            return np.where(removed, len(ks), doubted)

        parts = slices(len(queries), batch_size(ks[-1]))
        depth = np.concatenate(list(spread(depths, parts, threads)))
        # The deepest first: its search then serves the others.
        for count in np.flatnonzero(np.bincount(depth)[1:])[::-1] + 1:
            redo = np.flatnonzero(depth == count)
            outputs[:count, redo] = self._ranked(queries[redo], ks[:count])
        return outputs

    @np.errstate(invalid="ignore")
    def _margins(self, fits_of: Callable[[Ints], Fits], sets: slice) -> Floats:
        """How far each set's steps can stretch one distance against another, and shift it."""
        geometry, fits = self.voters.geometry, fits_of(np.arange(sets.start, sets.stop))
        low, high, shift = geometry.distortion(fits)
        loses = ((fits.weight == 0) & (geometry.base.weight > 0)).any(axis=1)
        return np.stack([np.where(loses, np.nan, high / low * (1 + 4 * TIE)), shift])
