"""The command's answers, against literal refits of the pipelines that it documents."""

import contextlib
import importlib.metadata
import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    cross_val_predict,
)
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from leaveout._cli import effort, main, run
from leaveout._data.stream import StreamBlocks
from leaveout._tables import limits, parquet

N = 24


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"a": rng.normal(size=N), "b": rng.normal(50, 9, N), "g": rng.choice(list("pqr"), N)}
    )
    frame["y"] = 2 * frame["a"] + (frame["g"] == "p") + rng.normal(0, 0.5, N)
    frame["kind"] = np.where(frame["y"] + rng.normal(size=N) > 0, "up", "down")
    frame["site"] = np.arange(N) % 6 * 10
    frame.loc[[2, 9], "b"] = np.nan
    return frame


@pytest.fixture
def file(frame, tmp_path):
    frame.to_csv(tmp_path / "data.csv", index=False)
    return tmp_path / "data.csv"


FEATURES = ["--features", "a", "--features", "b", "--features", "g"]


def output(*arguments):
    with contextlib.redirect_stdout(io.StringIO()) as out:
        assert main(list(map(str, arguments))) == 0
    return out.getvalue()


def answer(file, options, target="y"):
    return json.loads(output(file, "--target", target, *FEATURES, "--json", *options.split()))


def refits(model, frame, target="y", **options):
    prepare = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), ["a", "b"]),
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["g"]),
    )
    options.setdefault("cv", LeaveOneOut())
    return cross_val_predict(make_pipeline(prepare, model), frame, frame[target], **options)


@pytest.mark.parametrize(
    ("options", "model", "tolerance"),
    [
        ("--model ridge --param alpha=2", Ridge(alpha=2), 1e-9),
        ("--model OLS", LinearRegression(), 1e-9),
        ("--model knn --param k=3", KNeighborsRegressor(3), 1e-9),
        ("--model lasso --param lasso.alpha=0.1", Lasso(alpha=0.1, tol=1e-12), 1e-3),
        (
            "--model kernel --param alpha=0.1 --param gamma=0.2",
            KernelRidge(alpha=0.1, kernel="rbf", gamma=0.2),
            1e-9,
        ),
    ],
)
def test_regression_models_equal_refits(file, frame, options, model, tolerance):
    found = answer(file, options)
    (result,) = found["results"]
    expected = np.mean((refits(model, frame) - frame["y"]) ** 2)
    assert result["risk"] == pytest.approx(expected, rel=tolerance)
    assert result["low"] < result["risk"] < result["high"]
    assert {"model", "params", "loss", "risk", "low", "high", "method", "notes"} <= set(result)
    assert found["n_rows"] == N


def test_classifiers_equal_refits(file, frame):
    (ridge,) = answer(file, "--model ridge --param alpha=3", "kind")["results"]
    assert ridge["risk"] == pytest.approx(
        np.mean(refits(RidgeClassifier(alpha=3), frame, "kind") != frame["kind"])
    )
    (logistic,) = answer(file, "--model logistic --param c=2 --loss log", "kind")["results"]
    up = refits(LogisticRegression(C=2, tol=1e-10), frame, "kind", method="predict_proba")[:, 1]
    expected = -np.log(np.where(frame["kind"] == "up", up, 1 - up)).mean()
    assert logistic["risk"] == pytest.approx(expected, rel=1e-3)


def test_groups_and_folds_equal_refits(file, frame):
    for option, split in [
        ("--groups site", {"cv": LeaveOneGroupOut(), "groups": frame["site"]}),
        ("--folds 4", {"cv": KFold(4, shuffle=True, random_state=0)}),
    ]:
        (result,) = answer(file, f"--model ridge --param alpha=1 {option}")["results"]
        expected = np.mean((refits(Ridge(), frame, **split) - frame["y"]) ** 2)
        assert result["risk"] == pytest.approx(expected, rel=1e-9)


