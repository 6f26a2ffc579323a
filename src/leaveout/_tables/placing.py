"""The columns that place the rows in time or in space."""

import numpy as np
import pyarrow.compute as pc

from leaveout._tables import dates
from leaveout._tables.cells import distinct, standard
from leaveout._tables.names import quote
from leaveout._tables.roles import CATEGORY, DATE, NUMBER
from leaveout._tables.scan import Scan

# Months and quarters as their first days. Outside a time column, 2011-12 may be a season's label.
_FIRST_DAYS = (
    (r"^(\pL+|\d\d?|q\d)[-/. ]+(\d{4})$", r"\2-\1"),
    *((rf"^(\d{{4}})[-/ ]?q{n + 1}$", rf"\1-{3 * n + 1}") for n in range(4)),
    (r"^(\d{4})[-/ ](\pL+|\d\d?)$", r"\1-\2-01"),
)


def read_placing(scan: Scan, at: int, use: str) -> np.ndarray:
    """Return a column's numbers or, if its `use` is "time", its dates if it holds those."""
    form, is_time = scan.by_content(at), use == "time"
    if form.role == NUMBER or (is_time and form.role == DATE):
        values = np.concatenate([values for _, values, _ in scan.numbers({at: form})])
    elif not (is_time and form.role == CATEGORY) or np.isinf(values := _periods(scan, at)).any():
        kinds = ", or dates such as 2024-01-31, Jan 2024 or 2024 Q1" * is_time
        raise ValueError(f"The {use} column {quote(form.name)} must hold numbers{kinds}.")
    scan.refuse_gaps(at, use, np.isnan(values))
    # Days as floats are good to well under a millisecond.
    return values if form.role == NUMBER else np.rint(values * 86_400e3).astype("M8[ms]")


def _periods(scan: Scan, at: int) -> np.ndarray:
    """Return months or quarters in days: NaN for a gap, and infinity for any other label."""
    texts, which = distinct(scan.column(at))
    gaps = scan.options.gaps.among_numbers(texts := standard(texts))
    for pattern, replacement in _FIRST_DAYS:
        texts = pc.replace_substring_regex(texts, pattern, replacement)
    days = np.nan_to_num(dates.by_order(texts)[-1], nan=np.inf)
    return np.where(gaps, np.nan, days)[which]
