"""Closed forms where a fold keeps the kernel matrix of all rows, and fold solves elsewhere."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from leaveout._data.arrays import as_float64, to_host
from leaveout._data.blocks import Block
from leaveout._data.row_sets import RowSets
from leaveout._engines.base import Engine, HeldOut, Pass, stored_pass
from leaveout._engines.dual import Smoother, SmootherModels, note_conditioning
from leaveout._engines.kernel.estimates import Estimator
from leaveout._engines.kernel.folds import FoldSolver, fold_seconds
from leaveout._engines.kernel.system import KernelSpec, System
from leaveout._steps.design import Design
from leaveout._types import Array, Floats, Ints, Mask

# Leave-one-out stays exact while a kernel for each row takes less than this.
_EXACT_SECONDS = 1.0


def worth_estimating(spec: KernelSpec, design: Design) -> bool:
    """Whether solving each row's fold would be slow."""
    if not _all_folds_differ(spec, design):
        return False
    # Without a formula for its derivatives, each of up to three for a column costs a kernel.
    saves = _is_rbf(spec) or 3 * design.n_columns < design.n_rows
    return saves and design.n_rows * _seconds(spec, design, 1) > _EXACT_SECONDS


def _is_rbf(spec: KernelSpec) -> bool:
    return spec.kernel.rbf_gamma(1) is not None


def _all_folds_differ(spec: KernelSpec, design: Design) -> bool:
    shifts = not spec.kernel.stationary
    moves = any((c.stretched or (c.shifted and shifts)) and not c.jumps for c in design.columns)
    return moves or len(design.steps.gaps) > 0


def _seconds(spec: KernelSpec, design: Design, size: int) -> float:
    others = 3e-4 + design.n_rows**2 * (5e-9 + 2e-10 * design.n_columns)
    return fold_seconds(design.n_rows, design.n_columns, size) + (0 if _is_rbf(spec) else others)


class KernelEngine(Engine):
    """Candidate values are alphas."""

    def __init__(self, design: Design, spec: KernelSpec, values: Sequence[Any], seed: int) -> None:
        super().__init__(design, spec, values, seed)
        self.method = "approximate" if spec.estimated and design.steps.refitted else "exact"

    @cached_property
    def system(self) -> System:
        return System(self.design, self.spec, self.values)

    @cached_property
    def solver(self) -> FoldSolver:
        return FoldSolver(self.system)

    def smoother(self, alpha: float) -> Smoother:
        """The closed forms under the steps of all rows."""
        smoother = self.system.smoother(alpha)
        note_conditioning(self, smoother.spectrum)
        return smoother

    def without(self, row_sets: RowSets, candidate: int) -> "_KernelModels":
        return _KernelModels(self, row_sets, self.values[candidate])

    def passes(self, folds: RowSets | None, candidates: Sequence[int]) -> Iterator[Pass]:
        alphas = [self.values[candidate] for candidate in candidates]
        if folds is None and not self.spec.center_y and not self.design.steps.refitted:
            for candidate, alpha in zip(candidates, alphas, strict=True):
                yield self.smoother(alpha).one_out(candidate, alpha)
        elif folds is None and self.method == "approximate":
            outputs, limits = Estimator(self.system, self.solver, self.seed).estimate(alphas)
            self.smoother(min(alphas))
            yield Pass(
                "bounded", candidates, partial(_limited, outputs, limits), outputs[:, 0].size
            )
        else:
            sets = RowSets.singles(np.arange(self.design.n_rows)) if folds is None else folds
            order = np.argsort(sets.rows)
            for candidate, outputs in zip(candidates, self.outputs(sets, alphas), strict=True):
                yield stored_pass("exact", candidate, outputs[order])

    def outputs(self, sets: RowSets, alphas: Sequence[float]) -> Iterator[Floats]:
        """For each alpha, the exact outputs at the rows of each set."""
        own = self.solver.needed(sets)
        changed, same = (sets.select(np.flatnonzero(mask)) for mask in (own, ~own))
        solved = self.solver.held_out(changed, alphas) if own.any() else None
        for at, alpha in enumerate(alphas):
            outputs = np.empty((len(sets.rows), self.system.targets.shape[1]))
            if solved is not None:
                outputs[own[sets.owners]] = solved[at]
                # The fold solver does not measure the conditioning, which matters at a tiny alpha.
                if self.solver.met_tiny_alpha or self.system.is_factorised(alpha):
                    self.smoother(alpha)
            if len(same.rows):
                quick = SmootherModels(self.smoother(alpha), same, alpha)
                outputs[~own[sets.owners]] = quick.held_out()
            yield self.system.with_means(outputs, sets, sets.owners)

    def pairs(self, removed: Ints, candidate: int) -> Callable[[Block], Array] | None:
        alpha = self.values[candidate]
        quick = self.smoother(alpha).two_out(removed, alpha)
        return (
            partial(_pairs_with_means, self.system, quick, removed) if self.spec.center_y else quick
        )

    def set_cost(self, size: int) -> float:
        design, rows = self.design, self.design.n_rows
        closed = 3e-7 + (size > 2) * (3e-6 + 1e-10 * size**2 * rows) + 2e-9 * size * rows
        if not design.steps.refitted:
            return closed
        # Otherwise only a set with an extreme of some column has a kernel of its own.
        share = 1 if _all_folds_differ(self.spec, design) else 2 * size * design.n_columns / rows
        return closed + min(share, 1) * _seconds(self.spec, design, size)


def _limited(outputs: Floats, limits: Floats, block: Block) -> HeldOut:
    outputs, limits = outputs[:, block.rows], limits[:, block.rows]
    return HeldOut(outputs, outputs - limits, outputs + limits)


def _pairs_with_means(
    system: System, quick: Callable[[Block], Floats], removed: Ints, block: Block
) -> Floats:
    sets = RowSets.uniform(
        np.stack(np.broadcast_arrays(removed[:, None], block.positions), axis=2).reshape(-1, 2)
    )
    return system.with_means(quick(block), sets, np.arange(len(sets)).reshape(len(removed), -1))


class _KernelModels:
    def __init__(self, engine: KernelEngine, sets: RowSets, alpha: float) -> None:
        self._engine, self._sets, self._alpha = engine, sets, alpha

    def held_out(self) -> Floats:
        return next(self._engine.outputs(self._sets, [self._alpha]))

    def predict(self, X: Array) -> Floats:
        system, sets, own = self._engine.system, self._sets, self._own
        outputs = np.empty((len(sets), X.shape[0], system.targets.shape[1]))
        if own.any():
            outputs[own] = self._engine.solver.predict(*self._solved, as_float64(to_host(X)))
        if not own.all():
            outputs[~own] = self._quick.predict(X)
        return system.with_means(outputs, sets, np.arange(len(sets))[:, None])

    @cached_property
    def _own(self) -> Mask:
        return self._engine.solver.needed(self._sets)

    @cached_property
    def _solved(self) -> tuple[RowSets, Floats]:
        sets = self._sets.select(np.flatnonzero(self._own))
        return sets, self._engine.solver.coefficients(sets, self._alpha)

    @cached_property
    def _quick(self) -> SmootherModels:
        sets = self._sets.select(np.flatnonzero(~self._own))
        return SmootherModels(self._engine.smoother(self._alpha), sets, self._alpha)
