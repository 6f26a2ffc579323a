"""The lasso and the elastic net."""

from sklearn.linear_model import (
    ElasticNet,
    Lasso,
)
from sklearn.pipeline import make_pipeline as pipe

from contract import IMPUTED, SCALED, Row, columns, table, tall, wide


def lasso(kind=Lasso, **params):
    return kind(alpha=0.1, tol=1e-14, max_iter=100_000, **params)


ROWS = {
    "lasso": Row(lasso(), tall, tolerance=1e-6),
    "lasso wide": Row(pipe(SCALED, lasso()), wide, tolerance=1e-6),
    "table elastic net": Row(
        pipe(columns(IMPUTED, SCALED), lasso(ElasticNet)), table(gaps=True), tolerance=1e-6
    ),
}
