"""A model as it would be written for a table that lacks some columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from leaveout._data.arrays import take_columns, to_host
from leaveout._dispatch.pipeline import column_positions
from leaveout._types import Ints

# Settings that cannot exceed the number of columns, and those with one entry for each column.
_COUNTS = ("n_components", "k", "max_features", "n_features_to_select")
_LISTS = ("categories", "drop", "n_bins", "monotonic_cst", "min_categories")
_PICKS = "categorical_features"
# Settings that hold models which get the same table: one, or a list of (name, model).
_INNER, _NAMED = ("estimator", "regressor"), ("estimators", "transformer_list")


class NoColumnsLeft(Exception):
    """Nothing reaches the final model."""


@dataclass(frozen=True)
class NamedTable:
    """A step's input, with names that follow the columns from step to step."""

    values: Any
    names: np.ndarray

    @classmethod
    def of(cls, X: Any) -> "NamedTable":
        names = list(getattr(X, "columns", [None]))
        if not all(isinstance(name, str) for name in names):
            names = [f"x{position}" for position in range(X.shape[1])]
        return cls(X, np.array(names, object))

    def only(self, positions: Ints) -> "NamedTable":
        return NamedTable(take_columns(self.values, positions), self.names[positions])

    def find(self, names: np.ndarray) -> Ints:
        """The positions of those of `names` that are here."""
        known = {name: position for position, name in enumerate(self.names)}
        return np.array([known[name] for name in names if name in known], np.intp)

    def through(self, step: Any, y: Any) -> "NamedTable":
        if _is_idle(step):
            return self
        values = (fitted := clone(step)).fit_transform(self.values, y)
        try:
            return NamedTable(values, fitted.get_feature_names_out(self.names))
        except AttributeError:
            same = not hasattr(values, "columns") and values.shape[1] == len(self.names)
            return NamedTable(values, self.names) if same else NamedTable.of(values)


def narrowed(model: Any, full: NamedTable, less: NamedTable, y: Any) -> Any:
    """A copy of `model`, which takes `full`, that does the same with the columns of `less`."""
    if not len(less.names):
        raise NoColumnsLeft
    if np.array_equal(full.names, less.names) or not counts_on_columns(model):
        return model
    if isinstance(model, Pipeline):
        return _pipeline(model, full, less, y)
    if isinstance(model, ColumnTransformer):
        return _column_transformer(model, full, less, y)
    if isinstance(model, FunctionTransformer):
        _check_function(model, full, less)
    changes, kept = dict[str, Any](), np.isin(full.names, less.names)
    for key, value in (settings := model.get_params(deep=False)).items():
        # A kernel has as many components as rows.
        if key in _COUNTS and isinstance(value, int | np.integer) and "gamma" not in settings:
            changes[key] = len(less.names) if len(less.names) < value <= len(kept) else value
        elif key in _LISTS and _is_list(value) and len(value) == len(kept):
            changes[key] = [entry for entry, keep in zip(value, kept, strict=True) if keep]
        elif key == _PICKS and _is_list(value):
            changes[key] = _repicked(value, full, less)[2] or None
        elif key in _INNER:
            changes[key] = narrowed(value, full, less, y)
        elif key in _NAMED:
            changes[key] = _members(value, full, less, y)
    return clone(model).set_params(**changes)


def counts_on_columns(model: Any) -> bool:
    """Whether any part of `model` may name, number or count the columns that it gets."""
    settings = {"": model} | ({} if _is_idle(model) else model.get_params())
    return any(
        isinstance(value, ColumnTransformer | FunctionTransformer)
        or (key.endswith(_COUNTS) and isinstance(value, int | np.integer))
        or (key.endswith((*_LISTS, _PICKS)) and _is_list(value))
        for key, value in settings.items()
    )


def _pipeline(model: Any, full: NamedTable, less: NamedTable, y: Any) -> Any:
    steps = list(model.steps)
    for position, (name, step) in enumerate(model.steps):
        steps[position] = name, narrowed(step, full, less, y)
        if not any(counts_on_columns(later) for _, later in steps[position + 1 :]):
            break
        full, less = full.through(step, y), less.through(steps[position][1], y)
    return clone(model).set_params(steps=steps)


def _column_transformer(model: Any, full: NamedTable, less: NamedTable, y: Any) -> Any:
    branches, unused = [], set(range(len(less.names)))
    for name, inner, picks in model.transformers:
        before, after, repicks = _repicked(picks, full, less)
        unused -= set(after)
        try:
            branches.append(
                (name, narrowed(inner, full.only(before), less.only(after), y), repicks)
            )
        except NoColumnsLeft:
            branches.append((name, "drop", after.tolist()))
    rest = model.remainder if unused else "drop"
    if all(inner == "drop" for inner in [rest, *(inner for _, inner, _ in branches)]):
        raise NoColumnsLeft
    return clone(model).set_params(transformers=branches)


def _members(members: Any, full: NamedTable, less: NamedTable, y: Any) -> list[Any]:
    found = []
    for name, member in members:
        try:
            found.append((name, narrowed(member, full, less, y)))
        except NoColumnsLeft:
            found.append((name, "drop"))
    if all(member == "drop" for _, member in found):
        raise NoColumnsLeft
    return found


def _repicked(picks: Any, full: NamedTable, less: NamedTable) -> tuple[Ints, Ints, Any]:
    """The positions that `picks` stands for in each table, and how to pick them from `less`."""
    picks = picks(full.values) if callable(picks) else picks
    single = np.isscalar(picks)
    keys = [picks] if single else picks
    before = column_positions(keys, full.values)
    after = less.find(full.names[before])
    by_name = not isinstance(keys, slice) and any(isinstance(key, str) for key in keys)
    repicks = (less.names[after] if by_name else after).tolist()
    return before, after, repicks[0] if single and repicks else repicks


def _check_function(model: Any, full: NamedTable, less: NamedTable) -> None:
    """A function that picks by position would silently read the wrong columns."""
    before, after = (
        [
            str(column.tolist())
            for column in to_host(clone(model).fit_transform(table.values))[:50].T
        ]
        for table in (full, less)
    )
    in_place = (len(before), len(after)) == (len(full.names), len(less.names))
    if not in_place and not set(after) <= set(before):
        raise ValueError("a FunctionTransformer then makes columns that it did not make before")


def _is_idle(step: Any) -> bool:
    return step is None or isinstance(step, str)


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple | np.ndarray)
