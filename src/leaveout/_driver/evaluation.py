"""The held-out outputs and losses of one candidate, at every row."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leaveout._data.arrays import to_host
from leaveout._data.blocks import Block
from leaveout._data.per_row import frozen, rows_where, weighted_mean
from leaveout._driver.any_splits import split_outputs
from leaveout._driver.study import Study
from leaveout._engines.base import HeldOut, Method, Pass
from leaveout._engines.refinement import refine
from leaveout._notes import Note
from leaveout._types import Array, Floats, Ints


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Arrays follow the entries of the splits.

    `error` bounds the error of `risk`, and is NaN if nothing does. After nested tuning, `choices`
    has each split's own candidate, if all were found. If not, `risk` includes a sampled cost of
    tuning, `offset` ± `offset_error`, which is in no entry's loss.
    """

    candidate: int
    outputs: Array
    losses: Array
    risk: float
    method: Method = "exact"
    error: float = 0.0
    probabilistic: bool = False
    leverage: Array | None = None
    fitted: Array | None = None
    notes: tuple[Note, ...] = ()
    choices: Ints | None = None
    offset: float = 0.0
    offset_error: float = 0.0

    def candidates_of(self, splits: Ints) -> Ints:
        if self.choices is None:
            return np.full(len(splits), self.candidate)
        return self.choices[splits]

    def noting(self, *notes: Note) -> "Evaluation":
        return replace(self, notes=tuple(dict.fromkeys(self.notes + notes)))


def evaluate(study: Study, candidate: int, given: Pass | None = None) -> Evaluation:
    """Run the engine's pass for one candidate (or the `given` one), and mend its doubtful rows."""
    engine, local = study.engine(candidate)
    data = study.data
    if not data.splits.is_partition:
        return next(evaluations(study, [candidate]))
    if given is None:
        (given,) = engine.passes(data.splits.entries, [local])
    parts = engine.design.blocks.gather(partial(_host_arrays, given.on), given.width)
    outputs = parts["outputs"]
    doubtful = np.concatenate([rows_where(_unknown, outputs), study.fragile_rows(candidate)])
    redone = _redo(study, candidate, outputs, doubtful)
    method, error = engine.method, 0.0
    if given.accuracy == "bounded":
        error = _refine(study, candidate, outputs, parts["low"], parts["high"], redone)
    elif given.accuracy == "estimated" and study.method == "exact":
        _redo(study, candidate, outputs, np.arange(data.n_rows))
    elif given.accuracy == "estimated":
        method, error = "approximate" if method == "exact" else method, np.nan
    result = _scored(study, candidate, parts, method, error)
    if not len(redone):
        return result
    count = f"{len(redone):,} of {data.n_rows:,} rows"
    message = f"{count} could not be left out in closed form, and were refitted."
    return result.noting(Note("refitted_rows", message))


def evaluations(study: Study, candidates: Sequence[int] | Ints) -> Iterator[Evaluation]:
    """Some candidates under splits that are no partition, which always gives exact outputs."""
    for route in study.routes:
        if members := [candidate for candidate in route.candidates if candidate in candidates]:
            method = study.engine(members[0])[0].method
            for candidate, outputs in zip(members, split_outputs(study, members), strict=True):
                yield _scored(study, candidate, {"outputs": outputs}, method, 0.0)


def scored_losses(study: Study, outputs: Array) -> tuple[Array, float]:
    """The loss of each entry, and the risk."""
    losses = study.loss.of_rows(study.labels.y, outputs, study.data.blocks.threads)
    return losses, weighted_mean(losses, study.labels.weight)


def with_outputs(study: Study, result: Evaluation, outputs: Array) -> Evaluation:
    """`result` with other outputs, and their losses and risk."""
    losses, risk = scored_losses(study, outputs)
    return replace(result, outputs=frozen(outputs), losses=losses, risk=risk)


def _scored(
    study: Study, candidate: int, parts: dict[str, Array], method: Method, error: float
) -> Evaluation:
    return Evaluation(
        candidate,
        frozen(parts["outputs"]),
        *scored_losses(study, parts["outputs"]),
        "exact" if study.method == "exact" else method,
        error,
        study.engine(candidate)[0].probabilistic,
        frozen(parts.get("leverage")),
        parts.get("fitted"),
        tuple(study.notes(candidate)),
    )


def fitted_outputs(study: Study, result: Evaluation) -> Array:
    """The outputs at each row of the model fitted on all rows, which a pass may have brought."""
    return study.fitted(result.candidate).own_outputs if result.fitted is None else result.fitted


def _unknown(outputs: Floats) -> Array:
    return np.isnan(outputs[:, 0])


def _host_arrays(on: Callable[[Block], HeldOut], block: Block) -> dict[str, Array]:
    arrays = {name: to_host(part) for name, part in vars(on(block)).items() if part is not None}
    return arrays | {name: arrays[name][0] for name in arrays.keys() & {"outputs", "low", "high"}}


def _redo(study: Study, candidate: int, outputs: Array, rows: Ints) -> Ints:
    """Put exact outputs at the folds of `rows`, and say which rows those are."""
    if not len(rows):
        return rows
    rows, exact = study.scored(np.unique(study.data.splits.split_of(rows)), candidate)
    outputs[rows] = exact
    return rows


def _refine(
    study: Study, candidate: int, outputs: Floats, low: Floats, high: Floats, done: Ints
) -> float:
    """Redo the rows that matter most, and return how far the rest can still move the risk."""
    labels, loss = study.data.labels, study.loss
    unsure = (low != high).any(axis=1)
    unsure[done] = False
    if study.method == "exact":
        _redo(study, candidate, outputs, np.flatnonzero(unsure))
        return 0.0
    shares = np.ones(len(outputs)) if labels.weight is None else labels.weight
    shares = shares / shares.sum()
    slack = np.where(unsure, loss.slack(labels.y, loss(labels.y, outputs), low, high), 0) * shares
    slack[np.isnan(slack)] = np.inf
    redo = partial(_redo, study, candidate, outputs)
    return refine(slack, lambda: shares @ loss(labels.y, outputs), redo)
