"""A k-d tree in float64, with tight boxes and leaves that are measured in one vector pass."""

import numpy as np

from leaveout._data.blocks import slices
from leaveout._engines.neighbors.compiled.simd import (
    LANES,
    below,
    box_distances,
    insert,
    kernel,
    lane_distances,
    lowest_bit,
)
from leaveout._engines.neighbors.tiles import Candidates, Labels
from leaveout._threads import spread
from leaveout._types import Array, Floats, Ints

_SAMPLE = 15
_BATCH = 2048
_PROBE_QUERIES = 32
_PROBE_WIDTH = 16


class Tree:
    """Finds the nearest of `points`. Its bounds are the distances, summed from differences."""

    def __init__(self, points: Floats, power: int, threads: int) -> None:
        self.points, self.absolute, self.threads = points, power == 1, threads
        self.order = np.arange(len(points))
        # For each node: its first child (-1 for a leaf), its range in `order`, and its depth.
        nodes = np.empty((2 * len(points), 4), np.intp)
        stack = np.empty(len(points) + 1, np.intp)
        self.nodes = nodes[: _grow(points, self.order, nodes, stack, np.empty(_SAMPLE))].copy()
        self.depth = int(self.nodes[:, 3].max())
        self.leaves = np.zeros(points.size + LANES)
        # Nodes 2i + 1 and 2i + 2 are siblings, and share box i + 1.
        self.boxes = np.empty((len(self.nodes) // 2 + 1, points.shape[1], 4))
        _pack(points, self.order, self.nodes, self.leaves, self.boxes)

    def nearest(self, queries: Floats, width: int, labels: Labels | None) -> Candidates:
        return self._search(queries, np.arange(len(queries)), width, labels)[0]

    def among_themselves(self, width: int, labels: Ints) -> Candidates:
        """In leaf order, one query after another meets the same nodes."""
        return self._search(self.points, self.order, width, Labels(labels, labels))[0]

    def leaves_visited(self) -> float:
        """How many leaves a typical query measures."""
        queries = self.points[:: max(1, len(self.points) // _PROBE_QUERIES)].copy()
        return self._search(queries, np.arange(len(queries)), _PROBE_WIDTH, None)[1] / len(queries)

    def _search(
        self, queries: Floats, turns: Ints, width: int, labels: Labels | None
    ) -> tuple[Candidates, int]:
        shape = len(queries), width
        found = Candidates(np.empty(shape, np.int32), np.empty(shape))
        if labels is None:
            own, theirs = np.full(len(queries), -1), self.order
        else:
            own, theirs = labels.queries, labels.points.take(self.order)
        tree = self.nodes, self.boxes.ravel(), self.leaves, self.order, theirs, self.absolute

        def search(part: slice) -> int:
            some, length = turns[part], -(-width // 4) * 4
            best = np.empty(length), np.empty(length, np.int32), np.empty(LANES)
            stack = np.empty(self.depth + 2, np.intp), np.empty(self.depth + 2)
            asked = queries.take(some, axis=0).ravel(), own.take(some), some
            return int(_descend(*tree, *asked, *best, *stack, found.points, found.bounds))

        size = min(_BATCH, max(64, len(turns) // (4 * self.threads)))
        return found, sum(spread(search, slices(len(turns), size), self.threads))


@kernel
def _grow(points: Floats, order: Ints, nodes: Ints, stack: Ints, sample: Floats) -> int:
    """Split each node near the median of its widest column, keeping equal values together."""
    nodes[0, 1], nodes[0, 2], nodes[0, 3] = 0, len(order), 0
    stack[0], top, count = 0, 1, 1
    while top:
        top -= 1
        node = stack[top]
        start, stop = nodes[node, 1], nodes[node, 2]
        nodes[node, 0] = -1
        if stop - start <= LANES:
            continue
        step = (stop - start) // _SAMPLE
        column, widest = 0, -1.0
        for j in range(points.shape[1]):
            first, total, squares = points[order[start], j], 0.0, 0.0
            for i in range(1, _SAMPLE):
                gap = points[order[start + i * step], j] - first
                total += gap
                squares += gap * gap
            if squares - total * total / _SAMPLE > widest:
                column, widest = j, squares - total * total / _SAMPLE
        for i in range(_SAMPLE):
            sample[i] = points[order[start + i * step], column]
        # The sampled value below which the share of the sample is nearest to a half.
        cut, imbalance = sample[0], _SAMPLE
        for i in range(_SAMPLE):
            smaller = 0
            for other in range(_SAMPLE):
                smaller += sample[other] < sample[i]
            if abs(2 * smaller - _SAMPLE) < imbalance:
                cut, imbalance = sample[i], abs(2 * smaller - _SAMPLE)
        middle = start
        for i in range(start, stop):
            point = order[i]
            order[i] = order[middle]
            order[middle] = point
            middle += points[point, column] < cut
        if middle == start:
            middle = (start + stop) // 2
        nodes[node, 0] = count
        for side in range(2):
            nodes[count, 1] = middle if side else start
            nodes[count, 2] = stop if side else middle
            nodes[count, 3] = nodes[node, 3] + 1
            stack[top + 1 - side] = count
            count += 1
        top += 2
    return count


@kernel
def _pack(points: Floats, order: Ints, nodes: Ints, leaves: Floats, boxes: Floats) -> None:
    """Store each leaf column by column, and each node's box."""
    n_columns = points.shape[1]
    for node in range(len(nodes) - 1, -1, -1):
        child, start, size = nodes[node, 0], nodes[node, 1], nodes[node, 2] - nodes[node, 1]
        box, side, inner = (node + 1) >> 1, (node + 1) & 1, (child + 1) >> 1
        for j in range(n_columns):
            if child >= 0:
                low = min(boxes[inner, j, 0], boxes[inner, j, 1])
                high = max(boxes[inner, j, 2], boxes[inner, j, 3])
            else:
                low, high = np.inf, -np.inf
                for i in range(size):
                    value = points[order[start + i], j]
                    leaves[start * n_columns + j * size + i] = value
                    low, high = min(low, value), max(high, value)
            boxes[box, j, side], boxes[box, j, 2 + side] = low, high


@kernel
def _descend(
    nodes: Ints,
    boxes: Floats,
    leaves: Floats,
    order: Ints,
    labels: Ints,
    absolute: bool,
    queries: Floats,
    query_labels: Ints,
    places: Ints,
    scores: Floats,
    best: Array,
    lanes: Floats,
    waiting: Ints,
    waiting_gaps: Floats,
    out_points: Array,
    out_bounds: Floats,
) -> int:
    """Search depth first, the nearer child first, and count the leaves measured."""
    n_columns, width, length = len(queries) // len(places), out_points.shape[1], len(scores)
    visited = 0
    for query in range(len(places)):
        at, label = query * n_columns, query_labels[query]
        for i in range(length):
            scores[i], best[i] = np.inf, -1
        limit, top = np.inf, 1
        waiting[0], waiting_gaps[0] = 0, 0.0
        while top:
            top -= 1
            node, gap = waiting[top], waiting_gaps[top]
            while gap < limit and nodes[node, 0] >= 0:
                child = nodes[node, 0]
                box = (child + 1) * 2 * n_columns
                left, right = box_distances(boxes, box, queries, at, n_columns, absolute)
                if left <= right:
                    node, gap, waiting[top], waiting_gaps[top] = child, left, child + 1, right
                else:
                    node, gap, waiting[top], waiting_gaps[top] = child + 1, right, child, left
                top += waiting_gaps[top] < limit
            if gap >= limit:
                continue
            visited += 1
            start, size = nodes[node, 1], nodes[node, 2] - nodes[node, 1]
            lane_distances(
                leaves, start * n_columns, size, queries, at, n_columns, absolute, lanes, 0
            )
            hits = below(lanes, 0, limit) & ((1 << size) - 1)
            while hits:
                lane = lowest_bit(hits)
                hits &= hits - 1
                if label < 0 or labels[start + lane] != label:
                    insert(scores, best, 0, length, lanes[lane], start + lane)
            limit = scores[width - 1]
        for i in range(width):
            out_points[places[query], i] = order[best[i]] if best[i] >= 0 else -1
            out_bounds[places[query], i] = scores[i] if absolute else np.sqrt(scores[i])
    return visited
