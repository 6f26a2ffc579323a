"""Decide from its tally how a column is read, or why it cannot be."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import pyarrow as pa

from leaveout._tables import limits
from leaveout._tables.blocks import Source
from leaveout._tables.cells import TEXT, label_keys, standard
from leaveout._tables.identifiers import is_id_name
from leaveout._tables.names import counted, quote, tidy
from leaveout._tables.numbers import is_currency
from leaveout._tables.options import DATE_ORDERS, Options
from leaveout._tables.tally import Kind, Seen, Tally

NUMBER, CATEGORY, DATE, DROPPED = "number", "category", "date", "dropped"
MISSING_LEVEL = "(missing)"

_FEW = 20
_FREE_TEXT_CHARACTERS = 40
_ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


@dataclass(frozen=True)
class Reading:
    """How to turn a column's cells into values. `levels` maps each label's key to its name."""

    role: str
    detail: str = ""
    has_gaps: bool = True
    decimal: str = "."
    unit: str = ""
    date_order: str = "ymd"
    levels: dict[str, str] = field(default_factory=dict)


class Judge:
    """Decides on the columns of one file, which settle each other's doubts."""

    def __init__(self, source: Source, options: Options, tallies: Collection[Tally]) -> None:
        self._source, self._options = source, options
        numeric = [tally for tally in tallies if _mostly(Kind.NUMBER, tally)]
        self._marks = {mark for tally in numeric for mark in _proved_marks(tally)}
        dated = [tally for tally in tallies if _mostly(Kind.DATE, tally)]
        self._orders = set(DATE_ORDERS).difference(*(tally.against_order for tally in dated))

    def by_content(self, tally: Tally) -> Reading:
        """Read a column as what it holds: numbers, dates, or else labels (without their levels)."""
        if Kind.NOT_PLAIN in tally.kinds:
            return Reading(DROPPED, f"holds {tally.kinds[Kind.NOT_PLAIN].text}, not single values")
        if not tally.kinds:
            return Reading(DROPPED, "empty")
        if tally.labels:
            return Reading(CATEGORY)
        if _mostly(Kind.DATE, tally):
            self._refuse_strays(tally, "dates", Kind.NUMBER)
            return self._dates(tally)
        if _mostly(Kind.NUMBER, tally) and not _are_codes(tally):
            self._refuse_strays(tally, "numbers", Kind.DATE)
            return self._numbers(tally)
        return Reading(CATEGORY)

    def category(self, tally: Tally, *, insist: bool) -> Reading:
        """Read labels as levels; unless `insist`, drop a column in which they hardly repeat."""
        levels, merged = self._levels(tally)
        n_levels = len(levels) if tally.spellings is not None else tally.n_distinct
        n_filled = max(n_levels, tally.n_filled + tally.count(Kind.GAP_WORD))
        mostly_new = n_levels > max(n_filled / 2, 10) or n_levels == tally.n_rows > 4
        if not insist and (mostly_new or (is_id_name(tally.name) and n_levels > limits.MAX_LEVELS)):
            long = tally.n_characters > _FREE_TEXT_CHARACTERS * n_filled
            return Reading(
                DROPPED,
                f"{'free text' if long else 'ID-like'}: {n_levels:,} different values in "
                f"{counted(tally.n_rows, 'row')}",
            )
        limits.check(
            max(n_levels, (limits.MAX_LEVELS + 1) * (tally.spellings is None)),
            limits.MAX_LEVELS,
            f"Levels in the column {quote(tally.name)}",
            "Leave it out with --drop, or merge its rare levels.",
        )
        n_missing = tally.n_rows - sum(count for _, count in levels.values())
        if n_levels + (n_missing > 0) < 2 and not insist:
            return Reading(DROPPED, "constant")
        parts = [counted(n_levels, "level")]
        if n_missing:
            parts.append(f"{n_missing:,} missing, as a level of their own")
        if merged:
            parts.append(merged)
        names = {key: name for key, (name, _) in sorted(levels.items())}
        return Reading(CATEGORY, "; ".join(parts), n_missing > 0, levels=names)

    def _levels(self, tally: Tally) -> tuple[dict[str, tuple[str, int]], str]:
        """Return each level's commonest spelling and count, and a word on spellings merged."""
        spellings = (tally.spellings or Counter()).most_common()
        texts = pa.array([text for text, _ in spellings], TEXT)
        keys = label_keys(texts, self._options).to_pylist()
        gap = tally.gaps.anywhere(standard(texts))
        dash_is_gap = "+" not in keys and "-" not in self._options.not_missing
        levels: dict[str, tuple[str, int]] = {}
        merged = ""
        for (text, count), key, is_gap in zip(spellings, keys, gap, strict=True):
            if is_gap or (key == "-" and dash_is_gap):
                continue
            name, before = levels.get(key, (tidy(text), 0))
            levels[key] = (name, before + count)
            if tidy(text) != name and not merged:
                merged = f"{quote(tidy(text))} counts as {quote(name)}"
                if tidy(text).lower() == name.lower():
                    merged += " (see --keep-case)"
        return levels, merged

    def _numbers(self, tally: Tally) -> Reading:
        if Kind.INFINITE in tally.kinds:
            seen = tally.kinds[Kind.INFINITE]
            raise ValueError(
                f"The column {quote(tally.name)} has an infinite value, {self._at(seen)}. "
                f"Mend it, or pass --missing={seen.text} to read it as a gap."
            )
        units = set(tally.units) - {""}
        if len(tally.units) > 1 and not (len(units) == 1 and is_currency(min(units))):
            usual, *others = sorted(tally.units.values(), key=lambda seen: -seen.count)
            raise ValueError(
                f"The column {quote(tally.name)} mixes units: {self._at(usual)}, but "
                f"{self._at(others[0])}. Mend it, or pass --category or --drop with its name."
            )
        decimal, unit = self._decimal(tally), min(units, default="")
        if unit:  # as it was typed, not in lower case
            typed = re.search(re.escape(unit), tally.units[unit].text, re.IGNORECASE)
            unit = typed.group() if typed else unit
        parts = [f"in {unit}"] * bool(unit) + ["decimal comma"] * (Kind.COMMA in tally.kinds)
        doubt = tally.kinds.get(Kind.EITHER_MARK)
        grouped = doubt is not None and decimal not in doubt.text
        if doubt and (grouped or decimal == ",") and not _proved_marks(tally):
            parts.append(
                f"in {quote(doubt.text)} the mark is for {'thousands' if grouped else 'decimals'}"
            )
        gaps = _gaps(tally, Kind.NUMBER)
        return Reading(NUMBER, "; ".join(parts + gaps), bool(gaps), decimal, unit=unit)

    def _decimal(self, tally: Tally) -> str:
        own = _proved_marks(tally)
        if len(own) == 2:
            raise ValueError(
                f"The column {quote(tally.name)} mixes decimal marks: "
                f"{self._at(tally.kinds[Kind.POINT])}, but {self._at(tally.kinds[Kind.COMMA])}. "
                "Mend it, or pass --category or --drop with its name."
            )
        if own or Kind.EITHER_MARK not in tally.kinds:
            return min(own, default=".")
        if self._options.decimal is not None:
            return self._options.decimal
        if len(self._marks) == 1:
            return min(self._marks)
        if not self._marks and self._source.usual_decimal is not None:
            return self._source.usual_decimal
        raise ValueError(
            f"In the column {quote(tally.name)}, {self._at(tally.kinds[Kind.EITHER_MARK])} could "
            "have a decimal mark or a thousands mark. Pass --decimal point or --decimal comma to "
            "say which mark the file uses for decimals."
        )

    def _dates(self, tally: Tally) -> Reading:
        possible = [order for order in DATE_ORDERS if order not in tally.against_order]
        if not possible:
            raise ValueError(
                f"The column {quote(tally.name)} mixes orders of day and month: "
                f"{self._at(tally.against_order['mdy'])}, but "
                f"{self._at(tally.against_order['dmy'])}. Mend it, or pass --drop with its name."
            )
        parts = []
        if Kind.EITHER_ORDER in tally.kinds:
            if self._options.date_order in possible:
                possible = [self._options.date_order]
            possible = [order for order in possible if order in self._orders] or possible
            if len(possible) > 1:
                raise ValueError(
                    f"In the column {quote(tally.name)}, "
                    f"{self._at(tally.kinds[Kind.EITHER_ORDER])} could be "
                    f"{' or '.join(_ORDER_NAMES[order] for order in possible)}. Pass "
                    f"{' or '.join(f'--date-order {order}' for order in possible)}."
                )
            parts.append(_ORDER_NAMES[possible[0]])
        gaps = _gaps(tally, Kind.DATE)
        detail = "; ".join(["as a number of days", *parts, *gaps])
        return Reading(DATE, detail, bool(gaps), date_order=possible[0])

    def _refuse_strays(self, tally: Tally, expected: str, other: Kind) -> None:
        strays = [tally.kinds[kind] for kind in (Kind.WORD, other) if kind in tally.kinds]
        if strays:
            first, count = min(strays, key=lambda seen: seen.line), sum(s.count for s in strays)
            more = f", and {counted(count - 1, 'more such cell')}" if count > 1 else ""
            raise ValueError(
                f"The column {quote(tally.name)} holds {expected}, but has {self._at(first)}"
                f"{more}. Mend it, or pass --missing {quote(first.text)} to read it as a gap, or "
                "--category or --drop with the column's name."
            )

    def _at(self, seen: Seen) -> str:
        return f"{quote(seen.text)} on {self._source.place} {seen.line}"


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
    return tally.has_many_units() or tally.n_distinct <= min(2 * _FEW, tally.n_filled / 2)


def _proved_marks(tally: Tally) -> set[str]:
    return {mark for mark, kind in ((".", Kind.POINT), (",", Kind.COMMA)) if kind in tally.kinds}


def _gaps(tally: Tally, kind: Kind) -> list[str]:
    n_missing = tally.n_rows - tally.count(kind)
    word = tally.kinds.get(Kind.GAP_WORD)
    example = f", such as {quote(word.text)}" if word else ""
    return [f"{n_missing:,} missing{example}"] if n_missing else []
