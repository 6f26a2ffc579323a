"""A CUDA device, through PyTorch. Set SCIPY_ARRAY_API=1, which RidgeCV needs to run there."""

import os

from sklearn import config_context
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.neighbors import KNeighborsRegressor

import leaveout as lo
from cases.neighbors import K
from cases.registry import Race, add
from cases.ridge import ALPHAS

# To try the cases without a card: LEAVEOUT_DEVICE=cpu LEAVEOUT_SHRINK=200.
DEVICE = os.environ.get("LEAVEOUT_DEVICE", "cuda")
SHRINK = int(os.environ.get("LEAVEOUT_SHRINK", "1"))


def tensors(n, d, dtype):
    import torch

    options = {"device": DEVICE, "dtype": getattr(torch, dtype)}
    X = torch.randn(n // SHRINK, d, **options)
    return X, X @ torch.randn(d, **options) + torch.randn(len(X), **options)


def grid(n, d):
    X, y = tensors(n, d, "float64")

    def ridge_cv():
        with config_context(array_api_dispatch=True):
            return RidgeCV(ALPHAS).fit(X, y).coef_.cpu()

    return Race(
        lambda: lo.tune(Ridge(), {"alpha": ALPHAS}, X, y), {"RidgeCV": ridge_cv}, traced=False
    )


def search(n, d):
    import torch

    X, y = tensors(n, d, "float32")

    def in_blocks():
        blocks = X.split(max(1, 2**30 // len(X)))
        rows = [torch.cdist(block, X).topk(K + 1, largest=False).indices for block in blocks]
        return y[torch.cat(rows)[:, 1:]].mean(dim=1).cpu()

    return Race(
        lambda: lo.loo(KNeighborsRegressor(K), X, y), {"cdist + topk": in_blocks}, traced=False
    )


for n, d in [(2_000_000, 500), (10_000_000, 100)]:
    add("GPU", f"ridge, {n:,} × {d}, 50 alphas", grid, n, d, at_least={"RidgeCV": 15})
add("GPU", "kNN 500,000 × 128", search, 500_000, 128, at_least={"cdist + topk": 2})
