"""`learning_curve` against `loo` on subsets, and against curves that are known."""

import pickle

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor

import leaveout as lo
from leaveout._api import learning_curve as module
from leaveout._data.dataset import Dataset

N = 120
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 4))
Y = X[:, 0] + RNG.normal(size=N)
TIMES, GROUPS, WEIGHT = RNG.permutation(N), RNG.permutation(N) // 4, RNG.random(N)
OPTIONS = {
    "rows": lambda rows: {"sample_weight": WEIGHT[rows]},
    "groups": lambda rows: {"groups": GROUPS[rows]},
    "time": lambda rows: {"cv": lo.Forward(TIMES[rows], gap=3, start=40)},
    "space": lambda rows: {"cv": lo.Buffered(X[rows, :2], 0.3)},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_each_line_is_loo_on_subsets_and_the_last_on_all_rows(name, monkeypatch):
    options, halves = OPTIONS[name], [np.flatnonzero(side == GROUPS % 2) for side in (0, 1)]
    monkeypatch.setattr(module, "_subsets", lambda *_: halves)
    frame = lo.learning_curve(Ridge(), X, Y, sizes=[60], **options(slice(None))).to_frame()
    results = [lo.loo(Ridge(), X[own], Y[own], **options(own)) for own in [*halves, slice(None)]]
    lines = np.array([[result.risk, *result.confidence_interval()] for result in results])
    assert list(frame) == ["rows", "risk", "low", "high"]
    np.testing.assert_allclose(frame, [[60, *lines[:2].mean(axis=0)], [N, *lines[2]]])


@pytest.mark.parametrize("share", [1 / 8, 1 / 3, 3 / 4])
def test_subsets_use_all_rows_alike_and_keep_groups_and_class_shares(share):
    data = Dataset.of(X, GROUPS < 6, classifier=True, groups=GROUPS)
    subsets = list(module._subsets(data, share, 1))
    assert np.ptp(np.bincount(np.concatenate(subsets), minlength=N)) == 0
    for rows in subsets:
        assert set(np.bincount(GROUPS[rows])) <= {0, 4}
        assert abs((GROUPS[rows] < 6).sum() / 4 - 6 * share) < 1


@pytest.mark.parametrize("cv", [None, lo.Forward(np.arange(N) % 40, start=20)])
def test_a_few_groups_are_thinned(cv):
    curve = lo.learning_curve(Ridge(), X, Y, groups=np.arange(N) // 40, cv=cv)
    assert list(curve.rows[-4:]) == [40, 60, 90, 120]


def test_a_classifier_ends_on_its_corrected_risk():
    y, model = np.arange(N) % 2, LogisticRegression(C=1e-4)
    curve, result = lo.learning_curve(model, X, y, sizes=[30]), lo.loo(model, X, y)
    assert curve.risks[-1] == result.corrected_risk != result.risk
    assert curve.risks[0] == pytest.approx(0.5, abs=0.1)


def test_a_given_kernel_loses_its_columns_with_its_rows():
    given = lo.learning_curve(KernelRidge(kernel="precomputed"), X @ X.T, Y, sizes=[40], cv=3)
    np.testing.assert_allclose(
        given.risks, lo.learning_curve(KernelRidge(), X, Y, sizes=[40], cv=3).risks
    )


def test_the_extrapolation_follows_the_known_curve_of_least_squares():
    rng, ratios = np.random.default_rng(1), []
    for _ in range(5):
        curve = lo.learning_curve(
            LinearRegression(), rng.normal(size=(300, 30)), rng.normal(size=300)
        )
        ratios.append(curve.extrapolated_risk / curve.risks[-1])
    assert np.mean(ratios) == pytest.approx((1 + 31 / 567) / (1 + 31 / 267), abs=0.025)
    assert "Twice the rows (600) might lower the risk" in curve.outlook
    assert "extrapolation" in curve.outlook


def test_sizes_that_cannot_be_fitted_are_skipped_or_refused():
    model = KNeighborsRegressor(45)
    curve = lo.learning_curve(model, X, Y)
    assert list(curve.rows) == [60, 90, 120]
    assert "cannot be assessed on 40 rows" in curve.notes[-1].message
    with pytest.raises(ValueError, match="cannot be assessed on 20 rows"):
        lo.learning_curve(model, X, Y, sizes=[20])
    with pytest.raises(ValueError, match="sizes must be numbers of rows from 2 to 120"):
        lo.learning_curve(model, X, Y, sizes=[0.5])
    assert "too few sizes" in lo.learning_curve(Ridge(), X[:8], Y[:8]).outlook


def test_the_curve_prints_plots_and_pickles():
    from matplotlib.figure import Figure

    curve = lo.learning_curve(Ridge(), X, Y)
    assert repr(pickle.loads(pickle.dumps(curve))) == repr(curve)
    measured, beyond = curve.plot(Figure().subplots()).lines
    np.testing.assert_array_equal(measured.get_xydata().T, [curve.rows, curve.risks])
    assert tuple(beyond.get_xydata()[-1]) == (2 * N, curve.extrapolated_risk)
