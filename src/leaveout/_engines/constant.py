"""Models that ignore X: a mean, class frequencies, a quantile or a fixed value."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import add
from typing import Literal

import numpy as np

from leaveout._data.arrays import sums_by
from leaveout._data.blocks import Block
from leaveout._data.row_sets import RowSets, complement
from leaveout._data.splits import Splits
from leaveout._data.timeline import Timeline
from leaveout._engines.base import Deferred, Engine, HeldOut, Pass
from leaveout._steps.design import typical
from leaveout._steps.order import ColumnOrder
from leaveout._steps.running import running_quantiles
from leaveout._types import Array, Floats, Ints

# Subtracting all but this share of the weight still leaves ten digits.
_LEAST_SHARE_LEFT = 1e-6


@dataclass(frozen=True)
class ConstantSpec:
    """`fraction` is the quantile's, and `outputs` are those of a fixed value."""

    kind: Literal["mean", "mode", "quantile", "fixed"]
    fraction: float = 0.5
    outputs: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class _Sums:
    """Means from sums of [weight × (target - pivot), weight]; classes count as indicators."""

    spec: ConstantSpec
    pivot: Floats
    classes: bool

    def terms(self, block: Block) -> Floats:
        block = block.to_host()
        y = block.y[:, None] == np.arange(len(self.pivot)) if self.classes else block.y - self.pivot
        terms = np.column_stack([y, np.ones(len(y))])
        return terms if block.weight is None else terms * block.weight[:, None]

    def total(self, block: Block) -> Floats:
        return np.ones(len(block)) @ self.terms(block)

    def outputs(self, sums: Floats, weight: float) -> Floats:
        if self.spec.kind == "fixed":
            return np.zeros(sums[..., :-1].shape) + self.spec.outputs
        left = np.where(sums[..., -1:] > _LEAST_SHARE_LEFT * weight, sums[..., -1:], np.nan)
        means = sums[..., :-1] / left + self.pivot
        if self.spec.kind == "mode":
            return np.eye(len(self.pivot))[means.argmax(axis=-1)] + 0 * left
        return np.maximum(means, 0) if self.classes else means

    def one_out(self, total: Floats, block: Block) -> HeldOut:
        terms = self.terms(block)
        outputs = self.outputs(total - terms, total[-1])
        leverage = None if self.classes or self.spec.kind == "fixed" else terms[:, -1] / total[-1]
        return HeldOut(outputs[None], leverage=leverage)

    def two_out(self, total: Floats, removed: Floats, block: Block) -> Floats:
        return self.outputs((total - removed)[:, None] - self.terms(block), total[-1])


class ConstantEngine(Engine):
    @cached_property
    def _sums(self) -> _Sums:
        classes = self.design.n_classes
        pivot = np.zeros(classes) if classes else typical(self.design.head.y)
        return _Sums(self.spec, pivot, bool(classes))

    @cached_property
    def _total(self) -> Floats:
        return self.design.blocks.reduce(self._sums.total, add, len(self._sums.pivot) + 1)

    @cached_property
    def _order(self) -> ColumnOrder:
        y = self.design.whole.y
        return ColumnOrder.of(y, np.arange(y.shape[1]))

    def without(self, row_sets: RowSets, candidate: int) -> Deferred:
        block = self.design.take(row_sets.rows)
        if self.spec.kind == "quantile":
            values = np.empty((len(row_sets), len(self._sums.pivot)))
            targets = np.arange(values.shape[1])
            for which, slots in row_sets.by_size():
                values[which] = self._order.quantiles(block.y[slots], self.spec.fraction, targets)
        else:
            terms = self._sums.terms(block).T
            removed = [sums_by(row_sets.owners, column, len(row_sets)) for column in terms]
            values = self._sums.outputs(self._total - np.column_stack(removed), self._total[-1])
        for index in np.flatnonzero(np.isnan(values[:, 0])):
            total = self._sums.total(
                self.design.take(complement(row_sets[index], self.design.n_rows))
            )
            if not total[-1]:
                raise ValueError("A fold leaves no row with a sample_weight above zero.")
            values[index] = self._sums.outputs(total, total[-1])
        return Deferred(
            lambda: values[row_sets.owners], lambda X: values[:, None].repeat(X.shape[0], 1)
        )

    def passes(self, folds: RowSets | None, candidates: Sequence[int]) -> Iterator[Pass]:
        if folds is not None or self.spec.kind == "quantile":
            return super().passes(folds, candidates)
        on = partial(self._sums.one_out, self._total)
        return (Pass("exact", [candidate], on, len(self._total)) for candidate in candidates)

    def under(self, splits: Splits, candidates: Sequence[int]) -> Floats | None:
        if not isinstance(timeline := splits.removed, Timeline):
            return None
        past = self.design.take(timeline.order[: timeline.seen[-1]])
        if self.spec.kind == "quantile":
            values = running_quantiles(past.y, self.spec.fraction)[timeline.seen - 1]
        else:
            sums = self._sums if self._sums.classes else replace(self._sums, pivot=past.y[0])
            values = sums.outputs(sums.terms(past).cumsum(axis=0)[timeline.seen - 1], 0.0)
        return np.repeat(values[None, splits.codes], len(candidates), axis=0)

    def pairs(self, removed: Ints, candidate: int) -> Callable[[Block], Array] | None:
        if self.spec.kind == "quantile":
            return None
        return partial(self._sums.two_out, self._total, self._sums.terms(self.design.take(removed)))

    def set_cost(self, size: int) -> float:
        return 2e-7 + 1e-7 * size
