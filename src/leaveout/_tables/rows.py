"""Tell rows of data from empty rows, totals, repeated headers and rows without a target."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leaveout._tables import numbers
from leaveout._tables.blocks import RawRows, TableFile
from leaveout._tables.cells import Gaps, as_mask, distinct, is_text, matches, standard
from leaveout._types import Floats, Ints, Mask

NO_TARGET = "no target"
_EMPTY = "empty"

_SUMMARY_WORDS = (
    r"(sub-?|grand )?totals?|totale|totaal|sum|summe|suma|gesamt|average|avg|mean|median"
)
_SUMMARY_LABEL = rf"(?i)^\s*({_SUMMARY_WORDS})\b|\s(total|average)\s*:?\s*$"
# A block of statistics opens with one of the first, and may go on with the others.
_OPENING = rf"{_SUMMARY_WORDS}|n|count|min(imum)?"
_FURTHER = (
    r"max(imum)?|range|iqr|q[13]|(25|50|75)%|var(iance)?|cv|s\.?[de]\.?m?|"
    r"(std?|standard)\.? ?(dev(iation)?|err(or)?)?"
)
_LABEL_COLUMNS = 3
_FOOTER_ROWS = 5
_NOTE_ROWS = 50
_ROUNDING = 2e-3


def other_rows(block: RawRows, source: TableFile, target: int, gaps: Gaps) -> dict[str, Mask]:
    """Return the rows of a block that are not data, by sort."""
    missing, values = _read_target(block.cells[target], gaps)
    if not source.hand_made:
        return {NO_TARGET: missing, _EMPTY: np.zeros_like(missing)}
    empty = _where_all(block, missing, dict.fromkeys(block.cells, ""))
    header = _where_all(block, ~missing & np.isnan(values), dict(enumerate(source.header)))
    notes = _notes(block, source, empty)
    return {
        NO_TARGET: missing & ~empty & ~notes,
        _EMPTY: empty,
        "repeated header": header,
        "totals": _totals(block, values, ~missing & ~header & ~notes),
        "notes": notes,
    }


def rows_of_data(others: dict[str, Mask]) -> tuple[Mask, Counter[str]]:
    """Return the remaining rows, and the counts of the others. Empty rows are not worth a word."""
    counts = Counter({sort: int(rows.sum()) for sort, rows in others.items() if sort != _EMPTY})
    return ~np.logical_or.reduce(list(others.values())), +counts


def _notes(block: RawRows, source: TableFile, empty: Mask) -> Mask:
    """Find the words that close a table: below an empty row, and alone in its first column."""
    named = [at for at, name in enumerate(source.header) if name]
    if (
        len(named) < 3
        or not is_text(first := block.cells[named[0]])
        or not empty[-_NOTE_ROWS:].any()
    ):
        return np.zeros_like(empty)
    alone = _where_all(block, np.cumsum(empty) > 0, dict.fromkeys(named[1:], ""))
    closing = np.logical_and.accumulate(alone[::-1])[::-1]
    return closing & (np.cumsum(empty & closing) > 0) & matches(first, r"\pL")


def _read_target(cells: pa.Array, gaps: Gaps) -> tuple[Mask, Floats]:
    """Return where the target is missing, and a first reading of it as numbers."""
    if not is_text(cells) and not numbers.is_native(cells):
        return as_mask(cells.is_null()), np.full(len(cells), np.nan)
    values = numbers.bare_values(cells, ".", gaps) if is_text(cells) else numbers.as_floats(cells)
    if values is not None:
        values = gaps.without_codes(values)
        return np.isnan(values), values
    texts, which = distinct(cells)
    clean = standard(texts)
    written = numbers.take_apart(clean)
    decimal = "," if written.by_comma.sum() > written.by_point.sum() else "."
    return gaps.anywhere(clean)[which], written.values(decimal)[which]


def _where_all(block: RawRows, rows: Mask, texts: dict[int, str]) -> Mask:
    """Return those of `rows` in which every column holds its text."""
    at = np.flatnonzero(rows)
    for column, text in texts.items():
        if not len(at):
            break
        at = at[_equal(block.cells[column].take(at), text.strip())]
    found = np.zeros(len(rows), dtype=bool)
    found[at] = True
    return found


def _equal(cells: pa.Array, text: str) -> Mask:
    if is_text(cells):
        return as_mask(pc.equal(pc.utf8_trim_whitespace(cells), text))
    return as_mask(cells.is_null()) & (text == "")


def _totals(block: RawRows, values: Floats, candidates: Mask) -> Mask:
    """Find totals and averages. A label alone is not enough: "Total" is also a firm's name."""
    totals = np.zeros(len(values), dtype=bool)
    if not candidates.any():
        return totals
    footer = np.flatnonzero(candidates)[-_FOOTER_ROWS:]
    for cells in filter(is_text, list(block.cells.values())[:_LABEL_COLUMNS]):
        totals[_statistics(cells, candidates)] = True
        labelled = candidates & matches(cells, _SUMMARY_LABEL)
        rows = np.flatnonzero(labelled)
        if not len(rows):
            continue
        adds_up = _adds_up(values, rows, candidates & ~labelled)
        _, label = distinct(cells.take(rows))
        totals[rows[np.bincount(label, ~adds_up)[label] == 0]] = True
        largest = np.fmax.reduce(np.abs(values[candidates & ~labelled]), initial=0)
        for row in np.intersect1d(rows[np.bincount(label)[label] == 1], footer):
            closes_table = labelled[footer[footer >= row]].all() and not np.isnan(values[row])
            has_blank = any(_equal(other[row : row + 1], "")[0] for other in block.cells.values())
            totals[row] |= closes_table and (has_blank or abs(values[row]) > 2 * largest)
    # With no label, or one in another language, only the arithmetic can tell.
    last, above = footer[-1], values[: footer[-1]][~totals[: footer[-1]]]
    above = above[np.isfinite(above)]
    if np.count_nonzero(above) >= 8 and values[last] > 2 * np.abs(above).max():
        totals[last] |= bool(np.isclose(values[last], above.sum(), rtol=1e-4, atol=0))
    return totals


def _statistics(cells: pa.Array, candidates: Mask) -> Ints:
    """Find a closing block such as Mean, SD, Max. A label that also stands elsewhere is data."""

    def labelled(rows: Ints, words: str) -> Mask:
        return matches(cells.take(rows), rf"(?i)^\s*({words})[\s.:]*$")

    rows = np.flatnonzero(candidates)[-_NOTE_ROWS:]
    rows = rows[np.logical_and.accumulate(labelled(rows, f"{_OPENING}|{_FURTHER}")[::-1])[::-1]]
    rows = rows[np.logical_or.accumulate(labelled(rows, _OPENING))]
    if len(rows) < 2 or not labelled(rows, "mean|median|average|avg").any():
        return rows[:0]
    labels = pc.unique(cells.take(rows))
    return rows if pc.is_in(cells, labels).true_count == len(labels) else rows[:0]


def _adds_up(values: Floats, rows: np.ndarray, data: Mask) -> Mask:
    """Whether each row is the sum or mean of the data above it: all, or since the previous row."""
    data = data & np.isfinite(values)
    sums, counts = np.cumsum(np.where(data, values, 0))[rows], np.cumsum(data)[rows]
    found = np.zeros(len(rows), dtype=bool)
    for total, count in ((sums, counts), (np.diff(sums, prepend=0), np.diff(counts, prepend=0))):
        for expected in (total, total / np.maximum(count, 1)):
            close = np.isclose(values[rows], expected, rtol=_ROUNDING, atol=0)
            found |= close & (count >= 2) & (expected != 0)
    return found
