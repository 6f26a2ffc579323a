"""From ranked neighbours to outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leaveout._engines.neighbors.ranking import Neighbours
from leaveout._types import Array, Floats, Ints


@dataclass(frozen=True, eq=False)
class Ballot:
    """The targets of all rows, and how their votes count.

    A neighbour's weight is its distance to the `power`: 0 for a plain vote.
    """

    y: Array
    n_classes: int | None
    power: int

    @property
    def n_outputs(self) -> int:
        return self.n_classes or int(self.y.shape[1])

    def outputs(self, nearest: Neighbours, ks: Sequence[int]) -> Floats:
        """The (ks, queries, outputs) votes of the first k of each query's ranked neighbours."""
        outputs = np.empty((len(ks), len(nearest.rows), self.n_outputs))
        weights, total, mass, done = None, np.zeros(()), np.zeros(()), 0
        if self.power:
            # Relative to the nearest, so that neighbours at distance zero, if any, vote alone.
            near = nearest.distances[:, : max(ks)]
            weights = np.divide(near[:, :1], near, np.ones(near.shape), where=near != 0)
            weights **= -self.power
        for place in np.argsort(ks):
            new = slice(done, done := ks[place])
            share = None if weights is None else weights[:, new]
            total = total + self._tally(nearest.rows[:, new], share)
            mass = np.array(done) if share is None else mass + np.einsum("qk->q", share)[:, None]
            np.divide(total, mass, out=outputs[place])
        return outputs

    def outputs_without_each(self, nearest: Neighbours) -> Floats:
        """From k + 1 neighbours, the (queries, k, outputs) votes without each of the first k."""
        rows, k = nearest.rows, nearest.rows.shape[1] - 1
        if self.power:
            others = np.arange(k) + (np.arange(k) >= np.arange(k)[:, None])
            return np.stack([self.outputs(nearest[:, kept], [k])[0] for kept in others], axis=1)
        votes = self._tally(rows.reshape(-1, 1), None).reshape(len(rows), k + 1, self.n_outputs)
        # Sums from both ends: subtracting a huge target from the total would leave no digits.
        sums = np.cumsum(votes[:, :0:-1], axis=1)[:, ::-1]
        sums[:, 1:] += np.cumsum(votes[:, : k - 1], axis=1)
        return sums / k

    def _tally(self, rows: Ints, weights: Floats | None) -> Floats:
        votes = self.y.take(rows, axis=0)
        if self.n_classes is None:
            if weights is None:
                return np.einsum("qkt->qt", votes)
            return np.einsum("qkt,qk->qt", votes, weights)
        cells = votes + np.arange(len(rows))[:, None] * self.n_classes
        flat = None if weights is None else weights.ravel()
        counts = np.bincount(cells.ravel(), flat, len(rows) * self.n_classes)
        return counts.reshape(len(rows), self.n_classes).astype(float, copy=False)
