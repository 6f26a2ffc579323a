"""Workbooks and Parquet give the table that the same data gives as text."""

import datetime as dt
import decimal
import json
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
    with pd.ExcelWriter(path, engine="openpyxl") as writer:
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
    with pytest.raises(ValueError, match='"size" holds numbers, but has "inf" on row 8'):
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


@pytest.mark.parametrize("mac", [False, True])
@pytest.mark.parametrize("days", [[0.9, 1, 1.05, 0], [1, 2.5, 30.25, 1.5], [0.5, 1, 61.5, 200]])
def test_excel_times_past_midnight(tmp_path, days, mac):
    dates = [dt.date(1900, 1, 1), dt.date(1904, 1, 2), 0, dt.date(1970, 1, 3)]
    rows = zip(days, dates, [3, 1, 2, 7], strict=True)
    book = save(tmp_path / "book.xlsx", Data=[["took", "born", "y"], *rows])
    for row in range(2, 6):
        book["Data"].cell(row, 1).number_format = "h:mm"
    book["Data"]["B4"].number_format = "yyyy-mm-dd"
    if mac:
        book.epoch = dt.datetime(1904, 1, 1)
        book["Data"]["B2"] = None
    book.save(tmp_path / "book.xlsx")
    table = read_table(tmp_path / "book.xlsx", "y")
    np.testing.assert_allclose(table.X["took"], days, rtol=1e-12)
    np.testing.assert_array_equal(table.X["born"], [np.nan if mac else -25567, -24106, np.nan, 2])


def test_ods_merged_cells_and_long_times(tmp_path):
    def cell(kind, value, more=""):
        attribute = {"string": "string-value", "float": "value", "time": "time-value"}[kind]
        return f'<table:table-cell office:value-type="{kind}" office:{attribute}="{value}" {more}/>'

    def sheet(name, rows):
        blank = '<table:table-row table:number-rows-repeated="2"><table:table-cell/>'
        start = '</table:table-row><table:table-row><table:table-cell table:number-columns-repeated="2"/>'  # noqa: E501
        body = "".join(start + "".join(row) for row in rows)
        return f'<table:table table:name="{name}">{blank}{body}</table:table-row></table:table>'

    covered, spans = "<table:covered-table-cell/>", 'table:number-rows-spanned="{}"'.format
    sites = [cell("string", "a", spans(2)), covered, cell("string", "b"), "<table:table-cell/>"]
    rows = [[cell("string", name) for name in ("site", "took", "y")]] + [
        [site, cell("time", f"PT{hours:02}H00M00S"), cell("float", hours / 4)]
        for site, hours in zip(sites, [6, 24, 30, 120], strict=True)
    ]
    sheets = sheet("Notes", [[cell("string", "x", spans(9))]]) + sheet("Data", rows)
    names = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table")
    )
    with zipfile.ZipFile(tmp_path / "book.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr("content.xml", f"<office:body {names}>{sheets}</office:body>")
    table = read_table(tmp_path / "book.ods", "y")
    assert table.X["site"].tolist() == ["a", "a", "b", "(missing)"]
    assert table.X["took"].tolist() == [0.25, 1, 1.25, 5]
    assert table.lines.tolist() == [4, 5, 6, 7]


def write_part(path, y=(1.5, 2.5, 4.0), int96=False, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table({"y": y, "x": [0.5, 9.5, 3.0], **columns})
    pq.write_table(table, path, use_deprecated_int96_timestamps=int96, store_schema=not int96)


@pytest.mark.parametrize("large", [False, True])
def test_far_dates(tmp_path, monkeypatch, large):
    monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 0 if large else 10**6)
    far = [dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1), dt.datetime(1970, 1, 2, 12)]
    write_part(tmp_path / "a.parquet", when=far, int96=True)
    write_part(tmp_path / "b.parquet", when=pa.array(far, pa.timestamp("us", "UTC")))
    write_part(tmp_path / "c.parquet", when=pa.array([0, None, 86_400 * 10**9], pa.timestamp("ns")))
    days = [2932896, -719162, 1.5] * 2 + [0, np.nan, 1]
    np.testing.assert_array_equal(read_table(tmp_path / "a.parquet", "y").X["when"], days[:3])
    np.testing.assert_array_equal(read_table(tmp_path, "y").X["when"], days)
    write_part(tmp_path / "d.parquet", when=pa.array([2**31 - 1, 3, 4], pa.date32()))
    np.testing.assert_array_equal(read_table(tmp_path, "y").X["when"], [*days, 2**31 - 1, 3, 4])
    write_part(tmp_path / "e.parquet", when=[1.5, 2.5, 3.5])
    with pytest.raises(ValueError, match='"when" differs between files'):
        read_table(tmp_path, "y")


