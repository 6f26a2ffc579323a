"""Dask collections, cut into chunks whose rows pair up and stay in one order."""

import re
from dataclasses import dataclass
from itertools import compress, repeat
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.core import get_dependencies
from dask.utils import key_split

from leaveout._data.arrays import is_lazy
from leaveout._data.blocks import Block
from leaveout._data.chunks import RowSource, check_length
from leaveout._data.cluster import DaskBlocks
from leaveout._data.containers import as_column, as_table
from leaveout._types import Array

# Dask's other shuffles order rows as tasks happen to finish, and its tuning merges partitions
# according to the columns that are read.
_REPEATABLE = {"dataframe.shuffle.method": "tasks", "optimization.tune.active": False}
_SHUFFLE = re.compile("(disk|task|simple|p2p)shuffle|hashjoin|broadcastjoin")


@dataclass(frozen=True, eq=False)
class DaskTable(RowSource):
    """The delayed `chunks` of X that have rows, and their lengths."""

    chunks: list[Any]
    sizes: tuple[int, ...]
    width: int

    @classmethod
    def of(cls, X: Any, chunks: list[Any]) -> "DaskTable":
        """Unless X knows the lengths of its chunks, this costs a pass."""
        known = isinstance(X, da.Array) and not np.isnan(X.shape[0])
        sizes = X.chunks[0] if known else dask.compute(*(chunk.shape[0] for chunk in chunks))
        return cls(list(compress(chunks, sizes)), tuple(filter(None, sizes)), X.shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return sum(self.sizes), self.width

    def beside(self, values: Array) -> Array:
        return da.asarray(values).rechunk((self.sizes, *[-1] * (values.ndim - 1))).persist()

    def blocks(self, y: Array, weight: Array | None, threads: int) -> DaskBlocks:
        weights = repeat(None) if weight is None else weight.to_delayed().ravel()
        starts = np.cumsum([0, *self.sizes]).tolist()
        blocks = map(dask.delayed(_block), starts, self.chunks, y.to_delayed().ravel(), weights)
        return DaskBlocks(list(blocks), self.sizes)


def paired(inputs: dict[str, Any]) -> dict[str, Any]:
    """The per-row `inputs`, with a lazy X as a `DaskTable` and other collections as Dask arrays.

    Dask optimises each collection apart, so that columns of one sorted or merged frame would each
    be shuffled in their own way. Those are computed once, together, and kept.
    """
    with dask.config.set(_REPEATABLE):
        shuffles = {what: _shuffles(values) for what, values in inputs.items()}
        if other := next((what for what in inputs if shuffles[what] != shuffles["X"]), None):
            raise ValueError(
                f"The rows of X and {other} cannot be paired: Dask leaves the rows of a sorted, "
                "merged or shuffled frame in no fixed order. Pass both as columns of that one "
                "lazy frame, or persist() the frame before you take them from it."
            )
        chunks = {
            what: _row_chunks(what, values, optimize=not shuffles["X"])
            for what, values in inputs.items()
            if is_lazy(values)
        }
    kept = {what: parts for what, parts in chunks.items() if shuffles["X"] or what != "X"}
    chunks |= dask.persist(kept, optimize_graph=False)[0]
    return inputs | {
        what: DaskTable.of(inputs[what], own) if what == "X" else _as_array(own)
        for what, own in chunks.items()
    }


def as_in_memory(X: Any, what: str = "X") -> Any:
    """A computed table. Dask marks gaps in text with pd.NA, which scikit-learn does not take."""
    X = as_table(X, what)
    if hasattr(X, "iloc"):
        import pandas as pd

        X, usual = X.copy(deep=False), pd.Series([""]).dtype
        for j in np.flatnonzero([isinstance(dtype, pd.StringDtype) for dtype in X.dtypes]):
            column = X.iloc[:, j]
            X.isetitem(j, column.astype(usual).where(column.notna(), np.nan))
    return X


def _as_array(chunks: list[Any]) -> Array:
    """Only the chunks themselves can tell their lengths and types."""
    layouts = dask.compute(*((chunk.shape, chunk.dtype) for chunk in chunks))
    parts = [da.from_delayed(chunk, *own) for chunk, own in zip(chunks, layouts, strict=True)]
    return da.concatenate([part for part in parts if len(part)] or parts)


def _block(start: int, X: Any, y: Array, weight: Array | None) -> Block:
    check_length(len(y), X.shape[0])
    return Block(slice(start, start + len(y)), X, y, weight)


def _shuffles(values: Any) -> set[Any]:
    """The tasks that are still to shuffle rows on the way to `values`."""
    graph = dict(values.__dask_graph__()) if is_lazy(values) else {}
    return {key for key in graph if _SHUFFLE.match(key_split(key)) and get_dependencies(graph, key)}


def _row_chunks(what: str, values: Any, optimize: bool) -> list[Any]:
    if what == "X" and values.ndim != 2:
        raise ValueError(f"X must have two dimensions, rows and columns; it has {values.ndim}.")
    if isinstance(values, da.Array):
        values = values.rechunk(dict.fromkeys(range(1, values.ndim), -1))
        chunks = values.to_delayed(optimize).ravel()
    else:
        chunks = values.to_delayed(optimize)
    return [dask.delayed(as_in_memory if what == "X" else as_column)(c, what) for c in chunks]
