"""RidgeClassifier: ridge on targets of +1 and -1, one for each class."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leaveout._data.blocks import ArrayBlocks, Block
from leaveout._data.row_sets import RowSets
from leaveout._engines.base import Deferred, Engine, HeldOut, Models, Pass
from leaveout._engines.batches import in_parts
from leaveout._engines.ridge import RidgeEngine, RidgeSpec, ridge_engine
from leaveout._steps.design import Design
from leaveout._types import Array, Floats, Ints

# The score of a class that a fold has never seen.
_ABSENT = -1e300
_MOST_RIDGES = 8


@dataclass(frozen=True)
class ClassifierSpec:
    """`class_weight` is None, "balanced", or one weight for each class code."""

    ridge: RidgeSpec
    class_weight: str | tuple[float, ...] | None


def signs(codes: Ints, n_classes: int) -> Floats:
    """The (rows, classes) targets."""
    return (2 * np.eye(n_classes) - 1).take(codes, axis=0)


class RidgeClassifierEngine(Engine):
    """Balanced weights differ by fold: sets that remove the same classes share a ridge engine."""

    probabilistic = False

    def __init__(
        self, design: Design, spec: ClassifierSpec, values: Sequence[float], seed: int
    ) -> None:
        super().__init__(design, spec, values, seed)
        self.codes: Ints = design.whole.y
        self.counts = np.bincount(self.codes, minlength=design.n_classes or 0)
        self._ridges: dict[bytes, RidgeEngine] = {}

    def ridge(self, removed: Ints | int = 0) -> RidgeEngine:
        """The engine for the folds that remove these counts of each class. A few are kept."""
        design, class_weight, left = self.design, self.spec.class_weight, self.counts - removed
        if class_weight == "balanced":
            class_weight = left.sum() / np.count_nonzero(left) / np.maximum(left, 1)
        if (key := np.array(class_weight, float).tobytes()) not in self._ridges:
            whole = replace(design.whole, y=signs(self.codes, len(left)))
            if class_weight is not None:
                whole = replace(whole, weight=design.weights() * np.array(class_weight)[self.codes])
            blocks, head = ArrayBlocks(whole, design.blocks.threads), whole.part(design.head.rows)
            signed = Design(blocks, design.columns, head, None, design.draw_probe)
            self._ridges = dict(list(self._ridges.items())[1 - _MOST_RIDGES :])
            self._ridges[key] = ridge_engine(signed, self.spec.ridge, self.values, self.seed)
        return self._ridges[key]

    def without(self, row_sets: RowSets, candidate: int) -> Deferred:
        count, classes = len(row_sets), len(self.counts)
        cells = row_sets.owners * classes + self.codes[row_sets.rows]
        removed = np.bincount(cells, minlength=count * classes).reshape(-1, classes)
        absent, patterns, kinds = removed == self.counts, removed[:1], np.zeros(count, np.intp)
        if self.spec.class_weight == "balanced":
            patterns, kinds = np.unique(removed, axis=0, return_inverse=True)

        def parts() -> Iterator[tuple[Ints, Models]]:
            for pattern, which in zip(patterns, RowSets.partition(kinds.ravel()), strict=True):
                yield which, self.ridge(pattern).without(row_sets.select(which), candidate)

        models = in_parts(row_sets, parts, classes)
        return Deferred(
            lambda: np.where(absent[row_sets.owners], _ABSENT, models.held_out()),
            lambda X: np.where(absent[:, None], _ABSENT, models.predict(X)),
        )

    def outputs_at(self, row_sets: RowSets, scored: RowSets, candidate: int) -> Floats:
        if (
            self.spec.class_weight == "balanced"
            or row_sets.sizes.max(initial=0) >= self.counts.min()
        ):
            return super().outputs_at(row_sets, scored, candidate)
        return self.ridge().outputs_at(row_sets, scored, candidate)

    def passes(self, folds: RowSets | None, candidates: Sequence[int]) -> Iterator[Pass]:
        if folds is not None or self.spec.class_weight == "balanced":
            yield from super().passes(folds, candidates)
            return
        # One candidate at a time is exact, where a whole grid may only be screened.
        groups = [[c] for c in candidates] if self.design.steps.refitted else [candidates]
        for group in groups:
            for given in self.ridge().passes(None, group):
                yield replace(given, on=partial(self._scores, given.on))

    def _scores(self, on: Callable[[Block], HeldOut], block: Block) -> HeldOut:
        result = on(self.ridge().design.whole.part(block.rows))
        result.outputs[:, self.counts[self.codes[block.rows]] == 1] = np.nan
        return result

    def pairs(self, removed: Ints, candidate: int) -> Callable[[Block], Array] | None:
        quick, signed = self.ridge().pairs(removed, candidate), self.ridge().design.whole
        return None if quick is None else lambda block: quick(signed.part(block.rows))

    @property
    def pairs_are_exact(self) -> bool:
        plain = self.spec.class_weight != "balanced" and self.counts.min() > 2
        return bool(plain) and super().pairs_are_exact

    def pass_cost(self, n_sets: int, size: int) -> float:
        scores = 1e-6 * n_sets * size * len(self.counts) * len(self.values)
        return self.ridge().pass_cost(n_sets, size) + scores

    def set_cost(self, size: int) -> float:
        return self.ridge().set_cost(size)
