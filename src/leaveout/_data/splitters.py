"""Splitters for rows in time and in space."""

import datetime
from collections.abc import Iterator
from numbers import Real
from typing import Any

import numpy as np
from sklearn.model_selection import BaseCrossValidator

from leaveout._data.memory import require_memory
from leaveout._data.row_sets import RowSets, complement
from leaveout._data.splits import Splits
from leaveout._data.timeline import Timeline
from leaveout._errors import RowsError
from leaveout._types import EPS, Floats, Ints

_EARTH_KILOMETRES = 6371.0088
_POWERS = {"euclidean": 2.0, "manhattan": 1.0, "chebyshev": np.inf, "haversine": 2.0}
_LEAST_SEEN, _SHARE_SEEN = 20, 0.2


class Splitter(BaseCrossValidator):
    """A splitter that leaveout can read without listing each split's training rows."""

    def _splits(self, n_rows: int | None) -> Splits:
        raise NotImplementedError

    def split(
        self, X: Any = None, y: Any = None, groups: Any = None
    ) -> Iterator[tuple[Ints, Ints]]:
        """The positions of the training rows and of the test rows, for each split."""
        splits = self._splits(_length(X))
        for split in np.arange(len(splits))[:, None]:
            test = splits.row_of(splits.entries_of(split).rows)
            yield complement(splits.removed_by(split).rows, splits.n_rows), test

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """The number of splits."""
        return len(self._splits(_length(X)))


