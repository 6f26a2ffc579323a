"""The vector operations that the compiler does not find by itself.

They take addresses in flat arrays, check no bounds, and may read `LANES` entries past the last one
that matters. An address keeps no array alive, so kernels are given all of theirs.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, extending, types
from numba.core import cgutils, codegen

from leaveout._engines.compilation import compiler
from leaveout._types import Array

LANES = 32
# Those of the processor that numba compiles for, under which it also files what it caches.
_CHOSEN: str | None = getattr(config, "CPU_FEATURES", None)
FEATURES = (codegen.get_host_cpu_features() if _CHOSEN is None else _CHOSEN).split(",")
REGISTER_BYTES = 64 if "+avx512bw" in FEATURES else 32

Arrays = tuple[Array, ...]

# Callers leave out the first argument of an intrinsic, which a type checker cannot know.
intrinsic: Callable[[Any], Any] = extending.intrinsic
_INT = ir.IntType(32)
kernel = compiler(fastmath={"contract", "reassoc", "nsz"})


def list_length(width: int, item_bytes: int) -> int:
    """A sorted list is stored in whole registers."""
    return width + -width % (REGISTER_BYTES // item_bytes)


def aligned(shape: int | tuple[int, ...], kind: type) -> Array:
    """An empty array in which no register's worth of values straddles two cache lines."""
    room = np.empty(np.prod(shape) * np.dtype(kind).itemsize + REGISTER_BYTES, np.uint8)
    return np.ndarray(shape, kind, room, -room.ctypes.data % REGISTER_BYTES)


