"""Each result's drawing shows the result's own numbers, and users' text stays text."""

import io
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.metrics import confusion_matrix
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import leaveout as lo

rng = np.random.default_rng(0)
X = rng.normal(size=(80, 3))
y = X @ [1.0, -2.0, 0.5] + rng.normal(size=80)
ODD = [r"$\notacommand{$", "<script>a()", "日本語", "x" * 200 + "a" + "x" * 200, "x" * 401]


@pytest.fixture(autouse=True)
def figures():
    plt.switch_backend("agg")
    plt.close("all")  # Other tests in this process may have left some open.
    yield
    plt.close("all")


def drawn(result, ax=None):
    """The result's axes, rendered without a warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.filterwarnings("ignore", "Glyph")  # Which scripts it can draw is up to the fonts.
        ax = result.plot(ax)
        ax.figure.savefig(io.BytesIO(), format="png", dpi=40)
    return ax


def texts(artists):
    return [artist.get_text() for artist in artists]


def test_dots_are_predictions_against_targets():
    result = lo.loo(Ridge(), X, y)
    np.testing.assert_allclose(
        drawn(result).collections[0].get_offsets(), np.c_[result.predictions, y]
    )


def test_given_axes_are_used_and_nothing_global_changes():
    settings, ax = dict(plt.rcParams), Figure().add_subplot()
    assert drawn(lo.loo(KNeighborsClassifier(), X, y > 0), ax) is ax
    assert ax.figure.axes == [ax]
    assert not plt.get_fignums()
    assert dict(plt.rcParams) == settings


def test_many_rows_are_all_counted_in_few_cells():
    many = np.random.default_rng(1).normal(size=(50_000, 2))
    counts = drawn(lo.loo(Ridge(), many[:, :1], many.sum(axis=1))).collections[0].get_array()
    assert counts.sum() == 50_000
    assert len(counts) < 3000


@pytest.mark.parametrize(("n_targets", "n_panels"), [(3, 3), (9, 1)])
def test_every_target_is_drawn(n_targets, n_panels):
    axes = drawn(lo.loo(Ridge(), X, np.outer(y, 10.0 ** np.arange(n_targets)))).figure.axes
    assert len(axes) == n_panels
    assert sum(len(ax.collections[0].get_offsets()) for ax in axes) == 80 * n_targets


def test_a_constant_target_has_a_range():
    low, high = drawn(lo.loo(Ridge(), X, np.full(80, 3.0))).get_xlim()
    assert low < 3 < high


def test_confusion_and_calibration():
    result = lo.loo(KNeighborsClassifier(5), X, y > 0)
    confusion, calibration = drawn(result).figure.axes
    expected = confusion_matrix(y > 0, result.predictions)
    assert texts(confusion.texts) == [str(count) for count in expected.ravel()]
    shares = pd.Series(y > 0).groupby(result.probabilities[:, 1].round(6)).mean()
    dots = calibration.collections[-1].get_offsets()
    np.testing.assert_allclose(dots, 100 * np.c_[shares.index, shares])
    assert len(drawn(lo.loo(RidgeClassifier(), X, y > 0)).figure.axes) == 1


def test_hundreds_of_classes_show_the_commonest():
    labels = np.r_[np.arange(900) % 300, np.repeat(np.arange(100, 112), 5)]
    ax = drawn(lo.loo(DummyClassifier(), np.zeros((len(labels), 1)), labels))
    assert texts(ax.get_yticklabels()) == [str(label) for label in range(100, 112)]
    assert "300 classes" in ax.get_title("left")
    assert sum(map(int, texts(ax.texts))) == 12 * 8


def test_labels_and_names_stay_short_distinct_text():
    result = lo.loo(KNeighborsClassifier(), X, np.array(ODD)[np.arange(80) % 5])
    comparison = lo.compare({name: lo.loo(Ridge(at), X, y) for at, name in enumerate(ODD)})
    for each in (result, comparison):
        labels = texts(drawn(each).get_yticklabels())
        assert {"<script>a()", "日本語"} < set(labels)
        assert len(set(labels)) == 5
        assert max(map(len, labels)) < 40
    two = lo.loo(KNeighborsClassifier(), X, np.where(y > 0, r"$\no{$", "!"))
    assert r"$\no{$" in drawn(two).figure.axes[1].get_xlabel()


@pytest.mark.parametrize(
    ("alphas", "scale"),
    [
        ([100, 0.01, 1], "log"),
        ([0, 1e-3, 1, 1e3], "symlog"),
        ([0, 1], "linear"),
        ([1, 2], "linear"),
    ],
)
def test_tuning_curve(alphas, scale):
    tuning = lo.tune(Ridge(), {"alpha": alphas}, X, y)
    ax = drawn(tuning)
    assert ax.get_xscale() == scale
    assert ax.get_xlim()[0] < min(alphas)
    np.testing.assert_allclose(
        ax.lines[0].get_xydata(), sorted(zip(alphas, tuning.risks, strict=True))
    )
    np.testing.assert_allclose(
        ax.lines[-1].get_xydata(), [[tuning.best_params["alpha"], tuning.best_risk]]
    )


def test_other_settings_get_a_curve_each():
    grid = {"n_neighbors": [1, 3, 9], "weights": ["uniform", "distance"]}
    tuning = lo.tune(KNeighborsRegressor(), grid, X, y)
    ax = drawn(tuning)
    assert texts(ax.get_legend().get_texts()) == ["weights = uniform", "weights = distance"]
    np.testing.assert_allclose(ax.lines[1].get_ydata(), tuning.risks[1::2])


@pytest.mark.parametrize(
    "grid",
    [
        {"fit_intercept": [True, False]},
        [{"alpha": [1, 9]}, {"fit_intercept": [False]}],
        {"alpha": [1]},
    ],
)
def test_settings_that_are_not_numbers_are_ranked(grid):
    tuning = lo.tune(Ridge(), grid, X, y)
    dots = drawn(tuning).collections[0].get_offsets()
    np.testing.assert_allclose(dots[:, 0], np.sort(tuning.risks))


def test_comparison_shows_each_interval():
    comparison = lo.compare({"stiff": lo.loo(Ridge(300), X, y), "free": lo.loo(Ridge(), X, y)})
    ax, frame = drawn(comparison), comparison.to_frame()
    assert texts(ax.get_yticklabels()) == ["free", "stiff"]
    ends = np.array(ax.collections[1].get_segments())[..., 0]
    np.testing.assert_allclose(ends, frame[["low", "high"]])


def test_stability_and_its_curve():
    stability = lo.stability(Ridge(), X, y, q=[1, 2])
    np.testing.assert_allclose(
        [bar.get_height() for bar in drawn(stability).patches], stability.values
    )
    curve = stability.curve()
    ax = drawn(curve)
    assert (ax.get_xscale(), ax.get_yscale()) == ("log", "log")
    proved, measured = ax.lines[:2]
    np.testing.assert_allclose(measured.get_xydata(), np.c_[curve.sizes, curve.values[:, 0]])
    np.testing.assert_allclose(
        proved.get_ydata() * curve.sizes, curve.values[0, 0] * curve.sizes[0]
    )


def test_a_model_that_never_changes_has_a_flat_curve():
    stability = lo.stability(DummyClassifier(), X, np.arange(80) < 8, q=[1, np.inf])
    assert texts(drawn(stability).get_xticklabels()) == ["1", "∞"]
    ax = drawn(stability.curve([60, 80]))
    assert ax.get_yscale() == "linear"
    assert not ax.lines[0].get_ydata().any()


def test_the_notebook_display_escapes_text():
    name = "<script>alert(1)</script>"
    frame = pd.DataFrame(X, [f"{name}{row}" for row in range(80)])

    def loss(observed, predicted):
        return abs(observed - predicted)

    loss.__name__ = name
    for result in (
        lo.compare({name: lo.loo(Ridge(), X, y), "other": lo.loo(Ridge(9), X, y)}),
        lo.loo(Ridge(), X, y, loss=loss),
        lo.tune(Ridge(), {"alpha": [1, 2]}, X, y, loss=loss),
        lo.stability(Ridge(), frame, y),
    ):
        assert "<script" not in result._repr_html_()
        assert "&lt;script&gt;" in result._repr_html_()