def test_a_tuned_figure_includes_the_cost_of_tuning(frame, tmp_path):
    X, y, alphas = frame[["a"]][:10], np.random.default_rng(3).normal(size=10), [0.01, 1000]
    y = y + 1.5 * X["a"].to_numpy()  # so weak a signal that one row can change the choice
    X.assign(y=y).to_csv(tmp_path / "noise.csv", index=False)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), Ridge()),
        {"ridge__alpha": alphas},
        cv=LeaveOneOut(),
        scoring="neg_mean_squared_error",
    )
    nested = np.mean((cross_val_predict(search, X.to_numpy(), y, cv=LeaveOneOut()) - y) ** 2)
    assert nested > -search.fit(X, y).best_score_ * 1.01
    options = "--target y --model ridge --param alpha=0.01,1000 --json"
    (result,) = json.loads(output(tmp_path / "noise.csv", *options.split()))["results"]
    assert result["risk"] == pytest.approx(nested, rel=1e-9)
    assert result["params"] == {"alpha": search.best_params_["ridge__alpha"]}


@pytest.mark.parametrize(("target", "models"), [("y", "ridge knn"), ("kind", "logistic knn")])
def test_default_models(file, target, models):
    results = answer(file, "", target)["results"]
    assert [result["model"] for result in results] == ["baseline", *models.split(), "forest"]
    assert all(result["tuned"] for result in results[1:-1])
    assert all(result["method"] != "refit" for result in results)


def test_the_summary_reads_as_an_answer(file, frame):
    text = output(file, "--target", "Y", "--drop", "kind", "--model", "ols", "--model", "knn")
    baseline = np.std(frame["y"]) * N / (N - 1)
    assert text.startswith('ols predicts "y" best: its root mean squared error on new rows is')
    for part in [
        f"The baseline, always predicting the mean, has {baseline:.3f}",
        "The runner-up, knn",
        "b (2 missing)",
        "g (3 levels)",
        "kind (left out by --drop)",
        "y (a number)",
        "24 used. No rows were dropped.",
    ]:
        assert part in text


def test_a_repeated_identifier_is_held_out_and_the_headline_says_so(frame, tmp_path):
    frame.rename(columns={"site": "Patient"}).to_csv(tmp_path / "t.csv")
    found = answer(tmp_path / "t.csv", "--model ridge --param alpha=1")
    predicted = refits(Ridge(), frame, cv=LeaveOneGroupOut(), groups=frame["site"])
    assert found["results"][0]["risk"] == pytest.approx(np.mean((predicted - frame["y"]) ** 2))
    assert 'pass --category "Patient"' in found["summary"][1]
    known = answer(tmp_path / "t.csv", "--model ridge --param alpha=1 --category Patient")
    assert "on new rows" in known["summary"][0]


def test_tied_classes_do_not_flatter_a_model(tmp_path):
    rng = np.random.default_rng(0)
    pd.DataFrame({"x": rng.normal(size=40), "y": ["a", "b"] * 20}).to_csv(tmp_path / "t.csv")
    options = [tmp_path / "t.csv", "--target", "y", "--model", "knn,baseline", "--param", "k=1"]
    text, found = output(*options), json.loads(output(*options, "--json"))
    baseline = found["baseline"]
    assert (baseline["risk"], baseline["mean_loss"]) == (0.5, 1)
    assert baseline["low"] < 0.5 < baseline["high"]
    assert found["best"] == min(found["results"], key=lambda result: result["risk"])["model"]
    assert "is corrected for this" in text
    assert "100.0%" not in text
    assert "cuts the error" not in text


@pytest.mark.parametrize(
    ("target", "options", "method"),
    [
        ("y", "--features a --model ridge --y-range -9 9", "transfer"),
        (
            "y",
            "--features a --features b --model ridge --param alpha=1,9 --y-range -9 9",
            "transfer",
        ),
        ("kind", "--features a --model knn --param k=1,3 --certify", "averaged"),
    ],
)
def test_guarantees(file, target, options, method):
    found = json.loads(output(file, "--target", target, "--json", *options.split()))
    assert found["guarantee"]["method"] == method
    assert found["guarantee"]["high"] > found["results"][0]["risk"]
    assert found["summary"][-1].startswith("Guarantee: with probability at least 95%")


