"""The one engine interface: the model without a set of rows.

Outputs are float64. For regression they have one column per target. For classification they have
one per class code (probabilities, or scores where `Engine.probabilistic` is false), and the
predicted class is the first largest; an engine whose class is decided otherwise appends its code
as a last column. NaN means "I cannot vouch for this", and the driver then refits.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, Protocol

import numpy as np

from leaveout._data.blocks import Block
from leaveout._data.row_sets import RowSets
from leaveout._data.splits import Splits
from leaveout._engines.linear.frame import LinearModels
from leaveout._notes import Note
from leaveout._steps.design import Design
from leaveout._types import Array, Floats, Ints

FoldOutputs = Callable[[Block], Iterator[tuple[Ints, Block, Floats]]]
Method = Literal["exact", "approximate", "out-of-bag", "refit"]
Accuracy = Literal["exact", "bounded", "estimated", "drawn"]
# A risk known to this share of itself counts as exact.
EXACT_RISK = 1e-10


class Models(Protocol):
    """One fitted model for each of several sets of left-out rows, steps refitted too."""

    def held_out(self) -> Floats:
        """Each model's (len(row_sets.rows), outputs) outputs at its own left-out rows."""

    def predict(self, X: Array) -> Floats:
        """The (sets, points, outputs) outputs at new rows, encoded like the design's."""


@dataclass(frozen=True)
class Deferred:
    """`Models` that keep nothing: each question is put to a function."""

    held_out: Callable[[], Floats]
    predict: Callable[[Array], Floats]


@dataclass(frozen=True)
class HeldOut:
    """What a pass gives for one block, on the block's device.

    Attributes
    ----------
    outputs : (candidates, rows, outputs)
        NaN rows are asked for again through `Engine.without`.
    low, high : like `outputs`, or None
        A bounded pass's limits on the exact outputs. The driver refines the rows where they
        matter to the risk.
    leverage : (rows,) or None
    fitted : (rows, outputs) or None
        The outputs of the model fitted on all rows. Both are read from one-candidate passes only.
    """

    outputs: Array
    low: Array | None = None
    high: Array | None = None
    leverage: Array | None = None
    fitted: Array | None = None


@dataclass(frozen=True)
class Pass:
    """Held-out outputs of some candidates, for any block of the design's rows.

    Attributes
    ----------
    accuracy : {"exact", "bounded", "estimated", "drawn"}
        Whether the outputs are those of refits, come with limits on those, come with none, or are
        drawn from the law of a random model's refits.
        Under ``method="exact"`` the driver keeps only what an exact pass or equal limits vouch for.
    width : int
        How many numbers a row takes in the largest array that `on` makes.
    """

    accuracy: Accuracy
    candidates: Sequence[int]
    on: Callable[[Block], HeldOut]
    width: int


@dataclass(frozen=True)
class Dependence:
    """What a second unit's removal does to a random model, apart from the model's own noise.

    Attributes
    ----------
    covariance : float
        What the pairs of held-out losses add to the variance of the risk, as a share of it.
    class_effects : (classes, outputs)
        For a classifier, the mean change of the outputs without one more row of each class.
    """

    covariance: float
    class_effects: Floats


@dataclass(frozen=True)
class Narrowed:
    """Leave-one-out without a column: its `outputs`, and `Engine.pairs` for a block to remove."""

    outputs: Floats
    pairs: Callable[[Block], Callable[[Block], Array]]


