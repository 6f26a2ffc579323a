"""The squared hinge on few columns: Newton's method for many folds at once, in the primal."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leaveout._data.blocks import slices
from leaveout._data.memory import at_once
from leaveout._data.row_sets import RowSets
from leaveout._engines.linear.features import Features, Shifts
from leaveout._engines.svm.engine import SvmEngine
from leaveout._types import Floats, Ints, Mask

_MOST_STEPS, _MOST_HALVINGS = 200, 40
# A step that gains less than this share of the objective is the last.
_LAST_GAIN = 1e-16
_DAMPING = 1 + 1e-14


@dataclass(frozen=True, eq=False)
class _Start:
    """Coefficients, the rows within their margin, and those rows' Gram matrix for each side."""

    coef: Floats
    within: Mask
    grams: Floats


class PrimalSvmEngine(SvmEngine):
    @cached_property
    def _features(self) -> Features:
        return Features(self.design, False, self.spec.constant, False)

    @cached_property
    def _rows(self) -> Floats:
        return np.hstack([self._features.values, self._features.masks])

    @cached_property
    def _starts(self) -> dict[float, list[_Start]]:
        return {}

    def prepare(self, C: float) -> bool:
        if C not in self._starts:
            self._starts[C] = self._fitted(C)
        return bool(self._starts[C])

    def _fitted(self, C: float) -> list[_Start]:
        """Each machine's optimum on all rows, or nothing if one is not reached."""
        table, starts = np.empty((1, 0), np.intp), []
        shifts = self._features.shifts(RowSets.nothing())
        for machine, weights in zip(self.machines, self.side_weights(table)[0], strict=True):
            start = self._start(machine.target, np.zeros(self._features.width))
            if not np.isnan(weights).any():
                coef = self._solve(machine.target, start, C * weights, table, shifts)[0]
                if np.isnan(coef).any():
                    return []
                start = self._start(machine.target, coef)
            starts.append(start)
        return starts

    def _start(self, target: Floats, coef: Floats) -> _Start:
        within = target * (self._features.values @ coef) < 1
        sides = [within & (target == sign) for sign in (-1, 1)]
        grams = [self._rows[side].T * self.weight[side] @ self._rows[side] for side in sides]
        return _Start(coef, within, np.array(grams))

    def decisions(self, C: float, table: Ints, weights: Floats, X: Floats | None) -> Floats:
        features, (rows, width) = self._features, self._rows.shape
        shifts = features.shifts(RowSets.uniform(table))
        coef = np.full((len(table), len(self.machines), features.width), np.nan)
        for index, (machine, start) in enumerate(zip(self.machines, self._starts[C], strict=True)):
            sure = np.flatnonzero(~shifts.unsure & ~np.isnan(weights[index]).any(axis=1))
            for part in slices(len(sure), at_once(32 * (rows + width**2))):
                own = sure[part]
                costs = C * weights[index, own]
                coef[own, index] = self._solve(
                    machine.target, start, costs, table[own], shifts[own]
                )
        if X is not None:
            return features.models(coef, shifts).predict(X).transpose(2, 0, 1)
        return features.own_scores(coef, shifts).T.reshape(-1, *table.shape)

    def _solve(
        self, target: Floats, start: _Start, costs: Floats, table: Ints, shifts: Shifts
    ) -> Floats:
        """The (sets, features) optima at the (sets, 2) `costs` of the sides; NaN if not reached."""
        rows, count, width = self._rows, len(table), self._features.width
        # Each fold's coefficients, as those of the values and the masks.
        lift = np.zeros((count, rows.shape[1], width))
        eye = np.broadcast_to(np.eye(width), (count, width, width))
        lift[:, :width], lift[:, width:] = eye, shifts.offsets(eye).mT
        cost = costs @ (np.array([target < 0, target > 0]) * self.weight)
        counted, gram = cost * start.within, np.tensordot(costs, start.grams, 1)
        np.put_along_axis(cost, table, 0.0, axis=1)
        signed, penalty = rows * target[:, None], shifts.stretch**2 / 2
        coef, todo = np.tile(start.coef, (count, 1)), np.arange(count)
        found = np.full_like(coef, np.nan)

        def objective(coef: Floats) -> tuple[Floats, Floats]:
            slack = np.maximum(1 - np.matvec(lift, coef) @ signed.T, 0)
            pull = cost * slack
            return np.vecdot(pull, slack) + np.vecdot(penalty * coef, coef), pull

        value, pull = objective(coef)
        for _ in range(_MOST_STEPS):
            now = cost * (pull > 0)
            gram += _grams(rows, now - counted)
            hessian = lift.mT @ gram @ lift
            diagonal = np.einsum("sii->si", hessian)
            diagonal[:] = _DAMPING * diagonal + penalty
            descent = np.vecmat(pull @ signed, lift) - penalty * coef
            step = np.linalg.solve(hessian, descent[..., None])[..., 0]
            done = abs(np.vecdot(step, descent)) <= _LAST_GAIN * value
            found[todo[done]] = (coef + step)[done]
            if done.all():
                break
            state = todo, coef, step, value, lift, cost, now, gram, penalty
            todo, coef, step, value, lift, cost, counted, gram, penalty = (a[~done] for a in state)
            for _ in range(_MOST_HALVINGS):
                reached, pull = objective(coef + step)
                if not (rose := reached > value * (1 + 1e-12)).any():
                    break
                step[rose] /= 2
            coef, value = coef + step, reached
        return found

    def set_cost(self, size: int) -> float:
        rows, width = self.design.n_rows, self.design.n_columns
        each = 4e-6 + rows * (2e-8 + 2e-10 * width) + width**2 * (2e-8 + 2e-10 * (width + size))
        return len(self.machines) * each


def _grams(rows: Floats, weights: Floats) -> Floats:
    """The Gram matrix of `rows` under each row of `weights`, most of which are 0."""
    sets, at = np.nonzero(weights != 0)
    slots = np.arange(len(sets)) - np.searchsorted(sets, sets)
    table = np.zeros((len(weights), slots.max(initial=0) + 1), np.intp)
    amounts = np.zeros(table.shape)
    table[sets, slots], amounts[sets, slots] = at, weights[sets, at]
    chosen = rows[table]
    return (chosen * amounts[..., None]).mT @ chosen
