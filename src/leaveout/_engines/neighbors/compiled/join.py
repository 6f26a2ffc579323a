"""Every point's candidates from the upper triangle alone: each tile serves both sides."""

from threading import Lock

import numpy as np

from leaveout._data.blocks import slices
from leaveout._engines.neighbors.compiled.integers import IntegerScores
from leaveout._engines.neighbors.compiled.simd import (
    LANES,
    below_either,
    insert,
    kernel,
    lane_distances,
    lowest_bit,
)
from leaveout._engines.neighbors.tiles import Candidates, Tiles
from leaveout._progress import progress
from leaveout._threads import spread
from leaveout._types import Array, Ints

_SIDE = 768
_TILES_A_TASK = 8


def self_join(tiles: Tiles, width: int, labels: Ints) -> Candidates:
    """The candidates of each point among those with another label, or with -1."""
    n_points = len(tiles.points)
    # Sorted rows would keep displacing each other's neighbours.
    order = np.random.default_rng(0).permutation(n_points)
    padded = len(tiles.references)
    kind = IntegerScores if tiles.slack else _Products if tiles.power == 2 else _Manhattan
    fill = kind(tiles, np.r_[order, n_points:padded])
    labels = np.r_[labels.take(order), np.full(padded - n_points, -1)]

    length = -(-width // 8) * 8
    scores = np.full((padded, length), tiles.far / 2, np.float32)
    points = np.full((padded, length), -1, np.int32)
    limits = np.where(np.arange(padded) < n_points, scores[:, 0], np.float32(-np.inf))
    lists = labels, scores.ravel(), points.ravel(), limits, length, width

    side = min(_SIDE, max(4 * LANES, padded // 8))
    blocks = [
        slice(part.start * LANES, part.stop * LANES)
        for part in slices(padded // LANES, side // LANES)
    ]
    locks = [Lock() for _ in blocks]

    def visit(task: tuple[int, slice]) -> int:
        first, others = task
        rows = blocks[first]
        buffer = np.empty(side * side, np.float32)
        for second in range(others.start, others.stop):
            columns = blocks[second]
            tile = buffer[: _size(rows) * _size(columns)]
            fill(rows, columns, tile)
            with locks[first], locks[second] if second != first else Lock():
                _scan(tile, rows.start, columns.start, _size(columns), *lists)
        return others.stop - others.start

    tasks = [
        (first, slice(start, min(start + _TILES_A_TASK, len(blocks))))
        for offset in range(0, len(blocks), _TILES_A_TASK)
        for first, start in enumerate(range(offset, len(blocks)))
    ]
    with progress("Searching for neighbours", len(blocks) * (len(blocks) + 1) // 2) as advance:
        for done in spread(visit, tasks, tiles.threads):
            advance(done)

    places = np.argsort(order)
    points = np.append(order, -1).astype(np.int32).take(points[places, :width])
    return Candidates(points, tiles.bounds(scores[places, :width], tiles.points))


class _Products:
    def __init__(self, tiles: Tiles, order: Ints) -> None:
        self.references = tiles.references.take(order, axis=0)
        self.queries = tiles.as_queries(self.references)

    def __call__(self, rows: slice, columns: slice, tile: Array) -> None:
        out = tile.reshape(_size(rows), -1)
        np.matmul(self.queries[rows], self.references[columns].T, out=out)


class _Manhattan:
    def __init__(self, tiles: Tiles, order: Ints) -> None:
        self.queries = tiles.references.take(order, axis=0)
        runs = self.queries.reshape(-1, LANES, self.queries.shape[1])
        self.runs = runs.transpose(0, 2, 1).copy()

    def __call__(self, rows: slice, columns: slice, tile: Array) -> None:
        runs = self.runs[columns.start // LANES : columns.stop // LANES]
        _manhattan(self.queries[rows].ravel(), runs.ravel(), self.queries.shape[1], tile)


def _size(block: slice) -> int:
    return int(block.stop - block.start)


@kernel
def _manhattan(queries: Array, references: Array, n_columns: int, tile: Array) -> None:
    """`references` holds runs of `LANES` points, each run column by column."""
    n_references = len(references) // n_columns
    for j in range(0, n_references, LANES):
        for i in range(len(queries) // n_columns):
            start, query, place = j * n_columns, i * n_columns, i * n_references + j
            lane_distances(references, start, LANES, queries, query, n_columns, True, tile, place)


@kernel
def _scan(
    tile: Array,
    first_row: int,
    first_column: int,
    n_columns: int,
    labels: Ints,
    scores: Array,
    points: Array,
    limits: Array,
    length: int,
    width: int,
) -> None:
    """Offer each score to the lists of both its points; `limits` holds each list's worst."""
    for i in range(len(tile) // n_columns):
        row, start = first_row + i, i * n_columns
        label, limit = labels[row], limits[row]
        for j in range(i - i % LANES if first_row == first_column else 0, n_columns, LANES):
            hits = below_either(tile, start + j, limit, limits, first_column + j)
            while hits:
                place = j + lowest_bit(hits)
                hits &= hits - 1
                column, score = first_column + place, tile[start + place]
                if column < row or (label >= 0 and labels[column] == label):
                    continue
                if score < limit:
                    insert(scores, points, row * length, length, score, column)
                    limit = limits[row] = scores[row * length + width - 1]
                if score < limits[column] and column != row:
                    insert(scores, points, column * length, length, score, row)
                    limits[column] = scores[column * length + width - 1]
