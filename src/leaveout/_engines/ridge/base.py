"""What tall and wide ridge share: batches of sets, and stable refits where the update is unsafe."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leaveout._data.arrays import to_host
from leaveout._data.blocks import Block, batch_size, slices
from leaveout._data.row_sets import RowSets
from leaveout._engines.base import Engine
from leaveout._engines.linear.frame import Frame, LinearModels
from leaveout._engines.ridge.solve import Factor, factor, shortened
from leaveout._progress import progress
from leaveout._steps.columns import Affine
from leaveout._steps.design import Design, typical
from leaveout._threads import serial_blas, spread
from leaveout._types import Array, Floats, Ints

# Out of core, sets are fetched a pass at a time. A budget that grows with n bounds the passes.
_FETCHED_FLOATS, _FETCHED_FOR_EACH_ROW = 2**23, 3
# Some sets of one size, their slots in the rows of all sets, and where to get those rows.
Job = tuple[Ints, Ints, Callable[[Ints], Block]]


@dataclass(frozen=True)
class RidgeSpec:
    """`cut` drops singular values below that share of the largest, as LinearRegression does."""

    intercept: bool
    cut: float = 0.0


@dataclass(frozen=True)
class Batch:
    """Sets of one size: their (sets, size) rows, those rows in a flat block, and their steps."""

    rows: Ints
    block: Block
    fits: Affine | None


class Updater(ABC):
    """Closed-form answers without each set of a batch, NaN where they would be unsafe."""

    @abstractmethod
    def models(self, batch: Batch) -> LinearModels: ...

    def own_outputs(self, batch: Batch) -> Floats:
        """Each model's (sets, size, targets) outputs at its left-out rows."""
        X = batch.block.X
        return self.models(batch).at_own(X.reshape(*batch.rows.shape, X.shape[1]))


class RidgeEngine(Engine):
    """Candidate values are alphas."""

    def __init__(self, design: Design, spec: RidgeSpec, values: Sequence[float], seed: int) -> None:
        super().__init__(design, spec, values, seed)
        self._core: tuple[bytes, Floats] | None = None

    @cached_property
    def frame(self) -> Frame:
        return self._frame(self.design.steps.gaps)

    def _frame(self, gaps: Ints) -> Frame:
        y_pivot = typical(self.design.head.y) * self.spec.intercept
        return Frame(self.spec.intercept, self.design.pivot, y_pivot, gaps)

    def without(self, row_sets: RowSets, candidate: int) -> "RidgeModels":
        return RidgeModels(self, row_sets, candidate)

    def first_outputs(self, row_sets: RowSets, candidate: int) -> Floats:
        return self.without(row_sets, candidate).closed_form()

    @abstractmethod
    def updater(self, candidate: int) -> Updater | None:
        """None where only refits are safe."""

    @abstractmethod
    def root_without(self, rows: Ints) -> Floats:
        """A matrix with the same Gram matrix as the weighted augmented rows other than `rows`."""

    def pass_cost(self, n_sets: int, size: int) -> float:
        n_rows, width = self.design.n_rows, self.design.n_columns
        each = 1e-10 * n_rows * width * min(n_rows, width) + 1e-8 * n_sets * (size > 1) * width**2
        return (5 + len(self.values)) * each

    def batch_width(self, size: int) -> int:
        return max(size, 1) * self.frame.width

    def factor(self, root: Floats, fit: Affine, alpha: float, cut: float) -> Factor:
        frame = self.frame
        mass = float(np.linalg.norm(root[:, 0]))
        if not mass:
            raise ValueError("A fold leaves no row with a sample_weight above zero.")
        found = factor(
            frame.features(root, fit),
            root[:, frame.n_inputs :],
            scale=fit.scale,
            alpha=alpha,
            offsets=mass * abs(frame.pivot),
            intercept=frame.intercept,
            cut=cut,
        )
        if found.truncated:
            self.note(
                "singular_value_cut",
                f"LinearRegression drops singular values below tol={cut:g} times the largest, and "
                "here that discards real signal. The answer is for that model, fold by fold. For "
                "true least squares, standardise the columns or use Ridge(alpha=0).",
            )
        return found

    def refits(self, sets: RowSets, candidate: int) -> Iterator[LinearModels]:
        """A stable fit without each set in turn, which adds the other rows and never subtracts."""
        union = np.unique(sets.rows)
        if self._core is None or self._core[0] != union.tobytes():
            self._core = (union.tobytes(), self.root_without(union))
        core, block = self._core[1], self.design.take(union)
        augmented = to_host(self.frame.weighted_rows(block))
        local = RowSets(np.searchsorted(union, sets.rows), sets.bounds)

        def fit(index: int) -> Affine:
            return self.design.affine(sets[index][None], to_host(block.X[local[index]])[None])

        return self.refits_from(core, augmented, local, fit, candidate)

    def refits_from(
        self,
        core: Floats,
        rows: Floats,
        sets: RowSets,
        steps_without: Callable[[int], Affine],
        candidate: int,
    ) -> Iterator[LinearModels]:
        """For each set, the fit on `core` and the weighted augmented `rows` outside that set."""
        with progress("Refitting a few folds", len(sets)) as advance:
            for index, root in enumerate(
                _roots(core, rows, np.arange(len(rows)), sets, 0, len(sets))
            ):
                fits = steps_without(index)
                found = self.factor(root, fits[0], self.values[candidate], self.spec.cut)
                yield self.frame.models((found.whiten @ found.solution).T[None], fits)
                advance(1)


