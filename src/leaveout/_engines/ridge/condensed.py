"""Large folds, each condensed to as many rows as it has columns.

Ridge sees a set of rows only through their Gram matrix, so any square root of that matrix can stand
in for them. One pass finds one for every fold, and no row has to leave its block.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from leaveout._data.arrays import sum_over_rows, to_host
from leaveout._data.blocks import ArrayBlocks, Block, batch_size, slices
from leaveout._data.row_sets import RowSets
from leaveout._data.splits import pass_width
from leaveout._engines.base import HeldOut
from leaveout._engines.linear.frame import Frame, LinearModels
from leaveout._engines.ridge.gram import square_root
from leaveout._engines.ridge.solve import shortened
from leaveout._engines.ridge.updater import TallUpdater
from leaveout._steps.columns import Affine, Steps
from leaveout._steps.design import Design
from leaveout._types import Floats, Ints

# However wide the rows, this many folds are condensed. More are if they fit in so many numbers.
_FEW_FOLDS = 32
_MOST_FLOATS = 2**22
_LONG_FOLD = 2_000

Refits = Callable[[Floats, Floats, RowSets, Callable[[int], Affine]], Iterator[LinearModels]]


def worth_condensing(design: Design, folds: RowSets) -> bool:
    """The steps must already be fitted."""
    width, blocks = design.n_columns + 2, design.blocks
    if len(folds) > max(_FEW_FOLDS, _MOST_FLOATS // width**2) or design.steps.order is not None:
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
        self._roots: Floats | None = None
        self._stable = False
        self._sums = np.empty(0)
        self._fits: dict[bytes, Affine] = {}

    def models(
        self, table: Ints, updater: TallUpdater, refits: Refits, *, stable: bool
    ) -> LinearModels:
        """The model without each set. `stable` asks for more digits than a Gram matrix has."""
        roots, fits, width = self._condense(stable), self._steps(table), self.frame.width
        size, parts = table.shape[1] * width, []
        for part in slices(len(table), batch_size(size * width, least=1)):
            rows = roots[table[part]].reshape(-1, width)
            parts.append(updater.models_without(rows, (len(rows) // size, size), None, fits[part]))
        models = LinearModels.joined(parts)
        if len(unsafe := np.flatnonzero(np.isnan(models.level[:, 0]))):
            rows = self._condense(stable=True).reshape(-1, width)
            own = table[unsafe, :, None] * width + np.arange(width)
            sets = RowSets.uniform(own.reshape(len(unsafe), size))
            again = refits(rows[:0], rows, sets, lambda index: fits[unsafe[[index]]])
            for index, model in zip(unsafe, again, strict=True):
                models.put(index, model)
        return models

    def _condense(self, stable: bool) -> Floats:
        """(folds, width, width) rows. Unless `stable`, they have only the Gram matrix's digits."""
        if self._roots is None or stable > self._stable:
            width = self.frame.width
            work = partial(_by_fold, self.codes, self.frame, self.design.steps, stable)
            found = self.design.reduce(
                work, partial(_merged, stable), pass_width(len(self.folds), width)
            )
            self._roots, self._stable = np.zeros((len(found), width, width)), stable
            for code, (part, _) in found.items():
                root = shortened(part, 0) if stable else square_root(part, floor=0)[1]
                self._roots[code, : len(root)] = root
            self._sums = np.array([found[code][1] for code in range(len(found))])
        return self._roots

    def _steps(self, table: Ints) -> Affine:
        """The steps fitted without each set. It reads the sums that `_condense` has found."""
        design = self.design
        if not design.steps.refitted:
            return design.steps.full.repeated(len(table))
        if (key := table.tobytes()) not in self._fits:
            fits = [vars(self._fit(folds)).values() for folds in table]
            self._fits = {key: Affine(*map(np.array, zip(*fits, strict=True)))}
        return self._fits[key]

    def _fit(self, folds: Ints) -> Affine:
        steps, nothing = self.design.steps, np.empty((1, 0, self.design.n_columns))
        assert steps.moments is not None
        rest = steps.moments.less(self.folds.sizes[folds].sum(), *self._sums[folds].sum(axis=0))
        fit = steps.without(nothing, rest)[0]
        if np.isnan(fit.scale).any():
            return self.design.afresh(self.folds.select(folds).rows, nothing[0])
        return fit


