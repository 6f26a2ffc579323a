"""Brute-force search in tiles, through the array API: on the host, or on the data's own device.

A score is a lower bound on a distance (squared, unless it is Manhattan) whatever the rounding,
because each point's norm is taken a little short. A far outlier so spoils only its own scores.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from leaveout._data.arrays import beside, namespace, on_device, to_host
from leaveout._data.blocks import batch_size, slices
from leaveout._engines.batches import in_batches
from leaveout._engines.neighbors.coordinates import Coordinates
from leaveout._engines.neighbors.selection import LARGEST_GROUP, least
from leaveout._threads import serial_blas, spread
from leaveout._types import Array, Floats, Ints

# Points are padded to a multiple of this, which suits the vector lanes too.
_PADDING = LARGEST_GROUP
_HOST_SCORES = 2**18
_DEVICE_SCORES = 2**28
_DEVICE_QUERIES = 2**15
_SAMPLE_ROWS = 31
_MOST_DROPPED = 4

# Labels of the queries and of the points. A query skips the points with its own, unless that is -1.
Skipped = tuple[Ints, Ints]


@dataclass(frozen=True, eq=False)
class Candidates:
    """Each query's (queries, width) nearest points, with rising lower `bounds` on their distances.

    A bound also holds for every point that comes later or is not listed. Padding is -1.
    `tight` bounds are the distances themselves.
    """

    points: Array
    bounds: Floats
    tight: bool = False

    def select(self, queries: Ints, width: int) -> "Candidates":
        points = self.points[queries, :width].astype(np.intp, copy=False)
        return Candidates(points, self.bounds[queries, :width], self.tight)


class Tiles:
    """The `points`, centred and rounded to `dtype`, wherever the array `like` lives."""

    def __init__(
        self, points: Coordinates, power: int, dtype: type, like: Array, threads: int
    ) -> None:
        self.points, self.power, self.dtype = points, power, dtype
        self.like, self.threads = like, threads
        sample = points.dense[:: max(1, len(points) // _SAMPLE_ROWS)]
        self.center = np.sort(sample, axis=0)[len(sample) // 2]
        self.unit = 1.0
        if points.sparse is None:
            extent = np.sort(np.abs(sample - self.center).max(axis=1))[len(sample) // 2]
            self.unit = float(np.ldexp(1.0, max(np.frexp(extent)[1], -1000)))
        terms = points.dense.shape[1] + 8 + (0 if points.sparse is None else points.sparse.shape[1])
        limits = np.finfo(dtype)
        self.error = terms * float(limits.eps)
        self.underflow = 8 * terms * float(limits.tiny)
        self.far = float(limits.max) / 8
        # Clipping brings no two points further apart, so scores stay lower bounds.
        self.largest = float(np.sqrt(self.far / (16 * terms)))

    @cached_property
    def _references(self) -> Array:
        """The padded points, beside `like`: x for Manhattan, else (x, |x|², 1)."""
        n_points, n_dense = self.points.dense.shape
        padded = -(-n_points // _PADDING) * _PADDING
        rows = np.zeros((padded, n_dense + 2 * (self.power == 2)), self.dtype)
        rows[n_points:, -self.power :][:, :1] = self.far  # The score of the padding.

        def fill(part: slice) -> None:
            rows[part] = self._rounded(self.points[part])

        list(spread(fill, slices(n_points, batch_size(n_dense)), self.threads))
        return beside(rows, self.like)

    def bounds(self, scores: Array, exact: bool = False) -> Floats:
        """The distances that the (queries, width) host `scores` prove, or are if `exact`."""
        bounds = np.subtract(scores, 0 if exact else self.underflow, dtype=float)
        np.maximum(bounds, 0, out=bounds)
        bounds **= 1 / self.power
        bounds[scores >= self.far / 2] = np.inf
        bounds *= self.unit
        return bounds

    def nearest(self, queries: Coordinates, width: int, labels: Skipped) -> Candidates:
        references, n_points = self._references, self._references.shape[0]
        # Dropping a few skipped points afterwards costs less than masking every tile.
        own, theirs = np.where(labels[0] < 0, -2, labels[0])[:, None], labels[1]
        skipped = np.bincount(theirs + 1)[1:].max(initial=0) * (own >= 0).any()
        if masks := skipped > _MOST_DROPPED:
            masked = beside(np.r_[theirs, [-1] * (n_points - len(theirs))], self.like)
        width = min(width + int(skipped) * (not masks), n_points)
        found = Candidates(np.empty((len(own), width), np.intp), np.empty((len(own), width)))
        if on_device(self.like):
            # Many tiles between copies to the host, each of which makes the device wait.
            size, batch, threads = max(1, _DEVICE_SCORES // n_points), _DEVICE_QUERIES, 1
        else:
            n_rows = batch_size(n_points, least=int(np.clip(len(queries) // 2, 48, 128)))
            size = batch = max(_HOST_SCORES // n_points, n_rows)
            threads = self.threads

        def search(part: slice) -> None:
            some, xp = queries[part], namespace(references)
            rows = self._rounded(some)
            if self.power == 2:  # As (-2x, 1, |x|²), so that one product gives the scores.
                rows[:, :-2] *= -2
                rows[:, -1], rows[:, -2] = rows[:, -2], 1
            rows = beside(rows, references)
            best, own_there = [], beside(own[part], references)
            for tile in slices(len(some), size):
                scores = self._dense_scores(rows[tile, :], references)
                if some.sparse is not None:
                    self._add_sparse_scores(scores, some[tile])
                if masks:
                    scores = xp.where(own_there[tile, :] == masked, self.far, scores)
                best.append(least(scores, width))
            scores, points = (to_host(xp.concat(parts)) for parts in zip(*best, strict=True))
            if self.power == 1:
                lengths = np.abs(self._centred(some)).sum(axis=1)
                scores = scores - self.error * (scores + 2 * lengths[:, None])
            found.bounds[part] = self.bounds(scores)
            dropped = (scores >= self.far / 2) | (theirs.take(points, mode="clip") == own[part])
            found.points[part] = np.where(dropped, -1, points)

        # Woken for one tile, BLAS's own threads would spin on through the work that follows.
        with serial_blas():
            in_batches("Searching for neighbours", search, len(queries), batch, threads)
        return found

    def is_accurate(self) -> bool:
        """Whether products keep all the digits of `dtype`; a GPU can be set to drop some."""
        rows: Array = np.full((_PADDING * 4, _PADDING), 1 + 2.0**-13, self.dtype)
        product = to_host(beside(rows, self.like) @ beside(rows.T, self.like))
        return bool(np.abs(product / _PADDING - (1 + 2.0**-13) ** 2).max() < 2.0**-16)

    @cached_property
    def _by_column(self) -> tuple[Array, Floats]:
        return self.points.sparse.tocsc(), self._sparse_lengths(self.points)

    def _centred(self, rows: Coordinates) -> Floats:
        centred = rows.dense - self.center
        with np.errstate(over="ignore"):
            centred /= self.unit
        return np.clip(centred, -self.largest, self.largest, out=centred)

    def _rounded(self, rows: Coordinates) -> Array:
        centred = self._centred(rows)
        if self.power == 1:
            return centred.astype(self.dtype, copy=False)
        rounded = np.ones((len(rows), centred.shape[1] + 2), self.dtype)
        rounded[:, :-2] = centred
        rounded[:, -2] = Coordinates(centred, rows.sparse).powers(2) * (1 - 2 * self.error)
        return rounded

    def _sparse_lengths(self, rows: Coordinates) -> Floats:
        return Coordinates(rows.dense[:, :0], rows.sparse).powers(1) * (1 - 2 * self.error)

    def _dense_scores(self, rows: Array, references: Array) -> Array:
        if self.power == 2:
            return rows @ references.T
        if not on_device(references):
            return cdist(rows, references, "cityblock")
        xp = namespace(references)
        scores = xp.abs(rows[:, :1] - references[:, 0])
        for j in range(1, rows.shape[1]):
            scores += xp.abs(rows[:, j : j + 1] - references[:, j])
        return scores

    def _add_sparse_scores(self, scores: Floats, queries: Coordinates) -> None:
        from leaveout._engines.neighbors.compiled import gaps

        columns, lengths = self._by_column
        if self.power == 1:
            scores[:, : len(lengths)] += lengths
            scores[:, : len(lengths)] += self._sparse_lengths(queries)[:, None]
            scores[:, len(lengths) :] = self.far
        gaps.add_overlaps(scores, gaps.parts(queries.sparse), gaps.parts(columns), self.power)
