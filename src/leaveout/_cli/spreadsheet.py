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
_CONTROLS = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]"


def write_csv(columns: Columns, file: BinaryIO) -> None:
    """A text that a spreadsheet would run as a formula gets a ' in front."""
    arrays = [_inert(_cells(values)) for _, values in columns]
    names = _inert(pa.array([name for name, _ in columns], TEXT))
    texts = (cells for cells in (names, *arrays) if cells.type == TEXT)
    if any(pc.any(pc.invert(pc.string_is_ascii(cells))).as_py() for cells in texts):
        file.write(codecs.BOM_UTF8)  # Without it, spreadsheets misread accents.
    pyarrow.csv.write_csv(pa.table(arrays, names.to_pylist()), file)


def write_workbook(columns: Columns, file: BinaryIO) -> None:
    """Each cell has its own type, so no text is changed."""
    from xlsxwriter import Workbook

    with Workbook(file, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        for at, (name, values) in enumerate(columns):
            for row, cell in enumerate([name, *_cells(values).to_pylist()]):
                if cell not in (None, ""):
                    write = sheet.write_string if isinstance(cell, str) else sheet.write_number
                    write(row, at, cell)


def _cells(values: Any) -> pa.Array:
    cells = pa.array(values, from_pandas=True)
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    return cells.cast(TEXT) if pa.types.is_string(cells.type) else cells


def _inert(cells: pa.Array) -> pa.Array:
    if cells.type != TEXT:
        return cells
    if (odd := matches(cells, _CONTROLS)).any():
        spelt = pa.array(map(printable, cells.filter(odd).to_pylist()), TEXT)
        cells = pc.replace_with_mask(cells, odd, spelt)
    formulas = matches(cells, _FORMULA) & ~matches(cells, _HARMLESS)
    return pc.if_else(formulas, pc.utf8_replace_slice(cells, 0, 0, "'"), cells)
