"""The scores that the command knows, and how figures are written. `--help` reads this file."""

import math
from dataclasses import dataclass

SCORES = {
    "regression": {
        "r2": "R²",
        "rmse": "root mean squared error",
        "mae": "mean absolute error",
        "mape": "mean absolute percentage error",
    },
    "classification": {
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
    },
}
SCORE_NAMES = SCORES["regression"] | SCORES["classification"]
_SHARES = ("mape", "accuracy", "balanced_accuracy", "sensitivity", "specificity")


@dataclass(frozen=True)
class ScoreRange:
    estimate: float
    low: float
    high: float

    def text(self, score: str) -> tuple[str, str]:
        """Return the value, and its interval."""
        value, low, high = (_figure(score, end) for end in (self.estimate, self.low, self.high))
        return value, f"{low} to {high}"


def _figure(score: str, value: float) -> str:
    if score in ("rmse", "mae") or not abs(value) < 10:
        return plain_number(value)
    return f"{value:.1%}" if score in _SHARES else f"{round(value, 3) + 0:,.3f}"


def plain_number(value: float, figures: int = 4) -> str:
    """Return a number to a few figures, without an exponent unless it is huge or tiny."""
    if not math.isfinite(value):
        return "unbounded"
    if value == 0 or not 1e-4 <= abs(value) < 1e12:
        return f"{value:.{figures}g}"
    return f"{value:,.{max(0, figures - 1 - math.floor(math.log10(abs(value))))}f}"
