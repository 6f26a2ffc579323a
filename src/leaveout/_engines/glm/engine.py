"""The engine for logistic and Poisson regression."""

from functools import cached_property
from typing import cast

import numpy as np

from leaveout._engines.glm.estimates import LEAST_STEPPED_FOLDS, GlmFit
from leaveout._engines.glm.first_step import largest_stepped
from leaveout._engines.glm.hessian import HessianBasis
from leaveout._engines.glm.newton import fit
from leaveout._engines.glm.problem import Problem
from leaveout._engines.glm.relabelled import held_out_scores
from leaveout._engines.glm.row_span import RowSpanFeatures
from leaveout._engines.glm.specs import LogisticSpec, PoissonSpec, Response
from leaveout._engines.linear.features import Features
from leaveout._engines.linear.path import PathEngine
from leaveout._threads import serial_blas
from leaveout._types import Floats, Ints

# Beyond this the pass for each labelling is as quick.
_MOST_RELABELLED_ROWS = 600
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


class GlmEngine(PathEngine):
    spec: LogisticSpec | PoissonSpec
    messages = _MESSAGES
    _basis: HessianBasis | None = None

    @cached_property
    def _response(self) -> Response:
        return self.spec.response(self.design)

    @cached_property
    def features(self) -> Features:
        kind = RowSpanFeatures if self.works_in_row_span else Features
        return kind(self.design, self.spec.free_intercept, self.spec.constant, len(self.values) > 1)

    @cached_property
    def works_in_row_span(self) -> bool:
        """Whether the features are replaced by one column a row, and never made dense."""
        least_penalty = min(self.values) * self._response.unit / self._response.weight.max()
        return RowSpanFeatures.suits(self.design, self.spec.free_intercept, least_penalty)

    def new_fit(self, value: float, start: GlmFit | None) -> GlmFit:
        response, threads = self._response, self.design.blocks.threads
        data = self.features.values, response.y, response.weight
        problem = Problem(
            response.family, *data, value * response.unit, self.spec.free_intercept, threads
        )
        self._basis = self._basis or HessianBasis.of(problem)
        # Where only the damping holds the coefficients, they are no start for another fit.
        warm = start and not (problem.damping or start.full.problem.damping)
        full = fit(problem, self._basis, start.full.coef if start and warm else None)
        return GlmFit(full, self.features, response)

    def link(self, scores: Floats, margin: Floats | float = 0.0) -> Floats:
        outputs = self._response.family.outputs(scores, margin)
        outputs[np.isnan(scores[..., 0, :])] = np.nan
        return outputs

    def relabelled(self, codes: Ints, candidate: int, classes_only: bool) -> Floats | None:
        response, features, n_rows = self._response, self.features, self.design.n_rows
        plain = self.design.n_classes == 2 and not response.balanced and not features.masks.size
        small = 3 * features.width < n_rows <= _MOST_RELABELLED_ROWS and not self.works_in_row_span
        if not (plain and small and (response.weight == 1).all()):
            return None
        fit = cast(GlmFit, self.fit(candidate))
        folds, problem = fit.first.folds(np.arange(n_rows)), fit.full.problem
        if problem.damping or folds.other_model.any():
            return None
        penalties = problem.penalty * folds.penalty_factor
        with serial_blas():
            scores = [held_out_scores(features.values, y, penalties, classes_only) for y in codes]
        return self.link(np.array(scores)[:, None])

    @property
    def _n_scores(self) -> int:
        n_classes = self.design.n_classes or 2
        return 1 if n_classes == 2 else n_classes

    def pass_cost(self, n_sets: int, size: int) -> float:
        n_rows, n_columns, n_scores = self.design.n_rows, self.design.n_columns, self._n_scores
        rank = min(n_columns, n_rows) * n_scores
        steps = 6e-3 + 5e-11 * rank**2 * (n_rows + rank) + 1e-7 * n_rows * n_columns * n_scores
        small = size <= largest_stepped(n_rows, n_columns + 1, n_scores)
        partition = n_sets >= LEAST_STEPPED_FOLDS and abs(n_rows / n_sets - size) < 1
        stepped = size == 1 or (small and partition)
        # The smaller the folds' leverage, the fewer are left to solve after the steps.
        solved = min(1, size * (2 * rank / n_rows) ** 2) if stepped else 1
        return len(self.values) * (steps + solved * n_sets * self.set_cost(size))

    def set_cost(self, size: int) -> float:
        n_rows = self.design.n_rows
        width = n_rows if self.works_in_row_span else self.design.n_columns + 1
        return self._n_scores * (5e-5 + n_rows * (4e-8 + 1e-9 * width) + 1e-6 * min(width, n_rows))
