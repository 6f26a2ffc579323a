"""Work that writes its results in place, some items or sets at a time."""

from collections.abc import Callable, Iterable

import numpy as np

from leaveout._data.blocks import slices
from leaveout._data.row_sets import RowSets
from leaveout._engines.base import Deferred, Models
from leaveout._progress import progress
from leaveout._threads import spread
from leaveout._types import Array, Floats, Ints


def in_batches(
    description: str, work: Callable[[slice], None], count: int, size: int, threads: int
) -> None:
    """Call `work` on runs of at most `size` of `count` items, with a progress bar if it is slow."""
    parts = slices(count, size)
    with progress(description, count) as advance:
        for part, _ in zip(parts, spread(work, parts, threads), strict=True):
            advance(part.stop - part.start)


def in_parts(
    sets: RowSets, parts: Callable[[], Iterable[tuple[Ints, Models]]], n_outputs: int
) -> Deferred:
    """The models without `sets`, where each of the `parts` has some of those sets and their own."""

    def held_out() -> Floats:
        outputs = np.empty((len(sets.rows), n_outputs))
        for which, models in parts():
            outputs[sets.slots(which)] = models.held_out()
        return outputs

    def predict(X: Array) -> Floats:
        outputs = np.empty((len(sets), X.shape[0], n_outputs))
        for which, models in parts():
            outputs[which] = models.predict(X)
        return outputs

    return Deferred(held_out, predict)
