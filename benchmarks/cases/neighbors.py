"""Ten nearest neighbours. A peer searches for eleven and averages, with no care for ties."""

from functools import partial

import numba  # noqa: F401  (as in a process whose searches have repaid its loading)
import numpy as np
from scipy.spatial import cKDTree
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import leaveout as lo
from cases.data import classification, prepared, real
from cases.registry import Race, add

K = 10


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
    index = faiss.IndexFlat(
        X.shape[1], faiss.METRIC_L1 if metric == "manhattan" else faiss.METRIC_L2
    )
    index.add(X)
    return y[index.search(X, K + 1)[1][:, 1:]].mean(axis=1)


PEERS = {"scikit-learn": scikit_learn, "cKDTree": scipy_tree, "faiss": faiss_flat}
BRUTE, TREE = ["scikit-learn", "faiss"], ["cKDTree"]


def upper_products(X):
    """Single-precision products over the upper triangle of the distance matrix."""
    X, out = X.astype(np.float32), np.empty((2048, 2048), np.float32)
    tiles = [X[start : start + 2048] for start in range(0, len(X), 2048)]
    for index, a in enumerate(tiles):
        for b in tiles[index:]:
            np.matmul(a, b.T, out=out[: len(a), : len(b)])


def search(make_X, peers, metric="euclidean", floor=False):
    rng = np.random.default_rng(0)
    X = make_X(rng)
    y = rng.normal(size=len(X))
    return Race(
        lambda: lo.loo(KNeighborsRegressor(K, metric=metric), X, y),
        {name: partial(PEERS[name], X, y, metric) for name in peers},
        floor=partial(upper_products, X) if floor else None,
    )


def votes(n, d, classes):
    X, y = classification(n, d, classes)
    model = KNeighborsClassifier(K, n_jobs=-1)
    return Race(
        lambda: lo.loo(model, X, y), {"scikit-learn": lambda: model.fit(X, y).predict(None)}
    )


def tuned_pipeline(*source):
    X, y = real(*source)
    grid = {"kneighborsregressor__n_neighbors": [1, 2, 3, 5, 7, 10, 15, 20, 30, 50, 100]}
    return Race(lambda: lo.tune(prepared(KNeighborsRegressor()), grid, X, y).nested())


def normal(n, d):
    return lambda rng: rng.normal(size=(n, d))


def whole_numbers(n, d, below):
    return lambda rng: rng.integers(below, size=(n, d)).astype(float)


def one_hot(n, d, levels):
    return lambda rng: np.eye(levels)[rng.integers(levels, size=(n, d // levels))].reshape(n, d)


def repeated(n, d, times):
    return lambda rng: normal(n // times, d)(rng)[rng.integers(n // times, size=n)]


GROUP = "Neighbours"
for n, d in [(50_000, 32), (50_000, 128), (20_000, 784)]:
    targets = {"scikit-learn": 5, "faiss": 2.5}
    add(GROUP, f"kNN {n:,} × {d}", search, normal(n, d), BRUTE, floor=True, at_least=targets)
add(GROUP, "kNN 14,000 × 700", search, normal(14_000, 700), BRUTE, at_least={"faiss": 3})
for name, make_X in [
    ("binary", whole_numbers(14_000, 700, 2)),
    ("one-hot", one_hot(14_000, 700, 10)),
    ("0 to 4", whole_numbers(14_000, 700, 5)),
    ("repeated rows", repeated(14_000, 700, 3)),
]:
    add(GROUP, f"ties, {name}, 14,000 × 700", search, make_X, BRUTE, at_least={"scikit-learn": 3})
for n, d in [(500_000, 3), (100_000, 8), (5_000, 3)]:
    add(GROUP, f"kNN {n:,} × {d}", search, normal(n, d), TREE, at_least={"cKDTree": 2})
for n, d in [(5_000, 32), (5_000, 512)]:
    add(GROUP, f"kNN {n:,} × {d}", search, normal(n, d), BRUTE, at_least=dict.fromkeys(BRUTE, 2))
add(GROUP, "kNN 400 × 10", search, normal(400, 10), list(PEERS))
add(GROUP, "Manhattan, 10,000 × 32", search, normal(10_000, 32), BRUTE, "manhattan")
add(GROUP, "cosine, 20,000 × 64", search, normal(20_000, 64), ["faiss"], "cosine")
for name, make_X, peers in [
    (
        "Fortran float32, 12,345 × 57",
        lambda r: np.asfortranarray(normal(12_345, 57)(r), "f"),
        BRUTE,
    ),
    ("one-hot, 20,000 × 64", one_hot(20_000, 64, 8), BRUTE),
    ("many ties, 50,000 × 4", lambda r: r.integers(6, size=(50_000, 4)), TREE),
    (
        "rank 3, 20,000 × 100",
        lambda r: normal(20_000, 3)(r) @ normal(3, 100)(r),
        ["cKDTree", "faiss"],
    ),
]:
    add(GROUP, name, search, make_X, peers)
add(GROUP, "200 classes, 20,000 × 40", votes, 20_000, 40, 200)
add(GROUP, "pipeline, 11 values of k, nested, CPS1988", tuned_pipeline, "AER", "CPS1988", "wage")
