"""One convex objective: a weighted loss plus a quadratic penalty."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import add

import numpy as np

from leaveout._data.blocks import slices
from leaveout._data.memory import at_once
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
# Products with fewer sets than the second spend much of their time on reading the features.
_LEAST_SETS, _AMPLE_SETS = 64, 256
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
        coef = np.zeros((self.family.n_scores, self.features.shape[1]))
        if self.free_intercept:
            coef[:, -1] = self.family.start(self.y, self.weight)
        return coef

    def scores(self, coef: Floats) -> Floats:
        """The (scores, rows) scores. A row of no weight gets zeros, which cannot overflow."""
        return (coef @ self.features.T) * (self.weight > 0)

    def objective(self, coef: Floats, scores: Floats | None = None) -> float:
        scores = self.scores(coef) if scores is None else scores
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
        if not self.weight[rows].all():
            slope[..., self.weight[rows] == 0] = 0
        return slope

    def curvature(self, scores: Floats) -> Floats:
        """The (scores, scores, rows) weighted second derivatives."""
        floor = self.damping * np.eye(len(scores))[:, :, None]
        return (self.family.curvature(scores) + floor) * self.weight

    def gradient(self, coef: Floats) -> Floats:
        """The gradient at (1, scores, features) coefficients."""
        return self.slope(coef @ self.features.T) @ self.features + self.penalty * coef

    @property
    def gradient_cost(self) -> int:
        """In multiplications, with a row's slope counted as a hundred."""
        return self.family.n_scores * (2 * self.features.size + 100 * len(self.y))

    @property
    def sets_at_once(self) -> int:
        """How many folds to solve side by side."""
        ample = min(_AMPLE_SETS, at_once(16 * self.features.shape[1]))
        scores = max(_LEAST_SETS, ample, _TILE_SCORES // max(self.features.shape))
        return scores // self.family.n_scores + 1

    def threads_for(self, products: int) -> int:
        """How many threads to use for so many products with the features."""
        return self.threads if products * self.features.size > _WORTH_THREADS else 1

    def total(
        self, part: Callable[[slice], Floats], height: int, products: int = 0, least: int = 0
    ) -> Floats:
        """The sum of `part` over runs of at least `least` rows, the same for any number of threads.

        `part` holds `height` numbers for each row, which stay in cache along with the run's
        features, and makes `products` passes over those.
        """
        (n_rows, width), quiet = self.features.shape, np.errstate(over="ignore", invalid="ignore")
        size = max(min(_TILE_SCORES // height, _TILE_FEATURES // width), least, _LEAST_TILE)
        threads = self.threads_for(products or 2 * height)
        return reduce(quiet(add), spread(quiet(part), slices(n_rows, size), threads))
