"""The method "averaged": each block of rows scores a model fitted on the rows before it."""

import warnings
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor

from leaveout._certify.bet import bet
from leaveout._certify.choices import refuse_fitted_parts, tolerant
from leaveout._certify.question import Answer, Question
from leaveout._data.arrays import to_host
from leaveout._data.row_sets import RowSets
from leaveout._dispatch.refitter import Refitter, has_probabilities, is_pairwise
from leaveout._dispatch.routes import find_routes
from leaveout._engines.refit import refit_failure
from leaveout._errors import RowsError
from leaveout._notes import Note
from leaveout._progress import progress
from leaveout._types import Floats, Ints
from leaveout.predictors import AveragedClassifier, AveragedRegressor, RandomizedClassifier

_BLOCKS = 16
_PILOT_FOLDS = 4
_NO_ROWS = np.empty(0, np.intp)


class _Trials:
    """Fits and scores on units: rows, or groups of rows."""

    def __init__(self, question: Question) -> None:
        self._question, self._data = question, question.data
        self._model = tolerant(question.model)
        self._whole = Refitter.of(self._model, self._data)
        groups = self._data.splits.groups
        self._units = RowSets.partition(np.arange(self._data.n_rows) if groups is None else groups)
        self.failures: dict[Any, Exception] = {}

    def fit(self, units: Ints) -> Any:
        """The model fitted on these units, in this order, or else the best constant."""
        rows = self._units.select(units).rows
        data = self._data.subset(rows)
        try:
            member = Refitter.of(self._model, data).fit({}, _NO_ROWS)
            # A model with too few rows, such as kNN, may fail only when it predicts.
            member.outputs(self._whole.rows(rows[:1]))
        except (ValueError, IndexError) as error:
            constant = DummyRegressor() if data.labels.classes is None else DummyClassifier()
            member = Refitter.of(constant, data).fit({}, _NO_ROWS)
            self.failures[member] = error
        return member

    def score(self, member: Any, units: Ints) -> Floats:
        """Each unit's mean loss, as a share of the largest possible."""
        question, sets = self._question, self._units.select(units)
        try:
            with warnings.catch_warnings():
                # A model fitted on a part of the rows is expected to meet new levels.
                warnings.filterwarnings("ignore", "Found unknown categories")
                outputs = member.outputs(self._whole.rows(sets.rows))
        except ValueError as error:
            row = self._first_failure(member, sets.rows)
            raise RowsError("The model cannot predict ", [row], f": {error}") from error
        if question.y_range is not None:
            outputs = np.clip(outputs, *question.y_range)
        losses = to_host(question.loss(self._data.labels.y[sets.rows], outputs))
        return np.bincount(sets.owners, losses) / sets.sizes / question.largest_loss

    def check_fit_on_all_rows(self) -> None:
        """Raise if the fault lies with the model or the data, and not with a lack of rows."""
        (route,) = find_routes(self._model, [{}], self._data, "auto", None)
        route.encoding.design.check_finite()
        try:
            self._whole.fit({}, _NO_ROWS).outputs(self._whole.rows(np.arange(1)))
        except ValueError as error:
            raise refit_failure(_NO_ROWS, error, self._model) from error

    def _first_failure(self, member: Any, rows: Ints) -> int:
        rows = np.sort(rows)
        while len(rows) > 1:
            first, second = np.array_split(rows, 2)
            rows = first
            with suppress(ValueError):
                member.outputs(self._whole.rows(first))
                rows = second
        return int(rows[0])


def averaged(question: Question) -> Answer:
    _check(question)
    question = question.paying_for_columns(lambda step: step == "passthrough")
    data, n_units, trials = question.data, question.n_units, _Trials(question)
    order = data.random("shuffle").permutation(n_units)
    ends = np.unique(np.geomspace(n_units // 10, n_units, _BLOCKS + 1).round().astype(np.intp))
    pilot = order[: ends[0]]
    folds = np.array_split(np.arange(len(pilot)), min(_PILOT_FOLDS, len(pilot)))
    members, losses, rehearsal = [], [], []
    with progress("Fitting the model", len(folds) + len(ends) - 1) as advance:
        for fold in folds:
            rehearsal.append(trials.score(trials.fit(np.delete(pilot, fold)), pilot[fold]))
            advance(1)
        for start, stop in pairwise(ends):
            members.append(trials.fit(order[:start]))
            losses.append(trials.score(members[-1], order[start:stop]))
            advance(1)
    weights = np.diff(ends) / (n_units - ends[0])
    constant = np.array([member in trials.failures for member in members])
    notes: tuple[Note, ...] = ()
    if constant.any():
        trials.check_fit_on_all_rows()
        message = (
            f"{constant.sum()} of the {len(members)} models, with {weights[constant].sum():.0%} of "
            "the weight, could not be fitted on their rows and predict a constant. The guarantee "
            f"still holds. The last error was: {[*trials.failures.values()][-1]}"
        )
        notes = (Note("constant_members", message),)
    scored, rehearsed = np.concatenate(losses), np.concatenate(rehearsal)
    share = bet(scored, rehearsed, question.side_budget)
    low = 1 - bet(1 - scored, 1 - rehearsed, question.side_budget) if question.two_sided else 0.0
    predictor, subject = _predictor(question, [member.model for member in members], weights)
    assumption = (
        "The model's settings, and any preprocessing outside it, were fixed without looking at "
        "these rows. What it tunes or learns inside its own fit is covered."
    )
    high = share * question.largest_loss
    return Answer("averaged", low, high, predictor._expecting(data), subject, (assumption,), notes)


def _predictor(question: Question, members: list[Any], weights: Floats) -> tuple[Any, str]:
    labels = question.data.labels
    models = f"{len(members)} models fitted on growing parts of the rows"
    if question.y_range is not None:
        predictor = AveragedRegressor(members, weights, question.y_range, labels.flat)
        return predictor, f"the average of {models}, each clipped to the target's range,"
    assert labels.classes is not None
    if not question.loss.binary:
        return AveragedClassifier(members, weights, labels.classes), f"the average of {models}"
    drawn = RandomizedClassifier(members, weights, labels.classes, question.data.random("draws"))
    return drawn, f"a fresh random draw among {models}"


def _check(question: Question) -> None:
    question.require_enough()
    if question.two_sided and not question.loss.binary:
        raise ValueError(
            f'Under the {question.loss.name} loss the "averaged" guarantee has no lower limit, '
            "since an average of models may do far better than its members. Leave alternative "
            'out. "transfer", for linear models, has both sides, and so has loss="zero_one".'
        )
    refuse_fitted_parts(question.model)
    advice = "use ridge under the squared loss, with standard scaling and one-hot encoding"
    question.data.blocks.in_memory('The "averaged" guarantee refits the model, which', advice)
    if is_pairwise(question.model):
        raise ValueError(
            "A guarantee needs rows of features, not precomputed kernels or distances. Give the "
            "model its kernel or metric instead."
        )
    if question.loss.needs_probabilities and not has_probabilities(question.model):
        raise ValueError(
            f"The Brier score needs probabilities, and {type(question.model).__name__} has no "
            'predict_proba. Use loss="zero_one".'
        )
