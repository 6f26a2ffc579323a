"""The objectives of several folds of one size, and their exact solutions."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leaveout._data.blocks import batch_size, slices
from leaveout._data.row_sets import complement
from leaveout._engines.lasso.gram import LassoGram, products, slack
from leaveout._engines.linear.features import Shifts, centre
from leaveout._types import Floats, Ints, Mask

# Subtracting a fold's rows from a column's sum of squares must leave this share of it.
_LEAST_SHARE_LEFT = 1e-5
_SPARE_COLUMNS = 32
_MOST_WORKING = 10_000


@dataclass(frozen=True, eq=False)
class Objective:
    """½ Σ weight × error² + bound × Σ |coef| + ½ ridge × Σ coef², on all rows, for one target."""

    gram: LassoGram
    target: int
    bound: float
    ridge: float
    positive: bool

    @cached_property
    def slack(self) -> Floats:
        """The rounding error of each feature's correlation with the residuals."""
        squares = self.gram.squares
        return slack(squares[: self.gram.n_features], squares[self.target], self.bound)


class LassoFolds:
    """An objective without each of some sets of one size; `coef` is (sets, features).

    A fold's penalty is proportional to the share of the weight that it keeps.

    Attributes
    ----------
    removed : (sets, size, columns)
        The rows that are left out.
    mean_factor : (sets,)
        One over the weight that is left, or 0 with no intercept.
    """

    def __init__(self, objective: Objective, shifts: Shifts) -> None:
        self.objective, self.gram, self.shifts = objective, objective.gram, shifts
        self.rows = shifts.sets.rows.reshape(len(shifts.sets), shifts.sets.sizes[0])
        self.weight, self.removed = self.gram.weight[self.rows], self.gram.columns[self.rows]
        self.unsure = shifts.unsure | ~(shifts.share > _LEAST_SHARE_LEFT)
        kept = np.maximum(shifts.share, _LEAST_SHARE_LEFT) * self.gram.total_weight
        self.mean_factor = self.gram.intercept / kept
        self._stretch = shifts.stretch[:, : self.gram.n_features]

    def __getitem__(self, which: Ints) -> "LassoFolds":
        every = len(which) == len(self.rows)
        return self if every else LassoFolds(self.objective, self.shifts[which])

    @cached_property
    def bounds(self) -> Floats:
        return self.objective.bound * self.shifts.share[:, None] * self._stretch

    @cached_property
    def ridges(self) -> Floats:
        return self.objective.ridge * self.shifts.share[:, None] * self._stretch**2

    def offsets(self, coef: Floats) -> Floats:
        """The (sets, masks) coefficients that the folds' fills and centres give the masks."""
        return self.shifts.offsets(coef[:, None])[:, 0]

    def residuals(self, coef: Floats) -> tuple[Floats, Floats]:
        """The (sets, size) errors at the rows left out, and the change of each fold's intercept."""
        errors = self.removed[..., self.objective.target]
        errors = errors - np.matvec(self.removed[..., : coef.shape[1]], coef)
        errors -= np.matvec(self.removed[..., self.gram.masks], self.offsets(coef))
        shift = -(self.weight * errors).sum(axis=1) * self.mean_factor
        return errors - shift[:, None], shift

    def intercepts(self, coef: Floats) -> Floats:
        means = self.gram.means
        explained = coef @ means[: coef.shape[1]] + self.offsets(coef) @ means[self.gram.masks]
        return means[self.objective.target] - explained + self.residuals(coef)[1]

    def correlations(self, coef: Floats) -> Floats:
        """Each feature's weighted product with each fold's residuals."""
        gram = self.gram
        combination = np.column_stack([-coef, -self.offsets(coef), np.ones(len(coef))])
        used = np.flatnonzero(combination.any(axis=0))
        total = gram.times(combination[:, used], np.r_[used[:-1], self.objective.target])
        total -= np.einsum("si,sic->sc", self.weight * self.residuals(coef)[0], self.removed)
        self.shifts.add_transposed(total[:, None, gram.masks], total[:, None, : gram.n_features])
        return total[:, : gram.n_features]

    def excess(self, coef: Floats, working: Ints) -> Floats:
        """How far the correlations of the features other than `working` pass their bounds."""
        found, objective = self.correlations(coef), self.objective
        excess = (found if objective.positive else np.abs(found)) - self.bounds - objective.slack
        excess[:, working] = 0
        return excess

    def solve(self, start: Floats, working: Ints) -> tuple[Floats, Mask]:
        """The solutions, and whether each was found. `working` must hold the support of `start`.

        Each fold is solved on the working features, which grow until no other wants to enter.
        """
        coef = np.array(np.broadcast_to(start, (len(self.rows), self.gram.n_features)))
        solved, pending = np.zeros(len(coef), bool), np.flatnonzero(~self.unsure)
        while len(pending):
            for part in slices(len(pending), batch_size(len(working) ** 2, least=1)):
                which = pending[part]
                cells = np.ix_(which, working)
                coef[cells], solved[which] = self[which]._solve_on(working, coef[cells])
            if len(working) == self.gram.n_features:
                break
            excess = self[pending].excess(coef[pending], working)
            pending, wanted = pending[(excess > 0).any(axis=1)], excess.max(axis=0)
            most = min(np.count_nonzero(wanted > 0), len(working) + _SPARE_COLUMNS)
            working = np.r_[working, np.argsort(-wanted)[:most]]
            if len(working) > _MOST_WORKING:
                raise ValueError(
                    f"More than {_MOST_WORKING:,} features would enter the model, past the limit "
                    'of the fast method. Raise alpha or l1_ratio, or pass method="refit".'
                )
        return coef, solved

    def _solve_on(self, working: Ints, start: Floats) -> tuple[Floats, Mask]:
        from leaveout._engines.lasso.active_set import solve_paths

        objective, width, sums = self.objective, len(working), self._products(working)
        grams, targets = sums[:, :width, :width].copy(), sums[:, -1, :width].copy()
        diagonal, coef = np.einsum("skk->sk", grams), start[:, None].copy()
        slacks = slack(diagonal, sums[:, -1:, -1], objective.bound)
        diagonal += self.ridges[:, working]
        path = self.bounds[:, None].take(working, axis=2), np.zeros((len(coef), 1))
        return coef[:, 0], solve_paths(grams, targets, slacks, *path, coef, objective.positive)

    def _products(self, working: Ints) -> Floats:
        """Each fold's centred products of its own working features, their masks and the target."""
        gram, shifts, width = self.gram, self.shifts, len(working)
        _, filled, gaps = np.intersect1d(working, shifts.gaps, True, True)
        which = np.r_[
            working, gram.masks[gaps], gram.masks[len(shifts.gaps) :], self.objective.target
        ]
        removed = self.removed[:, :, which]
        mean_term = self.weight[:, None] @ removed * np.sqrt(self.mean_factor)[:, None, None]
        removed = np.concatenate([removed * np.sqrt(self.weight)[:, :, None], mean_term], axis=1)
        whole = gram.among(which)
        sums = np.ascontiguousarray(-removed.mT) @ removed
        sums += whole
        cancelled = np.einsum("skk->sk", sums) < _LEAST_SHARE_LEFT * whole.diagonal()
        for index in np.flatnonzero(cancelled.any(axis=1)).tolist():
            self._recompute(sums[index], index, which, cancelled[index])
        for side in (sums, sums.mT) if len(gram.masks) else ():
            side[:, filled] += shifts.fill[:, gaps, None] * side[:, width : width + len(gaps)]
            if shifts.centring.size:
                side[:, :width] += shifts.centring[:, 0, working, None] * side[:, -2:-1]
        return sums

    def _recompute(self, sums: Floats, index: int, which: Ints, cancelled: Mask) -> None:
        """Sum over the fold's own rows, for columns that lie almost wholly in the rows left out."""
        gram = self.gram
        kept = complement(self.rows[index], len(gram.weight))
        weight, suspect = gram.weight[kept], gram.columns[np.ix_(kept, which[cancelled])]
        if np.ptp(suspect, axis=0).max() == 0 and (gram.intercept or not suspect.any()):
            sums[cancelled], sums[:, cancelled] = 0, 0
            return
        columns = gram.columns[np.ix_(kept, which)]
        if gram.intercept:
            centre(columns, weight)
        sums[:] = products(columns, weight)
