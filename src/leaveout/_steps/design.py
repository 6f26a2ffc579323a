"""The numeric matrix that an engine works on, with the steps that each fold refits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from operator import add
from typing import Any

import numpy as np
from scipy.sparse import issparse

from leaveout._data.arrays import take_columns, take_rows, to_host
from leaveout._data.blocks import PROBE_ROWS, ArrayBlocks, Block, Blocks, add_pairs, slices
from leaveout._data.finite import check_finite
from leaveout._data.memory import at_once
from leaveout._steps.columns import Affine, Column, Steps, numbered_columns
from leaveout._steps.moments import ColumnMoments
from leaveout._steps.order import ColumnOrder
from leaveout._types import Array, Floats, Ints

_PIVOT_ROWS = 65


class Design:
    """Rows after the row-wise steps of a pipeline, and before its imputers and scalers.

    X is dense (any float or integer type, any memory order, never to be written to), CSR, or a
    device array. It holds NaN only in the columns `steps.gaps`.

    Attributes
    ----------
    blocks : Blocks
    columns : tuple of Column
    head : Block
        Some rows on the host that cost no pass. They show the form of X and typical values.
    classes : array or None
        The label of each class code; None for regression.
    draw_probe : callable, optional
        Gives the positions of a random sample of the rows, in random order. By default the head
        serves.
    """

    def __init__(
        self,
        blocks: Blocks,
        columns: Sequence[Column],
        head: Block,
        classes: np.ndarray | None = None,
        draw_probe: Callable[[], Ints] | None = None,
    ) -> None:
        self.blocks, self.take, self.reduce = blocks, blocks.take, blocks.reduce
        self.columns = tuple(columns)
        self.head = head
        self.classes = classes
        self.draw_probe = draw_probe
        self.n_rows = blocks.n_rows
        self.n_columns = len(self.columns)
        self.n_classes = None if classes is None else len(classes)
        if draw_probe is not None:
            blocks.expect(head, draw_probe)
        self._surveyed: Steps | None = None

    @classmethod
    def plain(cls, whole: Block, classes: np.ndarray | None, threads: int) -> "Design":
        """A design on ready features, with no steps."""
        whole = replace(whole, rows=slice(0, len(whole)))
        return cls(ArrayBlocks(whole, threads), numbered_columns(whole.X.shape[1]), whole, classes)

    def showing(self, X: Array, columns: Sequence[Column], y: Array | None = None) -> "Design":
        """These rows, which must be in memory, with other columns and perhaps other targets."""
        whole = self.blocks.in_memory("This model or step").to_host()
        whole = replace(whole, X=X, y=whole.y if y is None else y)
        blocks, head = ArrayBlocks(whole, self.blocks.threads), whole.part(self.head.rows)
        return Design(blocks, columns, head, self.classes, self.draw_probe)

    def only(self, columns: Ints) -> "Design":
        X = self.blocks.in_memory("This step").X
        return self.showing(X[:, columns], [self.columns[j] for j in columns])

    @cached_property
    def probe(self) -> Block:
        """The random sample of the rows, on the host."""
        return self.head if self.draw_probe is None else self.take(self.draw_probe())

    @cached_property
    def resident(self) -> Block:
        """All rows, checked to be finite, on the device that they came on."""
        whole = self.blocks.in_memory("This model or step")
        self.check_finite()
        return whole

    @cached_property
    def whole(self) -> Block:
        """All rows, checked to be finite, on the host."""
        return self.resident.to_host()

    def weights(self) -> Floats:
        """The weight of each resident row on the host, 1 if none were given."""
        weight = self.blocks.in_memory("This model").weight
        return np.ones(self.n_rows) if weight is None else to_host(weight)

    def check_finite(self) -> None:
        """Raise an error that names the first infinite value, or NaN that nothing imputes."""
        names = [column.name for column in self.columns]
        imputed = np.array([column.imputer is not None for column in self.columns])
        for _ in self.blocks.map(partial(check_finite, names, imputed), self.n_columns):
            pass

    @cached_property
    def pivot(self) -> Floats:
        """A typical value of each column, to subtract before sums of products.

        It is 0 if X is sparse, or if every column straddles 0 anyway, which saves a copy.
        """
        if issparse(self.head.X):
            return np.zeros(self.n_columns)
        head = self.head.X[:_PIVOT_ROWS]
        least = len(head) / 8
        straddles = ((head <= 0).sum(axis=0) >= least) & ((head >= 0).sum(axis=0) >= least)
        if straddles.all():
            return np.zeros(self.n_columns)
        pivot = _middle(self.head.X)
        if len(unseen := np.flatnonzero(np.isnan(pivot))):
            either: Callable[[Floats, Floats], Floats] = np.fmax
            pivot[unseen] = self.reduce(partial(_middle_of, unseen), either, self.n_columns)
        return np.where(np.isfinite(pivot), pivot, 0.0)

    @property
    def steps(self) -> Steps:
        if self._surveyed is None:
            moments = None
            if self.needs_survey:
                moments = self.reduce(partial(_moments, self.pivot), add, self.n_columns)
            self._surveyed = self._steps(moments)
        return self._surveyed

    @property
    def surveyed(self) -> bool:
        """Whether the steps are fitted already."""
        return self._surveyed is not None

    @cached_property
    def needs_survey(self) -> bool:
        return any(column.learns or column.level for column in self.columns)

    def survey(self, work: Callable[[Block], tuple[ColumnMoments, Any]], width: int) -> Any:
        """Fit the steps from the moments that `work` gives, and add up what else it gives."""
        moments, total = self.reduce(work, add_pairs, width)
        self._surveyed = self._steps(moments)
        return total

    def _steps(self, moments: ColumnMoments | None) -> Steps:
        if moments is None:
            return Steps(self.columns, None, None)
        steps = Steps(self.columns, moments, None)
        if not np.isfinite(moments.squares).all() or any(
            self.columns[j].imputer is None for j in steps.gaps
        ):
            self.check_finite()
        if len(steps.ordered):
            return replace(steps, order=ColumnOrder.of(self.whole.X, steps.ordered))
        return steps

    def affine(self, rows: Ints, removed: Floats | None = None) -> Affine:
        """The steps fitted without each of a (sets, size) table of rows.

        `removed` holds those rows' dense (sets, size, columns) values, if they are at hand.
        """
        if removed is None:
            removed = to_host(self.take(rows.ravel()).X)
            removed = removed.reshape(*rows.shape, self.n_columns)
        steps = self.steps
        if steps.moments is None:
            return steps.without(removed)
        rest = steps.moments.minus(removed)
        if (unsure := np.isnan(rest.squares) & steps.reads_moments).any():
            rest = replace(rest, pivot=np.tile(rest.pivot, (len(rows), 1)))
            pairs = np.argwhere(unsure)
            for part in slices(len(pairs), at_once(rows.shape[1] + PROBE_ROWS)):
                sets, columns = cells = tuple(pairs[part].T)
                own = self._remaining(partial(_cells_without, rows[sets], columns), columns)
                rest.pivot[cells], rest.offset[cells] = own.pivot, own.offset
                rest.squares[cells] = own.squares
        return steps.without(removed, rest)

    def afresh(self, rows: Ints, removed: Floats) -> Affine:
        """The steps fitted without `rows`, in two passes. Only order statistics read `removed`."""
        moments = self._remaining(partial(_moments_without, rows), np.arange(self.n_columns))
        return self.steps.without(removed[None], moments)[0]

    def _remaining(self, work: Callable[..., ColumnMoments], columns: Ints) -> ColumnMoments:
        """What `work(pivot, block)` adds up to, about its own mean."""
        # The usual pivot can lie among the removed rows, far from all others.
        first = self.reduce(partial(work, self.pivot[columns]), add, len(columns))
        return self.reduce(partial(work, first.mean), add, len(columns))


def typical(values: Floats) -> Floats:
    """For each column, a middle value among the first rows: an actual value, or 0 if none."""
    middle = _middle(values)
    return np.where(np.isfinite(middle), middle, 0.0)


def _middle(values: Floats) -> Floats:
    head = np.asarray(values[:_PIVOT_ROWS], dtype=float)
    head = np.sort(values if np.isnan(head).all(axis=0).any() else head, axis=0).astype(float)
    return head[(~np.isnan(head)).sum(axis=0) // 2, np.arange(head.shape[1])]


def _middle_of(columns: Ints, block: Block) -> Floats:
    return _middle(to_host(block.X)[:, columns]) if len(block) else np.full(len(columns), np.nan)


def _moments(pivot: Floats, block: Block) -> ColumnMoments:
    return ColumnMoments.of(block.X, pivot)


def _moments_without(rows: Ints, pivot: Floats, block: Block) -> ColumnMoments:
    kept = np.flatnonzero(~np.isin(block.positions, rows))
    return ColumnMoments.of(take_rows(block.X, kept), pivot)


def _cells_without(rows: Ints, columns: Ints, pivot: Floats, block: Block) -> ColumnMoments:
    """The moments of each of `columns`, without its own row of the (columns, size) `rows`."""
    X = to_host(take_columns(block.X, columns)).astype(float)
    slots, places = np.nonzero(np.isin(rows, block.positions))
    X[np.searchsorted(block.positions, rows[slots, places]), slots] = np.nan
    return ColumnMoments.of(X, pivot)
