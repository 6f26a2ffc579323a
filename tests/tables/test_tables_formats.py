"""Workbooks and Parquet give the table that the same data gives as text."""

import datetime as dt
import decimal
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from leaveout._tables import limits, parquet, read_table


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    n = 60
    frame = pd.DataFrame(
        {
            "row": np.arange(n),
            "size": rng.uniform(1, 9, n).round(3),
            "count": rng.integers(0, 5, n),
            "when": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 99, n), "D"),
            "flat": 1.0,
            "town": rng.choice(["Köln", "Bern", None], n),
            "y": rng.normal(size=n).round(4),
        }
    )
    frame.loc[[3, 30], "y"] = frame.loc[5, "size"] = np.nan
    return frame


@pytest.fixture
def expected(frame, tmp_path):
    frame.to_csv(tmp_path / "clean.csv", index=False)
    return read_table(tmp_path / "clean.csv", "y")


def assert_same(table, expected):
    pd.testing.assert_frame_equal(table.X.set_axis(expected.X.index), expected.X)
    np.testing.assert_array_equal(table.y, expected.y)
    assert table.dropped_rows == expected.dropped_rows == {"no target": 2}


def save(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return book


def test_a_sheet_with_a_title_an_offset_and_notes(frame, expected, tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as writer:
        notes = pd.DataFrame({"column": ["size", "y"], "meaning": ["how big", "the outcome"]})
        notes.to_excel(writer, sheet_name="Notes", index=False)
        frame.to_excel(writer, sheet_name="Data", index=False, startrow=2, startcol=1)
        writer.sheets["Data"]["B1"] = "Survey"
    table = read_table(path, "y")
    assert_same(table, expected)
    np.testing.assert_array_equal(table.lines, expected.lines + 2)
    assert 'The sheet "Data" was read.' in table.remarks


def test_choosing_a_sheet(tmp_path):
    path = tmp_path / "book.xlsx"
    save(path, May=[["x", "y"], [5, 1], [3, 2], [4, 3]], June=[["x", "y"], [5, 7], [3, 8], [4, 9]])
    with pytest.raises(ValueError, match=r'"May", "June"\. Choose one with --sheet'):
        read_table(path, "y")
    for sheet in ("June", "june", "2"):
        assert read_table(path, "y", sheet=sheet).y.tolist() == [7, 8, 9]
    with pytest.raises(ValueError, match='Did you mean "June"'):
        read_table(path, "y", sheet="Juen")


def test_stored_numbers_among_text_and_merged_cells(tmp_path):
    path = tmp_path / "book.xlsx"
    rows = [["g", "x", "y"], ["a", 1.234, 1], [None, "n/a", 2], ["b", "7", 3], [None, 2.345, 4]]
    book = save(path, Data=rows)
    book["Data"].merge_cells("A2:A3")
    book["Data"].merge_cells("A4:A5")
    book.save(path)
    table = read_table(path, "y")
    np.testing.assert_array_equal(table.X["x"], [1.234, np.nan, 7, 2.345])
    assert table.X["g"].tolist() == ["a", "a", "b", "b"]


def test_a_stray_far_cell_is_refused_but_far_formatting_is_not(tmp_path):
    path = tmp_path / "book.xlsx"
    book = save(path, Data=[["x", "y"], [5, 1], [3, 2], [4, 3]])
    book["Data"]["XFD1000000"].number_format = "0.00"
    book.save(path)
    assert len(read_table(path, "y").y) == 3
    book["Data"]["XFD1000000"] = "oops"
    book.save(path)
    with pytest.raises(ValueError, match="row 1,000,000 and column 16,384"):
        read_table(path, "y")


def test_workbook_refusals(tmp_path, monkeypatch):
    path = tmp_path / "book.xlsx"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data.csv", "x,y\n1,2\n")
    with pytest.raises(ValueError, match="If it is an archive, unpack it"):
        read_table(path, "y")
    save(path, Data=[])
    with pytest.raises(ValueError, match="workbook is empty"):
        read_table(path, "y")
    monkeypatch.setattr(limits, "MAX_WORKBOOK_BYTES", 100)
    with pytest.raises(ValueError, match="Unpacked size"):
        read_table(path, "y")


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("statistics", [False, True])
def test_parquet(frame, expected, tmp_path, monkeypatch, large, statistics):
    if large:
        monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 0)
        monkeypatch.setattr(parquet, "_BLOCK_BYTES", 400)
    path = tmp_path / "table.parquet"
    frame.astype({"town": "category"}).to_parquet(
        path, row_group_size=25, write_statistics=statistics
    )
    assert read_table(path, "y", stream=True).is_streamed == large
    table = read_table(path, "y")
    assert_same(table, expected)
    np.testing.assert_array_equal(table.lines, expected.lines - 1)


def test_statistics_spare_the_pass_over_number_columns(frame, tmp_path, monkeypatch):
    frame[["size", "count", "y"]].to_parquet(tmp_path / "table.parquet")
    monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 0)
    asked, blocks = [], parquet.Parquet.blocks
    monkeypatch.setattr(parquet.Parquet, "blocks", lambda s, at: asked.append(at) or blocks(s, at))
    assert read_table(tmp_path / "table.parquet", "y", stream=True).numbers == ["size", "count"]
    assert asked == [[2]]


