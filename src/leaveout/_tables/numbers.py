"""Numbers as people write them: either decimal mark, thousands marks, signs and units."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leaveout._tables.cells import TEXT, Gaps, as_mask, matches, parts
from leaveout._types import Floats, Mask

_CURRENCY = r"(?:us|[acr]|hk|nz)?\p{Sc}|usd|eur|gbp|chf"
_SHAPE = (
    rf"^'?(?P<lead>[-+(]?) ?(?P<currency>{_CURRENCY}|[^\x00-\x7f])? ?(?P<sign>[-+(]?)"
    r"(?P<digits>[.,]?\d(?:[\d.,' ]*\d)?\.?)(?P<exponent>e[-+]?\d+)?(?P<close>[-)]?)"
    r" ?(?P<unit>[%‰]|\p{Sc}|[\pL\pM°]+(?:/[a-zμ]+)?[23]?)?(?P<tail>[-)]?)$"
)
_WITH_POINT = r"^(\d*|[1-9]\d{0,2}([,' ]\d{3})+|[1-9]\d?(,\d\d)+,\d{3})(\.\d*)?$"
_WITH_COMMA = r"^(\d*|[1-9]\d{0,2}([.' ]\d{3})+)(,\d+)?$"
_NEGATIVE = pa.array(["-", "()"], TEXT)
_SIGNS = pa.array(["", "+", "-", "()"], TEXT)
_SAMPLE = 256

INFINITE = r"^[-+]?(inf|infinity|∞)$"
ZERO_PADDED = r"^0\d{3,}$"


@dataclass(frozen=True)
class Written:
    """Cells taken apart as numbers; `by_point` and `by_comma` say which mark can read each."""

    by_point: Mask
    by_comma: Mask
    digits: pa.Array
    exponents: pa.Array
    negative: Mask
    units: pa.Array

    @property
    def valid(self) -> Mask:
        return self.by_point | self.by_comma

    @property
    def ambiguous(self) -> Mask:
        return self.by_point & self.by_comma & matches(self.digits, "[.,]")

    def values(self, decimal: str) -> Floats:
        """Return the numbers, with NaN for the cells that this decimal mark cannot read."""
        digits = pc.replace_substring_regex(self.digits, rf"[^\d{decimal}]", "")
        text = _joined(pc.replace_substring(digits, ",", "."), self.exponents)
        readable = self.by_point if decimal == "." else self.by_comma
        values = as_floats(pc.if_else(readable, text, None))
        return np.where(self.negative, -values, values)


def take_apart(standard_cells: pa.Array) -> Written:
    """Split cells in standard spelling into sign, digits and unit."""
    if not matches(standard_cells, r"\d").any():  # Spares compiling the large pattern.
        no = np.zeros(len(standard_cells), bool)
        empty = pa.repeat(pa.scalar("", TEXT), len(no))
        return Written(no, no, empty, empty, no, empty)
    part = parts(standard_cells, _SHAPE)
    signs = _joined(part["lead"], part["sign"], part["close"], part["tail"])
    valid = as_mask(pc.not_equal(part["digits"], "")) & as_mask(pc.is_in(signs, _SIGNS))
    # Another letter in front is a sign of money in "đ7.50", but part of a label in "α1".
    valid &= matches(part["currency"], f"^({_CURRENCY})?$") | matches(part["digits"], "[.,]")
    return Written(
        by_point=valid & matches(part["digits"], _WITH_POINT),
        by_comma=valid & matches(part["digits"], _WITH_COMMA),
        digits=part["digits"],
        exponents=part["exponent"],
        negative=as_mask(pc.is_in(signs, _NEGATIVE)),
        units=_joined(part["currency"], part["unit"]),
    )


def bare_values(cells: pa.Array, decimal: str, gaps: Gaps) -> Floats | None:
    """Read cells that hold nothing but numbers and usual gaps; otherwise return None.

    This is one cast where `take_apart` is several regular expressions, so it is tried first.
    """
    if len(cells) > _SAMPLE and bare_values(cells[:_SAMPLE], decimal, gaps) is None:
        return None
    if decimal == ",":
        if as_mask(pc.match_substring(cells, ".")).any():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    if len(cells) > _SAMPLE and not pc.is_in(cells[:_SAMPLE], gaps.usual).true_count:
        with suppress(pa.ArrowInvalid):  # Looking for gaps costs as much as reading the numbers.
            return as_floats(cells)
    empty = pc.is_in(cells, gaps.usual)
    try:
        return as_floats(pc.if_else(empty, None, cells) if empty.true_count else cells)
    except pa.ArrowInvalid:
        return None


def proves(decimal: str, cells: pa.Array) -> bool:
    """Whether `decimal` cannot mark thousands in some early bare number."""
    pattern = rf"[{decimal}](\d{{1,2}}|\d{{4,}})($|[eE])|^-?(0|\d{{4,}})[{decimal}]"
    return bool(matches(cells[:_SAMPLE], pattern).any())


def is_native(cells: pa.Array) -> bool:
    """Whether the file stores these cells as numbers."""
    kind = cells.type
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)


def is_currency(unit: str) -> bool:
    return bool(matches(pa.array([unit], TEXT), f"(?i)^({_CURRENCY})$")[0])


def as_floats(cells: pa.Array) -> Floats:
    """Return numbers as float64, with NaN for nulls."""
    cells = cells if isinstance(cells, pa.DoubleArray) else cells.cast(pa.float64(), safe=False)
    return cells.to_numpy(zero_copy_only=False)


def _joined(*parts: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, pa.scalar("", TEXT))
