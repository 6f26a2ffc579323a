"""Logistic and Poisson regression."""

from sklearn.linear_model import (
    LogisticRegression,
    PoissonRegressor,
)
from sklearn.pipeline import make_pipeline as pipe
from sklearn.preprocessing import (
    MinMaxScaler,
)

from contract import IMPUTED, SCALED, Row, classes, columns, counts, table


def logistic(**params):
    return LogisticRegression(solver="newton-cholesky", tol=1e-12, **params)


ROWS = {
    "logistic": Row(logistic(), classes(2), tolerance=1e-6),
    "logistic classes": Row(
        pipe(MinMaxScaler(), logistic(class_weight={1: 2})), classes(3), tolerance=1e-6
    ),
    "table logistic": Row(
        pipe(columns(IMPUTED, SCALED), logistic()), table(True, labels=True), tolerance=1e-6
    ),
    "poisson": Row(
        pipe(SCALED, PoissonRegressor(solver="newton-cholesky", tol=1e-12)), counts, tolerance=1e-6
    ),
}
