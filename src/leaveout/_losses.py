"""Losses, as functions of the targets and an engine's outputs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import xlogy

from leaveout._data.arrays import beside, namespace, on_device, to_host
from leaveout._data.dataset import Labels
from leaveout._types import EPS, Array


@dataclass(frozen=True)
class Loss:
    """The loss of each row.

    Attributes
    ----------
    name : str
    n_classes : int or None
    lower, upper : float
        The range of its values.
    needs_probabilities : bool
    """

    name: str
    function: Callable[[Array, Array], Array]
    n_classes: int | None = None
    lower: float = 0.0
    upper: float = np.inf
    needs_probabilities: bool = False

    @property
    def binary(self) -> bool:
        return self.name == "zero_one"

    def __call__(self, y: Array, outputs: Array) -> Array:
        """(..., rows) losses from (..., rows, outputs), on their device; NaN where they are."""
        if self.name in ("squared", "absolute"):
            return self.function(y if on_device(outputs) else to_host(y), outputs)
        return beside(self.function(to_host(y), to_host(outputs)), outputs)

    def slack(self, y: Array, losses: Array, low: Array, high: Array) -> Array:
        """How far each of `losses` can move while the outputs stay between `low` and `high`."""
        xp = namespace(losses)
        if self.n_classes is not None:
            true = beside(to_host(y)[:, None] == np.arange(low.shape[-1]), low)
            low, high = xp.where(true, low, high), xp.where(true, high, low)
        return xp.maximum(xp.abs(self(y, low) - losses), xp.abs(self(y, high) - losses))


def resolve_loss(loss: str | Callable[..., Any] | None, labels: Labels) -> Loss:
    """The loss that a name or a function stands for; None gives the task's default."""
    n_classes = labels.n_classes
    if callable(loss):
        name = getattr(loss, "__name__", type(loss).__name__)
        custom = partial(_custom, loss, replace(labels, y=None, weight=None, index=None))
        return Loss(f"custom ({name})", custom, n_classes, lower=-np.inf)
    if n_classes is None:
        known = [Loss("squared", _squared), Loss("absolute", _absolute), Loss("poisson", _poisson)]
    else:
        most = 1.0 if n_classes == 2 else 2.0
        known = [
            Loss("zero_one", partial(_zero_one, n_classes), n_classes, upper=1.0),
            Loss("log", _log, n_classes, needs_probabilities=True),
            Loss("brier", partial(_brier, n_classes), n_classes, 0, most, needs_probabilities=True),
        ]
    for candidate in known:
        if loss is None or loss == candidate.name:
            return candidate
    task = "a regressor" if n_classes is None else "a classifier"
    names = ", ".join(repr(candidate.name) for candidate in known)
    raise ValueError(f"loss={loss!r} is not a loss for {task}. Choose from {names}, or a function.")


def predicted(outputs: Array, n_classes: int | None) -> Array:
    """The predictions that outputs stand for: values, or class codes."""
    if n_classes is None:
        return outputs
    if outputs.shape[-1] > n_classes:
        return np.nan_to_num(outputs[..., -1]).astype(np.intp)
    if n_classes == 2:
        return (outputs[..., 1] > outputs[..., 0]).astype(np.intp)
    return outputs.argmax(axis=-1)


def _over_targets(losses: Array) -> Array:
    return losses[..., 0] if losses.shape[-1] == 1 else namespace(losses).mean(losses, axis=-1)


def _squared(y: Array, outputs: Array) -> Array:
    errors = outputs - y
    errors *= errors
    return _over_targets(errors)


def _absolute(y: Array, outputs: Array) -> Array:
    return _over_targets(abs(outputs - y))


def _poisson(y: Array, outputs: Array) -> Array:
    if (y < 0).any():
        raise ValueError(f"The Poisson loss needs y >= 0, but y has the value {y.min():g}.")
    if (impossible := (outputs < 0) | ((outputs == 0) & (y > 0))).any():
        raise ValueError(
            "The Poisson loss needs predictions above 0, but the model predicts "
            f"{outputs[impossible].min():g}. Use PoissonRegressor, or another loss."
        )
    return _over_targets(2 * (xlogy(y, y) - xlogy(y, outputs) - y + outputs))


def _zero_one(n_classes: int, y: Array, outputs: Array) -> Array:
    return np.where(np.isnan(outputs[..., 0]), np.nan, predicted(outputs, n_classes) != y)


def _log(y: Array, outputs: Array) -> Array:
    # Clipped as in scikit-learn, so that one impossible row does not make the risk infinite.
    return -np.log(np.clip(outputs[..., np.arange(len(y)), y], EPS, 1))


def _brier(n_classes: int, y: Array, outputs: Array) -> Array:
    errors = outputs[..., :n_classes] - (y[:, None] == np.arange(n_classes))
    return np.einsum("...k,...k", errors, errors) / (2 if n_classes == 2 else 1)


def _custom(function: Callable[..., Any], labels: Labels, y: Array, outputs: Array) -> Array:
    known = ~np.isnan(outputs[..., 0])
    losses = np.full(known.shape, np.nan)
    if known.any():
        truth = np.broadcast_to(y, known.shape + y.shape[1:])[known]
        guess = predicted(outputs[known], labels.n_classes)
        try:
            values = np.asarray(function(labels.decoded(truth), labels.decoded(guess)), dtype=float)
        except TypeError as error:
            raise TypeError(
                f"A loss function takes (y_true, y_pred); it is no scorer: {error}"
            ) from error
        if values.shape[:1] != (len(truth),):
            raise ValueError(
                "A loss function takes (y_true, y_pred) and must return one value a row, but it "
                f"returned shape {values.shape} for {len(truth)} rows."
            )
        if not np.isfinite(values).all():
            raise ValueError("The loss function returned a NaN or infinite value.")
        losses[known] = values.reshape(len(truth), -1).mean(axis=1)
    return losses
