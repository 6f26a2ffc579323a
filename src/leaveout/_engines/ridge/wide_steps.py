"""Wide ridge with refitted steps.

A fold's own scale changes every entry of the kernel a little. Conjugate gradients solve each fold's
dual system, preconditioned by the exact solution under the steps of all rows.
"""

from functools import partial

import numpy as np
from scipy import sparse

from leaveout._data.arrays import to_host
from leaveout._data.blocks import Block
from leaveout._engines.linalg.conjugate import conjugate_gradients, inverse_without
from leaveout._engines.linear.frame import Frame, LinearModels
from leaveout._engines.ridge.base import Batch
from leaveout._engines.ridge.update import stack_times
from leaveout._types import Floats

_MOST_STEPS = 200
_TOLERANCE = 1e-13


class WideUpdate:
    """Dual vectors are (sets, targets, rows), and are 0 at the rows that a set leaves out.

    The residual's energy is brought down by a further factor of `strictness`.
    """

    def __init__(
        self,
        frame: Frame,
        whole: Block,
        weight: Floats,
        inverse: Floats,
        alpha: float,
        strictness: float,
    ) -> None:
        self._frame, self._alpha, self._weight = frame, alpha, weight
        self._share = _TOLERANCE**2 / strictness
        rows = frame.weighted_rows(whole)
        rows = rows.tocsr() if sparse.issparse(rows) else rows
        self._inputs = rows[:, : frame.n_inputs]
        self._targets = to_host(rows[:, frame.n_inputs :]).T
        self._inverse = np.zeros((len(weight), len(weight)))
        self._inverse[np.ix_(weight > 0, weight > 0)] = inverse

    def own_outputs(self, batch: Batch) -> Floats:
        frame, models = self._frame, self.models(batch)
        filled = (models.fill - frame.pivot)[:, None, frame.gaps] * models.slopes[..., frame.gaps]
        lifted = np.concatenate([models.at_pivot[..., None], models.slopes, filled], axis=2)
        rows = batch.augmented.reshape(*batch.rows.shape, frame.width)
        return rows[..., : frame.n_inputs] @ lifted.mT

    def models(self, batch: Batch) -> LinearModels:
        frame, fits, rows = self._frame, batch.fits, batch.rows
        kept = np.tile(self._weight > 0, (len(rows), 1))
        np.put_along_axis(kept, rows, False, axis=1)
        ones = np.where(kept, np.sqrt(self._weight), 0.0)[:, None]
        if not (mass := _dots(ones, ones)).all():
            return LinearModels.unknown(frame, len(rows))
        fills = (fits.fill - frame.pivot)[:, None, frame.gaps]
        shift = None if frame.intercept else (frame.pivot - fits.center)[:, None]
        spreads = np.where(fits.lost, 0, fits.scale**-2.0)[:, None]
        whole = partial(stack_times, matrix=self._inverse)
        inverse = inverse_without(whole, self._inverse[rows], rows)

        def slopes_of(dual: Floats) -> Floats:
            sums = stack_times(dual, self._inputs)
            slopes = sums[..., 1 : frame.marks.start]
            slopes[..., frame.gaps] += fills * sums[..., frame.marks]
            return (slopes if shift is None else slopes + shift * sums[..., :1]) * spreads

        def values_of(slopes: Floats) -> Floats:
            at_pivot = np.zeros((*slopes.shape[:2], 1)) if shift is None else _dots(slopes, shift)
            lifted = np.concatenate([at_pivot, slopes, fills * slopes[..., frame.gaps]], axis=2)
            return stack_times(lifted, self._inputs.T)

        def projected(vector: Floats) -> Floats:
            vector = vector * kept[:, None]
            return vector - ones * (_dots(vector, ones) / mass) if frame.intercept else vector

        def times(dual: Floats) -> tuple[Floats, Floats]:
            slopes = slopes_of(dual)
            return projected(values_of(slopes)) + self._alpha * dual, slopes

        def precondition(residual: Floats) -> Floats:
            return projected(inverse(projected(residual)))

        right = projected(self._targets[None])
        enough = self._share * np.vecdot(right, precondition(right))
        parameters = slopes = conjugate_gradients(times, precondition, right, enough, _MOST_STEPS)
        if frame.intercept:
            at_pivot = _dots(self._targets - values_of(slopes), ones) / mass
            parameters = np.concatenate([at_pivot, slopes], axis=2)
        parameters[np.isnan(slopes).any(axis=(1, 2))] = np.nan
        return frame.models(parameters, fits)


def _dots(a: Floats, b: Floats) -> Floats:
    return np.vecdot(a, b)[..., None]
