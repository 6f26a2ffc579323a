"""Support vector machines: hard cases against refits, and what is left to scikit-learn."""

import numpy as np
import pytest
from oracle import assert_close, classification, fit_without, regression, uneven_weights
from scipy import sparse
from sklearn.base import is_classifier
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline as pipe
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC, SVR, LinearSVC

import leaveout as lo
from leaveout._data.row_sets import RowSets
from leaveout._driver.study import Study

TIGHT = {"tol": 1e-7}
LIBLINEAR = {"max_iter": 1_000_000, "tol": 1e-10}
X, Y = classification(30, 3, classes=2)
X4, Y4 = classification(40, 3, classes=4)
XR, YR = regression(30, 3)
GAPPY = np.where(np.arange(X.size).reshape(X.shape) % 11 == 0, np.nan, X)
LONE = np.r_[2, Y[1:]]
TWICE = np.tile(np.arange(15), 2)
SOME_ZERO = uneven_weights(30) * (np.arange(30) % 7 > 0)
NOISE = np.random.default_rng(0).integers(4, size=40)

CASES = {
    "none free": (SVC(C=1e-3, gamma=0.3, **TIGHT), X, np.arange(30) % 2, None),
    "all in the tube": (SVR(epsilon=50, **TIGHT), XR, YR, None),
    "no tube": (SVR(epsilon=0, C=10, **TIGHT), XR, YR + 1e4, None),
    "more free rows than columns": (SVR(kernel="linear", **TIGHT), XR, YR, None),
    "repeated rows": (SVC(C=5, **TIGHT), X[TWICE], Y, None),
    "tied votes": (SVC(C=10, **TIGHT), X4, NOISE, None),
    "broken ties": (SVC(C=10, break_ties=True, **TIGHT), X4, NOISE, None),
    "a class of one row": (SVC(C=10, class_weight="balanced", **TIGHT), X, LONE, None),
    "class weights": (SVC(class_weight={0: 3, 2: 0.5}, gamma="auto", **TIGHT), X4, Y4, None),
    "weights of zero": (SVC(**TIGHT), X, Y, SOME_ZERO),
    "polynomial": (
        pipe(SimpleImputer(), MinMaxScaler(), SVC(kernel="poly", degree=2, coef0=1, **TIGHT)),
        GAPPY,
        Y,
        None,
    ),
    "clusters far apart": (
        pipe(SimpleImputer(), SVR(gamma=0.5, **TIGHT)),
        np.c_[GAPPY, 1e3 * (np.arange(30) % 2)],
        YR,
        None,
    ),
    "degree 4": (pipe(StandardScaler(), SVR(kernel="poly", degree=4, **TIGHT)), XR, YR, None),
    "sparse": (SVC(**TIGHT), sparse.csr_matrix(X * (X > 0)), Y, None),
    "hinge": (LinearSVC(loss="hinge", intercept_scaling=3, **LIBLINEAR), X, Y, None),
    "no intercept": (LinearSVC(fit_intercept=False, C=100, **LIBLINEAR), X, Y, SOME_ZERO),
    "one against a lost rest": (LinearSVC(class_weight="balanced", **LIBLINEAR), X, LONE, None),
    "wide and balanced": (
        pipe(StandardScaler(), LinearSVC(class_weight="balanced", **LIBLINEAR)),
        *classification(30, 40, classes=3),
        SOME_ZERO,
    ),
}


def engine_outputs(model, X, y, weight=None):
    """Straight from the engine, so that no refit can stand in."""
    study = Study.of(model, X, y, sample_weight=weight, method="exact")
    return study.engine(0)[0].without(RowSets.singles(np.arange(len(y))), 0).held_out()


@pytest.mark.parametrize("name", CASES)
def test_hard_cases_equal_refits(name):
    model, X, y, weight = CASES[name]
    for row, outputs in enumerate(engine_outputs(model, X, y, weight)):
        fit, own = fit_without(model, X, y, [row], weight), X[[row]]
        if is_classifier(model):
            assert outputs[-1] == fit.predict(own)[0]
            expected, outputs = fit.decision_function(own)[0], outputs[fit.classes_]
            outputs = outputs if len(outputs) > 2 else outputs[1]
        else:
            expected = fit.predict(own)
        # libsvm rounds its kernel to single precision.
        np.testing.assert_allclose(outputs, expected, rtol=0, atol=1e-4)


def test_the_two_voting_rules_differ_on_these_data():
    first, second = (engine_outputs(*CASES[name]) for name in ("tied votes", "broken ties"))
    assert (first[:, -1] != second[:, -1]).any()


def test_a_precomputed_kernel_is_the_named_one():
    given = engine_outputs(SVC(kernel="precomputed"), rbf_kernel(X4, gamma=0.2), Y4)
    assert_close(given, engine_outputs(SVC(gamma=0.2), X4, Y4))


