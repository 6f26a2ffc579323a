"""Selectors, splines, pooled levels and functions, against real refits."""

import numpy as np
import pandas as pd
import pytest
from oracle import assert_close, refit_predictions, regression
from sklearn import feature_selection as fs
from sklearn import preprocessing as pre
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import TimeSeriesSplit
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline as pipe

import leaveout as lo
from leaveout._data.row_sets import RowSets
from leaveout._driver.study import Study
from leaveout._steps.watch import changed_sets

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")

N = 30
X, Y = regression(N, 6)
BEST = fs.SelectKBest(fs.f_regression, k=3)
RULES = [("k_best", 2), ("k_best", 9), ("percentile", 30), ("fpr", 0.2), ("fdr", 0.5), ("fwe", 0.9)]


def random_sets(rng, n, count=8):
    sizes = [0, 1, 1, 1, 2, 2, 4, n // 3][:count]
    return RowSets.of([rng.choice(n, size, replace=False) for size in sizes])


def selector_trial(seed):
    """The shares of the sets that were settled; each of those has scikit-learn's columns."""
    rng = np.random.default_rng(seed)
    n, width, labelled = rng.choice([14, 40, 90]), rng.choice([4, 11, 300]), bool(seed % 2)
    y = rng.permutation(n) % rng.choice([2, 3]) if labelled else rng.standard_t(3, n) + 50
    X = rng.standard_t(4, (n, width)) + np.outer(y - y.mean(), rng.random(width) ** 3)
    X = [X, X * 3 + 100, X.round(), (X > 1.5) * 1.0, X.astype(np.float32)][rng.integers(5)]
    X[:, 1] = rng.choice([0, 2]) if rng.random() < 0.3 else X[:, 1]
    test = fs.f_classif if labelled else fs.f_regression
    steps = [
        [],
        [SimpleImputer(strategy=rng.choice(["mean", "median"]))],
        [pre.StandardScaler()],
        [fs.VarianceThreshold(rng.choice([0, 0.08]))],
        [pre.MinMaxScaler(), fs.VarianceThreshold(0.031)],
    ][kind := rng.integers(5)]
    X[rng.random(X.shape) < 0.04 * (kind == 1)] = np.nan
    mode, value = RULES[rng.integers(len(RULES))]
    steps.append(fs.GenericUnivariateSelect(test, mode=mode, param=value))
    encoding = Study.of(pipe(*steps, Ridge()), X, y).route(0).encoding
    if encoding.varying is None:
        return 0
    sets = random_sets(rng, n)
    states = encoding.varying.states(sets, width)
    for rows, state in zip(sets, states, strict=True):
        if state is not None:
            fitted = clone(pipe(*steps)).fit(np.delete(X, rows, 0), np.delete(y, rows))
            kept = [int(name[1:]) for name in fitted.get_feature_names_out()]
            assert np.frombuffer(state, np.intp).tolist() == kept, (seed, rows)
    return np.mean([state is not None for state in states])


def test_selectors_keep_the_columns_that_refits_keep():
    assert np.mean([selector_trial(seed) for seed in range(40)]) > 0.75


def pool_trial(seed):
    """The share of the sets that are not watched; each of those is encoded as all rows are."""
    rng = np.random.default_rng(seed)
    levels = rng.geometric(0.35, (n := rng.integers(30, 70), 2))
    encoder = pre.OneHotEncoder(
        min_frequency=[None, 3, 6, 0.1, 0.05][rng.integers(5)],
        max_categories=[None, 2, 4, 7][rng.integers(4)],
        handle_unknown=rng.choice(["ignore", "infrequent_if_exist"]),
        drop=rng.choice([None, "first"]),
    )
    encoding = Study.of(pipe(encoder, Ridge()), levels, rng.random(n)).route(0).encoding
    sets, whole = random_sets(rng, n), clone(encoder).fit_transform(levels).toarray()
    quiet = np.setdiff1d(range(len(sets)), changed_sets(encoding.watches, sets, n))
    for index in quiet if encoder.min_frequency or encoder.max_categories else ():
        own = clone(encoder).fit(np.delete(levels, sets[index], 0)).transform(levels)
        assert np.array_equal(own.toarray(), whole), (seed, sets[index])
    return len(quiet) / len(sets)


def test_pooled_levels_are_watched():
    assert np.mean([pool_trial(seed) for seed in range(40)]) > 0.5


@pytest.mark.parametrize("options", [{}, {"cv": 4}, {"cv": TimeSeriesSplit(3)}], ids=str)
def test_a_grid_over_k_is_nested_as_refits_are(options):
    X, y = regression(12, 9)
    model, grid = pipe(pre.StandardScaler(), BEST, Ridge()), {"selectkbest__k": [1, 4]}
    fast, plain = (
        lo.tune(model, grid, X, y, method=method, n_jobs=1, **options)
        for method in ("exact", "refit")
    )
    assert_close(fast.risks, plain.risks)
    assert_close(fast.nested().predictions, plain.nested().predictions)
    assert_close(fast.best_estimator.predict(X), plain.best_estimator.predict(X))


def test_selection_finds_no_skill_in_noise():
    X, y = np.random.default_rng(0).normal(size=(40, 2000)), np.arange(40) % 2
    result = lo.loo(pipe(fs.SelectKBest(), Ridge()), X, y)
    assert result.method == "exact"
    assert result.score("r2") < 0


def in_place(X):
    X *= 2
    return X


FRAME = pd.DataFrame({"a": abs(X[:, 0]), "b": X[:, 1], "word": list("aAbBcc") * 5})
FRAME.loc[[3, 17], "a"] = np.nan


@pytest.mark.parametrize(
    ("function", "row_wise"),
    [
        (np.tanh, True),
        (in_place, True),
        (lambda X: X - X.mean(axis=1, keepdims=True), True),
        (lambda X: X - X.mean(axis=0), False),
        (lambda X: X.clip(*np.quantile(X, [0.01, 0.99], axis=0)), False),
        (lambda X: X / abs(X).max(), False),
        (lambda X: np.cumsum(X, axis=0), False),
        (lambda X: X[:, X.std(axis=0).argsort()[:6]], False),
    ],
)
@pytest.mark.parametrize("ahead", [None, pre.StandardScaler()], ids=["first", "after a scaler"])
def test_a_function_is_applied_once_only_if_it_works_row_by_row(function, row_wise, ahead):
    model = pipe(ahead, pre.FunctionTransformer(function), Ridge())
    assert lo.plan(model, X, Y).method == ("exact" if row_wise else "refit")
    if row_wise:
        assert_close(lo.loo(model, X, Y).predictions, refit_predictions(model, X.copy(), Y))


@pytest.mark.parametrize("fill", [False, True])
def test_a_function_of_a_frame_with_text_and_gaps(fill):
    def tidy(frame):
        a = frame.a.fillna(frame.a.mean()) if fill else frame.a
        return frame.assign(word=frame.word.str.lower(), a=np.log1p(a))

    columns = make_column_transformer(
        (SimpleImputer(), ["a", "b"]), (pre.OneHotEncoder(), ["word"])
    )
    model = pipe(pre.FunctionTransformer(tidy), columns, Ridge())
    assert lo.plan(model, FRAME, Y).method == ("refit" if fill else "exact")
    if not fill:
        assert_close(lo.loo(model, FRAME, Y).predictions, refit_predictions(model, FRAME, Y))


def test_a_selector_sees_the_targets_of_its_own_place():
    cubed = {"func": lambda y: y**3, "inverse_func": np.cbrt, "check_inverse": False}
    outside = pipe(BEST, TransformedTargetRegressor(Ridge(), **cubed))
    inside = TransformedTargetRegressor(pipe(BEST, Ridge()), **cubed)
    for model, method in [(outside, "exact"), (inside, "refit")]:
        result = lo.loo(model, X, Y, n_jobs=1)
        assert result.method == method
        assert_close(result.predictions, refit_predictions(model, X, Y))
    several = MultiOutputRegressor(pipe(BEST, Ridge()))
    assert lo.plan(several, *regression(N, 6, targets=2)).method == "refit"


@pytest.mark.parametrize(
    "steps",
    [
        [pre.SplineTransformer()],
        [pre.FunctionTransformer(np.tanh)],
        [pre.StandardScaler(), pre.PolynomialFeatures()],
        [pre.StandardScaler(), pre.Normalizer()],
        [BEST, pre.PolynomialFeatures()],
        [make_column_transformer((BEST, [0, 1, 2, 3]))],
        [pre.Binarizer(), pre.OneHotEncoder(min_frequency=3)],
    ],
)
def test_the_bound_for_linear_models_refuses_steps_that_learn(steps):
    with pytest.raises(ValueError, match=r"depend on the rows|learns which"):
        lo.certify(pipe(*steps, Ridge()), X, Y, y_range=(-99, 99), method="transfer")


def test_the_bound_for_linear_models_pays_for_all_that_a_selector_could_keep():
    options = {"y_range": (-99, 99), "method": "transfer"}
    assert len(lo.certify(pipe(BEST, Ridge()), X, Y, **options).predictor.coef) == X.shape[1]


@pytest.mark.parametrize("dtype", [float, np.float32, int])
def test_a_marker_that_only_new_rows_have_gets_the_mode_of_each_fold(dtype):
    X = np.c_[np.repeat([0, 9], 10), np.arange(20) % 3].astype(dtype)
    y, new = X[:, 0] + np.random.default_rng(0).normal(size=20), np.array([[-1, 1]], dtype)
    model = pipe(SimpleImputer(missing_values=-1, strategy="most_frequent"), Ridge())
    fast, plain = (lo.prediction_intervals(model, X, y, new, method=m) for m in ("auto", "refit"))
    assert_close([fast.low, fast.high], [plain.low, plain.high], 1e-5)
