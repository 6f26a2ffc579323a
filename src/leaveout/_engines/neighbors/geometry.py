"""Exact distances under each fold's own steps, and how near an unlisted point can then be.

A distance here is Euclidean or Manhattan. For the cosine metric it is the chord between unit
vectors, whose square is twice scikit-learn's cosine distance.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.sparse import csr_array, issparse

from leaveout._engines.neighbors.coordinates import Coordinates
from leaveout._engines.neighbors.fits import Fits
from leaveout._steps.columns import Steps
from leaveout._steps.design import typical
from leaveout._types import EPS, Array, Floats, Ints, Mask

Metric = Literal["euclidean", "manhattan", "cosine"]

# Dense arithmetic wins on columns fuller than this, and on a few columns however empty.
_DENSE_SHARE = 0.1
_FEW_COLUMNS = 128
_FEW_ENTRIES = 2**18
# scikit-learn gives no direction to a vector shorter than this.
_LEAST_NORM = 10 * EPS
RIGHT_ANGLE = float(np.sqrt(2))


@dataclass(frozen=True, eq=False)
class Geometry:
    """A metric, and the `base` steps under which candidates are searched for.

    `must_be_dense` marks the columns that some fit fills or, for the cosine metric, shifts. Some
    points then decide the rest: the `dense` and `sparse` columns (None: all are dense), a `pivot`
    for the dense ones, and the lengths of the shortest point and of the shortest that is not zero.
    """

    metric: Metric
    base: Fits
    must_be_dense: Mask
    dense: Ints | slice = field(default_factory=lambda: slice(None))
    sparse: Ints | None = None
    pivot: Floats | float = 0.0
    least_norms: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def of(cls, metric: Metric, steps: Steps) -> "Geometry":
        dense = steps.where(lambda column: metric == "cosine" and column.shifted)
        dense[steps.gaps] = True
        return cls(metric, Fits.of(steps.full.repeated(1), steps, steps.gaps), dense)

    @property
    def power(self) -> int:
        return 1 if self.metric == "manhattan" else 2

    @property
    def floor(self) -> float:
        """The absolute rounding error of a distance, which only unit vectors have."""
        return 32 * EPS if self.metric == "cosine" else 0.0

    def holding(self, X: Array) -> tuple["Geometry", Coordinates]:
        """The geometry that suits the host rows `X`, and a copy of them in it."""
        geometry = self
        if issparse(X) and X.shape[0] * X.shape[1] > _FEW_ENTRIES:
            stored = np.bincount(X.indices, minlength=X.shape[1])
            dense = self.must_be_dense | (stored > _DENSE_SHARE * X.shape[0])
            if (~dense).sum() > _FEW_COLUMNS:
                geometry = replace(self, dense=np.flatnonzero(dense), sparse=np.flatnonzero(~dense))
        points = geometry.split(X)
        return geometry.under(self.base, points), points

    def under(self, base: Fits, points: Coordinates) -> "Geometry":
        """For these points, and these base steps."""
        if self.metric != "cosine":
            scales = (base.weight != 1).any()
            return replace(self, base=base, pivot=typical(points.dense) if scales else 0.0)
        norms = np.sqrt(self._features(points, base).powers(2))
        least = norms.min(), norms.min(where=norms > 0, initial=np.inf)
        return replace(self, base=base, least_norms=least)

    def split(self, X: Array) -> Coordinates:
        """A copy of host rows, dense or sparse."""
        if self.sparse is None:
            return Coordinates(np.array(X.toarray() if issparse(X) else X, float, order="C"))
        X = csr_array(X, dtype=float)
        sparse = X[:, self.sparse]
        sparse.sum_duplicates()
        return Coordinates(X[:, self.dense].toarray(order="C"), sparse)

    @cached_property
    def embeds_exactly(self) -> bool:
        return self.metric != "cosine" and bool((self.base.weight == 1).all())

    @cached_property
    def is_plain(self) -> bool:
        """Whether the points are their own embedding."""
        return self.embeds_exactly and not self.must_be_dense.any()

    def embed(self, rows: Coordinates, fits: Fits | None = None) -> Coordinates:
        """Coordinates in which the distance is plainly Euclidean or Manhattan."""
        if self.embeds_exactly:
            return self._filled(rows, self.base)
        features = self._features(rows, fits or self.base)
        if self.metric != "cosine":
            return features
        return features.times(_inverse_norms(features.powers(2)))

    def distances(
        self, queries: Coordinates, fits: Fits, points: Coordinates, chosen: Ints, compiled: bool
    ) -> Floats:
        """From each query to its (queries, width) `chosen` points, by differences in float64.

        Differences come before scaling, so that equal steps in a column stay exactly equal.
        """
        fill, weight = (np.ascontiguousarray(a[:, self.dense]) for a in (fits.fill, fits.weight))
        power, cosine = self.power, self.metric == "cosine"
        plain = self.is_plain and fits is self.base

        def sums(origin: Floats, factors: Floats, target: Floats, sparse: Array) -> Floats:
            """Of |(point - origin) * weight * factor - target| to the power, in the dense part.

            The queries' `sparse` part is the target for cosine, and otherwise the origin.
            """
            if compiled or self.sparse is not None:
                from leaveout._engines.neighbors.compiled import gaps

                given = fill, origin, weight, factors, target, cosine, plain
                gaps.dense(points.dense, chosen, given, power, found := np.empty(chosen.shape))
                if self.sparse is not None:
                    own = gaps.parts(csr_array((len(chosen), 1)) if sparse is None else sparse)
                    scaling = fits.weight.take(self.sparse, axis=1), factors, cosine
                    gaps.add_sparse(gaps.parts(points.sparse), chosen, own, scaling, power, found)
                return found
            terms = points.dense.take(chosen, axis=0)
            if self.must_be_dense.any():
                np.copyto(terms, fill[:, None], where=np.isnan(terms))
            terms -= origin[:, None]
            if not plain:
                terms *= weight[:, None]
            if cosine:
                terms *= factors[:, :, None]
                terms -= target[:, None]
            found = Coordinates(terms.reshape(chosen.size, -1)).powers(power)
            return np.where(chosen < 0, np.inf, found.reshape(chosen.shape))

        ones, zeros = np.ones((1, chosen.shape[1])), np.zeros((1, weight.shape[1]))
        if not cosine:
            queries = self._filled(queries, fits)
            found = sums(queries.dense, ones, zeros, queries.sparse)
            return np.sqrt(found, out=found) if power == 2 else found
        center, units = np.ascontiguousarray(fits.center[:, self.dense]), self.embed(queries, fits)
        factors = _inverse_norms(sums(center, ones, zeros, None))
        chords = np.sqrt(sums(center, factors, units.dense, units.sparse))
        chords[chords <= self.floor] = 0
        chords[(factors == 0) | (units.powers(2) == 0)[:, None]] = RIGHT_ANGLE
        chords[chosen < 0] = np.inf
        return chords

    def distortion(self, fits: Fits) -> tuple[Floats, Floats, Floats]:
        """For each fit, limits such that low (d - shift) <= new distance <= high (d + shift).

        Lost levels are left out of both d and the new distance.
        """
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = fits.weight / self.base.weight
        low = ratios.min(axis=1, where=fits.weight > 0, initial=np.finfo(float).max)
        high = ratios.max(axis=1, where=fits.weight > 0, initial=0)
        moved = Coordinates((fits.fill - self.base.fill) * self.base.weight)
        return np.minimum(low, high), high, moved.powers(self.power) ** (1 / self.power)

    def clearance(self, radius: Floats, queries: Coordinates, fits: Fits) -> Floats:
        """How near, under `fits`, a point can be that is embedded at least `radius` away."""
        if (everything_seen := np.isinf(radius)).all():
            return radius
        radius = np.where(everything_seen, 0, radius) * (1 - (self.base.weight.size + 8) * EPS)
        if not self.embeds_exactly:
            embedded = self.embed(queries)
            radius -= 8 * EPS * embedded.powers(self.power) ** (1 / self.power) + self.floor
        if fits is not self.base and self.metric == "cosine":
            own = self.embed(queries, fits)
            sparse = None if own.sparse is None else own.sparse - embedded.sparse
            own_turn = np.sqrt(Coordinates(own.dense - embedded.dense, sparse).powers(2))
            radius -= self._turn(fits) + own_turn
        elif fits is not self.base:
            low, _, shift = self.distortion(fits)
            radius = low * (self._less_lost(radius, queries, fits) - shift)
        return np.where(everything_seen, np.inf, radius)

    def _less_lost(self, radius: Floats, queries: Coordinates, fits: Fits) -> Floats:
        """All rows that stay are zero in a lost level, so it adds the same to every distance."""
        if fits.weight.all():
            return radius
        lost = np.where(fits.weight == 0, self.base.weight, 0.0)
        share = self._scaled(self._filled(queries, fits), 0.0, lost).powers(self.power)
        kept = np.maximum(radius, 0) ** self.power - share * (1 + 64 * EPS)
        return np.maximum(kept, 0) ** (1 / self.power)

    def _turn(self, fits: Fits) -> Floats:
        """The greatest angle by which `fits` can turn a point that stays.

        Weights within [low, high] turn a vector by a sine of at most (high - low) / (high + low).
        Adding b to a vector z turns it by a sine of at most |b| / |z|.
        """
        base, (low, high, shift) = self.base, self.distortion(fits)
        moved = np.where(fits.weight > 0, fits.center - base.center, base.center) * base.weight
        push = np.sqrt(Coordinates(moved).powers(2)) + shift
        with np.errstate(divide="ignore", invalid="ignore"):
            pushed = np.where(push > 0, push / self.least_norms[0], 0.0)
            angle = np.arcsin(pushed) + np.arcsin((high - low) / (high + low))
            # A vector that is near zero under either fit can lose or gain its direction.
            steady = np.minimum(low * (1 - pushed), 1) * self.least_norms[1] > 2 * _LEAST_NORM
        return np.where(steady & np.isfinite(angle), angle, np.pi)

    def _features(self, rows: Coordinates, fits: Fits) -> Coordinates:
        origin = fits.center[:, self.dense] if self.metric == "cosine" else self.pivot
        return self._scaled(self._filled(rows, fits), origin, fits.weight)

    def _scaled(self, rows: Coordinates, origin: Floats | float, weight: Floats) -> Coordinates:
        dense = rows.dense - origin
        dense *= weight[:, self.dense]
        if rows.sparse is None:
            return Coordinates(dense)
        return rows.with_entries(dense, rows.sparse.data * self._at_entries(weight, rows))

    def _filled(self, rows: Coordinates, fits: Fits) -> Coordinates:
        dense, gaps = rows.dense, np.isnan(rows.dense)
        if gaps.any():
            dense = np.where(gaps, fits.fill[:, self.dense], dense)
        if rows.sparse is None or not np.isnan(entries := rows.sparse.data).any():
            return Coordinates(dense, rows.sparse)
        fill = self._at_entries(fits.fill, rows)
        return rows.with_entries(dense, np.where(np.isnan(entries), fill, entries))

    def _at_entries(self, values: Floats, rows: Coordinates) -> Floats:
        assert self.sparse is not None
        fit = rows.entry_rows() if len(values) > 1 else 0
        return values[fit, self.sparse[rows.sparse.indices]]


def _inverse_norms(squares: Floats) -> Floats:
    norms = np.sqrt(squares)
    return np.divide(1, norms, out=np.zeros_like(norms), where=norms >= _LEAST_NORM)
