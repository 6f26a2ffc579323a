"""The one pass over a file that finds its rows of data and counts what its columns hold."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from leaveout._tables import limits
from leaveout._tables.blocks import RawRows, Reader, TableFile
from leaveout._tables.cells import is_text
from leaveout._tables.convert import checked_numbers
from leaveout._tables.identifiers import is_id_name
from leaveout._tables.names import counted, quote
from leaveout._tables.options import Options
from leaveout._tables.roles import CATEGORY, NUMBER, ColumnForm, Judge
from leaveout._tables.rows import NO_TARGET, other_rows, rows_of_data
from leaveout._tables.selection import Selection
from leaveout._tables.sources import read_errors_explained
from leaveout._tables.tally import Tally
from leaveout._threads import spread
from leaveout._types import Floats, Ints, Mask


class Scan:
    """What one pass has learnt of a file, and the way to read its rows of data again.

    Attributes
    ----------
    tallies : dict
        The target's and the candidates', by position. Those that are `settled` have none.
    settled : dict
        The range of each column that the file's own statistics show to be plain numbers.
    outcomes : RawRows
        The cells of the target and the groups, and the line of each row of data.
    dropped : Counter
        Rows that are not data, by reason.
    judge : Judge
        Decides on the tallies.
    """

    def __init__(self, source: TableFile, selection: Selection, options: Options) -> None:
        self._source, self.selection, self.options = source, selection, options
        self.place, gaps = source.place, options.gaps
        self._whole: RawRows | None = None
        self.settled = self._settled_by_statistics()
        outcome_columns = [at for at in (selection.target, selection.groups) if at is not None]
        self.tallies = {
            at: Tally(selection.names[at], gaps, at in selection.categories)
            for at in (selection.target, *selection.candidates, *selection.placing)
            if at not in self.settled
        }
        # Empty rows and totals show only when every column is seen.
        wanted = (
            range(len(selection.names)) if source.hand_made else {*self.tallies, *outcome_columns}
        )
        self.dropped: Counter[str] = Counter()
        kept, outcomes = [], []
        for block, is_whole in self._blocks(sorted(wanted)):
            keep, dropped = rows_of_data(other_rows(block, source, selection.target, gaps))
            block = block.filter(keep)
            for at, tally in self.tallies.items():
                self._check_lengths(tally.name, block.cells[at], block.lines)
                tally.add(block.cells[at], block.lines)
            self.dropped += dropped
            kept.append(keep)
            outcomes.append(RawRows({at: block.cells[at] for at in outcome_columns}, block.lines))
            self._whole = block if is_whole else None
        if not any(keep.any() for keep in kept):
            name = selection.names[selection.target]
            raise ValueError(f'No row has a value in the target column "{name}".')
        self._keep = np.concatenate(kept)
        self.outcomes = RawRows.join(outcomes)
        self.judge = Judge(source, options, self.tallies.values(), usual_marks={",": "."})

    @property
    def is_small(self) -> bool:
        return self._whole is not None

    def narrow(self, keep: Mask) -> None:
        """Keep only those rows of data that turn out to have a target."""
        if keep.all():
            return
        self.dropped[NO_TARGET] += int((~keep).sum())
        self._keep[self._keep] = keep
        self.outcomes = self.outcomes.filter(keep)
        if self._whole is not None:
            self._whole = self._whole.filter(keep)

    def sections(self, columns: Sequence[int]) -> list[tuple[int, Reader]]:
        """Return runs of the rows of data, each with its length. A small file's is in memory."""
        if self._whole is not None and self._whole.cells.keys() >= set(columns):
            return [(len(self._whole), partial(iter, [self._whole]))]
        found: list[tuple[int, Reader]] = []
        start = 0
        for n_rows, read in self._source.sections(columns):
            keep = self._keep[start : None if n_rows is None else start + n_rows]
            found.append((int(np.count_nonzero(keep)), partial(_kept_rows, read, keep)))
            start += len(keep)
        return found

    def as_labels(self, at: int) -> Tally:
        """Return a column's tally with every spelling, which may take counting it again."""
        if self.tallies[at].all_spelled:
            return self.tallies[at]
        tally = Tally(self.tallies[at].name, self.options.gaps, labels=True)
        for block in self._again([at]):
            tally.add(block.cells[at], block.lines)
        tally.labels, self.tallies[at] = self.tallies[at].labels, tally
        return tally

    def by_content(self, at: int) -> ColumnForm:
        """Judge a column. What passes for labels may be numbers, once all its values are seen."""
        if at in self.settled:
            return ColumnForm(self.selection.names[at], NUMBER)
        form = self.judge.by_content(self.tallies[at])
        return self.judge.by_content(self.as_labels(at)) if form.role == CATEGORY else form

    def refuse_gaps(self, at: int, use: str, gaps: Mask) -> None:
        if gaps.any():
            raise ValueError(
                f"The {use} column {quote(self.selection.names[at])} has no value on {self.place} "
                f"{self.outcomes.lines[gaps.argmax()]} ({counted(int(gaps.sum()), 'row')} in all). "
                "Every row needs one."
            )

    def range(self, at: int) -> tuple[float, float]:
        """Return the least and the greatest value of a column of numbers."""
        return self.settled.get(at) or (self.tallies[at].low, self.tallies[at].high)

    def column(self, at: int) -> pa.Array:
        """Return a column's cells in all the rows of data."""
        return RawRows.join(list(self._again([at]))).cells[at]

    def numbers(self, forms: Mapping[int, ColumnForm]) -> Iterator[tuple[int, Floats, Ints]]:
        """Read columns of numbers again. Yield a position, some values, and their lines."""
        return checked_numbers(self._again(list(forms)), forms, self.options.gaps, self.place)

    def _again(self, columns: list[int]) -> Iterator[RawRows]:
        if self.outcomes.cells.keys() >= set(columns):
            return iter([self.outcomes])
        return chain.from_iterable(read() for _, read in self.sections(columns))

    def _check_lengths(self, name: str, cells: pa.Array, lines: Ints) -> None:
        most = limits.MAX_CELL_CHARACTERS
        long = is_text(cells) and cells.nbytes > most
        if long and (pc.max(pc.binary_length(cells)).as_py() or 0) > most:
            lengths = pc.utf8_length(cells).fill_null(0).to_numpy()
            cell = f"the cell of {quote(name)} on {self.place} {lines[lengths.argmax()]}"
            limits.check(lengths.max(), most, f"Characters in {cell}", "Pass --drop with its name.")

    def _blocks(self, columns: list[int]) -> Iterator[tuple[RawRows, bool]]:
        """Yield a small file as one block, marked as the whole, and a large one as it comes."""
        blocks, first, size = self._source.blocks(columns), [], 0
        if not self._is_known_large():
            for block in blocks:
                first.append(block)
                if (size := size + block.nbytes) > limits.IN_MEMORY_BYTES:
                    break
            else:
                if first:
                    whole = RawRows.join(first)
                    first.clear()
                    yield whole, True
                return
        rest = chain((first.pop(0) for _ in range(len(first))), blocks)
        # Another thread reads on while this one counts.
        yield from spread(lambda block: (block, False), rest, threads=2)

    def _is_known_large(self) -> bool:
        n_cells = (self._source.n_rows or 0) * len(self.selection.candidates)
        return 8 * n_cells > limits.IN_MEMORY_BYTES

    def _settled_by_statistics(self) -> dict[int, tuple[float, float]]:
        if not self._is_known_large():
            return {}
        selection = self.selection
        candidates = set(selection.candidates) - selection.categories
        return {
            at: (low, high)
            for at, (low, high) in self._source.ranges().items()
            if at in candidates
            and -np.inf < low < high < np.inf
            and not is_id_name(selection.names[at])
            and not {low, high} & set(self.options.gaps.codes)
        }


def _kept_rows(read: Reader, keep: Mask) -> Iterator[RawRows]:
    start = 0
    with read_errors_explained():
        for block in read():
            own = keep[start : (start := start + len(block))]
            if start <= len(keep) and own.any():
                yield block.filter(own)
    if start != len(keep):
        raise ValueError("The file changed while it was being read.")
