"""Any engines, with the choice among their candidates redone without each set of rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from leaveout._data.arrays import sums_by, to_host
from leaveout._data.blocks import ArrayBlocks, batch_size, slices
from leaveout._data.memory import at_once
from leaveout._data.row_sets import RowSets, complement
from leaveout._engines.base import Deferred, Engine
from leaveout._engines.batches import in_batches, in_parts
from leaveout._engines.choosing.ridge import ridge_risks, signed_squares
from leaveout._engines.choosing.rule import Rule
from leaveout._engines.linear.stack import FoldStack
from leaveout._engines.neighbors import NeighborsSpec
from leaveout._engines.ridge import RidgeSpec
from leaveout._steps.design import Design
from leaveout._threads import serial_blas
from leaveout._types import Array, Floats, Ints

# For fewer sets, an engine for each is quicker than sorting every row's distances.
_LEAST_TO_RERANK = 12
_MOST_STACKED_WORK = 1e7
_UNDEFINED = (
    "The search's score is undefined on some of its own folds, as R² is on a single row, so it "
    'takes its first candidate, as scikit-learn does. Set scoring="neg_mean_squared_error", or '
    "give it larger folds."
)


class Option(NamedTuple):
    engine: Callable[..., Engine]
    spec: Any
    value: Any


@dataclass(frozen=True, eq=False)
class ChoosingSpec:
    """`steps_inside` says that the inner folds refit the steps. If not, they keep the fold's."""

    options: tuple[Option, ...]
    rule: Rule
    steps_inside: bool = False


