"""The target, as numbers or classes."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from leaveout._tables import limits
from leaveout._tables.convert import as_category, as_numbers
from leaveout._tables.names import counted, listing, quote
from leaveout._tables.options import Options
from leaveout._tables.roles import CATEGORY, NUMBER, Judge
from leaveout._tables.tally import Kind, Tally
from leaveout._types import Floats, Mask

_FEW_VALUES = 10


@dataclass(frozen=True)
class Target:
    """The target's values in the rows where it is `present`."""

    values: np.ndarray
    present: Mask
    task: str
    detail: str
    unit: str = ""


def read_target(cells: pa.Array, tally: Tally, judge: Judge, options: Options) -> Target:
    """Read the target. Labels are classes, as are numbers that take just two values."""
    name = quote(tally.name)
    reading = judge.by_content(tally)
    if reading.role == NUMBER:
        values = as_numbers(cells, reading, tally.gaps)
        present = ~np.isnan(values)
        return _from_numbers(values[present], present, name, reading.unit, options.task)
    if reading.role != CATEGORY:
        what = "holds dates" if Kind.DATE in tally.kinds else f"cannot be used ({reading.detail})"
        raise ValueError(f"The target {name} {what}; it must hold numbers or classes.")
    if options.task == "regression":
        seen = tally.kinds.get(Kind.WORD) or next(iter(tally.kinds.values()))
        raise ValueError(
            f"Regression needs numbers, but the target {name} holds labels, such as "
            f"{quote(seen.text)} on {tally.place} {seen.line}."
        )
    _check_classes(tally.n_distinct, tally.n_rows, name, rows_each=2)
    reading = judge.category(tally, insist=True)
    labels = as_category(cells, reading, options)
    present = labels.codes < len(reading.levels)
    classes = list(reading.levels.values())
    merged = [part for part in reading.detail.split("; ", 2) if " counts as " in part]
    detail = "; ".join([_describe(classes, name), *merged])
    return Target(
        np.array(classes, object)[labels.codes[present]], present, "classification", detail
    )


def _from_numbers(values: Floats, present: Mask, name: str, unit: str, task: str | None) -> Target:
    few = len(np.unique(values[:1_000])) <= _FEW_VALUES
    levels = np.unique(values) if few or task == "classification" else None
    if levels is None or task == "regression" or (task is None and len(levels) != 2):
        detail = f"a number, in {unit}" if unit else "a number"
        if task is None and levels is not None and 2 < len(levels) <= _FEW_VALUES:
            detail += f"; if its {len(levels)} values are classes, pass --task classification"
        return Target(values, present, "regression", detail, unit)
    _check_classes(len(levels), len(values), name, rows_each=4)
    classes = [np.format_float_positional(level, trim="-") for level in levels]
    detail = _describe(classes, name) + "; pass --task regression for a number" * (task is None)
    whole = (levels == np.round(levels)).all() and np.abs(levels).max() < 2**53
    labels = (
        values.astype(np.int64) if whole else np.array(classes, object)[levels.searchsorted(values)]
    )
    return Target(labels, present, "classification", detail)


def _check_classes(n_classes: int, n_rows: int, name: str, rows_each: int) -> None:
    if n_classes > max(n_rows / rows_each, _FEW_VALUES):
        raise ValueError(
            f"The target {name} has {n_classes:,} different values in {counted(n_rows, 'row')}: "
            "too many to be classes."
        )
    limits.check(n_classes, limits.MAX_LEVELS, f"Classes in the target {name}")


def _describe(classes: list[str], name: str) -> str:
    if len(classes) < 2:
        raise ValueError(
            f"The target {name} has only one class ({listing(map(quote, classes))}), so there is "
            "nothing to predict."
        )
    return f"{len(classes):,} classes: {listing(map(quote, classes), 6)}"
