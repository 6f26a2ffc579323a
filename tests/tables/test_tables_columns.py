"""What becomes of each sort of column."""

import csv

import numpy as np
import pandas as pd
import pytest

from leaveout._tables import delimited, limits, read_table

NAN = np.nan


@pytest.fixture
def read(tmp_path):
    """Read columns, beside a target and a feature that settle no doubt about marks or orders."""

    def read(columns, delimiter=";", **options):
        n = len(next(iter(columns.values())))
        columns = {
            "y": [7 * i % 11 + 20 for i in range(n)],
            "z": [50 - i for i in range(n)],
        } | columns
        with (tmp_path / "table.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows(
                [list(columns), *zip(*columns.values(), strict=True)]
            )
        return read_table(tmp_path / "table.csv", "y", **options)

    return read


def use(table, name):
    column = next(column for column in table.columns if column.name == name)
    return f"{column.role}: {column.detail}"


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1e3", "-2.5E-1", "+4", ".5"], [1000, -0.25, 4, 0.5]),
        (["1,234.5", "12", "1,000,000", "1,234"], [1234.5, 12, 1e6, 1234]),
        (["1.234,5", "12", "1.000.000", "1.234"], [1234.5, 12, 1e6, 1234]),
        (["1,5", "1,234", "-7", "1,5E2"], [1.5, 1.234, -7, 150]),
        (["1'234.5", "12,34,567", "1 000", "3"], [1234.5, 1234567, 1000, 3]),
        (["−1.5", "(2.5)", "3.5-", "１２.５"], [-1.5, -2.5, -3.5, 12.5]),
        (["$1,200.50", "-$3", "($4.25)", "0"], [1200.5, -3, -4.25, 0]),
        (["1,5 €", "20 €", "1.000 €", "-3 €"], [1.5, 20, 1000, -3]),
        (["12%", "7.5 %", "-1%", "0%"], [12, 7.5, -1, 0]),
        (["39.1 mm", "40mm", "2 MM", "NA"], [39.1, 40, 2, NAN]),
        (["1.5", "n/a", "NULL", "-", "?", "#DIV/0!", " ", "None", "2"], [1.5, *[NAN] * 7, 2]),
    ],
)
def test_numbers(read, cells, values):
    np.testing.assert_array_equal(read({"x": cells}).X["x"], values)


def test_a_doubtful_mark_is_settled_by_the_file_or_an_option(read):
    cells = ["1.234", "5.678", "12"]
    with pytest.raises(ValueError, match=r'"x", "1\.234" on line 2 .* --decimal'):
        read({"x": cells})
    small, large = [1.234, 5.678, 12], [1234, 5678, 12]
    assert read({"x": cells}, decimal="point").X["x"].tolist() == small
    assert read({"x": cells}, decimal="comma").X["x"].tolist() == large
    assert read({"x": cells, "w": ["0.5", "1", "3"]}).X["x"].tolist() == small
    assert read({"x": cells, "w": ["0,5", "1", "3"]}).X["x"].tolist() == large
    assert read({"x": cells}, delimiter=",").X["x"].tolist() == small
    assert "thousands" in use(read({"x": ["1,234", "5,678", "12"]}, delimiter=","), "x")


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ("about 3", r'"x" holds numbers, but has "about 3" on line 12'),
        ("<0.1", r'"<0\.1" on line 12'),
        ("10²", "on line 12"),
        ("1.2.3", "on line 12"),
        ("2024-01-01", "on line 12"),
        ("3k", r'(?s)"3k" on line 12.*one unit'),
        ("77,5", r'(?s)"77,5" on line 12.*one decimal mark'),
        ("-inf", '(?s)"-inf" on line 12.*infinite value'),
        ("1e999", '(?s)"1e999" on line 12.*infinite value'),
    ],
)
def test_a_stray_cell_is_an_error_with_its_line(read, odd, message):
    cells = [f"{i}.5" for i in range(30)]
    cells[10] = odd
    with pytest.raises(ValueError, match=message):
        read({"x": cells})
    assert np.isnan(read({"x": cells}, missing=[odd]).X["x"]).sum() == 1
    assert "x" not in read({"x": cells}, drop=["x"]).X
    assert read({"x": cells}, category=["x"]).categories == ["x"]


@pytest.mark.parametrize("large", [False, True])
def test_all_stray_cells_are_reported_at_once(read, monkeypatch, large):
    if large:
        monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 0)
        monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 900)

    def cells(form, odd):
        return [odd.get(line, form.format(line % 28 + 1)) for line in range(2, 202)]

    columns = {
        "y": cells("{}.5", {7: "high"}),
        "mass": cells("{},5 kg", {3: "5 lb", 9: "oops", 150: "5 lb", 199: "7.5 kg", 200: "8"}),
        "fine": cells("{}.25", {4: "NA"}),
        "day": cells("2024-01-{:02}", {180: "soon", 181: "12"}),
        "lab": cells("{}.75", dict.fromkeys(range(100, 160), "<0.1")),
        "same": cells("1", {20: "l"}),
    }
    with pytest.raises(ValueError, match="Mend the cells") as caught:
        read(columns, stream=True)
    y, mass, day, lab, same, _ = str(caught.value).splitlines()
    assert y == 'The column "y" holds numbers, but has "high" on line 7.'
    assert mass == (
        'The column "mass" holds numbers in kg with a decimal comma, but has "5 lb" on lines 3, '
        '150; "oops" on line 9; "7.5 kg" on line 199; "8" on line 200.'
    )
    assert day.endswith('holds dates, but has "soon" on line 180; "12" on line 181.')
    assert lab.endswith("148, 149; and 10 more such cells.")
    assert same.endswith('"l" on line 20.')


