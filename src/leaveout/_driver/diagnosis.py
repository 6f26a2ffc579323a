"""The checks of `_inference.doubts`, run on a sample of a study's rows."""

import numpy as np

from leaveout._data.arrays import take_rows
from leaveout._data.hashing import row_hashes, with_targets
from leaveout._data.numeric import numeric_columns
from leaveout._data.per_row import at
from leaveout._driver.evaluation import Evaluation
from leaveout._driver.study import Study
from leaveout._inference import doubts
from leaveout._inference.summary import LossSummary
from leaveout._notes import Note
from leaveout._types import Floats

_RUN_ROWS = 5_000
_LEAK_ROWS = 1_000


def diagnose(study: Study, result: Evaluation, summary: LossSummary) -> list[Note]:
    data, design = study.data, study.route(result.candidate).encoding.design
    probe = design.probe if design.columns else data.probe
    X = probe.X
    folds = data.folds.containing(probe.positions)
    found = [doubts.duplicate_rows(with_targets(row_hashes(X), probe.y), folds, data.n_rows)]
    if np.isinf(study.loss.upper) and study.loss.lower == 0:
        unit = "rows" if data.folds.groups is None else "groups"
        found.append(doubts.concentrated_risk(summary, unit))
    if data.folds.groups is not None:
        found.append(doubts.few_groups(summary.count))
    elif data.labels.classes is None:
        run = slice(0, _RUN_ROWS)
        residuals = at(data.labels.y, run) - at(result.outputs, run)
        found.append(doubts.serial_correlation(residuals[:, 0]))
    numbers, names = numeric_columns(take_rows(X, slice(0, _LEAK_ROWS)))
    if names:
        names = [column.name for column in design.columns] or names
        found.append(doubts.leaking_feature(_filled(numbers), probe.y[:_LEAK_ROWS], names))
    return [note for note in found if note is not None]


def _filled(table: Floats) -> Floats:
    """The table with each column's mean in its gaps."""
    if not (gaps := ~np.isfinite(table)).any():
        return table
    means = np.where(gaps, 0, table).sum(axis=0) / np.maximum((~gaps).sum(axis=0), 1)
    return np.where(gaps, means, table)
