"""Forward and buffered splits, against their definitions and literal refits."""

import datetime
import pickle

import numpy as np
import pandas as pd
import pytest
from oracle import (
    assert_close,
    classification,
    fit_without,
    mixed_table,
    regression,
    rows_of,
    uneven_weights,
)
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.feature_selection import VarianceThreshold
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import haversine_distances
from sklearn.model_selection import TimeSeriesSplit, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline as pipe
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, RobustScaler, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

import leaveout as lo
from leaveout._driver import any_splits
from leaveout._driver.study import Study

N = 48
RNG = np.random.default_rng(0)
TIMES = RNG.choice(np.r_[:14, 20:36], N)
PLACES = RNG.random((N, 2))


def table(*numeric, **encoder):
    levels = OneHotEncoder(handle_unknown="ignore", **encoder)
    return make_column_transformer((pipe(*numeric), ["a", "b", "c"]), (levels, ["colour", "size"]))


def with_a_late_level():
    X, y = mixed_table(N, gaps=True)
    X.loc[TIMES >= 30, "size"] = "xl"
    return X, y


def numbers():
    X, y = regression(N, 3, targets=2)
    return X + TIMES[:, None] / 10 + 1e3, y


def labels():
    return classification(N, 3, classes=3)


MEAN, MEDIAN = SimpleImputer(), SimpleImputer(strategy="median")
# A model, its data, and the most splits that may be left to the general path.
CASES = {
    "ridge": (pipe(StandardScaler(), Ridge(3)), numbers, 0),
    "no intercept": (pipe(StandardScaler(), Ridge(fit_intercept=False)), numbers, 0),
    "least squares": (LinearRegression(), numbers, 0),
    "cut": (LinearRegression(tol=0.5), numbers, N),
    "transformed": (
        TransformedTargetRegressor(Ridge(), func=np.arcsinh, inverse_func=np.sinh),
        numbers,
        0,
    ),
    "selected": (pipe(VarianceThreshold(1.0), KNeighborsRegressor()), numbers, N),
    "ranges": (pipe(MinMaxScaler(), Ridge()), numbers, 0),
    "quartiles": (pipe(RobustScaler(), Ridge()), numbers, 0),
    "table": (pipe(table(MEAN, StandardScaler()), Ridge()), with_a_late_level, 0),
    "medians": (pipe(table(MEDIAN), StandardScaler(), Ridge()), with_a_late_level, 0),
    "levels": (pipe(table(MEAN), LinearRegression()), with_a_late_level, N),
    "drop": (pipe(table(MEAN, drop="first"), Ridge()), with_a_late_level, N),
    "wide": (pipe(StandardScaler(), Ridge()), lambda: regression(N, 60), 0),
    "kernel": (pipe(StandardScaler(), KernelRidge(kernel="rbf", gamma=0.2)), numbers, 0),
    "neighbours": (
        pipe(table(MEAN, StandardScaler()), KNeighborsRegressor(3)),
        with_a_late_level,
        0,
    ),
    "logistic": (
        pipe(StandardScaler(), LogisticRegression(solver="newton-cholesky", tol=1e-12)),
        labels,
        0,
    ),
    "ridge classifier": (RidgeClassifier(class_weight="balanced"), labels, 0),
    "mean": (DummyRegressor(), numbers, 0),
    "shares": (DummyClassifier(), labels, 0),
    "tree": (DecisionTreeRegressor(random_state=0, max_depth=2), numbers, N),
}

pytestmark = pytest.mark.filterwarnings("ignore:Found unknown categories")


def refits(model, X, y, rows, is_removed, weight):
    method = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    fits = (fit_without(model, X, y, np.flatnonzero(is_removed(i)), weight) for i in rows)
    return np.concatenate(
        [getattr(f, method)(rows_of(X, [i])) for f, i in zip(fits, rows, strict=True)]
    )


def outputs(result):
    return result.predictions if result.probabilities is None else result.probabilities


