"""A last step that joins the model's engine, so that a grid over its settings shares that too."""

from collections.abc import Hashable
from typing import Any

from leaveout._dispatch import trailing
from leaveout._dispatch.pipeline import SplitParams, chained, unpack
from leaveout._dispatch.reader import Reading, find_reader


def with_last_step(
    model: Any, split: SplitParams, reading: Reading
) -> tuple[Hashable, Any, Reading]:
    """The key of the other steps' settings, the model with only those steps, and the reading."""
    steps, final, _ = unpack(model)
    if reading.ignores_features or not (reader := find_reader(trailing, steps[-1])):
        return split.key, model, reading
    *others, last = steps
    parts = model.get_params() if split.shared else {}
    shared = {k: v for k, v in split.shared.items() if parts.get(k.rpartition("__")[0]) is not last}
    rest = chained([*others, final])
    return SplitParams(shared, {}).key, rest, reader.read(reader.params(last), reading)
