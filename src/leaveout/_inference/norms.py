"""L^q norms of a population from a stratified sample."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from leaveout._types import Floats


@dataclass(frozen=True, eq=False)
class Stratum:
    """(draws, values per draw) absolute values that stand for `share` of the population.

    If `complete`, they are that whole part of it. Whatever no stratum covers is zero.
    """

    values: Floats
    share: float
    complete: bool


def norm(strata: Sequence[Stratum], q: float) -> tuple[float, float]:
    """The q-norm and its standard error. A sample's maximum is only a lower bound, and has none."""
    strata = [stratum for stratum in strata if stratum.values.size]
    largest = max((float(stratum.values.max()) for stratum in strata), default=0.0)
    if np.isinf(q):
        return largest, 0.0 if all(stratum.complete for stratum in strata) else np.nan
    if not largest:
        return 0.0, 0.0
    mean = variance = 0.0
    for stratum in strata:
        powers = ((stratum.values / largest) ** q).mean(axis=1)
        mean += stratum.share * powers.mean()
        if not stratum.complete and len(powers) > 1:
            variance += stratum.share**2 * powers.var(ddof=1) / len(powers)
    value = largest * mean ** (1 / q)
    return float(value), float(value * np.sqrt(variance) / (q * mean))
