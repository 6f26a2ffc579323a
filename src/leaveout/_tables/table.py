"""`read_table`: a user's file as features, a target and an account of what was done."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from leaveout._data.memory import require_memory
from leaveout._data.stream import Part, Stream
from leaveout._tables.features import read_features
from leaveout._tables.grouping import by_identifier, read_groups
from leaveout._tables.identifiers import may_identify
from leaveout._tables.names import listing, quote
from leaveout._tables.options import Options
from leaveout._tables.outcome import read_target, settle_task
from leaveout._tables.placing import read_placing
from leaveout._tables.roles import CATEGORY, DROPPED, ID_LIKE
from leaveout._tables.scan import Scan
from leaveout._tables.schema import Schema, frame
from leaveout._tables.selection import INDEX, Selection
from leaveout._tables.sources import open_source, read_errors_explained
from leaveout._types import Ints


@dataclass(frozen=True)
class ColumnUse:
    """How one column of a file was used.

    Attributes
    ----------
    name : str
    role : str
        "target", "groups", "number", "category", "date" or "dropped".
    detail : str
        Its levels, gaps or unit, or why it was dropped. May be empty.
    """

    name: str
    role: str
    detail: str


@dataclass(frozen=True, eq=False)
class Table:
    """A file, ready for `loo`.

    Attributes
    ----------
    X : DataFrame or Stream
        Numbers and dates as float64 with NaN for gaps, then categories. The index is `lines`.
    y : ndarray
        The target: float64 for regression, labels for classification.
    groups : ndarray or None
        Each row's group, as a number. Pass it to `loo`.
    ungrouped : str or None
        An identifier that would have given the groups, had `drop` not named it.
    identifiers : dict
        If they were asked for, the file's own cells in the columns that say which row is which.
    times, coordinates : ndarray or None
        For `Forward` and `Buffered`, if `time` or `coordinates` named columns.
    lines : ndarray
        Where each row stands in the file, counted from 1.
    place : str
        What `lines` counts: "line" in a text file, "row" in a workbook or Parquet.
    target, task, unit : str
        The target's name; "regression" or "classification"; any unit written in its cells.
    numbers, categories : list of str
        The names of the features of each sort. Dates are among the numbers.
    levels : list of list of str
        The labels of each category.
    has_gaps : bool
        Whether `numbers` may hold NaN.
    n_encoded : int
        The number of features once categories are one-hot encoded.
    columns : tuple of ColumnUse
        What became of every column, in the file's order.
    dropped_rows : dict
        How many rows were dropped, by reason.
    remarks : tuple of str
        What else was skipped or assumed.
    schema : Schema
        `schema.read(path)` reads another file as this one was.
    """

    X: Any = field(repr=False)
    y: np.ndarray = field(repr=False)
    groups: Ints | None = field(repr=False)
    ungrouped: str | None
    identifiers: dict[str, pa.Array] = field(repr=False)
    times: np.ndarray | None = field(repr=False)
    coordinates: np.ndarray | None = field(repr=False)
    lines: Ints = field(repr=False)
    place: str
    target: str
    task: str
    unit: str
    numbers: list[str]
    categories: list[str]
    levels: list[list[str]] = field(repr=False)
    has_gaps: bool
    n_encoded: int
    columns: tuple[ColumnUse, ...] = field(repr=False)
    dropped_rows: dict[str, int]
    remarks: tuple[str, ...]
    schema: Schema = field(repr=False)

    @property
    def is_streamed(self) -> bool:
        """Whether `X` is still on disk."""
        return isinstance(self.X, Stream)

    def on_cluster(self) -> "Table":
        """Return a streamed table whose file is read by the workers of the active Dask client.

        Each of them must have the file at the same path.
        """
        return replace(self, X=replace(self.X, on_cluster=True)) if self.is_streamed else self

    def loaded(self) -> "Table":
        """Return the table with `X` in memory, or refuse if it would not fit."""
        if not self.is_streamed:
            return self
        require_memory(
            2 * len(self.y) * (len(self.numbers) + len(self.categories)),
            "Holding the table",
            "Ridge and least squares can read it from disk instead (--model ridge).",
        )
        return replace(self, X=pd.concat(self.X.batches()))


def read_table(
    path: str | os.PathLike[str],
    target: str,
    *,
    features: Sequence[str] = (),
    drop: Sequence[str] = (),
    groups: str | None = None,
    time: str | None = None,
    coordinates: Sequence[str] = (),
    task: str | None = None,
    category: Sequence[str] = (),
    missing: Sequence[str] = (),
    not_missing: Sequence[str] = (),
    keep_case: bool = False,
    sheet: str | None = None,
    header_line: int | None = None,
    encoding: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    identifiers: bool = False,
    stream: bool = False,
) -> Table:
    """Read a file exactly as the `leaveout` command does.

    Parameters
    ----------
    path : str or path
        Delimited text (compressed or not), a workbook, a Parquet file or folder, or "-" for
        standard input.
    target : str
        The column to predict. In any name, letter case, spaces and underscores need not match.
    features, drop : sequence of str
        The only columns to use, even if they look like IDs; columns to leave out. Here and in
        `category`, "a,b" names two columns, unless one has that name.
    groups : str, optional
        The column that says which rows belong together. By default a repeated identifier, such
        as "subject", unless `features`, `category` or `drop` names it.
    time : str, optional
    coordinates : sequence of str
        The columns that place the rows. They are features too, unless they are left out as such.
    task : {"regression", "classification"}, optional
        By default labels, and numbers that take two values, are classes.
    category : sequence of str
        Columns to read as labels whatever they hold.
    missing, not_missing : sequence of str
        Spellings to add to, or take from, those that mean "missing". A likely code, such as -999,
        is an error until it is in one or the other.
    keep_case : bool
        Whether labels that differ only in letter case stay apart.
    sheet : str, optional
        A workbook's sheet, by name or by number from 1.
    header_line, encoding, delimiter : optional
        Found from the file unless given.
    decimal : {"point", "comma"}, optional
        The decimal mark, for a file in which nothing settles what 1.234 means.
    date_order : {"dmy", "mdy", "ymd"}, optional
        Likewise for 01/02/2024.
    identifiers : bool
        Whether to keep the cells of IDs, groups and times, in `Table.identifiers`.
    stream : bool
        Whether a large file stays on disk, to be read again on each pass. Only ridge, least
        squares and the baseline can be run on such a table.

    Returns
    -------
    Table

    Raises
    ------
    ValueError
        If the file is damaged, ambiguous or past a limit. The message names the line and value.
    """
    given = locals()
    table = _read(path, Options(**{option.name: given[option.name] for option in fields(Options)}))
    if not (stream and table.is_streamed):
        table = table.loaded()
        release_buffers()
    return table


def release_buffers() -> None:
    """Hand back the memory that reading has freed. Another pass would have to claim it again."""
    pa.default_memory_pool().release_unused()


@read_errors_explained()
def _read(path: str | os.PathLike[str], options: Options) -> Table:
    source = open_source(path, options)
    try:
        selection = Selection(source.header, options)
    except ValueError as error:  # The cause may be the sheet, header or encoding that was taken.
        raise ValueError(" ".join([str(error), *source.remarks])) from None
    names, scan = selection.names, Scan(source, selection, options)
    target, y = read_target(scan)
    grouping = read_groups(scan)
    identifier = grouping.column if grouping and selection.groups is None else None
    forms = read_features(scan, [at for at in selection.candidates if at != identifier], target)
    times = None if selection.time is None else read_placing(scan, selection.time, "time")
    places = [read_placing(scan, at, "coordinate") for at in selection.coordinates]
    task, target, y = settle_task(target, y, options.task)

    uses = {at: (DROPPED, why) for at, why in selection.left_out.items()}
    uses |= {at: (form.role, form.detail) for at, form in forms.items()}
    for at in selection.placing & uses.keys():
        if uses[at][0] == DROPPED:
            uses[at] = (DROPPED, "it only places the rows")
    uses[selection.target] = ("target", target.detail)
    if grouping:
        uses[grouping.column] = ("groups", grouping.detail)
    columns = tuple(ColumnUse(names[at], *uses[at]) for at in sorted(uses))
    used = {at: form for at, form in forms.items() if form.role != DROPPED}
    if not used:
        why = [f"{quote(c.name)} ({c.detail})" for c in columns if c.role == DROPPED]
        advice = f" Dropped: {listing(why, 5)}. Name one with --features to keep it." * bool(why)
        if identifier is not None:
            name = quote(names[identifier])
            advice += f" {name} identifies the groups; --category {name} makes it a feature."
        raise ValueError(f"No column is left to predict {quote(target.name)} from.{advice}")

    ungrouped = None if grouping else by_identifier(scan, selection.dropped - selection.placing)
    naming = [
        at
        for at, (role, detail) in sorted(uses.items())
        if at == selection.time
        or role == "groups"
        or (role == DROPPED and (detail.startswith((ID_LIKE, INDEX)) or may_identify(names[at])))
    ]
    decode = partial(frame, used, options, source.place)
    stream = Stream([Part(*section, decode) for section in scan.sections(list(used))], source)
    numeric = {form.name: form for form in used.values() if form.role != CATEGORY}
    labelled = {form.name: form for form in used.values() if form.role == CATEGORY}
    units = {name: source.units.get(at, "") for at, name in enumerate(names)}
    return Table(
        X=next(stream.batches()) if scan.is_small else stream,
        y=y,
        groups=grouping.groups if grouping else None,
        ungrouped=None if ungrouped is None else names[ungrouped.column],
        identifiers={names[at]: scan.column(at) for at in naming if options.identifiers},
        times=times,
        coordinates=np.column_stack(places) if places else None,
        lines=scan.outcomes.lines,
        place=source.place,
        target=target.name,
        task=task,
        unit=target.unit if task == "regression" else "",
        numbers=list(numeric),
        categories=list(labelled),
        levels=[form.labels for form in labelled.values()],
        has_gaps=any(form.has_gaps for form in numeric.values()),
        n_encoded=len(numeric) + sum(len(form.levels) for form in labelled.values()),
        columns=columns,
        dropped_rows=dict(scan.dropped),
        remarks=tuple(source.remarks),
        schema=Schema(numeric | labelled, target, options, units, scan.judge.usual_marks),
    )