def vector_code(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Make a numba intrinsic of a function that emits its code. Callers leave out `code`."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return emit(Vectors(builder), *arguments)

        return intrinsic(wraps(emit)(lambda _, *kinds: (result(*kinds), generate)))

    return decorate


@intrinsic
def address(typing: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return builder.gep(data, [arguments[1]])

    return types.CPointer(array.dtype)(array, types.intp), generate


class Vectors:
    """Emits vector code. An offset is a Python integer, or one of the compiled code."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def at(self, start: Any, offset: Any, stride: Any = 1) -> Any:
        offset, stride = (cgutils.intp_t(n) if isinstance(n, int) else n for n in (offset, stride))
        return self.builder.gep(start, [self.builder.mul(offset, stride)])

    def load(self, start: Any, lanes: int = LANES) -> Any:
        kind = ir.VectorType(start.type.pointee, lanes)
        return self.builder.load(self.builder.bitcast(start, kind.as_pointer()), align=4)

    def store(self, vector: Any, start: Any) -> None:
        self.builder.store(vector, self.builder.bitcast(start, vector.type.as_pointer()), align=4)

    def splat(self, value: Any, lanes: int = LANES) -> Any:
        blank = ir.VectorType(value.type, lanes)(None)
        return self.shuffle(self.builder.insert_element(blank, value, _INT(0)), blank, [0] * lanes)

    def shuffle(self, first: Any, second: Any, order: list[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.VectorType(_INT, len(order))(order))

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, arguments)

    def abs(self, vector: Any) -> Any:
        kind = vector.type
        return self.call(f"llvm.fabs.v{kind.count}{kind.element.intrinsic_name}", kind, vector)

    def add_product(self, total: Any, first: Any, second: Any) -> Any:
        product = self.builder.fmul(first, second, flags=["contract"])
        return self.builder.fadd(total, product, flags=["contract"])

    def below(self, values: Any, limits: Any) -> Any:
        flags = self.builder.fcmp_ordered("<", values, limits)
        return self.builder.zext(self.builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(64))

    def sum_of_powers(self, element: Any, count: Any, absolute: Any, gap: Any) -> Any:
        """The sum over j < count of |gap(j)| or its square, as vectors of that `element` type."""
        builder, kind = self.builder, ir.VectorType(element, LANES)
        total = cgutils.alloca_once_value(builder, kind(None))
        with builder.if_else(absolute) as branches:
            for squared, branch in enumerate(branches):
                with branch, cgutils.for_range(builder, count) as loop:
                    term, old = gap(loop.index), builder.load(total)
                    if squared:
                        builder.store(self.add_product(old, term, term), total)
                    else:
                        builder.store(builder.fadd(old, self.abs(term), flags=["contract"]), total)
        return builder.load(total)


@vector_code(types.float64)
def difference(code: Vectors, first: Any, second: Any) -> Any:
    """first - second, which the compiler may not reorder with what follows: offsets must cancel."""
    # numba adds the kernel's own flags to every operation that has none.
    return code.builder.fsub(first, second, flags=["nsz"])


@vector_code(types.int64)
def lowest_bit(code: Vectors, mask: Any) -> Any:
    return code.builder.cttz(mask, cgutils.true_bit)


@vector_code(types.int64)
def below(code: Vectors, values: Any, limit: Any) -> Any:
    """One bit for each lane whose value is below `limit`: a number, or the address of one each."""
    limits = code.load(limit) if limit.type == values.type else code.splat(limit)
    return code.below(code.load(values), limits)


@vector_code(types.void)
def lane_distances(
    code: Vectors, points: Any, stride: Any, query: Any, n_columns: Any, absolute: Any, out: Any
) -> None:
    """Write the unrooted distances from `query` to `LANES` points with columns `stride` apart."""

    def gap(j: Any) -> Any:
        own = code.splat(code.builder.load(code.at(query, j)))
        return code.builder.fsub(own, code.load(code.at(points, j, stride)))

    code.store(code.sum_of_powers(points.type.pointee, n_columns, absolute, gap), out)


@vector_code(types.int64)
def near_box(
    code: Vectors, box: Any, queries: Any, n_columns: Any, absolute: Any, limits: Any
) -> Any:
    """One bit for each of `LANES` queries whose unrooted distance to a box is below its limit.

    The `box` holds a low and a high edge for each column, and the `queries` lie by column.
    """
    builder = code.builder

    def gap(j: Any) -> Any:
        inside = own = code.load(code.at(queries, j, LANES))
        for side, test in enumerate("><"):
            edge = code.splat(builder.load(code.at(code.at(box, side), j, 2)))
            inside = builder.select(builder.fcmp_ordered(test, inside, edge), inside, edge)
        return builder.fsub(own, inside)

    sums = code.sum_of_powers(box.type.pointee, n_columns, absolute, gap)
    return code.below(sums, code.load(limits))


@vector_code(types.void)
def insert(code: Vectors, scores: Any, points: Any, length: Any, score: Any, point: Any) -> None:
    """Put a scored point into a sorted list, dropping the last, with no branch."""
    builder, lanes = code.builder, REGISTER_BYTES // (8 if score.type == ir.DoubleType() else 4)
    new = [code.splat(score, lanes), code.splat(builder.trunc(point, _INT), lanes)]
    # What each place would receive if it moves: the new entry, or the one before if that moves.
    carried = [cgutils.alloca_once_value(builder, vector) for vector in new]
    with cgutils.for_range_slice(builder, length.type(0), length, length.type(lanes)) as (place, _):
        # Seeing a store to where it loaded from, LLVM would mask it, which is slow on AMD.
        same = builder.asm(ir.FunctionType(place.type, [place.type]), "", "=r,0", [place], False)
        old = [code.load(code.at(data, place), lanes) for data in (scores, points)]
        moves = builder.fcmp_ordered(">", old[0], new[0])
        for data, held, entry, carry in zip((scores, points), old, new, carried, strict=True):
            passed_on = builder.select(moves, held, entry)
            order = list(range(lanes - 1, 2 * lanes - 1))
            received = code.shuffle(builder.load(carry), passed_on, order)
            builder.store(passed_on, carry)
            code.store(builder.select(moves, received, held), code.at(data, same))
