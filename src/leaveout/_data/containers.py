"""The containers that callers bring, as the few kinds that everything else handles."""

from typing import Any

import numpy as np
from array_api_compat import is_torch_array
from scipy.sparse import issparse

from leaveout._data.arrays import is_lazy, on_device, to_host
from leaveout._data.chunks import RowSource


def as_table(X: Any, what: str = "X") -> Any:
    """X as an array, a CSR matrix or a pandas data frame, unless it is lazy."""
    if is_lazy(X) or isinstance(X, RowSource):
        return X
    if issparse(X):
        X = X.tocsr()
        if not X.has_canonical_format:
            X = X.copy()
            X.sum_duplicates()
    elif isinstance(X, np.ndarray):
        X = np.ma.filled(X.astype(float), np.nan) if np.ma.isMaskedArray(X) else X
        X = X if isinstance(X, np.memmap) else np.asarray(X)
    elif is_torch_array(X):
        X = X.detach()
    elif not is_pandas(X) and not on_device(X):
        X = _converted(what, X)
    if not X.shape:
        raise TypeError(f"{what} must be a table of rows, not a single value.")
    if len(X.shape) > 1 and X.shape[1] == 0:
        raise ValueError(f"{what} has no columns.")
    return X


def _converted(what: str, X: Any) -> Any:
    import narwhals as nw

    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"{what} is a lazy frame. Collect it first.")
    if isinstance(frame, nw.DataFrame):
        table = frame.to_pandas()
        for column in frame.iter_columns():
            if column.dtype in (nw.String, nw.Categorical, nw.Enum) and column.null_count():
                # scikit-learn sees these nulls as None, which its steps tell apart from NaN.
                texts = table[column.name].astype(object)
                table[column.name] = texts.where(texts.notna(), None)
        return table
    try:
        array = np.asarray(X)
    except ValueError:
        return np.fromiter(X, object)
    # NumPy would turn the numbers of a mixed table into text.
    return np.array(X, object) if array.dtype.kind in "US" else array


def as_column(values: Any, what: str) -> np.ndarray:
    """Targets, weights or groups as a host array, with NaN under a mask."""
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(object), np.nan)
    values = to_host(values)
    if values.ndim == 0:
        raise ValueError(f"{what} must have one value a row, not the single value {values}.")
    return values


def is_pandas(value: Any) -> bool:
    return hasattr(value, "iloc") and not is_lazy(value)
