"""Statistics of columns without a set of rows, against NumPy on the rows that are left."""

import numpy as np
import pytest
from scipy import sparse

from leaveout._data.blocks import ArrayBlocks, Block
from leaveout._steps.columns import Column
from leaveout._steps.design import Design
from leaveout._steps.order import ColumnOrder
from leaveout._steps.statistics import Standardizer


def drawn(seed):
    """A table with ties, zeros and columns that are nearly empty, and some sets of its rows."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(12, 9)).round(seed % 2) * (rng.random((12, 9)) < rng.random(9))
    return rng, X, np.array([rng.permutation(12)[: seed % 8] for _ in range(6)])


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize("form", ["dense", "sparse", "gaps", "filled"])
def test_quantiles_and_extremes(form):
    for seed in range(24):
        rng, X, table = drawn(seed)
        if form in ("gaps", "filled"):
            X[rng.random(X.shape) < 0.3] = np.nan
        columns = np.array([0, 2, 3, 5, 8])
        order = ColumnOrder.of(sparse.csr_array(X) if form == "sparse" else X, columns)
        left = np.array([np.delete(X, rows, axis=0) for rows in table])[:, :, columns]
        known = ~np.isnan(left).all(axis=1)
        for found, extreme in zip(
            order.extremes(X[table], columns), (np.nanmin, np.nanmax), strict=True
        ):
            np.testing.assert_array_equal(found[known], extreme(left, axis=1)[known])
        fill = rng.normal(size=(6, 9)) if form == "filled" else None
        left = left if fill is None else np.where(np.isnan(left), fill[:, None, columns], left)
        for fraction in (0, 0.3, 0.5, 1):
            found = order.quantiles(X[table], fraction, columns, fill)
            expected = np.nanquantile(left, fraction, axis=1)
            np.testing.assert_allclose(found[known], expected[known], atol=1e-14)


def test_columns_that_lose_their_spread_are_recounted_together(monkeypatch):
    X = np.eye(30) * 1e9 + np.arange(30)[:, None] % 2 * (np.arange(30) < 15)
    whole = Block(slice(0, 30), X, np.zeros((30, 1)), None)
    columns = [Column(str(j), scaler=Standardizer(True, True)) for j in range(30)]
    design = Design(ArrayBlocks(whole, 1), columns, whole)
    assert design.steps.refitted
    passes, reduce = [], design.reduce
    monkeypatch.setattr(design, "reduce", lambda *given: passes.append(1) or reduce(*given))
    fit = design.affine(np.arange(30)[:, None])
    left = np.array([np.delete(X, row, axis=0) for row in range(30)])
    np.testing.assert_allclose(fit.center, left.mean(axis=1), rtol=1e-12)
    np.testing.assert_allclose(fit.scale, np.where(left.any(1), left.std(axis=1), 1), rtol=1e-12)
    assert len(passes) == 2
