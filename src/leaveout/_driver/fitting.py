"""The estimator that a candidate stands for, fitted on all rows."""

from typing import Any

import numpy as np

from leaveout._dispatch.coefficients import (
    EncodedLinearModel,
    takes_coefficients,
    with_coefficients,
)
from leaveout._dispatch.pipeline import unpack
from leaveout._dispatch.refitter import Refitter, configured
from leaveout._driver.study import Study
from leaveout._engines.ridge import RidgeEngine


def fitted_estimator(study: Study, candidate: int) -> Any:
    """Ridge reuses the engine's solution, which is both free and more accurate than a new fit."""
    data, params = study.data, study.grid[candidate]
    engine, local = study.engine(candidate)
    model = configured(study.model, params)
    if isinstance(engine, RidgeEngine):
        fit = engine.coefficients(local)
        loaded = engine.design.blocks.resident and not isinstance(data.X, np.memmap)
        if takes_coefficients(model) and (loaded or not unpack(model)[0]):
            return with_coefficients(model, fit, engine.design.steps.full, data)
        if not loaded:
            return EncodedLinearModel(study.route(candidate).encoding.encode, fit, data.labels.flat)
    if not data.blocks.resident:
        return None
    return Refitter.of(study.model, data).fit(params, np.empty(0, np.intp)).model
