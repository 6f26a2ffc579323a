"""L1 logistic regression, LassoCV and its kin, against converged refits."""

import numpy as np
import pytest
from oracle import assert_close, classification, fit_without, regression
from sklearn.base import is_classifier
from sklearn.linear_model import ElasticNetCV, LassoCV, LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline as pipe
from sklearn.preprocessing import StandardScaler

import leaveout as lo
from leaveout._engines.stacked import DelegatingEngine

N, TIGHT = 30, {"tol": 1e-11, "max_iter": 100_000, "random_state": 0}
NEWTON = {"solver": "newton-cholesky", "tol": 1e-12, "cv": 3, "Cs": np.logspace(-2, 2, 7)}
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")

# The model, its columns and its classes.
CASES = {
    "wide L1": (LogisticRegression(l1_ratio=1, solver="liblinear", **TIGHT | {"tol": 1e-8}), 90, 2),
    "old spelling": (LogisticRegression(penalty="l1", solver="saga", C=2, **TIGHT), 4, 3),
    "elastic": (
        LogisticRegression(l1_ratio=0.3, solver="saga", class_weight="balanced", **TIGHT),
        4,
        3,
    ),
    "LassoCV": (LassoCV(alphas=20, **TIGHT), 5, None),
    "wide LassoCV": (LassoCV(alphas=8, eps=0.05, cv=3, positive=True, **TIGHT), 40, None),
    "ElasticNetCV": (
        ElasticNetCV(
            l1_ratio=[0.2, 0.9],
            alphas=[0.01, 0.3, 0.1],
            cv=KFold(3, shuffle=True, random_state=0),
            fit_intercept=False,
            **TIGHT,
        ),
        5,
        None,
    ),
    "by accuracy": (LogisticRegressionCV(class_weight="balanced", **NEWTON), 4, 2),
    "by log loss": (LogisticRegressionCV(scoring="neg_log_loss", **NEWTON), 4, 3),
    "by ratio": (
        LogisticRegressionCV(
            Cs=[0.5, 2], l1_ratios=[0.1, 1], solver="saga", scoring="neg_log_loss", cv=2, **TIGHT
        ),
        4,
        2,
    ),
}


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_folds_equal_converged_refits(name, weighted, monkeypatch):
    monkeypatch.setattr(DelegatingEngine, "on_all_rows", lambda *_: pytest.fail("delegated"))
    final, width, classes = CASES[name]
    model = pipe(StandardScaler(), final)
    X, y = classification(N, width, 1, classes) if classes else regression(N, width, 1)
    weight = np.random.default_rng(0).uniform(0.5, 2, N) if weighted else None
    result = lo.loo(model, X, y, sample_weight=weight)
    assert not {"refit", "refitted_rows"} & {note.code for note in result.notes}
    rows, method = np.arange(weighted, N, 5), "predict_proba" if is_classifier(model) else "predict"
    expected = [getattr(fit_without(model, X, y, [i], weight), method)(X[[i]]) for i in rows]
    assert_close(result._run.outputs[rows], np.reshape(expected, (len(rows), -1)), 1e-6)


def test_a_fold_that_loses_a_class_is_refitted():
    X, y = classification(N, 3)
    y[4] = 2
    model = pipe(StandardScaler(), LogisticRegression(l1_ratio=0.5, solver="saga", **TIGHT))
    result = lo.loo(model, X, y)
    assert "refitted_rows" in [note.code for note in result.notes]
    expected = fit_without(model, X, y, [4]).predict_proba(X[[4]])[0]
    assert_close(result._run.outputs[4], np.r_[expected, 0], 1e-6)


def test_a_grid_over_c_shares_an_engine():
    X, y = classification(N, 4)
    model, values = LogisticRegression(l1_ratio=1, solver="liblinear"), [3, 0.1, 1]
    tuned = lo.tune(model, {"C": values}, X, y, loss="log")
    alone = [lo.loo(model.set_params(C=C), X, y, loss="log").risk for C in values]
    assert tuned.risks == pytest.approx(alone)
