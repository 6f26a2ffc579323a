"""Forward splits of a kernel that no step changes, all from one Cholesky factor in time order."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from leaveout._data.arrays import take_rows
from leaveout._data.blocks import batch_size, slices
from leaveout._data.splits import Splits
from leaveout._data.timeline import Timeline
from leaveout._engines.kernel.system import KernelSystem
from leaveout._steps.design import Design
from leaveout._types import Floats


def shares_factor(system: KernelSystem, splits: Splits) -> bool:
    fixed = not system.design.needs_survey and not system.spec.precomputed
    return fixed and isinstance(splits.removed, Timeline)


def forward_outputs(system: KernelSystem, splits: Splits, alphas: Sequence[float]) -> Floats | None:
    """(alphas, entries, targets) outputs, or None if a penalised kernel is not definite."""
    timeline, whole = splits.removed, system.design.whole
    assert isinstance(timeline, Timeline)
    past, seen = whole.part(timeline.order[: timeline.seen[-1]]), timeline.seen[splits.codes]
    rows, outputs = splits.row_of(np.arange(len(seen))), []
    if centred := system.spec.center_y:
        # The mean of all rows would let a later one round an earlier output.
        pivot = past.y[0]
        past = replace(past, y=np.column_stack([past.y - pivot, np.ones(len(past))]))
        means = past.y[:, :-1].cumsum(axis=0)[seen - 1] / seen[:, None]
    design = Design.plain(past, None, system.design.blocks.threads)
    for alpha in alphas:
        own = type(system)(design, replace(system.spec, center_y=False), [alpha], system.seed)
        if (smoother := own.smoother(alpha)).spectrum.values is not None:
            return None
        system.take_notes(own)
        parts = slices(len(rows), batch_size(len(past)))
        found = np.vstack(
            [smoother.from_first(take_rows(whole.X, rows[p]), seen[p]) for p in parts]
        )
        outputs.append(pivot + found[:, :-1] + means * (1 - found[:, -1:]) if centred else found)
    return np.array(outputs)
