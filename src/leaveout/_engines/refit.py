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

# One fit's outputs at its left-out rows, and at new rows.
_Outputs = tuple[Floats | None, Floats | None]


@dataclass(frozen=True, eq=False)
class RefitSpec:
    """`refitter.fit(value, removed).outputs(X)` predicts, and `refitter.rows(rows)` gives X."""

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

    def without(self, row_sets: RowSets, candidate: int) -> "_Refits":
        return _Refits(self.spec, self.values[candidate], row_sets)

    def set_cost(self, size: int) -> float:
        return 3e-3 + 1e-6 * self.design.n_rows


class _Refits:
    """No fitted model is kept, so each `predict` refits. It gets `held_out` from the same fits."""

    def __init__(self, spec: RefitSpec, params: Any, row_sets: RowSets) -> None:
        self._spec, self._params, self._sets = spec, params, row_sets
        self._own: list[Floats] | None = None

    def held_out(self) -> Floats:
        if self._own is None:
            self._run(None)
        return np.concatenate(self._own or [])

    def predict(self, X: Any) -> Floats:
        return np.stack(self._run(X))

    def _run(self, X: Any) -> list[Floats]:
        work = partial(self._spec.refit, self._spec.refitter, self._params, X)
        results: list[_Outputs] = []
        with progress("Refitting the model", len(self._sets)) as advance:
            for batch in _batches(work, list(self._sets), self._spec.n_jobs):
                results += batch
                advance(len(batch))
        self._own = [own for own, _ in results if own is not None]
        return [new for _, new in results if new is not None]


def worker_count(n_jobs: int | None) -> int:
    """`n_jobs`, or else the setting of an enclosing `joblib.parallel_config`, or else all cores."""
    configured = joblib.parallel.get_active_backend()[1]
    return joblib.effective_n_jobs(n_jobs or configured or -1)


def _batches(
    work: Callable[[list[Ints]], list[_Outputs]], sets: list[Ints], n_jobs: int | None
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


def _refit(refitter: Any, params: Any, X: Any, sets: list[Ints]) -> list[_Outputs]:
    results = []
    for rows in sets:
        try:
            fitted = refitter.fit(params, rows)
            own = fitted.outputs(refitter.rows(rows)) if len(rows) else None
            results.append((own, None if X is None else fitted.outputs(X)))
        except ValueError as error:
            raise refit_failure(rows, error) from error
    return results


def refit_failure(rows: Ints, error: Exception) -> ValueError:
    """An error that says which rows were left out when `error` came."""
    if not len(rows):
        return ValueError(f"The fit on all rows failed: {error}")
    advice = ""
    if "unknown categories" in str(error):
        advice = '. No other row has that level: use OneHotEncoder(handle_unknown="ignore").'
    return RowsError("The fit without ", rows, f" failed: {error}{advice}")
