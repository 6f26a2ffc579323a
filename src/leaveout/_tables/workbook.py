"""Spreadsheet workbooks: xlsx, and the other formats that calamine reads."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from leaveout._data.memory import require_memory
from leaveout._tables import limits
from leaveout._tables.blocks import RawRows, TableFile
from leaveout._tables.cells import TEXT
from leaveout._tables.layout import HEAD_ROWS, Row, find_layout
from leaveout._tables.names import choose, listing, quote
from leaveout._tables.options import Options

_DIMENSION = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+\d+:([A-Z]+)(\d+)"')
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c r="([A-Z]+)(\d+)"[^>/]*><(?!/)')
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_ODS_DURATION = r"^PT(\d+)H(\d\d)M([\d.]+)S$"
# The day that a time of 24:00 is taken for, in each of Excel's two calendars.
_FIRST_DAYS = {1900: datetime(1900, 1, 1), 1904: datetime(1904, 1, 2)}
_SAVE_AS = "Save the table as CSV or Parquet."


class Workbook(TableFile):
    """One sheet of a workbook."""

    def __init__(self, path: Path, options: Options) -> None:
        is_ods = False
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check_size(archive)
                is_ods = "content.xml" in archive.namelist()
        try:
            with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
                sheet = _choose_sheet(book, options, merges=not is_ods)
                several = len(book.sheet_names) > 1
        except CalamineError as error:
            raise ValueError(
                f"The file cannot be read as a workbook ({error}). If it is an archive, unpack "
                "it; if it has a password, save it without one."
            ) from error
        require_memory(12 * sheet.height * sheet.width, "The sheet", _SAVE_AS)
        rows = sheet.to_python(skip_empty_area=False) if sheet.height else []
        merged = _ods_merges(path, sheet.name) if is_ods else sheet.merged_cell_ranges
        for (top, left), (bottom, _) in merged:
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
        layout = find_layout(_head(rows, options), options, self.place)
        self._first_row = layout.body[0].line
        self._columns = [
            _as_array(cells) for cells in zip(*rows[self._first_row - 1 :], strict=True)
        ]
        self.header, self.units = layout.header.cells, layout.units
        self.remarks = [f"The sheet {quote(sheet.name)} was read."] * several + layout.remarks

    def blocks(self, columns: Sequence[int]) -> Iterator[RawRows]:
        lines = self._first_row + np.arange(len(self._columns[0]))
        yield RawRows({at: self._columns[at] for at in columns}, lines)


def _check_size(archive: zipfile.ZipFile) -> None:
    """Refuse before calamine allocates the whole rectangle around a sheet's filled cells."""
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


def _choose_sheet(book: CalamineWorkbook, options: Options, *, merges: bool) -> CalamineSheet:
    """Return the sheet asked for, or else the one that has the target in its header."""
    load = partial(book.get_sheet_by_name, load_merged_cells=merges)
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


def _ods_merges(path: Path, name: str) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    """Yield the top and bottom of each merged cell, which calamine does not tell for ods."""
    with zipfile.ZipFile(path) as archive:
        content = archive.read("content.xml")
    if not re.search(rb"number-rows-spanned=.(?!1\D)", content):
        return
    for table in ElementTree.fromstring(content).iter(f"{_ODS}table"):
        top = 0
        for row in table.iter(f"{_ODS}table-row") if table.get(f"{_ODS}name") == name else ():
            left = 0
            for cell in row:
                yield (top, left), (top + int(cell.get(f"{_ODS}number-rows-spanned", 1)) - 1, left)
                left += int(cell.get(f"{_ODS}number-columns-repeated", 1))
            top += int(row.get(f"{_ODS}number-rows-repeated", 1))


def _as_array(cells: Sequence[Any]) -> pa.Array:
    if all(type(cell) in (float, int) or cell == "" for cell in cells):
        return pa.array([None if cell == "" else float(cell) for cell in cells], pa.float64())
    texts = pa.array([_as_text(cell) for cell in _with_long_times(cells)], TEXT)
    if not pc.any(pc.starts_with(texts, "PT")).as_py():
        return texts
    return pc.replace_substring_regex(texts, _ODS_DURATION, r"\1:\2:\3")


def _with_long_times(cells: Sequence[Any]) -> Sequence[Any]:
    """Excel stores times and dates alike, so 25:00 comes as a date at the start of its calendar."""
    kinds = set(map(type, cells))
    if not kinds & {date, datetime}:
        return cells
    dates = [cell for cell in cells if isinstance(cell, date)]
    first, has_times = _FIRST_DAYS.get(dates[0].year), time in kinds
    if first is None or any(d.year != first.year or (d.month > 2 and not has_times) for d in dates):
        # A date of 0 is no date.
        return ["" if cell == time.min else cell for cell in cells] if has_times else cells
    clocks = {}
    for cell in dates:
        moment = cell if isinstance(cell, datetime) else datetime.combine(cell, time(0))
        days = (moment - first).days + 1 + (moment.year == 1900 and moment.month > 2)
        clocks[cell] = f"{24 * days + moment.hour}:{moment:%M:%S.%f}"
    return [clocks.get(cell, cell) for cell in cells]


def _as_text(cell: Any) -> str:
    if isinstance(cell, timedelta):
        cell = cell / timedelta(days=1)
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0")
    # A fourth decimal keeps a stored 1.234 from being taken for text with a thousands point.
    return text + "0" if re.fullmatch(r"-?\d{1,3}\.\d{3}", text) else text
