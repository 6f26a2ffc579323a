"""Decide from its tally how a column is read, or why it cannot be."""

import math
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from leaveout._tables import limits
from leaveout._tables.blocks import TableFile
from leaveout._tables.cells import TEXT, standard
from leaveout._tables.identifiers import is_id_name
from leaveout._tables.names import counted, quote, tidy
from leaveout._tables.numbers import is_currency
from leaveout._tables.options import DATE_ORDERS, Options
from leaveout._tables.tally import MAX_UNITS, Kind, Seen, Tally

NUMBER, CATEGORY, DATE, DROPPED = "number", "category", "date", "dropped"
ID_LIKE = "ID-like"

_FEW = 20
_FREE_TEXT_CHARACTERS = 40
_ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


@dataclass(frozen=True)
class ColumnForm:
    """How to turn a column's cells into values.

    `levels` maps each label's key to its name; the key of the gaps is empty. `in_doubt` says that
    some cells may be strays. `date_orders` are those that fit all the dates.
    """

    name: str
    role: str
    detail: str = ""
    has_gaps: bool = True
    in_doubt: bool = False
    decimal: str = "."
    unit: str = ""
    date_orders: Sequence[str] = DATE_ORDERS
    levels: dict[str, str] = field(default_factory=dict)

    @property
    def labels(self) -> list[str]:
        return list(self.levels.values())

    @property
    def contents(self) -> str:
        """What each cell of numbers or dates should hold, in words."""
        if self.role == DATE:
            order, *others = self.date_orders
            return "dates" if others else f"dates ({_ORDER_NAMES[order]})"
        unit = f" in {self.unit}" * bool(self.unit)
        return f"numbers{unit}" + " with a decimal comma" * (self.decimal == ",")


