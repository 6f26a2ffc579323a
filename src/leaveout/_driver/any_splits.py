"""The held-out outputs under splits that are no partition."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.sparse import issparse

from leaveout._data.arrays import as_float64
from leaveout._data.blocks import slices
from leaveout._data.memory import at_once
from leaveout._data.row_sets import RowSets
from leaveout._data.timeline import Timeline
from leaveout._dispatch.refitter import is_pairwise
from leaveout._driver.study import Study
from leaveout._errors import RowsError
from leaveout._progress import progress
from leaveout._steps.design import Design
from leaveout._steps.running import split_steps
from leaveout._steps.watch import changed_sets
from leaveout._threads import serial_blas
from leaveout._types import Floats, Ints

_STEPS_AT_ONCE = 256


def split_outputs(study: Study, candidates: Sequence[int]) -> Iterator[Floats]:
    """The exact (entries, outputs) outputs of each of some candidates of one route."""
    splits, labels = study.data.splits, study.labels
    width = splits.n_entries * (labels.n_classes or labels.y.shape[1])
    for part in slices(len(candidates), at_once(width / 4)):
        engine, members = study.engine(candidates[0])[0], candidates[part]
        local = [study.engine(candidate)[1] for candidate in members]
        found = engine.under(splits, local)
        if found is None and isinstance(splits.removed, Timeline):
            found = _afresh(study, members, splits.removed)
        for slot, candidate in enumerate(members):
            try:
                with engine.in_turn(local[slot:]):
                    outputs = _completed(study, candidate, None if found is None else found[slot])
                yield outputs
            except RowsError as error:
                advice = " Early splits have few rows, so a later start may help."
                after = error.after + advice * splits.is_forward
                raise RowsError(error.before, error.rows, after) from error


def _later_start(seconds: float) -> str:
    return "A later start, or TimeSeriesSplit, would be quicker."


def _completed(study: Study, candidate: int, outputs: Floats | None) -> Floats:
    """Refit the splits that are NaN, or that change the structure of a step."""
    splits = study.data.splits
    if outputs is None:
        entries, found = study.scored(np.arange(len(splits)), candidate)
        return found[np.argsort(entries)]
    assert splits.removed is not None
    changed = changed_sets(study.route(candidate).encoding.watches, splits.removed, splits.n_rows)
    again = np.union1d(splits.split_of(np.flatnonzero(np.isnan(outputs[:, 0]))), changed)
    if len(again):
        entries, found = study.scored(again, candidate)
        outputs[entries] = found
    return outputs


def _afresh(study: Study, candidates: Sequence[int], timeline: Timeline) -> Floats | None:
    """An engine for each forward split, on its rows alone. No later row can then touch a fit."""
    splits, route = study.data.splits, study.route(candidates[0])
    design, engine = route.encoding.design, study.engine(candidates[0])[0]
    if not design.columns or not design.blocks.resident or is_pairwise(route.model):
        return None
    if issparse(design.head.X) or route.encoding.varying:
        return None
    values = [route.values[route.candidates.index(candidate)] for candidate in candidates]
    batches = split_steps(design, timeline, _STEPS_AT_ONCE)
    fits = (batch[slot] for batch in batches for slot in range(len(batch.scale)))
    found: list[tuple[int, Ints, Floats]] = []
    in_order = bool((np.diff(timeline.order) > 0).all())
    with progress("Fitting forward in time", len(splits), _later_start) as advance, serial_blas():
        for split, fit in enumerate(fits):
            entries = splits.entries_of(np.array([split])).rows
            seen, features = timeline.seen[split], fit.apply if design.needs_survey else as_float64
            train = design.whole.part(
                slice(0, seen) if in_order else np.sort(timeline.order[:seen])
            )
            points = features(design.whole.X[splits.row_of(entries)])
            with suppress(ValueError):  # The refit that follows will say why.
                own = Design.plain(replace(train, X=features(train.X)), design.classes, 1)
                fresh = route.reading.engine(own, route.reading.spec, values, study.data.seed)
                for slot in range(len(values) * np.isfinite(fit.scale).all()):
                    found.append(
                        (slot, entries, fresh.without(RowSets.nothing(), slot).predict(points)[0])
                    )
                for note in fresh.notes:
                    engine.note(note.code, note.message)
            advance(1)
    if not found:
        return None
    outputs = np.full((len(values), splits.n_entries, found[0][2].shape[1]), np.nan)
    for slot, entries, own_outputs in found:
        outputs[slot, entries] = own_outputs
    return outputs
