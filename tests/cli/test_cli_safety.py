"""Bad input, interruptions, output files, and users' text."""

import csv
import io
import json
import os
import sys

import numpy as np
import pandas as pd
import pytest

from leaveout._cli import main, run

OLS = ["--target", "y", "--model", "ols"]


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [f"{7 * i % 11}.5,{'ab'[i % 2]},{i * i % 13}\n" for i in range(12)]
    (tmp_path / "data.csv").write_text(
        "".join(["Title\n\nx,g,y\n", *rows[:3], "1,a,\n", *rows[3:]])
    )
    return tmp_path / "data.csv"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("data.csv", "--target"),
        ("data.csv --target y --modle ols", "--model"),
        ("date.csv --target y", 'Did you mean "data.csv"'),
        ("data.csv --target why", 'no column "why"'),
        ("data.csv --target y --model rigde", 'Did you mean "ridge"'),
        ("data.csv --target y --loss absolut", 'Did you mean "absolute"'),
        ("data.csv --target y --task regresion", 'Did you mean "regression"'),
        ("data.csv --target y --param alpah=1", 'Did you mean "alpha"'),
        ("data.csv --target y --param alpha", "NAME=VALUE"),
        ("data.csv --target y --param k=1 --param k=2", "twice"),
        ("data.csv --target y --param lasso.alpha=1", '"lasso"'),
        ("data.csv --target y --model ridge --param alpha=-1", "alpha"),
        ("data.csv --target y --model ridge --param alpha=big", "alpha"),
        ("data.csv --target y --model knn --param k=50", "n_neighbors"),
        ("data.csv --target y --folds many", "--folds"),
        ("data.csv --target y --folds 1", "at least 2"),
        ("data.csv --target y --folds 13", "12 usable rows"),
        ("data.csv --target y --groups g", "at least 3 folds or groups"),
        ("data.csv --target g --model ols", "holds labels"),
        ("data.csv --target y --model ols --model logistic", "logistic does not suit"),
        ("data.csv --target g --model ridge --loss log", "needs probabilities"),
        ("data.csv --target y --y-range 0 10", "is 12 on line 10, outside --y-range"),
        ("data.csv --target y --y-range 5 -5", "LO below HI"),
        ("data.csv --target y --y-range 0 99 --seed -1", "--seed must be from 0"),
        ("data.csv --target y --certify", "--y-range"),
        ("data.csv --target y --drop x --drop g", "No column is left"),
        ("data.csv --target y --rows ./data.csv", "over the input"),
        ("data.csv --target y --rows out --report out", "the same file"),
        ("data.csv --target y --report nowhere/out.html", "no folder"),
        ("data.csv --target y --report .", "is a folder"),
        ("data.csv --target y --report out.pdf", "--report writes HTML"),
        ("data.csv --target y --rows out.xls", "--rows writes CSV or xlsx"),
        ("data.csv --target y --drop x g", "No option takes g. Put quotes"),
    ],
)
def test_bad_input_gets_one_message_and_status_2(file, capsys, arguments, message):
    before = file.read_bytes()
    assert main(arguments.split()) == 2
    out, err = capsys.readouterr()
    assert out == ""
    assert message in err
    assert err.count("\n") == 1
    assert [path.read_bytes() for path in file.parent.iterdir()] == [before]


def test_an_error_about_a_row_gives_its_line(file, capsys):
    file.write_text(file.read_text().replace("7.5,", "1e200,"))
    assert main(["data.csv", *OLS]) == 2
    assert "at line 5" in capsys.readouterr().err


def test_a_class_too_rare_to_tune_on_is_named_by_its_lines(file, capsys):
    file.write_text("x,y\n" + "".join(f"{7 * i % 11}.5,{'ab'[i > 9]}\n" for i in range(12)))
    assert main(["data.csv", "--target", "y"]) == 2
    assert "lines 12, 13. Tuning holds out two at a time" in capsys.readouterr().err
    assert main(["data.csv", "--target", "y", "--param", "C=1"]) == 0
    file.write_text(file.read_text().replace("b", "a", 1))
    assert main(["data.csv", "--target", "y"]) == 2
    assert "line 13. A model needs at least two rows" in capsys.readouterr().err


def test_a_link_that_loops_is_refused(file, capsys):
    (file.parent / "loop").symlink_to("loop")
    assert main(["data.csv", *OLS, "--rows", "loop"]) == 2
    assert main(["loop", *OLS, "--rows", "out.csv"]) == 2
    assert "not an ordinary file" in capsys.readouterr().err


@pytest.mark.parametrize("stream", ["stdin", "stdout"])
def test_a_closed_stream_is_named(file, capsys, monkeypatch, stream):
    monkeypatch.setattr(sys, stream, None)
    assert main(["-", *OLS, "--rows", "out.csv"]) == 2
    assert "closed" in capsys.readouterr().err


