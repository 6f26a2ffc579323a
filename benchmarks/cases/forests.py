"""Forests of 100 trees, on one thread like the fits that they are measured by."""

from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import leaveout as lo
from cases.data import classification, regression
from cases.registry import Race, add

GROUP = "Forests"


def by_row(model, make_data, n, d, shown):
    X, y = make_data(n, d)
    return Race(lambda: shown(lo.loo(model, X, y, n_jobs=1)), fit=lambda: model.fit(X, y))


def nested(n, d):
    X, y = classification(n, d)
    model, depths = RandomForestClassifier(), [2, 4, None]

    def one_pair():
        for depth in depths:
            RandomForestClassifier(max_depth=depth).fit(X[2:], y[2:]).predict(X[:2])

    def ours():
        return lo.tune(model, {"max_depth": depths}, X, y, n_jobs=1).nested()

    return Race(ours, {"refits": one_pair}, scale=n * (n - 1) / 2)


for name, *arguments in [
    ("forest, 150 × 12", RandomForestClassifier(), classification, 150, 12),
    ("forest for numbers, 1,000 × 12", RandomForestRegressor(), regression, 1_000, 12),
]:
    add(GROUP, name, by_row, *arguments, id, most_fits=4)
    add(GROUP, f"{name}, with the error bar", by_row, *arguments, str, most_fits=10)
add(GROUP, "nested forest, 100 × 12, 3 depths", nested, 100, 12, at_least={"refits": 50})
