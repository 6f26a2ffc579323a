"""Tall ridge without each of many sets whose leverage is too near 1 to subtract.

Conjugate gradients solve all sets side by side, in coordinates that whiten the system of all rows.
Each product is summed over just the rows that stay, so nothing cancels.
"""

import numpy as np
from numpy.linalg import norm

from leaveout._data.blocks import batch_size, slices
from leaveout._data.row_sets import RowSets
from leaveout._engines.linalg.conjugate import conjugate_gradients
from leaveout._engines.linalg.small_systems import stack_times
from leaveout._engines.linear.frame import Frame
from leaveout._engines.ridge.solve import cut_margin, factor, shortest, unseen_directions
from leaveout._steps.columns import Affine, Steps
from leaveout._types import EPS, Floats, Mask

_MOST_STEPS, _MOST_ROUNDS = 60, 4
_TOLERANCE = 1e-10
# A random vector seldom has less than this share of its usual part in any one direction.
_UNLUCKY = 1e-2


class Unsubtracted:
    """For the weighted augmented `rows` that some set removes, and a `core` root of all others."""

    def __init__(
        self, frame: Frame, steps: Steps, core: Floats, rows: Floats, alpha: float, cut: float
    ) -> None:
        self.frame, self.full, self.alpha = frame, steps.full, alpha
        self.core, self.rows = core, np.vstack([rows, core])
        self.factor = factor(frame, self.rows, steps.full, alpha)
        features, whiten = frame.features(self.rows, steps.full), self.factor.whiten
        system = features.T @ features
        self.squares = system.diagonal()[int(frame.intercept) :]
        self.cut_margin = cut_margin(frame, system, whiten, steps.full.scale, cut)
        self.unseen = unseen_directions(frame, system[0], whiten, steps.full.scale)
        if not steps.refitted:
            self.unseen = self.unseen[:, :0]

    def parameters(self, sets: RowSets, fits: Affine) -> Floats:
        """(sets, targets, parameters) under each set's steps; NaN where this cannot tell."""
        n_targets, (width, rank) = len(self.frame.y_pivot), self.factor.whiten.shape
        found = np.full((len(sets), n_targets, width), np.nan)
        size = batch_size(len(self.rows) * max(n_targets, self.unseen.shape[1]), least=64)
        for part in slices(len(sets), size) if rank and self.cut_margin < _UNLUCKY else []:
            own = sets.select(np.arange(part.start, part.stop))
            kept = np.ones((len(own), 1, len(self.rows)), bool)
            kept[own.owners, 0, own.rows] = False
            found[part] = self._solved(kept, fits[part, None])
        return found

    @np.errstate(all="ignore")
    def _solved(self, kept: Mask, fits: Affine) -> Floats:
        frame, whiten, unseen = self.frame, self.factor.whiten, self.unseen
        inputs, first = self.rows[:, : frame.n_inputs], int(frame.intercept)
        # A column that the set empties has a slope of 0, whatever its penalty. One as large as what
        # the set took away keeps the system well conditioned.
        emptied = frame.emptied(stack_times(kept * 1.0, (inputs != 0) * 1.0), fits)
        scale = np.where(emptied, self.full.scale, fits.scale)
        penalty = np.pad(
            self.alpha * scale**2 + emptied * self.squares, [(0, 0), (0, 0), (first, 0)]
        )
        shares = shortest(frame, unseen, scale)

        def parameters_of(solution: Floats) -> Floats:
            parameters = stack_times(solution, whiten.T)
            return parameters - parameters @ shares.mT @ unseen.T

        def gradient(solution: Floats, targets: Floats | float = 0.0) -> Floats:
            parameters = parameters_of(solution)
            errors = (stack_times(frame.lift(parameters, fits), inputs.T) - targets) * kept
            total = frame.features(stack_times(errors, inputs), fits) + penalty * parameters
            return stack_times(total - total @ unseen @ shares, whiten)

        def solved(right: Floats, error: Floats) -> Floats:
            return conjugate_gradients(
                lambda step: (gradient(step), step), np.asarray, right, error**2, _MOST_STEPS
            )

        # The solution for a random vector shows the weakest direction, and how weak it is.
        random = np.random.default_rng(0).normal(size=whiten.shape[1])
        weakest = solved(np.tile(random, (len(kept), 1, 1)), np.array(_UNLUCKY**2))
        growth, targets = norm(weakest, axis=2), self.rows[:, frame.n_inputs :].T
        solution = np.tile(self.factor.solution.T, (len(kept), 1, 1))
        solution[np.isnan(growth[:, 0])] = np.nan
        for _ in range(_MOST_ROUNDS):
            allowed = _TOLERANCE * norm(solution, axis=2)
            step = solved(-gradient(solution, targets), _UNLUCKY * allowed / growth)
            solution += step
            if not (open_ := norm(step, axis=2) > allowed).any():
                break
        # No residual shows the rounding in the core itself.
        sizes = norm(self.core, axis=0)
        reach = norm(frame.lift(parameters_of(weakest), fits) * sizes[: frame.n_inputs], axis=2)
        safe = ~open_ & (EPS * reach * sizes[frame.n_inputs :] <= allowed)
        stretch = scale / self.full.scale
        safe &= self.cut_margin * growth * (stretch.max(2) / stretch.min(2)) ** 2 < _UNLUCKY
        return np.where(safe.all(axis=1)[:, None, None], parameters_of(solution), np.nan)