def test_a_guarantee_prints_its_range_and_a_seed_that_repeats_it(tmp_path):
    pd.DataFrame({"x": np.sin(range(300)), "y": np.arange(300) % 2}).to_csv(tmp_path / "t.csv")
    options = [
        tmp_path / "t.csv",
        *["--target", "y", "--model", "ridge", "--y-range", "0", "2.5", "--json"],
    ]
    first, second = (json.loads(output(*options)) for _ in range(2))
    seed = first["guarantee"]["seed"]
    assert (first["task"], first["guarantee"]["y_range"]) == ("regression", [0, 2.5])
    assert "between 0 and 2.5" in first["summary"][-1] and f"--seed {seed}" in first["summary"][-1]
    assert seed != second["guarantee"]["seed"]
    assert json.loads(output(*options, "--seed", str(seed))) == first


@pytest.mark.parametrize("choice", ["--features a --features b", "--drop kind --drop site"])
def test_a_guarantee_pays_for_chosen_columns(frame, tmp_path, monkeypatch, choice):
    frame[["a", "b", "kind", "site", "y"]].to_csv(tmp_path / "t.csv", index=False)
    options = f"--target y --model ridge --y-range -9 9 {choice}"
    assert "chosen_from=4" in analysis_of(monkeypatch, tmp_path / "t.csv", *options.split()).code


def analysis_of(monkeypatch, *arguments):
    kept, analyse = [], run.analyse
    monkeypatch.setattr(run, "analyse", lambda given: kept.append(analyse(given)) or kept[0])
    output(*arguments)
    return kept[0]


def test_the_code_gives_the_figures_of_a_messy_file(frame, tmp_path, monkeypatch):
    path = tmp_path / 'it\'s "messy".csv'
    text = frame.rename(columns={"y": "größe\"'"}).to_csv(sep=";", decimal=",", na_rep="-99")
    path.write_bytes(f"A title\n{text}".encode("utf-16"))
    options = "--drop kind --groups site --folds 3 --missing -99 --model ridge --model knn"
    analysis = analysis_of(monkeypatch, path, "--target", "Größe\"'", *options.split())
    names = {}
    exec(analysis.code, names)
    assert {name: result.risk for name, result in names["results"].items()} == {
        one.name: one.result.risk for one in analysis.ranked
    }


def test_the_chance_of_a_miss_is_split_among_the_models(file, monkeypatch):
    options = "--target y --features a --model ols --model ridge --model knn --y-range -9 9"
    assert "confidence_level=0.975" in analysis_of(monkeypatch, file, *options.split()).code


@pytest.mark.parametrize("kind", ["parquet", "csv"])
@pytest.mark.parametrize(
    "options",
    ["--model ridge", "--model ols --groups site", "--model ridge --folds 3", "--model knn"],
)
def test_a_file_left_on_disk_gives_the_same_answer(frame, tmp_path, monkeypatch, kind, options):
    path = tmp_path / f"data.{kind}"
    getattr(frame, f"to_{kind}")(path, index=False)
    (expected,) = answer(path, options)["results"]
    monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(parquet, "_BLOCK_BYTES", 200)
    (result,) = answer(path, options)["results"]
    assert result["risk"] == pytest.approx(expected["risk"], rel=1e-9)


def test_a_guarantee_for_a_file_left_on_disk(frame, tmp_path, monkeypatch):
    frame.to_parquet(tmp_path / "data.parquet")
    monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 0)
    for feature in "ab":  # The second has gaps.
        options = f"--target y --features {feature} --model ols --y-range -9 9 --json"
        found = json.loads(output(tmp_path / "data.parquet", *options.split()))
        assert found["guarantee"]["method"] == "transfer"


