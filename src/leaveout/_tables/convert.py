"""Turn raw cells into values, the way that a column's `Reading` says."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .._types import Floats
from . import dates, numbers
from .blocks import Block
from .cells import TEXT, Gaps, distinct, is_text, label_keys, standard
from .options import Options
from .roles import CATEGORY, DATE, MISSING_LEVEL, Reading


def as_numbers(cells: pa.Array, reading: Reading, gaps: Gaps) -> Floats:
    """Return a column of numbers or dates as float64, with NaN for gaps."""
    if pa.types.is_temporal(cells.type):
        return dates.native_days(cells)
    if not is_text(cells):
        return gaps.without_codes(numbers.as_floats(cells))
    values = None if reading.role == DATE else numbers.bare_values(cells, reading.decimal, gaps)
    if values is None:
        texts, which = distinct(cells)
        clean = standard(texts)
        if reading.role == DATE:
            values = dates.readings(clean)[reading.date_order]
        else:
            values = numbers.take_apart(clean).values(reading.decimal)
        values = np.where(gaps.among_numbers(clean), np.nan, values)[which]
    return gaps.without_codes(values)


def as_category(cells: pa.Array, reading: Reading, options: Options) -> pd.Categorical:
    """Return a column of labels, with the gaps as a last level of their own."""
    texts, which = distinct(cells.cast(TEXT))
    known = pa.array(list(reading.levels), TEXT)
    codes = pc.index_in(label_keys(texts, options), known).fill_null(len(known)).to_numpy()
    names = list(reading.levels.values())
    gap_name = MISSING_LEVEL if MISSING_LEVEL not in names else f"({MISSING_LEVEL})"
    return pd.Categorical.from_codes(codes[which], names + [gap_name] * reading.has_gaps)


def as_frame(
    block: Block, features: Mapping[int, tuple[str, Reading]], options: Options, gaps: Gaps
) -> pd.DataFrame:
    """Return the features of a block: numbers and dates as one float64 array, then categories."""
    numeric = {at: entry for at, entry in features.items() if entry[1].role != CATEGORY}
    values = np.empty((len(block.lines), len(numeric)), order="F")
    for column, (at, (_, reading)) in enumerate(numeric.items()):
        values[:, column] = as_numbers(block.cells[at], reading, gaps)
    frame = pd.DataFrame(values, columns=[name for name, _ in numeric.values()], copy=False)
    categories = {
        name: as_category(block.cells[at], reading, options)
        for at, (name, reading) in features.items()
        if at not in numeric
    }
    return pd.concat([frame, pd.DataFrame(categories)], axis=1) if categories else frame
