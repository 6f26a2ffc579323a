"""What results offer: scores, frames, notes, comparisons, and keeping safe from the caller."""

import dataclasses
import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from oracle import classification, fit_without, mixed_table, regression, uneven_weights
from sklearn import metrics
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.neighbors import KNeighborsRegressor
from threadpoolctl import threadpool_info

import leaveout as lo


def codes(result):
    return [note.code for note in result.notes]


def test_regression_scores_and_losses():
    (X, y), weight = regression(40, 3, targets=2), uneven_weights(40)
    result = lo.loo(Ridge(), X, y, sample_weight=weight, loss="absolute")
    error = metrics.mean_absolute_error(y, result.predictions, sample_weight=weight)
    assert result.risk == pytest.approx(error) == result.score("mae")
    squares = np.average((y - result.predictions) ** 2, axis=0, weights=weight)
    assert result.score("rmse") == pytest.approx(np.sqrt(squares).mean())
    assert result.score("r2") == metrics.r2_score(y, result.predictions, sample_weight=weight)
    custom = lo.loo(Ridge(), X, y, sample_weight=weight, loss=lambda a, b: abs(a - b))
    assert custom.risk == pytest.approx(error)
    with pytest.raises(ValueError, match="rmse"):
        result.score("accuracy")


def test_the_poisson_loss_is_the_deviance():
    X, y = regression(40, 2)
    y = np.random.default_rng(0).poisson(y.clip(0) + 5) * (np.arange(40) > 0)
    result = lo.loo(Ridge(), X, y, loss="poisson")
    assert result.risk == pytest.approx(metrics.mean_poisson_deviance(y, result.predictions))


@pytest.mark.parametrize("classes", [2, 3])
def test_classification_scores(classes):
    X, codes = classification(60, 3, classes=classes)
    y = np.array(["a", "b", "c"])[codes]
    result = lo.loo(LogisticRegression(), X, y, loss=lambda truth, guess: truth != guess)
    guess, chances = result.predictions, result.probabilities
    assert result.score("accuracy") == pytest.approx(1 - result.risk) == np.mean(guess == y)
    assert result.score("balanced_accuracy") == metrics.balanced_accuracy_score(y, guess)
    options = {"pos_label": "b"} if classes == 2 else {"average": "macro"}
    assert result.score("f1") == metrics.f1_score(y, guess, **options)
    assert result.score("log_loss") == pytest.approx(metrics.log_loss(y, chances))
    assert result.score("brier") == pytest.approx(metrics.brier_score_loss(codes, chances))


@pytest.mark.parametrize("grouped", [False, True])
def test_auc_leaves_out_pairs(grouped):
    X, y = classification(16, 6)
    groups = np.arange(16) % 5 if grouped else np.arange(16)
    wins = []
    for i in np.flatnonzero(y == 1):
        for j in np.flatnonzero(y == 0):
            removed = np.flatnonzero(np.isin(groups, groups[[i, j]]))
            scores = fit_without(RidgeClassifier(), X, y, removed).decision_function(X[[i, j]])
            wins.append(scores[0] > scores[1])
    assert lo.loo(RidgeClassifier(), X, y, groups=groups).score("auc") == pytest.approx(
        np.mean(wins)
    )


@pytest.mark.parametrize("rows", [40, 3000])
def test_a_model_with_no_signal_has_an_auc_of_one_half(rows):
    X, y = classification(rows, 2)
    result = lo.loo(DummyClassifier(), X, y)
    assert metrics.roc_auc_score(y, result.probabilities[:, 1]) == 0
    assert result.score("auc") == 0.5


def test_the_frame_keeps_the_index_and_has_leverage_and_influence():
    X, y = mixed_table(30)
    X = X[["a", "b", "c"]]
    frame = lo.loo(LinearRegression(), X, y).to_frame()
    assert frame.index.equals(X.index)
    basis = np.linalg.qr(np.column_stack([np.ones(30), X]))[0]
    np.testing.assert_allclose(frame["leverage"], (basis**2).sum(axis=1))
    seen = (LinearRegression().fit(X, y).predict(X) - y) ** 2
    np.testing.assert_allclose(frame["influence"], frame["loss"] - seen)


def test_each_misleading_pattern_is_noted_and_clean_data_has_none():
    X, y = regression(300, 4)
    assert codes(lo.loo(Ridge(), X, y)) == []
    assert codes(lo.loo(LogisticRegression(), X, y > 3)) == []
    twice = np.r_[:300, :30]
    assert codes(lo.loo(Ridge(), X[twice], y[twice])) == ["duplicate_rows"]
    assert codes(lo.loo(Ridge(), X[twice], y[twice], groups=twice)) == []
    assert codes(lo.loo(Ridge(), X, y + 90 * (np.arange(300) == 5))) == ["concentrated_risk"]
    assert codes(lo.loo(Ridge(), X, y + 3 * np.sin(np.arange(300) / 9))) == ["serial_correlation"]
    assert codes(lo.loo(Ridge(), X, y, groups=np.arange(300) % 4)) == ["few_groups"]
    leaky = np.column_stack([X, 2 * y + 1])
    assert "Column 4 " in lo.loo(Ridge(), leaky, y).notes[-1].message
    assert codes(lo.loo(RidgeClassifier(), leaky, y > 3)) == ["leaking_feature"]


def test_duplicates_are_seen_in_large_data():
    X, y = regression(200_000, 3)
    X[::10], y[::10] = X[5::10], y[5::10]
    assert codes(lo.loo(Ridge(), X, y)) == ["duplicate_rows"]


