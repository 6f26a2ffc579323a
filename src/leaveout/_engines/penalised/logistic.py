"""Logistic regression with an elastic-net penalty, which each fold may choose by inner folds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from leaveout._engines.choosing.rule import Rule
from leaveout._engines.glm import LogisticSpec
from leaveout._engines.linear.stack import FoldStack
from leaveout._engines.penalised.newton import LogisticStack, probabilities
from leaveout._engines.stacked import SelfCheckingEngine
from leaveout._types import Floats, Ints


@dataclass(frozen=True)
class ElasticLogisticSpec:
    """A candidate's value is C.

    Attributes
    ----------
    base : LogisticSpec
        The intercept and the weights of the classes.
    penalties : tuple of (C, l1_ratio)
        Those that `rule` chooses among. With no rule there is one, whose C is the candidate's.
    """

    base: LogisticSpec
    penalties: tuple[tuple[float, float], ...]
    fit: Callable[..., Any]
    rule: Rule | None = None


class ElasticLogisticEngine(SelfCheckingEngine):
    spec: ElasticLogisticSpec

    def outputs(self, table: Ints, X: Floats, values: Sequence[Any]) -> Floats:
        spec, folds = self.spec, FoldStack(self.design, table)
        features, weight = self._lifted(folds.features), self._weights(folds)
        points, found = self._lifted(folds.encoded(X)), []
        for value in values:
            if spec.rule is None:
                penalties = np.tile([value, spec.penalties[0][1]], (len(table), 1))
                start = np.repeat(self._starts[value], len(table), axis=0)
            else:
                penalties, start = self._chosen(folds, features, weight, spec.rule)
            coef = self._solved(features, weight, penalties, start)
            found.append(probabilities(coef @ points).mT)
        return np.array(found)

    def _chosen(
        self, folds: FoldStack, features: Floats, weight: Floats, rule: Rule
    ) -> tuple[Floats, Floats]:
        """Each set's (C, l1_ratio), and coefficients near those of its fit; NaN if in doubt."""
        count, y, penalties = len(weight), folds.y, np.array(self.spec.penalties)
        codes = np.array([rule.codes(y, np.flatnonzero(kept)) for kept in folds.kept])
        shape = (count, len(penalties), *self._zeros.shape[1:])
        means, scores = np.zeros(shape), np.zeros((*shape[:3], len(y)))
        for fold in range(rule.splitter.n_splits):
            inner, coef = weight * (codes != fold), np.zeros((count, *shape[2:]))
            for slot in np.lexsort(penalties.T):
                # From one penalty to the next, all sets move much as the first does.
                own = np.tile(penalties[slot], (count, 1))
                first = self._solved(features[:1], inner[:1], own[:1], coef[:1])
                coef = self._solved(features, inner, own, coef + first - coef[:1])
                np.copyto(scores[:, slot], coef @ features, where=(codes == fold)[:, None])
                means[:, slot] += coef / rule.splitter.n_splits
        each = rule.fold_scores(
            y, probabilities(scores).mT, codes[:, None], folds.weight[:, None, None]
        )
        best = each.cumsum(axis=2)[..., -1].argmax(axis=1)
        start = means[np.arange(count), best]
        start[np.isnan(means).any(axis=(1, 2, 3)) | np.isnan(each).any(axis=(1, 2))] = np.nan
        return penalties[best], start

    def _solved(self, features: Floats, weight: Floats, penalties: Floats, start: Floats) -> Floats:
        """NaN for a set that lacks a class, and so has another model."""
        penalised = np.ones(features.shape[1])
        penalised[-1] = not self._free_intercept
        strength, ratio = penalised / penalties[:, :1], penalties[:, 1:]
        targets = self._classes[1:] if len(self._classes) == 2 else self._classes
        stack = LogisticStack(features, targets, weight, strength * ratio, strength * (1 - ratio))
        whole = (weight @ self._classes.T).min(axis=1) > 0
        return stack.solved(np.where(whole[:, None, None], start, np.nan))

    def _lifted(self, features: Floats) -> Floats:
        """With the intercept's column. A free intercept lets the others be centred."""
        base = self.spec.base
        if not base.intercept:
            return features
        lifted = np.empty((len(features), features.shape[1] + 1, features.shape[2]))
        np.subtract(features, self._center, out=lifted[:, :-1])
        lifted[:, -1] = base.intercept_scaling or 1.0
        return lifted

    def _weights(self, folds: FoldStack) -> Floats:
        base, weight = self.spec.base, folds.weight
        if base.balanced:
            totals = weight @ self._classes.T
            return weight * (totals.mean(axis=1, keepdims=True) / totals)[:, folds.y]
        return weight if base.class_weight is None else weight * np.take(base.class_weight, folds.y)

    @cached_property
    def _all_rows(self) -> FoldStack:
        return FoldStack(self.design, np.empty((1, 0), np.intp))

    @property
    def _free_intercept(self) -> bool:
        return self.spec.base.intercept and self.spec.base.intercept_scaling is None

    @cached_property
    def _center(self) -> Floats:
        return self._free_intercept * np.median(self._all_rows.features[0], axis=1, keepdims=True)

    @cached_property
    def _classes(self) -> Floats:
        return (self.design.whole.y == np.arange(self.n_outputs)[:, None]).astype(float)

    @cached_property
    def _zeros(self) -> Floats:
        n_scores = 1 if self.n_outputs == 2 else self.n_outputs
        return np.zeros((1, n_scores, self.design.n_columns + self.spec.base.intercept))

    @cached_property
    def _starts(self) -> dict[float, Floats]:
        """Each candidate's coefficients on all rows."""
        features, weight = self._lifted(self._all_rows.features), self._weights(self._all_rows)
        starts, coef = {}, self._zeros
        for value in sorted(set(self.values)):
            penalty = np.array([[value, self.spec.penalties[0][1]]])
            starts[value] = coef = self._solved(features, weight, penalty, np.nan_to_num(coef))
        return starts

    def width(self, size: int, points: int) -> int:
        columns = max(self.design.n_columns, self.n_outputs * len(self.spec.penalties))
        return columns * max(self.design.n_rows, points)

    def set_cost(self, size: int) -> float:
        n_rows, (_, n_scores, width) = self.design.n_rows, self._zeros.shape
        fits = 1 if self.spec.rule is None else 8 * len(self.spec.penalties)
        working = n_scores * min(width, n_rows // 2)
        return fits * (1e-5 + n_rows * (1e-7 + 1.5e-8 * width + 3e-10 * working**2))
