"""Large folds, each condensed to as many rows as it has columns.

Ridge sees a set of rows only through their Gram matrix, so any square root of that matrix can stand
in for them. One pass finds one for every fold, and no row has to leave its block.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from leaveout._data.arrays import sum_over_rows, to_host
from leaveout._data.blocks import ArrayBlocks, Block, batch_size, slices
from leaveout._data.memory import at_once
from leaveout._data.row_sets import RowSets
from leaveout._data.splits import pass_width
from leaveout._engines.base import HeldOut
from leaveout._engines.linear.frame import Frame, LinearModels
from leaveout._engines.ridge.base import Batch, RidgeEngine, joined_fits
from leaveout._engines.ridge.gram import square_root
from leaveout._engines.ridge.solve import shortened
from leaveout._steps.columns import Affine, Steps
from leaveout._steps.design import Design
from leaveout._types import Floats, Ints

# However wide the rows, this many folds are condensed. More are if they fit in a working array.
_FEW_FOLDS = 32
_LONG_FOLD = 2_000

# For each fold: a root or the Gram matrix of its rows, and the sums for its steps.
Summaries = dict[int, tuple[Floats, Floats]]


def worth_condensing(design: Design, folds: RowSets) -> bool:
    """The steps must already be fitted."""
    width, blocks = design.n_columns + 1 + design.head.y.shape[1], design.blocks
    if len(folds) > max(_FEW_FOLDS, at_once(width**2)) or design.steps.order is not None:
        return False
    if not isinstance(blocks, ArrayBlocks):
        return len(folds) * width <= design.n_rows
    # Rows in memory cost nothing to fetch, so only a few long folds gain.
    most = min(_FEW_FOLDS, design.n_rows // max(_LONG_FOLD, 20 * width))
    return isinstance(blocks.whole.X, np.ndarray) and len(folds) <= most


class Condensed:
    """The `folds` of a design. A table of folds has one row for each set, their union."""

    def __init__(self, design: Design, frame: Frame, folds: RowSets) -> None:
        self.design, self.frame, self.folds = design, frame, folds
        self.codes = np.empty(design.n_rows, np.min_scalar_type(len(folds)))
        for code, rows in enumerate(folds):
            self.codes[rows] = code
        self._found: tuple[bool, Floats, Floats] | None = None
        self._fits: dict[bytes, Affine] = {}

    def models(
        self, engine: RidgeEngine, candidate: int, table: Ints, stable: bool
    ) -> LinearModels:
        """The model without each set. `stable` asks for more digits than a Gram matrix has."""
        (rows, sums), updater = self._condense(stable), engine.updater(candidate)
        assert updater is not None
        fits, width = self._steps(table, sums), self.frame.width
        own = (table[..., None] * width + np.arange(width)).reshape(len(table), -1)
        parts = slices(len(table), batch_size(own.shape[1] * width, least=1))
        batches = (Batch(own[part], rows[own[part].ravel()], None, fits[part]) for part in parts)
        models = LinearModels.joined([updater.models(batch) for batch in batches])
        if len(unsafe := models.unsafe):
            rows, sets = self._condense(stable=True)[0], RowSets.uniform(own[unsafe])
            models.put(unsafe, engine.refits_from(rows[:0], rows, sets, fits[unsafe], candidate))
        return models

    def _condense(self, stable: bool) -> tuple[Floats, Floats]:
        """`width` rows for each fold in turn, and the folds' sums for the steps."""
        if self._found is None or stable > self._found[0]:
            design, count, width = self.design, len(self.folds), self.frame.width
            work = partial(_summaries, self.codes, self.frame, design.steps, stable)
            found = design.reduce(work, partial(_merged, stable), pass_width(count, width))
            rows = np.zeros((count * width, width))
            for code, (part, _) in found.items():
                root = shortened(part, 0) if stable else square_root(part, floor=0)[1]
                rows[code * width :][: len(root)] = root
            self._found = stable, rows, np.array([found[code][1] for code in range(count)])
        return self._found[1:]

    def _steps(self, table: Ints, sums: Floats) -> Affine:
        """The steps fitted without each set. All candidates ask for the same."""
        steps, nothing = self.design.steps, np.empty((1, 0, self.design.n_columns))
        if steps.moments is None or not steps.refitted:
            return steps.full.repeated(len(table))
        if (key := table.tobytes()) not in self._fits:
            fits = []
            for folds in table:
                rest = steps.moments.less(self.folds.sizes[folds].sum(), *sums[folds].sum(axis=0))
                fit = steps.without(nothing, rest)[0]
                if np.isnan(fit.scale).any():
                    fit = self.design.afresh(self.folds.select(folds).rows, nothing[0])
                fits.append(fit)
            self._fits = {key: joined_fits(fits)}
        return self._fits[key]