def test_many_equal_words_among_many_numbers_are_strays_too(read):
    with pytest.raises(ValueError, match="holds numbers"):
        read({"x": [f"{i}.5" for i in range(30)] + ["below limit"] * 50})


def test_a_number_can_stand_for_a_gap(read):
    np.testing.assert_array_equal(
        read({"x": ["-999", "1.5", "-999.0", "2"]}, missing=["-999"]).X["x"], [NAN, 1.5, NAN, 2]
    )


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d.%m.%y", "%m/%d/%y"),
        *("%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%a, %d %b %Y", "%Y-%m-%dT%H:%M:%SZ"),
        *("%Y-%m-%d %H:%M:%S.%f", "%m/%d/%Y %I:%M %p", "%Y-%m-%dT%H:%M:%S%z"),
    ],
)
def test_dates(read, form):
    times = pd.to_datetime(["2024-02-29 00:30", "1999-01-02 12:00", "2023-12-31 18:45"], utc=True)
    times = times if "%M" in form else times.normalize()
    shown = times.tz_convert("America/St_Johns") if "%z" in form else times
    days = (times - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)
    table = read({"x": shown.strftime(form).tolist()})
    np.testing.assert_allclose(table.X["x"], days, rtol=0, atol=1e-9)
    assert use(table, "x").startswith("date")


def test_a_doubtful_date_is_settled_by_the_file_or_an_option(read):
    cells = ["01/02/1970", "01/01/1970", "03/01/1970"]
    with pytest.raises(ValueError, match=r'"01/02/1970" on line 2 .* --date-order dmy'):
        read({"x": cells})
    assert read({"x": cells}, date_order="dmy").X["x"].tolist() == [31, 0, 2]
    assert read({"x": cells}, date_order="mdy").X["x"].tolist() == [1, 0, 59]
    assert read({"x": cells, "w": ["13/01/1970", *cells[1:]]}).X["x"].tolist() == [31, 0, 2]
    with pytest.raises(ValueError, match="day first or year first"):
        read({"x": ["24-01-15", "23-05-20", "22-03-14"]})
    with pytest.raises(ValueError, match=r'dates \(day first\), but has "01/13/2024" on line 3'):
        read({"x": ["13/01/2024", "01/13/2024", "01/01/2024"]})
    with pytest.raises(ValueError, match='holds dates, but has "2023-02-30" on line 3'):
        read({"x": ["2023-01-01", "2023-02-30", "2023-03-01"]})


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("x", [f"P-{i}" for i in range(40)], "dropped: ID-like"),
        ("x", [f"{i:05}" for i in range(900, 940)], "dropped: ID-like"),
        ("obs", list(range(1, 41)), "dropped: ID-like: it numbers the rows"),
        ("day", list(range(1, 41)), "number"),
        ("x", ["α1", "α2", "α3", "α1"] * 10, "category: 3 levels"),
        ("CustomerID", [7919 * i % 1000 for i in range(40)], "dropped: ID-like"),
        (
            "x",
            [f"The {i}th person wrote a fairly long comment here" for i in range(40)],
            "dropped: free",
        ),
        ("x", ["same"] * 40, "dropped: constant"),
        ("x", ["2.5"] * 40, "dropped: constant"),
        ("x", ["", "NA"] * 20, "dropped: empty"),
        ("Unnamed: 0", [3, 1] * 20, "dropped: has no name"),
        ("year", list(range(1980, 2020)), "number"),
        ("humid", [7919 * i % 1000 for i in range(40)], "number"),
        ("store_id", [11, 25, 31, 47] * 10, "category: 4 levels"),
        ("x", ["01234", "90210"] * 20, "category: 2 levels"),
        ("x", ["1st", "2nd", "3rd", "1st"] * 10, "category: 3 levels"),
        ("x", ["0", "1", "2", "3+"] * 10, "category: 4 levels"),
        ("x", ["TRUE", "false", "True", ""] * 10, "category: 2 levels; 10 missing"),
        ("x", ["yes", ""] * 20, "category: 1 level; 20 missing"),
        ("x", ["None", "Some", "NA", "-"] * 10, "category: 2 levels; 20 missing"),
        ("x", ["+", "-"] * 20, "category: 2 levels"),
    ],
)
def test_roles(read, name, cells, expected):
    table = read({name: cells})
    assert use(table, name).startswith(expected)
    assert (name in table.X) != expected.startswith("dropped")


