"""Output files: checked before the work starts, and written whole or not at all."""

import os
import secrets
import shutil
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

# A program that trusts such a name could not open what is written.
_OTHER_FORMATS = {".xls", ".xlsm", ".xlsb", ".ods", ".parquet", ".tsv", ".json"}
_OTHER_FORMATS |= {".gz", ".bz2", ".xz", ".pdf", ".doc", ".docx", ".png"}


def check_outputs(outputs: Mapping[str, str], *sources: str | None) -> None:
    """Refuse paths, keyed by their option, that cannot be written or would harm an input."""
    paths = {option: Path(os.path.realpath(name)) for option, name in outputs.items()}
    if len(set(paths.values())) < len(paths):
        raise ValueError(f"{' and '.join(paths)} name the same file.")
    for option, path in paths.items():
        if any(_is_input(path, source) for source in sources if source):
            raise ValueError(f"{option} {outputs[option]} would write over the input.")
        form, refused = "CSV or xlsx", _OTHER_FORMATS
        if option == "--report":
            form, refused = "HTML", refused | {".csv", ".xlsx"}
        if Path(outputs[option]).suffix.lower() in refused:
            raise ValueError(f"{option} writes {form}, so it cannot be named {outputs[option]}.")
        if path.is_dir():
            raise ValueError(f"{option} {outputs[option]} is a folder; give a file's name.")
        if not path.parent.is_dir():
            raise ValueError(f"{option}: there is no folder {Path(outputs[option]).parent}.")
        if os.path.lexists(path) and not path.is_file():
            raise ValueError(f"{option} {outputs[option]} is not an ordinary file.")
        if not os.access(path.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
            raise ValueError(f"{option} {outputs[option]} cannot be written: permission denied.")


def write_whole(writers: Mapping[str, Callable[[BinaryIO], object]]) -> None:
    """Write each file under another name, and put them in place only when all are complete."""
    drafts: dict[Path, Path] = {}
    try:
        for name, write in writers.items():
            path = Path(name).resolve()
            drafts[path] = path.with_name(f".leaveout-{secrets.token_hex(6)}")
            try:
                with drafts[path].open("xb") as file:
                    if path.exists():
                        shutil.copymode(path, drafts[path])
                    write(file)
                    file.flush()
                    os.fsync(file.fileno())
            except OSError as error:
                raise OSError(f"{name} could not be written: {error.strerror or error}.") from error
        for path, draft in drafts.items():
            draft.replace(path)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)


def _is_input(path: Path, source: str) -> bool:
    given = Path(source).expanduser()
    if source != "-" and Path(os.path.realpath(given)) in path.parents:
        return True  # inside a Parquet folder
    with suppress(OSError, ValueError, AttributeError):  # A closed standard input is None.
        read = os.fstat(sys.stdin.fileno()) if source == "-" else given.stat()
        return os.path.samestat(read, path.stat())
    return False
