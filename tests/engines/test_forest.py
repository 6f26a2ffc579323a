"""Forests: a lone set is scikit-learn's own forest, and a pool's have the law of refits."""

from itertools import product

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.ensemble import (
    ExtraTreesClassifier,
    ExtraTreesRegressor,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.impute import SimpleImputer
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import leaveout as lo
from leaveout._data.row_sets import RowSets
from leaveout._dispatch.models.forest import _builders_work
from leaveout._driver.study import Study
from leaveout._engines.forest.trees import CRITERIA, ForestSpec

N = 24


def data(model, n=N, gaps=False, targets=1, rare=0.4):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 4))
    y = np.exp(X[:, :targets] / 2 + rng.normal(size=(n, targets)) / 2).squeeze()
    if gaps:
        X[rng.random(X.shape) < 0.15] = np.nan
    return X, np.where(y > np.quantile(y, 1 - rare), "b", "a") if is_classifier(model) else y


def codes(result):
    return {note.code for note in result.notes}


@pytest.fixture
def trees(monkeypatch):
    """The bags of the trees that are grown. scikit-learn's own forests may not be fitted."""
    for kind in product(CRITERIA, ["best", "random"], [False, True], [False, True]):
        assert _builders_work(*kind)
    bags, grow = [], ForestSpec.grow

    def counted(self, rows, X, bag, random):
        bags.append(bag)
        return grow(self, rows, X, bag, random)

    monkeypatch.setattr(ForestSpec, "grow", counted)
    for forest in (RandomForestClassifier, RandomForestRegressor):
        monkeypatch.setattr(forest, "fit", lambda *_, **__: pytest.fail("A fallback ran."))
    return bags


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("model", "options"),
    [
        (RandomForestRegressor(), {"targets": 2}),
        (RandomForestRegressor(max_features=1, max_samples=15, ccp_alpha=0.01), {"gaps": True}),
        (RandomForestRegressor(criterion="poisson", min_samples_leaf=0.1, max_samples=0.7), {}),
        (RandomForestRegressor(criterion="absolute_error", min_samples_split=0.3), {}),
        (ExtraTreesRegressor(bootstrap=True, max_features=0.5, max_leaf_nodes=5), {"gaps": True}),
        (RandomForestClassifier(class_weight="balanced", min_weight_fraction_leaf=0.1), {}),
        (RandomForestClassifier(class_weight="balanced_subsample", max_depth=2), {}),
        (RandomForestClassifier(class_weight={"b": 3}, min_impurity_decrease=0.02), {}),
        (ExtraTreesClassifier(bootstrap=True, criterion="entropy", max_features="log2"), {}),
        (make_pipeline(SimpleImputer(), StandardScaler(), RandomForestRegressor()), {"gaps": True}),
    ],
)
def test_a_lone_set_gets_the_very_forest_of_scikit_learn(model, options, weighted):
    model = clone(model)
    final = model[-1] if hasattr(model, "steps") else model
    final.set_params(n_estimators=4, random_state=3)
    X, y = data(model, **options)
    weight = np.random.default_rng(1).uniform(0.5, 2, N) if weighted else None
    study = Study.of(model, X, y, sample_weight=weight)
    assert study.route(0).reading.name == "forest"
    found = study.without(RowSets.uniform(np.array([[1, 0]])), 0)
    key = "sample_weight" if final is model else f"{model.steps[-1][0]}__sample_weight"
    model.fit(X[2:], y[2:], **{key: weight[2:]} if weighted else {})
    expected = (model.predict_proba if is_classifier(model) else model.predict)(X).reshape(N, -1)
    np.testing.assert_allclose(found.predict(X)[0], expected, atol=1e-12)
    np.testing.assert_allclose(found.held_out(), expected[[1, 0]], atol=1e-12)


def lone_forests(model, X, y, sets, seeds, **options):
    """Refits, by way of the test above: the forest without each set, for each seed."""
    for seed in seeds:
        study = Study.of(model, X, y, rng=seed, **options)
        yield np.concatenate([study.held_out(RowSets.of([rows]), 0) for rows in sets])[:, -1]


