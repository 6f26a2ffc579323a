"""Any engine, once for each state of the steps ahead of it, or once for each target."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from leaveout._data.arrays import positions_by, to_host
from leaveout._data.blocks import Block, slices
from leaveout._data.memory import at_once, may_keep
from leaveout._data.row_sets import RowSets
from leaveout._engines.base import Accuracy, Deferred, Engine, HeldOut, Pass, stored_pass
from leaveout._progress import progress
from leaveout._steps.design import Design
from leaveout._steps.states import Varying
from leaveout._types import Array, Floats, Ints

# Builds an engine from (design, values, seed), or gives None if it declines that design.
Builder = Callable[[Design, Sequence[Any], int], Engine | None]
# About what a small engine costs to build, and from how many folds its pass beats `without`.
_ENGINE_SECONDS, _LEAST_FOR_A_PASS = 1e-3, 0.25
# An engine is quicker than a small fit past this many coefficients, or products for one state.
_MOST_FOR_A_SMALL_FIT, _SMALL_FIT_PRODUCTS = 150, 2_000_000

_Members = dict[Hashable, list[int]]
# Positions, and the outputs that belong there.
_Parts = list[tuple[Ints, Floats]]


@dataclass(frozen=True, eq=False)
class StatesSpec:
    """`usual` is the state of the fit on all rows, or one near it.

    A linear model may have a `small_fit`, which serves states side by side: it takes their
    (sets, columns, rows) features, the table of their sets, and a value.
    """

    varying: Varying
    usual: Hashable
    build: Builder
    small_fit: Callable[[Design, Ints, Floats, Any], Floats] | None
    centres: bool


class StatesEngine(Engine):
    """Sets of rows that leave the steps in one state share one engine."""

    def __init__(self, design: Design, spec: StatesSpec, values: Sequence[Any], seed: int) -> None:
        super().__init__(design, spec, values, seed)
        usual = spec.build(spec.varying.design(spec.usual, design), values, seed)
        assert usual is not None  # The router has checked this state.
        self._usual = usual
        self._engines: dict[Hashable, Engine | None] = {spec.usual: usual}
        self.method, self.probabilistic, self.notes = usual.method, usual.probabilistic, usual.notes

    @property
    def n_outputs(self) -> int:
        return self._usual.n_outputs

    def without(self, row_sets: RowSets, candidate: int) -> Deferred:
        return Deferred(
            partial(self.outputs_at, row_sets, row_sets, candidate),
            partial(self._predict, row_sets, candidate),
        )

    def passes(self, folds: RowSets | None, candidates: Sequence[int]) -> Iterator[Pass]:
        sets = self.sets_of(folds)
        members = self._members(sets)
        parts = {
            candidate: [(sets.rows[slots], np.stack([own] * 3, axis=1)) for slots, own in found]
            for candidate, found in self._by_small_fit(sets, members, candidates).items()
        }
        accuracies: dict[int, list[Accuracy]] = {candidate: [] for candidate in candidates}
        for _, engine, which in self._served(members):
            own = sets.select(which)
            if len(which) > _LEAST_FOR_A_PASS * len(sets):
                for candidate, accuracy, ends in _gathered(engine, folds, candidates):
                    parts[candidate].append((own.rows, ends[own.rows]))
                    accuracies[candidate].append(accuracy)
                continue
            for candidate in candidates:
                outputs = engine.first_outputs(own, candidate)
                parts[candidate].append((own.rows, np.stack([outputs] * 3, axis=1)))
        for candidate in candidates:
            ends = self._assembled(parts.pop(candidate), (self.design.n_rows, 3))
            yield _joint_pass(accuracies[candidate], candidate, ends)

    def set_cost(self, size: int) -> float:
        fresh = _ENGINE_SECONDS / (1 if self.spec.small_fit is None else 4)
        return self._usual.set_cost(size) + self.spec.varying.novelty() * fresh

    def outputs_at(self, row_sets: RowSets, scored: RowSets, candidate: int) -> Floats:
        members = self._members(row_sets)
        parts = self._by_small_fit(row_sets, members, [candidate])[candidate]
        outputs = self._assembled(parts, (len(row_sets.rows),))
        if not scored.equals(row_sets):
            outputs = outputs[row_sets.find(scored.owners, scored.rows)]
        for _, engine, which in self._served(members):
            if len(slots := scored.slots(which)):
                own = row_sets.select(which), scored.select(which)
                outputs[slots] = engine.outputs_at(*own, candidate)
        return outputs

    def _predict(self, sets: RowSets, candidate: int, X: Array) -> Floats:
        parts = []
        for state, engine, which in self._served(self._members(sets)):
            points = self.spec.varying.features(state, X)
            parts.append((which, engine.without(sets.select(which), candidate).predict(points)))
        return self._assembled(parts, (len(sets), X.shape[0]))

    def _members(self, sets: RowSets) -> _Members:
        members = positions_by(self.spec.varying.states(sets, self.design.n_columns))
        members.pop(None, None)
        return members

    def _by_small_fit(
        self, sets: RowSets, members: _Members, candidates: Sequence[int]
    ) -> dict[int, _Parts]:
        """Serve the states of a few sets each. Those that get an answer leave `members`."""
        parts: dict[int, _Parts] = {candidate: [] for candidate in candidates}
        n_rows, width = self.design.n_rows, self._usual.design.n_columns
        width *= max((self.design.n_classes or 0) - 1, 1)
        if self.spec.small_fit is None or width > min(n_rows, _MOST_FOR_A_SMALL_FIT):
            return parts
        most = max(1, _SMALL_FIT_PRODUCTS // (n_rows * (width + 10) ** 2 * len(candidates)))
        few = [(state, which) for state, which in members.items() if len(which) <= most]
        served = np.zeros(len(sets), bool)
        for part in slices(len(few), at_once(8 * most * n_rows * width)):
            stacks: dict[tuple[int, int], dict[int, Floats]] = {}
            for state, which in few[part]:
                with suppress(ValueError):  # The refit will say what is wrong.
                    for index, table in self._features(state, sets, which):
                        stacks.setdefault((sets.sizes[index], len(table)), {})[index] = table
            for stack in stacks.values():
                own, rows = np.array(list(stack)), np.stack(list(stack.values()))
                slots = sets.slots(own).reshape(len(own), -1)
                fit = partial(self.spec.small_fit, self._usual.design, sets.rows[slots], rows)
                with np.errstate(all="ignore"):
                    found = np.stack([fit(self.values[candidate]) for candidate in candidates])
                served[own] = good = np.isfinite(found).all(axis=(0, 2, 3))
                for candidate, outputs in zip(candidates, found[:, good], strict=True):
                    parts[candidate].append(
                        (slots[good].ravel(), outputs.reshape(-1, found.shape[3]))
                    )
        for state, which in few:
            members[state] = [index for index in which if not served[index]]
        return parts

    def _features(
        self, state: Any, sets: RowSets, which: list[int]
    ) -> Iterator[tuple[int, Floats]]:
        """Each set's (columns, rows) features. Where the intercept is free, they are centred."""
        design = self.spec.varying.design(state, self.design)
        for index in filter(sets.sizes.__getitem__, which):
            X = to_host(design.blocks.in_memory("This step").X).astype(float)
            X = design.affine(sets[index][None])[0].apply(X) if design.needs_survey else X
            if self.spec.centres:
                X = X[:, np.ptp(X, axis=0) != 0]
                X -= np.delete(X, sets[index], axis=0).mean(axis=0)
            if X.size and np.isfinite(X).all():
                yield index, X.T

    def _served(self, members: _Members) -> Iterator[tuple[Hashable, Engine, Ints]]:
        """Each state that an engine serves, with that engine and its sets."""
        members = {state: which for state, which in members.items() if which}
        with progress("Fitting each state of the steps", len(members)) as advance:
            for state, which in members.items():
                if (engine := self._engines.get(state) or self._built(state)) is not None:
                    yield state, engine, np.array(which)
                    self.take_notes(engine)
                advance(1)

    def _built(self, state: Hashable) -> Engine | None:
        try:
            design = self.spec.varying.design(state, self.design)
            engine = self.spec.build(design, self.values, self.seed)
        except ValueError:
            return None  # The refit will say what is wrong.
        # An engine may hold a few matrices with a row and a column for each row or column.
        if may_keep(8.0 * len(self._engines) * (design.n_rows + design.n_columns) ** 2):
            self._engines[state] = engine
        return engine

    def _assembled(self, parts: _Parts, shape: tuple[int, ...]) -> Floats:
        outputs = np.full((*shape, self.n_outputs), np.nan)
        for where, own in parts:
            outputs[where] = own
        return outputs


