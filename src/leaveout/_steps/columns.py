"""Imputers and scalers, refitted without any set of rows from column statistics alone."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np

from leaveout._data.arrays import as_float64, beside, namespace, positions_by, take_rows, to_host
from leaveout._steps.moments import ColumnMoments
from leaveout._steps.order import ColumnOrder
from leaveout._steps.statistics import Imputer, Remainder, Scaler
from leaveout._types import Array, Floats, Ints, Mask

Step = TypeVar("Step", Imputer, Scaler)


@dataclass(frozen=True)
class Column:
    """What each fold learns anew about one column of the design.

    Attributes
    ----------
    name : str
        For error messages.
    imputer : Imputer or None
    scaler : Scaler or None
    level : bool
        Whether this is an indicator that a fold drops when all its ones are left out.
    new_gaps : bool
        Whether rows to be predicted have gaps here, so that each fold's fill is needed.
    """

    name: str
    imputer: Imputer | None = None
    scaler: Scaler | None = None
    level: bool = False
    new_gaps: bool = False

    @property
    def shifted(self) -> bool:
        return self.scaler is not None and self.scaler.shifts

    @property
    def stretched(self) -> bool:
        return self.scaler is not None and self.scaler.stretches

    @property
    def jumps(self) -> bool:
        return self.scaler is not None and self.scaler.jumps

    @property
    def learns(self) -> bool:
        return self.scaler is not None or self.imputer is not None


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

    def __getitem__(self, sets: int | slice | Ints | tuple[slice, None]) -> "Affine":
        return self._each(lambda part: part[sets])

    def only(self, columns: Ints) -> "Affine":
        return self._each(lambda part: part[..., columns])

    def repeated(self, count: int) -> "Affine":
        """A single fit, as that of `count` sets."""
        return self._each(lambda part: np.broadcast_to(part, (count, len(part))))

    def _each(self, change: Callable[[Array], Array]) -> "Affine":
        return Affine(change(self.fill), change(self.center), change(self.scale), change(self.lost))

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
        features = xp.where(xp.isnan(X), fill, X)
        features -= center
        features /= scale
        return features


@dataclass(frozen=True, eq=False)
class Steps:
    """The steps ahead of a model, with the statistics of all rows. Small enough to ship to workers.

    `moments` is None when no column learns anything and none is a level.
    """

    columns: tuple[Column, ...]
    moments: ColumnMoments | None
    order: ColumnOrder | None

    def where(self, test: Callable[[Column], bool]) -> Mask:
        """Which columns pass a `test` of anything but the name."""
        examples, kinds = self._kinds
        return np.array([test(column) for column in examples], dtype=bool)[kinds]

    @cached_property
    def _kinds(self) -> tuple[list[Column], Ints]:
        """One column of each kind, and each column's kind. A wide table has few kinds."""
        keys = ((id(c.imputer), id(c.scaler), c.level, c.new_gaps) for c in self.columns)
        members, kinds = positions_by(keys).values(), np.empty(len(self.columns), np.intp)
        for kind, positions in enumerate(members):
            kinds[positions] = kind
        return [self.columns[positions[0]] for positions in members], kinds

    def _columns_of(self, step_of: Callable[[Column], Step | None]) -> dict[Step, Ints]:
        examples, kinds = self._kinds
        found = positions_by(map(step_of, examples)).items()
        return {
            step: np.flatnonzero(np.equal.outer(own, kinds).any(axis=0))
            for step, own in found
            if step
        }

    @cached_property
    def gaps(self) -> Ints:
        """The columns that have missing values, here or in new rows."""
        if self.moments is None:
            return np.empty(0, np.intp)
        awaited = self.where(lambda column: column.new_gaps and column.imputer is not None)
        return np.flatnonzero((self.moments.count < self.moments.n_rows) | awaited)

    @cached_property
    def refitted(self) -> bool:
        """Whether folds differ in fill, centre or scale. Lost levels do not count."""
        return len(self.active) > 0

    @cached_property
    def active(self) -> Ints:
        """The columns whose fill, centre or scale differs by fold."""
        if self.moments is None:
            return np.empty(0, np.intp)
        return np.union1d(self.gaps, np.flatnonzero(self.where(lambda c: c.scaler is not None)))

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
        if self.moments is None:
            return self.full.repeated(len(removed))
        rest = self.moments.minus(removed) if moments is None else moments
        shape, n = (len(removed), len(self.columns)), rest.n_rows
        # An imputer drops a column that has no values, and one of zeros has no effect either.
        mean = np.where(rest.count > 0, rest.mean, 0.0) if len(self.gaps) else rest.mean
        fill = mean = np.broadcast_to(mean, shape)
        variance = np.broadcast_to(rest.squares / n, shape)
        if self._imputers:
            fill = mean.copy()
            for imputer, at in self._imputers.items():
                known = Remainder(n, mean[:, at], variance[:, at], at, removed, self.order)
                fill[:, at] = imputer.without(known)
            filled = 1 - rest.count / n
            variance = variance + filled * (1 - filled) * (fill - mean) ** 2
            mean = mean + filled * (fill - mean)
        center, scale = np.zeros(shape), np.ones(shape)
        for scaler, columns in self._scalers.items():
            part = slice(None) if len(columns) == shape[1] else columns
            left = Remainder(
                n, mean[:, part], variance[:, part], columns, removed, self.order, fill
            )
            center[:, part], scale[:, part] = scaler.without(left)
        if (unsure := np.isnan(variance)).any():
            # A mean loses its digits together with the sum of squares.
            scale[unsure & self.reads_moments] = np.nan
        lost = np.broadcast_to(False, shape)
        if self._levels.any() and np.all(n < self.moments.n_rows):
            lost = self._levels & (mean * n < 0.5)
            # The scale of a lost column is idle, so it may as well stay that of all rows.
            scale = np.where(lost, self.full.scale, scale)
        if len(self.gaps) and (emptied := rest.count == 0).any():
            lost = lost | emptied & self.where(lambda c: bool(c.imputer and c.imputer.drops_empty))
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
        varies = self._stretched & (abs(moments.squares / full.scale**2 / n - 1) < 1e-9)
        changes = as_float64(X).T - beside(moments.mean[:, None], X)
        if len(gaps):
            xp = namespace(changes)
            changes = xp.where(xp.isnan(changes), 0.0, changes)
        fills = take_rows(changes, gaps) / beside(-others[gaps], X)
        units = (varies / full.scale)[:, None] * np.sqrt((others + 1) / others / (n - 1))
        changes *= beside(units, X)
        changes *= changes
        return beside(varies[:, None] / (n - 1), X) - changes, fills

    @cached_property
    def ordered(self) -> Ints:
        """The columns whose steps read quantiles or extremes."""
        scaled = [at for scaler, at in self._scalers.items() if scaler.ordered]
        return np.unique(np.concatenate([self.gaps[:0], *scaled, *self._imputers.values()]))

    @cached_property
    def _imputers(self) -> dict[Imputer, Ints]:
        """The imputers that have gaps to fill, and not with the mean."""
        found = self._columns_of(lambda column: column.imputer).items()
        gappy = (
            (one, np.intersect1d(at, self.gaps)) for one, at in found if one.fraction is not None
        )
        return {one: at for one, at in gappy if len(at)}

    @cached_property
    def _scalers(self) -> dict[Scaler, Ints]:
        return self._columns_of(lambda column: column.scaler)

    @cached_property
    def reads_moments(self) -> Mask:
        """The columns whose steps read the mean or the variance."""
        reads = self.where(lambda column: column.scaler is not None and not column.scaler.ordered)
        by_mean = self.where(lambda c: bool(c.imputer and c.imputer.fraction is None))
        reads[self.gaps] |= by_mean[self.gaps]
        return reads

    @cached_property
    def _stretched(self) -> Mask:
        return self.where(lambda column: column.stretched)

    @cached_property
    def _levels(self) -> Mask:
        return self.where(lambda column: column.level)
