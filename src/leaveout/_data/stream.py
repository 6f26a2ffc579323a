"""Rows that do not fit in memory, read again for each pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leaveout._data.arrays import stack_rows
from leaveout._data.blocks import Block, Blocks, Result, slices, visit
from leaveout._types import Array, Ints

_PIECE_FLOATS = 2**21


@dataclass(frozen=True)
class Stream:
    """Feature rows in batches: each call of `batches` gives the same rows in the same order."""

    n_rows: int
    batches: Callable[[], Iterator[Any]]

    @classmethod
    def over(cls, X: np.ndarray) -> "Stream":
        """The rows of a memory-mapped array."""
        size = max(1, _PIECE_FLOATS // X.shape[1])
        return cls(len(X), lambda: (np.asarray(X[rows]) for rows in slices(len(X), size)))


@dataclass(frozen=True, eq=False)
class StreamBlocks(Blocks):
    """A stream of X beside y and weights that are in memory."""

    stream: Stream
    y: Array
    weight: Array | None
    threads: int
    encode: Callable[[Any], Array] | None = None
    resident = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_rows", self.stream.n_rows)

    def map(self, work: Callable[[Block], Result], width: int) -> Iterator[Result]:
        def on_batch(batch: Block) -> list[Result]:
            # Encoding can widen rows a hundredfold, so it is done in pieces.
            pieces = map(batch.part, slices(len(batch), max(1, _PIECE_FLOATS // width)))
            return [work(block) for piece in pieces for block in self._encoded(piece).split(width)]

        for results in visit(on_batch, self._batches(), self.n_rows, self.threads):
            yield from results

    def take(self, rows: Ints) -> Block:
        wanted, back = np.unique(rows, return_inverse=True)
        parts = []
        for batch in self._batches():
            parts.append(batch.among(wanted).X)
            if not len(wanted) or batch.rows.stop > wanted[-1]:  # type: ignore[union-attr]
                break
        return self._encoded(self._block(wanted, stack_rows(parts))).part(back)

    def through(self, encode: Callable[[Any], Array]) -> Blocks:
        return replace(self, encode=encode)

    def _encoded(self, block: Block) -> Block:
        return block if self.encode is None else block.mapped(self.encode)

    def _block(self, rows: slice | Ints, X: Any) -> Block:
        return Block(rows, X, self.y[rows], None if self.weight is None else self.weight[rows])

    def _batches(self) -> Iterator[Block]:
        start = 0
        for X in self.stream.batches():
            rows = slice(start, start := start + X.shape[0])
            if X.shape[0] and start <= self.n_rows:
                yield self._block(rows, X)
        if start != self.n_rows:
            raise ValueError(
                f"The data changed while it was read: {self.n_rows} rows, now {start}."
            )
