"""A Parquet file, or a folder of them."""

import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from leaveout._tables import limits
from leaveout._tables.blocks import RawRows, Reader, TableFile
from leaveout._tables.cells import TEXT
from leaveout._tables.folders import table_files
from leaveout._tables.names import quote

# Longer blocks are quicker, but each busy core holds one.
_BLOCK_BYTES = (18 if pa.cpu_count() <= 2 else 9) * 2**20
# The common writers end a page after this many rows, and whole pages are quicker to decode.
_PAGE_ROWS = 20_000
# Buffered reads hold a page of each column, where the default holds a whole row group.
_BUFFER_BYTES = 2**12
# A section is a task on a cluster, so small row groups share one.
_SECTION_BYTES = 64 * 2**20
_END_BYTES = 2**16
_FOOTERS: WeakValueDictionary[tuple, pq.FileMetaData] = WeakValueDictionary()


class Parquet(TableFile):
    """Rows are numbered from 1, through the files in order of their paths."""

    hand_made = False

    def __init__(self, path: Path) -> None:
        self.remarks = []
        self._files = table_files(path, self.remarks) if path.is_dir() else {path: {}}
        self.paths = [file.absolute() for file in self._files]
        self._footers = {file: _footer(file.absolute()) for file in self._files}
        keys = dict.fromkeys(chain.from_iterable(self._files.values()))
        schemas = {file: footer.schema.to_arrow_schema() for file, footer in self._footers.items()}
        first = next(iter(schemas))
        limits.check(len(schemas[first]) + len(keys), limits.MAX_COLUMNS, "Number of columns")
        stored: dict[str, set[pa.DataType]] = {}
        for file, schema in schemas.items():
            if odd := (set(schemas[first].names) ^ set(schema.names)) - set(keys):
                raise ValueError(
                    f"{quote(first.name)} and {quote(file.name)} have different columns: "
                    f"only one of them has {quote(min(odd))}."
                )
            for name, kind in zip(schema.names, schema.types, strict=True):
                stored.setdefault(name, set()).add(kind)
        self._types = dict.fromkeys(keys, TEXT) | {n: _common(n, k) for n, k in stored.items()}
        self._stored = {file: set(schema.names) for file, schema in schemas.items()}
        self.header = schemas[first].names + [key for key in keys if key not in self._stored[first]]
        self.n_rows = sum(footer.num_rows for footer in self._footers.values())

    def blocks(self, columns: Sequence[int]) -> Iterator[RawRows]:
        return chain.from_iterable(read() for _, read in self.sections(columns))

    def sections(self, columns: Sequence[int]) -> list[tuple[int | None, Reader]]:
        wanted = {at: (self.header[at], self._types[self.header[at]]) for at in columns}
        least = _SECTION_BYTES // (8 * len(columns))
        found: list[tuple[int | None, Reader]] = []
        row = 1
        for path, partition in self._files.items():
            given = {n: partition.get(n) for n, _ in wanted.values() if n not in self._stored[path]}
            meta, groups, n_rows = self._footers[path], [], 0
            for group in range(meta.num_row_groups):
                groups.append(group)
                n_rows += meta.row_group(group).num_rows
                if n_rows >= least or group == meta.num_row_groups - 1:
                    found.append((n_rows, _Section(path.absolute(), groups, row, wanted, given)))
                    row, groups, n_rows = row + n_rows, [], 0
        return found

    def ranges(self) -> dict[int, tuple[float, float]]:
        extremes: dict[str, list[float]] = {
            name: []
            for name, kind in self._types.items()
            if pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64())
        }
        for meta in self._footers.values():
            for group in map(meta.row_group, range(meta.num_row_groups)):
                for chunk in map(group.column, range(group.num_columns if group.num_rows else 0)):
                    if (values := extremes.get(chunk.path_in_schema)) is not None:
                        known = (found := chunk.statistics) is not None and found.has_min_max
                        values.extend((found.min, found.max) if known else (-np.inf, np.inf))
        return {
            at: (float(min(values)), float(max(values)))
            for at, name in enumerate(self.header)
            if (values := extremes.get(name))
        }


