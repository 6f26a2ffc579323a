"""Delimited text, however it was saved, gives the clean file's table or a clear message."""

import bz2
import csv
import gzip
import io
import lzma
import sys

import numpy as np
import pandas as pd
import pytest

from leaveout._tables import delimited, limits, read_table

HEADER = ["town", "size", "note é", "price"]
ROWS = [
    ["Zürich", "1.5", "a", "1200.5"],
    ["São Paulo", "-2.25", "b, c", "980.25"],
    ["Zürich", "", "a", "15300.75"],
    ["Köln", "3.75", 'say "hi"', "2100.5"],
    ["São Paulo", "0.5", "b, c", "870.5"],
    ["Köln", "12.5", "a", "4400.25"],
]


def as_text(rows=None, **dialect):
    out = io.StringIO()
    csv.writer(out, lineterminator="\n", **dialect).writerows(rows or [HEADER, *ROWS])
    return out.getvalue()


CLEAN = as_text()
LINES = CLEAN.splitlines(keepends=True)
GERMAN = as_text(delimiter=";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, target="price", **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, target, **options)

    return read


def assert_clean(table):
    np.testing.assert_array_equal(table.y, [float(row[3]) for row in ROWS])
    np.testing.assert_array_equal(table.X.iloc[:, 0], [1.5, -2.25, np.nan, 3.75, 0.5, 12.5])
    assert table.X.iloc[:, 1].tolist() == [row[0] for row in ROWS]
    assert table.X.iloc[:, 2].tolist() == [row[2] for row in ROWS]
    assert table.X.shape[1] == 3


FORMS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 3),
    "no last line end": CLEAN.rstrip(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": as_text(delimiter="\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "bzip2, quickest": bz2.compress(CLEAN.encode(), 1),
    "xz": lzma.compress(CLEAN.encode()),
    "tabs": as_text(delimiter="\t"),
    "pipes": as_text(delimiter="|"),
    "spaces": as_text(delimiter=" ", quoting=csv.QUOTE_ALL),
    "single quotes": as_text(quotechar="'", quoting=csv.QUOTE_ALL),
    "a tab after each line": CLEAN.replace("\n", "\t\n"),
    "all quoted": as_text(quoting=csv.QUOTE_ALL),
    "space after the comma": as_text(delimiter="|", quoting=csv.QUOTE_ALL).replace("|", ", "),
    "decimal commas": GERMAN,
    "thousands points": GERMAN.replace("15300", "15.300").replace("1200", "1.200"),
    "thousands spaces": GERMAN.replace("15300", "15\u202f300").replace("1200", "1\xa0200"),
    "thousands commas": CLEAN.replace("15300.75", '"15,300.75"'),
    "sep line": "sep=;\n" + GERMAN,
    "title": "Prices, by town\n\n" + CLEAN,
    "title that is the target's name": "Price,,,\n,,,\n" + CLEAN,
    "comments": "# Exported: today\n# Source: a, b\n" + CLEAN + "# end\n",
    "code fence": "```csv\n" + CLEAN + "```\n",
    "two-row header": "Place,Figures,,\n" + CLEAN,
    "units row": "".join([LINES[0], ",m,,EUR\n", *LINES[1:]]),
    "empty rows": "".join([*LINES[:3], "\n", ",,,\n", "  \n", *LINES[3:], "\n\n"]),
    "empty column": CLEAN.replace("\n", ",\n"),
    "separator after the header only": CLEAN.replace("\n", ",\n", 1),
    "separator after the rows only": LINES[0] + "".join(LINES[1:]).replace("\n", ",\n"),
    "index column": as_text([["", *HEADER], *([str(7 * i), *r] for i, r in enumerate(ROWS))]),
    "totals": CLEAN + "Total,16,,24852.75\n",
    "totals in another language": CLEAN + "Summe,16,,24852.75\n",
    "subtotals": "".join(
        [*LINES[:4], "A total,,,17481.5\n", *LINES[4:], "B total,,,7371.25\n", "Total,,,24852.75\n"]
    ),
    "footnote": CLEAN + "\nSource: our survey\n",
    "footnote without a gap": CLEAN + "Source: our survey, 2024\n",
    "header repeated": "".join([*LINES[:4], LINES[0], *LINES[4:]]),
    "names in capitals with spaces": CLEAN.replace("town,size", " TOWN , Size").replace(
        "price", "PRICE "
    ),
    "labels with spaces": CLEAN.replace("\nKöln", "\n Köln ", 1),
    "accent as a separate mark": CLEAN.replace("\nKöln", "\nKo\u0308ln", 1),
    "nul after a label": CLEAN.replace("Köln", "Köln\0", 1),
}


@pytest.mark.parametrize("form", FORMS)
def test_saved_forms_give_the_clean_table(read, form):
    assert_clean(read(FORMS[form]))


