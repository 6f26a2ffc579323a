"""Any model at all, by fitting it again without each set of rows."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import joblib
import numpy as np
from sklearn.utils.parallel import Parallel, delayed

from leaveout._data.blocks import slices
from leaveout._data.row_sets import RowSets
from leaveout._engines.base import Engine
from leaveout._errors import RowsError
from leaveout._progress import progress
from leaveout._steps.design import Design
from leaveout._threads import with_config
from leaveout._types import Floats, Ints

# Starting worker processes takes about this long, so shorter jobs stay in this one.
_WORTH_WORKERS_SECONDS = 3.0
_TASK_SECONDS = 0.5

# For each candidate, its outputs at each of some tables.
_Outputs = list[list[Floats]]
# The rows that a fit leaves out, and those of them that it predicts.
_Fold = tuple[Ints, Ints]


@dataclass(frozen=True, eq=False)
class RefitSpec:
    """`refitter.outputs(values, removed, tables)` fits and predicts; `refitter.rows` gives X."""

    refitter: Any
    n_jobs: int | None
    probabilistic: bool
    # A result refits later too, perhaps outside the `config_context` that it was made in.
    refit: Callable[..., list[_Outputs]] = field(default_factory=lambda: with_config(_refit))


class RefitEngine(Engine):
    """Each candidate value is a dictionary of parameters."""

    method = "refit"

    def __init__(self, design: Design, spec: RefitSpec, values: Sequence[Any], seed: int) -> None:
        super().__init__(design, spec, values, seed)
        self.probabilistic = spec.probabilistic

    def without(self, row_sets: RowSets, candidate: int) -> "Refits":
        return Refits(self.spec, [self.values[candidate]], row_sets, row_sets)

    def outputs_at(self, row_sets: RowSets, scored: RowSets, candidate: int) -> Floats:
        return Refits(self.spec, [self.values[candidate]], row_sets, scored).held_out()

    def set_cost(self, size: int) -> float:
        return 3e-3 + 1e-6 * self.design.n_rows


class Refits:
    """No fitted model is kept, so each `predict` refits. It gets `held_out` from the same fits."""

    def __init__(
        self, spec: RefitSpec, values: Sequence[Any], row_sets: RowSets, scored: RowSets
    ) -> None:
        self._spec, self._values = spec, values
        self._folds = list(zip(row_sets, scored, strict=True))
        self._own: list[Floats] | None = None

    def of_each(self) -> Floats:
        """The (values, scored rows, outputs) outputs."""
        if self._own is None:
            self._run([])
        return np.concatenate(self._own or [], axis=1)

    def held_out(self) -> Floats:
        return self.of_each()[0]

    def predict(self, X: Any) -> Floats:
        return np.stack([outputs[0][0] for outputs in self._run([X])])

    def _run(self, new: list[Any]) -> list[_Outputs]:
        work = partial(self._spec.refit, self._spec.refitter, self._values, new)
        results: list[_Outputs] = []
        with progress("Refitting the model", len(self._folds)) as advance:
            for batch in _batches(work, self._folds, self._spec.n_jobs):
                results += batch
                advance(len(batch))
        scoring = (outputs for outputs in results if len(outputs[0]) > len(new))
        self._own = [np.stack([tables[-1] for tables in outputs]) for outputs in scoring]
        return results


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