@pytest.mark.parametrize("steps", [[], [StandardScaler()]], ids=["gamma", "scaler"])
def test_a_wild_row_does_not_spoil_its_own_fold(steps):
    wild, model = XR.copy(), pipe(*steps, SVR(**TIGHT))
    wild[0, 1] = 1e9
    expected = fit_without(model, wild, YR, [0, 1]).predict(wild[:2])
    assert_close(lo.loo(model, wild, YR, groups=np.arange(30) // 2).predictions[:2], expected, 1e-5)


def test_a_grid_nests_and_ranks_as_refits_do():
    model, grid = pipe(StandardScaler(), SVC(**TIGHT)), {"svc__C": [0.1, 1, 30]}
    fast, slow = (lo.tune(model, grid, X[:14], Y[:14], method=m) for m in ("exact", "refit"))
    assert len(Study.of(model, X, Y, grid=[{"svc__C": 1}, {"svc__C": 2}]).routes) == 1
    assert fast.risks.tolist() == slow.risks.tolist()
    assert fast.nested().risk == slow.nested().risk
    fast, slow = (lo.loo(model, X[:14], Y[:14], method=m) for m in ("exact", "refit"))
    assert fast.score("auc") == slow.score("auc")


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (SVC(probability=True), "probability=True"),
        (SVC(max_iter=5), "max_iter=5"),
        (SVC(kernel="sigmoid", gamma=1), "positive semidefinite"),
        (SVC(kernel="poly", coef0=-1), "positive semidefinite"),
        (SVC(C=1e-3, class_weight="balanced"), "rounding inside libsvm"),
        (LinearSVC(penalty="l1"), "penalty='l1'"),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore")
def test_what_cannot_be_vouched_for_says_why(model, reason):
    with pytest.raises(ValueError, match=reason):
        lo.loo(model, X, Y, method="exact")


def test_large_kernels_are_left_to_libsvm():
    X, y = classification(8_001, 2)
    assert "8,000 rows" in Study.of(SVC(), X, y).route(0).reason
    assert "quicker" in Study.of(SVC(), X[:2_000], y[:2_000], cv=KFold(3)).route(0).reason
    assert Study.of(LinearSVC(), X, y).route(0).reason is None


@pytest.mark.parametrize(
    ("model", "X", "y"),
    [
        (SVC(class_weight={"b": 3}, decision_function_shape="ovo"), X4, np.array([*"abcd"])[Y4]),
        (pipe(StandardScaler(), SVR()), XR, YR),
        (LinearSVC(**LIBLINEAR), X, Y),
    ],
    ids=["classes", "numbers", "primal"],
)
def test_a_solver_that_does_not_converge_hands_over_to_refits(model, X, y, monkeypatch):
    monkeypatch.setattr("leaveout._engines.svm.dual_engine.solve", lambda *_: (np.nan, 0))
    monkeypatch.setattr("leaveout._engines.svm.primal_engine._MOST_STEPS", 0)
    assert np.isnan(engine_outputs(model, X, y)).all()
    fast, slow = (lo.loo(model, X, y, method=method) for method in ("auto", "refit"))
    assert_close(fast.losses, slow.losses)
    full = Study.of(model, X, y).fitted(0).outputs(X)[:, -1]
    expected = fit_without(model, X, y, []).predict(X)
    assert_close(full, np.unique(y).searchsorted(expected) if is_classifier(model) else expected)


def test_a_selector_whose_every_state_is_in_doubt_hands_over_to_refits():
    # Two equal columns tie, unless the one row in which they differ is there.
    tied = np.c_[Y + X[:, 0] / 4, Y + X[:, 0] / 4, X[:, 1]]
    tied[0, 1] += 1
    model, sets = pipe(SelectKBest(k=1), SVC(**TIGHT)), RowSets.singles(np.arange(1))
    outputs = Study.of(model, tied, Y, method="exact").held_out(sets, 0)
    assert_close(outputs[:, 1], fit_without(model, tied, Y, [0]).decision_function(tied[:1]), 1e-5)


def test_many_more_free_rows_than_columns_need_no_refit():
    rng = np.random.default_rng(0)
    X = abs(rng.normal(size=(900, 100))) * (rng.random((900, 100)) < 0.03)
    y = X @ rng.normal(size=100) + 0.1 * rng.normal(size=900) > 0
    model = pipe(StandardScaler(with_mean=False), SVC(kernel="linear", **TIGHT))
    engine, _ = Study.of(model, X, y).engine(0)
    found = engine.without(RowSets.uniform(np.arange(900).reshape(30, 30)), 0).held_out()
    assert np.isfinite(found).all()
    expected = model.fit(X[30:], y[30:]).decision_function(X[:30])
    np.testing.assert_allclose(found[:30, 1], expected, atol=1e-3)
