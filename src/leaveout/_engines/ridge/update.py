"""The ridge solution without a set of rows, in whitened coordinates.

With fixed steps this is the Woodbury identity. A refitted scaler changes the penalty, and a
refitted imputer or centre changes the features, each by a term of order 1/n. The Woodbury solve is
then a preconditioner, and a few corrections reach the exact solution.

Arrays are (sets, size, ...) for rows and (sets, targets, rank) for solutions, on any device.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from leaveout._data.arrays import as_float64, beside, dots, namespace, take_rows
from leaveout._engines.linalg.small_systems import guarded_inverse, stack_times
from leaveout._engines.linear.frame import Frame, LinearModels
from leaveout._engines.ridge.base import Batch
from leaveout._engines.ridge.basis import Whitening
from leaveout._engines.ridge.large_sets import own_parameters
from leaveout._engines.ridge.solve import shortest
from leaveout._steps.columns import Affine, Steps
from leaveout._types import Array, Floats

_MOST_CORRECTIONS = 60
TOLERANCE = 1e-12
_MOST_PENALTY_LOST = 0.99
# Sets with less total leverage than this are cheaper by a series than by an inverse.
_MOST_SERIES_TRACE = 0.5


class Update:
    """Solutions without sets of rows, near that of `basis`, given the rows' `gram` matrix.

    Attributes
    ----------
    extra : integers
        The augmented columns that a fold adds to its features: the gap marks, and the ones if the
        centre matters. `coupling` is that part of `gram`.
    gap_slopes, penalised : (gaps, rank), (active, rank)
        Maps from a solution to the raw slopes of the columns with gaps, and to the slopes of the
        standardised columns.
    penalty_share : float
        A bound on the active columns' part of the penalty, as a share of the whole system.
    """

    def __init__(
        self, frame: Frame, basis: Whitening, steps: Steps, gram: Floats, most_condition: float = 0
    ) -> None:
        """Up to `most_condition`, a large set gets a factorisation of its own."""
        self.frame, self.basis, self.steps, self.gram = frame, basis, steps, gram
        self._most_condition = most_condition
        if not steps.refitted:
            return
        centred = not frame.intercept and any(column.shifted for column in steps.columns)
        self.extra = np.array([*range(frame.marks.start, frame.marks.stop), *[0] * centred], int)
        self.active, self.coupling = steps.only(steps.active), gram[:, self.extra]
        self.whitened_coupling = basis.lifted.T @ self.coupling[: frame.n_inputs]
        self.gap_slopes = basis.lifted[1 + frame.gaps]
        slopes = basis.whiten[int(frame.intercept) :]
        self.penalised = (steps.full.scale[:, None] * slopes)[steps.active]
        self.penalty_share = min(1.0, basis.alpha * float((self.penalised**2).sum()))

    def own_outputs(self, batch: Batch) -> Floats:
        if (parameters := self._of_large_sets(batch)) is None:
            return self.solve(batch, batch.fits.only(self.steps.active))[1]
        return batch.outputs(self.frame, parameters)

    def _of_large_sets(self, batch: Batch) -> Floats | None:
        if not self._most_condition:
            return None
        return own_parameters(self.frame, self.gram, batch, self.basis.alpha, self._most_condition)

    def first_outputs(self, batch: Batch) -> Floats:
        """The (sets, targets) outputs at each set's first row, under fixed steps, by one solve."""
        rows = batch.augmented.reshape(*batch.rows.shape, self.frame.width)
        whitened = stack_times(rows[..., : self.frame.n_inputs], self.basis.lifted)
        point, targets = whitened[:, :1].copy(), rows[..., self.frame.n_inputs :]
        roots = 1.0 if batch.weight is None else batch.weight.reshape(*rows.shape[:2], 1) ** 0.5
        whitened *= roots
        inverse, margin = _downdated_inverse(whitened, 1)
        point = np.where(margin[:, None, None] > self.basis.least_margin, inverse(point), np.nan)
        removed = (_along(whitened, point) * roots).mT @ targets
        return point[:, 0] @ self.basis.solution - removed[:, 0] + self.frame.y_pivot

    def models(self, batch: Batch) -> LinearModels:
        if (parameters := self._of_large_sets(batch)) is not None:
            return self.frame.models(parameters, batch.fits)
        solution = self.solve(batch, batch.fits.only(self.steps.active))[0]
        parameters, unseen = stack_times(solution, self.basis.whiten.T), self.basis.unseen
        if unseen is not None:
            shares = shortest(self.frame, unseen, batch.fits.scale[:, None])
            parameters -= parameters @ shares.mT @ unseen.T
        return self.frame.models(parameters, batch.fits)

    @np.errstate(over="ignore", invalid="ignore")  # Sets that diverge are marked unsafe.
    def solve(self, batch: Batch, fits: Affine) -> tuple[Array, Array, Array, Array]:
        """Remove each set of the batch, given its `fits` of the active columns.

        It gives their solutions and own outputs (NaN if unsafe), the full fit's, and the margins.
        """
        frame, rows, shape, weight = self.frame, batch.augmented, batch.rows.shape, batch.weight
        xp, whitened = namespace(rows), self.basis.whitened(rows)
        whitened = xp.reshape(whitened, (*shape, whitened.shape[1]))
        if shape[1] == 2 and len(frame.y_pivot) == 1:
            # Nesting asks for very many pairs. With the sets innermost, NumPy's loops are long.
            whitened = np.asfortranarray(whitened)
        tail = as_float64(rows[:, frame.marks.start :])
        tail = xp.reshape(tail, (*shape, tail.shape[1]))
        marks, targets = tail[..., : len(frame.gaps)], tail[..., len(frame.gaps) :]
        weight = None if weight is None else xp.reshape(weight, (*shape, 1))
        rooted = whitened if weight is None else whitened * weight**0.5
        inverse, margin = _downdated_inverse(rooted, len(frame.y_pivot))
        safe = margin > self.basis.least_margin
        start = beside(self.basis.solution.T, rows)

        def pull(features: Array, residuals: Array) -> Array:
            return _combined(features, residuals if weight is None else residuals * weight)

        fitted = stack_times(whitened, self.basis.solution)
        solution = start - inverse(pull(whitened, targets - fitted))
        if self.steps.refitted:
            change = _Change(self, fits, marks)
            whitened = change.features(whitened, rows)
            # While this bound is below 1, each correction shrinks the error by that factor.
            rate = xp.clip(2 * beside(change.size, rows) / xp.clip(margin, 1e-300, None), None, 1.0)
            # The change of features could cancel what little is left in some direction.
            least = xp.clip(margin, 0.0, None) / max(1, min(shape[1], whitened.shape[2]))
            safe &= ~xp.isnan(rate) & (xp.sqrt(least) > 1.5 * beside(change.moved, rows))
            limit = TOLERANCE * xp.sqrt(dots(start, start)) + 1e-300
            for _ in range(_MOST_CORRECTIONS):
                gradient = change.gradient(solution) + (start - solution)
                gradient -= pull(whitened, targets - _along(whitened, solution))
                step = inverse(gradient)
                solution += step
                length = xp.sqrt(dots(step, step))
                done = xp.all(length * rate[:, None] <= limit, axis=1)
                safe &= xp.all(length <= limit * 1e18, axis=1)
                if bool(xp.all(done | ~safe)):
                    break
            safe &= done
        if not bool(xp.all(safe)):
            solution = xp.where(safe[:, None, None], solution, np.nan)
        y_pivot = beside(frame.y_pivot, rows)
        return solution, _along(whitened, solution) + y_pivot, fitted + y_pivot, margin

    def active_part(self, X: Array) -> Array:
        columns = self.steps.active
        if columns[-1] - columns[0] < len(columns):
            return X[:, int(columns[0]) : int(columns[-1]) + 1]
        return take_rows(X.T, columns).T


