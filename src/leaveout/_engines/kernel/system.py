"""The kernel matrix of all rows, under the steps of all rows, and its factorisations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.sparse import issparse

from leaveout._data.arrays import as_float64, beside, namespace, on_device, take_rows, to_host
from leaveout._data.memory import may_keep, require_memory
from leaveout._engines.base import Engine
from leaveout._engines.dual import Smoother, Spectrum, note_conditioning
from leaveout._engines.kernel.functions import Kernel
from leaveout._engines.linear.features import Features
from leaveout._steps.design import Design
from leaveout._threads import serial_blas
from leaveout._types import Array, Floats

# One eigendecomposition costs more than this many Cholesky inverses.
_FEW_ALPHAS = 8
_MOST_CONDITION = 1e12


@dataclass(frozen=True)
class KernelSpec:
    """The settings that candidate alphas share.

    Attributes
    ----------
    center_y : bool
        Whether each fold subtracts its own mean of y, as a Gaussian process may.
    estimated : bool
        Whether leave-one-out estimates the effect of each fold's own steps.
    """

    kernel: Kernel
    precomputed: bool = False
    center_y: bool = False
    estimated: bool = False


class KernelSystem(Engine):
    """Factorises when first asked: once for each of a few alphas, or once for all of many."""

    spec: KernelSpec

    def __init__(
        self, design: Design, spec: KernelSpec, values: Sequence[float], seed: int
    ) -> None:
        super().__init__(design, spec, values, seed)
        self.method = "approximate" if spec.estimated and design.steps.refitted else "exact"
        self.y, self.weight = to_host(design.resident.y), design.weights()
        self.smoothers: dict[float, Smoother] = {}

    @cached_property
    def targets(self) -> Floats:
        """y, or with `center_y`, y minus its mean and then a column of ones.

        The smoother is linear, so its output for the ones gives the share of each fold's mean.
        """
        y = self.y
        return np.column_stack([y - y.mean(axis=0), np.ones(len(y))]) if self.spec.center_y else y

    def with_means(self, outputs: Floats, removed: Floats) -> Floats:
        """Outputs for y, from those for `targets` and the sums of `targets` over their sets."""
        if not self.spec.center_y:
            return outputs
        shifts = -removed[..., :-1] / (len(self.y) - removed[..., -1:])
        return self.y.mean(axis=0) + outputs[..., :-1] + shifts * (1 - outputs[..., -1:])

    @cached_property
    def features(self) -> Features:
        """Needed only where folds refit their steps."""
        n_rows, threads = self.design.n_rows, self.design.blocks.threads
        floats = n_rows * (5 * self.design.n_columns + (5 + threads) * n_rows)
        require_memory(floats, f"A kernel for each fold of {n_rows:,} rows")
        return Features(self.design, self.spec.kernel.stationary, None, False)

    @cached_property
    def X(self) -> Floats:
        """The design's rows, dense and on the host."""
        return as_float64(to_host(self.design.whole.X))

    def smoother(self, alpha: float) -> Smoother:
        """The closed forms under the steps of all rows."""
        if alpha not in self.smoothers:
            alphas = set(self.values)
            few = len(alphas) <= _FEW_ALPHAS and may_keep(len(alphas) * len(self.y) ** 2 / 8)
            served = [alpha] if few and not on_device(self.design.resident.X) else list(alphas)
            self.smoothers |= dict.fromkeys(served, self._factorised(served))
            note_conditioning(self, self.smoothers[alpha].spectrum)
        return self.smoothers[alpha]

    def is_definite(self, alpha: float) -> bool:
        """Whether the penalised kernel is safely positive definite."""
        spectrum = self.smoother(alpha).spectrum
        if spectrum.values is None:
            return spectrum.condition < _MOST_CONDITION
        return spectrum.values.min() + alpha > (spectrum.values.max() + alpha) / _MOST_CONDITION

    def solved(self, table: Floats, alpha: float) -> Floats:
        """M = (K + alpha / weight)⁻¹ along the last axis, with zeros at the rows of no weight."""
        applied = self.smoother(alpha).applied(alpha, table.reshape(-1, len(self.y)).T)
        return applied.T.reshape(table.shape) * self.weight

    def _factorised(self, alphas: Sequence[float]) -> Smoother:
        design, function, whole = self.design, self.spec.kernel, self.design.resident
        fitted = slice(None) if self.weight.all() else np.flatnonzero(self.weight)
        roots = np.sqrt(self.weight[fitted])
        require_memory(3 * len(roots) ** 2, f"A kernel on {len(roots):,} rows")
        inputs = design.steps.full.apply if any(c.learns for c in design.columns) else lambda X: X
        if self.spec.precomputed:
            inputs = partial(_columns, fitted)
        training = inputs(take_rows(whole.X, fitted))

        # It must not refer to the engine, or a cycle would keep the factor alive.
        def place(X: Array) -> Array:
            cross = function(inputs(X if issparse(X) else beside(to_host(X), training)), training)
            return (cross * beside(roots, spectrum.vectors)) @ spectrum.vectors

        kernel = function(training, None)
        if whole.weight is not None:
            kernel *= beside(roots, kernel)
            kernel *= beside(roots[:, None], kernel)
        # NumPy's BLAS threads, once woken, would spin beside SciPy's during a factorisation.
        with serial_blas():
            size = float(namespace(kernel).linalg.vector_norm(kernel))
        if not np.isfinite(size):
            raise ValueError("The kernel matrix has NaN or infinite values. Rescale X.")
        spectrum = Spectrum.of(kernel, alphas, size or 1.0)
        with serial_blas():
            return Smoother(spectrum, replace(whole, y=self.targets), self.weight, False, place)


def _columns(which: Array, X: Array) -> Array:
    return take_rows(X.T, which).T
