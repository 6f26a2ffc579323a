"""A fit or a choice made on the same rows is refused or paid for."""

import math
from functools import partial

import numpy as np
import pandas as pd
import pytest
from certify_populations import simulate_choice
from sklearn.compose import TransformedTargetRegressor, make_column_selector
from sklearn.compose import make_column_transformer as columns
from sklearn.ensemble import VotingRegressor
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)

import leaveout as lo
from leaveout._certify.choices import subset_cost

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(300, 6)), columns=list("abcdef"))
y = np.tanh(X["a"] + X["b"]).to_numpy()
mixed = X.assign(kind=rng.choice(list("pqr"), 300))
certify = partial(lo.certify, y_range=(-1, 1), rng=0)
METHODS = ["transfer", "averaged"]


def paying(cost):
    return {"confidence_level": 1 - 0.05 * math.exp(-cost)}


@pytest.mark.parametrize("total", [1, 2, 3, 10, 501])
def test_the_shares_of_all_choices_add_up_to_one_at_most(total):
    sizes = range(1, total + 1)
    shares = [math.exp(math.log(math.comb(total, k)) - subset_cost(k, total)) for k in sizes]
    assert 0.9 <= sum(shares) <= 1


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "chooser",
    [
        columns(("passthrough", ["a", "b"])),
        columns(("passthrough", [0, -5])),
        columns(("passthrough", slice("a", "b"))),
        columns(("passthrough", np.arange(6) < 2)),
        columns(("passthrough", make_column_selector("a|b"))),
        columns(("passthrough", lambda table: ["a", "b"])),
        columns(("drop", list("cdef")), remainder="passthrough"),
    ],
)
def test_named_columns_are_paid_for(chooser, method):
    model = make_pipeline(chooser, Ridge())
    if "lambda" in repr(chooser):  # No engine reads it.
        method = "averaged"
    expected = certify(Ridge(), X[["a", "b"]], y, method=method, **paying(math.log(15 * 12 * 10)))
    assert certify(model, X, y, method=method).high == pytest.approx(expected.high)
    told = certify(Ridge(), X[["a", "b"]], y, method=method, chosen_from=6)
    assert told.high == pytest.approx(expected.high)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda chooser: make_pipeline(make_union(chooser), Ridge()),
        lambda chooser: make_pipeline(StandardScaler(with_std=False), chooser, Ridge()),
        lambda chooser: VotingRegressor([("only", make_pipeline(chooser, Ridge()))]),
        lambda chooser: TransformedTargetRegressor(make_pipeline(chooser, Ridge())),
    ],
)
def test_a_choice_is_found_at_any_depth(wrap):
    expected = certify(Ridge(), X[["a", "b"]], y, method="averaged", chosen_from=6)
    g = certify(wrap(columns(("passthrough", [0, 1]))), X, y, method="averaged")
    assert g.high == pytest.approx(expected.high)


def test_treating_like_columns_differently_is_a_choice():
    squares = columns((PolynomialFeatures(include_bias=False), ["a", "b"]), remainder="passthrough")
    made, cost = squares.fit_transform(X), math.log(15 * 5 / 0.9)
    g = certify(make_pipeline(squares, Ridge()), X, y)
    assert g.high == pytest.approx(certify(Ridge(), made, y, **paying(cost)).high)


def test_treating_each_type_in_its_own_way_is_no_choice():
    typed = columns(
        (StandardScaler(), ["a"]), (OneHotEncoder(), ["kind"]), ("passthrough", list("bcdef"))
    )
    by_type = columns(
        (OneHotEncoder(), make_column_selector(dtype_exclude="number")), remainder="passthrough"
    )
    free = certify(make_pipeline(by_type, Ridge(1e-9)), mixed, y, **paying(-math.log(0.9)))
    g = certify(make_pipeline(typed, Ridge(1e-9)), mixed, y)
    assert g.high == pytest.approx(free.high, rel=1e-4)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("key", [[0, 2], slice(2), np.array([True, False, True])])
def test_a_choice_by_position_after_an_encoder_is_refused(key, method):
    model = make_pipeline(OneHotEncoder(), columns(("passthrough", key)), Ridge())
    with pytest.raises(ValueError, match="by position after a OneHotEncoder"):
        certify(model, mixed[["kind"]], y, method=method)


def test_transfer_sees_the_levels_that_a_list_leaves_out():
    levels, coin = rng.integers(400, size=(1200, 1)), rng.integers(2, size=1200)
    lucky = np.argsort(-abs(np.bincount(levels[:, 0], coin - 0.5)))[:60]
    model = make_pipeline(
        OneHotEncoder(categories=[np.sort(lucky)], handle_unknown="ignore"), Ridge()
    )
    g = certify(model, levels, coin, y_range=(0, 1))
    every = np.arange(400)[:, None]
    np.testing.assert_allclose(
        g.predictor.predict(every), model.fit(levels, coin).predict(every), atol=1e-3
    )
    assert len(g.predictor.coef) == len(np.unique(levels))
    assert g.high > 0.25 + np.mean((g.predictor.predict(every) - 0.5) ** 2)


@pytest.mark.parametrize("method", METHODS)
def test_columns_that_fit_noise_do_not_break_the_bound(method):
    named, unsaid = simulate_choice(method, 1000, 3000, 20, 0.3, 4)
    assert named == 0 and unsaid >= 3


fitted = StandardScaler().fit(X)


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(FrozenEstimator(fitted), Ridge()),
        TransformedTargetRegressor(FrozenEstimator(Ridge().fit(X, y))),
        GridSearchCV(
            make_pipeline(StandardScaler(), Ridge()), {"standardscaler": [FrozenEstimator(fitted)]}
        ),
        make_pipeline(FunctionTransformer(fitted.transform), Ridge()),
        make_pipeline(FunctionTransformer(partial(StandardScaler.transform, fitted)), Ridge()),
        make_pipeline(FunctionTransformer(lambda table: fitted.transform(table)), Ridge()),
        certify(Ridge(), X, y).predictor,
    ],
)
def test_a_fit_that_survives_cloning_is_refused(model):
    with pytest.raises(ValueError, match="holds a fitted"):
        certify(model, X, y)


def test_a_model_that_was_fitted_before_is_fitted_afresh():
    model = make_pipeline(FunctionTransformer(np.tanh), StandardScaler(), Ridge())
    assert certify(model, X, y).high == certify(model.fit(X, y), X, y).high


def test_a_column_that_is_not_there():
    with pytest.raises(ValueError, match=r"X lacks a column of the step 'passthrough'.*zz"):
        certify(make_pipeline(columns(("passthrough", ["zz"])), Ridge()), X, y)