class _Change:
    """How the folds' systems differ from the one with the steps of all rows."""

    def __init__(self, update: Update, fits: Affine, marks: Array) -> None:
        self._update, self._marks = update, marks
        full, gaps = update.active.full, update.active.gaps
        changes = (fits.scale / full.scale) ** 2 - 1
        fills = fits.fill[:, gaps] - full.fill[gaps]
        reach = abs(fills) * np.linalg.norm(update.gap_slopes, axis=1)
        self._shift = None
        if len(update.extra) > len(gaps):
            shift = (full.center - fits.center) @ update.basis.lifted[1 + update.steps.active]
            reach = np.column_stack([reach, np.linalg.norm(shift, axis=1)])
            self._shift = beside(shift[:, None], marks)
        self.moved = moved = reach @ np.sqrt(update.coupling[update.extra].diagonal())
        lengths = np.sqrt(np.einsum("sp,sp->s", changes, changes))
        self.size = update.penalty_share * lengths + moved * (2 + moved)
        # If a penalty all but vanishes, corrections are tiny long before they have converged.
        large = np.flatnonzero(lengths > _MOST_PENALTY_LOST)
        self.size[large[changes[large].min(axis=1, initial=0) < -_MOST_PENALTY_LOST]] = np.nan
        changes *= -update.basis.alpha
        changes = np.asfortranarray(changes) if marks.shape[1] == 2 else changes
        self._penalty, self._fills = beside(changes[:, None], marks), beside(fills[:, None], marks)

    def features(self, whitened: Array, rows: Array) -> Array:
        if len(slopes := self._update.gap_slopes):
            whitened = whitened + stack_times(self._marks * self._fills, slopes)
        if self._shift is None:
            return whitened
        # The first column is not all ones where the rows stand in for others.
        ones = namespace(whitened).reshape(as_float64(rows[:, :1]), (*whitened.shape[:2], 1))
        return whitened + ones * self._shift

    def gradient(self, solution: Array) -> Array:
        """What the change adds to the descent direction of the objective over all rows."""
        update, xp = self._update, namespace(solution)
        slopes = stack_times(solution, update.penalised.T)
        slopes *= self._penalty
        gradient = stack_times(slopes, update.penalised)
        if not len(update.extra):
            return gradient
        extra = stack_times(solution, update.gap_slopes.T) * self._fills
        if self._shift is not None:
            extra = xp.concat([extra, dots(solution, self._shift)[..., None]], axis=-1)
        coupling, gaps = update.whitened_coupling, len(update.gap_slopes)
        residual = beside(update.coupling[update.frame.n_inputs :], solution)
        residual = residual - stack_times(solution, coupling)
        residual -= stack_times(extra, update.coupling[update.extra])
        gradient -= stack_times(extra, coupling.T)
        gradient += stack_times(residual[..., :gaps] * self._fills, update.gap_slopes)
        return gradient if self._shift is None else gradient + residual[..., gaps:] * self._shift


