"""Columns written for a spreadsheet, in which text stays text."""

import codecs
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from leaveout._tables.cells import TEXT, matches
from leaveout._text import printable

# Pairs of a name and its values, since several columns may have no name.
Columns = Sequence[tuple[str, Any]]

_FORMULA = r"^[\s\pZ\pC]*[=+\-@＝＋－＠]"
_HARMLESS = r"^ *[-+]?([\d.,]*\d([eE][-+]?\d+)?%?)? *$"
_CONTROLS = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\x{fffe}\x{ffff}]"
# Rows, columns and characters in a cell, less the header and room for added columns.
_SHEET_LIMITS = (2**20 - 1, 14_000, 2**15 - 1)


def is_workbook(name: str | None) -> bool:
    return Path(name or "").suffix.lower() == ".xlsx"


def check_fits_sheet(*sizes: int) -> None:
    if any(size > limit for size, limit in zip(sizes, _SHEET_LIMITS, strict=False)):
        raise ValueError("The rows to write do not fit on a sheet. Name a CSV file for them.")


def write_columns(name: str | None, columns: Columns, file: BinaryIO) -> None:
    """Write a workbook or a CSV file, as its name says."""
    write = _write_workbook if is_workbook(name) else _write_csv
    write(_cells([name for name, _ in columns]), [_cells(values) for _, values in columns], file)


def _write_csv(names: pa.Array, arrays: list[pa.Array], file: BinaryIO) -> None:
    """A text that a spreadsheet would run as a formula gets a ' in front."""
    names, *arrays = map(_inert, (names, *arrays))
    texts = (cells for cells in (names, *arrays) if cells.type == TEXT)
    if any(pc.any(pc.invert(pc.string_is_ascii(cells))).as_py() for cells in texts):
        file.write(codecs.BOM_UTF8)  # Without it, spreadsheets misread accents.
    pyarrow.csv.write_csv(pa.table(arrays, names.to_pylist()), file)


def _write_workbook(names: pa.Array, arrays: list[pa.Array], file: BinaryIO) -> None:
    """Each cell has its own type, so a text needs no mark."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    check_fits_sheet(len(arrays[0]))
    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, value or None)
        text.data_type = "s"  # Or else "=1+1" would be a formula, and "#N/A" an error.
        return text

    for row in (names.to_pylist(), *zip(*(cells.to_pylist() for cells in arrays), strict=True)):
        sheet.append([cell(value) for value in row])
    book.save(file)


def _cells(values: Any) -> pa.Array:
    """Return an array, with the control characters of its texts spelt out."""
    cells = pa.array(values, from_pandas=True)
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    if cells.type not in (pa.string(), TEXT):
        return cells
    odd = matches(cells := cells.cast(TEXT), _CONTROLS)
    spelt = pa.array(map(printable, cells.filter(odd).to_pylist()), TEXT)
    return pc.replace_with_mask(cells, odd, spelt)


def _inert(cells: pa.Array) -> pa.Array:
    if cells.type != TEXT:
        return cells
    formulas = matches(cells, _FORMULA) & ~matches(cells, _HARMLESS)
    return pc.if_else(formulas, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)