class ChoosingEngine(Engine):
    """It has one candidate. The rows must be dense and in memory."""

    spec: ChoosingSpec

    def __init__(
        self, design: Design, spec: ChoosingSpec, values: Sequence[Any], seed: int
    ) -> None:
        super().__init__(design, spec, values, seed)
        self._families: dict[tuple[Any, Any], list[int]] = {}
        for position, option in enumerate(spec.options):
            self._families.setdefault(option[:2], []).append(position)
        self._engines = [self._built(design, members) for members in self._families.values()]
        self.method, self.probabilistic = self._engines[0].method, self._engines[0].probabilistic

    @property
    def n_outputs(self) -> int:
        return self._engines[0].n_outputs

    def _built(self, design: Design, members: list[int]) -> Engine:
        engine, spec, _ = self.spec.options[members[0]]
        return engine(design, spec, [self.spec.options[m].value for m in members], self.seed)

    def _served(self) -> Iterator[tuple[int, Engine, int]]:
        """Each option, its engine on all rows, and its position there."""
        for engine, members in zip(self._engines, self._families.values(), strict=True):
            yield from ((option, engine, local) for local, option in enumerate(members))

    def without(self, row_sets: RowSets, candidate: int) -> Deferred:
        choices, parts = self.choices(row_sets), []
        for option, engine, local in self._served():
            if len(which := np.flatnonzero(choices == option)):
                parts.append((which, self._sure(engine, local, option, row_sets.select(which))))
        return in_parts(row_sets, lambda: parts, self.n_outputs)

    def _sure(self, engine: Engine, local: int, option: int, sets: RowSets) -> Deferred:
        """An option's models, never NaN: the driver's refit would fix the steps in the search."""
        models, design = engine.without(sets, local), engine.design

        def refitted(index: int | np.integer, X: Array) -> Floats:
            fit, rows = design.affine(sets[index][None])[0], complement(sets[index], design.n_rows)
            own = Design.plain(design.whole.part(rows).mapped(fit.apply), design.classes, 1)
            return self._built(own, [option]).without(RowSets.nothing(), 0).predict(fit.apply(X))[0]

        def held_out() -> Floats:
            outputs = models.held_out()
            for index in np.unique(sets.owners[np.isnan(outputs[:, 0])]):
                outputs[sets.owners == index] = refitted(index, design.whole.X[sets[index]])
            self._gather_notes()
            return outputs

        def predict(X: Array) -> Floats:
            outputs = models.predict(X)
            for index in np.flatnonzero(np.isnan(outputs[:, :1, 0]).any(axis=1)):
                outputs[index] = refitted(index, X)
            self._gather_notes()
            return outputs

        return Deferred(held_out, predict)

    def choices(self, sets: RowSets) -> Ints:
        """The option that wins without each set. Each method takes the sets that are left."""
        risks = np.full((len(sets), len(self.spec.options)), np.nan)
        rule, threads = self.spec.rule, self.design.blocks.threads
        if risks.shape[1] == 1:
            return np.zeros(len(sets), np.intp)
        if rule.splitter is None and rule.form == "explained":
            self.note("undefined_score", _UNDEFINED)
            return np.zeros(len(sets), np.intp)

        def by_ridge(which: Ints, table: Ints, part: slice) -> None:
            folds = FoldStack(self.design, table[part])
            for (_, spec), members in self._families.items():
                alphas = [self.spec.options[member].value for member in members]
                risks[which[part, None], members] = ridge_risks(folds, spec, alphas, rule)

        def afresh(part: slice) -> None:
            risks[left[part.start]] = self._risks_afresh(sets[left[part.start]])

        with serial_blas():
            if self._has_pairs and len(singles := np.flatnonzero(sets.sizes == 1)):
                risks[singles] = self._risks_by_pairs(sets.rows[sets.bounds[singles]])
            left = np.flatnonzero(np.isnan(risks).any(axis=1))
            if self._is_ridge and not self._is_large:
                width = self.design.n_rows * max(self.design.n_columns, risks.shape[1])
                size = batch_size(width, least=8)
                for which, slots in (some := sets.select(left)).by_size():
                    work = partial(by_ridge, left[which], some.rows[slots])
                    in_batches("Choosing in each fold", work, len(which), size, threads)
            elif self._is_plain_vote:
                for which, slots in (some := sets.select(left)).by_size():
                    risks[left[which]] = self._risks_by_votes(some.rows[slots])
            left = np.flatnonzero(np.isnan(risks).any(axis=1))
            in_batches("Searching in each fold", afresh, len(left), 1, 1)
        return rule.winners(risks)

    @cached_property
    def _is_ridge(self) -> bool:
        """Whether the inner leave-one-out is that of ridge on fixed features."""
        rule, specs = self.spec.rule, [spec for _, spec in self._families]
        if rule.splitter is not None or (self.spec.steps_inside and self.design.steps.refitted):
            return False
        plain = all(isinstance(spec, RidgeSpec) and not spec.cut for spec in specs)
        return plain or rule.loss is signed_squares

    @property
    def _is_large(self) -> bool:
        """Whether a ridge engine for each set is quicker than all sets side by side."""
        n_rows, width = self.design.n_rows, self.design.n_columns
        large = n_rows > width and n_rows * width**2 > _MOST_STACKED_WORK
        return large and self.spec.rule.loss is not signed_squares

    @cached_property
    def _is_plain_vote(self) -> bool:
        """Whether it is that of unweighted neighbours, on features that folds only rescale."""
        rule, (spec, *others) = self.spec.rule, [spec for _, spec in self._families]
        plain = spec in (NeighborsSpec("euclidean"), NeighborsSpec("manhattan")) and not others
        fixed = not (self.spec.steps_inside or len(self.design.steps.gaps))
        return plain and fixed and rule.splitter is None and not rule.weighted

    def _risks_by_votes(self, table: Ints) -> Floats | float:
        ks, spec = np.array([one.value for one in self.spec.options]), self.spec.options[0].spec
        feasible = np.flatnonzero(ks < self.design.n_rows - table.shape[1])
        if len(table) < _LEAST_TO_RERANK or not len(feasible):
            return np.nan
        from leaveout._engines.choosing.neighbors import neighbour_risks

        power = 2 if spec.metric == "euclidean" else 1
        risks = np.full((len(table), len(ks)), np.inf)
        for part in slices(len(table), at_once(self.design.n_rows)):
            risks[part, feasible] = neighbour_risks(
                self.design, table[part], power, ks[feasible], self.spec.rule, self.seed
            )
        return risks

    @cached_property
    def _has_pairs(self) -> bool:
        """Whether the inner leave-one-out is the engines' exact leave-two-out."""
        rule, first = self.spec.rule, self.spec.options[0].spec
        if rule.splitter is not None or (self.design.needs_survey and not self.spec.steps_inside):
            return False
        if rule.loss is signed_squares and first.class_weight is not None:
            return False
        return all(engine.pairs_are_exact for engine in self._engines)

    def _risks_by_pairs(self, removed: Ints) -> Floats:
        """(removed, options) sums of the other rows' losses; NaN where the engines cannot tell."""
        whole, rule, n_rows = self.design.whole, self.spec.rule, self.design.n_rows
        weight = self.design.weights() if rule.weighted else np.ones(n_rows)
        risks = np.full((len(removed), len(self.spec.options)), np.nan)
        for option, engine, local in reversed(list(self._served())):
            try:
                if around := engine.neighbour_pairs(local):
                    others, outputs = around(whole)
                    alone = rule.loss(whole.y, self._held_out(engine, {local: option})[0]) * weight
                    changes = rule.loss(whole.y, outputs.swapaxes(0, 1)) * weight - alone
                    changes = sums_by(others.T.ravel(), changes.ravel(), n_rows)
                    risks[:, option] = (alone.sum() - alone + changes)[removed]
                    continue
                for part in slices(len(removed), batch_size(n_rows, least=256)):
                    if (quick := engine.pairs(removed[part], local)) is None:
                        return risks
                    outputs = to_host(quick(whole))
                    own = np.arange(len(outputs)), removed[part]
                    outputs[own] = np.nan
                    losses = rule.loss(whole.y, outputs)
                    losses[own] = 0
                    risks[part, option] = losses @ weight
            except ValueError:  # Two rows fewer are too few for this option, so it loses.
                risks[:, option] = np.inf
        return risks

    def _rest(self, removed: Ints) -> Design:
        """The design that the search sees without some rows."""
        design = self.design
        rows = design.whole.part(complement(removed, design.n_rows))
        if not self.spec.steps_inside:
            rows = replace(rows, X=design.affine(removed[None])[0].apply(rows.X))
            return Design.plain(rows, design.classes, 1)
        rows = replace(rows, rows=slice(0, len(rows)))
        return Design(ArrayBlocks(rows, 1), design.columns, rows, design.classes)

    def _risks_afresh(self, removed: Ints) -> Floats:
        """Each option's risk by engines on the other rows. One that cannot be fitted loses."""
        rest, rule = self._rest(removed), self.spec.rule
        y, weight = rest.whole.y, rest.weights() if rule.weighted else np.ones(rest.n_rows)
        codes = rule.splitter and rule.codes(y, np.arange(len(y)))
        risks, todo = np.full(len(self.spec.options), np.inf), list(self._families.values())
        for members in todo:
            try:
                engine = self._built(rest, members)
                outputs = self._held_out(engine, dict(enumerate(members)), codes)
            except ValueError:
                todo += [[member] for member in members if len(members) > 1]
            else:
                if codes is None:
                    risks[members] = rule.loss(y, outputs) @ weight
                else:
                    risks[members] = -rule.fold_scores(y, outputs, codes, weight).mean(axis=-1)
        if np.isnan(risks).all():
            self.note("undefined_score", _UNDEFINED)
        return np.where(np.isnan(risks), np.inf, risks)

    def _held_out(
        self, engine: Engine, candidates: dict[int, int], codes: Ints | None = None
    ) -> Floats:
        """(candidates, rows, outputs) outputs that have the exact held-out losses.

        `candidates` maps positions in the engine to options.
        """
        whole, loss, found = engine.design.whole, self.spec.rule.loss, {}
        folds = RowSets.partition(whole.positions if codes is None else codes)
        for given in engine.passes(None if codes is None else folds, list(candidates)):
            result = given.on(whole)
            outputs = np.array(to_host(result.outputs))
            doubtful = np.isnan(outputs[..., 0]) | (given.accuracy == "estimated")
            if given.accuracy == "bounded":
                doubtful |= (
                    loss.slack(whole.y, loss(whole.y, outputs), result.low, result.high) != 0
                )
            for candidate, own, rows in zip(given.candidates, outputs, doubtful, strict=True):
                if rows.any():
                    again = folds.select(np.unique(folds.owners[rows[folds.rows]]))
                    models = self._sure(engine, candidate, candidates[candidate], again)
                    own[again.rows] = models.held_out()
                found[candidate] = own
        return np.array([found[candidate] for candidate in candidates])

    def _gather_notes(self) -> None:
        for engine in self._engines:
            self.take_notes(engine)

    def set_cost(self, size: int) -> float:
        n_rows, width, count = self.design.n_rows, self.design.n_columns, len(self.spec.options)
        if self._is_ridge:
            return 3e-5 + n_rows * (1e-8 * (width + count) + 5e-10 * width * min(width, n_rows))
        folds = self.spec.rule.splitter.n_splits if self.spec.rule.splitter else n_rows
        each = sum(engine.pass_cost(folds, n_rows // folds) for engine in self._engines)
        return 1e-3 + 3e-4 * count + each

    def pass_cost(self, n_sets: int, size: int) -> float:
        if size == 1 and self._has_pairs:
            return 1e-8 * n_sets**2 * len(self.spec.options)
        return super().pass_cost(n_sets, size)
