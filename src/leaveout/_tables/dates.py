"""Dates and times as people write them, read as days since 1970."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leaveout._tables.cells import TEXT, as_mask, matches, parts
from leaveout._tables.numbers import as_floats
from leaveout._tables.options import DATE_ORDERS
from leaveout._types import Floats

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = f"(?:{'|'.join(_MONTHS)})[a-z]{{0,6}}"
_BETWEEN = r"(?:st|nd|rd|th)?(?:[-/.]|[.,]? )"
_SHAPE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?P<first>\d{{1,2}}|\d{{4}}|{_MONTH})(?P<between>{_BETWEEN})"
    rf"(?P<second>\d{{1,2}}|{_MONTH}){_BETWEEN}(?P<third>\d{{1,2}}|\d{{4}})"
    r"(?:(?:t|,? )(?P<hour>\d{1,4}):(?P<minute>[0-5]\d)(?::(?P<seconds>[0-6]\d(?:\.\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?(?:(?P<zone>[-+]\d\d):?(?P<zone_minutes>\d\d)?)?)?$"
)
_CENTURY_PIVOT = 69  # As POSIX has it: 68 is 2068, and 69 is 1969.
_PER_DAY = {"s": 86_400, "ms": 86_400e3, "us": 86_400e6, "ns": 86_400e9}


def by_order(standard_cells: pa.Array) -> Floats:
    """Read cells in each of `DATE_ORDERS`, as (orders, cells); NaN where that makes no date.

    A date that can be read only one way, such as 2024-01-31, has that value under every order.
    A time without a date falls on day 0.
    """
    if not matches(standard_cells, r"\d[-/.:, a-z]+\d").any():
        return np.full((len(DATE_ORDERS), len(standard_cells)), np.nan)
    cells = pc.replace_substring_regex(standard_cells, r"^(\d+:\d\d)", r"1970-01-01 \1")
    part = parts(cells, _SHAPE)
    first, second, third = (_number(part[name]) for name in ("first", "second", "third"))
    year_last = np.where(matches(part["third"], r"^\d\d"), third, np.nan)
    days = {
        "dmy": _days(year_last, second, first),
        "mdy": _days(year_last, first, second),
        "ymd": _days(first, second, third),
    }
    settled = [
        (matches(part["first"], r"^\d{4}"), "ymd"),
        (matches(part["first"], "^[a-z]"), "mdy"),
        (matches(part["second"], "^[a-z]"), "dmy"),
        # Where dates are written with dots, the day comes before the month.
        (matches(part["between"], r"\.") & ~np.isnan(days["dmy"]), "dmy"),
    ]
    short_iso = matches(cells, r"^\d\d-\d\d-\d\d($|\D)")
    open_days = days | {"ymd": np.where(short_iso, days["ymd"], np.nan)}
    conditions, values = [mask for mask, _ in settled], [days[order] for _, order in settled]
    return np.select(conditions, values, [open_days[o] for o in DATE_ORDERS]) + _time_of_day(part)


def native_days(cells: pa.Array) -> Floats:
    """Return Arrow dates, times, timestamps or durations in days."""
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("ms"))
    ticks = cells.view(pa.int32() if cells.type.bit_width == 32 else pa.int64())
    return as_floats(ticks) / _PER_DAY[cells.type.unit]


def _number(cells: pa.Array) -> Floats:
    months = pc.index_in(pc.utf8_slice_codeunits(cells, 0, 3), pa.array(_MONTHS, TEXT))
    numbers = as_floats(pc.if_else(matches(cells, r"^[-+]?\d"), cells, None))
    return np.where(as_mask(months.is_valid()), as_floats(months) + 1, numbers)


def _days(year: Floats, month: Floats, day: Floats) -> Floats:
    year = year + np.select([year < _CENTURY_PIVOT, year < 100], [2000, 1900], 0)
    valid = (month >= 1) & (month <= 12) & (day >= 1) & ~np.isnan(year)
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype(np.int64)
    start, end = (
        (months + later).astype("datetime64[M]").astype("datetime64[D]").astype(np.int64)
        for later in (0, 1)
    )
    return np.where(valid & (day <= end - start), start + day - 1, np.nan)


def _time_of_day(part: dict[str, pa.Array]) -> Floats:
    hour, minute, seconds, zone, zone_minutes = (
        np.nan_to_num(_number(part[name]))
        for name in ("hour", "minute", "seconds", "zone", "zone_minutes")
    )
    hour = np.where(matches(part["half"], "m"), hour % 12 + 12 * matches(part["half"], "p"), hour)
    offset = zone * 60 + np.copysign(zone_minutes, zone)
    return ((hour * 60 + minute - offset) * 60 + seconds) / _PER_DAY["s"]
