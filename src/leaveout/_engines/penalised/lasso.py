"""LassoCV and ElasticNetCV: each fold has its own grid of alphas, inner folds and choice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from leaveout._engines.choosing.rule import Rule
from leaveout._engines.lasso.active_set import solve_paths
from leaveout._engines.lasso.gram import slack
from leaveout._engines.linear.stack import FoldStack
from leaveout._engines.stacked import SelfCheckingEngine
from leaveout._types import Floats, Ints

_LEAST_ALPHA = np.finfo(float).resolution


@dataclass(frozen=True, eq=False)
class TunedLassoSpec:
    """`alphas` descend. If `relative`, as shares of the least alpha that zeroes all slopes."""

    alphas: Floats
    relative: bool
    l1_ratios: Floats
    intercept: bool
    positive: bool
    fit: Callable[..., Any]
    rule: Rule


class _Squares:
    """The weighted mean squared error of (sets, columns, rows) features, as a quadratic."""

    def __init__(self, features: Floats, y: Floats, weight: Floats, spec: TunedLassoSpec) -> None:
        shares = weight / weight.sum(axis=1, keepdims=True)
        self.positive = spec.positive
        self.center = spec.intercept * (features @ shares[..., None])
        self.mean = spec.intercept * (shares @ y)[:, None]
        centred = features - self.center
        weighted = centred * shares[:, None]
        self.gram = weighted @ centred.mT
        self.target = np.vecdot(weighted, (y - self.mean)[:, None])
        squares = np.vecdot(shares, (y - self.mean) ** 2)[:, None]
        self.slack = slack(np.einsum("skk->sk", self.gram), squares, 0)

    def predictions(self, alphas: Floats, l1_ratio: Floats, points: Floats) -> Floats:
        """(sets, alphas, points) predictions along descending (sets, alphas)."""
        coef = np.zeros((*alphas.shape, self.target.shape[1]))
        bounds, ridges = coef + (alphas * l1_ratio)[..., None], alphas * (1 - l1_ratio)
        problems = self.gram, self.target, self.slack
        coef[~solve_paths(*problems, bounds, ridges, coef, self.positive)] = np.nan
        return coef @ (points - self.center) + self.mean[..., None]


class TunedLassoEngine(SelfCheckingEngine):
    spec: TunedLassoSpec

    def outputs(self, table: Ints, X: Floats, values: Sequence[Any]) -> Floats:
        spec, folds = self.spec, FoldStack(self.design, table)
        y, every = folds.y[:, 0], np.arange(len(table))
        whole = _Squares(folds.features, y, folds.weight, spec)
        grids = self._grids(whole.target)
        codes = np.array([spec.rule.codes(y, np.flatnonzero(kept)) for kept in folds.kept])
        risks = np.zeros(grids.shape)
        for fold in range(spec.rule.splitter.n_splits):
            inner = _Squares(folds.features, y, folds.weight * (codes != fold), spec)
            rows = np.nonzero(codes == fold)[1].reshape(len(table), -1)
            points = np.take_along_axis(folds.features, rows[:, None], axis=2)
            weight = folds.weight[every[:, None], rows][:, None]
            for slot, ratio in enumerate(spec.l1_ratios):
                errors = inner.predictions(grids[:, slot], ratio, points) - y[rows][:, None]
                risks[:, slot] += np.vecdot(errors**2, weight) / weight.sum(axis=2)
        ratio, step = np.divmod(risks.reshape(len(table), -1).argmin(axis=1), grids.shape[2])
        alphas = grids[every, ratio, step, None]
        outputs = whole.predictions(alphas, spec.l1_ratios[ratio, None], folds.encoded(X))
        outputs[np.isnan(risks).any(axis=(1, 2))] = np.nan
        return np.repeat(outputs.mT[None], len(values), axis=0)

    def _grids(self, correlations: Floats) -> Floats:
        """Each set's (l1_ratios, alphas) grid."""
        spec = self.spec
        if not spec.relative:
            return np.tile(spec.alphas, (len(correlations), len(spec.l1_ratios), 1))
        largest = (correlations if spec.positive else abs(correlations)).max(axis=1)
        tops = (largest[:, None] / spec.l1_ratios)[..., None]
        return np.where(tops > _LEAST_ALPHA, tops * spec.alphas, _LEAST_ALPHA)

    def width(self, size: int, points: int) -> int:
        n_rows, width = self.design.n_rows, self.design.n_columns
        return max(n_rows, width, points) * max(width, len(self.spec.alphas))

    def set_cost(self, size: int) -> float:
        n_rows, width = self.design.n_rows, self.design.n_columns
        steps = 5 * len(self.spec.alphas) * len(self.spec.l1_ratios)
        each = 1e-6 + 1e-9 * n_rows + 1e-10 * width * min(width, n_rows) ** 2
        return 2e-4 + steps * each + 1e-9 * n_rows * width * (30 + width)
