"""Summaries of per-entry values, over the units that the splits make independent."""

from collections.abc import Callable
from functools import partial

import numpy as np

from leaveout._data.per_row import by_chunk
from leaveout._data.splits import Splits
from leaveout._inference.summary import LossSummary, merge, summarise
from leaveout._inference.units import summarise_units
from leaveout._types import Array


def summarise_entries(
    function: Callable[..., Array],
    *arrays: Array,
    splits: Splits,
    weight: Array | None,
    threads: int = 1,
) -> LossSummary:
    """The summary of a row-by-row function of `arrays`, over independent rows or groups."""
    if splits.units is None:
        return merge(by_chunk(partial(_summary_of, function), *arrays, weight, threads=threads))
    values = function(*map(np.asarray, arrays))
    weight = np.ones(len(splits.units)) if weight is None else np.asarray(weight)
    return summarise_units(values, weight, splits.units, splits.series)


def _summary_of(function: Callable[..., Array], *arrays: Array) -> LossSummary:
    """The last of `arrays` is the weights."""
    return summarise(function(*arrays[:-1]), arrays[-1])
