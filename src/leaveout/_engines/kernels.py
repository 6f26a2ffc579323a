"""Kernel matrices in float64, on the device of their input."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import issparse

from leaveout._data.arrays import as_float64, beside, namespace, on_device, take_rows, to_host
from leaveout._data.blocks import batch_size, slices
from leaveout._data.design import typical
from leaveout._threads import spread, thread_count
from leaveout._types import Array

# Past this, gamma |x|² leaves the expanded square of a distance with too few digits.
_MOST_EXPANDED = 1e3


@dataclass(frozen=True)
class NamedKernel:
    """One of scikit-learn's pairwise kernels, by name or as a function of two rows."""

    metric: Any
    params: tuple[tuple[str, Any], ...]

    def __call__(self, X: Array, Y: Array | None) -> Array:
        params = dict(self.params)
        if self.metric == "precomputed":
            return as_float64(X) + 0.0
        if not issparse(X) and not issparse(Y):
            X, Y = as_float64(X), None if Y is None else as_float64(Y)
            gamma = 1 / X.shape[1] if params.get("gamma") is None else params["gamma"]
            if self.metric == "rbf":
                return _rbf(X, X if Y is None else Y, gamma)
            if self.metric in ("poly", "polynomial", "sigmoid"):
                inner = X @ (X if Y is None else Y).T * gamma + params["coef0"]
                return (
                    namespace(X).tanh(inner)
                    if self.metric == "sigmoid"
                    else inner ** params["degree"]
                )
        from sklearn.metrics.pairwise import pairwise_kernels

        tables = [
            t if t is None else t.astype(float) if issparse(t) else to_host(t) for t in (X, Y)
        ]
        return beside(pairwise_kernels(*tables, self.metric, filter_params=True, **params), X)


@dataclass(frozen=True, eq=False)
class ProcessKernel:
    """A Gaussian process kernel with fixed hyperparameters."""

    kernel: Any

    def __call__(self, X: Array, Y: Array | None) -> Array:
        # Its length scale would divide a large offset and round the differences away.
        pivot = typical(to_host(X if Y is None else Y)) * self.kernel.is_stationary()
        return beside(self.kernel(to_host(X) - pivot, None if Y is None else to_host(Y) - pivot), X)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ProcessKernel) and bool(self.kernel == other.kernel)

    def __hash__(self) -> int:
        return hash(repr(self.kernel))


def _rbf(X: Array, Y: Array, gamma: float) -> Array:
    xp = namespace(X)
    pivot = beside(typical(to_host(take_rows(Y, slice(0, min(65, Y.shape[0]))))), X)
    X, Y = X - pivot, Y - pivot
    x_norms, y_norms = gamma * xp.vecdot(X, X), gamma * xp.vecdot(Y, Y)
    expand = float(xp.max(y_norms)) <= _MOST_EXPANDED

    def rows_of(part: slice) -> Array:
        if not expand:
            from scipy.spatial.distance import cdist

            return beside(np.exp(-gamma * cdist(to_host(X[part, :]), to_host(Y), "sqeuclidean")), X)
        exponents = (2 * gamma * X[part, :]) @ Y.T
        exponents -= y_norms
        exponents -= x_norms[part, None]
        return xp.exp(exponents)

    if on_device(X):
        return rows_of(slice(0, X.shape[0]))
    kernel = np.empty((len(X), len(Y)))
    parts = slices(len(X), batch_size(len(Y), least=64))
    for _ in spread(lambda part: np.copyto(kernel[part], rows_of(part)), parts, thread_count(None)):
        pass
    return kernel
