"""Float64 sums over the columns of chosen points, without gathering those points first."""

from typing import Any

import numpy as np

from leaveout._engines.neighbors.compiled.simd import difference, kernel
from leaveout._types import Floats, Ints

_NONE = np.empty((0, 0))


def dense(
    points: Floats,
    chosen: Ints,
    fill: Floats,
    origin: Floats,
    weight: Floats,
    factors: Floats | None,
    target: Floats | None,
    power: int,
) -> Floats:
    """Sums of |(point - origin) * weight * factor - target| to the power; infinite for point -1.

    `fill`, `origin` and `weight` have one row for all queries, or one for each.
    """
    sums = np.empty(chosen.shape)
    scaled = (_NONE, _NONE) if factors is None else (factors, target)
    _dense(points, chosen, fill, origin, weight, *scaled, power == 1, sums)
    return sums


def sparse(
    points: Any, chosen: Ints, queries: Any, weight: Floats, factors: Floats | None, power: int
) -> Floats:
    """Sums of |(point - query) * weight|, or of |point * weight * factor - query|, to the power."""
    sums = np.zeros(chosen.shape)
    own = np.zeros(len(chosen) + 1, np.intp), np.empty(0, np.intp), np.empty(0)
    if queries is not None:
        own = queries.indptr.astype(np.intp), queries.indices.astype(np.intp), queries.data
    factors = _NONE if factors is None else factors
    _sparse(*_parts(points), chosen, *own, weight, factors, power == 1, sums)
    return sums


def add_overlaps(scores: Floats, queries: Any, by_column: Any, power: int) -> None:
    """Correct sums of two points' own powers for the columns in which both are stored."""
    _overlaps(scores, *_parts(queries), *_parts(by_column), power == 1)


def _parts(matrix: Any) -> tuple[Any, Any, Floats]:
    return matrix.indptr, matrix.indices, matrix.data


@kernel
def _dense(
    points: Floats,
    chosen: Ints,
    fill: Floats,
    origin: Floats,
    weight: Floats,
    factors: Floats,
    target: Floats,
    absolute: bool,
    sums: Floats,
) -> None:
    for query in range(len(chosen)):
        fit, base = min(query, len(weight) - 1), min(query, len(origin) - 1)
        for place in range(chosen.shape[1]):
            point, total = chosen[query, place], 0.0
            if point < 0:
                total = np.inf
            elif len(factors):
                factor = factors[query, place]
                for j in range(points.shape[1]):
                    value, filler = points[point, j], fill[fit, j]
                    gap = difference(value if value == value else filler, origin[base, j])
                    gap = gap * weight[fit, j] * factor - target[query, j]
                    total += gap * gap
            else:
                for j in range(points.shape[1]):
                    value, filler = points[point, j], fill[fit, j]
                    gap = difference(value if value == value else filler, origin[base, j])
                    gap *= weight[fit, j]
                    total += abs(gap) if absolute else gap * gap
            sums[query, place] = total


@kernel
def _sparse(
    starts: Ints,
    columns: Ints,
    values: Floats,
    chosen: Ints,
    query_starts: Ints,
    query_columns: Ints,
    query_values: Floats,
    weight: Floats,
    factors: Floats,
    absolute: bool,
    sums: Floats,
) -> None:
    past = weight.shape[1]
    for query in range(len(chosen)):
        fit, own_stop = min(query, len(weight) - 1), query_starts[query + 1]
        for place in range(chosen.shape[1]):
            point = chosen[query, place]
            if point < 0:
                continue
            own, other, other_stop = query_starts[query], np.intp(starts[point]), starts[point + 1]
            total = 0.0
            while own < own_stop or other < other_stop:
                own_column = query_columns[own] if own < own_stop else past
                other_column = columns[other] if other < other_stop else past
                j = min(own_column, other_column)
                mine = query_values[own] if own_column == j else 0.0
                theirs = values[other] if other_column == j else 0.0
                own += own_column == j
                other += other_column == j
                if len(factors):
                    gap = theirs * weight[fit, j] * factors[query, place] - mine
                else:
                    gap = difference(theirs, mine) * weight[fit, j]
                total += abs(gap) if absolute else gap * gap
            sums[query, place] = total


@kernel
def _overlaps(
    scores: Floats,
    query_starts: Ints,
    query_columns: Ints,
    query_values: Floats,
    starts: Ints,
    points: Ints,
    values: Floats,
    absolute: bool,
) -> None:
    for query in range(len(scores)):
        for own in range(query_starts[query], query_starts[query + 1]):
            j, mine = query_columns[own], query_values[own]
            for other in range(starts[j], starts[j + 1]):
                theirs = values[other]
                if absolute:
                    scores[query, points[other]] += abs(mine - theirs) - abs(mine) - abs(theirs)
                else:
                    scores[query, points[other]] -= 2 * mine * theirs
