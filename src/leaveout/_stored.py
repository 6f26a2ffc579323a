"""The bases of all that users store: estimators that pickle as plain data, with a version."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from leaveout._data.blocks import Block
from leaveout._data.row_sets import RowSets
from leaveout._engines.neighbors import NeighborsEngine, NeighborsSpec
from leaveout._steps.design import Design
from leaveout._threads import thread_count
from leaveout._types import Array, Floats

# To change what is stored, raise this, add a step to `_migration`, and add a fixture.
FORMAT = 2
FORMAT_KEY = "leaveout_format"


class Stored(BaseEstimator):
    """Its attributes are plain data and other estimators. Its `__module__` must be public.

    The one exception is `_derived`, which `_derive` makes from the others. It is never stored.
    """

    _derived: Any = None

    def _derive(self) -> None:
        """Set `_derived`, if there is anything to derive."""

    def __getstate__(self) -> dict[str, Any]:
        state = {
            name: value for name, value in super().__getstate__().items() if name != "_derived"
        }
        return state | {FORMAT_KEY: FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if (version := state.pop(FORMAT_KEY, 1)) > FORMAT:
            raise ValueError(
                f"This {type(self).__name__} was stored in format {version} by a newer leaveout, "
                f"and this one reads formats up to {FORMAT}. Upgrade leaveout."
            )
        if version < FORMAT and "_model" in state:  # Without one, format 1 is today's.
            raise ValueError("This was stored by leaveout 0.1.0. Open it with leaveout.load(path).")
        requests = state.pop("_metadata_request", None)
        super().__setstate__(state)
        if requests is not None:
            # imbalanced-learn adds methods to routing, which stored requests would lack.
            self._metadata_request = self.get_metadata_routing()
            vars(self._metadata_request).update(vars(requests))
        self._derive()


class Voting(Stored):
    """Predicts from its nearest rows. The seed and the rows' values settle ties, as in `loo`."""

    _voters: dict[str, Any] | None = None

    def _keep(self, design: Design, spec: NeighborsSpec, k: int, seed: int) -> None:
        rows = {"X": design.whole.X.copy(), "y": np.array(design.whole.y)}
        rule = {"k": k, "metric": spec.metric, "by_distance": spec.by_distance, "seed": seed}
        self._voters = rows | rule | {"n_classes": design.n_classes}
        self._derive()

    def _derive(self) -> None:
        if (kept := self._voters) is not None:
            rows = Block(slice(0, len(kept["y"])), kept["X"], kept["y"], None)
            classes = kept["n_classes"] and np.arange(kept["n_classes"])
            design = Design.plain(rows, classes, thread_count(getattr(self, "n_jobs", None)))
            spec = NeighborsSpec(kept["metric"], kept["by_distance"])
            engine = NeighborsEngine(design, spec, [kept["k"]], kept["seed"])
            self._derived = engine.without(RowSets.nothing(), 0)

    def _votes(self, X: Array) -> Floats:
        return self._derived.predict(X)[0]
