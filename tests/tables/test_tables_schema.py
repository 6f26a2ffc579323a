"""Another file, read as a table was."""

import pickle

import numpy as np
import pandas as pd
import pytest

from leaveout._tables import limits, read_table

KNOWN = """id,Net Weight,size,share,sold,town,store_id,price
a,5 kg,1.5,10%,13/01/1970,Bern,12345678901,10.5
b,7.5 kg,,20%,02/01/1970,Köln,2,20.5
c,6 kg,2.25,15%,01/02/1970,Bern,12345678901,12.5
d,9 kg,-999,5%,04/01/1970,Köln,2,
e,4 kg,0.5,1%,05/01/1970,Bern,2,9.5
"""
HEADER = "net weight,size,share,sold,town,store_id\n"


@pytest.fixture
def write(tmp_path):
    def write(text, name="new.csv"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def table(write):
    return read_table(write(KNOWN, "known.csv"), "price", drop="id", missing="-999")


@pytest.mark.parametrize("large", [False, True])
def test_the_same_file_gives_the_table_and_the_rows_without_a_target(write, monkeypatch, large):
    monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 0 if large else 10**6)
    table = read_table(write(KNOWN), "price", drop="id", missing="-999", stream=True)
    new = pickle.loads(pickle.dumps(table.schema)).read(write(KNOWN, "again.csv"))
    pd.testing.assert_frame_equal(new.X.loc[table.lines], table.loaded().X)
    np.testing.assert_array_equal(new.y, [10.5, 20.5, 12.5, np.nan, 9.5])
    assert np.isnan(new.X["size"][5])
    assert new.cells.to_csv(index=False, lineterminator="\n") == KNOWN
    assert not new.new_gaps.any(axis=None)
    assert not new.new_levels.any(axis=None)


def test_other_order_case_delimiter_and_marks(table, write):
    new = table.schema.read(
        write(
            "Offers\n\nTOWN;note;Store ID;SOLD;Share;SIZE;net_weight\n"
            "BERN;=1+1;2;01/02/1970;2,5 %;1.234;1.000,5 KG\n"
            "\n"
            "Ulm;007;12345678901;1970-01-03;3%;;\n"
            "-;;7;;4%;0,5;2kg\n"
        )
    )
    assert list(new.X) == list(table.X)
    np.testing.assert_array_equal(
        new.X[table.numbers],
        [[1000.5, 1234, 2.5, 31], [np.nan, np.nan, 3, 2], [2, 0.5, 4, np.nan]],
    )
    assert new.X["town"].tolist() == ["Bern", "Ulm", "(missing)"]
    assert list(new.X["town"].cat.categories) == ["Bern", "Köln", "Ulm", "(missing)"]
    assert (new.y, new.lines.tolist(), new.place) == (None, [4, 6, 7], "line")
    assert new.cells["note"].tolist() == ["=1+1", "007", ""]

    def flagged(flags):
        return [at for at, flag in flags.stack().items() if flag]

    assert flagged(new.new_levels) == [(6, "town"), (7, "store_id")]
    assert flagged(new.new_gaps) == [(6, "Net Weight"), (7, "sold"), (7, "town")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("size,share,sold,twon,store_id\n1,1%,1970-01-01,Bern,2\n", '"Net Weight", "town"\\.'),
        (
            HEADER + "5 lb,1,1%,,Bern,2\n",
            '"Net Weight" holds numbers in kg, but has "5 lb" on line 2',
        ),
        (HEADER + "5 kg,1 m,1%,,Bern,2\n", '"size" holds numbers, but has "1 m"'),
        (HEADER + "5 kg,big,1%,,Bern,2\n", '"size" holds numbers, but has "big"'),
        (HEADER + "5 kg,1,0.05,,Bern,2\n", '"share" holds numbers in %, but has "0.05"'),
        (HEADER + "5 kg,1,1%,45000,Bern,2\n", '"sold" holds dates.*"45000"'),
        (HEADER + "5 kg,1970-01-01,1%,,Bern,2\n", '"size" holds numbers'),
        (HEADER.replace(",", ";") + "5 kg;1,234;1%;;Bern;2\n", "--decimal"),
        (HEADER + "".join(f"5 kg,{v},1%,,Bern,2\n" for v in (1, 2, -99, -99)), "--missing=-99 "),
        (HEADER + HEADER, "no rows of data"),
    ],
)
def test_what_does_not_fit_is_named(table, write, text, message):
    with pytest.raises(ValueError, match=message):
        table.schema.read(write(text))


