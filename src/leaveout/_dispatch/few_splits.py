"""With few splits, a Hessian of many coefficients costs more than refits that form none."""

from scipy.sparse import issparse

from leaveout._data.splits import Splits
from leaveout._dispatch.reader import Unsupported
from leaveout._engines.glm.estimates import LEAST_STEPPED_FOLDS
from leaveout._steps.design import Design

_UNNOTICED_SECONDS = 0.03


def decline_if_slower(seconds: float, design: Design, splits: Splits) -> None:
    """`seconds` is about what the engine would take."""
    if len(splits) >= LEAST_STEPPED_FOLDS or seconds < _UNNOTICED_SECONDS:
        return
    X, n_scores = design.head.X, max((design.n_classes or 0) - 1, 1)
    each_row = X.nnz / X.shape[0] if issparse(X) else design.n_columns
    refit = 1e-3 + 8e-9 * (design.n_rows * each_row + 30 * design.n_columns) * n_scores**0.5
    if seconds > 1.5 * len(splits) * refit:
        raise Unsupported("with so few splits and so many coefficients, refits are quicker")
