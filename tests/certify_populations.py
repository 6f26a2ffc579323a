"""Finite populations, on which the risk of any predictor is known exactly. Targets are in [0, 1]."""

from dataclasses import dataclass

import numpy as np

ATOMS = 2000


@dataclass(frozen=True)
class Population:
    X: np.ndarray
    y: np.ndarray
    mass: np.ndarray

    def sample(self, n, rng):
        rows = rng.choice(len(self.y), n, p=self.mass)
        return self.X[rows], self.y[rows]

    def squared_risk(self, predictions):
        return self.mass @ (self.y - predictions) ** 2


def population(name, n):
    """A population whose rare rows turn up about once in a sample of n, if at all."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (ATOMS, n if name == "wide" else 3))
    y = np.clip(0.15 + 0.1 * X[:, 0] + 0.02 * rng.normal(size=ATOMS), 0, 1)
    mass, rare = np.ones(ATOMS), slice(0, 20)
    if name == "coin":
        y = (rng.random(ATOMS) < 0.5 + 0.3 * X[:, 0]).astype(float)
    elif name == "clipped":
        y = np.clip(0.2 + X[:, 0] + 0.1 * rng.normal(size=ATOMS), 0, 1)
    elif name == "huge losses":
        y[rare] = 1
    elif name == "far rows":
        X[rare] *= 10 ** rng.uniform(1, 4, (20, 1))
        y[rare] = X[rare, 0] < 0
    elif name == "hidden column":
        X[:, 2] = 0
        X[rare, 2], y[rare] = rng.normal(size=20), np.arange(20) % 2
    elif name not in ("plain", "wide"):
        raise KeyError(name)
    mass[rare] = ATOMS / (20 * n)
    return Population(X, y, mass / mass.sum())


NAMES = ["plain", "coin", "clipped", "huge losses", "far rows", "hidden column", "wide"]
