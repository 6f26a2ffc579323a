"""The caller's data, checked once and put in the form that everything else uses."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from leaveout._data import snapshot, targets
from leaveout._data.arrays import is_lazy, take_rows
from leaveout._data.blocks import ArrayBlocks, Block, Blocks
from leaveout._data.containers import as_column, as_table, is_pandas
from leaveout._data.per_row import at, frozen
from leaveout._data.splits import Splits
from leaveout._data.splitting import read_splits
from leaveout._data.stream import Stream, StreamBlocks
from leaveout._threads import thread_count
from leaveout._types import Array, Ints

_PROBE_ROWS = 5_000
_PROBE_FLOATS = 2**19
_LEAST_PROBE_ROWS = 200
_HEAD_ROWS = 200
_GOLDEN = (5**0.5 - 1) / 2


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
    """

    y: Array
    weight: Array | None
    classes: np.ndarray | None
    flat: bool
    index: Any = None
    name: str | None = None

    @property
    def n_classes(self) -> int | None:
        return None if self.classes is None else len(self.classes)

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
    X : array, CSR matrix, pandas.DataFrame, Stream or Dask collection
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
        native, X = X, as_table(X)
        given = {"X": X, "y": y, "sample_weight": sample_weight, "groups": groups}
        given = {what: values for what, values in given.items() if values is not None}
        chunks: dict[str, list[Any]] = {}
        if any(map(is_lazy, given.values())):
            from leaveout._data import cluster, lazy

            chunks = lazy.paired(given)
        if scattered := "X" in chunks:
            sizes = lazy.sizes_of(X, chunks["X"])
        n_rows = sum(sizes) if scattered else X.n_rows if isinstance(X, Stream) else X.shape[0]

        def per_row(what: str, beside_X: bool = scattered) -> Array:
            values = lazy.as_array(chunks[what]) if what in chunks else given.get(what)
            values = values if beside_X and what in chunks else as_column(values, what)
            if values.shape[0] != n_rows:
                raise ValueError(f"X has {n_rows} rows, but {what} has {values.shape[0]}.")
            return (
                lazy.aligned(values, tuple(filter(None, sizes))) if beside_X and n_rows else values
            )

        values = per_row("y")
        if n_rows < 2:
            raise ValueError(f"Too few rows: X has {n_rows} sample(s), and at least 2 are needed.")
        coded, classes = (
            targets.class_codes(values) if classifier else (targets.numeric_targets(values), None)
        )
        weight = sample_weight
        if weight is not None:
            weight = frozen(targets.weights(per_row("sample_weight")))
        if groups is not None:
            groups = targets.group_codes(per_row("groups", False))
        index = next((part.index for part in (X, y) if is_pandas(part)), None)
        name = y.name if isinstance(getattr(y, "name", None), str) and is_pandas(y) else None
        labels = Labels(frozen(coded), weight, classes, values.ndim == 1, index, name)

        threads, owned, mark = thread_count(n_jobs), False, None
        blocks: Blocks
        if scattered:
            blocks = cluster.DaskBlocks.of(chunks["X"], sizes, coded, weight)
        elif isinstance(X, Stream) and X.on_cluster:
            from leaveout._data.cluster import ClusterStream

            blocks = ClusterStream.reading(X.stretches(coded, weight))
        elif isinstance(X, Stream):
            blocks = StreamBlocks(X.stretches(coded, weight), threads)
        else:
            owned = snapshot.is_small(X)
            X, mark = (snapshot.copy_of(X), None) if owned else (X, snapshot.Fingerprint.of(X))
            blocks = ArrayBlocks(Block(slice(0, n_rows), X, coded, weight), threads)
        rows = X if blocks.resident else np.empty((n_rows, 0))
        splits = read_splits(cv, groups, rows, coded if classifier else coded[:, 0], classifier)
        native = native.clone() if type(native).__module__.startswith("polars") else X
        return cls(X, labels, splits, blocks, _seed(rng), native, owned, mark)

    @property
    def n_rows(self) -> int:
        return self.blocks.n_rows

    def random(self, purpose: str) -> np.random.Generator:
        """A generator of its own for each purpose, so that the order of calls does not matter."""
        return np.random.default_rng([self.seed, *purpose.encode()])

    @cached_property
    def probe_rows(self) -> Ints:
        """Some rows in random order: all of a small table, enough of a large one to see repeats."""
        size = _PROBE_ROWS
        if self.blocks.resident:
            width = self.X.shape[1] if len(self.X.shape) > 1 else 1
            size = max(size, int(20 * np.sqrt(self.n_rows)))
            size = min(size, max(_LEAST_PROBE_ROWS, _PROBE_FLOATS // width))
        return self.random("probe").choice(self.n_rows, min(size, self.n_rows), replace=False)

    @cached_property
    def probe(self) -> Block:
        return self.blocks.take(self.probe_rows)

    @cached_property
    def head(self) -> Block:
        """Rows that cost no pass: out of core the first, and otherwise some from all over."""
        if not self.blocks.resident:
            return self.blocks.take(self.random("head").permutation(min(self.n_rows, _PROBE_ROWS)))
        size = min(self.n_rows, _HEAD_ROWS)
        # Steps of the golden ratio are spread evenly, however few, and need no random numbers.
        return self.blocks.take((np.arange(size) * _GOLDEN % 1 * self.n_rows).astype(np.intp))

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
        blocks = ArrayBlocks(block, self.blocks.threads)
        native = block.X if self.native is self.X else take_rows(self.native, rows)
        return Dataset(block.X, labels, splits, blocks, self.seed, native, owned=True)


def _seed(rng: Any) -> int:
    if isinstance(rng, int | np.integer) and 0 <= rng < 2**32:
        return int(rng)
    return int(np.random.default_rng(rng).integers(2**32))
