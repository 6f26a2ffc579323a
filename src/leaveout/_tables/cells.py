"""Text cells in a standard spelling, and the spellings of "missing"."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leaveout._types import Mask

TEXT = pa.large_string()

_MISSING = (
    *("", "na", "n/a", "n.a.", "n.a", "n\\a", "nan", "-nan", "nat", "null", "(null)", "<null>"),
    *("<na>", "\\n", "?", ".", "..", "...", "--", "---", "missing", "(missing)", "(blank)"),
    *("#n/a", "#n/a n/a", "#na", "#nv", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
)
# Among numbers or dates these are gaps. Among labels they may well be an answer.
_MISSING_AMONG_NUMBERS = (
    *("-", "none", "nil", "unknown", "undefined", "blank", "empty", "tbd", "n.d.", "n/d", "k.a."),
    *("not available", "not applicable", "no data", "$-", "$ -"),
)
_RESPELLINGS = (
    (r"\x1b\[[0-9;]*m|[\x00\x{feff}\x{200b}\x{200e}\x{200f}]", ""),
    (r"[\x{2010}-\x{2015}\x{2212}]", "-"),
    (r"[\x{2018}\x{2019}]", "'"),
    (r"[\x{201c}\x{201d}]", '"'),
    (r"\s+", " "),
)


def is_text(cells: pa.Array) -> bool:
    return isinstance(cells, pa.LargeStringArray)


def as_mask(flags: pa.Array) -> Mask:
    return np.asarray(flags.fill_null(False).to_numpy(zero_copy_only=False), dtype=bool)


def matches(cells: pa.Array, pattern: str) -> Mask:
    return as_mask(pc.match_substring_regex(cells, pattern))


def parts(cells: pa.Array, pattern: str) -> dict[str, pa.Array]:
    """Return the text of each named group; it is empty where the pattern does not match."""
    found = pc.extract_regex(cells, pattern)
    groups = zip(found.type, found.flatten(), strict=True)
    return {field.name: texts.cast(TEXT).fill_null("") for field, texts in groups}


def as_text(cells: pa.Array) -> pa.Array:
    """Return cells of any type as text, which is empty for a null."""
    if pa.types.is_floating(cells.type):  # Arrow gives long whole numbers an exponent.
        wide = cells.cast(pa.float64())
        whole = wide.cast(pa.int64(), safe=False)
        same = pc.equal(whole.cast(pa.float64(), safe=False), wide)
        cells = pc.if_else(same, whole.cast(TEXT), cells.cast(TEXT))
    try:
        return cells.cast(TEXT).fill_null("")
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, records and raw bytes
        return pa.array(["" if cell is None else str(cell) for cell in cells.to_pylist()], TEXT)


def distinct(cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Return the different texts in order of first appearance, and each cell's place there."""
    encoded = pc.dictionary_encode(cells.fill_null("") if is_text(cells) else as_text(cells))
    return encoded.dictionary, encoded.indices.to_numpy()


def standard(cells: pa.Array, *, keep_case: bool = False) -> pa.Array:
    """Undo differences that a reader does not see or mean: spaces, case, Unicode forms."""
    if matches(cells, r"[^ -~]|  ").any():
        # Normalising would turn 10² into 102.
        cells = pc.replace_substring_regex(cells, r"(\d)([¹²³⁰-⁹])", r"\1^\2")
        cells = pc.utf8_normalize(cells, "NFKC")
        for pattern, replacement in _RESPELLINGS:
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    cells = pc.utf8_trim_whitespace(cells)
    return cells if keep_case else pc.utf8_lower(cells)


class Gaps:
    """The spellings of "missing" in force."""

    def __init__(self, missing: Iterable[str], not_missing: Iterable[str]) -> None:
        added, removed = (
            set(standard(pa.array([str(word) for word in words], TEXT)).to_pylist())
            for words in (missing, not_missing)
        )
        anywhere = (set(_MISSING) | added) - removed | {""}
        self._anywhere = pa.array(sorted(anywhere), TEXT)
        self._among_numbers = pa.array(
            sorted(anywhere | set(_MISSING_AMONG_NUMBERS) - removed), TEXT
        )
        # The exact spellings that programs write, which need no tidying to be recognised.
        usual = [word for word in ("NA", "N/A", "NaN", "NULL") if word.lower() in anywhere]
        self.usual = pa.array([*usual, *anywhere], TEXT)
        self.codes = [code for code in map(_as_number, added) if code is not None]
        self.not_codes = [code for code in map(_as_number, removed) if code is not None]

    def anywhere(self, standard_cells: pa.Array) -> Mask:
        return as_mask(pc.is_in(standard_cells, self._anywhere))

    def among_numbers(self, standard_cells: pa.Array) -> Mask:
        return as_mask(pc.is_in(standard_cells, self._among_numbers))

    def without_codes(self, values: np.ndarray) -> np.ndarray:
        """Return the values with NaN for the numbers that stand for a gap, such as -999."""
        return np.where(np.isin(values, self.codes), np.nan, values) if self.codes else values


def _as_number(word: str) -> float | None:
    try:
        return float(word.replace(",", "."))
    except ValueError:
        return None
