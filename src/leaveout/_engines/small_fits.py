"""Small models, fitted side by side on features that each fold has made for itself."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from leaveout._data.row_sets import kept_rows
from leaveout._engines.discriminant import Spread
from leaveout._engines.glm import LogisticSpec
from leaveout._engines.linalg.small_systems import guarded_inverse
from leaveout._engines.neighbors.ranking import Neighbours
from leaveout._engines.neighbors.votes import Ballot
from leaveout._engines.penalised.newton import LogisticStack, with_constant
from leaveout._engines.ridge import RidgeSpec
from leaveout._steps.design import Design
from leaveout._types import Floats, Ints, Mask

_LEAST_MARGIN = 1e-7
_WEAK_PENALTY = 1e-3
_TIE = 1e-9
# For more points than this, a fit with its own search tree is quicker than all distances.
MOST_QUERIES = 100


@dataclass(frozen=True)
class FoldFeatures:
    """What the fits without each row of a (sets, size) `table` work on.

    Attributes
    ----------
    rows : (sets, columns, rows)
        The features of all the design's rows.
    points : (sets, points, columns)
        Those of the points to predict.
    tags : callable
        Gives the order in which equally near rows are taken.
    """

    design: Design
    table: Ints
    rows: Floats
    points: Floats
    tags: Callable[[], Ints] | None = None

    @cached_property
    def kept(self) -> Mask:
        return kept_rows(self.table, self.design.n_rows)

    def with_constant(self, value: float | None) -> tuple[Floats, Floats]:
        return with_constant(self.rows, value), with_constant(self.points.mT, value).mT


# From a model's spec and value, the (sets, points, outputs) outputs.
SmallFit = Callable[[FoldFeatures, Any, Any], Floats]


def ridge(folds: FoldFeatures, spec: Any, alpha: float) -> Floats:
    (rows, points), count = folds.with_constant(spec.intercept), folds.rows.shape[1]
    weight, y = folds.kept * folds.design.weights(), folds.design.whole.y
    level = (weight @ y / weight.sum(axis=1, keepdims=True))[:, None] * spec.intercept
    weighted = rows * weight[:, None]
    gram = weighted @ rows.mT
    squares = np.einsum("sii->si", gram)[:, :count]
    # Least squares drops the directions whose singular values are below its cut.
    level[squares.min(axis=1) < (2 * spec.cut) ** 2 * squares.max(axis=1)] = np.nan
    squares += alpha
    return level + points @ (_inverse(gram) @ (weighted @ (y - level)))


def logistic(folds: FoldFeatures, spec: Any, strength: float) -> Floats:
    response, (rows, points) = spec.response(folds.design), folds.with_constant(spec.constant)
    weight, penalty = response.weights_without(folds.table), np.zeros(rows.shape[:2])
    penalty[:, : rows.shape[1] - spec.free_intercept] = strength * response.unit
    stack = LogisticStack(response.family, response.y, rows, weight, 0 * penalty, penalty)
    # Every fold starts from the first one's fit, projected on its own features.
    first = stack.only(np.arange(1)).solved(np.zeros((1, response.family.n_scores, rows.shape[1])))
    start = first[0] @ rows[0] @ rows.mT @ _inverse(rows @ rows.mT)
    coef = stack.solved(np.nan_to_num(start))
    if strength < _WEAK_PENALTY:
        # The model's own engine deals with folds that are separable or undetermined.
        coef[np.isnan(_inverse(stack.hessian(rows, coef @ rows, penalty))[:, 0, 0])] = np.nan
    return response.family.outputs(coef @ points.mT)


def discriminant(folds: FoldFeatures, spec: Any, shrinkage: Any) -> Floats:
    classes = []
    for code in range(folds.design.n_classes or 0):
        members = folds.design.whole.y == code
        rows, kept = folds.rows.compress(members, axis=2), folds.kept[:, members]
        mean = np.matvec(rows, kept) / kept.sum(axis=1, keepdims=True)
        rows = (rows - mean[..., None]) * kept[:, None]
        classes.append(Spread(kept.sum(axis=1), mean, rows @ rows.mT, partial(_fourth, rows)))
    return spec.probabilities(classes, folds.points, shrinkage)


def neighbours(folds: FoldFeatures, spec: Any, k: int) -> Floats:
    y, power = folds.design.whole.y, 1 + (spec.metric == "euclidean")
    ballot = Ballot(y, folds.design.n_classes, -spec.by_distance)
    if folds.points.shape[1] > MOST_QUERIES or k > len(y):
        return np.full((*folds.points.shape[:2], ballot.n_outputs), np.nan)
    lengths = np.where(folds.kept, 0.0, np.inf)[:, None].repeat(folds.points.shape[1], axis=1)
    for own, others in zip(folds.points.transpose(2, 0, 1), folds.rows.swapaxes(0, 1), strict=True):
        lengths += abs(own[..., None] - others[:, None]) ** power
    lengths = lengths.reshape(-1, len(y)) ** (1 / power)
    slack = _TIE * abs(folds.rows[:, 0]).mean(axis=1).repeat(folds.points.shape[1])[:, None]
    beyond = lengths - np.partition(lengths, k - 1, axis=1)[:, k - 1, None]
    if ((tied := abs(beyond) <= slack).sum(axis=1) > 1).any() and folds.tags:
        # Rows that tie for the last place go by their tags, as in the neighbours' own engine.
        beyond = np.where(tied, folds.tags() / len(y) * slack, beyond)
    rows = np.argpartition(beyond, k - 1, axis=1)[:, :k]
    rows = np.take_along_axis(rows, np.take_along_axis(lengths, rows, 1).argsort(axis=1), 1)
    near = np.take_along_axis(lengths, rows, 1)
    outputs = ballot.outputs(Neighbours(rows, near * (near > slack)), [k])[0]
    outputs[~np.isfinite(near[:, -1])] = np.nan
    return outputs.reshape(*folds.points.shape[:2], -1)


def linear_fit(spec: Any) -> tuple[Callable[..., Floats] | None, bool]:
    """A linear model's held-out outputs from any features, and whether its intercept is free."""
    fit: SmallFit
    if type(spec) is RidgeSpec:
        # The fit takes its columns for orthogonal. Others can be nearer to the cut by this much.
        fit, free, spec = ridge, spec.intercept, replace(spec, cut=1e4 * spec.cut)
    elif type(spec) is LogisticSpec:
        fit, free = logistic, spec.free_intercept
    else:
        return None, False

    def held_out(design: Design, table: Ints, rows: Floats, value: float) -> Floats:
        points = np.take_along_axis(rows, table[:, None], axis=2).mT
        return fit(FoldFeatures(design, table, rows, points), spec, value)

    return held_out, free


def _fourth(rows: Floats, weights: Floats) -> Floats:
    return (np.vecmat(weights, rows**2) ** 2).sum(axis=1)


def _inverse(matrices: Floats) -> Floats:
    """The inverses of positive definite matrices, and NaN where one is nearly singular."""
    units = np.sqrt(np.einsum("sii->si", matrices))[..., None]
    inverses, margins = guarded_inverse(np.nan_to_num(matrices / units / units.mT))
    inverses[margins < _LEAST_MARGIN] = np.nan
    return inverses / units / units.mT
