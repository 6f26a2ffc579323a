"""Speed of the kernel engine.

Run `python benchmarks/kernels.py [bare | himalaya | scaled | tuned]`.
"""

import sys
import time
from functools import partial

import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import leaveout as lo


def timed(call, repeats=2):
    # Idle BLAS threads spin for a moment, which would count against the next call.
    time.sleep(0.2)
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def curve(n, d=8):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] / 2 + 0.3 * rng.normal(size=n)


def scaled_model(**params):
    return make_pipeline(StandardScaler(), KernelRidge(kernel="rbf", **params))


def bare():
    X, y = curve(4_000)
    model = KernelRidge(kernel="rbf")
    ours, _ = timed(lambda: lo.loo(model, X, y).confidence_interval())
    fit, _ = timed(partial(model.fit, X, y))
    print(f"4,000 rows: loo {ours:.2f} s, one fit {fit:.2f} s, ratio {ours / fit:.2f} (at most 2)")


def himalaya():
    from himalaya.kernel_ridge import KernelRidgeCV

    X, y = curve(1_500)
    alphas = np.logspace(-3, 2, 20)
    peer = KernelRidgeCV(alphas, kernel="rbf", kernel_params={"gamma": 1 / 8}, warn=False)
    ours, _ = timed(partial(lo.tune, KernelRidge(kernel="rbf"), {"alpha": alphas}, X, y))
    theirs, _ = timed(partial(peer.fit, X, y), repeats=1)
    print(f"1,500 rows, 20 alphas: tune {ours:.2f} s, 5-fold KernelRidgeCV {theirs:.2f} s")


def scaled():
    for n in (300, 550, 1_000, 3_000):
        X, y = curve(n)
        model = scaled_model(alpha=0.1)
        ours, result = timed(partial(lo.loo, model, X, y), repeats=1)
        fit, _ = timed(partial(model.fit, X, y))
        print(
            f"{n:,} rows: {result.method} loo {ours:.2f} s, one fit {fit * 1e3:.0f} ms, "
            f"{n * fit / ours:.0f} times quicker than a fit for each row"
        )


def tuned():
    grid = {
        "kernelridge__alpha": np.logspace(-4, 1, 6),
        "kernelridge__gamma": [0.001, 0.01, 0.1],
    }
    for n in (344, 1_500):
        tuning, result = timed(partial(lo.tune, scaled_model(), grid, *curve(n)), repeats=1)
        nesting, _ = timed(result.nested, repeats=1)
        print(f"{n:,} rows, 18 candidates: tune {tuning:.2f} s, nested {nesting:.2f} s")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["bare", "himalaya", "scaled", "tuned"]:
        {"bare": bare, "himalaya": himalaya, "scaled": scaled, "tuned": tuned}[name]()
