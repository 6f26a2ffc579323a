"""Any score of a result, as a function of a mean of held-out losses, and so with an error bar."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import hypot
from typing import Any

import numpy as np
from scipy.special import stdtrit

from leaveout._api.risk import HeldOutRisk
from leaveout._data.per_row import by_chunk, weighted_mean
from leaveout._driver.ranking import Ranker
from leaveout._driver.shares import Correction
from leaveout._inference import scores
from leaveout._inference.interval import Interval, tail_probability
from leaveout._inference.scores import CALL_SCORES, Linearised, UndefinedScoreError
from leaveout._losses import Caller, Loss, loss_names, resolve_loss, weighted_errors
from leaveout._types import EPS, Array, Floats, Mask

Score = str | Callable[..., Any]

NUMBER_SCORES = ("rmse", "mae", "mape", "r2", "pearson", "spearman", "calibration_slope")
CLASS_SCORES = ("accuracy", *CALL_SCORES, "auc", "average_precision")
PROBABILITY_SCORES = ("log_loss", "brier", "calibration_slope")
_RANKING = {
    "auc": Ranker.auc,
    "average_precision": Ranker.average_precision,
    "calibration_slope": Ranker.calibration_slope,
    "pearson": Ranker.pearson,
    "spearman": Ranker.spearman,
}
_ALIASES = {"sensitivity": "recall", "log_loss": "log", "mae": "absolute"}
_SIGNED = ("mcc", "pearson", "spearman")
# In half widths of Student's interval, from benchmarks/scores.py.
_SLOPE_REACH, _BRIER_REACH, _MOST_PROBABILITY_REACH = 1.1, 1.1, 1.5


@dataclass(frozen=True, eq=False)
class ScoreEstimate:
    """A score's `value`, which is `of_risk` at a `risk` for which less is better.

    `own_interval` takes a confidence level. If `also_risk`, the interval spans the risk's too.
    """

    value: float
    risk: HeldOutRisk
    of_risk: Callable[[float], float] = float
    own_interval: Callable[[float], tuple[float, float]] | None = None
    also_risk: bool = True
    plain: "ScoreEstimate | None" = None

    def rate(self, other: "ScoreEstimate | None" = None) -> float:
        """How far the score moves with the risk, here or on the way to another model's."""
        risk = self.risk.corrected_risk
        step = 1e-8 * abs(risk) or 1e-8
        if other is not None and abs(gap := other.risk.corrected_risk - risk) > step:
            return float(other.of_risk(risk + gap) - self.of_risk(risk)) / gap
        return float(self.of_risk(risk + step) - self.of_risk(risk)) / step

    def interval(self, confidence_level: float) -> Interval:
        ends = [self.value]
        if self.own_interval is not None:
            ends += self.own_interval(confidence_level)
        if self.also_risk:
            ends += map(self.of_risk, self.risk._interval(confidence_level))
        if self.plain is not None:
            ends += self.plain.interval(confidence_level)
        return Interval(float(min(ends)), float(max(ends)))


