"""The engine for logistic and Poisson regression."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leaveout._data.blocks import Block, slices
from leaveout._data.row_sets import RowSets
from leaveout._engines.base import Engine, Pass, stored_pass
from leaveout._engines.glm.converge import Solved, converge, doubts_about
from leaveout._engines.glm.estimates import Estimator
from leaveout._engines.glm.folds import Folds
from leaveout._engines.glm.hessian import Basis
from leaveout._engines.glm.newton import Fit, fit
from leaveout._engines.glm.pairs import Pairs
from leaveout._engines.glm.problem import Problem
from leaveout._engines.glm.row_span import RowSpanFeatures
from leaveout._engines.glm.specs import LogisticSpec, PoissonSpec, Response
from leaveout._engines.linear.features import Features, FoldModels
from leaveout._progress import progress
from leaveout._steps.design import Design
from leaveout._threads import serial_blas, spread
from leaveout._types import Array, Floats, Ints

_KEPT_FLOATS = 2**25
_MESSAGES = {
    "separable": (
        "In all rows or in some fold, the features separate a class (or the zero counts) from "
        "other rows, so without a penalty no best fit exists: coefficients grow without end. "
        "Predictions that depend on them are extreme and differ between solvers, and the log loss "
        "means little. Add a penalty."
    ),
    "not_converged": (
        "Newton's method did not converge on all rows or in some fold, so some predictions may be "
        "wrong. Scale the features or strengthen the penalty."
    ),
    "undetermined": (
        "Without a penalty, some folds do not determine the prediction for their held-out rows, as "
        "for a level seen nowhere else. The shortest coefficients were used, but solvers differ."
    ),
}


@dataclass(frozen=True, eq=False)
class _HeldOutScores:
    scores: Floats
    radius: Floats


class GlmEngine(Engine):
    """Each candidate's value is the strength of its L2 penalty, as the spec defines it."""

    method = "approximate"
    spec: LogisticSpec | PoissonSpec

    def __init__(
        self, design: Design, spec: LogisticSpec | PoissonSpec, values: Sequence[float], seed: int
    ) -> None:
        super().__init__(design, spec, values, seed)
        self._free_intercept = spec.intercept and spec.intercept_scaling is None
        self._estimators: dict[float, Estimator] = {}
        self._held_out: dict[float, _HeldOutScores] = {}
        self._coefs: dict[float, Floats] = {}
        self._basis: Basis | None = None

    @cached_property
    def _response(self) -> Response:
        return self.spec.response(self.design)

    @cached_property
    def _frame(self) -> Features:
        constant = (self.spec.intercept_scaling or 1.0) if self.spec.intercept else None
        kind = RowSpanFeatures if self.works_in_row_span else Features
        return kind(self.design, self._free_intercept, constant)

    @cached_property
    def works_in_row_span(self) -> bool:
        """Whether the features are replaced by one column a row, and never made dense."""
        least_penalty = min(self.values) * self._response.unit / self._response.weight.max()
        return RowSpanFeatures.suits(self.design, self._free_intercept, least_penalty)

    def _estimator(self, candidate: int) -> Estimator:
        value = self.values[candidate]
        if value not in self._estimators:
            response = self._response
            problem = Problem(
                response.family,
                self._frame.features,
                response.y,
                response.weight,
                value * response.unit,
                self._free_intercept,
                self.design.blocks.threads,
            )
            self._basis = self._basis or Basis.of(problem)
            solved = fit(problem, self._basis, None if problem.damping else self._start(value))
            self._report(doubts_about(solved))
            if not problem.damping:
                self._coefs[value] = solved.coef
            self._make_room(solved)
            self._estimators[value] = Estimator(solved, self._frame, response)
        return self._estimators[value]

    def _start(self, value: float) -> Floats | None:
        """The coefficients of the nearest penalty so far."""
        nearest = min(self._coefs, key=lambda known: abs(np.log(known / value)), default=None)
        return None if nearest is None else self._coefs[nearest]

    def _make_room(self, solved: Fit) -> None:
        """Forget the oldest candidates, so that a long grid on many rows stays small."""
        size = solved.inverse.root.size + 4 * solved.curvature.size + 12 * self.design.n_rows
        if solved.inverse.basis is not self._basis:
            size += solved.inverse.basis.features.size
        while len(self._estimators) * size > _KEPT_FLOATS:
            oldest = next(iter(self._estimators))
            del self._estimators[oldest]
            self._held_out.pop(oldest, None)

    def _report(self, doubts: set[str]) -> None:
        for code in sorted(doubts):
            self.note(code, _MESSAGES[code])

    def without(self, row_sets: RowSets, candidate: int) -> FoldModels:
        with serial_blas():
            estimator = self._estimator(candidate)
            full, problem = estimator.fit, estimator.problem
            folds = Folds.of(problem, self._frame, self._response, row_sets)
            coef = np.repeat(full.coef[None], len(row_sets), axis=0)
            if len(row_sets.rows):
                first = estimator.first

                def solve(part: slice) -> tuple[slice, Solved]:
                    return part, converge(full, first, folds[np.arange(part.start, part.stop)])

                batches = slices(len(row_sets), problem.sets_at_once)
                with progress("Refining", len(row_sets)) as advance:
                    for part, solved in spread(solve, batches, problem.threads):
                        coef[part] = solved.coef
                        self._report(solved.doubts)
                        advance(len(solved.coef))
        return FoldModels(self._frame, row_sets, folds.shifts, coef, self._outputs)

    def _outputs(self, scores: Floats, margin: Floats | float = 0.0) -> Floats:
        outputs = self._response.family.outputs(scores, margin)
        outputs[np.isnan(scores[..., 0, :])] = np.nan
        return outputs

    def _held_out_scores(self, candidate: int) -> _HeldOutScores:
        value = self.values[candidate]
        if value not in self._held_out:
            with serial_blas():
                estimator = self._estimator(candidate)
                scores, radius = estimator.estimates()
                # Rows with no radius go first, since they may hold most of the deviance.
                rows = np.flatnonzero(np.isinf(radius))
                rows = rows if len(rows) else estimator.doubtful(scores, radius)
                while len(rows):
                    scores[rows] = self.without(RowSets.singles(rows), candidate).own_scores()
                    radius[rows] = 0
                    rows = estimator.doubtful(scores, radius)
            self._held_out[value] = _HeldOutScores(np.ascontiguousarray(scores.T), radius)
        return self._held_out[value]

    def passes(self, folds: RowSets | None, candidates: Sequence[int]) -> Iterator[Pass]:
        if folds is not None:
            yield from super().passes(folds, candidates)
            return
        for candidate in sorted(candidates, key=lambda index: -self.values[index]):
            found, estimator = self._held_out_scores(candidate), self._estimator(candidate)
            yield stored_pass(
                "bounded",
                candidate,
                self._outputs(found.scores),
                low=self._outputs(found.scores, -found.radius),
                high=self._outputs(found.scores, found.radius),
                leverage=estimator.first.mean_leverage,
                fitted=self._outputs(estimator.fitted),
            )

    def pairs(self, removed: Ints, candidate: int) -> Callable[[Block], Array]:
        scores = self._held_out_scores(candidate).scores
        with serial_blas():
            pairs = Pairs(self._estimator(candidate), scores, removed)
        return lambda block: self._outputs(pairs.on(block))

    def pass_cost(self, n_sets: int, size: int) -> float:
        n_rows, n_classes = self.design.n_rows, self.design.n_classes or 2
        width = min(self.design.n_columns, n_rows) * (1 if n_classes == 2 else n_classes)
        fits = len(self.values) * 3e-9 * width**2 * (n_rows + width)
        return fits + (super().pass_cost(n_sets, size) if size > 1 else 0)

    def set_cost(self, size: int) -> float:
        n_rows, width = self._frame.features.shape
        n_classes = self.design.n_classes or 2
        n_scores = 1 if n_classes == 2 else n_classes
        return n_scores * (5e-5 + n_rows * (4e-8 + 1e-9 * width) + 1e-6 * width)