def assert_same_law(found, expected):
    found, expected = np.array(list(found)), np.array(list(expected))
    for power in (1, 2):
        centre = (found.mean(axis=0) + expected.mean(axis=0)) / 2
        a, b = (found - centre) ** power, (expected - centre) ** power
        for a_, b_ in ((a, b), (a.mean(axis=1), b.mean(axis=1))):
            error = np.sqrt(a_.var(axis=0) / len(a) + b_.var(axis=0) / len(b))
            assert (abs(a_.mean(axis=0) - b_.mean(axis=0)) <= 4 * error + 1e-12).all()


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (RandomForestRegressor(3), {}),
        (RandomForestRegressor(3, max_samples=0.4), {"sample_weight": np.arange(N) % 3 + 1.0}),
        (RandomForestClassifier(3, class_weight="balanced"), {}),
        (make_pipeline(SimpleImputer(), RandomForestRegressor(3)), {}),
    ],
)
def test_means_and_spreads_are_those_of_refits(model, options, trees):
    X, y = data(model, gaps=hasattr(model, "steps"))
    results = [lo.loo(model, X, y, rng=seed, **options) for seed in range(100)]
    assert results[0].method == "out-of-bag"
    assert len(trees) < 100 * 3 * N * 0.75
    found = [
        (r.probabilities[:, 1] if is_classifier(model) else r.predictions)[:4] for r in results
    ]
    sets = np.arange(4)[:, None]
    assert_same_law(found, lone_forests(model, X, y, sets, range(100, 200), **options))


@pytest.mark.parametrize("size", [1, 2])
def test_each_set_has_the_full_number_of_trees(size, trees):
    # With pure leaves, a forest's outputs count its trees' votes.
    X, y = data(RandomForestClassifier(), n=60)
    study = Study.of(RandomForestClassifier(7), X, y)
    sets = RowSets.uniform((np.arange(60)[:, None] + np.arange(size)) % 60)
    votes = 7 * study.held_out(sets, 0)
    np.testing.assert_allclose(votes, votes.round(), atol=1e-12)
    np.testing.assert_allclose(votes.sum(axis=1), 7)
    assert len(np.unique(votes.round())) == 8
    assert {bag.sum() for bag in trees} == {60 - size}
    assert len(trees) < 7 * 60 / 2


def test_balanced_weights_are_each_folds_own():
    # Nothing can be split, so a forest gives the class shares of its bags: a half each.
    y = np.arange(12) % 3 == 0
    model = RandomForestClassifier(2_000, class_weight="balanced")
    shares = lo.loo(model, np.zeros((12, 1)), y).probabilities
    np.testing.assert_allclose(shares, 0.5, atol=4 * 0.5 / np.sqrt(11 * 2_000))


def test_the_cost_is_a_few_fits_with_the_error_bar(trees):
    X, y = data(RandomForestClassifier(), n=150)
    result = lo.loo(RandomForestClassifier(), X, y)
    assert len(trees) < 400
    assert "out-of-bag" in str(result)
    assert len(trees) < 700
    assert not codes(result)


@pytest.mark.parametrize("strategy", ["mean", "median"])
def test_a_held_out_row_never_reaches_its_trees(strategy):
    model = make_pipeline(SimpleImputer(strategy=strategy), RandomForestRegressor(5))
    X, y = data(model, n=60, gaps=True)
    row, singles = np.flatnonzero(~np.isnan(X).any(axis=1))[0], RowSets.singles(np.arange(60))
    other_X, other_y = X.copy(), y.copy()
    other_X[row], other_y[row] = -X[row], 100
    a, b = (
        Study.of(model, *rows).without(singles, 0).predict(X)
        for rows in ((X, y), (other_X, other_y))
    )
    np.testing.assert_array_equal(a[row], b[row])
    assert (a != b).any(axis=(1, 2)).sum() > 50
    assert "tree_fills" in codes(lo.loo(model, X, y))


def test_a_fill_that_one_row_decides_is_the_folds_own():
    # The median is 0 without a 1, and 1 without a 0. Rows with gaps drag that value's mean up.
    x = np.r_[np.zeros(15), np.ones(15), np.full(10, np.nan)]
    y = np.where(np.isnan(x), 10.0, 0.0)
    model = make_pipeline(SimpleImputer(strategy="median"), RandomForestRegressor(5))
    result = lo.loo(model, x[:, None], y)
    assert result.method == "out-of-bag" and "tree_fills" not in codes(result)
    np.testing.assert_array_equal(result.predictions, y)


def test_a_row_that_sets_the_scale_gets_its_own_forest():
    model = make_pipeline(StandardScaler(), RandomForestRegressor(5, random_state=0))
    X, y = data(model)
    X[0] = 1e12
    result = lo.loo(model, X, y)
    assert result.predictions[0] == pytest.approx(model.fit(X[1:], y[1:]).predict(X[:1])[0])
    assert "own_forests" in codes(result)


def test_a_lost_level_is_refitted():
    X = np.random.default_rng(0).integers(3, size=(N, 2))
    X[0, 0], y = 7, X[:, 1] > 0
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    model = make_pipeline(encoder, RandomForestClassifier(9, random_state=0))
    result = lo.loo(model, X, y)
    expected = model.fit(X[1:], y[1:]).predict_proba(X[:1])[0]
    np.testing.assert_allclose(result.probabilities[0], expected)