def test_comparison():
    X, y = regression(200, 3)
    models = {"mean": DummyRegressor(), "ridge": Ridge(), "twin": Ridge(1.01)}
    results = {name: lo.loo(model, X, y) for name, model in models.items()}
    compared = lo.compare(results)
    assert compared.best == min(results, key=lambda name: results[name].risk)
    clear = compared.difference("ridge", "mean")
    assert clear.low < clear.estimate == results["ridge"].risk - results["mean"].risk
    assert clear.estimate < clear.high < 0
    assert compared.difference("mean", "ridge").low == -clear.high
    assert "cannot tell" in repr(compared)
    assert list(compared.to_frame().index)[-1] == "mean"
    alone = lo.compare({name: results[name] for name in ("mean", "ridge")}).difference(
        "ridge", "mean"
    )
    assert alone.pvalue < clear.pvalue <= 3 * alone.pvalue < 0.01
    assert clear.low < alone.low


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": regression(29, 3)[0], "y": regression(29, 3)[1]}, "rows"),
        ({"y": regression(30, 3)[1][::-1]}, "targets"),
        ({"cv": 5}, "folds"),
        ({"sample_weight": np.arange(30)}, "sample weights"),
        ({"loss": "absolute"}, "losses"),
        ({"loss": lambda a, b: abs(a - b)}, "losses"),
    ],
)
def test_unpaired_results_cannot_be_compared(changes, message):
    X, y = regression(30, 3)
    options = {"X": X, "y": y, "loss": lambda a, b: (a - b) ** 2}
    with pytest.raises(ValueError, match=f"different {message}"):
        lo.compare({"a": lo.loo(Ridge(), **options), "b": lo.loo(Ridge(), **options | changes)})


@pytest.mark.parametrize("rows", [50, 300_000], ids=["copied", "fingerprinted"])
def test_results_do_not_follow_later_changes(rows):
    X, y = regression(rows, 4)
    model, grid, before = Ridge(), {"alpha": [1, 30]}, (X.copy(), y.copy())
    tuned, expected = lo.tune(model, grid, X, y), lo.tune(Ridge(), grid, *before)
    assert np.array_equal(X, before[0]) and np.array_equal(y, before[1])
    assert not hasattr(model, "coef_")
    X[rows // 3, 1] += 1
    y[:] = 0
    model.set_params(fit_intercept=False)
    assert repr(tuned) == repr(expected)
    assert np.array_equal(tuned.best_estimator.coef_, expected.best_estimator.coef_)
    assert tuned.best_result.to_frame().equals(expected.best_result.to_frame())
    if rows == 50:
        assert tuned.nested().risk == expected.nested().risk
    else:
        with pytest.raises(ValueError, match="X has changed"):
            tuned.nested()
        loaded = pickle.loads(pickle.dumps(expected))
        assert repr(loaded) == repr(expected)
        with pytest.raises(ValueError, match="too large to be pickled"):
            loaded.nested()


def test_results_are_frozen_and_pickle():
    X, y = regression(40, 3)
    tuned = lo.tune(Ridge(), {"alpha": [1, 30]}, X, y, loss=lambda a, b: abs(a - b))
    results = [
        tuned,
        tuned.nested(),
        lo.compare({"a": lo.loo(Ridge(), X, y), "b": lo.loo(KNeighborsRegressor(), X, y)}),
        lo.stability(Ridge(), X, y),
        lo.stability(Ridge(), X, y).curve(),
        lo.prediction_intervals(Ridge(), X, y, X),
        lo.plan(Ridge(), X, y),
    ]
    for result in results:
        loaded = pickle.loads(pickle.dumps(result))
        assert repr(loaded) == repr(result)
        with pytest.raises(dataclasses.FrozenInstanceError):
            result.risk = 0
        for name in dir(loaded):
            if not name.startswith("_") and name != "exact" and name != "exponents":
                value = getattr(loaded, name)
                assert not (isinstance(value, np.ndarray) and value.flags.writeable), name


def test_printed_form():
    X, y = regression(100, 3)
    result = lo.loo(Ridge(), X, y)
    low, high = result.confidence_interval()
    assert repr(result).splitlines() == [
        "LooResult",
        f"  risk          {result.risk:.4g} (squared loss)",
        f"  95% interval  {low:.4g} to {high:.4g}",
        f"  scores        RMSE {result.score('rmse'):.4g}, R² {result.score('r2'):.3f}",
        f"  baseline      RMSE {y.std() * 100 / 99:.4g}, R² -0.020, predicting the mean",
        "  method        exact leave-one-out on 100 rows",
    ]


def test_threads_and_workers_agree_and_leave_blas_alone():
    X, y = regression(14_000, 20)
    models = [Ridge(), KNeighborsRegressor()] * 2
    X_for = {Ridge: X, KNeighborsRegressor: X[:, :3]}

    def losses(model, n_jobs=None):
        return lo.loo(model, X_for[type(model)], y, n_jobs=n_jobs).losses

    expected = [losses(model, n_jobs=1) for model in models]
    before = threadpool_info()
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(losses, models, [2] * 4))
    assert threadpool_info() == before
    in_workers = joblib.Parallel(2)(joblib.delayed(losses)(model) for model in models[:2])
    np.testing.assert_allclose([*threaded, *in_workers], expected + expected[:2], atol=1e-11)
