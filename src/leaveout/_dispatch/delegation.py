"""What the adapters of stacked engines share: checks, and scikit-learn's own fit for hard folds."""

from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

import numpy as np

from leaveout._data.blocks import Block
from leaveout._dispatch.reader import Params, Unsupported
from leaveout._engines.stacked import Predict
from leaveout._steps.design import Design
from leaveout._types import Array, Floats


@dataclass(frozen=True)
class ClassifierFit:
    """Fits an `estimator` whose parameter `key` is a candidate's value."""

    estimator: type
    key: str
    params: Params = field(compare=False)

    def __call__(self, value: Any, X: Array, rows: Block, n_classes: int) -> Predict:
        weights = {} if rows.weight is None else {"sample_weight": rows.weight}
        model = self.estimator(**self.params | {self.key: value})
        try:
            model.fit(X.astype(float, copy=False), rows.y, **weights)
        except IndexError as error:
            raise ValueError("No column varies within a class.") from error

        def predict(X: Array) -> Floats:
            outputs = np.zeros((X.shape[0], n_classes))
            try:
                found = model.predict_proba(X.astype(float, copy=False))
            except IndexError as error:
                message = "A category is above all that the fit has seen. Set min_categories."
                raise ValueError(message) from error
            outputs[:, model.classes_] = found[:, : len(model.classes_)]
            return outputs

        return predict


def dense_unweighted(spec: Any, design: Design, is_sparse: bool) -> Any:
    if is_sparse or design.head.weight is not None:
        raise Unsupported("the model takes neither sparse X nor sample_weight")
    return spec


def whole_number(params: Params, key: str) -> int:
    if not isinstance(value := params[key], Integral) or int(value) < 1:
        raise Unsupported(f"{key}={value!r} is not a whole number from 1")
    return int(value)


def shares(params: Params, key: str) -> tuple[float, ...] | None:
    """The parameter `key`, which is None or gives each class a share above zero."""
    if params[key] is None:
        return None
    given = np.asarray(params[key], dtype=float)
    if given.ndim != 1 or not (given > 0).all() or not abs(given.sum() - 1) < 1e-5:
        raise Unsupported(f"{key}={params[key]!r} are not shares above 0 that add up to 1")
    return tuple(given.tolist())
