"""One penalty's scores without a row, a group or a pair: by steps, or converged if it matters."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from leaveout._data.blocks import Block
from leaveout._data.row_sets import RowSets
from leaveout._engines.glm.first_step import FirstStep
from leaveout._engines.glm.folds import GlmFolds
from leaveout._engines.glm.limits import Limits
from leaveout._engines.glm.newton import NewtonFit
from leaveout._engines.glm.specs import Response
from leaveout._engines.linear.features import Features, Shifts
from leaveout._engines.linear.path import PathFit
from leaveout._engines.refinement import worst_rows
from leaveout._types import Floats, Ints

# A pair is solved if its step's error may be this share of the held-out deviance of the other rows.
_LARGEST_DOUBT = 0.02
_MOST_SOLVED_PER_REMOVED = 2
_LEAST_SOLVED = 32
# If the steps of that many most doubtful pairs miss by less than this share, the others stand.
_HARMLESS_MISS = _LARGEST_DOUBT / 3
# Sets with one step may use this share of the tolerance. The rest is for those with two.
_UNSTEPPED_SHARE = 0.7
# Fewer folds than this are all solved to convergence.
LEAST_STEPPED_FOLDS = 50


class GlmFit(PathFit):
    def __init__(self, full: NewtonFit, features: Features, response: Response) -> None:
        self.full, self.features, self.response = full, features, response
        self.fitted, self.doubts = full.coef @ features.values.T, set(full.doubts)
        whitened = full.inverse.basis.whitened * full.inverse.basis.features.size
        self.floats = full.inverse.root.size + 16 * full.curvature.size + whitened

    @cached_property
    def first(self) -> FirstStep:
        rows = RowSets.singles(np.arange(len(self.response.y)))
        return FirstStep(self.full, self.features, self.response, rows)

    def converged(self, shifts: Shifts) -> Floats:
        if not len(shifts.sets.rows):
            return np.repeat(self.full.coef[None], len(shifts.sets), axis=0)
        folds = GlmFolds(self.full, self.features.masks, self.response, shifts)
        return folds.converged(self.first.leverage, self.first.deviation, self.doubts)

    @np.errstate(over="ignore", invalid="ignore")
    def _losses(self, scores: Floats) -> tuple[Floats, Floats]:
        """Each row's weighted loss, or 0 if that is not finite, and the size of its slope."""
        family, y, weight = self.response.family, self.response.y, self.response.given_weight
        losses, slope = weight * family.loss(scores, y), family.slope(scores, y)
        return np.where(np.isfinite(losses), losses, 0), np.linalg.norm(slope, axis=0)

    @cached_property
    def estimates(self) -> tuple[Floats, Floats, Floats]:
        return *self._refined(self.first), self.first.mean_leverage

    def fold_estimates(self, folds: RowSets) -> tuple[Floats, Floats, None] | None:
        if len(folds) < LEAST_STEPPED_FOLDS or not folds.sizes.all():
            return None
        return *self._refined(FirstStep(self.full, self.features, self.response, folds)), None

    def _refined(self, first: FirstStep) -> tuple[Floats, Floats]:
        """Whatever loss is asked for, the radii put the held-out deviance within the tolerance."""
        limits, weight, owner = Limits(first, self.first), self.response.given_weight, first.owner
        scores, radius, bend = limits.scores, limits.radius, limits.bend

        @np.errstate(over="ignore", invalid="ignore")
        def slack_and_deviance() -> tuple[Floats, float]:
            losses, slope = self._losses(scores)
            slack = np.bincount(owner, weight * slope) * np.expm1(bend * radius) / bend
            slack = np.where(radius > 0, np.where(np.isnan(slack), np.inf, slack), 0)
            return slack, losses.sum(where=slack[owner] < np.inf)

        def doubtful(share: float = _UNSTEPPED_SHARE) -> Ints:
            slack, deviance = slack_and_deviance()
            return worst_rows(slack, share * deviance)

        limits.narrow(doubtful)
        while len(which := doubtful(1)):
            self.settle(scores, radius, which, first.sets)
        return scores, radius[owner]

    @cached_property
    def _alone(self) -> tuple[Floats, Floats, Floats]:
        """`_losses` of the leave-one-out scores, and how far those are from the fitted ones."""
        alone = self.estimates[0]
        return *self._losses(alone), np.linalg.norm(alone - self.fitted, axis=0)

    def pairs(self, removed: Ints) -> Callable[[Block], Floats]:
        """One Newton step, and convergence for the few pairs that hold a boundary in place.

        The step starts from the best leave-one-out scores, which keeps their error out of the
        difference.
        """
        first, alone, others = self.first, self.estimates[0], self.full.influence(removed)
        gradient, offsets = first.drift_gradient(first.folds(removed))
        rest = self.full.inverse.whiten(gradient)
        # To first order, a large change of the steps is better left out than extrapolated.
        wild = ~(first.drift[removed] < 1)
        rest[wild], offsets[wild] = 0, 0
        losses, slope, own = self._alone
        # A row that moves further than one step says also moves the others further.
        stepped = np.linalg.norm(first.scores[removed] - self.fitted.T[removed], axis=1)
        further = np.fmax(own[removed] / (stepped + 1e-3), 1)[:, None]
        totals = losses.sum() - losses[removed, None]
        most = max(_MOST_SOLVED_PER_REMOVED * len(removed), _LEAST_SOLVED)

        @np.errstate(over="ignore", invalid="ignore", divide="ignore")
        def without_both(block: Block) -> Floats:
            rows, masks = block.positions, self.features.masks[block.rows]
            shifted = offsets @ masks.T if offsets.size else 0.0
            moves = self.full.influence(block.rows).moves_without(others, rest, shifted)
            scores = alone[:, rows] + moves
            sizes = np.sqrt(np.einsum("ski,ski->si", moves, moves)) * further
            # Two rows that both move far have left the region that the Hessian describes.
            sizes += np.minimum(own[rows], own[removed, None]) / 2
            shares = self.response.given_weight[rows] / totals
            slot, at = np.nonzero((sizes * shares > _LARGEST_DOUBT) & (rows != removed[:, None]))
            size = sizes[slot, at]
            doubt = np.minimum(slope[rows[at]] * (np.expm1(size) - size), size) * shares[slot, at]
            worst = np.argsort(-doubt)[: min(np.count_nonzero(doubt > _LARGEST_DOUBT), most)]
            for some in filter(len, np.split(worst, [_LEAST_SOLVED])):
                j, i = slot[some], at[some]
                shifts = self.features.shifts(RowSets.uniform(np.c_[rows[i], removed[j]]))
                solved = self.features.own_scores(self.converged(shifts), shifts)[::2]
                missed = np.linalg.norm(solved - scores[j, :, i], axis=1) * shares[j, i]
                scores[j, :, i] = np.where(np.isnan(solved), scores[j, :, i], solved)
                if (missed * np.fmax(slope[rows[i]], 1) < _HARMLESS_MISS).all():
                    break
            return scores

        return without_both
