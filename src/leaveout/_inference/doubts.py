"""Signs in the data that make a held-out estimate mislead."""

from collections.abc import Sequence

import numpy as np
from scipy.special import gammaln, stdtrit

from leaveout._inference.summary import LossSummary
from leaveout._notes import Note
from leaveout._text import figure
from leaveout._threads import serial_blas
from leaveout._types import Array, Floats, Ints, Mask

_LEAST_ROWS = 12
_LEAST_GROUPS = 10
_MOST_COLUMNS = 200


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


def drift(means: Floats, masses: Floats) -> Note | None:
    """`means` are the losses of successive stretches of time, and `masses` their weights."""
    means, masses = means[masses > 0], masses[masses > 0]
    if (third := len(means) // 3) < 2 or means.min() < 0 or not means.any():
        return None
    early, late = (np.average(means[end], weights=masses[end]) for end in np.s_[:third, -third:])
    logs = np.log(means + 0.05 * means.mean())
    trend = np.corrcoef(np.arange(len(logs)), logs)[0, 1] if np.ptp(logs) else 0.0
    limit = stdtrit(len(logs) - 2, 0.995)
    if (
        abs(trend) < limit / np.sqrt(len(logs) - 2 + limit**2)
        or 1 / 1.25 < late / (early or 1e-300) < 1.25
    ):
        return None
    return Note(
        "drift",
        f"The error {'rises' if late > early else 'falls'} over time: the risk is {figure(early)} "
        f"in the first third of the scored rows, and {figure(late)} in the last. The later figure "
        "may be the better guide to what comes next.",
    )


def serial_correlation(residuals: Floats) -> Note | None:
    """`residuals` belong to consecutive rows."""
    correlation = _lagged(residuals[:, None])[0]
    if not _beyond_chance(correlation, len(residuals)):
        return None
    return _serial_note("Errors of neighbouring rows", correlation)


def has_runs(y: Array) -> bool:
    """Whether consecutive rows have like targets: (rows, targets) values, or class codes."""
    table = y if y.ndim == 2 else 1.0 * (y[:, None] == np.unique(y))
    return _beyond_chance(_lagged(table).max(), len(y))


def like_rows(X: Floats, y: Array) -> Note | None:
    """Whether consecutive rows are more alike than their targets, and the file's order, explain."""
    X = _filled(X[:, :: X.shape[1] // _MOST_COLUMNS + 1])
    X = X[:, ~_is_sorted(X)]
    if y.ndim == 2 and _is_sorted(y).any():
        return None
    known = np.column_stack([np.ones(len(y)), y]) if y.ndim == 2 else y[:, None] == np.unique(y)
    # Columns that take few values in long stretches are what the file is sorted by.
    changes, values = (
        (np.diff(table, axis=0) != 0).sum(axis=0) for table in (X, np.sort(X, axis=0))
    )
    known = np.column_stack([known, X[:, (values < 4) & (changes < len(y) / 10)]])
    rest = X - known @ np.linalg.lstsq(1.0 * known, X)[0]
    correlations = _lagged(rest[:, rest.std(axis=0) > 1e-9 * X.std(axis=0)])
    if not len(correlations) or not _beyond_chance(float(correlations.mean()), len(y)):
        return None
    return _serial_note("Neighbouring rows and their targets", correlations.mean())


def leaking_feature(X: Floats, y: Array, names: Sequence[str]) -> Note | None:
    """`y` is (rows, targets) values, or class codes. X may have gaps."""
    if len(y) < _LEAST_ROWS:
        return None
    if y.ndim == 2:
        suspects = np.union1d(_copies(_filled(X), y), _monotone_copies(X, y[:, 0]))
    else:
        suspects = _separators(X, y)
    if not len(suspects):
        return None
    return Note(
        "leaking_feature",
        f"Column {names[suspects[0]]} all but equals the target, or a rising or falling "
        "function of it. If it would not be known when predicting, drop it.",
    )


def _serial_note(subject: str, correlation: float) -> Note:
    return Note(
        "serial_correlation",
        f"{subject} are alike (correlation {correlation:.2f}). If the rows are a time series or "
        "come in clusters, the estimate is too good: predict forward in time, or leave out whole "
        "groups. If the file is merely sorted, this does no harm.",
    )


def _lagged(table: Floats) -> Floats:
    """Each column's correlation with itself one row later."""
    centred = table - table.mean(axis=0)
    centred /= np.maximum(abs(centred).max(axis=0), 1e-300)
    return (centred[1:] * centred[:-1]).sum(axis=0) / np.maximum((centred**2).sum(axis=0), 1)


def _beyond_chance(correlation: float, count: int) -> bool:
    return bool(count >= _LEAST_ROWS and correlation >= max(0.2, 3 / np.sqrt(count)))


def _is_sorted(table: Floats) -> Mask:
    steps = np.diff(table, axis=0)
    return np.logical_or((steps >= 0).all(axis=0), (steps <= 0).all(axis=0))


def _filled(table: Floats) -> Floats:
    """The table with each column's mean in its gaps."""
    if not (gaps := ~np.isfinite(table)).any():
        return table
    means = np.where(gaps, 0, table).sum(axis=0) / np.maximum((~gaps).sum(axis=0), 1)
    return np.where(gaps, means, table)


def _monotone_copies(X: Floats, y: Floats) -> Ints:
    """Columns that rank the rows as the target does, where they have values."""
    # Ranking every column is slow, so first see which rise or fall over a few rows.
    order = np.unique(y, return_index=True)[1]
    steps = np.diff(X[order[:: len(order) // _LEAST_ROWS + 1]], axis=0)
    rises, falls = (steps > 0).sum(axis=0), (steps < 0).sum(axis=0)
    hopeful = (np.minimum(rises, falls) <= 1) & ((rises != falls) | np.isnan(steps).any(axis=0))
    found = []
    for column in np.flatnonzero(hopeful & (np.fmax.reduce(X) > np.fmin.reduce(X))):
        known = np.isfinite(X[:, column])
        if known.sum() >= max(_LEAST_ROWS, len(y) / 4):
            ranks = [_ranks(values[known])[:, None] for values in (X[:, column], y)]
            found += [column] * len(_copies(*ranks))
    return np.array(found, np.intp)


def _ranks(values: Floats) -> Floats:
    _, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - counts / 2)[codes]


def _copies(X: Floats, y: Floats) -> Ints:
    X, y = X - X.mean(axis=0), y - y.mean(axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        X /= np.sqrt(np.einsum("ij,ij->j", X, X))
        y /= np.sqrt(np.einsum("ij,ij->j", y, y))
    with serial_blas():
        return np.flatnonzero((abs(X.T @ y) > 0.995).any(axis=1))


def _separators(X: Floats, y: Ints) -> Ints:
    """Columns in which the classes' ranges do not overlap, unless chance could do that."""
    counts = np.bincount(y)
    codes = np.flatnonzero(counts)
    log_orders = gammaln(len(y) + 1) - gammaln(counts + 1).sum() - gammaln(len(codes) + 1)
    if len(codes) < 2 or log_orders < np.log(1e3 * X.shape[1]):
        return np.empty(0, np.intp)
    by_class = X[np.argsort(y, kind="stable")]
    starts = (np.cumsum(counts) - counts)[codes]
    lows = np.sort(np.fmin.reduceat(by_class, starts), axis=0)
    highs = np.sort(np.fmax.reduceat(by_class, starts), axis=0)
    mostly_known = np.isfinite(X).mean(axis=0) >= 0.5
    return np.flatnonzero((lows[1:] > highs[:-1]).all(axis=0) & mostly_known)
