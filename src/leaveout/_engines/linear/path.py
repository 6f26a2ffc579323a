"""Engines that fit a path of penalties on all rows, and step from each fit towards its folds.

Scores are a model's linear predictions, as (..., scores, rows) arrays.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from threading import Lock
from typing import Any, ClassVar

import numpy as np

from leaveout._data.blocks import ArrayBlocks, Block, slices
from leaveout._data.memory import at_once, may_keep
from leaveout._data.row_sets import RowSets, complement
from leaveout._engines.base import Engine, Pass, stored_pass
from leaveout._engines.linear.features import Features, Shifts
from leaveout._steps.design import Design, typical
from leaveout._threads import serial_blas
from leaveout._types import Array, Floats, Ints

# A row is wild if it holds this share of some column's sum of squares.
_WILD_SHARE = 0.4
_MOST_WILD_ROWS = 4


class PathFit(ABC):
    """One candidate's fit on all rows.

    Attributes
    ----------
    fitted : (scores, rows)
    floats : int
        About how many numbers it holds.
    doubts : set of str
        The codes of the notes that its answers so far call for.
    """

    features: Features
    fitted: Floats
    floats: int
    doubts: set[str]

    @abstractmethod
    def converged(self, shifts: Shifts) -> Floats:
        """The folds' (sets, scores, features) coefficients, NaN for those to be refitted."""

    @property
    @abstractmethod
    def estimates(self) -> tuple[Floats, Floats, Floats]:
        """The held-out scores, the (rows,) radii that hold the true ones, and the leverages."""

    @abstractmethod
    def pairs(self, removed: Ints) -> Callable[[Block], Floats] | None:
        """As for an engine, with (removed, scores, rows) scores."""

    def fold_estimates(self, folds: RowSets) -> tuple[Floats, Floats, None] | None:
        """`estimates` for a partition of the rows, or None if its folds are best solved."""
        return None

    def settle(
        self, scores: Floats, radius: Floats, which: Ints, folds: RowSets | None = None
    ) -> None:
        """Put converged values in the held-out `scores` of some folds or rows."""
        for part in slices(len(which), at_once(self.features.width)) if len(which) else []:
            sets = RowSets.singles(which[part]) if folds is None else folds.select(which[part])
            shifts = self.features.shifts(sets)
            scores[:, sets.rows] = self.features.own_scores(self.converged(shifts), shifts).T
        radius[which] = 0


@dataclass(frozen=True, eq=False)
class FoldModels:
    """The (sets, scores, features) `coef` of several folds; `link` turns scores into outputs."""

    features: Features
    shifts: Shifts
    coef: Floats
    link: Callable[[Floats], Floats]

    def held_out(self) -> Floats:
        return self.link(self.features.own_scores(self.coef, self.shifts).T)

    def predict(self, X: Array) -> Floats:
        sets, size = np.arange(len(self.coef)), at_once(self.coef.shape[1] * X.shape[1])
        parts = (sets[part] for part in slices(len(sets), size))
        models = (self.features.models(self.coef[part], self.shifts[part]) for part in parts)
        return self.link(np.concatenate([some.predict(X).mT for some in models]))