def _roots(
    root: Floats, rows: Floats, pending: Ints, sets: RowSets, start: int, stop: int
) -> Iterator[Floats]:
    """For each of the sets start..stop, `root` joined with the `pending` rows outside that set.

    Halving the sets lets each half share the rows that none of its sets removes.
    """
    needed = np.unique(sets.rows[sets.bounds[start] : sets.bounds[stop]])
    root = np.vstack([root, rows[np.setdiff1d(pending, needed, assume_unique=True)]])
    if stop - start == 1:
        yield root
        return
    root = shortened(root, 2)
    middle = (start + stop) // 2
    yield from _roots(root, rows, needed, sets, start, middle)
    yield from _roots(root, rows, needed, sets, middle, stop)


class RidgeModels:
    def __init__(self, engine: RidgeEngine, sets: RowSets, candidate: int) -> None:
        self._engine, self._sets, self._candidate = engine, sets, candidate

    def closed_form(self) -> Floats:
        """`held_out`, with NaN for the sets that need a refit."""
        outputs = np.full((len(self._sets.rows), len(self._engine.frame.y_pivot)), np.nan)
        for _, slots, values in self._updated(lambda updater, batch: updater.own_outputs(batch)):
            outputs[slots] = values
        return outputs

    def held_out(self) -> Floats:
        engine, sets, outputs = self._engine, self._sets, self.closed_form()
        unsafe = np.unique(sets.owners[np.isnan(outputs[:, 0])])
        if len(unsafe):
            again = sets.select(unsafe)
            X, slots = engine.design.take(again.rows).X, sets.slots(unsafe)
            with serial_blas():
                for index, model in enumerate(engine.refits(again, self._candidate)):
                    part = slice(again.bounds[index], again.bounds[index + 1])
                    outputs[slots[part]] = model.predict(X[part])[0]
        return outputs

    def predict(self, X: Array) -> Floats:
        return self.linear.predict(X)

    @cached_property
    def linear(self) -> LinearModels:
        engine = self._engine
        models = LinearModels.unknown(engine.frame, len(self._sets))
        for which, _, found in self._updated(lambda updater, batch: updater.models(batch)):
            models.put(which, found)
        unsafe = np.flatnonzero(np.isnan(models.level[:, 0]))
        if len(unsafe):
            refits = engine.refits(self._sets.select(unsafe), self._candidate)
            for index, model in zip(unsafe, refits, strict=True):
                models.put(index, model)
        return models

    def _updated(
        self, ask: Callable[[Updater, Batch], Array]
    ) -> Iterator[tuple[Ints, Ints, Array]]:
        """For each batch: its sets, their slots in `rows`, and what `ask` gives for it."""
        engine, sets, design = self._engine, self._sets, self._engine.design
        updater = engine.updater(self._candidate)
        if updater is None:
            return
        # Rows of no weight can pad large sets to one size, unless steps would count them.
        padded = not design.steps.refitted and sets.sizes.max(initial=0) > 16

        def work(job: Job) -> tuple[Ints, Ints, Array]:
            which, slots, take = job
            rows = sets.rows[slots]
            block = take(rows.ravel()).mapped(to_host)
            if padded:
                own = (np.diff(slots, prepend=-1) > 0).ravel()
                block = replace(block, weight=own * (1.0 if block.weight is None else block.weight))
            values = block.X.reshape(*rows.shape, design.n_columns)
            fits = design.affine(rows, values) if design.steps.refitted else None
            return which, slots, ask(updater, Batch(rows, block, fits))

        def jobs(some: Ints, take: Callable[[Ints], Block]) -> Iterator[Job]:
            own = sets if len(some) == len(sets) else sets.select(some)
            for which, slots in own.by_similar_size() if padded else own.by_size():
                size = slots.shape[1]
                at_once = batch_size(
                    engine.batch_width(size), least=(4096 if padded else 256) // max(size, 1)
                )
                for part in slices(len(which), at_once):
                    yield some[which[part]], slots[part] + sets.bounds[some[0]], take

        if design.blocks.resident:
            yield from spread(work, jobs(np.arange(len(sets)), design.take), design.blocks.threads)
            return
        # Folds are numbered by their first rows, so a run of them may lie in a few parts of a file.
        budget = max(_FETCHED_FLOATS, _FETCHED_FOR_EACH_ROW * design.n_rows)
        rounds = sets.bounds[:-1] * design.n_columns // budget
        for some in RowSets.partition(np.unique(rounds, return_inverse=True)[1]):
            rows = np.unique(sets.rows[sets.bounds[some[0]] : sets.bounds[some[-1] + 1]])
            yield from spread(work, jobs(some, design.take(rows).at), design.blocks.threads)
