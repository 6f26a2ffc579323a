"""Wide ridge with refitted steps.

A fold's own scale changes every entry of the kernel a little. Conjugate gradients solve each fold's
dual system, preconditioned by the exact solution under the steps of all rows.
"""

import numpy as np
from scipy import sparse

from leaveout._data.arrays import to_host
from leaveout._data.blocks import Block
from leaveout._engines.linalg.small_systems import guarded_inverse
from leaveout._engines.linear.frame import Frame, LinearModels
from leaveout._engines.ridge.base import Batch, Updater
from leaveout._types import Floats

_MOST_ITERATIONS = 200
_TOLERANCE = 1e-13


class WideUpdate(Updater):
    """Dual vectors are (sets, targets, rows), and are 0 at the rows that a set leaves out."""

    def __init__(
        self, frame: Frame, whole: Block, weight: Floats, inverse: Floats, alpha: float
    ) -> None:
        self._frame, self._alpha, self._weight = frame, alpha, weight
        rows = frame.weighted_rows(whole)
        rows = rows.tocsr() if sparse.issparse(rows) else rows
        self._inputs = rows[:, : frame.n_inputs]
        self._targets = to_host(rows[:, frame.n_inputs :]).T
        fitted = np.flatnonzero(weight)
        self._inverse = np.zeros((len(weight), len(weight)))
        self._inverse[np.ix_(fitted, fitted)] = inverse

    def models(self, batch: Batch) -> LinearModels:
        frame, fits, rows = self._frame, batch.fits, batch.rows
        assert fits is not None
        kept = np.tile(self._weight > 0, (len(rows), 1))
        np.put_along_axis(kept, rows, False, axis=1)
        ones = np.where(kept, np.sqrt(self._weight), 0.0)[:, None]
        if not (mass := _dots(ones, ones)).all():
            return LinearModels.unknown(frame, len(rows))
        fills = (fits.fill - frame.pivot)[:, None, frame.gaps]
        shift = None if frame.intercept else (frame.pivot - fits.center)[:, None]
        spreads = np.where(fits.lost, 0, fits.scale**-2.0)[:, None]
        crossing = self._inverse[rows]
        corner = np.take_along_axis(crossing, rows[:, None], axis=2)
        units = np.sqrt(corner.diagonal(axis1=1, axis2=2))[..., None]
        idle = np.eye(rows.shape[1]) * (units == 0)
        units = np.where(units == 0, 1, units)
        corner = guarded_inverse(corner / units / units.swapaxes(1, 2) + idle)[0]
        corner = corner / units / units.swapaxes(1, 2)

        def slopes_of(dual: Floats) -> Floats:
            sums = _times(dual, self._inputs)
            slopes = sums[..., 1 : frame.marks.start]
            slopes[..., frame.gaps] += fills * sums[..., frame.marks]
            return (slopes if shift is None else slopes + shift * sums[..., :1]) * spreads

        def values_of(slopes: Floats) -> Floats:
            level = np.zeros((*slopes.shape[:2], 1)) if shift is None else _dots(slopes, shift)
            lifted = np.concatenate([level, slopes, fills * slopes[..., frame.gaps]], axis=2)
            return _times(lifted, self._inputs.T)

        def projected(vector: Floats) -> Floats:
            vector = vector * kept[:, None]
            return vector - ones * (_dots(vector, ones) / mass) if frame.intercept else vector

        def preconditioned(residual: Floats) -> Floats:
            vector = _times(residual, self._inverse)
            return projected(
                vector - np.take_along_axis(vector, rows[:, None], 2) @ corner @ crossing
            )

        residual = projected(self._targets[None])
        direction = preconditioned(residual)
        energy = _dots(residual, direction)
        limit, slopes = _TOLERANCE**2 * energy, np.zeros((*energy.shape[:2], len(frame.pivot)))
        for _ in range(_MOST_ITERATIONS):
            if not (active := energy > limit).any():
                break
            moved = slopes_of(direction)
            pushed = projected(values_of(moved)) + self._alpha * direction
            step = _ratio(energy, _dots(direction, pushed), active)
            slopes += step * moved
            residual = projected(residual - step * pushed)
            following = preconditioned(residual)
            energy, previous = _dots(residual, following), energy
            direction = following + _ratio(energy, previous, active) * direction
        parameters = slopes
        if frame.intercept:
            level = _dots(self._targets - values_of(slopes), ones) / mass
            parameters = np.concatenate([level, slopes], axis=2)
        parameters[~(abs(energy) <= limit).all(axis=(1, 2))] = np.nan
        return frame.models(parameters, fits)


def _dots(a: Floats, b: Floats) -> Floats:
    return np.vecdot(a, b)[..., None]


def _times(stack: Floats, matrix: Floats) -> Floats:
    return (stack.reshape(-1, stack.shape[2]) @ matrix).reshape(*stack.shape[:2], -1)


def _ratio(top: Floats, bottom: Floats, where: np.ndarray) -> Floats:
    return np.divide(top, bottom, out=np.zeros_like(top), where=where & (bottom != 0))
