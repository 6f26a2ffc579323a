"""The kind of step whose state, which each fold finds anew, decides the model's columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from leaveout._data.arrays import to_host
from leaveout._data.blocks import slices
from leaveout._data.memory import at_once
from leaveout._data.row_sets import RowSets
from leaveout._steps.columns import Affine, Column
from leaveout._steps.design import Design
from leaveout._types import Array, Floats, Ints


class Varying(ABC):
    """All such `steps` of a pipeline, each after the position of its first column in the design."""

    def __init__(self, steps: Sequence[tuple[int, Any]]) -> None:
        self.steps = steps
        self._on_all_rows: list[Hashable] = []

    def states(self, sets: RowSets, width: int) -> list[Hashable]:
        """The state without each set, or None where rounding would decide it."""
        found: list[Hashable] = [None] * len(sets)
        for which, slots in sets.by_size():
            for part in slices(len(which), at_once(width * max(slots.shape[1], 1))):
                table = sets.rows[slots[part]]
                if not table.size:
                    self._on_all_rows = self._on_all_rows or self._states(table[:1], width)
                own = self._states(table, width) if table.size else self._on_all_rows * len(table)
                for index, state in zip(which[part], own, strict=True):
                    found[index] = state
        return found

    def design(self, state: Any, whole: Design) -> Design:
        """The design of the model in this state."""
        rows = whole.blocks.in_memory("This step").to_host()
        return whole.showing(self.features(state, rows.X), self._columns(state, whole.columns))

    @abstractmethod
    def features(self, state: Any, X: Array) -> Array:
        """Rows of the whole design, as the model gets them in this state."""

    @abstractmethod
    def novelty(self) -> float:
        """About what share of all sets have a state of their own."""

    @abstractmethod
    def _states(self, table: Ints, width: int) -> list[Hashable]: ...

    @abstractmethod
    def _columns(self, state: Any, columns: Sequence[Column]) -> list[Column]: ...


@dataclass(frozen=True, eq=False)
class Expansion:
    """A row-wise `function` of the columns of `inputs`, after their imputers and scalers.

    Of its `width` columns in the design, the first hold those inputs as they came.
    """

    inputs: Design
    function: Callable[[Floats], Floats]
    width: int


class Expansions(Varying):
    """A state has the fills, centres and scales of each step's inputs."""

    def __init__(self, steps: Sequence[tuple[int, Any]]) -> None:
        super().__init__(steps)
        self._made: list[Column] = []

    def features(self, state: tuple[bytes, ...], X: Array) -> Floats:
        X = np.array(to_host(X), dtype=float)
        for (start, step), own in zip(self.steps, state, strict=True):
            fill, center, scale = np.frombuffer(own).reshape(3, -1)
            inputs = X[:, start : start + len(fill)]
            with np.errstate(all="ignore"):
                made = Affine(fill, center, scale, scale < 0).apply(inputs)
                made = step.function(made) if np.isfinite(made).all() else made
            if not np.isfinite(made).all():
                raise ValueError("a step makes values that are not finite")
            X[:, start : start + step.width] = made
        return X

    def novelty(self) -> float:
        columns = [column for _, step in self.steps for column in step.inputs.columns]
        steady = all(column.jumps for column in columns)
        return min(1.0, 2 * len(columns) / self.steps[0][1].inputs.n_rows) if steady else 1.0

    def _states(self, table: Ints, width: int) -> list[Hashable]:
        parts = []
        for _, step in self.steps:
            fit, gaps = step.inputs.affine(table), step.inputs.steps.gaps
            fill = np.zeros(fit.fill.shape)
            fill[:, gaps] = fit.fill[:, gaps]
            parts.append([row.tobytes() for row in np.hstack([fill, fit.center, fit.scale])])
        return list(zip(*parts, strict=True))

    def _columns(self, state: Any, columns: Sequence[Column]) -> list[Column]:
        if not self._made:  # They are the same in every state.
            self._made = list(columns)
            for start, step in self.steps:
                for j in range(start, start + step.inputs.n_columns):
                    self._made[j] = replace(columns[j], imputer=None, new_gaps=False)
        return self._made
