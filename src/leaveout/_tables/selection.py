"""Name a file's columns, and find among them the ones that the options mean."""

import re
from collections.abc import Sequence

from leaveout._tables import limits
from leaveout._tables.names import choose, key, quote, tidy
from leaveout._tables.options import Options

INDEX = "an unnamed index"
_NO_NAME = re.compile(r"\(column \d+\)|Unnamed: \d+|__index_level_\d+__|\.\.\.\d+|rownames|#")
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")


def column_names(header: list[str]) -> dict[str, int]:
    """Return each column's position, by its tidy name."""
    limits.check(
        max(map(len, header), default=0), limits.MAX_CELL_CHARACTERS, "Characters in a name"
    )
    position: dict[str, int] = {}
    for at, written in enumerate(header):
        name = tidy(written) or f"(column {at + 1})"
        if position.setdefault(name, at) != at:
            raise ValueError(
                f"The column name {quote(name)} is repeated, in columns {position[name] + 1} and "
                f"{at + 1}. Rename one; or, if this row is not the header, pass --header-line."
            )
    return position


class Selection:
    """Columns by position. `candidates` may be features; `left_out` says why others are not."""

    def __init__(self, header: list[str], options: Options) -> None:
        position = column_names(header)
        names = self.names = list(position)

        def find(typed: str) -> int:
            return position[choose(typed, names, "column")]

        def find_all(typed: Sequence[str]) -> set[int]:
            keys = set(map(key, names)) if typed else ()
            lists = ([text] if key(text) in keys else text.split(",") for text in typed)
            return {find(name) for listed in lists for name in listed}

        try:
            self.target = find(options.target)
        except ValueError as error:
            hint = " If that is several names, pass --delimiter." * (len(names) == 1)
            if 2 * sum(bool(_NUMBER.fullmatch(name)) for name in names) >= len(names):
                hint = " They look like data: the file needs a header row."
            raise ValueError(f"{error}{hint}") from None
        self.groups = None if options.groups is None else find(options.groups)
        self.time = None if options.time is None else find(options.time)
        self.coordinates = list(map(find, options.coordinates))
        features, self.dropped = find_all(options.features), find_all(options.drop)
        self.categories, groups = find_all(options.category), {self.groups}
        self.placing = set(self.coordinates) | ({self.time} if self.time is not None else set())
        if self.target in self.placing or len(set(self.coordinates)) < len(self.coordinates):
            raise ValueError("The target, the time and each coordinate must be different columns.")
        self.insisted = features | self.categories
        for flag, columns in (("features", features), ("drop", self.dropped), ("groups", groups)):
            if self.target in columns:
                name = quote(names[self.target])
                raise ValueError(f"{name} is the target, so it cannot be in --{flag}.")
        if both := features & self.dropped:
            raise ValueError(f"{quote(names[min(both)])} is in both --features and --drop.")
        self.left_out: dict[int, str] = {}
        others = set(position.values()) - features - groups - {self.target}
        for at in others:
            if at in self.dropped or features:
                self.left_out[at] = (
                    "left out by --drop" if at in self.dropped else "not in --features"
                )
            elif _NO_NAME.fullmatch(names[at]) and at not in self.categories:
                self.left_out[at] = INDEX if at == 0 else "has no name"
        self.candidates = sorted(features | others - set(self.left_out))