@dataclass(frozen=True)
class _Section:
    """Some row groups of one file. Columns that it does not store are `given` by its partition."""

    path: Path
    groups: list[int]
    first_row: int
    columns: dict[int, tuple[str, pa.DataType]]
    given: dict[str, str | None]

    def __call__(self) -> Iterator[RawRows]:
        n_rows = max(1, _BLOCK_BYTES // (8 * max(len(self.columns), 16)))
        if n_rows > _PAGE_ROWS:
            n_rows = round(n_rows / _PAGE_ROWS) * _PAGE_ROWS
        names = [name for name, _ in self.columns.values() if name not in self.given]
        row = self.first_row
        with pq.ParquetFile(
            self.path,
            metadata=_footer(self.path),
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
            coerce_int96_timestamp_unit="us",
        ) as file:
            # Arrow's own threads would each keep buffers, and compete with the work on the rows.
            for batch in file.iter_batches(n_rows, self.groups, names, use_threads=False):
                cells = {at: self._cells(batch, *column) for at, column in self.columns.items()}
                yield RawRows(cells, np.arange(row, row := row + batch.num_rows))

    def _cells(self, batch: pa.RecordBatch, name: str, kind: pa.DataType) -> pa.Array:
        if name in self.given:
            return pa.repeat(pa.scalar(self.given[name], TEXT).cast(kind), batch.num_rows)
        cells = batch.column(name)
        return cells if cells.type == kind else cells.cast(kind, safe=False)


def _footer(path: Path) -> pq.FileMetaData:
    return _parsed_footer(path, (stat := path.stat()).st_size, stat.st_mtime_ns)


@lru_cache(maxsize=2)
def _parsed_footer(*stamp: Path | int) -> pq.FileMetaData:
    """Parsing is slow. A footer lasts as long as its `Parquet`; on a worker, the last two do."""
    if (footer := _FOOTERS.get(stamp)) is None:
        try:
            footer = _FOOTERS[stamp] = pq.read_metadata(stamp[0])
        except pa.ArrowInvalid as error:
            raise ValueError(f"{stamp[0]} is damaged, cut short or not Parquet: {error}") from error
    return footer


def fingerprints(paths: Sequence[Path]) -> list[tuple[int, int] | None]:
    """Return what tells each file from others: its size and its end, which holds its statistics."""

    def of(path: Path) -> tuple[int, int] | None:
        try:
            with path.open("rb") as file:
                size = file.seek(0, os.SEEK_END)
                file.seek(max(0, size - _END_BYTES))
                return size, zlib.crc32(file.read())
        except OSError:
            return None

    return list(map(of, paths))


def _common(name: str, stored: set[pa.DataType]) -> pa.DataType:
    """Return the type that holds a column's values from every file."""
    kinds = set(map(_plain, stored)) - {pa.null()}
    if len(kinds) < 2:
        return next(iter(kinds), pa.null())
    if all(pa.types.is_date(kind) or pa.types.is_timestamp(kind) for kind in kinds):
        return pa.timestamp("us" if all(getattr(k, "unit", "") == "us" for k in kinds) else "ms")
    try:
        schemas = [pa.schema({name: kind}) for kind in kinds]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        found = " and ".join(sorted(map(str, stored)))
        raise ValueError(f"The column {quote(name)} differs between files: {found}.") from None


def _plain(stored: pa.DataType) -> pa.DataType:
    """Return one type for every kind of text, and no nanoseconds, which end in the year 2262."""
    kind = stored.value_type if pa.types.is_dictionary(stored) else stored
    if pa.types.is_timestamp(kind) and kind.unit == "ns":
        return pa.timestamp("us", kind.tz)
    return TEXT if kind in (pa.string(), pa.large_string(), pa.string_view(), pa.bool_()) else kind
