"""Refits of a grid whose candidates have steps in common, which each fold then fits only once."""

from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import Any

import numpy as np

from leaveout._data.row_sets import RowSets
from leaveout._engines.base import Pass
from leaveout._engines.refit import RefitEngine, Refits
from leaveout._types import Floats


class SharedStepsEngine(RefitEngine):
    """All candidates are fitted together for a pass, and for any sets that a second one asks for.

    So nesting, which takes the candidates in turn, fits the steps twice for each set, and the
    error bar, which asks about one candidate, pays for no other.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._first_to_ask: dict[bytes, int] = {}
        self._outputs: dict[bytes, Floats | None] = {}

    def passes(self, folds: RowSets | None, candidates: Sequence[int]) -> Iterator[Pass]:
        if len(candidates) > 1:
            sets = RowSets.singles(np.arange(self.design.n_rows)) if folds is None else folds
            self._first_to_ask[_digest(sets, sets)] = -1
        return super().passes(folds, candidates)

    def first_outputs(self, row_sets: RowSets, candidate: int) -> Floats:
        return self.outputs_at(row_sets, row_sets, candidate)

    def outputs_at(self, row_sets: RowSets, scored: RowSets, candidate: int) -> Floats:
        key = _digest(row_sets, scored)
        if self._first_to_ask.setdefault(key, candidate) != candidate and key not in self._outputs:
            try:
                self._outputs[key] = Refits(self.spec, self.values, row_sets, scored).of_each()
            except ValueError:
                self._outputs[key] = None  # One candidate's failure must not be that of all.
        if (found := self._outputs.get(key)) is None:
            return super().outputs_at(row_sets, scored, candidate)
        return found[candidate].copy()


def _digest(*sets: RowSets) -> bytes:
    return b"".join(blake2b(np.r_[own.bounds, own.rows]).digest() for own in sets)
