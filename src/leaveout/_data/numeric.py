"""Tables as matrices of numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from leaveout._data.arrays import on_device
from leaveout._types import Array, Floats


def column_names(table: Any) -> list[str]:
    """How error messages name the columns."""
    if len(table.shape) != 2:
        raise ValueError(
            f"X must have two dimensions, rows and columns, but has shape {tuple(table.shape)}. "
            "For a single feature, pass X.reshape(-1, 1)."
        )
    return [repr(name) for name in getattr(table, "columns", range(table.shape[1]))]


def numeric_columns(table: Any) -> tuple[Floats, list[str]]:
    """The columns of a dense host table that hold numbers, and their names."""
    if hasattr(table, "select_dtypes"):
        table = table.select_dtypes(["number", "bool"])
        return table.to_numpy(float, na_value=np.nan), column_names(table)
    if isinstance(table, np.ndarray) and table.ndim == 2 and table.dtype.kind in "biuf":
        return np.asarray(table, dtype=float), column_names(table)
    return np.empty((0, 0)), []


def numeric(table: Any, names: Sequence[str]) -> Array:
    """The table as a numeric matrix with NaN for gaps, without a copy where it already is one."""
    if on_device(table):
        return table
    is_frame = hasattr(table, "iloc")
    dtypes = set(table.dtypes.to_numpy()) if is_frame else {table.dtype}
    kinds = {dtype.kind for dtype in dtypes}
    if not kinds <= set("biuf"):
        return _converted(table, names)
    if is_frame:
        plain = all(isinstance(dtype, np.dtype) for dtype in dtypes)
        return table.to_numpy(float) if plain else table.to_numpy(float, na_value=np.nan)
    if issparse(table):
        # Never one of SciPy's *_matrix classes, for which `*` is the matrix product.
        return csr_array(table, dtype=float)
    return table.astype(float) if kinds == {"b"} else np.asarray(table)


def _converted(table: Any, names: Sequence[str]) -> Array:
    import pandas as pd

    frame = pd.DataFrame(table)
    matrix = np.empty(frame.shape, order="F")
    for j, (name, (_, column)) in enumerate(zip(names, frame.items(), strict=True)):
        if column.dtype.kind in "cMm":
            raise ValueError(f"Column {name} of X holds {column.dtype}. Turn it into real numbers.")
        try:
            matrix[:, j] = column.astype(object).where(column.notna(), np.nan)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"Column {name} of X is not numeric ({error}). Drop it, or encode it with a "
                "OneHotEncoder in a ColumnTransformer."
            ) from None
    return matrix
