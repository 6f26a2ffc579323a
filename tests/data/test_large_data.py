"""Memory maps, streams, Dask and device arrays give the answer of arrays in memory."""

import os
import pickle
import time
import tracemalloc
from dataclasses import replace

import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from oracle import (
    assert_close,
    in_batches,
    mixed_table,
    on_strict_device,
    refit_predictions,
    regression,
    uneven_weights,
)
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso, LinearRegression, Ridge
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

import leaveout as lo
from leaveout._data.blocks import Blocks
from leaveout._data.cluster import DaskBlocks
from leaveout._data.stream import Part, Stream, StreamBlocks

GRID = {"ridge__alpha": [0, 0.1, 10, 1000]}
CHUNKS = (70, 0, 1, 129, 0, 100)


def table_model(numbers=("a", "b", "c"), final=None):
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), list(numbers)),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    return make_pipeline(columns, final or Ridge())


def assert_same(result, expected):
    assert result.method == expected.method
    assert result.risk == pytest.approx(expected.risk, rel=1e-9)
    assert_close(result.predictions, expected.predictions)
    assert_close(result.confidence_interval(), expected.confidence_interval())


def assert_same_tuning(model, X, y, there, y_there=None, weight=None):
    expected = lo.tune(model, GRID, X, y, sample_weight=weight)
    tuned = lo.tune(model, GRID, there, y if y_there is None else y_there, sample_weight=weight)
    assert_close(tuned.risks, expected.risks)
    assert_same(tuned.best_result, expected.best_result)
    assert_same(tuned.nested(), expected.nested())
    estimator = pickle.loads(pickle.dumps(tuned)).best_estimator
    assert_close(estimator.predict(X), expected.best_estimator.predict(X))


def test_a_stream_of_frames():
    X, y = mixed_table(300, gaps=True)
    assert_same_tuning(table_model(), X, y, in_batches(X), weight=uneven_weights(300))
    assert_same(lo.loo(DummyRegressor(), in_batches(X), y), lo.loo(DummyRegressor(), X, y))


