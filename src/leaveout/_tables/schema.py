"""What was learnt of a file's columns, by name, and the reading of another file by it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from leaveout._data.memory import require_memory
from leaveout._tables.blocks import RawRows, TableFile
from leaveout._tables.cells import as_text
from leaveout._tables.codes import refuse_codes
from leaveout._tables.convert import as_category, checked_numbers
from leaveout._tables.names import choose, key, listing, quote, suggestion
from leaveout._tables.options import Options
from leaveout._tables.outcome import target_values
from leaveout._tables.roles import CATEGORY, NUMBER, ColumnForm, Judge
from leaveout._tables.rows import NO_TARGET, other_rows, rows_of_data
from leaveout._tables.selection import column_names
from leaveout._tables.sources import open_source, read_errors_explained
from leaveout._tables.tally import Tally
from leaveout._types import Ints

_FILE_OPTIONS = {"sheet", "header_line", "encoding", "delimiter", "decimal", "date_order"}
_FILE_OPTIONS |= {"missing", "not_missing"}


@dataclass(frozen=True, eq=False)
class NewRows:
    """A file that was read by a table's schema. Every frame has the index `lines`.

    Attributes
    ----------
    X : DataFrame
        The table's columns, in its order and under its names. New levels follow the known ones.
    y : ndarray or None
        The target, with NaN or None where a row has none. None if the file lacks the column.
    cells : DataFrame
        All the file's own columns, as text.
    new_levels, new_gaps : DataFrame
        True where `X` has a label that the table had not, or a gap in a column that had none.
    lines, place, dropped_rows, remarks
        As in `Table`. Rows without a target are kept.
    """

    X: pd.DataFrame = field(repr=False)
    y: np.ndarray | None = field(repr=False)
    cells: pd.DataFrame = field(repr=False)
    new_levels: pd.DataFrame = field(repr=False)
    new_gaps: pd.DataFrame = field(repr=False)
    lines: Ints = field(repr=False)
    place: str
    dropped_rows: dict[str, int]
    remarks: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Schema:
    """How a table's columns were read: their roles, units and levels, and the spellings of gaps."""

    features: dict[str, ColumnForm]  # numbers and dates, then categories
    target: ColumnForm
    options: Options
    header_units: dict[str, str]  # every column's entry in the row of units, if there is one
    usual_marks: dict[str | None, str]  # the decimal mark that goes with a delimiter

    def read(self, path: str | os.PathLike[str], **file_options: Any) -> NewRows:
        """Read another file as the table was read.

        Columns are found by name, in any order or letter case, and the target may be absent. The
        kind of file, the delimiter, the decimal mark and the order of dates may all differ.

        Parameters
        ----------
        path : str or path
        **file_options
            `sheet`, `header_line`, `encoding`, `delimiter`, `decimal` and `date_order`, as in
            `read_table`. They describe one file, so the table's own do not carry over.
            `missing` and `not_missing` add to the table's.

        Raises
        ------
        ValueError
            If a column is missing, or has another unit or stray cells. The message names each.
        """
        if odd := set(file_options) - _FILE_OPTIONS:
            raise TypeError(f"read() takes {listing(sorted(_FILE_OPTIONS))}, not {listing(odd)}.")
        names, known = list(self.features), self.options
        own = Options(names[0], names, keep_case=known.keep_case, **file_options)
        options = replace(
            own,
            missing=[*known.missing, *own.missing],
            not_missing=[*known.not_missing, *own.not_missing],
        )
        return self._read(path, options)

    def without_target(self, path: str | os.PathLike[str]) -> NewRows:
        """Read the table's own file again, for the rows that have no target."""
        rows = self._read(path, self.options)
        keep = pd.isna(rows.y)
        per_row = ("X", "y", "cells", "new_levels", "new_gaps", "lines")
        return replace(rows, **{name: getattr(rows, name)[keep] for name in per_row})

    @read_errors_explained()
    def _read(self, path: str | os.PathLike[str], options: Options) -> NewRows:
        source = open_source(path, options)
        names, expected = list(self.features), self._find(source)
        block, dropped = _rows(source, expected, self.target, options)
        tallies = {
            at: Tally(r.name, options.gaps, r.role == CATEGORY) for at, r in expected.items()
        }
        for at, tally in tallies.items():
            tally.add(block.cells[at], block.lines)
        judge = Judge(source, options, tallies.values(), self.usual_marks)
        forms = {at: judge.like(expected[at], tally) for at, tally in tallies.items()}
        X = frame(forms, options, source.place, block)
        measures = {at: form for at, form in forms.items() if form.role == NUMBER}
        values = ((at, X[form.name].to_numpy(), block.lines) for at, form in measures.items())
        refuse_codes(measures, values, options.gaps.not_codes, source.place)
        found, target = {form.name: form for form in forms.values()}, self.target.name
        y = target_values(X[target], found[target]) if target in found else None
        X = X[names]
        gaps = X.isna()
        unseen = gaps & False
        for name, form in self.features.items():
            if form.role == CATEGORY:
                gaps[name] = X[name] == found[name].levels.get("")
                unseen[name] = ~X[name].isin(form.labels) & ~gaps[name]
        cells = pd.DataFrame({at: as_text(c).to_pandas() for at, c in block.cells.items()})
        return NewRows(
            X=X,
            y=y,
            cells=cells.set_axis(X.index).set_axis(source.header, axis=1),
            new_levels=unseen,
            new_gaps=gaps & [not form.has_gaps for form in self.features.values()],
            lines=block.lines,
            place=source.place,
            dropped_rows=dropped,
            remarks=tuple(source.remarks),
        )

    def _find(self, source: TableFile) -> dict[int, ColumnForm]:
        """Return the forms by their positions in this file."""
        position = column_names(source.header)
        # "X" is no spelling of "x" if the table's file had both.
        spare = [name for name in position if name not in self.header_units]
        spare_keys, found, absent = set(map(key, spare)), {}, []
        for form in (*self.features.values(), self.target):
            if (name := form.name) not in position and key(name) in spare_keys:
                name = choose(name, spare, "column")
            if name in position and position[name] not in found:
                found[position[name]] = form
                old, new = self.header_units[form.name], source.units.get(position[name])
                if old and new and key(old) != key(new):
                    raise ValueError(f"The column {quote(name)} is in {quote(new)}, not {old}.")
            elif form is not self.target:
                absent.append(form.name)
        if absent:
            message = f"The file has no column {listing(map(quote, absent))}."
            raise ValueError(" ".join([message + suggestion(absent[0], spare), *source.remarks]))
        return found


