"""The columns that place the rows in time or in space."""

import numpy as np

from leaveout._tables.names import quote
from leaveout._tables.roles import DATE, NUMBER
from leaveout._tables.scan import Scan


def read_placing(scan: Scan, at: int, use: str) -> np.ndarray:
    """Return a column's numbers or, if its `use` is "time", its dates if it holds those."""
    form = scan.by_content(at)
    if form.role != NUMBER and (form.role, use) != (DATE, "time"):
        dates = ", or dates such as 2024-01-31" * (use == "time")
        raise ValueError(f"The {use} column {quote(form.name)} must hold numbers{dates}.")
    values = np.concatenate([values for _, values, _ in scan.numbers({at: form})])
    scan.refuse_gaps(at, use, np.isnan(values))
    # Days as floats are good to well under a millisecond.
    return np.rint(values * 86_400e3).astype("M8[ms]") if form.role == DATE else values
