"""The functions that build on leave-one-out. Here a "fit" is one `loo` of the same model."""

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge, RidgeCV
from sklearn.neighbors import KNeighborsRegressor

import leaveout as lo
from cases.data import classification, regression
from cases.registry import Race, add
from cases.ridge import ALPHAS

PEER_ROWS = 100


def beside_loo(call, model, make_data, n, d):
    X, y = make_data(n, d)
    return Race(lambda: call(model, X, y), fit=lambda: lo.loo(model, X, y))


def error_bar(n, d):
    """On large data `loo` measures the pairs and notes at once, so the base is the bare risk."""
    from leaveout._driver.evaluation import evaluate
    from leaveout._driver.study import Study

    X, y = regression(n, d)
    return Race(
        lambda: lo.loo(Ridge(), X, y).confidence_interval(),
        fit=lambda: evaluate(Study.of(Ridge(), X, y), 0),
    )


def nested(n, d):
    X, y = regression(n, d)

    def per_row():
        for row in range(PEER_ROWS):
            RidgeCV(ALPHAS).fit(np.delete(X, row, 0), np.delete(y, row)).predict(X[[row]])

    peers = {"RidgeCV per row": per_row}
    return Race(
        lambda: lo.tune(Ridge(), {"alpha": ALPHAS}, X, y).nested(), peers, scale=n / PEER_ROWS
    )


def jackknife(n, d):
    from mapie.regression import CrossConformalRegressor

    X, y = regression(2 * n, d)

    def mapie():
        peer = CrossConformalRegressor(Ridge(), confidence_level=0.9, method="plus", cv=-1)
        return peer.fit_conformalize(X[:n], y[:n]).predict_interval(X[n:])[1][:, :, 0]

    def ours():
        return lo.prediction_intervals(Ridge(), X[:n], y[:n], X[n:])

    def checked_mapie():
        result = ours()
        np.testing.assert_allclose(mapie(), np.column_stack([result.low, result.high]), atol=1e-9)

    return Race(ours, {"MAPIE": checked_mapie})


def self_tuning(n, d):
    X, y = regression(n, d)
    return Race(
        lambda: lo.RidgeLOO(ALPHAS).fit(X, y), {"RidgeCV": lambda: RidgeCV(ALPHAS).fit(X, y)}
    )


def certify(model, X, y):
    return lo.certify(model, X, y, y_range=(-20, 20))


def compare(model, X, y):
    return lo.compare({alpha: lo.loo(Ridge(alpha), X, y) for alpha in (1, 100, 10_000)})


def auc(model, X, y):
    return lo.loo(model, X, y).confidence_interval(score="auc")


def frame(model, X, y):
    return lo.loo(model, X, y).to_frame()


GROUP = "Functions (a fit is one loo)"
add(GROUP, "loo with its error bar, 200,000 × 100", error_bar, 200_000, 100, most_fits=1.25)
add(GROUP, "loo with its error bar, 400 × 10", error_bar, 400, 10)
add(GROUP, "nested, 2,000 × 20, 50 alphas", nested, 2_000, 20, at_least={"RidgeCV per row": 20})
add(
    GROUP, "prediction_intervals, 2,000 × 2,000 rows", jackknife, 2_000, 10, at_least={"MAPIE": 100}
)
add(GROUP, "RidgeLOO, 30,000 × 50", self_tuning, 30_000, 50)
for name, call, model, make_data, n, d, most in [
    ("stability, ridge", lo.stability, Ridge(), regression, 200_000, 100, 3),
    ("stability, ridge", lo.stability, Ridge(), regression, 200, 10, None),
    ("stability, kNN", lo.stability, KNeighborsRegressor(), regression, 30_000, 5, None),
    ("stability, logistic", lo.stability, LogisticRegression(), classification, 5_000, 20, None),
    ("certify, ridge", certify, Ridge(), regression, 200_000, 100, 3),
    ("certify, kNN", certify, KNeighborsRegressor(), regression, 30_000, 5, None),
    ("three results and compare", compare, Ridge(), regression, 100_000, 20, None),
    ("AUC with its interval, logistic", auc, LogisticRegression(), classification, 5_000, 20, None),
    ("to_frame", frame, Ridge(), regression, 100_000, 20, None),
    ("plan", lo.plan, Ridge(), regression, 100_000, 20, None),
]:
    add(GROUP, f"{name}, {n:,} × {d}", beside_loo, call, model, make_data, n, d, most_fits=most)
