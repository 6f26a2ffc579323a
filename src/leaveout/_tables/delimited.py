"""Delimited text, plain or compressed."""

import csv
import io
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from leaveout._tables import limits
from leaveout._tables.blocks import RawRows, TableFile
from leaveout._tables.cells import TEXT
from leaveout._tables.layout import HEAD_ROWS, Row, find_layout
from leaveout._tables.names import counted, key
from leaveout._tables.options import Options

_BLOCK_CHARACTERS = 16 * 2**20
_HEAD_CHARACTERS = 2**20
_ENCODING_SAMPLE_BYTES = 32 * 2**20
_DIALECT_SAMPLE_LINES = 60
_DIALECT_SAMPLE_WIDTH = 1_000
# Offered more, the detector takes a few signs among many digits for something exotic. Above all,
# it cannot tell £ and € from the Cyrillic letters that cp1251 has in their places.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp932", "cp949", "gb18030"),
)
# Where several fit alike, the one that is rarest inside a value comes first.
_DELIMITERS = "\t;|, "
_COMMENT = re.compile(r"\s*(#+(\s|$)|(source|notes?):)", re.IGNORECASE)
_LONE_NOTE = re.compile(r"\s*([#*(]|```|\x1a)")


class Delimited(TableFile):
    """A text file. `opener` opens it for bytes, and unpacks it if it is compressed."""

    place = "line"
    _has_notes = False

    def __init__(self, path: Path, opener: Callable[..., IO[bytes]], options: Options) -> None:
        self._open, self._size = partial(opener, path, "rb"), path.stat().st_size
        self._encoding = options.encoding or self._detect_encoding()
        n_head = HEAD_ROWS + (options.header_line or 0)
        with self._text() as text:
            lines = _first_lines(text, n_head)
            self._dialect = _detect_dialect(lines[(options.header_line or 1) - 1 :], options)
            head = list(self._rows(lines, _lines(text), first_line=1))
        layout = find_layout(head, options, self.place)
        self._first_line = layout.body[0].line
        self.header = _fit_to_rows(layout.header.cells, layout.body)
        self.remarks, self.units = layout.remarks, layout.units
        self.delimiter = self._dialect["delimiter"]
        if not self._encoding.lower().startswith("utf") and options.encoding is None:
            self.remarks.append(
                f"The text was read as {self._encoding}. If letters look wrong, pass --encoding, "
                "such as --encoding cp1251 for Cyrillic."
            )

    def blocks(self, columns: Sequence[int]) -> Iterator[RawRows]:
        line, n_characters = self._first_line, 0
        most = max(limits.UNPACKED_BYTES_ALWAYS_ALLOWED, limits.MAX_UNPACKED_RATIO * self._size)
        with self._text() as text:
            deque(islice(_lines(text), line - 1), 0)
            while chunk := text.read(_BLOCK_CHARACTERS) + next(_lines(text), ""):
                n_characters += len(chunk)
                limits.check(n_characters, most, "Unpacked size", "Unpack the file first.")
                block = self._one_row_a_line(chunk, line, columns)
                if block is None:
                    block, line = self._row_by_row(chunk, text, line, columns)
                else:
                    line += len(block.lines)
                yield block

    def _detect_encoding(self) -> str:
        import chardet

        with self._open() as file:
            sample = file.read(_ENCODING_SAMPLE_BYTES)
        encoding = chardet.detect(
            sample, max_bytes=_ENCODING_SAMPLE_BYTES, include_encodings=_ENCODINGS
        )["encoding"]
        if encoding is None:
            raise ValueError(
                "This is not delimited text, a workbook or Parquet. If it is text, name its "
                "encoding with --encoding."
            )
        return "utf-8" if encoding == "ascii" else encoding  # for what follows the sample

    @contextmanager
    def _text(self) -> Iterator[IO[str]]:
        with self._open() as file:
            try:
                yield io.TextIOWrapper(file, self._encoding)
            except UnicodeError as error:
                with io.TextIOWrapper(self._open(), self._encoding, "replace") as again:
                    line = next(
                        (n for n, text in enumerate(_lines(again), 1) if "\ufffd" in text), 1
                    )
                raise ValueError(
                    f"Line {line} is not valid {self._encoding} text. Name the file's encoding "
                    "with --encoding, for example --encoding cp1252."
                ) from error

    def _one_row_a_line(self, chunk: str, line: int, columns: Sequence[int]) -> RawRows | None:
        """Parse a chunk with Arrow; return None unless each of its lines is one full row."""
        mark = self._dialect["quotechar"]
        if self.delimiter == " ":
            return None
        chunk = chunk if chunk.endswith("\n") else chunk + "\n"
        names, data = [str(at) for at in range(len(self.header))], chunk.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    column_names=names, block_size=len(data) + 1, use_threads=False
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter,
                    quote_char=mark,
                    escape_char=self._dialect["escapechar"] or False,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, TEXT), check_utf8=False
                ),
            )
        except pa.ArrowInvalid:
            return None
        quote_left_open = table.column(len(names) - 1)[-1].as_py().endswith("\n")
        n_lines = np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        # Arrow does not see a quote that follows a space.
        padded = (pc.any(pc.starts_with(cells, f" {mark}")).as_py() for cells in table.columns)
        if table.num_rows != n_lines or quote_left_open or (mark in chunk and any(padded)):
            return None
        cells = {at: table.column(at).combine_chunks() for at in columns}
        return RawRows(cells, np.arange(line, line + table.num_rows))

    def _row_by_row(
        self, chunk: str, rest: IO[str], line: int, columns: Sequence[int]
    ) -> tuple[RawRows, int]:
        """Parse a chunk that has comments, notes, ragged rows or cells of several lines."""
        width, kept = len(self.header), []
        lines = io.StringIO(chunk).readlines()
        below_gap = False
        for row in self._rows(lines, _lines(rest), line):
            if len(row.cells) == width:
                kept.append(row)
                below_gap = not any(row.cells)
            elif not row.n_filled:
                below_gap = True
            elif _is_note(row, below_gap):
                if not self._has_notes:
                    self._has_notes = True
                    self.remarks.append(f"Comments or notes were skipped, from line {row.line}.")
            else:
                raise ValueError(
                    f"Line {row.line} has {counted(len(row.cells), 'field')}, but the header has "
                    f"{width}. Mend that line (a {self.delimiter!r} inside a value "
                    "needs quotes around the value), or pass --delimiter or --header-line."
                )
        grid = pa.array([row.cells for row in kept], pa.large_list(TEXT)).values
        starts = np.arange(len(kept)) * width
        cells = {at: grid.take(starts + at) for at in columns}
        return RawRows(cells, np.array([row.line for row in kept], np.intp)), line + len(lines)

    def _rows(self, lines: list[str], rest: Iterable[str], first_line: int) -> Iterator[Row]:
        """Yield the rows that start in `lines`, which grows from `rest` to finish the last."""

        def more() -> Iterator[str]:
            for line in rest:
                lines.append(line)
                yield line

        n_lines, start = len(lines), 0
        supply: Iterator[str] = chain(islice(lines, n_lines), more())
        if self._dialect["delimiter"] == " ":
            supply = (line.strip() + "\n" for line in supply)
        reader = csv.reader(supply, **self._dialect)
        try:
            while start < n_lines:
                cells = next(reader)
                own_lines = lines[start : reader.line_num]
                if len(own_lines) > 1 or (cells and cells[-1].endswith("\n")):
                    # A quote left open swallows the rows that follow; strict parsing tells.
                    list(csv.reader(own_lines, strict=True, **self._dialect))
                yield Row(first_line + start, cells)
                start = reader.line_num
        except csv.Error as error:
            raise ValueError(
                f"Line {first_line + start} opens a quote that is not closed, or has a cell past "
                f"the limit of {limits.MAX_CELL_CHARACTERS:,} characters."
            ) from error


