"""What the default command gives up for time. Nothing here is timed."""

import json
import time

import numpy as np
import pandas as pd
import pytest

from leaveout._cli import budget, main
from leaveout._cli.arguments import Arguments
from leaveout._cli.effort import formula_seconds
from leaveout._cli.job import Job
from leaveout._cli.recipe import make


@pytest.fixture
def planned(tmp_path, monkeypatch):
    def planned(n_rows, n_classes=0, n_columns=30, extra=None, **arguments):
        rng = np.random.default_rng(0)
        frame = pd.DataFrame(rng.normal(size=(n_rows, n_columns))).add_prefix("x")
        frame["y"] = [f"c{i % n_classes}" for i in range(n_rows)] if n_classes else frame["x0"] + 1
        frame.assign(**extra or {}).to_parquet(tmp_path / "t.parquet")
        job = Job(Arguments(str(tmp_path / "t.parquet"), target="y", **arguments), None)
        with monkeypatch.context() as patch:
            patch.setattr(time, "perf_counter", None)
            budget.fit_to_budget(job)
        return job

    return planned


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((5_000, 0), {}),
        ((5_000, 20), {}),
        ((450, 9, 700), {}),
        ((5_000, 2), {"extra": {"patient": np.arange(5_000) // 5}}),
        ((2_000, 2), {"extra": {"day": np.arange(2_000)}, "time": "day"}),
        ((2_000, 0), {"coordinates": ("x1", "x2"), "buffer": 0.1}),
    ],
)
def test_the_defaults_fit_the_allowance_and_say_how(planned, shape, options):
    job = planned(*shape, **options)
    models = [model for name, model in job.models.items() if name != "baseline"]
    seconds = sum(formula_seconds(model, job) for model in models)
    assert 0 < seconds <= budget.allowance(shape[0])
    assert {"ridge", "logistic"} & set(job.asked)
    assert job.savings
    for name in ("logistic" if shape[1] else "ridge", "knn", "forest"):
        whole = job.models.get(name) == job.model(name, job.holdout.n_training)
        assert whole != any(saving.startswith(name) for saving in job.savings)


def test_small_tables_and_what_is_named_run_in_full(planned):
    assert not planned(300, 2).savings
    assert not planned(5_000, 20, model=("logistic", "forest")).savings
    job = planned(5_000, param=("trees=200",))
    assert job.models["forest"].given == {"n_estimators": 200}


def test_a_guarantee_is_never_about_a_thinned_model(planned):
    job = planned(5_000, y_range=(-9, 9))
    assert job.savings == ["forest was left out"]


def test_periods_keep_the_gap(planned):
    days = np.sort(np.random.default_rng(0).uniform(0, 1_000, 2_000))
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D").round("s")
    job = planned(2_000, 2, extra={"day": dates}, time="day", gap=50)
    splits = list(make(job.options["cv"]).split())
    assert len(splits) < 25
    assert all(days[test].min() - days[train].max() > 50 for train, test in splits)


def test_the_summary_and_the_json_say_what_was_saved(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(budget, "_SECONDS", 0.05)
    rng = np.random.default_rng(0)
    pd.DataFrame(rng.normal(size=(200, 3)), columns=[*"aby"]).to_csv(tmp_path / "t.csv")
    assert main([str(tmp_path / "t.csv"), "--target", "y"]) == 0
    text = capsys.readouterr().out
    assert "To save time, forest was left out." in text
    assert "Not measured: it would take too long" in text
    assert main([str(tmp_path / "t.csv"), "--target", "y", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["savings"], found["importance"]) == (["forest was left out"], None)
