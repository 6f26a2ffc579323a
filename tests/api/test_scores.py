import pickle
import tracemalloc
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from oracle import classification, fit_without, regression, uneven_weights
from scipy import stats
from sklearn import metrics
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import KFold, RepeatedKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import leaveout as lo
from leaveout._data import snapshot
from leaveout._inference import scores

SPLITS = {
    "rows": {},
    "weights": {"sample_weight": uneven_weights(60)},
    "groups": {"groups": np.arange(60) // 3},
    "folds": {"cv": KFold(4)},
    "repeats": {"cv": RepeatedKFold(n_splits=3, n_repeats=2, random_state=0)},
    "forward": {"cv": lo.Forward()},
}


class Counted(LogisticRegression):
    fits = 0

    def fit(self, X, y):
        Counted.fits += 1
        return super().fit(X, y)


@pytest.mark.parametrize("threshold", [None, 0.3])
def test_class_scores_are_those_of_the_pooled_calls(threshold):
    (X, y), weight = classification(400, 3), uneven_weights(400)
    result = lo.loo(LogisticRegression(), X, y, sample_weight=weight)
    calls = result.probabilities[:, 1] >= (threshold or 0.5)
    for name, metric in {
        "sensitivity": metrics.recall_score,
        "specificity": lambda a, b, **more: metrics.recall_score(a, b, pos_label=0, **more),
        "precision": metrics.precision_score,
        "f1": metrics.f1_score,
        "mcc": metrics.matthews_corrcoef,
        "accuracy": metrics.accuracy_score,
    }.items():
        expected = metric(y, calls, sample_weight=weight)
        assert result.score(name, threshold=threshold) == pytest.approx(expected)
    assert result.score("recall", positive=0) == pytest.approx(result.score("specificity"))


def test_many_classes_are_averaged_or_set_against_the_rest():
    X, y = classification(300, 3, classes=3)
    result = lo.loo(KNeighborsClassifier(1), X, y)
    calls = result.predictions
    each = metrics.precision_score(y, calls, average=None)
    assert result.score("precision") == pytest.approx(each.mean())
    assert result.score("precision", positive=2) == pytest.approx(each[2])
    assert result.score("mcc") == pytest.approx(metrics.matthews_corrcoef(y, calls))
    with pytest.raises(ValueError, match="positive= must say"):
        result.score("recall", threshold=0.2)


def test_with_a_clear_signal_the_ranking_scores_are_near_the_pooled_ones():
    X, y = regression(1500, 3)
    result = lo.loo(Ridge(), X, y)
    p = result.predictions
    pooled = stats.pearsonr(y, p)[0], stats.spearmanr(y, p)[0], stats.linregress(p, y).slope
    found = [result.score(name) for name in ("pearson", "spearman", "calibration_slope")]
    assert found == pytest.approx(pooled, abs=0.015)
    result = lo.loo(LogisticRegression(), X, y > np.median(y))
    truth, p = result.targets, result.probabilities[:, 1]
    slope = LogisticRegression(C=1e9).fit(np.log(p / (1 - p))[:, None], truth).coef_[0, 0]
    pooled = metrics.roc_auc_score(truth, p), metrics.average_precision_score(truth, p), slope
    found = [result.score(name) for name in ("auc", "average_precision", "calibration_slope")]
    assert found == pytest.approx(pooled, abs=0.025)


def test_the_shortcut_to_the_auc_gives_that_of_refits():
    X, y = classification(32, 8)
    model = make_pipeline(StandardScaler(), LogisticRegression(solver="newton-cholesky", tol=1e-10))
    pairs = [[i, j] for i, j in combinations(np.argsort(y), 2) if y[i] != y[j]]
    wins = [
        np.diff(fit_without(model, X, y, pair).decision_function(X[pair])) > 0 for pair in pairs
    ]
    assert lo.loo(model, X, y).score("auc") == pytest.approx(np.mean(wins))


@pytest.mark.parametrize(
    ("model", "chances"),
    [
        (Ridge(1e4), {"pearson": 0, "spearman": 0}),
        (Ridge(), {"pearson": 0, "spearman": 0, "calibration_slope": 0}),
        (RidgeClassifier(1e4), {"auc": 0.5, "average_precision": 0.25}),
        (KNeighborsClassifier(), {"auc": 0.5, "average_precision": 0.25}),
    ],
)
def test_on_noise_the_ranking_scores_average_their_chance_values(model, chances):
    rng, found = np.random.default_rng(0), []
    for _ in range(120):
        y = np.arange(40) < 10 if "auc" in chances else rng.normal(size=40)
        result = lo.loo(model, rng.normal(size=(40, 6)), y)
        found.append([result.score(name) - chance for name, chance in chances.items()])
    assert (abs(np.mean(found, axis=0)) < 3 * stats.sem(found)).all()


def test_the_baseline_cannot_read_the_label_off_the_class_shares():
    X, halves, fifths = np.zeros((50, 1)), np.arange(50) % 2, np.arange(50) < 10
    result = lo.loo(DummyClassifier(), X, halves, loss="log")
    found = [result.score(name) for name in ("accuracy", "balanced_accuracy", "mcc", "auc")]
    assert found == pytest.approx([0.5, 0.5, 0, 0.5])
    result = lo.loo(DummyClassifier(), X, fifths)
    assert result.score("balanced_accuracy", threshold=0.2) == pytest.approx(0.5)
    assert result.score("average_precision") == pytest.approx(0.2)
    assert lo.loo(DummyRegressor(), X, np.arange(50.0)).score("pearson") == 0


@pytest.mark.parametrize(
    "name", ["pearson", "spearman", "average_precision", "calibration_slope", "mcc", "f1"]
)
def test_a_rows_influence_is_how_the_score_follows_its_weight(name):
    rng = np.random.default_rng(0)
    p = rng.normal(size=2000)
    y = p + rng.normal(size=2000) > 0.5

    def score(weight):
        if name == "calibration_slope":
            return scores.calibration_slope(y * 1.0, p, weight, True), y, p
        if name not in scores.CALL_SCORES:
            truth = y if name == "average_precision" else y + np.sin(np.arange(2000))
            return getattr(scores, name)(truth, p, weight), truth, p
        table = metrics.confusion_matrix(y, p > 0, sample_weight=weight)
        margins = np.array([table.diagonal(), table.sum(axis=1), table.sum(axis=0)])
        return scores.call_score(name, margins, 2000, ["a", "b"]), y * 1, (p > 0) * 1

    plain, *rows = score(np.ones(2000))
    influence = plain.influence(*rows)
    tilt = 1e-3 * np.sign(influence - influence.mean())
    expected = np.mean(tilt * (influence - influence.mean()))
    assert score(1 + tilt)[0].value - plain.value == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_every_score_has_an_interval_under_every_split(split, classes):
    X, y = classification(60, 3, classes=classes) if classes else regression(60, 3)
    result = lo.loo(LogisticRegression() if classes else Ridge(), X, y, **SPLITS[split])
    frame, wider = result.scores(), result.scores(confidence_level=0.99)
    assert list(frame) == ["estimate", "low", "high"]
    assert ((frame.low < frame.estimate) & (frame.estimate < frame.high)).all()
    assert (wider.high - wider.low > frame.high - frame.low).all()
    low, high = result.confidence_interval()
    name, ends = ("accuracy", [1 - high, 1 - low]) if classes else ("rmse", [low**0.5, high**0.5])
    assert result.confidence_interval(score=name) == pytest.approx(ends)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(result)).scores(), frame)


