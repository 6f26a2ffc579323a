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
_MOST_NEWTON_STEPS = 25
_TIE = 1e-9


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
    return level + points @ _solved(gram, weighted @ (y - level))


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
        for _ in range(_MOST_NEWTON_STEPS):
            own, share = (rows, weight) if len(todo) == n_sets else (rows[todo], weight[todo])
            found = coef[todo] @ own
            slope = (family.slope(found, response.y) * share[:, None]) @ own.mT
            bends = family.curvature(found.swapaxes(0, 1).reshape(n_scores, -1))
            bends = bends.reshape(n_scores, n_scores, -1, 1, n_rows) * share[:, None]
            hessian = np.block([[(own * bend) @ own.mT for bend in line] for line in bends])
            slope = (slope + penalty * coef[todo]).reshape(len(todo), -1, 1)
            step = _solved(hessian + np.diag(np.tile(penalty, n_scores)), slope)
            step = step.reshape(-1, n_scores, width)
            moved = abs(step @ own).max(axis=(1, 2))
            coef[todo] -= (
                step / np.maximum(1, moved / np.maximum(4, abs(found).max()))[:, None, None]
            )
            # The error that is left is about the square of this move.
            if not len(todo := todo[moved > 1e-5]):
                break
        coef[todo] = np.nan
        return coef

    # Every fold starts from the first one's fit, projected on its own scores.
    first = np.nan_to_num(newton(np.zeros((n_sets, n_scores, width)), np.arange(1))[0] @ rows[0])
    start = np.nan_to_num(_solved(rows @ rows.mT, rows @ first.T).mT)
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
    ballot = Ballot(y, scores.design.n_classes, -spec.by_distance)
    outputs = ballot.outputs(Neighbours(rows, near * (near > slack)), [k])[0]
    outputs[~np.isfinite(near[:, -1])] = np.nan
    # The neighbours' own engine breaks a tie for the last place, if the tied rows' targets differ.
    for query in np.flatnonzero((lengths <= near[:, -1:] + slack).sum(axis=1) > k):
        if np.ptp(y[abs(lengths[query] - near[query, -1]) <= slack[query]], axis=0).any():
            outputs[query] = np.nan
    return outputs.reshape(*scores.points.shape[:2], -1)


def _fourth(rows: Floats, weights: Floats) -> Floats:
    return (np.vecmat(weights, rows**2) ** 2).sum(axis=1)


def _solved(matrices: Floats, right: Floats) -> Floats:
    """Solutions of positive definite systems, and NaN where one is nearly singular."""
    units = np.sqrt(np.einsum("sii->si", matrices))[..., None]
    inverses, margins = guarded_inverse(np.nan_to_num(matrices / units / units.mT))
    inverses[margins < _LEAST_MARGIN] = np.nan
    return inverses @ (right / units) / units
