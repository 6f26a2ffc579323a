"""What a model may carry in from the same rows: a fit is refused, and a choice is paid for.

A cost is −ln of the share of delta that the choice gets. The shares of all possible choices add up
to 1 at most. The argument is under "Chosen columns" in docs/theory.md.
"""

import gc
import inspect
import math
from collections import Counter
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder
from sklearn.utils import _safe_indexing

from leaveout._data.arrays import off_device
from leaveout._data.dataset import Dataset, as_table

_SHARE_OF_ALL_COLUMNS = 0.9


def refuse_fitted_parts(model: Any) -> None:
    """Raise if a fit survives in the cloned `model`: frozen, say, or inside a function."""
    for part in _reachable(model, {}):
        names = getattr(part, "__dict__", ()) if hasattr(part, "fit") else ()
        if isinstance(part, FrozenEstimator) or any(n[-1] == "_" != n[0] for n in names):
            raise ValueError(
                f"The model holds a fitted {type(part).__name__}, which is never refitted and may "
                "have seen these rows. Pass the estimator itself, unfitted. If it was fitted on "
                "other rows, transform X with it beforehand."
            )


def _reachable(value: Any, seen: dict[int, Any]) -> Iterator[Any]:
    """The value, and what it holds through estimators, containers and callables."""
    if id(value) in seen or isinstance(value, type | ModuleType):
        return
    seen[id(value)] = value
    yield value
    held: list[Any] = []
    if isinstance(value, FunctionType):
        names = inspect.getclosurevars(value)
        held = [value.__defaults__, value.__kwdefaults__, names.nonlocals, names.globals]
    elif callable(value) or hasattr(value, "fit") or isinstance(value, list | tuple | dict):
        held = gc.get_referents(value)
    for each in held:
        yield from _reachable(each, seen)


def subset_cost(kept: int, total: int) -> float:
    """The cost of keeping `kept` of `total` columns: ln C(total, kept) and a little."""
    if kept == total:
        return -math.log(_SHARE_OF_ALL_COLUMNS)
    fewer = max(min(kept, total - kept), 1)
    size_share = (1 - _SHARE_OF_ALL_COLUMNS) / (2 * fewer * (fewer + 1))
    return _log_ways(kept, total - kept) - math.log(size_share)


def _log_ways(*sizes: int) -> float:
    """ln of the number of ways to deal things into piles of these sizes."""
    return math.lgamma(sum(sizes) + 1) - sum(math.lgamma(size + 1) for size in sizes)


def columns_cost(model: Any, data: Dataset, is_plain: Callable[[Any], bool]) -> float:
    """The cost of the columns that the model's ColumnTransformers name.

    To the method, a branch that `is_plain` is as good as passing its columns on.
    """

    def cost(part: Any, X: Any, ahead: list[Any], learnt: bool) -> float:
        """`ahead` are the parts that made X, and `learnt` says if they changed its width."""
        if not _chooses(part):
            return 0.0
        total = 0.0
        if isinstance(part, Pipeline):
            steps = [step for _, step in part.steps if hasattr(step, "fit")]
            for at, step in enumerate(steps, 1):
                total += cost(step, X, ahead, learnt)
                if any(map(_chooses, steps[at:])):
                    made = as_table(clone(step).fit_transform(off_device(X), y))
                    learnt |= made.shape[1:] != X.shape[1:]
                    X, ahead = made, ahead + parts_of(step)
            return total
        if not isinstance(part, ColumnTransformer):
            return sum(cost(child, X, ahead, learnt) for child in _children(part))
        if any(isinstance(step, OneHotEncoder) for step in ahead):
            _refuse_positions(part)
        branches = _branches(part, X)
        for step, columns in branches:
            if _chooses(step):
                total += cost(step, _safe_indexing(off_device(X), columns, axis=1), ahead, learnt)
        selectors = [columns for _, _, columns in part.transformers]
        if all(type(each) is make_column_selector and each.pattern is None for each in selectors):
            return total
        own = _assignment_cost(branches, X, is_plain)
        chose = own > subset_cost(1, 1)
        return total + own + math.log(X.shape[1] * (X.shape[1] + 1)) * (learnt and chose)

    rows, y = data.at_hand.X, data.labels.decoded(data.at_hand.y)
    return cost(model, rows, [], False)


