"""Selectors by an F test or by variance. Each fold finds its own columns."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from scipy.special import betainccinv
from sklearn import feature_selection as selection

from leaveout._dispatch.flow import Flow
from leaveout._dispatch.reader import Params, Reader, Unsupported, number
from leaveout._steps.design import Design
from leaveout._steps.selection import FSelector, Selector, VarianceSelector
from leaveout._types import EPS, Floats, Ints

_MODES = {
    "k_best": (selection.SelectKBest, "k"),
    "percentile": (selection.SelectPercentile, "percentile"),
    "fpr": (selection.SelectFpr, "alpha"),
    "fdr": (selection.SelectFdr, "alpha"),
    "fwe": (selection.SelectFwe, "alpha"),
}


def _by_test(mode: str, params: Params, key: str, flow: Flow) -> Flow:
    test, labels, value = params["score_func"], flow.findings.labels, params[key]
    if test not in (selection.f_classif, selection.f_regression):
        raise Unsupported("a selector scores by other than f_classif or f_regression")
    if mode != "k_best":
        value = number(params, key, high=100 if mode == "percentile" else 1)
    elif value != "all" and not (isinstance(value, int | np.integer) and value >= 0):
        raise Unsupported(f"{key}={value!r} is not a number of columns")
    flow, inputs = _read_inputs(flow)
    y, labelled = np.asarray(labels.decoded(labels.y)), test is selection.f_classif
    if y.size != len(y) or not (labelled or y.dtype.kind in "biuf") or (y == y[0]).all():
        raise Unsupported(f"{test.__name__} does not take these targets")
    y = np.unique(y.ravel(), return_inverse=True)[1] if labelled else y.ravel().astype(float)
    if labelled and y.max() >= len(y) / 2:
        raise Unsupported("f_classif takes each value of y for a class; use f_regression")
    # f_regression works in float64, but an earlier step may have rounded.
    eps = flow.eps if labelled or flow.eps == EPS or any(c.learns for c in flow.columns) else EPS
    return _after(flow, FSelector(inputs, eps, y, labelled, partial(_limits, mode, value)))


def _limits(mode: str, value: Any, ranks: Ints, width: int, between: int, within: int) -> Floats:
    if mode in ("k_best", "percentile"):
        return np.where(ranks <= _number_kept(mode, value, width), -2.0, np.inf)
    level = value * {"fpr": 1, "fwe": 1 / width, "fdr": ranks / width}[mode]
    return np.broadcast_to(betainccinv(between / 2, within / 2, level), ranks.shape)


@cache
def _number_kept(mode: str, value: Any, width: int) -> int:
    """How many columns of distinct scores stay; 0, and so refits, if rounding decides that."""
    if mode == "k_best":
        return width if value == "all" else int(value)
    step, counts = selection.SelectPercentile(percentile=value), set()
    for step.scores_ in (np.arange(width) + 1e9, np.arange(width) - (1 - value / 100) * width):
        counts.add(int(step.get_support().sum()))
    return counts.pop() if len(counts) == 1 else 0


def _by_variance(step: Any, params: Params, flow: Flow) -> Flow:
    flow, inputs = _read_inputs(flow)
    return _after(flow, VarianceSelector(inputs, number(params, "threshold")))


def _read_inputs(flow: Flow) -> tuple[Flow, Design]:
    if not all(isinstance(step, Selector) for _, step in flow.varying):
        raise Unsupported("a selector follows a step whose columns change with each fold")
    # A lost level changes the number of columns to choose from.
    flow.findings.levels_mixed |= bool(flow.findings.level_watches)
    return (flow := flow.numbers()), flow.design("a selector")


def _after(flow: Flow, selector: Selector) -> Flow:
    return replace(flow, varying=(*flow.varying, (0, selector)))


def _reader(mode: str, kind: type, key: str) -> Reader:
    return Reader(
        kind, lambda _, params, flow: _by_test(mode, params, key, flow), {"score_func", key}
    )


READERS = [
    *(_reader(mode, kind, key) for mode, (kind, key) in _MODES.items()),
    Reader(
        selection.GenericUnivariateSelect,
        lambda _, params, flow: _by_test(params["mode"], params, "param", flow),
        {"score_func", "param"},
        restricted={"mode": tuple(_MODES)},
    ),
    Reader(selection.VarianceThreshold, _by_variance, {"threshold"}),
]
