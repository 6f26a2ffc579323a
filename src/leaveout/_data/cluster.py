"""Rows in Dask collections. Work goes to the chunks, and only its small results come back."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain, compress, pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import as_completed, get_client

from leaveout._data.blocks import Block, Blocks, Result
from leaveout._data.stream import Stretch, check_length, chunks_with
from leaveout._progress import progress
from leaveout._threads import with_config
from leaveout._types import Array, Ints

_FAN_IN = 8


@dataclass(frozen=True, eq=False)
class DaskBlocks(Blocks):
    """One delayed `Block` for each chunk that has rows; `sizes` are their lengths."""

    chunks: Sequence[Any]
    sizes: tuple[int, ...]
    threads = 1
    resident = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "n_rows", sum(self.sizes))

    @classmethod
    def of(cls, parts: Sequence[Any], sizes: tuple[int, ...], y: Any, weight: Any) -> "DaskBlocks":
        """From delayed parts of X, and y and weights that are cut like those that have rows."""
        parts, sizes = list(compress(parts, sizes)), tuple(filter(None, sizes))
        weights = [None] * len(sizes) if weight is None else weight.to_delayed().ravel()
        spans = pairwise(np.cumsum([0, *sizes]).tolist())
        fields = zip(spans, parts, y.to_delayed().ravel(), weights, strict=True)
        return cls([dask.delayed(_block)(*field) for field in fields], sizes)

    def map(self, work: Callable[[Block], Result], width: int) -> Iterator[Result]:
        return chain.from_iterable(_compute(self._each(_over_blocks, work, width)))

    def reduce(
        self, work: Callable[[Block], Result], merge: Callable[[Result, Result], Result], width: int
    ) -> Result:
        level = self._each(_merged, work, width, merge)
        while len(level) > 1:
            groups = [level[i : i + _FAN_IN] for i in range(0, len(level), _FAN_IN)]
            level = [dask.delayed(reduce)(_shipped(merge), group) for group in groups]
        return _compute(level)[0]

    def gather(self, work: Callable[[Block], dict[str, Array]], width: int) -> dict[str, Array]:
        """The per-row arrays as Dask arrays, which the workers keep."""
        return self._arrays(self._each(_joined, work, width))

    def cross(
        self,
        search: Callable[[Block, Block], Result],
        merge: Callable[[Result, Result], Result],
        finish: Callable[[Block, Result], dict[str, Array]],
    ) -> dict[str, Array]:
        """Per-row Dask arrays from `search(queries, references)` over all pairs of chunks.

        Each query chunk's results are merged on the workers, then given to `finish` with the chunk.
        """
        search, merge, finish = map(_shipped, (search, merge, finish))
        results = []
        for queries in self.chunks:
            found = [dask.delayed(_call)(search, queries, other) for other in self.chunks]
            best = reduce(lambda a, b: dask.delayed(_call)(merge, a, b), found)
            results.append(dask.delayed(_call)(finish, queries, best))
        return self._arrays(results)

    def take(self, rows: Ints) -> Block:
        wanted = np.unique(rows)
        owners = chunks_with(wanted, self.sizes)
        parts = _compute([dask.delayed(_among)(self.chunks[i], wanted) for i in owners])
        return Block.stacked(parts).at(rows)

    def through(self, encode: Callable[[Any], Array]) -> Blocks:
        return replace(self, chunks=self._each(_mapped, encode))

    def _each(self, task: Callable[..., Any], *arguments: Any) -> list[Any]:
        shipped = [_shipped(argument) for argument in arguments]
        return [dask.delayed(task)(chunk, *shipped) for chunk in self.chunks]

    def _arrays(self, results: list[Any]) -> dict[str, Array]:
        results = list(dask.persist(*results))
        layout = _compute([dask.delayed(_layout)(result) for result in results])[0]
        arrays = {
            name: da.concatenate(
                [
                    da.from_delayed(result[name], (size, *shape), dtype)
                    for result, size in zip(results, self.sizes, strict=True)
                ]
            )
            for name, (shape, dtype) in layout.items()
        }
        return dask.persist(arrays)[0]


class ClusterStream(DaskBlocks):
    """A stream that the workers read. Targets come from this process, and results return."""

    def gather(self, work: Callable[[Block], dict[str, Array]], width: int) -> dict[str, Array]:
        whole: dict[str, Array] = {}
        for rows, parts in self.map(lambda block: (block.rows, work(block)), width):
            self._put(whole, rows, parts)
        return whole

    @classmethod
    def reading(cls, stretches: Sequence[Stretch]) -> "ClusterStream":
        chunks = [dask.delayed(stretch, traverse=False) for stretch in stretches]
        with warnings.catch_warnings():
            # The targets go once, in the graph: scattered data would die with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            chunks = list(dask.persist(*chunks))
        return cls(chunks, tuple(stretch.part.n_rows for stretch in stretches))


def _compute(tasks: list[Any]) -> list[Any]:
    """Compute on the active client, with a progress bar, or else on Dask's own scheduler."""
    try:
        client = get_client()
    except ValueError:
        return list(dask.compute(*tasks))
    futures = client.compute(tasks)
    with progress("Passing over the rows", len(tasks)) as advance:
        for _ in as_completed(futures):
            advance(1)
    return client.gather(futures)


@dataclass(frozen=True)
class _Opaque:
    """Keeps Dask from looking inside a callable, which it would otherwise take apart or run."""

    function: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def _shipped(value: Any) -> Any:
    return dask.delayed(_Opaque(with_config(value)), traverse=False) if callable(value) else value


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def _block(span: tuple[int, int], X: Any, y: Array, weight: Array | None) -> Block:
    check_length(len(y), X.shape[0])
    return Block(slice(*span), X, y, weight)


def _among(chunk: Block | Stretch, rows: Ints) -> Block:
    return chunk.among(rows)


def _mapped(chunk: Block | Stretch, encode: Callable[[Any], Array]) -> Block | Stretch:
    return chunk.mapped(encode)


def _over_blocks(chunk: Block, work: Callable[[Block], Result], width: int) -> list[Result]:
    return [work(block) for block in chunk.split(width)]


def _merged(chunk: Block, work: Callable[[Block], Result], width: int, merge: Any) -> Result:
    return reduce(merge, map(work, chunk.split(width)))


def _joined(
    chunk: Block, work: Callable[[Block], dict[str, Array]], width: int
) -> dict[str, Array]:
    parts = _over_blocks(chunk, work, width)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _layout(arrays: dict[str, Array]) -> dict[str, tuple[tuple[int, ...], Any]]:
    return {name: (array.shape[1:], array.dtype) for name, array in arrays.items()}
