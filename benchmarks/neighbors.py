"""Leave-one-out for k nearest neighbours against faiss, scikit-learn, SciPy and PyTorch.

    python benchmarks/neighbors.py              # every case
    python benchmarks/neighbors.py 50000x32     # the cases named
    python benchmarks/neighbors.py --gpu        # 500,000 x 128 on a CUDA device

Each time is one run on all cores after a warm-up, in a process of its own: scikit-learn takes twice
as long once faiss has run. leaveout's includes its input checks and the loss. A peer's is its
search and the mean of the neighbours, with no care for ties.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
from scipy.spatial import cKDTree
from sklearn.neighbors import KNeighborsRegressor

import leaveout as lo

K = 10


def leaveout(X, y, metric):
    return lo.loo(KNeighborsRegressor(K, metric=metric), X, y).risk


def scikit_learn(X, y, metric):
    return KNeighborsRegressor(K, metric=metric, n_jobs=-1).fit(X, y).predict(None)


def scipy_tree(X, y, metric):
    power = 1 if metric == "manhattan" else 2
    return y[cKDTree(X).query(X, K + 1, p=power, workers=-1)[1][:, 1:]].mean(axis=1)


def faiss_flat(X, y, metric):
    import faiss

    X = np.array(X, np.float32, order="C")
    if metric == "cosine":
        faiss.normalize_L2(X)
    kind = faiss.METRIC_L1 if metric == "manhattan" else faiss.METRIC_L2
    index = faiss.IndexFlat(X.shape[1], kind)
    index.add(X)
    return y[index.search(X, K + 1)[1][:, 1:]].mean(axis=1)


def torch_blocks(X, y, metric):
    import torch

    blocks = X.split(max(1, 2**30 // len(X)))
    rows = [torch.cdist(block, X).topk(K + 1, largest=False).indices for block in blocks]
    return y[torch.cat(rows)[:, 1:]].mean(dim=1).cpu()


def normal(n, d):
    return lambda rng: rng.normal(size=(n, d))


def one_hot(rng):
    return np.hstack([np.eye(8)[rng.integers(0, 8, 20_000)] for _ in range(8)])


def flat(rng):
    return rng.normal(size=(20_000, 3)) @ rng.normal(size=(3, 100))


def fortran(rng):
    return np.asfortranarray(rng.normal(size=(12_345, 57)), np.float32)


BRUTE, TREES = [faiss_flat, scikit_learn], [scipy_tree]
CASES = {
    "50000x32": (normal(50_000, 32), "euclidean", BRUTE),
    "50000x128": (normal(50_000, 128), "euclidean", BRUTE),
    "20000x784": (normal(20_000, 784), "euclidean", BRUTE),
    "500000x3": (normal(500_000, 3), "euclidean", TREES),
    "100000x8": (normal(100_000, 8), "euclidean", TREES),
    "5000x3": (normal(5_000, 3), "euclidean", TREES),
    "5000x32": (normal(5_000, 32), "euclidean", BRUTE),
    "5000x512": (normal(5_000, 512), "euclidean", BRUTE),
    "400x10": (normal(400, 10), "euclidean", BRUTE + TREES),
    "manhattan": (normal(10_000, 32), "manhattan", BRUTE),
    "cosine": (normal(20_000, 64), "cosine", [faiss_flat]),
    "fortran-float32": (fortran, "euclidean", BRUTE),
    "one-hot": (one_hot, "euclidean", BRUTE),
    "few-values": (lambda rng: rng.integers(0, 6, (50_000, 4)), "euclidean", TREES),
    "low-dimension": (flat, "euclidean", [faiss_flat, scipy_tree]),
}


def seconds(method, X, y, metric):
    method(X[:2500], y[:2500], metric)
    start = time.perf_counter()
    method(X, y, metric)
    return time.perf_counter() - start


def seconds_apart(*arguments):
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(seconds, *arguments).result()


def report(name, X, y, metric, peers, timer=seconds_apart):
    own = timer(leaveout, X, y, metric)
    print(f"{name:16} leaveout {own:.4f} s", end="", flush=True)
    for peer in peers:
        theirs = timer(peer, X, y, metric)
        print(f" | {peer.__name__} {theirs:.4f} s, {theirs / own:.1f}x", end="", flush=True)
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--gpu", action="store_true")
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    if options.gpu:
        import torch

        X, y = torch.randn(500_000, 128, device="cuda"), torch.randn(500_000, device="cuda")
        report("gpu", X, y, "euclidean", [torch_blocks], timer=seconds)
        return
    for name in options.cases or CASES:
        make, metric, peers = CASES[name]
        X = make(rng)
        report(name, X, rng.normal(size=len(X)), metric, peers)


if __name__ == "__main__":
    main()
