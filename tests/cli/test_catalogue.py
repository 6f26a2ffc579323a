"""Each record of the catalogue is a whole model of the command."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from leaveout._cli import main
from leaveout._cli.catalogue import CATALOGUE, CLASSIFICATION, REGRESSION, ModelRecord
from leaveout._cli.models import Model
from leaveout._cli.recipe import make

MANUAL = Path(__file__).parents[2] / "docs" / "command.md"
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(30, 2)), columns=["a", "b"])
NUMBER = X["a"] + rng.normal(size=30)
TARGETS = {REGRESSION: NUMBER, CLASSIFICATION: np.where(NUMBER > 0, "up", "down")}
SUITED = [(name, task) for name in CATALOGUE for task in TARGETS if CATALOGUE[name].estimator(task)]


@pytest.fixture
def result(tmp_path, capsys):
    def result(name, task, *options):
        X.assign(y=TARGETS[task]).to_csv(tmp_path / "t.csv", index=False)
        arguments = [str(tmp_path / "t.csv"), "--target", "y", "--model", name, "--folds", "3"]
        assert main([*arguments, "--json", *options]) == 0
        return json.loads(capsys.readouterr().out)["results"][0]

    return result


def refit_risk(name, task, params):
    model, y = (
        make_pipeline(StandardScaler(), make(Model(name, task, params).estimator)),
        TARGETS[task],
    )
    predicted = cross_val_predict(model, X, y, cv=KFold(3, shuffle=True, random_state=0))
    return np.mean((predicted - y) ** 2 if task == REGRESSION else predicted != y)


@pytest.mark.parametrize(("name", "task"), SUITED)
def test_every_record_equals_refits_with_the_settings_that_it_tunes(result, name, task):
    few = ["--param", "trees=3"] * ("trees" in CATALOGUE[name].short_names)
    params = result(name, task, *few)["params"]
    fixed = result(name, task, *(f"--param={key}={value}" for key, value in params.items()))
    assert fixed["mean_loss"] == pytest.approx(refit_risk(name, task, params), rel=1e-3)
    assert f"| `{name}` |" in MANUAL.read_text(encoding="utf-8")


def test_a_new_record_is_enough(result, monkeypatch):
    record = ModelRecord(
        "svm.NuSVR", None, lambda _: {"C": [1e-6, 1.0]}, short_names={"tube": "nu"}
    )
    monkeypatch.setitem(CATALOGUE, "new", record)
    found = result("new", REGRESSION, "--param", "tube=0.2")
    candidates = [{"nu": 0.2, "C": C} for C in (1e-6, 1.0)]
    assert found["params"] == min(candidates, key=lambda each: refit_risk("new", REGRESSION, each))
    assert found["tuned"] == ["C"]


def test_naive_bayes_is_exact(result):
    assert result("bayes", CLASSIFICATION, "--loss", "log")["method"] == "exact"
