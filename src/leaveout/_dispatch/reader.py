"""How one estimator type's parameters are read. What is not understood leads to refits."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from importlib import import_module
from math import isinf
from numbers import Integral, Real
from types import ModuleType
from typing import Any

import numpy as np
from sklearn.utils import compute_class_weight

from leaveout._data.splits import Splits
from leaveout._dispatch import models
from leaveout._engines.base import Method
from leaveout._steps.design import Design
from leaveout._steps.targets import TargetTransform

Params = dict[str, Any]


class Unsupported(Exception):
    """No fast engine applies; the message says why."""


@dataclass(frozen=True)
class Reading:
    """What a model's parameters mean.

    Attributes
    ----------
    name : str
        The engine's name in `plan`.
    engine : callable
        Builds the engine from (design, spec, values, seed).
    spec : frozen dataclass
        Candidates whose specs are equal share one engine.
    value : object
        This candidate's main setting.
    method : {"exact", "approximate", "out-of-bag"}
    counts_columns : bool
        Whether a column of zeros changes the model, so that losing a level needs a refit.
    takes_sparse : bool
        Whether the engine takes a sparse design. If not, one-hot columns come dense, and sparse X
        is refitted.
    takes_gaps : bool
        Whether the model takes NaN in columns that nothing imputes.
    streams : bool
        Whether the engine needs only passes over blocks, so that a memory map is never loaded.
    whole_grid : bool
        Whether the engine serves all its candidates for about the price of one.
    inverts : bool
        Whether building the engine costs several plain fits, so that one for each fold never pays.
    tiles : bool
        Whether the engine can work on pairs of blocks when the rows are not in memory.
    ignores_features : bool
        Whether the model never looks at X, so that the steps ahead of it do not matter.
    check : callable, optional
        Given the spec, the design and whether scikit-learn would see it as sparse, it returns the
        spec to use, or raises `Unsupported`.
    check_speed : callable, optional
        Given this reading, the design and the splits, it raises `Unsupported` if refits would be
        quicker. A caller who demands a `method` gets the engine all the same.
    for_single_rows : callable, optional
        Given this reading and the design, it returns the reading to use when each fold is one row.
    on_features : Reading, optional
        If the engine applies some steps itself: the reading for features that need none.
    """

    name: str
    engine: Callable[..., Any]
    spec: Any
    value: Any
    method: Method = "exact"
    counts_columns: bool = False
    takes_sparse: bool = False
    takes_gaps: bool = False
    streams: bool = False
    whole_grid: bool = False
    inverts: bool = False
    tiles: bool = False
    ignores_features: bool = False
    check: Callable[[Any, Design, bool], Any] | None = None
    check_speed: Callable[["Reading", Design, Splits], None] | None = None
    for_single_rows: Callable[["Reading", Design], "Reading"] | None = None
    on_features: "Reading | None" = None

    def checked(self, design: Design, is_sparse: bool) -> "Reading":
        """The reading with the spec that `check` gives."""
        spec = self.spec if self.check is None else self.check(self.spec, design, is_sparse)
        return self if spec is self.spec else replace(self, spec=spec)


@dataclass(frozen=True)
class Wrapping:
    """What a wrapper's parameters mean: `model`, its `parameter`, is fitted on other targets.

    Without a `transform`, it is fitted on each target by itself.
    """

    parameter: str
    model: Any
    transform: TargetTransform | None


@dataclass(frozen=True)
class Reader:
    """Classes every parameter of exactly one estimator type.

    Attributes
    ----------
    estimator : type
    read : callable
        Takes the parameters. It may raise `Unsupported`, also for invalid values: the refit then
        fails with scikit-learn's own message.
    used, harmless : set of str
    restricted : mapping from a name to the values that are allowed
    """

    estimator: type
    read: Callable[..., Any]
    used: set[str]
    harmless: set[str] = field(default_factory=set)
    restricted: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)

    def params(self, model: Any, params: dict[str, Any] | None = None) -> dict[str, Any]:
        """The model's parameters, or else `params`, once each is known to be understood."""
        params = model.get_params(deep=False) if params is None else params
        for key, value in params.items():
            if key in self.restricted:
                if not (value is None or np.isscalar(value)) or value not in self.restricted[key]:
                    raise Unsupported(f"{type(model).__name__} has {key}={value!r}")
            elif key not in self.used and key not in self.harmless:
                raise Unsupported(f"{type(model).__name__} has an unknown parameter, {key}")
        return params


