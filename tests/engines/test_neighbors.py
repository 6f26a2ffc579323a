"""The neighbour engine against literal refits."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import IMPUTERS, in_batches, marked_columns, on_strict_device
from oracle import SCALERS as DECLARED
from scipy.sparse import csr_array, issparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, StandardScaler

import leaveout as lo
from leaveout._data.arrays import to_host
from leaveout._data.blocks import ArrayBlocks, Block
from leaveout._data.dataset import Dataset
from leaveout._data.hashing import row_hashes
from leaveout._data.row_sets import RowSets, complement
from leaveout._dispatch.models.neighbors import READERS
from leaveout._dispatch.reader import Unsupported
from leaveout._engines.neighbors import NeighborsEngine, NeighborsSpec, geometry, search
from leaveout._engines.neighbors.compiled import join, rounding, simd
from leaveout._engines.neighbors.coordinates import Coordinates
from leaveout._engines.neighbors.index import Index
from leaveout._engines.neighbors.models import GridModels
from leaveout._engines.neighbors.ranking import draw_tags
from leaveout._steps.columns import Column
from leaveout._steps.design import Design

METRICS = ["euclidean", "manhattan", "cosine"]
SCALERS = {"standard": StandardScaler, "range": MinMaxScaler, "max_abs": MaxAbsScaler}


def engine_for(X, y, ks, metric="euclidean", by_distance=False, columns=None, **options):
    classes = None if y.ndim == 2 else np.arange(int(y.max()) + 1)
    whole = Block(slice(0, len(y)), X, y, options.get("weight"))
    columns = columns or [Column(str(j)) for j in range(X.shape[1])]
    blocks = ArrayBlocks(whole, options.get("threads", 1))
    design = Design(blocks, columns, whole.to_host(), classes)
    return NeighborsEngine(design, NeighborsSpec(metric, by_distance), ks, options.get("seed", 0))


def held_out(engine, folds=None):
    (only,) = engine.passes(folds, range(len(engine.values)))
    return to_host(only.on(engine.design.resident).outputs)


def refit(engine, left_out, X_new):
    """(candidates, points, outputs) by scikit-learn's steps, plain distances and the tie rule."""
    design, spec = engine.design, engine.spec
    X, y = to_host(design.whole.X).astype(float), design.whole.y
    kept = complement(left_out, len(y))
    tags = draw_tags(row_hashes(X), y, design.whole.weight, engine.seed)[kept]
    train, test = refit_steps(design.columns, X[kept], to_host(X_new).astype(float))
    if spec.metric == "cosine":
        lengths = [np.linalg.norm(part, axis=1, keepdims=True) for part in (test, train)]
        units = [
            part / np.maximum(n, 1e-300) for part, n in zip((test, train), lengths, strict=True)
        ]
        distances = cdist(*units, "sqeuclidean") / 2
        distances[distances < 1e-28] = 0
        distances[(lengths[0] < 1e-15) | (lengths[1].T < 1e-15)] = 1
    else:
        distances = cdist(test, train, spec.metric.replace("manhattan", "cityblock"))
    order = np.argsort(distances, axis=1)
    distances = np.take_along_axis(distances, order, axis=1)
    levels = np.cumsum(np.diff(distances, prepend=0) > 1e-12 * distances, axis=1)
    ranked = np.argsort(levels * len(y) + tags[order], axis=1)
    rows = kept[np.take_along_axis(order, ranked, axis=1)]
    votes = y if y.ndim == 2 else np.eye(design.n_classes)[y]
    outputs = []
    for k in engine.values:
        near, weights = distances[:, :k], np.ones((len(test), k))
        if spec.by_distance:
            weights = np.where(near[:, :1] == 0, near == 0, 1 / np.maximum(near, 1e-300))
        weights /= weights.sum(axis=1, keepdims=True)
        outputs.append(np.einsum("qk,qko->qo", weights, votes[rows[:, :k]]))
    return np.array(outputs)


