"""Logistic regression with an elastic-net penalty, which each fold may choose by inner folds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from leaveout._engines.choosing.rule import Rule
from leaveout._engines.glm import LogisticSpec
from leaveout._engines.glm.family import Family, Multinomial
from leaveout._engines.glm.specs import Response
from leaveout._engines.linear.stack import FoldStack
from leaveout._engines.penalised.newton import LogisticStack, with_constant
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
        features, weight = self._lifted(folds.features), self._response.weights_without(table)
        points, found = self._lifted(folds.encoded(X)), []
        for value in values:
            if spec.rule is None:
                penalties = np.tile([value, spec.penalties[0][1]], (len(table), 1))
                start = np.repeat(self._starts[value], len(table), axis=0)
            else:
                penalties, start = self._chosen(folds, features, weight, spec.rule)
            coef = self._solved(features, weight, penalties, start)
            found.append(self._family.outputs(coef @ points))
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
            y, self._family.outputs(scores), codes[:, None], folds.weight[:, None, None]
        )
        best = each.cumsum(axis=2)[..., -1].argmax(axis=1)
        start = means[np.arange(count), best]
        start[np.isnan(means).any(axis=(1, 2, 3)) | np.isnan(each).any(axis=(1, 2))] = np.nan
        return penalties[best], start

    def _solved(self, features: Floats, weight: Floats, penalties: Floats, start: Floats) -> Floats:
        """NaN for a set that lacks a class, and so has another model."""
        response, penalised = self._response, np.ones(features.shape[1])
        penalised[-1] = not self.spec.base.free_intercept
        strength, ratio = response.unit * penalised / penalties[:, :1], penalties[:, 1:]
        terms = weight, strength * ratio, strength * (1 - ratio)
        whole = (weight @ np.eye(self.n_outputs)[response.kind]).min(axis=1) > 0
        start = np.where(whole[:, None, None], start, np.nan)
        return LogisticStack(self._family, response.y, features, *terms).solved(start)

    def _lifted(self, features: Floats) -> Floats:
        return with_constant(features - self._center, self.spec.base.constant)

    @cached_property
    def _response(self) -> Response:
        return self.spec.base.response(self.design)

    @cached_property
    def _family(self) -> Family:
        if self.n_outputs > 2 and any(ratio for _, ratio in self.spec.penalties):
            return Multinomial(np.arange(self.n_outputs), self.n_outputs, logits=True)
        return self._response.family

    @cached_property
    def _all_rows(self) -> Floats:
        return FoldStack(self.design, np.empty((1, 0), np.intp)).features

    @cached_property
    def _center(self) -> Floats:
        """A free intercept lets the columns be centred."""
        return self.spec.base.free_intercept * np.median(self._all_rows[0], axis=1, keepdims=True)

    @cached_property
    def _zeros(self) -> Floats:
        return np.zeros(
            (1, self._family.n_scores, self.design.n_columns + self.spec.base.intercept)
        )

    @cached_property
    def _starts(self) -> dict[float, Floats]:
        """Each candidate's coefficients on all rows."""
        features, weight = self._lifted(self._all_rows), self._response.weight[None]
        starts, coef = {}, self._zeros
        for value in sorted(set(self.values)):
            penalty = np.array([[value, self.spec.penalties[0][1]]])
            starts[value] = coef = self._solved(features, weight, penalty, np.nan_to_num(coef))
        return starts

    def width(self, size: int, points: int) -> int:
        columns = max(self.design.n_columns, self.n_outputs * len(self.spec.penalties))
        return columns * max(self.design.n_rows, points)

    def set_cost(self, size: int) -> float:
        n_rows, width = self.design.n_rows, self.design.n_columns + 1
        n_scores = 1 if self.n_outputs == 2 else self.n_outputs
        fits = 1 if self.spec.rule is None else 8 * len(self.spec.penalties)
        working = n_scores * min(width, n_rows // 2)
        return fits * (1e-5 + n_rows * (1e-7 + 1.5e-8 * width + 3e-10 * working**2))
