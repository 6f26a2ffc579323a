"""Fitting the caller's own estimator on some rows."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from inspect import signature
from typing import Any

import joblib
import numpy as np
from sklearn import get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from leaveout._data.arrays import off_device, take_rows
from leaveout._data.dataset import Dataset, Labels
from leaveout._data.finite import reject_unusable
from leaveout._data.numeric import numeric_columns
from leaveout._data.row_sets import complement
from leaveout._dispatch.flow import unchanged
from leaveout._dispatch.pipeline import unpack
from leaveout._dispatch.reader import Params
from leaveout._types import Floats, Ints

_COPY_SETTINGS = ("copy", "copy_X", "copy_x", "copy_X_train")


def configured(model: Any, params: Params) -> Any:
    """An unfitted copy of `model` with `params` set, which never writes to its input."""
    model = clone(model).set_params(**clone(params, safe=False)) if params else clone(model)
    copies = [key for key in model.get_params() if key.rpartition("__")[2] in _COPY_SETTINGS]
    return model.set_params(**dict.fromkeys(copies, True)) if copies else model


@contextmanager
def in_this_process() -> Iterator[None]:
    """Keep one fit's own joblib calls off a Dask cluster, which is there for whole refits.

    A ColumnTransformer would otherwise send each of its columns there, which can even hang.
    """
    on_cluster = "Dask" in type(joblib.parallel.get_active_backend()[0]).__name__
    with joblib.parallel_config(backend="sequential") if on_cluster else nullcontext():
        yield


def check_estimator(model: Any) -> None:
    if isinstance(model, type) or not all(hasattr(model, name) for name in ("fit", "get_params")):
        raise TypeError(f"model must be a scikit-learn estimator such as Ridge(), not {model!r}.")


def check_refittable(model: Any) -> None:
    """Raise for a model whose refits would not forget a row."""
    from sklearn.frozen import FrozenEstimator

    parts = [model, *model.get_params().values()]
    if any(isinstance(part, FrozenEstimator) for part in parts):
        raise ValueError(
            "The model holds a FrozenEstimator, which is never refitted, so rows that it has seen "
            "cannot be left out. Pass the estimator itself, or transform X with it beforehand."
        )


def has_probabilities(model: Any) -> bool:
    return hasattr(model, "predict_proba")


@dataclass(frozen=True, eq=False)
class Refitter:
    """A model with the rows to fit it on. It is sent whole to worker processes."""

    model: Any
    X: Any
    labels: Labels
    seed: int

    @classmethod
    def of(cls, model: Any, data: Dataset) -> "Refitter":
        return cls(model, off_device(data.native), data.labels, data.seed)

    @in_this_process()
    def fit(self, params: Params, removed: Ints) -> "Fitted":
        """The model with `params`, fitted without the rows `removed`."""
        model = self._seeded(configured(self.model, params))
        kept = complement(removed, len(self.labels.y))
        fitted = Fitted(model, self.labels.classes, kept if is_pairwise(model) else None)
        options = {}
        if self.labels.weight is not None:
            options = _weight_option(model, self.labels.weight[kept])
        X = take_rows(self.X, kept) if len(removed) else self.X
        try:
            model.fit(fitted.columns_of(X), self.labels.decoded(self.labels.y[kept]), **options)
        except ValueError as error:
            # Only now is it known that this model does not take such values.
            if "contains NaN" in str(error) or "contains infinity" in str(error):
                numbers, names = numeric_columns(self.X)
                passes = np.full(len(names), "NaN" not in str(error))
                suspects = np.array(names)[~np.isfinite(numbers).all(axis=0)]
                if len(suspects) > 1 and unpack(model)[0]:
                    raise ValueError(f"{error} Look in columns {', '.join(suspects)}.") from None
                reject_unusable("X", numbers, range(len(numbers)), names, passes)
            raise
        return fitted

    def rows(self, rows: Ints) -> Any:
        return take_rows(self.X, rows)

    def _seeded(self, model: Any) -> Any:
        """Unseeded models share one seed, so that folds differ by their rows alone."""
        if type(unpack(model)[1]).__name__ == "DummyClassifier":
            return model  # It draws when it predicts: one seed would give all rows one class.
        keys = [
            k for k, v in model.get_params().items() if k.endswith("random_state") and v is None
        ]
        return model.set_params(**dict.fromkeys(keys, self.seed))


@dataclass(frozen=True, eq=False)
class Fitted:
    """A fitted estimator that answers in the engines' form. `kept` is set for a given kernel."""

    model: Any
    classes: np.ndarray | None
    kept: Ints | None

    def columns_of(self, X: Any) -> Any:
        if self.kept is None:
            return X
        return X.iloc[:, self.kept] if hasattr(X, "iloc") else X[:, self.kept]

    @in_this_process()
    def outputs(self, X: Any) -> Floats:
        X = self.columns_of(off_device(X))
        predictions = np.asarray(self.model.predict(X))
        if self.classes is None:
            outputs = predictions.astype(float).reshape(len(predictions), -1)
        else:
            codes = np.searchsorted(self.classes, predictions.ravel())
            outputs = np.column_stack([self._scores(X, codes, self.classes), codes])
        if not np.isfinite(outputs).all():
            raise ValueError("the model predicts NaN or infinite values")
        return outputs

    def _scores(self, X: Any, codes: Ints, classes: np.ndarray) -> Floats:
        if has_probabilities(self.model):
            scores, absent = self.model.predict_proba(X), 0.0
        elif hasattr(self.model, "decision_function"):
            scores, absent = self.model.decision_function(X), np.finfo(float).min
            scores = np.column_stack([-scores, scores]) if scores.ndim == 1 else scores
        else:
            scores = None
        seen = np.searchsorted(classes, getattr(self.model, "classes_", classes))
        if scores is None or scores.shape[1] != len(seen):
            return np.eye(len(classes))[codes]
        every = np.full((len(codes), len(classes)), absent)
        every[:, seen] = scores
        return every


@in_this_process()
def fitted_steps(model: Any, X: Any, y: Any) -> Any:
    """A function that encodes rows by the steps ahead of the model, fitted on X and y."""
    steps = unpack(configured(model, {}))[0]
    if not steps:
        return unchanged
    ahead = Pipeline([(str(i), step) for i, step in enumerate(steps)])
    return in_this_process()(ahead.fit(X, y).transform)


def is_pairwise(model: Any) -> bool:
    return hasattr(model, "__sklearn_tags__") and get_tags(model).input_tags.pairwise


def _weight_option(model: Any, weight: Floats) -> dict[str, Floats]:
    """`sample_weight` for the final step. Neighbours take none: there it weights only the risk."""
    _, final, prefix = unpack(model)
    takes_any = any(p.kind is p.VAR_KEYWORD for p in signature(final.fit).parameters.values())
    if not has_fit_parameter(final, "sample_weight"):
        if "Neighbors" in type(final).__name__:
            return {}
        if not takes_any:
            raise ValueError(f"{type(final).__name__} takes no sample_weight.")
    if get_config()["enable_metadata_routing"]:
        return {"sample_weight": weight}
    # A search or a target transformer hands its options on to the model inside.
    inner = getattr(final, "regressor", getattr(final, "estimator", None))
    if takes_any and type(inner) is Pipeline:
        return {prefix + key: value for key, value in _weight_option(inner, weight).items()}
    return {f"{prefix}sample_weight": weight}