def _parts(codes: Ints, block: Block) -> tuple[Ints, list[tuple[int, slice]]]:
    """The order that sorts a block by fold, and where each fold then stands."""
    folds = RowSets.partition(codes[block.rows])
    bounds, present = folds.bounds.tolist(), np.flatnonzero(folds.sizes).tolist()
    return folds.rows, [(code, slice(bounds[code], bounds[code + 1])) for code in present]


Summaries = dict[int, tuple[Floats, Floats]]


def _by_fold(codes: Ints, frame: Frame, steps: Steps, stable: bool, block: Block) -> Summaries:
    """For each fold here: a root or the Gram matrix of its rows, and the sums for its steps."""
    order, parts = _parts(codes, block)
    block = block.part(order).mapped(to_host)
    rows, sums = frame.weighted_rows(block), np.zeros((len(parts), 0))
    if steps.moments is not None and steps.refitted:
        sums = steps.moments.deviation_sums(block.X, [part.start for _, part in parts])
    # A copy, so that a few rows do not keep their whole block alive.
    return {
        code: (shortened(rows[part], 2).copy() if stable else _gram(rows[part]), own)
        for (code, part), own in zip(parts, sums, strict=True)
    }


def _merged(stable: bool, first: Summaries, second: Summaries) -> Summaries:
    merged = first | second
    for code in first.keys() & second.keys():
        (a, a_sums), (b, b_sums) = first[code], second[code]
        merged[code] = (shortened(np.vstack([a, b]), 2) if stable else a + b, a_sums + b_sums)
    return merged


def _gram(rows: Floats) -> Floats:
    return sum_over_rows(rows, rows)


@dataclass(frozen=True, eq=False)
class FoldModels:
    """`models` has one without each set of `table`, for each candidate in turn."""

    codes: Ints
    table: Ints
    models: LinearModels

    @cached_property
    def _slots(self) -> RowSets:
        """For each fold, where it stands in the flat table."""
        return RowSets.partition(self.table.ravel())

    def __call__(self, block: Block) -> Iterator[tuple[Ints, Block, Floats]]:
        """For each fold here: its slots, rows, and (candidates, slots, rows, targets) outputs."""
        order, parts = _parts(self.codes, block)
        block, starts = block.part(order), np.arange(0, len(self.models.level), len(self.table))
        for code, part in parts:
            if code < len(self._slots) and len(slots := self._slots[code]):
                models = self.models[(starts[:, None] + slots // self.table.shape[1]).ravel()]
                size = max(1, _MOST_FLOATS // 8 // models.level.size)
                for rows in slices(part.stop - part.start, size):
                    own = block.part(slice(part.start + rows.start, part.start + rows.stop))
                    outputs = models.predict(own.X)
                    yield slots, own, outputs.reshape(len(starts), len(slots), len(own), -1)


@dataclass(frozen=True, eq=False)
class OneFoldOut:
    """The pass for models without each single fold. `whole` is the first one's, on all rows."""

    models: FoldModels
    whole: LinearModels

    def __call__(self, block: Block) -> HeldOut:
        sorted_outputs = np.concatenate([part[:, 0] for *_, part in self.models(block)], axis=1)
        found = np.empty_like(sorted_outputs)
        found[:, self.models.codes[block.rows].argsort(kind="stable")] = sorted_outputs
        return HeldOut(found, fitted=self.whole.predict(block.X)[0] if len(found) == 1 else None)
