"""Steps see X as scikit-learn does: in its own type, with its own gaps, and with routed weights."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from oracle import assert_close, in_batches, needs_1_9, refit_predictions, regression
from scipy.sparse import csr_array
from sklearn import config_context
from sklearn.compose import make_column_transformer as by_column
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline as pipe
from sklearn.preprocessing import (
    Binarizer,
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    OneHotEncoder,
    StandardScaler,
    TargetEncoder,
)

import leaveout as lo
from leaveout._dispatch.refitter import fitted_steps
from leaveout._driver.study import Study

N = 18
X, Y = regression(N, 3)
TENTHS = np.random.default_rng(0).integers(1, 6, (N, 3)) / 10
CONTAINERS = {
    "array": lambda X: X.astype("f4"),
    "half": lambda X: X.astype("f2"),
    "sparse": lambda X: csr_array(X.astype("f4")),
    "frame": lambda X: pd.DataFrame(X.astype("f4")),
    "mixed frame": lambda X: pd.DataFrame(X.astype("f4")).astype({0: "f8"}),
    "nullable": lambda X: pd.DataFrame(X).astype("Float32"),
    "polars": lambda X: pl.DataFrame(X.astype("f4")),
}


def check(model, X, y=Y, method="exact", rtol=1e-9, **options):
    result = lo.loo(model, X, y, **options)
    assert result.method == method
    params = {"sample_weight": options["sample_weight"]} if options else None
    expected = cross_val_predict(model, X, y, cv=LeaveOneOut(), params=params)
    assert_close(result.predictions, expected, rtol)


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("threshold", [0.3, np.float64(0.3)], ids=["weak", "float64"])
def test_thresholds_are_compared_in_the_type_of_x(container, threshold):
    step, X = Binarizer(threshold=threshold), CONTAINERS[container](TENTHS)
    check(pipe(step, Ridge(tol=1e-9)), X, rtol=1e-5)
    check(pipe(by_column((step, [1, 2])), Ridge(tol=1e-9)), X, rtol=1e-5)


@pytest.mark.parametrize(
    "first", [SimpleImputer(), by_column(("passthrough", [0, 1]))], ids=["imputer", "columns"]
)
@pytest.mark.parametrize(
    "second",
    [
        Binarizer(threshold=0.3),
        SimpleImputer(missing_values=0.3, strategy="constant", fill_value=9.0),
        OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    ],
    ids=["threshold", "marker", "levels"],
)
def test_comparisons_after_another_step_in_float32_are_refitted(first, second):
    # Two fits in float32 differ by their rounding if X lies differently in memory.
    widened = FunctionTransformer(np.float64)
    check(pipe(first, second, widened, Ridge()), CONTAINERS["frame"](TENTHS), method="refit")


def test_markers_and_given_levels_in_float32():
    marked = SimpleImputer(missing_values=0.3, strategy="constant", fill_value=9.0)
    given = OneHotEncoder(categories=[[0.1, 0.3]] * 3, handle_unknown="ignore", sparse_output=False)
    for container in ("array", "frame"):
        for step in (marked.set_params(add_indicator=True), given):
            check(pipe(step, Ridge()), CONTAINERS[container](TENTHS), rtol=1e-4)


@pytest.mark.parametrize("container", ["array", "frame", "mixed frame", "nullable"])
@pytest.mark.parametrize("step", [MinMaxScaler(), MaxAbsScaler(), Normalizer()], ids=repr)
def test_what_counts_as_no_spread_depends_on_the_type(container, step):
    model, tiny = pipe(step, Ridge()), CONTAINERS[container](X * 1e-8)
    assert_close(lo.loo(model, tiny, Y).predictions, refit_predictions(model, tiny, Y), 1e-5)


@pytest.mark.parametrize("dtype", [pl.String, pl.Categorical, pl.Enum(["b", "a"])], ids=str)
@pytest.mark.parametrize("marker", [np.nan, None, pd.NA], ids=str)
def test_polars_nulls_are_none(dtype, marker):
    words = pl.Series(["a", "a", "a", "b", None, None] * 3, dtype=dtype)
    text = pipe(SimpleImputer(strategy="most_frequent", missing_values=marker), OneHotEncoder())
    model = pipe(by_column((text, ["k"]), remainder="passthrough"), Ridge())
    check(model, pl.DataFrame({"x": X[:, 0], "k": words}))


@pytest.mark.parametrize("output", ["pandas", pytest.param("polars", marks=needs_1_9)])
def test_a_refitted_row_takes_any_output_container(output):
    gappy = X.copy()
    gappy[3, 0] = np.nan
    model = pipe(SimpleImputer(add_indicator=True), StandardScaler(), Ridge())
    with config_context(transform_output=output):
        check(model, gappy)
    check(model.set_output(transform=output), gappy)


@pytest.mark.parametrize(
    ("values", "dtype", "strategy"),
    [
        (["a", "a", "a", "b", None, "b"], "string", "most_frequent"),
        (["a", "a", "a", "b", None, "b"], "string", "constant"),
        (["a", "a", "a", "b", pd.NA, "b"], object, "most_frequent"),
        ([1, 1, 1, 2, None, 4], "Int64", "most_frequent"),
        ([1, 1, 1, 2, None, 4], "Int64", "mean"),
        ([1, 1, 1, 2, None, 4], "Float64", "median"),
    ],
)
def test_the_marker_may_be_pandas_na(values, dtype, strategy):
    steps = [SimpleImputer(strategy=strategy, missing_values=pd.NA)]
    steps += [OneHotEncoder(sparse_output=False)] * isinstance(values[0], str)
    check(pipe(*steps, Ridge()), pd.DataFrame({"k": pd.array(values * 3, dtype=dtype)}))


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("scaler", "ridge", "method"),
    [(False, True, "exact"), (True, True, "refit"), (True, False, "refit")],
)
def test_routed_weights_are_obeyed(scaler, ridge, method, nested):
    with config_context(enable_metadata_routing=True):
        step = StandardScaler().set_fit_request(sample_weight=scaler)
        step = by_column(("drop", [0]), remainder=step) if nested else step
        model = pipe(step, Ridge(30).set_fit_request(sample_weight=ridge))
        check(model, X, method=method, sample_weight=np.arange(1.0, N + 1) ** 2)


def test_routing_to_a_scaler_alone_or_left_unsaid():
    weight = np.arange(1.0, N + 1) ** 3
    with config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=True)
        check(pipe(scaler, KNeighborsRegressor()), X, method="refit", sample_weight=weight)
        unsaid = pipe(StandardScaler(), Ridge().set_fit_request(sample_weight=True))
        with pytest.raises((ValueError, UnsetMetadataPassedError), match="set_fit_request"):
            lo.loo(unsaid, X, Y, sample_weight=weight)
        assert lo.loo(unsaid, X, Y).method == "exact"
        assert lo.loo(Ridge(), X, Y, sample_weight=weight).method == "exact"


@needs_1_9
def test_refitted_steps_train_on_what_a_pipeline_would():
    levels = np.arange(N)[:, None] // 2
    model = pipe(TargetEncoder(cv=KFold(5, shuffle=True, random_state=0)), Ridge())
    own, transform = fitted_steps(model, levels, Y, 0)
    assert np.corrcoef(own[:, 0], Y)[0, 1] < 0.3 < np.corrcoef(transform(levels)[:, 0], Y)[0, 1]


def test_a_column_with_no_values_in_the_first_rows_still_gets_a_pivot():
    X, y = regression(6_000, 2)
    X[:, 1] += 1e9
    X[:5_500, 1] = np.nan
    model = pipe(SimpleImputer(), Ridge())
    pivot = Study.of(model, in_batches(X, 500), y).route(0).encoding.design.pivot
    assert pivot[1] in X[:, 1]
