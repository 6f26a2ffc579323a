"""Tiles of scores from 16-bit integers, which AVX2 multiplies faster than float32.

Each point is a scale times a vector of integers. Their products are exact, so the only new error
is the known rounding of the points, and the norms are taken shorter by that much.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen

from leaveout._data.blocks import batch_size, slices
from leaveout._engines.neighbors.compiled.simd import Vectors, intrinsic, kernel
from leaveout._engines.neighbors.tiles import Tiles
from leaveout._threads import spread
from leaveout._types import Array

# A patch's sums take eight registers. With twelve, the compiler spills some.
_PATCH_ROWS, _PATCH_COLUMNS, _LANES = 4, 16, 8
# Two such vectors have a product that fits in 32 bits, with room for their rounding.
_LONGEST = 46_000.0
_LARGEST = 32_767.0
_COLUMNS = range(24, 100_000)


def typical_rounding(n_columns: int) -> float | None:
    """A point's relative error as integers, or None where float32 products are no slower."""
    chosen: str | None = getattr(config, "CPU_FEATURES", None)
    features = (codegen.get_host_cpu_features() if chosen is None else chosen).split(",")
    suits = "+avx2" in features and "+avx512f" not in features
    return np.sqrt(n_columns / 10) / _LONGEST if suits and n_columns in _COLUMNS else None


class IntegerScores:
    """Scores among the padded `references` of float32 `tiles`, taken in the given `order`."""

    def __init__(self, tiles: Tiles, order: Array) -> None:
        n_columns = tiles.points.dense.shape[1]
        self.n_pairs = -(-n_columns // 2)
        whole = np.zeros((len(order), 2 * self.n_pairs), np.int16)
        self.scales, self.norms = np.zeros((2, len(whole)), np.float32)

        def fill(part: slice) -> float:
            outputs = whole[part], self.scales[part], self.norms[part]
            return float(_round(references, order[part], n_columns, *outputs))

        references, parts = tiles.references, slices(len(order), batch_size(n_columns))
        rounding = max(spread(fill, parts, tiles.threads))
        self.norms *= np.float32(1 - 2 * tiles.error - 2.02 * rounding)
        self.norms[len(tiles.points) :] = tiles.far
        # Each int32 holds two columns of one point.
        pairs = whole.view(np.int32)
        self.rows = pairs.ravel()
        runs = pairs.reshape(-1, _PATCH_COLUMNS, self.n_pairs)
        self.columns = runs.transpose(0, 2, 1).ravel()

    def __call__(self, rows: slice, columns: slice, tile: Array) -> None:
        spans = rows.start, rows.stop, columns.start, columns.stop
        _scores(self.rows, self.columns, self.n_pairs, self.scales, self.norms, *spans, tile)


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


@intrinsic
def _patch(
    typing: Any,
    rows: Any,
    columns: Any,
    n_pairs: Any,
    scales: Any,
    norms: Any,
    row: Any,
    column: Any,
    tile: Any,
    place: Any,
    stride: Any,
) -> Any:
    """Write the scores of one patch, whose corner is (row, column), to `tile[place:]`."""

    def emit(*emitting: Any) -> Any:
        code = Vectors(*emitting)
        builder = code.builder
        rows, columns, n_pairs, scales, norms, row, column, tile, place, stride = code.arguments
        sums, floats = (ir.VectorType(kind, _LANES) for kind in (ir.IntType(32), ir.FloatType()))
        halves = ir.VectorType(ir.IntType(16), 2 * _LANES)
        multiply = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(sums, [halves, halves]), "llvm.x86.avx2.pmadd.wd"
        )
        downs, acrosses = range(_PATCH_ROWS), range(0, _PATCH_COLUMNS, _LANES)
        totals = [[cgutils.alloca_once_value(builder, sums(None)) for _ in acrosses] for _ in downs]

        def plus(index: Any, step: int) -> Any:
            return builder.add(index, index.type(step))

        with cgutils.for_range(builder, n_pairs) as loop:
            step = builder.mul(loop.index, row.type(_PATCH_COLUMNS))
            start = builder.add(builder.mul(column, n_pairs), step)
            theirs = [code.load(columns, plus(start, across), _LANES) for across in acrosses]
            for down in downs:
                at = builder.add(builder.mul(plus(row, down), n_pairs), loop.index)
                own = builder.bitcast(code.splat(code.item(rows, at), _LANES), halves)
                for other, total in zip(theirs, totals[down], strict=True):
                    product = builder.call(multiply, [own, builder.bitcast(other, halves)])
                    builder.store(builder.add(builder.load(total), product), total)
        for down in downs:
            scale, norm = (code.item(data, plus(row, down)) for data in (scales, norms))
            scale = code.splat(builder.fmul(scale, scale.type(-2)), _LANES)
            start = builder.add(place, builder.mul(stride, stride.type(down)))
            for across, total in zip(acrosses, totals[down], strict=True):
                their = [code.load(data, plus(column, across), _LANES) for data in (scales, norms)]
                # In this order: a product of the two scales could underflow.
                product = builder.sitofp(builder.load(total), floats)
                for factor in their[0], scale:
                    product = builder.fmul(product, factor, flags=["contract"])
                lengths = builder.fadd(their[1], code.splat(norm, _LANES))
                code.store(builder.fadd(product, lengths), tile, plus(start, across))

    return types.void(rows, columns, n_pairs, scales, norms, row, column, tile, place, stride), emit


@kernel
def _scores(
    rows: Array,
    columns: Array,
    n_pairs: int,
    scales: Array,
    norms: Array,
    first_row: int,
    end_row: int,
    first_column: int,
    end_column: int,
    tile: Array,
) -> None:
    stride = end_column - first_column
    # A band of rows stays in the second cache while all columns pass.
    band = _PATCH_ROWS * max(4, 2**14 // n_pairs)
    for top in range(first_row, end_row, band):
        for column in range(first_column, end_column, _PATCH_COLUMNS):
            for row in range(top, min(top + band, end_row), _PATCH_ROWS):
                place = (row - first_row) * stride + column - first_column
                _patch(rows, columns, n_pairs, scales, norms, row, column, tile, place, stride)