class Forward(Splitter):
    """Predict each row from all rows whose time is more than `gap` before its own.

    Rows of the same time make one split. Pass it as ``cv=``, here or in scikit-learn.

    Parameters
    ----------
    times : array of shape (rows,), optional
        Numbers or dates, in any order, perhaps with ties. The default is the order of the rows.
    gap : float or timedelta
        In the units of `times`, and in days for dates. To forecast h steps ahead, pass h - 1.
    start : float or date, optional
        The first time to score. The default is the first that has a fifth of the rows to train on,
        and at least 20 rows or half of them.

    Examples
    --------
    >>> for train, test in Forward([3, 1, 2, 3, 4], start=3).split():
    ...     print(train, test)
    [1 2] [0 3]
    [0 1 2 3] [4]
    """

    __module__ = "leaveout"

    def __init__(self, times: Any = None, gap: Any = 0, start: Any = None) -> None:
        self.times, self.gap, self.start = times, gap, start

    def _splits(self, n_rows: int | None) -> Splits:
        if self.times is None and n_rows is None:
            raise ValueError("Forward needs times, or X to count the rows of.")
        times = np.arange(n_rows or 0) if self.times is None else _read_times(self.times)
        _check_length("times", times, n_rows)
        order = np.argsort(times, kind="stable")
        distinct, firsts = np.unique(times[order], return_index=True)
        seen = np.searchsorted(times[order], self._limits(distinct))
        first = self._first_scored(distinct, seen, len(times))
        if not seen[first]:
            raise RowsError(
                "Forward has nothing to train on for ",
                [order[firsts[first]]],
                ": no row is more than the gap before it. Pass a later start, or a smaller gap.",
            )
        by_time = RowSets(order, np.r_[firsts, len(times)])

        def scoring(which: Ints, warm_up: Splits | None = None) -> Splits:
            timeline = Timeline(times, order, seen[which])
            return Splits.listed(len(times), timeline, by_time.select(which), timeline, warm_up)

        early = np.flatnonzero(2 * seen[:first] >= seen[first])
        return scoring(np.arange(first, len(distinct)), scoring(early) if len(early) else None)

    def _limits(self, times: np.ndarray) -> np.ndarray:
        """The times from which on rows are too recent to train on."""
        gap, dated = self.gap, times.dtype.kind == "M"
        if dated and isinstance(gap, datetime.timedelta | np.timedelta64):
            gap = gap / np.timedelta64(1, "D").astype("m8[us]")
        if (
            not isinstance(gap, Real)
            or isinstance(gap, np.timedelta64)
            or not 0 <= float(gap) < np.inf
        ):
            unit = "days, or a timedelta" if dated else "the units of the times"
            raise ValueError(f"gap must be a number of 0 or more, in {unit}; got {self.gap!r}.")
        if dated:
            return times - np.timedelta64(round(float(gap) * 86_400e6), "us")
        if times.dtype.kind == "i":
            return times - int(float(gap))
        # 0.3 is not more than 0.1 after 0.2, whatever the rounding.
        return times - float(gap) - 4 * EPS * (abs(times) + float(gap)) * bool(gap)

    def _first_scored(self, times: np.ndarray, seen: Ints, n_rows: int) -> int:
        if self.start is None:
            enough = max(min(_LEAST_SEEN, n_rows // 2), _SHARE_SEEN * n_rows, 1)
            return min(int(np.searchsorted(seen, enough)), len(times) - 1)
        start = _read_times([self.start], "start")
        if (start.dtype.kind == "M") != (times.dtype.kind == "M"):
            kind = "date" if times.dtype.kind == "M" else "number"
            raise ValueError(f"start must be a {kind}, as the times are; got {self.start!r}.")
        if start[0] > times[-1]:
            raise ValueError(f"start={self.start!r} is after the last time, so no row is scored.")
        return int(np.searchsorted(times, start[0]))


class Buffered(Splitter):
    """Predict each row without the rows within `radius` of it, or at just that distance.

    Pass it as ``cv=``, here or in scikit-learn.

    Parameters
    ----------
    coordinates : array of shape (rows, dimensions) or (rows,)
        For "haversine", the latitude and then the longitude, in degrees.
    radius : float
        In the units of `coordinates`, and in kilometres for "haversine".
    metric : {"euclidean", "haversine", "manhattan", "chebyshev"}

    Examples
    --------
    >>> next(Buffered([0.0, 0.5, 2.0, 3.0], radius=1).split())
    (array([2, 3]), array([0]))
    """

    __module__ = "leaveout"

    def __init__(self, coordinates: Any, radius: float, metric: str = "euclidean") -> None:
        self.coordinates, self.radius, self.metric = coordinates, radius, metric

    def _splits(self, n_rows: int | None) -> Splits:
        from scipy.spatial import KDTree

        points, reach = self._points()
        _check_length("coordinates", points, n_rows)
        tree, power, count = KDTree(points), _POWERS[self.metric], len(points)
        # Neighbours on a grid are within a radius of its spacing, whatever the rounding.
        reach += 8 * EPS * (reach + abs(points).max()) * bool(reach)
        sizes = tree.query_ball_point(points, reach, power, return_length=True)
        if sizes.max() == count:
            raise RowsError(
                f"A radius of {self.radius:g} leaves nothing to train on for ",
                np.flatnonzero(sizes == count),
                ". Pass a smaller radius.",
            )
        require_memory(5.0 * sizes.sum(), "Listing the buffers", "Pass a smaller radius.")
        near, every = tree.query_pairs(reach, power, output_type="ndarray"), np.arange(count)
        removed = RowSets.grouped(
            np.r_[every, near.ravel()], np.r_[every, near[:, ::-1].ravel()], count
        )
        return Splits(count, rows=every, removed=removed, places=points)

    def _points(self) -> tuple[Floats, float]:
        """Points, and the distance between them that the radius stands for."""
        if self.metric not in _POWERS:
            raise ValueError(f"metric={self.metric!r} is unknown. Choose from {list(_POWERS)}.")
        if not isinstance(self.radius, Real) or not 0 <= self.radius < np.inf:
            raise ValueError(f"radius must be a number of 0 or more; got {self.radius!r}.")
        points = _read_coordinates(self.coordinates)
        if self.metric != "haversine":
            return points, float(self.radius)
        if points.shape[1] != 2:
            raise ValueError('metric="haversine" takes two columns: latitude, then longitude.')
        if len(outside := np.flatnonzero((abs(points) > [90, 360]).any(axis=1))):
            advice = ". Give the latitude and then the longitude, in degrees."
            raise RowsError("The coordinates are not on the globe at ", outside, advice)
        north, east = np.radians(points.T)
        on_sphere = [np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
        angle = min(self.radius / _EARTH_KILOMETRES, np.pi)
        return np.column_stack(on_sphere), float(2 * np.sin(angle / 2))


def _length(X: Any) -> int | None:
    return None if X is None else X.shape[0] if hasattr(X, "shape") else len(X)


def _check_length(what: str, values: np.ndarray, n_rows: int | None) -> None:
    if n_rows is not None and len(values) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but {what} has {len(values)}.")


def _read_times(times: Any, what: str = "times") -> np.ndarray:
    """Whole numbers, floats, or dates to the microsecond, in UTC if they have a zone."""
    import pandas as pd

    values = np.asarray(times)
    if values.ndim != 1 and values.shape[1:] != (1,):
        raise ValueError(f"{what} must have one value a row; got shape {values.shape}.")
    series = pd.Series(values.ravel())
    missing = series.isna() | series.isin([np.inf, -np.inf] * (values.dtype.kind in "fO"))
    if missing.any():
        raise RowsError(f"Forward's {what} is missing at ", np.flatnonzero(missing), ".")
    series = series.infer_objects()
    if series.dtype.kind in "iuf":
        return series.to_numpy(float if series.dtype.kind == "f" else np.int64)
    if series.dtype.kind == "m":
        return (series / pd.Timedelta(days=1)).to_numpy()
    if isinstance(series.dtype, pd.PeriodDtype):
        series = series.dt.start_time
    dates = pd.to_datetime(series, errors="coerce", format="ISO8601", utc=True)
    if len(unread := np.flatnonzero(dates.isna())):
        advice = ". Give numbers, dates, or text such as 2024-01-31."
        raise RowsError(f"Forward's {what} has {series[unread[0]]!r} at ", unread[:1], advice)
    return dates.dt.tz_localize(None).to_numpy("M8[us]")


def _read_coordinates(coordinates: Any) -> Floats:
    import pandas as pd

    values = np.asarray(coordinates)
    if values.ndim not in (1, 2) or not values.size or values.dtype.kind in "Mm":
        raise ValueError("coordinates must be numbers, with one row for each row of X.")
    points = pd.to_numeric(values.ravel(), errors="coerce").astype(float).reshape(len(values), -1)
    if len(missing := np.flatnonzero(~np.isfinite(points).all(axis=1))):
        raise RowsError("A coordinate is missing, or is no number, at ", missing, ".")
    return points