def test_the_intervals_cover_a_rare_class():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(4000, 3))
    y = X[:, 0] + rng.normal(size=4000) > 1.5
    covered = []
    for rows in rng.integers(4000, size=(40, 80)):
        p = LogisticRegression().fit(X[rows], y[rows]).predict_proba(X)[:, 1]
        truths = [metrics.roc_auc_score(y, p), metrics.average_precision_score(y, p)]
        truths += [np.mean(p[y] >= 0.15), metrics.f1_score(y, p >= 0.15)]
        frame = lo.loo(LogisticRegression(), X[rows], y[rows]).scores(threshold=0.15)
        frame = frame.loc[["auc", "average_precision", "recall", "f1"]]
        covered.append((frame.low <= truths) & (truths <= frame.high))
    assert np.mean(covered) >= 0.92


def test_copies_of_a_row_in_one_group_do_not_narrow_the_interval():
    X, y = classification(60, 3)
    rows = np.arange(60).repeat(5)
    alone = lo.loo(RidgeClassifier(), X, y).scores()
    copied = lo.loo(RidgeClassifier(5), X[rows], y[rows], groups=rows).scores()
    assert list(copied.high - copied.low) == pytest.approx(list(alone.high - alone.low), rel=0.2)


def test_scores_follow_a_huge_target_and_survive_a_perfect_fit():
    X, y = regression(40, 3)
    plain, huge = (lo.loo(Ridge(), X, own).scores(by=X[:, 0] > 0) for own in (y, y * 1e90))
    pd.testing.assert_frame_equal(plain.xs("r2", level=1), huge.xs("r2", level=1))
    assert lo.loo(Ridge(1e-300), X, X[:, 0]).confidence_interval(score="r2") == pytest.approx(
        [1, 1]
    )


