"""A k-d tree in float64, walked by the queries of one leaf together, a vector lane each."""

import numpy as np

from leaveout._data.blocks import slices
from leaveout._engines.neighbors.compiled import simd
from leaveout._engines.neighbors.compiled.simd import LANES, Arrays, address, kernel
from leaveout._engines.neighbors.coordinates import Coordinates
from leaveout._engines.neighbors.tiles import Candidates, Skipped
from leaveout._threads import spread
from leaveout._types import Floats, Ints

_SAMPLE = 15
_GROUPS_A_TASK = 128
_PROBE_QUERIES = 12
_PROBE_WIDTH = 16


class Tree:
    """Finds the nearest of `points`. Its bounds are the distances, summed from differences."""

    def __init__(self, among: Coordinates, power: int, threads: int) -> None:
        self.points, self.absolute, self.threads = among, power == 1, threads
        points = np.ascontiguousarray(among.dense)
        self.order = np.arange(len(points))
        # For each node: its first child (-1 for a leaf), its range in `order`, its cut's column.
        nodes, cuts = np.empty((2 * len(points), 4), np.intp), np.empty(2 * len(points))
        count = _grow(points, self.order, nodes, cuts, np.empty(len(points) + 1, np.intp))
        self.nodes, self.cuts = nodes[:count].copy(), cuts[:count].copy()
        self.n_leaves = (count + 1) // 2
        self.leaves = np.zeros(points.size + LANES)
        self.boxes = np.empty((count, points.shape[1], 2))
        _pack(points, self.order, self.nodes, self.leaves, self.boxes)

    def nearest(self, queries: Coordinates, width: int, labels: Skipped) -> Candidates:
        if queries is self.points:
            groups = self.order, np.sort(self.nodes[self.nodes[:, 0] < 0, 1])
        else:
            groups = self._grouped(queries.dense)
        return self._search(queries.dense, *groups, width, labels)[0]

    def leaves_visited(self) -> float:
        """How many leaves a typical query measures."""
        queries = self.points.dense[:: max(1, len(self.points) // _PROBE_QUERIES)].copy()
        none = np.full(len(queries), -1), self.order
        return self._search(queries, *self._grouped(queries), _PROBE_WIDTH, none)[1] / len(queries)

    def _grouped(self, queries: Floats) -> tuple[Ints, Ints]:
        """The queries in order of the leaves that they fall in, and where each group starts."""
        leaves = np.empty(len(queries), np.intp)
        _locate(self.nodes, self.cuts, queries, leaves)
        turns = np.argsort(leaves)
        leaves = leaves[turns]
        places = np.arange(len(leaves)) - np.searchsorted(leaves, leaves)
        return turns, np.flatnonzero(places % LANES == 0)

    def _search(
        self, queries: Floats, turns: Ints, starts: Ints, width: int, labels: Skipped
    ) -> tuple[Candidates, int]:
        shape, length = (len(queries), width), simd.list_length(width, 8)
        out = np.empty(shape, np.int32), np.empty(shape)
        own, theirs = labels[0], labels[1].take(self.order)
        # A query skips at once a node that lies wholly in its own fold.
        runs = np.cumsum(np.diff(theirs, prepend=-1) != 0)
        first, last = self.nodes[:, 1], self.nodes[:, 2] - 1
        shared = np.where(runs[first] == runs[last], theirs[first], -1)
        tree = self.nodes, self.cuts, self.boxes.ravel(), self.leaves, self.order, theirs, shared
        edges = np.append(starts, len(turns))

        def search(part: slice) -> int:
            groups = edges[part.start : part.stop + 1]
            some = turns[groups[0] : groups[-1]]
            asked = queries.take(some, axis=0).ravel(), own.take(some), some, groups - groups[0]
            lists = (simd.aligned(LANES * length, kind) for kind in (float, np.int32))
            best = *lists, np.empty(LANES)
            scratch = np.zeros(LANES * queries.shape[1]), np.empty(LANES), np.empty(len(first), int)
            return int(_walk(tree, self.absolute, asked, best, scratch, out))

        size = min(_GROUPS_A_TASK, max(_GROUPS_A_TASK // 2, len(starts) // (4 * self.threads)))
        visited = sum(spread(search, slices(len(starts), size), self.threads))
        return Candidates(*out, tight=True), visited


@kernel
def _grow(points: Floats, order: Ints, nodes: Ints, cuts: Floats, stack: Ints) -> int:
    """Split each node at the mean of a sample of its widest column: equal values stay together."""
    nodes[0, 1], nodes[0, 2] = 0, len(order)
    stack[0], top, count = 0, 1, 1
    while top:
        top -= 1
        node = stack[top]
        start, stop = nodes[node, 1], nodes[node, 2]
        nodes[node, 0] = -1
        if stop - start <= LANES:
            continue
        step = (stop - start) // _SAMPLE
        column, widest, cut = 0, -1.0, 0.0
        for j in range(points.shape[1]):
            first, total, squares = points[order[start], j], 0.0, 0.0
            for i in range(1, _SAMPLE):
                gap = points[order[start + i * step], j] - first
                total += gap
                squares += gap * gap
            if squares - total * total / _SAMPLE > widest:
                column, widest, cut = j, squares - total * total / _SAMPLE, first + total / _SAMPLE
        middle = start
        for i in range(start, stop):
            point = order[i]
            order[i] = order[middle]
            order[middle] = point
            middle += points[point, column] < cut
        if middle in (start, stop):
            middle = (start + stop) // 2
        nodes[node, 0], nodes[node, 3], cuts[node] = count, column, cut
        for side in range(2):
            nodes[count, 1] = middle if side else start
            nodes[count, 2] = stop if side else middle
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
        for j in range(n_columns):
            if child >= 0:
                low = min(boxes[child, j, 0], boxes[child + 1, j, 0])
                high = max(boxes[child, j, 1], boxes[child + 1, j, 1])
            else:
                low, high = np.inf, -np.inf
                for i in range(size):
                    value = points[order[start + i], j]
                    leaves[start * n_columns + j * size + i] = value
                    low, high = min(low, value), max(high, value)
            boxes[node, j, 0], boxes[node, j, 1] = low, high


@kernel
def _locate(nodes: Ints, cuts: Floats, queries: Floats, leaves: Ints) -> None:
    for query in range(len(queries)):
        node = 0
        while nodes[node, 0] >= 0:
            node = nodes[node, 0] + (queries[query, nodes[node, 3]] >= cuts[node])
        leaves[query] = nodes[node, 1]


@kernel
def _walk(
    tree: Arrays, absolute: bool, asked: Arrays, lists: Arrays, scratch: Arrays, found: Arrays
) -> int:
    """Take each group of queries depth first, its own side first. Counts the leaves measured."""
    nodes, cuts, boxes, leaves, order, labels, node_labels = tree
    queries, query_labels, places, groups = asked
    scores, best, limits = lists
    by_column, gaps, stack = scratch
    out_points, out_bounds = found
    n_columns, width, length = len(by_column) // LANES, out_points.shape[1], len(scores) // LANES
    visited = 0
    for group in range(len(groups) - 1):
        first, count = groups[group], groups[group + 1] - groups[group]
        for lane in range(LANES):
            limits[lane] = np.inf if lane < count else 0.0
        for lane in range(count):
            for j in range(n_columns):
                by_column[j * LANES + lane] = queries[(first + lane) * n_columns + j]
        for i in range(count * length):
            scores[i], best[i] = np.inf, -1
        stack[0], top = 0, 1
        while top:
            top -= 1
            node = stack[top]
            box, asking = address(boxes, node * 2 * n_columns), address(by_column, 0)
            near = simd.near_box(box, asking, n_columns, absolute, address(limits, 0))
            if node_labels[node] >= 0:
                for lane in range(count):
                    near &= ~((query_labels[first + lane] == node_labels[node]) << lane)
            if not near:
                continue
            child, start, size = nodes[node, 0], nodes[node, 1], nodes[node, 2] - nodes[node, 1]
            if child >= 0:
                side = by_column[nodes[node, 3] * LANES + simd.lowest_bit(near)] >= cuts[node]
                stack[top], stack[top + 1] = child + 1 - side, child + side
                top += 2
                continue
            leaf = address(leaves, start * n_columns)
            while near:
                lane = simd.lowest_bit(near)
                near &= near - 1
                visited += 1
                query = address(queries, (first + lane) * n_columns)
                simd.lane_distances(leaf, size, query, n_columns, absolute, address(gaps, 0))
                hits = simd.below(address(gaps, 0), limits[lane]) & ((1 << size) - 1)
                at, label = lane * length, query_labels[first + lane]
                own_scores, own_points = address(scores, at), address(best, at)
                while hits:
                    hit = simd.lowest_bit(hits)
                    hits &= hits - 1
                    if label < 0 or labels[start + hit] != label:
                        simd.insert(own_scores, own_points, length, gaps[hit], start + hit)
                limits[lane] = scores[at + width - 1]
        for lane in range(count):
            for i in range(width):
                point, score = best[lane * length + i], scores[lane * length + i]
                out_points[places[first + lane], i] = order[point] if point >= 0 else -1
                out_bounds[places[first + lane], i] = score if absolute else np.sqrt(score)
    return visited
