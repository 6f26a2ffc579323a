"""Turn raw cells into values, the way that a column's `ColumnForm` says, and refuse the strays."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from leaveout._tables import dates, numbers
from leaveout._tables.blocks import RawRows
from leaveout._tables.cells import TEXT, Gaps, as_mask, as_text, distinct, is_text, standard
from leaveout._tables.names import listing, quote
from leaveout._tables.options import DATE_ORDERS, Options
from leaveout._tables.roles import DATE, ColumnForm
from leaveout._types import Floats, Ints

_MOST_LISTED = 50  # columns, and cells in each


def as_numbers(cells: pa.Array, form: ColumnForm, gaps: Gaps) -> Floats:
    """Return numbers or dates as float64: NaN for a gap, and infinity for a stray cell."""
    # A sum of money need not repeat its sign.
    takes_bare = form.role != DATE and (not form.unit or numbers.is_currency(form.unit))
    if form.role == DATE and pa.types.is_temporal(cells.type):
        return dates.native_days(cells)
    if takes_bare and numbers.is_native(cells):
        return gaps.without_codes(numbers.as_floats(cells))
    if not is_text(cells):
        return np.where(as_mask(cells.is_null(nan_is_null=True)), np.nan, np.inf)
    if takes_bare and (bare := numbers.bare_values(cells, form.decimal, gaps)) is not None:
        return gaps.without_codes(bare)
    texts, which = distinct(cells)
    clean = standard(texts)
    gap = gaps.among_numbers(clean)
    if form.role != DATE or gaps.codes:
        written = numbers.take_apart(clean)
        values = written.values(form.decimal)
        gap = gap | np.isin(values, gaps.codes)
        units = standard(pa.array([form.unit, *[""] * takes_bare], TEXT))
        values[~as_mask(pc.is_in(written.units, units))] = np.nan
    if form.role == DATE:
        values = dates.by_order(clean)[DATE_ORDERS.index(form.date_orders[0])]
    return np.select([gap, np.isnan(values)], [np.nan, np.inf], values)[which]


def checked_numbers(
    blocks: Iterable[RawRows], forms: Mapping[int, ColumnForm], gaps: Gaps, place: str
) -> Iterator[tuple[int, Floats, Ints]]:
    """Yield a position, some values and their lines. Then raise one error for all stray cells."""
    strays: dict[int, dict[str, list[int]]] = {}
    counts: Counter[int] = Counter()
    for block in blocks:
        for at, form in forms.items():
            cells = block.cells[at]
            values = as_numbers(cells, form, gaps)
            if form.in_doubt or is_text(cells):
                rows = np.flatnonzero(np.isinf(values))
                for row in rows[: max(0, _MOST_LISTED - counts[at])]:
                    text = as_text(cells[row : row + 1])[0].as_py().strip()
                    strays.setdefault(at, {}).setdefault(text, []).append(block.lines[row])
                counts[at] += len(rows)
            yield at, values, block.lines
    if strays:
        found = [_describe(forms[at], strays[at], counts[at], place) for at in sorted(strays)]
        columns = listing(found, _MOST_LISTED, ".\n")
        example = next(iter(strays[min(strays)]))
        raise ValueError(
            f"{columns}.\nA column takes one unit, one decimal mark and "
            "one order of day and month, and no word or infinite value. Mend the cells, or pass "
            f"--missing={quote(example)} to read that as a gap, or --category or --drop with a "
            "column's name."
        )


def _describe(form: ColumnForm, strays: dict[str, list[int]], count: int, place: str) -> str:
    cells = "; ".join(
        f"{quote(text)} on {place}{'s' * (len(lines) > 1)} {listing(lines, _MOST_LISTED)}"
        for text, lines in strays.items()
    )
    more = f"; and {count - _MOST_LISTED:,} more such cells" * (count > _MOST_LISTED)
    return f"The column {quote(form.name)} holds {form.contents}, but has {cells}{more}"


def as_category(cells: pa.Array, form: ColumnForm, options: Options) -> pd.Categorical:
    """Return a column of labels, whose levels were counted in these very cells."""
    texts, which = distinct(cells)
    codes = pc.index_in(options.label_keys(texts), pa.array(list(form.levels), TEXT))
    if form.has_gaps:
        codes = codes.fill_null(list(form.levels).index(""))
    return pd.Categorical.from_codes(codes.fill_null(-1).to_numpy()[which], form.labels)
