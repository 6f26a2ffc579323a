"""Checks on the per-row inputs: targets, weights and group labels."""

from functools import partial
from typing import Any

import numpy as np

from leaveout._data.arrays import is_lazy
from leaveout._data.finite import LARGEST, is_usable, reject_unusable
from leaveout._data.per_row import by_chunk, rows_where, rowwise
from leaveout._errors import RowsError
from leaveout._types import Array, Ints, Mask


def numeric_targets(y: Array) -> Array:
    """A float64 (rows, targets) copy of y."""
    if y.ndim > 2 or 0 in y.shape[1:]:
        raise ValueError(
            f"y must have one value, or one row of values, a row; got shape {y.shape}."
        )
    return _finite_numbers("y", y[:, None] if y.ndim == 1 else y)


def class_codes(y: Array) -> tuple[Array, np.ndarray]:
    """The code of each row's class, and the sorted classes."""
    y = _one_column("y for a classifier", y)
    _reject_missing("y", y)
    try:
        classes = np.unique(np.concatenate(by_chunk(_distinct, y)))
    except TypeError:
        raise ValueError("y mixes text and numbers. Give all classes one type.") from None
    if classes.dtype == object and not isinstance(classes[0], str):
        classes = np.array(classes.tolist())
    if len(classes) < 2:
        raise ValueError(f"y has only one class, {classes.tolist()[0]!r}; a classifier needs two.")
    if classes.dtype.kind == "f" and (odd := classes[classes % 1 != 0]).size:
        raise ValueError(
            f"y has continuous values such as {odd[0]:g}, but the model is a classifier. "
            "Use a regressor, or give class labels."
        )
    return rowwise(partial(np.searchsorted, classes), y), classes


def weights(values: Array) -> Array:
    """A float64 copy of the sample weights."""
    values = _finite_numbers("sample_weight", _one_column("sample_weight", values)[:, None])[:, 0]
    if len(negative := rows_where(lambda part: part < 0, values)):
        row = negative[0]
        raise RowsError("sample_weight is negative at ", [row], f": {float(values[row]):g}.")
    positive = sum(by_chunk(np.count_nonzero, values))
    if positive < 2:
        raise ValueError(f"sample_weight must be above zero for at least 2 rows, not {positive}.")
    return values


def group_codes(groups: np.ndarray) -> Ints:
    """The code of each row's group."""
    groups = _one_column("groups", groups)
    _reject_missing("groups", groups)
    try:
        labels, codes = np.unique(groups, return_inverse=True)
    except TypeError:
        raise ValueError("groups mixes text and numbers. Give all labels one type.") from None
    if len(labels) < 2:
        raise ValueError(f"There is only one group, {labels.tolist()[0]!r}; at least 2 are needed.")
    return codes


def _distinct(values: np.ndarray) -> np.ndarray:
    # Hashing first spares sorting millions of Python strings.
    return np.array(list(set(values)), object) if values.dtype == object else np.unique(values)


def _one_column(what: str, values: Array) -> Array:
    if values.ndim == 2 and values.shape[1] == 1:
        return values[:, 0]
    if values.ndim != 1:
        raise ValueError(f"{what} must have one value a row; got shape {values.shape}.")
    return values


def _missing(values: np.ndarray) -> Mask:
    if values.dtype.kind in "fc":
        return ~np.isfinite(values)
    if values.dtype.kind in "OMm":
        import pandas as pd

        return np.asarray(pd.isna(values))
    return np.zeros(values.shape, bool)


def _reject_missing(what: str, values: Array) -> None:
    if len(rows := rows_where(_missing, values)):
        raise RowsError(f"{what} has a missing (NaN) or infinite value at ", rows[:1], ".")


def _finite_numbers(what: str, values: Array) -> Array:
    values = rowwise(partial(_floats, what), values)
    if not all(by_chunk(is_usable, values)):
        rows = rows_where(lambda part: ~(np.abs(part) < LARGEST).all(axis=1), values)[:1]
        names = None if values.shape[1] == 1 else [str(j) for j in range(values.shape[1])]
        bad = values[rows]
        reject_unusable(what, bad.compute() if is_lazy(bad) else bad, rows, names)
    return values


def _floats(what: str, values: np.ndarray) -> Any:
    if values.dtype.kind in "cMm":
        raise ValueError(f"{what} must be real numbers, not {values.dtype}.")
    try:
        if values.dtype == object:
            values = np.where(_missing(values), np.nan, values)
        return values.astype(np.float64)
    except (TypeError, ValueError) as error:
        advice = " For class labels, use a classifier." if what == "y" else ""
        raise ValueError(f"{what} must be numbers ({error}).{advice}") from None
