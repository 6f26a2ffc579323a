"""A table on its way through a pipeline, with what is known of its columns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

from leaveout._data.arrays import to_host
from leaveout._data.blocks import ArrayBlocks, Block
from leaveout._data.dataset import Labels
from leaveout._data.finite import check_finite
from leaveout._data.memory import may_keep
from leaveout._data.numeric import column_names
from leaveout._dispatch.reader import Unsupported
from leaveout._dispatch.stages import Encode, Stage, float_type, through
from leaveout._steps.columns import Column, numbered_columns
from leaveout._steps.design import Design
from leaveout._steps.states import Expansion
from leaveout._steps.statistics import Scaler
from leaveout._steps.watch import Watch
from leaveout._types import Floats, Ints


@dataclass
class Findings:
    """What the steps of one pipeline report as they are read.

    Attributes
    ----------
    rows : (rows,)
        The positions of the rows that flow through.
    labels : Labels
        Those of all rows.
    converted : bool
        Whether scikit-learn would hold X in another kind of frame.
    complete : bool
        Whether those are all rows. If not, they must include every row of each rare level.
    watches : list of Watch
        Changes that always need a refit.
    level_watches : list of Watch
        Lost levels, which need a refit only if a column of zeros is not harmless.
    levels_mixed : bool
        Whether a later step mixes level columns into others.
    categorical : list of callable
        Functions that make, from X, the tables whose levels some step learns.
    """

    rows: Ints
    labels: Labels
    converted: bool
    complete: bool
    watches: list[Watch] = field(default_factory=list)
    level_watches: list[Watch] = field(default_factory=list)
    levels_mixed: bool = False
    categorical: list[Encode] = field(default_factory=list)


@dataclass(frozen=True)
class Flow:
    """`table` is `encode(X)`: the row-wise steps so far. `columns` say what each fold adds to it.

    `is_sparse` says whether scikit-learn would hold a sparse matrix here, and `dtypes` in which
    types it would hold the columns. There are none while `table` is just what it would hold.
    `varying` has the selectors or expansions so far, each after the position of its first column.
    """

    table: Any
    columns: tuple[Column, ...]
    findings: Findings
    stages: tuple[Stage, ...] = ()
    is_sparse: bool = False
    dtypes: frozenset[np.dtype] = frozenset()
    varying: tuple[tuple[int, Any], ...] = ()

    @classmethod
    def start(cls, X: Any, findings: Findings, new_gaps: Sequence[int]) -> "Flow":
        names = column_names(X) if hasattr(X, "columns") or len(X.shape) != 2 else None
        columns = numbered_columns(X.shape[1]) if names is None else tuple(map(Column, names))
        if new_gaps:
            columns = tuple(replace(c, new_gaps=j in new_gaps) for j, c in enumerate(columns))
        return cls(X, columns, findings, (), sparse.issparse(X))

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def encode(self) -> Encode:
        return partial(through, self.stages)

    def then(self, stage: Stage, table: Any = None, **changes: Any) -> "Flow":
        """The flow after a row-wise `stage`; pass its `table` if that is already at hand."""
        table = through([stage], self.table) if table is None else table
        return replace(self, table=table, stages=(*self.stages, stage), **changes)

    def numbers(self) -> "Flow":
        """The flow with a numeric table, which may be wider in type than scikit-learn's."""
        dtypes = self.dtypes or frozenset([float_type(self.table)])
        return self.then(("numbers", self.names), dtypes=dtypes)

    @property
    def eps(self) -> float:
        """The precision that scikit-learn would work in."""
        common = np.result_type(*self.dtypes or [float_type(self.table)])
        return float(np.finfo(common if common.kind == "f" else float).eps)

    def comparable(self, step: Any) -> "Flow":
        """The flow as input to a `step` that compares values: 0.3 in float32 is above 0.3."""
        if any(dtype.kind == "f" and dtype.itemsize < 8 for dtype in self.dtypes):
            name = type(step).__name__
            raise Unsupported(f"{name} compares values that an earlier step rounds to float32")
        return self.then(("host",))

    @property
    def has_gaps(self) -> bool:
        """For a numeric table, whether these rows or new ones lack any value."""
        values = self.table.data if sparse.issparse(self.table) else to_host(self.table)
        return any(column.new_gaps for column in self.columns) or bool(np.isnan(values).any())

    def settled(self, step: Any) -> "Flow":
        """The flow as input to a `step` that needs final values, not ones that folds adjust."""
        self.require_fixed_columns(step)
        if not any(column.learns for column in self.columns):
            return self
        idle = self.findings.complete and not any(column.scaler for column in self.columns)
        if not idle or self.has_gaps:
            name = type(step).__name__
            raise Unsupported(f"{name} comes after a scaler or imputer, so its output changes too")
        return replace(self, columns=tuple(replace(c, imputer=None) for c in self.columns))

    def scaled(self, scaler: Scaler) -> "Flow":
        """The flow after a `scaler`, which each fold refits."""
        if any(column.scaler for column in self.columns):
            raise Unsupported("a column passes through two scalers")
        if self.is_sparse and scaler.shifts:
            raise Unsupported("a scaler that shifts its input is given a sparse matrix")
        if not scaler.shifts and not scaler.stretches:
            return self.numbers()
        if scaler.ordered:
            self.require_all_rows("a scaler that reads the order of values")
        columns = tuple(
            Column(c.name, c.imputer, scaler, c.level, c.new_gaps) for c in self.columns
        )
        return replace(self.numbers(), columns=columns)

    def mapped(self, step: Any) -> "Flow":
        """The flow after a copy of a `step` that treats each row by itself, and learns nothing."""
        self.numbers().check_finite()
        self.mix_levels()
        fitted = giving_arrays(clone(step))
        fitted.set_params(**{"copy": True} if "copy" in fitted.get_params() else {})
        flow = self.then(("transform", fitted.fit(self.table)))
        names = fitted.get_feature_names_out(self.names)
        return replace(flow, columns=tuple(Column(str(name)) for name in names))

    def expanded(self, step: Any, function: Callable[[Floats], Floats]) -> "Flow":
        """The flow after a row-wise `function` of values that folds adjust."""
        self.require_fixed_columns(step)
        self.mix_levels()
        flow, name = self.numbers(), type(step).__name__
        inputs = flow.design(name)
        with np.errstate(all="ignore"):
            values = inputs.steps.full.apply(inputs.whole.X[:1])
        width = function(values).shape[1] if np.isfinite(values).all() else 0
        if width < len(flow.columns):
            raise Unsupported(f"{name} is given a constant column, or drops some that folds adjust")
        columns = [replace(column, scaler=None, level=False) for column in flow.columns]
        columns += [Column(f"{name} {j}") for j in range(len(columns), width)]
        made = {"columns": tuple(columns), "varying": ((0, Expansion(inputs, function, width)),)}
        return flow.then(partial(_widened, width), is_sparse=False, **made)

    def design(self, what: str) -> Design:
        """The numeric table as a dense design of its own, for a step that folds refit from it."""
        self.require_all_rows(what)
        if sparse.issparse(self.table) and not may_keep(np.prod(self.table.shape, dtype=float)):
            raise Unsupported(f"{what} is given a large sparse matrix")
        X, rows = to_host(self.table), self.findings.rows
        doubtful = np.flatnonzero(~np.isfinite(X.sum(axis=0)))
        if any(self.columns[j].imputer is None or np.isinf(X[:, j]).any() for j in doubtful):
            raise Unsupported(f"{what} is given missing or infinite values")
        whole = Block(
            slice(0, len(rows)), X if X.dtype.kind == "f" else X.astype(float), rows, None
        )
        return Design(ArrayBlocks(whole, 1), self.columns, whole)

    def mix_levels(self) -> None:
        """Record that a step treats a lost level, if there can be one, unlike a column of zeros."""
        self.findings.levels_mixed |= any(column.level for column in self.columns)

    def require_fixed_columns(self, step: Any) -> None:
        if self.varying:
            name = type(step).__name__
            raise Unsupported(f"{name} comes after a step whose columns change with each fold")

    def require_all_rows(self, what: str) -> None:
        if not self.findings.complete:
            raise Unsupported(f"{what} needs all rows in memory")

    def check_finite(self) -> None:
        rows = self.findings.rows
        check_finite(
            self.names, np.zeros(len(self.columns), bool), Block(rows, self.table, rows, None)
        )

    def select(self, positions: Ints) -> "Flow":
        """A branch that starts with some of the columns."""
        branch = replace(self, stages=(), columns=tuple(self.columns[j] for j in positions))
        if np.array_equal(positions, np.arange(len(self.columns))):
            return branch.then(("host",))
        return branch.then(("select", positions))


def _widened(width: int, table: Any) -> Floats:
    return np.pad(to_host(table).astype(float), ((0, 0), (0, width - table.shape[1])))


def giving_arrays(step: Any) -> Any:
    """The step, set to give arrays whatever scikit-learn's global output setting is."""
    return step.set_output(transform="default")


def unchanged(table: Any) -> Any:
    return table
