"""The checks of `_inference.doubts`, run on a sample of a study's rows."""

import numpy as np

from leaveout._data.arrays import take_rows
from leaveout._data.hashing import row_hashes, with_targets
from leaveout._data.numeric import numeric_columns
from leaveout._data.per_row import at
from leaveout._driver.evaluation import Evaluation
from leaveout._driver.study import Study
from leaveout._inference import doubts
from leaveout._inference.summary import LossSummary, summarise
from leaveout._inference.units import unit_means
from leaveout._notes import Note
from leaveout._steps.design import Design

_RUN_ROWS = 5_000
_READ_ROWS = 1_000


def diagnose(study: Study, result: Evaluation, summary: LossSummary) -> list[Note]:
    data, splits = study.data, study.data.splits
    design = study.route(result.candidate).encoding.design
    probe = design.probe if design.columns else data.probe
    hashes, found = row_hashes(probe.X), list[Note | None]()
    if not np.diff(np.sort(hashes)).all():
        together = splits.codes if splits.is_partition else splits.groups
        folds = probe.positions if together is None else together[probe.positions]
        found.append(doubts.duplicate_rows(with_targets(hashes, probe.y), folds, data.n_rows))
    found += diagnose_losses(study, result, summary)
    if splits.is_partition and splits.groups is None:
        found.append(_serial_errors(study, result) or _like_rows(study, design))
    numbers, names = numeric_columns(take_rows(probe.X, slice(0, _READ_ROWS)))
    if names:
        names = [column.name for column in design.columns] or names
        found.append(doubts.leaking_feature(numbers, probe.y[:_READ_ROWS], names))
    return [note for note in found if note is not None]


def diagnose_losses(study: Study, result: Evaluation, summary: LossSummary) -> list[Note]:
    """The checks that need no look at X."""
    splits, found = study.data.splits, []
    grouped = splits.groups is not None and not splits.is_dependent
    if splits.is_dependent:
        summary = summarise(result.losses, study.labels.weight)
    if np.isinf(study.loss.upper) and study.loss.lower == 0:
        found.append(doubts.concentrated_risk(summary, "groups" if grouped else "rows"))
    if splits.is_forward and splits.units is not None:
        weight = study.labels.weights_at(np.arange(splits.n_entries))
        found.append(doubts.drift(*unit_means(result.losses, weight, splits.units)))
    elif grouped:
        found.append(doubts.few_groups(summary.count))
    return [note for note in found if note is not None]


def _serial_errors(study: Study, result: Evaluation) -> Note | None:
    if study.labels.classes is not None:
        return None
    run = slice(0, _RUN_ROWS)
    return doubts.serial_correlation((at(study.labels.y, run) - at(result.outputs, run))[:, 0])


def _like_rows(study: Study, design: Design) -> Note | None:
    """A model that has found each row's twin makes no errors to be alike, so look at the rows."""
    rows = np.arange(min(_READ_ROWS, design.n_rows))
    y = at(study.labels.y, rows)
    if not doubts.has_runs(y):
        return None
    block = (design if design.columns else study.data.blocks).take(rows)
    numbers, names = numeric_columns(block.X)
    return doubts.like_rows(numbers, y) if names else None
