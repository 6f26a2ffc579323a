"""The columns that place the rows in time or in space."""

import numpy as np

from leaveout._tables.names import counted, quote
from leaveout._tables.roles import DATE, NUMBER, ColumnForm, Judge
from leaveout._tables.scan import Scan


def read_placing(at: int, name: str, scan: Scan, judge: Judge, *, is_time: bool) -> np.ndarray:
    """Return a column's numbers or, for a time, its dates if it holds those."""
    what = f"The {'time' if is_time else 'coordinate'} column {quote(name)}"
    form = ColumnForm(name, NUMBER) if at in scan.settled else scan.by_content(at, judge)
    if form.role not in (NUMBER, DATE if is_time else NUMBER):
        raise ValueError(f"{what} must hold numbers{', or dates such as 2024-01-31' * is_time}.")
    values = np.concatenate([values for _, values, _ in scan.numbers({at: form})])
    if (missing := np.isnan(values)).any():
        raise ValueError(
            f"{what} has no value on {scan.place} {scan.outcomes.lines[missing.argmax()]} "
            f"({counted(int(missing.sum()), 'row')} in all). Every row needs one."
        )
    # Days as floats are good to well under a millisecond.
    return np.rint(values * 86_400e3).astype("M8[ms]") if form.role == DATE else values
