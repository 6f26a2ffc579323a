"""Dask collections, as users make them, give the answer of the same rows in memory."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from oracle import assert_close, refit_predictions, regression
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import leaveout as lo

FEATURES = ["a", "b", "c"]


@pytest.fixture(autouse=True)
def local_scheduler():
    with dask.config.set(scheduler="threads"):
        yield


def table(n=120):
    X, y = regression(n, 3)
    rng = np.random.default_rng(1)
    extra = {"w": rng.lognormal(size=n), "g": rng.integers(9, size=n), "key": rng.permutation(n)}
    return pd.DataFrame(X, columns=FEATURES).assign(y=y, **extra)


def merged(frame, **options):
    left, right = frame[[*FEATURES, "key"]], frame.drop(columns=FEATURES)
    return left.merge(right.repartition(npartitions=2), on="key", **options)


SHUFFLES = {
    "merge": merged,
    "broadcast": lambda frame: merged(frame, broadcast=True),
    "sort": lambda frame: frame.sort_values("g"),
    "index": lambda frame: frame.set_index("g", drop=False),
    "on disk": lambda frame: frame.shuffle("g", shuffle_method="disk"),
}


def assert_paired(frame, rows):
    """Each row's prediction is that of a refit, whatever order the rows come in."""
    result = lo.loo(Ridge(), frame[FEATURES], frame.y, sample_weight=frame.w, groups=frame.g)
    expected = refit_predictions(Ridge(), rows[FEATURES], rows.y, rows.w.to_numpy(), rows.g)
    assert_close(np.sort(np.asarray(result.predictions)), np.sort(expected))
    assert_close(result.risk, np.average((expected - rows.y) ** 2, weights=rows.w))


@pytest.mark.parametrize("name", SHUFFLES)
def test_columns_of_a_shuffled_frame_stay_paired(name):
    assert_paired(SHUFFLES[name](dd.from_pandas(table(), 3)), table())


@pytest.mark.parametrize("name", SHUFFLES)
def test_targets_from_outside_a_shuffle_are_refused(name):
    frame = SHUFFLES[name](dd.from_pandas(table(), 3))
    with pytest.raises(ValueError, match=r"X and y cannot be paired.*persist"):
        lo.loo(Ridge(), frame[FEATURES], table().y)


def test_arrays_of_a_shuffled_frame_must_share_the_shuffle():
    rows = table()
    frame = dd.from_pandas(rows, 3).shuffle("g")
    expected = pytest.approx(lo.loo(Ridge(), rows[FEATURES], rows.y).risk)
    with pytest.raises(ValueError, match="cannot be paired"):
        lo.loo(Ridge(), frame[FEATURES].to_dask_array(), frame.y.to_dask_array())
    both = frame.to_dask_array()
    assert lo.loo(Ridge(), both[:, :3], both[:, 3]).risk == expected
    frame = frame.persist()
    assert lo.loo(Ridge(), frame[FEATURES], frame.y.compute()).risk == expected


def test_some_columns_of_parquet_files(tmp_path):
    rows = table(200)
    dd.from_pandas(rows, 5).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    result = lo.loo(Ridge(), frame[["a"]], frame.y)
    assert_close(result.predictions, lo.loo(Ridge(), rows[["a"]], rows.y).predictions)
    # Which rows are drawn depends on the partitions, which Dask would merge for y alone.
    drawn = frame[frame.key > 9].sample(frac=0.5, random_state=0)
    with dask.config.set({"optimization.tune.active": False}):
        rows = drawn.compute()
    assert_paired(drawn, rows)


def test_a_mask_means_missing():
    X, y = regression(60, 2)
    X[::7, 0] = -999
    model, there = make_pipeline(SimpleImputer(), Ridge()), da.from_array(X, 25)
    result = lo.loo(model, da.ma.masked_equal(there, -999), y)
    assert_close(result.predictions, refit_predictions(model, np.where(X == -999, np.nan, X), y))
    with pytest.raises(ValueError, match=r"y has a missing value .* row 31"):
        lo.loo(model, there, da.ma.masked_equal(da.from_array(y, 25), y[31]))


def test_a_constant_fill_when_a_fold_holds_the_first_rows(monkeypatch):
    monkeypatch.setattr("leaveout._data.blocks.PROBE_ROWS", 20)
    X, y = regression(120, 2)
    X[::7, 0] = np.nan
    model = make_pipeline(SimpleImputer(strategy="constant"), Ridge(fit_intercept=False))
    result = lo.loo(model, da.from_array(X, (50, 2)), y, cv=3)
    assert_close(result.predictions, refit_predictions(model, X, y, folds=np.arange(120) // 40))
    X[:40, 0], X[40:, 0] = 1, np.nan
    with pytest.raises(ValueError, match="needs X in memory"):
        lo.loo(model, da.from_array(X, (50, 2)), y, cv=3)


def test_gaps_in_text():
    X, y = pd.DataFrame({"k": ["u", "v", "u", "v"] * 2 + ["u", None] * 8}), regression(24, 1)[1]
    model, there = (
        make_pipeline(OneHotEncoder(handle_unknown="ignore"), Ridge()),
        dd.from_pandas(X, 3),
    )
    assert_close(lo.loo(model, there, y).predictions, refit_predictions(model, X, y))
    intervals = (lo.prediction_intervals(model, rows, y, rows) for rows in (there, X))
    assert_close(*(found.low for found in intervals))


@pytest.mark.parametrize("dtype", ["category", "string", "Int64"])
def test_classes_in_pandas_types(dtype):
    rows = table(45).assign(label=lambda rows: (rows.g % 3).astype(dtype))
    frame, model = dd.from_pandas(rows, 2), KNeighborsClassifier(1)
    result, expected = (lo.loo(model, part[FEATURES], part.label) for part in (frame, rows))
    assert list(np.asarray(result.predictions)) == list(expected.predictions)


def test_a_frame_that_changes_between_passes_is_refused():
    calls = []

    def shrinking(part):
        calls.append(None)
        return part.iloc[len(calls) :]

    rows = table()[FEATURES]
    frame = dd.from_pandas(rows, 1).map_partitions(shrinking, meta=rows[:0])
    with dask.config.set(scheduler="sync"), pytest.raises(ValueError, match="changed while"):
        lo.loo(Ridge(), frame, np.arange(119.0))
