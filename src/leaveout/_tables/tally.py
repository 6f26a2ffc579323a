"""Count what a column holds, block by block, keeping the first example of each kind."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leaveout._tables import dates, limits, numbers
from leaveout._tables.cells import TEXT, Gaps, as_mask, distinct, is_text, matches, standard
from leaveout._tables.options import DATE_ORDERS
from leaveout._types import Floats, Ints, Mask

# Each level may come in a few spellings.
_MAX_SPELLINGS = 4 * limits.MAX_LEVELS
MAX_UNITS = 8


class Kind(Enum):
    NUMBER = auto()
    POINT = auto()  # a number that only a decimal point can explain
    COMMA = auto()
    EITHER_MARK = auto()
    ZERO_PADDED = auto()
    DATE = auto()
    EITHER_ORDER = auto()
    WORD = auto()  # neither a number, a date nor a gap
    GAP_WORD = auto()  # a gap among numbers, but a label among labels
    NOT_PLAIN = auto()  # a list, a record or raw bytes


@dataclass
class Seen:
    """How many cells are of some kind, and the first of them."""

    count: int
    line: int
    text: str


@dataclass
class Tally:
    """What one column holds. `labels` asks for its distinct values even if they are numbers."""

    name: str
    gaps: Gaps
    labels: bool = False
    n_rows: int = 0
    n_distinct: int = 0  # only where the cells may be labels; past `spellings`, a sum over blocks
    n_distinct_words: int = 0
    n_characters: int = 0
    kinds: dict[Kind, Seen] = field(default_factory=dict)
    units: dict[str, Seen] = field(default_factory=dict)
    against_order: Counter[str] = field(default_factory=Counter)  # dates that rule each one out
    spellings: Counter[str] | None = field(default_factory=Counter)  # None: too many to keep
    all_spelled: bool = True  # False once a block went the quick way, which keeps no spellings
    low: float = np.inf
    high: float = -np.inf
    whole: bool = True

    def count(self, kind: Kind) -> int:
        return self.kinds[kind].count if kind in self.kinds else 0

    @property
    def n_filled(self) -> int:
        return sum(map(self.count, (Kind.NUMBER, Kind.DATE, Kind.WORD)))

    def add(self, cells: pa.Array, lines: Ints) -> None:
        self.n_rows += len(cells)
        if cells.null_count == len(cells) or self._add_bare_numbers(cells, lines):
            return
        if is_text(cells):
            return self._add_text(cells, lines)
        if pa.types.is_temporal(cells.type):
            self._add_values(dates.native_days(cells), Kind.DATE, lines)
        elif numbers.is_native(cells):
            self._add_values(numbers.as_floats(cells), Kind.NUMBER, lines)
        else:
            self.kinds[Kind.NOT_PLAIN] = Seen(len(cells), int(lines[0]), str(cells.type))
            return
        if self.labels:
            self._add_spellings(*distinct(cells))
        else:
            self.all_spelled = False

    def _add_bare_numbers(self, cells: pa.Array, lines: Ints) -> bool:
        """Take the quick way if the cells are bare numbers that leave no doubt."""
        if self.labels or not is_text(cells):
            return False
        for decimal, kind in ((".", Kind.POINT), (",", Kind.COMMA)):
            values = numbers.bare_values(cells, decimal, self.gaps)
            if values is None:
                continue
            if numbers.proves(decimal, cells):
                _note(self.kinds, kind, len(cells), lines[0], "")
            elif matches(cells, r"[.,]|^0\d{3}").any():
                return False
            self.all_spelled = False
            self._add_values(values, Kind.NUMBER, lines)
            return True
        return False

    def _add_values(self, values: Floats, kind: Kind, lines: Ints) -> None:
        values = self.gaps.without_codes(values)
        present = ~np.isnan(values)
        if count := int(np.count_nonzero(present)):
            first = int(present.argmax())
            for table, key in ((self.kinds, kind), (self.units, "")):
                _note(table, key, count, lines[first], f"{values[first]:.15g}")
            self._add_range(values if count == len(values) else values[present])

    def _add_range(self, values: Floats) -> None:
        if len(values):
            self.whole = self.whole and all((v == np.floor(v)).all() for v in (values[:1], values))
            self.low, self.high = min(self.low, values.min()), max(self.high, values.max())

    def _add_text(self, cells: pa.Array, lines: Ints) -> None:
        texts, which = distinct(cells)
        counts = np.bincount(which, minlength=len(texts))
        clean = standard(texts)

        def note(table: dict, key: object, mask: Mask) -> None:
            if mask.any():
                first = int(mask.argmax())
                line = lines[int((which == first).argmax())]
                _note(table, key, int(counts[mask].sum()), line, texts[first].as_py().strip())

        written = numbers.take_apart(clean)
        values = written.values(".")
        if (written.by_comma & ~written.by_point).any():
            values = np.where(written.by_point, values, written.values(","))
        coded = np.isin(values, self.gaps.codes)
        gap = self.gaps.among_numbers(clean) | coded
        infinite = matches(clean, numbers.INFINITE) & ~gap
        number = written.valid & ~gap
        days = dates.by_order(pc.if_else(number | gap, None, clean))
        date = ~np.isnan(days).all(axis=0)
        word = ~(gap | number | infinite | date)
        for kind, mask in {
            Kind.NUMBER: number | infinite,
            Kind.POINT: number & ~written.by_comma,
            Kind.COMMA: number & ~written.by_point,
            Kind.EITHER_MARK: number & written.ambiguous,
            Kind.ZERO_PADDED: number & matches(clean, numbers.ZERO_PADDED),
            Kind.DATE: date,
            Kind.EITHER_ORDER: np.fmin.reduce(days) < np.fmax.reduce(days),
            Kind.WORD: word,
            Kind.GAP_WORD: gap & ~self.gaps.anywhere(clean) & ~coded,
        }.items():
            note(self.kinds, kind, mask)
        misfits = (date & np.isnan(days)) @ counts
        self.against_order += Counter(dict(zip(DATE_ORDERS, misfits, strict=True)))
        self.high = np.inf if infinite.any() else self.high
        if number.any():
            self._add_range(values[which][number[which]])
            for unit in pc.unique(written.units.filter(number))[: MAX_UNITS + 1]:
                if unit.as_py() in self.units or len(self.units) <= MAX_UNITS:
                    note(self.units, unit.as_py(), number & as_mask(pc.equal(written.units, unit)))
        self._add_range(np.fmax.reduce(days)[date])
        self.n_distinct_words = max(self.n_distinct_words, int(word.sum()))
        self.n_characters += int(pc.binary_length(texts).to_numpy() @ counts)
        self._add_spellings(texts, which)

    def _add_spellings(self, texts: pa.Array, which: np.ndarray) -> None:
        if self.spellings is not None and len(texts) <= _MAX_SPELLINGS:
            counts = np.bincount(which).tolist()
            self.spellings.update(dict(zip(texts.to_pylist(), counts, strict=True)))
        if len(texts) > _MAX_SPELLINGS or len(self.spellings or ()) > _MAX_SPELLINGS:
            self.spellings = None
        if self.spellings is not None:
            texts, self.n_distinct = pa.array(list(self.spellings), TEXT), 0
        clean = standard(texts)
        self.n_distinct += len(pc.unique(clean.filter(~self.gaps.anywhere(clean))))


def _note(table: dict, key: object, count: int, line: int, text: str) -> None:
    table.setdefault(key, Seen(0, int(line), text)).count += count