def _along(features: Array, solution: Array) -> Array:
    """The (sets, size, targets) products of each set's features with its solutions."""
    xp = namespace(features)
    if features.shape[1] > 2:
        return features @ xp.matrix_transpose(solution)
    if xp is np:
        return np.einsum("sir,str->sit", features, solution)
    return dots(features[:, :, None, :], solution[:, None, :, :])


def _combined(features: Array, amounts: Array) -> Array:
    """(sets, targets, rank) sums of each set's features, by (sets, size, targets) amounts."""
    if features.shape[1] == 2 and amounts.shape[2] == 1:
        return np.einsum("sir,sit->str", features, np.asfortranarray(amounts))
    amounts = namespace(features).matrix_transpose(amounts)
    return amounts * features if features.shape[1] == 1 else amounts @ features


def _series(rows: Floats, vectors: Floats) -> Floats:
    """(I - rowsᵀ rows)⁻¹ times `vectors`, summed as a power series."""
    total, term = vectors.copy(), vectors
    limit = 1e-26 * np.vecdot(vectors, vectors)
    while (np.vecdot(term, term) > limit).any():
        term = _combined(rows, _along(rows, term))
        total += term
    return total


def _downdated_inverse(rows: Array, n_targets: int) -> tuple[Callable[[Array], Array], Array]:
    """Multiplication by (I - rowsᵀ rows)⁻¹, and about its least eigenvalue, for each set."""
    xp, (_, size, rank) = namespace(rows), rows.shape
    if size == 1:
        margin = 1 - _along(rows, rows)
        scaled = 1 / xp.clip(margin, 1e-12, None)
        return lambda v: v + _combined(rows, _along(rows, v) * scaled), margin[:, 0, 0]
    flat = rows.reshape(len(rows), size * rank)
    if size > 2 * n_targets and (trace := np.vecdot(flat, flat)).max() < _MOST_SERIES_TRACE:
        return partial(_series, rows), 1 - trace
    if size <= rank:
        inverse, margin = guarded_inverse(np.eye(size) - _along(rows, rows))
        return lambda v: v + _combined(rows, _along(inverse, _along(rows, v).mT)), margin
    inverse, margin = guarded_inverse(np.eye(rank) - rows.swapaxes(1, 2) @ rows)
    return lambda v: v @ inverse, margin
