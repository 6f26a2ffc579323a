"""`plan`: which engine would run, and why not a faster one."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from math import comb
from typing import Any

import numpy as np
from sklearn.model_selection import ParameterGrid

from leaveout._api.result import Result, retained
from leaveout._api.tune import Grid
from leaveout._data.row_sets import complement
from leaveout._data.splits import Splits
from leaveout._dispatch.routes import Route
from leaveout._driver.contests import auc_refits
from leaveout._driver.nested import block_count, exact_outer_splits, nesting_effort
from leaveout._driver.shares import most_share_refits
from leaveout._driver.study import Study
from leaveout._driver.two_out import QuickTwoOut, TwoOut
from leaveout._engines.base import Engine
from leaveout._engines.refit import worker_count
from leaveout._progress import duration

_TIMED_ROWS, _TIMED_CANDIDATES = 2_000, 4
# Where tuning is redone for a sample of the splits, about this many candidates are in reach.
_CONTENDERS = 3
_AUC_PAIRS, _SHARE_SPLITS = 2_000, 5_000
# What scikit-learn spends on a pipeline's fit, however small the table.
_REFIT_SECONDS = 0.1
# For each pair of rows and candidate, in a quick leave-two-out.
_PAIR_SECONDS = {"exact": 3e-9, "approximate": 3e-8}
# From the fastest method to the slowest.
_REASONS = {
    "exact": "an engine leaves rows out of the model and of every step",
    "approximate": "there is no cheap exact formula, so each row is estimated and checked",
    "out-of-bag": "each fold takes a full forest from a pool of trees that never drew it",
    "refit": "no engine serves this model",
}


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
    study = Study.of(model, X, y, None, groups, cv, sample_weight, n_jobs=n_jobs, grid=grid)
    slowest = max(study.routes, key=lambda route: list(_REASONS).index(route.reading.method))
    reading = slowest.reading
    reason = slowest.reason or _REASONS[reading.method]
    fits = len(study.data.splits) * _fits_a_fold(slowest) if slowest.reason else 0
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
        How many times `loo` or `tune` would fit the model. A fit that candidates share counts once.
    """

    engine: str
    method: str
    reason: str
    refits: int
    _study: Study | None

    @cached_property
    def further_refits(self) -> dict[str, int]:
        """The most refits that each later question adds: "error bar", "nested" and "auc".

        The error bar, which printing and `compare` need, includes the fit on all rows and a
        classifier's correction for class shares. A nested result has its own such correction,
        which "nested" includes. "auc" is for the result of `loo`, or the best of a grid. That of a
        nested result redoes the tuning, and is "nested auc".
        """
        study = retained(self._study)
        counts = dict.fromkeys(("error bar", "nested", "auc", "nested auc"), 0)
        for route in (route for route in study.routes if route.reason):
            candidate, splits = route.candidates[0], study.data.splits
            shares = most_share_refits(study, candidate)
            counts["error bar"] = 1 + TwoOut(study).sample_size(candidate) + shares
            if len(study.grid) > 1 and splits.is_forward:
                counts["nested"] = len(splits.warm_up or ()) * _fits_a_fold(route)
            elif len(study.grid) > 1:
                others = len(splits) - min(nesting_effort(study)[0], len(splits))
                counts["nested"] = (comb(len(splits), 2) - comb(others, 2)) * _fits_a_fold(route)
                counts["nested"] += shares
            if study.labels.classes is not None:
                with suppress(ValueError):  # These splits have no AUC.
                    counts["auc"] = auc_refits(study, candidate)
            if counts["auc"] and len(study.grid) > 1:
                # Each split is in the tuning without any one or two blocks other than its own.
                tunings = comb(block_count(study), 2) * len(splits)
                counts["nested auc"] = counts["auc"] + tunings * _fits_a_fold(route)
        return counts

    @cached_property
    def seconds(self) -> float:
        """A rough time for `loo` or `tune`: by the engines' formulas, or by timing two refits."""
        study, total = retained(self._study), 0.0
        splits = study.data.splits
        for route in study.routes:
            if route.reason:
                total += len(splits) * _fold_seconds(study, route) / worker_count(study.n_jobs)
            elif splits.is_partition:
                total += _engine(study, route).pass_cost(len(splits), splits.mean_removed)
            else:
                total += _engine(study, route).under_cost(splits)
        return total

    @cached_property
    def nested_seconds(self) -> float:
        """A rough further time for `nested()`."""
        study = retained(self._study)
        splits, n_classes = study.data.splits, study.labels.n_classes or 2
        if len(study.grid) == 1:
            return 0.0
        if self.refits:
            return self.seconds * self.further_refits["nested"] / self.refits
        if splits.is_forward:
            return 1.5 * self.seconds
        if splits.by_row and self.engine == "neighbors":  # Only near rows affect each other.
            return self.seconds
        if splits.by_row and self.method in _PAIR_SECONDS:
            pairs = QuickTwoOut(study).outer_splits() * len(splits) * len(study.grid)
            outputs = n_classes ** (1 + (self.method == "approximate")) if n_classes > 2 else 1
            return pairs * outputs * _PAIR_SECONDS[self.method]
        outer, share = exact_outer_splits(study), 1 / 2
        if outer < len(splits):
            share = min(1, _CONTENDERS / len(study.grid))
        each = sum(len(r.candidates) * TwoOut(study).seconds(r.candidates[0]) for r in study.routes)
        return share * outer * len(splits) * each

    def _formula_seconds(self, *, bar: bool = True, auc: bool = False) -> float:
        """Like `seconds` and `nested_seconds` together, but by formulas alone, so that it repeats.

        `bar` adds the error bar. `auc` gives the time for the AUC instead.
        """
        study = retained(self._study)
        splits, pairs = study.data.splits, TwoOut(study)
        n_pairs = min(comb(len(splits), 2), _AUC_PAIRS) * (not splits.is_forward)
        if self.refits:
            further = self.further_refits
            fits = self.refits + further["nested"] + bar * further["error bar"]
            return (n_pairs if auc else fits) * _fit_cost(study)
        engine = _engine(study, study.routes[0])
        if auc:
            shortcut = splits.by_row and self.method in _PAIR_SECONDS
            return 0.0 if shortcut else engine.pass_cost(n_pairs, 2 * splits.mean_removed)
        seconds, n_classes = self.seconds + self.nested_seconds, study.labels.n_classes or 0
        if not bar or self.method == "out-of-bag" or splits.is_forward:
            return seconds
        if n_classes > 2:  # The correction for class shares is then seldom spared.
            seconds += min(len(splits), _SHARE_SPLITS) * engine.set_cost(n_classes)
        return seconds + (0 if splits.by_row else pairs.sample_size(0) * pairs.seconds(0))

    def _rows(self) -> list[tuple[str, str]]:
        rows = [("engine", self.engine), ("method", self.method), ("reason", self.reason)]
        rows += [("refits", f"{self.refits:,}")] * bool(self.refits)
        with suppress(ValueError):  # X is gone, or the model fails, as `loo` will explain.
            rows.append(("time", _about(self.seconds)))
            if not self.refits and self.nested_seconds:
                rows.append(("nested", _about(self.nested_seconds)))
            for name, count in self.further_refits.items():
                if count:
                    more = _about(self.seconds * count / self.refits)
                    rows.append((name, f"up to {count:,} more refits, {more}"))
        return rows