def refit_steps(columns, train, test):
    """The columns that are not levels all have the steps of the first."""
    first, level = columns[0], np.array([column.level for column in columns])
    steps = [SimpleImputer(strategy=s) for s in ("mean", "median") if IMPUTERS[s] == first.imputer]
    steps += [make() for name, make in SCALERS.items() if DECLARED[name] == first.scaler]
    numbers = train[:, ~level], test[:, ~level]
    for step in steps:
        numbers = step.fit_transform(numbers[0]), step.transform(numbers[1])
    seen = level & train.any(axis=0)
    return np.hstack([numbers[0], train[:, seen]]), np.hstack([numbers[1], test[:, seen]])


def assert_matches_refits(engine, folds=None, most=40):
    outputs, X = held_out(engine, folds), engine.design.whole.X
    sets = folds or RowSets.singles(np.arange(engine.design.n_rows))
    # The first sets hold the rows that a test has made awkward.
    for index in np.unique(np.r_[: min(4, len(sets)), : len(sets) : -(-len(sets) // most)]):
        rows = sets[index][:60]
        expected = refit(engine, sets[index], X[rows])
        assert_allclose(outputs[:, rows], expected, rtol=1e-9, atol=1e-10)


@pytest.fixture(autouse=True)
def compiled_whatever_ran_before(monkeypatch):
    monkeypatch.setattr(search, "_LOADING", 0)


@pytest.fixture(params=["numpy", "tree", "join"])
def method(request, monkeypatch):
    """Each way of searching, whatever the size of the data."""
    monkeypatch.setattr(search, "_SMALL", np.inf if request.param == "numpy" else 0)
    monkeypatch.setattr(search.Search, "by_tree", request.param == "tree")


def awkward(kind, rng, n=300, d=5):
    X = rng.normal(size=(n, d))
    if kind == "offset":
        X += 1e8
    elif kind == "outliers":
        X[:2] *= 1e7
    elif kind == "clusters":
        X[::3] = X[::3] * 1e-6 + 1e3
        X[1::3] *= 1e-30
    elif kind == "huge":
        X[::2] *= 1e100
    elif kind == "grid":
        X = rng.integers(0, 3, (n, d))
    elif kind == "few points":
        X = rng.integers(0, 2, (n, 2))
    elif kind == "decimals":
        X = np.round(X * 0.3 + 5, 1)
    elif kind == "all tied":
        X = np.eye(n // 3)
    elif kind == "constant":
        X = np.ones((n, d))
    elif kind == "float32":
        X = np.asfortranarray(X + 1e4, np.float32)
    return X


KINDS = ["plain", "offset", "outliers", "clusters", "huge", "grid", "few points", "decimals"]
KINDS += ["all tied", "constant", "float32"]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("weights", ["uniform", "distance"])
@pytest.mark.parametrize("estimator", [KNeighborsClassifier, KNeighborsRegressor])
def test_equals_scikit_learn(estimator, weights, metric):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 4))
    classes = estimator is KNeighborsClassifier
    y = np.arange(40) % 5 if classes else rng.normal(size=(40, 2))
    model = estimator(4, weights=weights, metric=metric)
    reader = next(reader for reader in READERS if reader.estimator is estimator)
    reading = reader.read(reader.params(model))
    engine = engine_for(X, y, [reading.value], reading.spec.metric, reading.spec.by_distance)

    def outputs(kept, rows):
        fit = clone(model).fit(X[kept], y[kept])
        return fit.predict_proba(X[rows]) if classes else fit.predict(X[rows])

    (only,) = engine.passes(None, [0])
    result = only.on(engine.design.whole)
    expected = np.vstack([outputs(complement([i], 40), [i]) for i in range(40)])
    assert_allclose(result.outputs[0], expected, atol=1e-11)
    assert_allclose(result.fitted, outputs(slice(None), slice(None)), atol=1e-9)


# Far from the origin, angles are too small for float64 to tell apart.
FAR = {("offset", "cosine"), ("clusters", "cosine"), ("float32", "cosine")}


@pytest.mark.parametrize(("kind", "metric"), sorted(set(product(KINDS, METRICS)) - FAR))
def test_awkward_data(kind, metric, method):
    rng = np.random.default_rng(1)
    X = awkward(kind, rng)
    y = rng.normal(size=(len(X), 1))
    engine = engine_for(X, y, [7, 1, 20, 7], metric, by_distance=metric != "manhattan")
    assert_matches_refits(engine, most=12)
    assert_matches_refits(engine, RowSets.partition(rng.integers(0, 3, len(X))))
    assert_matches_refits(engine, RowSets.partition(np.arange(len(X)) // 2), most=5)


def table(rng, n, impute, scale, n_levels=12):
    """Skewed numbers with an outlier and repeats, and levels of which some are rare."""
    numbers = np.exp(rng.normal(size=(n, 3))) * [1, 50, 1e-3]
    numbers[0, 0] = 500
    numbers[-20:] = numbers[-40:-20]
    if impute:
        numbers[rng.random(numbers.shape) < 0.1] = np.nan
    codes = rng.integers(3, n_levels, n)
    codes[1:4] = 0, 1, 1
    codes[-20:] = codes[-40:-20]
    columns = marked_columns(3, impute, scale)
    columns += [Column(str(j), level=True) for j in range(n_levels)]
    return np.hstack([numbers, np.eye(n_levels)[codes]]), columns


STEPS = [(None, None), ("mean", None), (None, "standard"), ("median", "standard")]
STEPS += [("mean", "range"), (None, "max_abs")]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("impute", "scale"), STEPS)
def test_steps_are_refitted(impute, scale, metric, method):
    rng = np.random.default_rng(2)
    X, columns = table(rng, 240, impute, scale)
    engine = engine_for(X, rng.normal(size=(240, 1)), [1, 6], metric, True, columns)
    assert_matches_refits(engine, most=10)
    assert_matches_refits(engine, RowSets.partition(np.arange(240) // 120))
    assert_matches_refits(engine, RowSets.partition(X[:, 3:].argmax(axis=1) // 2), most=2)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("impute", "scale"), STEPS[::2] + STEPS[3:4])
@pytest.mark.parametrize("by_distance", [False, True])
def test_any_sets_of_rows(by_distance, impute, scale, metric):
    rng = np.random.default_rng(3)
    X, columns = table(rng, 90, impute, scale)
    X_new = table(rng, 45, impute, scale)[0]
    engine = engine_for(X, np.arange(90) % 4, [3], metric, by_distance, columns)
    pairs = np.column_stack(np.triu_indices(90, 1))
    mixed = [rng.choice(90, size, replace=False) for size in (0, 1, 2, 5, 5, 30, 60)]
    for sets in RowSets.uniform(pairs), RowSets.singles(np.arange(90)), RowSets.of(mixed):
        models = engine.without(sets, 0)
        outputs, predictions = models.held_out(), models.predict(X_new[:9])
        for index in np.unique(np.r_[:3, : len(sets) : -(-len(sets) // 8)]):
            rows = sets[index]
            expected = refit(engine, rows, np.vstack([X[rows], X_new[:9]]))[0]
            found = np.vstack([outputs[sets.owners == index], predictions[index]])
            assert_allclose(found, expected, atol=1e-10)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("impute", "scale"), STEPS)
def test_margins_hold_for_every_row(impute, scale, metric, monkeypatch):
    """Where few rows decide the steps, the candidates give what a search of all points gives."""
    rng = np.random.default_rng(4)
    X, columns = table(rng, 100, impute, scale, n_levels=5)
    y, sets = rng.normal(size=(100, 1)), RowSets.uniform(np.column_stack(np.triu_indices(40, 1)))

    def outputs():
        engine = engine_for(X, y, [3, 8, 1, 5], metric, False, columns)
        grid = [engine.without(sets, candidate).held_out() for candidate in range(4)]
        return *grid, engine.without(sets, 0).predict(X[:10] * 1.1)

    quick = outputs()
    monkeypatch.setattr(Index, "_first_search", lambda self, *_: (len(self.points), 1, None))
    monkeypatch.setattr(GridModels, "_often_unchanged", lambda *_: False)
    for found, expected in zip(quick, outputs(), strict=True):
        assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_folds_whose_steps_defeat_the_bounds_get_a_search_each(metric, monkeypatch):
    rng = np.random.default_rng(18)
    X = rng.standard_cauchy(size=(150, 400))
    columns = marked_columns(400, scale="standard")
    engine = engine_for(X, rng.normal(size=(150, 1)), [4], metric, True, columns)
    measured, distances = [], geometry.Geometry.distances
    monkeypatch.setattr(
        geometry.Geometry, "distances", lambda *a: measured.append(a[4].size) or distances(*a)
    )
    assert_matches_refits(engine, RowSets.partition(np.arange(150) % 5))
    assert sum(measured) < 150 * 12
    assert_matches_refits(engine, most=5)


@pytest.mark.parametrize("scale", [None, "standard"])
def test_only_the_scored_rows_are_searched_for(scale, monkeypatch):
    rng = np.random.default_rng(19)
    X, columns = rng.normal(size=(90, 3)), marked_columns(3, scale=scale)
    engine = engine_for(X, rng.normal(size=(90, 1)), [4], columns=columns)
    scored = RowSets.singles(np.arange(90))
    buffers = RowSets.of([np.flatnonzero(near) for near in cdist(X, X) < 1.2])
    asked, nearest = [], Index.nearest
    monkeypatch.setattr(Index, "nearest", lambda *a: asked.append(len(a[1])) or nearest(*a))
    expected = [refit(engine, buffers[row], X[[row]])[0, 0] for row in range(90)]
    assert_allclose(engine.outputs_at(buffers, scored, 0), expected)
    assert asked == [90]


def test_many_wide_rows_at_three_points():
    rng = np.random.default_rng(20)
    X, columns = (
        rng.normal(size=(3, 500))[np.arange(120) % 3],
        marked_columns(500, scale="standard"),
    )
    assert_matches_refits(engine_for(X, rng.normal(size=(120, 1)), [4], columns=columns), most=4)


def test_a_whole_mean_is_at_distance_zero():
    rng = np.random.default_rng(14)
    for _ in range(20):
        X = np.r_[rng.integers(0, 4, 9), np.nan, np.nan][:, None]
        engine = engine_for(
            X, rng.normal(size=(11, 1)), [5], "euclidean", True, marked_columns(1, "mean")
        )
        assert_matches_refits(engine)


def test_new_rows_may_have_gaps_where_the_data_have_none():
    rng = np.random.default_rng(5)
    X, X_new = rng.normal(size=(30, 3)), rng.normal(size=(20, 3))
    X_new[::2, 1] = np.nan
    columns = marked_columns(3, "mean")
    engine = engine_for(X, rng.normal(size=(30, 1)), [3], by_distance=True, columns=columns)
    predictions = engine.without(RowSets.singles(np.arange(30)), 0).predict(X_new)
    for row in range(5):
        assert_allclose(predictions[row], refit(engine, [row], X_new)[0])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("impute", "scale"), [(None, None), ("mean", "standard")])
def test_sparse_levels(impute, scale, metric, monkeypatch):
    monkeypatch.setattr(geometry, "_FEW_ENTRIES", 0)
    rng = np.random.default_rng(6)
    X, columns = table(rng, 200, impute, scale, n_levels=150)
    engine = engine_for(csr_array(X), rng.normal(size=(200, 1)), [5], metric, True, columns)
    assert_matches_refits(engine, most=10)
    assert_matches_refits(engine, RowSets.partition(np.arange(200) % 3))
    assert issparse(engine._voters.finder.points.sparse)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("scale", [None, "max_abs"])
def test_sparse_counts_with_empty_rows(scale, metric):
    rng = np.random.default_rng(7)
    X = rng.poisson(0.008, (400, 700)) * rng.integers(1, 4, (400, 700))
    X[:2] = 0
    columns = marked_columns(700, scale=scale)
    engine = engine_for(csr_array(X), np.arange(400) % 7, [1, 9], metric, True, columns)
    assert_matches_refits(engine, most=8)
    assert engine._voters.finder.points.dense.size == 0
    predictions = engine.without(RowSets.nothing(), 1).predict(csr_array(X[:30] * 2))
    assert_allclose(predictions[0], refit(engine, [], X[:30] * 2)[1])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("by_distance", [False, True])
@pytest.mark.parametrize("kind", ["plain", "grid"])
def test_fitted_and_neighbour_pairs(kind, by_distance, metric):
    rng = np.random.default_rng(8)
    X = awkward(kind, rng, 80, 3)
    engine = engine_for(X, rng.normal(size=(80, 2)), [4], metric, by_distance)
    (only,) = engine.passes(None, [0])
    assert_allclose(only.on(engine.design.whole).fitted, refit(engine, [], X)[0], atol=1e-12)
    rows = np.array([5, 0, 33])
    others, outputs = engine.neighbour_pairs(0)(engine.design.whole.part(rows))
    for row, neighbours, without in zip(rows, others, outputs, strict=True):
        expected = [refit(engine, [row, other], X[[row]])[0, 0] for other in neighbours]
        assert_allclose(without, expected, atol=1e-12)


@pytest.mark.parametrize("scale", [None, "standard"])
@pytest.mark.parametrize("kind", ["grid", "few points", "decimals"])
def test_row_order_does_not_matter(kind, scale, method):
    rng = np.random.default_rng(9)
    X = awkward(kind, rng)
    y, weight = rng.integers(0, 3, (300, 1)).astype(float), rng.random(300)
    columns = marked_columns(X.shape[1], scale=scale)

    def outputs(order, seed=0):
        rows = {"weight": weight[order], "seed": seed}
        engine = engine_for(X[order], y[order], [1, 5], columns=columns, **rows)
        return held_out(engine)[:, np.argsort(order)]

    assert_array_equal(outputs(np.argsort(y[:, 0])), outputs(np.arange(300)))
    assert not np.array_equal(outputs(np.arange(300), seed=1), outputs(np.arange(300)))


def test_identical_rows_get_independent_tags():
    """With constant X and fair labels, the nearest five agree about one time in sixteen."""
    X, y = np.zeros((400, 1)), np.arange(400) % 2
    shares = [held_out(engine_for(X, y, [5], seed=seed))[0, 0, 0] for seed in range(100)]
    assert np.isin(shares, [0, 1]).mean() < 0.2


def test_tied_weighted_votes_are_exactly_equal():
    X = np.array([[0.2], [0.1], [0.3], [5.0]])
    for y in np.array([0, 0, 1, 1]), np.array([0, 1, 0, 1]):
        assert_array_equal(held_out(engine_for(X, y, [2], by_distance=True))[0, 0], [0.5, 0.5])


needs_integers = pytest.mark.skipif(not rounding.MOST_INTEGER_COLUMNS, reason="It needs AVX2.")
BOUNDED_KINDS = ["plain", "offset", "outliers", "clusters", "huge", "decimals", "grid"]


@pytest.fixture
def words(monkeypatch):
    """Gains the type of the words in each tile of the compiled search."""
    seen, scan = set(), join._scan
    monkeypatch.setattr(join, "_scan", lambda *a: seen.add(a[0][0].dtype.name) or scan(*a))
    return seen


@needs_integers
@pytest.mark.parametrize("d", [2, 33, 700])
@pytest.mark.parametrize("kind", BOUNDED_KINDS)
def test_the_16_bit_kernel_gives_true_lower_bounds(kind, d, words, monkeypatch):
    assert_lower_bounds(kind, d, 2, [search.INTEGERS], monkeypatch)
    assert words == {"int32"}


@needs_integers
@pytest.mark.parametrize("kind", ["plain", "grid"])
@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_16_bit_kernel_finds_the_neighbours(metric, kind, words, monkeypatch):
    """No other search of all pairs runs, and hardly a row needs a second one."""
    monkeypatch.delattr(search.Tiles, "nearest")
    monkeypatch.setattr(search.Search, "by_tree", False)
    asked, nearest = [], search.Search.nearest
    monkeypatch.setattr(search.Search, "nearest", lambda *a: asked.append(len(a[1])) or nearest(*a))
    rng = np.random.default_rng(16)
    X, y = awkward(kind, rng, 2500, 41), rng.normal(size=(2500, 1))
    assert_matches_refits(engine_for(X, y, [3, 10], metric, True), most=20)
    assert words == {"int32"}
    assert asked.count(2500) == 1
    assert sum(asked) < 2750


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("care", [search.INTEGERS, search.SINGLE])
def test_only_small_whole_numbers_need_no_measuring(care, power, monkeypatch):
    monkeypatch.setattr(search, "_SMALL", 0)
    monkeypatch.setattr(search.Search, "by_tree", False)
    X, labels = np.random.default_rng(17).integers(-250, 251, (150, 9)) * 1.0, np.arange(150)
    nearly = X.copy()
    nearly[-1, -1] = 1e-20
    for points, queries, tight in [
        (X, X[:40] + 1, True),
        (X + 2.0**50, X[:40] + 2.0**50, True),
        (X, X[:40] + 0.5, False),
        (X, X[:40] * 30_001, False),
        (X * 30_001, X[:40], False),
        (nearly, X[:40], False),
    ]:
        finder = search.Search(Coordinates(points), power, None, 1)
        found = finder.nearest(Coordinates(queries), 7, (np.full(40, -1), labels), care)
        true = np.sort(cdist(queries, points, "cityblock" if power == 1 else "euclidean"))[:, :7]
        assert found.tight == tight
        assert (found.bounds == true).all() if tight else (found.bounds <= true).all()


@pytest.mark.parametrize("count", range(1, 10))
def test_rounds_visit_each_pair_of_blocks_once(count):
    assert sorted(join._rounds(count)) == list(zip(*np.triu_indices(count), strict=True))


@pytest.mark.skipif("+avx512bw" not in simd.FEATURES, reason="The other tests have run it.")
def test_the_kernels_for_avx2_alone():
    script = (
        "import pytest, test_neighbors as t;"
        "assert t.simd.REGISTER_BYTES == 32;"
        "t.assert_lower_bounds('plain', 33, 2, [t.search.INTEGERS], pytest.MonkeyPatch())"
    )
    folders = [*map(str, Path(__file__).parents[:2]), *sys.path]
    settings = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    settings["PYTHONPATH"] = os.pathsep.join(folders)
    subprocess.run([sys.executable, "-c", script], check=True, env=os.environ | settings)


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("kind", BOUNDED_KINDS)
def test_searches_give_true_lower_bounds(kind, power, monkeypatch):
    assert_lower_bounds(kind, 33, power, range(search.SINGLE, search.DIFFERENCES + 1), monkeypatch)


def assert_lower_bounds(kind, d, power, cares, monkeypatch):
    monkeypatch.setattr(search, "_SMALL", 0)
    monkeypatch.setattr(search.Search, "by_tree", False)
    X, labels = awkward(kind, np.random.default_rng(15), 200, d) * 1.0, np.arange(200) // 10
    true = cdist(X, X, "minkowski", p=power) * (1 + 1e-14)
    true[labels[:, None] == labels] = np.inf
    finder = search.Search(Coordinates(X), power, None, 1)
    for care in cares:
        for found in (
            finder.nearest(finder.points, 9, (labels, labels), care),
            finder.nearest(Coordinates(X), 9, (labels, labels), care),
        ):
            listed, unlisted = np.take_along_axis(true, found.points, 1), true.copy()
            np.put_along_axis(unlisted, found.points, np.inf, 1)
            assert (found.bounds <= listed).all()
            assert (found.bounds[:, -1] <= unlisted.min(axis=1)).all()
            if kind in ("plain", "offset") and d > 2:
                assert_allclose(found.bounds, listed, rtol=1e-3)


@pytest.mark.parametrize(
    ("d", "metric", "kind"),
    [
        (3, "euclidean", "plain"),
        (8, "euclidean", "grid"),
        (30, "euclidean", "clusters"),
        (40, "cosine", "plain"),
        (20, "manhattan", "grid"),
    ],
)
def test_large_inputs_in_any_number_of_threads(d, metric, kind):
    rng = np.random.default_rng(10)
    X, y = awkward(kind, rng, 2500, d), rng.normal(size=(2500, 1))
    engine = engine_for(X, y, [3, 10], metric, True)
    assert_matches_refits(engine, most=4)
    assert_matches_refits(engine, RowSets.partition((X[:, 0] > np.median(X[:, 0])) * 1))
    with ThreadPoolExecutor(2) as pool:
        engines = [engine_for(X, y, [3, 10], metric, True, threads=count) for count in (2, 3)]
        for outputs in pool.map(held_out, engines):
            assert_array_equal(outputs, held_out(engine))


@pytest.mark.parametrize("library", ["array_api_strict", "torch"])
@pytest.mark.parametrize("metric", METRICS)
def test_device_arrays(library, metric):
    move = pytest.importorskip("torch").asarray if library == "torch" else on_strict_device
    rng = np.random.default_rng(11)
    for kind in ["plain", "grid"] + ["offset", "clusters"] * (metric != "cosine"):
        X, y = awkward(kind, rng, 600).astype(float), rng.normal(size=(600, 1))
        there, here = (engine_for(rows, y, [2, 5], metric, True) for rows in (move(X), X))
        for folds in None, RowSets.partition(np.arange(600) % 4):
            assert_allclose(held_out(there, folds), held_out(here, folds), atol=1e-12)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("impute", "scale"), [(None, None), ("mean", "standard")])
@pytest.mark.parametrize("place", ["dask", "stream"])
def test_rows_that_stay_in_blocks(place, impute, scale, metric):
    rng = np.random.default_rng(13)
    X, columns = table(rng, 150, impute, scale)
    X[0, 0] = 1e9
    y, sizes = rng.normal(size=(150, 1)), (70, 3, 77)
    here = engine_for(X, y, [5], metric, True, columns)
    if place == "dask":
        blocks = Dataset.of(da.from_array(X, (sizes, -1)), y, classifier=False).blocks
    else:
        blocks = in_batches(X, 70).blocks(y, None, 1)
    there = NeighborsEngine(Design(blocks, columns, here.design.probe), here.spec, [5], 0)
    whole, pairs = here.design.whole, RowSets.uniform(np.array([[0, 149], [71, 72], [5, 0]]))

    def answers(engine):
        for folds in None, RowSets.partition(np.arange(150) // 50):
            (only,) = engine.passes(folds, [0])
            yield only.on(whole).outputs
        yield engine.without(pairs, 0).held_out()
        yield engine.without(pairs, 0).predict(X[-5:])
        yield engine.neighbour_pairs(0)(whole.part(np.arange(65, 80)))[1]

    with dask.config.set(scheduler="synchronous"):
        for found, expected in zip(answers(there), answers(here), strict=True):
            assert_allclose(found, expected, atol=1e-9)


def test_full_fit_outlives_the_data():
    rng = np.random.default_rng(12)
    X, columns = table(rng, 100, "median", "standard")
    X_new = X[:30].copy()
    engine = engine_for(X, rng.normal(size=(100, 1)), [4], columns=columns)
    expected = refit(engine, [], X_new)
    models = engine.without(RowSets.nothing(), 0)
    X[:] = 0
    assert_allclose(models.predict(X_new), expected)
    assert models.predict(X_new[:0]).shape == (1, 0, 1)


def test_k_may_take_all_rows_left_and_no_more():
    X, y = np.arange(6.0)[:, None], np.arange(6.0)[:, None] ** 2
    engine = engine_for(X, y, [5])
    assert_allclose(held_out(engine)[0], (y.sum() - y) / 5)
    with pytest.raises(ValueError, match="n_neighbors=5 is more than the 4 rows left"):
        engine.neighbour_pairs(0)
    with pytest.raises(ValueError, match="n_neighbors=5 is more than the 3 rows left"):
        held_out(engine, RowSets.partition(np.arange(6) % 2))


@pytest.mark.parametrize("reader", READERS)
def test_every_parameter_is_classed(reader):
    assert set(reader.estimator().get_params()) == {
        *reader.used,
        *reader.harmless,
        *reader.restricted,
    }
    assert reader.read(reader.params(reader.estimator(p=1))).spec.metric == "manhattan"
    for params in (
        {"p": 3},
        {"metric": "chebyshev"},
        {"weights": np.exp},
        {"n_neighbors": 2.5},
        {"metric_params": {"w": [1, 2]}},
        {"metric": "cosine", "algorithm": "kd_tree"},
    ):
        with pytest.raises(Unsupported):
            reader.read(reader.params(reader.estimator(**params)))


def test_kernels_compile_where_nothing_can_be_cached():
    from leaveout._engines.neighbors.compiled.simd import kernel

    assert kernel(eval("lambda x: x + 1"))(1) == 2


def test_numba_is_loaded_once_the_searches_repay_it():
    code = """
import sys, numpy as np, leaveout as lo
from sklearn.neighbors import KNeighborsRegressor
X, found = np.random.default_rng(0).normal(size=(8_000, 4)), []
for call in range(6):
    found.append(lo.loo(KNeighborsRegressor(), X[:, 1:], X[:, 0]).predictions)
    assert ("numba" in sys.modules) == (call >= 4), call
assert np.array_equal(found[0], found[-1])
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_small_inputs_do_not_import_numba():
    script = (
        "import sys, numpy as np, leaveout as lo;"
        "from sklearn.neighbors import KNeighborsRegressor as Model;"
        "X = np.random.default_rng(0).normal(size=(600, 20));"
        "lo.loo(Model(), X, X[:, 0]);"
        "assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("classes", [False, True])
def test_permutations_share_one_search(classes, monkeypatch):
    rng = np.random.default_rng(21)
    X, y = rng.normal(size=(40, 3)), np.arange(40) % 3 if classes else rng.normal(size=(40, 2))
    last = (KNeighborsClassifier if classes else KNeighborsRegressor)(4, weights="distance")
    model = make_pipeline(StandardScaler(), last)
    searches, nearest = [], Index.nearest
    monkeypatch.setattr(Index, "nearest", lambda *a: searches.append(1) or nearest(*a))
    lo.permutation_test(model, X, y, n_resamples=199)
    assert len(searches) < 40
    quick = lo.permutation_test(model, X, y, n_resamples=3).null_distribution
    refits = lo.permutation_test(model, X, y, n_resamples=3, method="refit").null_distribution
    assert_allclose(quick, refits)
