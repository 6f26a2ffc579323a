"""Identifiers, serial numbers and codes for "missing", in small files and in streamed ones."""

import numpy as np
import pandas as pd
import pytest

from leaveout import read_table
from leaveout._tables import delimited, limits

N = 120
WHO = np.repeat(np.arange(30), 4)
RNG = np.random.default_rng(0)
MIXED = RNG.permutation(WHO)
LEVEL = RNG.normal(40, 12, N).round(1)
SKEWED = np.exp(RNG.normal(4, 1.2, N)).round(1)


@pytest.fixture(params=["small", "large text", "large parquet"])
def read(request, tmp_path, monkeypatch):
    if request.param != "small":
        monkeypatch.setattr(limits, "IN_MEMORY_BYTES", 0)
        monkeypatch.setattr(delimited, "_BLOCK_CHARACTERS", 900)

    def read(columns, **options):
        frame = pd.DataFrame({"y": LEVEL[::-1], "other": np.cos(np.arange(N)).round(4)} | columns)
        if request.param == "large parquet":
            frame.to_parquet(tmp_path / "table", row_group_size=50)
        else:
            frame.to_csv(tmp_path / "table", index=False)
        return read_table(tmp_path / "table", "y", **options)

    return read


def same_partition(one, other):
    return (pd.factorize(one)[0] == pd.factorize(other)[0]).all()


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("Animal ID", [f"A{k}" for k in MIXED]),
        ("subject#", 300 + 7 * MIXED),
        ("PatientNo", MIXED * 1.0),
        ("rat", MIXED + 1),
        ("pid", MIXED + 1),
        ("store_id", MIXED % 6),
        ("participant", np.array(["Ann", "Bo", "Cy", "Di", "Ed"])[MIXED % 5]),
        ("who", [f"S{k:02}" for k in WHO]),
        ("id", np.minimum(np.arange(N), N - 4)),
    ],
)
def test_a_repeated_identifier_gives_the_groups(read, name, cells):
    table = read({name: cells})
    assert list(table.X) == ["other"]
    assert same_partition(table.groups, np.array(cells))


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("species_id", MIXED % 6),
        ("patient", np.array(["yes", "no"])[MIXED % 2]),
        ("animal", np.array(["cat", "dog", "hen", "owl", "ox"])[MIXED % 5]),
        ("child", MIXED % 5),
        ("fish", np.minimum(SKEWED // 20, 15)),
        ("mother", 60 + MIXED / 2),
        ("shop", [f"v{k}" for k in MIXED]),
        ("paid", MIXED),
        ("PID", MIXED % 7),
    ],
)
def test_other_repeated_values_stay_features(read, name, cells):
    table = read({name: cells})
    assert table.groups is None
    assert name in table.X


def test_options_say_what_becomes_of_an_identifier(read):
    columns = {"site_id": MIXED % 6, "subject": WHO}
    assert same_partition(read(columns).groups, WHO)
    assert same_partition(read(columns, features=["other"]).groups, WHO)
    assert same_partition(read(columns, groups="site_id").groups, MIXED % 6)
    known = read({"subject": WHO}, category=["subject"])
    assert (known.groups, known.categories) == (None, ["subject"])
    assert read({"subject": WHO}, drop=["subject"]).groups is None


def test_rows_without_an_identifier_are_each_on_their_own(read):
    groups = read({"subject": np.where(WHO == 3, np.nan, WHO)}).groups
    assert same_partition(groups, np.where(WHO == 3, -np.arange(N), WHO))


@pytest.mark.parametrize(
    ("name", "cells", "kept"),
    [
        ("entry", 5001 + np.arange(N), False),
        ("entry", np.arange(N, 0, -1), False),
        ("entry", np.arange(N) * 7 % N, False),
        ("entry", 900 + np.cumsum(1 + MIXED % 3), False),
        ("X", 1 + np.arange(N), False),
        ("Invoice No", np.arange(N) * 7919 % 100_003, False),
        ("Dose (mg)", 1 + np.arange(N), True),
        ("birth_year", 1900 + np.arange(N), True),
        ("sales", np.arange(N) * 7919 % 100_003, True),
        ("sales", np.sort(RNG.integers(0, 2 * N, N)), True),
    ],
)
def test_serial_numbers_are_no_features_unless_asked_for(read, name, cells, kept):
    assert (name in read({name: cells}).X) == kept
    assert read({name: cells}, features=[name]).numbers == [name]


def coded(values, *codes):
    values = np.array(values, float)
    values[60 : 60 + 3 * len(codes)] = np.repeat(codes, 3)
    return values


@pytest.mark.parametrize("column", ["x", "y"])
@pytest.mark.parametrize(
    ("values", "codes"),
    [
        (LEVEL, [-200]),
        (SKEWED, [-200]),
        (LEVEL - 40, [-999.9]),
        (LEVEL, [-9999, 998, 999]),
        (MIXED % 5, [99]),
        (LEVEL, [1e30]),
    ],
)
def test_a_code_for_missing_stops_the_reading(read, column, values, codes):
    columns, typed = {column: coded(values, *codes)}, [f"{code:g}" for code in codes]
    with pytest.raises(
        ValueError, match=rf'"{column}" \(3 times, first on (line 62|row 61)\)'
    ) as e:
        read(columns)
    assert all(
        f"--{flag}={code}" in str(e.value) for code in typed for flag in ("missing", "not-missing")
    )
    gaps, numbers = read(columns, missing=typed), read(columns, not_missing=typed)
    assert len(gaps.X.dropna()) == N - 3 * len(codes)
    np.testing.assert_array_equal(numbers.y if column == "y" else numbers.X["x"], columns[column])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("x", coded(LEVEL + 500, 0)),
        ("x", np.minimum(10 * SKEWED, 999)),
        ("x", coded(LEVEL, 500)),
        ("price", coded(LEVEL, 999)),
        ("x", coded(np.array([19, 49, 199])[MIXED % 3], 999)),
        ("x", np.maximum(4 * LEVEL - 200, -100)),
        ("x", MIXED % 3 - 1),
        ("x", np.r_[-999, LEVEL[1:]]),
    ],
)
def test_ordinary_extremes_raise_no_alarm(read, name, values):
    np.testing.assert_allclose(read({name: values}).X[name], values)


def test_an_identifier_may_be_raw_bytes(tmp_path):
    pd.DataFrame({"y": LEVEL, "a": SKEWED, "id": [bytes([200, k]) for k in MIXED]}).to_parquet(
        tmp_path / "t"
    )
    assert same_partition(read_table(tmp_path / "t", "y").groups, MIXED)
