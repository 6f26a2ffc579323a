"""Exact distances under each fold's own steps, and how near an unlisted point can then be."""

from dataclasses import dataclass

import numpy as np

from leaveout._engines.neighbors.coordinates import Coordinates, Layout
from leaveout._engines.neighbors.space import Fits, Space
from leaveout._steps.design import typical
from leaveout._types import EPS, Array, Floats, Ints

# scikit-learn gives no direction to a vector shorter than this.
_LEAST_NORM = 10 * EPS
RIGHT_ANGLE = float(np.sqrt(2))


@dataclass(frozen=True, eq=False)
class Geometry:
    """A space, for coordinates in one layout. `pivot` is a typical row of the dense part."""

    space: Space
    layout: Layout
    pivot: Floats

    @classmethod
    def of(cls, space: Space, X: Array) -> tuple["Geometry", Coordinates]:
        """The geometry that suits the host rows `X`, and a copy of them in its layout."""
        layout = Layout.of(X, space.must_be_dense)
        points = layout.split(X)
        return cls(space, layout, typical(points.dense)), points

    @property
    def embeds_exactly(self) -> bool:
        return self.space.metric != "cosine" and bool((self.space.base.weight == 1).all())

    def embed(self, rows: Coordinates, fits: Fits | None = None) -> Coordinates:
        """Coordinates in which the distance is plainly Euclidean or Manhattan."""
        if self.space.metric == "cosine":
            features = self._features(rows, fits or self.space.base)
            return features.times(_inverse_norms(features.powers(2)))
        if fits is None and self.embeds_exactly:
            return self._filled(rows, self.space.base)
        return self._features(rows, fits or self.space.base)

    def least_norm(self, points: Coordinates) -> tuple[float, float]:
        """The shortest of the base feature vectors, and the shortest that is not zero."""
        norms = np.sqrt(self._features(points, self.space.base).powers(2))
        return float(norms.min()), float(norms.min(where=norms > 0, initial=np.inf))

    def distances(
        self, queries: Coordinates, fits: Fits, points: Coordinates, chosen: Ints, compiled: bool
    ) -> Floats:
        """From each query to its (queries, width) `chosen` points, by differences in float64.

        Differences come before scaling, so that equal steps in a column stay exactly equal.
        """
        gaps = _Gaps(self, fits, points, chosen, compiled)
        if self.space.metric != "cosine":
            queries = self._filled(queries, fits)
            sums = gaps.sums(queries.dense, None, None, queries)
            return np.sqrt(sums, out=sums) if self.space.power == 2 else sums
        center = np.ascontiguousarray(fits.center[:, self.layout.dense])
        units = self.embed(queries, fits)
        factors = _inverse_norms(gaps.sums(center, None, None, None))
        chords = np.sqrt(gaps.sums(center, factors, units.dense, units))
        chords[chords <= self.space.floor] = 0
        chords[(factors == 0) | (units.powers(2) == 0)[:, None]] = RIGHT_ANGLE
        chords[chosen < 0] = np.inf
        return chords

    def clearance(
        self, radius: Floats, queries: Coordinates, fits: Fits, least_norm: tuple[float, float]
    ) -> Floats:
        """How near, under `fits`, a point can be that is embedded at least `radius` away."""
        everything_seen = np.isinf(radius)
        radius = np.where(everything_seen, 0, radius) * (
            1 - (self.space.base.weight.size + 8) * EPS
        )
        if not self.embeds_exactly:
            lengths = self.embed(queries).powers(self.space.power) ** (1 / self.space.power)
            radius -= 8 * EPS * lengths + self.space.floor
        if fits is not self.space.base and self.space.metric == "cosine":
            radius -= self._turn(fits, least_norm) + self._own_turn(queries, fits)
        elif fits is not self.space.base:
            distortion = self.space.distortion(fits)
            radius = distortion.low * (self._less_lost(radius, queries, fits) - distortion.shift)
        return np.where(everything_seen, np.inf, radius)

    def _less_lost(self, radius: Floats, queries: Coordinates, fits: Fits) -> Floats:
        """All rows that stay are zero in a lost level, so it adds the same to every distance."""
        if fits.weight.all():
            return radius
        lost = np.where(fits.weight == 0, self.space.base.weight, 0.0)
        share = self._scaled(self._filled(queries, fits), 0.0, lost).powers(self.space.power)
        kept = np.maximum(radius, 0) ** self.space.power - share * (1 + 64 * EPS)
        return np.maximum(kept, 0) ** (1 / self.space.power)

    def _turn(self, fits: Fits, least_norm: tuple[float, float]) -> Floats:
        """The greatest angle by which `fits` can turn a point that stays.

        Weights within [low, high] turn a vector by a sine of at most (high - low) / (high + low).
        Adding b to a vector z turns it by a sine of at most |b| / |z|.
        """
        base, distortion = self.space.base, self.space.distortion(fits)
        moved = np.where(fits.weight > 0, fits.center - base.center, base.center) * base.weight
        push = np.sqrt(Coordinates(moved).powers(2)) + distortion.shift
        low, high = distortion.low, distortion.high
        with np.errstate(divide="ignore", invalid="ignore"):
            pushed = np.where(push > 0, push / least_norm[0], 0.0)
            angle = np.arcsin(pushed) + np.arcsin((high - low) / (high + low))
            # A vector that is near zero under either fit can lose or gain its direction.
            steady = np.minimum(low * (1 - pushed), 1) * least_norm[1] > 2 * _LEAST_NORM
        return np.where(steady & np.isfinite(angle), angle, np.pi)

    def _own_turn(self, queries: Coordinates, fits: Fits) -> Floats:
        old, new = self.embed(queries), self.embed(queries, fits)
        sparse = None if old.sparse is None else new.sparse - old.sparse
        return np.sqrt(Coordinates(new.dense - old.dense, sparse).powers(2))

    def _features(self, rows: Coordinates, fits: Fits) -> Coordinates:
        origin = fits.center[:, self.layout.dense] if self.space.metric == "cosine" else self.pivot
        return self._scaled(self._filled(rows, fits), origin, fits.weight)

    def _scaled(self, rows: Coordinates, origin: Floats | float, weight: Floats) -> Coordinates:
        dense = rows.dense - origin
        dense *= weight[:, self.layout.dense]
        if rows.sparse is None:
            return Coordinates(dense)
        return rows.with_entries(dense, rows.sparse.data * self._at_entries(weight, rows))

    def _filled(self, rows: Coordinates, fits: Fits) -> Coordinates:
        dense, gaps = rows.dense, np.isnan(rows.dense)
        if gaps.any():
            dense = np.where(gaps, fits.fill[:, self.layout.dense], dense)
        if rows.sparse is None:
            return Coordinates(dense)
        entries = rows.sparse.data
        if not np.isnan(entries).any():
            return Coordinates(dense, rows.sparse)
        fill = self._at_entries(fits.fill, rows)
        return rows.with_entries(dense, np.where(np.isnan(entries), fill, entries))

    def _at_entries(self, values: Floats, rows: Coordinates) -> Floats:
        assert self.layout.sparse is not None
        fit = rows.entry_rows() if len(values) > 1 else 0
        return values[fit, self.layout.sparse[rows.sparse.indices]]