def test_partition_keys_are_text_and_may_be_absent(tmp_path):
    write_part(tmp_path / "0.parquet")
    write_part(tmp_path / "zip=01234" / "town=S%C3%A3o%2FP" / "part")
    write_part(tmp_path / "zip=10001" / "0.parquet", town=["Rio"] * 3)
    write_part(tmp_path / "zip=__HIVE_DEFAULT_PARTITION__" / "0.parquet")
    write_part(tmp_path / "_temporary" / "0.parquet")
    (tmp_path / "README.md").write_text("About")
    table = read_table(tmp_path, "y")
    assert table.X["zip"].tolist()[::3] == ["(missing)", "01234", "10001", "(missing)"]
    assert table.X["town"].tolist()[::3] == ["(missing)", "São/P", "Rio", "(missing)"]
    assert table.remarks == ('Files that are not Parquet were skipped: "README.md".',)
    (tmp_path / "cut.parquet").touch()
    with pytest.raises(ValueError, match=r"cut\.parquet is damaged"):
        read_table(tmp_path, "y")


def test_a_delta_log_says_which_files_count(tmp_path):
    def commit(version, *actions):
        log = tmp_path / "_delta_log" / f"{version:020}.json"
        log.parent.mkdir(exist_ok=True)
        log.write_text("".join(json.dumps(action) + "\n" for action in actions))

    def add(name, **more):
        return {"add": {"path": f"k={name}/a%20b.parquet", "partitionValues": {"k": name}, **more}}

    for at, name in enumerate(["kept", "removed", "later", "uncommitted"]):
        write_part(tmp_path / f"k={name}" / "a b.parquet", y=at + np.array([0.1, 0.2, 0.3]))
    commit(0, add("kept"), add("removed"))
    commit(1, add("later"), {"remove": add("removed")["add"]})
    table = read_table(tmp_path, "y")
    assert table.y.tolist() == [0.1, 0.2, 0.3, 2.1, 2.2, 2.3]
    assert table.levels == [["kept", "later"]]
    with pytest.raises(ValueError, match="Delta format, and only its log tells"):
        read_table(tmp_path / "k=removed", "y")
    commit(2, add("kept", deletionVector={"cardinality": 1}), {"remove": add("kept")["add"]})
    with pytest.raises(ValueError, match="deletes rows"):
        read_table(tmp_path, "y")
    commit(2, {"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}})
    with pytest.raises(ValueError, match="renames the columns"):
        read_table(tmp_path, "y")
    commit(9, add("kept"))
    with pytest.raises(ValueError, match="no longer lists every change"):
        read_table(tmp_path, "y")


@pytest.mark.parametrize("log", ["metadata/v1.metadata.json", ".hoodie/x", "data/t/_delta_log/x"])
def test_other_logs_are_refused(tmp_path, log):
    write_part(tmp_path / "data" / "0.parquet")
    (tmp_path / log).parent.mkdir(parents=True)
    (tmp_path / log).touch()
    for folder in (tmp_path, tmp_path / "data"):
        with pytest.raises(ValueError, match="only its log tells"):
            read_table(folder, "y")


def test_each_footer_is_parsed_once(tmp_path, monkeypatch):
    for at in range(5):
        write_part(tmp_path / f"{at}.parquet")
    parsed, parse = [], pq.read_metadata
    monkeypatch.setattr(pq, "read_metadata", lambda path: parsed.append(path) or parse(path))
    monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 0)
    assert len(read_table(tmp_path, "y").X) == 15
    assert len(parsed) == 5
