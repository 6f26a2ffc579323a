"""Tiles of scores from 16-bit integers, which AVX2 multiplies faster than float32.

Each point is a scale times a vector of integers. Their products are exact, so the only new error
is the known rounding of the points, and the norms are taken shorter by that much.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen

from leaveout._data.blocks import batch_size, slices
from leaveout._engines.neighbors.compiled.simd import Vectors, address, kernel, vector_code
from leaveout._engines.neighbors.tiles import Tiles
from leaveout._threads import spread
from leaveout._types import Array, Ints

# A tile's first row and the one past its last, and the same for its columns.
Spans = tuple[int, int, int, int]

# A patch's sums take eight registers. With twelve, the compiler spills some.
_PATCH_ROWS, _PATCH_COLUMNS, _LANES = 4, 16, 8
# Two such vectors have a product that fits in 32 bits, with room for their rounding.
_LONGEST = 46_000.0
_LARGEST = 32_767.0
_COLUMNS = range(24, 100_000)


def cpu_features() -> set[str]:
    """Those that numba compiles for."""
    chosen: str | None = getattr(config, "CPU_FEATURES", None)
    return set((codegen.get_host_cpu_features() if chosen is None else chosen).split(","))


def typical_rounding(n_columns: int) -> float | None:
    """A point's relative error as integers, or None where float32 products are no slower."""
    suits = cpu_features() & {"+avx2", "+avx512f"} == {"+avx2"}
    return np.sqrt(n_columns / 10) / _LONGEST if suits and n_columns in _COLUMNS else None


def integer_scores(tiles: Tiles, order: Ints) -> Callable[[Spans, Array], None]:
    """What fills a tile of scores among the padded points of float32 `tiles`, in this `order`."""
    references, n_columns = tiles.references, tiles.points.dense.shape[1]
    n_pairs = -(-n_columns // 2)
    whole = np.zeros((len(order), 2 * n_pairs), np.int16)
    scales, norms = np.zeros((2, len(whole)), np.float32)

    def fill(part: slice) -> float:
        outputs = whole[part], scales[part], norms[part]
        return float(_round(references, order[part], n_columns, *outputs))

    rounding = max(spread(fill, slices(len(order), batch_size(n_columns)), tiles.threads))
    norms *= np.float32(1 - 2 * tiles.error - 2.02 * rounding)
    norms[len(tiles.points) :] = tiles.far
    # Each int32 holds two columns of one point.
    pairs = whole.view(np.int32)
    runs = pairs.reshape(-1, _PATCH_COLUMNS, n_pairs).transpose(0, 2, 1)
    return partial(_scores, pairs.ravel(), runs.ravel(), scales, norms)


@kernel
def _round(
    points: Array, order: Array, n_columns: int, whole: Array, scales: Array, norms: Array
) -> float:
    """Returns the greatest error of a point, relative to its length."""
    worst = 0.0
    for i in range(len(order)):
        point, squares, largest, errors = order[i], 0.0, 0.0, 0.0
        for j in range(n_columns):
            value = np.float64(points[point, j])
            squares += value * value
            largest = max(largest, abs(value))
        norms[i] = squares
        # Anything shorter is lost in the allowance for underflow.
        if squares > 1e-60:
            scales[i] = max(np.sqrt(squares) / _LONGEST, largest / _LARGEST)
            scale = np.float64(scales[i])
            inverse = 1 / scale
            for j in range(n_columns):
                rounded = np.rint(points[point, j] * inverse)
                whole[i, j] = rounded
                gap = rounded * scale - points[point, j]
                errors += gap * gap
            worst = max(worst, errors / squares)
    return np.sqrt(worst)


@vector_code(types.void)
def _patch(code: Vectors, own: Any, theirs: Any, n_pairs: Any, tile: Any, stride: Any) -> None:
    """Write one patch of scores. Its rows and its columns each come as pairs, scales and norms."""
    builder = code.builder
    (rows, *own), (columns, *theirs) = (cgutils.unpack_tuple(builder, t) for t in (own, theirs))
    sums, floats = (ir.VectorType(kind, _LANES) for kind in (ir.IntType(32), ir.FloatType()))
    halves = ir.VectorType(ir.IntType(16), 2 * _LANES)
    kind = ir.FunctionType(sums, [halves, halves])
    multiply = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx2.pmadd.wd")
    cells = product(range(_PATCH_ROWS), range(0, _PATCH_COLUMNS, _LANES))
    totals = {cell: cgutils.alloca_once_value(builder, sums(None)) for cell in cells}
    with cgutils.for_range(builder, n_pairs) as loop:
        row, run = code.at(rows, loop.index), code.at(columns, loop.index, _PATCH_COLUMNS)
        for (down, across), total in totals.items():
            pair = code.splat(builder.load(code.at(row, down, n_pairs)), _LANES)
            other = code.load(code.at(run, across), _LANES)
            both = [builder.bitcast(vector, halves) for vector in (pair, other)]
            builder.store(builder.add(builder.load(total), builder.call(multiply, both)), total)
    for (down, across), total in totals.items():
        scale, norm = (code.splat(builder.load(code.at(data, down)), _LANES) for data in own)
        their_scale, their_norm = (code.load(code.at(data, across), _LANES) for data in theirs)
        # In this order: a product of the two scales could underflow.
        score = builder.sitofp(builder.load(total), floats)
        for factor in their_scale, builder.fmul(scale, floats([-2.0] * _LANES)):
            score = builder.fmul(score, factor, flags=["contract"])
        score = builder.fadd(score, builder.fadd(their_norm, norm))
        code.store(score, code.at(code.at(tile, across), down, stride))


@kernel
def _scores(
    rows: Array, runs: Array, scales: Array, norms: Array, spans: Spans, tile: Array
) -> None:
    first_row, end_row, first_column, end_column = spans
    n_pairs, stride = len(rows) // len(scales), end_column - first_column
    # A band of rows stays in the second cache while all columns pass.
    band = _PATCH_ROWS * max(4, 2**14 // n_pairs)
    for top in range(first_row, end_row, band):
        for j in range(first_column, end_column, _PATCH_COLUMNS):
            theirs = address(runs, j * n_pairs), address(scales, j), address(norms, j)
            for i in range(top, min(top + band, end_row), _PATCH_ROWS):
                own = address(rows, i * n_pairs), address(scales, i), address(norms, i)
                corner = address(tile, (i - first_row) * stride + j - first_column)
                _patch(own, theirs, n_pairs, corner, stride)
