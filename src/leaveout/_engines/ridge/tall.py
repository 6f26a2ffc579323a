"""Ridge with more rows than columns: one pass to sum the Gram matrix, and one to hold out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from operator import add, iadd

import numpy as np
from scipy.sparse import issparse

from leaveout._data.arrays import gap_columns, namespace, to_host
from leaveout._data.blocks import ArrayBlocks, Block
from leaveout._data.finite import LARGEST
from leaveout._data.memory import require_memory
from leaveout._data.row_sets import RowSets
from leaveout._data.splits import pass_width
from leaveout._engines.base import HeldOut, Narrowed, Pass
from leaveout._engines.linalg.cholesky import scaled_inverse_factor
from leaveout._engines.linear.frame import Frame, LinearModels
from leaveout._engines.ridge.base import RidgeEngine, RidgeSpec
from leaveout._engines.ridge.basis import Whitening
from leaveout._engines.ridge.condensed import Condensed, CondensedModels, worth_condensing
from leaveout._engines.ridge.gram import block_gram, moments_and_gram, root
from leaveout._engines.ridge.large_sets import normal_equations, penalise
from leaveout._engines.ridge.narrow import without_each_column
from leaveout._engines.ridge.passes import AlphaGrid, PairPass
from leaveout._engines.ridge.refitted import DriftedSteps, RefittedSteps
from leaveout._engines.ridge.solve import cut_margin, factor, unseen_directions
from leaveout._engines.ridge.unsubtracted import Unsubtracted
from leaveout._engines.ridge.update import Update
from leaveout._steps.columns import Affine
from leaveout._steps.design import Design
from leaveout._threads import SERIAL_SIZE, serial_blas_if
from leaveout._types import EPS, Array, Floats, Ints

# In multiplications. Below this a further pass is free, so the guards can be stricter.
_SMALL_WORK = 1e7
_UNSCREENED_WORK = 1e8
_FAVOURITES = 3
# Fewer sets than this are quicker to refit one by one.
_LEAST_ITERATED = 12
# The numbers that a sparse row counts as, in a pass that reads only its entries.
_SPARSE_WIDTH = 30


class TallRidge(RidgeEngine):
    def __init__(self, design: Design, spec: RidgeSpec, values: Sequence[float], seed: int) -> None:
        super().__init__(design, spec, values, seed)
        self._leverages: dict[float, Array] = {}
        self._folds: Condensed | None = None
        # That of all rows, once their Gram matrix has proved to have too few digits.
        self._root: Floats | None = None
        self._work = float(design.n_rows) * (design.n_columns + 1) ** 2

    @cached_property
    def frame(self) -> Frame:
        return self._summed[0]

    @cached_property
    def _summed(self) -> tuple[Frame, Floats]:
        """The frame, and the Gram matrix of its rows."""
        design, frame = self.design, None
        require_memory(12 * design.n_columns**2, f"Ridge on {design.n_columns:,} columns")
        if design.needs_survey and not design.surveyed:
            # The steps' pass sums it too, which serves if the head shows all the gaps.
            frame = self._frame(gap_columns(design.head.X))
            gram = design.survey(partial(moments_and_gram, frame), self._width(frame))
        if frame is None or not np.array_equal(design.steps.gaps, frame.gaps):
            frame = self._frame(design.steps.gaps)
            gram = design.reduce(partial(block_gram, frame), iadd, self._width(frame))
        if not gram.diagonal().max() < LARGEST**2:
            design.check_finite()
            if not np.isfinite(gram).all():
                raise ValueError("The sums of squares of X overflow. Rescale X or the weights.")
        return frame, gram

    def _width(self, frame: Frame) -> int:
        sparse = issparse(self.design.head.X)
        return min(frame.width, _SPARSE_WIDTH + len(frame.y_pivot)) if sparse else frame.width

    def root_without(self, rows: Ints) -> Floats:
        if len(rows) == self.design.n_rows:
            return np.empty((0, self.frame.width))
        return root(self.design.blocks, self.frame, rows)

    def refits_from(
        self, core: Floats, rows: Floats, sets: RowSets, fits: Affine, candidate: int
    ) -> LinearModels:
        if len(sets) < _LEAST_ITERATED or sets.sizes.mean() > self.design.n_columns:
            return super().refits_from(core, rows, sets, fits, candidate)
        steps, alpha = self.design.steps, self.values[candidate]
        solver = Unsubtracted(self.frame, steps, core, rows, alpha, self.spec.cut)
        models = self.frame.models(solver.parameters(sets, fits), fits)
        if len(left := models.unsafe):
            again = super().refits_from(core, rows, sets.select(left), fits[left], candidate)
            models.put(left, again)
        return models

    @property
    def _most_condition(self) -> float:
        return 1e4 if self._work < _SMALL_WORK else 1e7

    def _least_margin(self, condition: float) -> float:
        """The margin that keeps a held-out residual's error under about 1e-8 of its size."""
        floor = 1e-4 if self._work < _SMALL_WORK else 1e-6
        return min(max(1e8 * EPS * condition, floor), 1e-2)

    def _basis(self, alpha: float) -> Whitening:
        (frame, gram), full = self._summed, self.design.steps.full
        system, right = normal_equations(frame, gram, full)
        unpenalised = system.diagonal().copy()
        penalise(system, frame, full, alpha)
        if found := scaled_inverse_factor(system, self._most_condition):
            whiten, margin = found[0], self._least_margin(found[1])
            lifted, solution = frame.lift(whiten.T, full).T, whiten.T @ right
            basis = Whitening(alpha, whiten, lifted, solution, margin, None, not len(frame.gaps))
        else:
            basis = self._stable_basis(alpha)
        if not self.spec.cut:
            return basis
        np.fill_diagonal(system, unpenalised)
        margin = cut_margin(frame, system, basis.whiten, full.scale, self.spec.cut)
        # A fold's own scale can lower the ratio too.
        margin *= 4 if self.design.steps.refitted else 1
        return replace(basis, least_margin=max(basis.least_margin, margin))

    def _stable_basis(self, alpha: float) -> Whitening:
        (frame, gram), steps = self._summed, self.design.steps
        if self._root is None:
            self._root = root(self.design.blocks, frame, np.empty(0, np.intp), gram)
        found = factor(frame, self._root, steps.full, alpha)
        whiten, solution, unseen = found.whiten, found.solution, None
        lifted, margin = frame.lift(whiten.T, steps.full).T, self._least_margin(found.condition)
        if (count := len(whiten) - whiten.shape[1]) and steps.refitted:
            # A fold's own scale shares the slopes out differently among collinear columns.
            ones = frame.features(gram[0], steps.full)
            unseen = unseen_directions(frame, ones, whiten, steps.full.scale)
            if alpha:
                whiten, unseen = np.hstack([whiten, unseen / np.sqrt(alpha)]), None
                lifted = np.pad(lifted, ((0, 0), (0, count)))
                solution = np.pad(solution, ((0, count), (0, 0)))
        return Whitening(alpha, whiten, lifted, solution, margin, unseen=unseen)

    @cached_property
    def _bands(self) -> dict[float, Whitening]:
        """For each alpha, a basis that serves it. One usually serves all."""
        design, bands, basis, alphas = self.design, {}, None, sorted(set(self.values))
        with serial_blas_if(self._work > _SMALL_WORK / 10 and design.n_columns <= 4 * SERIAL_SIZE):
            for alpha in alphas:
                # The basis of alpha = 0 lacks the directions that a refitted scaler needs.
                alone = basis is not None and basis.alpha == 0 and design.steps.refitted
                if basis is None or alone or not basis.reaches(alpha, self._most_condition):
                    basis = self._basis(alpha)
                    if alpha != alphas[-1]:
                        basis = basis.diagonalised(design.steps.full.scale)
                bands[alpha] = basis
        return bands

    def _basis_of(self, candidate: int) -> Whitening:
        alpha = self.values[candidate]
        return self._bands[alpha].at(alpha)

    def passes(self, folds: RowSets | None, candidates: Sequence[int]) -> Iterator[Pass]:
        if folds is not None:
            models = self.without_folds(folds, np.arange(len(folds))[:, None], candidates)
            if models is None:
                yield from super().passes(folds, candidates)
            else:
                one_out = partial(models.one_out, self.coefficients(candidates[0]))
                width = pass_width(len(folds), self.frame.width) + len(candidates)
                yield Pass("exact", candidates, one_out, width)
            return
        for basis, members in self._by_basis(candidates).items():
            outputs = len(members) * len(self.frame.y_pivot)
            on = self._pass(basis, members)
            screens = isinstance(on, DriftedSteps) and len(members) > 1
            entries_only = isinstance(on, AlphaGrid) and on.basis.triangular and not on.kept
            width = max(self._width(self.frame) if entries_only else self.frame.width, outputs)
            yield Pass("bounded" if screens else "exact", members, on, width)

    def _by_basis(self, candidates: Sequence[int]) -> dict[Whitening, list[int]]:
        by_basis: dict[Whitening, list[int]] = {}
        for candidate in sorted(candidates, key=self.values.__getitem__):
            by_basis.setdefault(self._bands[self.values[candidate]], []).append(candidate)
        return by_basis

    def squared_errors(self, by_target: bool) -> Floats:
        """Each candidate's mean square of the rows' held-out errors, NaN if a row is unsafe.

        The rows must be on the host, with no steps to refit.
        """
        frame, targets = self.frame, len(self.frame.y_pivot)
        found: dict[int, Floats] = {}
        for basis, members in self._by_basis(range(len(self.values))).items():
            grid = AlphaGrid(frame, basis, np.array(self.values)[members])
            pooled = not by_target and len(members) > 3 and targets > 2 * frame.n_inputs
            work = grid.pooled_errors() if pooled else grid.squared_errors
            sums = self.design.reduce(work, add, frame.width)
            found |= dict(zip(members, sums if by_target else sums.sum(1) / targets, strict=True))
        return np.array([found[candidate] for candidate in sorted(found)]) / self._summed[1][0, 0]

    def coefficients_by_target(self, candidates: Ints) -> LinearModels:
        frame, alphas = self.frame, np.array(self.values)[candidates]
        parameters = np.empty((len(alphas), frame.intercept + len(frame.pivot)))
        for basis, members in self._by_basis(np.unique(candidates).tolist()).items():
            own = np.isin(candidates, members)
            parameters[own] = (basis.gains(alphas[own]) * basis.solution.T[own]) @ basis.whiten.T
        return frame.models(parameters[None], self.design.steps.full.repeated(1))

    def _pass(self, band: Whitening, members: list[int]) -> Callable[[Block], HeldOut]:
        frame, steps = self.frame, self.design.steps
        alphas, alone = np.array([self.values[c] for c in members]), len(members) == 1
        known = {0: self._leverages[alphas[0]]} if alone and alphas[0] in self._leverages else {}
        very_tall = self._work > 10 * _SMALL_WORK and self.design.n_rows > 100 * len(frame.pivot)
        if alone and not known and band.penalty is not None and very_tall:
            band = self._basis(alphas[0])  # A triangular basis of its own makes a quicker pass.
        elif alone:
            band = band.at(alphas[0])
        elif band.penalty is None:  # Repeats of one alpha.
            band = band.diagonalised(steps.full.scale)
        grid = AlphaGrid(frame, band, alphas)
        if not steps.refitted:
            grid.kept = known if alone else self._favourites(grid)
            return grid
        update = Update(frame, band, steps, self._summed[1])
        # Without an intercept, a fold's own centre moves every row, which a drift does not cover.
        centred = len(update.extra) > len(frame.gaps)
        if not centred and (alone or self._work * len(self.values) > _UNSCREENED_WORK):
            return DriftedSteps(grid, update)
        return RefittedSteps(grid, update)

    def _favourites(self, grid: AlphaGrid) -> dict[int, Array]:
        """Arrays for the grid to keep leverages in, which spare the winner most of its own pass.

        Generalised cross-validation, which needs no pass, picks the likely winners.
        """
        design, basis = self.design, grid.basis
        if not isinstance(design.blocks, ArrayBlocks) or self._work < 10 * _SMALL_WORK:
            return {}
        assert basis.penalty is not None
        seen = grid.gains * (1 - basis.alpha * basis.penalty)
        explained = (grid.gains * (2 - seen)) @ (basis.solution**2).sum(axis=1)
        targets = to_host(design.blocks.whole.y) - self.frame.y_pivot
        errors = np.einsum("i,it,it", design.weights(), targets, targets) - explained
        likely = np.argsort(errors / (design.n_rows - seen.sum(axis=1)) ** 2)[:_FAVOURITES]
        y = design.blocks.whole.y[:, 0]
        for alpha in set(grid.alphas[likely]) - self._leverages.keys():
            self._leverages[alpha] = namespace(y).full_like(y, np.nan)
        return {int(position): self._leverages[grid.alphas[position]] for position in likely}

    def without_folds(
        self, folds: RowSets, table: Ints, candidates: Sequence[int]
    ) -> CondensedModels | None:
        frame = self.frame
        if not worth_condensing(self.design, folds):
            return None
        if self._folds is None or self._folds.folds is not folds:
            self._folds = Condensed(self.design, frame, folds)
        # Where the Gram matrix of all rows has too few digits for some basis, so has a fold's.
        stable = bool(self._bands) and self._root is not None
        models = [self._folds.models(self, candidate, table, stable) for candidate in candidates]
        return CondensedModels(self._folds.codes, table, LinearModels.joined(models))

    def outputs_at(self, row_sets: RowSets, scored: RowSets, candidate: int) -> Floats:
        """The correction for class shares scores just the first row of each set."""
        firsts = row_sets.sizes.all() and RowSets.singles(row_sets.rows[row_sets.bounds[:-1]])
        if self.n_outputs > 2 and not self.design.steps.refitted and scored.equals(firsts):
            outputs, ask = np.empty((len(scored), self.n_outputs)), self.updater(candidate)
            for which, _, found in self.by_batch(row_sets, ask.first_outputs):
                outputs[which] = found
            if not np.isnan(outputs).any():
                return outputs
        return super().outputs_at(row_sets, scored, candidate)

    def updater(self, candidate: int) -> Update:
        # A set's own factorisation would not show whether the cut drops anything.
        condition = 0.0 if self.spec.cut else self._most_condition
        basis, gram = self._basis_of(candidate), self._summed[1]
        return Update(self.frame, basis, self.design.steps, gram, condition)

    def pairs(self, removed: Ints, candidate: int) -> Callable[[Block], Array] | None:
        basis = self._basis_of(candidate)
        if basis.least_margin > 0.5:
            return None
        return PairPass(self.frame, basis, self.design.take(removed))

    def without_columns(self, columns: Ints, candidate: int) -> Iterator[Narrowed]:
        design, frame, update = self.design, self.frame, self.updater(candidate)
        plain = frame.intercept or not any(column.shifted for column in design.columns)
        dense = isinstance(design.whole.X, np.ndarray) and len(frame.y_pivot) == 1
        if plain and dense and update.basis.triangular and design.n_columns > 1:
            yield from without_each_column(update, design.whole, columns)

    def set_cost(self, size: int) -> float:
        width = self.design.n_columns + 2
        if self.spec.cut and self._basis_of(0).least_margin > 0.5:
            return 5e-4 + 3e-9 * width**3
        solve = 2e-7 + size * width * (1e-8 + 1e-10 * width + 4e-10 * (self.n_outputs - 1))
        solve *= 5 if self.design.steps.refitted else 1
        return solve + (size > 2) * (3e-6 + 1e-10 * min(size, width) ** 2 * max(size, width))
