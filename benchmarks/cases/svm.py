"""Support vector machines, against a loop of refits on one core."""

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.datasets import make_classification
from sklearn.model_selection import LeaveOneOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, LinearSVC

import leaveout as lo
from cases.registry import Race, add

TIMED_FOLDS = 10


def against_some_refits(model, n, d):
    X, y = make_classification(n, d, n_informative=6, random_state=1)
    if not is_classifier(model):
        y = y + X[:, :6].sum(axis=1) / 3 + np.sin(X[:, 1])
    folds = list(LeaveOneOut().split(X))[:TIMED_FOLDS]
    peers = {"refits": lambda: [clone(model).fit(X[a], y[a]).predict(X[b]) for a, b in folds]}
    return Race(lambda: lo.loo(model, X, y, n_jobs=1), peers, scale=n / TIMED_FOLDS, traced=False)


for name, model, least in [
    ("SVC, fixed gamma", SVC(gamma="auto"), 30),
    ("SVC", SVC(), 20),
    ("scaler and SVC", make_pipeline(StandardScaler(), SVC()), 20),
    ("SVR, fixed gamma", SVR(gamma="auto"), 30),
    ("scaler and SVR", make_pipeline(StandardScaler(), SVR()), 20),
    ("scaler and LinearSVC", make_pipeline(StandardScaler(), LinearSVC()), 20),
]:
    for n, d in [(80, 12), (150, 12), (569, 30), (3_000, 12)]:
        title, target = f"{name}, {n:,} × {d}", {"refits": least}
        add("Support vector machines", title, against_some_refits, model, n, d, at_least=target)
