"""Ridge with at least as many columns as rows, through the (rows, rows) kernel."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.linalg import norm
from scipy import sparse
from scipy.linalg import block_diag

from leaveout._data.arrays import as_float64, beside, less_pivot, namespace, take_rows, to_host
from leaveout._data.blocks import Block, slices
from leaveout._data.finite import LARGEST
from leaveout._data.memory import at_once, may_keep, require_memory
from leaveout._data.row_sets import RowSets, complement
from leaveout._engines.base import Pass
from leaveout._engines.dual import (
    Smoother,
    SmootherModels,
    Spectrum,
    note_conditioning,
    smoother_set_cost,
)
from leaveout._engines.linear.frame import LinearModels
from leaveout._engines.ridge.base import RidgeEngine, RidgeModels
from leaveout._engines.ridge.basis import squared_lengths
from leaveout._engines.ridge.wide_steps import WideUpdate
from leaveout._engines.ridge.wide_svd import by_svd, is_doubtful
from leaveout._steps.design import Design
from leaveout._threads import SERIAL_SIZE, serial_blas_if
from leaveout._types import Array, Floats, Ints

# Of the kernel matrix. Past this an SVD replaces it.
_MOST_CONDITION = 1e6


def _features(design: Design, intercept: bool, X: Array) -> Array:
    """Features under the steps of all rows, shifted if an intercept makes that harmless."""
    full = design.steps.full
    if sparse.issparse(X) and not full.center.any() and not np.isnan(X.data).any():
        if sparse.issparse(design.head.X):
            return sparse.csr_array(X, dtype=float) * (1 / full.scale)
        X = to_host(X)
    if design.needs_survey:
        X = full.apply(X)
        X -= beside((design.pivot - full.center) / full.scale * intercept, X)
        return X
    return less_pivot(X, design.pivot) if intercept else as_float64(X)


class WideRidge(RidgeEngine):
    # After an SVD: the (columns, vectors) slopes of each vector, with digits that a kernel loses.
    _slopes: Array | None = None

    @cached_property
    def _training(self) -> Array:
        """The features of the rows that have weight."""
        design, weight = self.design, self.design.weights()
        # The kernel's diagonal shows any value that is not finite, and spares a pass to check.
        X = design.blocks.in_memory("Wide ridge").X
        X = X if weight.all() else take_rows(design.resident.X, np.flatnonzero(weight))
        return _features(self.design, self.spec.intercept, X)

    @cached_property
    def _smoother(self) -> Smoother | None:
        """None where only refits are safe."""
        design, intercept, weights = self.design, self.spec.intercept, self.design.weights()
        weight = weights[weights > 0]
        require_memory(4 * len(weight) ** 2, f"Ridge on {len(weight):,} rows and more columns")
        training = self._training
        with np.errstate(invalid="ignore", over="ignore"):
            kernel = as_float64(training @ training.T)
        xp, roots = namespace(kernel), np.sqrt(weight)
        if not float(xp.linalg.trace(kernel)) < LARGEST:
            design.check_finite()
        shares = beside(weight / weight.sum() * intercept, kernel)
        means = kernel @ shares
        if self.design.head.weight is not None:
            kernel *= beside(np.outer(roots, roots), kernel)
        trace = float(xp.linalg.trace(kernel))
        with np.errstate(over="ignore"):
            size = min(float(xp.sum(squared_lengths(kernel))) ** 0.5, trace) or 1.0
        unit = roots / np.linalg.norm(roots) * self.spec.intercept
        # The direction of the intercept gets a middling eigenvalue, and is projected out later.
        middling = trace / len(weight) or 1.0
        if self.spec.intercept:
            pull = to_host(kernel @ beside(unit, kernel))
            pull -= unit * (unit @ pull + middling) / 2
            both = beside(np.stack([unit, pull]), kernel)
            kernel -= both.T @ xp.flip(both, axis=0)
        spectrum: Spectrum | None
        with serial_blas_if(len(weight) <= SERIAL_SIZE):
            spectrum = Spectrum.of(kernel, self.values, size)
            if is_doubtful(spectrum, min(self.values), self.spec.cut, size, _MOST_CONDITION):
                spectrum = self._by_svd(spectrum, weight)
        if spectrum is None:
            return None
        vectors, slopes = spectrum.vectors, self._slopes
        if intercept and slopes is None:
            # The null space is clear of it already, and its exact zeros must stay.
            along = to_host(beside(unit, vectors) @ vectors) * ~spectrum.null
            vectors -= beside(unit[:, None], vectors) * beside(along, vectors)

        def place(X: Array) -> Array:
            X = X if sparse.issparse(X) else beside(to_host(X), training)
            features = _features(design, intercept, X)
            if slopes is not None:
                return (as_float64(features) - shares @ training) @ slopes
            return ((as_float64(features @ training.T) - means) * beside(roots, means)) @ vectors

        return Smoother(spectrum, design.blocks.in_memory("Wide ridge"), weights, intercept, place)

    def _by_svd(self, rough: Spectrum, weight: Floats) -> Spectrum | None:
        if sparse.issparse(self._training) and not may_keep(2 * np.prod(self._training.shape)):
            note_conditioning(self, rough)
            return rough
        if not (found := by_svd(to_host(self._training), weight, self.spec, min(self.values))):
            return None
        spectrum, self._slopes = found[0], beside(found[1], self._training)
        return replace(spectrum, vectors=beside(spectrum.vectors, self._training))

    @property
    def _closed_form(self) -> Smoother | None:
        return None if self.design.steps.refitted else self._smoother

    def without(self, row_sets: RowSets, candidate: int) -> RidgeModels:
        if (smoother := self._closed_form) is None:
            return super().without(row_sets, candidate)
        quick = SmootherModels(smoother, row_sets, self.values[candidate])
        return _SmoothedModels(self, row_sets, candidate, quick)

    def coefficients(self, candidate: int) -> LinearModels:
        if (smoother := self._closed_form) is None:
            return super().coefficients(candidate)
        pivot, training = self.design.pivot, self._training
        amounts = beside(smoother.amounts(self.values[candidate]), training)
        if self._slopes is None:
            weight = self.design.weights()
            roots = beside(np.sqrt(weight[weight > 0])[:, None], training)
            slopes = training.T @ (smoother.spectrum.vectors @ amounts * roots)
        else:
            slopes = self._slopes @ amounts
        at_pivot = self.without(RowSets.nothing(), candidate).predict(pivot[None])[0]
        return LinearModels(
            pivot, at_pivot, to_host(slopes).T[None], self.design.steps.full.fill[None]
        )

    def passes(self, folds: RowSets | None, candidates: Sequence[int]) -> Iterator[Pass]:
        if folds is not None or (smoother := self._closed_form) is None:
            yield from super().passes(folds, candidates)
        elif len(set(alphas := [self.values[c] for c in candidates])) == 1:
            yield from map(smoother.one_out, candidates, alphas)
        else:
            for part in slices(len(alphas), at_once(smoother.y.size)):
                yield smoother.each_out(candidates[part], alphas[part])

    def pairs(self, removed: Ints, candidate: int) -> Callable[[Block], Array] | None:
        smoother = self._smoother
        return None if smoother is None else smoother.two_out(removed, self.values[candidate])

    def updater(self, candidate: int) -> WideUpdate | None:
        smoother, alpha = self._smoother, self.values[candidate]
        if smoother is None or not self.design.steps.refitted:
            return None
        design, frame, spectrum = self.design, self.frame, smoother.spectrum
        rows, weight = frame.weighted_rows(design.whole), design.weights()
        roots = np.sqrt(spectrum.gains(alpha))
        # A row of no weight is a null direction of its own.
        idle = int(np.count_nonzero(weight == 0))
        root = block_diag(to_host(spectrum.vectors) * roots, np.eye(idle))
        root = root[np.argsort(np.argsort(weight == 0, kind="stable"))]
        null = np.r_[spectrum.null, np.ones(idle, bool)]
        extra = to_host(rows[:, np.r_[0, frame.marks]])
        # Copies of a row have the same gaps, so mostly no fold sees the null space either.
        sizes, extra = np.outer(norm(root, axis=0), norm(extra, axis=0)), root.T @ extra
        extra[null[:, None] & (abs(extra) < 1e-11 * sizes)] = 0
        training, along = self._training, (root.T * np.sqrt(weight))[:, weight > 0] * ~null[:, None]
        factors: tuple[Array, ...]
        if self._slopes is not None:
            factors = (np.pad(to_host(self._slopes) * roots, [(0, 0), (0, idle)]).T,)
        elif sparse.issparse(training):
            factors = (along, training.tocsr())
        else:
            factors = (along @ to_host(training),)
        return WideUpdate(frame, rows, design.steps.full, root, null, factors, extra)

    def root_without(self, rows: Ints) -> Floats:
        kept = complement(rows, self.design.n_rows)
        return to_host(self.frame.weighted_rows(self.design.whole.part(kept)))

    def pass_cost(self, n_sets: int, size: int) -> float:
        """Steps that each fold learns anew make each fold a system of its own."""
        own = len(self.values) * n_sets * self.set_cost(size) if self.design.steps.refitted else 0
        return super().pass_cost(n_sets, size) + own

    def set_cost(self, size: int) -> float:
        rows, columns = self.design.n_rows, self.design.n_columns
        if self._smoother is None:
            return 1e-3 + 1e-9 * rows**2 * columns
        if self.design.steps.refitted:
            steps = (2e-7 + 2e-9 * rows) * self.design.head.y.shape[1] * size
            return 1e-5 + columns * min(steps, 1e-6 + 7e-11 * rows**2)
        return smoother_set_cost(size, rows)


@dataclass(frozen=True, eq=False)
class _SmoothedModels(RidgeModels):
    """With fixed steps, the smoother predicts without any coefficients."""

    quick: SmootherModels

    def closed_form(self) -> Floats:
        return self.quick.held_out()

    def predict(self, X: Array) -> Floats:
        outputs = self.quick.predict(X)
        if len(unsafe := np.flatnonzero(np.isnan(outputs[:, 0, 0]))):
            refits = self.engine.refits(self.sets.select(unsafe), self.candidate)
            outputs[unsafe] = refits.predict(X)
        return outputs
