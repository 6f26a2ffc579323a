"""Find numbers that stand for "missing", such as -999, before they are taken for measurements.

A code has the look of one, is repeated, and lies far from the column's other values. Only the
user can say whether it is a gap, so finding one is an error that names both options.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from leaveout._tables.names import counted, listing, quote
from leaveout._tables.roles import ColumnForm
from leaveout._types import Floats, Ints

_KEPT = 20  # different values at each end of a column
_MOST_CODES = 5  # at one end, as in 996, 997, 998 and 999
# 99, 999.9, 9998, 888 and the like, and the ends of the integer types.
_USUAL_CODE = re.compile(
    r"9+\.?9*[5-9](\.[09]+)?|9{3,}0|7{2,}|8{2,}|6{3,}|3276[78]|65535|214748364[78]|4294967295"
)
_ROUND = re.compile(r"[1-9]0*|1{3,}")
_FILL_VALUE = 1e20  # Instruments and GIS programs write 1e30, or the largest float32.
_MONEY = re.compile(r"price|cost|fee|fare|msrp|[$€£¥]", re.IGNORECASE)


def is_money(name: str) -> bool:
    """Whether 99 or 999 is a likely value of a column with this name or unit."""
    return bool(_MONEY.search(name))


def _is_usual(value: float) -> bool:
    # In single precision, -999.9 is -999.900024.
    written = f"{abs(value):.{7 if value % 1 else 15}g}"
    large = value <= -9 or value >= 77
    return abs(value) >= _FILL_VALUE or (large and bool(_USUAL_CODE.fullmatch(written)))


def looks_like_code(value: float) -> bool:
    """Whether a column that ends at this value needs a closer look."""
    return _is_usual(value) or (value < 0 and bool(_ROUND.fullmatch(f"{-value:.15g}")))


@dataclass
class Ends:
    """A column's least and greatest values in order, each with its count and first line."""

    values: Floats = field(default_factory=lambda: np.empty(0))
    counts: Ints = field(default_factory=lambda: np.empty(0, np.intp))
    lines: Ints = field(default_factory=lambda: np.empty(0, np.intp))

    def add(self, values: Floats, lines: Ints) -> "Ends":
        """Take in the next rows of the column."""
        keep = ~np.isnan(values)
        if len(self.values) == 2 * _KEPT:
            keep &= (values <= self.values[_KEPT - 1]) | (values >= self.values[_KEPT])
        distinct, first, which = np.unique(
            np.r_[self.values, values[keep]], return_index=True, return_inverse=True
        )
        counts = np.bincount(which, np.r_[self.counts, np.ones(keep.sum())]).astype(np.intp)
        middle = slice(_KEPT, max(_KEPT, len(distinct) - _KEPT))
        self.values, self.counts, self.lines = (
            np.delete(array, middle)
            for array in (distinct, counts, np.r_[self.lines, lines[keep]][first])
        )
        return self

    def codes(self, *, money: bool) -> list[int]:
        """Return the positions of the values that are codes."""
        values = self.values
        n_low = _run(values[values < 0])
        n_high = 0 if money and (values < 99_999).all() else _run(values[values > 0][::-1])
        low = (k for k in range(n_low, 0, -1) if _far_below(values[: len(values) - n_high], k))
        n_low = next(low, 0)
        high = (k for k in range(n_high, 0, -1) if _far_above(values[n_low:], k))
        found = [*range(n_low), *range(len(values) - next(high, 0), len(values))]
        return [at for at in found if self.counts[at] > 1]


def _run(values: Floats) -> int:
    """Return how many values in a row look like codes."""
    return [*map(looks_like_code, values[:_MOST_CODES]), False].index(False)


def _far_below(values: Floats, n_codes: int) -> bool:
    code, rest = values[n_codes - 1], values[n_codes:]
    if len(rest) < 2:
        return False
    gap, span = rest[0] - code, rest[-1] - rest[0]
    if _is_usual(code):
        return bool(rest[0] >= 0 or gap > span / 2)
    if code > -100:
        # -1 or -5 may be the lowest step of a scale, or one negative number among others.
        return bool(len(rest) > 4 and rest[0] >= 0 and gap > 1.5 * span)
    # A long upper tail must not hide it, so one measure is how densely the rest begins.
    edge = rest[min(len(rest), _KEPT) // 2] - rest[0]
    return bool(gap > 1.5 * span or (rest[0] >= 0 and gap > 2 * edge))


def _far_above(values: Floats, n_codes: int) -> bool:
    code, rest = values[-n_codes], values[:-n_codes]
    if len(rest) < 2 or (len(rest) > 2 and (np.floor(rest[-3:]) % 10 == 9).all() and rest[-3] > 9):
        return False  # 149, 199, 299 and 999 are a price list.
    return bool(code - rest[-1] > 1.5 * (rest[-1] - rest[0]))


def refuse_codes(
    forms: Mapping[int, ColumnForm],
    blocks: Iterable[tuple[int, Floats, Ints]],
    numbers: Collection[float],
    place: str,
) -> None:
    """Raise one error for all the columns' codes, but those that the user says are `numbers`."""
    columns = {column: Ends() for column in forms}
    for column, values, lines in blocks:
        columns[column].add(values, lines)
    found: dict[str, list[str]] = {}
    for form, ends in zip(forms.values(), columns.values(), strict=True):
        for at in ends.codes(money=is_money(form.name + form.unit)):
            if ends.values[at] not in numbers:
                found.setdefault(repr(float(ends.values[at])).removesuffix(".0"), []).append(
                    f"{quote(form.name)} ({counted(ends.counts[at], 'time')}, first on {place} "
                    f"{ends.lines[at]})"
                )
    if found:
        where = "; ".join(f"{code} in {listing(names, 5)}" for code, names in found.items())
        as_gaps, as_numbers = (
            " ".join(f"{flag}={code}" for code in found) for flag in ("--missing", "--not-missing")
        )
        raise ValueError(
            f'A value that is repeated, and far from the rest, may be a code for "missing": '
            f"{where}. Pass {as_gaps} to read it as a gap, or {as_numbers} to keep it as "
            "a number."
        )
