"""Decide which columns become features, and how."""

import numpy as np

from leaveout._tables.codes import Ends, looks_like_code, refuse_codes
from leaveout._tables.identifiers import are_serial, is_id_name, may_be_serial
from leaveout._tables.outcome import Target
from leaveout._tables.roles import CATEGORY, DROPPED, NUMBER, Judge, Reading
from leaveout._tables.scan import Scan
from leaveout._tables.selection import Selection
from leaveout._tables.tally import Kind


def read_features(scan: Scan, selection: Selection, judge: Judge) -> dict[int, Reading]:
    """Return a reading for every candidate column, by position."""
    readings = {
        at: Reading(NUMBER) if at in scan.settled else _read(at, scan, selection, judge)
        for at in selection.candidates
    }
    for at, reading in readings.items():
        if reading.role == NUMBER and at not in selection.insisted and not reading.unit:
            # On its own, X is the variable of a textbook.
            name = selection.names[at].lower() if len(readings) == 1 else selection.names[at]
            if _is_serial(at, name, reading, scan):
                readings[at] = Reading(DROPPED, "ID-like: it numbers the rows")
    return readings


def _read(at: int, scan: Scan, selection: Selection, judge: Judge) -> Reading:
    tally, insist = scan.tallies[at], at in selection.insisted
    is_label = is_id_name(tally.name) and tally.whole and tally.n_filled > 0 and not insist
    reading = Reading(CATEGORY) if is_label else judge.by_content(tally)
    if reading.role == CATEGORY:
        return judge.category(tally if tally.all_spelled else scan.as_labels(at), insist=insist)
    if reading.role != DROPPED and tally.low == tally.high and not insist:
        return Reading(DROPPED, "constant")
    return reading


def _is_serial(at: int, name: str, reading: Reading, scan: Scan) -> bool:
    low, high = scan.range(at)
    n_rows = len(scan.outcomes) if at in scan.settled else scan.tallies[at].count(Kind.NUMBER)
    # Rows that were dropped leave holes among the numbers.
    width = max(min(high - low + 1, n_rows), high - low + 1 - scan.dropped.total())
    return (
        low % 1 == high % 1 == 0
        and may_be_serial(name, low, low + width - 1, n_rows)
        and are_serial(name, (values for _, values, _ in scan.numbers({at: reading})))
    )


def check_for_codes(
    scan: Scan, selection: Selection, readings: dict[int, Reading], target: Target
) -> None:
    """Refuse codes for "missing" in the target and the features. Few columns need a second look."""
    suspects = {
        at: reading
        for at, reading in readings.items()
        if reading.role == NUMBER and any(looks_like_code(end) for end in scan.range(at))
    }
    ends, units = {}, {selection.names[at]: reading.unit for at, reading in suspects.items()}
    y, name = target.values, selection.names[selection.target]
    if y.dtype != object and (looks_like_code(y.min()) or looks_like_code(y.max())):
        ends[name], units[name] = Ends().add(y.astype(np.float64), scan.outcomes.lines), target.unit
    for at, values, lines in scan.numbers(suspects):
        ends.setdefault(selection.names[at], Ends()).add(values, lines)
    refuse_codes(ends, units, scan.gaps.not_codes, scan.place)
