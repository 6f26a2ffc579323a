"""Columns written for a spreadsheet, in which text stays text."""

import codecs
from collections.abc import Sequence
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


def write_csv(columns: Columns, file: BinaryIO) -> None:
    """A text that a spreadsheet would run as a formula gets a ' in front."""
    arrays = [_inert(_cells(values)) for _, values in columns]
    names = _inert(_cells([name for name, _ in columns]))
    texts = (cells for cells in (names, *arrays) if cells.type == TEXT)
    if any(pc.any(pc.invert(pc.string_is_ascii(cells))).as_py() for cells in texts):
        file.write(codecs.BOM_UTF8)  # Without it, spreadsheets misread accents.
    pyarrow.csv.write_csv(pa.table(arrays, names.to_pylist()), file)


def write_workbook(columns: Columns, file: BinaryIO) -> None:
    """Each cell has its own type, so a text needs no mark."""
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    book = Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, value or None)
        text.data_type = "s"  # Or else "=1+1" would be a formula, and "#N/A" an error.
        return text

    sheet.append([cell(name) for name in _cells([name for name, _ in columns]).to_pylist()])
    for row in zip(*(_cells(values).to_pylist() for _, values in columns), strict=True):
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
