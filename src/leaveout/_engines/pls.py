"""Partial least squares: the iterations of all folds side by side, one component at a time.

The targets stand beside the features as further columns, which no direction uses. One product then
gives a component's loadings on both.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from leaveout._data.arrays import to_host
from leaveout._engines.scatter import LEAST_SHARE_LEFT, FoldScatter, Scatter, distances
from leaveout._engines.stacked import StackedEngine
from leaveout._types import Floats, Ints

# A correlation of a feature with what is left of a target is rounding error below this.
_NO_CORRELATION = 1e-14
# So is this share of the squared scores, if the earlier components account for the rest.
_NOTHING_NEW = 1e-22


@dataclass(frozen=True)
class PlsSpec:
    """With several targets, the power method stops by `tolerance`, where scikit-learn's does."""

    scale: bool
    tolerance: float
    most_steps: int


class PlsEngine(StackedEngine):
    """Each candidate's value is its number of components."""

    spec: PlsSpec

    @cached_property
    def _columns(self) -> Floats:
        return np.hstack([to_host(self.design.whole.X), self.design.whole.y])

    @cached_property
    def _scatter(self) -> Scatter:
        return Scatter(self._columns, self.design.steps.gaps)

    @property
    def diagnoser(self) -> type[StackedEngine]:
        return PlsDistances

    def outputs(self, table: Ints, X: Floats, values: Sequence[int]) -> Floats:
        fold, scale, points, most = self._start(table, X, max(values))
        width = self.design.n_columns
        total = np.repeat(fold.mean[:, None, width:], X.shape[1], axis=1)
        outputs = np.full((len(values), *total.shape), np.nan)
        for count, (scores, loadings) in enumerate(self._components(fold, points, most), 1):
            total += scores * loadings[..., width:] * scale[:, None, width:]
            outputs[np.equal(values, count)] = total
        return outputs

    def _start(self, table: Ints, X: Floats, most: int) -> tuple[FoldScatter, Floats, Floats, Ints]:
        """The folds, their columns' scales, the features of X, and the components each can have."""
        design, removed = self.design, self._columns[table]
        steps, targets = design.affine(table, removed[..., : design.n_columns]), design.whole.y
        ones = np.ones((len(table), targets.shape[1]))
        scale = np.hstack([steps.scale, ones])
        fold = FoldScatter(self._scatter, removed, np.hstack([steps.fill, ones]), scale)
        if self.spec.scale:
            varies = fold.units > 0
            scale = np.where(varies, np.sqrt(fold.squares / (fold.count[:, None] - 1)), scale)
            fold.units = varies / scale
        allowed = np.minimum(fold.count * (fold.count > 1), (~steps.lost).sum(axis=1))
        if not table.size and most > allowed[0]:
            raise ValueError(
                f"n_components={most} is more than {design.n_rows} rows of {design.n_columns} "
                f"columns allow. Choose at most {allowed[0]:.0f}."
            )
        points = fold.centred(np.pad(X, [(0, 0), (0, 0), (0, targets.shape[1])]))
        points *= (np.hstack([~steps.lost, 0 * ones]) / scale)[:, None]
        return fold, scale, points, np.minimum(allowed * ~fold.unsure, most).astype(np.intp)

    def _components(
        self, fold: FoldScatter, points: Floats, most: Ints
    ) -> Iterator[tuple[Floats, Floats]]:
        """The (sets, points, 1) scores and (sets, 1, columns) loadings of each component in turn.

        The fitted rows' scores have length 1. They are 0 once the features explain nothing more.
        """
        width, (n_sets, n_points, n_columns) = self.design.n_columns, points.shape
        targets = np.eye(n_columns - width, n_columns, width)[None]
        features = np.arange(n_columns) < width
        cross = fold.loadings(fold.scores(targets)) * features
        lengths = np.sqrt(abs(fold.squares)) * fold.units
        noise = _NO_CORRELATION * lengths[:, None] * lengths[:, width:, None]
        n_rows = len(fold.whole.factor) + fold.extra.shape[1]
        earlier = np.empty((n_sets, most.max(), n_rows + n_points))
        for done in range(most.max()):
            open_ = (abs(cross) > noise).any(axis=2)
            direction, active = self._direction(cross, open_), open_.any(axis=1)
            scores = np.concatenate([fold.scores(direction), direction @ points.mT], axis=2)
            own, basis = scores[..., :n_rows], earlier[:, :done]
            before = np.vecdot(own, own)[:, 0]
            # Twice if much cancels, since what is left is then not yet orthogonal.
            for _ in range(2):
                shares = fold.signed(own) @ basis[..., :n_rows].mT
                scores -= shares @ basis
                square = np.vecdot(fold.signed(own), own)[:, 0]
                if not (np.vecdot(shares, shares)[:, 0] > 10 * square).any():
                    break
            after = np.vecdot(own, own)[:, 0]
            active &= after > _NOTHING_NEW * before
            sure = (square > LEAST_SHARE_LEFT * after) | ~active
            factor = active / np.sqrt(np.where(active & sure, square, 1))
            scores *= np.where(sure & (done < most), factor, np.nan)[:, None, None]
            earlier[:, done] = scores[:, 0]
            loadings = fold.loadings(own)
            cross -= loadings[..., width:].mT * (loadings * features)
            yield scores[..., n_rows:].mT, loadings

    def _direction(self, cross: Floats, open_: Floats) -> Floats:
        """The leading right singular vector of each (targets, columns) matrix, at any length."""
        if cross.shape[1] == 1:
            return cross
        inner = cross @ cross.mT
        mix = np.eye(cross.shape[1])[open_.argmax(axis=1)]
        moving = np.flatnonzero(open_.any(axis=1))

        def squared(vectors: Floats) -> Floats:
            return np.vecdot(vectors, np.matvec(inner[moving], vectors))[:, None]

        mix[moving] /= np.sqrt(squared(mix[moving]))
        for _ in range(self.spec.most_steps - 1):
            new = np.matvec(inner[moving], mix[moving])
            new /= np.sqrt(squared(new))
            change, mix[moving] = squared(new - mix[moving])[:, 0], new
            if not len(moving := moving[change >= self.spec.tolerance]):
                break
        return mix[:, None] @ cross

    def width(self, size: int, points: int) -> int:
        return (2 + size + points + max(self.values) // 2) * self._columns.shape[1]

    def set_cost(self, size: int) -> float:
        n_rows, width, most = self.design.n_rows, self.design.n_columns, max(self.values)
        product = 2e-10 * width * (min(n_rows, width) + 10 * size + 100)
        return (3e-6 + most * (1e-6 + product)) / len(self.values)


class PlsDistances(PlsEngine):
    """Its outputs are the `distances` of each row from the fit."""

    n_outputs = 3

    def outputs(self, table: Ints, X: Floats, values: Sequence[int]) -> Floats:
        fold, _, points, most = self._start(table, X, max(values))
        width, found = self.design.n_columns, []
        residual = points[..., :width].copy()
        outputs = np.full((len(values), *points.shape[:2], 3), np.nan)
        for scores, loadings in self._components(fold, points, most):
            found.append(scores)
            residual -= scores * loadings[..., :width]
            outputs[np.equal(values, len(found))] = distances(
                fold.count, np.dstack(found), residual
            )
        return outputs
