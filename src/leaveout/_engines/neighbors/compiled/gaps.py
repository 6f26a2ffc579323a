"""Float64 sums over the columns of chosen points, without gathering those points first."""

import numpy as np

from leaveout._engines.neighbors.compiled.simd import difference, kernel
from leaveout._types import Array, Floats, Ints

# A compressed sparse matrix: where each row starts, and its columns and values.
Parts = tuple[Ints, Ints, Floats]


def parts(matrix: Array) -> Parts:
    return matrix.indptr, matrix.indices, matrix.data


@kernel
def dense(points: Floats, chosen: Ints, terms: Array, power: int, sums: Floats) -> None:
    """Sums of |(point - origin) * weight * factor - target| to the power; infinite for point -1.

    Each of the `terms` has one row for all queries, or one for each. The last two need `scaled`,
    and only the origin is read if they are `plain`.
    """
    fill, origin, weight, factors, target, scaled, plain = terms
    for query in range(len(chosen)):
        fit, base = min(query, len(weight) - 1), min(query, len(origin) - 1)
        own = min(query, len(factors) - 1)
        for place in range(chosen.shape[1]):
            point, factor, total = chosen[query, place], factors[own, place], 0.0
            for j in range(points.shape[1]):
                value = points[point, j]
                if plain:
                    gap = difference(value, origin[base, j])
                else:
                    filler = fill[fit, j]
                    gap = difference(value if value == value else filler, origin[base, j])
                    gap *= weight[fit, j]
                    gap = gap * factor - target[own, j] if scaled else gap
                total += abs(gap) if power == 1 else gap * gap
            sums[query, place] = total if point >= 0 else np.inf


@kernel
def add_sparse(
    points: Parts, chosen: Ints, queries: Parts, scaling: Array, power: int, sums: Floats
) -> None:
    """Add |(point - query) * weight|, or for cosine |point * weight * factor - query|, likewise."""
    starts, columns, values = points
    query_starts, query_columns, query_values = queries
    weight, factors, cosine = scaling
    past = weight.shape[1]
    for query in range(len(chosen)):
        fit, own_stop = min(query, len(weight) - 1), query_starts[query + 1]
        scales = factors[min(query, len(factors) - 1)]
        for place in range(chosen.shape[1]):
            point, factor = max(chosen[query, place], 0), scales[place]
            own, other = np.intp(query_starts[query]), np.intp(starts[point])
            total, other_stop = 0.0, starts[point + 1]
            while own < own_stop or other < other_stop:
                own_column = query_columns[own] if own < own_stop else past
                other_column = columns[other] if other < other_stop else past
                j = min(own_column, other_column)
                mine = query_values[own] if own_column == j else 0.0
                theirs = values[other] if other_column == j else 0.0
                own += own_column == j
                other += other_column == j
                if cosine:
                    gap = theirs * weight[fit, j] * factor - mine
                else:
                    gap = difference(theirs, mine) * weight[fit, j]
                total += abs(gap) if power == 1 else gap * gap
            sums[query, place] += total


@kernel
def add_overlaps(scores: Floats, queries: Parts, by_column: Parts, power: int) -> None:
    """Correct sums of two points' own powers for the columns in which both are stored."""
    query_starts, query_columns, query_values = queries
    starts, points, values = by_column
    for query in range(len(scores)):
        for own in range(query_starts[query], query_starts[query + 1]):
            j, mine = query_columns[own], query_values[own]
            for other in range(starts[j], starts[j + 1]):
                theirs = values[other]
                if power == 1:
                    scores[query, points[other]] += abs(mine - theirs) - abs(mine) - abs(theirs)
                else:
                    scores[query, points[other]] -= 2 * mine * theirs