class Scorer:
    """The scores of one result, at all entries or at those of a `level`. Each is found once."""

    def __init__(self, result: HeldOutRisk, calls: Correction | None = None) -> None:
        """`calls` is the correction of the 0-1 loss, if that is known."""
        self._result, self._labels, self._calls = result, result._labels, calls
        self._found: dict[tuple[Any, ...], ScoreEstimate] = {}
        self._wrong_calls: dict[Caller, HeldOutRisk] = {}

    @property
    def names(self) -> tuple[str, ...]:
        if self._labels.classes is None:
            return NUMBER_SCORES
        return CLASS_SCORES + PROBABILITY_SCORES * self._result._run.probabilistic

    def estimate(
        self,
        score: Score,
        threshold: float | None = None,
        target: Any = None,
        positive: Any = None,
        level: Mask | None = None,
    ) -> ScoreEstimate:
        name = score if callable(score) else _ALIASES.get(score, score)
        column = self._labels.column_of(target, positive)
        self._check(score, name, threshold)
        key = name, threshold, column, None if level is None else level.tobytes()
        if key not in self._found:
            weight = self._labels.weight if level is None else self._result._weight_within(level)
            try:
                if level is not None and not np.any(weight):
                    raise UndefinedScoreError("no row with a weight above zero was scored")
                found = self._estimate(name, threshold, column, weight)
            except UndefinedScoreError as error:
                raise UndefinedScoreError(f"{score} is undefined: {error}.") from error.__cause__
            if self._plain is not None and not found.also_risk:
                found = self._beside_plain(found, score, threshold, target, positive, level)
            self._found[key] = found
        return self._found[key]

    def wrong_calls(self, caller: Caller) -> HeldOutRisk:
        """The 0-1 risk of a way to call the classes."""
        if caller not in self._wrong_calls:
            usual, result = caller == Caller(caller.n_classes), self._result
            loss = result._loss if usual and result._loss.binary else caller.loss
            given = self._calls if usual else None
            self._wrong_calls[caller] = result._under(loss, self._labels.weight, given)
        return self._wrong_calls[caller]

    def _check(self, score: Score, name: Score, threshold: float | None) -> None:
        classes, usable = self._labels.classes is not None, [*self.names, *loss_names(self._labels)]
        needs = threshold is not None or score in (*PROBABILITY_SCORES, "log")
        if classes and needs and not self._result._run.probabilistic:
            what = score if threshold is None else "threshold="
            raise ValueError(f"{what} needs probabilities, and this model has no predict_proba.")
        if not callable(name) and name not in usable:
            raise ValueError(
                f"{score!r} is not a score for this model. Choose from {list(self.names)}."
            )
        if threshold is not None and name not in ("accuracy", *CALL_SCORES):
            raise ValueError(f"threshold= is for scores of predicted classes, and {score} is none.")

    def _estimate(
        self, name: Score, threshold: float | None, column: int | None, weight: Array | None
    ) -> ScoreEstimate:
        result, n_classes = self._result, self._labels.n_classes
        if name in _RANKING:
            return self._ranked(str(name), column, weight)
        if name in ("rmse", "r2"):
            return self._squared(str(name), column, weight)
        if n_classes is not None and name in ("accuracy", *CALL_SCORES):
            caller = Caller.of(n_classes, column, threshold)
            if name != "accuracy":
                return self._called(str(name), caller, weight)
            wrong = self.wrong_calls(caller)
            wrong = wrong._under(wrong._loss, weight)
            return ScoreEstimate(1 - wrong.corrected_risk, wrong, lambda risk: 1 - risk)
        if name == "mape":
            y = np.asarray(self._labels.y)[:, slice(None) if column is None else [column]]
            zeros = (y == 0).any(axis=1) & (True if weight is None else np.asarray(weight) > 0)
            if zeros.any():
                raise UndefinedScoreError(f"it divides by y, which is 0 in {zeros.sum():,} row(s)")
        loss = resolve_loss(name, self._labels, column if n_classes is None else None)
        own = name == result.loss and (column is None or n_classes is not None)
        risk = result._under(result._loss if own else loss, weight)
        if own or name not in ("log", "brier"):
            return ScoreEstimate(risk.corrected_risk, risk)

        def own_interval(level: float) -> tuple[float, float]:
            # The risk's bar allows for a far longer tail than these losses have.
            low, high = risk._interval(level)
            unseen = -np.log(tail_probability(level)) / len(self._labels.y)
            reach = max(_MOST_PROBABILITY_REACH * _reach(risk, level), unseen)
            if name == "brier" and low > 0:
                low = risk.risk / (1 + _BRIER_REACH * (risk.risk / low - 1))
            return low, min(high, risk.risk + reach)

        return ScoreEstimate(risk.risk, risk, float, own_interval, False)

    def _squared(self, name: str, column: int | None, weight: Array | None) -> ScoreEstimate:
        """RMSE or R², or their mean over the targets."""
        result, y = self._result, self._labels.y
        mass, centres, errors, spreads = target_sums(y, result._run.outputs, weight)
        chosen = (np.arange(len(errors)) == column) | (column is None)
        if name == "r2" and not spreads[chosen].all():
            which = f"target {self._labels.targets[(chosen & (spreads == 0)).argmax()]!r}"
            raise UndefinedScoreError(f"{which if len(errors) > 1 else 'y'} has only one value")
        sizes = np.where(chosen, np.sqrt(errors / mass) if name == "rmse" else spreads / mass, 0)
        shares = np.divide(1 / chosen.sum(), sizes, out=np.zeros(len(sizes)), where=sizes > 0)
        single, base = chosen.sum() == 1, 0.0
        if single:
            own = len(errors) == 1 and result.loss == "squared"
            loss = result._loss if own else resolve_loss("squared", self._labels, column)
        else:
            base = sizes.mean() / 2 * (name == "rmse")
            loss = weighted_errors(shares / 2 if base else shares, base)
        risk, unit = result._under(loss, weight), shares.max() if single else 1.0
        errors = (errors + risk._run.offset * mass)[chosen]
        if name == "rmse":
            value = float(np.mean(np.sqrt(errors / mass)))
            square = 1.0 if single else 2 * value
            return ScoreEstimate(
                value, risk, lambda mean: float(np.sqrt(max(mean - base, 0) * square))
            )
        value = float(np.mean(1 - errors / spreads[chosen]))

        def influence(y: Floats, outputs: Floats) -> Floats:
            left = np.zeros(len(shares))
            left[chosen] = errors / spreads[chosen]
            return ((y - centres) ** 2 * left - (y - outputs) ** 2) @ shares

        def own_interval(level: float) -> tuple[float, float]:
            # The spread of y is uncertain too, which matters more the better the model is.
            linear = self._linear(Linearised(value, influence, np.inf), weight)
            reach = np.exp(min(_reach(linear, level) / max(1 - value, EPS), 10))
            return 1 - (1 - value) * reach, 1 - (1 - value) / reach

        return ScoreEstimate(value, risk, lambda mean: 1 - mean * unit, own_interval)

    def _called(self, name: str, caller: Caller, weight: Array | None) -> ScoreEstimate:
        """A score of the confusion table, in which corrected rows count partly right and wrong."""
        y, outputs = self._labels.y, self._result._run.outputs
        found = self.wrong_calls(caller)._correction
        table = np.sum(by_chunk(caller.margins, outputs, y, weight, found.expanded), axis=0)
        classes = [repr(label) for label in np.asarray(self._labels.classes).tolist()]
        if caller.positive is not None:
            classes = [f"other than {classes[caller.positive]}", classes[caller.positive]]
        n_rows = len(y) if weight is None else sum(by_chunk(np.count_nonzero, weight))
        table = np.where(table > 1e-12 * table[1].sum(), table, 0)
        table[0] = table.min(axis=0)
        score = scores.call_score(name, table, n_rows, classes)

        def influence(y: Array, outputs: Floats) -> Floats:
            return score.influence(caller.truth(y), caller.calls(outputs))

        moves, error = None, 0.0
        if found.changes is not None:
            truth, wrong = caller.truth(np.asarray(y)), caller.wrong(*map(np.asarray, (y, outputs)))
            gaps = score.influence(truth, wrong) - score.influence(truth, truth)
            moves, error = found.changes * gaps, found.error * np.sqrt(np.mean(gaps**2))
        linear = replace(score, influence=influence)
        plain = self._bounded(name, linear, self._linear(linear, weight, moves, error))

        def with_unseen_hits(level: float) -> tuple[float, float]:
            unseen = -np.log(tail_probability(level)) * table[1].sum() / n_rows
            low, high = plain.interval(level)
            return low, max(high, scores.mcc_with_more_hits(table, unseen))

        return replace(plain, own_interval=with_unseen_hits) if name == "mcc" else plain

    def _ranked(self, name: str, column: int | None, weight: Array | None) -> ScoreEstimate:
        y, classes = np.asarray(self._labels.y), self._labels.classes
        entries = np.arange(len(y)) if weight is None else np.flatnonzero(np.asarray(weight))
        present = list(range(y.shape[1])) if classes is None else np.unique(y[entries]).tolist()
        usual = [1] if self._labels.n_classes == 2 else present
        columns = usual if column is None else [column]
        if classes is None and not np.ptp(y[entries][:, columns], axis=0).all():
            raise UndefinedScoreError("y has only one value")
        if classes is not None and (len(present) < 2 or columns[0] not in present):
            how, code = ("every", present[0]) if len(present) < 2 else ("no", columns[0])
            raise UndefinedScoreError(f"{how} row is of class {classes.tolist()[code]!r}")
        self._result._unchanged_study()
        parts = _RANKING[name](self._ranker, entries, columns)
        score = Linearised(
            float(np.mean([part.value for part in parts])),
            lambda y, outputs: sum(part.influence(y, outputs) for part in parts) / len(parts),
            min(part.count for part in parts) * max(1, len(columns) / 2),
        )
        moves = np.mean([part.moves for part in parts], axis=0)
        if name != "calibration_slope":
            return self._bounded(name, score, self._linear(score, weight, moves))
        # The best slope is 1, so the risk is the distance from that.
        sign = 1.0 if score.value < 1 else -1.0
        risk = self._linear(replace(score, value=score.value - 1), weight, moves, sign=sign)

        def own_interval(level: float) -> tuple[float, float]:
            reach = _SLOPE_REACH * _reach(risk, level)
            return score.value - reach, score.value + reach

        return ScoreEstimate(score.value, risk, float, own_interval, False)

    def _linear(
        self,
        score: Linearised,
        weight: Array | None,
        moves: Floats | None = None,
        error: float = 0.0,
        sign: float = 1.0,
    ) -> HeldOutRisk:
        """A risk that equals minus the score, and varies as it does."""
        function = partial(_at_known_rows, score.influence, -sign)
        loss = Loss("influence", function, self._labels.n_classes, lower=-np.inf)
        changes = None if moves is None else -sign * moves
        risk = self._result._under(loss, weight, Correction(changes, error=error))
        value = -sign * score.value
        offset = value - weighted_mean(risk._corrected_losses, weight)
        return replace(risk, risk=value, _run=replace(risk._run, offset=offset))

    def _bounded(self, name: str, score: Linearised, risk: HeldOutRisk) -> ScoreEstimate:
        least = -1.0 if name in _SIGNED else 0.0

        def own_interval(level: float) -> tuple[float, float]:
            span, units = 1 - least, risk._summary.effective_count
            share, variance = (score.value - least) / span, (_error(risk) / span) ** 2
            ends = scores.bounded_interval(
                share, variance, score.count, units, tail_probability(level)
            )
            return least + span * ends[0], least + span * ends[1]

        return ScoreEstimate(score.value, risk, np.negative, own_interval, False)

    def _beside_plain(self, found: ScoreEstimate, *request: Any) -> ScoreEstimate:
        """A nested score's interval spans that of the best candidate alone, as the risk's does."""
        assert self._plain is not None
        try:
            plain = self._plain.estimate(*request)
        except UndefinedScoreError:
            return found
        return replace(found, risk=replace(found.risk, _plain=plain.risk), plain=plain)

    @cached_property
    def _plain(self) -> "Scorer | None":
        return None if self._result._plain is None else Scorer(self._result._plain)

    @cached_property
    def _ranker(self) -> Ranker:
        return Ranker(self._result._data_study(), self._result._run, self._result._choose)


