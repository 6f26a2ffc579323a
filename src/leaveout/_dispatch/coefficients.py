"""A fitted scikit-learn estimator from coefficients that an engine has already found."""

from typing import Any

import numpy as np
from sklearn.linear_model import LinearRegression, Ridge

from leaveout._data.arrays import off_device
from leaveout._data.dataset import Dataset
from leaveout._dispatch.pipeline import unpack
from leaveout._dispatch.refitter import in_this_process
from leaveout._engines.linear.frame import LinearModels
from leaveout._steps.columns import Affine


def takes_coefficients(model: Any) -> bool:
    return type(unpack(model)[1]) in (Ridge, LinearRegression)


@in_this_process()
def with_coefficients(model: Any, fit: LinearModels, steps: Affine, data: Dataset) -> Any:
    """`model` with its steps fitted by scikit-learn, and the exact solution in its last step."""
    ahead, final, _ = unpack(model)
    X = data.head.X
    if ahead:
        y = data.labels.decoded(data.labels.y)
        X = off_device(data.native)
        for step in ahead:
            X = step.fit_transform(X, y) if hasattr(step, "fit_transform") else X
    slopes = fit.slopes[0]
    level = fit.at_pivot[0] + slopes @ (steps.center - fit.pivot) if final.fit_intercept else 0.0
    single = slopes.shape[0] == 1 and (data.labels.flat or type(final) is Ridge)
    final.coef_ = slopes[0] * steps.scale if single else slopes * steps.scale
    final.intercept_ = float(np.ravel(level)[0]) if data.labels.flat else level
    final.n_features_in_ = slopes.shape[1]
    if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
        final.feature_names_in_ = np.asarray(X.columns, dtype=object)
    return model
