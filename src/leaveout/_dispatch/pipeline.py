"""The steps ahead of a model, read into a design."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.pipeline import Pipeline

from leaveout._data.arrays import on_device
from leaveout._data.blocks import ArrayBlocks, Block, Blocks
from leaveout._data.dataset import Dataset
from leaveout._dispatch import steps as step_adapters
from leaveout._dispatch.flow import Findings, Flow
from leaveout._dispatch.levels import rows_of_each_level
from leaveout._dispatch.reader import Params, Reader, Reading, Unsupported, find_reader
from leaveout._dispatch.stages import Encode, Stage, side_by_side, through
from leaveout._steps.design import Design
from leaveout._steps.selection import Selector, Selectors
from leaveout._steps.states import Expansions, Varying
from leaveout._steps.watch import Watch
from leaveout._types import Array, Ints

# One-hot columns stay sparse from this width and below this share of ones.
_SPARSE_COLUMNS = 200
_SPARSE_DENSITY = 0.1


@dataclass(frozen=True)
class Encoding:
    """A design, how to encode new rows for it, and which folds it does not describe."""

    design: Design
    stages: tuple[Stage, ...]
    watches: tuple[Watch, ...] = ()
    is_sparse: bool = False
    varying: Varying | None = None

    @property
    def encode(self) -> Encode:
        return partial(through, self.stages)


def unpack(model: Any) -> tuple[list[Any], Any, str]:
    """The steps ahead of the final model, that model, and the prefix of its parameters."""
    steps: list[Any] = []
    prefix = ""
    while type(model) is Pipeline and model.steps:
        steps += [step for _, step in model.steps[:-1]]
        name, model = model.steps[-1]
        prefix += f"{name}__"
    return steps, model, prefix


def chained(steps: Sequence[Any]) -> Pipeline:
    """A pipeline whose steps are named by their positions."""
    return Pipeline([(str(position), step) for position, step in enumerate(steps)])


class SplitParams(NamedTuple):
    """A candidate's settings: the final model's `own`, and the rest, whose `key` is hashable."""

    shared: Params
    own: Params

    @classmethod
    def at(cls, prefix: str, params: Params) -> "SplitParams":
        # If the grid swaps a last step, even that step's own settings need the whole model.
        swapped = any(prefix.startswith(f"{key}__") for key in params)
        shared = {k: v for k, v in params.items() if swapped or not k.startswith(prefix)}
        own = {k.removeprefix(prefix): v for k, v in params.items() if k not in shared}
        return cls(shared, own)

    @property
    def key(self) -> Hashable:
        # 1 equals 1.0, yet one is a count and the other a share.
        settings = self.shared.items()
        return tuple((k, id(type(v)), v if np.isscalar(v) else id(v)) for k, v in settings)


def check_pipelines(model: Any) -> None:
    """Raise `Unsupported` if a pipeline around the final model has unknown settings."""
    while type(model) is Pipeline:
        PIPELINE.params(model)
        model = model.steps[-1][1]


def encode(steps: Sequence[Any], reading: Reading, data: Dataset, blocks: Blocks) -> Encoding:
    """Read `steps` on the rows of `blocks`."""
    if isinstance(blocks, ArrayBlocks):
        whole = blocks.whole
        flow = _read_all(steps, reading, data, data.X, np.arange(data.n_rows), complete=True)
        whole = replace(whole if on_device(flow.table) else whole.to_host(), X=flow.table)
        encoded: Blocks = ArrayBlocks(whole, blocks.threads)
        head = replace(data.head, X=encoded.take(data.head.positions).X) if steps else None
    else:
        flow = _read_sample(steps, reading, data, blocks)
        encoded, head = blocks.through(flow.encode), None
    head = data.head.mapped(flow.encode) if head is None else head
    findings = flow.findings
    watches = findings.watches
    if findings.levels_mixed or reading.counts_columns:
        watches = watches + findings.level_watches
    design = Design(encoded, flow.columns, head, data.labels.classes, data.draw_probe)
    return Encoding(design, flow.stages, tuple(watches), flow.is_sparse, _varying(flow.varying))


def _varying(steps: Sequence[tuple[int, Any]]) -> Varying | None:
    selecting = {isinstance(step, Selector) for _, step in steps}
    if len(selecting) > 1:
        raise Unsupported("one branch selects columns, and another makes them anew in each fold")
    return (Selectors if True in selecting else Expansions)(steps) if steps else None


def _read_sample(steps: Sequence[Any], reading: Reading, data: Dataset, blocks: Blocks) -> Flow:
    """Read `steps` on a few rows that stand for all."""

    def read(sample: Block) -> Flow:
        return _read_all(steps, reading, data, sample.X, sample.positions, complete=False)

    sample = data.probe if data.blocks.resident else data.head
    try:
        flow = read(sample)
    except Unsupported:  # A column may have no values in the first rows.
        flow = read(sample := data.probe)
    if not flow.findings.categorical:
        return flow
    return read(rows_of_each_level(blocks, flow.findings.categorical, sample))


def _read_all(
    steps: Sequence[Any], reading: Reading, data: Dataset, X: Any, rows: Ints, complete: bool
) -> Flow:
    if steps and len(X.shape) != 2:
        raise Unsupported(f"the step {type(steps[0]).__name__} does not take a table")
    flow = Flow.start(
        X, Findings(rows, data.labels, data.native is not data.X, complete), data.new_gaps
    )
    if sparse.issparse(X) and not reading.takes_sparse:
        raise Unsupported(f"the {reading.name} engine does not take sparse X")
    for step in steps:
        flow = _read(step, flow)
    flow = flow.numbers()
    if not flow.columns:
        raise Unsupported("the steps leave no columns")
    if sparse.issparse(flow.table) and not sparse.issparse(X):
        keep = reading.takes_sparse and _worth_sparse([flow.table])
        return flow if keep else flow.then(("dense",))
    return flow


def _read(step: Any, flow: Flow) -> Flow:
    if step is None or (isinstance(step, str) and step == "passthrough"):
        return flow
    containers = {Pipeline: PIPELINE, ColumnTransformer: COLUMN_TRANSFORMER}
    reader = containers.get(type(step)) or find_reader(step_adapters, step)
    if reader is None:
        raise Unsupported(f"the step {type(step).__name__} has no closed form without a row")
    return reader.read(step, reader.params(step), flow)


def _pipeline(step: Any, params: dict[str, Any], flow: Flow) -> Flow:
    for _, inner in params["steps"]:
        flow = _read(inner, flow)
    return flow


def _column_transformer(step: Any, params: dict[str, Any], flow: Flow) -> Flow:
    flow.require_fixed_columns(step)
    # A lost level would shift the positions of the columns after it.
    flow.mix_levels()
    chosen = [
        (inner, column_positions(columns, flow.table))
        for _, inner, columns in params["transformers"]
    ]
    used = np.concatenate([np.empty(0, np.intp), *(positions for _, positions in chosen)])
    chosen.append((params["remainder"], np.setdiff1d(np.arange(len(flow.columns)), used)))
    branches = []
    for inner, positions in chosen:
        if len(positions) and not (isinstance(inner, str) and inner == "drop"):
            found = len(flow.findings.categorical)
            branch = _read(inner, flow.select(positions))
            try:
                branches.append(branch.numbers())
            except ValueError as error:
                raise Unsupported(f"a ColumnTransformer passes text on: {error}") from None
            flow.findings.categorical[found:] = [
                replace(flow, stages=(*flow.stages, stage)).encode
                for stage in flow.findings.categorical[found:]
            ]
    if not branches:
        raise Unsupported("a ColumnTransformer leaves no columns")
    tables = [branch.table for branch in branches]
    stored = sum(
        branch.table.nnz if branch.is_sparse else np.prod(branch.table.shape) for branch in branches
    )
    columns = tuple(column for branch in branches for column in branch.columns)
    density = stored / (tables[0].shape[0] * len(columns))
    is_sparse = any(b.is_sparse for b in branches) and density < params["sparse_threshold"]
    keep = sparse.issparse(flow.table) or _worth_sparse(tables)
    stage = ("join", [branch.stages for branch in branches], keep)
    dtypes = frozenset(dtype for branch in branches for dtype in branch.dtypes)
    table = side_by_side(tables, keep)
    starts = np.cumsum([0, *(len(branch.columns) for branch in branches)]).tolist()
    pairs = zip(starts, branches, strict=False)
    varying = tuple((start + at, own) for start, branch in pairs for at, own in branch.varying)
    return replace(flow, varying=varying).then(
        stage, table, columns=columns, is_sparse=is_sparse, dtypes=dtypes
    )


def column_positions(columns: Any, table: Any) -> Ints:
    """The columns that a ColumnTransformer's selector picks."""
    every = np.arange(table.shape[1])
    names = getattr(table, "columns", None)
    if type(columns) is make_column_selector and names is not None and names.is_unique:
        return names.get_indexer(columns(table))
    if isinstance(columns, slice):
        by_name = isinstance(columns.start, str) or isinstance(columns.stop, str)
        if not by_name:
            return every[columns]
        if names is not None and {columns.start, columns.stop} - {None} <= set(names):
            return every[names.slice_indexer(columns.start, columns.stop)]
    elif np.ndim(columns) == 1:
        keys = np.array(list(columns))
        if not len(keys):
            return every[:0]
        if keys.dtype.kind == "b" and len(keys) == len(every):
            return every[keys]
        if keys.dtype.kind in "iu" and (abs(keys + 0.5) < len(every)).all():
            return every[keys]
        if keys.dtype.kind == "U" and names is not None and names.is_unique:
            found = names.get_indexer(keys)
            if (found >= 0).all():
                return found
    raise Unsupported(
        f"a ColumnTransformer selects {columns!r}, which is not a list of X's columns"
    )


def _worth_sparse(tables: Sequence[Array]) -> bool:
    width = sum(table.shape[1] for table in tables)
    stored = sum(t.nnz / t.shape[0] if sparse.issparse(t) else t.shape[1] for t in tables)
    return width >= _SPARSE_COLUMNS and stored < _SPARSE_DENSITY * width


PIPELINE = Reader(
    Pipeline, _pipeline, {"steps"}, {"memory", "verbose"}, {"transform_input": (None,)}
)
COLUMN_TRANSFORMER = Reader(
    ColumnTransformer,
    _column_transformer,
    {"transformers", "remainder", "sparse_threshold"},
    {"n_jobs", "verbose", "verbose_feature_names_out", "force_int_remainder_cols"},
    {"transformer_weights": (None,)},
)
