"""`certify`: which method it takes, which predictor it returns, and what it refuses."""

import dataclasses
import doctest
import pickle
import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import make_column_transformer
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import (
    Lasso,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    RidgeClassifier,
    RidgeCV,
)
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    PolynomialFeatures,
    SplineTransformer,
    StandardScaler,
    TargetEncoder,
)
from sklearn.svm import SVR
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.validation import check_is_fitted

import leaveout as lo
from leaveout._certify import function
from leaveout._certify.result import rounded
from leaveout._data.stream import Part, Stream

certify = partial(lo.certify, rng=0)
RANGE = (0, 10)
rng = np.random.default_rng(0)
X = rng.normal(size=(400, 4)) * [1, 10, 0.1, 1] + [0, 50, 0, 0]
y = np.clip(5 + 2 * X[:, 0] + 10 * X[:, 2] + rng.normal(size=400), *RANGE)
labels = np.where(y > 5, "high", "low")
X_new = X[:50] * [3, 1, 3, 3]
frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 2], "kind": rng.choice(list("pqr"), 400)})
frame.loc[7, "kind"] = "a rare level"
frame.index += 1000


def codes(g):
    return [note.code for note in g.notes]


def on_frame(model, **encoder):
    columns = make_column_transformer(
        (StandardScaler(), ["a", "b"]), (OneHotEncoder(**encoder), ["kind"])
    )
    return make_pipeline(columns, model)


@pytest.mark.parametrize(
    "model",
    [
        Ridge(alpha=30),
        Ridge(fit_intercept=False),
        Ridge(positive=True),
        LinearRegression(),
        Lasso(alpha=0.1),
        RidgeCV(),
        PLSRegression(2),
        lo.RidgeLOO(),
        make_pipeline(StandardScaler(), Ridge(alpha=30)),
        make_pipeline(StandardScaler(), lo.RidgeLOO()),
        make_pipeline(PolynomialFeatures(2), MinMaxScaler(), Ridge()),
        make_pipeline(StandardScaler(), PCA(3), SelectKBest(f_regression, k=2), Ridge()),
    ],
)
def test_transfer_is_about_the_users_own_fit(model):
    g = certify(model, X, y, y_range=RANGE)
    expected = np.clip(clone(model).fit(X, y).predict(X_new), *RANGE)
    assert g.method == "transfer"
    np.testing.assert_allclose(g.predictor.predict(X_new), expected, atol=1e-7)
    assert g.low == 0
    assert np.mean((y - g.predictor.predict(X)) ** 2) < g.high < 15


@pytest.mark.parametrize("final", [Ridge(), Lasso(alpha=0.01)])
@pytest.mark.parametrize("encoder", [{}, {"drop": "first"}, {"sparse_output": False}])
def test_transfer_with_one_hot_columns(final, encoder):
    g = certify(on_frame(final, **encoder), frame, y, y_range=RANGE)
    expected = np.clip(on_frame(final, **encoder).fit(frame, y).predict(frame), *RANGE)
    predictor = pickle.loads(pickle.dumps(g)).predictor
    assert g.method == "transfer"
    assert g.high < 4
    np.testing.assert_allclose(predictor.predict(frame), expected, atol=1e-3)
    # Every level has its own column, whichever one the user's encoder drops.
    assert len(predictor.coef) == 6
    assert np.isfinite(predictor.predict(frame.assign(kind="never seen"))).all()
    with pytest.raises(ValueError, match="feature names"):
        predictor.predict(frame[["b", "a", "kind"]])


def test_transfer_survives_many_rare_levels():
    noise = np.random.default_rng(4)
    levels = noise.zipf(1.6, (10_000, 1)) % 200
    target = np.clip(noise.normal(size=200)[levels[:, 0]] / 2 + noise.normal(size=10_000), -8, 8)
    g = certify(make_pipeline(OneHotEncoder(), Ridge()), levels, target, y_range=(-8, 8))
    # The risk is about 1. A loss of 64 for each row of a level outside the pilot would double it.
    assert 1 < g.high < 1.8


def test_transfer_sees_the_columns_that_selection_discards():
    noise = np.random.default_rng(1)
    X, y = noise.normal(size=(150, 1000)), noise.integers(0, 2, 150).astype(float)
    model = make_pipeline(SelectKBest(f_regression, k=60), LinearRegression())
    g = certify(model, X, y, y_range=(0, 1), confidence_level=0.5)
    assert g.method == "transfer"
    assert np.mean((y - g.predictor.predict(X)) ** 2) < 0.1
    assert g.high > 0.25 + np.mean((0.5 - g.predictor.predict(noise.normal(size=X.shape))) ** 2)
    assert "no_better_than_constant" in codes(g)


