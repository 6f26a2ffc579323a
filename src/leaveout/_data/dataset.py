"""The caller's data, checked once and put in the form that everything else uses."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from narwhals.dependencies import is_polars_dataframe

from leaveout._data import snapshot, targets
from leaveout._data.arrays import is_lazy, take_columns, take_rows
from leaveout._data.blocks import ArrayBlocks, Block, Blocks
from leaveout._data.chunks import RowSource
from leaveout._data.containers import as_column, as_table, is_pandas
from leaveout._data.per_row import at, frozen
from leaveout._data.splits import Splits
from leaveout._data.splitting import read_splits
from leaveout._threads import thread_count
from leaveout._types import Array, Ints


@dataclass(frozen=True, eq=False)
class Labels:
    """What is predicted, in the engines' form and in the caller's.

    Attributes
    ----------
    y : (rows, targets) float64, or (rows,) class codes
    weight : (rows,) or None
    classes : (classes,) or None
    flat : bool
        Whether the caller's y had one dimension.
    index : pandas.Index or None
    name : str or None
    columns : tuple or None
        The names of y's columns.
    """

    y: Array
    weight: Array | None
    classes: np.ndarray | None
    flat: bool
    index: Any = None
    name: str | None = None
    columns: tuple[Any, ...] | None = None

    @property
    def n_classes(self) -> int | None:
        return None if self.classes is None else len(self.classes)

    @property
    def targets(self) -> list[Any]:
        """The names of the targets, or else their positions."""
        if self.columns is not None or self.name is not None:
            return list(self.columns or [self.name])
        return list(range(1 if self.classes is not None else self.y.shape[1]))

    def column_of(self, target: Any, positive: Any) -> int | None:
        """The column of the outputs that stands for a named target, or for a class."""
        classes = [] if self.classes is None else self.classes.tolist()
        for word, wanted, known in (("target", target, self.targets), ("class", positive, classes)):
            if wanted is not None and wanted not in known:
                raise ValueError(f"y has no {word} {wanted!r}. Choose from {known}.")
        if self.classes is not None:
            return None if positive is None else classes.index(positive)
        return None if target is None or len(self.targets) == 1 else self.targets.index(target)

    def weights_at(self, rows: Ints) -> Array:
        return np.ones(len(rows)) if self.weight is None else at(self.weight, rows)

    def take(self, rows: Ints) -> "Labels":
        """The labels of some rows, on the host."""
        weight = None if self.weight is None else frozen(at(self.weight, rows))
        index = None if self.index is None else self.index[rows]
        return replace(self, y=frozen(at(self.y, rows)), weight=weight, index=index)

    def decoded(self, values: Array) -> Array:
        """Targets or predictions in the caller's form."""
        if self.classes is not None:
            return self.classes[values]
        return values[..., 0] if self.flat else values