class PerTargetEngine(Engine):
    """Its spec is the engine and the spec of the model inside."""

    def __init__(self, design: Design, spec: Any, values: Sequence[Any], seed: int) -> None:
        super().__init__(design, spec, values, seed)
        whole = design.blocks.in_memory("A model for each target")
        designs = (design.showing(whole.X, design.columns, y[:, None].copy()) for y in whole.y.T)
        self._engines = [spec[0](own, spec[1], values, seed) for own in designs]
        self.method = self._engines[0].method
        for engine in self._engines:
            self.notes += engine.notes
            engine.notes = self.notes

    def without(self, row_sets: RowSets, candidate: int) -> Deferred:
        each = [engine.without(row_sets, candidate) for engine in self._engines]
        return Deferred(
            lambda: _side_by_side([models.held_out() for models in each]),
            lambda X: _side_by_side([models.predict(X) for models in each]),
        )

    def passes(self, folds: RowSets | None, candidates: Sequence[int]) -> Iterator[Pass]:
        found = [part for engine in self._engines for part in _gathered(engine, folds, candidates)]
        for candidate in candidates:
            _, accuracies, ends = zip(
                *(part for part in found if part[0] == candidate), strict=True
            )
            yield _joint_pass(accuracies, candidate, _side_by_side(ends))

    def set_cost(self, size: int) -> float:
        return len(self._engines) * self._engines[0].set_cost(size)