def test_transfer_does_not_mind_units_or_storage():
    high = certify(LinearRegression(), X, y, y_range=RANGE).high
    model = make_pipeline(StandardScaler(), LinearRegression())
    moved = certify(model, X * [1e-6, 1, 1e6, 1] + [0, 1e8, 0, 0], 100 - 3 * y, y_range=(70, 100))
    assert moved.high == pytest.approx(9 * high, rel=1e-6)
    for table in [X.astype(np.float32), X.tolist(), pd.DataFrame(X), sparse.csr_array(X)]:
        stored = certify(LinearRegression(), table, y, y_range=RANGE)
        assert stored.high == pytest.approx(high, rel=1e-4)


class Subclass(Ridge):
    def predict(self, X):
        return super().predict(X) ** 2


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (make_pipeline(SimpleImputer(strategy="median"), Ridge()), {}),
        (make_pipeline(SimpleImputer(), PolynomialFeatures(), Ridge()), {}),
        (make_pipeline(StandardScaler(), SimpleImputer(strategy="constant"), Ridge()), {}),
        (make_pipeline(SplineTransformer(), Ridge()), {}),
        (make_pipeline(TargetEncoder(target_type="continuous"), Ridge()), {}),
        (make_pipeline(FunctionTransformer(np.tanh), Ridge()), {}),
        (make_pipeline(MinMaxScaler(clip=True), Ridge()), {}),
        (make_pipeline(StandardScaler(), PolynomialFeatures(), Ridge()), {}),
        (Subclass(), {}),
        (PoissonRegressor(solver="newton-cholesky"), {}),
        (Ridge(), {"loss": "absolute"}),
        (Ridge(), {"groups": np.arange(400) // 4}),
        (Ridge(), {"groups": np.arange(400)}),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_what_transfer_does_not_cover_is_averaged(model, options):
    g = certify(model, X, y, y_range=RANGE, **options)
    assert (g.method, codes(g)[0]) == ("averaged", "averaged_instead")
    with pytest.raises(ValueError, match='method="transfer" does not'):
        certify(model, X, y, y_range=RANGE, method="transfer", **options)


@pytest.mark.parametrize("share", [0, 0.003, 0.2])
def test_transfer_covers_a_mean_imputer_when_it_is_named(share):
    model = make_pipeline(SimpleImputer(), StandardScaler(), Ridge())
    gappy = np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X)
    g = certify(model, gappy, y, y_range=RANGE, method="transfer")
    new = np.where(X_new > 2, np.nan, X_new)
    expected = np.clip(model.fit(gappy, y).predict(new), *RANGE)
    np.testing.assert_allclose(g.predictor.predict(new), expected, atol=1e-9)
    risk = np.mean((y - g.predictor.predict(gappy)) ** 2)
    assert risk < g.high < 2 * risk + 2
    stream = Stream([Part(400, lambda: iter(np.split(gappy, [3, 150])))])
    assert certify(model, stream, y, y_range=RANGE).high == pytest.approx(g.high, rel=1e-9)
    assert certify(model, gappy, y, y_range=RANGE).method == "averaged"


def test_the_seed_is_fresh_and_repeats_the_certificate():
    first, second = (lo.certify(Ridge(), X, y, y_range=RANGE) for _ in range(2))
    assert first.seed != second.seed and first.high != second.high
    assert f"seed {first.seed}" in repr(first)
    assert lo.certify(Ridge(), X, y, y_range=RANGE, rng=first.seed).high == first.high


def test_the_brier_score_has_the_scale_of_the_declared_classes():
    two, unsaid, three = (
        certify(DecisionTreeClassifier(max_depth=2), X, labels, loss="brier", n_classes=count)
        for count in (2, None, 3)
    )
    assert (three.high, three.baseline) == pytest.approx((2 * two.high, 2 * two.baseline))
    assert unsaid.statement == two.statement
    assert "(half the sum over" in two.statement and "(the sum over" in three.statement


@pytest.mark.parametrize("scaled", [False, True])
def test_transfer_out_of_core_gives_the_answer_in_memory(tmp_path, scaled):
    import dask.array as da

    model = make_pipeline(StandardScaler(), Ridge()) if scaled else Ridge()
    np.save(tmp_path / "X.npy", X)
    chunks = (150, 0, 1, 249)
    tables = [
        (np.load(tmp_path / "X.npy", mmap_mode="r"), y),
        (Stream([Part(400, lambda: iter(np.split(X, [150, 150, 151])))]), y),
        (da.from_array(X, (chunks, 4)), da.from_array(y, 64)),
    ]
    expected = certify(model, X, y, y_range=RANGE)
    for table, target in tables:
        g = pickle.loads(pickle.dumps(certify(model, table, target, y_range=RANGE)))
        assert g.high == pytest.approx(expected.high, rel=1e-9)
        np.testing.assert_allclose(g.predictor.predict(X_new), expected.predictor.predict(X_new))


def test_transfer_on_a_stream_of_frames():
    model = on_frame(Ridge(), handle_unknown="ignore", sparse_output=False)
    stream = Stream([Part(400, lambda: (frame.iloc[i : i + 90] for i in range(0, 400, 90)))])
    g, expected = (certify(model, table, y, y_range=RANGE) for table in (stream, frame))
    assert g.high == pytest.approx(expected.high, rel=1e-9)
    np.testing.assert_allclose(g.predictor.predict(frame), expected.predictor.predict(frame))
    with pytest.raises(ValueError, match="needs X in memory"):
        certify(model, stream, y, y_range=RANGE, method="averaged")


def test_a_stream_is_never_held_whole():
    batch = np.random.default_rng(2).normal(size=(2000, 60))
    stream = Stream([Part(200_000, lambda: (batch.copy() for _ in range(100)))])
    tracemalloc.start()
    certify(Ridge(), stream, np.tile(batch[:, 0], 100), y_range=(-9, 9), n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000 * 60 * 8 / 3


class Spy(DecisionTreeRegressor):
    """Is right about the rows that it was fitted on, and as wrong as can be about the others."""

    def fit(self, X, y):
        self.seen_ = X[:, 0].copy()
        return self

    def predict(self, X):
        return 1.0 - np.isin(X[:, 0], self.seen_)


def test_averaged_scores_each_row_and_group_before_any_model_has_seen_it():
    ids = np.arange(400)[:, None]
    g = certify(Spy(), ids, np.zeros(400), y_range=(0, 1), confidence_level=0.01)
    assert g.high == 1
    sizes = [len(member.model.seen_) for member in g.predictor.members]
    assert (sizes[0], len(sizes)) == (40, 16)
    np.testing.assert_allclose(g.predictor.weights, np.diff([*sizes, 400]) / 360)
    groups = np.sqrt(ids).astype(int)
    g = certify(Spy(), groups, np.zeros(400), y_range=(0, 1), groups=groups, confidence_level=0.01)
    assert g.high == 1


def test_groups_count_equally_whatever_their_size():
    groups = np.r_[np.zeros(5000), np.arange(1, 301)]
    target = 1.0 * (groups > 0)
    g = certify(Spy(), np.arange(5300)[:, None], target, y_range=(0, 1), groups=groups)
    assert g.high < 0.04
    assert "new group" in g.statement
    with pytest.raises(ValueError, match="at least 20 groups, but there are 19"):
        certify(Ridge(), X, y, y_range=RANGE, groups=np.arange(400) % 19)


@pytest.mark.parametrize("target", [y, np.c_[y, 10 - y]], ids=["one target", "two targets"])
def test_the_averaged_regressor_is_the_mean_of_clipped_members(target):
    g = certify(Ridge(), X, target, y_range=RANGE, method="averaged")
    each = [np.clip(member.model.predict(X_new), *RANGE) for member in g.predictor.members]
    expected = np.average(each, axis=0, weights=g.predictor.weights)
    np.testing.assert_allclose(g.predictor.predict(X_new), expected)
    assert 0.8 < g.high < 2.5


def test_the_zero_one_predictor_draws_afresh_for_each_prediction():
    g = certify(DecisionTreeClassifier(), X, labels)
    chances = g.predictor.predict_proba(X)[:, 0]
    row = X[[np.argmin(abs(chances - 0.4))]]
    together = g.predictor.predict(np.repeat(row, 20_000, axis=0))
    assert np.mean(together == "high") == pytest.approx(
        g.predictor.predict_proba(row)[0, 0], abs=0.015
    )
    assert len({g.predictor.predict(row)[0] for _ in range(20)}) == 2


def test_brier_averages_probabilities():
    g = certify(LogisticRegression(solver="newton-cholesky"), X, labels, loss="brier")
    each = [member.model.predict_proba(X_new) for member in g.predictor.members]
    expected = np.average(each, axis=0, weights=g.predictor.weights)
    np.testing.assert_allclose(g.predictor.predict_proba(X_new), expected)
    assert g.high < g.baseline == pytest.approx(np.var(labels == "high"))


def test_models_that_lack_rows_or_levels_are_still_covered():
    g = certify(KNeighborsRegressor(100), X, y, y_range=RANGE)
    assert "constant_members" in codes(g)
    rare = np.arange(400) == 5
    assert certify(LogisticRegression(solver="newton-cholesky"), X, rare).high < 0.03
    assert certify(on_frame(SVR()), frame, y, y_range=RANGE).high < 4
    with pytest.raises(ValueError, match=r"fit on all rows failed.*'C' parameter"):
        certify(SVR(C=-1), X, y, y_range=RANGE)


@pytest.mark.parametrize("method", ["transfer", "averaged"])
@pytest.mark.parametrize("n", [20, 400])
def test_a_constant_target_is_valid(method, n):
    g = certify(Ridge(), X[:n], np.full(n, 3.0), y_range=RANGE, method=method)
    np.testing.assert_allclose(g.predictor.predict(X_new), 3)
    assert 100 * (1 - 0.05 ** (1 / n)) < g.high < 700 / n


@pytest.mark.parametrize(
    ("weights", "n_classes"), [("uniform", 2), ("uniform", None), ("distance", 2)]
)
def test_knn_stability(weights, n_classes):
    model, tied = KNeighborsClassifier(3, weights=weights), np.round(X[:, [0]] * 2)
    g = certify(model, tied, labels, n_classes=n_classes, confidence_level=0.5, rng=3)
    risk = lo.loo(model, tied, labels, rng=3).risk
    # A plain vote spends a third of delta on the leave-m-out bound, which is higher here.
    delta = 0.5 if weights == "distance" else 1 / 3
    width = lo.bounds.knn_half_width(
        400, k=3, delta=delta, n_classes=n_classes, weighted=weights == "distance"
    )
    assert g.method == "stability"
    assert (g.low, g.high) == pytest.approx((risk - width, risk + width))
    untied = certify(model, X, labels).predictor
    np.testing.assert_array_equal(
        untied.predict(X_new + 0.1), model.fit(X, labels).predict(X_new + 0.1)
    )


def test_the_certified_knn_does_not_settle_ties_by_position():
    flat, ordered = np.zeros((100, 1)), np.arange(100) >= 50
    votes = [
        certify(KNeighborsClassifier(1), flat, ordered, rng=seed).predictor.predict(flat[:1])[0]
        for seed in range(12)
    ]
    assert 0 < sum(votes) < 12


def test_knn_behind_a_scaler_is_averaged():
    g = certify(make_pipeline(StandardScaler(), KNeighborsClassifier()), X, labels)
    assert g.method == "averaged"


def test_ridge_stability_rescales_the_penalty():
    unit = X / np.linalg.norm(X, axis=1, keepdims=True)
    model = Ridge(alpha=4000, fit_intercept=False)
    g = certify(model, unit, y, y_range=RANGE, method="stability", x_bound=1)
    risk = lo.loo(model, unit, y).risk
    width = lo.bounds.ridge_half_width(400, lam=4000 / 399, x_bound=1, y_bound=10)
    assert (g.low, g.high) == pytest.approx((risk - width, risk + width))
    expected = Ridge(alpha=4000 * 400 / 399, fit_intercept=False).fit(unit, y).predict(-unit)
    np.testing.assert_allclose(g.predictor.predict(-unit), expected, rtol=1e-10)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (Ridge(), y),
        (DecisionTreeRegressor(max_features=1), y),
        (KNeighborsClassifier(), labels),
        (DecisionTreeClassifier(), labels),
    ],
    ids=["transfer", "averaged", "stability", "drawn"],
)
def test_the_result_is_a_value(model, target):
    table, before = X.copy(), model.get_params()
    g = certify(model, table, target, y_range=RANGE)
    assert model.get_params() == before
    assert not hasattr(model, "n_features_in_")
    np.testing.assert_array_equal(table, X)
    table[:] = 0
    again = pickle.loads(pickle.dumps(certify(model, X, target, y_range=RANGE)))
    assert (again.high, repr(again)) == (g.high, repr(g))
    np.testing.assert_array_equal(again.predictor.predict(X_new), g.predictor.predict(X_new))
    check_is_fitted(g.predictor)
    assert (is_classifier if is_classifier(model) else is_regressor)(g.predictor)
    assert g.predictor.score(X, target) > 0.6
    with pytest.raises(TypeError, match="cannot be refitted"):
        g.predictor.fit(X, target)
    with pytest.raises(ValueError, match="features"):
        g.predictor.predict(X[:, :3])
    with pytest.raises(dataclasses.FrozenInstanceError):
        g.high = 0