@dataclass(frozen=True, eq=False)
class Dataset:
    """Checked rows.

    Attributes
    ----------
    X : array, CSR matrix, pandas.DataFrame or RowSource
    native : object
        X as refits should get it: a Polars frame stays one.
    owned : bool
        Whether X is a private copy. If not, `mark` is its fingerprint, where one can be taken.
    new_gaps : tuple of int
        The positions of the columns in which rows that are to be predicted have missing values.
    """

    X: Any
    labels: Labels
    splits: Splits
    blocks: Blocks
    seed: int
    native: Any = None
    owned: bool = False
    mark: snapshot.Fingerprint | None = field(default=None, repr=False)
    new_gaps: tuple[int, ...] = ()

    @classmethod
    def of(
        cls,
        X: Any,
        y: Any,
        *,
        classifier: bool,
        sample_weight: Any = None,
        groups: Any = None,
        cv: Any = None,
        n_jobs: int | None = None,
        rng: Any = 0,
    ) -> "Dataset":
        if y is None:
            raise ValueError("y is None; give one value a row.")
        given = {"X": as_table(X), "y": y, "sample_weight": sample_weight, "groups": groups}
        native, (X, columns) = X, _per_row_inputs(given)
        values, n_rows = columns["y"], X.shape[0]
        coded, classes = (
            targets.class_codes(values) if classifier else (targets.numeric_targets(values), None)
        )
        weight = (
            None if sample_weight is None else frozen(targets.weights(columns["sample_weight"]))
        )
        groups = None if groups is None else targets.group_codes(columns["groups"])
        index = next((part.index for part in (X, y) if is_pandas(part)), None)
        name = y.name if isinstance(getattr(y, "name", None), str) and is_pandas(y) else None
        names = tuple(y.columns) if values.ndim == 2 and hasattr(y, "columns") else None
        labels = Labels(frozen(coded), weight, classes, values.ndim == 1, index, name, names)

        threads, owned, mark = thread_count(n_jobs), False, None
        if isinstance(X, RowSource):
            blocks: Blocks = X.blocks(coded, weight, threads)
            rows = np.empty((n_rows, 0))
        else:
            owned = snapshot.is_small(X)
            X, mark = (snapshot.copy_of(X), None) if owned else (X, snapshot.Fingerprint.of(X))
            blocks, rows = ArrayBlocks(Block(slice(0, n_rows), X, coded, weight), threads), X
        splits = read_splits(cv, groups, rows, coded if classifier else coded[:, 0], classifier)
        native = native.clone() if is_polars_dataframe(native) else X
        return cls(X, labels, splits, blocks, _seed(rng), native, owned, mark)

    @property
    def n_rows(self) -> int:
        return self.blocks.n_rows

    def random(self, purpose: str) -> np.random.Generator:
        """A generator of its own for each purpose, so that the order of calls does not matter."""
        return np.random.default_rng([self.seed, *purpose.encode()])

    @cached_property
    def probe_rows(self) -> Ints:
        """A sample of the rows, in random order."""
        return self.random("probe").choice(self.n_rows, self.blocks.probe_size(), replace=False)

    @cached_property
    def probe(self) -> Block:
        return self.blocks.take(self.probe_rows)

    @cached_property
    def head(self) -> Block:
        """Rows that cost no pass: out of core the first, and otherwise some from all over."""
        return self.blocks.take(self.blocks.head_rows(partial(self.random, "head")))

    @property
    def at_hand(self) -> Block:
        """All rows as the caller gave them, or out of core the head."""
        whole = Block(slice(0, self.n_rows), self.X, self.labels.y, self.labels.weight)
        return self.head if isinstance(self.X, RowSource) else whole

    def draw_probe(self) -> Ints:
        return self.probe_rows

    def check_unchanged(self) -> None:
        if self.mark is not None and not self.mark.matches(self.X):
            raise ValueError(
                "X has changed since this result was computed, and was too large to be copied. "
                "Compute the result again, or pass a copy of X."
            )

    def subset(self, rows: Ints) -> "Dataset":
        """Some ascending rows, held in memory, under the same splits."""
        splits = self.splits.within(rows)
        block = replace(self.blocks.take(rows), rows=slice(0, len(rows)))
        labels = replace(self.labels, y=block.y, weight=block.weight, index=None)
        native = block.X if self.native is self.X else take_rows(self.native, rows)
        return self._derived(block.X, native, labels, splits)

    def with_columns(self, positions: Ints) -> "Dataset":
        """Some columns of the rows in memory."""
        X = take_columns(self.X, positions)
        native = X if self.native is self.X else take_columns(self.native, positions)
        return self._derived(X, native, self.labels, self.splits)

    def with_labels(self, labels: Labels, splits: Splits) -> "Dataset":
        """The rows in memory, with other targets and splits."""
        return self._derived(self.X, self.native, labels, splits)

    def _derived(self, X: Any, native: Any, labels: Labels, splits: Splits) -> "Dataset":
        whole = Block(slice(0, splits.n_rows), X, labels.y, labels.weight)
        blocks = ArrayBlocks(whole, self.blocks.threads)
        return Dataset(X, labels, splits, blocks, self.seed, native, owned=True)


def _per_row_inputs(given: dict[str, Any]) -> tuple[Any, dict[str, Array]]:
    """X, and the other inputs as arrays of its length, each kept where it is used."""
    given = {what: values for what, values in given.items() if values is not None}
    if any(map(is_lazy, given.values())):
        from leaveout._data.lazy import paired

        given = paired(given)
    X = given.pop("X")
    for what, values in given.items():
        values = values if is_lazy(values) else as_column(values, what)
        if values.shape[0] != X.shape[0]:
            raise ValueError(f"X has {X.shape[0]} rows, but {what} has {values.shape[0]}.")
        if X.shape[0] < 2:
            raise ValueError(
                f"Too few rows: X has {X.shape[0]} sample(s), and at least 2 are needed."
            )
        scattered = isinstance(X, RowSource) and what != "groups"
        given[what] = X.beside(values) if scattered else np.asarray(values)
    return X, given


def _seed(rng: Any) -> int:
    if isinstance(rng, int | np.integer) and 0 <= rng < 2**32:
        return int(rng)
    return int(np.random.default_rng(rng).integers(2**32))
