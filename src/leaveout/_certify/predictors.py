"""The fitted predictors that guarantees are about."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import add
from typing import Any, NoReturn

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.validation import validate_data

from leaveout._data.arrays import as_float64, to_host
from leaveout._data.blocks import batch_size, slices
from leaveout._data.containers import as_table
from leaveout._data.dataset import Dataset
from leaveout._data.finite import reject_unusable
from leaveout._losses import predicted
from leaveout._types import Array, Floats

Range = tuple[float, float]


class _Certified(BaseEstimator):
    """Already fitted, and final."""

    def fit(self, X: Any, y: Any = None) -> NoReturn:
        raise TypeError(
            "A certified predictor cannot be refitted, since the guarantee is about this very fit. "
            "Call leaveout.certify on the new data."
        )

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> "_Certified":
        return self

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return f"<fitted {type(self).__name__}>"

    def _expecting(self, data: Dataset) -> Any:
        """Remember the columns of X, which some predictors read by position."""
        sample = data.X if data.blocks.resident else data.head.X
        validate_data(self, sample, skip_check_array=True)
        return self

    def _table(self, X: Any) -> Any:
        return validate_data(self, as_table(X), skip_check_array=True, reset=False)


class LinearPredictor(RegressorMixin, _Certified):
    """``encode(X) @ coef + intercept``, clipped to `y_range`.

    `columns` names the encoded columns. `fill` holds what stands in for a missing value in each,
    or NaN if nothing does.
    """

    def __init__(
        self,
        encode: Callable[[Any], Array],
        columns: Sequence[str],
        coef: Floats,
        intercept: float,
        fill: Floats,
        y_range: Range,
    ) -> None:
        self.encode = encode
        self.columns = columns
        self.coef = coef
        self.intercept = intercept
        self.fill = fill
        self.y_range = y_range

    def predict(self, X: Any) -> Floats:
        features = self.encode(self._table(X))
        values = np.empty(features.shape[0])
        for rows in slices(len(values), batch_size(len(self.coef))):
            block = to_host(as_float64(features[rows, :]))
            block = np.where(np.isnan(block), self.fill, block)
            reject_unusable("X", block, range(rows.start, rows.stop), self.columns)
            values[rows] = block @ self.coef
        return np.clip(values + self.intercept, *self.y_range)


class NeighborsPredictor(ClassifierMixin, _Certified):
    """The nearest-neighbour vote, with the tie rule that its leave-one-out risk was found with."""

    def __init__(self, encode: Callable[[Any], Array], models: Any, classes: np.ndarray) -> None:
        self.encode = encode
        self.models = models
        self.classes = classes

    @property
    def classes_(self) -> np.ndarray:
        return self.classes

    def predict_proba(self, X: Any) -> Floats:
        features = self.encode(self._table(X))
        for rows in slices(features.shape[0], batch_size(features.shape[1])):
            reject_unusable("X", to_host(features[rows, :]), range(rows.start, rows.stop))
        return self.models.predict(features)[0]

    def predict(self, X: Any) -> np.ndarray:
        return self.classes[predicted(self.predict_proba(X), len(self.classes))]


class _Mixture(_Certified):
    """Each of `members` has the fitted estimator as `model`, unless it is a constant."""

    members: Sequence[Any]
    weights: Floats

    def _mean(self, X: Any, read: Callable[[Floats], Floats]) -> Floats:
        self._table(X)
        pairs = zip(self.members, self.weights, strict=True)
        return reduce(add, (weight * read(member.outputs(X)) for member, weight in pairs))


class AveragedRegressor(RegressorMixin, _Mixture):
    """The weighted mean of the members' predictions, each clipped to `y_range`."""

    def __init__(self, members: Sequence[Any], weights: Floats, y_range: Range, flat: bool) -> None:
        self.members = members
        self.weights = weights
        self.y_range = y_range
        self.flat = flat

    def predict(self, X: Any) -> Floats:
        mean = self._mean(X, lambda outputs: np.clip(outputs, *self.y_range))
        return np.clip(mean[:, 0] if self.flat else mean, *self.y_range)


class AveragedClassifier(ClassifierMixin, _Mixture):
    """The weighted mean of the members' probabilities. The guarantee is about `predict_proba`."""

    def __init__(self, members: Sequence[Any], weights: Floats, classes: np.ndarray) -> None:
        self.members = members
        self.weights = weights
        self.classes = classes

    @property
    def classes_(self) -> np.ndarray:
        return self.classes

    def predict_proba(self, X: Any) -> Floats:
        return self._mean(X, lambda outputs: outputs[:, : len(self.classes)])

    def predict(self, X: Any) -> np.ndarray:
        return self.classes[self.predict_proba(X).argmax(axis=1)]


class RandomizedClassifier(ClassifierMixin, _Mixture):
    """For each prediction, the answer of one member, drawn afresh with probability `weights`.

    Each call advances `rng`, so two calls can differ. A copy that is unpickled again for every
    call would repeat its draws: give it a new `rng`.
    """

    def __init__(
        self, members: Sequence[Any], weights: Floats, classes: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.members = members
        self.weights = weights
        self.classes = classes
        self.rng = rng

    @property
    def classes_(self) -> np.ndarray:
        return self.classes

    def predict_proba(self, X: Any) -> Floats:
        """The probability with which `predict` gives each class."""
        votes = np.eye(len(self.classes))
        return self._mean(X, lambda outputs: votes[predicted(outputs, len(votes))])

    def predict(self, X: Any) -> np.ndarray:
        ends = self.predict_proba(X).cumsum(axis=1)
        draws = self.rng.random((len(ends), 1)) * ends[:, -1:]
        return self.classes[(ends[:, :-1] <= draws).sum(axis=1)]
