"""Any model at all, by fitting it again without each set of rows."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from hashlib import blake2b
from typing import Any

import joblib
import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from leaveout._data.blocks import slices
from leaveout._data.memory import may_keep
from leaveout._data.row_sets import RowSets
from leaveout._data.splits import Splits
from leaveout._engines.base import Deferred, Engine, Pass
from leaveout._errors import RowsError
from leaveout._progress import duration, progress
from leaveout._steps.design import Design
from leaveout._threads import with_config
from leaveout._types import Floats, Ints

# Starting worker processes takes about this long, so shorter jobs stay in this one.
_WORTH_WORKERS_SECONDS = 3.0
_TASK_SECONDS = 0.5
_QUICK_FOLDS = 10
# What Python needs to keep a small array in a dictionary, counted in floats.
_ENTRY_FLOATS = 40

# For each candidate, its outputs at each of some tables.
_Outputs = list[list[Floats]]
# The rows that a fit leaves out, and those of them that it predicts.
_Fold = tuple[Ints, Ints]


@dataclass(frozen=True, eq=False)
class RefitSpec:
    """`refitter.outputs(values, removed, tables)` fits and predicts; `refitter.rows` gives X.

    `known` has the held-out outputs of the fits so far, by fold and candidate. It outlasts engines.
    """

    refitter: Any
    n_jobs: int | None
    probabilistic: bool
    splits: Splits
    # A result refits later too, perhaps outside the `config_context` that it was made in.
    refit: Callable[..., list[_Outputs]] = field(default_factory=lambda: with_config(_refit))
    known: dict[tuple[bytes, int], Floats] = field(default_factory=dict)


class RefitEngine(Engine):
    """Each candidate value is a dictionary of parameters. No fit is made twice."""

    method = "refit"

    def __init__(self, design: Design, spec: RefitSpec, values: Sequence[Any], seed: int) -> None:
        super().__init__(design, spec, values, seed)
        self.probabilistic = spec.probabilistic
        self._awaited: Sequence[int] = ()

    @property
    def n_outputs(self) -> int:
        return super().n_outputs + (self.design.classes is not None)

    def without(self, row_sets: RowSets, candidate: int) -> Deferred:
        """No fitted model is kept, so each `predict` refits. `held_out` reuses those fits."""

        def predict(X: Any) -> Floats:
            folds = [(rows, rows) for rows in row_sets.distinct()]
            return np.stack([found[0][0] for found in self._run([candidate], folds, [X])])

        return Deferred(partial(self.outputs_at, row_sets, row_sets, candidate), predict)

    @contextmanager
    def in_turn(self, candidates: Sequence[int]) -> Iterator[None]:
        self._awaited = candidates
        try:
            yield
        finally:
            self._awaited = ()

    def passes(self, folds: RowSets | None, candidates: Sequence[int]) -> Iterator[Pass]:
        with self.in_turn(candidates):
            yield from super().passes(folds, candidates)

    def outputs_at(self, row_sets: RowSets, scored: RowSets, candidate: int) -> Floats:
        # In a partition, a later question may be about the other rows that a fit lacks.
        wanted = row_sets if self.spec.splits.is_partition else scored
        if len(self._awaited) > 1 or not wanted.equals(scored):
            try:
                return self._outputs(row_sets, wanted, scored, candidate)
            except ValueError:
                self._awaited = ()  # The failure may be another candidate's, or another row's.
        return self._outputs(row_sets, scored, scored, candidate)

    def set_cost(self, size: int) -> float:
        return 3e-3 + 1e-6 * self.design.n_rows

    def _outputs(self, sets: RowSets, wanted: RowSets, scored: RowSets, candidate: int) -> Floats:
        wanted, known = wanted.distinct(), self.spec.known
        if known and not may_keep(len(known) * (_ENTRY_FLOATS + next(iter(known.values())).size)):
            known.clear()
        folds = [fold for fold in zip(sets.distinct(), wanted, strict=True) if len(fold[1])]
        keys = [_key(fold) for fold in folds]
        lacking = {
            k: fold for k, fold in zip(keys, folds, strict=True) if (k, candidate) not in known
        }
        others = self._awaited if candidate in self._awaited else [candidate]
        jobs: dict[tuple[int, ...], list[_Fold]] = {}
        for key, fold in lacking.items():
            jobs.setdefault(tuple(c for c in others if (key, c) not in known), []).append(fold)
        for candidates, own in jobs.items():
            self._run(candidates, own, [])
        found = np.concatenate([known[key, candidate] for key in keys])
        return found[wanted.find(scored.owners, scored.rows)]

    def _run(self, candidates: Sequence[int], folds: list[_Fold], new: list[Any]) -> list[_Outputs]:
        """Fit and predict, and remember the outputs at the folds' own rows."""
        spec, values = self.spec, [self.values[candidate] for candidate in candidates]
        workers = worker_count(spec.n_jobs)
        threads = max(1, workers // len(folds))
        work = partial(spec.refit, replace(spec.refitter, threads=threads), values, new)
        results: list[_Outputs] = []
        quicker = partial(self._quicker, len(folds))
        with progress("Refitting the model", len(folds), quicker, workers) as advance:
            for batch in _batches(work, folds, spec.n_jobs):
                for fold, outputs in zip(folds[len(results) :], batch, strict=False):
                    own = zip(candidates, outputs, strict=True) if len(fold[1]) else ()
                    spec.known.update({(_key(fold), c): tables[-1] for c, tables in own})
                results += batch
                advance(len(batch))
        return results

    def _quicker(self, n_sets: int, seconds: float) -> str:
        count = len(self.spec.splits)
        if count < 2 * _QUICK_FOLDS:
            return "A smaller model or grid would be quicker."
        if self.spec.splits.is_dependent:  # Shuffled folds would leak.
            return "Fewer splits, as of TimeSeriesSplit or of regions as groups, would be quicker."
        if not self.spec.splits.is_partition or n_sets != count:
            return f"Fewer splits, such as cv={_QUICK_FOLDS}, would be quicker."
        fewer = duration(seconds * _QUICK_FOLDS / count)
        return f"With cv={_QUICK_FOLDS} it would take about {fewer}."


def _key(fold: _Fold) -> bytes:
    return blake2b(np.concatenate([[len(fold[0])], *fold]).tobytes(), digest_size=16).digest()


def worker_count(n_jobs: int | None) -> int:
    """`n_jobs`, or else the setting of an enclosing `joblib.parallel_config`, or else all cores."""
    configured = joblib.parallel.get_active_backend()[1]
    return joblib.effective_n_jobs(n_jobs or configured or -1)


def _batches(
    work: Callable[[list[_Fold]], list[_Outputs]], sets: list[_Fold], n_jobs: int | None
) -> Iterator[list[_Outputs]]:
    """Refit here while the rest looks quick, then through joblib."""
    backend, configured = joblib.parallel.get_active_backend()
    chosen = configured is not None or not isinstance(backend, joblib.parallel.LokyBackend)
    workers = worker_count(n_jobs)
    start = time.monotonic()
    for done in range(1, len(sets) + 1):
        yield work(sets[done - 1 : done])
        each = (time.monotonic() - start) / done
        rest = sets[done:]
        if rest and (chosen or (workers > 1 and each * len(rest) > _WORTH_WORKERS_SECONDS)):
            size = max(1, min(int(_TASK_SECONDS / max(each, 1e-6)), len(rest) // (2 * workers)))
            # No arguments: joblib's Dask backend would scatter each one, and can hang doing so.
            tasks = (delayed(partial(work, rest[part]))() for part in slices(len(rest), size))
            yield from Parallel(workers, return_as="generator")(tasks)
            return


def _refit(
    refitter: Any, values: Sequence[Any], new: list[Any], folds: list[_Fold]
) -> list[_Outputs]:
    results = []
    for removed, scored in folds:
        own = [refitter.rows(scored)] if len(scored) else []
        try:
            results.append(refitter.outputs(values, removed, new + own))
        except ValueError as error:
            raise refit_failure(removed, error, refitter.model) from error
    return results


def refit_failure(rows: Ints, error: Exception, model: Any) -> ValueError:
    """An error that says which rows were left out when `error` came from `model`."""
    if not len(rows):
        return ValueError(f"The fit on all rows failed: {error}")
    settings = model.get_params().items()
    strict = any(key.endswith("handle_unknown") and value == "error" for key, value in settings)
    advice = '. If no other row has its level, use handle_unknown="ignore".' if strict else ""
    return RowsError("The fit without ", rows, f" failed: {error}{advice}")