@pytest.mark.parametrize("name", CASES)
def test_forward_equals_refits(name, monkeypatch):
    model, make, most = CASES[name]
    X, y = make()
    weight = np.random.default_rng(1).lognormal(size=N) * (np.arange(N) % 9 > 0)
    general, scored = [], Study.scored
    monkeypatch.setattr(Study, "scored", lambda s, w, c: general.extend(w) or scored(s, w, c))
    result = lo.loo(model, X, y, cv=lo.Forward(TIMES, gap=2, start=20), sample_weight=weight)
    assert len(general) <= most
    assert result.rows.tolist() == np.flatnonzero(TIMES >= 20).tolist()
    expected = refits(model, X, y, result.rows, lambda i: TIMES[i] - TIMES <= 2, weight)
    assert_close(outputs(result), expected, 1e-8)
    assert result.method == {"logistic": "approximate", "tree": "refit"}.get(name, "exact")


@pytest.mark.parametrize("name", CASES)
def test_buffered_equals_refits(name):
    model, make, _ = CASES[name]
    X, y = make()
    weight = np.random.default_rng(1).lognormal(size=N)
    result = lo.loo(model, X, y, cv=lo.Buffered(PLACES, 0.2), sample_weight=weight)
    near = np.linalg.norm(PLACES[:, None] - PLACES, axis=2) <= 0.2
    assert_close(
        outputs(result)[::4], refits(model, X, y, range(0, N, 4), near.__getitem__, weight), 1e-8
    )


@pytest.mark.parametrize("name", ["ridge", "least squares", "table", "transformed"])
def test_buffered_ridge_is_solved_directly(name):
    model, make, _ = CASES[name]
    study = Study.of(model, *make(), cv=lo.Buffered(PLACES, 0.2))
    assert np.isfinite(study.engine(0)[0].under(study.data.splits, [0])).all()


@pytest.mark.parametrize(
    "model",
    [
        KernelRidge(kernel="rbf", gamma=0.2, alpha=0.1),
        KernelRidge(kernel="laplacian"),
        GaussianProcessRegressor(Matern(2.0) + WhiteKernel(0.1), optimizer=None),
        GaussianProcessRegressor(Matern(2.0), alpha=0.1, optimizer=None, normalize_y=True),
    ],
    ids=repr,
)
def test_one_factor_of_a_kernel_serves_all_forward_splits(model, monkeypatch):
    (X, y), cv = numbers(), lo.Forward(TIMES, gap=2, start=20)
    weight = uneven_weights(N) if isinstance(model, KernelRidge) else None
    monkeypatch.delattr(any_splits, "_afresh")
    monkeypatch.delattr(Study, "scored")
    result = lo.loo(model, X, y, cv=cv, sample_weight=weight)
    expected = refits(model, X, y, result.rows, lambda i: TIMES[i] - TIMES <= 2, weight)
    assert_close(result.predictions, expected)
    tuned = lo.tune(model, {"alpha": [5.0, model.alpha]}, X, y, cv=cv, sample_weight=weight)
    assert tuned.risks[1] == pytest.approx(result.risk, rel=1e-9)
    X[TIMES > 28], y[TIMES > 28], early = 1e9, 1e12, TIMES[result.rows] <= 28
    wild = lo.loo(model, X, y, cv=cv, sample_weight=weight)
    assert_close(wild.predictions[early], expected[early])


@pytest.mark.filterwarnings("ignore:Singular matrix")
def test_an_indefinite_kernel_is_solved_for_each_forward_split():
    (X, y), model = regression(N, 3), KernelRidge(kernel="sigmoid", gamma=0.5, alpha=0.01)
    result = lo.loo(model, X, y, cv=lo.Forward(TIMES, start=20))
    expected = refits(model, X, y, result.rows, lambda i: TIMES[i] <= TIMES, None)
    assert_close(result.predictions, expected, 1e-8)


NEWTON = LogisticRegression(solver="newton-cholesky", tol=1e-12)


