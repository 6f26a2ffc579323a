"""Signs in the data that make a held-out estimate mislead."""

from collections.abc import Sequence

import numpy as np
from scipy.special import gammaln

from leaveout._inference.summary import LossSummary
from leaveout._notes import Note
from leaveout._types import Array, Floats, Ints

_LEAST_ROWS = 12
_LEAST_GROUPS = 10


def duplicate_rows(keys: np.ndarray, folds: Ints, n_rows: int) -> Note | None:
    """`keys` are hashes of the features and target of a random sample of rows."""
    order = np.lexsort((folds, keys))
    keys, folds = keys[order], folds[order]
    repeats = int(((keys[1:] == keys[:-1]) & (folds[1:] != folds[:-1])).sum())
    sampled = len(keys) < n_rows
    # A copy shows in a sample only when its original is drawn too.
    share = repeats / len(keys) * n_rows / len(keys)
    if share < 0.01 or repeats < (3 if sampled else 1):
        return None
    among = f"a sample of {len(keys):,} rows" if sampled else f"the {n_rows:,} rows"
    return Note(
        "duplicate_rows",
        f"{repeats:,} of {among} repeat{'s' * (repeats == 1)} another row, target included. If "
        "these are copies of one record, the estimate is too good: drop them, or group them.",
    )


def concentrated_risk(summary: LossSummary, unit: str) -> Note | None:
    few = max(1, min(summary.count // 100 + (summary.count >= 40), len(summary.values) // 2))
    if summary.count < _LEAST_ROWS or not summary.mean > 0:
        return None
    carried = np.cumsum(np.sort(summary.shares * summary.values)[::-1][:few]) / summary.mean
    if not len(carried) or carried[-1] < 0.5:
        return None
    count = int(np.argmax(carried >= 0.5)) + 1
    return Note(
        "concentrated_risk",
        f"{count:,} of the {summary.count:,} {unit} carr{'ies' if count == 1 else 'y'} "
        f"{carried[count - 1]:.0%} of the error, so the estimate rests on very little. Check "
        "the largest losses for mistakes in the data.",
    )


def few_groups(count: int) -> Note | None:
    if count >= _LEAST_GROUPS:
        return None
    return Note(
        "few_groups",
        f"There are only {count} groups, so the error bar rests on {count} numbers. It can be very "
        "wide, or narrow by luck.",
    )


def serial_correlation(residuals: Floats) -> Note | None:
    """`residuals` belong to consecutive rows."""
    centred = residuals - residuals.mean()
    largest = abs(centred).max()
    if len(centred) < _LEAST_ROWS or not largest > 0:
        return None
    centred /= largest
    correlation = (centred[1:] * centred[:-1]).sum() / (centred * centred).sum()
    if correlation < max(0.2, 3 / np.sqrt(len(centred))):
        return None
    return Note(
        "serial_correlation",
        f"Errors of neighbouring rows are alike (correlation {correlation:.2f}). If the rows are a "
        "time series or come in clusters, the estimate is too good: leave out whole periods or "
        "groups. If the file is merely sorted, this does no harm.",
    )


def leaking_feature(X: Floats, y: Array, names: Sequence[str]) -> Note | None:
    """`y` is (rows, targets) values, or class codes."""
    if len(y) < _LEAST_ROWS:
        return None
    suspects = _copies(X, y) if y.ndim == 2 else _separators(X, y)
    if not len(suspects):
        return None
    return Note(
        "leaking_feature",
        f"Column {names[suspects[0]]} all but equals the target. If it would not be known when "
        "predicting, drop it.",
    )


def _copies(X: Floats, y: Floats) -> Ints:
    X, y = X - X.mean(axis=0), y - y.mean(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        X /= np.sqrt(np.einsum("ij,ij->j", X, X))
        y /= np.sqrt(np.einsum("ij,ij->j", y, y))
    return np.flatnonzero((abs(np.einsum("ij,ik->jk", X, y)) > 0.995).any(axis=1))


def _separators(X: Floats, y: Ints) -> Ints:
    """Columns in which the classes' ranges do not overlap, unless chance could do that."""
    counts = np.bincount(y)
    codes = np.flatnonzero(counts)
    log_orders = gammaln(len(y) + 1) - gammaln(counts + 1).sum() - gammaln(len(codes) + 1)
    if len(codes) < 2 or log_orders < np.log(1e3 * X.shape[1]):
        return np.empty(0, np.intp)
    by_class = X[np.argsort(y, kind="stable")]
    starts = (np.cumsum(counts) - counts)[codes]
    lows = np.sort(np.minimum.reduceat(by_class, starts), axis=0)
    highs = np.sort(np.maximum.reduceat(by_class, starts), axis=0)
    return np.flatnonzero((lows[1:] > highs[:-1]).all(axis=0))
