"""Errors that carry the rows they are about, so that the command can give lines of the file."""

from collections.abc import Callable, Iterable

_SHOWN = 3


class RowsError(ValueError):
    """A message in three parts: `before`, the `rows` by their position in X, and `after`."""

    def __init__(self, before: str, rows: Iterable[int], after: str = "") -> None:
        self.before, self.rows, self.after = before, [int(row) for row in rows], after
        super().__init__(before, self.rows, after)

    def __str__(self) -> str:
        return self.worded("row", str)

    def worded(self, noun: str, name: Callable[[int], object]) -> str:
        """The message, with each row called a `noun` and known by its `name`."""
        names = [str(name(row)) for row in self.rows[:_SHOWN]] + ["..."] * (len(self.rows) > _SHOWN)
        return f"{self.before}{noun}{'s' * (len(names) > 1)} {', '.join(names)}{self.after}"
