"""Each fold's principal axes, from its scatter or, if X is wide, its rows' inner products."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from leaveout._data.arrays import to_host
from leaveout._data.hashing import row_hashes
from leaveout._data.row_sets import RowSets, kept_rows
from leaveout._engines.base import Engine
from leaveout._engines.linalg.eigenpairs import lanczos_steps, leading_eigenpairs
from leaveout._engines.neighbors.ranking import draw_tags
from leaveout._engines.scatter import FoldScatter, Scatter, distances
from leaveout._engines.small_fits import MOST_QUERIES, FoldFeatures, SmallFit
from leaveout._engines.stacked import Predict, StackedEngine
from leaveout._steps.design import Design
from leaveout._types import Array, Floats, Ints, Mask

# A number of components, a fraction of the variance, or None for all.
Size = int | float | None


@dataclass(frozen=True)
class PcaSpec:
    """`small_fit` is the model after the components. On all rows, and so for each hard fold,
    scikit-learn's `analysis` finds those, and the model's own `engine` follows."""

    whiten: bool
    analysis: Callable[..., Any]
    small_fit: SmallFit
    engine: Callable[..., Engine]
    inner: Any
    ignores_empty_axes: bool


class PcaEngine(StackedEngine):
    """Each candidate's value is its `Size`, and the value of the model that follows."""

    spec: PcaSpec
    _steps = (0, 0)  # For how many axes Lanczos's method was tried, and the steps that it took.

    @cached_property
    def _scatter(self) -> Scatter:
        return Scatter(to_host(self.design.whole.X), self.design.steps.gaps)

    @cached_property
    def _tags(self) -> Ints:
        whole = self.design.whole
        return draw_tags(row_hashes(whole.X), whole.y, whole.weight, self.seed)

    @property
    def diagnoser(self) -> type[StackedEngine]:
        return PcaDistances

    def outputs(self, table: Ints, X: Floats, values: Sequence[tuple[Size, Any]]) -> Floats:
        design, removed = self.design, self.rows_at(table)
        steps = design.affine(table, removed)
        fold = FoldScatter(self._scatter, removed, steps.fill, steps.scale)
        kept = kept_rows(table, design.n_rows)
        total = np.vecdot(fold.squares, fold.units**2)[:, None]
        squares, axes = self._axes(fold, kept, total, {size for size, _ in values})
        features = fold.centred(X) * (~steps.lost / steps.scale)[:, None]
        unit = np.sqrt(squares / (fold.count[:, None] - 1)) if self.spec.whiten else 1 + 0 * squares
        rows, points = fold.project(axes) / unit[..., None], features @ axes.mT / unit[:, None]
        allowed = np.minimum(fold.count, (~steps.lost).sum(axis=1))
        rank = np.minimum(fold.count - 1, (fold.units > 0).sum(axis=1))
        usable = np.isfinite(squares).cumprod(axis=1).sum(axis=1) * ~fold.unsure
        outputs = np.full((len(values), *points.shape[:2], self.n_outputs), np.nan)
        for slot, (size, value) in enumerate(values):
            counts = _counts(size, squares / total, allowed)
            if self.spec.ignores_empty_axes:
                counts = np.where(counts <= allowed, np.minimum(counts, rank), np.inf)
            for count in np.unique(counts[(counts > 0) & (counts <= usable)]).astype(int):
                sets: Any = (counts == count) & (counts <= usable)
                sets = slice(None) if sets.all() else sets
                own = rows[sets, :count], points[sets, :, :count]
                scores = FoldFeatures(design, table[sets], *own, lambda: self._tags)
                outputs[slot, sets] = self._finish(
                    scores, value, features[sets], axes[sets, :count]
                )
        return outputs

    def _finish(self, scores: FoldFeatures, value: Any, features: Floats, axes: Floats) -> Floats:
        return self.spec.small_fit(scores, self.spec.inner, value)

    def _axes(
        self, fold: FoldScatter, kept: Mask, total: Floats, sizes: set[Size]
    ) -> tuple[Floats, Floats]:
        """The (sets, axes) sums of squared scores, and (sets, axes, columns) axes."""
        wide = self.design.n_columns > self.design.n_rows
        matrices = fold.inner_products(kept, self.design.steps.refitted) if wide else fold.matrix()
        most = np.array([min(matrices.shape[1], fold.count[0] - 1)])
        shares = np.zeros((1, 1))
        if fractions := any(isinstance(size, float) for size in sizes):
            shares = np.linalg.eigvalsh(np.nan_to_num(matrices[:1]))[:, ::-1] / total[0]
        # Other folds may need a few more axes than the first, for the same fraction.
        wanted = max(_counts(size, shares, most)[0] for size in sizes) + 3 * fractions
        count = max(1, int(min(wanted, most[0])))
        if count != self._steps[0]:
            self._steps = count, lanczos_steps(matrices[0], count)

        def across(vectors: Floats) -> Floats:
            return fold.loadings(np.pad(vectors, [(0, 0), (0, 0), (0, fold.extra.shape[1])]))

        def times(vectors: Floats) -> Floats:
            if not wide:
                return fold.loadings(fold.scores(vectors))
            return fold.project(across(centred(vectors))) * kept[:, None]

        def centred(vectors: Floats) -> Floats:
            mean = np.matvec(vectors, kept) / fold.count[:, None]
            return (vectors - mean[..., None]) * kept[:, None]

        squares, vectors = leading_eigenpairs(matrices, *self._steps, times)
        return squares, across(centred(vectors)) / np.sqrt(squares)[..., None] if wide else vectors

    def on_all_rows(self, value: tuple[Size, Any]) -> Predict:
        design, spec, steps = self.design, self.spec, self.design.steps.full
        features = steps.apply(to_host(design.whole.X))
        analysis = spec.analysis(value[0], whiten=spec.whiten, svd_solver="full")
        rows = analysis.set_output(transform="default").fit_transform(features)
        predict = self._after(analysis, rows, value[1])
        return lambda X: predict(steps.apply(to_host(X)))

    def _after(self, analysis: Any, rows: Floats, value: Any) -> Predict:
        design = Design.plain(replace(self.design.whole, X=rows), self.design.classes, 1)
        engine = self.spec.engine(design, self.spec.inner, [value], self.seed)
        model = engine.without(RowSets.nothing(), 0)

        def predict(features: Array) -> Floats:
            outputs = model.predict(analysis.transform(features))[0]
            self.take_notes(engine)
            return outputs

        return predict

    def width(self, size: int, points: int) -> int:
        n_rows, width = self.design.n_rows, self.design.n_columns
        return (min(n_rows, width) + size + points) * width + n_rows * (
            min(points, MOST_QUERIES) + self._most
        )

    @property
    def _most(self) -> int:
        sizes = (size if isinstance(size, int) else 20 for size, _ in self.values)
        return min(max(sizes), self.design.n_columns)

    def set_cost(self, size: int) -> float:
        n_rows, width = self.design.n_rows, self.design.n_columns
        axes = 1e-5 + min(n_rows, width) * (
            6e-8 * min(n_rows, width) + 1e-10 * width * (n_rows + size)
        )
        return axes / len(self.values) + 3e-6 + 1e-8 * n_rows * (self._most + size)


class PcaDistances(PcaEngine):
    """Its outputs are the `distances` of each row from the components."""

    n_outputs = 3

    def _finish(self, scores: FoldFeatures, value: Any, features: Floats, axes: Floats) -> Floats:
        lengths = np.sqrt(np.matvec(scores.rows**2, scores.kept))[:, None]
        residual = features - features @ axes.mT @ axes
        return distances(scores.kept.sum(axis=1), scores.points / lengths, residual)

    def _after(self, analysis: Any, rows: Floats, value: Any) -> Predict:
        sizes = analysis.singular_values_
        real = sizes > 1e-12 * sizes[0]
        axes = analysis.components_[real]

        def predict(features: Array) -> Floats:
            centred = features[None] - analysis.mean_
            points = centred @ axes.T
            residual = centred - points @ axes
            return distances(np.array([len(rows)]), points / sizes[real], residual)[0]

        return predict


def _counts(size: Size, shares: Floats, allowed: Floats) -> Floats:
    """How many components each fold keeps, given their (sets, axes) shares of the variance."""
    if isinstance(size, float):
        return 1.0 + (shares.cumsum(axis=1) <= size).sum(axis=1)
    return allowed if size is None else np.full(len(allowed), float(size))