# The readers of this package's own estimators, which add theirs when they are defined.
OWN_READERS: dict[type, Reader] = {}


def find_reader(package: ModuleType, estimator: Any) -> Reader | None:
    """The reader of exactly this type among a package's `ADAPTERS`.

    Names only say which adapter to import: loading them all would take most of a second.
    """
    kind: Any = type(estimator)
    return _reader_of(package, kind)


@lru_cache
def _reader_of(package: ModuleType, kind: Any) -> Reader | None:
    for module, names in package.ADAPTERS.items():
        if kind.__name__ in names:
            for reader in import_module(f"{package.__name__}.{module}").READERS:
                if kind is reader.estimator:
                    return reader
    return None


def read_model(model: Any, params: Params | None = None) -> Any:
    """The `Reading`, `Wrapping` or `InnerSearch` of a model without steps, perhaps by `params`."""
    reader = OWN_READERS.get(type(model)) or find_reader(models, model)
    if reader is None:
        raise Unsupported(f"{type(model).__name__} has no closed form without a row")
    return reader.read(reader.params(model, params))


def number(params: Mapping[str, Any], key: str, low: float = 0, high: float = np.inf) -> float:
    """The parameter `key` as a finite number in [low, high]."""
    value = params[key]
    if not isinstance(value, Real) or not low <= float(value) <= high or isinf(value):
        raise Unsupported(f"{key}={value!r} is not a single finite number from {low} to {high}")
    return float(value)


def flag(params: Mapping[str, Any], key: str) -> bool:
    if not isinstance(params[key], bool | np.bool_):
        raise Unsupported(f"{key}={params[key]!r} is not True or False")
    return bool(params[key])


def positive(params: Mapping[str, Any], key: str) -> float:
    if not number(params, key):
        raise Unsupported(f"{key} is 0")
    return number(params, key)


def whole_number(params: Mapping[str, Any], key: str) -> int:
    if not isinstance(value := params[key], Integral) or int(value) < 1:
        raise Unsupported(f"{key}={value!r} is not a whole number from 1")
    return int(value)


def shares(params: Params, key: str) -> tuple[float, ...] | None:
    """The parameter `key`, which is None or gives each class a share above zero."""
    if params[key] is None:
        return None
    given = np.asarray(params[key], dtype=float)
    if given.ndim != 1 or not (given > 0).all() or not abs(given.sum() - 1) < 1e-5:
        raise Unsupported(f"{key}={params[key]!r} are not shares above 0 that add up to 1")
    return tuple(given.tolist())


def class_weight(given: Any) -> Any:
    """A valid `class_weight`: None, "balanced", or a dictionary of weights by label."""
    if isinstance(given, dict):
        if not all(isinstance(w, Real) and 0 <= float(w) < np.inf for w in given.values()):
            raise Unsupported("class_weight has a value that is not a finite number from 0 up")
    elif not (given is None or (isinstance(given, str) and given == "balanced")):
        raise Unsupported(f"class_weight={given!r} is not valid")
    return given


def class_weight_by_code(given: Any, design: Design) -> Any:
    """The same, with a tuple of each class code's weight in place of a dictionary."""
    if not isinstance(class_weight(given), dict):
        return given
    try:
        weights = compute_class_weight(given, classes=design.classes, y=design.classes)
    except ValueError as error:
        raise Unsupported(f"class_weight does not fit y: {error}") from None
    return tuple(weights.tolist())
