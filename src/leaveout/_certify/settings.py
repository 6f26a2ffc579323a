"""What the guarantees need to know of an estimator's settings."""

from typing import Any

from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from leaveout._certify.choices import parts_of
from leaveout._data.dataset import Dataset
from leaveout._dispatch.reader import Unsupported, number
from leaveout._dispatch.routes import read_model


def seeded(model: Any, data: Dataset) -> Any:
    """A copy of the model whose fit is repeatable."""
    unset = [k for k, v in model.get_params().items() if k.endswith("random_state") and v is None]
    return clone(model).set_params(**dict.fromkeys(unset, data.seed))


def tolerant(model: Any) -> Any:
    """A copy of the model that has a prediction for a level that it was not fitted on."""
    model = clone(model)
    for part in parts_of(model):
        learns_levels = type(part) in (OneHotEncoder, OrdinalEncoder) and isinstance(
            part.categories, str
        )
        if learns_levels and part.handle_unknown == "error":
            if type(part) is OneHotEncoder:
                part.set_params(handle_unknown="ignore")
            else:
                part.set_params(handle_unknown="use_encoded_value", unknown_value=-1)
    return model


def neighbour_vote(model: Any) -> tuple[int, bool]:
    """For a bare kNN classifier that the exact engine serves: k, and whether votes are weighted."""
    if type(model) is not KNeighborsClassifier:
        raise Unsupported("among classifiers, only a bare KNeighborsClassifier is covered")
    reading = read_model(model)
    return reading.value, reading.spec.by_distance


def plain_ridge_penalty(model: Any) -> float:
    """The alpha of a ridge regression that has no steps, intercept or constraint."""
    if type(model) is not Ridge:
        raise Unsupported("the model is neither a bare Ridge nor a bare KNeighborsClassifier")
    read_model(model)
    if model.fit_intercept:
        raise Unsupported("Ridge needs fit_intercept=False")
    if (alpha := number(model.get_params(), "alpha")) == 0:
        raise Unsupported("Ridge needs alpha > 0")
    return alpha


def with_penalty(ridge: Any, alpha: float) -> Any:
    return clone(ridge).set_params(alpha=alpha)
