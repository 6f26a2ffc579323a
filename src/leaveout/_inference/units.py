"""Values summed into the units that the error bar takes as independent."""

import numpy as np
from scipy.special import stdtrit

from leaveout._data.arrays import sums_by
from leaveout._inference.summary import LossSummary, summarise
from leaveout._types import Floats, Ints


def summarise_units(
    values: Floats, weight: Floats, units: Ints, series: Ints | None
) -> LossSummary:
    """The summary of each unit's mean.

    Where `series` run across the units, as in a panel, the values are alike in both directions. The
    units' spread is then stretched by what the series add to the variance of the mean.
    """
    means, masses = unit_means(values, weight, units)
    if series is not None and len(masses) > 1:
        cells = np.unique(units * (series.max() + 1) + series, return_inverse=True)[1]
        own, across, shared = (_variance(values, weight, codes) for codes in (units, series, cells))
        # Few series tell their spread as poorly as few units would.
        doubt = stdtrit(max(series.max(), 1), 0.975) / stdtrit(len(masses) - 1, 0.975)
        if own > 0 and across > shared:
            mean = np.average(means, weights=masses)
            means = mean + (means - mean) * np.sqrt(
                1 + min(doubt, 2) ** 2 * (across - shared) / own
            )
    return summarise(means, masses)


def unit_means(values: Floats, weight: Floats, codes: Ints) -> tuple[Floats, Floats]:
    """The weighted mean of each unit, and its weight."""
    masses = sums_by(codes, weight)
    return sums_by(codes, values * weight) / np.where(masses > 0, masses, 1), masses


def _variance(values: Floats, weight: Floats, codes: Ints) -> float:
    return summarise(*unit_means(values, weight, codes)).usual_error ** 2
