"""Ridge without a set of many rows, by a factorisation of its own.

Updating the shared one takes several times as many products once the set has more rows than about a
third of the columns.
"""

import numpy as np

from leaveout._engines.linalg.cholesky import scaled_inverse_factor
from leaveout._engines.linear.frame import Frame
from leaveout._engines.ridge.base import Batch
from leaveout._steps.columns import Affine
from leaveout._types import Floats

# Narrower sets are quicker side by side.
_LEAST_WIDTH = 64


def normal_equations(frame: Frame, gram: Floats, fit: Affine) -> tuple[Floats, Floats]:
    """The unpenalised system under the steps `fit`, and its (parameters, targets) right sides."""
    products = frame.features(gram, fit)
    return frame.features(products[: frame.n_inputs].T, fit), products[frame.n_inputs :].T


def penalise(system: Floats, frame: Frame, fit: Affine, alpha: float) -> None:
    slopes = np.arange(int(frame.intercept), len(system))
    system[slopes, slopes] += alpha * fit.scale**2


def own_parameters(
    frame: Frame, gram: Floats, batch: Batch, alpha: float, most_condition: float
) -> Floats | None:
    """(sets, targets, parameters), or None if the sets are small or any would lose digits."""
    size, width = batch.rows.shape[1], frame.width
    if width < _LEAST_WIDTH or 3 * size < width or batch.fits.lost.any():
        return None
    rows = (
        batch.augmented if batch.weight is None else batch.augmented * batch.weight[:, None] ** 0.5
    )
    found = []
    for index, own in enumerate(rows.reshape(-1, size, width)):
        rest, fit = gram - (own.T @ own)[:, : frame.n_inputs], batch.fits[index]
        # The subtraction's rounding is in proportion to the sums before it.
        used = gram.diagonal() > 0
        share_left = (rest.diagonal()[used] / gram.diagonal()[used]).min()
        system, right = normal_equations(frame, rest, fit)
        penalise(system, frame, fit, alpha)
        if not (factor := scaled_inverse_factor(system, most_condition * share_left)):
            return None
        found.append(right.T @ factor[0] @ factor[0].T)
    return np.array(found)
