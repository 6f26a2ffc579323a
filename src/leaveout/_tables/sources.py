"""Open a path, or standard input, as whichever kind of file its first bytes say it is."""

import bz2
import gzip
import lzma
import os
import shutil
import sys
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import pyarrow as pa

from leaveout._tables.blocks import Source
from leaveout._tables.names import quote, suggestion
from leaveout._tables.options import Options

_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_COMPRESSED: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh9": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException)


def open_source(name: str | os.PathLike[str], options: Options) -> Source:
    """Open a file or a Parquet folder; "-" is standard input."""
    path, piped = Path(name).expanduser(), os.fspath(name) == "-"
    if not piped and not path.exists():
        if not path.parent.is_dir():
            raise ValueError(f"There is no folder {quote(str(path.parent))}.")
        raise _no_such_file(path)
    if not piped and (path.is_file() or path.is_dir()):
        return _open(path, options)
    # A pipe can be read only once, so it is copied to disk for as long as the source lives.
    folder = tempfile.TemporaryDirectory(prefix="leaveout-")
    copy = Path(folder.name) / "input"
    try:
        with (
            nullcontext(sys.stdin.buffer) if piped else path.open("rb") as pipe,
            copy.open("wb") as file,
        ):
            shutil.copyfileobj(pipe, file)
        source = _open(copy, options)
    except BaseException:
        folder.cleanup()
        raise
    weakref.finalize(source, folder.cleanup)
    return source


@contextmanager
def read_errors_explained() -> Iterator[None]:
    """Turn the errors of a damaged or unreadable file into a ValueError that says so."""
    try:
        yield
    except MemoryError:
        raise
    except PermissionError as error:
        raise ValueError(f"The file cannot be read: {error}") from error
    except _DAMAGE as error:
        raise ValueError(f"The file is damaged, cut short or of another kind: {error}") from error


def _no_such_file(path: Path) -> ValueError:
    hint = suggestion(path.name, [entry.name for entry in path.parent.iterdir()])
    return ValueError(f"There is no file {quote(str(path))}.{hint}")


def _open(path: Path, options: Options) -> Source:
    start = b"PAR1\x15"
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(8)
    if start.startswith(_WORKBOOK):
        from leaveout._tables.workbook import Workbook

        return Workbook(path, options)
    if options.sheet is not None:
        raise ValueError("--sheet is for workbooks, and this file is not one.")
    # A header may start with PAR1 as well, but it does not go on with a control character.
    if start.startswith(b"PAR1") and (start[4:5] == b"\x15" or path.suffix.lower() == ".parquet"):
        from leaveout._tables.parquet import Parquet

        return Parquet(path)
    from leaveout._tables.delimited import Delimited

    unpack = (opener for magic, opener in _COMPRESSED.items() if start.startswith(magic))
    return Delimited(path, next(unpack, open), options)
