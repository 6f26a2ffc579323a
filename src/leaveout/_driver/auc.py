"""The area under the ROC curve, with both rows of each compared pair left out."""

from itertools import combinations

import numpy as np

from leaveout._data.row_sets import RowSets
from leaveout._driver.study import Study
from leaveout._types import Floats, Ints

_MOST_PAIRS = 250_000
_LEAST_SETS = 2_000
_SET_SECONDS = 2.0


def leave_pair_out_auc(study: Study, candidate: int) -> float:
    """For more than two classes, the mean over all pairs of classes (Hand and Till's measure)."""
    data, labels = study.data, study.data.labels
    y = np.asarray(labels.y)
    weight = np.ones(len(y)) if labels.weight is None else np.asarray(labels.weight)
    members = [np.flatnonzero((y == code) & (weight > 0)) for code in range(labels.n_classes or 0)]
    class_pairs = list(combinations([rows for rows in members if len(rows)], 2))
    if not class_pairs:
        raise ValueError("AUC needs two classes with rows of positive weight.")
    engine, _ = study.engine(candidate)
    sets = max(_LEAST_SETS, int(_SET_SECONDS / engine.set_cost(2 * data.folds.mean_size)))
    few_folds = len(data.folds) ** 2 / 2 <= sets
    count = max(1, (_MOST_PAIRS if few_folds else min(sets, _MOST_PAIRS)) // len(class_pairs))
    rng = data.random("auc")
    drawn = [_cross(a, b, count, rng) for a, b in class_pairs]
    first, second = np.concatenate(drawn, axis=1)
    at_first, at_second = _outputs(study, candidate, first, second)
    every = np.arange(len(first))
    wins = (
        _wins(at_first[every, y[first]], at_second[every, y[first]])
        + _wins(at_second[every, y[second]], at_first[every, y[second]])
    ) / 2
    owner = np.repeat(np.arange(len(drawn)), [pair.shape[1] for pair in drawn])
    shares = weight[first] * weight[second]
    return float(np.mean(np.bincount(owner, wins * shares) / np.bincount(owner, shares)))


def _cross(a: Ints, b: Ints, count: int, rng: np.random.Generator) -> Ints:
    total = len(a) * len(b)
    picks = np.arange(total) if total <= count else rng.choice(total, count, replace=False)
    return np.stack([a[picks // len(b)], b[picks % len(b)]])


def _wins(own: Floats, other: Floats) -> Floats:
    # One model scores both rows, so a gap of rounding size is a tie.
    gap = own - other
    return np.where(abs(gap) <= 1e-13 * abs(own), 0.5, gap > 0)


def _outputs(study: Study, candidate: int, first: Ints, second: Ints) -> tuple[Floats, Floats]:
    """Each pair's outputs from the model fitted without the folds of both rows."""
    folds = study.data.folds
    low, high = np.sort([folds.containing(first), folds.containing(second)], axis=0)
    keys, owner = np.unique(low * len(folds) + high, return_inverse=True)
    both = folds.joined(*np.divmod(keys, len(folds)))
    # A pair within one fold lists that fold twice.
    entries = np.unique(both.owners * folds.n_rows + both.rows)
    sizes = np.bincount(entries // folds.n_rows)
    sets = RowSets(entries % folds.n_rows, np.cumsum(np.r_[0, sizes]))
    outputs = study.held_out(sets, candidate)
    return (
        outputs[np.searchsorted(entries, owner * folds.n_rows + first)],
        outputs[np.searchsorted(entries, owner * folds.n_rows + second)],
    )
