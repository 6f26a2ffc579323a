"""Linear and quadratic discriminants: each class's mean and scatter, less the rows left out."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import iadd
from typing import Any

import numpy as np
from scipy.special import softmax

from leaveout._data.arrays import to_host
from leaveout._engines.scatter import FoldScatter, Scatter
from leaveout._engines.stacked import DelegatingEngine, Predict
from leaveout._types import Array, Floats, Ints

# A correlation matrix with an eigenvalue below this leaves too few digits.
_LEAST_EIGENVALUE = 2e-8


@dataclass(frozen=True)
class Spread:
    """One class in each fold: (sets,) rows, their mean, and their scatter matrix.

    Given a weight for each column, `fourth` sums the squares of the rows' weighted squared lengths.
    """

    count: Floats
    mean: Floats
    scatter: Floats
    fourth: Callable[[Floats], Floats]

    def or_standard(self) -> "Spread":
        """Finite figures where a fold has none of the class, which then has no weight."""
        if not (absent := self.count == 0).any():
            return self
        return Spread(
            self.count + absent,
            np.where(absent[:, None], 0, self.mean),
            np.where(absent[:, None, None], np.eye(self.mean.shape[1]), self.scatter),
            lambda weights: np.where(absent, 0, self.fourth(weights)),
        )

    def covariance(
        self, shrinkage: float | str | None, toward_one: bool, weight: Array = 1.0
    ) -> Floats:
        """Shrunk toward the mean variance, or 1, or by Ledoit and Wolf's rule if "auto".

        It is multiplied by each set's `weight`.
        """
        weight, count = np.reshape(weight, (-1, 1)), self.count[:, None]
        diagonal, share = np.einsum("sii->si", self.scatter) / count, np.zeros((1, 1))
        target = 1.0 if toward_one else diagonal.mean(axis=1, keepdims=True)
        if isinstance(shrinkage, str):
            units = np.where(diagonal > 0, diagonal, 1)
            weights, typical = (diagonal > 0) / units, (diagonal > 0).mean(axis=1)
            squares = np.vecdot(weights, np.matvec(self.scatter**2, weights)) / self.count**2
            noise = (self.fourth(weights) / self.count - squares) / self.count
            distance = squares - diagonal.shape[1] * typical**2
            share = np.where(distance > 0, np.minimum(noise / distance, 1), 0)[:, None]
            target = typical[:, None] * units
        elif shrinkage:
            share += shrinkage
        shrunk = self.scatter * (weight * (1 - share) / count)[..., None]
        np.einsum("sii->si", shrunk)[:] += weight * share * target
        return shrunk


@dataclass(frozen=True)
class DiscriminantSpec:
    """A candidate's value is its shrinkage, or with `by_svd` a quadratic model's `reg_param`."""

    quadratic: bool
    by_svd: bool
    priors: tuple[float, ...] | None
    tolerance: float
    fit: Callable[..., Predict]
    unbiased: bool

    def probabilities(self, classes: Sequence[Spread], points: Floats, value: Any) -> Floats:
        """(sets, points, classes), and NaN where scikit-learn's own fit must decide."""
        counts = np.column_stack([own.count for own in classes])
        shares = counts / counts.sum(axis=1, keepdims=True)
        n_seen = np.count_nonzero(counts, axis=1)
        # Given priors must match the classes that a fold has.
        usable = (n_seen >= (2 if self.priors is None else len(classes))) & (counts.sum(1) > n_seen)
        if len(classes) < 2 or len(self.priors or classes) != len(classes):
            return np.full((*points.shape[:2], len(classes)), np.nan)
        priors = shares if self.priors is None else np.broadcast_to(self.priors, shares.shape)
        if self.unbiased:
            freedom = counts - 1 if self.quadratic else counts - n_seen[:, None] * shares
            gains = zip(classes, (counts / freedom).T[..., None, None], strict=True)
            classes = [replace(own, scatter=own.scatter * gain) for own, gain in gains]
        classes = [own.or_standard() for own in classes]
        if self.quadratic:
            scores = np.dstack([self._density(own, points, value) for own in classes])
        else:
            scores = self._linear(classes, points, value, shares if self.by_svd else priors, priors)
        scores = np.where(counts[:, None] > 0, scores, 0)
        scores[~usable] = np.nan
        return softmax(scores + np.log(priors)[:, None], axis=2)

    def _density(self, own: Spread, points: Floats, value: Any) -> Floats:
        covariance = own.covariance(value, toward_one=self.by_svd)
        white, volume = _whitened(covariance, points - own.mean[:, None], least=self.tolerance)
        volume[own.count < max(2, self.by_svd * points.shape[2])] = np.nan
        return -np.vecdot(white, white) / 2 - volume[:, None]

    def _linear(
        self, classes: Sequence[Spread], points: Floats, value: Any, weights: Floats, priors: Floats
    ) -> Floats:
        parts = (own.covariance(value, False, weights[:, at]) for at, own in enumerate(classes))
        pooled = reduce(iadd, parts)
        means = np.stack([own.mean for own in classes], axis=1)
        vectors = np.concatenate([means, points], axis=1) - priors[:, None] @ means
        cut = self.tolerance**2 if self.by_svd else None
        means, points = np.split(_whitened(pooled, vectors, cut=cut)[0], [len(classes)], axis=1)
        scores = points @ means.mT - np.vecdot(means, means)[:, None] / 2
        if cut is not None and len(classes) > 2:
            # This solver also drops directions in which the class means hardly differ.
            weighted = np.nan_to_num(means) * np.sqrt(priors)[..., None]
            between = np.linalg.eigvalsh(weighted @ weighted.mT)
            between /= between[:, -1:]
            scores[((between > 1e-14) & (between < 2 * cut)).any(axis=1)] = np.nan
        return scores


