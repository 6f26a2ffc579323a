"""One convex objective: a weighted loss plus a quadratic penalty."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add

import numpy as np

from leaveout._data.blocks import slices
from leaveout._engines.glm.family import Family
from leaveout._threads import spread
from leaveout._types import Array, Floats

# With next to no penalty, each row's loss gains this times half its squared scores. That moves an
# ordinary fit in its ninth digit, and gives separable classes a finite fit.
_DAMPING = 1e-10
_NEXT_TO_NO_PENALTY = 1e-9
_TILE_SCORES = 2**16
_TILE_FEATURES = 2**18
_LEAST_TILE = 256
_LEAST_SETS = 32
# Less work than this, in multiplications, is over before threads have started.
_WORTH_THREADS = 2**26


@dataclass(frozen=True, eq=False)
class Problem:
    """Σ weight × loss(coef @ features) + strength × |coef|² / 2, for (scores, features) `coef`.

    With `free_intercept`, the last feature is all ones and has no penalty.
    """

    family: Family
    features: Floats
    y: Array
    weight: Floats
    strength: float
    free_intercept: bool
    threads: int = 1

    @property
    def shape(self) -> tuple[int, int]:
        return self.family.n_scores, self.features.shape[1]

    @property
    def n_penalised(self) -> int:
        return self.features.shape[1] - self.free_intercept

    @cached_property
    def penalty(self) -> Floats:
        return np.where(np.arange(self.features.shape[1]) < self.n_penalised, self.strength, 0.0)

    @cached_property
    def damping(self) -> float:
        """The curvature that is added to each row's loss; zero where the penalty is enough."""
        head = self.features[:_LEAST_TILE, : self.n_penalised]
        sizes = np.abs(head).mean(axis=0) ** 2
        weak = self.strength <= _NEXT_TO_NO_PENALTY * sizes[sizes > 0].min(initial=1.0)
        nothing_counted = self.free_intercept and not self.weight @ self.y
        if not (weak or nothing_counted):
            return 0.0
        return _DAMPING / self.weight[self.weight > 0].mean()

    def cold_start(self) -> Floats:
        coef = np.zeros(self.shape)
        if self.free_intercept:
            coef[:, -1] = self.family.start(self.y, self.weight)
        return coef

    def scores(self, coef: Floats) -> Floats:
        """The (scores, rows) scores. A row of no weight gets zeros, which cannot overflow."""
        return (coef @ self.features.T) * (self.weight > 0)

    def objective(self, coef: Floats, scores: Floats) -> float:
        loss = self.family.loss(scores, self.y)
        if self.damping:
            loss += self.damping / 2 * (scores**2).sum(axis=0)
        return float(self.weight @ loss + (self.penalty * coef**2).sum() / 2)

    def slope(self, scores: Floats, rows: Array = slice(None)) -> Floats:
        """The weighted first derivatives at the (..., scores, rows) scores of some rows."""
        slope = self.family.slope(scores, self.y[rows])
        if self.damping:
            slope += self.damping * scores
        slope *= self.weight[rows]
        if self._has_weightless_rows:
            slope[..., self.weight[rows] == 0] = 0
        return slope

    @cached_property
    def _has_weightless_rows(self) -> bool:
        return not self.weight.all()

    def curvature(self, scores: Floats) -> Floats:
        """The (scores, scores, rows) weighted second derivatives."""
        floor = self.damping * np.eye(len(scores))[:, :, None]
        return (self.family.curvature(scores) + floor) * self.weight

    def gradient(self, coef: Floats) -> Floats:
        def part(rows: slice) -> Floats:
            features = self.features[rows]
            return self.slope(coef @ features.T, rows) @ features

        return self.total(part, len(coef)) + self.penalty * coef

    def _tiles(self, height: int, least: int) -> list[slice]:
        """Runs of rows whose features stay in cache along with `height` numbers for each."""
        n_rows, width = self.features.shape
        size = min(_TILE_SCORES // height, _TILE_FEATURES // width)
        return slices(n_rows, max(size, least, _LEAST_TILE))

    @property
    def sets_at_once(self) -> int:
        """How many folds to solve side by side."""
        return max(_LEAST_SETS, _TILE_SCORES // max(self.features.shape)) // self.shape[0] + 1

    def threads_for(self, products: int) -> int:
        """How many threads to use for so many products with the features."""
        return self.threads if products * self.features.size > _WORTH_THREADS else 1

    def total(
        self, part: Callable[[slice], Floats], height: int, products: int = 0, least: int = 0
    ) -> Floats:
        """The sum of `part` over runs of at least `least` rows, the same for any number of threads.

        `part` holds `height` numbers for each row, and makes `products` passes over the features.
        """

        def quietly(rows: slice) -> Floats:
            with np.errstate(over="ignore", invalid="ignore"):
                return part(rows)

        threads = self.threads_for(products or 2 * height)
        with np.errstate(over="ignore", invalid="ignore"):
            return reduce(add, spread(quietly, self._tiles(height, least), threads))
