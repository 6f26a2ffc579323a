"""The second pass of tall ridge when each row's fold refits a scaler or an imputer."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leaveout._data.arrays import beside, dots, namespace, to_host
from leaveout._data.blocks import Block
from leaveout._engines.base import EXACT_RISK, HeldOut
from leaveout._engines.ridge.drift import Changes, Drift
from leaveout._engines.ridge.passes import AlphaGrid, OneAlpha, as_outputs, weighted
from leaveout._engines.ridge.update import Update
from leaveout._types import Array

_LEAST_ROOM = 0.1


@dataclass(frozen=True, eq=False)
class RefittedSteps:
    """Exact outputs for the alphas of `grid`, from a solution of its own for each row."""

    grid: AlphaGrid
    update: Update

    def __call__(self, block: Block) -> HeldOut:
        rows, outputs = self.grid.frame.rows(block), []
        fits = self.update.fits_without_each(block.X)
        for alpha in self.grid.alphas:
            solved = self.update.at(alpha).solve(rows, (len(block), 1), block.weight, fits)
            outputs.append(solved.outputs[:, 0, :])
        stacked = namespace(outputs[0]).stack(outputs)
        return HeldOut(stacked, leverage=1 - solved.margin, fitted=solved.fitted[:, 0, :])


@dataclass(frozen=True, eq=False)
class DriftedSteps:
    """The outputs with fixed steps plus their `Drift`, and `RefittedSteps` for the other rows.

    One alpha is exact. A grid has limits wherever its outputs may not be.
    """

    grid: AlphaGrid
    update: Update

    @cached_property
    def _drift(self) -> Drift:
        return Drift(self.grid, self.update)

    @cached_property
    def _alone(self) -> OneAlpha:
        return OneAlpha(self.grid.frame, self.grid.basis)

    @np.errstate(over="ignore", invalid="ignore", divide="ignore")  # Such rows are redone.
    def __call__(self, block: Block) -> HeldOut:
        xp, exact = namespace(block.y), RefittedSteps(self.grid, self.update)
        worst = self._drift.negligible(block.X)
        changes = worst or self._drift.changes(block.X)
        tolerance = beside(self._drift.tolerance, block.y)
        if len(self.grid.alphas) == 1:
            hopeful = 2 * changes.size * changes.gradient <= tolerance
            if float(xp.mean(xp.astype(hopeful, xp.float64))) < 0.5:
                return exact(block)
        found, doubtful = self._estimate(block, changes, tolerance, each_row=worst is None)
        if not bool(xp.any(doubtful)):
            return found
        again = np.flatnonzero(to_host(doubtful))
        mended = exact(block.part(again))
        arrays = {name: np.array(to_host(a)) for name, a in vars(found).items() if a is not None}
        for name, array in arrays.items():
            if name in ("outputs", "low", "high"):
                array[:, again] = to_host(mended.outputs)
            else:
                array[again] = to_host(getattr(mended, name))
        return HeldOut(**arrays)

    def _estimate(
        self, block: Block, changes: Changes, tolerance: Array, each_row: bool
    ) -> tuple[HeldOut, Array]:
        """The answer, and the rows to redo. It can move only if `changes` are of `each_row`."""
        grid, drift, xp = self.grid, self._drift, namespace(block.y)
        count, rows, extras = len(grid.alphas), None, {}
        if count == 1:
            errors, norms = self._alone.fit(block)
            assert norms is not None
            extras = {"leverage": weighted(norms, block), "fitted": errors + block.y}
            errors, norms, misfit = errors.T[None, ...], norms[None, :], 0.0
        else:
            rows = grid.frame.rows(block)
            both = grid.basis.weighted_norms(rows, np.vstack([grid.gains, drift.misfits]))
            errors, norms = grid.errors(rows), both[:count, :]
            misfit = xp.sqrt(both[count:, None, :])
        margins = 1 - weighted(norms, block)
        errors /= margins[:, None, :]

        room, length = margins[0, :] - changes.size, xp.sqrt(norms[0, :])
        doubtful = ~(room > max(_LEAST_ROOM, grid.basis.least_margin))
        own, allowed = weighted(errors, block), tolerance * length
        # The whole gradient, at the solution without the row.
        bound = xp.abs(own)
        bound *= changes.size * (2 * length + misfit)
        bound += changes.gradient
        bound /= room
        unmoved = bound * (length * (1 + changes.size))
        moved = ~xp.all(unmoved <= allowed, axis=(0, 1))
        if not each_row or not bool(xp.any(moved & ~doubtful)):
            return HeldOut(as_outputs(errors, block), **extras), doubtful | moved
        if count > 1 and self._can_rank(errors, unmoved):
            bound = unmoved
        else:
            rows = grid.frame.rows(block) if rows is None else rows
            errors += drift.moves(rows, changes, own) / margins[:, None, :]
            bound *= misfit + 2 * length * changes.size / room
        found = HeldOut(as_outputs(errors, block), **extras)
        if count == 1:
            return found, doubtful | ~xp.all(bound <= allowed, axis=(0, 1))
        bound = xp.matrix_transpose(bound)
        return replace(found, low=found.outputs - bound, high=found.outputs + bound), doubtful

    def _can_rank(self, errors: Array, bound: Array) -> bool:
        """Whether these limits are likely to leave no alpha in doubt. A wrong guess costs a pass.

        They must be within rounding of the risk, or well under the bias that the alpha adds.
        """
        xp, grid = namespace(errors), self.grid
        slack = 2 * to_host(xp.mean(dots(xp.abs(errors), bound), axis=1)) / errors.shape[2]
        risk = float(xp.mean(errors[0, ...] ** 2))
        bias = ((grid.solutions - grid.solutions[0]) ** 2).sum(axis=2).mean(axis=1)
        assert self.update.steps.moments is not None
        bias /= self.update.steps.moments.n_rows
        return bool((slack <= np.maximum(EXACT_RISK * risk, bias / 4)).all())
