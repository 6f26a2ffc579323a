"""What every kind of file offers: its column names, and its rows in blocks of raw cells."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from leaveout._types import Ints, Mask


@dataclass(frozen=True)
class RawRows:
    """Consecutive rows: cells by column position, and each row's line in the file."""

    cells: dict[int, pa.Array]
    lines: Ints

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def nbytes(self) -> int:
        return sum(max(column.nbytes, 8 * len(column)) for column in self.cells.values())

    def filter(self, keep: Mask) -> "RawRows":
        if keep.all():
            return self
        mask = pa.array(keep)
        return RawRows(
            {at: cells.filter(mask) for at, cells in self.cells.items()}, self.lines[keep]
        )

    @staticmethod
    def join(blocks: Sequence["RawRows"]) -> "RawRows":
        if len(blocks) == 1:
            return blocks[0]
        cells = {at: pa.concat_arrays([b.cells[at] for b in blocks]) for at in blocks[0].cells}
        return RawRows(cells, np.concatenate([block.lines for block in blocks]))


Reader = Callable[[], Iterator[RawRows]]


class TableFile(ABC):
    """An open file.

    Attributes
    ----------
    header : list of str
        The column names as written; empty where a column has none.
    remarks : list of str
        What was skipped or assumed, in plain words.
    place : str
        What the user calls a row's position: "line" or "row".
    hand_made : bool
        Whether rows that are not data, such as totals, may lie among the data.
    units : dict
        The cells of a row of units below the header, by position.
    delimiter : str or None
        What separates the cells of a text file.
    n_rows : int or None
        The number of rows, where it is known without reading them.
    """

    header: list[str]
    remarks: list[str]
    units: Mapping[int, str] = {}
    place = "row"
    hand_made = True
    delimiter: str | None = None
    n_rows: int | None = None

    @abstractmethod
    def blocks(self, columns: Sequence[int]) -> Iterator[RawRows]:
        """Yield every row below the header, with the cells of these columns, always alike."""

    def sections(self, columns: Sequence[int]) -> list[tuple[int | None, Reader]]:
        """Return runs of rows that can be read alone: each one's length, if known, and reader."""
        return [(None, partial(self.blocks, columns))]

    def ranges(self) -> dict[int, tuple[float, float]]:
        """Return the least and greatest value of each number column that the file records."""
        return {}
