"""Chunks that Dask holds. Work goes to them, and only its small results come back."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, reduce
from operator import call, methodcaller
from typing import Any

import dask
import dask.array as da
import numpy as np
from distributed import as_completed, get_client

from leaveout._data.blocks import Block, Result
from leaveout._data.chunks import ChunkedBlocks, on_pieces
from leaveout._progress import progress
from leaveout._threads import with_config
from leaveout._types import Array, Ints

_FAN_IN = 8


class DaskBlocks(ChunkedBlocks):
    """Each chunk is a delayed `Block`. Per-row results are Dask arrays, which the workers keep."""

    def gather(self, work: Callable[[Block], dict[str, Array]], width: int) -> dict[str, Array]:
        task = _task(partial(on_pieces, _joined, work, self.encode, width))
        return self._arrays(list(map(task, self.chunks)))

    def cross(
        self,
        search: Callable[[Block, Block], Result],
        merge: Callable[[Result, Result], Result],
        finish: Callable[[Block, Result], dict[str, Array]],
    ) -> dict[str, Array]:
        """Per-row Dask arrays from `search(queries, references)` over all pairs of chunks.

        Each query chunk's results are merged on the workers, then given to `finish` with the chunk.
        """
        search, merge, finish = _task(search), _task(merge), _task(finish)
        chunks = list(map(_task(partial(_encoded, self.encode)), self.chunks))
        best = (reduce(merge, map(partial(search, own), chunks)) for own in chunks)
        return self._arrays(list(map(finish, chunks, best)))

    def _each(self, task: Callable[[Any], Result], width: int) -> Iterator[Result]:
        return iter(_compute(list(map(_task(task), self.chunks))))

    def _merge_each(self, task: Callable[[Any], Result], merge: Any, width: int) -> Result:
        parts, merged = list(map(_task(task), self.chunks)), _task(partial(reduce, merge))
        while len(parts) > 1:
            parts = [merged(parts[i : i + _FAN_IN]) for i in range(0, len(parts), _FAN_IN)]
        return _compute(parts)[0]

    def _fetch(self, chunks: Sequence[Any], rows: Ints) -> Block:
        return Block.stacked(_compute(list(map(_task(methodcaller("among", rows)), chunks))))

    def _arrays(self, results: Sequence[Any]) -> dict[str, Array]:
        results = dask.persist(*results)
        arrays = {}
        for name, like in _compute(list(map(_task(_emptied), results)))[0].items():
            shapes = ((size, *like.shape[1:]) for size in self.sizes)
            parts = zip(results, shapes, strict=True)
            arrays[name] = da.concatenate(
                [da.from_delayed(r[name], s, like.dtype) for r, s in parts]
            )
        return dask.persist(arrays)[0]


class ClusterStream(DaskBlocks):
    """A stream that the workers read. Targets come from this process, and results return."""

    def gather(self, work: Callable[[Block], dict[str, Array]], width: int) -> dict[str, Array]:
        return _joined(self._each(partial(on_pieces, _joined, work, self.encode, width), width))

    @classmethod
    def reading(cls, stretches: Sequence[Any]) -> "ClusterStream":
        with warnings.catch_warnings():
            # The targets go once, in the graph: scattered data would die with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            chunks = dask.persist(*(dask.delayed(part, traverse=False) for part in stretches))
        return cls(chunks, [len(stretch.labels) for stretch in stretches])


def _task(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, delayed. It is sent once, and Dask does not look inside it."""
    return partial(dask.delayed(call), dask.delayed(with_config(function), traverse=False))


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


def _encoded(encode: Any, chunk: Any) -> Block:
    whole = chunk if isinstance(chunk, Block) else Block.stacked(list(chunk))
    return whole.mapped(encode)


def _joined(results: Iterable[dict[str, Array]]) -> dict[str, Array]:
    parts = list(results)
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _emptied(arrays: dict[str, Array]) -> dict[str, Array]:
    return {name: array[:0].copy() for name, array in arrays.items()}
