"""Exact distances under each fold's own steps, and how near an unlisted point can then be."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.sparse import csr_array, issparse

from leaveout._engines.neighbors.coordinates import Coordinates
from leaveout._engines.neighbors.space import Fits, Space
from leaveout._steps.design import typical
from leaveout._types import EPS, Array, Floats, Ints

# Dense arithmetic wins on columns fuller than this, and on a few columns however empty.
_DENSE_SHARE = 0.1
_FEW_COLUMNS = 128
_FEW_ENTRIES = 2**18
# scikit-learn gives no direction to a vector shorter than this.
_LEAST_NORM = 10 * EPS
RIGHT_ANGLE = float(np.sqrt(2))


@dataclass(frozen=True, eq=False)
class Geometry:
    """A space, for coordinates with some columns `dense` and the others `sparse` (None: no others).

    `pivot` is a typical row of the dense part. For cosine, `least_norms` are the lengths of the
    shortest point, and of the shortest that is not zero.
    """

    space: Space
    dense: Ints | slice = field(default_factory=lambda: slice(None))
    sparse: Ints | None = None
    pivot: Floats | float = 0.0
    least_norms: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def of(cls, space: Space, X: Array) -> tuple["Geometry", Coordinates]:
        """The geometry that suits the host rows `X`, and a copy of them in it."""
        geometry = cls(space)
        if issparse(X) and X.shape[0] * X.shape[1] > _FEW_ENTRIES:
            stored = np.bincount(X.indices, minlength=X.shape[1])
            dense = space.must_be_dense | (stored > _DENSE_SHARE * X.shape[0])
            if (~dense).sum() > _FEW_COLUMNS:
                geometry = cls(space, np.flatnonzero(dense), np.flatnonzero(~dense))
        points = geometry.split(X)
        return geometry.under(space, points), points

    def under(self, space: Space, points: Coordinates) -> "Geometry":
        """For these points, in a space with other steps."""
        geometry = replace(self, space=space, pivot=typical(points.dense))
        if space.metric != "cosine":
            return geometry
        norms = np.sqrt(geometry._features(points, space.base).powers(2))
        return replace(
            geometry, least_norms=(norms.min(), norms.min(where=norms > 0, initial=np.inf))
        )

    def split(self, X: Array) -> Coordinates:
        """A copy of host rows, dense or sparse."""
        if self.sparse is None:
            return Coordinates(np.array(X.toarray() if issparse(X) else X, float, order="C"))
        X = csr_array(X, dtype=float)
        sparse = X[:, self.sparse]
        sparse.sum_duplicates()
        return Coordinates(X[:, self.dense].toarray(order="C"), sparse)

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

    def distances(
        self, queries: Coordinates, fits: Fits, points: Coordinates, chosen: Ints, compiled: bool
    ) -> Floats:
        """From each query to its (queries, width) `chosen` points, by differences in float64.

        Differences come before scaling, so that equal steps in a column stay exactly equal.
        """
        fill, weight = (np.ascontiguousarray(a[:, self.dense]) for a in (fits.fill, fits.weight))
        power, cosine = self.space.power, self.space.metric == "cosine"

        def sums(origin: Floats, factors: Floats, target: Floats, sparse: Array) -> Floats:
            """Of |(point - origin) * weight * factor - target| to the power, in the dense part.

            The queries' `sparse` part is the target for cosine, and otherwise the origin.
            """
            if compiled or self.sparse is not None:
                from leaveout._engines.neighbors.compiled import gaps

                found = np.empty(chosen.shape)
                gaps.dense(
                    points.dense, chosen, (fill, origin, weight, factors, target), power, found
                )
                if self.sparse is not None:
                    own = csr_array((len(chosen), 1)) if sparse is None else sparse
                    scaling = fits.weight.take(self.sparse, axis=1), factors, cosine
                    gaps.add_sparse(
                        gaps.parts(points.sparse), chosen, gaps.parts(own), scaling, power, found
                    )
                return found
            terms = points.dense.take(chosen, axis=0)
            if np.isnan(points.dense).any():
                np.copyto(terms, fill[:, None], where=np.isnan(terms))
            terms -= origin[:, None]
            if (weight != 1).any():
                terms *= weight[:, None]
            if cosine:
                terms = terms * factors[:, :, None] - target[:, None]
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
        chords[chords <= self.space.floor] = 0
        chords[(factors == 0) | (units.powers(2) == 0)[:, None]] = RIGHT_ANGLE
        chords[chosen < 0] = np.inf
        return chords

    def clearance(self, radius: Floats, queries: Coordinates, fits: Fits) -> Floats:
        """How near, under `fits`, a point can be that is embedded at least `radius` away."""
        space, everything_seen = self.space, np.isinf(radius)
        radius = np.where(everything_seen, 0, radius) * (1 - (space.base.weight.size + 8) * EPS)
        if not self.embeds_exactly:
            embedded = self.embed(queries)
            radius -= 8 * EPS * embedded.powers(space.power) ** (1 / space.power) + space.floor
        if fits is not space.base and space.metric == "cosine":
            own = self.embed(queries, fits)
            sparse = None if own.sparse is None else own.sparse - embedded.sparse
            own_turn = np.sqrt(Coordinates(own.dense - embedded.dense, sparse).powers(2))
            radius -= self._turn(fits) + own_turn
        elif fits is not space.base:
            low, _, shift = space.distortion(fits)
            radius = low * (self._less_lost(radius, queries, fits) - shift)
        return np.where(everything_seen, np.inf, radius)

    def _less_lost(self, radius: Floats, queries: Coordinates, fits: Fits) -> Floats:
        """All rows that stay are zero in a lost level, so it adds the same to every distance."""
        if fits.weight.all():
            return radius
        lost = np.where(fits.weight == 0, self.space.base.weight, 0.0)
        share = self._scaled(self._filled(queries, fits), 0.0, lost).powers(self.space.power)
        kept = np.maximum(radius, 0) ** self.space.power - share * (1 + 64 * EPS)
        return np.maximum(kept, 0) ** (1 / self.space.power)

    def _turn(self, fits: Fits) -> Floats:
        """The greatest angle by which `fits` can turn a point that stays.

        Weights within [low, high] turn a vector by a sine of at most (high - low) / (high + low).
        Adding b to a vector z turns it by a sine of at most |b| / |z|.
        """
        base, (low, high, shift) = self.space.base, self.space.distortion(fits)
        moved = np.where(fits.weight > 0, fits.center - base.center, base.center) * base.weight
        push = np.sqrt(Coordinates(moved).powers(2)) + shift
        with np.errstate(divide="ignore", invalid="ignore"):
            pushed = np.where(push > 0, push / self.least_norms[0], 0.0)
            angle = np.arcsin(pushed) + np.arcsin((high - low) / (high + low))
            # A vector that is near zero under either fit can lose or gain its direction.
            steady = np.minimum(low * (1 - pushed), 1) * self.least_norms[1] > 2 * _LEAST_NORM
        return np.where(steady & np.isfinite(angle), angle, np.pi)

    def _features(self, rows: Coordinates, fits: Fits) -> Coordinates:
        origin = fits.center[:, self.dense] if self.space.metric == "cosine" else self.pivot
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