@pytest.mark.parametrize(
    ("model", "classes"), [(NEWTON, 2), (pipe(PCA(2), NEWTON), 2), (SVC(tol=1e-9), 4)], ids=repr
)
def test_a_costly_forward_model_is_refitted_unless_the_engine_is_demanded(model, classes):
    (X, y), cv = classification(100, 90, classes=classes), lo.Forward(start=97)
    quick, demanded = (lo.loo(model, X, y, cv=cv, method=how) for how in ("auto", "exact"))
    assert (quick.method, demanded.method) == ("refit", "exact")
    assert_close(outputs(quick), outputs(demanded), 1e-8)


def test_a_running_median():
    X, y = regression(40, 2)
    result = lo.loo(DummyRegressor(strategy="median"), X, y, cv=lo.Forward(start=5))
    assert_close(result.predictions, [np.median(y[:i]) for i in range(5, 40)])


@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (pipe(StandardScaler(), Ridge()), {"ridge__alpha": [0.1, 10, 300]}),
        (
            pipe(StandardScaler(), KNeighborsRegressor()),
            {"kneighborsregressor__n_neighbors": [1, 3, 4, 5, 15]},
        ),
    ],
)
def test_a_later_row_never_changes_an_earlier_prediction(model, grid):
    X, y = regression(70, 3)
    X = X.round()  # Neighbours tie.
    later_X, later_y = X.copy(), y.copy()
    later_X[50:], later_y[50:] = X[50:] * 1e6, -1e6
    first, second = (
        lo.tune(model, grid, *data, cv=lo.Forward()).nested()
        for data in ((X, y), (later_X, later_y))
    )
    early = first.rows < 50
    np.testing.assert_array_equal(first.predictions[early], second.predictions[early])
    assert first._run.candidate != second._run.candidate


def test_nesting_chooses_by_the_losses_known_by_then():
    (X, y), alphas = regression(60, 10), [0.01, 10, 100]
    forward = lo.Forward(gap=3, start=13)
    each = np.array([lo.loo(Ridge(a), X, y, cv=forward).predictions for a in alphas])
    known = np.cumsum((each - y[13:]) ** 2, axis=1)
    # Scoring starts with 20 rows to train on, and the warm-up with 10.
    expected = [each[known[:, row - 4 - 13].argmin(), row - 13] for row in range(23, 60)]
    tuned = lo.tune(Ridge(), {"alpha": alphas}, X, y, cv=lo.Forward(gap=3))
    assert_close(tuned.nested().predictions, expected)


DAYS = pd.Timestamp("2024-03-25") + pd.to_timedelta(TIMES, "D")


