"""The second pass of tall ridge when each row's fold refits a scaler or an imputer."""

from dataclasses import dataclass

import numpy as np

from leaveout._data.arrays import as_float64, beside, namespace, to_host
from leaveout._data.blocks import Block
from leaveout._engines.base import HeldOut
from leaveout._engines.ridge.base import Batch
from leaveout._engines.ridge.drift import Drift
from leaveout._engines.ridge.passes import AlphaGrid, as_outputs, full_fit, weighted
from leaveout._engines.ridge.update import Update

_LEAST_ROOM = 0.1


@dataclass(eq=False)
class RefittedSteps:
    """Exact outputs for the alphas of `grid`, from a solution of its own for each row."""

    grid: AlphaGrid
    update: Update

    def __call__(self, block: Block) -> HeldOut:
        update, frame, steps, outputs = self.update, self.update.frame, self.update.steps, []
        # NaN where refitting the steps needs another pass.
        fits = update.active.without(to_host(update.active_part(block.X))[:, None])
        batch = Batch(block.positions[:, None], frame.rows(block), block.weight, fits)
        for basis in map(update.basis.at, self.grid.alphas):
            own = update if basis is update.basis else Update(frame, basis, steps, update.gram)
            _, solved, fitted, margin = own.solve(batch, fits)
            outputs.append(solved[:, 0, :])
        stacked = namespace(outputs[0]).stack(outputs)
        return HeldOut(stacked, leverage=1 - margin, fitted=fitted[:, 0, :])


class DriftedSteps(RefittedSteps):
    """The outputs with fixed steps plus their `Drift`, or a row's own solution if that is large.

    One alpha is exact. A grid has limits wherever its outputs may not be.
    """

    def __init__(self, grid: AlphaGrid, update: Update) -> None:
        super().__init__(grid, update)
        self._drift = Drift(grid, update)

    @np.errstate(over="ignore", invalid="ignore", divide="ignore")  # Such rows are redone.
    def __call__(self, block: Block) -> HeldOut:
        grid, drift, xp = self.grid, self._drift, namespace(block.y)
        changes, tolerance = drift.changes(block.X), beside(drift.tolerance, block.y)
        count, rows, weights = len(grid.alphas), None, grid.gains
        if count > 1:
            rows, weights = grid.frame.rows(block), np.vstack([grid.gains, drift.misfits])
        elif float(xp.mean(as_float64(2 * changes.size * changes.gradient <= tolerance))) < 0.5:
            return super().__call__(block)
        errors, norms = grid.fit(block, weights, rows)
        misfit = xp.sqrt(norms[count:, None, :]) if count > 1 else 0.0
        leverages = weighted(norms[:count, :], block)
        extras, margins = full_fit(errors, leverages, block), 1 - leverages[:, None, :]
        errors /= margins

        room, length = margins[0, 0, :] - changes.size, xp.sqrt(norms[0, :])
        doubtful = ~(room > max(_LEAST_ROOM, grid.basis.least_margin))
        own, allowed = weighted(errors, block), tolerance * length
        # The whole gradient, at the solution without the row.
        bound = xp.abs(own)
        bound *= changes.size * (2 * length + misfit)
        bound += changes.gradient
        bound /= room
        unmoved = xp.all(bound * (length * (1 + changes.size)) <= allowed, axis=(0, 1))
        if moves := not bool(xp.all(unmoved | doubtful)):
            rows = grid.frame.rows(block) if rows is None else rows
            errors += drift.moves(rows, changes, own) / margins
            bound *= misfit + 2 * length * changes.size / room
            if count == 1:
                doubtful |= ~xp.all(bound <= allowed, axis=(0, 1))
        outputs = as_outputs(errors, block)
        if len(again := np.flatnonzero(to_host(doubtful))):
            mended = np.array(to_host(outputs))
            mended[:, again] = to_host(super().__call__(block.part(again)).outputs)
            outputs, bound = beside(mended, errors), xp.where(doubtful, 0.0, bound)
        if count == 1 or not moves:
            return HeldOut(outputs, **extras)
        bound = xp.matrix_transpose(bound)
        return HeldOut(outputs, low=outputs - bound, high=outputs + bound)
