"""Fitting the caller's own estimator on some rows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import joblib
import numpy as np
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.utils import get_tags

from leaveout._data.arrays import off_device, take_rows
from leaveout._data.dataset import Dataset, Labels
from leaveout._data.finite import reject_unusable
from leaveout._data.numeric import numeric_columns
from leaveout._data.row_sets import complement
from leaveout._dispatch.ensembles import booster_of, last_step, tame
from leaveout._dispatch.flow import unchanged
from leaveout._dispatch.pipeline import chained, unpack
from leaveout._dispatch.reader import Params
from leaveout._dispatch.weights import weight_keyword
from leaveout._types import Floats, Ints

_COPY_SETTINGS = ("copy", "copy_X", "copy_x", "copy_X_train")


def configured(model: Any, params: Params) -> Any:
    """An unfitted copy of `model` with `params` set, which never writes to its input."""
    model = clone(model).set_params(**clone(params, safe=False)) if params else clone(model)
    copies = [key for key in model.get_params() if key.rpartition("__")[2] in _COPY_SETTINGS]
    return model.set_params(**dict.fromkeys(copies, True)) if copies else model


def seeded(model: Any, seed: int) -> Any:
    """Unseeded parts share one seed, so that folds differ by their rows alone."""
    if isinstance(unpack(model)[1], DummyClassifier):
        return model  # It draws when it predicts: one seed would give all rows one class.
    settings = model.get_params()
    keys = [k for k, v in settings.items() if k.endswith("random_state") and v is None]
    # A booster has a fixed seed by default, or one under another name.
    keys = [k for k in keys if not booster_of(settings.get(k.rpartition("__")[0], model))]
    return model.set_params(**dict.fromkeys(keys, seed))


@contextmanager
def in_this_process() -> Iterator[None]:
    """Keep one fit's own joblib calls off a Dask cluster, which is there for whole refits.

    A ColumnTransformer would otherwise send each of its columns there, which can even hang.
    """
    on_cluster = hasattr(joblib.parallel.get_active_backend()[0], "client")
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


class _Recipe(NamedTuple):
    params: Params
    model: Any
    pairwise: bool
    weights_as: str | None


@dataclass(frozen=True, eq=False)
class Refitter:
    """A model with the rows to fit it on. It is sent whole to worker processes.

    `threads` limits each fit, where several run at once.
    """

    model: Any
    X: Any
    labels: Labels
    seed: int
    threads: int | None = None
    _recipes: dict[int, _Recipe] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, model: Any, data: Dataset) -> Self:
        return cls(model, off_device(data.native), data.labels, data.seed)

    @in_this_process()
    def fit(self, params: Params, removed: Ints) -> "Fitted":
        """The model with `params`, fitted without the rows `removed`."""
        kept = complement(removed, len(self.labels.y))
        try:
            return self._fit(params, kept)
        except ValueError as error:
            self._blame_values(params, kept, error)
            raise

    def groups(self, grid: Sequence[Params]) -> list[list[int]]:
        """The positions in `grid` of the candidates that share some of their fit."""
        return [[position] for position in range(len(grid))]

    def count(self, grid: Sequence[Params]) -> int:
        """How many fits `outputs` makes."""
        return len(grid)

    def outputs(
        self, grid: Sequence[Params], removed: Ints, X: Sequence[Any]
    ) -> list[list[Floats]]:
        """For each candidate, fitted without the rows `removed`: its outputs at each table of X."""
        fits = (self.fit(params, removed) for params in grid)
        return [[fitted.outputs(table) for table in X] for fitted in fits]

    def _fit(self, params: Params, kept: Ints) -> "Fitted":
        recipe, labels = self._recipe(params), self.labels
        fitted = Fitted(clone(recipe.model), labels.classes, kept if recipe.pairwise else None)
        options = {recipe.weights_as: labels.weights_at(kept)} if recipe.weights_as else {}
        X = self.rows(kept) if len(kept) < len(labels.y) else self.X
        fitted.model.fit(fitted.columns_of(X), labels.decoded(labels.y[kept]), **options)
        return fitted

    def _recipe(self, params: Params) -> _Recipe:
        """Reading a model's settings takes half as long as a small fit, so it is done once."""
        recipe = self._recipes.get(id(params))
        if recipe is None or recipe.params is not params:
            model = seeded(configured(self.model, params), self.seed)
            tame(model, self.threads)
            keyword = None if self.labels.weight is None else weight_keyword(model)
            recipe = self._recipes[id(params)] = _Recipe(params, model, is_pairwise(model), keyword)
        return recipe

    def _blame_values(self, params: Params, kept: Ints, error: ValueError) -> None:
        """Name a missing or infinite value, if the fit that failed works without such rows."""
        numbers, names = numeric_columns(self.X)
        bad = ~np.isfinite(numbers)
        if not bad.any():
            return
        try:
            self._fit(params, kept[~bad[kept].any(axis=1)])
        except ValueError:
            return
        suspects = np.array(names)[bad.any(axis=0)]
        if len(suspects) > 1 and unpack(self.model)[0]:
            raise ValueError(f"{error} Look in columns {', '.join(suspects)}.") from None
        passes = np.full(len(names), np.isinf(numbers).any())
        reject_unusable("X", numbers, range(len(numbers)), names, passes)

    def rows(self, rows: Ints) -> Any:
        return take_rows(self.X, rows)


@dataclass(frozen=True, eq=False)
class Fitted:
    """A fitted estimator that answers in the engines' form.

    `kept` is set for a given kernel, and `options` are those of `predict` and its kin.
    """

    model: Any
    classes: np.ndarray | None
    kept: Ints | None
    options: Params = field(default_factory=dict)

    def columns_of(self, X: Any) -> Any:
        if self.kept is None:
            return X
        return X.iloc[:, self.kept] if hasattr(X, "iloc") else X[:, self.kept]

    @in_this_process()
    def outputs(self, X: Any) -> Floats:
        X = self.columns_of(off_device(X))
        predictions = np.asarray(self.model.predict(X, **self.options))
        if self.classes is None:
            outputs = predictions.astype(float).reshape(len(predictions), -1)
        else:
            codes = np.searchsorted(self.classes, predictions.ravel())
            outputs = np.column_stack([self._scores(X, codes, self.classes), codes])
        return finite_outputs(outputs)

    @property
    def _scores_pairs(self) -> bool:
        """Whether there is a score for each pair of classes. Three classes make as many pairs."""
        final = last_step(self.model)[0]
        return getattr(final, "decision_function_shape", None) == "ovo" and len(final.classes_) > 2

    def _scores(self, X: Any, codes: Ints, classes: np.ndarray) -> Floats:
        if has_probabilities(self.model):
            scores, absent = self.model.predict_proba(X, **self.options), 0.0
        elif hasattr(self.model, "decision_function") and not self._scores_pairs:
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


def finite_outputs(outputs: Floats) -> Floats:
    if not np.isfinite(outputs).all():
        raise ValueError("the model predicts NaN or infinite values")
    return outputs


@in_this_process()
def fitted_steps(model: Any, X: Any, y: Any, seed: int) -> tuple[Any, Callable[[Any], Any]]:
    """The rows that the final model trains on, and a function that encodes other rows.

    The first are not what that function makes of X: a `TargetEncoder` cross-fits them.
    """
    steps = unpack(seeded(configured(model, {}), seed))[0]
    if not steps:
        return X, unchanged
    ahead = chained(steps)
    return ahead.fit_transform(X, y), in_this_process()(ahead.transform)


def is_pairwise(model: Any) -> bool:
    return hasattr(model, "__sklearn_tags__") and get_tags(model).input_tags.pairwise
