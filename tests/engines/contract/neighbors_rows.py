"""Nearest neighbours."""

from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline as pipe

from contract import IMPUTED, SCALED, Row, classes, columns, table, tall, targets, thin, wide

ROWS = {
    "knn": Row(KNeighborsRegressor(), targets),
    "knn votes": Row(KNeighborsClassifier(), classes(3)),
    "knn manhattan": Row(KNeighborsClassifier(weights="distance", p=1), classes(2)),
    "knn cosine": Row(pipe(SCALED, KNeighborsRegressor(metric="cosine")), tall),
    "knn sparse": Row(KNeighborsRegressor(weights="distance"), thin(wide), new_rows=False),
    "table knn": Row(
        pipe(columns(IMPUTED, SCALED), KNeighborsRegressor(weights="distance")),
        table(True),
        # A training row is at distance 0 from itself, where rounding decides the weights.
        new_rows=False,
    ),
}
