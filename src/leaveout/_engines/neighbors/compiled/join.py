"""Every point's candidates from the upper triangle alone: each tile serves both sides."""

from collections.abc import Callable
from functools import partial
from threading import Lock

import numpy as np

from leaveout._data.blocks import slices
from leaveout._engines.neighbors.compiled import simd
from leaveout._engines.neighbors.compiled.integers import Spans, integer_scores
from leaveout._engines.neighbors.compiled.simd import LANES, address, kernel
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
    kind = integer_scores if tiles.slack else _float_scores
    fill = kind(tiles, np.r_[order, n_points:padded])
    labels = np.r_[labels.take(order), np.full(padded - n_points, -1)]

    length = -(-width // 8) * 8
    scores = np.full((padded, length), tiles.far / 2, np.float32)
    points = np.full((padded, length), -1, np.int32)
    limits = np.where(np.arange(padded) < n_points, scores[:, 0], np.float32(-np.inf))
    lists = labels, scores.ravel(), points.ravel(), limits

    side = min(_SIDE, max(4 * LANES, padded // 8))
    runs = slices(padded // LANES, side // LANES)
    blocks = [(part.start * LANES, part.stop * LANES) for part in runs]
    locks = [Lock() for _ in blocks]

    def visit(task: tuple[int, slice]) -> int:
        first, others = task
        tile = np.empty(side * side, np.float32)
        for second in range(others.start, others.stop):
            fill(spans := (*blocks[first], *blocks[second]), tile)
            with locks[first], locks[second] if second != first else Lock():
                _scan(tile, spans, lists, width)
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


def _float_scores(tiles: Tiles, order: Ints) -> Callable[[Spans, Array], None]:
    """What fills a tile of scores among the padded points, in this `order`."""
    references = tiles.references.take(order, axis=0)
    if tiles.power == 2:
        return partial(_products, tiles.as_queries(references), references)
    runs = references.reshape(-1, LANES, references.shape[1]).transpose(0, 2, 1)
    return partial(_manhattan, references.ravel(), runs.ravel(), references.shape[1])


def _products(queries: Array, references: Array, spans: Spans, tile: Array) -> None:
    rows, columns = queries[spans[0] : spans[1]], references[spans[2] : spans[3]]
    np.matmul(rows, columns.T, out=tile[: len(rows) * len(columns)].reshape(len(rows), -1))


@kernel
def _manhattan(queries: Array, runs: Array, n_columns: int, spans: Spans, tile: Array) -> None:
    """`runs` holds the points `LANES` at a time, each run column by column."""
    first_row, end_row, first_column, end_column = spans
    for j in range(first_column, end_column, LANES):
        for i in range(first_row, end_row):
            out = address(tile, (i - first_row) * (end_column - first_column) + j - first_column)
            run, query = address(runs, j * n_columns), address(queries, i * n_columns)
            simd.lane_distances(run, LANES, query, n_columns, True, out)


@kernel
def _scan(tile: Array, spans: Spans, lists: tuple[Array, ...], width: int) -> None:
    """Offer each score to the lists of both its points; `limits` holds each list's worst."""
    labels, scores, points, limits = lists
    first_row, end_row, first_column, end_column = spans
    length = len(scores) // len(limits)
    for row in range(first_row, end_row):
        start = (row - first_row) * (end_column - first_column) - first_column
        label, limit = labels[row], limits[row]
        for j in range(max(first_column, row - row % LANES), end_column, LANES):
            hits = simd.below(address(tile, start + j), limit, address(limits, j))
            while hits:
                column = j + simd.lowest_bit(hits)
                hits &= hits - 1
                if column < row or (label >= 0 and labels[column] == label):
                    continue
                score, own, its = tile[start + column], row * length, column * length
                if score < limit:
                    simd.insert(address(scores, own), address(points, own), length, score, column)
                    limit = limits[row] = scores[own + width - 1]
                if score < limits[column] and column != row:
                    simd.insert(address(scores, its), address(points, its), length, score, row)
                    limits[column] = scores[its + width - 1]
