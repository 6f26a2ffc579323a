"""What `certify` is asked, once checked, and what each method answers."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from leaveout._certify.choices import columns_cost
from leaveout._data.dataset import Dataset, Labels
from leaveout._data.per_row import rows_where
from leaveout._dispatch.reader import Unsupported
from leaveout._losses import Loss
from leaveout._notes import Note

LEAST_UNITS = 20
MEASURES = {
    "squared": "mean squared error",
    "absolute": "mean absolute error",
    "zero_one": "error rate",
    "brier": "Brier score",
}


@dataclass(frozen=True)
class Question:
    """`y_range` is None for a classifier. The bound may fail with probability e^−budget."""

    model: Any
    data: Dataset
    loss: Loss
    y_range: tuple[float, float] | None
    budget: float
    unit: str  # "group" if groups were given, even if each is one row; otherwise "row"
    alternative: str | None = None

    def paying_for_columns(self, is_plain: Callable[[Any], bool]) -> "Question":
        return replace(self, budget=self.budget + columns_cost(self.model, self.data, is_plain))

    @property
    def two_sided(self) -> bool:
        return self.alternative == "two-sided"

    @property
    def side_budget(self) -> float:
        """The budget of each side, for a method that bets on them apart."""
        return self.budget + math.log(2) * self.two_sided

    @property
    def delta(self) -> float:
        if self.budget > -math.log(1e-300):
            raise ValueError('Too many choices of columns for this bound. Use method="averaged".')
        return math.exp(-self.budget)

    @property
    def n_units(self) -> int:
        groups = self.data.splits.groups
        return self.data.n_rows if groups is None else int(groups.max()) + 1

    @property
    def largest_loss(self) -> float:
        """The most that a prediction within the range can lose."""
        if self.y_range is None:
            return self.loss.upper
        width = self.y_range[1] - self.y_range[0]
        return width * width if self.loss.name == "squared" else width

    def require(self, loss: str) -> None:
        """Raise unless this is what a bound on one fit is proved for."""
        if self.loss.name != loss:
            task = "regression under " * (loss == "squared")
            raise Unsupported(f'for this model it is proved only for {task}loss="{loss}"')
        if self.unit == "group":
            raise Unsupported("it is not proved for groups")
        if self.data.labels.y.shape[1:] > (1,):
            raise Unsupported("it is proved only for a single target")

    def require_enough(self) -> None:
        if self.n_units < LEAST_UNITS:
            raise ValueError(
                f"This guarantee needs at least {LEAST_UNITS} {self.unit}s, but there are "
                f"{self.n_units}."
            )


@dataclass(frozen=True)
class Answer:
    """`subject` describes the predictor, and `assumptions` are those particular to the method."""

    method: str
    low: float
    high: float
    predictor: Any
    subject: str
    assumptions: tuple[str, ...]
    notes: tuple[Note, ...] = ()


def checked_range(y_range: Any, labels: Labels) -> tuple[float, float]:
    """The range as two floats, once every target is known to lie in it."""
    if y_range is None:
        raise ValueError(
            "A guarantee for a regressor needs y_range=(low, high): limits that the target cannot "
            "leave. Take them from what it measures; the sample's own extremes do not qualify."
        )
    ends = list(y_range) if np.iterable(y_range) else []
    if len(ends) != 2 or not all(isinstance(end, Real) for end in ends):
        raise TypeError(f"y_range must be two numbers, (low, high), not {y_range!r}.")
    low, high = map(float, ends)
    if not 1e-150 < high - low < 1e150:
        raise ValueError(
            f"y_range must be finite, with low below high by 1e-150 to 1e150; got ({low}, {high})."
        )
    if len(rows := rows_where(lambda y: ((y < low) | (y > high)).any(axis=1), labels.y)):
        values = np.asarray(labels.y[rows[0]])
        value = values[(values < low) | (values > high)][0]
        others = f", as are {len(rows) - 1:,} more rows" if len(rows) > 1 else ""
        raise ValueError(
            f"y is {value} at {row_name(rows[0], labels)}, outside y_range ({low}, {high})"
            f"{others}. Correct the data, or give a range that the target cannot leave."
        )
    return low, high


def check_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number from {least}, not {value!r}.")


def check_class_count(n_classes: Any, labels: Labels) -> None:
    """Raise if the sample has more classes than were declared for the population."""
    check_count("n_classes", n_classes, 2)
    if labels.classes is not None and len(labels.classes) > n_classes:
        codes = np.asarray(labels.y)
        row = np.sort(np.unique(codes, return_index=True)[1])[n_classes]
        raise ValueError(
            f"n_classes={n_classes}, but y has {len(labels.classes)} classes: "
            f"{labels.classes.tolist()[codes[row]]!r} at {row_name(row, labels)} is one too many."
        )


def row_name(row: int, labels: Labels) -> str:
    """The row's position, and its index label if that differs."""
    label = row if labels.index is None else labels.index[row : row + 1].tolist()[0]
    return f"row {row}" if str(label) == str(row) else f"row {row} (index {label!r})"
