"""How the command holds rows out: one by one, in groups or folds, in time or in space."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from leaveout._cli.arguments import Arguments
from leaveout._cli.recipe import Call, Named, make
from leaveout._data.splitting import read_splits
from leaveout._errors import RowsError
from leaveout._tables import Table
from leaveout._tables.names import counted

QUICK_FOLDS, _QUICK_PERIODS = 10, 25
_LATITUDE = re.compile(r"(?i)(^|[\W_]|decimal)lat(itude)?($|[\W_])")
_LONGITUDE = re.compile(r"(?i)(^|[\W_]|decimal)(lon|long|lng|longitude)($|[\W_])")


@dataclass(frozen=True)
class Holdout:
    """A splitter, its number of splits, and the fewest rows that tuning would fit on.

    In time or space, `trained_on` says in words what each row is predicted from.
    """

    cv: Call | None
    count: int
    n_training: int
    trained_on: str | None

    @classmethod
    def of(cls, table: Table, cv: Call | None, trained_on: str | None = None) -> "Holdout":
        try:
            splits = read_splits(make(cv), table.groups, table.y, table.y, classifier=False)
        except RowsError as error:
            raise ValueError(error.worded(table.place, table.lines.item)) from error
        removed = splits.entries if splits.removed is None else splits.removed
        largest = [1, 1] if removed is None else np.sort(removed.sizes)[-2:]
        # Except in time, the choice among settings is itself made without a second split.
        n_training = len(table.y) - int(largest[-1] if splits.is_forward else sum(largest))
        return cls(cv, len(splits), max(n_training, bool(trained_on)), trained_on)


def asked_for(arguments: Arguments, source: Named) -> Holdout:
    """Return the splits that the options name."""
    table, n_folds = source.value, arguments.folds
    if arguments.time is not None:
        unit = " days" * (table.times.dtype.kind == "M")
        apart = f"more than {arguments.gap:g}{unit} " if arguments.gap else ""
        cv = _forward(source.attribute("times"), arguments.gap)
        return Holdout.of(table, cv, f'the rows {apart}before it by "{arguments.time}"')
    if arguments.coordinates is not None:
        return _buffered(source, *arguments.coordinates, arguments.buffer)
    n_units = len(table.y) if table.groups is None else int(table.groups.max()) + 1
    units = counted(n_units, "usable row" if table.groups is None else "group")
    units += "".join(f' of "{c.name}"' for c in table.columns if c.role == "groups")
    if n_units < (least := 3 if table.groups is None else 2):
        raise ValueError(f"The file has {units}, and at least {least} are needed.")
    if n_folds is not None and n_folds > n_units:
        raise ValueError(f"--folds {n_folds} is more than the file's {units}.")
    return Holdout.of(table, None if n_folds is None else folds(table, n_folds))


def folds(table: Table, count: int) -> Call:
    name = "KFold" if table.groups is None else "GroupKFold"
    return Call(f"sklearn.model_selection.{name}", count, shuffle=True, random_state=0)


def fewer_splits(now: Holdout, arguments: Arguments, source: Named) -> Holdout | None:
    """Return a few folds, or equal periods of time, if there are far more splits as it is."""
    if arguments.time is None:
        many = now.cv is None and now.count > 2 * QUICK_FOLDS
        return Holdout.of(source.value, folds(source.value, QUICK_FOLDS)) if many else None
    if now.count <= 2 * _QUICK_PERIODS:
        return None
    times = source.attribute("times")
    width = np.ptp(times.value) / (np.timedelta64(1, "D") if times.value.dtype.kind == "M" else 1)
    gap = math.ceil((arguments.gap or 0) * _QUICK_PERIODS / width)
    cv = _forward(Call("pandas.cut", times, _QUICK_PERIODS, labels=False), gap)
    words = f"{now.trained_on}, up to the start of its period (one of {_QUICK_PERIODS})"
    try:
        return Holdout.of(source.value, cv, words)
    except ValueError:  # The gap leaves no period to train on.
        return None


def _forward(times: Named | Call, gap: float | None) -> Call:
    return Call("leaveout.Forward", times, **{"gap": gap} if gap else {})


def _buffered(source: Named, first: str, second: str, radius: Any) -> Holdout:
    places = source.attribute("coordinates")
    if _LONGITUDE.search(first) and _LATITUDE.search(second):
        places = Named(f"{places.name}[:, ::-1]", places.value[:, ::-1])
        first, second = second, first
    on_globe = bool(_LATITUDE.search(first) and _LONGITUDE.search(second))
    cv = Call("leaveout.Buffered", places, radius, **{"metric": "haversine"} if on_globe else {})
    words = f'the rows more than {radius:g}{" km" * on_globe} away by "{first}" and "{second}"'
    return Holdout.of(source.value, cv, words)
