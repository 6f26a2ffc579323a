"""The command's splits for rows in time and in space."""

import math
import re
from typing import Any

import numpy as np

from leaveout._cli.arguments import Arguments
from leaveout._cli.recipe import Call, Named
from leaveout._inference.doubts import serial_correlation
from leaveout._report.content import ModelRun
from leaveout._tables import Table

_LATITUDE = re.compile(r"(?i)(^|[\W_]|decimal)lat(itude)?($|[\W_])")
_LONGITUDE = re.compile(r"(?i)(^|[\W_]|decimal)(lon|long|lng|longitude)($|[\W_])")


def check_arguments(arguments: Arguments) -> None:
    timed, placed = arguments.time is not None, arguments.coordinates is not None
    if arguments.gap is not None and not timed:
        raise ValueError("--gap needs --time COL, the column that gives each row's time.")
    if placed != (arguments.buffer is not None):
        raise ValueError("--coordinates COL COL and --buffer RADIUS go together.")
    if timed + placed + (arguments.folds is not None) > 1:
        raise ValueError("--time, --coordinates and --folds each choose the splits. Pass one.")
    for flag, value in (("--gap", arguments.gap), ("--buffer", arguments.buffer)):
        if value is not None and not 0 <= value < math.inf:
            raise ValueError(f"{flag} must be 0 or more; got {value:g}.")
    if (timed or placed) and (arguments.y_range or arguments.certify):
        raise ValueError(
            "A guarantee needs independent rows, and rows that lie in time or space are not. "
            "Leave out --y-range and --certify."
        )


def splitter(arguments: Arguments, source: Named) -> tuple[Call, str] | None:
    """Return the splitter that was asked for, and what it predicts each row from, in words."""
    table = source.value
    if arguments.time is not None:
        options: dict[str, Any] = {"gap": arguments.gap} if arguments.gap else {}
        unit = " days" * (table.times.dtype.kind == "M")
        apart = f"more than {arguments.gap:g}{unit} " if arguments.gap else ""
        call = Call("leaveout.Forward", source.attribute("times"), **options)
        return call, f'the rows {apart}before it by "{arguments.time}"'
    if arguments.coordinates is None:
        return None
    places, unit = source.attribute("coordinates"), ""
    metric: dict[str, str] = {}
    first, second = arguments.coordinates
    if _LONGITUDE.search(first) and _LATITUDE.search(second):
        places, first, second = (
            Named(f"{places.name}[:, ::-1]", places.value[:, ::-1]),
            second,
            first,
        )
    if _LATITUDE.search(first) and _LONGITUDE.search(second):
        metric, unit = {"metric": "haversine"}, " km"
    call = Call("leaveout.Buffered", places, arguments.buffer, **metric)
    return call, f'the rows more than {arguments.buffer:g}{unit} away by "{first}" and "{second}"'


def periods(arguments: Arguments, source: Named, count: int) -> Call:
    """Return a splitter that refits only once in each of `count` equal periods of time."""
    times = source.attribute("times")
    width = np.ptp(times.value) / (np.timedelta64(1, "D") if times.value.dtype.kind == "M" else 1)
    gap = {"gap": math.ceil(arguments.gap * count / width)} if arguments.gap else {}
    return Call("leaveout.Forward", Call("pandas.cut", times, count, labels=False), **gap)


def serial_dates(table: Table, run: ModelRun) -> str | None:
    """Return the first column of dates in whose order the model's errors are alike, if any."""
    names = [column.name for column in table.columns if column.role == "date"]
    if not names or table.is_streamed:
        return None
    result = run.result
    if result.classes is None:
        errors = table.y - result.predictions
    else:
        commonest = result.classes[np.unique(table.y, return_counts=True)[1].argmax()]
        errors = 1.0 * (table.y == commonest) - (result.predictions == commonest)
    series = np.zeros(len(errors), np.intp) if table.groups is None else table.groups
    if table.groups is not None:  # A held-out group's own level says nothing of time.
        errors = errors - (np.bincount(series, errors) / np.bincount(series))[series]
    for name in names:
        days = table.X[name].to_numpy()
        usable = np.isfinite(days).all() and len(np.unique(days)) >= 10
        if usable and serial_correlation(errors[np.lexsort((days, series))]):
            return name
    return None
