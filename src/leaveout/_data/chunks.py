"""Rows that stay in chunks, on disk or on a cluster, where reading any may cost a pass."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import partial, reduce
from itertools import chain
from typing import Any

import numpy as np

from leaveout._data.blocks import PROBE_ROWS, Block, Blocks, Result, slices
from leaveout._data.memory import at_once, require_memory
from leaveout._types import Array, Ints


class RowSource(ABC):
    """An X whose rows are not in memory."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The number of rows and, if that is known, of columns."""

    @abstractmethod
    def blocks(self, y: Array, weight: Array | None, threads: int) -> "ChunkedBlocks":
        """The rows with their targets and weights, which `beside` has placed."""

    def beside(self, values: Array) -> Array:
        """Per-row values, kept where a pass needs them."""
        return np.asarray(values)


class ChunkedBlocks(Blocks):
    """Rows at hand are served without a pass.

    A chunk is a `Block`, or yields blocks and has `among` as they do. Its rows are encoded as they
    are read.
    """

    def __init__(self, chunks: Sequence[Any], sizes: Sequence[int], threads: int = 1) -> None:
        self.chunks, self.sizes, self.threads = chunks, sizes, threads
        self.n_rows = sum(sizes)
        self.encode: Callable[[Any], Array] | None = None
        self._at_hand: dict[str, Block] = {}
        self._wanted = np.empty(0, np.intp)

    @abstractmethod
    def _each(self, task: Callable[[Any], Result], width: int) -> Iterator[Result]:
        """The result of `task` on each chunk, or on each piece of one."""

    @abstractmethod
    def _fetch(self, chunks: Sequence[Any], rows: Ints) -> Block:
        """Those of the sorted positions `rows` that lie in `chunks`."""

    def _merge_each(self, task: Callable[[Any], Result], merge: Any, width: int) -> Result:
        return reduce(merge, self._each(task, width))

    def through(self, encode: Callable[[Any], Array]) -> Blocks:
        other = copy(self)
        other.encode, other._at_hand = encode, {}
        return other

    def expect(self, head: Block, draw_probe: Callable[[], Ints]) -> None:
        self._at_hand["head"], self._wanted = head, np.sort(draw_probe())

    def map(self, work: Callable[[Block], Result], width: int) -> Iterator[Result]:
        return chain.from_iterable(
            self._each(partial(on_pieces, list, work, self.encode, width), width)
        )

    def reduce(
        self, work: Callable[[Block], Result], merge: Callable[[Result, Result], Result], width: int
    ) -> Result:
        both = partial(_with_rows, work, self._wanted)
        merge_both = partial(_merge_with_rows, merge)
        task = partial(on_pieces, partial(reduce, merge_both), both, self.encode, width)
        total, found = self._merge_each(task, merge_both, width)
        if found:
            self._at_hand["probe"], self._wanted = Block.stacked(found), self._wanted[:0]
        return total

    def take(self, rows: Ints) -> Block:
        for known in self._at_hand.values():
            if np.isin(rows, known.positions).all():
                return known.at(rows)
        if head := self._at_hand.get("head"):
            require_memory(
                4.0 * len(rows) * head.X.shape[1], f"Fetching {len(rows):,} rows at once"
            )
        wanted = np.unique(rows)
        owners = np.unique(np.searchsorted(np.cumsum(self.sizes), wanted, side="right"))
        block = self._fetch([self.chunks[i] for i in owners] or self.chunks[:1], wanted)
        block = block.mapped(self.encode)
        if np.array_equal(wanted, self._wanted):
            self._at_hand["probe"], self._wanted = block, wanted[:0]
        elif len(wanted) <= PROBE_ROWS:  # Each candidate asks again for the rows that need a refit.
            self._at_hand["last"] = block
        return block.at(rows)


def check_length(before: int, now: int) -> None:
    if now != before:
        raise ValueError(f"The data changed while it was read: {before} rows, now {now}.")


def on_pieces(join: Any, work: Callable[[Block], Any], encode: Any, width: int, chunk: Any) -> Any:
    """What `join` makes of the results of `work`. Encoding can widen rows a hundredfold."""
    pieces = (
        block if len(block) <= at_once(width) else block.part(rows)
        for block in ([chunk] if isinstance(chunk, Block) else chunk)
        for rows in slices(len(block), at_once(width))
    )
    return join(work(part) for piece in pieces for part in piece.mapped(encode).split(width))


def _with_rows(work: Callable[[Block], Any], rows: Ints, block: Block) -> tuple[Any, list[Block]]:
    found = block.among(rows) if len(rows) else None
    return work(block), [found] if found else []


def _merge_with_rows(merge: Any, a: Any, b: Any) -> tuple[Any, list[Block]]:
    return merge(a[0], b[0]), a[1] + b[1]
