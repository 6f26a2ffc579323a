"""Models that ignore X."""

from sklearn.dummy import DummyClassifier, DummyRegressor

from contract import Row, classes, tall, targets

ROWS = {
    "mean": Row(DummyRegressor(), targets),
    "quantile": Row(DummyRegressor(strategy="quantile", quantile=0.3), targets, weighted=False),
    "fixed": Row(DummyRegressor(strategy="constant", constant=2), tall),
    "prior": Row(DummyClassifier(), classes(3)),
    "commonest": Row(DummyClassifier(strategy="most_frequent"), classes(2)),
}
