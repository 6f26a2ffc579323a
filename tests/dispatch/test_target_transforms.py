"""A transformed target keeps its model's engine only if no fold can change the transform."""

import numpy as np
import pytest
from oracle import assert_close, refit_predictions, regression
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import Lasso, PoissonRegressor, Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline as pipe
from sklearn.preprocessing import StandardScaler

import leaveout as lo
from leaveout._driver.study import Study

X, Y = regression(12, 2)
Y = np.exp(Y / 2)


def wrapped(model, func=np.log, inverse=np.exp, **options):
    return TransformedTargetRegressor(
        model, func=func, inverse_func=inverse, check_inverse=False, **options
    )


@pytest.mark.parametrize(
    "model",
    [
        wrapped(Ridge(), lambda y: y - y.mean(), np.positive),
        wrapped(Ridge(), lambda y: np.minimum(y, np.quantile(y, 0.95)), np.positive),
        wrapped(Ridge(), np.log, lambda y: np.exp(y + y.var() / 2)),
        wrapped(Ridge(), None, None, transformer=StandardScaler()),
        wrapped(Ridge(positive=True)),
    ],
    ids=["centred", "capped", "smeared", "scaler", "slow model"],
)
def test_what_depends_on_other_rows_is_refitted(model):
    result = lo.loo(model, X, Y)
    assert result.method == "refit"
    assert_close(result.predictions, refit_predictions(model, X, Y))


@pytest.mark.parametrize(
    ("model", "grid", "engines"),
    [
        (
            pipe(StandardScaler(), wrapped(Ridge())),
            {
                "transformedtargetregressor__regressor__alpha": [0.1, 20],
                "transformedtargetregressor__func": [np.log, np.log1p],
            },
            2,
        ),
        (
            wrapped(pipe(StandardScaler(), Ridge())),
            [{"regressor__ridge__alpha": [9]}, {"regressor": [Ridge(3)]}, {}],
            2,
        ),
        (wrapped(KNeighborsRegressor()), {"regressor__n_neighbors": [1, 3, 4]}, 1),
    ],
    ids=["outer steps", "swapped", "neighbours"],
)
def test_grids_share_the_inner_engine(model, grid, engines):
    fast, slow = (
        lo.tune(model, grid, X[:7], Y[:7], method=method, n_jobs=1) for method in ("exact", "refit")
    )
    assert len(Study.of(model, X, Y, grid=fast.params).routes) == engines
    assert_close(fast.risks, slow.risks)
    assert_close(fast.nested().predictions, slow.nested().predictions)
    assert_close(fast.best_estimator.predict(X), slow.best_estimator.predict(X))


@pytest.mark.parametrize(
    "model",
    [
        wrapped(pipe(StandardScaler(), Lasso(0.01, tol=1e-12))),
        wrapped(PoissonRegressor(alpha=0.1, tol=1e-10), np.reciprocal, np.reciprocal),
    ],
    ids=["rising", "falling"],
)
def test_an_approximate_risk_keeps_its_tolerance_on_the_targets_scale(model):
    X, y = regression(60, 3)
    y = np.exp(y / 2)
    expected = np.mean((refit_predictions(model, X, y) - y) ** 2)
    assert lo.loo(model, X, y, method="approximate").risk == pytest.approx(expected, rel=1e-3)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_values_outside_the_functions_domains_are_errors():
    with pytest.raises(ValueError, match="NaN"):
        lo.loo(wrapped(Ridge()), X, Y - Y.mean())
    line = np.arange(12.0)[:, None]
    with pytest.raises(ValueError, match="without row 0 failed: the model predicts NaN"):
        lo.loo(wrapped(Ridge(), np.square, np.sqrt), line - 9 * (line == 0), np.sqrt(line[:, 0]))
