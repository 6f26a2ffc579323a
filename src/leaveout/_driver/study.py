"""A model's candidates on a data set, and the engines that serve them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier

from leaveout._data.blocks import slices
from leaveout._data.dataset import Dataset, Labels
from leaveout._data.memory import at_once
from leaveout._data.per_row import weighted_mean
from leaveout._data.row_sets import RowSets
from leaveout._dispatch.ensembles import clonable
from leaveout._dispatch.refitter import Params, check_estimator, is_pairwise
from leaveout._dispatch.routes import Route, find_routes
from leaveout._driver.fitted import FullFit
from leaveout._driver.guarded import GuardedModels
from leaveout._engines.base import Dependence, Engine
from leaveout._losses import Loss, resolve_loss
from leaveout._notes import Note
from leaveout._steps.watch import changed_sets
from leaveout._types import Floats, Ints

_MOST_KEPT = 2**16
_USUAL_CLONE = BaseEstimator.__sklearn_clone__


@dataclass(eq=False)
class Study:
    """Candidates are positions in `grid`, a list of parameter settings for `model`.

    `replace` gives a study of the other settings or data, which has computed nothing yet.
    """

    model: Any
    grid: Sequence[Params]
    data: Dataset
    loss: Loss
    method: str = "auto"
    n_jobs: int | None = None

    def __post_init__(self) -> None:
        # The last one asked for, under the route's first candidate or under its own.
        self._engines: dict[int, Engine] = {}
        self._fits: dict[int, FullFit] = {}
        self._answers: dict[bytes, Floats] | None = None

    @classmethod
    def of(
        cls,
        model: Any,
        X: Any,
        y: Any,
        loss: Any = None,
        groups: Any = None,
        cv: Any = None,
        sample_weight: Any = None,
        method: str = "auto",
        n_jobs: int | None = None,
        rng: Any = 0,
        grid: Sequence[Params] = ({},),
    ) -> "Study":
        """Check the caller's arguments, which are those of `loo` in the same order."""
        check_estimator(model)
        classifier = hasattr(model, "__sklearn_tags__") and is_classifier(model)
        rows = {"groups": groups, "cv": cv, "sample_weight": sample_weight}
        data = Dataset.of(X, y, classifier=classifier, n_jobs=n_jobs, rng=rng, **rows)
        return cls(
            _unfitted_copy(clonable(model)),
            grid,
            data,
            resolve_loss(loss, data.labels),
            method,
            n_jobs,
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Study, (self.model, self.grid, self.data, self.loss, self.method, self.n_jobs)

    @cached_property
    def routes(self) -> list[Route]:
        return find_routes(self.model, self.grid, self.data, self.method, self.n_jobs)

    @cached_property
    def labels(self) -> Labels:
        """The labels of the entries of the splits."""
        labels, rows = self.data.labels, self.data.splits.rows
        if rows is None:
            return labels
        if not labels.weights_at(rows).any():
            raise ValueError("Every row that these splits score has a sample_weight of zero.")
        return labels.take(rows)

    @cached_property
    def mean_weight(self) -> float:
        return 1.0 if self.labels.weight is None else weighted_mean(self.labels.weight, None)

    def within(self, rows: Ints) -> "Study":
        """The study of some ascending rows. A precomputed kernel loses those columns too."""
        data = self.data.subset(rows)
        return replace(self, data=data.with_columns(rows) if is_pairwise(self.model) else data)

    def rescored(self, loss: Loss, answers: dict[bytes, Floats] | None = None) -> "Study":
        """The study under another loss. It shares the engines, and keeps small `answers`."""
        twin = replace(self, loss=loss)
        twin.routes, twin.labels = self.routes, self.labels
        twin._engines, twin._fits, twin._answers = self._engines, self._fits, answers
        return twin

    def route(self, candidate: int) -> Route:
        return next(route for route in self.routes if candidate in route.candidates)

    def engine(self, candidate: int) -> tuple[Engine, int]:
        """The candidate's engine, and its position there. One engine is kept at a time."""
        route = self.route(candidate)
        if (engine := self._engines.get(route.candidates[0])) is None:
            self.release()
            reading, design = route.reading, route.encoding.design
            engine = reading.engine(design, reading.spec, route.values, self.data.seed)
            self._engines[route.candidates[0]] = engine
        if self.loss.needs_probabilities and not engine.probabilistic:
            raise ValueError(
                f"The {self.loss.name} loss needs probabilities, and this model has no "
                'predict_proba. Use loss="zero_one".'
            )
        return engine, route.candidates.index(candidate)

    def release(self) -> None:
        """Free the factorisation; it is made again if it is needed."""
        self._engines.clear()
        self._fits.clear()

    def notes(self, candidate: int) -> list[Note]:
        reason = self.route(candidate).reason
        notes = list(self.engine(candidate)[0].notes)
        if reason is not None and self.method != "refit":
            notes.append(Note("refit", f"The model was refitted for each fold, since {reason}."))
        return notes

    def fragile_rows(self, candidate: int) -> Ints:
        """The rows whose fold changes the structure of a fitted step."""
        sets, watches = self.data.splits.entries, self.route(candidate).encoding.watches
        if not watches:
            return np.empty(0, np.intp)
        if sets is None:
            return np.unique(np.concatenate([watch.fragile_rows() for watch in watches]))
        return np.sort(sets.select(changed_sets(watches, sets, self.data.n_rows)).rows)

    def fitted(self, candidate: int) -> FullFit:
        """The candidate fitted on all rows. The last one asked for is kept with its engine."""
        if (fit := self._fits.get(candidate)) is None:
            served = self.route(candidate), *self.engine(candidate)
            fit = FullFit(self.model, self.grid[candidate], self.data, *served)
            self._fits.clear()
            self._fits[candidate] = fit
        return fit

    def dependence(self, candidate: int) -> Dependence | None:
        splits = self.data.splits
        return self.engine(candidate)[0].dependence(splits.entries) if splits.is_partition else None

    def without(self, sets: RowSets, candidate: int) -> GuardedModels:
        """The exact models without each set."""
        engine, local = self.engine(candidate)
        return GuardedModels(engine, local, self.route(candidate), self.data, sets)

    def held_out(self, sets: RowSets, candidate: int, scored: RowSets | None = None) -> Floats:
        """Exact outputs without each set: at its own rows, or just at those that are `scored`."""
        if self._answers is None or len(sets.rows) > _MOST_KEPT:
            return self.without(sets, candidate).held_out(scored)
        parts = [array for own in (sets, scored or sets) for array in (own.rows, own.bounds)]
        key = b"|".join([str(candidate).encode(), *(part.tobytes() for part in parts)])
        if key not in self._answers:
            self._answers[key] = self.without(sets, candidate).held_out(scored)
        return self._answers[key].copy()

    def scored(
        self, which: Ints, candidate: int, further: RowSets | None = None
    ) -> tuple[Ints, Floats]:
        """The entries of some splits, and their exact outputs, perhaps without `further` rows."""
        splits, parts = self.data.splits, []
        entries = splits.entries_of(which)
        size = len(which) if splits.is_partition else at_once(4 * splits.mean_removed)
        for part in slices(len(which), size):
            own, removed = splits.entries_of(which[part]), splits.removed_by(which[part])
            if further is not None:
                removed = removed.beside(further.select(np.arange(part.start, part.stop)))
            rows = RowSets(splits.row_of(own.rows), own.bounds)
            parts.append(self.held_out(removed, candidate, rows))
        return entries.rows, np.concatenate(parts)


def _unfitted_copy(value: Any) -> Any:
    """What `clone` gives. That reads each signature twice, which is a quarter of a small call."""
    if isinstance(value, str | int | float | None):
        return value
    if type(value) in (list, tuple):
        return type(value)(map(_unfitted_copy, value))
    theirs = type(value).__module__.startswith("sklearn.")
    if theirs and getattr(type(value), "__sklearn_clone__", None) is _USUAL_CLONE:
        settings = vars(value)
        # Any underscore at an end marks a fit, a request for metadata or the like.
        if all(name == name.strip("_") for name in settings):
            twin = object.__new__(type(value))
            vars(twin).update(zip(settings, map(_unfitted_copy, settings.values()), strict=True))
            return twin
    return clone(value, safe=False)