@pytest.mark.parametrize(
    ("times", "gap", "start"),
    [
        (TIMES / 10, 0.2, 2.0),
        (TIMES + 2**60, 2.5, 20 + 2**60),
        (DAYS, 2, "2024-04-14"),
        (
            pd.Series(DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo")),
            pd.Timedelta(days=2),
            "2024-04-14",
        ),
        (DAYS.to_numpy("M8[D]"), np.timedelta64(48, "h"), np.datetime64("2024-04-14")),
        (list(DAYS.date), datetime.timedelta(2), datetime.date(2024, 4, 14)),
        (DAYS.strftime("%Y-%m-%d"), 2, pd.Timestamp("2024-04-14")),
        (DAYS.to_period("D"), 2, pd.Period("2024-04-14")),
        (pd.array(TIMES, "Int64"), 2, 20),
    ],
)
def test_times_of_any_kind_give_the_same_splits(times, gap, start):
    found = [(list(a), list(b)) for a, b in lo.Forward(times, gap, start).split(PLACES)]
    scored = np.unique(TIMES[TIMES >= 20])
    assert found == [
        (list(np.flatnonzero(t - TIMES > 2)), list(np.flatnonzero(t == TIMES))) for t in scored
    ]


def test_haversine_buffers_are_in_kilometres_and_cross_the_date_line():
    places = PLACES * [20, 20] + [50, 170]
    places[:, 1] -= 360 * (places[:, 1] > 180)
    far = 6371.0088 * haversine_distances(np.radians(places)) > 400
    for row, (train, test) in enumerate(lo.Buffered(places, 400, "haversine").split()):
        assert (list(train), list(test)) == (list(np.flatnonzero(far[row])), [row])


@pytest.mark.parametrize("cv", [lo.Forward(TIMES), lo.Buffered(PLACES, 0.2)])
def test_the_splitters_serve_scikit_learn_and_results_pickle_and_plot(cv):
    X, y = regression(N, 3)
    scores = cross_val_score(Ridge(), X, y, cv=cv, scoring="neg_mean_squared_error")
    sizes = [len(test) for _, test in cv.split(X)]
    result = pickle.loads(pickle.dumps(lo.loo(Ridge(), X, y, cv=cv)))
    assert len(sizes) == cv.get_n_splits()
    assert result.risk == pytest.approx(-np.average(scores, weights=sizes))
    assert len(result.plot().figure.axes) == 1 + isinstance(cv, lo.Forward)
    tuned = lo.tune(Ridge(), {"alpha": [1, 1e3]}, X, y, cv=cv)
    assert (
        lo.compare({"tuned": tuned, "mean": lo.loo(DummyRegressor(), X, y, cv=cv)}).best == "tuned"
    )
    assert pickle.loads(pickle.dumps(lo.RidgeLOO([1, 1e3], cv=cv).fit(X, y))).alpha_ == 1


def test_the_forward_auc_pools_the_forecasts():
    X, y = classification(60, 3)
    result = lo.loo(LogisticRegression(), X, y, cv=lo.Forward())
    assert result.score("auc") == pytest.approx(
        roc_auc_score(result.targets, result.probabilities[:, 1])
    )


def spoilt(values, value):
    values = np.array(values, object)
    values[7] = value
    return values


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        (lo.Forward(spoilt(TIMES, None)), "times is missing at row 7"),
        (lo.Forward(pd.Series(spoilt(DAYS, pd.NaT), dtype="M8[us]")), "times is missing at row 7"),
        (lo.Forward(spoilt(DAYS.strftime("%Y-%m-%d"), "3/4/24")), "has '3/4/24' at row 7"),
        (lo.Forward(TIMES[:9]), "X has 48 rows, but times has 9"),
        (lo.Forward(gap=-1), "gap must be a number of 0 or more"),
        (lo.Forward(gap=5, start=3), "nothing to train on for row 3"),
        (lo.Forward(np.zeros(N)), "nothing to train on for row 0"),
        (lo.Forward(start=99), "after the last time"),
        (lo.Forward(DAYS, start=5), "start must be a date"),
        (
            lo.Buffered(spoilt(PLACES, np.nan), 0.1),
            "coordinate is missing, or is no number, at row 7",
        ),
        (lo.Buffered(np.arange(N), 24), "nothing to train on for rows 23, 24"),
        (lo.Buffered(spoilt(PLACES, 95), 1, "haversine"), "not on the globe at row 7"),
        (lo.Buffered(PLACES, -1), "radius must be"),
        (lo.Buffered(PLACES, 1, "cosine"), "is unknown"),
    ],
)
def test_bad_times_and_places_are_named(cv, message):
    with pytest.raises(ValueError, match=message):
        lo.loo(Ridge(), *regression(N, 2), cv=cv)


@pytest.mark.parametrize("cv", [lo.Forward(), lo.Buffered(PLACES, 0.1)])
def test_certify_refuses_them(cv):
    with pytest.raises(ValueError, match="time or space are not independent"):
        lo.certify(Ridge(), *regression(N, 2), y_range=(-20, 20), cv=cv)


