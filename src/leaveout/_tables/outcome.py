"""The target, as numbers or classes."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from leaveout._tables import limits
from leaveout._tables.convert import as_category, as_numbers
from leaveout._tables.names import counted, listing, quote
from leaveout._tables.roles import CATEGORY, NUMBER, ColumnForm
from leaveout._tables.scan import Scan
from leaveout._tables.tally import Kind

_FEW_VALUES = 10
_class_name = partial(np.format_float_positional, trim="-")


def read_target(scan: Scan) -> tuple[ColumnForm, np.ndarray]:
    """Read the target, strays and all, and narrow the scan to the rows that have one."""
    at, judge, options = scan.selection.target, scan.judge, scan.options
    form = scan.by_content(at)
    tally, name = scan.tallies[at], quote(form.name)
    if form.role == NUMBER:
        y = as_numbers(scan.column(at), form, options.gaps)
    elif form.role != CATEGORY:
        what = "holds dates" if Kind.DATE in tally.kinds else f"cannot be used ({form.detail})"
        raise ValueError(f"The target {name} {what}; it must hold numbers or classes.")
    elif options.task == "regression":
        seen = tally.kinds.get(Kind.WORD) or next(iter(tally.kinds.values()))
        raise ValueError(
            f"Regression needs numbers, but the target {name} holds labels, such as "
            f"{judge.cell(seen)}."
        )
    else:
        _check_classes(tally.n_distinct, tally.n_rows, name, rows_each=2)
        form = judge.category(tally, insist=True)
        y = target_values(pd.Series(as_category(scan.column(at), form, options)), form)
    present = pd.notna(y)
    scan.narrow(present)
    return form, y[present]


def target_values(column: pd.Series, form: ColumnForm) -> np.ndarray:
    """Return numbers with NaN for gaps, or the names of classes with None."""
    if form.role == CATEGORY:
        names = [label if key else None for key, label in form.levels.items()]
        return np.array(names, object)[column.cat.codes]
    if not form.levels:
        return column.to_numpy()
    codes, levels = pd.factorize(column)
    return np.array([*map(_class_name, levels), None], object)[codes]


def settle_task(
    form: ColumnForm, y: np.ndarray, task: str | None
) -> tuple[str, ColumnForm, np.ndarray]:
    """Labels are classes, as are numbers that take just two values."""
    name = quote(form.name)
    if form.role == CATEGORY:
        classes = [label for key, label in form.levels.items() if key]
        remarks = [part for part in form.detail.split("; ", 2) if " counts as " in part]
    else:
        few = len(np.unique(y[:1_000])) <= _FEW_VALUES
        levels = np.unique(y) if few or task == "classification" else y[:0]
        if task == "regression" or (task is None and len(levels) != 2):
            detail = f"a number, in {form.unit}" if form.unit else "a number"
            if task is None and 2 < len(levels) <= _FEW_VALUES:
                detail += f"; if its {len(levels)} values are classes, pass --task classification"
            return "regression", replace(form, detail=detail), y
        _check_classes(len(levels), len(y), name, rows_each=4)
        classes = list(map(_class_name, levels))
        remarks = ["pass --task regression for a number"] * (task is None)
        if (levels % 1).any() or np.abs(levels).max() >= 2**53:
            form = replace(form, levels=dict(zip(classes, classes, strict=True)))
        y = target_values(pd.Series(y), form) if form.levels else y.astype(np.int64)
    if len(classes) < 2:
        raise ValueError(
            f"The target {name} has only one class ({listing(map(quote, classes))}), so there is "
            "nothing to predict."
        )
    detail = "; ".join([f"{len(classes):,} classes: {listing(map(quote, classes), 6)}", *remarks])
    return "classification", replace(form, detail=detail), y


def _check_classes(n_classes: int, n_rows: int, name: str, rows_each: int) -> None:
    if n_classes > max(n_rows / rows_each, _FEW_VALUES):
        raise ValueError(
            f"The target {name} has {n_classes:,} different values in {counted(n_rows, 'row')}: "
            "too many to be classes."
        )
    limits.check(n_classes, limits.MAX_LEVELS, f"Classes in the target {name}")
