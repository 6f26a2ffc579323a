"""Each row's scores without itself and one other row."""

import numpy as np

from leaveout._data.blocks import Block
from leaveout._data.row_sets import RowSets
from leaveout._engines.glm.converge import converge
from leaveout._engines.glm.estimates import Estimator
from leaveout._engines.glm.folds import Folds
from leaveout._types import Floats, Ints

# A pair is solved if its step's error may be this share of the held-out deviance of the other rows.
_LARGEST_DOUBT = 0.02
_MOST_SOLVED_PER_REMOVED = 2
_LEAST_SOLVED = 32


class Pairs:
    """One Newton step, and convergence for the few pairs that hold a boundary in place.

    The step starts from the best (scores, rows) leave-one-out `scores`, which keeps their error out
    of the difference.
    """

    def __init__(self, estimator: Estimator, scores: Floats, removed: Ints) -> None:
        self.estimator, self.scores, self.removed = estimator, scores, removed
        self._moves = estimator.pairs(removed)
        problem, fitted = estimator.problem, estimator.fitted[:, removed]
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            weight, losses = estimator.response.given_weight, problem.family.loss(scores, problem.y)
            self._weight, losses = weight, np.nan_to_num(weight * losses)
            self._totals = losses.sum() - losses[removed]
            self._slope = np.linalg.norm(problem.family.slope(scores, problem.y), axis=0)
            self._own = np.linalg.norm(scores - estimator.fitted, axis=0)
            # A row that moves further than one step says also moves the others further.
            stepped = np.linalg.norm(estimator.first.scores[removed].T - fitted, axis=0)
            self._stretch = np.fmax(self._own[removed] / (stepped + 1e-3), 1)

    def on(self, block: Block) -> Floats:
        """The (removed, scores, rows) scores."""
        moves, rows = self._moves(block.rows), block.positions
        scores = self.scores[:, block.rows] + moves
        others, own = self._doubtful(moves, rows)
        if len(own):
            solved = self._solved(np.column_stack([rows[own], self.removed[others]]))
            scores[others, :, own] = np.where(np.isnan(solved), scores[others, :, own], solved)
        return scores

    def _doubtful(self, moves: Floats, rows: Ints) -> tuple[Ints, Ints]:
        """The pairs whose loss the step is least sure of."""
        sizes = np.sqrt(np.einsum("ski,ski->si", moves, moves)) * self._stretch[:, None]
        # Two rows that both move far have left the region that the Hessian describes.
        sizes += np.minimum(self._own[rows], self._own[self.removed, None]) / 2
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            shares = self._weight[rows] / self._totals[:, None]
            others, own = np.nonzero(sizes * shares > _LARGEST_DOUBT)
            size, row = sizes[others, own], rows[own]
            doubt = (
                np.minimum(self._slope[row] * (np.expm1(size) - size), size) * shares[others, own]
            )
        doubt[row == self.removed[others]] = 0
        most = max(_MOST_SOLVED_PER_REMOVED * len(self.removed), _LEAST_SOLVED)
        worst = np.argsort(-doubt)[: min(np.count_nonzero(doubt > _LARGEST_DOUBT), most)]
        return others[worst], own[worst]

    def _solved(self, pairs: Ints) -> Floats:
        """The converged (pairs, scores) scores of the first row of each pair."""
        estimator, sets = self.estimator, RowSets.uniform(pairs)
        folds = Folds.of(estimator.problem, estimator.frame, estimator.response, sets)
        coef = converge(estimator.fit, estimator.first, folds).coef
        return estimator.frame.own_scores(coef, folds.shifts, sets)[::2]
