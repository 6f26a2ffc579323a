"""The nearest-neighbour engine."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from leaveout._data.row_sets import RowSets
from leaveout._engines.base import Engine
from leaveout._engines.neighbors.geometry import Metric
from leaveout._engines.neighbors.tags import draw_tags, row_hashes
from leaveout._engines.neighbors.votes import Ballot
from leaveout._types import Array, Floats, Ints


@dataclass(frozen=True)
class NeighborsSpec:
    metric: Metric = "euclidean"
    by_distance: bool = False


class NeighborsEngine(Engine):
    @cached_property
    def by_tag(self) -> Ints:
        whole = self.design.whole
        return np.argsort(draw_tags(row_hashes(whole.X), whole.y, whole.weight, self.seed))

    def without(self, row_sets: RowSets, candidate: int) -> "_Models":
        k, left = self.values[candidate], self.design.n_rows - row_sets.sizes.max()
        if k > left:
            raise ValueError(f"n_neighbors={k} is more than the {left} rows left to fit on.")
        return _Models(self, row_sets, k)


@dataclass
class _Models:
    engine: NeighborsEngine
    sets: RowSets
    k: int

    def held_out(self) -> Floats:
        X = self.engine.design.whole.X
        return np.concatenate([self._one(rows, X[rows]) for rows in self.sets])

    def predict(self, X: Array) -> Floats:
        return np.stack([self._one(rows, X) for rows in self.sets])

    def _one(self, rows: Ints, X: Array) -> Floats:
        design, spec = self.engine.design, self.engine.spec
        kept = self.engine.by_tag[~np.isin(self.engine.by_tag, rows)]
        affine = design.affine(rows[None])[0]
        metric = spec.metric.replace("manhattan", "cityblock")
        distances = cdist(affine.apply(X), affine.apply(design.whole.X[kept]), metric)
        distances = np.nan_to_num(distances, nan=1.0)
        order = np.argsort(distances.astype(np.float32), axis=1, kind="stable")[:, : self.k]
        ballot = Ballot(design.whole.y, design.n_classes, -int(spec.by_distance))
        return ballot.outputs(kept[order], np.take_along_axis(distances, order, 1), [self.k])[0]
