"""The kind of step that maps the targets ahead of a model, and its predictions back."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from leaveout._steps.row_wise import acts_row_by_row
from leaveout._types import Floats


@dataclass(frozen=True, eq=False)
class TargetTransform:
    """Two functions of a (rows, targets) table."""

    function: Callable[[Floats], Floats]
    inverse: Callable[[Floats], Floats]

    def forward(self, y: Floats) -> Floats:
        return _applied(self.function, y)

    def back(self, outputs: Floats) -> Floats:
        """(..., targets) outputs on the targets' own scale; NaN where they have no finite value."""
        known = np.isfinite(outputs).all(axis=-1)
        mapped = np.full(outputs.shape, np.nan)
        if known.any():
            mapped[known] = _applied(self.inverse, outputs[known])
        mapped[~np.isfinite(mapped).all(axis=-1)] = np.nan
        return mapped

    def suits(self, y: Floats) -> bool:
        """Whether the functions keep these targets finite, and take no notice of other rows."""
        try:
            return acts_row_by_row(self.forward, y) and acts_row_by_row(self.back, self.forward(y))
        except (ValueError, TypeError, IndexError):
            return False


def _applied(function: Callable[[Floats], Floats], table: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return np.asarray(function(table.copy()), dtype=float).reshape(table.shape)
