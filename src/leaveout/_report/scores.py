"""What the answer shows beside the error: scores, their plain names, and further results."""

import math
from dataclasses import dataclass, field
from typing import Any, TypedDict

SCORE_NAMES = {
    "r2": "R²",
    "rmse": "root mean squared error",
    "mae": "mean absolute error",
    "mape": "mean absolute percentage error",
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "auc": "AUC",
    "average_precision": "average precision",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "f1": "F1 score",
    "mcc": "Matthews correlation",
    "log_loss": "log loss",
    "brier": "Brier score",
}
_SHARES = ("mape", "accuracy", "balanced_accuracy", "sensitivity", "specificity")


class ScoreRange(TypedDict):
    estimate: float
    low: float
    high: float


@dataclass(frozen=True)
class FollowUp:
    """One of the library's results, and the name of the model that it is about."""

    model: str
    result: Any


@dataclass(frozen=True)
class FollowUps:
    """`scores` are the best model's, for the `positive` class if there is one.

    `columns` and `curve` may be missing although they were `asked`, for lack of time. `chance` is
    about the best of `n_rivals` models.
    """

    scores: dict[str, ScoreRange] = field(default_factory=dict)
    positive: Any = None
    asked: bool = False
    columns: FollowUp | None = None
    curve: FollowUp | None = None
    chance: FollowUp | None = None
    n_rivals: int = 1

    @property
    def pvalue(self) -> float:
        """That of `chance`, allowing for the choice among the models."""
        return min(1.0, self.chance.result.pvalue * self.n_rivals) if self.chance else math.nan

    def score_text(self, name: str) -> tuple[str, str]:
        """Return a score, and its interval."""
        value, low, high = (score_figure(name, end) for end in self.scores[name].values())  # type: ignore[arg-type]
        return value, f"{low} to {high}"


def score_figure(score: str, value: float) -> str:
    if score in ("rmse", "mae") or not math.isfinite(value):
        return plain_number(value)
    return f"{value:.1%}" if score in _SHARES else f"{round(value, 3) + 0:,.3f}"


def plain_number(value: float, figures: int = 4) -> str:
    """Return a number to a few figures, without an exponent unless it is huge or tiny."""
    if not math.isfinite(value):
        return "unbounded"
    if value == 0 or not 1e-4 <= abs(value) < 1e12:
        return f"{value:.{figures}g}"
    return f"{value:,.{max(0, figures - 1 - math.floor(math.log10(abs(value))))}f}"
