"""The vector operations that the compiler does not find by itself.

They take flat arrays and offsets, check no bounds, and may read `LANES` entries past the last one
that matters. numba's cache watches only a kernel's own file: clear it after changing this one.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from leaveout._engines.compilation import compiler

LANES = 32
# A sorted list is stored in a multiple of this many bytes.
REGISTER_BYTES = 32

# Callers leave out the first argument of an intrinsic, which a type checker cannot know.
intrinsic: Callable[[Any], Any] = extending.intrinsic
_INT = ir.IntType(32)
kernel = compiler(fastmath={"contract", "reassoc", "nsz"})


class Vectors:
    """Emits vector code on the array arguments of an intrinsic."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self.builder = builder
        self.arguments = [
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else context.cast(builder, value, kind, types.intp)
            if isinstance(kind, types.Integer)
            else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]

    def load(self, data: Any, offset: Any, lanes: int) -> Any:
        return self.builder.load(self._address(data, offset, lanes), align=4)

    def store(self, vector: Any, data: Any, offset: Any) -> None:
        self.builder.store(vector, self._address(data, offset, vector.type.count), align=4)

    def item(self, data: Any, offset: Any) -> Any:
        return self.builder.load(self.builder.gep(data, [offset]))

    def splat(self, value: Any, lanes: int) -> Any:
        blank = ir.VectorType(value.type, lanes)(None)
        return self.shuffle(self.builder.insert_element(blank, value, _INT(0)), blank, [0] * lanes)

    def shuffle(self, first: Any, second: Any, order: list[int]) -> Any:
        return self.builder.shuffle_vector(first, second, ir.VectorType(_INT, len(order))(order))

    def below(self, values: Any, limits: Any) -> Any:
        flags = self.builder.fcmp_ordered("<", values, limits)
        return self.builder.zext(self.builder.bitcast(flags, ir.IntType(LANES)), ir.IntType(64))

    def sum_of_powers(self, kind: Any, count: Any, absolute: Any, gap: Any) -> Any:
        """The sum over j < count of |gap(j)| or its square, as vectors of type `kind`."""
        builder = self.builder
        total = cgutils.alloca_once_value(builder, kind(None))
        name = f"llvm.fabs.v{kind.count}{kind.element.intrinsic_name}"
        fabs = cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind]), name)
        with builder.if_else(absolute) as branches:
            for squared, branch in enumerate(branches):
                with branch, cgutils.for_range(builder, count) as loop:
                    term = gap(loop.index)
                    if squared:
                        term = builder.fmul(term, term, flags=["contract"])
                    else:
                        term = builder.call(fabs, [term])
                    builder.store(
                        builder.fadd(builder.load(total), term, flags=["contract"]), total
                    )
        return builder.load(total)

    def _address(self, data: Any, offset: Any, lanes: int) -> Any:
        kind = ir.VectorType(data.type.pointee, lanes)
        return self.builder.bitcast(self.builder.gep(data, [offset]), kind.as_pointer())


