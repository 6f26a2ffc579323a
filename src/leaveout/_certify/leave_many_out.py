"""An upper bound on the error rate of a neighbour vote, from its exact leave-m-out error.

The proof is K3 in docs/theory.md. A row counts as an error there if at least half of its k nearest
labels differ from its own.
"""

import numpy as np
from scipy.stats import hypergeom, nhypergeom

from leaveout._certify.bet import charges, upper_bound
from leaveout._types import Array, Floats, Mask

# m and the bankroll must be fixed beforehand. They suit this error, near which the bound can win.
_EXPECTED_ERROR = 0.04
_BANKROLLS = 1 + np.geomspace(0.02, 50, 40)
# A row whose k-th remaining neighbour lies beyond those searched counts as an error.
_CHANCE_BEYOND = 1e-6


class LeaveManyOut:
    """The bound for n rows, which fails with probability e^−budget at most.

    Attributes
    ----------
    m : int
        How many rows are left out.
    depth : int
        How many of each row's neighbours `error` needs.
    """

    def __init__(self, n: int, k: int, budget: float) -> None:
        self._n, self._k, self._budget = n, k, budget
        sizes = np.unique(np.geomspace(1, n - k - 1, 60).astype(int))
        bounds = self._bound(_EXPECTED_ERROR, sizes[:, None], _BANKROLLS)
        row, column = np.unravel_index(bounds.argmin(), bounds.shape)
        self.m, self._bankroll = int(sizes[row]), _BANKROLLS[column]
        # How many of the other m − 1 rows that are left out rank before the k-th that stays.
        chances = nhypergeom.pmf(np.arange(self.m), n - 1, self.m - 1, k)
        self._chances = chances[: np.searchsorted(chances.cumsum(), 1 - _CHANCE_BEYOND) + 1]
        self.depth = k - 1 + len(self._chances)

    def errors(self, differs: Mask) -> Floats:
        """Each row's chance of an error, from which of its `depth` nearest labels differ."""
        k, before, right = self._k, differs.cumsum(axis=1) - differs, np.zeros(len(differs))
        for last, chance in enumerate(self._chances, k - 1):
            # The other k − 1 that stay are equally likely to be any of those that rank before it.
            spare = (k + 1) // 2 - 1 - np.arange(2)[:, None]
            table = hypergeom.cdf(spare, max(last, 1), np.arange(last + 1), k - 1)
            right += chance * table[1 * differs[:, last], before[:, last]]
        return 1 - right

    def high(self, error: float) -> float:
        """The bound, from the mean of `errors` over all rows."""
        return float(self._bound(error, np.array(self.m), self._bankroll))

    def _bound(self, error: float, m: Array, bankroll: Array) -> Array:
        deciding = np.arange((self._k + 1) // 2)
        all_stay = np.prod(1 - m[..., None] / (self._n - deciding), axis=-1)
        without = upper_bound(m * error * charges(1.0, bankroll), m, bankroll, self._budget)
        return without / np.maximum(all_stay, 1e-300)
