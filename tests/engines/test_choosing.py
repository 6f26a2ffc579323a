"""Models that tune themselves: each fold must make the choice that its refit makes."""

import numpy as np
import pytest
from oracle import assert_close, classification, refit_predictions, regression, uneven_weights
from sklearn.base import is_classifier
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifierCV, RidgeCV
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline as pipe
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import leaveout as lo
from leaveout._data.row_sets import RowSets
from leaveout._driver.study import Study
from leaveout._engines.choosing.engine import ChoosingEngine

N, LOO, SCALED = 12, LeaveOneOut(), StandardScaler()
ALPHAS = [1.5**power for power in range(-6, 12)]
LOGISTIC = LogisticRegression(solver="newton-cholesky", tol=1e-12)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# Each has the model, its columns, whether it gets weights, and whether it needs no engine a fold.
CASES = {
    "RidgeCV": (RidgeCV(ALPHAS), 3, True, True),
    "absolute": (RidgeCV(ALPHAS, scoring="neg_mean_absolute_error"), 3, False, True),
    "scaled, no intercept": (pipe(SCALED, RidgeCV(ALPHAS, fit_intercept=False)), 3, True, True),
    "scaled wide": (pipe(MinMaxScaler(), RidgeCV(ALPHAS)), 14, True, True),
    "classifier": (RidgeClassifierCV(ALPHAS), 3, True, True),
    "weighted classes": (
        pipe(SCALED, RidgeClassifierCV(ALPHAS, class_weight={0: 3})),
        3,
        True,
        True,
    ),
    "RidgeLOO": (pipe(SCALED, lo.RidgeLOO(loss="absolute")), 3, True, True),
    "votes": (lo.KNeighborsClassifierLOO([1, 2, 3, 5]), 3, False, True),
    "too many neighbours": (pipe(SCALED, lo.KNeighborsRegressorLOO([2, 3, 11])), 3, False, True),
    "scaled votes": (
        pipe(MinMaxScaler(), lo.KNeighborsClassifierLOO([5, 1, 2], metric="manhattan")),
        3,
        False,
        True,
    ),
    "default neighbours": (lo.KNeighborsRegressorLOO(), 3, False, True),
    "RidgeCV by folds": (pipe(SCALED, RidgeCV(ALPHAS[::5], cv=3)), 3, False, False),
    "steps inside": (
        GridSearchCV(
            pipe(SCALED, Ridge()),
            {"ridge__alpha": [0.2, 0.6]},
            cv=LOO,
            scoring="neg_root_mean_squared_error",
        ),
        3,
        False,
        False,
    ),
    "two engines": (
        GridSearchCV(KNeighborsClassifier(3), {"p": [1, 2], "n_neighbors": [1, 3]}, cv=3),
        3,
        False,
        False,
    ),
    "logistic": (GridSearchCV(LOGISTIC, {"C": [0.1, 3]}, cv=LOO), 3, False, False),
}


def contested(model, make, width, weight):
    """Data on which the folds do not all choose alike."""
    for seed in range(30):
        X, y = make(N, width, seed)
        y = y if is_classifier(model) else y - 3
        engine = Study.of(model, X, y, sample_weight=weight).engine(0)[0]
        if len(set(engine.choices(RowSets.singles(np.arange(N))))) > 1:
            return X, y
    raise AssertionError("all folds choose alike")


@pytest.mark.parametrize("name", CASES)
def test_each_fold_chooses_as_its_refit_does(name, monkeypatch):
    model, width, weighted, shortcut = CASES[name]
    classifier = is_classifier(model)
    weight = uneven_weights(N) if weighted else None
    X, y = contested(model, classification if classifier else regression, width, weight)
    if shortcut:
        monkeypatch.delattr(ChoosingEngine, "_risks_afresh")
    result = lo.loo(model, X, y, sample_weight=weight)
    assert result.method != "refit"
    method = "predict_proba" if hasattr(model, "predict_proba") else "decision_function"
    expected = refit_predictions(model, X, y, weight, method=method if classifier else "predict")
    assert_close(result._run.outputs[:, -1], expected.reshape(N, -1)[:, -1], 1e-7)


def test_r2_on_single_rows_takes_the_first_candidate_and_says_so():
    X, y = regression(N, 3)
    result = lo.loo(GridSearchCV(Ridge(), {"alpha": [100, 1]}, cv=LOO), X, y)
    assert GridSearchCV(Ridge(), {"alpha": [100, 1]}, cv=LOO).fit(X, y).best_index_ == 0
    assert result.risk == pytest.approx(lo.loo(Ridge(100), X, y).risk)
    assert "undefined_score" in [note.code for note in result.notes]


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (RidgeCV(scoring="neg_max_error"), "scoring='neg_max_error'"),
        (RidgeCV(cv=KFold(shuffle=True)), "shuffles"),
        (GridSearchCV(RandomForestRegressor(), {"max_depth": [1, 2]}), "forests"),
        (GridSearchCV(pipe(SCALED, Ridge()), {"standardscaler__with_std": [True, False]}), "steps"),
        (pipe(SCALED, GridSearchCV(pipe(SCALED, Ridge()), {"ridge__alpha": [1, 2]})), "ahead"),
    ],
)
def test_other_searches_are_refitted_with_the_reason(model, reason):
    plan = lo.plan(model, *regression(N, 3))
    assert plan.method == "refit"
    assert reason in plan.reason