def test_spellings_of_missing_can_be_added(table, write):
    path = write(HEADER + "soon,-999,1%,,Bern,2\n")
    assert table.schema.read(path, missing="soon").X.iloc[0, :2].isna().all()
    with pytest.raises(TypeError, match="not drop"):
        table.schema.read(path, drop="size")


@pytest.mark.parametrize("kind", ["xlsx", "parquet"])
def test_stored_types(table, tmp_path, kind):
    def read(**changes):
        path, changed = tmp_path / f"new.{kind}", frame.assign(**changes)
        (changed.to_excel if kind == "xlsx" else changed.to_parquet)(path, index=False)
        return table.schema.read(path)

    cells = [[5.5, None, "1%", pd.Timestamp("1970-01-04"), "Köln", 12345678901.0]]
    frame = pd.DataFrame(cells, columns=HEADER.strip().split(","))
    new = read(tags=[[1, 2]])
    np.testing.assert_array_equal(new.X[table.numbers], [[5.5, np.nan, 1, 3]])
    assert not new.new_levels.any(axis=None)
    assert new.cells[["store_id", "tags"]].iloc[0].tolist() == ["12345678901", "[1, 2]"]
    assert new.remarks == ('"Net Weight" was taken to be in kg.',)
    for name, value in {"sold": 45000, "share": 0.05, "size": frame["sold"]}.items():
        with pytest.raises(ValueError, match=f'"{name}" holds'):
            read(**{name: value})


def test_a_doubtful_mark_follows_a_table_with_the_same_delimiter(write):
    schema = read_table(write("x;w;y\n1,5;3;1\n2,5;9;3\n0,5;4;7\n"), "y").schema
    assert schema.read(write("w;x\n1.234;1,234\n")).X.iloc[0].tolist() == [1.234, 1234]
    assert schema.read(write('w,x\n1.234,"1,234"\n')).X.iloc[0].tolist() == [1234, 1.234]
    assert schema.read(write("w;x\n1.234;2\n"), decimal="point").X["w"].tolist() == [1.234]


def test_a_row_of_units_must_agree(write):
    schema = read_table(write("x,w,y\nkg,m,s\n1.5,3,1\n2.5,9,3\n0.5,4,7\n"), "y").schema
    assert schema.read(write("w,x\nm,KG\n1,2\n")).X.iloc[0].tolist() == [2, 1]
    with pytest.raises(ValueError, match='"x" is in "lb", not kg'):
        schema.read(write("w,x\nm,lb\n1,2\n"))


def test_another_known_column_does_not_stand_in_for_its_namesake(write):
    schema = read_table(write("X,x,w,y\n1,1.5,3,1\n2,2.5,9,3\n3,0.5,4,7\n"), "y", drop="X").schema
    with pytest.raises(ValueError, match='no column "x"'):
        schema.read(write("X,w\n1,2\n"))


def test_a_file_of_one_column(write):
    schema = read_table(write("town,y\nNew York,1\nSão Paulo,3\nNew York,7\n"), "y").schema
    assert schema.read(write("Town\nnew york\nSão Paulo\n")).X["town"].cat.codes.tolist() == [0, 1]
    schema = read_table(write("x,y\n1.5,1\n2.5,3\n0.5,7\n"), "y").schema
    assert schema.read(write("x\n1,5\n2,25\n")).X["x"].tolist() == [1.5, 2.25]


@pytest.mark.parametrize(
    ("known", "cells", "y"),
    [
        ("yes no yes", ["YES", "", "maybe"], ["yes", None, "maybe"]),
        ("+ - +", ["-", "", "-"], ["-", None, "-"]),
        ("0.5 1 1", ["0.50", "", "1.0"], ["0.5", None, "1"]),
        ("0 1 1", ["1", "0", "1"], [1, 0, 1]),
    ],
)
def test_classes_keep_their_names(write, known, cells, y):
    def text(labels):
        return "x,y\n" + "".join(f"{at}.5,{label}\n" for at, label in enumerate(labels))

    schema = read_table(write(text(known.split())), "y").schema
    assert schema.read(write(text(cells))).y.tolist() == y


@pytest.mark.parametrize("target", ["", ",price"])
def test_totals_and_notes_are_no_new_rows(table, write, target):
    rows = ["a,1 kg,1,1%,,Bern,2", "b,,,,,,", "c,2 kg,3,1%,,Bern,2", "Total,3 kg,4,,,,"]
    rows += [",,,,,,", "From our survey,,,,,,"]
    text = f"id,{HEADER.strip()}{target}\n" + "".join(f"{row}{target[:1]}\n" for row in rows)
    new = table.schema.read(write(text))
    assert new.cells["id"].tolist() == ["a", "b", "c"]
    assert new.dropped_rows == {"totals": 1, "notes": 1}
