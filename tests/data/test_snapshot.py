"""A result notices a change to the X that it could not copy, and keeps its own y."""

import numpy as np
import pandas as pd
import pytest
from oracle import regression
from scipy import sparse
from sklearn.linear_model import Ridge

import leaveout as lo
from leaveout._data.snapshot import Fingerprint

N = 9000
CODES = np.arange(N) % 2
NUMBERS = ["float32", "int8", "bool", "Int64", "boolean", "float64[pyarrow]", "datetime64[s]"]
TEXT = ["object", "str", "string[pyarrow]", "category"]


@pytest.mark.parametrize("dtype", NUMBERS + TEXT)
@pytest.mark.parametrize("rows", [[1001], [1001, 1002]], ids=["one cell", "a swap"])
def test_a_change_to_any_kind_of_column(dtype, rows):
    column = pd.Series(CODES.astype(str) if dtype in TEXT else CODES).astype(dtype)
    X = pd.DataFrame({"gaps": np.where(CODES, np.nan, 1), "k": column})
    mark = Fingerprint.of(X)
    assert mark.matches(X)
    for row in rows:
        X.iloc[row, 1] = X.iloc[1 - row % 2, 1]
    assert not mark.matches(X)


def mapped(X, folder):
    np.save(folder / "X.npy", X)
    return np.load(folder / "X.npy", mmap_mode="r+")


LAYOUTS = {
    "rows": lambda X, _: X,
    "columns": lambda X, _: np.asfortranarray(X),
    "strided": lambda X, _: X[::-1, ::2],
    "objects": lambda X, _: X.astype(object),
    "mapped": mapped,
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_changes_to_an_array_that_keep_its_sum(name, tmp_path):
    X = LAYOUTS[name](regression(N, 4)[0], tmp_path)
    for new in (X[[1002, 1001], 0], -X[[1002, 1001], 0]):
        mark = Fingerprint.of(X)
        assert mark.matches(X)
        X[[1001, 1002], 0] = new
        assert not mark.matches(X)


def test_a_sparse_entry_that_moves():
    X = sparse.csr_array((np.ones(N), CODES, np.arange(N + 1)))
    mark = Fingerprint.of(X)
    assert mark.matches(X)
    X.indices[1001] = 0
    assert not mark.matches(X)


def test_a_read_only_y_is_copied_too():
    X, y = regression(30, 2)
    expected = lo.loo(Ridge(), X, y).score("r2")
    y.flags.writeable = False
    result = lo.loo(Ridge(), X, y)
    y.flags.writeable = True
    y[:15] = 0
    assert result.score("r2") == expected