class Judge:
    """Decides on the columns of one file, which settle each other's doubts.

    `usual_marks` gives the decimal mark that goes with a delimiter, and gains this file's.
    """

    def __init__(
        self,
        source: TableFile,
        options: Options,
        tallies: Collection[Tally],
        usual_marks: Mapping[str | None, str],
    ) -> None:
        self._source, self._options, self.usual_marks = source, options, dict(usual_marks)
        numeric = [tally for tally in tallies if _mostly(Kind.NUMBER, tally)]
        marks = {mark for tally in numeric for mark in _proved_marks(tally)}
        if marks or options.decimal:
            self.usual_marks.pop(source.delimiter, None)
        if len(marks) == 1 or options.decimal:
            self.usual_marks[source.delimiter] = options.decimal or min(marks)
        dated = [tally for tally in tallies if _mostly(Kind.DATE, tally)]
        self._orders = set(DATE_ORDERS).difference(*(tally.against_order for tally in dated))

    def by_content(self, tally: Tally) -> ColumnForm:
        """Read a column as what it holds: numbers, dates, or else labels (without their levels)."""
        if seen := tally.kinds.get(Kind.NOT_PLAIN):
            return ColumnForm(tally.name, DROPPED, f"holds {seen.text}, not single values")
        if not tally.kinds:
            return ColumnForm(tally.name, DROPPED, "empty")
        if not tally.labels and _mostly(Kind.DATE, tally):
            return self._dates(tally)
        if not tally.labels and _mostly(Kind.NUMBER, tally) and not _are_codes(tally):
            return self._numbers(tally)
        return ColumnForm(tally.name, CATEGORY)

    def like(self, known: ColumnForm, tally: Tally) -> ColumnForm:
        """Read a column as another file's was, but by this file's marks and with its new levels."""
        if known.role == CATEGORY:
            own = self.category(tally, insist=True, known=known.levels)
            return replace(own, levels=known.levels | own.levels | known.levels)
        if known.role == DATE:
            return replace(self._dates(tally, known.date_orders), in_doubt=True)
        # A bare 0.05 under "5%" may be a fraction, as a spreadsheet stores it.
        if known.unit not in "%‰" and set(tally.units) == {""}:
            self._source.remarks.append(f"{quote(known.name)} was taken to be in {known.unit}.")
            known = replace(known, unit="")
        return replace(known, decimal=self._decimal(tally), in_doubt=True)

    def category(self, tally: Tally, *, insist: bool, known: Collection[str] = ()) -> ColumnForm:
        """Read labels as levels; unless `insist`, drop a column in which they hardly repeat."""
        levels, n_labelled, merged = self._levels(tally, known)
        n_levels = len(levels) if tally.spellings is not None else tally.n_distinct
        n_filled = max(n_levels, tally.n_filled + tally.count(Kind.GAP_WORD))
        mostly_new = n_levels > max(n_filled / 2, 10) or n_levels == tally.n_rows > 4
        if not insist and (mostly_new or (is_id_name(tally.name) and n_levels > limits.MAX_LEVELS)):
            long = tally.n_characters > _FREE_TEXT_CHARACTERS * n_filled
            values = f"{n_levels:,} different values in {counted(tally.n_rows, 'row')}"
            return ColumnForm(tally.name, DROPPED, f"{'free text' if long else ID_LIKE}: {values}")
        limits.check(
            max(n_levels, (limits.MAX_LEVELS + 1) * (tally.spellings is None)),
            limits.MAX_LEVELS,
            f"Levels in the column {quote(tally.name)}",
            "Leave it out with --drop, or merge its rare levels.",
        )
        parts = [counted(n_levels, "level")]
        if n_missing := tally.n_rows - n_labelled:
            levels[""] = "((missing))" if "(missing)" in levels.values() else "(missing)"
            parts.append(f"{n_missing:,} missing, as a level of their own")
        if len(levels) < 2 and not insist:
            return ColumnForm(tally.name, DROPPED, "constant")
        return ColumnForm(
            tally.name, CATEGORY, "; ".join(parts + merged), "" in levels, levels=levels
        )

    def cell(self, seen: Seen) -> str:
        return f"{quote(seen.text)} on {self._source.place} {seen.line}"

    def _levels(
        self, tally: Tally, known: Collection[str]
    ) -> tuple[dict[str, str], int, list[str]]:
        """Return each level's commonest spelling, the rows with one, and a word on any merged."""
        spellings = (tally.spellings or Counter()).most_common()
        texts = pa.array([text for text, _ in spellings], TEXT)
        keys = self._options.label_keys(texts).to_pylist()
        gap = tally.gaps.anywhere(standard(texts))
        dash_is_label = "+" in (known or keys) or "-" in self._options.not_missing
        levels: dict[str, str] = {}
        n_labelled, merged = 0, []
        for (text, count), key, is_gap in zip(spellings, keys, gap, strict=True):
            if not is_gap and (key != "-" or dash_is_label):
                n_labelled += count
                if (text := tidy(text)) != (name := levels.setdefault(key, text)):
                    case = " (see --keep-case)" * (text.lower() == name.lower())
                    merged.append(f"{quote(text)} counts as {quote(name)}{case}")
        return dict(sorted(levels.items())), n_labelled, merged[:1]

    def _numbers(self, tally: Tally) -> ColumnForm:
        units = sorted(tally.units, key=lambda unit: -tally.units[unit].count)
        if len(units) > 1 and "" in units and is_currency(next(filter(None, units))):
            units.remove("")
        decimal, unit, marks = self._decimal(tally), next(iter(units), ""), _proved_marks(tally)
        if unit and (typed := re.search(re.escape(unit), tally.units[unit].text, re.IGNORECASE)):
            unit = typed.group()  # not in lower case
        parts = [f"in {unit}"] * bool(unit) + ["decimal comma"] * (Kind.COMMA in tally.kinds)
        if (doubt := tally.kinds.get(Kind.EITHER_MARK)) and not marks:
            if decimal not in doubt.text:
                parts.append(f"in {quote(doubt.text)} the mark is for thousands")
            elif decimal == ",":
                parts.append(f"in {quote(doubt.text)} the mark is for decimals")
        form = _measured(tally, NUMBER, parts, mixed=len(units) > 1 or len(marks) > 1)
        return replace(form, decimal=decimal, unit=unit)

    def _decimal(self, tally: Tally) -> str:
        if (own := _proved_marks(tally)) or Kind.EITHER_MARK not in tally.kinds:
            return max(own, key=own.__getitem__, default=".")
        if mark := self.usual_marks.get(self._source.delimiter):
            return mark
        raise ValueError(
            f"In the column {quote(tally.name)}, {self.cell(tally.kinds[Kind.EITHER_MARK])} could "
            "have a decimal mark or a thousands mark. Pass --decimal point or --decimal comma to "
            "say which mark the file uses for decimals."
        )

    def _dates(self, tally: Tally, known: Collection[str] = ()) -> ColumnForm:
        against = tally.against_order
        orders = [order for order in DATE_ORDERS if order not in against]
        orders = orders or [min(against, key=against.__getitem__)]
        for preferred in ([self._options.date_order], self._orders, known):
            orders = [order for order in orders if order in preferred] or orders
        doubt = tally.kinds.get(Kind.EITHER_ORDER)
        if doubt and len(orders) > 1:
            raise ValueError(
                f"In the column {quote(tally.name)}, {self.cell(doubt)} could be "
                f"{' or '.join(_ORDER_NAMES[order] for order in orders)}. Pass "
                f"{' or '.join(f'--date-order {order}' for order in orders)}."
            )
        parts = ["as a number of days"] + [_ORDER_NAMES[orders[0]]] * bool(doubt)
        return replace(
            _measured(tally, DATE, parts, mixed=orders[0] in against), date_orders=orders
        )


