"""One-hot encoding by distinct values gives what scikit-learn gives for all rows."""

import numpy as np
import pandas as pd
import pytest
from oracle import in_batches
from sklearn.preprocessing import OneHotEncoder

from leaveout._dispatch.flow import unchanged
from leaveout._dispatch.levels import distinct_values, one_hot, rows_of_each_level

N = 3000


def tables():
    rng = np.random.default_rng(0)
    words = rng.choice(["a", "bb", "c", "late"], (N, 2))
    numbers = rng.choice([0.5, -1, 7, np.nan], (N, 3))
    frame = pd.DataFrame({"w": pd.Categorical(words[:, 0], ["c", "bb", "a", "late", "unused"])})
    frame["n"], frame["flag"], frame["text"] = numbers[:, 0], words[:, 1] == "a", words[:, 1]
    frame.loc[::7, "w"] = np.nan
    mixed = frame.astype({"text": object})
    mixed.loc[::3, "text"], mixed.loc[1::3, "text"] = None, np.nan
    return {"words": words, "numbers": numbers, "frame": frame, "None and NaN": mixed}


@pytest.mark.filterwarnings("ignore:Found unknown categories")
@pytest.mark.parametrize("drop", [None, "first", "if_binary"])
@pytest.mark.parametrize("name", tables())
@pytest.mark.parametrize("known", [3, N], ids=["unknown levels", "all levels"])
def test_one_hot(name, drop, known):
    table = tables()[name]
    options = {"drop": drop, "handle_unknown": "ignore"}
    expected = OneHotEncoder(**options).fit(table[:known]).transform(table)
    found = one_hot(OneHotEncoder(**options).fit(distinct_values(table[:known])[0]), table)
    assert type(found) is type(expected)
    np.testing.assert_array_equal(found.toarray(), expected.toarray())


def test_the_rows_kept_for_levels_are_few_and_hold_every_rare_one():
    X = np.random.default_rng(0).integers(5, size=(20_000, 1))
    X[[7_000, 19_999]], X[12_345] = 8, 9
    blocks = in_batches(X, 500).blocks(X.astype(float), None, 2)
    found = rows_of_each_level(blocks, [unchanged], blocks.take(np.arange(10)))
    assert {7_000, 19_999, 12_345} <= set(found.positions)
    assert len(set(found.positions)) == len(found) < 200
    np.testing.assert_array_equal(found.X, X[found.positions])
    assert np.ptp(found.positions[found.X[:, 0] == 0]) > 10_000
