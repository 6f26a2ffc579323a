"""`importance` against pipelines that were written without the column, and refitted."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor, make_column_selector
from sklearn.decomposition import PCA
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingRegressor, VotingRegressor
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)

import leaveout as lo
from leaveout._api import importance as module

NAMES = ["a", "b", "c", "kind"]
FOLDS = KFold(2)


def table(n=45, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n, 3)) * [1, 5, 0.2] + 3, columns=NAMES[:3])
    X["kind"] = np.resize(["x", "y", "z"], n)
    return X, (2 * X["a"] + 2 * (X["kind"] == "x") + rng.normal(size=n)).to_numpy()


def refit_risk(model, X, y, cv=FOLDS):
    return np.mean((cross_val_predict(model, X, y, cv=cv) - y) ** 2)


def branches(numbers, kinds, inner=None, **options):
    parts = [("n", inner or StandardScaler(), numbers), ("k", OneHotEncoder(), kinds)]
    return ColumnTransformer(parts, **options)


def among(names, wanted):
    return [name for name in names if name in wanted]


def places(names, wanted):
    return [names.index(name) for name in among(names, wanted)]


def twice(names):
    first = branches(among(names, "abc"), among(names, ["kind"]), verbose_feature_names_out=False)
    first.set_params(k__sparse_output=False).set_output(transform="pandas")
    squares = [("p", PolynomialFeatures(), among(names, "ac"))]
    return make_pipeline(first, ColumnTransformer(squares, remainder="passthrough"), Ridge())


# Each writes its pipeline for a table of the columns `names`.
WRITERS = {
    "by name": lambda names: make_pipeline(
        branches(among(names, "abc"), among(names, ["kind"])), Ridge()
    ),
    "by position": lambda names: make_pipeline(
        branches(places(names, "ac"), places(names, ["kind"]), remainder="passthrough"), Ridge()
    ),
    "by type": lambda names: make_pipeline(
        branches(make_column_selector(dtype_include="number"), among(names, ["kind"])),
        PolynomialFeatures(),
        Ridge(),
    ),
    "components": lambda names: make_pipeline(
        branches(among(names, "abc"), among(names, ["kind"]), PCA(len(among(names, "abc")))),
        Ridge(),
    ),
    "twice": twice,
    "functions": lambda names: make_pipeline(
        branches(among(names, "abc"), among(names, ["kind"]), FunctionTransformer(np.cbrt)),
        Nystroem(n_components=6, gamma=0.1, random_state=0),
        Ridge(),
    ),
    "inside": lambda names: TransformedTargetRegressor(
        VotingRegressor([("only", WRITERS["by position"](names))]),
        func=np.arcsinh,
        inverse_func=np.sinh,
    ),
    "listed levels": lambda names: make_pipeline(
        branches(among(names, "ab"), among(names, ["kind"])).set_params(
            k__categories=[["x", "y", "z"]]
        ),
        KernelRidge(kernel="rbf"),
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_rises_are_those_of_pipelines_written_without_the_column(name):
    (X, y), write = table(), WRITERS[name]
    frame = lo.importance(write(NAMES), X, y, cv=FOLDS, n_jobs=1).to_frame()
    full = refit_risk(write(NAMES), X, y)
    rest = [[other for other in NAMES if other != column] for column in NAMES]
    expected = [refit_risk(write(names), X[names], y) - full for names in rest]
    assert list(frame.index) == NAMES
    np.testing.assert_allclose(frame["estimate"], expected, atol=1e-7)


def test_settings_that_name_columns_by_position_follow_them():
    X, y = table()
    X = X.assign(kind=X["kind"].factorize()[0]).to_numpy()
    options = {"max_iter": 3, "min_samples_leaf": 3}
    model = HistGradientBoostingRegressor(categorical_features=[3], monotonic_cst=[0, 1, 0, 0])
    less = HistGradientBoostingRegressor(categorical_features=[2], monotonic_cst=[1, 0, 0])
    found = lo.importance(model.set_params(**options), X, y, columns=[0], cv=FOLDS, n_jobs=1)
    expected = refit_risk(less.set_params(**options), X[:, 1:], y) - refit_risk(model, X, y)
    assert found.to_frame()["estimate"][0] == pytest.approx(expected)


@pytest.mark.parametrize("classes", [False, True])
def test_leaving_out_all_that_the_model_reads_gives_the_baseline(classes):
    X, y = table()
    y, baseline = (y > 7, DummyClassifier()) if classes else (y, DummyRegressor())
    model = make_pipeline(branches(["a"], []), LogisticRegression() if classes else Ridge())
    expected = lo.loo(baseline, X, y).corrected_risk - lo.loo(model, X, y).corrected_risk
    frame = lo.importance(model, X, y).to_frame()
    np.testing.assert_allclose(frame["estimate"], [expected, 0, 0, 0], atol=1e-12)
    assert (frame["pvalue"][1:] == 1).all()
    alone = lo.importance(model, X[["a"]], y).to_frame()
    assert alone["estimate"]["a"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"groups": np.arange(45) // 3},
        {"cv": 5, "sample_weight": np.arange(45) % 3},
        {"cv": lo.Forward(), "loss": "absolute"},
        {"cv": lo.Buffered(np.arange(45), 2)},
    ],
)
def test_intervals_and_pvalues_are_those_of_compare_for_all_sets_at_once(options):
    X, y = table()
    X = X[NAMES[:3]]
    frame = lo.importance(Ridge(), X, y, columns={"a": "a", "rest": ["b", 2]}, **options).to_frame()
    for name, kept in {"a": ["b", "c"], "rest": ["a"]}.items():
        both = {"less": lo.loo(Ridge(), X[kept], y, **options)}
        both["full"] = lo.loo(Ridge(), X, y, **options)
        gap = lo.compare(both, confidence_level=0.975).difference("less", "full")
        pvalue = min(1, 2 * gap.pvalue) if gap.estimate > 0 else 1
        np.testing.assert_allclose(frame.loc[name], [gap.estimate, gap.low, gap.high, pvalue])


@pytest.mark.parametrize(
    ("model", "weighted"),
    [
        (Ridge(30), True),
        (Ridge(fit_intercept=False), False),
        (LinearRegression(), False),
        (make_pipeline(SimpleImputer(), StandardScaler(), Ridge(0.01)), True),
        (make_pipeline(MinMaxScaler(), Ridge(3)), True),
        (make_pipeline(StandardScaler(), Ridge(0.01)), False),
        (
            make_pipeline(branches(["c", "a"], ["kind"], remainder="passthrough"), Ridge()),
            False,
        ),
    ],
)
def test_ridge_needs_one_factorisation(model, weighted, monkeypatch):
    X, y = table(120)
    X["b"] += 4 * X["a"]
    X = X if "columntransformer" in model.get_params() else X[NAMES[:3]]
    options = {"columns": NAMES[:3], "sample_weight": 1 + np.arange(120) % 3 if weighted else None}
    with monkeypatch.context() as patch:
        patch.setattr(module, "quickly_without", lambda *_: ())
        expected = lo.importance(model, X, y, **options).to_frame()
    monkeypatch.setattr(module, "without_columns", None)
    monkeypatch.setattr(module, "correlated_sets", lambda *_: [])
    frame = lo.importance(model, X, y, **options).to_frame()
    np.testing.assert_allclose(frame, expected, rtol=1e-9, atol=1e-11)
    if X.shape[1] == 3 and not weighted:
        risks = [refit_risk(model, part, y, LeaveOneOut()) for part in (X, X[["b", "c"]])]
        assert frame["estimate"]["a"] == pytest.approx(risks[1] - risks[0], rel=1e-9)


def test_a_step_that_mixes_columns_is_refitted_without_each():
    X, y = table(30)
    X, model = X[NAMES[:3]].to_numpy(), make_pipeline(Normalizer(), Ridge(0.1))
    risks = [refit_risk(model, part, y, LeaveOneOut()) for part in (X, X[:, 1:])]
    assert lo.importance(model, X, y).to_frame()["estimate"][0] == pytest.approx(np.diff(risks)[0])


def test_columns_that_stand_in_for_each_other_are_named():
    X, y = table(200)
    X = X.assign(twin=X["a"] + X["c"] / 100, code=(X["kind"] == "x") * 1.0, idle=X["b"] ** 3)
    model = make_pipeline(branches([], ["kind"], remainder="passthrough"), Ridge())
    notes = [note.message for note in lo.importance(model, X, y).notes]
    assert len(notes) == 2
    assert "a and twin are correlated" in notes[0]
    assert "kind and code are correlated" in notes[1]
    assert not lo.importance(model, X[NAMES], y).notes


def test_useless_columns_are_seldom_significant_and_useful_ones_mostly_are():
    rng, hits = np.random.default_rng(0), []
    for _ in range(100):
        X = rng.normal(size=(100, 4))
        frame = lo.importance(Ridge(), X, X[:, 0] + rng.normal(size=100)).to_frame()
        hits.append([frame["pvalue"][0] < 0.05, frame["pvalue"][1:].min() < 0.05])
    power, false_alarms = np.mean(hits, axis=0)
    assert power > 0.8
    assert false_alarms <= 0.06


def test_the_result_prints_plots_and_pickles():
    from matplotlib.figure import Figure

    X, y = table()
    result = lo.importance(WRITERS["by name"](NAMES), X, y)
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    assert repr(result).splitlines()[2].startswith("  without a ")
    assert result.plot(Figure().subplots()).get_yticklabels()[0].get_text() == "a"


@pytest.mark.parametrize(
    ("model", "columns", "words"),
    [
        (Ridge(), ["d"], "no column 'd'"),
        (Ridge(), [3], "no column 3"),
        (Ridge(), [["a", "b"]], "named sets of them"),
        (Ridge(), {"none": []}, "leaves nothing out"),
        (FunctionTransformer(lambda X: X[["a", "b"]]), None, "without 'a'.*beforehand"),
        (FunctionTransformer(lambda X: X.iloc[:, :2]), None, "without 'a'.*did not make"),
        (FunctionTransformer(lambda X: np.c_[X, X.iloc[:, 0] ** 2]), None, "did not make"),
    ],
)
def test_what_cannot_be_left_out_is_named(model, columns, words):
    X, y = table()
    model = model if isinstance(model, Ridge) else make_pipeline(model, Ridge())
    with pytest.raises(ValueError, match=words):
        lo.importance(model, X[NAMES[:3]], y, columns=columns)
