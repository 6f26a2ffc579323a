"""Sums of squares and products about the mean, without each of several sets of rows.

A row is lifted to its known values, and a mark for each gap. Every fold's features are then linear
in the same lifted rows, whatever it fills the gaps with.
"""

from functools import cached_property

import numpy as np

from leaveout._engines.linalg.small_systems import stack_times
from leaveout._steps.design import typical
from leaveout._types import Floats, Ints, Mask

# Subtracting all but this share of a sum still leaves eleven digits.
LEAST_SHARE_LEFT = 1e-5


class Scatter:
    """Some rows, lifted and centred. Only the columns `gaps` may hold NaN."""

    def __init__(self, X: Floats, gaps: Ints) -> None:
        self.gaps, self.pivot = gaps, typical(X)
        self.rows = self.lifted(X)
        self.mean = self.rows.mean(axis=0)
        self.rows -= self.mean
        self.squares = np.einsum("ij,ij->j", self.rows, self.rows)
        self.unusual, self.missing = (self.pivot != X).sum(axis=0), np.isnan(X).sum(axis=0)

    def lifted(self, X: Floats) -> Floats:
        X = X - self.pivot
        if not len(self.gaps):
            return X
        return np.concatenate([np.nan_to_num(X), np.isnan(X[..., self.gaps])], axis=-1)

    @cached_property
    def gram(self) -> Floats:
        return self.rows.T @ self.rows

    @cached_property
    def factor(self) -> Floats:
        """Fewer rows with the same scatter. Their products keep the digits that `gram` loses."""
        tall = len(self.rows) > 2.5 * self.rows.shape[1]
        return np.asarray(np.linalg.qr(self.rows, mode="r")) if tall else self.rows


