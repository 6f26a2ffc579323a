"""Forward and buffered splits, beside refits of an even sample of the same splits."""

from itertools import islice

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import leaveout as lo
from cases.data import regression
from cases.registry import Race, add

REFITS = 40
MODEL = make_pipeline(StandardScaler(), Ridge())


def race(kind, n, d, peer=True, model=MODEL):
    X, y = regression(n, d)
    places = np.random.default_rng(0).random((n, 2))
    cv = lo.Forward() if kind == "forward" else lo.Buffered(places, np.sqrt(30 / np.pi / n))
    step = cv.get_n_splits(X) // REFITS
    some = list(islice(cv.split(X), 0, None, step)) if peer else []

    def refits():
        for train, test in some:
            clone(model).fit(X[train], y[train]).predict(X[test])

    peers = {"refits": refits} if peer else {}
    return Race(lambda: lo.loo(model, X, y, cv=cv), peers, scale=step)


for kind in ("forward", "buffered"):
    name = f"Scaler + ridge, {kind}"
    add("Time and space", f"{name}, 5,000 × 20", race, kind, 5_000, 20, at_least={"refits": 100})
    add("Time and space", f"{name}, 500,000 × 20", race, kind, 500_000, 20, peer=False)
PROCESS = GaussianProcessRegressor(Matern(), alpha=0.1, optimizer=None, normalize_y=True)
add(
    "Time and space",
    "Gaussian process, forward, 1,000 × 3",
    race,
    "forward",
    1_000,
    3,
    model=PROCESS,
)
