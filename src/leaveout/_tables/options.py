"""What the user says about a file, where the file does not say it itself."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from leaveout._tables.cells import Gaps, as_mask, standard
from leaveout._tables.names import choose

DATE_ORDERS = ("dmy", "mdy", "ymd")
_TASK_SYNONYMS = {"class": "classification", "number": "regression"}
_DECIMAL_SYNONYMS = {"point": ".", "dot": ".", "comma": ","}
_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "pipe": "|"}


@dataclass
class Options:
    """The options of `read_table`, checked and in their canonical spelling."""

    target: str
    features: Sequence[str] = ()
    drop: Sequence[str] = ()
    groups: str | None = None
    time: str | None = None
    coordinates: Sequence[str] = ()
    task: str | None = None
    category: Sequence[str] = ()
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()
    keep_case: bool = False
    sheet: str | None = None
    header_line: int | None = None
    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    identifiers: bool = False

    def __post_init__(self) -> None:
        for name in ("features", "drop", "coordinates", "category", "missing", "not_missing"):
            if isinstance(getattr(self, name), str):
                setattr(self, name, [getattr(self, name)])
        if self.task is not None:
            task = _TASK_SYNONYMS.get(self.task.lower(), self.task)
            self.task = choose(task, ["regression", "classification"], "task")
        if self.date_order is not None:
            self.date_order = choose(self.date_order, DATE_ORDERS, "date order")
        if self.decimal is not None:
            self.decimal = _DECIMAL_SYNONYMS.get(self.decimal.lower(), self.decimal)
            if self.decimal not in (".", ","):
                raise ValueError(f"--decimal takes point or comma, not {self.decimal!r}.")
        if self.delimiter is not None:
            mark = self.delimiter = _DELIMITERS.get(self.delimiter.lower(), self.delimiter)
            if len(mark) != 1 or not mark.isascii() or mark in '"\r\n':
                raise ValueError(
                    f"--delimiter takes one ASCII character, tab or space, not {mark!r}."
                )
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"--encoding: {self.encoding!r} is not known.") from None
        if self.header_line is not None and self.header_line < 1:
            raise ValueError(f"--header-line counts from 1; got {self.header_line}.")
        self.gaps = Gaps(self.missing, self.not_missing)

    def label_keys(self, cells: pa.Array) -> pa.Array:
        """Return what identifies each label: equal keys are one level."""
        keys = standard(cells, keep_case=self.keep_case)
        if as_mask(pc.ends_with(keys, ".")).any():
            keys = pc.replace_substring_regex(keys, r"([^.])\.$", r"\1")
        return pc.replace_substring_regex(keys, r"^(-?\d+)[.,]0{1,2}$", r"\1")
