"""Find the header among the first rows of a hand-made table."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_high

import pyarrow as pa

from leaveout._tables import limits, names
from leaveout._tables.cells import TEXT, Gaps, matches, standard
from leaveout._tables.numbers import take_apart
from leaveout._tables.options import Options

HEAD_ROWS = 200
_ROWS_TO_COMPARE = 20


@dataclass(frozen=True)
class Row:
    """One row of text, and the line on which it starts."""

    line: int
    cells: list[str]

    @property
    def n_filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())

    def holds(self, name: str) -> bool:
        wanted = names.key(name)
        return any(names.key(cell) == wanted for cell in self.cells)


@dataclass(frozen=True)
class Head:
    """The header, and the rows of the head that lie below it and below any row of units."""

    header: Row
    body: list[Row]
    units: dict[int, str]
    remarks: list[str]


def find_layout(head: Sequence[Row], options: Options, place: str) -> Head:
    """Tell the header from titles above it, and from a row of units below it."""
    rows = [row for row in head if row.n_filled]
    if not rows:
        raise ValueError("The file is empty.")
    limits.check(max(len(row.cells) for row in rows), limits.MAX_COLUMNS, "Number of columns")
    at = _header_position(rows, options, place)
    header, body = rows[at], rows[at + 1 :]
    if not body:
        raise ValueError(
            f"There are no rows below the header on {place} {header.line}. The table needs its "
            "names across the top, and then one row for each case."
        )
    remarks, units = [], {}
    if at:
        remarks.append(f"The header is on {place} {header.line}; what stands above it was skipped.")
    if _holds_units(body[0], body[1:_ROWS_TO_COMPARE], options.gaps):
        remarks.append(f"{place.capitalize()} {body[0].line} holds units, and was skipped.")
        units, body = dict(enumerate(map(names.tidy, body[0].cells))), body[1:]
    return Head(header, body, units, remarks)


def _header_position(rows: list[Row], options: Options, place: str) -> int:
    if options.header_line is not None:
        for at, row in enumerate(rows):
            if row.line == options.header_line:
                return at
        raise ValueError(f"--header-line: {place} {options.header_line} is empty or past the end.")
    filled = [row.n_filled for row in rows]
    usual = median_high(filled)
    wide = [at for at, count in enumerate(filled) if count > usual / 2] or [0]
    # One name may be missing, above an index column.
    full = [at for at in wide if filled[at] >= usual - 1] or wide
    named = (at for group in (full, wide) for at in group if rows[at].holds(options.target))
    return next(named, full[0])


def _holds_units(row: Row, below: list[Row], gaps: Gaps) -> bool:
    """Whether a row has words, and no number, above the columns of numbers."""
    cells = standard(pa.array(row.cells, TEXT))
    if take_apart(cells).valid.any() or matches(cells, r"^\d").any():
        return False
    below = [other for other in below if len(other.cells) == len(row.cells)]
    if not below:
        return False
    under = standard(pa.array([cell for other in below for cell in other.cells], TEXT))
    numbers = take_apart(under).valid.reshape(len(below), -1)
    empty = gaps.among_numbers(under).reshape(len(below), -1)
    words = ~gaps.among_numbers(cells)
    above_numbers = int((words & numbers.any(axis=0) & (numbers | empty).all(axis=0)).sum())
    return above_numbers >= 2 or above_numbers == int(words.sum()) == 1
