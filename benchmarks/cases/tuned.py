"""Models that tune themselves, and L1 logistic regression, against a loop of refits on one core."""

from sklearn import linear_model as lm
from sklearn.model_selection import GridSearchCV, LeaveOneOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import leaveout as lo
from cases.registry import add
from cases.svm import against_some_refits

SEARCH = GridSearchCV(
    lm.Ridge(), {"alpha": [0.1, 1, 10]}, cv=LeaveOneOut(), scoring="neg_mean_squared_error"
)
LOGISTIC = {"l1_ratios": (0,), "scoring": "accuracy", "use_legacy_attributes": False}

for name, model, n, least in [
    ("RidgeCV", lm.RidgeCV(), 500, 20),
    ("RidgeClassifierCV", lm.RidgeClassifierCV(), 500, 20),
    ("RidgeLOO", lo.RidgeLOO(), 500, 20),
    ("KNeighborsClassifierLOO", lo.KNeighborsClassifierLOO(), 500, 20),
    ("KNeighborsRegressorLOO", lo.KNeighborsRegressorLOO(), 500, 20),
    ("GridSearchCV of ridge", SEARCH, 50, 20),
    ("L1 logistic", lm.LogisticRegression(l1_ratio=1, solver="liblinear"), 200, 10),
    ("elastic-net logistic", lm.LogisticRegression(l1_ratio=0.5, solver="saga"), 200, 10),
    ("LassoCV", lm.LassoCV(), 200, 10),
    ("ElasticNetCV", lm.ElasticNetCV(), 200, 10),
    ("LogisticRegressionCV", lm.LogisticRegressionCV(**LOGISTIC), 200, 10),
]:
    for ahead, whole in [("", model), ("scaler and ", make_pipeline(StandardScaler(), model))]:
        title, target = f"{ahead}{name}, {n} × 12", {"refits": least}
        add(
            "Models that tune themselves", title, against_some_refits, whole, n, 12, at_least=target
        )
