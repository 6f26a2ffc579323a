"""Scalers, which each fold refits from column statistics."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import preprocessing

from leaveout._dispatch.flow import Flow
from leaveout._dispatch.reader import Params, Reader, Unsupported
from leaveout._steps.statistics import Remainder, Scaler, Standardizer, usable_scale
from leaveout._types import Floats


@dataclass(frozen=True)
class RangeScaler(Scaler):
    """Maps the extremes to `span` or, without one, the largest size to 1."""

    span: tuple[float, float] | None
    eps: float
    jumps = True

    def without(self, rest: Remainder) -> tuple[Floats | float, Floats]:
        low, high = rest.extremes()
        if self.span is None:
            return 0.0, usable_scale(np.maximum(-low, high), self.eps)
        scale = usable_scale(high - low, self.eps) / (self.span[1] - self.span[0])
        return low - self.span[0] * scale, scale


def _standard(step: Any, params: Params, flow: Flow) -> Flow:
    return flow.scaled(Standardizer(bool(params["with_mean"]), bool(params["with_std"])))


def _min_max(step: Any, params: Params, flow: Flow) -> Flow:
    low, high = params["feature_range"]
    if not low < high:
        raise Unsupported(f"feature_range={params['feature_range']!r} is empty")
    if low != 0:
        flow.mix_levels()  # A lost level would become a column of constants, not of zeros.
    return flow.scaled(RangeScaler(True, True, (float(low), float(high)), flow.eps))


def _max_abs(step: Any, params: Params, flow: Flow) -> Flow:
    return flow.scaled(RangeScaler(False, True, None, flow.eps))


READERS = [
    Reader(preprocessing.StandardScaler, _standard, {"with_mean", "with_std"}, {"copy"}),
    Reader(preprocessing.MinMaxScaler, _min_max, {"feature_range"}, {"copy"}, {"clip": (False,)}),
    Reader(preprocessing.MaxAbsScaler, _max_abs, set(), {"copy"}, {"clip": (False,)}),
]