class Engine(ABC):
    """A family of models, factorised once for all candidate `values` of its main setting.

    Parameters
    ----------
    design : Design
    spec : frozen dataclass
        The settings that the candidates share.
    values : sequence
        The main setting (alpha, k, C) of each candidate, in any order, perhaps with repeats.
    seed : int

    Attributes
    ----------
    method : {"exact", "approximate", "out-of-bag", "refit"}
        What `passes` delivers. `without` is always exact, converged, or drawn as a refit is.
    probabilistic : bool
        Whether a classifier's outputs are probabilities.
    linear_in_y : bool
        Whether each target's outputs are one and the same linear map of that target.
    notes : list of Note
        Doubts about the answers given so far.
    """

    method: Method = "exact"
    probabilistic: bool = True
    linear_in_y: bool = False

    def __init__(self, design: Design, spec: Any, values: Sequence[Any], seed: int) -> None:
        self.design = design
        self.spec = spec
        self.values = list(values)
        self.seed = seed
        self.notes: list[Note] = []

    @property
    def n_outputs(self) -> int:
        return self.design.n_classes or int(self.design.head.y.shape[1])

    def sets_of(self, folds: RowSets | None) -> RowSets:
        """The `folds` of `passes`, listed even if they are single rows."""
        return RowSets.singles(np.arange(self.design.n_rows)) if folds is None else folds

    @abstractmethod
    def without(self, row_sets: RowSets, candidate: int) -> Models:
        """The models fitted without each set. An empty set gives the model on all rows."""

    def outputs_at(self, row_sets: RowSets, scored: RowSets, candidate: int) -> Floats:
        """The outputs of the model without each set, at just the `scored` rows of that set."""
        outputs = self.without(row_sets, candidate).held_out()
        if scored.equals(row_sets):
            return outputs
        return outputs[row_sets.find(scored.owners, scored.rows)]

    def passes(self, folds: RowSets | None, candidates: Sequence[int]) -> Iterator[Pass]:
        """Passes that cover `candidates`, each row predicted without its fold (None: itself).

        This default is the oracle for the faster passes that engines put in its place.
        """
        sets = self.sets_of(folds)
        for candidate in candidates:
            outputs = self.first_outputs(sets, candidate)
            outputs[sets.rows] = outputs.copy()
            yield stored_pass("exact", candidate, outputs)

    def in_turn(self, candidates: Sequence[int]) -> AbstractContextManager[None]:
        """A context in which each of `candidates` will be asked about the same sets."""
        return nullcontext()

    def under(self, splits: Splits, candidates: Sequence[int]) -> Floats | None:
        """The (candidates, entries, outputs) outputs under splits that are no partition.

        It is None where the engine has nothing quicker than one fit for each split.
        """
        return None

    def first_outputs(self, row_sets: RowSets, candidate: int) -> Floats:
        """What the default pass offers: NaN here lets the driver count the refits that follow."""
        return self.without(row_sets, candidate).held_out()

    def coefficients(self, candidate: int) -> LinearModels | None:
        """The fit on all rows, if it is linear in the design's columns and is the prediction."""
        return None

    def without_folds(
        self, folds: RowSets, table: Ints, candidates: Sequence[int]
    ) -> FoldOutputs | None:
        """The models without each row of a (sets, k) table of `folds`, if those are large.

        It is None where `without` serves. The function takes a block, and gives for each fold in it
        that fold's slots in the flat table, some of its rows, and their exact
        (candidates, slots, rows, outputs) outputs.
        """
        return None

    def pairs(self, removed: Ints, candidate: int) -> Callable[[Block], Array] | None:
        """A quick leave-two-out, or None if there is none.

        The function gives (removed, rows, outputs): each row of a block, predicted without itself
        and each of `removed`. Entries where the two rows are the same are ignored. It may keep the
        steps as fitted on all rows, and in an approximate engine it may be approximate: it is
        trusted as exact only when `pairs_are_exact`.
        """
        return None

    def neighbour_pairs(self, candidate: int) -> Callable[[Block], tuple[Ints, Floats]] | None:
        """Leave-two-out for a model whose prediction depends on a few rows only, or None.

        The function gives those (rows, k) rows for each held-out row of a block, and the
        (rows, k, outputs) outputs with each of them removed as well. Exact as for `pairs`.
        """
        return None

    def without_columns(self, columns: Ints, candidate: int) -> Iterator[Narrowed]:
        """Exact leave-one-out without each of the design's `columns`, or nothing if not quick."""
        return iter(())

    def relabelled(self, targets: Array, candidate: int, classes_only: bool) -> Floats | None:
        """Leave-one-out outputs for each of a stack of other `targets`, like y, if quick.

        With `classes_only`, they need only give the right class.
        """
        return None

    def dependence(self, folds: RowSets | None) -> Dependence | None:
        """For a model so random that the difference of two fits shows mostly noise; else None."""
        return None

    @property
    def pairs_are_exact(self) -> bool:
        return self.method == "exact" and not self.design.steps.refitted

    def set_cost(self, size: int) -> float:
        """About how many seconds `without(...).held_out()` takes for each set of `size` rows.

        A formula, never a timing: it sets how many pairs are sampled, which must be repeatable.
        """
        return 1e-6 + 1e-10 * self.design.n_rows * self.design.n_columns

    def pass_cost(self, n_sets: int, size: int) -> float:
        """About how many seconds `passes` takes for all candidates. It must not factorise."""
        return len(self.values) * n_sets * self.set_cost(size)

    def under_cost(self, splits: Splits) -> float:
        """Like `pass_cost`, for splits that are no partition."""
        if not splits.is_forward:
            sets = len(self.values) * len(splits) * self.set_cost(splits.mean_removed)
            return self.pass_cost(len(splits), 1) + sets
        # Each split gets an engine of its own, on half of the rows on average.
        each = self.pass_cost(1, splits.n_entries // len(splits)) / 2
        return len(splits) * (
            1e-3 * (1 + len(self.values)) + 1e-8 * self.design.n_rows * self.design.n_columns + each
        )

    def note(self, code: str, message: str) -> None:
        """Record a doubt, once for each code."""
        if all(note.code != code for note in self.notes):
            self.notes.append(Note(code, message))

    def take_notes(self, inner: "Engine") -> None:
        """Record the doubts of an engine that has answered for this one."""
        for note in list(inner.notes):
            self.note(note.code, note.message)


def stored_pass(
    accuracy: Accuracy, candidate: int, outputs: Floats, **per_row: Floats | None
) -> Pass:
    """A pass over arrays that hold all rows; `per_row` are further fields of `HeldOut`."""
    arrays = {name: array for name, array in per_row.items() if array is not None}
    return Pass(
        accuracy, [candidate], partial(_stored, {"outputs": outputs, **arrays}), outputs.shape[1]
    )


def _stored(arrays: dict[str, Floats], block: Block) -> HeldOut:
    parts = {name: array[block.rows] for name, array in arrays.items()}
    by_candidate = {name: parts[name][None] for name in parts.keys() & {"outputs", "low", "high"}}
    return HeldOut(**(parts | by_candidate))
