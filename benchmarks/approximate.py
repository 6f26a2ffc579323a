"""Speed and accuracy of the logistic, Poisson and lasso engines.

Run `python benchmarks/approximate.py [speed | bbai | limits]`.
"""

import sys
import time
from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import ElasticNet, Lasso, LassoCV, LogisticRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler

import leaveout as lo

SHAPES = [(20_000, 50), (5_000, 300)]


def seconds(call, repeats=4):
    # Idle BLAS threads spin for a moment, which would count against the next call.
    time.sleep(0.2)
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def show(name, ours, peer, theirs, target):
    print(
        f"{name:<44} {ours * 1e3:6.0f} ms   {peer:<16} {theirs * 1e3:6.0f} ms   "
        f"ratio {ours / theirs:5.2f} (at most {target})"
    )


def two_classes(n, d):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, d))
    return X, (2 * X @ rng.normal(size=d) / np.sqrt(d) + rng.logistic(size=n) > 0).astype(int)


def speed():
    model = LogisticRegression(solver="newton-cholesky")
    for n, d in SHAPES:
        X, y = two_classes(n, d)
        fit = seconds(partial(model.fit, X, y))
        for loss in ("zero_one", "log"):
            ours = seconds(partial(lo.loo, model, X, y, loss=loss))
            show(f"logistic {n:,} x {d}, {loss}", ours, "one fit", fit, 2)

    rng = np.random.default_rng(0)
    X = rng.normal(size=(5_000, 200))
    y = X[:, :20] @ rng.normal(size=20) + 3 * rng.normal(size=len(X))
    peer = LassoCV(alphas=50, cv=5)
    theirs = seconds(partial(peer.fit, X, y))
    ours = seconds(partial(lo.tune, Lasso(), {"alpha": peer.alphas_}, X, y), repeats=3)
    show("lasso 5,000 x 200, 50 alphas", ours, "5-fold LassoCV", theirs, 10)

    X, y = two_classes(20_000, 12)
    gappy = np.flatnonzero(rng.random(len(X)) < 0.1)
    X[gappy, rng.integers(12, size=len(gappy))] = np.nan
    numbers, levels = [f"x{j}" for j in range(12)], {"a": 3, "b": 8, "c": 20}
    table = pd.DataFrame(X, columns=numbers)
    for name, count in levels.items():
        table[name] = pd.Categorical(rng.integers(count, size=len(X)).astype(str))
    steps = [
        ("numbers", make_pipeline(SimpleImputer(), StandardScaler()), numbers),
        ("levels", OneHotEncoder(handle_unknown="ignore"), list(levels)),
    ]
    pipeline = make_pipeline(ColumnTransformer(steps), model)
    ours, fit = (seconds(partial(f, table, y)) for f in (partial(lo.loo, pipeline), pipeline.fit))
    show("imputer + scaler + one-hot, 20,000 rows", ours, "one fit", fit, 10)


def against_bbai():
    model, problems = LogisticRegression(), [two_classes(n, d) for n, d in SHAPES]
    ours = [seconds(partial(lo.loo, model, X, y, loss="log")) for X, y in problems]
    # Importing bbai starts a process that keeps one core busy, so all else is timed first.
    import bbai.glm

    for (X, y), time_taken in zip(problems, ours, strict=True):
        theirs = seconds(partial(bbai.glm.LogisticRegression(C=1.0).fit, X, y))
        show(f"logistic {len(X):,} x {X.shape[1]}, log", time_taken, "bbai", theirs, 0.5)


def random_problem(family, rng):
    n, d = rng.choice([30, 100, 300, 600]), rng.choice([2, 5, 20, 50])
    X = [
        rng.normal(size=(n, d)),
        rng.standard_t(2, size=(n, d)),
        0.1 * rng.normal(size=(n, d)) + rng.normal(size=(n, 1)),
        np.eye(d)[rng.choice(d, n, p=rng.dirichlet(np.ones(d)))],
    ][rng.integers(4)]
    scores = (X - X.mean(0)) / (X.std(0) + 1e-9) @ rng.normal(size=(d, 3)) / np.sqrt(d)
    scores *= rng.choice([0, 1, 3])
    steps = [[], [StandardScaler()], [SimpleImputer(), MinMaxScaler()]][rng.integers(3)]
    if len(steps) == 2:
        X[rng.random(n) < 0.2, 0] = np.nan
    if family == "logistic":
        y = (scores + rng.gumbel(size=(n, 3)))[:, : rng.integers(2, 4)].argmax(axis=1)
        balance = rng.choice([None, "balanced"])
        model = LogisticRegression(C=10 ** rng.uniform(-3, 4), class_weight=balance)
    elif family == "poisson":
        y = rng.poisson(np.exp(np.clip(scores[:, 0] / 2 + rng.normal(size=n) / 2, -5, 5)))
        model = PoissonRegressor(alpha=10 ** rng.uniform(-4, 0))
    else:
        y = scores[:, 0] + rng.standard_t(3, n)
        model = ElasticNet(10 ** rng.uniform(-3, 0), l1_ratio=rng.choice([0.2, 0.9, 1]))
    weight = rng.exponential(size=n) if rng.random() < 0.3 else None
    return make_pipeline(*steps, model), X, y, weight


def limits(count=100):
    for family in ("logistic", "poisson", "elastic net"):
        errors, estimates = [], []
        for seed in range(count):
            model, X, y, weight = random_problem(family, np.random.default_rng(seed))
            losses = ["squared", "absolute"] + ["poisson"] * (family == "poisson")
            loss = ["log", "brier", "zero_one"] if is_classifier(model) else losses
            run = partial(lo.loo, model, X, y, loss=loss[seed % len(loss)], sample_weight=weight)
            quick, exact = run(), run(method="exact")
            errors.append(abs(quick.risk - exact.risk) / (exact.risk or 1))
            estimates.append(quick.approximation_error / (exact.risk or 1))
        held = np.mean(np.array(errors) <= np.array(estimates) + 1e-7)
        print(
            f"{family:<12} {count} problems: largest error of the risk {max(errors):.4%}, "
            f"within its own estimate in {held:.0%}"
        )


if __name__ == "__main__":
    parts = {"speed": speed, "limits": limits, "bbai": against_bbai}
    for name in sys.argv[1:] or parts:
        parts[name]()
