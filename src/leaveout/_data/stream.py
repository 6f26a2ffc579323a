"""Rows that do not fit in memory, read again for each pass."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain
from typing import Any

import numpy as np

from leaveout._data.blocks import Block, Blocks, Result, slices, visit
from leaveout._data.memory import at_once
from leaveout._threads import spread
from leaveout._types import Array, Ints


@dataclass(frozen=True)
class Part:
    """Consecutive rows that can be read without the others, and always alike.

    `batches` gives anything with a length. `decode` makes a table of one, in any thread.
    """

    n_rows: int
    batches: Callable[[], Iterator[Any]]
    decode: Callable[[Any], Any] | None = None

    def table(self, batch: Any) -> Any:
        return batch if self.decode is None else self.decode(batch)


@dataclass(frozen=True)
class Stream:
    """Feature rows in parts. If `on_cluster`, the workers of the active Dask client read them.

    `origin` is whatever must live for as long as the parts are read.
    """

    parts: Sequence[Part]
    origin: Any = None
    on_cluster: bool = False

    @classmethod
    def over(cls, X: np.ndarray) -> "Stream":
        """The rows of a memory-mapped array."""
        pieces = (X[rows] for rows in slices(len(X), at_once(X.shape[1])))
        return cls([Part(len(piece), partial(iter, [piece]), np.asarray) for piece in pieces])

    @property
    def n_rows(self) -> int:
        return sum(part.n_rows for part in self.parts)

    def batches(self) -> Iterator[Any]:
        """All rows, as tables."""
        return (part.table(batch) for part in self.parts for batch in part.batches())

    def stretches(self, y: Array, weight: Array | None) -> list["Stretch"]:
        """The parts that have rows, beside their targets and weights."""
        found, start = [], 0
        every = Block(slice(0, len(y)), np.empty((len(y), 0)), y, weight)
        for part in self.parts:
            if part.n_rows:
                found.append(Stretch(part, every.part(slice(start, start := start + part.n_rows))))
        return found


@dataclass(frozen=True, eq=False)
class Stretch:
    """A part that stands in for a `Block` of its rows. `labels` is that block without X."""

    part: Part
    labels: Block
    encode: Callable[[Any], Array] | None = None

    def mapped(self, encode: Callable[[Any], Array]) -> "Stretch":
        return replace(self, encode=encode)

    def batches(self) -> Iterator["_Batch"]:
        start, n_rows = 0, self.part.n_rows
        for raw in self.part.batches():
            rows = slice(start, start := start + len(raw))
            if len(raw) and start <= n_rows:
                yield _Batch(self, self.labels.part(rows), raw)
        check_length(n_rows, start)

    def split(self, width: int) -> Iterator[Block]:
        return chain.from_iterable(batch.split(width) for batch in self.batches())

    def batches_with(self, rows: Ints) -> Iterator["_Batch"]:
        """The batches that hold some of the sorted positions `rows`, or else the first."""
        rows = self.labels.among(rows).positions
        for batch in self.batches():
            done = not len(rows) or batch.labels.positions[-1] >= rows[-1]
            if done or len(batch.labels.among(rows)):
                yield batch
            if done:
                return

    def among(self, rows: Ints) -> Block:
        return _fetched([self], rows, threads=1)

    def encoded(self, block: Block) -> Block:
        return block if self.encode is None else block.mapped(self.encode)


@dataclass(frozen=True, eq=False)
class _Batch:
    stretch: Stretch
    labels: Block
    raw: Any

    def __len__(self) -> int:
        return len(self.labels)

    def decoded(self) -> Block:
        return replace(self.labels, X=self.stretch.part.table(self.raw))

    def split(self, width: int) -> Iterator[Block]:
        # Encoding can widen rows a hundredfold, so it is done in pieces.
        block = self.decoded()
        for rows in slices(len(block), at_once(width)):
            piece = block if rows.stop - rows.start == len(block) else block.part(rows)
            yield from self.stretch.encoded(piece).split(width)


@dataclass(frozen=True, eq=False)
class StreamBlocks(Blocks):
    """Threads take turns to read a batch, and each decodes and works on its own.

    `mapped` batches cost nothing to read.
    """

    stretches: Sequence[Stretch]
    threads: int
    mapped: bool = False
    resident = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_rows", sum(self._sizes))

    def map(self, work: Callable[[Block], Result], width: int) -> Iterator[Result]:
        return chain.from_iterable(
            self._visit(lambda batch: list(map(work, batch.split(width))), width)
        )

    def reduce(
        self, work: Callable[[Block], Result], merge: Callable[[Result, Result], Result], width: int
    ) -> Result:
        return reduce(
            merge, self._visit(lambda batch: reduce(merge, map(work, batch.split(width))), width)
        )

    def _visit(self, work: Callable[[_Batch], Result], width: int) -> Iterator[Result]:
        batches = chain.from_iterable(stretch.batches() for stretch in self.stretches)
        return visit(work, batches, self.n_rows, self._threads_for(width))

    def take(self, rows: Ints) -> Block:
        wanted = np.unique(rows)
        owners = [self.stretches[i] for i in chunks_with(wanted, self._sizes)]
        return _fetched(owners, wanted, self._threads_for(1)).at(rows)

    def through(self, encode: Callable[[Any], Array]) -> Blocks:
        return replace(self, stretches=[stretch.mapped(encode) for stretch in self.stretches])

    def _threads_for(self, width: int) -> int:
        """Each holds a batch in memory, and more than one reader can feed would gain nothing."""
        return self.threads if self.mapped else min(self.threads, max(3, min(width // 25, 16)))

    @property
    def _sizes(self) -> list[int]:
        return [stretch.part.n_rows for stretch in self.stretches]


def _fetched(stretches: Sequence[Stretch], rows: Ints, threads: int) -> Block:
    """Those of the sorted positions `rows` that lie in `stretches`, which encode alike."""
    batches = chain.from_iterable(stretch.batches_with(rows) for stretch in stretches)
    parts = spread(lambda batch: batch.decoded().among(rows), batches, threads)
    return stretches[0].encoded(Block.stacked(list(parts)))


def check_length(before: int, now: int) -> None:
    if now != before:
        raise ValueError(f"The data changed while it was read: {before} rows, now {now}.")


def chunks_with(rows: Ints, sizes: Sequence[int]) -> Ints:
    """Which of the consecutive chunks of `sizes` hold some of `rows`; the first if none does."""
    owners = np.unique(np.searchsorted(np.cumsum(sizes), rows, side="right"))
    return owners if len(owners) else np.zeros(1, np.intp)
