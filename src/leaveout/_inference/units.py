"""Values summed into the units that the error bar takes as independent."""

import numpy as np
from scipy.special import stdtrit

from leaveout._data.arrays import sums_by
from leaveout._data.per_row import by_chunk
from leaveout._data.splits import Splits
from leaveout._inference.summary import LossSummary, merge, summarise
from leaveout._types import Array, Floats, Ints


def summarise_entries(
    values: Array, splits: Splits, weight: Array | None, threads: int = 1
) -> LossSummary:
    """The summary of one value an entry, by the mean of each unit that is independent.

    Where series run across the units, as in a panel, the values are alike in both directions. The
    units' spread is then stretched by what the series add to the variance of the mean.
    """
    if (units := splits.units) is None:
        return merge(by_chunk(summarise, values, weight, threads=threads))
    values, series = np.asarray(values), splits.series
    weight = np.ones(len(units)) if weight is None else np.asarray(weight)
    means, masses = unit_means(values, weight, units)
    if series is not None and len(masses) > 1:
        cells = np.unique(units * (series.max() + 1) + series, return_inverse=True)[1]
        own, across, shared = (_error(values, weight, codes) for codes in (units, series, cells))
        # Few series tell their spread as poorly as few units would.
        doubt = stdtrit(max(series.max(), 1), 0.975) / stdtrit(len(masses) - 1, 0.975)
        if own > 0 and across > shared:
            mean = np.average(means, weights=masses)
            added = min(doubt, 2) ** 2 * ((across / own) ** 2 - (shared / own) ** 2)
            means = mean + (means - mean) * np.sqrt(1 + added)
    return summarise(means, masses)


def unit_means(values: Floats, weight: Floats, codes: Ints) -> tuple[Floats, Floats]:
    """The weighted mean of each unit, and its weight."""
    masses = sums_by(codes, weight)
    return sums_by(codes, values * weight) / np.where(masses > 0, masses, 1), masses


def _error(values: Floats, weight: Floats, codes: Ints) -> float:
    return summarise(*unit_means(values, weight, codes)).usual_error
