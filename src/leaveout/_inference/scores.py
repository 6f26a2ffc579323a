"""Scores of pooled held-out predictions."""

from collections.abc import Callable

from leaveout._types import Floats, Ints


def _metric(name: str, **options: object) -> Callable[..., float]:
    def score(y: Floats | Ints, predictions: Floats | Ints, weight: Floats | None) -> float:
        from sklearn import metrics

        return float(getattr(metrics, name)(y, predictions, sample_weight=weight, **options))

    return score


def _f1(y: Ints, predictions: Ints, weight: Floats | None) -> float:
    average = "binary" if y.max() == 1 else "macro"
    return _metric("f1_score", average=average, zero_division=0.0)(y, predictions, weight)


REGRESSION_SCORES: dict[str, Callable[..., float]] = {
    "rmse": _metric("root_mean_squared_error"),
    "mae": _metric("mean_absolute_error"),
    "r2": _metric("r2_score"),
}
CLASS_SCORES: dict[str, Callable[..., float]] = {
    "accuracy": _metric("accuracy_score"),
    "balanced_accuracy": _metric("balanced_accuracy_score"),
    "f1": _f1,
}
