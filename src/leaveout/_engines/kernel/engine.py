"""Closed forms where a fold keeps the kernel matrix of all rows, and fold solves elsewhere."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from leaveout._data.blocks import Block
from leaveout._data.row_sets import RowSets
from leaveout._data.splits import Splits
from leaveout._engines.base import HeldOut, Pass, stored_pass
from leaveout._engines.dual import smoother_set_cost
from leaveout._engines.kernel.estimates import estimate
from leaveout._engines.kernel.folds import KernelModels, iterates
from leaveout._engines.kernel.forward import forward_outputs, shares_factor
from leaveout._engines.kernel.system import KernelSpec, KernelSystem
from leaveout._steps.design import Design
from leaveout._types import Array, Floats, Ints

# Leave-one-out stays exact while a kernel for each row takes less than this.
_EXACT_SECONDS = 1.0


def worth_estimating(spec: KernelSpec, design: Design) -> bool:
    """Whether solving each row's fold would be slow."""
    # Without a formula for its derivatives, each of up to three for a column costs a kernel.
    saves = spec.kernel.rbf_gamma(1) is not None or 3 * design.n_columns < design.n_rows
    slow = design.n_rows * _fold_seconds(spec, design, 1) > _EXACT_SECONDS
    return _all_folds_differ(spec, design) and saves and slow


def _all_folds_differ(spec: KernelSpec, design: Design) -> bool:
    shifts = not spec.kernel.stationary
    moves = any((c.stretched or (c.shifted and shifts)) and not c.jumps for c in design.columns)
    return moves or len(design.steps.gaps) > 0


def _fold_seconds(spec: KernelSpec, design: Design, size: int) -> float:
    """About how long a fold of `size` rows takes with a kernel of its own, for one alpha."""
    rows, columns, other = design.n_rows, design.n_columns, spec.kernel.rbf_gamma(1) is None
    solving = 2.5e-9 if iterates(rows, size, design.head.y.shape[1]) else 5e-9 + 5e-12 * rows
    building = 3e-9 + 1e-11 * columns + other * (5e-9 + 2e-10 * columns)
    return 1.5e-4 + other * 3e-4 + rows**2 * (building + solving)


class KernelEngine(KernelSystem):
    """Candidate values are alphas."""

    linear_in_y = True

    def without(self, row_sets: RowSets, candidate: int) -> KernelModels:
        return KernelModels(self, row_sets, [self.values[candidate]])

    def passes(self, folds: RowSets | None, candidates: Sequence[int]) -> Iterator[Pass]:
        alphas = [self.values[candidate] for candidate in candidates]
        if folds is None and not self.spec.center_y and not self.design.steps.refitted:
            for candidate, alpha in zip(candidates, alphas, strict=True):
                yield self.smoother(alpha).one_out(candidate, alpha)
        elif folds is None and self.method == "approximate":
            outputs, limits = estimate(self, alphas)
            parts = np.array([outputs, outputs - limits, outputs + limits])
            width = outputs[:, 0].size
            yield Pass(
                "bounded", candidates, lambda block: HeldOut(*parts[:, :, block.rows]), width
            )
        else:
            sets = self.sets_of(folds)
            outputs = KernelModels(self, sets, alphas).by_alpha()[:, np.argsort(sets.rows)]
            for candidate, own in zip(candidates, outputs, strict=True):
                yield stored_pass("exact", candidate, own)

    def under(self, splits: Splits, candidates: Sequence[int]) -> Floats | None:
        alphas = [self.values[candidate] for candidate in candidates]
        return forward_outputs(self, splits, alphas) if shares_factor(self, splits) else None

    def under_cost(self, splits: Splits) -> float:
        if not shares_factor(self, splits):
            return super().under_cost(splits)
        return len(self.values) * 3 * _fold_seconds(self.spec, self.design, self.design.n_rows)

    def pairs(self, removed: Ints, candidate: int) -> Callable[[Block], Array] | None:
        alpha, targets = self.values[candidate], self.targets
        quick = self.smoother(alpha).two_out(removed, alpha)

        def with_means(block: Block) -> Floats:
            return self.with_means(quick(block), targets[removed, None] + targets[block.rows])

        return with_means if self.spec.center_y else quick

    def pass_cost(self, n_sets: int, size: int) -> float:
        if self.method == "approximate":
            return 3e-10 * self.design.n_rows**3 + 8e-7 * self.design.n_rows**2
        return super().pass_cost(n_sets, size)

    def set_cost(self, size: int) -> float:
        design, rows = self.design, self.design.n_rows
        closed = smoother_set_cost(size, rows) + 2e-9 * size * rows
        if not design.steps.refitted:
            return closed
        # Otherwise only a set with an extreme of some column has a kernel of its own.
        share = 1 if _all_folds_differ(self.spec, design) else 2 * size * design.n_columns / rows
        return closed + min(share, 1) * _fold_seconds(self.spec, design, size)
