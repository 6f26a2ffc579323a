"""Which columns a selector keeps without each set of rows, from sums less those rows' share.

Bounds settle most columns for all sets at once, so a wide table costs little more than one sweep.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from leaveout._data.arrays import to_host
from leaveout._steps.columns import Column
from leaveout._steps.design import Design
from leaveout._steps.states import Varying
from leaveout._types import EPS, Array, Floats, Ints, Mask

# Given ranks from 1, the number of columns, and the F test's two degrees of freedom: the share of
# its variance that the column of each rank must explain. The last to pass keeps all before it.
Limits = Callable[[Ints, int, int, int], Floats]
_ROUNDING = 16
_CONSTANT = -1.0


class Selector(ABC):
    """It reads `inputs`, which are dense, in a precision of `eps`, and (rows, k) `targets`."""

    def __init__(self, inputs: Design, eps: float, targets: Floats) -> None:
        self.inputs, self.width, self.n_rows = inputs, inputs.n_columns, inputs.n_rows
        self._X = X = inputs.blocks.in_memory("A selector").X
        self._low, self._high = np.fmin.reduce(X), np.fmax.reduce(X)
        self._mean = X.mean(axis=0, dtype=float)
        self._gappy = np.isnan(self._mean)
        self._weights = np.c_[np.ones(self.n_rows), targets]
        self._products = (self._weights - self._weights.mean(axis=0)).T @ X
        raw = np.einsum("ij,ij->j", X, X, dtype=float)
        self._squares = raw - self.n_rows * self._mean**2
        known = X[:, self._gappy].astype(float)
        self._mean[self._gappy] = np.nanmean(known, axis=0)
        raw[self._gappy] = np.nansum(known**2, axis=0)
        known = np.nan_to_num(known - self._mean[self._gappy])
        self._products[:, self._gappy] = self._weights.T @ known
        self._squares[self._gappy] = (known**2).sum(axis=0)
        # What rounding may do to such sums, here and in scikit-learn.
        self._slack = (_ROUNDING + np.sqrt(self.n_rows)) * eps * raw
        self._largest = np.maximum(self._high - self._mean, self._mean - self._low) ** 2

    @abstractmethod
    def keeps(self, table: Ints, alive: Mask) -> tuple[Mask, Mask]:
        """Which of the `alive` (sets, columns) stay without each set, and where that is sure."""

    def _least_squares(self, size: int) -> Floats:
        """A bound on each column's sum of squares about its mean, without any `size` rows."""
        lost = size * self._largest * self.n_rows / (self.n_rows - size)
        return np.where(self._gappy, 0, np.maximum(self._squares - self._slack - lost, 0))

    def _sums(self, table: Ints, columns: Ints) -> tuple[Floats, Floats, Floats]:
        """Without each set: the columns' sums of squares, and of products with each target.

        Both are about the means. The third is a column's value if it is left constant, else NaN.
        """
        left, weights = self.n_rows - table.shape[1], self._weights
        gone = self._X[table[..., None], columns] - self._mean[columns]
        gone[np.isnan(gone)] = 0
        sums = self._products[:, columns] - weights[table].mT @ gone
        squares = self._squares[columns] - np.einsum("sij,sij->sj", gone, gone)
        if (gappy := self._gappy[columns]).any():
            at = columns[gappy]
            fill = self.inputs.only(at).affine(table).fill - self._mean[at]
            gaps = np.isnan(self._X[:, at]).astype(float)
            filled = weights.T @ gaps - weights[table].mT @ gaps[table]
            sums[:, :, gappy] += filled * fill[:, None]
            squares[:, gappy] += filled[:, 0] * fill**2
        squares -= sums[:, 0] ** 2 / left
        means = (weights.sum(axis=0) - weights[table].sum(axis=1))[:, 1:, None] / left
        products = sums[:, 1:] - means * sums[:, :1]
        constant = np.full(squares.shape, np.nan)
        sets, slots = np.nonzero(squares <= self._slack[columns])
        values = self._X[:, columns[slots]].astype(float)
        values[table[sets].T, np.arange(len(sets))] = np.nan
        low, high = np.fmin.reduce(values), np.fmax.reduce(values)
        constant[sets, slots] = np.where(low == high, low, np.nan)
        return squares, products, constant


class VarianceSelector(Selector):
    def __init__(self, inputs: Design, threshold: float) -> None:
        super().__init__(inputs, EPS, np.empty((inputs.n_rows, 0)))
        self._threshold = threshold
        self._scaled = np.array([bool(threshold) and c.stretched for c in inputs.columns])

    def keeps(self, table: Ints, alive: Mask) -> tuple[Mask, Mask]:
        least = self._threshold * (self.n_rows - table.shape[1])
        passes = (self._least_squares(table.shape[1]) > least) & ~self._scaled
        open_ = np.flatnonzero(~passes & (self._low < self._high))
        squares, _, constant = self._sums(table, open_)
        limits = np.full(squares.shape, least)
        if (scaled := self._scaled[open_]).any():
            limits[:, scaled] *= self.inputs.only(open_[scaled]).affine(table).scale ** 2
        kept, varies = alive & passes, alive[:, open_] & np.isnan(constant)
        kept[:, open_] = varies & (squares > limits)
        return kept, ~(varies & (abs(squares - limits) <= self._slack[open_])).any(axis=1)


