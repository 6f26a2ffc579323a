"""The scores of a patch of pairs of rounded points, summed in registers."""

from itertools import product
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from leaveout._engines.neighbors.compiled.simd import LANES, REGISTER_BYTES, Vectors, vector_code

_WORDS = REGISTER_BYTES // 4
# A patch's sums take half of the registers: two for each of its rows.
PATCH_ROWS, PATCH_COLUMNS = _WORDS // 2, 2 * _WORDS
_MULTIPLY = "llvm.x86.avx512.pmaddw.d.512" if _WORDS == 16 else "llvm.x86.avx2.pmadd.wd"


@vector_code(types.void)
def patch(code: Vectors, own: Any, theirs: Any, n_words: Any, absolute: Any, out: Any) -> None:
    """Write offset + offset + scale * scale * (a sum of products, or else of `absolute` gaps).

    Its rows and its columns each come as the first one's position, and all words, scales and
    offsets. The words lie point by point, but for the columns word by word within each patch.
    The rows of `out` are `LANES` apart.
    """
    builder = code.builder

    def unpacked(side: Any) -> list[Any]:
        first, *starts = cgutils.unpack_tuple(builder, side)
        return [code.at(start, first, n) for start, n in zip(starts, (n_words, 1, 1), strict=True)]

    (rows, *own), (columns, *theirs) = unpacked(own), unpacked(theirs)
    sums, floats = (ir.VectorType(kind, _WORDS) for kind in (rows.type.pointee, ir.FloatType()))
    cells = product(range(PATCH_ROWS), range(0, PATCH_COLUMNS, _WORDS))
    totals = {cell: cgutils.alloca_once_value(builder, sums(None)) for cell in cells}

    def add_up(add: Any) -> None:
        with cgutils.for_range(builder, n_words) as loop:
            row, run = code.at(rows, loop.index), code.at(columns, loop.index, PATCH_COLUMNS)
            for (down, across), total in totals.items():
                word = code.splat(builder.load(code.at(row, down, n_words)), _WORDS)
                others = code.load(code.at(run, across), _WORDS)
                builder.store(add(builder.load(total), word, others), total)

    def add_pairs(total: Any, *words: Any) -> Any:
        halves = [
            builder.bitcast(word, ir.VectorType(ir.IntType(16), 2 * _WORDS)) for word in words
        ]
        return builder.add(total, code.call(_MULTIPLY, sums, *halves))

    if sums == floats:
        with builder.if_else(absolute) as (gaps, products):
            with gaps:
                add_up(lambda total, a, b: builder.fadd(total, code.abs(builder.fsub(a, b))))
            with products:
                add_up(code.add_product)
    else:
        add_up(add_pairs)
    for (down, across), total in totals.items():
        scale, offset = (code.splat(builder.load(code.at(data, down)), _WORDS) for data in own)
        their_scale, their_offset = (code.load(code.at(data, across), _WORDS) for data in theirs)
        score = builder.load(total)
        score = score if sums == floats else builder.sitofp(score, floats)
        # In this order: a product of the two scales could underflow.
        score = builder.fmul(score, their_scale, flags=["contract"])
        score = code.add_product(builder.fadd(offset, their_offset), score, scale)
        code.store(score, code.at(out, down * LANES + across))