@pytest.mark.parametrize("kind", ["series", "panel", "field"])
def test_the_error_bar_covers_under_dependence(kind):
    """The model predicts 0, so the true risk of every fit is the noise's variance, 1."""
    rng, times, covered = np.random.default_rng(0), np.arange(240), 0
    options, apart = {"cv": lo.Forward()}, abs(times[:, None] - times)
    covariance = 0.8**apart
    if kind == "panel":
        options = {"cv": lo.Forward(times // 20), "groups": times % 20}
        covariance = 0.7 * (apart % 20 == 0) + 0.3 * np.eye(240)
    elif kind == "field":
        places = rng.random((240, 2))
        options = {"cv": lo.Buffered(places, 0.15)}
        covariance = np.exp(-((places[:, None] - places) ** 2).sum(axis=2) / 0.02)
    zero = DummyRegressor(strategy="constant", constant=0)
    for y in rng.multivariate_normal(np.zeros(240), covariance, 100):
        low, high = lo.loo(zero, times[:, None], y, **options).confidence_interval()
        covered += low <= 1 <= high
    assert covered >= 90


def test_a_buffer_must_hold_its_whole_group():
    X, y = regression(N, 2)
    sites = np.arange(N) // 4
    assert lo.loo(Ridge(), X, y, groups=sites, cv=lo.Buffered(PLACES[sites], 0.1)).risk > 0
    with pytest.raises(ValueError, match="cuts through a group"):
        lo.loo(Ridge(), X, y, groups=sites, cv=lo.Buffered(PLACES, 0.1))


@pytest.mark.parametrize("cv", [lo.Forward(), TimeSeriesSplit()])
def test_drift_is_noted(cv):
    X, _ = regression(600, 2)
    noise = np.random.default_rng(5).normal(size=600)
    steady, rising = (
        lo.loo(Ridge(), X, noise * size, cv=cv) for size in (1, np.linspace(1, 3, 600))
    )
    assert steady.notes == ()
    assert [note.message[:25] for note in rising.notes] == ["The error rises over time"]


def test_the_last_known_value_has_a_frame_and_scores_but_no_predictor():
    y = np.cumsum(np.random.default_rng(0).normal(size=80)).round()
    result = lo.last_known(y, cv=lo.Forward(start=20))
    assert result.to_frame()["prediction"].tolist() == y[19:-1].tolist()
    pearson = result.scores().loc["pearson", "estimate"]
    assert pearson == pytest.approx(np.corrcoef(y[20:], y[19:-1])[0, 1])
    # Its rows have no features, so equal targets are no sign of copied records.
    assert "duplicate_rows" not in [note.code for note in result.notes]
    with pytest.raises(ValueError, match="no fitted model"):
        result.predictor()


def test_the_last_known_class_takes_any_loss_for_classes():
    result = lo.last_known([0, 0, 1, 1, 0], cv=lo.Forward(start=1), loss="brier")
    assert result.losses.tolist() == [0, 1, 0, 1]


def test_scored_rows_of_no_weight_are_refused_but_early_ones_are_not():
    X = np.random.default_rng(0).normal(size=(40, 2))
    y, early = X.sum(axis=1), np.arange(40) < 5
    with pytest.raises(ValueError, match="Every row that these splits score has a sample_weight"):
        lo.loo(Ridge(), X, y, cv=lo.Forward(start=20), sample_weight=1.0 * early)
    weight = 1.0 * (early | (np.arange(40) > 32))
    for rule in ("best", "one_se"):
        options = {"cv": lo.Forward(start=20), "sample_weight": weight, "rule": rule}
        assert np.isfinite(lo.tune(Ridge(), {"alpha": [1, 9]}, X, y, **options).nested().risk)


def test_the_error_bar_of_a_panel_follows_the_scale_of_y():
    X = np.random.default_rng(0).normal(size=(60, 2))
    y = X[:, 0] + np.arange(60) % 3
    panel = {"cv": lo.Forward(np.arange(60) // 3), "groups": np.arange(60) % 3}
    plain, huge = (lo.loo(Ridge(), X, y * unit, **panel) for unit in (1, 1e100))
    assert np.divide(huge.confidence_interval(), 1e200) == pytest.approx(
        plain.confidence_interval()
    )