def _whitened(
    covariance: Floats, vectors: Floats, least: float = 0.0, cut: float | None = None
) -> tuple[Floats, Floats]:
    """(sets, k, columns) vectors in units of each covariance, and half its log determinant.

    They are NaN if it has an eigenvalue up to `least`. Directions are dropped in which the
    correlation matrix has one up to `cut`. `covariance` is overwritten.
    """
    diagonal = np.einsum("sii->si", covariance)
    covariance[broken := ~np.isfinite(diagonal).all(axis=1)] = np.eye(diagonal.shape[1])
    variances, floor = diagonal.copy(), max(_LEAST_EIGENVALUE, 2 * (cut or 0))
    vectors = np.where(broken[:, None, None], np.nan, vectors)
    if cut is not None:
        vectors *= variances[:, None] > 0
        variances[variances == 0] = 1
    with suppress(np.linalg.LinAlgError):
        # The first factor exists only if all eigenvalues are clear of both limits.
        diagonal[:] = variances * (1 - floor) - least
        np.linalg.cholesky(covariance)
        diagonal[:] = variances
        lower = np.linalg.cholesky(covariance)
        for j in range(lower.shape[1]):
            vectors[..., j] -= np.vecdot(vectors[..., :j], lower[:, None, j, :j])
            vectors[..., j] /= lower[:, None, j, j]
        return vectors, np.log(np.einsum("sii->si", lower)).sum(axis=1)
    diagonal[:] = variances
    units = np.sqrt(np.where(variances > 0, variances, 1))
    values, axes = np.linalg.eigh(covariance / units[:, None] / units[..., None])
    dropped = values < (-1 if cut is None else cut / 2)
    unsure = (~dropped & (values < floor)).any(axis=1)
    if least:
        unsure |= np.linalg.eigvalsh(covariance)[:, 0] <= least * (1 + 1e-9)
    roots = np.sqrt(np.where(np.expand_dims(unsure, 1), np.nan, np.where(dropped, np.inf, values)))
    return vectors / units[:, None] @ axes / roots[:, None], np.log(roots * units).sum(axis=1)


class DiscriminantEngine(DelegatingEngine):
    spec: DiscriminantSpec

    @cached_property
    def _classes(self) -> list[Scatter]:
        X, codes, gaps = to_host(self.design.whole.X), self.design.whole.y, self.design.steps.gaps
        return [Scatter(X[codes == code], gaps) for code in np.unique(codes)]

    def outputs(self, table: Ints, X: Floats, values: Sequence[Any]) -> Floats:
        if len(self._classes) < self.n_outputs:
            return np.full((len(values), len(table), X.shape[1], self.n_outputs), np.nan)
        removed, codes = self.rows_at(table), self.design.whole.y[table]
        steps, classes = self.design.affine(table, removed), []
        for code, whole in enumerate(self._classes):
            # Each set's rows of this class come first, so that most of the others can be dropped.
            inside = codes == code
            first = np.argsort(~inside, kind="stable")[:, : inside.sum(axis=1).max()]
            own = np.arange(len(table))[:, None], first
            fold = FoldScatter(whole, removed[own], steps.fill, steps.scale, inside[own])
            mean = np.where(fold.unsure[:, None], np.nan, steps.apply(fold.mean[:, None])[:, 0])
            classes.append(Spread(fold.count, mean, fold.matrix(), fold.fourth))
        return np.array([self.spec.probabilities(classes, steps.apply(X), v) for v in values])

    def width(self, size: int, points: int) -> int:
        design = self.design
        return (design.n_columns + size + points) * design.n_columns + design.n_rows

    def set_cost(self, size: int) -> float:
        width = self.design.n_columns
        return self.n_outputs * (2e-6 + 1e-8 * width**2 + 1e-10 * width**2 * (width / 4 + size))
