"""The objectives of several folds, written as changes to the objective on all rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leaveout._data.row_sets import RowSets, complement
from leaveout._engines.glm.hessian import Basis
from leaveout._engines.glm.newton import Fit, fit
from leaveout._engines.glm.problem import Problem
from leaveout._engines.glm.specs import Response
from leaveout._engines.linear.features import Features, Shifts
from leaveout._steps.design import typical
from leaveout._types import Floats, Ints, Mask


@dataclass(frozen=True, eq=False)
class Folds:
    """Each fold drops a set of rows, shifts its features, and rescales its penalty and classes.

    Attributes
    ----------
    share : (sets,)
        The factor on the whole penalty.
    rebalance : (sets, classes) or None
        The factors on the classes' weights.
    other_model : (sets,)
        The folds that are no such change, for one because they lose a class.
    """

    problem: Problem
    masks: Floats
    kind: Ints
    sets: RowSets
    shifts: Shifts
    share: Floats
    rebalance: Floats | None
    other_model: Mask

    @classmethod
    def of(cls, problem: Problem, frame: Features, response: Response, sets: RowSets) -> "Folds":
        loses_kind, totals = response.without(sets)
        shifts = frame.shifts(sets)
        other_model = shifts.unsure | loses_kind
        before = response.totals[1]
        kept = totals.sum(axis=1) / before.sum()
        rebalance = None
        if response.balanced:
            rebalance = np.divide(
                kept[:, None] * before, totals, out=np.ones_like(totals), where=totals > 0
            )
        share = kept if response.per_weight else np.ones(len(sets))
        return cls(problem, frame.masks, response.kind, sets, shifts, share, rebalance, other_model)

    def __getitem__(self, which: Ints) -> "Folds":
        return replace(
            self,
            sets=self.sets.select(which),
            shifts=self.shifts[which],
            share=self.share[which],
            rebalance=None if self.rebalance is None else self.rebalance[which],
            other_model=self.other_model[which],
        )

    @cached_property
    def penalty_factor(self) -> Floats:
        """The (sets, features) factors on the penalty."""
        return self.share[:, None] * self.shifts.stretch**2

    def gradient(self, coef: Floats) -> Floats:
        """Each fold's gradient at its own (sets, scores, features) coefficients."""
        problem, sets, width = self.problem, self.sets, coef.shape[2]
        flat, shifted = coef.reshape(-1, width), self.masks.shape[1] > 0
        offsets = self.shifts.offsets(coef).reshape(len(flat), -1)

        def part(rows: slice) -> Floats:
            features, masks = problem.features[rows], self.masks[rows]
            scores = flat @ features.T
            if shifted:
                scores += offsets @ masks.T
            slope = problem.slope(scores.reshape(*coef.shape[:2], -1), rows)
            if self.rebalance is not None:
                slope *= self.rebalance[:, None, self.kind[rows]]
            inside = (rows.start <= sets.rows) & (sets.rows < rows.stop)
            slope[sets.owners[inside], :, sets.rows[inside] - rows.start] = 0
            slope = slope.reshape(len(flat), -1)
            return np.hstack([slope @ features, slope @ masks]) if shifted else slope @ features

        total = problem.total(part, len(flat)).reshape(*coef.shape[:2], -1)
        gradient = total[:, :, :width] + (problem.penalty * self.penalty_factor)[:, None] * coef
        if shifted:
            self.shifts.add_transposed(total[:, :, width:], gradient)
        return gradient

    def refit(self, index: int, start: Floats | None) -> tuple[Floats, Fit]:
        """Solve one fold with Hessians of its own. The coefficients are in the frame's terms."""
        whole, stretch = self.problem, self.shifts.stretch[index]
        kept = complement(self.sets[index], len(whole.y))
        features = self.shifts.applied(index, whole.features[kept], self.masks[kept])
        origin = np.zeros(features.shape[1])
        if whole.free_intercept and start is None:
            origin[:-1] = typical(features[:, :-1])
            features -= origin
        weight = whole.weight[kept]
        if self.rebalance is not None:
            weight = weight * self.rebalance[index, self.kind[kept]]
        strength = whole.strength * self.share[index]
        problem = replace(
            whole, features=features, y=whole.y[kept], weight=weight, strength=strength
        )
        solved = fit(problem, Basis.of(problem), None if start is None else start * stretch)
        coef = solved.coef / stretch
        coef[:, -1] -= solved.coef @ origin
        return coef, solved