class FSelector(Selector):
    """Ranks by the share of a column's variance that y explains, which F rises with.

    `y` holds class codes if it is `labelled`, and otherwise numbers.
    """

    def __init__(
        self, inputs: Design, eps: float, y: Array, labelled: bool, limits: Limits
    ) -> None:
        self._labelled, self._limits = labelled, limits
        self._targets = np.eye(y.max() + 1)[y] if labelled else (y - y.mean())[:, None]
        super().__init__(inputs, eps, self._targets)
        sizes = (self._targets**2).sum(axis=0)
        self._leverage = self._targets**2 @ (1 / sizes) + (not labelled) / self.n_rows
        self._length = np.sqrt((1 / sizes) @ self._products[1:] ** 2)

    def keeps(self, table: Ints, alive: Mask) -> tuple[Mask, Mask]:
        kept, sure, counts = np.zeros_like(alive), np.zeros(len(table), bool), _counts(alive)
        between = self._targets.shape[1] - self._labelled
        within = self.n_rows - table.shape[1] - between - 1
        for count in np.unique(counts[(counts > 0) & (within > 0)]).tolist():
            sets = np.flatnonzero(counts == count)
            with np.errstate(all="ignore"):
                columns, limits = self._contenders(table[sets], alive[sets], count, between, within)
                low, high = self._shares(table[sets], columns)
            low, high = (
                np.where(alive.take(columns, axis=1)[sets], end, -np.inf) for end in (low, high)
            )
            lows, highs = -np.sort(-low), -np.sort(-high)
            number = _passing(lows, limits)
            last = np.c_[np.full(len(sets), np.inf), lows][np.arange(len(sets)), number, None]
            kept[np.ix_(sets, columns)], apart = low >= last, _counts(high >= last) == number
            sure[sets] = apart & (_passing(highs, limits) == number) & ~np.isnan(low).any(axis=1)
        return kept, sure

    def _contenders(self, table: Ints, alive: Mask, *sizes: int) -> tuple[Ints, Floats]:
        """The columns that some set might keep, and the limits of as many ranks.

        Rows with a share q of a column's squares, and leverage h, move its correlation with y by at
        most √(qh), but for the change of both norms.
        """
        size, leverage = table.shape[1], self._leverage[table].sum(axis=1).max()
        length, move = self._length, np.sqrt(size * self._largest * leverage)
        least, room = self._least_squares(size), max(1 - leverage, 0)
        high = np.fmin(((length + move) ** 2 + self._slack) / (least * room), np.inf)
        low = ((length - move / np.sqrt(room)).clip(0) ** 2 - self._slack) / (
            self._squares + self._slack
        )
        low = np.where((least > 0) & (low > 0), low, _CONSTANT)
        flat = np.flatnonzero(self._low == self._high)
        high[flat[self._is_round(self._low[flat])]] = _CONSTANT
        low[~alive.all(axis=0)], high[~alive.any(axis=0)] = -np.inf, -np.inf
        possible = high > self._limits(np.array([1, sizes[0]]), *sizes).min()
        limits = self._limits(np.arange(1, possible.sum() + 1), *sizes)
        ranks = np.count_nonzero(limits < np.inf)
        leading = np.sort(np.partition(high, -ranks)[len(high) - ranks :])
        if most := _passing(leading[None, ::-1], limits[:ranks])[0]:
            possible &= high >= np.partition(low, -most)[-most]
        return np.flatnonzero(possible), limits[: possible.sum()]

    def _shares(self, table: Ints, columns: Ints) -> tuple[Floats, Floats]:
        """Limits on the share that scikit-learn would find; NaN if y loses a class or spread."""
        squares, products, constant = self._sums(table, columns)
        whole, gone = (self._targets**2).sum(axis=0), self._targets[table]
        sizes = whole - (gone**2).sum(axis=1)
        if not self._labelled:
            sizes -= gone.sum(axis=1) ** 2 / (self.n_rows - table.shape[1])
        explained = (products**2 / sizes[..., None]).sum(axis=1)
        slack = self._slack[columns] * (1 if self._labelled else whole / sizes)
        known, flat = squares > self._slack[columns], self._is_round(constant)
        low = np.where(known, (explained - slack) / squares, _CONSTANT).clip(_CONSTANT)
        high = np.where(known, (explained + slack) / squares, np.where(flat, _CONSTANT, np.inf))
        low[(sizes <= 1e-9 * whole).any(axis=1)] = np.nan
        return low, high

    def _is_round(self, values: Floats) -> Mask:
        """Whether a constant is safely ranked last. For classes, others get a score of noise."""
        return values * 16 == np.rint(values * 16) if self._labelled else ~np.isnan(values)


def _counts(table: Mask) -> Ints:
    return np.array([np.count_nonzero(row) for row in table])  # Far quicker than with an axis.


def _passing(descending: Floats, limits: Floats) -> Ints:
    """For each row of scores, the last rank that passes its limit."""
    return ((descending > limits) * np.arange(1, len(limits) + 1)).max(axis=1, initial=0)


class Selectors(Varying):
    """A state has the positions of the columns that stay."""

    def features(self, state: bytes, X: Array) -> Array:
        kept = np.frombuffer(state, np.intp)
        return X[:, kept] if hasattr(X, "tocsr") else to_host(X)[:, kept]

    def novelty(self) -> float:
        return min(0.5, max(step.width / step.n_rows for _, step in self.steps) / 4)

    def _states(self, table: Ints, width: int) -> list[Hashable]:
        alive, sure = np.ones((len(table), width), bool), np.ones(len(table), bool)
        for start, step in self.steps:
            span = slice(start, start + step.width)
            alive[:, span], settled = step.keeps(table, alive[:, span])
            sure &= settled & alive[:, span].any(axis=1)
        kept = zip(map(np.flatnonzero, alive), sure, strict=True)
        return [columns.tobytes() if known else None for columns, known in kept]

    def _columns(self, state: bytes, columns: Sequence[Column]) -> list[Column]:
        return [columns[j] for j in np.frombuffer(state, np.intp)]
