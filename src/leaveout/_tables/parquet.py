"""A Parquet file, or a folder of them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from . import limits
from .blocks import Block, Source
from .cells import TEXT
from .names import quote

_BLOCK_BYTES = 12 * 2**20
# Buffered reads hold a page of each column, where the default holds a whole row group.
_BUFFER_BYTES = 2**16


class Parquet(Source):
    """Rows are numbered from 1, through the files in order of their paths."""

    hand_made = False

    def __init__(self, path: Path) -> None:
        self._files = _folder_files(path) if path.is_dir() else {path: {}}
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
        stored = [self.header[at] for at in columns if at < len(self._stored)]
        n_rows = max(1, _BLOCK_BYTES // (8 * len(columns)))
        row = 1
        for path, partition in self._files.items():
            with pq.ParquetFile(
                path, metadata=self._metadata[path], buffer_size=_BUFFER_BYTES, pre_buffer=False
            ) as file:
                for batch in file.iter_batches(n_rows, columns=stored):
                    cells = {at: self._cells(at, batch, partition) for at in columns}
                    yield Block(cells, np.arange(row, row + batch.num_rows))
                    row += batch.num_rows

    def _cells(self, at: int, batch: pa.RecordBatch, partition: dict[str, Any]) -> pa.Array:
        if at < len(self._stored):
            return batch.column(self.header[at]).cast(self._types[at], safe=False)
        value = partition.get(self.header[at])
        return pa.repeat(pa.scalar(None if value is None else str(value), TEXT), batch.num_rows)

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