def test_features_keeps_a_column_that_looks_like_an_id(read):
    assert read({"obs": list(range(1, 41))}, features=["obs"]).numbers == ["obs"]


def test_spellings_of_a_label_are_merged_and_reported(read):
    cells = ["Aa", "AA", "AA", "aa", "b", " b."]
    table = read({"x": cells})
    assert table.X["x"].tolist() == ["AA"] * 4 + ["b"] * 2
    assert '"Aa" counts as "AA" (see --keep-case)' in use(table, "x")
    assert read({"x": cells}, keep_case=True).X["x"].nunique() == 4


def test_names_that_differ_only_in_case_need_the_exact_spelling(read):
    columns = {"Dose": [5, 3, 9], "dose": [4, 8, 1]}
    assert read(columns, features=["dose"]).X["dose"].tolist() == [4, 8, 1]
    with pytest.raises(ValueError, match="Type it exactly"):
        read(columns, features=["DOSE"])


@pytest.mark.parametrize(
    ("cells", "options", "task", "y"),
    [
        (["b", "a", "none", "", "B"], {}, "classification", ["b", "a", "none", "b"]),
        (["EU", "NA", "EU"], {"not_missing": ["NA"]}, "classification", ["EU", "NA", "EU"]),
        (["0", "1.0", "1", "-"], {}, "classification", [0, 1, 1]),
        (["0", "1", "1"], {"task": "regression"}, "regression", [0, 1, 1]),
        (["3", "1", "2", "none"], {}, "regression", [3, 1, 2]),
        (["3", "1", "2"], {"task": "class"}, "classification", [3, 1, 2]),
    ],
)
def test_targets(read, cells, options, task, y):
    table = read({"y": cells}, **options)
    assert (table.task, table.y.tolist()) == (task, y)
    assert len(table.X) == len(table.lines) == len(y)
    assert sum(table.dropped_rows.values()) == len(cells) - len(y)


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["a", "a", "A"], {}, "only one class"),
        (["a", "b", "a"], {"task": "regression"}, '"a" on line 2'),
        ([f"name {i}" for i in range(30)], {}, "too many to be classes"),
        ([i + 0.5 for i in range(30)], {"task": "classification"}, "too many to be classes"),
        (["2024-01-01", "2024-01-02"], {}, "holds dates"),
        (["1.5", "2.5", "high", "4.5"], {}, '"high" on line 4'),
    ],
)
def test_bad_targets(read, cells, options, message):
    with pytest.raises(ValueError, match=message):
        read({"y": cells}, **options)


def test_groups(read):
    table = read({"site": ["b", "a", "B ", "c"]}, groups="Site")
    assert table.groups.tolist() == [1, 0, 1, 2]
    assert "site" not in table.X
    with pytest.raises(ValueError, match='"site" has no value on line 3'):
        read({"site": ["b", "", "a"]}, groups="site")


def test_evidence_in_a_late_block_reaches_the_early_ones(read, monkeypatch):
    columns = {
        "mass": ["1.250", "2.500"] * 30 + ["3.125,5"],
        "rooms": ["1", "2"] * 20 + ["many"] * 21,
        "day": ["01/02/2024", "02/02/2024"] * 30 + ["02/13/2024"],
    }
    whole = read(columns)
    monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 300)
    assert len(list(read(columns, stream=True).X.batches())) > 4
    pd.testing.assert_frame_equal(read(columns).X, whole.X)
    assert whole.X["mass"].iloc[0] == 1250
    assert whole.categories == ["rooms"]


def test_commas_list_columns_unless_a_name_has_one(read):
    columns = {"a": [5, 3, 9], "b": [4, 8, 1], "a, b": [7, 1, 2]}
    assert read(columns, features="b,Z").numbers == ["z", "b"]
    assert read(columns, drop="a,b").numbers == ["z", "a", "b"]


def test_the_names_in_an_unnamed_index_identify_the_rows(tmp_path):
    (tmp_path / "t.csv").write_text(",x,y\nFiat,5,1\nVolvo,3,2\nMazda,4,7\n")
    (names,) = read_table(tmp_path / "t.csv", "y", identifiers=True).identifiers.values()
    assert names.to_pylist() == ["Fiat", "Volvo", "Mazda"]


@pytest.mark.parametrize("form", ["%Y-%m", "%m/%Y", "%b %Y", "%B %Y", "%YQ%q", "Q%q %Y", "%Y-Q%q"])
def test_months_and_quarters_can_give_the_time(read, form):
    quarters = pd.period_range("2011Q1", periods=9, freq="Q")[::-1]
    cells = quarters.asfreq("M" if "q" not in form else "Q", "start").strftime(form).tolist()
    np.testing.assert_array_equal(read({"when": cells}, time="when").times, quarters.start_time)
    with pytest.raises(ValueError, match='"when" has no value on line 3'):
        read({"when": [cells[0], "", *cells]}, time="when")
    with pytest.raises(ValueError, match="must hold numbers, or dates"):
        read({"when": [*cells, "2012-13"]}, time="when")
