"""The fitted predictors that guarantees are about. Only `certify` makes them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.validation import validate_data

from leaveout._data.arrays import as_float64, to_host
from leaveout._data.blocks import batch_size, slices
from leaveout._data.containers import as_table
from leaveout._data.dataset import Dataset
from leaveout._data.finite import reject_unusable
from leaveout._dispatch.refitter import Fitted
from leaveout._dispatch.stages import Stage, through
from leaveout._losses import predicted
from leaveout._stored import Stored, Voting
from leaveout._types import Floats

Range = tuple[float, float]


class _Certified(Stored):
    """Already fitted, and final."""

    def fit(self, X: Any, y: Any = None) -> NoReturn:
        raise TypeError(
            "A certified predictor cannot be refitted, since the guarantee is about this very fit. "
            "Call leaveout.certify on the new data."
        )

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"<fitted {type(self).__name__}>"

    def _expecting(self, data: Dataset) -> Self:
        """Remember the columns of X, which some predictors read by position."""
        validate_data(self, data.at_hand.X, skip_check_array=True)
        return self

    def _table(self, X: Any) -> Any:
        return validate_data(self, as_table(X), skip_check_array=True, reset=False)


class _Classifier(ClassifierMixin, _Certified):
    classes: np.ndarray
    predict_proba: Callable[[Any], Floats]

    @property
    def classes_(self) -> np.ndarray:
        return self.classes

    def predict(self, X: Any) -> np.ndarray:
        return self.classes[self.predict_proba(X).argmax(axis=1)]


@dataclass(eq=False, repr=False)
class LinearPredictor(RegressorMixin, _Certified):
    """``features @ coef + intercept``, clipped to `y_range`.

    `stages` make the features from X, and `columns` names them. `fill` holds what stands in for a
    missing value in each, or NaN if nothing does.
    """

    stages: Sequence[Stage]
    columns: Sequence[str]
    coef: Floats
    intercept: float
    fill: Floats
    y_range: Range

    def predict(self, X: Any) -> Floats:
        features = through(self.stages, self._table(X))
        values = np.empty(features.shape[0])
        for rows in slices(len(values), batch_size(len(self.coef))):
            block = to_host(as_float64(features[rows, :]))
            block = np.where(np.isnan(block), self.fill, block)
            reject_unusable("X", block, range(rows.start, rows.stop), self.columns)
            values[rows] = block @ self.coef
        return np.clip(values + self.intercept, *self.y_range)


@dataclass(eq=False, repr=False)
class NeighborsPredictor(_Classifier, Voting):
    """The nearest-neighbour vote, with the tie rule that its leave-one-out risk was found with."""

    stages: Sequence[Stage]
    classes: np.ndarray

    def predict_proba(self, X: Any) -> Floats:
        features = through(self.stages, self._table(X))
        for rows in slices(features.shape[0], batch_size(features.shape[1])):
            reject_unusable("X", to_host(features[rows, :]), range(rows.start, rows.stop))
        return self._votes(features)


@dataclass(eq=False, repr=False)
class _Mixture(_Certified):
    """`models` are fitted estimators, and `weights` add up to 1."""

    models: Sequence[Any]
    weights: Floats

    @property
    def members(self) -> list[Fitted]:
        return [Fitted(model, getattr(self, "classes", None), None) for model in self.models]

    def _mean(self, X: Any, read: Callable[[Floats], Floats]) -> Floats:
        self._table(X)
        pairs = zip(self.members, self.weights, strict=True)
        return np.asarray(sum(weight * read(member.outputs(X)) for member, weight in pairs))


@dataclass(eq=False, repr=False)
class AveragedRegressor(RegressorMixin, _Mixture):
    """The weighted mean of the models' predictions, each clipped to `y_range`."""

    y_range: Range
    flat: bool

    def predict(self, X: Any) -> Floats:
        mean = self._mean(X, lambda outputs: np.clip(outputs, *self.y_range))
        return np.clip(mean[:, 0] if self.flat else mean, *self.y_range)


@dataclass(eq=False, repr=False)
class AveragedClassifier(_Classifier, _Mixture):
    """The weighted mean of the models' probabilities. The guarantee is about `predict_proba`."""

    classes: np.ndarray

    def predict_proba(self, X: Any) -> Floats:
        return self._mean(X, lambda outputs: outputs[:, : len(self.classes)])


@dataclass(eq=False, repr=False)
class RandomizedClassifier(_Classifier, _Mixture):
    """For each prediction, the answer of one model, drawn afresh with probability `weights`.

    Each call advances `rng`, so two calls can differ. A copy that is unpickled again for every
    call would repeat its draws: give it a new `rng`.
    """

    classes: np.ndarray
    rng: np.random.Generator

    def predict_proba(self, X: Any) -> Floats:
        """The probability with which `predict` gives each class."""
        votes = np.eye(len(self.classes))
        return self._mean(X, lambda outputs: votes[predicted(outputs, len(votes))])

    def predict(self, X: Any) -> np.ndarray:
        ends = self.predict_proba(X).cumsum(axis=1)
        draws = self.rng.random((len(ends), 1)) * ends[:, -1:]
        return self.classes[(ends[:, :-1] <= draws).sum(axis=1)]