def _branches(step: ColumnTransformer, X: Any) -> list[tuple[Any, list[int]]]:
    """Each branch that is not dropped, with the positions of its columns."""
    every = np.arange(X.shape[1])[None]
    table = type(X)(every, columns=X.columns) if hasattr(X, "iloc") else every
    branches = []
    for name, inner, columns in step.transformers:
        key = columns(X) if callable(columns) else columns
        try:
            found = _safe_indexing(table, key, axis=1)
        except LookupError as error:
            raise ValueError(f"X lacks a column of the step {name!r}: {error}") from None
        branches.append((inner, np.ravel(found).tolist()))
    rest = set(range(X.shape[1])).difference(*(columns for _, columns in branches))
    branches.append((step.remainder, sorted(rest)))
    return [(inner, columns) for inner, columns in branches if inner != "drop" and columns]


def _assignment_cost(
    branches: list[tuple[Any, list[int]]], X: Any, is_plain: Callable[[Any], bool]
) -> float:
    """The cost of which columns are kept, and of treating columns of one type differently."""
    treatments: dict[int, tuple[int, ...]] = {}
    for at, (step, columns) in enumerate(branches):
        label = -1 if is_plain(step) else at
        for column in columns:
            treatments[column] = (*treatments.get(column, ()), label)
    kinds = [dtype.kind for dtype in X.dtypes] if hasattr(X, "iloc") else [""] * X.shape[1]
    sizes = Counter((kinds[column], treatment) for column, treatment in treatments.items())
    total = subset_cost(len(treatments), X.shape[1])
    for kind in {kind for kind, _ in sizes}:
        counts = [size for key, size in sizes.items() if key[0] == kind]
        total += _log_ways(*counts) + _log_ways(len(counts) - 1, sum(counts) - len(counts))
    return total


def _refuse_positions(step: ColumnTransformer) -> None:
    for name, _, columns in step.transformers:
        keys = [columns.start, columns.stop] if isinstance(columns, slice) else np.ravel(columns)
        if not all(key is None or isinstance(key, str | make_column_selector) for key in keys):
            raise ValueError(
                f"The ColumnTransformer's {name!r} chooses columns by position after a "
                "OneHotEncoder, and which level stands there depends on the rows. Choose columns "
                "ahead of the encoder, or let a step such as SelectKBest choose after it."
            )


def tolerant(model: Any) -> Any:
    """A copy of the model that has a prediction for a level that it was not fitted on."""
    model = clone(model)
    for part in parts_of(model):
        learns_levels = type(part) in (OneHotEncoder, OrdinalEncoder) and isinstance(
            part.categories, str
        )
        if learns_levels and part.handle_unknown == "error":
            if type(part) is OneHotEncoder:
                part.set_params(handle_unknown="ignore")
            else:
                part.set_params(handle_unknown="use_encoded_value", unknown_value=-1)
    return model


def parts_of(model: Any) -> list[Any]:
    """The model and the estimators that its parameters hold, at any depth."""
    if not hasattr(model, "get_params") or isinstance(model, type):
        return []
    return [model, *(part for child in _children(model) for part in parts_of(child))]


def _children(value: Any) -> Iterator[Any]:
    """The estimators among an estimator's parameters, or in a container, at the first level."""
    value = value.get_params(deep=False) if hasattr(value, "get_params") else value
    for each in value.values() if isinstance(value, dict) else value:
        if isinstance(each, list | tuple | dict):
            yield from _children(each)
        elif hasattr(each, "get_params"):
            yield each


def _chooses(model: Any) -> bool:
    return any(isinstance(part, ColumnTransformer) for part in parts_of(model))
