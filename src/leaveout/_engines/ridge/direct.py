"""Ridge under forward and buffered splits: each split's own Gram matrix, solved directly.

A forward split's matrix is a running sum, and a buffered one's is the whole less its buffer.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from scipy.sparse import issparse

from leaveout._data.blocks import batch_size, slices
from leaveout._data.row_sets import RowSets
from leaveout._data.splits import Splits
from leaveout._data.timeline import Timeline
from leaveout._engines.linear.frame import Frame
from leaveout._steps.columns import Affine
from leaveout._steps.design import Design, typical
from leaveout._steps.running import first_known, split_steps
from leaveout._threads import serial_blas
from leaveout._types import Array, Floats, Ints

# The share of its diagonal by which rounding may have moved a Gram matrix. Adding as much makes a
# singular one solvable.
_ROUNDING = 1e-14
_TOLERANCE = 1e-8
# Past this, updating one factorisation by each buffer is the quicker way.
_MOST_BUFFERED_COLUMNS = 100


def solves_directly(design: Design, splits: Splits) -> bool:
    most = design.n_rows // 2
    if not isinstance(splits.removed, Timeline):
        most = min(most, _MOST_BUFFERED_COLUMNS) * (splits.mean_removed < design.n_rows / 2)
    return design.blocks.resident and not issparse(design.head.X) and design.n_columns <= most


def direct_outputs(
    design: Design, splits: Splits, alphas: Sequence[float], intercept: bool, cut: float
) -> Floats | None:
    """(alphas, entries, targets) outputs; NaN where rounding or the `cut` might show in them."""
    if not solves_directly(design, splits):
        return None
    whole, removed = design.whole, splits.removed
    assert removed is not None
    if isinstance(removed, Timeline):
        pivots, per_split = [first_known(part, removed.order) for part in (whole.X, whole.y)], 1
    else:
        pivots, per_split = [typical(whole.X), typical(whole.y)], int(removed.sizes.mean())
    frame = Frame(intercept, pivots[0], pivots[1] * intercept, design.steps.gaps)
    rows = np.ascontiguousarray(frame.rows(whole))
    rooted = rows if whole.weight is None else rows * np.sqrt(whole.weight)[:, None]
    outputs = np.full((len(alphas), splits.n_entries, len(frame.y_pivot)), np.nan)
    size = batch_size(frame.width * max(frame.width, per_split), least=1)
    parts = [np.arange(part.start, part.stop) for part in slices(len(splits), size)]
    steps = split_steps(design, removed, size)
    with serial_blas(), np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        for part, sums, fits in zip(parts, _grams(rooted, removed, parts), steps, strict=True):
            entries = splits.entries_of(part)
            systems = _Systems(frame, *sums, fits, rows[splits.row_of(entries.rows)], entries)
            for found, alpha in zip(outputs, alphas, strict=True):
                with suppress(np.linalg.LinAlgError):
                    found[entries.rows] = systems.outputs(alpha, cut)
    return outputs


def _grams(
    rows: Floats, removed: RowSets | Timeline, parts: list[Ints]
) -> Iterator[tuple[Floats, Floats]]:
    """For each part of the splits, their Gram matrices, and the diagonals that were rounded."""
    if isinstance(removed, RowSets):
        whole = rows.T @ rows
        for part in parts:
            grams = _grams_of(rows, removed.select(part))
            yield np.subtract(whole, grams, out=grams), whole.diagonal()[None]
        return
    arrivals, earlier = removed.arrivals(), np.zeros(())
    for part in parts:
        grams = _grams_of(rows, arrivals.select(part))
        # Summing within the batch first keeps the rounding of long series small.
        grams = np.cumsum(grams, axis=0, out=grams) + earlier
        earlier = grams[-1]
        yield grams, np.einsum("sii->si", grams)


def _grams_of(rows: Floats, sets: RowSets) -> Floats:
    grams = np.zeros((len(sets), rows.shape[1], rows.shape[1]))
    for which, slots in sets.by_similar_size():
        own = rows[sets.rows[slots]]
        own[:, 1:][slots[:, 1:] == slots[:, :-1]] = 0
        grams[which] = own.mT @ own
    return grams


class _Systems:
    """The normal equations of a batch of splits, with the `points` that their `entries` score."""

    def __init__(
        self,
        frame: Frame,
        grams: Floats,
        sizes: Floats,
        fits: Affine,
        points: Floats,
        entries: RowSets,
    ) -> None:
        self._frame, self._fits, self._owners = frame, fits[:, None], entries.owners
        size, padding = frame.n_inputs, [(0, 0), (int(frame.intercept), 0)]
        products, lost = frame.features(grams, self._fits), np.pad(fits.lost, padding)
        self._matrices = frame.features(products[:, :size].mT, self._fits)
        self._diagonal = np.einsum("sii->si", self._matrices).copy()
        self._sizes, self._squares = sizes[:, None, :size], np.pad(fits.scale**2, padding)
        rounded = np.maximum(sizes[:, int(not frame.intercept) : frame.marks.start], self._diagonal)
        self._floor = _ROUNDING * rounded + (rounded == 0) + np.where(lost, 1e200, 0)
        self._points = frame.features(points, fits[self._owners]) * ~lost[self._owners]
        # One blend of a split's points shows how far rounding can reach any of them.
        blended = self._points * (1.5 + np.sin(np.arange(len(points)))[:, None] / 2)
        blend = np.add.reduceat(blended, entries.bounds[:-1]) / np.sqrt(entries.sizes)[:, None]
        self._right = np.concatenate([products[:, size:], blend[:, None]], axis=1).mT
        mass = np.where(grams[:, 0, :1] > 1e-6 * sizes[:, :1], grams[:, 0, :1], np.nan)
        self._allowed = _TOLERANCE * np.sqrt(sizes[:, size:] / mass)

    def outputs(self, alpha: float, cut: float) -> Floats:
        frame, squares = self._frame, self._squares[:, None]
        diagonal = np.einsum("sii->si", self._matrices)
        diagonal[:] = self._diagonal + alpha * self._squares + self._floor
        solved = np.linalg.solve(self._matrices, self._right).mT
        slopes, lengths = solved[:, :-1], _lengths(frame.lift(solved, self._fits), self._sizes)
        error = _ROUNDING * lengths[:, -1:] * lengths[:, :-1]
        if cut:
            # What the directions whose eigenvalues may be below the cut add to a prediction.
            trace = np.vecdot(self._diagonal[:, None, int(frame.intercept) :], self._fits.scale**-2)
            again = np.linalg.solve(self._matrices, (slopes * squares).mT).mT
            error += (
                (cut**2 * trace) ** 2 * _lengths(solved[:, -1:], squares) * _lengths(again, squares)
            )
        slopes[~(error <= self._allowed).all(axis=1)] = np.nan
        return np.matvec(slopes[self._owners], self._points) + frame.y_pivot


def _lengths(vectors: Array, weights: Floats) -> Floats:
    return np.sqrt(np.vecdot(vectors**2, weights))
