"""Wide ridge with refitted steps.

A fold's own steps change every entry of the kernel a little. In dual coordinates that whiten the
system with the steps of all rows, conjugate gradients correct for that in a few steps, however
ill-conditioned the kernel is. Leaving out rows is a projection there.
"""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from leaveout._data.arrays import to_host
from leaveout._data.row_sets import kept_rows
from leaveout._engines.dual import LEAST_LOADING
from leaveout._engines.linalg.conjugate import Operator, conjugate_gradients
from leaveout._engines.linalg.small_systems import guarded_inverse, stack_times
from leaveout._engines.linear.frame import Frame, LinearModels
from leaveout._engines.ridge.base import Batch
from leaveout._steps.columns import Affine
from leaveout._types import Array, Floats, Ints, Mask

_MOST_STEPS = 100
_TOLERANCE = 1e-13
_LEAST_MARGIN = 1e-8
# A fold loses about as many digits as its kernel is larger than the shared one.
_MOST_STRETCH = 1e6


@dataclass(frozen=True, eq=False)
class WideUpdate:
    """Dual vectors are (sets, targets, coordinates).

    Attributes
    ----------
    rows : (rows, width)
        The weighted augmented rows.
    full : Affine
        The steps of all rows.
    root : (rows, coordinates)
        A root of the inverse of their penalised kernel.
    null : (coordinates,)
        Those that the kernel lacks. There `root` is orthogonal, times a factor that may be huge.
    factors : tuple of matrices
        Their product is `root` transposed, times the features under `full`.
    extra : (coordinates, 1 + gaps)
        The same for the ones and the gap marks.
    """

    frame: Frame
    rows: Array
    full: Affine
    root: Floats
    null: Mask
    factors: tuple[Array, ...]
    extra: Floats

    def own_outputs(self, batch: Batch) -> Floats:
        return batch.outputs(self.frame, self._parameters(batch))

    def models(self, batch: Batch) -> LinearModels:
        return self.frame.models(self._parameters(batch), batch.fits)

    @np.errstate(invalid="ignore", divide="ignore")  # A set that leaves no weight gives NaN.
    def _parameters(self, batch: Batch) -> Floats:
        frame, fits, full, gaps = self.frame, batch.fits, self.full, self.frame.gaps
        ones, targets, counts = self._summaries
        own = batch.augmented.reshape(*batch.rows.shape, frame.width) != 0
        spreads = (full.scale / fits.scale) ** 2
        counts = counts - own.sum(axis=1, where=ones[batch.rows, None] > 0)
        spreads[frame.emptied(counts, fits)] = 0
        fills = ((fits.fill[:, gaps] - full.fill[gaps]) / full.scale[gaps])[:, None]
        shift = None if frame.intercept else ((full.center - fits.center) / full.scale)[:, None]
        # Products with sparse features come out by column.
        changes = np.asarray(spreads - 1, order="F" if len(self.factors) > 1 else "C")[:, None]
        lengths = np.linalg.norm(self.extra, axis=0)
        moved = abs(fills[:, 0]) @ lengths[1:]
        moved += 0 if shift is None else np.linalg.norm(shift[:, 0], axis=1) * lengths[0]
        # A column that keeps some zeros is not constant, so its stretch magnifies no mere noise.
        varies = counts[:, 1 : frame.marks.start] < counts[:, :1]
        stretches = np.where(varies, spreads / np.sqrt(_MOST_STRETCH), spreads)
        unsafe = np.maximum(moved**2, stretches.max(axis=1)) > _MOST_STRETCH
        projected = self._projection(batch.rows)

        def slopes_of(dual: Floats, pulls: Floats) -> Floats:
            """The fold's slopes on the shared features, given `pulls` under the shared steps."""
            extra = stack_times(dual, self.extra)
            slopes = pulls.copy() if shift is None else pulls + extra[..., :1] * shift
            slopes[..., gaps] += extra[..., 1:] * fills
            return slopes * spreads[:, None]

        def changed(dual: Floats) -> Floats:
            """What the fold's own steps add to the product with the whitened system."""
            pulls = self._pulls(dual)
            if shift is None and not len(gaps):
                return projected(self._values(np.multiply(pulls, changes, out=pulls)))
            slopes = slopes_of(dual, pulls)
            level = np.zeros(dual.shape[:2]) if shift is None else np.vecdot(slopes, shift)
            extra = stack_times(np.dstack([level, slopes[..., gaps] * fills]), self.extra.T)
            return projected(self._values(slopes - pulls) + extra)

        dual = projected(targets @ self.root[None])
        dual[unsafe] = np.nan
        # A slope's error is at most the dual's, and no feature is larger than its column.
        enough = _TOLERANCE**2 * np.vecdot(targets, targets) / self._size
        right = projected(-changed(dual))
        correction = conjugate_gradients(
            lambda step: (step + changed(step), step), projected, right, enough, _MOST_STEPS
        )
        # A correction that dwarfs the solution shows a fold whose own steps make it singular.
        sizes = np.linalg.norm(dual[..., ~self.null], axis=2)
        correction[np.linalg.norm(correction, axis=2) > np.sqrt(_MOST_STRETCH) * sizes] = np.nan
        dual += correction
        parameters = slopes_of(dual, self._pulls(dual)) / full.scale
        if frame.intercept:
            sums = (kept_rows(batch.rows, len(ones)) * ones) @ self.rows
            means = sums / sums[:, :1]
            level = np.matvec(parameters, frame.features(means, fits)[:, 1:])
            parameters = np.dstack([means[:, frame.n_inputs :] - level, parameters])
        parameters[np.isnan(dual).any(axis=(1, 2))] = np.nan
        return parameters

    @cached_property
    def _summaries(self) -> tuple[Floats, Floats, Ints]:
        """The roots of the weights, the (targets, rows) targets, and each column's nonzeros."""
        ones, targets = to_host(self.rows[:, :1]), to_host(self.rows[:, self.frame.n_inputs :])
        return ones[:, 0], targets.T, (self.rows != 0).sum(axis=0)

    @cached_property
    def _size(self) -> float:
        """The sum of squares of the shared features, about the pivot."""
        squares = (self.rows**2).sum(axis=0)[1 : self.frame.marks.start]
        return float(squares @ self.full.scale**-2) or 1.0

    def _pulls(self, dual: Floats) -> Floats:
        return reduce(stack_times, self.factors, dual)

    def _values(self, slopes: Floats) -> Floats:
        return reduce(stack_times, (factor.T for factor in self.factors[::-1]), slopes)

    def _projection(self, table: Ints) -> Operator:
        """Onto the dual vectors that are 0 at each set's rows; NaN if that is unsafe."""
        own = self.root[table]
        if self.null.any() and table.shape[1] > 1:
            # A set may hold a row and its copy. Their difference lies in the null space, and their
            # sum must be kept clear of its noise.
            loadings = own[..., self.null] / np.linalg.norm(self.root[:, self.null], axis=0)
            values, turn = np.linalg.eigh(loadings @ loadings.mT)
            own = turn.mT @ own
            own[..., self.null] *= values[..., None] > LEAST_LOADING**2
        own /= np.linalg.norm(own, axis=2, keepdims=True)
        inverse, margin = guarded_inverse(np.nan_to_num(own @ own.mT))
        inverse[margin < _LEAST_MARGIN] = np.nan
        solved = inverse @ own
        if table.shape[1] == 1:
            return lambda dual: dual - np.vecdot(dual, own)[..., None] * solved
        return lambda dual: dual - dual @ own.mT @ solved