def _mostly(kind: Kind, tally: Tally) -> bool:
    """Whether the cells of another kind are strays, rather than a sign that all are labels."""
    count, n_words = tally.count(kind), tally.n_distinct_words
    if n_words > _FEW and tally.count(Kind.WORD) > tally.n_filled / 5:
        return False
    few_levels = tally.n_distinct <= min(_FEW, tally.n_filled / 5)
    if few_levels and tally.count(Kind.WORD) >= max(10, tally.n_filled / 20):
        return False  # such as 0, 1, 2 and "3 or more"
    if 2 * count >= tally.n_filled:
        return count > 0 and (2 * count > tally.n_filled or tally.n_distinct > 2 * n_words + 2)
    # As in laboratory data, where most cells may say "below limit".
    only_kind = count + tally.count(Kind.WORD) == tally.n_filled
    return only_kind and tally.n_distinct - n_words > max(_FEW, 4 * n_words)


def _are_codes(tally: Tally) -> bool:
    """Whether number-like cells are labels, as postcodes are, or "1st", "2nd", "3rd"."""
    padded = tally.kinds.get(Kind.ZERO_PADDED)
    if padded and tally.whole and tally.high < 10.0 ** min(len(padded.text), 300):
        return True
    bare = tally.units[""].count if "" in tally.units else 0
    if len(tally.units) < 2 or 2 * bare > tally.count(Kind.NUMBER):
        return False
    usual = max(tally.units, key=lambda unit: tally.units[unit].count)
    if usual != "th" and tally.units[usual].count > 0.9 * tally.count(Kind.NUMBER):
        return False  # The others are strays.
    return len(tally.units) > MAX_UNITS or tally.n_distinct <= min(2 * _FEW, tally.n_filled / 2)


def _proved_marks(tally: Tally) -> dict[str, int]:
    """Return how many cells only a decimal point can explain, and how many only a comma."""
    kinds = {".": Kind.POINT, ",": Kind.COMMA}
    return {mark: tally.count(kind) for mark, kind in kinds.items() if kind in tally.kinds}


def _measured(tally: Tally, role: str, parts: list[str], *, mixed: bool) -> ColumnForm:
    count = tally.count(Kind.DATE if role == DATE else Kind.NUMBER)
    if n_missing := tally.n_rows - count:
        word = tally.kinds.get(Kind.GAP_WORD)
        parts.append(f"{n_missing:,} missing" + (f", such as {quote(word.text)}" if word else ""))
    in_doubt = mixed or count < tally.n_filled or not math.isfinite(tally.high - tally.low)
    return ColumnForm(tally.name, role, "; ".join(parts), n_missing > 0, in_doubt)
