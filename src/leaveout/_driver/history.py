"""Tuning under forward splits: each split chooses by the losses that were known by then."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from leaveout._data.arrays import sums_by
from leaveout._driver.evaluation import evaluations
from leaveout._driver.grid import first_least
from leaveout._driver.study import Study
from leaveout._types import Floats, Ints


def forward_choices(study: Study) -> tuple[Ints, Floats]:
    """Each split's candidate, and each entry's outputs under that.

    The first splits have no scored rows before them, so the second half of their training rows is
    predicted too, and counts in the choice only.
    """
    splits, every = study.data.splits, np.arange(len(study.grid))
    assert splits.timeline is not None
    totals = _known_losses(study, every, splits.timeline.seen)
    if splits.warm_up is not None:
        early = replace(study, data=replace(study.data, splits=splits.warm_up))
        totals += _feasible_losses(early, splits.timeline.seen)
    choices = first_least(totals)
    own, outputs = choices[splits.split_of(np.arange(splits.n_entries))], None
    for result in evaluations(study, np.unique(choices)):
        outputs = result.outputs.copy() if outputs is None else outputs
        outputs[own == result.candidate] = result.outputs[own == result.candidate]
    assert outputs is not None
    return choices, outputs


def _known_losses(study: Study, candidates: Ints, seen: Ints) -> Floats:
    """The (grid, seen) total losses on the first so many rows in time; NaN for other candidates."""
    splits, totals = study.data.splits, np.full((len(study.grid), len(seen)), np.nan)
    assert splits.timeline is not None
    entries = np.arange(splits.n_entries)
    ranks, weight = splits.timeline.ranks[splits.row_of(entries)], study.labels.weights_at(entries)
    for result in evaluations(study, candidates):
        by_rank = sums_by(ranks + 1, result.losses * weight, splits.n_rows + 1)
        totals[result.candidate] = by_rank.cumsum()[seen]
    return totals


def _feasible_losses(study: Study, seen: Ints) -> Floats:
    """Like `_known_losses`. A candidate that needs more rows counts as just behind the worst."""
    every = np.arange(len(study.grid))
    with suppress(ValueError):
        return _known_losses(study, every, seen)
    totals = np.full((len(every), len(seen)), np.nan)
    for candidate in every:
        with suppress(ValueError):
            totals[candidate] = _known_losses(study, every[[candidate]], seen)[candidate]
    worst = np.nan_to_num(np.fmax.reduce(totals))
    return np.where(np.isnan(totals), worst + 1e-9 * abs(worst), totals)
