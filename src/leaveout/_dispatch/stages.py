"""The row-wise part of a pipeline, as plain data that one function runs.

A stage is a name from `_STAGES` and its arguments. Predictors are stored with their stages, so a
name never changes its meaning. A stage that is never stored may be a function of the table.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from leaveout._data.arrays import off_device, on_device, take_columns, take_rows, to_host
from leaveout._data.memory import require_memory
from leaveout._data.numeric import numeric
from leaveout._dispatch.levels import one_hot
from leaveout._types import Array

Encode = Callable[[Any], Any]
Stage = tuple[Any, ...] | Encode


def through(stages: Sequence[Stage], table: Any) -> Any:
    """What the `stages` make of `table`."""
    for stage in stages:
        table = stage(table) if callable(stage) else _STAGES[stage[0]](table, *stage[1:])
    return table


def keeps_columns_apart(stages: Sequence[Stage]) -> bool:
    """Whether the stages only pick, convert and one-hot encode, so that no columns are mixed."""
    plain = ("host", "select", "numbers", "dense", "one_hot")
    return all(
        not callable(stage)
        and (all(map(keeps_columns_apart, stage[1])) if stage[0] == "join" else stage[0] in plain)
        for stage in stages
    )


def side_by_side(tables: Sequence[Array], keep_sparse: bool) -> Array:
    """Numeric tables as one, sparse if `keep_sparse`."""
    if keep_sparse:
        return sparse.hstack(
            [sparse.csr_array(off_device(table)) for table in tables], format="csr"
        )
    if len(tables) == 1 and isinstance(tables[0], np.ndarray):
        return tables[0]
    widths = np.cumsum([0] + [table.shape[1] for table in tables])
    require_memory(float(tables[0].shape[0]) * widths[-1], f"A table of {widths[-1]:,} columns")
    joined = np.empty((tables[0].shape[0], widths[-1]), order="F")
    for table, start, stop in zip(tables, widths, widths[1:], strict=False):
        if sparse.issparse(table) and table.dtype == joined.dtype:
            table.toarray(out=joined[:, start:stop])
        else:
            joined[:, start:stop] = to_host(table)
    return joined


def float_type(table: Any) -> np.dtype:
    """The type that scikit-learn's steps would convert `table` to."""
    row = off_device(take_rows(table, slice(0, 1))) if on_device(table) else table
    dtypes = set(row.dtypes.to_numpy()) if hasattr(row, "iloc") else {row.dtype}
    plain = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes)
    common = np.result_type(*dtypes) if plain else np.dtype(float)
    return common if common.kind == "f" else np.dtype(float)


def _joined(table: Any, branches: Sequence[Sequence[Stage]], keep_sparse: bool) -> Array:
    return side_by_side([through(branch, table) for branch in branches], keep_sparse)


def _in_own_type(table: Any, names: Sequence[str]) -> Array:
    return numeric(table, names).astype(float_type(table), copy=False)


_STAGES: dict[str, Callable[..., Any]] = {
    "host": off_device,
    "select": take_columns,
    "numbers": numeric,
    "float64": lambda table: off_device(table).astype(np.float64, copy=False),
    "own_float": _in_own_type,
    "dense": lambda table: side_by_side([table], keep_sparse=False),
    "join": _joined,
    "transform": lambda table, fitted: fitted.transform(table),
    "one_hot": lambda table, encoder: one_hot(encoder, table),
}