def test_the_printed_guarantee():
    g = certify(Ridge(), X, y, y_range=RANGE, confidence_level=0.975)
    assert g.statement == (
        "With probability at least 97.5%, the mean squared error on new rows of the model fitted "
        "on all rows, with its predictions clipped to the target's range, is at most "
        f"{rounded(g.high, up=True)}."
    )
    assert repr(g).startswith("Certificate\n  guarantee  With probability")
    assert "  assumes    The target always lies between 0 and 10." in repr(g)
    assert "&lt;b&gt;" in dataclasses.replace(g, assumptions=("<b>",))._repr_html_()
    assert [rounded(1234567, up=up) for up in (False, True)] == ["1,234,000", "1,235,000"]
    assert rounded(0.1, up=True) == "0.1"


def with_value(array, place, value):
    array = array.copy()
    array[place] = value
    return array


STABLE = {"model": Ridge(fit_intercept=False), "method": "stability", "x_bound": 100}
CLASSES = {"model": KNeighborsClassifier(), "y": labels}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y_range": None}, "needs y_range"),
        ({"y_range": (5, 5)}, "low below high"),
        ({"y_range": (0, np.inf)}, "must be finite"),
        ({"y": with_value(y, 17, 10.5)}, r"y is 10.5 at row 17, outside y_range"),
        ({"y": pd.Series(with_value(y, 17, -1), frame.index)}, r"row 17 \(index 1017\)"),
        ({"y": with_value(y, 17, np.nan)}, "row 17"),
        ({"X": with_value(X, (17, 2), np.nan)}, "row 17, column 2"),
        ({"X": with_value(X, (17, 2), np.inf), "model": Lasso()}, "row 17, column 2"),
        ({"X": with_value(X, (17, 2), np.nan), "model": SVR()}, "row 17"),
        ({"X": X[:19], "y": y[:19]}, "at least 20 rows"),
        ({"confidence_level": 95}, "between 0 and 1"),
        ({"method": "best"}, "Choose from"),
        ({"loss": "poisson"}, "known bound"),
        ({"loss": lambda truth, guess: truth - guess}, "known bound"),
        ({"model": SVR(kernel="precomputed"), "X": X @ X.T}, "precomputed"),
        (STABLE | {"x_bound": None}, "needs x_bound"),
        (STABLE | {"x_bound": -1}, "x_bound must be positive"),
        (STABLE | {"X": with_value(X, (17, 2), 200)}, "at row 17, more than x_bound=100"),
        (STABLE | {"model": Ridge()}, "fit_intercept=False"),
        (STABLE | {"model": Ridge(alpha=0, fit_intercept=False)}, "alpha > 0"),
        (STABLE | {"groups": np.arange(400) // 2}, "not proved for groups"),
        (CLASSES | {"loss": "log"}, "known bound"),
        (CLASSES | {"y": with_value(labels, 17, "odd"), "n_classes": 2}, "'odd' at row 17"),
        (CLASSES | {"model": KNeighborsClassifier(399)}, "at least n_neighbors \\+ 2"),
        (CLASSES | {"method": "transfer"}, "only for regression"),
        (CLASSES | {"model": RidgeClassifier(), "loss": "brier"}, "needs probabilities"),
    ],
)
def test_breaches_and_bad_arguments(change, message):
    with pytest.raises(ValueError, match=message):
        certify(**{"model": Ridge(), "X": X, "y": y, "y_range": RANGE} | change)


def test_the_example_in_the_docstring():
    failed, attempted = doctest.testmod(function)
    assert attempted and not failed
