"""Small models, fitted side by side on features that each fold has made for itself."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from leaveout._data.row_sets import RowSets, kept_rows
from leaveout._engines.discriminant import Spread
from leaveout._engines.glm import LogisticSpec
from leaveout._engines.linalg.small_systems import guarded_inverse
from leaveout._engines.neighbors.ranking import Neighbours
from leaveout._engines.neighbors.votes import Ballot
from leaveout._engines.ridge import RidgeSpec
from leaveout._steps.design import Design
from leaveout._types import Floats, Ints, Mask

_LEAST_MARGIN = 1e-7
_MOST_NEWTON_STEPS = 40
# Newton's method keeps a Hessian until some row's score has drifted this far.
_MOST_DRIFT = 0.5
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

    def with_constant(self, value: float) -> tuple[Floats, Floats]:
        if not value:
            return self.rows, self.points
        pad = partial(np.pad, constant_values=value)
        return pad(self.rows, [(0, 0), (0, 1), (0, 0)]), pad(self.points, [(0, 0), (0, 0), (0, 1)])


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
    response, sets = spec.response(folds.design), RowSets.uniform(folds.table)
    family, weight = response.family, folds.kept * response.weight
    if response.balanced:
        weight *= response.rebalance(sets)[:, response.kind]
    rows, points = folds.with_constant(spec.intercept * (spec.intercept_scaling or 1.0))
    (n_sets, width, n_rows), n_scores = rows.shape, family.n_scores
    penalty = np.full(width, strength * response.unit)
    penalty[-1] *= not spec.intercept or spec.intercept_scaling is not None

    def newton(coef: Floats, todo: Ints) -> Floats:
        inverse, drift = np.empty((n_sets, *[n_scores * width] * 2)), np.full(n_sets, np.inf)
        for _ in range(_MOST_NEWTON_STEPS):
            own = rows if len(todo) == n_sets else rows[todo]
            found, stale = coef[todo] @ own, drift[todo] > _MOST_DRIFT
            if stale.any():
                inverse[todo[stale]] = _inverse(hessian(found[stale], todo[stale]))
                drift[todo[stale]] = 0
            slope = (family.slope(found, response.y) * weight[todo, None]) @ own.mT
            step = np.matvec(inverse[todo], (slope + penalty * coef[todo]).reshape(len(todo), -1))
            step = step.reshape(-1, n_scores, width)
            moved, reach = abs(step @ own).max(axis=(1, 2)), abs(found).max(axis=(1, 2), initial=4)
            coef[todo] -= step / np.maximum(1, moved / reach)[:, None, None]
            # The error that is left is at most about this move times the drift.
            drift[todo] += moved
            if not len(todo := todo[moved * drift[todo] > 1e-9]):
                break
        coef[todo] = np.nan
        return coef

    def hessian(found: Floats, sets: Ints) -> Floats:
        own, bends = rows[sets], family.curvature(found.swapaxes(0, 1).reshape(n_scores, -1))
        bends = bends.reshape(n_scores, n_scores, -1, 1, n_rows) * weight[sets, None]
        blocks = [[(own * bend) @ own.mT for bend in line] for line in bends]
        return np.block(blocks) + np.diag(np.tile(penalty, n_scores))

    # Every fold starts from the first one's fit, projected on its own features.
    first = np.nan_to_num(newton(np.zeros((n_sets, n_scores, width)), np.arange(1))[0] @ rows[0])
    start = np.nan_to_num(first @ rows.mT @ _inverse(rows @ rows.mT))
    found = newton(start, np.arange(n_sets)) @ points.mT
    found[response.loses_kind(sets)] = np.nan
    return family.outputs(found)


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
        fit, free = logistic, spec.intercept and spec.intercept_scaling is None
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
