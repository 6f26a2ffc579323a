"""Pairs of rows, each pair ranked by one fit that has seen neither.

Pooling the predictions of different fits biases a rank, since each leans away from its own row.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from leaveout._data.row_sets import RowSets
from leaveout._driver.evaluation import Evaluation
from leaveout._driver.nested import Chooser, choices_without_pairs
from leaveout._driver.study import Study
from leaveout._driver.two_out import QuickTwoOut, TwoOut, two_out
from leaveout._inference.scores import UndefinedScoreError
from leaveout._types import Floats, Ints

_MOST_PAIRS, _QUICK_PAIRS, _LEAST_PARTNERS = 250_000, 20_000, 16
_LEAST_SETS = 2_000
# Each pair holds all outputs, so with many classes or targets fewer pairs are drawn.
_MOST_OUTPUTS = 2_500_000
# By the engines' cost formulas.
_SET_SECONDS, _TRIFLING_SECONDS = 2.0, 0.01


@dataclass(frozen=True, eq=False)
class Contest:
    """The (pairs, outputs) signs of the output at the entry `first` less that at `second`.

    `complete` says that no pair is missing. If `within`, only entries of one split were paired.
    """

    first: Ints
    second: Ints
    signs: Floats
    complete: bool
    within: bool


def contests(
    study: Study, result: Evaluation, sides: list[tuple[Ints, Ints]], choose: Chooser | None
) -> list[Contest]:
    """For each two sets of entries, pairs of one from each. `choose` retunes without each pair."""
    splits, outputs = study.data.splits, np.asarray(result.outputs)
    within, quick, affordable, drawn = _draw(study, result.candidate, sides, choose is not None)
    at_hand = splits.is_forward or (within and (choose is None or result.choices is not None))
    first, second = np.concatenate(drawn, axis=1)
    both = outputs[np.stack([first, second])]
    unsure = np.full(len(first), not at_hand)
    if quick is not None:
        pooled = both[0] - both[1]
        both = np.concatenate([_tables(quick, result.candidate, *pair) for pair in drawn], axis=1)
        gaps = both[0] - both[1]
        unsure = np.isnan(gaps).any(axis=1)
        if affordable and not quick.is_exact(result.candidate):
            unsure |= (abs(gaps) < abs(gaps - pooled[:, : gaps.shape[1]]) / 2).any(axis=1)
    if (unsure := unsure & (first != second)).any():
        exact = _outputs(study, choose or result.candidate, first[unsure], second[unsure])
        both[:, unsure] = exact[..., : both.shape[2]]
    gaps = np.where((first != second)[:, None], both[0] - both[1], 0)
    # One model scores both rows, so a gap of rounding size is a tie.
    signs = np.sign(gaps) * (abs(gaps) > 1e-13 * abs(both[0]))
    parts = np.split(signs, np.cumsum([pair.shape[1] for pair in drawn[:-1]], dtype=int))
    return [
        Contest(pair[0], pair[1], own, len(own) == len(a) * len(b), within)
        for pair, own, (a, b) in zip(drawn, parts, sides, strict=True)
    ]


def auc_refits(study: Study, candidate: int) -> int:
    """For how many pairs of splits the AUC of one candidate needs a fit."""
    y, splits = np.asarray(study.labels.y), study.data.splits
    entries = np.flatnonzero(study.labels.weights_at(np.arange(len(y))))
    if splits.is_forward or not (sides := list(class_pairs(y, entries).values())):
        return 0
    within, *_, drawn = _draw(study, candidate, sides, False)
    pairs = np.sort(splits.split_of(np.concatenate(drawn, axis=1)), axis=0)
    return 0 if within else np.unique(pairs[:, pairs[0] < pairs[1]], axis=1).shape[1]


def class_pairs(y: Ints, entries: Ints) -> dict[tuple[int, int], tuple[Ints, Ints]]:
    """The entries of each two classes, the later class first."""
    members = {code: entries[y[entries] == code] for code in np.unique(y[entries])[::-1]}
    return {(a, b): (members[a], members[b]) for a, b in combinations(members, 2)}


def _draw(
    study: Study, candidate: int, sides: list[tuple[Ints, Ints]], tuned: bool
) -> tuple[bool, QuickTwoOut | None, bool, list[Ints]]:
    """Whether pairs lie within splits, a shortcut, whether all are affordable, and the pairs."""
    splits, rng, quick = study.data.splits, study.data.random("auc"), None
    within = not splits.is_forward and _within_splits(study, sides)
    seconds, total = TwoOut(study).seconds(candidate), sum(len(a) * len(b) for a, b in sides)
    sets = max(_LEAST_SETS, int(_SET_SECONDS / seconds))
    width = study.labels.n_classes or study.labels.y.shape[1]
    room = int(np.clip(_MOST_OUTPUTS // width, _LEAST_SETS, _MOST_PAIRS))
    most = room if within or len(splits) ** 2 / 2 <= sets else min(sets, room)
    # Forward predictions are pooled, since they are ranked just so when the model is in use.
    most = _LEAST_SETS if splits.is_forward else most
    if not tuned and total * seconds > _TRIFLING_SECONDS:
        strategy = two_out(study, candidate)
        quick = strategy if isinstance(strategy, QuickTwoOut) else None
    if quick is not None and total > most:
        count = min(_QUICK_PAIRS, room) // len(sides)
        drawn = [_rectangle(a, b, count, rng) for a, b in sides]
    else:
        cells = splits.split_of(np.arange(splits.n_entries)) * within
        drawn = [_cross(a, b, cells, max(1, most // len(sides)), rng) for a, b in sides]
    return within, quick, total <= most, drawn


def _within_splits(study: Study, sides: list[tuple[Ints, Ints]]) -> bool:
    """Whether to compare rows of one split only, whose fit is at hand and has lost no more rows.

    That needs most rows to meet an opponent there. Single groups are left out in pairs if they can
    be, since rows of different groups must be ranked too.
    """
    splits, shares = study.data.splits, []
    for rare, common in (sorted(pair, key=len) for pair in sides):
        met = np.bincount(splits.split_of(common), minlength=len(splits))[splits.split_of(rare)]
        shares.append(np.mean(met > (rare is common)))
    if len(splits) > 2:
        return bool(not splits.by_group and min(shares) >= 0.5)
    if not min(shares):
        raise UndefinedScoreError(
            "it needs a split that scores both classes, or else at least 3 splits. Use a "
            "stratified splitter, or more folds"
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


def _rectangle(a: Ints, b: Ints, count: int, rng: np.random.Generator) -> Ints:
    """About `count` (2, pairs) pairs: all those of some of `a` with some of `b`."""
    a = rng.permutation(a)[: max(int(count**0.5), count // _LEAST_PARTNERS, 1)]
    b = rng.permutation(b)[: max(count // len(a), 1)]
    return np.stack(np.meshgrid(a, b)).reshape(2, -1)


def _tables(quick: QuickTwoOut, candidate: int, first: Ints, second: Ints) -> Floats:
    """Like `_outputs`, by the engine's shortcut."""
    design = quick.study.route(candidate).encoding.design
    (a, at_a), (b, at_b) = (np.unique(side, return_inverse=True) for side in (first, second))
    return np.stack(
        [
            quick.table(candidate, b, design.take(a))[at_b, at_a],
            quick.table(candidate, a, design.take(b))[at_a, at_b],
        ]
    )


def _outputs(study: Study, candidate: int | Chooser, first: Ints, second: Ints) -> Floats:
    """Each pair's (2, pairs, outputs) outputs from the fit without the splits of both entries."""
    splits, entries = study.data.splits, np.column_stack([first, second])
    low, high = np.sort(splits.split_of(entries)).T
    keys, owner = np.unique(low * len(splits) + high, return_inverse=True)
    low, high = np.divmod(keys, len(splits))
    if callable(candidate):
        chosen = choices_without_pairs(study, low, high, candidate)
    else:
        chosen = np.full(len(keys), candidate)
    rows, found, pairs = splits.row_of(entries), [], []
    for one in np.unique(chosen):
        which, own = np.flatnonzero(chosen == one), np.flatnonzero(chosen[owner] == one)
        sets = np.repeat(np.searchsorted(which, owner[own]), 2)
        scored = RowSets.grouped(sets, rows[own].ravel(), len(which))
        outputs = study.held_out(splits.removed_by(low[which], high[which]), one, scored)
        found.append(outputs[scored.find(sets, rows[own].ravel())])
        pairs.append(own)
    outputs = np.concatenate(found).reshape(len(first), 2, -1)
    return outputs[np.argsort(np.concatenate(pairs))].swapaxes(0, 1)
