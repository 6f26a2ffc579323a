"""The kernel matrix of all rows, under the steps of all rows, and its factorisations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leaveout._data.arrays import beside, namespace, on_device, take_rows, to_host
from leaveout._data.memory import require_memory
from leaveout._data.row_sets import RowSets
from leaveout._engines.dual import Smoother, Spectrum
from leaveout._engines.kernel.functions import Kernel
from leaveout._steps.design import Design
from leaveout._threads import serial_blas
from leaveout._types import Array, Floats, Ints

# One eigendecomposition costs more than this many Cholesky inverses.
_FEW_ALPHAS = 8
_MOST_FACTOR_FLOATS = 2**28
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


class Inverse:
    """M = (K + alpha / weight)⁻¹ on the host, with zeros at the rows of no weight."""

    def __init__(self, spectrum: Spectrum, alpha: float, weight: Floats) -> None:
        self._vectors, self._gains = to_host(spectrum.vectors), spectrum.gains(alpha)
        self._weight, self._fitted = weight, np.flatnonzero(weight)
        self._roots = np.sqrt(weight[self._fitted])

    def __call__(self, table: Floats) -> Floats:
        """M applied along the last axis."""
        rows = table.reshape(-1, table.shape[-1])[:, self._fitted] * self._roots
        return self._from_loadings(rows @ self._vectors).reshape(table.shape)

    def rows(self, rows: Ints) -> Floats:
        """Some rows of M, along a new last axis."""
        flat = rows.ravel()
        loadings = self._vectors[np.searchsorted(self._fitted, flat, "right") - 1]
        return self._from_loadings(loadings * np.sqrt(self._weight[flat, None])).reshape(
            *rows.shape, len(self._weight)
        )

    def _from_loadings(self, loadings: Floats) -> Floats:
        result = np.zeros((len(loadings), len(self._weight)))
        result[:, self._fitted] = (loadings * self._gains) @ self._vectors.T * self._roots
        return result

    @cached_property
    def diagonal(self) -> Floats:
        diagonal = np.zeros(len(self._weight))
        diagonal[self._fitted] = np.einsum("ij,ij,j->i", self._vectors, self._vectors, self._gains)
        return diagonal * self._weight


class System:
    """Factorises when first asked: once for each of a few alphas, or once for all of many.

    Attributes
    ----------
    targets : (rows, columns)
        y, or with `center_y`, y minus its mean and then a column of ones. The smoother is linear,
        so its output for the ones gives the share of each fold's mean.
    """

    def __init__(self, design: Design, spec: KernelSpec, alphas: Sequence[float]) -> None:
        self.design, self.spec, self.weight = design, spec, design.weights()
        self.y = self.targets = to_host(design.resident.y)
        if spec.center_y:
            self.targets = np.column_stack([self.y - self.y.mean(axis=0), np.ones(len(self.y))])
        self._fitted, self._alphas = np.flatnonzero(self.weight), sorted(set(alphas))
        count, floats = len(self._alphas), len(self._fitted) ** 2
        require_memory(3 * floats, f"A kernel on {len(self._fitted):,} rows")
        few = count <= _FEW_ALPHAS and count * floats <= _MOST_FACTOR_FLOATS
        self._apart = few and not on_device(design.resident.X)
        self._smoothers: dict[float, Smoother] = {}

    def smoother(self, alpha: float) -> Smoother:
        alphas = [alpha] if self._apart else self._alphas
        if alphas[0] not in self._smoothers:
            self._smoothers[alphas[0]] = self._factorised(alphas)
        return self._smoothers[alphas[0]]

    def is_factorised(self, alpha: float) -> bool:
        return (alpha if self._apart else self._alphas[0]) in self._smoothers

    def inverse(self, alpha: float) -> Inverse | None:
        """None unless the penalised kernel is safely positive definite."""
        spectrum = self.smoother(alpha).spectrum
        if spectrum.values is None:
            safe = spectrum.condition < _MOST_CONDITION
        else:
            safe = spectrum.values.min() + alpha > (spectrum.values.max() + alpha) / _MOST_CONDITION
        return Inverse(spectrum, alpha, self.weight) if safe else None

    def with_means(self, outputs: Floats, sets: RowSets, owners: Ints) -> Floats:
        """Outputs for y from those for `targets`; `owners` says which set each belongs to."""
        if not self.spec.center_y:
            return outputs
        removed = np.zeros((len(sets), self.y.shape[1]))
        np.add.at(removed, sets.owners, self.targets[sets.rows, :-1])
        shifts = -removed / (len(self.y) - sets.sizes)[:, None]
        return self.y.mean(axis=0) + outputs[..., :-1] + shifts[owners] * (1 - outputs[..., -1:])

    def _factorised(self, alphas: Sequence[float]) -> Smoother:
        whole = self.design.resident
        inputs = _Inputs(self.design, self.spec, None if self.weight.all() else self._fitted)
        kernel = self.spec.kernel(inputs.training, None)
        if whole.weight is not None:
            roots = beside(np.sqrt(self.weight[self._fitted]), kernel)
            kernel *= roots
            kernel *= roots[:, None]
        # NumPy's BLAS threads, once woken, would spin beside SciPy's during a factorisation.
        with serial_blas():
            size = float(namespace(kernel).linalg.vector_norm(kernel))
        if not np.isfinite(size):
            raise ValueError("The kernel matrix has NaN or infinite values. Rescale X.")
        spectrum = Spectrum.of(kernel, alphas, size or 1.0)
        with serial_blas():
            whole = replace(whole, y=self.targets)
            return Smoother(spectrum, whole, self.weight, False, inputs.cross)


class _Inputs:
    """What the kernel function is given. It holds no factor, so that no cycle keeps one alive."""

    def __init__(self, design: Design, spec: KernelSpec, fitted: Ints | None) -> None:
        self._steps, self._spec, self._fitted = design.steps, spec, fitted
        self.training = self._of(self._of_fitted(design.resident.X))

    def cross(self, X: Array) -> Array:
        X = X if hasattr(X, "tocsr") else beside(to_host(X), self.training)
        return self._spec.kernel(self._of(X), self.training)

    def _of_fitted(self, X: Array) -> Array:
        return X if self._fitted is None else take_rows(X, self._fitted)

    def _of(self, X: Array) -> Array:
        if self._spec.precomputed:
            return self._of_fitted(X.T).T
        learns = any(column.learns for column in self._steps.columns)
        return self._steps.full.apply(X) if learns else X
