"""What the error bar needs to know about the losses, in a form that merges across blocks."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from leaveout._types import Floats


@dataclass(frozen=True, eq=False)
class LossSummary:
    """The values of the units with positive weight."""

    mean: float
    values: Floats
    weights: Floats


def summarise(
    values: Floats, weights: Floats | None = None, *, n_total: int | None = None
) -> LossSummary:
    """Summarise one value per independent unit."""
    values = np.asarray(values, dtype=float)
    weights = np.ones(len(values)) if weights is None else np.asarray(weights, dtype=float)
    values, weights = values[weights > 0], weights[weights > 0]
    mean = float(values @ (weights / weights.sum())) if len(values) else np.nan
    return LossSummary(mean, values, weights)


def merge(summaries: Iterable[LossSummary]) -> LossSummary:
    """The summary of all the blocks together."""
    parts = list(summaries)
    return summarise(
        np.concatenate([p.values for p in parts]), np.concatenate([p.weights for p in parts])
    )
