"""One candidate, fitted on all rows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from leaveout._data.blocks import Block
from leaveout._data.dataset import Dataset
from leaveout._data.row_sets import RowSets
from leaveout._dispatch.coefficients import takes_coefficients, with_coefficients
from leaveout._dispatch.pipeline import unpack
from leaveout._dispatch.refitter import Fitted, Params, Refitter, configured
from leaveout._dispatch.routes import Route
from leaveout._driver.guarded import GuardedModels
from leaveout._engines.base import Engine
from leaveout._engines.linear.frame import LinearModels
from leaveout._types import Array, Floats
from leaveout.predictors import LinearPredictor


@dataclass(frozen=True, eq=False)
class FullFit:
    """The caller's `model` with `params`, which is candidate `local` of the route's engine."""

    model: Any
    params: Params
    data: Dataset
    route: Route
    engine: Engine
    local: int

    def outputs(self, X: Any) -> Floats:
        """(points, outputs) outputs at rows as the caller has them."""
        return self._models.predict(X)[0] if self.route.reason is None else self._refit.outputs(X)

    @cached_property
    def own_outputs(self) -> Array:
        """The outputs at the rows that it was fitted on."""
        design = self.engine.design
        if self.route.reason is not None or self.route.encoding.varying:
            return self.outputs(self.data.native if self.route.reason else self.data.X)
        models = self.engine.without(RowSets.nothing(), self.local)
        if not design.n_columns:
            constant = models.predict(np.empty((1, 0)))[0]
            return np.broadcast_to(constant, (design.n_rows, constant.shape[1]))
        if self.route.reading.method == "out-of-bag":  # Each call grows the trees again.
            return models.predict(design.whole.to_host().X)[0]
        work = partial(_predicted, models.predict)
        return design.blocks.gather(work, design.n_columns)["outputs"]

    @cached_property
    def coefficients(self) -> LinearModels | None:
        """In the units of the design, if the engine has them."""
        return self.engine.coefficients(self.local)

    @cached_property
    def estimator(self) -> Any:
        """A fitted scikit-learn estimator, or None if that needs rows which are not in memory.

        The engine's coefficients are both free and more accurate than a new fit.
        """
        data, design, model = self.data, self.engine.design, configured(self.model, self.params)
        if (fit := self.coefficients) is not None:
            on_disk = not design.blocks.resident or (
                isinstance(data.X, np.memmap) and np.may_share_memory(data.X, design.whole.X)
            )
            if takes_coefficients(model) and not (on_disk and unpack(model)[0]):
                return with_coefficients(model, fit, design.steps.full, data)
            if on_disk:
                parts = fit.slopes[0].T, fit.at_pivot[0] - fit.slopes[0] @ fit.pivot
                coef, intercept = map(data.labels.decoded, parts)
                encoding, unclipped = self.route.encoding, (-np.inf, np.inf)
                return LinearPredictor._of(encoding, coef, intercept, unclipped)._expecting(data)
        return self._refit.model if data.blocks.resident else None

    @cached_property
    def _models(self) -> GuardedModels:
        return GuardedModels(self.engine, self.local, self.route, self.data, RowSets.nothing())

    @cached_property
    def _refit(self) -> Fitted:
        return Refitter.of(self.model, self.data).fit(self.params, np.empty(0, np.intp))


def _predicted(predict: Callable[[Array], Floats], block: Block) -> dict[str, Floats]:
    return {"outputs": predict(block.to_host().X)[0]}
