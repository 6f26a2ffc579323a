"""Ridge and least squares: tall designs through the Gram matrix, wide ones through the kernel."""

from collections.abc import Sequence

import numpy as np

from leaveout._engines.ridge.base import RidgeEngine, RidgeSpec
from leaveout._engines.ridge.tall import TallRidge
from leaveout._engines.ridge.wide import WideRidge
from leaveout._steps.design import Design

__all__ = ["RidgeEngine", "RidgeSpec", "ridge_engine"]


def ridge_engine(
    design: Design, spec: RidgeSpec, values: Sequence[float], seed: int
) -> RidgeEngine:
    """The engine that suits the design's shape."""
    rows = design.n_rows
    if design.blocks.resident and design.head.weight is not None:
        rows = int(np.count_nonzero(design.weights()))
    wide = design.blocks.resident and design.n_columns + spec.intercept >= rows > 2
    return (WideRidge if wide else TallRidge)(design, spec, values, seed)
