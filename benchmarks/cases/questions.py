"""Importance, permutations and the learning curve. Here a "fit" is one `loo` of the same model."""

from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import LeaveOneOut, permutation_test_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import leaveout as lo
from cases.data import classification, regression
from cases.functions import beside_loo
from cases.registry import Race, add


def permutations(model, n, d):
    """The peer does the real targets and one permutation, of the 1,000 in all."""
    X, y = classification(n, d)

    def peer():
        return permutation_test_score(model, X, y, cv=LeaveOneOut(), n_permutations=1)

    return Race(lambda: lo.permutation_test(model, X, y), {"scikit-learn": peer}, scale=500)


GROUP = "Columns, chance and more rows (a fit is one loo)"
for steps, ahead in [
    ("", lambda model: model),
    ("scaler + ", lambda model: make_pipeline(StandardScaler(), model)),
]:
    for call, n, d, most in [
        (lo.importance, 20_000, 100, 10),
        (lo.permutation_test, 200, 20, 30),
        (lo.learning_curve, 20_000, 100, None),
    ]:
        name = f"{call.__name__}, {steps}ridge, {n:,} × {d}"
        add(GROUP, name, beside_loo, call, ahead(Ridge()), regression, n, d, most_fits=most)
    name, model = f"permutation_test, {steps}logistic, 200 × 20", ahead(LogisticRegression())
    add(GROUP, name, permutations, model, 200, 20, at_least={"scikit-learn": 100})
