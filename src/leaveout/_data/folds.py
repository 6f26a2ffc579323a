"""Which rows are left out together, and which count as one independent unit."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np

from leaveout._data.row_sets import RowSets
from leaveout._types import Ints


@dataclass(frozen=True, eq=False)
class Folds:
    """A partition of the rows.

    Attributes
    ----------
    codes : (rows,) or None
        Each row's fold, numbered by first appearance. None when each row is its own fold.
    groups : (rows,) or None
        Each row's group, by which errors are clustered.
    """

    n_rows: int
    codes: Ints | None = None
    groups: Ints | None = None

    @classmethod
    def of(cls, cv: Any, groups: Ints | None, X: Any, y: Any, classifier: bool) -> "Folds":
        n_rows = y.shape[0]
        codes = groups if cv is None else _split(cv, groups, X, np.asarray(y), classifier)
        if codes is not None and codes.max() + 1 == n_rows:
            codes = None
        return cls(n_rows, _by_first_row(codes), _by_first_row(groups))

    def __len__(self) -> int:
        return self.n_rows if self.sets is None else len(self.sets)

    @cached_property
    def sets(self) -> RowSets | None:
        return None if self.codes is None else RowSets.partition(self.codes)

    @property
    def mean_size(self) -> int:
        return -(-self.n_rows // len(self))

    def containing(self, rows: Ints) -> Ints:
        return rows if self.codes is None else self.codes[rows]

    def joined(self, *folds: Ints) -> RowSets:
        """One set for each position: the rows of `folds[0][i]`, then of `folds[1][i]`, ..."""
        table = np.stack(folds, axis=1)
        if self.sets is None:
            return RowSets.uniform(table)
        parts = self.sets.select(table.ravel())
        return RowSets(parts.rows, parts.bounds[:: len(folds)])

    def describe(self) -> str:
        if self.codes is None:
            return "leave-one-out"
        if self.groups is not None and np.array_equal(self.codes, self.groups):
            return f"leave-one-group-out ({len(self):,} groups)"
        return f"{len(self):,}-fold cross-validation"


def pass_width(n_folds: int, width: int) -> int:
    """The width to ask for in a pass that goes fold by fold: many folds need longer blocks."""
    return width if n_folds <= 32 else width // 3 + 1


def _by_first_row(codes: Ints | None) -> Ints | None:
    """Codes from 0, renumbered in the order in which they first appear."""
    if codes is None:
        return None
    first = np.full(codes.max() + 1, len(codes))
    np.minimum.at(first, codes, np.arange(len(codes)))
    return np.argsort(np.argsort(first))[codes]


def _split(cv: Any, groups: Ints | None, X: Any, y: np.ndarray, classifier: bool) -> Ints:
    from sklearn.model_selection import GroupKFold, KFold, LeaveOneOut, StratifiedKFold, check_cv

    n_rows = len(y)
    if type(cv) is LeaveOneOut:
        return np.arange(n_rows)
    if isinstance(cv, Integral) and groups is not None:
        cv = GroupKFold(cv)
    splitter = check_cv(cv, y, classifier=classifier)
    # The others warn that they ignore groups, which the error bar still uses.
    ignores = isinstance(splitter, KFold | StratifiedKFold)
    splits = splitter.split(X, y, None if ignores else groups)
    codes = np.full(n_rows, -1)
    for fold, (train, test) in enumerate(splits):
        if not len(train) or not len(test):
            raise _not_a_partition(f"split {fold} has an empty side")
        train, test = np.asarray(train), np.asarray(test)
        if (again := codes[test] >= 0).any():
            row = np.arange(n_rows)[test][again.argmax()]
            raise _not_a_partition(f"row {row} is in two test sets")
        seen = np.zeros(n_rows, bool)
        seen[train] = seen[test] = True
        size = sum(np.count_nonzero(a) if a.dtype == bool else len(a) for a in (train, test))
        if size != n_rows or not seen.all():
            raise _not_a_partition(f"split {fold} does not train on exactly the other rows")
        codes[test] = fold
    if (codes < 0).any():
        raise _not_a_partition(f"row {np.argmax(codes < 0)} is in no test set")
    return codes


def _not_a_partition(reason: str) -> ValueError:
    return ValueError(
        f"cv must partition the rows, but {reason}. Use a splitter such as KFold or GroupKFold."
    )