@intrinsic
def difference(typing: Any, first: Any, second: Any) -> Any:
    """first - second, which the compiler may not reorder with what follows: offsets must cancel."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # numba adds the kernel's own flags to every operation that has none.
        return builder.fsub(*arguments, flags=["nsz"])

    return types.float64(types.float64, types.float64), emit


@intrinsic
def lowest_bit(typing: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@intrinsic
def below(typing: Any, values: Any, start: Any, limit: Any) -> Any:
    """One bit for each lane from `start` whose value is below `limit`."""

    def emit(*emitting: Any) -> Any:
        code = Vectors(*emitting)
        values, start, limit = code.arguments
        return code.below(code.load(values, start, LANES), code.splat(limit, LANES))

    return types.int64(values, start, values.dtype), emit


@intrinsic
def below_either(typing: Any, values: Any, start: Any, limit: Any, limits: Any, first: Any) -> Any:
    """One bit for each lane whose value is below `limit` or its own entry of `limits[first:]`."""

    def emit(*emitting: Any) -> Any:
        code = Vectors(*emitting)
        values, start, limit, limits, first = code.arguments
        shared, own = code.splat(limit, LANES), code.load(limits, first, LANES)
        greater = code.builder.select(code.builder.fcmp_ordered(">", shared, own), shared, own)
        return code.below(code.load(values, start, LANES), greater)

    return types.int64(values, start, values.dtype, limits, first), emit


@intrinsic
def lane_distances(
    typing: Any,
    columns: Any,
    start: Any,
    stride: Any,
    queries: Any,
    query: Any,
    n_columns: Any,
    absolute: Any,
    out: Any,
    place: Any,
) -> Any:
    """Write the unrooted distances from `queries[query:]` to `LANES` points to `out[place:]`.

    Coordinate j of the points stands at `columns[start + j * stride:]`.
    """

    def emit(*emitting: Any) -> Any:
        code = Vectors(*emitting)
        builder = code.builder
        columns, start, stride, queries, query, n_columns, absolute, out, place = code.arguments

        def gap(j: Any) -> Any:
            points = code.load(columns, builder.add(start, builder.mul(j, stride)), LANES)
            return builder.fsub(
                code.splat(code.item(queries, builder.add(query, j)), LANES), points
            )

        kind = ir.VectorType(columns.type.pointee, LANES)
        code.store(code.sum_of_powers(kind, n_columns, absolute, gap), out, place)

    return types.void(columns, start, stride, queries, query, n_columns, absolute, out, place), emit


@intrinsic
def near_box(
    typing: Any, boxes: Any, start: Any, columns: Any, n_columns: Any, absolute: Any, limits: Any
) -> Any:
    """One bit for each of `LANES` queries whose unrooted distance to a box is below its limit.

    `boxes[start:]` holds a low and a high edge for each column; `columns`, the queries by column.
    """

    def emit(*emitting: Any) -> Any:
        code = Vectors(*emitting)
        builder = code.builder
        boxes, start, columns, n_columns, absolute, limits = code.arguments

        def gap(j: Any) -> Any:
            inside = queries = code.load(columns, builder.mul(j, j.type(LANES)), LANES)
            for side, test in enumerate("><"):
                place = builder.add(builder.add(start, j.type(side)), builder.add(j, j))
                edge = code.splat(code.item(boxes, place), LANES)
                inside = builder.select(builder.fcmp_ordered(test, inside, edge), inside, edge)
            return builder.fsub(queries, inside)

        sums = code.sum_of_powers(ir.VectorType(ir.DoubleType(), LANES), n_columns, absolute, gap)
        return code.below(sums, code.load(limits, start.type(0), LANES))

    return types.int64(boxes, start, columns, n_columns, absolute, limits), emit


@intrinsic
def insert(
    typing: Any, scores: Any, points: Any, start: Any, length: Any, score: Any, point: Any
) -> Any:
    """Put a scored point into the sorted list at `start`, dropping the last, with no branch."""
    lanes = REGISTER_BYTES * 8 // scores.dtype.bitwidth

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        code = Vectors(context, builder, signature, arguments)
        scores, points, start, length, score, point = code.arguments
        new = [code.splat(score, lanes), code.splat(builder.trunc(point, _INT), lanes)]
        # What each place would receive if it moves: the new entry, or the one before if that moves.
        carried = [cgutils.alloca_once_value(builder, vector) for vector in new]
        stop, step = builder.add(start, length), start.type(lanes)
        with cgutils.for_range_slice(builder, start, stop, step) as (place, _):
            # Seeing a store to where it loaded from, LLVM would mask it, which is slow on AMD.
            same = builder.asm(
                ir.FunctionType(place.type, [place.type]), "", "=r,0", [place], False
            )
            old = [code.load(data, place, lanes) for data in (scores, points)]
            moves = builder.fcmp_ordered(">", old[0], new[0])
            for data, held, entry, carry in zip((scores, points), old, new, carried, strict=True):
                passed_on = builder.select(moves, held, entry)
                order = list(range(lanes - 1, 2 * lanes - 1))
                received = code.shuffle(builder.load(carry), passed_on, order)
                builder.store(passed_on, carry)
                code.store(builder.select(moves, received, held), data, same)

    return types.void(scores, points, start, length, scores.dtype, point), emit
