"""A fit on all rows and its held-out errors, joined into a predictor that users keep."""

from copy import deepcopy
from typing import Any

import numpy as np

from leaveout._data.dataset import Labels
from leaveout._data.per_row import at, rows_where
from leaveout._data.splits import Splits
from leaveout._inference.widths import learn_widths
from leaveout._types import Array
from leaveout.predictors import FittedClassifier, FittedRegressor

Predictor = FittedRegressor | FittedClassifier
# This many errors fix the coverage to about 0.2%.
_MOST_ERRORS = 20_000


def make_predictor(estimator: Any, outputs: Array, labels: Labels, splits: Splits) -> Predictor:
    """`outputs` and `labels` follow the entries of `splits`."""
    if estimator is None:
        raise ValueError(
            "Only ridge and least squares give a predictor for rows that are not in memory. "
            "Load X, or a sample of it."
        )
    estimator = deepcopy(estimator)  # The caller may refit `best_estimator`, or change X.
    if labels.classes is not None:
        return FittedClassifier(estimator)
    entries = np.arange(splits.n_entries)
    if labels.weight is not None:
        entries = rows_where(lambda weight: weight > 0, labels.weight)
    if len(entries) > _MOST_ERRORS:
        entries = np.sort(np.random.default_rng(0).choice(entries, _MOST_ERRORS, replace=False))
    # New rows come from the same series or region, so only groups and repeats count as one unit.
    units = entries if splits.units is None or splits.is_dependent else splits.units[entries]
    shared = labels.weights_at(entries), np.unique(units, return_inverse=True)[1]
    pairs = zip(at(outputs, entries).T, at(labels.y, entries).T, strict=True)
    return FittedRegressor(estimator, [learn_widths(*pair, *shared) for pair in pairs])
