"""KernelRidge, and GaussianProcessRegressor with a fixed kernel."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import kernel_metrics

from leaveout._data.arrays import to_host
from leaveout._dispatch.models.linear import ridge_reading
from leaveout._dispatch.reader import Reader, Reading, Unsupported, number
from leaveout._engines.kernel import (
    KernelEngine,
    KernelSpec,
    NamedKernel,
    ProcessKernel,
    worth_estimating,
)
from leaveout._engines.ridge import RidgeSpec
from leaveout._steps.design import Design


def _check(spec: KernelSpec, design: Design, is_sparse: bool) -> KernelSpec:
    columns = design.columns
    if spec.precomputed:
        if design.n_columns != design.n_rows:
            shape = f"{design.n_rows} x {design.n_columns}"
            raise ValueError(f"A precomputed kernel must be square, but X is {shape}.")
        kernel = to_host(design.whole.X)
        if any(c.learns for c in columns) or not np.allclose(kernel, kernel.T, 1e-6, 1e-12):
            raise Unsupported("the precomputed kernel is rescaled, or is not symmetric")
    if isinstance(spec.kernel, ProcessKernel) and (is_sparse or design.head.weight is not None):
        raise Unsupported("a Gaussian process takes neither sparse X nor sample weights")
    return spec


def _for_single_rows(reading: Reading, design: Design) -> Reading:
    if not worth_estimating(reading.spec, design):
        return reading
    return replace(reading, spec=replace(reading.spec, estimated=True), method="approximate")


def _reading(spec: KernelSpec, alpha: float) -> Reading:
    return Reading(
        "kernel",
        KernelEngine,
        spec,
        alpha,
        counts_columns=True,
        takes_sparse=True,
        inverts=True,
        check=_check,
        for_single_rows=_for_single_rows,
    )


def _kernel_ridge(params: dict[str, Any]) -> Reading:
    metric, alpha = params["kernel"], number(params, "alpha")
    if callable(metric):
        settings = params["kernel_params"] or {}
    elif metric == "linear":
        return ridge_reading(RidgeSpec(intercept=False), alpha)
    elif metric == "precomputed" or metric in kernel_metrics():
        settings = {"degree": number(params, "degree"), "coef0": number(params, "coef0", -np.inf)}
        settings["gamma"] = None if params["gamma"] is None else number(params, "gamma")
    else:
        raise Unsupported(f"kernel={metric!r} is unknown")
    if not all(isinstance(value, Hashable) for value in (metric, *settings.values())):
        raise Unsupported("the kernel or its parameters cannot be hashed")
    kernel = NamedKernel(metric, tuple(settings.items()))
    return _reading(KernelSpec(kernel, precomputed=metric == "precomputed"), alpha)


def _gaussian_process(params: dict[str, Any]) -> Reading:
    kernel = RBF() if params["kernel"] is None else params["kernel"]
    if params["optimizer"] is not None and kernel.n_dims:
        raise Unsupported("each fold would optimise the kernel anew (set optimizer=None)")
    if not kernel.requires_vector_input:
        raise Unsupported("the kernel does not work on vectors")
    spec = KernelSpec(ProcessKernel(kernel), center_y=bool(params["normalize_y"]))
    return _reading(spec, number(params, "alpha"))


READERS = [
    Reader(
        KernelRidge, _kernel_ridge, {"alpha", "kernel", "gamma", "degree", "coef0", "kernel_params"}
    ),
    Reader(
        GaussianProcessRegressor,
        _gaussian_process,
        {"kernel", "alpha", "optimizer", "normalize_y"},
        {"n_restarts_optimizer", "copy_X_train", "n_targets", "random_state"},
    ),
]