def test_targets_and_levels_are_scored_by_name():
    X, y = regression(80, 3, targets=2)
    X = pd.DataFrame(X, columns=list("abc")).assign(side=np.arange(80) % 2)
    result = lo.loo(Ridge(), X, pd.DataFrame(y, columns=["fat", "water"]))
    alone = lo.loo(Ridge(), X, y[:, 1])
    pd.testing.assert_frame_equal(result.scores("target").loc["water"], alone.scores(), atol=1e-6)
    odd = alone.scores(by="side").loc[1].estimate
    assert odd.r2 == pytest.approx(metrics.r2_score(y[1::2, 1], alone.predictions[1::2]))
    assert odd.mape == pytest.approx(np.mean(abs(1 - alone.predictions / y[:, 1])[1::2]))
    assert alone.scores(by=["even", "odd"] * 40).loc["odd"].estimate.equals(odd)
    with pytest.raises(ValueError, match=r"no target 'salt'. Choose from \['fat', 'water'\]"):
        result.score("r2", target="salt")
    with pytest.raises(ValueError, match="one value for each of 80 rows"):
        result.scores(by=[1, 2])


@pytest.mark.parametrize("method", ["auto", "refit"])
def test_a_polars_frame_gets_the_scores_of_an_array(method):
    import polars as pl

    X, y = regression(12, 2)
    found = lo.loo(Ridge(), pl.DataFrame(X), y, method=method, n_jobs=1).score("pearson")
    assert found == pytest.approx(lo.loo(Ridge(), X, y).score("pearson"))


def test_another_loss_and_a_second_request_make_no_fits():
    X, y = classification(16, 2)
    result = lo.loo(Counted(), X, y, n_jobs=1)
    before, p = Counted.fits, result.probabilities[:, 1]

    def distance(y_true, y_proba):
        return abs(y_true - y_proba[:, 1])

    assert result.score(distance) == pytest.approx(np.mean(abs(y - p)))
    assert result.score("brier") == pytest.approx(np.mean((y - p) ** 2))
    assert Counted.fits == before
    first, before = result.scores(threshold=0.4), Counted.fits
    assert result.scores(threshold=0.4).equals(first)
    assert Counted.fits == before
    assert lo.loo(Counted(), X, y, loss=distance).risk == pytest.approx(result.score(distance))


def test_an_undefined_score_says_why():
    X, y = np.zeros((40, 1)), np.where(np.arange(40) < 5, "ill", "well")
    result = lo.loo(DummyClassifier(), X, y)
    with pytest.raises(ValueError, match="no row is predicted to be of class 'ill'"):
        result.score("precision", positive="ill")
    frame = result.scores(by=y)
    assert np.isnan(frame.estimate["well", "auc"])
    assert "every row is of class 'well'" in frame.attrs["undefined"]["well", "auc"]
    with pytest.raises(ValueError, match="divides by y, which is 0 in 1 row"):
        lo.loo(Ridge(), X, np.arange(40)).score("mape")
    with pytest.raises(ValueError, match="y has only one value"):
        lo.loo(Ridge(), X, np.full(40, 0.1)).score("r2")
    with pytest.raises(ValueError, match="threshold= needs probabilities"):
        lo.loo(RidgeClassifier(), X, y).score("recall", threshold=0.2)


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("classes", [False, True])
def test_the_printed_baseline_is_the_dummys_even_if_x_is_gone(split, classes, monkeypatch):
    monkeypatch.setattr(snapshot, "_MOST_COPIED", 0)
    X, y = regression(60, 3)
    y = y > np.quantile(y, 0.75) if classes else y
    models = (LogisticRegression(), DummyClassifier()) if classes else (Ridge(), DummyRegressor())
    result, dummy = (lo.loo(model, X, y, **SPLITS[split]) for model in models)
    result = pickle.loads(pickle.dumps(result))
    assert dict(result._rows())["baseline"].startswith(dict(dummy._rows())["scores"])
    low, high = result.confidence_interval(score="f1" if classes else "mae")
    assert low < result.score("f1" if classes else "mae") < high


def test_compare_goes_by_the_score():
    X, y = regression(200, 3)
    results = {"ridge": lo.loo(Ridge(), X, y), "mean": lo.loo(DummyRegressor(), X, y)}
    by_risk = lo.compare(results).difference("ridge", "mean")
    for name in ("rmse", "r2", "spearman"):
        comparison = lo.compare(results, score=name)
        gap = comparison.difference("ridge", "mean")
        assert gap.low < gap.estimate < gap.high
        assert gap.estimate == pytest.approx(np.subtract(*comparison.to_frame()[name]))
        assert (comparison.best, gap.distinguishable) == ("ridge", True)
        assert name == "spearman" or gap.pvalue == by_risk.pvalue
    y = y > np.quantile(y, 0.85)
    plain = lo.loo(LogisticRegression(), X, y)
    results = {"plain": plain}
    results["even"] = lo.loo(LogisticRegression(class_weight="balanced"), X, y, loss="log")
    assert lo.compare(results, score="recall").best == "even"
    assert lo.compare(results, score="specificity").best == "plain"


