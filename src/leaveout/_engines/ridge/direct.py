"""Ridge under forward and buffered splits: each split's own Gram matrix, solved directly.

A forward split's matrix is a running sum, and a buffered one's is the whole less its buffer. The
rows are augmented to [x, y, 1, gap indicators], so that a split's fills and centre are column
operations, and its scale goes into the penalty.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from scipy.sparse import issparse

from leaveout._data.blocks import slices
from leaveout._data.row_sets import RowSets
from leaveout._data.splits import Splits
from leaveout._data.timeline import Timeline
from leaveout._steps.columns import Affine
from leaveout._steps.design import Design, typical
from leaveout._steps.running import first_known, split_steps
from leaveout._threads import serial_blas
from leaveout._types import Array, Floats, Ints

# The share of its diagonal by which rounding may have moved a Gram matrix. Adding as much makes a
# singular one solvable.
_ROUNDING = 1e-14
_TOLERANCE = 1e-8
_BATCH_FLOATS = 2**17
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
    removed = splits.removed
    assert removed is not None
    rows = _Augmented(design, removed)
    outputs = np.full((len(alphas), splits.n_entries, rows.n_targets), np.nan)
    size = max(1, _BATCH_FLOATS // max(rows.width**2, rows.width * rows.per_split))
    parts = [np.arange(part.start, part.stop) for part in slices(len(splits), size)]
    batches = zip(parts, rows.grams(parts), split_steps(design, removed, size), strict=True)
    with serial_blas(), np.errstate(invalid="ignore", divide="ignore", over="ignore"):
        for part, (grams, sizes), fits in batches:
            entries = splits.entries_of(part)
            points = rows.table[splits.row_of(entries.rows)]
            systems = _Systems(rows, grams, sizes, fits, intercept, points, entries)
            for found, alpha in zip(outputs, alphas, strict=True):
                with suppress(np.linalg.LinAlgError):
                    found[entries.rows] = systems.outputs(alpha, cut)
    return outputs


class _Augmented:
    def __init__(self, design: Design, removed: RowSets | Timeline) -> None:
        X, y = design.whole.X, design.whole.y
        self.removed, self.gaps = removed, design.steps.gaps
        self.n_columns, self.n_targets = X.shape[1], y.shape[1]
        self.ones = self.n_columns + self.n_targets
        self.width = self.ones + 1 + len(self.gaps)
        self.table = np.empty((len(y), self.width))
        values = self.table[:, : self.ones]
        values[:, : self.n_columns], values[:, self.n_columns :] = X, y
        forward = isinstance(removed, Timeline)
        self.pivot = first_known(values, removed.order) if forward else typical(values)  # type: ignore[union-attr]
        self.per_split = 1 if forward else int(removed.sizes.mean())
        values -= self.pivot
        self.table[:, self.ones], self.table[:, self.ones + 1 :] = 1, np.isnan(X[:, self.gaps])
        values[:, self.gaps] = np.nan_to_num(values[:, self.gaps])
        weight = design.whole.weight
        self._rooted = self.table if weight is None else self.table * np.sqrt(weight)[:, None]

    def grams(self, parts: list[Ints]) -> Iterator[tuple[Floats, Floats]]:
        """For each part of the splits, their Gram matrices, and the diagonals that were rounded."""
        if isinstance(self.removed, RowSets):
            whole = self._rooted.T @ self._rooted
            for part in parts:
                grams = self._grams_of(self.removed.select(part))
                yield (
                    np.subtract(whole, grams, out=grams),
                    np.tile(whole.diagonal(), (len(part), 1)),
                )
            return
        arrivals, earlier = self.removed.arrivals(), np.zeros((self.width, self.width))
        for part in parts:
            grams = self._grams_of(arrivals.select(part))
            # Summing within the batch first keeps the rounding of long series small.
            grams = np.cumsum(grams, axis=0, out=grams) + earlier
            earlier = grams[-1].copy()
            yield grams, np.einsum("sii->si", grams).copy()

    def _grams_of(self, sets: RowSets) -> Floats:
        grams = np.zeros((len(sets), self.width, self.width))
        for which, slots in sets.by_similar_size():
            own = self._rooted[sets.rows[slots]]
            own[:, 1:][slots[:, 1:] == slots[:, :-1]] = 0
            grams[which] = own.swapaxes(1, 2) @ own
        return grams


class _Systems:
    """The normal equations of a batch of splits, with the `points` that their `entries` score."""

    def __init__(
        self,
        rows: _Augmented,
        grams: Floats,
        sizes: Floats,
        fits: Affine,
        intercept: bool,
        points: Floats,
        entries: RowSets,
    ) -> None:
        d, ones, gaps, owners = rows.n_columns, rows.ones, rows.gaps, entries.owners
        if len(gaps):
            fills = fits.fill[:, gaps] - rows.pivot[gaps]
            sizes[:, gaps] += fills**2 * sizes[:, ones + 1 :]
            points[:, gaps] += fills[owners] * points[:, ones + 1 :]
            for side in (grams, grams.swapaxes(1, 2)):
                side[:, gaps] += fills[:, :, None] * side[:, ones + 1 :]
        sums, mass = grams[:, ones, :ones], grams[:, ones, ones, None]
        origin = sums / mass
        if not intercept:
            origin = np.pad(fits.center, ((0, 0), (0, rows.n_targets))) - rows.pivot
            sizes[:, :ones] += origin**2 * mass
        grams = grams[:, :d, :ones] - origin[:, :d, None] * sums[:, None]
        if not intercept:
            grams -= (sums - mass * origin)[:, :d, None] * origin[:, None]
        self._matrices, self._scales = np.ascontiguousarray(grams[..., :d]), fits.scale
        self._diagonal = np.einsum("sii->si", self._matrices).copy()
        self._sizes = sizes[:, :d]
        self._floor = _ROUNDING * self._sizes + (self._sizes == 0) + np.where(fits.lost, 1e200, 0)
        self._points = (points[:, :d] - origin[owners, :d]) * ~fits.lost[owners]
        self._intercepts, self._owners = (origin[:, d:] + rows.pivot[d:])[owners], owners
        # One blend of a split's points shows how far rounding can reach any of them.
        blended = self._points * (1.5 + np.sin(np.arange(len(owners)))[:, None] / 2)
        blend = np.add.reduceat(blended, entries.bounds[:-1]) / np.sqrt(entries.sizes)[:, None]
        self._right = np.concatenate([grams[..., d:], blend[..., None]], axis=2)
        self._allowed = _TOLERANCE * np.sqrt(sizes[:, d:ones] / mass)
        self._allowed[mass[:, 0] < 1e-6 * sizes[:, ones]] = np.nan

    def outputs(self, alpha: float, cut: float) -> Floats:
        squares = self._scales**2
        np.einsum("sii->si", self._matrices)[:] = self._diagonal + alpha * squares + self._floor
        solved = np.linalg.solve(self._matrices, self._right)
        slopes, lengths = solved[..., :-1], _lengths(solved, self._sizes)
        error = _ROUNDING * lengths[:, -1:] * lengths[:, :-1]
        if cut:
            # What the directions whose eigenvalues may be below the cut add to a prediction.
            least = cut**2 * (self._diagonal / squares).sum(axis=1, keepdims=True)
            again = np.linalg.solve(self._matrices, slopes * squares[..., None])
            error += least**2 * _lengths(solved[..., -1:], squares) * _lengths(again, squares)
        slopes[~(error <= self._allowed).all(axis=1)] = np.nan
        return np.einsum("ej,ejt->et", self._points, slopes[self._owners]) + self._intercepts


def _lengths(vectors: Array, weights: Floats) -> Floats:
    return np.sqrt(np.einsum("sjk,sjk,sj->sk", vectors, vectors, weights))