def test_a_reader_that_has_gone_gets_the_usual_status(file, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        monkeypatch.setattr(sys, "stdout", pipe)
        assert main(["data.csv", *OLS]) == 141


def test_work_that_cannot_fit_in_memory_is_refused(file, capsys, monkeypatch):
    file.write_text("x,y\n" + "".join(f"{row % 97 / 7},{row % 89 / 3}\n" for row in range(1000)))
    monkeypatch.setattr("leaveout._data.memory.free_memory", lambda: 1_000_000)
    assert main(["data.csv", "--target", "y", "--model", "kernel"]) == 2
    assert "GB of memory" in capsys.readouterr().err


def test_the_input_is_known_under_any_name(file, capsys, monkeypatch):
    os.link(file, "hard.csv")
    (file.parent / "soft.csv").symlink_to(file)
    assert main(["data.csv", *OLS, "--rows", "hard.csv"]) == 2
    assert main(["data.csv", *OLS, "--report", "soft.csv"]) == 2
    with file.open() as stream:
        monkeypatch.setattr(sys, "stdin", stream)
        assert main(["-", *OLS, "--rows", "data.csv"]) == 2
    assert capsys.readouterr().err.count("over the input") == 3


def test_standard_input(file, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(file.read_bytes())))
    assert main(["-", *OLS, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["n_rows"] == 12


def test_rows_point_to_the_source_lines(file, capsys):
    assert main(["data.csv", *OLS, "--rows", "out.csv", "--json"]) == 0
    with (file.parent / "out.csv").open() as out:
        rows = list(csv.DictReader(out))
    source = file.read_text().splitlines()
    assert len(rows) == 12
    for row in rows:
        observed = float(source[int(row["line"]) - 1].split(",")[2])
        assert float(row["observed"]) == observed
        assert float(row["loss"]) == pytest.approx((float(row["prediction"]) - observed) ** 2)
        assert np.isfinite(float(row["influence"]))
    risk = json.loads(capsys.readouterr().out)["results"][0]["risk"]
    assert np.mean([float(row["loss"]) for row in rows]) == pytest.approx(risk)


@pytest.mark.parametrize(("failure", "status"), [(KeyboardInterrupt, 130), (OSError("full"), 2)])
def test_a_failure_while_writing_leaves_the_old_files(file, capsys, monkeypatch, failure, status):
    def write_half(analysis, out):
        out.write(b"half")
        raise failure

    (file.parent / "out.csv").write_text("old")
    monkeypatch.setattr(run, "_write_report", write_half)
    assert main(["data.csv", *OLS, "--rows", "out.csv", "--report", "out.html"]) == status
    assert sorted(path.name for path in file.parent.iterdir()) == ["data.csv", "out.csv"]
    assert (file.parent / "out.csv").read_text() == "old"
    assert capsys.readouterr().err.count("\n") == 1


def test_users_text_stays_text(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    name, labels = "[red]y[/oops]:cat:\x1b]0;title\x07", ["=1+1", "@SUM(A1)", "-2+3", "é\x9b2J"]
    with (tmp_path / "t.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(
            [["x", name], *([i % 4 + i / 99, labels[i % 4]] for i in range(16))]
        )
    arguments = [str(tmp_path / "t.csv"), "--model", "knn", "--param", "k=1", "--target"]
    assert main([*arguments, name, "--rows", str(tmp_path / "out.csv")]) == 0
    assert main([*arguments, "\x1b]0;other\x07"]) == 2
    for text in capsys.readouterr():
        assert r"[red]y[/oops]:cat:\x1b]0;title\x07" in text
        assert not any(code in text for code in ("\x1b]", "\x07", "\x9b"))
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["prediction"] for row in rows[:3]] == ["'=1+1", "'@SUM(A1)", "'-2+3"]
    assert not any(cell.startswith(("=", "@")) for row in rows for cell in row.values())


def test_a_report_is_written(file):
    assert main(["data.csv", *OLS, "--report", "out.html"]) == 0
    assert "ols predicts" in (file.parent / "out.html").read_text(encoding="utf-8")


def test_rows_named_as_a_workbook_are_one(file):
    for name in ("out.csv", "out.xlsx"):
        assert main(["data.csv", *OLS, "--rows", name]) == 0
    sheet = pd.read_excel("out.xlsx", engine="openpyxl")
    pd.testing.assert_frame_equal(sheet, pd.read_csv("out.csv"))


def test_notes_below_a_sheets_table_are_counted(file, capsys):
    file.write_text(file.read_text() + ",,\nChecked in May,,\n")
    assert main(["data.csv", *OLS]) == 0
    assert "1 row of notes below the table" in capsys.readouterr().out
