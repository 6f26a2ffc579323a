"""Decide which columns become features, and how."""

import re

from leaveout._tables.roles import (
    CATEGORY,
    DROPPED,
    NUMBER,
    Judge,
    Reading,
    counts_rows,
    is_id_name,
)
from leaveout._tables.scan import Scan
from leaveout._tables.selection import Selection
from leaveout._tables.tally import Kind

_ROW_NUMBERS = Reading(DROPPED, "ID-like: it numbers the rows")
# Under these names, 1, 2, 3, ... measures something.
_MEASURE_NAME = re.compile(
    r"[tx]\d*|(time|hour|day|week|month|year|period|age|dose)s?", re.IGNORECASE
)


def read_features(scan: Scan, selection: Selection, judge: Judge) -> dict[int, Reading]:
    """Return a reading for every candidate column, by position."""
    readings = {
        at: Reading(NUMBER) if at in scan.settled else _read(at, scan, selection, judge)
        for at in selection.candidates
    }
    if all(reading.role == DROPPED for reading in readings.values()):
        # With nothing else to predict from, 1, 2, 3, ... must be meant as a feature.
        for at, reading in readings.items():
            if reading is _ROW_NUMBERS and not is_id_name(selection.names[at]):
                readings[at] = judge.by_content(scan.tallies[at])
    return readings


def _read(at: int, scan: Scan, selection: Selection, judge: Judge) -> Reading:
    tally, insist = scan.tallies[at], at in selection.insisted
    all_whole = tally.whole and tally.count(Kind.NUMBER) == tally.n_rows
    in_range = counts_rows(tally.low, tally.high, tally.n_rows, scan.dropped.total())
    measures = insist or _MEASURE_NAME.fullmatch(tally.name)
    if all_whole and tally.rising and in_range and not measures:
        return _ROW_NUMBERS
    is_label = is_id_name(tally.name) and tally.whole and tally.n_filled > 0 and not insist
    reading = Reading(CATEGORY) if is_label else judge.by_content(tally)
    if reading.role == CATEGORY:
        return judge.category(tally if tally.all_spelled else scan.as_labels(at), insist=insist)
    if reading.role != DROPPED and tally.low == tally.high and not insist:
        return Reading(DROPPED, "constant")
    return reading
