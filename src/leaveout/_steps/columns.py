"""Imputers and scalers, refitted without any set of rows from column statistics alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np

from leaveout._data.arrays import as_float64, beside, namespace, take_rows, to_host
from leaveout._steps.moments import ColumnMoments
from leaveout._steps.order import ColumnOrder
from leaveout._types import EPS, Array, Floats, Ints, Mask


@dataclass(frozen=True)
class Column:
    """What each fold learns anew about one column of the design.

    Attributes
    ----------
    name : str
        For error messages.
    impute : {None, "mean", "median"}
    scale : {None, "standard", "range", "max_abs"}
    center : bool
        Whether the mean is subtracted.
    span : (low, high)
        What "range" maps the column to.
    level : bool
        Whether this is an indicator that a fold drops when all its ones are left out.
    """

    name: str
    impute: Literal["mean", "median"] | None = None
    scale: Literal["standard", "range", "max_abs"] | None = None
    center: bool = False
    span: tuple[float, float] = (0.0, 1.0)
    level: bool = False

    @property
    def rescaled(self) -> bool:
        return self.scale is not None or self.center

    @property
    def learns(self) -> bool:
        return self.rescaled or self.impute is not None


@lru_cache(maxsize=4)
def numbered_columns(width: int) -> tuple[Column, ...]:
    """Columns that are named by position, and learn nothing."""
    return tuple(Column(str(j)) for j in range(width))


@dataclass(frozen=True, eq=False)
class Affine:
    """Fitted steps: a feature is (x, or `fill` where x is NaN, minus `center`) over `scale`.

    Each array is (sets, columns), or (columns,) for a single fit. A `lost` column is one that the
    fold's encoder does not produce: it is zero for the held-out rows too.
    """

    fill: Floats
    center: Floats
    scale: Floats
    lost: Mask

    def __getitem__(self, sets: int | slice | Ints) -> "Affine":
        return Affine(self.fill[sets], self.center[sets], self.scale[sets], self.lost[sets])

    def only(self, columns: Ints) -> "Affine":
        return Affine(*(part[..., columns] for part in vars(self).values()))

    def repeated(self, count: int) -> "Affine":
        """A single fit, as that of `count` sets."""
        return Affine(*(np.broadcast_to(part, (count, len(part))) for part in vars(self).values()))

    def apply(self, X: Array) -> Array:
        """Dense float64 features.

        A single fit maps (rows, columns) to the same shape. Several fits map (rows, columns) or
        (sets, rows, columns) to (sets, rows, columns).
        """
        X = as_float64(X)
        fill, center, scale = (
            beside(part[..., None, :], X)
            for part in (self.fill, self.center, np.where(self.lost, np.inf, self.scale))
        )
        xp = namespace(X)
        return (xp.where(xp.isnan(X), fill, X) - center) / scale


@dataclass(frozen=True, eq=False)
class Steps:
    """The steps ahead of a model, with the statistics of all rows. Small enough to ship to workers.

    `moments` is None when no column learns anything and none is a level.
    """

    columns: tuple[Column, ...]
    moments: ColumnMoments | None
    order: ColumnOrder | None

    def where(self, test: Callable[[Column], bool]) -> Mask:
        return np.array([test(column) for column in self.columns], dtype=bool)

    @cached_property
    def gaps(self) -> Ints:
        """The columns that have missing values."""
        if self.moments is None:
            return np.empty(0, np.intp)
        return np.flatnonzero(self.moments.count < self.moments.n_rows)

    @cached_property
    def refitted(self) -> bool:
        """Whether folds differ in fill, centre or scale. Lost levels do not count."""
        return len(self.active) > 0

    @cached_property
    def active(self) -> Ints:
        """The columns whose fill, centre or scale differs by fold."""
        if self.moments is None:
            return np.empty(0, np.intp)
        return np.union1d(self.gaps, np.flatnonzero(self.where(lambda column: column.rescaled)))

    def only(self, columns: Ints) -> "Steps":
        """The steps of some columns."""
        moments = None if self.moments is None else self.moments.only(columns)
        order = None if self.order is None else self.order.only(columns)
        return Steps(tuple(self.columns[j] for j in columns), moments, order)

    @cached_property
    def full(self) -> Affine:
        """The steps fitted on all rows, as a single fit."""
        if self.moments is None:
            zeros = np.zeros(len(self.columns))
            return Affine(zeros, zeros, zeros + 1, zeros > 0)
        return self.without(np.empty((1, 0, len(self.columns))))[0]

    def without(self, removed: Floats, moments: ColumnMoments | None = None) -> Affine:
        """The steps fitted without each set of rows, given as dense (sets, size, columns) values.

        `scale` is NaN where subtracting the rows' share would leave too few digits; passing the
        `moments` of the remaining rows avoids that. `Design.affine` does so by itself.
        """
        shape = (len(removed), len(self.columns))
        if self.moments is None:
            return self.full.repeated(len(removed))
        rest = self.moments.minus(removed) if moments is None else moments
        kinds = self._kinds
        # An imputer drops a column that has no values, and one of zeros has no effect either.
        mean = np.where(rest.count > 0, rest.mean, 0.0) if len(self.gaps) else rest.mean
        fill = mean = np.broadcast_to(mean, shape)
        squares = rest.squares
        if kinds["median"].any() and self.order is not None:
            medians = self.order.quantiles(removed, 0.5, kinds["median"])
            fill = np.where(kinds["median"], medians, mean)
            filled = np.where(kinds["median"], 1 - rest.count / rest.n_rows, 0.0)
            squares = squares + rest.count * filled * (fill - mean) ** 2
            mean = mean + filled * (fill - mean)
        lost = np.broadcast_to(False, shape)
        if kinds["level"].any():
            lost = kinds["level"] & (mean * rest.n_rows < 0.5)
        center = mean if kinds["center"].all() else mean * kinds["center"]
        variance = squares / rest.n_rows
        # scikit-learn's rule for a constant column, which keeps scale 1.
        constant = variance <= (rest.n_rows * EPS * mean) ** 2
        scale = np.where(constant | lost | ~kinds["standard"], 1.0, np.sqrt(variance))
        if kinds["level"].any():
            # The scale of a lost column is idle, so it may as well stay near that of all rows.
            kept = np.sqrt(self.moments.squares / self.moments.n_rows)
            scale = np.where(lost & kinds["standard"], kept, scale)
        if kinds["unscaled"].any():
            # A mean loses its digits together with the sum of squares.
            scale[np.isnan(squares) & kinds["unscaled"] & ~lost] = np.nan
        if self.order is not None:
            center, scale = self._by_extremes(self.order, removed, center, scale)
        return Affine(fill, center, scale, lost)

    def changes(self, X: Array) -> tuple[Array, Array]:
        """Without each row of X: the relative change of each squared scale, and that of each fill.

        They are (columns, rows) and (gaps, rows), on the device of X. The first is reliable only
        while it is well above -1.
        """
        moments, full, gaps = self.moments, self.full, self.gaps
        assert moments is not None
        if self.order is not None:
            fits = self.without(to_host(X)[:, None])
            scales, fills = (fits.scale / full.scale) ** 2 - 1, (fits.fill - full.fill)[:, gaps]
            return beside(scales.T, X), beside(fills.T, X)
        n, others = moments.n_rows, (moments.count - 1)[:, None]
        varies = self._kinds["standard"] & (abs(moments.squares / full.scale**2 / n - 1) < 1e-9)
        changes = as_float64(X).T - beside(moments.mean[:, None], X)
        if len(gaps):
            xp = namespace(changes)
            changes = xp.where(xp.isnan(changes), 0.0, changes)
        fills = take_rows(changes, gaps) / beside(-others[gaps], X)
        units = (varies / full.scale)[:, None] * np.sqrt((others + 1) / others / (n - 1))
        changes *= beside(units, X)
        changes *= changes
        return beside(varies[:, None] / (n - 1), X) - changes, fills

    def _by_extremes(
        self, order: ColumnOrder, removed: Floats, center: Floats, scale: Floats
    ) -> tuple[Floats, Floats]:
        ranged = self._kinds["range"]
        columns = np.flatnonzero(ranged | self._kinds["max_abs"])
        low, high = order.extremes(removed, columns)
        spans = np.array([self.columns[j].span for j in columns]).reshape(-1, 2)
        widths = np.where(ranged[columns], high - low, np.maximum(-low, high))
        widths = np.where(widths < 10 * EPS, 1.0, widths) / (spans[:, 1] - spans[:, 0])
        center = center.copy()
        center[:, columns] = (low - spans[:, 0] * widths) * ranged[columns]
        scale[:, columns] *= widths
        return center, scale

    @cached_property
    def _kinds(self) -> dict[str, Mask]:
        scales = np.array([column.scale or "" for column in self.columns])
        median = self.where(lambda column: column.impute == "median")
        center = self.where(lambda column: column.center)
        has_gaps = np.isin(np.arange(len(self.columns)), self.gaps)
        return {
            "median": median & has_gaps,
            "unscaled": (scales != "standard") & (center | (has_gaps & ~median)),
            "level": self.where(lambda column: column.level),
            "center": center,
            **{kind: scales == kind for kind in ("standard", "range", "max_abs")},
        }