def test_a_grid_of_sizes_shares_one_pool(trees):
    X, y = data(RandomForestRegressor(), n=40)
    search = lo.tune(RandomForestRegressor(), {"n_estimators": [20, 3, 10]}, X, y)
    grown = len(trees)
    alone = [lo.loo(RandomForestRegressor(size), X, y).risk for size in (20, 3, 10)]
    np.testing.assert_allclose(search.risks, alone)
    assert grown < 5 * 20
    trees.clear()
    assert search.nested().method == "out-of-bag"
    assert len(trees) < 25 * 20


def test_results_follow_the_seeds_and_not_the_threads(monkeypatch):
    monkeypatch.setattr("leaveout._engines.forest.engine._THREADED_SECONDS", 0)
    model = make_pipeline(SimpleImputer(), RandomForestRegressor(5))
    X, y = data(model, n=60, gaps=True)
    one, three, other = (lo.loo(model, X, y, n_jobs=n, rng=s) for n, s in ((1, 0), (3, 0), (1, 1)))
    np.testing.assert_array_equal(one.predictions, three.predictions)
    assert one.confidence_interval() == three.confidence_interval() and one.risk != other.risk


def test_small_groups_share_trees_and_large_folds_are_refitted():
    model = RandomForestRegressor(3, random_state=0)
    X, y = data(model, n=60)
    assert lo.loo(model, X, y, groups=np.arange(60) // 2).method == "out-of-bag"
    assert lo.plan(model, sparse.csr_array(X), y).method == "out-of-bag"
    folds = lo.loo(model, X, y, cv=3)
    assert folds.method == "refit" and "refits are cheaper" in str(folds.notes)
    np.testing.assert_allclose(folds.predictions, cross_val_predict(model, X, y, cv=3))
    assert "bootstrap=False" in lo.plan(ExtraTreesRegressor(), X, y).reason
    with pytest.raises(ValueError, match="only in law"):
        lo.loo(model, X, y, method="exact")


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("_tree.DepthFirstTreeBuilder", {}),
        ("_tree.BestFirstTreeBuilder", {"max_leaf_nodes": 5}),
        ("_tree._build_pruned_tree_ccp", {"ccp_alpha": 0.1}),
        ("_criterion.MAE", {"criterion": "absolute_error"}),
        ("_splitter.BestSplitter", {}),
    ],
)
@pytest.mark.parametrize("renamed", [False, True])
def test_other_builders_lead_to_refits(name, settings, renamed, monkeypatch):
    monkeypatch.setattr(f"sklearn.tree.{name}", lambda: None)
    if renamed:
        monkeypatch.delattr(f"sklearn.tree.{name}")
    monkeypatch.setattr(
        "leaveout._dispatch.models.forest._builders_work", _builders_work.__wrapped__
    )
    model = RandomForestRegressor(**settings)
    assert "another way" in lo.plan(model, *data(model)).reason


def test_the_noise_of_the_trees_does_not_widen_the_bar():
    X, y = data(RandomForestClassifier(), n=3_000)
    result = lo.loo(RandomForestClassifier(3), X, y)
    low, high = result.confidence_interval()
    assert 1 < (high - low) / (3.92 * result.losses.std() / np.sqrt(3_000)) < 1.3


def test_class_shares_are_corrected_where_they_matter_and_only_there():
    y = np.arange(30) % 2
    blind = lo.loo(RandomForestClassifier(), np.zeros((30, 1)), y)
    assert blind.risk > 0.9 and 0.3 < blind.corrected_risk < 0.7
    X, y = data(RandomForestClassifier(), n=300)
    result = lo.loo(RandomForestClassifier(10), X, y)
    assert result.corrected_risk == result.risk


def test_auc_and_intervals_use_pools(trees):
    X, y = data(RandomForestClassifier(), n=50, rare=0.12)
    X += 2 * (y == "b")[:, None]
    result = lo.loo(RandomForestClassifier(5, class_weight="balanced"), X, y)
    assert 0.85 < result.score("auc") <= 1
    assert len(trees) < 5 * 6 * 44 / 2
    X, y = data(RandomForestRegressor(), n=200, gaps=True)
    intervals = lo.prediction_intervals(RandomForestRegressor(10), X[:100], y[:100], X[100:])
    assert intervals.method == "out-of-bag"
    assert 0.8 < np.mean((intervals.low <= y[100:]) & (y[100:] <= intervals.high)) < 1


def test_the_forest_on_all_rows_is_grown_once_for_many_blocks(monkeypatch):
    X = np.random.default_rng(0).normal(size=(1_200, 2))
    result = lo.loo(RandomForestRegressor(2, max_depth=2, random_state=0), X, X[:, 0])
    grown, grow = [], ForestSpec.grow
    monkeypatch.setattr("leaveout._data.blocks._CACHE_FLOATS", 100)
    monkeypatch.setattr(ForestSpec, "grow", lambda *given: grown.append(1) or grow(*given))
    result.to_frame()
    assert len(grown) == 2
