"""The steps that each of many splits fits, a batch of splits at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from leaveout._data.blocks import batch_size, slices
from leaveout._data.row_sets import RowSets
from leaveout._data.timeline import Timeline
from leaveout._steps.columns import Affine
from leaveout._steps.design import Design
from leaveout._steps.moments import ColumnMoments
from leaveout._types import Floats, Ints


def split_steps(design: Design, removed: RowSets | Timeline, size: int) -> Iterator[Affine]:
    """The steps of `size` splits at a time, on dense rows. An unsure scale is NaN."""
    steps, X = design.steps, design.whole.X
    parts = [np.arange(part.start, part.stop) for part in slices(len(removed.sizes), size)]
    if steps.moments is None:
        return (steps.full.repeated(len(part)) for part in parts)
    if isinstance(removed, RowSets):
        every = _without(design, removed)
        return (every[part] for part in parts)
    if steps.order is not None:
        steps = replace(steps, order=cast(Any, _RunningOrder(X[removed.order])))
    return (
        steps.without(cast(Any, removed.seen[part]), moments)
        for part, moments in zip(parts, _running_moments(X, removed, parts), strict=True)
    )


def first_known(values: Floats, order: Ints) -> Floats:
    """Each column's earliest value: a pivot that no later row can move."""
    first = order[np.isnan(values)[order].argmin(axis=0)]
    return np.nan_to_num(values[first, np.arange(values.shape[1])].astype(float))


def running_quantiles(table: Floats, fraction: float) -> Floats:
    """Each column's quantile over the rows so far, less its gaps; 0 while it has no value."""
    import pandas as pd

    return np.nan_to_num(pd.DataFrame(table, dtype=float).expanding().quantile(fraction).to_numpy())


def _without(design: Design, sets: RowSets) -> Affine:
    shape = (len(sets), design.n_columns)
    found = Affine(np.empty(shape), np.empty(shape), np.empty(shape), np.empty(shape, bool))
    for equal, slots in sets.by_size():
        for part in slices(len(equal), batch_size(slots.shape[1] * design.n_columns)):
            which, rows = equal[part], sets.rows[slots[part]]
            fit = design.affine(rows, design.whole.X[rows])
            found.fill[which], found.center[which] = fit.fill, fit.center
            found.scale[which], found.lost[which] = fit.scale, fit.lost
    return found


def _running_moments(X: Floats, timeline: Timeline, parts: list[Ints]) -> Iterator[ColumnMoments]:
    pivot, arrivals = first_known(X, timeline.order), timeline.arrivals()
    sums: Any = 0.0
    for part in parts:
        new = arrivals.select(part)
        shifted = X[new.rows] - pivot
        known = ~np.isnan(shifted)
        shifted[~known] = 0
        running = np.zeros((3, len(shifted) + 1, len(pivot)))
        for total, terms in zip(running, (known, shifted, shifted**2), strict=True):
            np.cumsum(terms, axis=0, out=total[1:])
        count, total, squares = table = sums + running[:, new.bounds[1:]]
        sums, offset = table[:, -1:], total / np.maximum(count, 1)
        sizes = cast(int, timeline.seen[part, None])
        yield ColumnMoments(sizes, pivot, count, offset, np.maximum(squares - total * offset, 0))


@dataclass(frozen=True, eq=False)
class _RunningOrder:
    """Like `ColumnOrder`, for sets that are told by how many of the rows of X they keep."""

    X: Floats
    _found: dict[tuple[bytes, float], Floats] = field(default_factory=dict)

    def quantiles(
        self, seen: Ints, fraction: float, columns: Ints, fill: Floats | None = None
    ) -> Floats:
        seen = seen if seen.size else np.array([len(self.X)])  # No rows are removed.
        if (key := (columns.tobytes(), fraction)) not in self._found:
            self._found[key] = running_quantiles(self.X[:, columns], fraction)
        found = self._found[key][seen - 1]
        if fill is not None:
            found[:, np.isnan(self.X[: seen.max(), columns]).any(axis=0)] = np.nan
        return found

    def extremes(self, seen: Ints, columns: Ints) -> Floats:
        return np.stack([self.quantiles(seen, fraction, columns) for fraction in (0.0, 1.0)])
