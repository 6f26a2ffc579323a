"""Kernel ridge and Gaussian process means, from one factorisation of the kernel matrix."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leaveout._data.arrays import beside, namespace, take_rows, to_host
from leaveout._data.blocks import Block
from leaveout._data.memory import require_memory
from leaveout._data.row_sets import RowSets
from leaveout._engines.base import Engine, Pass
from leaveout._engines.dual import Smoother, SmootherModels, Spectrum, note_conditioning
from leaveout._types import Array, Floats, Ints, Mask


@dataclass(frozen=True)
class KernelSpec:
    """`kernel(X, None)` is the training matrix and `kernel(X_new, X)` the cross one, both fresh.

    With `center_y`, each fold subtracts its own mean of y, as a Gaussian process may.
    """

    kernel: Callable[[Array, Array | None], Array]
    precomputed: bool = False
    center_y: bool = False


class KernelEngine(Engine):
    """Candidate values are alphas. A fold whose steps differ from those of all rows is refitted."""

    def _features(self, X: Array) -> Array:
        steps = self.design.steps
        return steps.full.apply(X) if any(column.learns for column in steps.columns) else X

    @cached_property
    def smoother(self) -> Smoother:
        design, spec = self.design, self.spec
        whole, weight = design.resident, design.weights()
        fitted = np.flatnonzero(weight)
        require_memory(3 * len(fitted) ** 2, f"A kernel on {len(fitted):,} rows")

        def of_fitted(X: Array) -> Array:
            return X if weight.all() else take_rows(X, fitted)

        def inputs(X: Array) -> Array:
            return of_fitted(X.T).T if spec.precomputed else self._features(X)

        training = inputs(of_fitted(whole.X))
        kernel = spec.kernel(training, None)
        if design.probe.weight is not None:
            kernel *= beside(np.outer(*[np.sqrt(weight[fitted])] * 2), kernel)
        size = float(namespace(kernel).linalg.vector_norm(kernel))
        if not np.isfinite(size):
            raise ValueError("The kernel matrix has NaN or infinite values. Rescale X.")
        spectrum = Spectrum.of(kernel, self.values, size or 1.0)
        note_conditioning(self, spectrum)
        if spec.center_y:
            # The smoother is linear, so its output for a column of ones gives the mean's share.
            y = to_host(whole.y)
            whole = replace(whole, y=np.column_stack([y - y.mean(axis=0), np.ones(len(y))]))

        def cross(X: Array) -> Array:
            X = X if hasattr(X, "tocsr") else beside(to_host(X), spectrum.vectors)
            return spec.kernel(inputs(X), training)

        return Smoother(spectrum, whole, weight, False, cross)

    def without(self, row_sets: RowSets, candidate: int) -> "_KernelModels":
        return _KernelModels(self, row_sets, self.values[candidate])

    def held_out(self, folds: RowSets | None, candidates: Sequence[int]) -> Iterator[Pass]:
        if folds is None and not self.spec.center_y and not self.design.steps.refitted:
            return (self.smoother.one_out(c, self.values[c]) for c in candidates)
        return super().held_out(folds, candidates)

    def pairs(self, removed: Ints, candidate: int) -> Callable[[Block], Array] | None:
        if self.spec.center_y:
            return None
        return self.smoother.two_out(removed, self.values[candidate])

    def set_cost(self, size: int) -> float:
        rows = self.design.n_rows
        if self.design.steps.refitted:
            share = min(1.0, 2 * size * self.design.n_columns / rows)
            return share * (3e-3 + 2e-8 * rows**2 + 1e-11 * rows**3)
        return 3e-7 + (size > 2) * (3e-6 + 1e-10 * size**2 * rows) + 2e-9 * size * rows


class _KernelModels:
    def __init__(self, engine: KernelEngine, sets: RowSets, alpha: float) -> None:
        self._engine, self._sets = engine, sets
        self._quick = SmootherModels(engine.smoother, sets, alpha)

    def held_out(self) -> Floats:
        owners = self._sets.owners
        outputs = self._with_means(self._quick.held_out(), owners)
        outputs[self._steps_differ[owners]] = np.nan
        return outputs

    def predict(self, X: Array) -> Floats:
        outputs = self._with_means(self._quick.predict(X), np.arange(len(self._sets))[:, None])
        outputs[self._steps_differ] = np.nan
        return outputs

    def _with_means(self, outputs: Floats, sets: Ints) -> Floats:
        if not self._engine.spec.center_y:
            return outputs
        y = to_host(self._engine.design.resident.y)
        removed = np.zeros((len(self._sets), y.shape[1]))
        np.add.at(removed, self._sets.owners, (y - y.mean(axis=0))[self._sets.rows])
        shifts = -removed / (len(y) - self._sets.sizes)[:, None]
        return y.mean(axis=0) + outputs[..., :-1] + shifts[sets] * (1 - outputs[..., -1:])

    @cached_property
    def _steps_differ(self) -> Mask:
        design, differ = self._engine.design, np.zeros(len(self._sets), bool)
        if design.steps.refitted:
            full, gaps = design.steps.full, design.steps.gaps
            for which, slots in self._sets.by_size():
                fits = design.affine(self._sets.rows[slots])
                moved = ((fits.scale != full.scale) | (fits.center != full.center)).any(axis=1)
                differ[which] = moved | (fits.fill != full.fill)[:, gaps].any(axis=1)
        return differ
