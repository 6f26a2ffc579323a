"""Turn raw cells into values, the way that a column's `Reading` says."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from leaveout._tables import dates, numbers
from leaveout._tables.blocks import Block
from leaveout._tables.cells import TEXT, Gaps, distinct, is_text, label_keys, standard
from leaveout._tables.options import Options
from leaveout._tables.roles import CATEGORY, DATE, MISSING_LEVEL, Reading
from leaveout._tables.sources import read_errors_explained
from leaveout._types import Floats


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


def level_names(reading: Reading) -> list[str]:
    """Return a category's labels, with the gaps as a last level of their own."""
    names = list(reading.levels.values())
    gap_name = MISSING_LEVEL if MISSING_LEVEL not in names else f"({MISSING_LEVEL})"
    return names + [gap_name] * reading.has_gaps


def as_category(cells: pa.Array, reading: Reading, options: Options) -> pd.Categorical:
    """Return a column of labels."""
    texts, which = distinct(cells.cast(TEXT))
    known = pa.array(list(reading.levels), TEXT)
    codes = pc.index_in(label_keys(texts, options), known).fill_null(len(known)).to_numpy()
    return pd.Categorical.from_codes(codes[which], level_names(reading))


class Framer:
    """Makes a block's features: numbers and dates as one float64 array, then categories."""

    def __init__(
        self, features: Mapping[int, tuple[str, Reading]], options: Options, gaps: Gaps, place: str
    ) -> None:
        self._numbers = {at: read for at, (_, read) in features.items() if read.role != CATEGORY}
        self._categories = {at: entry for at, entry in features.items() if at not in self._numbers}
        self._names = pd.Index([features[at][0] for at in self._numbers])
        self._options, self._gaps, self._place = options, gaps, place

    @read_errors_explained()
    def __call__(self, block: Block) -> pd.DataFrame:
        values = np.empty((len(block), len(self._numbers)), order="F")
        for column, (at, reading) in enumerate(self._numbers.items()):
            values[:, column] = as_numbers(block.cells[at], reading, self._gaps)
        lines = pd.Index(block.lines, name=self._place, copy=False)
        frame = pd.DataFrame(values, lines, self._names, copy=False)
        categories = {
            name: as_category(block.cells[at], reading, self._options)
            for at, (name, reading) in self._categories.items()
        }
        return pd.concat([frame, pd.DataFrame(categories, lines)], axis=1) if categories else frame