def score_name(score: Any) -> str:
    return getattr(score, "__name__", str(score))


def check_options(score: Score | None, options: dict[str, Any]) -> None:
    for option in options:
        if option not in ("threshold", "target", "positive"):
            raise TypeError(f"Got an unexpected keyword argument {option!r}.")
        if score is None:
            raise TypeError(f"{option}= needs score= too.")


def target_sums(y: Array, outputs: Array, weight: Array | None) -> tuple[Any, ...]:
    """The total weight, and each target's mean, sum of squared errors and sum of squares."""

    def sums(outputs: Floats, y: Floats, weight: Floats | None) -> tuple[Any, ...]:
        shares = np.ones((len(y), 1)) if weight is None else weight[:, None]
        mass, kept = shares.sum(), y if weight is None else y[weight > 0]
        if not mass:
            return 0.0, *np.zeros((3, y.shape[1]))
        # Clipping makes the mean of equal values exact.
        centre = ((shares * y).sum(axis=0) / mass).clip(kept.min(axis=0), kept.max(axis=0))
        return mass, centre, *((shares * (y - p) ** 2).sum(axis=0) for p in (outputs, centre))

    parts = [part for part in by_chunk(sums, outputs, y, weight) if part[0]]
    masses, centres, errors, spreads = map(np.array, zip(*parts, strict=True))
    centre = centres[0] + masses @ (centres - centres[0]) / masses.sum()
    between = masses @ (centres - centre) ** 2
    return masses.sum(), centre, errors.sum(axis=0), spreads.sum(axis=0) + between


def _error(risk: HeldOutRisk) -> float:
    return hypot(risk._standard_error * (1 + risk._shared) ** 0.5, risk._noise)


def _reach(risk: HeldOutRisk, level: float) -> float:
    """Half the width of Student's interval."""
    freedom = risk._summary.degrees_of_freedom
    return float(-stdtrit(freedom, tail_probability(level)) * _error(risk))


def _at_known_rows(
    influence: Callable[[Floats, Floats], Floats], factor: float, y: Array, outputs: Floats
) -> Floats:
    """An influence as a loss, which takes (..., rows, outputs) and passes NaN on."""
    known = ~np.isnan(outputs[..., 0])
    found = np.full(known.shape, np.nan)
    found[known] = factor * influence(y[np.nonzero(known)[-1]], outputs[known])
    return found
