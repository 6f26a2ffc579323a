"""Each left-out set takes the first trees of a pool that lack it, as many as a refit has."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from leaveout._data.arrays import sums_left, take_rows, to_host
from leaveout._data.blocks import batch_size, slices
from leaveout._data.memory import require_memory
from leaveout._data.row_sets import RowSets
from leaveout._engines.base import Deferred, Dependence, Engine, Pass
from leaveout._engines.forest.dependence import TREES, dependence, sampled_units
from leaveout._engines.forest.fills import BagFills
from leaveout._engines.forest.pools import WAIT, Pool, alike, pools
from leaveout._engines.forest.trees import ForestSpec, Training, balanced, balancing, tree_outputs
from leaveout._progress import progress
from leaveout._steps.columns import Affine
from leaveout._steps.design import Design
from leaveout._steps.statistics import Imputer
from leaveout._threads import spread
from leaveout._types import Array, Floats, Ints

_TRIAL_BAGS = 16
# A scaler matters to trees only through rounding, unless a fold moves its scale by this factor.
_MOST_RESCALING = 8
_THREADED_SECONDS = 1e-3
_MOST_POOLED = 6


class ForestEngine(Engine):
    """Each candidate's value is its number of trees."""

    method = "out-of-bag"

    def __init__(self, design: Design, spec: ForestSpec, values: Sequence[int], seed: int) -> None:
        self._imputed = np.array([column.imputer is not None for column in design.columns])
        # Trees take gaps as they are. A design allows them only where it knows of a fill.
        unused = Imputer(drops_empty=False)
        columns = [replace(column, imputer=column.imputer or unused) for column in design.columns]
        design = Design(design.blocks, columns, design.head, design.classes, design.draw_probe)
        super().__init__(design, spec, values, seed)
        self._sizes = np.unique(values)
        self._last: tuple[RowSets, Floats] | None = None
        self._dependence: Dependence | None = None

    def without(self, row_sets: RowSets, candidate: int) -> Deferred:
        """No tree is kept. The seeds make each call grow the same ones."""
        n_trees = self.values[candidate]
        return Deferred(
            partial(self._held_out, row_sets, n_trees),
            lambda X: self.outputs(row_sets, np.array([n_trees]), X)[0],
        )

    def passes(self, folds: RowSets | None, candidates: Sequence[int]) -> Iterator[Pass]:
        sets = self.sets_of(folds)
        if alone := sum(pool.is_refit for pool in self.pools(sets)):
            self.note(
                "own_forests",
                f"{alone:,} of {len(sets):,} folds were refitted, since few trees lack their rows "
                "or since their weights or steps differ from those of the others.",
            )
        if len(self._fills.by_bag):
            self.note(
                "tree_fills",
                "Each tree filled gaps from the rows that it drew, which is close to a fold's own "
                "fill and never sees the held-out row.",
            )
        return (replace(given, accuracy="drawn") for given in super().passes(folds, candidates))

    def _held_out(self, sets: RowSets, n_trees: int) -> Floats:
        """One pool serves the whole grid, whose candidates are asked for in turn."""
        if self._last is None or not self._last[0].equals(sets):
            self._last = sets, self.outputs(sets, self._sizes)
        return self._last[1][self._sizes.searchsorted(n_trees)].copy()

    def outputs(self, sets: RowSets, sizes: Ints, new: Array | None = None) -> Floats:
        """For each of ascending `sizes`, (rows of the sets, outputs) or (sets, new, outputs)."""
        shape = (len(sets.rows),) if new is None else (len(sets), new.shape[0])
        totals = np.zeros((len(sizes), *shape, self.n_outputs))
        with progress("Growing trees", len(sets) * int(sizes[-1])) as advance:
            for pool in self.pools(sets):
                slots = sets.bounds[pool.members, None] + np.arange(pool.table.shape[1])
                for served, ranks, outputs in self._trees(pool, sizes[-1], new):
                    stage = sizes.searchsorted(ranks, "right")
                    if new is not None:
                        totals[stage, pool.members[served]] += outputs
                    else:
                        totals[stage[:, None], slots[served]] += outputs
                    advance(len(served))
        np.divide(totals.cumsum(axis=0, out=totals).T, sizes, out=totals.T)
        return totals

    def pools(self, sets: RowSets) -> Iterator[Pool]:
        """Sets may share trees if their refits would draw alike from the same features."""
        for which, slots in sets.by_size():
            table = sets.rows[slots]
            width = (table.shape[1] + 1) * max(self.design.n_columns, self.design.n_classes or 0)
            parts = slices(len(table), batch_size(width, least=1))
            keys = np.concatenate([self._keys(table[part], which[part]) for part in parts])
            for same in alike(keys):
                weights = self._weights
                if self.spec.class_weight == "balanced":
                    weights = weights * self._class_weights(table[same[:1]])[0, self.design.whole.y]
                yield from pools(which[same], table[same], weights, int(keys[same[0], 0]))

    def dependence(self, folds: RowSets | None) -> Dependence:
        """From trees of their own, on plain bags of at most a few thousand rows."""
        if self._dependence is None:
            self._dependence = self._measured(folds)
        return self._dependence

    def _measured(self, folds: RowSets | None) -> Dependence:
        design, random = self.design, np.random.default_rng(self._seed)
        units = sampled_units(self.sets_of(folds), random)
        X = self._features(design.steps.full, take_rows(design.whole.X, units.rows))
        y, weights, codes = self._y[units.rows], self._weights[units.rows], design.whole.y
        bags = random.multinomial(len(units), np.full(len(units), 1 / len(units)), TREES)
        if "max_samples" in self.spec.fractions:
            bags = random.binomial(bags, min(1, self.spec.max_samples))
        outputs, splits = [], np.random.RandomState(self._seed)
        training = Training(y, design.n_classes, np.isnan(X).any(axis=0), len(y))
        for bag in bags[:, units.owners] * weights:
            bag = bag if bag.any() else weights + 1
            if isinstance(self.spec.class_weight, str):
                bag = balanced(bag, codes[units.rows])
            tree = self.spec.grow(training, X, bag, splits)
            outputs.append(tree_outputs(tree, X))
        targets = y if design.classes is None else np.eye(len(design.classes))[codes[units.rows]]
        return dependence(np.array(outputs), targets, design.weights(), bags, units)

    def set_cost(self, size: int) -> float:
        """The price of one more set, where a pool is grown anyway, or else of its own forest."""
        alone = 1 if size > _MOST_POOLED else (self._forests_by_row / self.design.n_rows) ** size
        pooled = (1 - alone) * 1e-8 * size * WAIT * np.exp(min(size, _MOST_POOLED))
        return self._sizes[-1] * (pooled + alone * self._tree_seconds) / len(self.values)

    def pass_cost(self, n_sets: int, size: int) -> float:
        n_rows = self.design.n_rows
        share = self.spec.n_draws(n_rows, self._weights.sum()) / n_rows
        forests = min(self._forests_by_row * np.exp(min((size - 1) * share, 50)), n_sets)
        predicted = n_sets * size * (1e-7 + 1e-8 * (self.design.n_classes or 1))
        seconds = forests * (self._tree_seconds + 1e-8 * n_rows) + predicted
        return self._sizes[-1] * seconds / self._threads

    def _trees(self, pool: Pool, n_trees: int, new: Array | None) -> Iterator[tuple[Any, ...]]:
        """For each tree: the members that it serves, how many each has had, and its outputs."""
        design, local = self.design, threading.local()
        steps, by_bag = design.affine(pool.table[:1])[0], self._fills.by_bag[:0]
        if not pool.is_refit:
            by_bag, fill = self._fills.by_bag, steps.fill.copy()
            fill[by_bag] = np.nan
            steps = replace(design.steps.full, fill=fill)
        tables = [self._features(steps, X) for X in (design.whole.X, new) if X is not None]
        gaps = [[np.flatnonzero(np.isnan(X[:, j])) for j in by_bag] for X in tables]
        shares, n_rows = pool.shares(), design.n_rows - pool.table.shape[1]
        unfilled = np.isnan(tables[0]).any(axis=0) & ~self._imputed
        training = Training(self._y, design.n_classes, unfilled, n_rows)

        def grow(order: tuple[int, Floats, Ints, Ints]) -> tuple[Any, ...]:
            seed, bag, served, ranks = order
            if not hasattr(local, "random"):
                local.random = np.random.RandomState(0)
                local.tables = [X.copy("F") for X in tables] if len(by_bag) else tables
            present = shares * (bag > 0)
            for index, j in enumerate(by_bag):
                fill = (self._fills.fill(j, present) - steps.center[j]) / steps.scale[j]
                for X, lacking in zip(local.tables, gaps, strict=True):
                    X[lacking[index], j] = fill
            if self.spec.class_weight == "balanced_subsample":
                bag = balanced(bag, design.whole.y)
            local.random.seed(seed)
            X, rows = local.tables[0], pool.table[served]
            tree = self.spec.grow(training, X, bag, local.random)
            if new is not None:
                return served, ranks, tree_outputs(tree, local.tables[1])
            if rows.size * X.shape[1] > 8 * len(X):  # Copying them would cost more.
                return served, ranks, tree_outputs(tree, X)[rows]
            return served, ranks, tree_outputs(tree, X[rows.ravel()]).reshape(*rows.shape, -1)

        seed = self._seed if not pool.is_refit else self.spec.random_state
        return spread(
            grow, pool.orders(self.seed if seed is None else seed, n_trees), self._threads
        )

    def _keys(self, table: Ints, which: Ints) -> Floats:
        """For each set: the size of its bags, and all else that sets must share to share trees."""
        design, left = self.design, self._weights.sum() - self._weights[table].sum(axis=1)
        keys = [self.spec.n_draws(np.full(len(table), design.n_rows - table.shape[1]), left)]
        if self.spec.class_weight == "balanced":
            keys.append(self._class_weights(table))
        if design.steps.refitted:
            steps = design.affine(table)
            far = abs(np.log(steps.scale / design.steps.full.scale)) > np.log(_MOST_RESCALING)
            keys += [steps.fill[:, self._fills.by_fold], far.any(axis=1) * (which + 1)]
        return np.column_stack(keys)

    def _class_weights(self, table: Ints) -> Floats:
        codes, n_classes = self.design.whole.y, self.design.n_classes or 0
        totals = np.bincount(codes, self._weights, n_classes)
        left = sums_left(codes, self._weights, n_classes, table)
        return balancing(np.where(left > 1e-12 * totals, left, 0))

    def _features(self, steps: Affine, X: Array) -> Floats:
        require_memory(X.shape[0] * X.shape[1] / 2, "A forest's dense copy of X")
        steps = replace(steps, fill=np.where(self._imputed, steps.fill, np.nan))
        features = np.empty(X.shape, np.float32, "F")
        with np.errstate(over="ignore"):
            for part in slices(X.shape[0], batch_size(X.shape[1], least=1)):
                features[part] = steps.apply(to_host(X[part]))
        if np.isinf(features).any():
            raise ValueError(
                "X has a value too large for float32, in which trees work. Rescale it."
            )
        return features

    @cached_property
    def _y(self) -> Floats:
        return np.array(self.design.whole.y, float, order="C").reshape(self.design.n_rows, -1)

    @cached_property
    def _weights(self) -> Floats:
        weights, fixed = self.design.weights(), self.spec.class_weight
        return weights * np.take(fixed, self.design.whole.y) if type(fixed) is tuple else weights

    @cached_property
    def _seed(self) -> int:
        own = [] if self.spec.random_state is None else [self.spec.random_state + 1]
        return int(np.random.SeedSequence([self.seed, *own]).generate_state(1)[0])

    @cached_property
    def _fills(self) -> BagFills:
        design, weights, nothing = self.design, self._weights, np.empty((1, 0), np.intp)
        columns = design.steps.gaps[self._imputed[design.steps.gaps]]
        if self.spec.class_weight == "balanced":
            weights = balanced(weights, design.whole.y)
        n_draws = int(self.spec.n_draws(design.n_rows, weights.sum()))
        pool = Pool(nothing[0], nothing, nothing[0], weights, n_draws)
        bags = zip(range(_TRIAL_BAGS if len(columns) else 0), pool.bags(0), strict=False)
        return BagFills(design, columns, [pool.shares() * (bag > 0) for _, (_, bag) in bags])

    @cached_property
    def _forests_by_row(self) -> float:
        return sum(pool.forests for pool in self.pools(self.sets_of(None)))

    @cached_property
    def _tree_seconds(self) -> float:
        rows = min(self.design.n_rows, self.spec.n_draws(self.design.n_rows, self._weights.sum()))
        levels = min(np.log2(rows), self.spec.max_depth or np.inf) * np.log2(rows)
        return 6e-5 + 4e-9 * rows * levels * self.spec.n_features(self.design.n_columns)

    @property
    def _threads(self) -> int:
        return self.design.blocks.threads if self._tree_seconds > _THREADED_SECONDS else 1
