"""What tall and wide ridge share: batches of sets, and stable refits where the update is unsafe."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Protocol

import numpy as np
from scipy.sparse import issparse

from leaveout._data.arrays import to_host
from leaveout._data.blocks import Block, batch_size, slices
from leaveout._data.memory import at_once
from leaveout._data.row_sets import RowSets
from leaveout._data.splits import Splits
from leaveout._engines.base import Engine
from leaveout._engines.linear.frame import Frame, LinearModels
from leaveout._engines.ridge.direct import direct_outputs, solves_directly
from leaveout._engines.ridge.solve import refit, shortened
from leaveout._progress import progress
from leaveout._steps.columns import Affine
from leaveout._steps.design import typical
from leaveout._threads import serial_blas, spread
from leaveout._types import Array, Floats, Ints

_CUT = (
    "LinearRegression drops singular values below tol={:g} times the largest, and here that "
    "discards real signal. The answer is for that model, fold by fold. For true least squares, "
    "standardise the columns or use Ridge(alpha=0)."
)


@dataclass(frozen=True)
class RidgeSpec:
    """`cut` drops singular values below that share of the largest, as LinearRegression does."""

    intercept: bool
    cut: float = 0.0


@dataclass(frozen=True)
class Batch:
    """Sets of one size: their (sets, size) rows, those rows augmented and flat, and their steps."""

    rows: Ints
    augmented: Array
    weight: Array | None
    fits: Affine

    def outputs(self, frame: Frame, parameters: Floats) -> Floats:
        """Each set's (size, targets) outputs at its rows, by its (targets, parameters) model."""
        rows = self.augmented.reshape(*self.rows.shape, frame.width)[..., : frame.n_inputs]
        return rows @ frame.lift(parameters, self.fits[:, None]).mT + frame.y_pivot


class Updater(Protocol):
    """Closed-form answers without each set of a batch, NaN where they would be unsafe."""

    def models(self, batch: Batch) -> LinearModels: ...

    def own_outputs(self, batch: Batch) -> Floats:
        """Each model's (sets, size, targets) outputs at its left-out rows."""