@dataclass(frozen=True, eq=False)
class _Gaps:
    """Sums of |(point - origin) * weight * factor - target| to the power, for chosen points."""

    geometry: Geometry
    fits: Fits
    points: Coordinates
    chosen: Ints
    compiled: bool

    def sums(
        self,
        origin: Floats,
        factors: Floats | None,
        target: Floats | None,
        queries: Coordinates | None,
    ) -> Floats:
        """The sparse part of `queries` is the target if there are `factors`, else the origin."""
        layout, power = self.geometry.layout, self.geometry.space.power
        fill = np.ascontiguousarray(self.fits.fill[:, layout.dense])
        weight = np.ascontiguousarray(self.fits.weight[:, layout.dense])
        if self.compiled or layout.sparse is not None:
            from leaveout._engines.neighbors.compiled import gaps

            sums = gaps.dense(
                self.points.dense, self.chosen, fill, origin, weight, factors, target, power
            )
            if layout.sparse is not None:
                own = None if queries is None else queries.sparse
                weight = self.fits.weight.take(layout.sparse, axis=1)
                sums += gaps.sparse(self.points.sparse, self.chosen, own, weight, factors, power)
            return sums
        terms = self.points.dense.take(self.chosen, axis=0)
        if self.fits.filled.any():
            np.copyto(terms, fill[:, None], where=np.isnan(terms))
        terms -= origin[:, None]
        if (weight != 1).any():
            terms *= weight[:, None]
        if factors is not None and target is not None:
            terms *= factors[:, :, None]
            terms -= target[:, None]
        sums = Coordinates(terms.reshape(self.chosen.size, -1)).powers(power)
        return np.where(self.chosen < 0, np.inf, sums.reshape(self.chosen.shape))


def _inverse_norms(squares: Floats) -> Floats:
    norms = np.sqrt(squares)
    return np.divide(1, norms, out=np.zeros_like(norms), where=norms >= _LEAST_NORM)
