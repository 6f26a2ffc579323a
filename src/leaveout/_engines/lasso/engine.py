"""The engine for the lasso and the elastic net."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from leaveout._data.blocks import Block, batch_size
from leaveout._data.row_sets import RowSets
from leaveout._engines.batches import in_batches
from leaveout._engines.lasso.folds import LassoFolds, Objective
from leaveout._engines.lasso.gram import LassoGram
from leaveout._engines.lasso.solution import Solution, Tableau
from leaveout._engines.linear.features import Features, Shifts
from leaveout._engines.linear.influence import Influence
from leaveout._engines.linear.path import PathEngine, PathFit
from leaveout._types import Array, Floats, Ints

_SPARE_FEATURES = 48
_SETS_AT_ONCE = 64
# With more of the rows' freedom used up than this, a fixed active set says little about two rows.
_MOST_MEAN_LEVERAGE = 0.5
_WORST_CONDITION = 1e11
_MESSAGES = {
    "not_converged": (
        "The lasso was not solved to full precision on all rows or in some fold, because some "
        "features are almost exactly collinear, so some predictions may be wrong. Drop such "
        "features or raise alpha."
    )
}


@dataclass(frozen=True)
class LassoSpec:
    """Minimises the weighted mean of half the squared error + value × the elastic-net penalty."""

    l1_ratio: float = 1.0
    intercept: bool = True
    positive: bool = False


class LassoFit(PathFit):
    """A solution for each target's objective, each found from the one in `start` if given."""

    def __init__(
        self, features: Features, objectives: list[Objective], start: "LassoFit | None"
    ) -> None:
        self.features, self.gram, self.doubts = features, objectives[0].gram, set()
        self.solutions: list[Solution] = []
        for target, objective in enumerate(objectives):
            folds = LassoFolds(objective, features.shifts(RowSets.nothing()))
            empty = Solution(folds, np.zeros(self.gram.n_features))
            coef = self._solve(folds, start.solutions[target] if start else empty)
            self.solutions.append(Solution(folds, coef[0, : self.gram.n_features]))
            if self.solutions[-1].inverse_root[1] > _WORST_CONDITION:
                self.doubts.add("not_converged")
        self.fitted = features.design.whole.y.T - [one.residuals() for one in self.solutions]
        self.floats = 4 * self.fitted.size + sum(one.n_active**2 for one in self.solutions)

    def _solve(self, folds: LassoFolds, start: Solution) -> Floats:
        """The folds' coefficients with their intercepts, or NaN for folds to refit afresh."""
        coef, solved = folds.solve(start.coef, start.working(_SPARE_FEATURES))
        if not (solved | folds.unsure).all():
            self.doubts.add("not_converged")
        coef = np.column_stack([coef, folds.intercepts(coef)])[:, : self.features.width]
        return np.where(folds.unsure[:, None], np.nan, coef)

    def converged(self, shifts: Shifts) -> Floats:
        coef = np.empty((len(shifts.sets), len(self.solutions), self.features.width))
        width = self.gram.columns.shape[1]

        def solve(which: Ints, part: slice) -> None:
            for target, one in enumerate(self.solutions):
                folds = LassoFolds(one.objective, shifts[which[part]])
                coef[which[part], target] = self._solve(folds, one)

        for which, slots in shifts.sets.by_size():
            floats = width * max(slots.shape[1], min(width, _SETS_AT_ONCE))
            at_once = batch_size(floats, least=_SETS_AT_ONCE // 4) if slots.shape[1] < 8 else 1
            in_batches("Refining", partial(solve, which), len(which), at_once, self.gram.threads)
        return coef

    @cached_property
    def estimates(self) -> tuple[Floats, Floats, Floats]:
        tableaus = [Tableau(one, self.features.refitted) for one in self.solutions]
        errors, radii, leverages = found = np.empty((3, *self.fitted.shape))

        def estimate(rows: slice) -> None:
            shifts = self.features.singles(rows)
            for target, tableau in enumerate(tableaus):
                found[:, target, rows] = tableau.one_out(LassoFolds(tableau.objective, shifts))

        at_once = batch_size(self.features.width, least=4 * _SETS_AT_ONCE)
        in_batches("Stepping", estimate, errors.shape[1], at_once, self.gram.threads)
        scores, radius = self.features.design.whole.y.T - errors, radii.max(axis=0)
        self.settle(scores, radius, np.flatnonzero(~np.isfinite(radius)))
        return scores, radius, leverages.mean(axis=0)

    def pairs(self, removed: Ints) -> Callable[[Block], Floats] | None:
        (alone, _, leverage), weight = self.estimates, self.gram.weight
        if leverage.mean() > _MOST_MEAN_LEVERAGE:
            return None
        errors = np.nan_to_num(self.features.design.whole.y.T - alone)

        def influence(rows: Array, target: int) -> Influence:
            whitened, own = self.solutions[target].whitened(rows)[:, None], weight[rows, None]
            # The slope that makes one step land on the held-out error, active set changes and all.
            kept = np.maximum(1 - own * np.vecdot(whitened, whitened), 0)
            return Influence(whitened, -own * kept * errors[target, rows, None], own[:, None])

        def without_both(block: Block) -> Floats:
            moves = []
            for target, one in enumerate(self.solutions):
                force = np.r_[one.penalty_force(one.working(0)) @ one.inverse_root[0], 0]
                rest = -weight[removed, None] / self.gram.total_weight * force
                others = influence(removed, target)
                moves.append(influence(block.rows, target).moves_without(others, rest))
            return alone[:, block.rows] + np.concatenate(moves, axis=1)

        return without_both


class LassoEngine(PathEngine):
    spec: LassoSpec
    messages = _MESSAGES

    @cached_property
    def features(self) -> Features:
        constant = 1.0 if self.spec.intercept else None
        return Features(self.design, self.spec.intercept, constant, len(self.values) > 1)

    def new_fit(self, value: float, start: LassoFit | None) -> LassoFit:
        gram, ratio = start.gram if start else LassoGram(self.features), self.spec.l1_ratio
        bound, ridge = value * gram.total_weight * np.array([ratio, 1 - ratio])
        objectives = [Objective(gram, at, bound, ridge, self.spec.positive) for at in gram.targets]
        return LassoFit(self.features, objectives, start)

    def link(self, scores: Floats, margin: Floats | float = 0.0) -> Floats:
        return np.ascontiguousarray((scores + margin).mT)

    def pass_cost(self, n_sets: int, size: int) -> float:
        steps = len(self.values) * self.design.n_rows * 1e-10 * self.design.n_columns**2
        folds = super().pass_cost(n_sets, size)
        return min(steps, folds) if size == 1 else folds

    def set_cost(self, size: int) -> float:
        width = self.design.n_columns
        working = min(width, self.design.n_rows + _SPARE_FEATURES)
        each = 2e-6 + working**2 * (1e-8 + 5e-11 * (working + size)) + 2e-10 * working * width
        return each * self.design.head.y.shape[1]
