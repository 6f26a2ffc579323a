"""RobustScaler: the median and a range between two quantiles."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

from sklearn.preprocessing import RobustScaler

from leaveout._dispatch.flow import Flow
from leaveout._dispatch.reader import Params, Reader, Unsupported
from leaveout._steps.statistics import Remainder, Scaler, usable_scale
from leaveout._types import Floats


@dataclass(frozen=True)
class QuantileScaler(Scaler):
    """Maps the range between the quantiles `low` and `high` to `width`."""

    low: float
    high: float
    width: float
    eps: float

    def without(self, rest: Remainder) -> tuple[Floats | float, Floats | float]:
        center = rest.quantile(0.5) if self.shifts else 0.0
        if not self.stretches:
            return center, 1.0
        spread = rest.quantile(self.high) - rest.quantile(self.low)
        return center, usable_scale(spread, self.eps) / self.width


def _read(step: Any, params: Params, flow: Flow) -> Flow:
    low, high = (percent / 100 for percent in params["quantile_range"])
    if not (0 < low < high < 1 if params["unit_variance"] else 0 <= low <= high <= 1):
        raise Unsupported(f"RobustScaler has quantile_range={params['quantile_range']!r}")
    width = NormalDist().inv_cdf(high) - NormalDist().inv_cdf(low) if params["unit_variance"] else 1
    shifts, stretches = bool(params["with_centering"]), bool(params["with_scaling"])
    return flow.scaled(QuantileScaler(shifts, stretches, low, high, width, flow.eps))


READERS = [
    Reader(
        RobustScaler,
        _read,
        {"with_centering", "with_scaling", "quantile_range", "unit_variance"},
        {"copy"},
    )
]
