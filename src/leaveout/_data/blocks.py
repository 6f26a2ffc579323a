"""Rows in blocks, wherever they live. Engines see data only through this interface."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, TypeVar

import numpy as np

from leaveout._data.arrays import beside, on_device, stack_rows, take_rows, to_host
from leaveout._data.memory import at_once
from leaveout._progress import progress
from leaveout._threads import spread
from leaveout._types import Array, Ints

Result = TypeVar("Result")
Rows = TypeVar("Rows", bound=Sized)

# A block's working arrays should stay in cache, yet be long enough to hide the cost of Python.
_CACHE_FLOATS = 2**17
# A pass hands each block to a thread, which costs more again.
_PASS_FLOATS = 2**19
_DEVICE_FLOATS = 2**26
_LEAST_ROWS = 512
PROBE_ROWS = 5_000
_HEAD_ROWS = 200
_GOLDEN = (5**0.5 - 1) / 2
_STREAMED = "use ridge with mean imputation, standard scaling and one-hot encoding"


def batch_size(width: int, *, least: int = _LEAST_ROWS) -> int:
    """How many rows, or sets of rows, to handle at once when each takes `width` numbers."""
    width = max(width, 1)
    return max(1, _CACHE_FLOATS // width, min(least, at_once(width / 2)))


def slices(length: int, size: int) -> list[slice]:
    """Cut `range(length)` into near-equal slices of at most `size`."""
    count = -(-length // size)
    return [slice(length * i // count, length * (i + 1) // count) for i in range(count)]


def add_pairs(a: tuple[Any, Any], b: tuple[Any, Any]) -> tuple[Any, Any]:
    """The merge for a `reduce` whose work gives two things to add up."""
    return a[0] + b[0], a[1] + b[1]


@dataclass(frozen=True)
class Block:
    """Some rows of the data.

    Attributes
    ----------
    rows : slice or (rows,) integers
        Their positions in the whole data.
    X : (rows, columns)
    y : (rows, targets) float64 for regression, or (rows,) class codes from 0
    weight : (rows,) or None
    """

    rows: slice | Ints
    X: Array
    y: Array
    weight: Array | None

    def __len__(self) -> int:
        return int(self.y.shape[0])

    @property
    def positions(self) -> Ints:
        rows = self.rows
        return np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows

    def part(self, which: slice | Ints) -> "Block":
        """The rows at positions `which` within this block."""
        rows: slice | Ints
        if not isinstance(self.rows, slice):
            rows = self.rows[which]
        elif isinstance(which, slice):
            rows = slice(self.rows.start + which.start, self.rows.start + which.stop)
        else:
            rows = self.rows.start + which
        weight = None if self.weight is None else take_rows(self.weight, which)
        return Block(rows, take_rows(self.X, which), take_rows(self.y, which), weight)

    @classmethod
    def stacked(cls, parts: Sequence["Block"]) -> "Block":
        """Host blocks, one below the other."""
        X, y = (stack_rows([getattr(part, name) for part in parts]) for name in ("X", "y"))
        weight = None if parts[0].weight is None else stack_rows([part.weight for part in parts])
        return cls(np.concatenate([part.positions for part in parts]), X, y, weight)

    def at(self, rows: Ints) -> "Block":
        """The rows at these positions in the whole data, all of which this block holds."""
        if np.array_equal(rows, self.positions):
            return self
        order, ascending = self._index
        return self.part(order[np.searchsorted(ascending, rows)])

    @cached_property
    def _index(self) -> tuple[Ints, Ints]:
        order = np.argsort(self.positions, kind="stable")
        return order, self.positions[order]

    def among(self, rows: Ints) -> "Block":
        """Those of the sorted positions `rows` that lie in this run of consecutive rows."""
        assert isinstance(self.rows, slice)
        first, last = np.searchsorted(rows, [self.rows.start, self.rows.stop])
        return self.part(rows[first:last] - self.rows.start)

    def split(self, width: int) -> Iterator["Block"]:
        """Cut into blocks of the right size for work that takes `width` numbers a row."""
        # A block's (width, width) sum should cost less to handle than the block itself.
        least = max(_LEAST_ROWS, 2 * min(width, self.X.shape[-1]), _PASS_FLOATS // max(width, 1))
        size = batch_size(width, least=least)
        if on_device(self.X):
            size = max(1, _DEVICE_FLOATS // width)
        if (count := -(-len(self) // size)) < 8:  # A power of two shares out evenly among threads.
            size = -(-len(self) // 2 ** (count - 1).bit_length()) or size
        return map(self.part, slices(len(self), size))

    def mapped(self, encode: Callable[[Any], Array] | None) -> "Block":
        return self if encode is None else replace(self, X=encode(self.X))

    def to_host(self) -> "Block":
        if not on_device(self.X):
            return self
        weight = None if self.weight is None else to_host(self.weight)
        return Block(self.rows, to_host(self.X), to_host(self.y), weight)


class Blocks(ABC):
    """All rows, to be visited block by block.

    `work` may run in threads or on other machines, so it must not change shared state, and should
    capture only small things. `width` is how many numbers a row takes in its largest array.

    Attributes
    ----------
    n_rows : int
    threads : int
        How many threads an engine may use.
    resident : bool
        Whether all rows may be held in this process at once. Only a choice of algorithm asks.
    """

    n_rows: int
    threads: int
    resident = False

    @abstractmethod
    def map(self, work: Callable[[Block], Result], width: int) -> Iterator[Result]:
        """The small result of `work` for each block, in order."""

    @abstractmethod
    def take(self, rows: Ints) -> Block:
        """Some rows, in the order given, on the host."""

    @abstractmethod
    def through(self, encode: Callable[[Any], Array]) -> "Blocks":
        """The same rows, with X passed through a row-wise function."""

    def reduce(
        self, work: Callable[[Block], Result], merge: Callable[[Result, Result], Result], width: int
    ) -> Result:
        """The results of `work`, merged in order."""
        return reduce(merge, self.map(work, width))

    def gather(self, work: Callable[[Block], dict[str, Array]], width: int) -> dict[str, Array]:
        """Join the named host arrays, each with one entry a row, that `work` gives for a block."""
        whole: dict[str, Array] = {}
        for _ in self.map(lambda block: self._put(whole, block.rows, work(block)), width):
            pass
        return whole

    def _put(self, whole: dict[str, Array], rows: slice | Ints, parts: dict[str, Array]) -> None:
        for name, part in parts.items():
            if name not in whole:  # If two threads get here, the first one's array stays.
                whole.setdefault(name, np.empty((self.n_rows, *part.shape[1:]), part.dtype))
            whole[name][rows] = part

    def in_memory(self, purpose: str, advice: str = _STREAMED) -> Block:
        """All rows, or else an error that says that `purpose` needs them."""
        raise ValueError(f"{purpose} needs X in memory. Load X, or {advice}.")

    def worth_fetching(self, count: int) -> bool:
        """Whether to `take` so many rows, where a pass over all of them would do as well."""
        return self.resident or count <= 4 * PROBE_ROWS

    def head_rows(self, random: Callable[[], np.random.Generator]) -> Ints:
        """Rows that cost no pass, in an order in which any few are typical."""
        return random().permutation(min(self.n_rows, PROBE_ROWS))

    def probe_size(self) -> int:
        """How many rows to sample: all of a small table, enough of a large one to see repeats."""
        return min(self.n_rows, PROBE_ROWS)

    def expect(self, head: Block, draw_probe: Callable[[], Ints]) -> None:  # noqa: B027
        """Say which rows `take` will be asked for. The next `reduce` may pick up the probe."""


class ArrayBlocks(Blocks):
    """Rows in one array, sparse matrix or data frame: in memory, mapped, or on a device."""

    resident = True

    def __init__(self, whole: Block, threads: int) -> None:
        if on_device(whole.X) and not on_device(whole.y):
            weight = None if whole.weight is None else beside(whole.weight, whole.X)
            whole = replace(whole, y=beside(whole.y, whole.X), weight=weight)
        self.whole = whole
        self.n_rows = len(whole)
        self.threads = threads

    def map(self, work: Callable[[Block], Result], width: int) -> Iterator[Result]:
        threads = 1 if on_device(self.whole.X) else self.threads
        if self.n_rows * width <= _CACHE_FLOATS:
            return iter([work(self.whole)])
        return visit(work, self.whole.split(width), self.n_rows, threads)

    def take(self, rows: Ints) -> Block:
        return self.whole.part(rows).to_host()

    def through(self, encode: Callable[[Any], Array]) -> Blocks:
        return ArrayBlocks(self.whole.mapped(encode), self.threads)

    def in_memory(self, purpose: str, advice: str = "") -> Block:
        return self.whole

    def head_rows(self, random: Callable[[], np.random.Generator]) -> Ints:
        # Steps of the golden ratio are spread evenly, however few, and need no random numbers.
        return (np.arange(min(self.n_rows, _HEAD_ROWS)) * _GOLDEN % 1 * self.n_rows).astype(np.intp)

    def probe_size(self) -> int:
        most = max(_HEAD_ROWS, _PASS_FLOATS // (*self.whole.X.shape, 1)[1])
        return min(self.n_rows, most, max(PROBE_ROWS, int(20 * np.sqrt(self.n_rows))))


def visit(
    work: Callable[[Rows], Result], blocks: Iterator[Rows], n_rows: int, threads: int
) -> Iterator[Result]:
    """Run `work` on `blocks` in threads, with a progress bar if it takes long."""
    with progress("Passing over the rows", n_rows) as advance:
        for size, result in spread(lambda block: (len(block), work(block)), blocks, threads):
            advance(size)
            yield result