def _fit_cost(study: Study) -> float:
    """One refit, by the formula of the engine that would serve single rows, if there is one."""
    data = replace(study.data, splits=Splits(study.data.n_rows))
    by_row = replace(study, grid=study.grid[:1], data=data)
    return _REFIT_SECONDS + _engine(by_row, by_row.routes[0]).pass_cost(1, 1)


def _engine(study: Study, route: Route) -> Engine:
    return study.engine(route.candidates[0])[0]


def _about(seconds: float) -> str:
    return "under a second" if seconds < 1 else f"about {duration(seconds)}"


def _fits_a_fold(route: Route) -> int:
    return int(route.reading.spec.refitter.count(route.values))


def _fold_seconds(study: Study, route: Route) -> float:
    """The time for all candidates in one fold. Those that share steps pay for them once."""
    refitter = route.reading.spec.refitter
    groups = refitter.groups(route.values)
    middle = [route.values[at] for at in groups[len(groups) // 2]]
    if len(middle) <= _TIMED_CANDIDATES or refitter.count(middle) == 1:
        return len(groups) * _fit_seconds(study, route, middle)
    some = middle[:: len(middle) // _TIMED_CANDIDATES][:_TIMED_CANDIDATES]
    one, several = (_fit_seconds(study, route, values) for values in (some[:1], some))
    each = max(several - one, 0) / (len(some) - 1)
    return len(groups) * one + (refitter.count(route.values) - len(groups)) * each


def _fit_seconds(study: Study, route: Route, values: list[Any]) -> float:
    refitter, n_rows = replace(route.reading.spec.refitter, threads=1), study.data.n_rows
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
