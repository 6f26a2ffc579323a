"""From a half-width back to a number of rows."""

from collections.abc import Callable

from leaveout.bounds import _checks as check

MOST_ROWS = 10**30


def rows_needed(width_at: Callable[[int], float], half_width: float, least: int) -> int:
    """The smallest n >= least at which a non-increasing width is at most `half_width`."""
    half_width = check.positive("half_width", half_width)
    if width_at(MOST_ROWS) > half_width:
        raise ValueError(f"A half-width of {half_width:g} needs more than {MOST_ROWS:.0e} rows.")
    too_few, enough = least - 1, MOST_ROWS
    while enough - too_few > 1:
        middle = (too_few + enough) // 2
        if width_at(middle) <= half_width:
            enough = middle
        else:
            too_few = middle
    return enough
