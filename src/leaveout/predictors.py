"""The fitted predictors that results and certificates hand out. All are stored formats."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import validate_data

from leaveout._data.arrays import as_float64, off_device, to_host
from leaveout._data.blocks import batch_size, slices
from leaveout._data.containers import as_table
from leaveout._data.dataset import Dataset
from leaveout._data.finite import reject_unusable
from leaveout._dispatch.pipeline import Encoding
from leaveout._dispatch.refitter import Fitted, in_this_process
from leaveout._dispatch.stages import Stage, through
from leaveout._inference.interval import Interval, tail_probability
from leaveout._inference.widths import interval_ends
from leaveout._losses import predicted
from leaveout._stored import Stored, Voting
from leaveout._types import Array, Floats

Range = tuple[float, float]


class _Final(Stored):
    """Already fitted, and final."""

    def fit(self, X: Any, y: Any = None) -> NoReturn:
        raise TypeError(
            "This predictor cannot be refitted, since what is known of its errors is about this "
            "very fit. Call leaveout again on the new data."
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


class _Classifier(ClassifierMixin, _Final):
    classes: np.ndarray
    predict_proba: Callable[[Any], Floats]

    @property
    def classes_(self) -> np.ndarray:
        return self.classes

    def predict(self, X: Any) -> np.ndarray:
        return self.classes[self.predict_proba(X).argmax(axis=1)]


@dataclass(eq=False, repr=False)
class _Wrapper(_Final):
    estimator: Any

    @property
    def n_features_in_(self) -> int:
        return self.estimator.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.estimator.feature_names_in_

    def predict(self, X: Any) -> np.ndarray:
        """The estimator's predictions for the rows of X."""
        return self._ask("predict", X)

    @in_this_process()
    def _ask(self, method: str, X: Any) -> np.ndarray:
        return np.asarray(getattr(self.estimator, method)(off_device(X)))


@dataclass(eq=False, repr=False)
class FittedRegressor(RegressorMixin, _Wrapper):
    """A regressor that was fitted on all rows, with intervals from its held-out errors.

    Attributes
    ----------
    estimator : scikit-learn estimator
    """

    widths: Sequence[dict[str, Floats]]  # one for each target

    def predict_interval(self, X: Any, confidence_level: float = 0.9) -> Interval:
        """The `low` and `high` ends for the target of each row of X, shaped like its predictions.

        They are wide where like predictions had large held-out errors, and lean the way those did.
        Their coverage is measured, not proved. At level 1 − a they are infinite with fewer than
        1/a − 1 held-out rows.
        """
        tail_probability(confidence_level)
        predictions = self.predict(X)
        columns = zip(self.widths, predictions.reshape(-1, len(self.widths)).T, strict=True)
        ends: Array = np.stack([interval_ends(*pair, confidence_level) for pair in columns], -1)
        return Interval(*ends.reshape(2, *predictions.shape))


@dataclass(eq=False, repr=False)
class FittedClassifier(ClassifierMixin, _Wrapper):
    """A classifier that was fitted on all rows.

    Attributes
    ----------
    estimator : scikit-learn estimator
    classes_ : array
    """

    @property
    def classes_(self) -> np.ndarray:
        return self.estimator.classes_

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any) -> Floats:
        """The (rows, classes) probabilities, if the estimator has any."""
        return self._ask("predict_proba", X)

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))
    def decision_function(self, X: Any) -> Floats:
        """The estimator's scores, if it has any."""
        return self._ask("decision_function", X)


@dataclass(eq=False, repr=False)
class LinearPredictor(RegressorMixin, _Final):
    """``features @ coef + intercept``, clipped to `y_range`.

    `stages` make the features from X, and `columns` names them. `fill` holds what stands in for a
    missing value in each, or NaN if nothing does.
    """

    stages: Sequence[Stage]
    columns: Sequence[str]
    coef: Floats
    intercept: float | Floats
    fill: Floats
    y_range: Range

    @classmethod
    def _of(
        cls, encoding: Encoding, coef: Floats, intercept: float | Floats, y_range: Range
    ) -> Self:
        design = encoding.design
        imputed = design.steps.where(lambda column: column.imputer is not None)
        fill = np.where(imputed, design.steps.full.fill, np.nan)
        names = [column.name for column in design.columns]
        return cls(encoding.stages, names, coef, intercept, fill, y_range)

    def predict(self, X: Any) -> Floats:
        features = through(self.stages, self._table(X))
        values = np.empty((features.shape[0], *self.coef.shape[1:]))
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
class _Mixture(_Final):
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
