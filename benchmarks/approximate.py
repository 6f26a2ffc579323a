"""How close the logistic, Poisson and lasso engines come to converged refits."""

from functools import partial

import numpy as np
from sklearn.base import is_classifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import ElasticNet, LogisticRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import leaveout as lo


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
    limits()
