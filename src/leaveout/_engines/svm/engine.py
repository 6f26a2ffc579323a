"""Which two-sided machines a model has, each fold's class weights, and the vote."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations

import numpy as np

from leaveout._data.arrays import sums_left, to_host
from leaveout._data.blocks import slices
from leaveout._data.memory import at_once
from leaveout._data.row_sets import RowSets
from leaveout._engines.base import Deferred, Engine
from leaveout._engines.batches import in_batches
from leaveout._engines.stacked import delegated
from leaveout._engines.svm.spec import SvmSpec
from leaveout._steps.design import Design
from leaveout._types import Array, Floats, Ints, Mask

# A decision this near to 0 is a tie but for rounding.
_TIE = 1e-12
_BATCH_SECONDS = 0.05


@dataclass(frozen=True, eq=False)
class Machine:
    """One problem. `sides` are the class codes with target -1 and +1; the rest, or none, is -1."""

    sides: tuple[int, int]
    rows: Ints
    target: Floats


class SvmEngine(Engine):
    """Each candidate's value is its C. Subclasses solve the machines."""

    probabilistic = False

    def __init__(self, design: Design, spec: SvmSpec, values: Sequence[float], seed: int) -> None:
        super().__init__(design, spec, values, seed)
        self.y, self.weight = design.whole.y, design.weights()
        codes, every = range(design.n_classes or 0), np.arange(design.n_rows)
        if not codes:
            self.machines = [Machine((-1, -1), every, self.y[:, 0].astype(float))]
            return
        one_each = spec.against_rest and len(codes) > 2
        self.machines = []
        for sides in [(-1, code) for code in codes] if one_each else combinations(codes, 2):
            rows = (
                every if one_each else np.flatnonzero((self.y == sides[0]) | (self.y == sides[1]))
            )
            self.machines.append(Machine(sides, rows, np.where(self.y[rows] == sides[1], 1.0, -1)))

    @abstractmethod
    def decisions(self, C: float, table: Ints, weights: Floats, X: Floats | None) -> Floats:
        """(machines, sets, points) decisions without each row of `table`, at X or else at those.

        `weights` are the (machines, sets, 2) class weights of the sides, NaN for an idle machine.
        """

    @property
    def n_outputs(self) -> int:
        return (self.design.n_classes or 0) + 1

    def without(self, row_sets: RowSets, candidate: int) -> Deferred:
        C = self.values[candidate]
        by_scikit_learn = cache(partial(delegated, self.design, self.spec.fit, C))

        def held_out() -> Floats:
            outputs = np.empty((len(row_sets.rows), self.n_outputs))
            for _, slots in row_sets.by_size():
                if slots.size:
                    outputs[slots] = self._in_batches(C, row_sets.rows[slots], None)
            return outputs

        def predict(X: Array) -> Floats:
            X = np.ascontiguousarray(to_host(X), float)
            outputs = np.empty((len(row_sets), len(X), self.n_outputs))
            for which, slots in row_sets.by_size():
                for part in slices(len(X), at_once(self.design.n_rows / 4)):
                    outputs[which, part] = self._in_batches(C, row_sets.rows[slots], X[part])
            if not self.prepare(C) and not row_sets.sizes.all():
                outputs[row_sets.sizes == 0] = by_scikit_learn()(X)
            return outputs

        return Deferred(held_out, predict)

    def _in_batches(self, C: float, table: Ints, X: Floats | None) -> Floats:
        """The `_outputs` of any number of sets; NaN if the fit on all rows does not converge."""
        design, size = self.design, table.shape[1]
        outputs = np.full((len(table), size if X is None else len(X), self.n_outputs), np.nan)
        width = (size + 3) * design.n_columns + outputs.shape[1] * len(self.machines)
        at_a_time = min(at_once(width), int(_BATCH_SECONDS / self.set_cost(size)) + 1)

        def work(part: slice) -> None:
            outputs[part] = self._outputs(C, table[part], X)

        if self.prepare(C):
            in_batches("Solving each fold", work, len(table), at_a_time, design.blocks.threads)
        return outputs

    def _outputs(self, C: float, table: Ints, X: Floats | None) -> Floats:
        """(sets, points, outputs) outputs: for classes, their scores and then the winner's code."""
        weights, present = self.side_weights(table)
        decisions = self.decisions(C, table, weights, X)
        if self.design.classes is None:
            return decisions[0, ..., None]
        used = ~np.isnan(weights.sum(axis=2, keepdims=True))
        decisions = np.where(used & ~(abs(decisions) < _TIE), decisions, 0.0)
        # The last class of these stands for the rest.
        votes, sums = np.zeros((2, present.shape[1] + 1, *decisions.shape[1:]))
        for machine, decision, counts in zip(self.machines, decisions, used, strict=True):
            first, second = machine.sides
            votes[first] += counts & (decision < 0)
            votes[second] += counts & (decision >= 0)
            sums[first] -= decision
            sums[second] += decision
        votes, scores = np.moveaxis(votes[:-1], 0, 2), np.moveaxis(sums[:-1], 0, 2)
        many = (present.sum(axis=1) > 2)[:, None, None]
        if not self.spec.against_rest:
            scores = np.where(many, votes + scores / (3 * (abs(scores) + 1)), scores)
        scores = np.where(present[:, None], scores, np.finfo(float).min)
        by_score = self.spec.against_rest | (many & self.spec.break_ties)
        outputs = np.dstack([scores, np.where(by_score, scores, votes).argmax(axis=2)])
        outputs[np.isnan(decisions).any(axis=0)] = np.nan
        return outputs

    def side_weights(self, table: Ints) -> tuple[Floats, Mask]:
        """The `weights` of `decisions`, and which (sets, classes) are left to train on."""
        if self.design.classes is None:
            return np.ones((1, len(table), 2)), np.empty((len(table), 0), bool)
        left = partial(sums_left, self.y, count=len(self.design.classes), table=table)
        present = left(self.weight > 0) > 0
        classes = present.sum(axis=1, keepdims=True)
        if classes.min() < 2:
            raise ValueError("The number of classes has to be greater than one; got 1 class.")
        weights = self.spec.class_weight or 1.0
        if weights == "balanced":
            # Only liblinear's balance takes notice of the sample weights.
            counts = left(self.weight if self.spec.against_rest else self.y >= 0)
            weights = counts.sum(axis=1, keepdims=True) / np.where(present, classes * counts, 1)
        weights = np.where(present, weights, np.nan)
        # The rest has weight 1, unless it is a single class.
        other = np.nansum(weights, axis=1, keepdims=True) - weights
        rest = np.where(classes > 2, 1.0, other)
        sides = [machine.sides for machine in self.machines]
        both = [(rest[:, b] if a < 0 else weights[:, a], weights[:, b]) for a, b in sides]
        return np.array(both).mT, present

    @abstractmethod
    def prepare(self, C: float) -> bool:
        """Fit on all rows, ahead of the threads that start from there. Does that converge?"""
