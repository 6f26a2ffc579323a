"""Kernel matrices in float64, on the device of their input."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse
from scipy.spatial.distance import cdist, pdist, squareform

from leaveout._data.arrays import as_float64, beside, dots, namespace, on_device, take_rows, to_host
from leaveout._data.blocks import batch_size, slices
from leaveout._steps.design import typical
from leaveout._threads import spread, thread_count
from leaveout._types import Array, Floats

# Past this, gamma |x|² leaves the expanded square of a distance with too few digits.
_MOST_EXPANDED = 1e3
_TILE_ROWS = 64
_LEAST_THREADED = 2**20


class Kernel(ABC):
    @abstractmethod
    def __call__(self, X: Array, Y: Array | None) -> Array:
        """A fresh matrix: the training one if `Y` is None, else that of new rows X against Y."""

    @property
    @abstractmethod
    def stationary(self) -> bool:
        """Whether shifting all rows alike leaves the matrix as it is."""

    def rbf_gamma(self, n_columns: int) -> float | None:
        """The gamma of exp(-gamma |x - y|²), if the kernel is that."""
        return None

    def write(self, X: Floats, out: Floats, threads: int) -> None:
        """Put the training matrix of dense host rows in `out`."""
        if (gamma := self.rbf_gamma(X.shape[1])) is None:
            out[...] = self(X, None)
        else:
            _rbf(X, X, gamma, out, threads)


@dataclass(frozen=True)
class NamedKernel(Kernel):
    """One of scikit-learn's pairwise kernels, by name or as a function of two rows."""

    metric: Any
    params: tuple[tuple[str, Any], ...]

    @property
    def stationary(self) -> bool:
        return self.metric in ("rbf", "laplacian")

    def rbf_gamma(self, n_columns: int) -> float | None:
        return self._gamma(n_columns) if self.metric == "rbf" else None

    def _gamma(self, n_columns: int) -> float:
        gamma = dict(self.params)["gamma"]
        return 1 / n_columns if gamma is None else gamma

    def __call__(self, X: Array, Y: Array | None) -> Array:
        params = dict(self.params)
        if self.metric == "precomputed":
            return as_float64(X) + 0.0
        if not issparse(X) and not issparse(Y):
            X, Y = as_float64(X), None if Y is None else as_float64(Y)
            if self.metric == "rbf":
                return _rbf(X, X if Y is None else Y, self._gamma(X.shape[1]))
            if self.metric == "laplacian" and Y is None and not on_device(X):
                return np.exp(-self._gamma(X.shape[1]) * squareform(pdist(X, "cityblock")))
            if self.metric in ("poly", "polynomial", "sigmoid"):
                inner = (self._gamma(X.shape[1]) * X) @ (X if Y is None else Y).T
                inner += params["coef0"]
                if self.metric == "sigmoid":
                    return namespace(X).tanh(inner)
                # A general power costs many times more than the default degree's two products.
                return inner * inner * inner if params["degree"] == 3 else inner ** params["degree"]
        from sklearn.metrics.pairwise import pairwise_kernels

        tables = [
            t if t is None else t.astype(float) if issparse(t) else to_host(t) for t in (X, Y)
        ]
        return beside(pairwise_kernels(*tables, self.metric, filter_params=True, **params), X)


@dataclass(frozen=True, eq=False)
class ProcessKernel(Kernel):
    """A Gaussian process kernel with fixed hyperparameters."""

    kernel: Any

    @property
    def stationary(self) -> bool:
        return bool(self.kernel.is_stationary())

    def __call__(self, X: Array, Y: Array | None) -> Array:
        # Its length scale would divide a large offset and round the differences away.
        pivot = typical(to_host(X if Y is None else Y)) * self.stationary
        return beside(self.kernel(to_host(X) - pivot, None if Y is None else to_host(Y) - pivot), X)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ProcessKernel) and bool(self.kernel == other.kernel)

    def __hash__(self) -> int:
        return hash(repr(self.kernel))


def _rbf(X: Array, Y: Array, gamma: float, out: Array = None, threads: int | None = None) -> Array:
    """exp(-gamma |x - y|²), with the exponent as one product unless that would lose digits."""
    xp, pivot = namespace(X), typical(to_host(take_rows(Y, slice(0, min(65, Y.shape[0])))))
    left, right = (table - beside(pivot, X) for table in (X, Y))
    x_norms, y_norms = (-gamma * dots(table, table)[:, None] for table in (left, right))
    expanded = float(xp.min(y_norms)) >= -_MOST_EXPANDED
    left = xp.concat([2 * gamma * left, x_norms, xp.ones_like(x_norms)], axis=1)
    right = xp.concat([right, xp.ones_like(y_norms), y_norms], axis=1)
    if on_device(X):
        return (
            xp.exp(left @ right.T) if expanded else beside(_rbf(to_host(X), to_host(Y), gamma), X)
        )
    out = np.empty((len(X), len(Y))) if out is None else out

    def write(part: slice) -> None:
        # Exponentials take most of the time, and a symmetric matrix needs only half of them.
        columns = slice(part.start if X is Y else 0, None)
        if expanded:
            tile = left[part] @ right[columns].T
        else:
            tile = -gamma * cdist(X[part], Y[columns], "sqeuclidean")
        out[part, columns] = np.exp(tile, out=tile)
        if X is Y:
            out[part.stop :, part] = tile[:, len(tile) :].T

    size = _TILE_ROWS if X is Y else batch_size(len(Y), least=_TILE_ROWS)
    threads = thread_count(threads) if out.size > _LEAST_THREADED else 1
    list(spread(write, slices(len(X), size), threads))
    return out
