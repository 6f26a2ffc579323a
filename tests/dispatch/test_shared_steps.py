"""A step with no closed form is fitted once for each fold, and shared by the grid."""

import numpy as np
import pytest
from oracle import assert_close, classification, needs_1_9, regression, uneven_weights
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.feature_selection import SelectKBest
from sklearn.impute import KNNImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline as pipe
from sklearn.preprocessing import OneHotEncoder, TargetEncoder
from sklearn.svm import NuSVR

import leaveout as lo

N = 12
X, Y = regression(N, 3)
ALPHAS = {"ridge__alpha": [0.1, 3, 30]}
GAPPY = np.where(np.random.default_rng(0).random(X.shape) < 0.15, np.nan, X)
GROUPS = np.arange(N) // 3


class Centre(TransformerMixin, BaseEstimator):
    sizes = []  # noqa: RUF012

    def __init__(self, power=1):
        self.power = power

    def fit(self, X, y=None):
        self.sizes.append(len(X))
        self.mean_ = X.mean(axis=0)
        return self

    def transform(self, X):
        return (X - self.mean_) ** self.power


@pytest.fixture
def sizes():
    Centre.sizes.clear()
    return Centre.sizes


@pytest.mark.parametrize(
    ("model", "grid", "X", "y"),
    [
        (pipe(KNNImputer(n_neighbors=2), Ridge()), ALPHAS, GAPPY, Y),
        pytest.param(
            pipe(TargetEncoder(cv=KFold(3)), Ridge()),
            ALPHAS,
            np.arange(N)[:, None] % 4,
            Y,
            marks=needs_1_9,
        ),
        (pipe(Centre(), Ridge()), ALPHAS | {"ridge__fit_intercept": [True, False]}, X, Y),
        (pipe(Centre(), NuSVR()), {"nusvr__C": [1, 5], "centre__power": [1, 2]}, X, Y),
        (
            pipe(
                SelectKBest(lambda X, y: X.std(axis=0), k=2).set_output(transform="polars"),
                GaussianNB(),
            ),
            {"gaussiannb__var_smoothing": [0.01, 1]},
            *classification(N, 4),
        ),
    ],
    ids=["imputer", "encoder", "two settings", "any model", "classes"],
)
@pytest.mark.parametrize(
    "options", [{}, {"groups": GROUPS, "sample_weight": uneven_weights(N)}], ids=["rows", "groups"]
)
def test_shared_steps_give_the_risks_of_refits(model, grid, X, y, options):
    loss = "brier" if y.dtype.kind == "i" else None
    shared, plain = (
        lo.tune(model, grid, X, y, loss=loss, method=method, n_jobs=1, **options)
        for method in ("auto", "refit")
    )
    assert shared.method == "refit"
    assert "share" in next(note.message for note in shared.notes if note.code == "refit")
    assert_close(shared.risks, plain.risks)


def test_each_fold_fits_each_setting_of_the_steps_once(sizes, monkeypatch):
    monkeypatch.setattr(Ridge, "fit", None)  # Its engine serves the grid.
    lo.tune(pipe(Centre(), Ridge()), ALPHAS | {"centre__power": [1, 2]}, X, Y, n_jobs=1)
    assert sizes == [N - 1] * 2 * N


def test_nesting_shares_the_steps_too(sizes):
    grid = {"ridge__alpha": [0.1, 1, 3, 10, 30, 100]}
    shared, plain = (
        lo.tune(pipe(Centre(), Ridge()), grid, X, Y, groups=GROUPS, method=method, n_jobs=1)
        for method in ("auto", "refit")
    )
    predictions = shared.nested().predictions
    assert sizes.count(N - 6) == 6
    assert_close(predictions, plain.nested().predictions)


def test_a_candidate_that_fails_in_nesting_spares_the_others():
    model = pipe(Centre(), KNeighborsRegressor())
    grid = {"kneighborsregressor__n_neighbors": [1, 2, 8]}
    shared, plain = (
        lo.tune(model, grid, X, Y, groups=GROUPS, method=method, n_jobs=1).nested().predictions
        for method in ("auto", "refit")
    )
    assert_close(shared, plain)


@pytest.mark.parametrize("final", [Ridge(), NuSVR()], ids=repr)
def test_rows_that_are_removed_but_not_scored_are_not_predicted(final):
    levels = np.array(list("ababababab" + "cd"))[:, None]
    splits = [(np.arange(4), np.arange(4, 7)), (np.arange(7), np.arange(7, 10))]
    model = pipe(OneHotEncoder(sparse_output=False), final)
    expected = [model.fit(levels[a], Y[a]).predict(levels[b]) for a, b in splits]
    assert_close(lo.loo(model, levels, Y, cv=splits).predictions, np.concatenate(expected))
