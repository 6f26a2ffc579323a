"""One-hot encoding of large tables: a few rows stand for all, in fitting and in transforming."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from leaveout._data.blocks import Block, Blocks
from leaveout._data.hashing import scrambled
from leaveout._types import Array, Ints

# Enough to see what a pair of rows removes.
_ROWS_FROM_A_BLOCK = 3
# Enough to be spread over the folds.
_ROWS_KEPT = 32
_SCAN_WIDTH = 2
_FEW_ROWS = 2_000


def rows_of_each_level(blocks: Blocks, inputs: Sequence[Callable], head: Block) -> Block:
    """The `head`, and some rows of every level in the tables that `inputs` make, from one pass."""
    work = partial(_first_of_each_level, inputs, _ROWS_FROM_A_BLOCK)
    found = Block.stacked([head, blocks.reduce(work, partial(_merged, inputs), _SCAN_WIDTH)])
    return found.at(np.unique(found.positions))


def _merged(inputs: Sequence[Callable], first: Block, second: Block) -> Block:
    both = Block.stacked([first, second])
    return _first_of_each_level(
        inputs, _ROWS_KEPT, both.part(np.argsort(scrambled(both.positions)))
    )


def _first_of_each_level(inputs: Sequence[Callable], count: int, block: Block) -> Block:
    import pandas as pd

    needed = np.zeros(len(block), bool)
    for make_input in inputs:
        for _, column in pd.DataFrame(make_input(block.X)).items():
            codes = pd.Series(pd.factorize(column, use_na_sentinel=False)[0])
            needed |= codes.groupby(codes).cumcount().to_numpy() < count
    return block.part(np.flatnonzero(needed))


def distinct_values(table: Any) -> tuple[Any, list[Ints] | None]:
    """A short table with every value of each column, and for each column where its rows are there.

    Where that saves nothing, or pandas would take None for NaN, it is the table itself and None.
    """
    kinds = table.dtypes if hasattr(table, "iloc") else [table.dtype]
    plain = isinstance(table, np.ndarray) or hasattr(table, "iloc")
    if not plain or table.shape[0] < _FEW_ROWS or np.dtype(object) in set(kinds):
        return table, None
    import pandas as pd

    columns = [column for _, column in pd.DataFrame(table, copy=False).items()]
    places = [pd.factorize(column, use_na_sentinel=False)[0] for column in columns]
    length = max(codes.max() for codes in places) + 1
    short = []
    for column, codes in zip(columns, places, strict=True):
        examples = np.zeros(length, np.intp)
        examples[codes] = np.arange(len(codes))
        short.append(column.iloc[examples].reset_index(drop=True))
    frame = pd.concat(short, axis=1)
    return frame if hasattr(table, "iloc") else frame.to_numpy(table.dtype), places


def one_hot(encoder: Any, table: Any) -> Array:
    """What the fitted `encoder` makes of `table`, though it sees each distinct value only once."""
    return one_hot_of_distinct(encoder, *distinct_values(table))


def one_hot_of_distinct(encoder: Any, short: Any, places: list[Ints] | None) -> Array:
    """`one_hot`, from the table's `distinct_values`."""
    encoded = encoder.transform(short)
    if places is None:
        return encoded
    dropped = encoder.drop_idx_ if encoder.drop_idx_ is not None else [None] * len(places)
    pairs = zip(encoder.categories_, dropped, strict=True)
    ends = np.cumsum([len(levels) - (skipped is not None) for levels, skipped in pairs])
    entries = encoded.tocoo()
    targets = np.full((len(places), short.shape[0]), -1, np.int32)
    targets[np.searchsorted(ends, entries.col, side="right"), entries.row] = entries.col
    columns = np.column_stack([own[codes] for own, codes in zip(targets, places, strict=True)])
    if targets.min() >= 0:
        bounds = np.arange(len(columns) + 1) * len(places)
    else:
        bounds = np.r_[0, np.cumsum((columns >= 0).sum(axis=1))]
        columns = columns[columns >= 0]
    shape = (len(places[0]), encoded.shape[1])
    return type(encoded)(csr_array((np.ones(columns.size), columns.ravel(), bounds), shape))
