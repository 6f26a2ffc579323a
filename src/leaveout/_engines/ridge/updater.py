"""Tall ridge's closed-form answers for batches of sets."""

from leaveout._engines.linear.frame import LinearModels
from leaveout._engines.ridge.base import Batch, Updater
from leaveout._engines.ridge.update import Solved, Update
from leaveout._steps.columns import Affine
from leaveout._types import Array, Floats


class TallUpdater(Updater):
    def __init__(self, update: Update) -> None:
        self._update = update

    def _solved(
        self, rows: Array, shape: tuple[int, ...], weight: Array | None, fits: Affine | None
    ) -> Solved:
        steps = self._update.steps
        fits = fits.only(steps.active) if fits is not None and steps.refitted else None
        return self._update.solve(rows, shape, weight, fits)

    def own_outputs(self, batch: Batch) -> Floats:
        rows = self._update.frame.rows(batch.block)
        return self._solved(rows, batch.rows.shape, batch.block.weight, batch.fits).outputs

    def models(self, batch: Batch) -> LinearModels:
        rows = self._update.frame.rows(batch.block)
        return self.models_without(rows, batch.rows.shape, batch.block.weight, batch.fits)

    def models_without(
        self, rows: Array, shape: tuple[int, ...], weight: Array | None, fits: Affine | None
    ) -> LinearModels:
        update, solution = self._update, self._solved(rows, shape, weight, fits).solution
        sets, targets, rank = solution.shape
        parameters = solution.reshape(sets * targets, rank) @ update.basis.whiten.T
        fits = fits or update.steps.full.repeated(sets)
        return update.frame.models(parameters.reshape(sets, targets, -1), fits)
