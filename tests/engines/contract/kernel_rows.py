"""Kernel ridge and Gaussian processes."""

from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, DotProduct, Matern, WhiteKernel
from sklearn.kernel_ridge import KernelRidge
from sklearn.pipeline import make_pipeline as pipe
from sklearn.preprocessing import (
    MinMaxScaler,
)

from contract import Row, columns, positive, table, tall, targets, thin


def process(kernel, **params):
    return GaussianProcessRegressor(kernel, optimizer=None, **params)


ROWS = {
    "kernel linear": Row(KernelRidge(), tall),
    **{
        f"kernel {k}": Row(KernelRidge(kernel=k), targets)
        for k in ("rbf", "poly", "laplacian", "cosine")
    },
    "kernel sigmoid": Row(KernelRidge(kernel="sigmoid", alpha=0.05), tall),
    "kernel chi2": Row(KernelRidge(kernel="chi2", gamma=0.3), positive),
    "kernel sparse": Row(KernelRidge(kernel="rbf"), thin(tall)),
    "minmax kernel": Row(pipe(MinMaxScaler(), KernelRidge(kernel="rbf")), tall),
    "table kernel": Row(
        pipe(columns("passthrough"), KernelRidge(kernel="rbf")), table(), refits=(1, 1, 1, 2)
    ),
    "process": Row(process(None), tall, weighted=False),
    "process noise": Row(
        process(2 * Matern(3.0) + WhiteKernel(0.3), normalize_y=True), targets, weighted=False
    ),
    "process dot": Row(process(DotProduct() + RBF(2.0), alpha=0.2), tall, weighted=False),
}
