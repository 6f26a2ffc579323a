"""The rows of the contract suite. Each `*_rows.py` here lists those of one family in `ROWS`."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from oracle import classification, mixed_table, regression
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline as pipe
from sklearn.preprocessing import OneHotEncoder, StandardScaler

SPLITS = ("rows", "weighted rows", "weighted groups", "sets")


@dataclass(frozen=True)
class Row:
    """A model, and the function that makes its X and y, of `N` rows.

    Attributes
    ----------
    refits : tuple of int
        The most folds that may be refitted, for each of `SPLITS`. They are counted wherever the
        driver or an engine reports progress on "Refitting".
    tolerance : float
        Above 1e-9 only where scikit-learn's own solver stops short of that.
    weighted : bool
        Whether the model takes sample weights.
    new_rows : bool
        Whether to compare predictions at rows that are not left out.
    """

    model: object
    make: Callable
    refits: tuple = (0, 0, 0, 0)
    tolerance: float = 1e-9
    weighted: bool = True
    new_rows: bool = True


N = 24
NUMBERS, WORDS = ["a", "b", "c"], ["colour", "size"]


SCALED, IMPUTED = StandardScaler(), SimpleImputer()


def tall():
    return regression(N, 4)


def wide():
    return regression(N, 40)


def targets():
    return regression(N, 4, targets=3)


def counts():
    X, y = regression(N, 3)
    return X, np.random.default_rng(0).poisson(np.exp(y / 3)).astype(float)


def positive():
    X, y = tall()
    return abs(X), y


def classes(count, width=3):
    return lambda: classification(N, width, classes=count)


def table(gaps=False, labels=False):
    def make():
        X, y = mixed_table(N, gaps=gaps)
        return X, (y > np.median(y) if labels else y)

    return make


def gappy(make):
    def with_gaps():
        X, y = make()
        X[np.random.default_rng(1).random(X.shape) < 0.12] = np.nan
        return X, y

    return with_gaps


def thin(make):
    def as_sparse():
        X, y = make()
        return sparse.csr_array(X * (np.random.default_rng(2).random(X.shape) < 0.7)), y

    return as_sparse


def columns(*numeric, **encoder):
    return make_column_transformer(
        (pipe(*numeric), NUMBERS), (OneHotEncoder(handle_unknown="ignore", **encoder), WORDS)
    )