def _rows(
    source: TableFile, expected: Mapping[int, ColumnForm], target: ColumnForm, options: Options
) -> tuple[RawRows, dict[str, int]]:
    """Return all of a new file's rows of data, and how many others it has of each sort."""
    blocks, size = [], 0
    for block in source.blocks(range(len(source.header))):
        blocks.append(block)
        require_memory((size := size + block.nbytes) // 4, "Holding the file", "Split it up.")
    if size:
        block = RawRows.join(blocks)
        # Totals show in the target's values or, where it has none, in the first column of numbers.
        order = sorted(
            expected, key=lambda at: (expected[at] != target, expected[at].role != NUMBER)
        )
        for at in order:
            others = other_rows(block, source, at, options.gaps)
            if rows_of_data(others)[0].any():
                break
        del others[NO_TARGET]
        if (totals := others.get("totals")) is not None and expected[at] != target:
            # "Average" may be a grade, and a row with a known label is better predicted than lost.
            for at, form in expected.items():
                labels = options.label_keys(as_text(block.cells[at].filter(totals))).to_pylist()
                totals[totals] = [not (label and label in form.levels) for label in labels]
        keep, dropped = rows_of_data(others)
        if keep.any():
            return block.filter(keep), dict(dropped)
    raise ValueError("The file has no rows of data.")


@read_errors_explained()
def frame(
    forms: Mapping[int, ColumnForm], options: Options, place: str, block: RawRows
) -> pd.DataFrame:
    """Return a block's values: numbers and dates as one float64 array, then categories."""
    numeric = {at: form for at, form in forms.items() if form.role != CATEGORY}
    values = np.empty((len(block), len(numeric)), order="F")
    for column, (_, own, _) in enumerate(checked_numbers([block], numeric, options.gaps, place)):
        values[:, column] = own
    lines = pd.Index(block.lines, name=place, copy=False)
    X = pd.DataFrame(values, lines, [form.name for form in numeric.values()], copy=False)
    categories = {
        form.name: as_category(block.cells[at], form, options)
        for at, form in forms.items()
        if at not in numeric
    }
    return pd.concat([X, pd.DataFrame(categories, lines)], axis=1) if categories else X
