"""The caller's `cv` and `groups`, read as splits."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from leaveout._data.row_sets import RowSets
from leaveout._data.splits import Splits
from leaveout._data.timeline import Timeline
from leaveout._errors import RowsError
from leaveout._types import Ints, Mask


def read_splits(cv: Any, groups: Ints | None, X: Any, y: Any, classifier: bool) -> Splits:
    if cv is None:
        return Splits.partition(y.shape[0], groups, groups)
    from sklearn.model_selection import GroupKFold, LeaveOneOut, check_cv

    from leaveout._data.splitters import Splitter

    if isinstance(cv, Splitter):
        splits = cv._splits(y.shape[0]).with_groups(groups)
        if splits.groups is not None and not splits.is_forward:
            _check_whole_buffers(splits, splits.groups)
        return splits
    y = np.asarray(y)
    if type(cv) is LeaveOneOut and (groups is None or groups.max() + 1 == len(y)):
        return Splits(len(y))
    if isinstance(cv, Integral) and groups is not None:
        cv = GroupKFold(cv)
    splitter = check_cv(cv, y, classifier=classifier)
    return _listed(
        splitter.split(X, y, groups if _takes_groups(splitter) else None), len(y), groups
    )


def _takes_groups(splitter: Any) -> bool:
    """Those of scikit-learn's splitters that have no use for groups warn when they get some."""
    if not type(splitter).__module__.startswith("sklearn."):
        return True
    if not hasattr(splitter, "get_metadata_routing"):
        return False
    return bool(splitter.get_metadata_routing().consumes("split", ["groups"]))


def _listed(splits: Iterable[tuple[Any, Any]], n_rows: int, groups: Ints | None) -> Splits:
    removed, scored, seen = [], [], []
    for number, (train, test) in enumerate(splits):
        trained, tested = (_members(number, side, n_rows) for side in (train, test))
        if (both := trained & tested).any():
            raise RowsError(
                f"Split {number} of cv both trains and tests on ", np.flatnonzero(both), "."
            )
        removed.append(np.flatnonzero(~trained))
        scored.append(np.flatnonzero(tested))
        seen.append(n_rows - trained[::-1].argmax())
        if groups is not None:
            _check_whole_groups(groups, np.flatnonzero(trained), scored[-1])
    if not scored:
        raise ValueError("cv has no splits. A generator of splits serves only once: pass a list.")
    unseen, tests = RowSets.of(removed), RowSets.of(scored)
    if len(unseen.rows) == n_rows and (np.bincount(tests.rows, minlength=n_rows) == 1).all():
        codes = np.empty(n_rows, np.intp)
        codes[tests.rows] = tests.owners
        return Splits.partition(n_rows, codes, groups)
    if (seen > tests.rows[tests.bounds[:-1]]).any():
        return Splits.listed(n_rows, unseen, tests).with_groups(groups)
    return _forward(n_rows, unseen, tests, np.array(seen)).with_groups(groups)


def _forward(n_rows: int, removed: RowSets, scored: RowSets, seen: Ints) -> Splits:
    """Splits that train on none of the rows from `seen` on, and score only such rows."""
    rows, first, warm_up = np.arange(n_rows), seen.min(), None
    if first > 1:
        early = Timeline(rows, rows, np.array([first // 2]))
        warm_up = Splits.listed(n_rows, early, RowSets.of([rows[first // 2 : first]]), early)
    timeline = Timeline(rows, rows, seen)
    grows = np.array_equal(removed.sizes, timeline.sizes) and (np.diff(seen) >= 0).all()
    return Splits.listed(n_rows, timeline if grows else removed, scored, timeline, warm_up)


def _members(number: int, side: Any, n_rows: int) -> Mask:
    """Which rows are on one side of a split, given by positions or by a mask."""
    side, members = np.asarray(side), np.zeros(n_rows, bool)
    try:
        members[side if side.size else []] = True
    except IndexError as error:
        raise ValueError(f"Split {number} of cv does not give rows of X: {error}.") from None
    if not members.any():
        raise ValueError(f"Split {number} of cv has an empty side.")
    if side.dtype != bool and members.sum() < side.size:
        raise ValueError(
            f"Split {number} of cv lists a row twice. Use sample_weight to repeat rows."
        )
    return members


def _check_whole_groups(groups: Ints, train: Ints, test: Ints) -> None:
    """A group may be on both sides only if its past predicts its future, as in a panel."""
    last_trained = np.full(groups.max() + 1, -1)
    last_trained[groups[train]] = train
    if len(leaking := test[last_trained[groups[test]] > test]):
        raise RowsError(
            "cv cuts through a group: ",
            [leaking[0], last_trained[groups[leaking[0]]]],
            " share one, and the second is used to predict the first. Leave cv out to hold out one "
            "group at a time, or use a number of folds, GroupKFold or StratifiedGroupKFold.",
        )


def _check_whole_buffers(splits: Splits, groups: Ints) -> None:
    buffers = splits.removed_by(np.arange(len(splits)))
    inside = np.bincount(buffers.owners, groups[buffers.rows] == groups[buffers.owners])
    if len(leaking := np.flatnonzero(inside < np.bincount(groups)[groups])):
        advice = " does not hold its whole group. Pass a larger radius, or leave groups out."
        raise RowsError("cv cuts through a group: the buffer of ", leaking[:1], advice)
