import numpy as np
import pytest
from oracle import regression
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline

import leaveout as lo


def codes(result):
    return {note.code for note in result.notes}


@pytest.mark.parametrize("classes", [2, 5, None])
@pytest.mark.parametrize("run", [2, 6])
def test_runs_of_like_rows_are_noted(classes, run):
    rng, who = np.random.default_rng(0), np.arange(240) // run
    X = rng.normal(size=(120, 8))[who] + 0.2 * rng.normal(size=(240, 8))
    y = (rng.integers(classes, size=120) if classes else rng.normal(size=120))[who]
    model = KNeighborsClassifier(1) if classes else KNeighborsRegressor(1)
    assert "serial_correlation" in codes(lo.loo(model, X, y))
    assert "serial_correlation" not in codes(lo.loo(model, X, y, groups=who))


@pytest.mark.parametrize("load", [load_iris, load_breast_cancer, load_wine])
def test_a_table_sorted_by_class_has_no_runs(load):
    X, y = load(return_X_y=True)
    order = np.lexsort((np.random.default_rng(0).random(len(y)), y))
    assert "serial_correlation" not in codes(lo.loo(KNeighborsClassifier(), X[order], y[order]))


def test_a_table_sorted_by_a_category_among_its_columns_has_no_runs():
    rng, kind = np.random.default_rng(0), np.eye(3)[np.arange(300) // 50 % 3]
    X = np.column_stack([kind, kind @ rng.normal(0, 3, (3, 4)) + rng.normal(size=(300, 4))])
    assert codes(lo.loo(Ridge(), X, kind @ [0, 5, 2] + rng.normal(size=300))) == set()


def test_serial_errors_are_noted_when_every_group_is_one_row():
    X, y = regression(300, 4)
    result = lo.loo(Ridge(), X, y + 3 * np.sin(np.arange(300) / 9), groups=np.arange(300)[::-1])
    assert codes(result) == {"serial_correlation"}


@pytest.mark.parametrize("copy", [np.log, np.reciprocal, lambda y: np.round(y**3, 2), np.argsort])
@pytest.mark.parametrize("gaps", [0, 60])
def test_a_monotone_copy_of_the_target_is_noted(copy, gaps):
    rng = np.random.default_rng(0)
    y = rng.lognormal(1, 1, 300)
    X = np.column_stack([rng.normal(size=(300, 3)), copy(y)])
    X[:gaps, 3] = np.nan
    notes = lo.loo(make_pipeline(SimpleImputer(), Ridge()), X, y).notes
    found = [note.message[:9] for note in notes if note.code == "leaking_feature"]
    assert found == ([] if copy is np.argsort else ["Column 3 "])


def test_a_nested_result_is_diagnosed_by_its_own_losses():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3))
    y = X.sum(axis=1) + rng.normal(size=200)
    X[17, 0] = 900
    tuned = lo.tune(Ridge(), {"alpha": [0.1, 1e9]}, X, y)
    assert "concentrated_risk" not in codes(tuned)
    assert "concentrated_risk" in codes(tuned.nested())
