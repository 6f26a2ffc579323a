"""What the adapters of several engines share: checks, and scikit-learn's own fit for hard folds."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from leaveout._dispatch.reader import Params, Unsupported, class_weight_by_code
from leaveout._dispatch.refitter import Fitted
from leaveout._engines.stacked import Predict
from leaveout._steps.design import Design
from leaveout._types import Array, Floats


@dataclass(frozen=True)
class EstimatorFit:
    """Fits an `estimator` whose parameter `key` is a candidate's value."""

    estimator: type
    key: str
    params: Params = field(compare=False)

    def __call__(self, value: Any, X: Array, design: Design) -> Predict:
        """The fit on the features X of the design's rows. It answers as refits do."""
        rows, params = design.whole, self.params | {self.key: value}
        if isinstance(by_label := params.get("class_weight"), dict):
            params["class_weight"] = dict(enumerate(class_weight_by_code(by_label, design)))
        model = self.estimator(**params)
        weights = {} if rows.weight is None else {"sample_weight": rows.weight}
        try:
            model.fit(X.astype(float, copy=False), rows.y.reshape(len(rows)), **weights)
        except IndexError as error:
            raise ValueError("No column varies within a class.") from error
        fitted = Fitted(model, np.arange(design.n_classes) if design.n_classes else None, None)

        def predict(X: Array) -> Floats:
            try:
                return fitted.outputs(X.astype(float, copy=False))
            except IndexError as error:
                message = "A category is above all that the fit has seen. Set min_categories."
                raise ValueError(message) from error

        return predict


def dense_unweighted(spec: Any, design: Design, is_sparse: bool) -> Any:
    if is_sparse or design.head.weight is not None:
        raise Unsupported("the model takes neither sparse X nor sample_weight")
    return spec
