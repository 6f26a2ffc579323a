"""What the parameters of the logistic, Poisson and lasso estimators are taken to mean."""

import numpy as np
import pytest
from approximations import Case, read
from scipy.sparse import eye_array
from sklearn.linear_model import ElasticNet, Lasso, LogisticRegression, PoissonRegressor

from leaveout._dispatch.models.glm import READERS
from leaveout._dispatch.reader import Unsupported


@pytest.mark.parametrize("reader", READERS, ids=lambda reader: reader.estimator.__name__)
def test_every_parameter_is_classed_once(reader):
    classed = [*reader.used, *reader.harmless, *reader.restricted]
    assert len(classed) == len(set(classed))
    assert set(reader.estimator().get_params()) <= set(classed)
    assert read(reader.estimator()).method == "approximate"


@pytest.mark.parametrize(
    ("params", "strength"),
    [
        ({"C": 4}, 0.25),
        ({"C": np.inf}, 0),
        ({"C": np.inf, "l1_ratio": 1}, 0),
        ({"C": 4, "l1_ratio": None}, 0.25),
        ({"C": 4, "penalty": None}, 0),
        ({"C": 4, "penalty": "l2", "l1_ratio": 0.5}, 0.25),
    ],
)
def test_the_penalty(params, strength):
    assert read(LogisticRegression(**params)).value == strength


def test_candidates_that_differ_in_strength_or_stopping_share_a_spec():
    assert read(LogisticRegression()).spec == read(LogisticRegression(C=3, max_iter=2)).spec
    assert read(LogisticRegression()).spec != read(LogisticRegression(solver="liblinear")).spec
    assert read(Lasso(2)).spec == read(ElasticNet(l1_ratio=1, tol=1)).spec


@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(l1_ratio=1, solver="lbfgs"),
        LogisticRegression(l1_ratio=0.5, solver="liblinear"),
        LogisticRegression(penalty="l1", solver="liblinear", dual=True),
        LogisticRegression(C=np.inf, solver="liblinear"),
        LogisticRegression(C=0),
        LogisticRegression(C="large"),
        LogisticRegression(dual=True),
        LogisticRegression(solver="new"),
        LogisticRegression(class_weight="auto"),
        LogisticRegression(class_weight={0: -1}),
        LogisticRegression(fit_intercept="no"),
        PoissonRegressor(alpha=-1),
        Lasso(alpha=0),
        Lasso(precompute=np.eye(2)),
        ElasticNet(l1_ratio=2),
    ],
    ids=repr,
)
def test_anything_else_is_left_to_refits(model):
    with pytest.raises(Unsupported):
        read(model)


@pytest.mark.parametrize(
    ("model", "shape", "n_classes", "reason"),
    [
        (LogisticRegression(solver="liblinear"), (9, 2), 3, "only two classes"),
        (LogisticRegression(), (2000, 300), 100, "Hessian would have 29,700 rows"),
        (LogisticRegression(), (100_000, 5000), 2, "500,000,000 dense entries"),
        (Lasso(), (100_000, 5000), 2, "500,000,000 dense entries"),
    ],
)
def test_problems_past_a_limit_are_left_to_refits(model, shape, n_classes, reason):
    with pytest.raises(Unsupported, match=reason):
        Case(model, eye_array(*shape, format="csr"), np.arange(shape[0]) % n_classes)
