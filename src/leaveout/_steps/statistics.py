"""The kind of step that maps each column by a statistic of it: imputers and scalers.

Such a step says how its numbers follow from the `Remainder`, and every engine can then refit it.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from leaveout._steps.order import ColumnOrder
from leaveout._types import EPS, Floats, Ints


@dataclass(frozen=True, eq=False)
class Remainder:
    """What is left of some columns without each set of rows. Statistics are (sets, columns).

    A scaler's remainder counts each gap at its `fill`. An imputer's has the known values only.
    """

    n_rows: int
    mean: Floats
    variance: Floats
    columns: Ints
    removed: Floats
    order: ColumnOrder | None
    fill: Floats | None = None

    def quantile(self, fraction: float) -> Floats:
        """The quantile, interpolated as NumPy does by default."""
        assert self.order is not None
        return self.order.quantiles(self.removed, fraction, self.columns, self.fill)

    def extremes(self) -> Floats:
        """The least values, and the greatest."""
        assert self.order is not None
        return self.order.extremes(self.removed, self.columns)


@dataclass(frozen=True)
class Imputer:
    """Fills gaps with the mean or, given a `fraction`, with that quantile.

    A column with no values left is dropped if `drops_empty`, and otherwise filled with zeros.
    """

    fraction: float | None = None
    drops_empty: bool = True

    def without(self, rest: Remainder) -> Floats:
        return rest.mean if self.fraction is None else rest.quantile(self.fraction)


@dataclass(frozen=True)
class Scaler(ABC):
    """Maps x to (x - centre) / scale. Equal scalers are refitted together.

    Attributes
    ----------
    shifts, stretches : bool
        Whether the centre may differ from 0, and the scale from 1.
    ordered : bool
        Whether it may read quantiles or extremes, which need all rows in memory.
    jumps : bool
        Whether few rows move it, perhaps far. Otherwise most rows move it a little.
    """

    shifts: bool
    stretches: bool
    ordered: ClassVar[bool] = True
    jumps: ClassVar[bool] = False

    @abstractmethod
    def without(self, rest: Remainder) -> tuple[Floats | float, Floats | float]:
        """The centre and the scale."""


@dataclass(frozen=True)
class Standardizer(Scaler):
    """The one scaler that is not `ordered`, and so has closed forms in `Steps.changes`."""

    ordered = False

    def without(self, rest: Remainder) -> tuple[Floats | float, Floats | float]:
        # scikit-learn's rule for a constant column, which keeps scale 1.
        constant = rest.variance <= (rest.n_rows * EPS * rest.mean) ** 2
        scale = np.where(constant, 1.0, np.sqrt(rest.variance)) if self.stretches else 1.0
        return rest.mean if self.shifts else 0.0, scale


def usable_scale(width: Floats, eps: float) -> Floats:
    """scikit-learn takes a width for none if it is under ten times the `eps` of X's type."""
    return np.where(width < 10 * eps, 1.0, width)