@pytest.mark.parametrize("name", ["auc", "f1", "brier"])
def test_tune_takes_the_best_score(name):
    X, y = classification(60, 6)
    counts = [1, 5, 15, 35]
    tuned = lo.tune(KNeighborsClassifier(), {"n_neighbors": counts}, X, y, score=name)
    each = [lo.loo(KNeighborsClassifier(k), X, y).score(name) for k in counts]
    assert tuned.to_frame()[name].tolist() == pytest.approx(each)
    assert tuned.best_index == (np.argmin if name == "brier" else np.argmax)(each)


def test_one_se_takes_the_simplest_candidate_near_the_best():
    X, y = regression(60, 8)
    alphas = np.random.default_rng(0).permutation(np.logspace(-1, 3, 12))
    losses = np.array([lo.loo(Ridge(alpha), X, y).losses for alpha in alphas])
    risks, errors = losses.mean(axis=1), stats.sem(losses, axis=1)
    tuned = lo.tune(Ridge(), {"alpha": alphas}, X, y, rule="one_se")
    near = risks <= risks.min() + errors[risks.argmin()]
    assert tuned.best_params["alpha"] == alphas[near].max() > alphas[risks.argmin()]
    assert tuned.standard_errors == pytest.approx(errors)
    (bars,) = tuned.plot().collections
    lengths = [np.ptp(bar[:, 1]) for bar in bars.get_segments()]
    assert lengths == pytest.approx(2 * errors[alphas.argsort()])
    with pytest.raises(ValueError, match="cannot tell which of these candidates is simplest"):
        lo.tune(Ridge(), {"fit_intercept": [True, False]}, X, y, rule="one_se")


@pytest.mark.parametrize("how", [{"rule": "one_se"}, {"score": "mae"}, {"score": "spearman"}])
def test_nested_redoes_the_choice_without_each_row(how):
    X, y = regression(20, 12)
    grid, expected, chosen = {"alpha": np.logspace(-1, 2, 13)}, [], set()
    for row in range(20):
        inner = lo.tune(Ridge(), grid, np.delete(X, row, 0), np.delete(y, row), **how)
        chosen.add(inner.best_index)
        expected.append(fit_without(Ridge(**inner.best_params), X, y, [row]).predict(X[[row]])[0])
    assert len(chosen) > 1
    assert lo.tune(Ridge(), grid, X, y, **how).nested().predictions == pytest.approx(expected)


@pytest.mark.parametrize("how", [{"rule": "one_se"}, {"score": "pearson"}])
def test_a_forward_choice_never_looks_ahead(how):
    X, y = regression(80, 6)
    grid, later = {"alpha": np.logspace(-1, 3, 9)}, np.where(np.arange(80) < 50, y, -5 * y)
    first, second = (
        lo.tune(Ridge(), grid, X, own, cv=lo.Forward(), **how).nested() for own in (y, later)
    )
    early = first.rows <= 50
    assert first.predictions[early] == pytest.approx(second.predictions[early])
    assert not np.array_equal(first._run.choices, second._run.choices)


def test_many_targets_need_no_table_of_all_pairs_and_targets():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    y = X[:, :1] + rng.normal(size=(200, 500))
    result = lo.loo(Ridge(), X, y, n_jobs=1)
    tracemalloc.start()
    low, high = result.confidence_interval()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 60 * y.nbytes  # All pairs would take 200 times y, for each working array.
    assert low < 1 + 4 / 200 < high


def test_the_auc_of_many_classes_is_the_same_from_a_sample_of_pairs(monkeypatch):
    X = np.random.default_rng(0).normal(size=(240, 2))
    y = (X @ [1, 0.5] + np.random.default_rng(1).normal(size=240)).argsort().argsort() // 20
    whole = lo.loo(GaussianNB(), X, y).score("auc")
    monkeypatch.setattr("leaveout._driver.contests._MOST_OUTPUTS", 12 * 5_000)
    sampled = lo.loo(GaussianNB(), X, y).score("auc")
    assert 0 < abs(sampled - whole) < 0.005


def test_a_split_that_lacks_a_class_does_not_spoil_the_ranking_of_the_others():
    rng = np.random.default_rng(0)
    y = np.r_[np.arange(57) % 2, 2, 2, 2]
    X = rng.normal(size=(60, 3)) + 8 * np.eye(3)[y]
    rest = [(np.delete(np.arange(60), own), own) for own in np.arange(60).reshape(10, 6).T]
    lacking = np.r_[0:3, 57:60]
    result = lo.loo(RidgeClassifier(), X, y, cv=[*rest, (np.arange(3, 57), lacking)])
    assert 0.5 < result.score("average_precision", positive=2) <= 1
