"""`last_known`: the baseline that a forecast has to beat."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor

from leaveout._api.loo import LooResult
from leaveout._data.per_row import frozen
from leaveout._data.timeline import Timeline
from leaveout._driver.evaluation import Evaluation, scored_losses
from leaveout._driver.study import Study
from leaveout._types import Floats, Ints


def last_known(
    y: Any,
    *,
    cv: Any,
    groups: Any = None,
    loss: str | Callable[..., Any] | None = None,
    sample_weight: Any = None,
) -> LooResult:
    """Predict each row by the latest target that its split may train on, for use in `compare`.

    Several targets of that time count by their mean, or by their commonest class.

    Parameters
    ----------
    y : array
        Numbers, unless it holds labels or `loss` is one for classes.
    cv : Forward, or another splitter that goes forward in time
    groups : array of shape (rows,), optional
        The series of a panel. Each uses its own past, or that of all if it has none yet.
    loss, sample_weight
        As for `loo`.

    Examples
    --------
    >>> from leaveout import Forward
    >>> last_known([1.0, 2.0, 4.0, 8.0], cv=Forward(start=1)).predictions
    array([1., 2., 4.])
    """
    labelled = loss in ("zero_one", "log", "brier") or np.asarray(y).dtype.kind not in "iuf"
    model, X = DummyClassifier() if labelled else DummyRegressor(), np.zeros((len(y), 1))
    study = Study.of(model, X, y, cv=cv, groups=groups, loss=loss, sample_weight=sample_weight)
    splits, labels = study.data.splits, study.data.labels
    if splits.timeline is None:
        raise ValueError("last_known needs a cv that goes forward in time, such as Forward().")
    values = labels.y if labels.classes is None else np.eye(len(labels.classes))[labels.y]
    rows, seen = splits.row_of(np.arange(splits.n_entries)), splits.timeline.seen[splits.codes]
    outputs = _latest(values, np.zeros(len(y), np.intp), splits.timeline, rows, seen)
    if splits.groups is not None:
        own = _latest(values, splits.groups, splits.timeline, rows, seen)
        outputs = np.where(np.isnan(own), outputs, own)
    run = Evaluation(0, frozen(outputs), *scored_losses(study, outputs), fitted=values)
    return LooResult.of(study, run, _stand_in=True)


def _latest(values: Floats, series: Ints, timeline: Timeline, rows: Ints, seen: Ints) -> Floats:
    """For each row, its series' mean at the last time among the first `seen`; NaN if none."""
    tied_from = np.searchsorted(timeline.times[timeline.order], timeline.times)
    cells, cell_of = np.unique(series * len(values) + tied_from, return_inverse=True)
    sums = np.zeros((len(cells), values.shape[1]))
    np.add.at(sums, cell_of, values)
    last = np.searchsorted(cells, series[rows] * len(values) + seen) - 1
    known = (last >= 0) & (cells[last] // len(values) == series[rows])
    return np.where(known[:, None], (sums / np.bincount(cell_of)[:, None])[last], np.nan)