def _is_note(row: Row, below_gap: bool) -> bool:
    """Whether a line of the wrong width is a comment or a footnote, and not a broken row."""
    lone = len(row.cells) == 1 and (below_gap or _LONE_NOTE.match(row.cells[0]))
    return bool(lone or _COMMENT.match(row.cells[0]))


def _lines(text: IO[str]) -> Iterator[str]:
    while line := text.readline(limits.MAX_LINE_CHARACTERS + 1):
        limits.check(len(line), limits.MAX_LINE_CHARACTERS, "Characters in one line")
        yield line


def _first_lines(text: IO[str], most: int) -> list[str]:
    """Return up to `most` lines, and fewer when they are very long."""
    lines, size = [], 0
    for line in _lines(text):
        lines.append(line)
        size += len(line)
        if len(lines) == most or (size > _HEAD_CHARACTERS and len(lines) > most - HEAD_ROWS + 10):
            break
    return lines


def _detect_dialect(lines: list[str], options: Options) -> dict[str, Any]:
    delimiter = options.delimiter or _detect_delimiter(lines, options)
    sample = "\n".join(
        line.rstrip("\n")[:_DIALECT_SAMPLE_WIDTH] for line in lines[:_DIALECT_SAMPLE_LINES]
    )
    found = None
    if "'" in sample or "\\" in sample:
        import clevercsv

        found = clevercsv.Detector().detect(sample.replace("\0", ""), delimiter)
    return {
        "delimiter": delimiter,
        "quotechar": "'" if found and found.quotechar == "'" else '"',
        "escapechar": "\\" if found and found.escapechar == "\\" else None,
        "skipinitialspace": True,
    }


def _detect_delimiter(lines: list[str], options: Options) -> str:
    """Choose one that sets the target's name apart, and cuts the most lines into equal counts."""
    wanted = key(options.target)
    if options.features == [options.target] and key("".join(lines[:1])).strip('"') == wanted:
        return "\t"  # One column is all that is wanted, and all that there is.
    lines = [line.strip(" \n") for line in lines]
    naming = list(islice((line for line in lines if wanted in key(line)), 3))
    lines = [line for line in lines if not _COMMENT.match(line)]

    def fit(mark: str) -> tuple[bool, float]:
        rows = _cut(lines, mark)
        if not any(sum(map(bool, row)) > 1 for row in rows):
            return False, mark == ","
        n_alike = max(Counter(len(row) for row in rows if len(row) > 1).values())
        named = any(wanted in map(key, row) for row in _cut(naming, mark) if len(row) > 1)
        return named, 1 + (n_alike / 2 if mark == " " else n_alike)  # Any text has spaces.

    return max(_DELIMITERS, key=fit)


def _cut(lines: list[str], delimiter: str) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):  # A wrong delimiter can leave a field that is too long.
        if any(delimiter in line for line in lines):
            rows.extend(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    return rows


def _fit_to_rows(header: list[str], body: list[Row]) -> list[str]:
    """Allow for a separator that ends only the header, or every line but the header."""
    width = Counter(len(row.cells) for row in body).most_common(1)[0][0]
    if header[0] == "#" and len(header) == width + 1:  # NumPy writes the header as a comment.
        header = header[1:]
    surplus = header[width:] + [cell for row in body for cell in row.cells[len(header) : width]]
    if any(cell.strip() for cell in surplus):
        return header
    return (header + [""] * width)[:width]
