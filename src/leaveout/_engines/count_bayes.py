"""Naive Bayes on counts: each class's total of each column, less the rows left out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import softmax

from leaveout._data.arrays import as_float64, sums_left, to_host
from leaveout._engines.scatter import LEAST_SHARE_LEFT
from leaveout._engines.stacked import DelegatingEngine, Predict
from leaveout._types import Array, Floats, Ints


@dataclass(frozen=True)
class CountBayesSpec:
    """Without `priors`, each fold takes its classes' shares of the weight.

    A value above the `threshold` counts as 1, and any other as 0. `categories` is the least number
    of them, for all columns or for each.
    """

    kind: Literal["multinomial", "complement", "normed complement", "bernoulli", "categorical"]
    priors: tuple[float, ...] | None
    threshold: float | None
    categories: tuple[int, ...]
    fit: Callable[..., Predict]


class CountBayesEngine(DelegatingEngine):
    """Each candidate's value is its `alpha`."""

    spec: CountBayesSpec

    @cached_property
    def _members(self) -> Floats:
        """(rows, classes) weights."""
        return np.eye(self.n_outputs)[self.design.whole.y] * self.design.weights()[:, None]

    @cached_property
    def _counts(self) -> Floats:
        return self._members.T @ self._counted(self.design.whole.X)

    @cached_property
    def _categories(self) -> tuple[Ints, Floats]:
        """How many each column has, and how many rows must go for it to have fewer."""
        X = np.trunc(to_host(self.design.whole.X))
        sizes = np.maximum(X.max(axis=0).astype(np.intp) + 1, self.spec.categories)
        return sizes, np.where(sizes > self.spec.categories, (sizes - 1 == X).sum(axis=0), np.inf)

    def _counted(self, X: Array) -> Array:
        """What features add to the totals."""
        if self.spec.kind != "categorical":
            return as_float64(X) if self.spec.threshold is None else (self.spec.threshold < X) * 1.0
        X, sizes = np.trunc(to_host(X)), self._categories[0]
        X = np.where((X >= 0) & (sizes > X), X, np.nan).repeat(sizes, axis=-1)
        return (np.concatenate([np.arange(size) for size in sizes]) == X) + 0 * X

    def outputs(self, table: Ints, X: Floats, values: Sequence[float]) -> Floats:
        design, spec, gone = self.design, self.spec, self._members[table].mT
        removed, before = self.rows_at(table), self._members.sum(axis=0)
        totals = before - gone.sum(axis=2)
        # A class that loses its last row is gone, unless it has a prior or is complemented.
        needed = spec.priors is not None or "complement" in spec.kind
        absent = sums_left(design.whole.y, np.ones(design.n_rows), len(before), table) == 0
        absent &= not needed
        totals[absent] = 0
        unsure = ((totals <= LEAST_SHARE_LEFT * before) & ~absent).any(axis=1)
        if design.steps.refitted:
            steps = design.affine(table, removed)
            X, rows = steps.apply(X), steps.apply(to_host(design.whole.X))
            rows[np.arange(len(table))[:, None], table] = 0
            counts = whole = self._members.T @ self._counted(rows)
            if spec.threshold is None:
                unsure |= rows.min(axis=(1, 2)) < 0
            else:
                # Rounding decides on which side of the threshold such a value falls.
                for near in (abs(rows - spec.threshold), abs(X - spec.threshold)):
                    unsure |= ((near < 1e-12) & (near > 0)).any(axis=(1, 2))
        else:
            whole = self._counts
            counts = whole - gone @ self._counted(removed)
        counts = np.where(absent[..., None], 0.0, counts)
        if spec.kind == "categorical":
            sizes, rare = self._categories
            unsure |= ((np.trunc(removed) == sizes - 1).sum(axis=1) >= rare).any(axis=1)
        priors = totals if spec.priors is None else np.broadcast_to(spec.priors, totals.shape)
        X, outputs = self._counted(X), []
        for alpha in values:
            slopes, offsets = self._logs(counts, totals[..., None], alpha)
            scores = X @ slopes.mT + offsets[:, None]
            scores += 0 if "complement" in spec.kind else np.log(priors)[:, None]
            cancelled = (counts + alpha < LEAST_SHARE_LEFT**2 * whole) & ~absent[..., None]
            scores[unsure | cancelled.any(axis=(1, 2))] = np.nan
            outputs.append(softmax(scores, axis=2))
        return np.array(outputs)

    def _logs(self, counts: Floats, totals: Floats, alpha: float) -> tuple[Floats, Floats]:
        """The (sets, classes, columns) slopes of the log likelihood, and its offsets."""
        kind = self.spec.kind
        if kind == "categorical":
            return np.log(counts + alpha), -np.log(totals + alpha * self._categories[0]).sum(axis=2)
        if kind == "bernoulli":
            absent = totals - counts + alpha
            return np.log((counts + alpha) / absent), np.log(absent / (totals + 2 * alpha)).sum(2)
        counts = alpha + (
            counts if kind == "multinomial" else (1 - np.eye(self.n_outputs)) @ counts
        )
        logs = np.log(counts / counts.sum(axis=2, keepdims=True))
        if kind == "normed complement":
            logs /= logs.sum(axis=2, keepdims=True)
        return -logs if kind == "complement" else logs, np.zeros(counts.shape[:2])

    def width(self, size: int, points: int) -> int:
        design = self.design
        if design.steps.refitted:
            return (design.n_rows + points) * design.n_columns
        return (size + points + self.n_outputs) * self._counts.shape[1]

    def set_cost(self, size: int) -> float:
        return 1e-6 + 1e-8 * self.width(size, 0)
