"""Which sets of left-out rows can share their trees, and whether that pays."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from leaveout._data.row_sets import RowSets, complement
from leaveout._types import Floats, Ints

# The unluckiest set waits this much longer for its trees than the average one.
WAIT = 1.25


@dataclass(frozen=True, eq=False)
class Pool:
    """Bags of `n_draws` rows for the sets `members`, whose rows are in `table`.

    Rows are drawn by `weights`, but never the `barred` ones. A bag that happens to lack the rest of
    a set has the law of a refit's. The pool grows about `forests` times as many trees as one fit.
    """

    members: Ints
    table: Ints
    barred: Ints
    weights: Floats
    n_draws: int
    forests: float = 1.0

    @property
    def is_refit(self) -> bool:
        return len(self.barred) == self.table.shape[1]

    def bags(self, seed: int) -> Iterator[tuple[int, Floats]]:
        """Endless seeds and counts of draws. A refit's are those of scikit-learn's forest."""
        rows, weights = complement(self.barred, len(self.weights)), self.weights
        if not weights[rows].any():
            raise ValueError("A fold leaves no row with a weight above zero.")
        ends = None if (weights == 1).all() else weights[rows].cumsum() / weights[rows].sum()
        label = [seed, self.n_draws, *self.barred]
        seeds = np.random.RandomState(seed if self.is_refit else label)
        random = np.random.RandomState(0)
        while True:
            random.seed(own := int(seeds.randint(2**31 - 1)))
            if ends is None:
                drawn = random.randint(0, len(rows), self.n_draws)
            else:
                drawn = ends.searchsorted(random.random_sample(self.n_draws) * ends[-1], "right")
            yield own, np.bincount(rows[drawn], minlength=len(weights)).astype(float)

    def orders(self, seed: int, n_trees: int) -> Iterator[tuple[int, Floats, Ints, Ints]]:
        """The seeds and bags to grow, the members that each serves, and how many those have had."""
        had, columns = np.zeros(len(self.table), np.intp), np.ascontiguousarray(self.table.T)
        for own, bag in self.bags(seed):
            served = np.flatnonzero((bag == 0)[columns].all(axis=0) & (had < n_trees))
            if len(served):
                yield own, bag, served, had[served]
                had[served] += 1
                if had.min() == n_trees:
                    return

    def shares(self) -> Floats:
        """How many rows each one stands for in a bag: one over its chance to be there."""
        drawn = -np.expm1(-self.n_draws * self.weights / self.weights.sum())
        return 1 / np.where(drawn > 0, drawn, np.inf)


def pools(members: Ints, table: Ints, weights: Floats, n_draws: int, bar: int = 0) -> list[Pool]:
    """The cheapest pools for sets whose refits all draw alike, and have `bar` rows in common.

    Sets that bags seldom lack are tried again, with their heaviest row barred.
    """
    ranked = np.take_along_axis(table, np.argsort(-weights[table], axis=1, kind="stable"), axis=1)
    barred, found = ranked[0, :bar], []
    mass = weights[ranked[:, bar:]].sum(axis=1) / max(weights.sum() - weights[barred].sum(), 1e-300)
    order = np.argsort(mass, kind="stable")
    forests = WAIT / np.maximum((1 - mass[order].clip(max=1)) ** n_draws, 1e-300)
    best = int(np.argmax(savings := np.arange(1, len(order) + 1) - forests))
    shared, rest = np.split(order, [best + 1 if savings[best] > 0 else 0])
    if len(shared):
        found.append(Pool(members[shared], table[shared], barred, weights, n_draws, forests[best]))
    if bar or table.shape[1] < 2 or not len(rest):
        return found + [Pool(members[[i]], table[[i]], table[i], weights, n_draws) for i in rest]
    for part in alike(ranked[rest, :1]):
        found += pools(members[rest[part]], table[rest[part]], weights, n_draws, 1)
    return found


def alike(keys: Floats | Ints) -> RowSets:
    """The positions of each distinct row of `keys`."""
    order = np.lexsort(keys.T)
    changes = (np.diff(keys[order], axis=0) != 0).any(axis=1)
    return RowSets(order, np.r_[0, np.flatnonzero(changes) + 1, len(order)])
