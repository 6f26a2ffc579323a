"""The area under the ROC curve, from pairs of rows that one fit scores without having seen either.

Pooling the scores of different fits would bias it, since each leans away from the rows it lacks.
"""

from itertools import combinations

import numpy as np

from leaveout._data.arrays import sums_by
from leaveout._data.row_sets import RowSets
from leaveout._driver.evaluation import Evaluation
from leaveout._driver.nested import choices_without_pairs
from leaveout._driver.study import Study
from leaveout._driver.two_out import TwoOut
from leaveout._types import Floats, Ints

_MOST_PAIRS = 250_000
_LEAST_SETS = 2_000
_SET_SECONDS = 2.0


def leave_pair_out_auc(study: Study, result: Evaluation, tuned: bool) -> float:
    """For more than two classes, the mean over all pairs of classes (Hand and Till's measure).

    If the result is `tuned`, the choice for each pair is made without it too.
    """
    splits, labels = study.data.splits, study.labels
    y, weight = np.asarray(labels.y), labels.weights_at(np.arange(splits.n_entries))
    within, drawn = _drawn_pairs(study, result.candidate)
    first, second = np.concatenate(drawn, axis=1)
    if within and (not tuned or result.choices is not None):
        at_first, at_second = (np.asarray(result.outputs)[side] for side in (first, second))
    else:
        at_first, at_second = _outputs(study, None if tuned else result.candidate, first, second)
    every = np.arange(len(first))
    wins = (
        _wins(at_first[every, y[first]], at_second[every, y[first]])
        + _wins(at_second[every, y[second]], at_first[every, y[second]])
    ) / 2
    owner = np.repeat(np.arange(len(drawn)), [pair.shape[1] for pair in drawn])
    shares = weight[first] * weight[second]
    return float(np.mean(sums_by(owner, wins * shares) / sums_by(owner, shares)))


def auc_refits(study: Study, candidate: int) -> int:
    """For how many pairs of splits the AUC of one candidate needs a fit."""
    within, drawn = _drawn_pairs(study, candidate)
    pairs = np.sort(study.data.splits.split_of(np.concatenate(drawn, axis=1)), axis=0)
    return 0 if within else np.unique(pairs[:, pairs[0] < pairs[1]], axis=1).shape[1]


def _drawn_pairs(study: Study, candidate: int) -> tuple[bool, list[Ints]]:
    """Whether pairs lie within splits, and the (2, pairs) entries for each pair of classes."""
    splits, labels = study.data.splits, study.labels
    y, weight = np.asarray(labels.y), labels.weights_at(np.arange(splits.n_entries))
    members = [np.flatnonzero((y == code) & (weight > 0)) for code in np.unique(y[weight > 0])]
    if len(members) < 2:
        raise ValueError("AUC needs two classes with rows of positive weight.")
    class_pairs = list(combinations(members, 2))
    # Forward predictions are pooled, since they are ranked just so when the model is in use.
    within = splits.is_forward or _within_splits(study, class_pairs)
    sets = max(_LEAST_SETS, int(_SET_SECONDS / TwoOut(study).seconds(candidate)))
    most = _MOST_PAIRS if within or len(splits) ** 2 / 2 <= sets else min(sets, _MOST_PAIRS)
    count, rng = max(1, most // len(class_pairs)), study.data.random("auc")
    cells = splits.split_of(np.arange(len(y))) * (within and not splits.is_forward)
    return within, [_cross(a, b, cells, count, rng) for a, b in class_pairs]


def _within_splits(study: Study, class_pairs: list[tuple[Ints, Ints]]) -> bool:
    """Whether to compare rows of one split only, whose fit is at hand and has lost no more rows.

    That needs most rows to meet the other class there. Single groups are left out in pairs if they
    can be, since rows of different groups must be ranked too.
    """
    splits = study.data.splits
    shares = [
        np.isin(splits.split_of(rare), splits.split_of(common)).mean()
        for rare, common in (sorted(pair, key=len) for pair in class_pairs)
    ]
    if len(splits) > 2:
        return not splits.by_group and min(shares) >= 0.5
    if not min(shares):
        raise ValueError(
            "AUC needs a split that scores both classes, or else at least 3 splits. Use a "
            "stratified splitter, or more folds."
        )
    return True


def _cross(a: Ints, b: Ints, cells: Ints, count: int, rng: np.random.Generator) -> Ints:
    """Up to `count` of the (2, pairs) pairs of an entry of `a` and one of `b` in the same cell."""
    b = b[np.argsort(cells[b], kind="stable")]
    starts, stops = (np.searchsorted(cells[b], cells[a], side) for side in ("left", "right"))
    ends = np.cumsum(stops - starts)
    picks = np.arange(ends[-1]) if ends[-1] <= count else rng.choice(ends[-1], count, replace=False)
    which = np.searchsorted(ends, picks, "right")
    return np.stack([a[which], b[stops[which] - ends[which] + picks]])


def _wins(own: Floats, other: Floats) -> Floats:
    # One model scores both rows, so a gap of rounding size is a tie.
    gap = own - other
    return np.where(abs(gap) <= 1e-13 * abs(own), 0.5, gap > 0)


def _outputs(study: Study, candidate: int | None, first: Ints, second: Ints) -> Floats:
    """Each pair's (2, pairs, outputs) outputs from the fit without the splits of both entries."""
    splits, entries = study.data.splits, np.column_stack([first, second])
    low, high = np.sort(splits.split_of(entries)).T
    keys, owner = np.unique(low * len(splits) + high, return_inverse=True)
    low, high = np.divmod(keys, len(splits))
    chosen = choices_without_pairs(study, low, high) if candidate is None else 0 * keys + candidate
    rows, found, pairs = splits.row_of(entries), [], []
    for one in np.unique(chosen):
        which, own = np.flatnonzero(chosen == one), np.flatnonzero(chosen[owner] == one)
        sets = np.repeat(np.searchsorted(which, owner[own]), 2)
        scored = RowSets.grouped(sets, rows[own].ravel(), len(which))
        outputs = study.held_out(splits.removed_by(low[which], high[which]), one, scored)
        found.append(outputs[scored.find(sets, rows[own].ravel())][:, : study.labels.n_classes])
        pairs.append(own)
    outputs = np.concatenate(found).reshape(len(first), 2, -1)
    return outputs[np.argsort(np.concatenate(pairs))].swapaxes(0, 1)