@pytest.mark.parametrize("form", FORMS)
def test_forms_read_block_by_block_give_the_same(read, form, monkeypatch):
    whole = read(FORMS[form])
    monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 0)
    assert read(FORMS[form], stream=True).is_streamed
    streamed = read(FORMS[form])
    pd.testing.assert_frame_equal(streamed.X, whole.X)
    np.testing.assert_array_equal(streamed.lines, whole.lines)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("form", ["£{}", "€{}", "{}€", "¥{}", "{} €", "{} °C", "{} µm"])
@pytest.mark.parametrize("half", [0, 0.5])
def test_signs_beside_numbers_survive_the_encoding(read, encoding, form, half):
    values = [7 * i % 113 + half for i in range(200)]
    text = "x,price\n" + "".join(f"{i % 7},{form.format(x)}\n" for i, x in enumerate(values))
    table = read(text.encode(encoding))
    assert table.y.tolist() == values
    assert table.unit.casefold() == form.format("").strip().casefold()


@pytest.mark.parametrize(
    ("encoding", "towns"),
    [
        ("cp932", "東京都 大阪府 神奈川県 さいたま"),
        ("cp949", "서울 부산"),
        ("gb18030", "北京 上海"),
    ],
)
def test_east_asian_code_pages(read, encoding, towns):
    towns = towns.split() * 10
    text = "town,price\n" + "".join(f"{town},{i}\n" for i, town in enumerate(towns))
    assert read(text.encode(encoding)).X["town"].tolist() == towns


def test_cyrillic_windows_text_is_told_to_name_its_encoding(read):
    content = "город,цена\nОмск,1\nТула,2\nОмск,4\n".encode("cp1251")
    with pytest.raises(ValueError, match="--encoding cp1251 for Cyrillic"):
        read(content, "цена")
    assert read(content, "цена", encoding="cp1251").X["город"].tolist() == ["Омск", "Тула", "Омск"]


@pytest.mark.parametrize(
    ("delimiter", "mark"), [(",", "."), (";", ","), ("\t", ","), ("|", "."), (" ", ",")]
)
def test_long_lines_are_cut_at_their_delimiter(read, delimiter, mark):
    values = np.random.default_rng(0).normal(0, 5, (8, 200)).round(4)
    rows = [
        [f"vat {i % 2}", *(str(v).replace(".", mark) for v in row)] for i, row in enumerate(values)
    ]
    table = read(as_text([["Batch name", "price", *range(199)], *rows], delimiter=delimiter))
    np.testing.assert_array_equal(np.c_[table.y, table.X[table.numbers]], values)
    assert table.levels == [["vat 0", "vat 1"]]


@pytest.mark.parametrize("between", [",", ", ", " | ", ";"])
def test_a_title_does_not_make_spaces_the_delimiter(read, between):
    rows = [["Batch name", "price"], ["vat 1", "3"], ["vat 2", "5"], ["vat 1", "9"]]
    title = " ".join("Prices" for _ in between.join(rows[0]).split())
    table = read(f"{title}\n" + "".join(between.join(row) + "\n" for row in rows))
    assert (table.levels, table.y.tolist()) == ([["vat 1", "vat 2"]], [3, 5, 9])


def test_a_header_may_start_as_a_packed_file_does(read):
    assert read("BZh9,price\n5,1\n3,2\n4,7\n").X["BZh9"].tolist() == [5, 3, 4]


def test_input_that_is_closed_or_cannot_be_copied(monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(sys, "stdin", None)
    with pytest.raises(ValueError, match="input is closed"):
        read_table("-", "price")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"x")))
    monkeypatch.setattr("shutil.copyfileobj", full)
    with pytest.raises(ValueError, match=r"could not be copied.*No space"):
        read_table("-", "price")


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMS["gzip"])))
    assert_clean(read_table("-", "price"))


@pytest.mark.parametrize("block", [1, 17, 40, 2**20])
def test_lines_count_titles_blank_lines_and_cells_of_several_lines(read, monkeypatch, block):
    monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", block)
    text = 'Title\nx,g,y\n1.5,a,1\n\n2.5,"b\nb\nb",2\n3.5,a,\n4.5,"b b b",4\n5.5,a,7\n'
    table = read(text, "y")
    assert table.lines.tolist() == [3, 5, 9, 10]
    assert table.dropped_rows == {"no target": 1}
    assert table.X["g"].tolist() == ["a", "b b b", "b b b", "a"]


def test_a_firm_called_total_is_data(read):
    table = read("firm,x,y\nBP,1.5,30\nEni,2.5,20\nShell,0.5,45\nTotal,3.5,33\n", "y")
    assert table.y.tolist() == [30, 20, 45, 33]


