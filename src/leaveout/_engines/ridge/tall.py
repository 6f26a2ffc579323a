"""Ridge with more rows than columns: one pass to sum the Gram matrix, and one to hold out."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from operator import add

import numpy as np
from scipy.linalg import null_space

from leaveout._data.arrays import namespace
from leaveout._data.blocks import ArrayBlocks, Block
from leaveout._data.finite import LARGEST
from leaveout._data.memory import require_memory
from leaveout._data.row_sets import RowSets
from leaveout._data.splits import pass_width
from leaveout._engines.base import HeldOut, Pass
from leaveout._engines.linalg.cholesky import scaled_inverse_factor
from leaveout._engines.linear.frame import Frame, LinearModels
from leaveout._engines.ridge.base import RidgeEngine, RidgeSpec
from leaveout._engines.ridge.basis import Basis
from leaveout._engines.ridge.condensed import Condensed, FoldModels, OneFoldOut, worth_condensing
from leaveout._engines.ridge.gram import block_gram, gram, moments_and_gram, root
from leaveout._engines.ridge.passes import AlphaGrid, OneAlpha, TwoOut
from leaveout._engines.ridge.refitted import DriftedSteps, RefittedSteps
from leaveout._engines.ridge.update import Update
from leaveout._engines.ridge.updater import TallUpdater
from leaveout._steps.design import Design
from leaveout._threads import SERIAL_SIZE, serial_blas_if
from leaveout._types import EPS, Array, Floats, Ints

# In multiplications. Below this a further pass is free, so the guards can be stricter.
_SMALL_WORK = 1e7
_UNSCREENED_WORK = 1e8
_FAVOURITES = 3


class TallRidge(RidgeEngine):
    def __init__(self, design: Design, spec: RidgeSpec, values: Sequence[float], seed: int) -> None:
        super().__init__(design, spec, values, seed)
        self._leverages: dict[float, Array] = {}
        self._folds: Condensed | None = None

    @cached_property
    def frame(self) -> Frame:
        _ = self._surveyed_gram  # The frame needs the steps, which that pass fits.
        return self._frame(self.design.steps.gaps)

    @cached_property
    def _surveyed_gram(self) -> Floats | None:
        """The steps' pass sums the Gram matrix too, which serves if the head shows all the gaps."""
        design = self.design
        require_memory(12 * design.n_columns**2, f"Ridge on {design.n_columns:,} columns")
        if not design.needs_survey or design.surveyed:
            return None
        frame = self._frame(design.head_gaps)
        total = design.survey(partial(moments_and_gram, frame), frame.width)
        return total if np.array_equal(design.steps.gaps, frame.gaps) else None

    @cached_property
    def _gram(self) -> Floats:
        design, total = self.design, self._surveyed_gram
        if total is None:
            total = design.reduce(partial(block_gram, self.frame), add, self.frame.width)
        if not total.diagonal().max() < LARGEST**2:
            design.check_finite()
            if not np.isfinite(total).all():
                raise ValueError("The sums of squares of X overflow. Rescale X or the weights.")
        return total

    @cached_property
    def _root(self) -> Floats:
        return root(self.design.blocks, self.frame, self._gram)

    def root_without(self, rows: Ints) -> Floats:
        if len(rows) == self.design.n_rows:
            return np.empty((0, self.frame.width))
        blocks = self.design.blocks
        return root(blocks, self.frame, gram(blocks, self.frame, rows), rows)

    @property
    def _work(self) -> float:
        return float(self.design.n_rows) * (self.design.n_columns + 1) ** 2

    @property
    def _is_very_tall(self) -> bool:
        """Whether a factorisation costs nothing beside a pass."""
        return self._work > 10 * _SMALL_WORK and self.design.n_rows > 100 * self.design.n_columns

    @cached_property
    def _most_condition(self) -> float:
        if self._work < _SMALL_WORK:
            return 1e4
        # A level seen once has a leverage near 1. Without spare digits, each would cost a refit.
        inputs, one_row = slice(1, self.frame.marks.start), self._gram[0, 0] / self.design.n_rows
        sums, squares = self._gram[0, inputs], self._gram.diagonal()[inputs]
        lone = np.isclose(sums, squares, atol=0) & (sums > 0) & (sums < 1.5 * one_row)
        return 1e4 if lone.sum() > 3 else 1e7

    def _least_margin(self, condition: float) -> float:
        """The margin that keeps a held-out residual's error under about 1e-8 of its size."""
        floor = 1e-4 if self._work < _SMALL_WORK else 1e-6
        return min(max(1e8 * EPS * condition, floor), 1e-2)

    def _basis(self, alpha: float) -> Basis:
        total, frame, full = self._gram, self.frame, self.design.steps.full
        products = frame.features(total, full)
        system = frame.features(products[: frame.n_inputs].T, full)
        slopes = np.arange(int(frame.intercept), len(system))
        system[slopes, slopes] += alpha * full.scale**2
        if (found := scaled_inverse_factor(system, self._most_condition)) is not None:
            whiten, condition = found
            solution = whiten.T @ products[frame.n_inputs :].T
            lifted, triangular = frame.lift(whiten, full), not len(frame.gaps)
            basis = Basis(
                alpha, whiten, lifted, solution, self._least_margin(condition), None, triangular
            )
        else:
            basis = self._stable_basis(alpha)
        if self.spec.cut:
            basis = replace(basis, least_margin=max(basis.least_margin, self._cut_margin(basis)))
        return basis

    def _stable_basis(self, alpha: float) -> Basis:
        frame, steps = self.frame, self.design.steps
        found = self.factor(self._root, steps.full, alpha, cut=0)
        whiten, lifted, solution = (
            found.whiten,
            frame.lift(found.whiten, steps.full),
            found.solution,
        )
        unseen = len(whiten) - whiten.shape[1]
        if unseen and alpha and steps.refitted:
            # A fold's own scale shares the slopes out differently among collinear columns.
            scale, first = steps.full.scale[:, None], int(frame.intercept)
            seen = np.linalg.qr(scale * whiten[first:, first:])[0]
            slopes = null_space(seen.T) if seen.size else np.eye(len(scale))
            slopes = slopes / scale / np.sqrt(alpha)
            if first:
                ones = frame.features(self._gram[:1], steps.full)[0]
                slopes = np.vstack([-ones[1:] @ slopes / ones[0], slopes])
            whiten, lifted = np.hstack([whiten, slopes]), np.pad(lifted, ((0, 0), (0, unseen)))
            solution = np.pad(solution, ((0, unseen), (0, 0)))
        return Basis(alpha, whiten, lifted, solution, self._least_margin(found.condition))

    def _cut_margin(self, basis: Basis) -> float:
        """The margin above which no fold's least singular value can fall under the cut."""
        frame, full = self.frame, self.design.steps.full
        system = frame.features(frame.features(self._gram, full)[: frame.n_inputs].T, full)
        if frame.intercept:
            system = system[1:, 1:] - np.outer(system[0, 1:], system[0, 1:]) / system[0, 0]
        system = system / full.scale / full.scale[:, None]
        inverse = full.scale[:, None] * basis.whiten[int(frame.intercept) :]
        # A fold's own scale can lower the ratio too.
        factor = self.spec.cut**2 * (4 if self.design.steps.refitted else 1)
        rough = factor * system.trace() * (inverse**2).sum()
        if rough < basis.least_margin:
            return float(rough)
        return float(factor * np.linalg.eigvalsh(system)[-1] * np.linalg.norm(inverse, 2) ** 2)

    @cached_property
    def _bands(self) -> dict[float, Basis]:
        """For each alpha, a basis that serves it. One usually serves all."""
        with serial_blas_if(
            self._work > _SMALL_WORK / 10 and self.design.n_columns <= 4 * SERIAL_SIZE
        ):
            return self._bands_of(sorted(set(self.values)))

    def _bands_of(self, alphas: list[float]) -> dict[float, Basis]:
        bands = {}
        basis = None
        for alpha in alphas:
            # The basis of alpha = 0 lacks the directions that a refitted scaler needs.
            alone = basis is not None and basis.alpha == 0 and self.design.steps.refitted
            if basis is None or alone or not basis.reaches(alpha, self._most_condition):
                basis = self._basis(alpha)
                if alpha != alphas[-1]:
                    basis = basis.diagonalised(self.design.steps.full.scale)
            bands[alpha] = basis
        return bands

    def _basis_of(self, candidate: int) -> Basis:
        alpha = self.values[candidate]
        return self._bands[alpha].at(alpha)

    def _update(self, basis: Basis) -> Update:
        frame, steps = self.frame, self.design.steps
        extra = np.arange(frame.marks.start, frame.marks.stop)
        if not frame.intercept and any(c.shifted for c in steps.columns):
            extra = np.append(extra, 0)
        return Update(frame, basis, steps, extra, self._gram[:, extra])

    def passes(self, folds: RowSets | None, candidates: Sequence[int]) -> Iterator[Pass]:
        if folds is not None:
            models = self.without_folds(folds, np.arange(len(folds))[:, None], candidates)
            if models is None:
                yield from super().passes(folds, candidates)
            else:
                whole = self.without(RowSets.nothing(), candidates[0]).linear
                width = pass_width(len(folds), self.frame.width) + len(candidates)
                yield Pass("exact", candidates, OneFoldOut(models, whole), width)
            return
        by_basis: dict[Basis, list[int]] = {}
        for candidate in sorted(candidates, key=self.values.__getitem__):
            by_basis.setdefault(self._bands[self.values[candidate]], []).append(candidate)
        for basis, members in by_basis.items():
            outputs = len(members) * len(self.frame.y_pivot)
            on = self._pass(basis, members)
            screens = isinstance(on, DriftedSteps) and len(members) > 1
            width = max(self.frame.width, outputs)
            yield Pass("bounded" if screens else "exact", members, on, width)

    def _pass(self, band: Basis, members: list[int]) -> Callable[[Block], HeldOut]:
        frame, steps = self.frame, self.design.steps
        alphas, alone = np.array([self.values[c] for c in members]), len(members) == 1
        known = self._leverages.get(alphas[0])
        if alone and known is None and band.penalty is not None and self._is_very_tall:
            band = self._basis(alphas[0])  # A triangular basis of its own makes a quicker pass.
        elif alone:
            band = band.at(alphas[0])
        elif band.penalty is None:  # Repeats of one alpha.
            band = band.diagonalised(steps.full.scale)
        grid = AlphaGrid(frame, band, alphas)
        if not steps.refitted and alone:
            return OneAlpha(frame, band, known)
        if not steps.refitted:
            return replace(grid, kept=self._favourites(grid))
        update = self._update(band)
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
        if not isinstance(design.blocks, ArrayBlocks):
            return {}
        if self._work < 10 * _SMALL_WORK or basis.penalty is None:
            return {}
        seen = grid.gains * (1 - basis.alpha * basis.penalty)
        explained = (grid.gains * (2 - seen)) @ (basis.solution**2).sum(axis=1)
        errors = self._gram.diagonal()[self.frame.n_inputs :].sum() - explained
        likely = np.argsort(errors / (design.n_rows - seen.sum(axis=1)) ** 2)[:_FAVOURITES]
        y = design.blocks.whole.y[:, 0]
        for alpha in set(grid.alphas[likely]) - self._leverages.keys():
            self._leverages[alpha] = namespace(y).full_like(y, np.nan)
        return {int(position): self._leverages[grid.alphas[position]] for position in likely}

    def without_folds(
        self, folds: RowSets, table: Ints, candidates: Sequence[int]
    ) -> FoldModels | None:
        frame = self.frame
        if not worth_condensing(self.design, folds):
            return None
        if self._folds is None or self._folds.folds is not folds:
            self._folds = Condensed(self.design, frame, folds)
        models = []
        for candidate in candidates:
            updater, refits = (
                self.updater(candidate),
                partial(self.refits_from, candidate=candidate),
            )
            # Where the Gram matrix of all rows has too few digits, so has that of a fold.
            models.append(self._folds.models(table, updater, refits, stable="_root" in vars(self)))
        return FoldModels(self._folds.codes, table, LinearModels.joined(models))

    def updater(self, candidate: int) -> TallUpdater:
        return TallUpdater(self._update(self._basis_of(candidate)))

    def pairs(self, removed: Ints, candidate: int) -> Callable[[Block], Array] | None:
        basis = self._basis_of(candidate)
        if basis.least_margin > 0.5:
            return None
        return TwoOut(self.frame, basis, self.design.take(removed))

    def set_cost(self, size: int) -> float:
        width = self.design.n_columns + 2
        if self.spec.cut and self._basis_of(0).least_margin > 0.5:
            return 5e-4 + 3e-9 * width**3
        solve = 2e-7 + size * width * (1e-8 + 1e-10 * width)
        solve *= 5 if self.design.steps.refitted else 1
        return solve + (size > 2) * (3e-6 + 1e-10 * min(size, width) ** 2 * max(size, width))