class RidgeEngine(Engine):
    """Candidate values are alphas."""

    linear_in_y = True
    # Each candidate asks for the same refits, so the root of the other rows is kept.
    _core: tuple[bytes, Floats] | None = None

    @cached_property
    def frame(self) -> Frame:
        return self._frame(self.design.steps.gaps)

    def _frame(self, gaps: Ints) -> Frame:
        y = self.design.head.y
        y_pivot = typical(y) * self.spec.intercept
        # Many targets that lie round 0 anyway are not worth a copy.
        y_pivot *= y.shape[1] == 1 or (abs(y_pivot) > 8 * y.std(axis=0)).any()
        return Frame(self.spec.intercept, self.design.pivot, y_pivot, gaps)

    def without(self, row_sets: RowSets, candidate: int) -> "RidgeModels":
        return RidgeModels(self, row_sets, candidate)

    def under(self, splits: Splits, candidates: Sequence[int]) -> Floats | None:
        alphas = [self.values[candidate] for candidate in candidates]
        return direct_outputs(self.design, splits, alphas, self.spec.intercept, self.spec.cut)

    def coefficients(self, candidate: int) -> LinearModels:
        """The model on all rows, in the raw units of the design's columns."""
        return self.without(RowSets.nothing(), candidate).by_coefficients

    def coefficients_by_target(self, candidates: Ints) -> LinearModels:
        """Like `coefficients`, with a candidate for each target."""
        first, *others = np.unique(candidates).tolist()
        models = self.coefficients(first)
        for candidate in others:
            own, found = candidates == candidate, self.coefficients(candidate)
            models.at_pivot[:, own] = found.at_pivot[:, own]
            models.slopes[:, own] = found.slopes[:, own]
        return models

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

    def under_cost(self, splits: Splits) -> float:
        if not solves_directly(self.design, splits):
            return super().under_cost(splits)
        width = self.design.n_columns + 2
        each = (2 + len(self.values)) * width**2 * (5e-9 + 4e-11 * width)
        rows = splits.n_rows if splits.is_forward else len(splits) * splits.mean_removed
        return len(splits) * each + 1e-9 * rows * width**2

    def by_batch(
        self, sets: RowSets, ask: Callable[[Batch], Array]
    ) -> Iterator[tuple[Ints, Ints, Array]]:
        """For each batch: its sets, their slots in `sets.rows`, and what `ask` gives for it."""
        design, steps = self.design, self.design.steps
        # Rows of no weight can pad large sets to one size, unless steps would count them.
        padded = not steps.refitted and sets.sizes.max(initial=0) > 16
        # Dense products gain from long batches. Very wide sparse ones gain more from the cache.
        thin = issparse(design.head.X) and design.n_columns > 10 * design.n_rows
        least = 4096 if padded else 16 if thin else 256

        def work(job: tuple[Ints, Ints]) -> tuple[Ints, Ints, Array]:
            which, slots = job
            rows = sets.rows[slots]
            block = take(rows.ravel()).mapped(to_host)
            weight, fits = block.weight, steps.full.repeated(len(rows))
            if padded:
                own = (np.diff(slots, prepend=-1) > 0).ravel()
                weight = own * (1.0 if weight is None else weight)
            if steps.refitted:
                fits = design.affine(rows, block.X.reshape(*rows.shape, design.n_columns))
            return which, slots, ask(Batch(rows, self.frame.rows(block), weight, fits))

        def jobs(own: RowSets, first: int) -> Iterator[tuple[Ints, Ints]]:
            for which, slots in own.by_similar_size() if padded else own.by_size():
                size = max(slots.shape[1], len(self.frame.y_pivot))
                count = batch_size(size * self.frame.width, least=least // size)
                for part in slices(len(which), count):
                    yield first + which[part], sets.bounds[first] + slots[part]

        take: Callable[[Ints], Block] = design.take
        if design.blocks.resident:
            yield from spread(work, jobs(sets, 0), design.blocks.threads)
            return
        # Each fetch costs a pass, so their size grows with n. Folds are numbered by their first
        # rows, so a run of them may lie in a few parts of a file.
        fetched = max(2 * at_once(design.n_columns), 3 * design.n_rows // design.n_columns, 1)
        rounds = np.unique(sets.bounds[:-1] // fetched, return_inverse=True)[1]
        for some in RowSets.partition(rounds):
            own = sets.select(some)
            take = design.take(np.unique(own.rows)).at
            yield from spread(work, jobs(own, some[0]), design.blocks.threads)

    def refits(self, sets: RowSets, candidate: int) -> LinearModels:
        """A stable fit without each set, which adds the other rows and never subtracts."""
        design, union = self.design, np.unique(sets.rows)
        if self._core is None or self._core[0] != union.tobytes():
            self._core = (union.tobytes(), self.root_without(union))
        core, block = self._core[1], design.take(union)
        local = RowSets(np.searchsorted(union, sets.rows), sets.bounds)
        fits = [design.affine(union[own][None], to_host(block.X[own])[None]) for own in local]
        rows = to_host(self.frame.weighted_rows(block))
        return self.refits_from(core, rows, local, joined_fits(fits), candidate)

    def refits_from(
        self, core: Floats, rows: Floats, sets: RowSets, fits: Affine, candidate: int
    ) -> LinearModels:
        """For each set and its steps, the fit on `core` and the weighted `rows` outside the set."""
        roots, found, cut = _roots(core, rows, np.arange(len(rows)), list(sets)), [], self.spec.cut
        alpha, truncated = self.values[candidate], False
        with progress("Refitting a few folds", len(sets)) as advance:
            for index, root in enumerate(roots):
                own, truncated = refit(self.frame, root, fits[index], alpha, cut, truncated)
                if truncated:
                    self.note("singular_value_cut", _CUT.format(cut))
                found.append(own)
                advance(1)
        return self.frame.models(np.array(found), fits)


def joined_fits(fits: Sequence[Affine]) -> Affine:
    """The fits of some sets, one after another."""
    parts = ((fit.fill, fit.center, fit.scale, fit.lost) for fit in fits)
    return Affine(*map(np.vstack, zip(*parts, strict=True)))


def _roots(root: Floats, rows: Floats, pending: Ints, sets: list[Ints]) -> Iterator[Floats]:
    """For each of the `sets`, `root` joined with the `pending` rows outside that set.

    Halving the sets lets each half share the rows that none of its sets removes.
    """
    needed = np.unique(np.concatenate(sets))
    root = np.vstack([root, rows[np.setdiff1d(pending, needed, assume_unique=True)]])
    if len(sets) == 1:
        yield root
        return
    root = shortened(root, 1.2)
    yield from _roots(root, rows, needed, sets[: len(sets) // 2])
    yield from _roots(root, rows, needed, sets[len(sets) // 2 :])


@dataclass(frozen=True, eq=False)
class RidgeModels:
    """The closed form's answers, and stable refits for the sets that it cannot vouch for."""

    engine: RidgeEngine
    sets: RowSets
    candidate: int

    def closed_form(self) -> Floats:
        """`held_out`, with NaN for the sets that need a refit."""
        outputs = np.full((len(self.sets.rows), len(self.engine.frame.y_pivot)), np.nan)
        if updater := self.engine.updater(self.candidate):
            for _, slots, values in self.engine.by_batch(self.sets, updater.own_outputs):
                outputs[slots] = values
        return outputs

    def held_out(self) -> Floats:
        engine, sets, outputs = self.engine, self.sets, self.closed_form()
        if len(unsafe := np.unique(sets.owners[np.isnan(outputs[:, 0])])):
            again = sets.select(unsafe)
            X, slots = engine.design.take(again.rows).X, sets.slots(unsafe)
            with serial_blas():
                models = engine.refits(again, self.candidate)
            for index, (start, stop) in enumerate(pairwise(again.bounds)):
                outputs[slots[start:stop]] = models[index : index + 1].predict(X[start:stop])[0]
        return outputs

    def predict(self, X: Array) -> Floats:
        return self.by_coefficients.predict(X)

    @cached_property
    def by_coefficients(self) -> LinearModels:
        engine = self.engine
        models = LinearModels.unknown(engine.frame, len(self.sets))
        if updater := engine.updater(self.candidate):
            for which, _, found in engine.by_batch(self.sets, updater.models):
                models.put(which, found)
        if len(unsafe := models.unsafe):
            models.put(unsafe, engine.refits(self.sets.select(unsafe), self.candidate))
        return models