def test_a_level_called_average_is_data(read):
    rows = [("Good", 4), ("Poor", 2), ("Average", 3), ("Good", 5), ("Poor", 2), ("Average", 9)]
    assert len(read("grade,y\n" + "".join(f"{g},{y}\n" for g, y in rows), "y").y) == 6


def test_totals_without_a_label_are_found_by_their_sum(read):
    values = np.arange(11, 23)
    text = "x,y\n" + "".join(f"{v / 2},{v}\n" for v in values) + f"99,{values.sum()}\n"
    assert read(text, "y").dropped_rows == {"totals": 1}


def test_header_line_delimiter_and_encoding_can_be_given(read):
    text = "a:b:c:price\n" + as_text(delimiter=":")
    assert_clean(read(text.encode("cp850"), header_line=2, delimiter=":", encoding="cp850"))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "file is empty"),
        (LINES[0], {}, "no rows below the header on line 1"),
        (CLEAN + "Köln,1.5\n", {}, "Line 8 has 2 fields, but the header has 4"),
        (CLEAN.replace('"b, c"', "b, c", 1), {}, "Line 3 has 5 fields"),
        (LINES[0] + "".join(f"9,{line}" for line in LINES[1:]), {}, "Line 2 has 5 fields"),
        ('price,g\n1,a\n2,"b\n3,a\n4,b\n', {}, "Line 3 opens a quote"),
        ('price,g\n1,a\n2,"b\n3,a\n4,"b"\n5,a\n', {}, "Line 3 opens a quote"),
        (CLEAN.replace("size", "town"), {}, '"town" is repeated, in columns 1 and 2'),
        (CLEAN, {"target": "prize"}, 'Did you mean "price"'),
        (CLEAN, {"drop": ["twon"]}, 'Did you mean "town"'),
        (CLEAN, {"drop": ["price"]}, "is the target"),
        (CLEAN, {"sheet": "A"}, "--sheet is for workbooks"),
        (CLEAN, {"encoding": "klingon"}, "is not known"),
        (CLEAN, {"header_line": 99}, "past the end"),
        ("1.5,2,3\n4.5,5,6\n", {}, "needs a header row"),
        ("x,price\n1,\n2,NA\n", {}, 'No row has a value in the target column "price"'),
        (CLEAN.encode("cp1252"), {"encoding": "utf-8"}, "Line 1 is not valid utf-8"),
        (FORMS["gzip"][:-20], {}, "damaged, cut short"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 9, {}, "not delimited text"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_files_are_refused_with_the_cause(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **options)


def test_a_mistyped_file_name_gets_a_suggestion(read, tmp_path):
    read(CLEAN)
    with pytest.raises(ValueError, match=r'Did you mean "table\.csv"'):
        read_table(tmp_path / "tabel.csv", "price")


@pytest.mark.parametrize(
    ("limit", "value", "content", "message"),
    [
        ("MAX_COLUMNS", 3, CLEAN, "Number of columns: 4 is past the limit of 3"),
        ("MAX_LEVELS", 2, CLEAN, 'Levels in the column "town": 3 is past'),
        ("MAX_LINE_CHARACTERS", 25, CLEAN, "Characters in one line"),
        ("MAX_CELL_CHARACTERS", 8, CLEAN, 'cell of "town" on line 3'),
    ],
    ids=["columns", "levels", "line", "cell"],
)
def test_limits(read, monkeypatch, limit, value, content, message):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(ValueError, match=message):
        read(content)


def test_a_huge_cell_is_refused(read):
    with pytest.raises(ValueError, match=r"Line 8 .* has a cell past the limit of 131,072"):
        read(CLEAN + f"Köln,1.5,{'a' * 140_000},1\n")


def test_text_that_unpacks_without_end_is_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES_ALWAYS_ALLOWED", 1_000)
    with pytest.raises(ValueError, match="Unpacked size"):
        read(gzip.compress(b"x,price\n" + b"1,2\n" * 500_000))


def test_a_bad_byte_far_down_is_named_by_its_line(read):
    content = b"x,price\n" + b"1.5,2\n" * 5_000 + b"\xff,3\n"
    with pytest.raises(ValueError, match="Line 5002 is not valid utf-8"):
        read(content, encoding="utf-8")


@pytest.mark.parametrize(
    ("labels", "n_data"),
    [
        ("Al Bo Cy Di Mean SD Min Max", 4),
        ("Al Bo Cy Di N std. Median:", 4),
        ("Al Bo Cy Di Max", 5),
        ("Al Bo Cy Max Mean SD", 4),
        ("NO RU N SD SE", 5),
        ("Good Average Poor Minimum Average", 5),
    ],
)
def test_a_closing_run_of_statistics_is_no_data(read, labels, n_data):
    rows = [f"{label},{7 * i % 5}.5,{9 + i * i % 7}\n" for i, label in enumerate(labels.split())]
    assert len(read("who,x,y\n" + "".join(rows), "y").y) == n_data
