"""Rows that do not fit in memory, read again for each pass."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from leaveout._data.blocks import Block, Result, slices, visit
from leaveout._data.chunks import ChunkedBlocks, RowSource, check_length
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
class Stream(RowSource):
    """Feature rows in parts. If `on_cluster`, the workers of the active Dask client read them.

    `origin` is whatever must live for as long as the parts are read. `mapped` parts cost nothing
    to read.
    """

    parts: Sequence[Part]
    origin: Any = None
    on_cluster: bool = False
    mapped: bool = False

    @classmethod
    def over(cls, X: np.ndarray) -> "Stream":
        """The rows of a memory-mapped array."""
        pieces = (X[rows] for rows in slices(len(X), at_once(X.shape[1])))
        return cls([Part(len(p), partial(iter, [p]), np.asarray) for p in pieces], mapped=True)

    @property
    def n_rows(self) -> int:
        return sum(part.n_rows for part in self.parts)

    @property
    def shape(self) -> tuple[int]:
        return (self.n_rows,)

    def batches(self) -> Iterator[Any]:
        """All rows, as tables."""
        return (part.table(batch) for part in self.parts for batch in part.batches())

    def blocks(self, y: Array, weight: Array | None, threads: int) -> ChunkedBlocks:
        stretches, start = [], 0
        every = Block(slice(0, len(y)), np.empty((len(y), 0)), y, weight)
        for part in filter(lambda part: part.n_rows, self.parts):
            stretches.append(Stretch(part, every.part(slice(start, start := start + part.n_rows))))
        if not self.on_cluster:
            return StreamBlocks(stretches, threads, self.mapped)
        from leaveout._data.cluster import ClusterStream

        return ClusterStream.reading(stretches)


@dataclass(frozen=True, eq=False)
class Stretch:
    """A part that stands in for a `Block` of its rows. `labels` is that block without X."""

    part: Part
    labels: Block

    def batches(self) -> Iterator[Block]:
        """Blocks whose X is a function that decodes it."""
        start = 0
        for raw in self.part.batches():
            rows = slice(start, start := start + len(raw))
            if len(raw) and start <= self.part.n_rows:
                yield replace(self.labels.part(rows), X=partial(self.part.table, raw))
        check_length(self.part.n_rows, start)

    def __iter__(self) -> Iterator[Block]:
        return map(_decoded, self.batches())

    def batches_with(self, rows: Ints) -> Iterator[Block]:
        """The batches that hold some of the sorted positions `rows`, or else the first."""
        rows = self.labels.among(rows).positions
        for batch in self.batches():
            first, last = batch.positions[[0, -1]]
            done = not len(rows) or last >= rows[-1]
            if done or rows[np.searchsorted(rows, first)] <= last:
                yield batch
            if done:
                return

    def among(self, rows: Ints) -> Block:
        return _fetched([self], rows, threads=1)


class StreamBlocks(ChunkedBlocks):
    """Threads take turns to read a batch, and each decodes and works on its own."""

    def __init__(self, stretches: Sequence[Stretch], threads: int, mapped: bool) -> None:
        super().__init__(stretches, [len(stretch.labels) for stretch in stretches], threads)
        self._mapped = mapped

    def _each(self, task: Callable[[Any], Result], width: int) -> Iterator[Result]:
        batches = chain.from_iterable(stretch.batches() for stretch in self.chunks)
        return visit(
            lambda raw: task(_decoded(raw)), batches, self.n_rows, self._threads_for(width)
        )

    def _fetch(self, chunks: Sequence[Any], rows: Ints) -> Block:
        return _fetched(chunks, rows, self._threads_for(1))

    def _threads_for(self, width: int) -> int:
        """Each holds a batch in memory, and more than one reader can feed would gain nothing."""
        return self.threads if self._mapped else min(self.threads, max(3, min(width // 25, 16)))


def _decoded(batch: Block) -> Block:
    return replace(batch, X=batch.X())


def _fetched(stretches: Sequence[Stretch], rows: Ints, threads: int) -> Block:
    batches = chain.from_iterable(stretch.batches_with(rows) for stretch in stretches)
    return Block.stacked(list(spread(lambda raw: _decoded(raw).among(rows), batches, threads)))