def test_a_folder_with_empty_and_differently_typed_parts(frame, expected, tmp_path):
    folder = tmp_path / "parts"
    folder.mkdir()
    (folder / "_SUCCESS").touch()
    frame[:20].to_parquet(folder / "a.parquet", index=False)
    frame[:0].to_parquet(folder / "b.parquet", index=False)
    frame[20:].astype({"count": float}).to_parquet(folder / "c.parquet", index=False)
    assert_same(read_table(folder, "y"), expected)
    frame.drop(columns="size").to_parquet(folder / "d.parquet", index=False)
    with pytest.raises(ValueError, match='only one of them has "size"'):
        read_table(folder, "y")


def test_partition_folders_are_a_column(frame, tmp_path):
    frame = frame.dropna()
    frame.to_parquet(tmp_path / "parts", partition_cols=["town"], index=False)
    table = read_table(tmp_path / "parts", "y")
    assert dict(zip(table.y, table.X["town"], strict=True)) == dict(frame[["y", "town"]].to_numpy())


def test_parquet_types(tmp_path):
    columns = {
        "money": [decimal.Decimal("1.25"), None, decimal.Decimal("3.5")],
        "day": [dt.date(1970, 1, 3), dt.date(1970, 1, 1), None],
        "clock": [dt.time(6), dt.time(12), dt.time(18)],
        "small": pa.array([1, 2, 0.5], pa.float32()),
        "flag": [True, False, True],
        "tags": [[1], [2], []],
        "nothing": [None] * 3,
        "y": [True, False, False],
    }
    pq.write_table(pa.table(columns), tmp_path / "table.parquet")
    table = read_table(tmp_path / "table.parquet", "y")
    np.testing.assert_array_equal(
        table.X[table.numbers], [[1.25, 2, 0.25, 1], [np.nan, 0, 0.5, 2], [3.5, np.nan, 0.75, 0.5]]
    )
    assert (table.categories, table.y.tolist()) == (["flag"], ["true", "false", "false"])


def test_parquet_refusals(frame, tmp_path, monkeypatch):
    path = tmp_path / "table.parquet"
    frame.loc[7, "size"] = np.inf
    frame.to_parquet(path)
    monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 0)
    with pytest.raises(ValueError, match='"size" has an infinite value, "inf" on row 8'):
        read_table(path, "y")
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(ValueError, match="damaged, cut short"):
        read_table(path, "y")
    (tmp_path / "none").mkdir()
    with pytest.raises(ValueError, match="no Parquet files"):
        read_table(tmp_path / "none", "y")


def test_a_file_that_changes_between_passes_is_an_error(frame, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 0)
    frame.to_csv(tmp_path / "table.csv", index=False)
    table = read_table(tmp_path / "table.csv", "y", stream=True)
    frame[:40].to_csv(tmp_path / "table.csv", index=False)
    with pytest.raises(ValueError, match="changed while it was being read"):
        table.loaded()


def test_a_failure_to_decode_a_streamed_block_is_explained(tmp_path, monkeypatch):
    pd.DataFrame({"x": [0.5, 1.5, 0.2, 4.0], "y": [1.5, 2.5, 0.1, 7]}).to_parquet(
        tmp_path / "t.parquet"
    )
    monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 0)
    table = read_table(tmp_path / "t.parquet", "y", stream=True)

    def fail(*_):
        raise pa.ArrowNotImplementedError("no such cast")

    monkeypatch.setattr("leaveout._tables.convert.as_numbers", fail)
    with pytest.raises(ValueError, match=r"damaged.*no such cast"):
        table.loaded()