def test_groups_of_a_stream_are_fetched_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr("leaveout._engines.ridge.base.at_once", lambda width: 2500 // width)
    X, y = mixed_table(6000)
    groups = np.random.default_rng(0).integers(900, size=6000)
    expected = lo.loo(table_model(), X, y, groups=groups)
    assert_same(lo.loo(table_model(), in_batches(X, 2000), y, groups=groups), expected)


@pytest.mark.parametrize("strategy", ["mean", "constant"])
def test_a_stream_whose_first_rows_are_unlike_the_rest(strategy):
    X, y = regression(12_000, 3)
    X[:6000, 0], X[:6000, 1] = np.nan, 0
    X[6000:, :2] += 1e5
    X[-1, 2] = np.nan
    model = make_pipeline(SimpleImputer(strategy=strategy), StandardScaler(), Ridge(30))
    assert_same(lo.loo(model, in_batches(X, 1000), y), lo.loo(model, X, y))


FOLD_MODELS = {
    "ridge": make_pipeline(SimpleImputer(), Ridge()),
    "scaled": make_pipeline(SimpleImputer(), StandardScaler(), Ridge(40)),
    "centred": make_pipeline(SimpleImputer(), StandardScaler(), Ridge(40, fit_intercept=False)),
    "tiny alpha": make_pipeline(SimpleImputer(), StandardScaler(), Ridge(1e-7, solver="svd")),
    "least squares": make_pipeline(SimpleImputer(), LinearRegression()),
}


@pytest.fixture
def no_fetching(monkeypatch):
    """Fails if more rows are fetched at once than a probe has."""
    monkeypatch.setattr("leaveout._data.blocks.PROBE_ROWS", 60)
    monkeypatch.setattr(Blocks, "worth_fetching", lambda self, count: self.resident)
    for owner in (StreamBlocks, DaskBlocks):

        def fetch(self, chunks, rows, fetch=owner._fetch):
            assert len(rows) <= 60
            return fetch(self, chunks, rows)

        monkeypatch.setattr(owner, "_fetch", fetch)


@pytest.mark.parametrize("name", FOLD_MODELS)
@pytest.mark.parametrize("hard", [False, True], ids=["plain", "hard"])
@pytest.mark.parametrize("weighted", [False, True], ids=["", "weighted"])
def test_large_folds_of_a_stream_are_not_fetched(name, hard, weighted, no_fetching):
    X, y = regression(900, 5, targets=2)
    groups = np.random.default_rng(0).choice(6, 900, p=[0.5, 0.2, 0.15, 0.1, 0.045, 0.005])
    X[::7, 0] = np.nan
    if hard:  # A level that one group has alone, a column that only one varies in, and a copy.
        X[:, 1], X[:, 2], X[:, 4] = groups == 1, np.where(groups == 2, X[:, 2], 3), X[:, 3]
    model, weight = FOLD_MODELS[name], uneven_weights(900) if weighted else None
    result = lo.loo(model, in_batches(X), y, groups=groups, sample_weight=weight)
    assert_close(result.predictions, refit_predictions(model, X, y, weight, groups))
    expected = lo.loo(model, X, y, groups=groups, sample_weight=weight)
    assert_same(result, expected)
    assert_close(result.to_frame()["influence"], expected.to_frame()["influence"])


@pytest.mark.filterwarnings("ignore:Skipping features")
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("scaler", ["passthrough", StandardScaler()], ids=str)
@pytest.mark.parametrize("size", [1, 3, 60])
def test_a_fold_of_a_stream_that_holds_all_values_of_a_column(intercept, scaler, size):
    X, y = regression(180, 3)
    X[size:, 1] = np.nan
    model, groups = (
        make_pipeline(SimpleImputer(), scaler, Ridge(1, fit_intercept=intercept)),
        np.arange(180) // size,
    )
    result = lo.loo(model, in_batches(X), y, groups=groups)
    assert_close(result.predictions, refit_predictions(model, X, y, folds=groups))


@pytest.mark.parametrize("max_folds", [None, 5])
def test_nested_tuning_on_the_folds_of_a_stream(max_folds, no_fetching):
    X, y = regression(600, 6)
    y = y + 2 * np.random.default_rng(3).normal(size=600)
    model, grid = (
        make_pipeline(StandardScaler(), Ridge()),
        {"ridge__alpha": 1.5 ** np.arange(6, 16)},
    )
    options = {"cv": KFold(8, shuffle=True, random_state=0), "sample_weight": uneven_weights(600)}
    tuned, expected = (lo.tune(model, grid, rows, y, **options) for rows in (in_batches(X), X))
    assert_close(tuned.risks, expected.risks)
    assert_same(tuned.nested(max_folds=max_folds), expected.nested(max_folds=max_folds))
    assert tuned.nested(max_folds=max_folds).risk != tuned.best_risk


def test_many_cores_do_not_hold_many_batches():
    X, y = regression(4000, 10)
    decoding, at_once = [], []

    def decode(batch):
        decoding.append(None)
        at_once.append(len(decoding))
        time.sleep(0.002)
        decoding.pop()
        return batch

    stream = Stream([Part(len(X), lambda: iter(np.split(X, 40)), decode)])
    assert_same(lo.loo(Ridge(), stream, y, n_jobs=16), lo.loo(Ridge(), X, y))
    assert 1 < max(at_once) <= 3


def test_a_stream_refuses_what_needs_all_rows():
    X, y = mixed_table(100)
    for final in (Lasso(), DecisionTreeRegressor()):
        with pytest.raises(ValueError, match="in memory"):
            lo.loo(table_model(final=final), in_batches(X), y)
    strict = table_model().set_params(columntransformer__remainder__handle_unknown="error")
    with pytest.raises(ValueError, match=r"row 4 .*handle_unknown"):
        lo.loo(strict, in_batches(X), y)


def test_a_memory_map_is_never_loaded(tmp_path):
    X, y = regression(400_000, 12)
    X[:, 3:5] = np.random.default_rng(0).integers(40, size=(len(X), 2))
    X[77, 3] = 99
    np.save(tmp_path / "X.npy", X)
    model = table_model([0, 1, 2, *range(5, 12)])
    tracemalloc.start()
    result = lo.loo(model, np.load(tmp_path / "X.npy", mmap_mode="r"), y, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(X) * 91 * 8 / 2
    assert_same(result, lo.loo(model, X, y))


def test_the_folds_of_a_memory_map_are_never_loaded(tmp_path):
    X, y = regression(200_000, 100)
    np.save(tmp_path / "X.npy", X)
    tracemalloc.start()
    result = lo.loo(Ridge(), np.load(tmp_path / "X.npy", mmap_mode="r"), y, cv=2, n_jobs=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4
    assert_close(result.predictions, cross_val_predict(Ridge(), X, y, cv=2))


def device_arrays():
    yield pytest.param(on_strict_device, id="array-api-strict")
    yield pytest.param(lambda a: pytest.importorskip("torch").asarray(a), id="torch")


@pytest.mark.parametrize("move", list(device_arrays()))
@pytest.mark.parametrize("shape", [(60, 5), (20, 40)], ids=["tall", "wide"])
def test_device_arrays(move, shape):
    X, y = regression(*shape)
    X[:, 1], X[:, 2] = X[:, 0], np.arange(len(X)) == 3
    weight = uneven_weights(len(y))
    for steps in ([], [StandardScaler()]):
        assert_same_tuning(make_pipeline(*steps, Ridge()), X, y, move(X), move(y), weight)
    for model in (
        LinearRegression(),
        KernelRidge(kernel="rbf"),
        KernelRidge(kernel="poly"),
        Lasso(),
    ):
        for options in ({}, {"sample_weight": weight, "loss": "absolute"}, {"cv": 4}):
            assert_same(lo.loo(model, move(X), move(y), **options), lo.loo(model, X, y, **options))
    single = X.astype(np.float32)
    assert_same(lo.loo(Ridge(), move(single), y), lo.loo(Ridge(), single, y))
    X[7, 4] = np.nan
    with pytest.raises(ValueError, match="row 7, column 4"):
        lo.loo(Ridge(), move(X), move(y))


@pytest.mark.parametrize("move", list(device_arrays()))
def test_screening_and_gaps_on_a_device(move):
    X, y = regression(12_000, 90)
    model = make_pipeline(SimpleImputer(), StandardScaler(), Ridge())
    for _ in range(2):
        assert_close(lo.tune(model, GRID, move(X), move(y)).risks, lo.tune(model, GRID, X, y).risks)
        X, y = X[:500].copy(), y[:500]
        X[::9, 2] = np.nan


@pytest.mark.parametrize("move", list(device_arrays()))
def test_the_quick_passes_of_large_data_on_a_device(move):
    X, y = regression(40_000, 60)
    plain, scaled = (
        make_pipeline(Ridge()),
        make_pipeline(SimpleImputer(), StandardScaler(), Ridge()),
    )
    gappy = X.copy()
    gappy[::50, 2], gappy[7, 0] = np.nan, 1e4
    for model, rows in ((plain, X), (scaled, X), (scaled, gappy)):
        assert_same_tuning(model, rows, y, move(rows), move(y))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("model", [Ridge(), KNeighborsRegressor(), KernelRidge()], ids=str)
def test_a_networks_outputs_in_half_precision(dtype, model):
    torch = pytest.importorskip("torch")
    X, y = (
        torch.tensor(part, dtype=getattr(torch, dtype), requires_grad=True)
        for part in regression(60, 4)
    )
    expected = lo.loo(model, X.detach().double().numpy(), y.detach().double().numpy())
    assert_same(lo.loo(model, X, y), expected)


DEVICE_JOBS = {
    "intervals": lambda model, X, y: lo.prediction_intervals(model, X, y, X[:3, :]).low,
    "stability": lambda model, X, y: lo.stability(model, X, y, n_pairs=10).values,
    "guarantee": lambda model, X, y: lo.certify(
        model, X, y, y_range=(-9, 19), rng=0
    ).predictor.predict(X),
}


@pytest.mark.parametrize("job", DEVICE_JOBS)
@pytest.mark.parametrize(
    "final", [Ridge(), KNeighborsRegressor(1), DecisionTreeRegressor()], ids=str
)
def test_other_functions_take_device_arrays(job, final):
    X, y = regression(40, 3)
    model, run = make_pipeline(StandardScaler(), final), DEVICE_JOBS[job]
    assert_close(run(model, on_strict_device(X), on_strict_device(y)), run(model, X, y))


@pytest.mark.parametrize("model", [lo.RidgeLOO(), lo.KNeighborsRegressorLOO()], ids=str)
def test_estimators_take_device_arrays(model):
    X, y = regression(40, 3)
    there = on_strict_device(X)
    assert_close(model.fit(there, on_strict_device(y)).predict(there), model.fit(X, y).predict(X))


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(host="127.0.0.1", **options) as cluster, Client(cluster) as client:
        yield client


@pytest.mark.xdist_group("cluster")
class TestCluster:
    def test_uneven_and_empty_chunks(self, client):
        X, y = regression(300, 5)
        X[:, 2] = np.arange(300) == 3
        there, y_there = da.from_array(X, (CHUNKS, (2, 3))), da.from_array(y, 45)
        assert_same_tuning(make_pipeline(Ridge()), X, y, there, y_there, uneven_weights(300))
        for model in (make_pipeline(StandardScaler(), Ridge()), KNeighborsRegressor()):
            result = lo.loo(model, there, y_there)
            assert isinstance(result.predictions, da.Array)
            assert isinstance(result.losses, da.Array)
            assert_same(result, lo.loo(model, X, y))

    def test_folds_stay_on_the_workers(self, client, no_fetching):
        X, y = regression(300, 5)
        model = make_pipeline(StandardScaler(), Ridge())
        tuned = lo.tune(model, GRID, da.from_array(X, (CHUNKS, -1)), y, cv=4)
        assert isinstance(tuned.best_result.predictions, da.Array)
        assert_same(tuned.nested(), lo.tune(model, GRID, X, y, cv=4).nested())

    def test_data_frames(self, client):
        X, y = mixed_table(120, gaps=True)
        frame = dd.from_pandas(X.assign(y=y).reset_index(drop=True), npartitions=4)
        frame = frame.map_partitions(lambda part: part[(part.index < 30) | (part.index >= 60)])
        kept = np.r_[:30, 60:120]
        result = lo.loo(table_model(), frame.drop(columns="y"), frame["y"])
        assert_same(result, lo.loo(table_model(), X.iloc[kept], y[kept]))

    @pytest.mark.parametrize("method", [None, "p2p"])
    def test_a_shuffled_frame(self, client, method):
        X, y = mixed_table(120, gaps=True)
        frame = dd.from_pandas(X.assign(y=y), 4).sort_values("size", shuffle_method=method)
        result = lo.loo(table_model(), frame.drop(columns="y"), frame["y"])
        assert result.risk == pytest.approx(lo.loo(table_model(), X, y).risk, rel=1e-9)

    def test_a_stream_that_the_workers_read(self, client):
        X, y = regression(300, 3)
        stream = replace(in_batches(X), on_cluster=True)
        for final in (Ridge(), KNeighborsRegressor()):
            model = make_pipeline(StandardScaler(), final)
            assert_same(lo.loo(model, stream, y), lo.loo(model, X, y))

    def test_bad_values_are_named(self, client):
        X, y = regression(300, 5)
        X[250, 1] = y[99] = np.inf
        with pytest.raises(ValueError, match="y has an infinite value at row 99"):
            lo.loo(Ridge(), da.from_array(X, 100), da.from_array(y, 100))
        with pytest.raises(ValueError, match="row 250, column 1"):
            lo.loo(Ridge(), da.from_array(X, 100), np.ones(300))

    def test_refits_spread_through_joblib(self, client):
        here = os.getpid()

        class Where(DummyRegressor):
            def predict(self, X):
                return np.full(len(X), os.getpid() != here)

        with joblib.parallel_config(backend="dask"):
            assert lo.loo(Where(), *regression(12, 2)).predictions[1:].all()

    def test_a_worker_killed_midway(self, client, tmp_path):
        X, y = regression(300, 5)

        def fatal_on_second_pass(chunk, block_id=None):
            if block_id[0] == 3:
                count = len(list(tmp_path.iterdir()))
                (tmp_path / str(count)).touch()
                if count == 2:
                    os._exit(1)
            return chunk

        there = da.from_array(X, (CHUNKS, -1)).map_blocks(fatal_on_second_pass, meta=X[:0])
        result = lo.loo(Ridge(), there, y)
        assert (tmp_path / "3").exists()
        assert_same(result, lo.loo(Ridge(), X, y))