def test_long_work_is_announced_first(file, monkeypatch, capsys):
    # The machine grows busier with each timing, which must not cost the advice.
    seconds = (0.01 * 3**at for at in range(99))
    monkeypatch.setattr("leaveout._api.plan._fold_seconds", lambda study, route: next(seconds))
    options = "--model boosting --param trees=2 --folds 20"
    answer(file, options)
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(effort, "LONG_SECONDS", 0)
    answer(file, options)
    message = capsys.readouterr().err
    assert "will take about" in message
    assert "--folds" in message


@pytest.mark.parametrize(("n_classes", "group_size"), [(20, 1), (2, 5)])
def test_long_work_without_refits_is_announced_too(
    tmp_path, capsys, monkeypatch, n_classes, group_size
):
    def interrupt(job):
        raise KeyboardInterrupt

    monkeypatch.setattr("leaveout._cli.analyse._run_models", interrupt)
    for n_rows, long in [(200, False), (2000 * group_size**2, True)]:
        columns = np.random.default_rng(0).normal(size=(n_rows, 10))
        pd.DataFrame(columns).add_prefix("x").assign(
            y=np.arange(n_rows) % n_classes, id=np.arange(n_rows) // group_size
        ).to_parquet(tmp_path / "t.parquet")
        assert main([str(tmp_path / "t.parquet"), "--target", "y", "--model", "logistic"]) == 130
        assert ("mostly for logistic" in capsys.readouterr().err) == long


def test_refits_go_to_a_cluster(file):
    distributed = pytest.importorskip("distributed")
    options = "--model forest --param trees=2 --folds 4"
    with distributed.LocalCluster(n_workers=1, processes=False, dashboard_address=None) as cluster:
        found = answer(file, f"{options} --scheduler {cluster.scheduler_address}")
        assert cluster.scheduler.n_tasks > 0
    assert found["results"] == answer(file, options)["results"]


def test_a_cluster_reads_a_large_parquet_file(frame, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    path = tmp_path / "data.parquet"
    frame.to_parquet(path, row_group_size=5)
    frame.to_csv(tmp_path / "data.csv", index=False)
    jobs = ["--model ridge", "--model ols --folds 2", "--model ridge --groups site"]
    expected = [answer(path, options)["results"][0] for options in jobs]
    monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(parquet, "_SECTION_BYTES", 200)
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.LocalCluster(host="127.0.0.1", **options) as cluster:
        there = f"--scheduler {cluster.scheduler_address}"
        (remark,) = answer(tmp_path / "data.csv", f"{jobs[0]} {there}")["remarks"]
        assert "only Parquet" in remark
        with monkeypatch.context() as patch:
            patch.setattr(distributed.Client, "run", lambda *_: {"a worker": [None]})
            (remark,) = answer(path, f"{jobs[0]} {there}")["remarks"]
        assert "the same file" in remark
        monkeypatch.setattr(StreamBlocks, "_each", None)  # No pass can be made here.
        for job, wanted in zip(jobs, expected, strict=True):
            found = answer(path, f"{job} {there}")
            assert not found["remarks"]
            for key in ("risk", "low", "high"):
                assert found["results"][0][key] == pytest.approx(wanted[key], rel=1e-9)


def test_a_large_parquet_file_from_a_pipe(frame, tmp_path, monkeypatch):
    frame.to_parquet(tmp_path / "data.parquet")
    expected = answer(tmp_path / "data.parquet", "--model ols")["results"][0]["risk"]
    monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(frame.to_parquet())))
    assert answer("-", "--model ols")["results"][0]["risk"] == pytest.approx(expected, rel=1e-9)


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from leaveout._cli import main; status = main(['--help']);"
        "sys.exit(status or sorted({'sklearn', 'pandas', 'pyarrow'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "--target" in done.stdout


def test_the_version_is_the_installed_one():
    assert output("--version").strip() == importlib.metadata.version("leaveout")
