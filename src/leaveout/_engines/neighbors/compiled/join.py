"""Candidates from all pairs, a few at a time. Among the points themselves, a pair serves both."""

from collections.abc import Iterator
from threading import Lock

import numpy as np

from leaveout._data.blocks import slices
from leaveout._engines.batches import in_batches
from leaveout._engines.neighbors.compiled import simd
from leaveout._engines.neighbors.compiled.rounding import Rounded
from leaveout._engines.neighbors.compiled.scores import PATCH_COLUMNS, PATCH_ROWS, patch
from leaveout._engines.neighbors.compiled.simd import LANES, Arrays, address, kernel
from leaveout._engines.neighbors.coordinates import Coordinates
from leaveout._engines.neighbors.tiles import Candidates, Skipped, Tiles
from leaveout._types import Array, Ints

_SIDE = 2048


class Join:
    """Searches the points of float32 `tiles`, as 16-bit `integers` or as they are."""

    def __init__(self, tiles: Tiles, integers: bool) -> None:
        self.tiles, self.integers = tiles, integers
        # Sorted rows would keep displacing each other's neighbours.
        self.order = np.random.default_rng(0).permutation(len(tiles.points))
        self.rounded = Rounded.of(tiles.points.dense, self.order, tiles, integers)

    def nearest(self, asked: Coordinates, width: int, labels: Skipped) -> Candidates:
        tiles, points, mutual = self.tiles, self.rounded, asked is self.tiles.points
        order = self.order if mutual else np.arange(len(asked))
        queries = points if mutual else Rounded.of(asked.dense, order, tiles, self.integers)
        exact, absolute = queries.exact and points.exact, tiles.power == 1
        # A score is lowered by this share of its two points' norms, and so is a lower bound.
        error = 0.0 if exact else 2 * tiles.error + 1.01 * (queries.error + points.error)
        factor, share = (1 - error, -error) if absolute else (-2, 1 - error)

        def side(words: Array, some: Rounded, factor: float, labels: Ints) -> Arrays:
            offsets = (share * some.norms).astype(np.float32)
            offsets[len(labels) :] = tiles.far
            return words.ravel(), some.scales * factor, offsets, np.resize(labels, len(offsets))

        own = side(queries.words, queries, factor, labels[0].take(order))
        theirs = side(points.runs, points, 1, labels[1].take(self.order))
        shape = len(queries.words), simd.list_length(width, 4)
        scores, found = simd.aligned(shape, np.float32), simd.aligned(shape, np.int32)
        scores[:], found[:] = tiles.far / 2, -1
        lists = scores.ravel(), found.ravel(), scores[:, 0].copy()
        size = max(LANES, min(_SIDE, shape[0] // (6 * tiles.threads)))
        blocks = [
            (r.start * LANES, r.stop * LANES) for r in slices(shape[0] // LANES, size // LANES)
        ]
        locks = [Lock() for _ in blocks]
        pairs = list(_rounds(len(blocks))) if mutual else [(i, i) for i in range(len(blocks))]

        def visit(pair: slice) -> None:
            first, second = pairs[pair.start]
            spans = *blocks[first], *(blocks[second] if mutual else (0, len(points.words)))
            scratch = simd.aligned(LANES**2, np.float32), np.empty(2 * LANES, np.int64)
            with locks[first], locks[second] if second != first else Lock():
                _scan(own, theirs, spans, (absolute, mutual, width), lists, scratch)

        in_batches("Searching for neighbours", visit, len(pairs), 1, tiles.threads)
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        found = np.append(self.order, -1).astype(np.int32).take(found[places, :width])
        return Candidates(found, tiles.bounds(scores[places, :width], exact), exact)


def _rounds(count: int) -> Iterator[tuple[int, int]]:
    """All pairs of `count` blocks, the lower first. Pairs that share a block come far apart."""
    for total in range(count):
        for first in range(-(-total // 2), (total + count) // 2 + 1):
            ends = first % count, (total - first) % count
            yield min(ends), max(ends)


@kernel
def _scan(
    own: Arrays, theirs: Arrays, spans: Arrays, options: Arrays, lists: Arrays, scratch: Arrays
) -> None:
    """Offer each score of a tile to the list of its row and, if `mutual`, to that of its column.

    Each side has words, scales, offsets and labels. `limits` holds each list's worst score.
    """
    down = address(own[0], 0), address(own[1], 0), address(own[2], 0)
    across = address(theirs[0], 0), address(theirs[1], 0), address(theirs[2], 0)
    row_labels, labels = address(own[3], 0), address(theirs[3], 0)
    first_row, end_row, first_column, end_column = spans
    absolute, mutual, width = options
    scores, points, limits = lists
    square, hits = scratch
    n_words, length = len(own[0]) // len(limits), len(scores) // len(limits)
    # A band of rows stays in the second cache while all columns pass.
    band = LANES * max(1, 2**11 // n_words)
    for top in range(first_row, end_row, band):
        for j in range(first_column, end_column, LANES):
            for i in range(top, min(top + band, end_row, j + 1 if mutual else end_row), LANES):
                for c in range(j, j + LANES, PATCH_COLUMNS):
                    for r in range(i, i + LANES, PATCH_ROWS):
                        corner = address(square, (r - i) * LANES + c - j)
                        patch((r, *down), (c, *across), n_words, absolute, corner)
                # A bit for each score that enters a list, and in `todo` one for each word of those.
                todo = 0
                for r in range(LANES):
                    hits[r] = simd.below(address(square, r * LANES), limits[i + r])
                    todo |= (hits[r] != 0) << r
                if mutual and i != j:
                    for r in range(LANES):
                        hits[LANES + r] = simd.below(address(square, r * LANES), address(limits, j))
                        todo |= (hits[LANES + r] != 0) << (LANES + r)
                # One loop with no branch in it: which scores enter cannot be predicted.
                while todo:
                    word = simd.lowest_bit(todo)
                    r, c = word & (LANES - 1), simd.lowest_bit(hits[word])
                    hits[word] &= hits[word] - 1
                    todo ^= (hits[word] == 0) << word
                    label, score = row_labels[i + r], address(square, r * LANES + c)[0]
                    skipped = (label >= 0) & (labels[j + c] == label)
                    swap = ((i + r) ^ (j + c)) & -(word // LANES)
                    owner, other = (i + r) ^ swap, (j + c) ^ swap
                    best = address(scores, owner * length)
                    score = np.float32(np.inf) if skipped else score
                    simd.insert(best, address(points, owner * length), length, score, other)
                    address(limits, owner)[0] = best[width - 1]
