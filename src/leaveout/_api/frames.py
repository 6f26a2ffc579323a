"""Columns for the results' data frames."""

import numpy as np

from leaveout._types import Array


def target_columns(arrays: dict[str, Array]) -> dict[str, np.ndarray]:
    """One column for each array, or `name_0`, `name_1`, ... where there are several targets."""
    columns = {}
    for name, array in arrays.items():
        values = np.asarray(array)
        if values.ndim == 1:
            columns[name] = values
        else:
            columns |= {f"{name}_{j}": column for j, column in enumerate(values.T)}
    return columns
