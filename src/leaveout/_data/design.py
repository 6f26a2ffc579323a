"""The numeric matrix that an engine works on, with the steps that each fold refits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from operator import add
from typing import Any

import numpy as np
from scipy.sparse import issparse

from leaveout._data.arrays import take_rows, to_host
from leaveout._data.blocks import ArrayBlocks, Block, Blocks
from leaveout._data.finite import check_finite
from leaveout._data.memory import require_memory
from leaveout._data.moments import ColumnMoments
from leaveout._data.order import ColumnOrder
from leaveout._data.steps import Affine, Column, Steps, numbered_columns
from leaveout._types import Floats, Ints

_PIVOT_ROWS = 65


class Design:
    """Rows after the row-wise steps of a pipeline, and before its imputers and scalers.

    X is dense (any float or integer type, any memory order, never to be written to), CSR, or a
    device array. It holds NaN only in the columns `steps.gaps`.

    Attributes
    ----------
    blocks : Blocks
    columns : tuple of Column
    n_classes : int or None
        None for regression.
    classes : array or None
        The label of each class code.
    probe : Block
        A random sample of the rows, in random order, on the host.
    """

    def __init__(
        self,
        blocks: Blocks,
        columns: Sequence[Column],
        n_classes: int | None,
        probe: Block,
        classes: np.ndarray | None = None,
    ) -> None:
        self.blocks = blocks
        self.columns = tuple(columns)
        self.n_classes = n_classes
        self.probe = probe
        self.classes = classes
        self.n_rows = blocks.n_rows
        self.n_columns = len(self.columns)

    @classmethod
    def plain(
        cls, whole: Block, n_classes: int | None, threads: int, classes: np.ndarray | None = None
    ) -> "Design":
        """A design on ready features, with no steps."""
        whole = replace(whole, rows=slice(0, len(whole)))
        columns = numbered_columns(whole.X.shape[1])
        return cls(ArrayBlocks(whole, threads), columns, n_classes, whole, classes)

    @cached_property
    def resident(self) -> Block:
        """All rows, checked to be finite, on the device that they came on."""
        if not isinstance(self.blocks, ArrayBlocks):
            raise ValueError(
                "This model or step needs all rows in memory at once. Load the data, or use ridge "
                "with mean imputation, standard scaling and one-hot encoding."
            )
        self.check_finite()
        return self.blocks.whole

    @cached_property
    def whole(self) -> Block:
        """All rows, checked to be finite, on the host."""
        return self.resident.to_host()

    def weights(self) -> Floats:
        """The weight of each resident row on the host, 1 if none were given."""
        assert isinstance(self.blocks, ArrayBlocks)
        weight = self.blocks.whole.weight
        return np.ones(self.n_rows) if weight is None else to_host(weight)

    def take(self, rows: Ints) -> Block:
        """Some rows on the host. Out of core, rows of the probe are served without a pass."""
        if not self.blocks.resident:
            known = self.probe.positions
            order = np.argsort(known)
            found = order.take(np.searchsorted(known, rows, sorter=order), mode="clip")
            if (known[found] == rows).all():
                return self.probe.part(found)
            require_memory(4.0 * len(rows) * self.n_columns, f"Fetching {len(rows):,} rows at once")
        return self.blocks.take(rows)

    def check_finite(self) -> None:
        """Raise an error that names the first infinite value, or NaN that nothing imputes."""
        names = [column.name for column in self.columns]
        imputed = np.array([column.impute is not None for column in self.columns])
        for _ in self.blocks.map(partial(check_finite, names, imputed), self.n_columns):
            pass

    @cached_property
    def pivot(self) -> Floats:
        """A typical value of each column, to subtract before sums of products.

        It is 0 if X is sparse, or if every column straddles 0 anyway, which saves a copy.
        """
        if issparse(self.probe.X):
            return np.zeros(self.n_columns)
        head = self.probe.X[:_PIVOT_ROWS]
        least = len(head) / 8
        straddles = ((head <= 0).sum(axis=0) >= least) & ((head >= 0).sum(axis=0) >= least)
        return np.zeros(self.n_columns) if straddles.all() else typical(head)

    @cached_property
    def steps(self) -> Steps:
        return self.survey(lambda block: 0, 0)[0] if self.needs_survey else self._steps(None)

    @cached_property
    def needs_survey(self) -> bool:
        return any(column.learns or column.level for column in self.columns)

    def survey(self, extra: Callable[[Block], Any], width: int) -> tuple[Steps, Any]:
        """Fit the steps, and add up `extra` over the blocks in the same pass."""
        moments, total = self.blocks.reduce(
            partial(_surveyed, self.pivot, extra), _add_pairs, max(width, self.n_columns)
        )
        self.__dict__["steps"] = self._steps(moments)
        return self.steps, total

    def _steps(self, moments: ColumnMoments | None) -> Steps:
        if moments is None:
            return Steps(self.columns, None, None)
        steps = Steps(self.columns, moments, None)
        if not np.isfinite(moments.squares).all() or any(
            self.columns[j].impute is None for j in steps.gaps
        ):
            self.check_finite()
        ordered = steps.where(lambda column: column.scale in ("range", "max_abs"))
        ordered[steps.gaps] |= steps.where(lambda column: column.impute == "median")[steps.gaps]
        if ordered.any():
            return replace(steps, order=ColumnOrder.of(self.whole.X, np.flatnonzero(ordered)))
        return steps

    def affine(self, rows: Ints, removed: Floats | None = None) -> Affine:
        """The steps fitted without each of a (sets, size) table of rows.

        `removed` holds those rows' dense (sets, size, columns) values, if they are at hand.
        """
        if removed is None:
            removed = to_host(self.take(rows.ravel()).X)
            removed = removed.reshape(*rows.shape, self.n_columns)
        affine = self.steps.without(removed)
        if len(unsure := np.flatnonzero(np.isnan(affine.scale).any(axis=1))):
            affine = replace(affine, fill=affine.fill.copy(), center=affine.center.copy())
        for index in unsure:
            fit = self._afresh(rows[index], removed[index])
            affine.fill[index], affine.center[index] = fit.fill, fit.center
            affine.scale[index] = fit.scale
        return affine

    def _afresh(self, rows: Ints, removed: Floats) -> Affine:
        def remaining(pivot: Floats) -> ColumnMoments:
            return self.blocks.reduce(partial(_moments_without, pivot, rows), add, self.n_columns)

        # The usual pivot can lie among the removed rows, far from all others.
        moments = remaining(remaining(self.pivot).mean)
        return self.steps.without(removed[None], moments)[0]


def typical(values: Floats) -> Floats:
    """For each column, a middle value among the first rows: an actual value, or 0 if none."""
    head = np.sort(np.asarray(values[:_PIVOT_ROWS], dtype=float), axis=0)
    middle = head[(~np.isnan(head)).sum(axis=0) // 2, np.arange(head.shape[1])]
    return np.where(np.isfinite(middle), middle, 0.0)


def _surveyed(pivot: Floats, extra: Callable[[Block], Any], block: Block) -> tuple[Any, Any]:
    return ColumnMoments.of(block.X, pivot), extra(block)


def _add_pairs(first: tuple[Any, Any], second: tuple[Any, Any]) -> tuple[Any, Any]:
    return first[0] + second[0], first[1] + second[1]


def _moments_without(pivot: Floats, rows: Ints, block: Block) -> ColumnMoments:
    kept = np.flatnonzero(~np.isin(block.positions, rows))
    return ColumnMoments.of(take_rows(block.X, kept), pivot)
