"""Spreadsheet workbooks: xlsx, and the other formats that calamine reads."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from leaveout._data.memory import require_memory
from leaveout._tables import limits
from leaveout._tables.blocks import Block, Source
from leaveout._tables.cells import TEXT
from leaveout._tables.layout import HEAD_ROWS, Row, find_layout
from leaveout._tables.names import choose, listing, quote
from leaveout._tables.options import Options

_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>/]*><(?!/)')
_SAVE_AS = "Save the table as CSV or Parquet."


class Workbook(Source):
    """One sheet of a workbook."""

    def __init__(self, path: Path, options: Options) -> None:
        if zipfile.is_zipfile(path):
            _check_size(path)
        try:
            with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
                sheet = _choose_sheet(book, options)
                several = len(book.sheet_names) > 1
        except CalamineError as error:
            raise ValueError(
                f"The file cannot be read as a workbook ({error}). If it is an archive, unpack "
                "it; if it has a password, save it without one."
            ) from error
        require_memory(12 * sheet.height * sheet.width, "The sheet", _SAVE_AS)
        rows = sheet.to_python(skip_empty_area=False) if sheet.height else []
        _fill_merged(rows, sheet)
        layout = find_layout(_head(rows, options), options, self.place)
        self._first_row = layout.body[0].line
        self._columns = [
            _as_array(cells) for cells in zip(*rows[self._first_row - 1 :], strict=True)
        ]
        self.header = layout.header.cells
        self.remarks = [f"The sheet {quote(sheet.name)} was read."] * several + layout.remarks

    def blocks(self, columns: Sequence[int]) -> Iterator[Block]:
        lines = self._first_row + np.arange(len(self._columns[0]))
        yield Block({at: self._columns[at] for at in columns}, lines)


def _check_size(path: Path) -> None:
    """Refuse before calamine allocates the whole rectangle around a sheet's filled cells."""
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
        limits.check(unpacked, limits.MAX_WORKBOOK_BYTES, "Unpacked size in bytes", _SAVE_AS)
        for name in archive.namelist():
            if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", name):
                continue
            with archive.open(name) as sheet:
                text = sheet.read(2**16)
                corner = _corner(_DIMENSION.findall(text))
                if 0 < corner[0] * corner[1] <= limits.MAX_SHEET_CELLS:
                    continue
                # The declared range also covers cells that are only formatted.
                corner = (0, 0)
                while text:
                    found = _corner(_FILLED_CELL.findall(text))
                    corner = (max(corner[0], found[0]), max(corner[1], found[1]))
                    more = sheet.read(2**24)
                    text = more and text[-200:] + more
            limits.check(
                corner[0] * corner[1],
                limits.MAX_SHEET_CELLS,
                f"Cells in a sheet that reaches row {corner[0]:,} and column {corner[1]:,}",
                "Delete any stray cell far from the table.",
            )


def _corner(references: list[tuple[bytes, bytes]]) -> tuple[int, int]:
    """Return the last row and column among references such as (b"AB", b"12")."""
    letters = max((column for column, _ in references), key=lambda s: (len(s), s), default=b"")
    column = sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1]))
    return max((int(row) for _, row in references), default=0), column


def _choose_sheet(book: CalamineWorkbook, options: Options) -> CalamineSheet:
    """Return the sheet asked for, or else the one that has the target in its header."""
    load = partial(_load_sheet, book)
    known = [entry for entry in book.sheets_metadata if entry.typ == SheetTypeEnum.WorkSheet]
    if options.sheet is not None:
        names = [entry.name for entry in known]
        if options.sheet in names:
            return load(options.sheet)
        if options.sheet.isdecimal() and 1 <= int(options.sheet) <= len(names):
            return load(names[int(options.sheet) - 1])
        return load(choose(options.sheet, names, "sheet"))
    visible = [entry.name for entry in known if entry.visible == SheetVisibleEnum.Visible]
    sheets = [sheet for sheet in map(load, visible) if sheet.height]
    if not sheets:
        raise ValueError("The workbook is empty.")
    fitting = [sheet for sheet in sheets if len(sheets) > 1 and _has_target(sheet, options)]
    if len(fitting) > 1:
        raise ValueError(
            f"Several sheets have a column {quote(options.target)}: "
            f"{listing(quote(sheet.name) for sheet in fitting)}. Choose one with --sheet."
        )
    return fitting[0] if fitting else max(sheets, key=lambda sheet: sheet.height * sheet.width)


def _load_sheet(book: CalamineWorkbook, name: str) -> CalamineSheet:
    try:
        return book.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:  # OpenDocument files do not tell.
        return book.get_sheet_by_name(name, load_merged_cells=False)


def _has_target(sheet: CalamineSheet, options: Options) -> bool:
    rows = sheet.to_python(skip_empty_area=False, nrows=HEAD_ROWS + (options.header_line or 0))
    try:
        layout = find_layout(_head(rows, options), options, "row")
    except ValueError:
        return False
    # A sheet that describes the columns also mentions the target, but has it among the rows.
    first_full = next(row for row in _head(rows, options) if row.n_filled >= layout.header.n_filled)
    return layout.header.holds(options.target) and (
        first_full.line == layout.header.line or len(layout.body) > HEAD_ROWS // 4
    )


def _head(rows: list[list[Any]], options: Options) -> list[Row]:
    head = rows[: HEAD_ROWS + (options.header_line or 0)]
    return [Row(at, [_as_text(cell) for cell in row]) for at, row in enumerate(head, start=1)]


def _fill_merged(rows: list[list[Any]], sheet: CalamineSheet) -> None:
    """Give a cell that is merged down a column to each of the rows that it spans."""
    try:
        ranges = sheet.merged_cell_ranges or []
    except CalamineError:
        return
    for (top, left), (bottom, right) in ranges:
        if left == right and top < len(rows) and left < len(rows[top]):
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]


def _as_array(cells: Sequence[Any]) -> pa.Array:
    if all(type(cell) in (float, int) or cell == "" for cell in cells):
        return pa.array([None if cell == "" else float(cell) for cell in cells], pa.float64())
    return pa.array([_as_text(cell) for cell in cells], TEXT)


def _as_text(cell: Any) -> str:
    if isinstance(cell, timedelta):
        cell = cell / timedelta(days=1)
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0")
    # A fourth decimal keeps a stored 1.234 from being taken for text with a thousands point.
    return text + "0" if re.fullmatch(r"-?\d{1,3}\.\d{3}", text) else text
