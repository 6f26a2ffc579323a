"""The two scores that a result prints, beside those of a model that ignores X."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor

from leaveout._api.risk import HeldOutRisk
from leaveout._api.scoring import Scorer, target_sums
from leaveout._data.arrays import sums_by
from leaveout._data.dataset import Dataset
from leaveout._data.per_row import by_chunk, rowwise, weighted_mean
from leaveout._driver.evaluation import Evaluation, evaluate
from leaveout._driver.study import Study
from leaveout._inference.scores import UndefinedScoreError
from leaveout._losses import resolve_loss
from leaveout._text import figure
from leaveout._types import Array, Floats

_NUMBERS = {"rmse": "RMSE", "r2": "R²"}
_CLASSES = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy"}


def headline(result: HeldOutRisk, scorer: Scorer) -> list[tuple[str, str]]:
    names = _NUMBERS if result._labels.classes is None else _CLASSES
    own, baseline = _values(scorer, names), _baseline(result)
    how = "predicting the " + ("mean" if names is _NUMBERS else "commonest class")

    def listed(values: dict[str, float]) -> str:
        texts = {name: f"{round(value, 3) + 0:,.3f}" for name, value in values.items()}
        texts |= {"rmse": figure(values["rmse"])} if "rmse" in values else {}
        return ", ".join(f"{names[name]} {texts[name]}" for name in own if name in texts)

    return [("scores", listed(own)), *[("baseline", f"{listed(baseline)}, {how}")] * bool(baseline)]


def _values(scorer: Scorer, names: dict[str, str]) -> dict[str, float]:
    values = {}
    for name in names:
        with suppress(UndefinedScoreError):
            values[name] = scorer.estimate(name).value
    return values


def _baseline(result: HeldOutRisk) -> dict[str, float]:
    """The baseline's held-out scores under the same splits, with no look at X."""
    labels, splits, outputs = result._labels, result._splits, result._run.outputs
    if labels.n_classes is not None and not splits.is_forward:
        parts = by_chunk(partial(sums_by, count=labels.n_classes), labels.y, labels.weight)
        sizes = np.sum(parts, axis=0)
        return {"accuracy": sizes.max() / sizes.sum(), "balanced_accuracy": 1 / sum(sizes > 0)}
    loss = resolve_loss(None, labels)
    if splits.by_row:
        mass, centres = target_sums(labels.y, outputs, labels.weight)[:2]

        def means(_: Array, y: Floats, weight: Any) -> Floats:
            own = 1.0 if weight is None else weight[:, None]
            return centres - (y - centres) * (own / np.maximum(mass - own, 1e-16 * mass))

        outputs = rowwise(means, outputs, labels.y, labels.weight)
    else:
        rows = labels if splits.is_partition else result._data_study().data.labels
        rows, classes = rows.take(np.arange(splits.n_rows)), labels.classes is not None
        X = np.zeros((splits.n_rows, 1))
        data = Dataset.of(X, rows.y, classifier=classes, sample_weight=rows.weight, n_jobs=1)
        model = DummyClassifier() if classes else DummyRegressor()
        try:
            outputs = evaluate(Study(model, [{}], replace(data, splits=splits), loss), 0).outputs
        except ValueError:
            return {}  # A split trains on rows of no weight, which a model may ignore.
    losses = loss.of_rows(labels.y, outputs)
    run = Evaluation(0, outputs, losses, weighted_mean(losses, labels.weight))
    held_out = HeldOutRisk(run.risk, run, labels, splits, loss, None)
    return _values(Scorer(held_out), _NUMBERS if labels.classes is None else _CLASSES)