class PathEngine(Engine):
    """Each candidate's value is the strength of its penalty, as the spec defines it."""

    method = "approximate"
    messages: ClassVar[Mapping[str, str]]

    def __init__(self, design: Design, spec: Any, values: Sequence[float], seed: int) -> None:
        super().__init__(design, spec, values, seed)
        if design.resident.weight is not None and not design.weights().any():
            raise ValueError("All rows that the model is fitted on have a weight of zero.")
        self._fits: dict[float, PathFit] = {}

    @property
    @abstractmethod
    def features(self) -> Features: ...

    @abstractmethod
    def new_fit(self, value: float, start: Any) -> PathFit:
        """`start` is the fit with the nearest penalty so far, or None."""

    @abstractmethod
    def link(self, scores: Floats, margin: Floats | float = 0.0) -> Floats:
        """The (..., rows, outputs) outputs, as `Family.outputs` gives them."""

    def fit(self, candidate: int) -> PathFit:
        value, fits = self.values[candidate], self._fits
        if value not in fits:
            nearest = min(fits, key=lambda known: abs(known - value), default=np.nan)
            with serial_blas():
                found = self.new_fit(value, fits.get(nearest))
            # Forget the oldest, so that a long grid on many rows stays small.
            while not may_keep(len(fits) * found.floats):
                del fits[next(iter(fits))]
            fits[value] = found
        return fits[value]

    def _report(self, fit: PathFit) -> None:
        for code in sorted(fit.doubts):
            self.note(code, self.messages[code])

    def without(self, row_sets: RowSets, candidate: int) -> FoldModels:
        with serial_blas():
            fit, shifts = self.fit(candidate), self.features.shifts(row_sets)
            coef = fit.converged(shifts)
        self._report(fit)
        return FoldModels(self.features, shifts, coef, self.link)

    def passes(self, folds: RowSets | None, candidates: Sequence[int]) -> Iterator[Pass]:
        for candidate in sorted(candidates, key=lambda index: -self.values[index]):
            with serial_blas():
                fit = self.fit(candidate)
                found = fit.estimates if folds is None else fit.fold_estimates(folds)
            if found is None:
                yield from super().passes(folds, [candidate])
                continue
            self._report(fit)
            scores, radius, leverage = found
            outputs, low, high = (self.link(scores, side * radius) for side in (0, -1, 1))
            more = {"leverage": leverage, "fitted": self.link(fit.fitted)}
            yield stored_pass("bounded", candidate, outputs, low=low, high=high, **more)

    @cached_property
    def _without_wild_rows(self) -> dict[int, "PathEngine"]:
        """An engine on the other rows, for each of a few that dominate a column or a target."""
        design, y, engines = self.design, self.design.whole.y, {}
        wild = _dominant(y - typical(y), 0) if design.classes is None else []
        if self.features.width >= design.n_columns:
            # These features are the columns. The only row of a rare level is not wild.
            least = [np.inf if c.level else not c.stretched for c in design.columns]
            wild += _dominant(self.features.values[:, : design.n_columns], least)
        for row in list(dict.fromkeys(row for _, row in sorted(wild)[::-1]))[:_MOST_WILD_ROWS]:
            rest = design.whole.part(complement(np.array([row]), design.n_rows))
            rest = replace(rest, rows=slice(0, len(rest)))
            blocks = ArrayBlocks(rest, design.blocks.threads)
            smaller = Design(blocks, design.columns, rest, design.classes)
            engines[row] = type(self)(smaller, self.spec, self.values, self.seed)
        return engines

    def pairs(self, removed: Ints, candidate: int) -> Callable[[Block], Array] | None:
        with serial_blas():
            if (stepped := self.fit(candidate).pairs(removed)) is None:
                return None
        # No step from all rows leads to a fold without a wild one, so those start afresh.
        engines, lock = self._without_wild_rows, Lock()

        def outputs(block: Block) -> Floats:
            rows, found = block.positions, self.link(stepped(block))
            for row, engine in engines.items():
                with lock, serial_blas():
                    if row in removed:
                        alone = engine.link(engine.fit(candidate).estimates[0])
                        found[removed == row] = alone.take(rows - (rows >= row), axis=0)
                    if row in rows:
                        sets = RowSets.singles((removed - (removed >= row)).clip(0))
                        X = self.design.whole.X[[row]]
                        found[:, rows == row] = engine.without(sets, candidate).predict(X)
            return found

        return outputs


def _dominant(table: Floats, least: Array) -> list[tuple[float, int]]:
    """The share and row of each entry, above `least` in size, that makes up much of its column."""
    # Sums over parts of the rows rule out most columns, in a third of the time of a maximum.
    parts = np.array([np.einsum("ij,ij->j", part, part) for part in np.array_split(table, 8)])
    squares = parts.sum(axis=0)
    columns = np.flatnonzero(parts.max(axis=0) > _WILD_SHARE * squares)
    sizes = abs(table[:, columns])
    shares, rows = sizes.max(axis=0) ** 2 / squares[columns], sizes.argmax(axis=0)
    large = sizes.max(axis=0) > np.broadcast_to(least, len(squares))[columns]
    return [(shares[j], int(rows[j])) for j in np.flatnonzero(large & (shares > _WILD_SHARE))]
