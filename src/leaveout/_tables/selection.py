"""Name a file's columns, and find among them the ones that the options mean."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from leaveout._tables import limits
from leaveout._tables.names import choose, quote, tidy
from leaveout._tables.options import Options

_NO_NAME = re.compile(r"|Unnamed: \d+|__index_level_\d+__|\.\.\.\d+|rownames|#")
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")


@dataclass(frozen=True)
class Selection:
    """Columns by position. `candidates` may be features; `left_out` says why others are not."""

    names: list[str]
    target: int
    groups: int | None
    candidates: list[int]
    insisted: set[int]
    categories: set[int]
    dropped: set[int]
    left_out: dict[int, str]


def select(header: list[str], options: Options) -> Selection:
    """Resolve every column name in the options against the header."""
    limits.check(
        max(map(len, header), default=0), limits.MAX_CELL_CHARACTERS, "Characters in a name"
    )
    written = [tidy(name) for name in header]
    position: dict[str, int] = {}
    for at, name in enumerate(written):
        label = name or f"(column {at + 1})"
        if position.setdefault(label, at) != at:
            raise ValueError(
                f"The column name {quote(label)} is repeated, in columns {position[label] + 1} and "
                f"{at + 1}. Rename one; or, if this row is not the header, pass --header-line."
            )
    names = list(position)

    def find(typed: str) -> int:
        return position[choose(typed, names, "column")]

    def find_all(typed_names: Iterable[str]) -> set[int]:
        return {find(typed) for typed in typed_names}

    try:
        target = find(options.target)
    except ValueError as error:
        if 2 * sum(bool(_NUMBER.fullmatch(name)) for name in names) >= len(names):
            raise ValueError(f"{error} They look like data: the file needs a header row.") from None
        if len(names) == 1:
            raise ValueError(f"{error} If that is several names, pass --delimiter.") from None
        raise
    groups = None if options.groups is None else find(options.groups)
    features, dropped = find_all(options.features), find_all(options.drop)
    categories = find_all(options.category)
    for flag, columns in (("--features", features), ("--drop", dropped), ("--groups", {groups})):
        if target in columns:
            raise ValueError(f"{quote(names[target])} is the target, so it cannot be in {flag}.")
    if both := features & dropped:
        raise ValueError(f"{quote(names[min(both)])} is in both --features and --drop.")
    left_out = {}
    for at, name in enumerate(written):
        if at in (target, groups) or at in features:
            continue
        if at in dropped:
            left_out[at] = "left out by --drop"
        elif features:
            left_out[at] = "not in --features"
        elif _NO_NAME.fullmatch(name) and at not in categories:
            left_out[at] = "an unnamed index" if at == 0 else "has no name"
    candidates = [
        at
        for at in range(len(names))
        if at in features or (at not in left_out and at not in (target, groups))
    ]
    return Selection(
        names, target, groups, candidates, features | categories, categories, dropped, left_out
    )
