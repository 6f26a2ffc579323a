"""Losses, as functions of the targets and an engine's outputs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from inspect import signature
from numbers import Real
from typing import Any

import numpy as np
from scipy.special import xlogy

from leaveout._data.arrays import beside, is_lazy, namespace, on_device, sums_by, to_host
from leaveout._data.blocks import slices
from leaveout._data.dataset import Labels
from leaveout._data.per_row import frozen, rowwise
from leaveout._threads import spread
from leaveout._types import EPS, Array, Floats, Ints

# A function of the user's own gets probabilities if its second parameter has one of these names.
_PROBABILITY_NAMES = ("y_proba", "y_prob", "proba", "probabilities")
_OUTPUTS_AT_ONCE = 2**18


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
    view : callable
        For the 0-1 loss, the map from outputs to scores whose largest makes the call.
    """

    name: str
    function: Callable[[Array, Array], Array]
    n_classes: int | None = None
    lower: float = 0.0
    upper: float = np.inf
    needs_probabilities: bool = False
    view: Callable[[Array], Array] = np.asarray

    @property
    def binary(self) -> bool:
        return self.name == "zero_one"

    def __call__(self, y: Array, outputs: Array) -> Array:
        """(..., rows) losses from (..., rows, outputs), on their device; NaN where they are."""
        if self.name in ("squared", "absolute"):
            return self.function(y if on_device(outputs) else to_host(y), outputs)
        return beside(self.function(to_host(y), to_host(outputs)), outputs)

    def of_rows(self, y: Array, outputs: Array, threads: int = 1) -> Array:
        """The read-only loss of each row, which stays on its worker if the outputs do."""
        if is_lazy(outputs) or outputs.size <= _OUTPUTS_AT_ONCE:
            return frozen(rowwise(lambda part, truth: self(truth, part), outputs, y))
        runs = slices(len(outputs), _OUTPUTS_AT_ONCE // outputs.shape[1] + 1)
        parts = spread(lambda run: self(y[run], outputs[run]), runs, threads)
        return frozen(np.concatenate(list(parts)))

    def slack(self, y: Array, losses: Array, low: Array, high: Array) -> Array:
        """How far each of `losses` can move while the outputs stay between `low` and `high`."""
        xp = namespace(losses)
        if self.n_classes is not None:
            true = beside(to_host(y)[:, None] == np.arange(low.shape[-1]), low)
            low, high = xp.where(true, low, high), xp.where(true, high, low)
        return xp.maximum(xp.abs(self(y, low) - losses), xp.abs(self(y, high) - losses))


def resolve_loss(
    loss: str | Callable[..., Any] | None, labels: Labels, target: int | None = None
) -> Loss:
    """The loss that a name or a function stands for, perhaps at one `target` of several.

    None gives the task's default.
    """
    n_classes, known = labels.n_classes, _known_losses(labels.n_classes)
    if target is not None:
        whole = resolve_loss(loss, replace(labels, flat=True))
        return replace(whole, function=lambda y, p: whole(y[:, [target]], p[..., [target]]))
    if callable(loss):
        name, chances = getattr(loss, "__name__", type(loss).__name__), False
        with suppress(ValueError, IndexError):
            chances = list(signature(loss).parameters)[1] in _PROBABILITY_NAMES
        chances &= n_classes is not None
        custom = partial(_custom, loss, replace(labels, y=None, weight=None, index=None), chances)
        return Loss(f"custom ({name})", custom, n_classes, -np.inf, needs_probabilities=chances)
    for candidate in known:
        if loss is None or loss == candidate.name:
            return candidate
    task = "a regressor" if n_classes is None else "a classifier"
    names = ", ".join(map(repr, loss_names(labels)))
    raise ValueError(f"loss={loss!r} is not a loss for {task}. Choose from {names}, or a function.")


def loss_names(labels: Labels) -> list[str]:
    return [loss.name for loss in _known_losses(labels.n_classes)]


def _known_losses(n_classes: int | None) -> list[Loss]:
    if n_classes is None:
        plain = {"squared": _squared, "absolute": _absolute, "poisson": _poisson, "mape": _relative}
        return [Loss(name, function) for name, function in plain.items()]
    most = 1.0 if n_classes == 2 else 2.0
    return [
        Caller(n_classes).loss,
        Loss("log", _log, n_classes, needs_probabilities=True),
        Loss("brier", partial(_brier, n_classes), n_classes, 0, most, needs_probabilities=True),
    ]


def weighted_errors(shares: Floats, base: float) -> Loss:
    """`base`, plus each target's squared error times its share."""
    return Loss("weighted squares", lambda y, p: base + (p - y) ** 2 @ shares, lower=base)


@dataclass(frozen=True)
class Caller:
    """How outputs become predicted classes. Given a `positive` class, all others count as one."""

    n_classes: int
    positive: int | None = None
    threshold: float | None = None

    @classmethod
    def of(cls, n_classes: int, positive: int | None, threshold: float | None) -> "Caller":
        if threshold is None:
            return cls(n_classes, None if (n_classes, positive) == (2, 1) else positive)
        if not isinstance(threshold, Real) or not 0 <= float(threshold) <= 1:
            raise ValueError(f"threshold must be a probability from 0 to 1, got {threshold!r}.")
        if positive is None and n_classes > 2:
            raise ValueError(f"With {n_classes} classes, positive= must say whose threshold it is.")
        return cls(n_classes, 1 if positive is None else positive, threshold)

    @property
    def loss(self) -> Loss:
        return Loss("zero_one", self._misses, self.n_classes, upper=1.0, view=self._scores)

    def truth(self, y: Ints) -> Ints:
        return y if self.positive is None else (y == self.positive).astype(np.intp)

    def calls(self, outputs: Array) -> Ints:
        if self.threshold is None:
            return self.truth(predicted(outputs, self.n_classes))
        return (outputs[..., self.positive] >= self.threshold).astype(np.intp)

    def wrong(self, y: Ints, outputs: Floats) -> Ints:
        """The call at each row if it is wrong, and otherwise the runner-up."""
        if self.positive is not None:
            return 1 - self.truth(y)
        others = np.where(y[:, None] == np.arange(self.n_classes), -np.inf, self._scores(outputs))
        return np.where((calls := self.calls(outputs)) == y, others.argmax(axis=1), calls)

    def margins(
        self, outputs: Floats, y: Ints, weight: Floats | None, changes: Floats | None
    ) -> Floats:
        """The (3, classes) weights of each class's right calls, of its rows, and of its calls.

        `changes` of the 0-1 loss move weight from a row's right call to its `wrong` one.
        """
        truth, calls = self.truth(y), self.calls(outputs)
        weight = np.ones(len(y)) if weight is None else weight
        misses = weight * ((truth != calls) + (0 if changes is None else changes))
        calls = calls if changes is None else self.wrong(y, outputs)
        size = self.n_classes if self.positive is None else 2
        hits = sums_by(truth, weight - misses, size)
        return np.array([hits, sums_by(truth, weight, size), hits + sums_by(calls, misses, size)])

    def _scores(self, outputs: Floats) -> Floats:
        if self.threshold is None:
            return outputs[..., : self.n_classes]
        return np.stack(np.broadcast_arrays(self.threshold, outputs[..., self.positive]), axis=-1)

    def _misses(self, y: Array, outputs: Array) -> Array:
        return np.where(np.isnan(outputs[..., 0]), np.nan, self.calls(outputs) != self.truth(y))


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
    if errors.shape[-1] > 1 and not on_device(errors):
        return np.einsum("...t,...t", errors, errors) / errors.shape[-1]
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


def _relative(y: Array, outputs: Array) -> Array:
    # Floored as in scikit-learn, so that a row of no weight may have y = 0.
    return _over_targets(abs(outputs - y) / np.maximum(abs(y), EPS))


def _log(y: Array, outputs: Array) -> Array:
    # Clipped as in scikit-learn, so that one impossible row does not make the risk infinite.
    return -np.log(np.clip(outputs[..., np.arange(len(y)), y], EPS, 1))


def _brier(n_classes: int, y: Array, outputs: Array) -> Array:
    errors = outputs[..., :n_classes] - (y[:, None] == np.arange(n_classes))
    return np.einsum("...k,...k", errors, errors) / (2 if n_classes == 2 else 1)


def _custom(
    function: Callable[..., Any], labels: Labels, chances: bool, y: Array, outputs: Array
) -> Array:
    known = ~np.isnan(outputs[..., 0])
    losses = np.full(known.shape, np.nan)
    if known.any():
        truth = np.broadcast_to(y, known.shape + y.shape[1:])[known]
        guess = outputs[known][:, : labels.n_classes]
        guess = guess if chances else labels.decoded(predicted(outputs[known], labels.n_classes))
        try:
            values = np.asarray(function(labels.decoded(truth), guess), dtype=float)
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
