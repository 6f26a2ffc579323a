"""Ridge with at least as many columns as rows, through the (rows, rows) kernel."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
from scipy import sparse

from leaveout._data.arrays import as_float64, beside, less_pivot, namespace, take_rows, to_host
from leaveout._data.blocks import Block
from leaveout._data.memory import may_keep, require_memory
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
from leaveout._steps.design import Design
from leaveout._threads import SERIAL_SIZE, serial_blas_if
from leaveout._types import EPS, Array, Floats, Ints

# Of the kernel matrix: past the first an SVD replaces it, and past the second, refits.
_MOST_KERNEL_CONDITION = 1e6
_MOST_SVD_CONDITION = 1e12
_MOST_ITERATED_CONDITION = 1e8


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


def _directions(columns: Floats, order: Ints, turn: Floats, like: Array) -> Array:
    return beside((np.linalg.qr(columns)[0] @ turn)[np.argsort(order)[1:]], like)


class WideRidge(RidgeEngine):
    # After an SVD: the (columns, vectors) slopes of each vector, with digits that a kernel loses.
    _slopes: Callable[[], Array] | None = None

    @cached_property
    def _training(self) -> Array:
        """The features of the rows that have weight."""
        X, weight = self.design.resident.X, self.design.weights()
        X = X if weight.all() else take_rows(X, np.flatnonzero(weight))
        return _features(self.design, self.spec.intercept, X)

    @cached_property
    def _smoother(self) -> Smoother | None:
        """None where only refits are safe."""
        design, intercept, weights = self.design, self.spec.intercept, self.design.weights()
        weight = weights[weights > 0]
        require_memory(4 * len(weight) ** 2, f"Ridge on {len(weight):,} rows and more columns")
        training = self._training
        kernel = as_float64(training @ training.T)
        xp, roots = namespace(kernel), np.sqrt(weight)
        shares = beside(weight / weight.sum() * intercept, kernel)
        means = kernel @ shares
        if self.design.head.weight is not None:
            kernel *= beside(np.outer(roots, roots), kernel)
        size = float(xp.sum(squared_lengths(kernel))) ** 0.5 or 1.0
        unit = roots / np.linalg.norm(roots) * self.spec.intercept
        # The direction of the intercept gets a middling eigenvalue, and is projected out later.
        middling = float(xp.linalg.trace(kernel)) / len(weight) or 1.0
        if self.spec.intercept:
            pull = to_host(kernel @ beside(unit, kernel))
            pull -= unit * (unit @ pull + middling) / 2
            both = beside(np.stack([unit, pull]), kernel)
            kernel -= both.T @ xp.flip(both, axis=0)
        spectrum: Spectrum | None
        with serial_blas_if(len(weight) <= SERIAL_SIZE):
            spectrum = Spectrum.of(kernel, self.values, size)
            if self._is_doubtful(spectrum, size, _MOST_KERNEL_CONDITION):
                spectrum = self._by_svd(spectrum, roots, unit * np.sqrt(middling))
        if spectrum is None:
            return None
        vectors, slopes = spectrum.vectors, self._slopes
        if self.spec.intercept:
            # The null space is clear of it already, and its exact zeros must stay.
            along = to_host(beside(unit, vectors) @ vectors) * ~spectrum.null
            vectors -= beside(unit[:, None], vectors) * beside(along, vectors)

        def place(X: Array) -> Array:
            X = X if sparse.issparse(X) else beside(to_host(X), training)
            features = _features(design, intercept, X)
            if slopes is not None:
                return (as_float64(features) - shares @ training) @ slopes()
            return ((as_float64(features @ training.T) - means) * beside(roots, means)) @ vectors

        return Smoother(spectrum, design.resident, weights, intercept, place)

    def _is_doubtful(self, spectrum: Spectrum, hidden: float, most: float) -> bool:
        """Whether it is past `most`, near the cut, or has nulls in which `hidden` may matter."""
        hides = spectrum.null.any() and min(self.values) * most < hidden
        return hides or spectrum.condition * self.spec.cut**2 > 0.1 or spectrum.condition > most

    def _by_svd(self, rough: Spectrum, roots: Floats, intercept_column: Floats) -> Spectrum | None:
        if sparse.issparse(self._training) and not may_keep(2 * np.prod(self._training.shape)):
            note_conditioning(self, rough)
            return rough
        rows = to_host(self._training) * roots[:, None]
        if self.spec.intercept:
            rows -= np.outer(roots, roots @ rows / (roots @ roots))
        norms = np.linalg.norm(rows, axis=0)
        # Large columns go first, or their rounding would swamp the rest.
        order = np.argsort(-np.r_[np.inf, norms], kind="stable")
        columns = np.vstack([intercept_column, rows.T])[order]
        vectors, values, turn = np.linalg.svd(np.asarray(np.linalg.qr(columns, mode="r")).T)
        self._slopes = cache(partial(_directions, columns, order, turn.T * values, self._training))
        alpha, size = min(self.values), values[0] ** 2
        noise = (8 * EPS) ** 2 * len(values) * size
        spectrum = Spectrum.from_eigenvalues(vectors, values**2, noise, alpha, size)
        # Among columns or weights of very different size, a tiny singular value may be real.
        spread = norms.max() / norms[norms > 0].min(initial=np.inf) * roots.max() / roots.min()
        if self._is_doubtful(spectrum, size * (spread > 1e6), _MOST_SVD_CONDITION):
            return None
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
            slopes = self._slopes() @ amounts
        at_pivot = self.without(RowSets.nothing(), candidate).predict(pivot[None])[0]
        return LinearModels(
            pivot, at_pivot, to_host(slopes).T[None], self.design.steps.full.fill[None]
        )

    def passes(self, folds: RowSets | None, candidates: Sequence[int]) -> Iterator[Pass]:
        if folds is None and (smoother := self._closed_form) is not None:
            return (smoother.one_out(candidate, self.values[candidate]) for candidate in candidates)
        return super().passes(folds, candidates)

    def pairs(self, removed: Ints, candidate: int) -> Callable[[Block], Array] | None:
        smoother = self._smoother
        return None if smoother is None else smoother.two_out(removed, self.values[candidate])

    def updater(self, candidate: int) -> WideUpdate | None:
        smoother, alpha = self._smoother, self.values[candidate]
        if smoother is None or not self.design.steps.refitted:
            return None
        gains = smoother.spectrum.gains(alpha)
        condition = max(smoother.spectrum.condition, gains.max() / gains.min())
        vectors = to_host(smoother.spectrum.vectors)
        inverse, reach = (vectors * gains) @ vectors.T, 1.0
        if self._slopes is not None and condition <= _MOST_SVD_CONDITION:
            # Rounding reaches a prediction only through the part of its row that the other rows
            # leave unexplained. In smooth curves that part is tiny.
            reach = min(reach, np.sqrt(len(gains) * gains.min() / inverse.diagonal().min()))
        if condition * reach > _MOST_ITERATED_CONDITION:
            return None
        strictness = max(1.0, condition / _MOST_ITERATED_CONDITION)
        whole, weights = self.design.whole, self.design.weights()
        return WideUpdate(self.frame, whole, weights, inverse, alpha, strictness)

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