def _side_by_side(parts: Sequence[Floats]) -> Floats:
    joined = np.concatenate(parts, axis=-1)
    joined[np.isnan(joined).any(axis=-1)] = np.nan
    return joined


def _gathered(
    engine: Engine, folds: RowSets | None, candidates: Sequence[int]
) -> Iterator[tuple[int, Accuracy, Floats]]:
    """Each candidate, its accuracy, and its (rows, 3, outputs) outputs with their two limits."""
    for given in engine.passes(folds, candidates):
        ends = engine.design.blocks.gather(partial(_ends, given.on), given.width)["ends"]
        for slot, candidate in enumerate(given.candidates):
            yield candidate, given.accuracy, ends[:, slot]


def _ends(on: Callable[[Block], HeldOut], block: Block) -> dict[str, Floats]:
    found = on(block)
    ends = [found.outputs if end is None else end for end in (None, found.low, found.high)]
    return {"ends": np.stack([to_host(end) for end in ends]).transpose(2, 1, 0, 3)}


def _joint_pass(accuracies: Sequence[Accuracy], candidate: int, ends: Floats) -> Pass:
    order: list[Accuracy] = ["exact", "bounded", "estimated", "drawn"]
    accuracy = max([order[0], *accuracies], key=order.index)
    limits = {"low": ends[:, 1], "high": ends[:, 2]} if accuracy == "bounded" else {}
    return stored_pass(accuracy, candidate, ends[:, 0], **limits)
