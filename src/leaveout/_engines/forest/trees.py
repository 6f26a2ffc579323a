"""scikit-learn's trees, from its own builders. Its forests spend most of a small fit on checks."""

from dataclasses import dataclass
from math import ceil, log2, sqrt
from typing import Any, NamedTuple

import numpy as np

from leaveout._data.arrays import sums_by
from leaveout._types import Array, Floats, Ints

# The builders are private, so they are looked up only once the adapter has seen them work.
CRITERIA = {
    "gini": "Gini",
    "entropy": "Entropy",
    "log_loss": "Entropy",
    "squared_error": "MSE",
    "absolute_error": "MAE",
    "poisson": "Poisson",
}
_SPLITTERS = {"best": "BestSplitter", "random": "RandomSplitter"}


class Training(NamedTuple):
    """What the trees of a forest on `n_rows` rows share. `gaps` marks the columns with NaN."""

    y: Floats
    n_classes: int | None
    gaps: Array
    n_rows: int


@dataclass(frozen=True)
class ForestSpec:
    """A forest's parameters. `fractions` names those given as floats, since 1 equals 1.0."""

    splitter: str
    fractions: frozenset[str]
    criterion: str
    max_depth: int | None
    min_samples_split: Any
    min_samples_leaf: Any
    min_weight_fraction_leaf: float
    max_features: Any
    max_leaf_nodes: int | None
    min_impurity_decrease: float
    ccp_alpha: float
    max_samples: Any
    random_state: int | None
    class_weight: Any = None
    rounds_draws: bool = False

    def n_features(self, width: int) -> int:
        """How many of `width` columns a split looks at."""
        if "max_features" in self.fractions:
            return max(1, int(self.max_features * width))
        named = {None: width, "sqrt": int(sqrt(width)), "log2": max(1, int(log2(width)))}
        return named.get(self.max_features, self.max_features)

    def n_draws(self, n_rows: Any, weight: Any) -> Any:
        """The size of a bag, from so many rows with so much weight."""
        if "max_samples" in self.fractions:
            whole = np.round if self.rounds_draws else np.floor
            return np.maximum(whole(self.max_samples * weight), 1)
        return n_rows if self.max_samples is None else self.max_samples + 0 * n_rows

    def grow(self, rows: Training, X: Array, bag: Floats, random: Any) -> Any:
        """A tree on float32 X, whose rows are weighted by `bag`."""
        from sklearn.tree import _criterion, _splitter, _tree

        y, n_classes, gaps, n_rows = rows
        leaf, split = self.min_samples_leaf, self.min_samples_split
        leaf = ceil(leaf * n_rows) if "min_samples_leaf" in self.fractions else leaf
        split = ceil(split * n_rows) if "min_samples_split" in self.fractions else split
        least_weight = self.min_weight_fraction_leaf * bag.sum()
        widths = np.full(y.shape[1], n_classes or 1, np.intp)
        impurity = getattr(_criterion, CRITERIA[self.criterion])
        criterion = impurity(y.shape[1], widths if n_classes else len(y))
        splitter = getattr(_splitter, _SPLITTERS[self.splitter])(
            criterion, self.n_features(X.shape[1]), leaf, least_weight, random, None
        )
        limits = (splitter, max(split, 2 * leaf), leaf, least_weight, self.max_depth or 2**31 - 1)
        if self.max_leaf_nodes is None:
            builder = _tree.DepthFirstTreeBuilder(*limits, self.min_impurity_decrease)
        else:
            builder = _tree.BestFirstTreeBuilder(
                *limits, self.max_leaf_nodes, self.min_impurity_decrease
            )
        tree = _tree.Tree(X.shape[1], widths, y.shape[1])
        builder.build(tree, X, y, bag, gaps if gaps.any() else None)
        if not self.ccp_alpha:
            return tree
        pruned = _tree.Tree(X.shape[1], widths, y.shape[1])
        _tree._build_pruned_tree_ccp(pruned, tree, self.ccp_alpha)
        return pruned


def tree_outputs(tree: Any, X: Array) -> Floats:
    return tree.value.reshape(tree.node_count, -1)[tree.apply(X)]


def balancing(totals: Floats) -> Floats:
    """The class weights that make (..., classes) `totals` equal, and keep their sum."""
    present = totals > 0
    each = present.sum(axis=-1, keepdims=True) * np.where(present, totals, np.inf)
    return totals.sum(axis=-1, keepdims=True) / each


def balanced(bag: Floats, codes: Ints) -> Floats:
    return bag * balancing(sums_by(codes, bag))[codes]
