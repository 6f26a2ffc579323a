"""The models that may follow the components, each fitted on every fold's own scores."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from leaveout._data.row_sets import RowSets
from leaveout._engines.discriminant import Spread
from leaveout._engines.linalg.small_systems import guarded_inverse
from leaveout._engines.neighbors.ranking import Neighbours
from leaveout._engines.neighbors.votes import Ballot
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
class Scores:
    """The (sets, components, rows) scores of all rows, and the (sets, points, components) ones of
    the points to predict. Each set's fit takes the rows that are `kept`: all but its `table`."""

    design: Design
    table: Ints
    kept: Mask
    rows: Floats
    points: Floats

    def with_constant(self, value: float) -> tuple[Floats, Floats]:
        if not value:
            return self.rows, self.points
        pad = partial(np.pad, constant_values=value)
        return pad(self.rows, [(0, 0), (0, 1), (0, 0)]), pad(self.points, [(0, 0), (0, 0), (0, 1)])


# From a model's spec and value, the (sets, points, outputs) outputs.
Head = Callable[[Scores, Any, Any], Floats]


def ridge(scores: Scores, spec: Any, alpha: float) -> Floats:
    (rows, points), count = scores.with_constant(spec.intercept), scores.rows.shape[1]
    weight, y = scores.kept * scores.design.weights(), scores.design.whole.y
    level = (weight @ y / weight.sum(axis=1, keepdims=True))[:, None] * spec.intercept
    weighted = rows * weight[:, None]
    gram = weighted @ rows.mT
    squares = np.einsum("sii->si", gram)[:, :count]
    # Least squares drops the directions whose singular values are below its cut.
    level[squares.min(axis=1) < (2 * spec.cut) ** 2 * squares.max(axis=1)] = np.nan
    squares += alpha
    return level + points @ (_inverse(gram) @ (weighted @ (y - level)))


def logistic(scores: Scores, spec: Any, strength: float) -> Floats:
    response, sets = spec.response(scores.design), RowSets.uniform(scores.table)
    family, weight = response.family, scores.kept * response.weight
    if response.balanced:
        weight *= response.rebalance(sets)[:, response.kind]
    rows, points = scores.with_constant(spec.intercept * (spec.intercept_scaling or 1.0))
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

    # Every fold starts from the first one's fit, projected on its own scores.
    first = np.nan_to_num(newton(np.zeros((n_sets, n_scores, width)), np.arange(1))[0] @ rows[0])
    start = np.nan_to_num(first @ rows.mT @ _inverse(rows @ rows.mT))
    found = newton(start, np.arange(n_sets)) @ points.mT
    found[response.loses_kind(sets)] = np.nan
    return family.outputs(found)


def discriminant(scores: Scores, spec: Any, shrinkage: Any) -> Floats:
    classes = []
    for code in range(scores.design.n_classes or 0):
        members = scores.design.whole.y == code
        rows, kept = scores.rows.compress(members, axis=2), scores.kept[:, members]
        mean = np.matvec(rows, kept) / kept.sum(axis=1, keepdims=True)
        rows = (rows - mean[..., None]) * kept[:, None]
        classes.append(Spread(kept.sum(axis=1), mean, rows @ rows.mT, partial(_fourth, rows)))
    return spec.probabilities(classes, scores.points, shrinkage)


def neighbours(scores: Scores, spec: Any, k: int) -> Floats:
    y, power = scores.design.whole.y, 1 + (spec.metric == "euclidean")
    ballot = Ballot(y, scores.design.n_classes, -spec.by_distance)
    if scores.points.shape[1] > MOST_QUERIES:
        return np.full((*scores.points.shape[:2], ballot.n_outputs), np.nan)
    lengths = np.where(scores.kept, 0.0, np.inf)[:, None].repeat(scores.points.shape[1], axis=1)
    for own, others in zip(
        scores.points.transpose(2, 0, 1), scores.rows.swapaxes(0, 1), strict=True
    ):
        lengths += abs(own[..., None] - others[:, None]) ** power
    lengths = lengths.reshape(-1, len(y)) ** (1 / power)
    rows = np.argpartition(lengths, min(k, len(y)) - 1, axis=1)[:, :k]
    rows = np.take_along_axis(rows, np.take_along_axis(lengths, rows, 1).argsort(axis=1), 1)
    slack = _TIE * abs(scores.rows[:, 0]).mean(axis=1).repeat(scores.points.shape[1])[:, None]
    near = np.take_along_axis(lengths, rows, 1)
    outputs = ballot.outputs(Neighbours(rows, near * (near > slack)), [k])[0]
    outputs[~np.isfinite(near[:, -1])] = np.nan
    # The neighbours' own engine breaks a tie for the last place, if the tied rows' targets differ.
    for query in np.flatnonzero((lengths <= near[:, -1:] + slack).sum(axis=1) > k):
        if np.ptp(y[abs(lengths[query] - near[query, -1]) <= slack[query]], axis=0).any():
            outputs[query] = np.nan
    return outputs.reshape(*scores.points.shape[:2], -1)


def _fourth(rows: Floats, weights: Floats) -> Floats:
    return (np.vecmat(weights, rows**2) ** 2).sum(axis=1)


def _inverse(matrices: Floats) -> Floats:
    """The inverses of positive definite matrices, and NaN where one is nearly singular."""
    units = np.sqrt(np.einsum("sii->si", matrices))[..., None]
    inverses, margins = guarded_inverse(np.nan_to_num(matrices / units / units.mT))
    inverses[margins < _LEAST_MARGIN] = np.nan
    return inverses / units / units.mT
