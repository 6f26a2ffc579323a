"""Open a path, or standard input, as whichever kind of file its first bytes say it is."""

import bz2
import gzip
import lzma
import os
import re
import shutil
import sys
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from leaveout._tables.blocks import TableFile
from leaveout._tables.delimited import Delimited
from leaveout._tables.folders import is_parquet
from leaveout._tables.names import quote, suggestion
from leaveout._tables.options import Options

_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_COMPRESSED: dict[bytes, Callable[..., Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_DAMAGED = "is damaged, cut short or of another kind"
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


def open_source(name: str | os.PathLike[str], options: Options) -> TableFile:
    """Open a file or a Parquet folder; "-" is standard input."""
    path, piped = Path(name).expanduser(), os.fspath(name) == "-"
    if piped and sys.stdin is None:
        raise ValueError("Standard input is closed.")
    if not piped and not path.exists():
        if not path.parent.is_dir():
            raise ValueError(f"There is no folder {quote(str(path.parent))}.")
        hint = suggestion(path.name, [entry.name for entry in path.parent.iterdir()])
        raise ValueError(f"There is no file {quote(str(path))}.{hint}")
    if not piped and (path.is_file() or path.is_dir()):
        return _open(path, options)
    # A pipe can be read only once, so it is copied to disk for as long as the source lives.
    with ExitStack() as until_open:
        copy = Path(until_open.enter_context(tempfile.TemporaryDirectory(prefix="leaveout-"))) / "-"
        pipe = sys.stdin.buffer if piped else until_open.enter_context(path.open("rb"))
        try:
            with copy.open("wb") as file:
                shutil.copyfileobj(pipe, file)
        except OSError as error:
            raise ValueError(f"The input could not be copied to {copy.parent}: {error}") from error
        source = _open(copy, options)
        weakref.finalize(source, until_open.pop_all().close)
    return source


@contextmanager
def read_errors_explained() -> Iterator[None]:
    """Turn the errors of a damaged or unreadable file into a ValueError that says so."""
    try:
        yield
    except MemoryError:
        raise
    except _DAMAGE as error:
        # The system numbers its errors; those of the libraries that unpack a file have no number.
        cause = "cannot be read" if getattr(error, "errno", None) else _DAMAGED
        raise ValueError(f"The file {cause}: {error}") from error


def _open(path: Path, options: Options) -> TableFile:
    start = b""
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(10)
    if start.startswith(_WORKBOOK):
        from leaveout._tables.workbook import Workbook

        return Workbook(path, options)
    if options.sheet is not None:
        raise ValueError("--sheet is for workbooks, and this file is not one.")
    if path.is_dir() or is_parquet(path):
        from leaveout._tables.parquet import Parquet

        return Parquet(path)
    unpack = (opener for magic, opener in _COMPRESSED.items() if re.match(magic, start))
    return Delimited(path, next(unpack, open), options)
