"""`--predict` and `--out`: the predictions, the file that holds them, and mistakes found early."""

import csv
import json
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from leaveout._cli import analyse, main, run
from leaveout._tables import limits

N = 40
OLS = "known.csv --target y --model ols"
PREDICT = f"{OLS} --predict new.csv --out out.csv"


@pytest.fixture(autouse=True)
def known(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    a, noise, more = rng.normal(size=(3, N)).round(2)
    frame = pd.DataFrame({"a": a, "b": (a + more / 5).round(2), "g": list("pqrs") * (N // 4)})
    frame["y"] = (20 + 2 * a + (frame["g"] == "p") + noise / 2).round(2)
    frame.to_csv("known.csv", index=False)
    Path("new.csv").write_text("a,b,g\n0.5,0.4,p\n-1,-1.1,q\n,0.2,z\n")
    return frame


def predicted(arguments=PREDICT):
    assert main(arguments.split()) == 0
    return pd.read_csv("out.csv")


def least_squares(known, new):
    steps = make_column_transformer(
        (SimpleImputer(), ["a", "b"]), (OneHotEncoder(handle_unknown="ignore"), ["g"])
    )
    return make_pipeline(steps, LinearRegression()).fit(known[list("abg")], known["y"]).predict(new)


@pytest.mark.parametrize(
    "text",
    ["a,b,g\n0.5,0.4,p\n-1,-1.1,q\n,0.2,z\n", "Title\n\nG;B;A\nP;0,4;0,5\nq;-1,1;-1\n\nz;0,2;NA\n"],
)
def test_predictions_equal_a_plain_fit(known, text):
    expected = least_squares(known, pd.read_csv("new.csv"))
    Path("new.csv").write_text(text)
    out = predicted()
    assert list(out)[3:] == ["prediction", "low", "high", "flags"]
    np.testing.assert_allclose(out["prediction"], expected)
    assert ((out["low"] < expected) & (expected < out["high"])).all()
    assert out["flags"].fillna("").tolist() == ["", "", "new label: g; new gap: a"]


@pytest.mark.parametrize(
    "options",
    [
        "--target y --model ridge",
        "--target y --model knn --folds 4",
        "--target y --model forest --param trees=5",
        "--target y --model baseline",
        "--target y --model ridge --log-target",
        "--target y --model knn --log-target",
        "--target y --model ridge --time b",
        "--target g --drop y --model logistic --param C=1",
        "--target g --drop y --model ridge",
    ],
)
def test_predictions_equal_those_of_the_printed_code(options, monkeypatch):
    found = []
    monkeypatch.setattr(run, "analyse", lambda a: found.append(analyse.analyse(a)) or found[0])
    out, names = predicted(f"known.csv {options} --predict new.csv --out out.csv"), {}
    exec(found[0].code, names)
    fit, X = names["best"].fit(names["X"], names["y"]), names["new"].X
    assert out["prediction"].tolist() == pytest.approx(fit.predict(X).tolist())
    shares = out.filter(like="probability_")
    if hasattr(fit, "predict_proba"):
        assert list(shares) == [f"probability_{name}" for name in "pqrs"]
        np.testing.assert_allclose(shares, fit.predict_proba(X))
    else:
        assert shares.empty


@pytest.mark.parametrize("model", ["ols", "baseline"])
def test_a_known_file_left_on_disk(model, monkeypatch):
    arguments = PREDICT.replace("ols", model)
    expected = predicted(arguments)
    monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 0)
    pd.testing.assert_frame_equal(predicted(arguments), expected)


def test_out_alone_predicts_the_rows_without_a_target(known, capsys):
    gappy = known.astype({"y": object})
    gappy.loc[[3, 17], "y"] = ["", "unknown"]
    with pd.ExcelWriter("known.xlsx") as book:
        known[["a"]].to_excel(book, sheet_name="other", index=False)
        gappy.to_excel(book, sheet_name="rows", index=False)
        known[:2][list("abg")].to_excel(book, sheet_name="next", index=False)
    out = predicted("known.xlsx --target y --model ols --out out.csv --json")
    assert "2 rows predicted by ols" in json.loads(capsys.readouterr().out)["predictions"][0]
    for rows in ([3, 17], [0, 1]):
        expected = least_squares(known.drop([3, 17]), known.loc[rows, list("abg")])
        np.testing.assert_allclose(out["prediction"], expected)
        out = predicted(
            "known.xlsx --target y --model ols --predict known.xlsx --predict-sheet next "
            "--out out.csv"
        )


def test_rows_far_from_the_known_ones_are_flagged(capsys):
    Path("new.csv").write_text("a,b,g\n1,1.1,p\n30,1,p\n1.2,-1.2,p\n1,1.1,\n")
    flags = ["", "far outside: a", "far outside: its combination of numbers", "new gap: g"]
    assert predicted()["flags"].fillna("").tolist() == flags
    assert "3 rows unlike the known ones (lines 3, 4, 5)" in capsys.readouterr().out


def test_a_row_of_totals_is_skipped_but_not_a_label_that_sounds_like_one(known, capsys):
    known.replace("s", "Average").assign(day=pd.date_range("2024", periods=N)).iloc[:, ::-1].to_csv(
        "known.csv", index=False
    )
    rows = "g,day,a,b,y\np,2024-01-05,1,1,\nq,2024-01-06,1,2,\n"
    for last, count in [("Average,2024-01-07,0.5,0.5,\n", 3), ("Total,,2,3,\n", 2)]:
        Path("new.csv").write_text(rows + last)
        assert len(predicted()) == count
    assert capsys.readouterr().out.count("skipped: 1 (totals)") == 1


def test_too_few_rows_leave_the_ends_empty(known, capsys):
    known[:8].to_csv("known.csv", index=False)
    out = predicted()
    assert out["prediction"].notna().all() and out[["low", "high"]].isna().all(axis=None)
    assert "at least 9" in capsys.readouterr().out


HEADER = ["a", "b", "g", "Low", "low_2", "=zip", "note", "", ""]
CELLS = [
    ["-0.50", "-1e-1", "p", "1", "1.10", "00123", "=1+1", "two\nlines", "é\xa0"],
    ["1", "1", "q", "2.5", "1.2", "12345678901234567890", "@x", "-", "\x1b[0m"],
]


def write_awkward_rows():
    with Path("new.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([HEADER, *CELLS])


def test_the_files_own_cells_are_kept_and_stay_text():
    write_awkward_rows()
    predicted()
    with Path("out.csv").open(newline="", encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    changed = {"=zip": "'=zip", "=1+1": "'=1+1", "@x": "'@x", "\x1b[0m": r"\x1b[0m"}
    for found, given in zip([header, *rows], [HEADER, *CELLS], strict=True):
        assert found[:9] == [changed.get(cell, cell) for cell in given]
    assert header[9:] == ["prediction", "low_3", "high", "flags"]


def test_a_workbook_has_numbers_as_numbers_and_text_as_text():
    write_awkward_rows()
    expected = predicted()["prediction"]
    assert main(PREDICT.replace("out.csv", "out.xlsx").split()) == 0
    header, first, second = openpyxl.load_workbook("out.xlsx").active.rows
    assert [cell.value for cell in first[:9]] == [-0.5, -0.1, "p", 1, *CELLS[0][4:]]
    assert {cell.data_type for cell in (header[5], *first[4:9], second[5])} == {"s"}
    np.testing.assert_allclose([first[9].value, second[9].value], expected)


def test_the_first_files_layout_serves_the_new_one_only_if_it_fits(known):
    expected = predicted()["prediction"]
    known.to_csv("known.csv", sep="^", index=False)
    np.testing.assert_allclose(predicted(f"{PREDICT} --delimiter ^")["prediction"], expected)
    pd.read_csv("new.csv").to_csv("new.csv", sep="^", index=False)
    np.testing.assert_allclose(predicted(f"{PREDICT} --delimiter ^")["prediction"], expected)


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        (PREDICT, "a,g\n1,p\n", '(new.csv): The file has no column "b"'),
        (PREDICT, "a,b,g\n1,5 lb,p\n", '"5 lb" on line 2'),
        (PREDICT, "a,b,g\n", "no rows"),
        (PREDICT.replace("new.csv", "nwe.csv"), "", 'Did you mean "new.csv"'),
        (PREDICT.replace("out.csv", "./new.csv"), "", "over the input"),
        (PREDICT.replace("out.csv", "known.csv"), "", "over the input"),
        (f"{PREDICT} --rows new.csv", "", "over the input"),
        (f"{PREDICT} --rows out.csv", "", "the same file"),
        (PREDICT.replace("out.csv", "out.ods"), "", "CSV or xlsx"),
        (PREDICT.replace("out.csv", "out.xlsx"), f"a,b,g\n1,1,{'p' * 40_000}\n", "do not fit"),
        (f"{OLS} --predict new.csv", "", "add --out"),
        (f"{OLS} --predict-sheet 2", "", "needs --predict"),
        (f"{OLS} --out out.csv", "", 'Every row has a value for "y"'),
        ("- --target y --out out.csv", "", "read only once"),
    ],
    ids=lambda value: value[-30:],
)
def test_mistakes_stop_the_run_before_the_work(arguments, text, message, monkeypatch, capsys):
    monkeypatch.setattr(analyse, "announce_long_work", lambda _: pytest.fail("The work began."))
    Path("new.csv").write_text(text)
    assert main(arguments.split()) == 2
    assert message in capsys.readouterr().err
    assert {path.name for path in Path().iterdir()} == {"known.csv", "new.csv"}
    assert Path("new.csv").read_text() == text
