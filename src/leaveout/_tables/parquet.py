"""A Parquet file, or a folder of them."""

import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from leaveout._tables import limits
from leaveout._tables.blocks import Block, Reader, Source
from leaveout._tables.cells import TEXT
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


class Parquet(Source):
    """Rows are numbered from 1, through the files in order of their paths."""

    hand_made = False

    def __init__(self, path: Path) -> None:
        self._files = _folder_files(path) if path.is_dir() else {path: {}}
        self.paths = [file.absolute() for file in self._files]
        self._metadata = {file: pq.read_metadata(file) for file in self._files}
        schemas = {file: meta.schema.to_arrow_schema() for file, meta in self._metadata.items()}
        first, *others = schemas
        for other in others:
            if odd := set(schemas[first].names) ^ set(schemas[other].names):
                raise ValueError(
                    f"{quote(first.name)} and {quote(other.name)} have different columns: "
                    f"only one of them has {quote(min(odd))}."
                )
        self._stored = schemas[first].names
        self.header = self._stored + [key for key in self._files[first] if key not in self._stored]
        limits.check(len(self.header), limits.MAX_COLUMNS, "Number of columns")
        schema = schemas[first]
        if others:
            plain = [
                pa.schema([(field.name, _plain(field.type)) for field in each])
                for each in schemas.values()
            ]
            schema = pa.unify_schemas(plain, promote_options="permissive")
        self._types = [_plain(field.type) for field in schema]
        self.remarks = []
        self.n_rows = sum(meta.num_rows for meta in self._metadata.values())

    def blocks(self, columns: Sequence[int]) -> Iterator[Block]:
        return chain.from_iterable(read() for _, read in self.sections(columns))

    def sections(self, columns: Sequence[int]) -> list[tuple[int | None, Reader]]:
        stored = {
            at: (self.header[at], self._types[at]) for at in columns if at < len(self._stored)
        }
        least = _SECTION_BYTES // (8 * len(columns))
        found: list[tuple[int | None, Reader]] = []
        row = 1
        for path, partition in self._files.items():
            given = {at: partition.get(self.header[at]) for at in columns if at not in stored}
            meta, groups, n_rows = self._metadata[path], [], 0
            for group in range(meta.num_row_groups):
                groups.append(group)
                n_rows += meta.row_group(group).num_rows
                if n_rows >= least or group == meta.num_row_groups - 1:
                    found.append((n_rows, _Section(path.absolute(), groups, row, stored, given)))
                    row, groups, n_rows = row + n_rows, [], 0
        return found

    def ranges(self) -> dict[int, tuple[float, float]]:
        extremes: dict[str, list[Any]] = {}
        for meta in self._metadata.values():
            for group in map(meta.row_group, range(meta.num_row_groups)):
                for chunk in map(group.column, range(group.num_columns if group.num_rows else 0)):
                    known = chunk.statistics is not None and chunk.statistics.has_min_max
                    found = [chunk.statistics.min, chunk.statistics.max] if known else [None]
                    extremes.setdefault(chunk.path_in_schema, []).extend(found)
        return {
            at: (float(min(values)), float(max(values)))
            for at, name in enumerate(self._stored)
            if (values := extremes.get(name))
            and all(type(value) in (int, float) for value in values)
        }


@dataclass(frozen=True)
class _Section:
    """Some row groups of one file. Columns are `stored` there, or `given` by its path."""

    path: Path
    groups: list[int]
    first_row: int
    stored: dict[int, tuple[str, pa.DataType]]
    given: dict[int, Any]

    def __call__(self) -> Iterator[Block]:
        n_rows = max(1, _BLOCK_BYTES // (8 * max(len(self.stored) + len(self.given), 16)))
        if n_rows > _PAGE_ROWS:
            n_rows = round(n_rows / _PAGE_ROWS) * _PAGE_ROWS
        names, row = [name for name, _ in self.stored.values()], self.first_row
        footer = _footer(self.path, (stat := self.path.stat()).st_size, stat.st_mtime_ns)
        with pq.ParquetFile(
            self.path, metadata=footer, buffer_size=_BUFFER_BYTES, pre_buffer=False
        ) as file:
            # Arrow's own threads would each keep buffers, and compete with the work on the rows.
            for batch in file.iter_batches(n_rows, self.groups, names, use_threads=False):
                cells = {
                    at: _as(batch.column(name), kind) for at, (name, kind) in self.stored.items()
                }
                for at, value in self.given.items():
                    text = pa.scalar(None if value is None else str(value), TEXT)
                    cells[at] = pa.repeat(text, batch.num_rows)
                yield Block(cells, np.arange(row, row := row + batch.num_rows))


@lru_cache(maxsize=2)
def _footer(path: Path, size: int, modified: int) -> pq.FileMetaData:
    """A large file's footer is too slow to parse for each section. The rest is the cache's key."""
    return pq.read_metadata(path)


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


def _as(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    return cells if cells.type == kind else cells.cast(kind, safe=False)


def _plain(stored: pa.DataType) -> pa.DataType:
    """Return the type in which a column is handed on: one type for every kind of text."""
    kind = stored.value_type if pa.types.is_dictionary(stored) else stored
    text = (pa.string(), pa.large_string(), pa.string_view(), pa.bool_())
    return TEXT if kind in text else kind


def _folder_files(folder: Path) -> dict[Path, dict[str, Any]]:
    """Return a folder's files, each with the values that its path gives, as in year=2024/."""
    import pyarrow.dataset as ds

    dataset = ds.dataset(folder, format="parquet", partitioning="hive", exclude_invalid_files=False)
    files = {
        Path(fragment.path): ds.get_partition_keys(fragment.partition_expression)
        for fragment in sorted(dataset.get_fragments(), key=lambda fragment: fragment.path)
    }
    if not files:
        raise ValueError("The folder holds no Parquet files.")
    return files
