"""`permutation_test` against refits on the permuted targets."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import leaveout as lo
from leaveout._api import permutation as module
from leaveout._data.dataset import Dataset
from leaveout._driver.shuffles import Shuffler

N = 24
RNG = np.random.default_rng(0)
X = RNG.normal(size=(N, 5)) * [1, 3, 0.3, 1, 1]
Y = X[:, 0] + RNG.normal(size=N)
CLASSES = np.argsort(np.argsort(Y)) < 9
GROUPS = np.arange(N) // 3


def shuffler(y, X=X, **options):
    return Shuffler(Dataset.of(X, y, classifier=y.dtype == bool, **options))


def donors(y, count, **options):
    return np.concatenate(list(shuffler(y, **options).draw(count, 7, "permutations")))


def refit_risk(model, y, **options):
    return lo.loo(model, X, y, method="refit", n_jobs=1, **options).risk


@pytest.mark.parametrize(
    ("model", "count", "options"),
    [
        (Ridge(), 30, {}),
        (Ridge(), 3, {"loss": "absolute"}),
        (make_pipeline(StandardScaler(), Ridge(5)), 30, {}),
        (KernelRidge(kernel="rbf"), 30, {"groups": GROUPS}),
        (make_pipeline(StandardScaler(), Ridge()), 3, {"cv": lo.Forward()}),
        (Ridge(), 3, {"cv": lo.Buffered(X[:, :2], 0.5)}),
        (LogisticRegression(tol=1e-10), 30, {}),
        (make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10)), 3, {"loss": "log"}),
    ],
)
def test_many_permutations_at_once_equal_refits(model, count, options, monkeypatch):
    y = CLASSES if hasattr(model, "predict_proba") else Y
    monkeypatch.setattr(module, "_shuffled", None)
    monkeypatch.setattr(module, "_shares_matter", lambda *_: False)
    null = lo.permutation_test(model, X, y, n_resamples=count, **options).null_distribution
    dealt = donors(y, count, cv=options.get("cv"), groups=options.get("groups"))
    expected = [refit_risk(model, y[own], **options) for own in dealt[[0, -1]]]
    assert len(null) == count
    np.testing.assert_allclose(null[[0, -1]], expected, rtol=1e-6)


def test_the_quick_error_rates_are_exact(monkeypatch):
    monkeypatch.setattr(module, "_shares_matter", lambda *_: False)
    model = make_pipeline(StandardScaler(), LogisticRegression(C=30))
    null = lo.permutation_test(model, X, CLASSES, n_resamples=40).null_distribution
    exact = [lo.loo(model, X, CLASSES[own], method="exact").risk for own in donors(CLASSES, 40)]
    np.testing.assert_allclose(null, exact)


@pytest.mark.parametrize("selects", [False, True])
def test_selection_and_tuning_are_redone(selects):
    model = make_pipeline(SelectKBest(f_regression, k=2) if selects else "passthrough", Ridge())
    alphas = [0.1, 30]
    result = lo.permutation_test(
        model, X, Y, n_resamples=3, param_grid={"ridge__alpha": alphas}, cv=4
    )
    models = [clone(model).set_params(ridge__alpha=alpha) for alpha in alphas]
    expected = [min(refit_risk(m, y, cv=4) for m in models) for y in [Y, *Y[donors(Y, 3)]]]
    np.testing.assert_allclose([result.risk, *result.null_distribution], expected)


def test_weights_go_with_their_targets():
    weight = 1 + 4.0 * (Y > 0)
    null = lo.permutation_test(Ridge(), X, Y, n_resamples=2, sample_weight=weight).null_distribution
    dealt = donors(Y, 2, sample_weight=weight)
    expected = [refit_risk(Ridge(), Y[own], sample_weight=weight[own]) for own in dealt]
    np.testing.assert_allclose(null, expected)
    idle = np.arange(N) < 5
    assert (idle[donors(Y, 9, sample_weight=1.0 * ~idle)] == idle).all()


def test_groups_swap_whole_or_keep_their_targets():
    within = donors(Y, 20, groups=GROUPS)
    assert (GROUPS[within] == GROUPS).all()
    assert (np.sort(within) == np.arange(N)).all()
    assert len(np.unique(within, axis=0)) == 20
    lone = donors(Y, 20, groups=np.r_[0, np.arange(N - 1)])
    assert (lone[:, :2] < 2).all()
    assert len(np.unique(lone, axis=0)) == 20
    groups = np.r_[0, 0, GROUPS[:-2]]
    swapped = groups[donors(Y[groups], 20, groups=groups)]
    firsts = swapped[:, np.unique(groups, return_index=True)[1]]
    assert (swapped == firsts[:, groups]).all()
    assert (np.sort(firsts) == np.arange(8)).all()
    assert len(np.unique(firsts, axis=0)) == 20


def test_in_time_each_series_is_shifted_round_a_circle():
    order = RNG.permutation(N)
    times, series = np.divmod(order, 2)
    options = {"cv": lo.Forward(times), "groups": series}
    dealt = donors(Y, 99, **options)
    assert (series[dealt] == series).all()
    shifts = (times[dealt] - times) % 12
    assert (shifts == shifts[:, :1]).all()
    assert sorted(shifts[:, 0]) == list(range(1, 12))
    result = lo.permutation_test(Ridge(), X, Y, **options)
    assert "Only 11 permutations" in result.notes[-1].message
    assert result.scheme == "the targets shifted in time within groups"


@pytest.mark.parametrize("cv", [3, RepeatedStratifiedKFold(n_splits=3, n_repeats=2)])
def test_stratified_folds_stay_stratified(cv):
    dealer = shuffler(CLASSES, cv=cv)
    for own in next(dealer.draw(5, 5, "any")):
        data = dealer.dealt(own)
        y = data.labels.y[data.splits.row_of(np.arange(data.splits.n_entries))]
        assert (np.bincount(data.splits.codes, y) == 3).all()


def test_class_shares_do_not_hide_a_signal():
    y, model = np.arange(N) % 2 == 0, LogisticRegression(C=1e-6)
    shifted = X + 8 * y[:, None]
    assert lo.loo(model, shifted, y).risk == 1
    result = lo.permutation_test(model, shifted, y, n_resamples=39)
    assert result.pvalue == 0.025
    assert result.null_distribution.mean() == pytest.approx(0.5, abs=0.1)


def test_noise_is_significant_in_one_trial_of_twenty():
    rng = np.random.default_rng(1)
    noise = [lo.permutation_test(Ridge(), X, y, n_resamples=39) for y in rng.normal(size=(400, N))]
    assert 0.02 < np.mean([result.pvalue <= 0.05 for result in noise]) < 0.08
    assert lo.permutation_test(Ridge(), X, Y + X[:, 0]).pvalue == 0.001


def test_the_test_prints_plots_and_pickles():
    from matplotlib.figure import Figure

    result = lo.permutation_test(Ridge(), X, Y, n_resamples=50)
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    assert "50, with the targets shuffled" in repr(result)
    bars = result.plot(Figure().subplots()).patches
    assert sum(bar.get_height() for bar in bars) == len(result.to_frame()) == 50
    with pytest.raises(ValueError, match="n_resamples must be a whole number"):
        lo.permutation_test(Ridge(), X, Y, n_resamples=0)
