"""`prediction_intervals`: jackknife+ intervals for new rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import floor
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from leaveout._api.result import Result, target_columns
from leaveout._data.arrays import is_lazy, off_device, take_rows
from leaveout._data.blocks import batch_size, slices
from leaveout._data.containers import as_table
from leaveout._data.memory import at_once
from leaveout._data.per_row import frozen
from leaveout._driver.study import Study
from leaveout._inference.interval import tail_probability
from leaveout._notes import Note
from leaveout._text import figure
from leaveout._threads import spread
from leaveout._types import Floats


def prediction_intervals(
    model: Any,
    X: Any,
    y: Any,
    X_new: Any,
    *,
    confidence_level: float = 0.9,
    groups: Any = None,
    cv: Any = None,
    method: str = "auto",
    n_jobs: int | None = None,
    rng: Any = 0,
) -> "PredictionIntervals":
    """Jackknife+ intervals for the targets of new rows.

    With μᵢ the model without row i and Rᵢ its absolute error at row i, the interval at x runs from
    the ⌊a(n+1)⌋-th smallest μᵢ(x) − Rᵢ to the ⌊a(n+1)⌋-th largest μᵢ(x) + Rᵢ, where a is one minus
    the level. It usually covers about 1 − a of new rows, and is proved to cover at least 1 − 2a
    (Barber, Candès, Ramdas and Tibshirani, 2021). New rows are taken in blocks.

    Parameters
    ----------
    model : scikit-learn regressor or pipeline
    X, y : the training rows
    X_new : the new rows, with the columns of X
    confidence_level : float
    groups : array of shape (rows,), optional
        μᵢ then lacks the whole group of row i, each group has one vote, and n counts groups. The
        intervals are for a row of a new group (Lee, Barber and Willett, 2023).
    cv : int or splitter, optional
        Folds that hold out each row once. μᵢ then lacks the fold of row i ("CV+"), so K fits serve.
        The proved coverage is lower by 2(1 − a)(K − 1)/(n + K).
    method, n_jobs, rng
        As for `loo`.

    Returns
    -------
    PredictionIntervals
    """
    miss = 2 * tail_probability(confidence_level)
    study = Study.of(model, X, y, groups=groups, cv=cv, method=method, n_jobs=n_jobs, rng=rng)
    data, labels, splits = study.data, study.data.labels, study.data.splits
    if labels.classes is not None:
        raise ValueError("prediction_intervals is for regression, and the model is a classifier.")
    if not splits.is_partition:
        raise ValueError(
            "Jackknife+ needs folds that hold out each row once, and train on all the others. "
            "For these splits, use loo(model, X, y, cv=cv).predictor().predict_interval(X_new)."
        )
    X_new = _like(as_table(X_new, "X_new"), data.head.X)
    study = _expecting_gaps(study, X_new)
    sizes = None if splits.groups is None else np.bincount(splits.groups)
    n_units, engine = data.n_rows if sizes is None else len(sizes), study.engine(0)[0]
    rank = miss * (n_units + 1) + 1e-9
    predictions = study.fitted(0).outputs(X_new)
    notes = study.notes(0)
    if rank < 1:
        low, high = np.full(predictions.shape, -np.inf), np.full(predictions.shape, np.inf)
        needed = int(np.ceil(1 / miss - 1 - 1e-9))
        units = "rows" if sizes is None else "groups"
        message = (
            f"A finite interval at this level needs {needed:,} {units}, and there are {n_units:,}."
        )
        notes.append(Note("too_few_rows", message))
    else:
        votes = None if sizes is None else 1 / sizes[splits.groups]
        limits = spread(partial(_limits, rank, votes), _blocks(study, X_new), data.blocks.threads)
        low, high = np.concatenate(list(limits), axis=1)
    low, high, predictions = (frozen(labels.decoded(part)) for part in (low, high, predictions))
    how = "exact" if engine.method == "approximate" else engine.method
    index = X_new.index if hasattr(X_new, "iloc") else None
    slack = 0.0 if len(splits) == n_units else (len(splits) - 1) / (n_units + len(splits))
    proved = max(0.0, 2 * confidence_level * (1 - slack) - 1)
    parts = (confidence_level, proved, how, tuple(notes), index, sizes is not None)
    return PredictionIntervals(low, high, predictions, *parts)


@dataclass(frozen=True, eq=False, repr=False)
class PredictionIntervals(Result):
    """One interval for each new row, and with several targets for each target.

    Attributes
    ----------
    low, high : array
    predictions : array
        Those of the model fitted on all rows.
    confidence_level : float
    guaranteed_level : float
        The coverage that is proved: 1 − 2a at level 1 − a, and a little less with K folds.
    method : {"exact", "out-of-bag", "refit"}
    notes : tuple of Note
    """

    low: Floats
    high: Floats
    predictions: Floats
    confidence_level: float
    guaranteed_level: float
    method: str
    notes: tuple[Note, ...]
    _index: Any
    _grouped: bool

    @property
    def guarantee(self) -> str:
        """What the intervals promise, in a sentence."""
        units, proved = "groups" if self._grouped else "rows", 100 * self.guaranteed_level
        return (
            f"Intervals at level {100 * self.confidence_level:g}% usually cover about that share "
            f"of new rows, but guarantee only {floor(10 * proved + 1e-9) / 10:g}%, on average over "
            f"{units} drawn like the training {units}."
        )

    def to_frame(self) -> pd.DataFrame:
        """The prediction and the interval for each new row, with its index."""
        arrays = {"prediction": self.predictions, "low": self.low, "high": self.high}
        return pd.DataFrame(target_columns(arrays), index=self._index)

    def _rows(self) -> list[tuple[str, str]]:
        return [
            ("new rows", f"{len(self.low):,}"),
            ("median width", figure(float(np.median(self.high - self.low)))),
            ("guarantee", self.guarantee),
        ]


def _like(X_new: Any, X: Any) -> Any:
    """X_new with the columns of X, in their order."""
    if is_lazy(X_new):
        from leaveout._data.lazy import as_in_memory

        X_new = as_in_memory(X_new.compute(), "X_new")
    if hasattr(X, "columns") and hasattr(X_new, "columns") and not X.columns.equals(X_new.columns):
        if missing := [name for name in X.columns if name not in X_new.columns]:
            raise ValueError(f"X_new lacks the column {missing[0]!r} of X.")
        X_new = X_new[X.columns]
    if not X_new.shape[0] or tuple(X_new.shape[1:]) != tuple(X.shape[1:]):
        raise ValueError(
            f"X_new must have at least one row, and the {X.shape[-1]} columns of X, but its shape "
            f"is {tuple(X_new.shape)}."
        )
    return X_new


def _expecting_gaps(study: Study, X_new: Any) -> Study:
    """The study, with its imputers refitted also for the columns in which only X_new has gaps."""
    settings = study.model.get_params().items()
    markers = [value for key, value in settings if key.endswith("missing_values")]
    if not markers or issparse(X_new):
        return study
    table = pd.DataFrame(off_device(X_new), copy=False)
    gaps = table.isna()
    if markers := [marker for marker in markers if not pd.isna(marker)]:
        gaps |= table.astype(object).isin(markers)
    columns = np.flatnonzero(gaps.any()).tolist()
    return replace(study, data=replace(study.data, new_gaps=tuple(columns))) if columns else study


def _blocks(study: Study, X_new: Any) -> Iterator[tuple[Floats, Floats]]:
    """Each block's (points, targets, rows) predictions, and the (targets, rows) held-out errors."""
    y, splits = np.asarray(study.data.labels.y), study.data.splits
    folds = splits.entries_of(np.arange(len(splits)))
    models = study.without(folds, 0)
    size = batch_size(y.size, least=64)
    if study.route(0).reading.method in ("out-of-bag", "refit"):
        size = max(size, 8 * at_once(y.size))  # Each block costs all the refits or trees again.
    errors = None
    for part in slices(X_new.shape[0], size):
        outputs = models.predict(take_rows(X_new, part))
        if errors is None:
            errors = np.ascontiguousarray(abs(y - models.held_out()[np.argsort(folds.rows)]).T)
        outputs = outputs if splits.codes is None else outputs[splits.codes]
        yield outputs.transpose(1, 2, 0), errors


def _limits(rank: float, votes: Floats | None, block: tuple[Floats, Floats]) -> Floats:
    outputs, errors = block
    lows, highs = np.subtract(outputs, errors, order="C"), np.add(outputs, errors, order="C")
    if votes is not None:
        # The new group has a vote too, and it may lie beyond all others.
        share = min((rank - 1) / votes.sum(), 1)
        end = partial(np.quantile, q=share, axis=-1, method="inverted_cdf", weights=votes)
        return np.stack([end(lows), -end(-highs)])
    lows.partition(floor(rank) - 1)
    highs.partition(-floor(rank))
    return np.stack([lows[..., floor(rank) - 1], highs[..., -floor(rank)]])
