"""The Parquet files that make up the table in a folder."""

import json
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from leaveout._tables.names import listing, quote

Partition = dict[str, str | None]

_DELTA_LOG = "_delta_log"
# These tables keep old files beside the current ones, and only their logs tell which is which.
_LOGS = {_DELTA_LOG: "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


def table_files(folder: Path, remarks: list[str]) -> dict[Path, Partition]:
    """Return the files in order of their paths, each with the values of its partition."""
    if (folder / _DELTA_LOG).is_dir():
        files = _delta_files(folder)
    else:
        _refuse_logs(folder.resolve())
        found = [
            path
            for path in folder.rglob("*")
            if path.is_file() and not any(map(_is_hidden, path.relative_to(folder).parts))
        ]
        files = {path: _partition(path.relative_to(folder)) for path in found if is_parquet(path)}
        if others := sorted(quote(path.name) for path in found if path not in files):
            remarks.append(f"Files that are not Parquet were skipped: {listing(others, 3)}.")
    if not files:
        raise ValueError("The folder holds no Parquet files.")
    return {path: files[path] for path in sorted(files, key=str)}


def is_parquet(path: Path) -> bool:
    """Whether a file starts as Parquet does, or is an empty or broken one by its name."""
    with path.open("rb") as file:
        start = file.read(5)
    # A header may start with PAR1 as well, but it does not go on with a control character.
    return start == b"PAR1\x15" or (path.suffix.lower() == ".parquet" and start[:4] in b"PAR1")


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def _partition(path: Path) -> Partition:
    pairs = (map(unquote, part.split("=", 1)) for part in path.parent.parts if "=" in part)
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}


def _refuse_logs(folder: Path) -> None:
    inner = takewhile(lambda f: "=" in f.name or f.name == "data", (folder, *folder.parents))
    roots = [part.parent for part in inner]
    for pattern, kind in _LOGS.items():
        if any(folder.rglob(pattern)) or any(any(root.glob(pattern)) for root in roots):
            raise _needs_export(kind, "only its log tells which of them are current")


def _delta_files(folder: Path) -> dict[Path, Partition]:
    """Replay the log's commits."""
    commits = sorted((folder / _DELTA_LOG).glob("[0-9]" * 20 + ".json"))
    if not commits or int(commits[-1].stem) != len(commits) - 1:
        raise _needs_export("Delta", "its log no longer lists every change from the first")
    current: dict[str, dict] = {}
    for commit in commits:
        actions = [json.loads(line) for line in commit.read_bytes().splitlines() if line.strip()]
        for action in actions:
            settings = action.get("metaData", {}).get("configuration") or {}
            if settings.get("delta.columnMapping.mode", "none") != "none":
                raise _needs_export("Delta", "its log renames the columns")
            current.pop(unquote(action.get("remove", {}).get("path", "")), None)
        current |= {unquote(a["add"]["path"]): a["add"] for a in actions if "add" in a}
    if any(file.get("deletionVector") for file in current.values()):
        raise _needs_export("Delta", "its log deletes rows that are still in the files")
    return {folder / path: file.get("partitionValues") or {} for path, file in current.items()}


def _needs_export(kind: str, cause: str) -> ValueError:
    return ValueError(
        f"The folder holds files of a table in {kind} format, and {cause}. Export the table's "
        f"current rows as plain Parquet."
    )