class FoldScatter:
    """The scatter of each fold's features.

    It is that of the `factor`, plus those of a few `extra` rows with their `signs`: the shift of
    the mean, and the removed rows. "Scores" have one entry for each of all these rows.

    Parameters
    ----------
    whole : Scatter
    removed : (sets, size, columns)
    fill, scale : (sets, columns)
    inside : (sets, size), optional
        Which of the removed rows are among those of `whole`. By default all are.

    Attributes
    ----------
    count : (sets,)
        The rows left.
    mean, squares : (sets, columns)
        In the design's units.
    units : (sets, columns)
        What turns those into features, or 0 where the rows left are all alike. It may be replaced.
    unsure : (sets,)
        Where the subtraction leaves too few digits.
    """

    def __init__(
        self,
        whole: Scatter,
        removed: Floats,
        fill: Floats,
        scale: Floats,
        inside: Mask | None = None,
    ) -> None:
        self.whole, self.fill, self._width = whole, fill, removed.shape[2]
        gone = np.ones(removed.shape[:2]) if inside is None else inside.astype(float)
        n_rows, gaps, width = len(whole.rows), whole.gaps, self._width
        self.count = n_rows - gone.sum(axis=1)
        self._fills = (fill - whole.pivot)[:, None, gaps]
        lifted = whole.lifted(removed) - whole.mean
        self.shift = gone[:, None] @ lifted / -self.count[:, None, None]
        self.extra = np.concatenate([self.shift, lifted - self.shift], axis=1)
        self.signs = np.column_stack([np.full(len(gone), n_rows), -gone])
        self._offset = self.lowered(self.shift + whole.mean)
        unusual = whole.unusual - np.vecmat(gone, removed != whole.pivot)
        if len(gaps):
            unusual -= (whole.missing - np.vecmat(gone, np.isnan(removed))) * (fill == whole.pivot)
        at_pivot = unusual == 0
        self._offset[:, 0][at_pivot] = 0
        self.mean = whole.pivot + self._offset[:, 0]
        before = np.tile(whole.squares[:width], (len(gone), 1))
        before[:, gaps] += self._fills[:, 0] ** 2 * whole.squares[width:]
        self.squares = before + np.vecmat(self.signs, self.lowered(self.extra) ** 2)
        products = np.einsum("ij,ij->j", whole.rows[:, gaps], whole.rows[:, width:])
        self.squares[:, gaps] += 2 * self._fills[:, 0] * products
        alike = at_pivot | (before == 0)
        self.unsure = (~alike & ~(self.squares > LEAST_SHARE_LEFT * before)).any(axis=1)
        self.units = ~alike / scale

    def lowered(self, lifted: Floats) -> Floats:
        """From (sets, rows, lifted columns) to the design's columns, with each fold's fills."""
        if not len(self.whole.gaps):
            return lifted
        values = lifted[..., : self._width].copy()
        values[..., self.whole.gaps] += lifted[..., self._width :] * self._fills
        return values

    def centred(self, X: Floats) -> Floats:
        """Rows less each fold's mean, in the design's units."""
        X = np.where(np.isnan(X), self.fill[:, None], X)
        return X - self.whole.pivot - self._offset

    def matrix(self) -> Floats:
        """(sets, columns, columns), with the digits of a Gram matrix."""
        matrix = self.extra.mT @ (self.extra * self.signs[..., None])
        matrix += self.whole.gram
        matrix = self.lowered(self.lowered(matrix).mT)
        matrix *= self.units[:, None]
        matrix *= self.units[..., None]
        return matrix

    def inner_products(self, kept: Mask, vary: bool) -> Floats:
        """Those of the `kept` rows, as (sets, rows, rows). One serves unless steps `vary`."""
        rows = self.whole.rows[None]
        if vary:
            rows = self.lowered(np.broadcast_to(rows, (len(kept), *rows.shape[1:])))
            rows = rows * self.units[:, None]
        products, shares = rows @ rows.mT, kept / self.count[:, None]
        means = np.matvec(products, shares)
        means -= np.vecdot(means, shares)[:, None] / 2
        products = products - means[:, None] - means[..., None]
        products[~kept] = products.mT[~kept] = 0
        return products

    def fourth(self, weights: Floats) -> Floats:
        """Over the rows left, the sum of the squares of their weighted sums of squared features."""
        whole, width, weights = self.whole, self._width, weights * self.units**2
        rows, mean = whole.rows + whole.mean, self._offset[:, 0]
        slopes = -2 * weights * mean
        filled = self._fills[:, 0] * (
            self._fills[:, 0] * weights[:, whole.gaps] + slopes[:, whole.gaps]
        )
        lengths = np.hstack([weights, slopes, filled]) @ np.hstack([rows[:, :width] ** 2, rows]).T
        lengths += np.vecdot(weights, mean**2)[:, None]
        total, gone = np.vecdot(lengths, lengths), np.matvec(self.lowered(self.extra) ** 2, weights)
        left = total + np.vecdot(self.signs[:, 1:], gone[:, 1:] ** 2)
        return np.where(left >= LEAST_SHARE_LEFT * total, left, np.nan)

    def project(self, directions: Floats) -> Floats:
        """The (sets, k, rows) centred values of all rows, along (sets, k, columns) directions."""
        lifted = self._lifted(directions)
        return stack_times(lifted, self.whole.rows.T) - lifted @ self.shift.mT

    def scores(self, directions: Floats) -> Floats:
        lifted = self._lifted(directions)
        return np.concatenate([stack_times(lifted, self.whole.factor.T), lifted @ self.extra.mT], 2)

    def signed(self, scores: Floats) -> Floats:
        """What to multiply other scores by, for their inner products over the rows left."""
        scores = scores.copy()
        scores[..., len(self.whole.factor) :] *= self.signs[:, None]
        return scores

    def loadings(self, scores: Floats) -> Floats:
        """The (sets, k, columns) inner products of the features with some scores."""
        own, extra = np.split(scores, [len(self.whole.factor)], axis=2)
        lifted = stack_times(own, self.whole.factor) + (extra * self.signs[:, None]) @ self.extra
        return self.lowered(lifted) * self.units[:, None]

    def _lifted(self, directions: Floats) -> Floats:
        directions = directions * self.units[:, None]
        if not len(self.whole.gaps):
            return directions
        return np.concatenate([directions, directions[..., self.whole.gaps] * self._fills], axis=2)


def distances(count: Floats, standard: Floats, residual: Floats) -> Floats:
    """(sets, points, 3): leverage, Hotelling's T² and Q.

    `standard` has the (sets, points, components) scores, each over the length of the fitted rows'
    scores, and `residual` what the components leave of the features.
    """
    inside, count = np.vecdot(standard, standard), count[:, None]
    return np.stack([1 / count + inside, (count - 1) * inside, np.vecdot(residual, residual)], 2)
