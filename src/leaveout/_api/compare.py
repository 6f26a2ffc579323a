"""`compare`: which of several models is better, and whether the data can tell."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from math import comb, hypot
from typing import Any

import numpy as np
import pandas as pd

from leaveout._api.loo import LooResult
from leaveout._api.result import Panel, Plottable
from leaveout._api.risk import HeldOutRisk
from leaveout._api.scoring import Score, ScoreEstimate, check_options, score_name
from leaveout._api.tune import TuneResult
from leaveout._data.per_row import by_chunk, rowwise
from leaveout._inference.interval import Interval, difference_test, tail_probability
from leaveout._notes import Note
from leaveout._text import figure
from leaveout._types import Array


@dataclass(frozen=True)
class Difference:
    """The risk or score of one model minus another's. For risks, negative favours the first.

    Attributes
    ----------
    estimate : float
    low, high : float
        An interval that holds for all pairs of the comparison at once (Bonferroni).
    pvalue : float
        For no difference, adjusted for the number of pairs in the same way.
    distinguishable : bool
        Whether `pvalue` is below one minus the confidence level.
    """

    estimate: float
    low: float
    high: float
    pvalue: float
    distinguishable: bool


def compare(
    results: Mapping[str, LooResult | TuneResult],
    *,
    confidence_level: float = 0.95,
    score: Score | None = None,
    **score_options: Any,
) -> "Comparison":
    """Compare models by their paired held-out losses, corrected for class shares.

    Parameters
    ----------
    results : dict
        Names, and results of `loo` on the same rows, targets, weights, folds and loss. A result
        of `tune` stands for its `nested()` result.
    confidence_level : float
    score : str, optional
        Compare by this score of `LooResult.score`, whatever the results' losses. Calibration slopes
        are compared by their distance from 1.
    **score_options
        ``threshold``, ``target`` or ``positive``, as for `LooResult.score`.

    Returns
    -------
    Comparison
    """
    if not isinstance(results, Mapping) or len(results) < 2:
        raise ValueError("compare needs a dict of at least two results, by name.")
    check_options(score, score_options)
    plain = {name: _held_out(name, result) for name, result in results.items()}
    for other in list(plain)[1:]:
        _check_paired(next(iter(plain)), other, plain, score is None)
    found = {name: _estimate(name, result, score, score_options) for name, result in plain.items()}
    ranked = dict(sorted(plain.items(), key=lambda item: found[item[0]].risk.corrected_risk))
    pairs = list(combinations(ranked, 2))
    level = 1 - 2 * tail_probability(confidence_level) / len(pairs)
    tests = [_test(found[a].risk, found[b].risk, level) for a, b in pairs]
    differences = {}
    for (a, b), (interval, pvalue) in zip(pairs, tests, strict=True):
        rate, p = 1.0 if score is None else found[a].rate(found[b]), min(1.0, pvalue * len(pairs))
        low, high = sorted(rate * end for end in interval)
        gap = rate * _gap(found[a].risk, found[b].risk)
        differences[a, b] = Difference(gap, low, high, p, p < 1 - confidence_level)
    # The first pairs are those of the best model.
    against_best = {b: p for (_, b), (_, p) in zip(pairs[: len(ranked) - 1], tests, strict=False)}
    figures = {
        name: (found[name].value, *found[name].interval(confidence_level)) for name in ranked
    }
    parts = ranked, figures, differences, _stepped_up(against_best), score and score_name(score)
    return Comparison(confidence_level, *parts)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Plottable):
    """Models in order of risk, with their paired differences."""

    confidence_level: float
    _ranked: dict[str, LooResult]
    _figures: dict[str, tuple[float, float, float]]  # each one's risk or score, and its interval
    _differences: dict[tuple[str, str], Difference]
    _against_best: dict[str, float]
    _score: Any  # its name, or None for the risk

    @property
    def results(self) -> dict[str, LooResult]:
        """The results by name, best first."""
        return dict(self._ranked)

    @property
    def best(self) -> str:
        """The name of the model with the least risk, or the best score."""
        return next(iter(self._ranked))

    @property
    def pvalues(self) -> dict[str, float]:
        """For each model, the p-value of its being as good as `best`, which itself has 1.

        They allow for `best` having been picked by the data. They are at most those of
        `difference`, which answer for all pairs.
        """
        return {name: self._against_best.get(name, 1.0) for name in self._ranked}

    @property
    def notes(self) -> tuple[Note, ...]:
        """Says which models the data cannot tell from the best."""
        others = list(self.pvalues.items())[1:]
        tied = [str(name) for name, pvalue in others if pvalue >= 1 - self.confidence_level]
        message = f"The data cannot tell {self.best} apart from {' or '.join(tied)}."
        return (Note("indistinguishable", message),) if tied else ()

    def difference(self, first: str, second: str) -> Difference:
        """The risk, or score, of `first` minus that of `second`."""
        for name in (first, second):
            if name not in self._ranked:
                raise ValueError(f"No model is named {name!r}. Choose from {list(self._ranked)}.")
        if first == second:
            return Difference(0.0, 0.0, 0.0, 1.0, False)
        if (first, second) in self._differences:
            return self._differences[first, second]
        d = self._differences[second, first]
        return Difference(-d.estimate, -d.high, -d.low, d.pvalue, d.distinguishable)

    def to_frame(self) -> pd.DataFrame:
        """One row for each model, best first: its risk and interval, and its gap to the best.

        The gap and "pvalue" are those of `difference`; "pvalue_best" is from `pvalues`. With a
        `score`, a column of that name takes the place of "risk".
        """
        rows = []
        for name, figures in self._figures.items():
            gap = self.difference(name, self.best)
            rows.append((*figures, gap.estimate, gap.low, gap.high, gap.pvalue))
        columns = [self._score or "risk", "low", "high"]
        columns += ["difference", "difference_low", "difference_high", "pvalue"]
        frame = pd.DataFrame(rows, pd.Index(list(self._ranked), name="model"), columns)
        return frame.assign(pvalue_best=list(self.pvalues.values()))

    def _panels(self, *, several: bool = True) -> list[Panel]:
        from leaveout._plots.ranking import draw_comparison
        from leaveout._plots.style import RiskScale

        scale, level = (
            RiskScale.plain(self._ranked[self.best].loss, self._score),
            self.confidence_level,
        )
        return [partial(draw_comparison, ranked=self._figures, confidence_level=level, scale=scale)]

    def _rows(self) -> list[tuple[str, str]]:
        rows = [] if self._score is None else [("score", self._score)]
        for name, (value, low, high) in self._figures.items():
            gap, verdict = self.difference(name, self.best).estimate, "best"
            if name != self.best:
                side = "above" if self._score is None else "behind"
                verdict = f"{figure(abs(gap))} {side} the best, p = {self.pvalues[name]:.2g}"
            ends = f"{figure(low)} to {figure(high)}"
            rows.append((str(name), f"{figure(value)} ({ends}), {verdict}"))
        return rows


def _estimate(name: str, result: LooResult, score: Score | None, options: Any) -> ScoreEstimate:
    if score is None:
        return ScoreEstimate(result.corrected_risk, result)
    try:
        return result._scorer.estimate(score, **options)
    except ValueError as error:
        raise ValueError(f"For {name!r}: {error}") from error


def _held_out(name: str, result: object) -> LooResult:
    if isinstance(result, TuneResult):
        return result.nested()
    if not isinstance(result, LooResult):
        raise TypeError(f"{name!r} is a {type(result).__name__}, not a result of loo or tune.")
    return result


def _stepped_up(pvalues: dict[str, float]) -> dict[str, float]:
    """Adjust the p-values against the best, from the largest down, as in Hochberg's method.

    The best of k equal models stands out as often as any of their k(k - 1)/2 pairs does. Models
    that are more plainly worse than the one in hand do not count towards k.
    """
    adjusted, least = {}, 1.0
    for k, name in enumerate(sorted(pvalues, key=pvalues.__getitem__, reverse=True), start=2):
        adjusted[name] = least = min(least, pvalues[name] * comb(k, 2))
    return adjusted


def _gap(a: HeldOutRisk, b: HeldOutRisk) -> float:
    return a.corrected_risk - b.corrected_risk


def _test(a: HeldOutRisk, b: HeldOutRisk, level: float) -> tuple[tuple[float, float], float]:
    """A tuned model must differ both with and without the cost of tuning, which is itself noisy."""
    (low, high), pvalue = paired_test(a, b, level)
    if a._plain is None and b._plain is None:
        return (low, high), pvalue
    first, second = a._plain or a, b._plain or b
    (plain_low, plain_high), plain_pvalue = paired_test(first, second, level)
    agree = _gap(a, b) * _gap(first, second) > 0
    return (min(low, plain_low), max(high, plain_high)), max(pvalue, plain_pvalue) if agree else 1.0


def paired_test(a: HeldOutRisk, b: HeldOutRisk, level: float) -> tuple[Interval, float]:
    shift, losses = a._shift - b._shift, (a._corrected_losses, b._corrected_losses)
    return difference_test(
        a._summarise(rowwise(lambda first, second: first - second + shift, *losses)),
        a._pairs.minus(b._pairs).with_noise(hypot(a._noise, b._noise)),
        confidence_level=level,
        bound=a._loss.upper - a._loss.lower,
        binary=a._is_binary,
    )


def _check_paired(first: str, second: str, results: Mapping[str, LooResult], by_loss: bool) -> None:
    a, b = results[first], results[second]
    x, y = a._labels, b._labels
    if a._splits.n_rows != b._splits.n_rows:
        problem = f"rows ({a._splits.n_rows:,} and {b._splits.n_rows:,})"
    elif x.index is not None and y.index is not None and not x.index.equals(y.index):
        problem = "rows (their indexes differ)"
    elif not (_same(x.y, y.y) and _same(x.classes, y.classes)):
        problem = "targets, or rows in a different order"
    elif not _same(x.weight, y.weight):
        problem = "sample weights"
    elif not a._splits.equals(b._splits):
        problem = "folds or groups"
    elif by_loss and (a.loss != b.loss or not _same_function(a, b)):
        problem = f"losses ({a.loss} and {b.loss})"
    else:
        return
    raise ValueError(f"{first!r} and {second!r} cannot be compared: they have different {problem}.")


def _same(a: Array | None, b: Array | None) -> bool:
    if a is None or b is None:
        return a is b
    return a.shape == b.shape and all(by_chunk(np.array_equal, a, b))


def _same_function(a: LooResult, b: LooResult) -> bool:
    """Two lambdas share a name, so see whether one's loss gives the other's values."""
    if not a.loss.startswith("custom"):
        return True
    again = a._loss(np.asarray(b._labels.y), np.asarray(b._run.outputs))
    return bool(np.allclose(again, b.losses, rtol=1e-9, atol=0))
