"""Any engine, fitted on transformed targets, with its outputs mapped back."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from leaveout._data.blocks import Block
from leaveout._data.row_sets import RowSets
from leaveout._data.splits import Splits
from leaveout._engines.base import Deferred, Dependence, Engine, HeldOut, Pass
from leaveout._steps.design import Design
from leaveout._steps.targets import TargetTransform
from leaveout._types import Array, Floats, Ints


@dataclass(frozen=True)
class TransformedSpec:
    """`engine` and `spec` are those of the model inside."""

    transform: TargetTransform
    engine: Callable[..., Engine]
    spec: Any


class TransformedEngine(Engine):
    """The rows must be in memory, on the host."""

    def __init__(
        self, design: Design, spec: TransformedSpec, values: Sequence[Any], seed: int
    ) -> None:
        super().__init__(design, spec, values, seed)
        whole = design.blocks.in_memory("A transformed target")
        self._y, self._back = spec.transform.forward(whole.y), spec.transform.back
        inside = design.showing(whole.X, design.columns, self._y)
        self._engine = spec.engine(inside, spec.spec, values, seed)
        self.method, self.notes = self._engine.method, self._engine.notes

    def _inside(self, block: Block) -> Block:
        return replace(block, y=self._y[block.rows])

    def without(self, row_sets: RowSets, candidate: int) -> Deferred:
        models, back = self._engine.without(row_sets, candidate), self._back
        return Deferred(lambda: back(models.held_out()), lambda X: back(models.predict(X)))

    def outputs_at(self, row_sets: RowSets, scored: RowSets, candidate: int) -> Floats:
        return self._back(self._engine.outputs_at(row_sets, scored, candidate))

    def under(self, splits: Splits, candidates: Sequence[int]) -> Floats | None:
        found = self._engine.under(splits, candidates)
        return None if found is None else self._back(found)

    def passes(self, folds: RowSets | None, candidates: Sequence[int]) -> Iterator[Pass]:
        for given in self._engine.passes(folds, candidates):
            yield replace(given, on=partial(self._mapped_pass, given.on))

    def _mapped_pass(self, on: Callable[[Block], HeldOut], block: Block) -> HeldOut:
        found = on(self._inside(block))
        outputs = self._back(found.outputs)
        fitted = None if found.fitted is None else self._back(found.fitted)
        if found.low is None or found.high is None:
            return replace(found, outputs=outputs, fitted=fitted)
        # The inverse may fall as well as rise, and a limit may lie outside its domain.
        ends = np.stack([self._back(found.low), outputs, self._back(found.high)])
        low = np.nan_to_num(ends.min(axis=0), nan=-np.inf)
        high = np.nan_to_num(ends.max(axis=0), nan=np.inf)
        return replace(found, outputs=outputs, low=low, high=high, fitted=fitted)

    def pairs(self, removed: Ints, candidate: int) -> Callable[[Block], Array] | None:
        quick = self._engine.pairs(removed, candidate)
        return None if quick is None else lambda block: self._back(quick(self._inside(block)))

    def neighbour_pairs(self, candidate: int) -> Callable[[Block], tuple[Ints, Floats]] | None:
        quick = self._engine.neighbour_pairs(candidate)
        if quick is None:
            return None

        def mapped(block: Block) -> tuple[Ints, Floats]:
            others, outputs = quick(self._inside(block))
            return others, self._back(outputs)

        return mapped

    def dependence(self, folds: RowSets | None) -> Dependence | None:
        return self._engine.dependence(folds)

    @property
    def pairs_are_exact(self) -> bool:
        return self._engine.pairs_are_exact

    def set_cost(self, size: int) -> float:
        return self._engine.set_cost(size)

    def pass_cost(self, n_sets: int, size: int) -> float:
        return self._engine.pass_cost(n_sets, size)

    def under_cost(self, splits: Splits) -> float:
        return self._engine.under_cost(splits)