def _by_fold(codes: Ints, block: Block) -> tuple[Ints, dict[int, slice]]:
    """The order that sorts a block by fold, and where each fold then stands."""
    folds = RowSets.partition(codes[block.rows])
    bounds, present = folds.bounds.tolist(), np.flatnonzero(folds.sizes).tolist()
    return folds.rows, {code: slice(bounds[code], bounds[code + 1]) for code in present}


def _summaries(codes: Ints, frame: Frame, steps: Steps, stable: bool, block: Block) -> Summaries:
    order, parts = _by_fold(codes, block)
    block = block.part(order).mapped(to_host)
    rows, sums = frame.weighted_rows(block), np.zeros((len(parts), 0))
    if steps.moments is not None and steps.refitted:
        sums = steps.moments.deviation_sums(block.X, [part.start for part in parts.values()])
    folds = (rows[part] for part in parts.values())
    # A copy, so that a few rows do not keep their whole block alive.
    found = (shortened(own, 2).copy() if stable else sum_over_rows(own, own) for own in folds)
    return dict(zip(parts, zip(found, sums, strict=True), strict=True))


def _merged(stable: bool, first: Summaries, second: Summaries) -> Summaries:
    merged = first | second
    for code in first.keys() & second.keys():
        (a, a_sums), (b, b_sums) = first[code], second[code]
        merged[code] = (shortened(np.vstack([a, b]), 2) if stable else a + b, a_sums + b_sums)
    return merged


class CondensedModels:
    """`models` has one without each set of `table`, for each candidate in turn."""

    def __init__(self, codes: Ints, table: Ints, models: LinearModels) -> None:
        self.codes, self.table, self.models = codes, table, models
        self._slots = RowSets.partition(table.ravel())

    def __call__(self, block: Block) -> Iterator[tuple[Ints, Block, Floats]]:
        """For each fold here: its slots, rows, and (candidates, slots, rows, targets) outputs."""
        order, parts = _by_fold(self.codes, block)
        return self._outputs(block.part(order), parts)

    def one_out(self, whole: LinearModels, block: Block) -> HeldOut:
        """The pass, if each set is one fold. `whole` is the first candidate's model on all rows."""
        order, parts = _by_fold(self.codes, block)
        by_fold = np.hstack([own[:, 0] for *_, own in self._outputs(block.part(order), parts)])
        found = np.empty_like(by_fold)
        found[:, order] = by_fold
        return HeldOut(found, fitted=whole.predict(block.X)[0] if len(found) == 1 else None)

    def _outputs(
        self, block: Block, parts: dict[int, slice]
    ) -> Iterator[tuple[Ints, Block, Floats]]:
        starts = np.arange(0, len(self.models.at_pivot), len(self.table))
        for code, part in parts.items():
            if code < len(self._slots) and len(slots := self._slots[code]):
                models = self.models[(starts[:, None] + slots // self.table.shape[1]).ravel()]
                fold = block.part(part)
                for own in map(fold.part, slices(len(fold), at_once(8 * models.at_pivot.size))):
                    outputs = models.predict(own.X)
                    yield slots, own, outputs.reshape(len(starts), len(slots), len(own), -1)
