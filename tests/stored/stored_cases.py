"""One small object of each kind that leaveout stores, with rows to predict.

Run with a release installed, it writes that release's fixture: python stored_cases.py v2.joblib.xz
A name that starts with "results" gets the predictors of results, which format 1 did not have.
A fixture is never written again: it stands for what users have on disk.
"""

import sys
import warnings
from copy import deepcopy
from functools import partial

import dask.array as da
import joblib
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Lasso, LogisticRegression, Ridge
from sklearn.model_selection import KFold
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    Binarizer,
    Normalizer,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)

import leaveout as lo


def answers(model, X):
    """All that the model says of X."""
    return {name: np.asarray(getattr(model, name)(X)) for name in METHODS if hasattr(model, name)}


METHODS = ("predict", "predict_proba", "predict_interval")


def cases():
    """Yields (name, fitted object, new rows)."""
    rng = np.random.default_rng(0)
    X, new = np.round(rng.normal(size=(2, 40, 3)), 2)
    y = np.round(np.tanh(X[:, 0] + rng.normal(size=40)), 2)
    labels = np.array(["low", "mid", "top"])[np.digitize(y, [-0.4, 0.4])]
    tied, gappy = np.round(X), np.where(new > 1, np.nan, new)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1] > 0, "kind": labels[::-1]})
    unseen = frame.assign(kind=["other", *labels[1:]])
    wide = sparse.random_array((300, 1000), density=0.01, format="csr", random_state=0).sign()
    wide = sparse.vstack([wide, wide[:10], np.ones((1, 1000))], format="csr")
    columns = partial(make_column_transformer, remainder="passthrough")
    certify = partial(lo.certify, y_range=(-1, 1), rng=3)

    hot = columns((StandardScaler(), ["a"]), (OneHotEncoder(drop="first"), ["kind"]))
    filled = make_pipeline(SimpleImputer(strategy="constant", fill_value=2), PolynomialFeatures())
    for name, steps, rows, others in [
        ("bare", [], X, new),
        ("sparse", [], sparse.csr_array(X), sparse.csr_array(new)),
        ("mean", [SimpleImputer(), StandardScaler()], X, gappy),
        ("products", [columns((filled, [0, 1, 2]))], gappy, gappy[::-1]),
        ("row-wise", [columns((Binarizer(), [1]), (Normalizer(), [0, 2]))], X, new),
        ("frame", [hot], frame, unseen),
        ("levels", [OneHotEncoder()], tied, np.round(new)),
    ]:
        model = make_pipeline(*steps, Lasso(0.01) if name == "frame" else Ridge())
        yield f"transfer, {name}", certify(model, rows, y, method="transfer").predictor, others
    plain = Ridge(100, fit_intercept=False)
    yield "ridge stability", certify(plain, X, y, method="stability", x_bound=9).predictor, new

    for name, model, rows, target, options in [
        ("frame", make_pipeline(hot, Ridge()), frame[:20], y[:20], {}),
        ("constants, two targets", KNeighborsRegressor(9), X, np.c_[y, -y], {}),
        ("nested", lo.KNeighborsRegressorLOO([1, 3]), tied, y, {}),
        ("probabilities", LogisticRegression(), X, labels, {"loss": "brier"}),
        ("constant shares", KNeighborsClassifier(9), X, labels, {"loss": "brier"}),
        ("drawn", KNeighborsClassifier(9), X, y > 0, {}),
    ]:
        g = certify(model, rows, target, method="averaged", **options)
        yield f"averaged, {name}", g.predictor, rows[::-1]

    for metric in ("euclidean", "manhattan", "cosine"):
        for weights in ("uniform", "distance"):
            options = {"metric": metric, "weights": weights}
            model = KNeighborsClassifier(3, **options)
            yield f"stability, {options}", certify(model, tied, labels).predictor, np.round(new)
            model = lo.KNeighborsRegressorLOO([2, 4], random_state=5, **options)
            yield f"regressor, {options}", model.fit(tied, np.c_[y, y**2]), np.round(new)
    numbers = frame[["a", "b"]]
    yield "stability, frame", certify(KNeighborsClassifier(), numbers, labels).predictor, numbers
    odd = np.arange(311) % 3
    yield "stability, sparse", certify(KNeighborsClassifier(), wide, odd).predictor, wide[:20]
    yield "classifier, sparse", lo.KNeighborsClassifierLOO([4]).fit(wide, odd), wide[:20]
    yield "classifier, no ties", lo.KNeighborsClassifierLOO().fit(X, labels), np.round(new)
    yield "classifier, frame", lo.KNeighborsClassifierLOO().fit(numbers, y > 0), numbers
    yield "ridge", lo.RidgeLOO(cv=KFold(4)).fit(X, np.c_[y, y**2]), new
    yield "pipeline", make_pipeline(hot, lo.KNeighborsRegressorLOO()).fit(frame, y), frame
    with config_context(enable_metadata_routing=True):
        yield "routed", lo.RidgeLOO().set_fit_request(sample_weight=True).fit(X, y), new


def record():
    """The objects, each with rows and its answers from a copy, since some predictions are drawn."""

    with warnings.catch_warnings(action="ignore"):
        fitted = {name: (model, X, answers(deepcopy(model), X)) for name, model, X in cases()}
    unfitted = [lo.RidgeLOO([2.0]), lo.KNeighborsRegressorLOO([2]), lo.KNeighborsClassifierLOO([2])]
    X = np.arange(30.0)[:, None]
    certificate = lo.certify(KNeighborsClassifier(1), X, X[:, 0] % 2, rng=0)
    return {"fitted": fitted, "unfitted": unfitted, "certificate": certificate}


def result_predictors():
    X, new = np.round(np.random.default_rng(0).normal(size=(2, 40, 3)), 2)
    y = np.round(np.exp(X[:, 0] + new[:, 0] / 2), 2)
    gappy, steps = np.where(X > 1.5, np.nan, X), make_pipeline(SimpleImputer(), Ridge())
    results = {
        "pipeline": lo.loo(steps, gappy, y),
        "out of core, two targets": lo.loo(steps, da.from_array(gappy, 20), np.c_[y, -y]),
        "tuned": lo.tune(KNeighborsRegressor(), {"n_neighbors": [2, 5]}, X, y),
        "classes": lo.loo(LogisticRegression(), X, np.where(y > 1, "high", "low")),
    }
    models = {name: result.predictor() for name, result in results.items()}
    return {"fitted": {name: (model, new, answers(model, new)) for name, model in models.items()}}


if __name__ == "__main__":
    make = result_predictors if sys.argv[1].startswith("results") else record
    joblib.dump(make(), sys.argv[1], compress=("xz", 9))
