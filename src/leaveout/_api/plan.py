"""`plan`: which engine would run, and why not a faster one."""

import time
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.model_selection import ParameterGrid

from leaveout._api.result import Result, retained
from leaveout._api.tune import Grid
from leaveout._data.row_sets import complement
from leaveout._dispatch.routes import Route
from leaveout._driver.study import Study
from leaveout._driver.two_out.quick import QuickTwoOut
from leaveout._engines.refit import worker_count

_TIMED_ROWS = 2_000
# A job long enough to matter redoes its tuning without this many splits.
_NESTED_SPLITS = 16
# For each pair of rows and candidate, in a quick leave-two-out.
_PAIR_SECONDS = {"exact": 3e-9, "approximate": 3e-8}


def plan(
    model: Any,
    X: Any,
    y: Any,
    *,
    param_grid: Grid | None = None,
    groups: Any = None,
    cv: Any = None,
    sample_weight: Any = None,
    n_jobs: int | None = None,
) -> "Plan":
    """Say how `loo`, or `tune` with `param_grid`, would treat this model, without running it.

    The arguments are those of `loo` and `tune`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> plan(Ridge(), X, y).engine
    'ridge'
    >>> plan(Ridge(positive=True), X, y).reason
    'Ridge has positive=True'
    """
    grid = list(ParameterGrid(param_grid or {}))
    study = Study.of(
        model, X, y, grid=grid, groups=groups, cv=cv, sample_weight=sample_weight, n_jobs=n_jobs
    )
    speeds = ("exact", "approximate", "out-of-bag", "refit")
    slowest = max(study.routes, key=lambda route: speeds.index(route.reading.method))
    reading = slowest.reading
    reason = (
        slowest.reason
        or {
            "exact": "an engine leaves rows out of the model and of every step",
            "approximate": "there is no cheap exact formula, so each row is estimated and checked",
            "out-of-bag": "each fold takes a full forest from a pool of trees that never drew it",
        }[reading.method]
    )
    fits = len(study.data.splits) * len(slowest.candidates) if slowest.reason else 0
    return Plan(reading.name, reading.method, reason, fits, study)


@dataclass(frozen=True, eq=False, repr=False)
class Plan(Result):
    """How a model would be evaluated. For a grid, this describes its slowest part.

    Attributes
    ----------
    engine : str
    method : {"exact", "approximate", "out-of-bag", "refit"}
    reason : str
        Why this engine; for refits, what rules out a faster one.
    refits : int
        How many times scikit-learn would fit the model.
    """

    engine: str
    method: str
    reason: str
    refits: int
    _study: Study | None

    @cached_property
    def seconds(self) -> float:
        """A rough time for `loo` or `tune`: by the engines' formulas, or by timing two refits."""
        splits = retained(self._study).data.splits
        return self._cost(len(splits), splits.mean_removed)

    @cached_property
    def nested_seconds(self) -> float:
        """A rough further time for `nested()`."""
        study = retained(self._study)
        splits, n_classes = study.data.splits, study.labels.n_classes or 2
        if len(study.grid) == 1:
            return 0.0
        if splits.by_row and self.method in _PAIR_SECONDS:
            pairs = QuickTwoOut(study).outer_splits() * len(splits) * len(study.grid)
            coupled = n_classes > 2 and self.method == "approximate"
            return pairs * _PAIR_SECONDS[self.method] * (n_classes**2 if coupled else 1)
        pairs = len(splits) * min(_NESTED_SPLITS, len(splits) // 2)
        return self._cost(pairs, 2 * splits.mean_removed)

    def _cost(self, n_sets: int, size: int) -> float:
        study, total = retained(self._study), 0.0
        for route in study.routes:
            if route.reason:
                total += n_sets * _fold_seconds(study, route) / worker_count(study.n_jobs)
            else:
                total += study.engine(route.candidates[0])[0].pass_cost(n_sets, size)
        return total

    def _rows(self) -> list[tuple[str, str]]:
        rows = [("engine", self.engine), ("method", self.method), ("reason", self.reason)]
        return rows + [("refits", f"{self.refits:,}")] * bool(self.refits)


def _fold_seconds(study: Study, route: Route) -> float:
    """The time for all candidates in one fold. Those that share steps pay for them once."""
    groups, count = route.reading.spec.refitter.groups(route.values), len(route.values)
    middle = route.values[count // 2]
    first = _fit_seconds(study, route, [middle])
    if len(groups) == count:
        return count * first
    two, four = (_fit_seconds(study, route, [middle] * size) for size in (2, 4))
    return len(groups) * first + (count - len(groups)) * max(four - two, 0) / 2


def _fit_seconds(study: Study, route: Route, values: list[Any]) -> float:
    refitter, n_rows = route.reading.spec.refitter, study.data.n_rows
    order = study.data.random("timing").permutation(n_rows)

    def timed(size: int) -> float:
        start = time.perf_counter()
        refitter.outputs(values, complement(order[:size], n_rows), [refitter.rows(order[:1])])
        return time.perf_counter() - start

    if n_rows <= _TIMED_ROWS:
        return min(timed(n_rows), timed(n_rows))
    small, large = timed(_TIMED_ROWS // 4), timed(_TIMED_ROWS)
    # Between linear and cubic growth in the rows.
    power = np.clip(np.log(large / small) / np.log(4), 1, 3)
    return float(large * (n_rows / _TIMED_ROWS) ** power)
