"""Bad input gives an error that names the cause and the place, never a number."""

import numpy as np
import pandas as pd
import pytest
from oracle import classification, mixed_table, regression
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso, LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import mean_squared_error
from sklearn.model_selection import KFold, LeaveOneOut, ShuffleSplit
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, PolynomialFeatures, StandardScaler
from sklearn.svm import NuSVR

import leaveout as lo

X, y = regression(20, 3)
MODELS = [
    Ridge(),
    Lasso(),
    KernelRidge(kernel="rbf"),
    KNeighborsRegressor(),
    NuSVR(),
    make_pipeline(StandardScaler(), Ridge()),
    make_pipeline(MinMaxScaler(), KNeighborsRegressor()),
    make_pipeline(PolynomialFeatures(), Ridge()),
]


def spoilt(array, place, value):
    array = array.astype(float if isinstance(value, float) else object)
    array[place] = value
    return array


@pytest.mark.parametrize("model", MODELS, ids=str)
@pytest.mark.parametrize(("value", "cause"), [(np.nan, "missing"), (-np.inf, "infinite")])
def test_a_bad_feature_is_located(model, value, cause):
    bad = spoilt(X, (7, 2), value)
    with pytest.raises(ValueError, match=f"{cause}.* row 7, column 2"):
        lo.loo(model, bad, y)
    with pytest.raises(ValueError, match=f"{cause}.* row 7, column 'c'"):
        lo.loo(model, pd.DataFrame(bad, columns=list("abc")), y)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"X": sparse.csr_array(spoilt(X, (7, 2), np.nan))}, "row 7, column 2"),
        ({"X": spoilt(regression(20, 30)[0], (7, 22), np.nan)}, "row 7, column 22"),
        ({"X": spoilt(X, (7, 2), 1e200)}, "1e\\+200 at row 7, column 2"),
        ({"X": spoilt(X, (7, 2), "seven")}, "Column 2 of X is not numeric.*seven"),
        ({"X": X[:, 0]}, "two dimensions"),
        ({"X": X[:, :0]}, "no columns"),
        ({"X": X + 1j}, "complex"),
        ({"X": X[:1], "y": y[:1]}, "Too few rows"),
        ({"X": X[:0], "y": y[:0]}, "Too few rows"),
        ({"y": y[:-1]}, "X has 20 rows, but y has 19"),
        ({"y": spoilt(y, 3, np.nan)}, "y has a missing value .* row 3"),
        ({"y": spoilt(y, 3, None)}, "y has a missing value .* row 3"),
        ({"y": np.ma.masked_greater(y, y[3] - 1e-9)}, "y has a missing value"),
        ({"y": ["a", "b"] * 10}, "use a classifier"),
        ({"y": None}, "y is None"),
        ({"sample_weight": spoilt(np.ones(20), 5, -1.0)}, "negative at row 5"),
        ({"sample_weight": spoilt(np.ones(20), 5, np.inf)}, "infinite value at row 5"),
        ({"sample_weight": np.eye(20)[0]}, "at least 2 rows"),
        ({"sample_weight": np.ones(3)}, "sample_weight has 3"),
        ({"sample_weight": 1.0 * (np.arange(20) < 5), "cv": 4}, "no row with a sample_weight"),
        ({"groups": np.zeros(20)}, "only one group"),
        ({"groups": spoilt(np.arange(20), 4, np.nan)}, "groups has a missing .* row 4"),
        ({"cv": [([0, 1, 2], [2, 3])]}, "both trains and tests on row 2"),
        ({"cv": [([0, 1, 1], [2, 3])]}, "lists a row twice"),
        ({"cv": [([0, 1], [20])]}, "does not give rows of X"),
        ({"cv": [([0, 1], [])]}, "has an empty side"),
        ({"cv": []}, "has no splits"),
        (
            {"cv": ShuffleSplit(random_state=0), "groups": np.arange(20) // 2},
            "cuts through a group",
        ),
        ({"cv": KFold(3), "groups": np.arange(20) // 4}, "through a group: rows 4, 7 share one"),
        ({"cv": LeaveOneOut(), "groups": np.arange(20) // 4}, "cuts through a group"),
        ({"loss": "log"}, "not a loss for a regressor.*'squared'"),
        ({"loss": mean_squared_error}, "one value a row"),
        ({"loss": "poisson", "y": y - 9}, "needs y >= 0"),
        ({"method": "fast"}, "Choose from auto"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"model": Ridge(-1)}, "alpha"),
        ({"model": NuSVR(), "method": "exact"}, "NuSVR has no closed form"),
        ({"model": KNeighborsRegressor(20)}, "20.* 19"),
        ({"model": KNeighborsClassifier(), "y": np.ones(20)}, "only one class"),
        ({"model": KNeighborsClassifier()}, "continuous"),
        ({"model": KNeighborsClassifier(), "y": ["a", None] * 10}, "missing .* row 1"),
        ({"model": RidgeClassifier(), "y": y > 3, "loss": "log"}, "needs probabilities"),
        ({"model": LogisticRegression(), "y": np.arange(20) == 6}, "without row 6.*two classes"),
        ({"model": FrozenEstimator(Ridge().fit(X, y))}, "FrozenEstimator"),
        ({"model": KernelRidge(kernel="precomputed")}, "square"),
    ],
)
def test_message(changes, message):
    with pytest.raises(ValueError, match=message):
        lo.loo(**{"model": Ridge(), "X": X, "y": y} | changes)


@pytest.mark.parametrize("model", [Ridge, "ridge", None])
def test_something_that_is_no_estimator(model):
    with pytest.raises(TypeError, match="scikit-learn estimator"):
        lo.loo(model, X, y)


def test_a_level_seen_once_fails_as_it_would_in_a_refit():
    columns = make_column_transformer((OneHotEncoder(), ["colour", "size"]))
    with pytest.raises(ValueError, match=r"without row 4.*rare.*handle_unknown"):
        lo.loo(make_pipeline(columns, Ridge()), *mixed_table(20))


def test_other_functions_check_their_own_arguments():
    with pytest.raises(ValueError, match="Invalid parameter 'alfa'"):
        lo.tune(Ridge(), {"alfa": [1]}, X, y)
    with pytest.raises(ValueError, match="at least 1"):
        lo.stability(Ridge(), X, y, q=0.5)
    with pytest.raises(ValueError, match="confidence_level"):
        lo.loo(Ridge(), X, y).confidence_interval(95)
    with pytest.raises(ValueError, match="3 columns"):
        lo.prediction_intervals(Ridge(), X, y, X[:, :2])
    with pytest.raises(ValueError, match=r"X_new has a missing value .* row 1, column 0"):
        lo.prediction_intervals(Ridge(), X, y, spoilt(X, (1, 0), np.nan))
    with pytest.raises(ValueError, match="for regression"):
        lo.prediction_intervals(RidgeClassifier(), *classification(20, 3), X)
