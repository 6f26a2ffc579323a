"""The scores that rank or correlate, freed of what pooling different fits does to them.

Ranks come from `contests`. For the others each fit's predictions are first put on one scale, by
what that fit predicts at some common rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from leaveout._data.arrays import sums_by, take_rows
from leaveout._data.blocks import slices
from leaveout._data.memory import at_once
from leaveout._driver.contests import Contest, class_pairs, contests
from leaveout._driver.evaluation import Evaluation
from leaveout._driver.nested import Chooser
from leaveout._driver.study import Study
from leaveout._inference import scores
from leaveout._inference.scores import Linearised, UndefinedScoreError, share_below
from leaveout._types import Floats, Ints

_COMMON_ROWS, _PILOT_SPLITS = 64, 24
# Fits whose scales differ by less than this many standard errors of a correlation are pooled.
_LEAST_TILT = 0.05


@dataclass(frozen=True, eq=False)
class Ranked(Linearised):
    """`influence` takes y and the outputs. `moves` add to it what pooling hid at each entry."""

    moves: Floats


class Ranker:
    """Each score takes some entries, and gives a part for each of the outputs `columns`."""

    def __init__(self, study: Study, result: Evaluation, choose: Chooser | None) -> None:
        self._study, self._result, self._choose = study, result, choose
        self._y, self._outputs = np.asarray(study.labels.y), np.asarray(result.outputs)
        self._weight = study.labels.weights_at(np.arange(len(self._y)))
        self._contests: dict[bytes, list[Contest]] = {}

    def auc(self, entries: Ints, columns: list[int]) -> list[Ranked]:
        """For several classes, each against each other, as in Hand and Till's measure."""
        sides: dict[Any, tuple[Ints, Ints]] = class_pairs(self._y, entries)
        if len(columns) == 1 and self._study.labels.n_classes != 2:
            sides = {(columns[0],): self._sides(entries, columns[0])}
        found = []
        for (own, pair), contest in zip(sides.items(), self._held([*sides.values()]), strict=True):
            for sign, column in zip((1, -1), own, strict=False):
                found.append(self._duel(entries, *pair, contest, column, sign))
        return found

    def average_precision(self, entries: Ints, columns: list[int]) -> list[Ranked]:
        sides, found = [self._sides(entries, column) for column in columns], []
        for column, (mine, _), contest in zip(columns, sides, self._held(sides), strict=True):
            p, moves = self._outputs[:, column], np.zeros(len(self._y))
            if contest.within:
                p = self._aligned(column, keep_ties=True)[0]
            elif not contest.signs.any():
                p = moves
            else:
                pooled = p[contest.first] <= p[contest.second]
                moves = self._means(contest, (contest.signs[:, column] <= 0) * 1.0 - pooled)[0]
            positive, weight = self._y[entries] == column, self._weight[entries]
            score = scores.average_precision(positive, p[entries], weight, moves[mine])
            plain = scores.average_precision(positive, self._outputs[entries, column], weight)
            found.append(self._of_column(replace(plain, value=score.value), column, np.asarray))
        return found

    def spearman(self, entries: Ints, columns: list[int]) -> list[Ranked]:
        (contest,), weight, found = self._held([(entries, entries)]), self._weight[entries], []
        first, second = contest.first, contest.second
        shares = self._weight[first] * self._weight[second] * (first != second)
        distinct = 1 - weight @ weight / weight.sum() ** 2
        for column in columns:
            y, p, signs = self._y[:, column], self._outputs[:, column], contest.signs[:, column]
            plain = scores.spearman(y[entries], p[entries], weight)
            u, v = (share_below(values[entries], weight)(values) - 0.5 for values in (y, p))
            of_y, of_p = (np.average(ranks[entries] ** 2, weights=weight) for ranks in (u, v))
            # The covariance of two ranks is a mean over pairs.
            covariance = plain.value * np.sqrt(of_y * of_p) * (not contest.within)
            extra = signs - np.sign(p[first] - p[second]) * (not contest.within)
            covariance += distinct * np.average(extra * (u[first] - u[second]), weights=shares) / 4
            tied = min(np.average(signs == 0, weights=shares), 0.5)
            spread = np.sqrt(of_y * min(of_p, (1 - tied**2) / 12))
            value = float(np.clip(covariance / spread, -1, 1)) if spread and signs.any() else 0.0
            found.append(self._of_column(replace(plain, value=value), column, np.asarray))
        return found

    def pearson(self, entries: Ints, columns: list[int]) -> list[Ranked]:
        found, weight = [], self._weight[entries]
        for column in columns:
            p, stretch = self._aligned(column)
            score = scores.pearson(self._y[entries, column], p[entries], weight)
            # A fit that predicts one value counts as no correlation.
            value = score.value * np.sqrt(np.average(stretch[entries] > 0, weights=weight))
            found.append(self._of_column(replace(score, value=value), column, np.asarray, p))
        return found

    def calibration_slope(self, entries: Ints, columns: list[int]) -> list[Ranked]:
        found, logistic = [], self._study.labels.classes is not None
        for column in columns:
            p, stretch = self._aligned(column)
            centre = np.average(p, weights=self._weight)
            # The slope is that of each fit's own scale, and each fit has an equal say in it.
            p, weight = centre + (p - centre) * stretch, self._weight / stretch.clip(1e-100) ** 2
            y, weight = self._truth(self._y, column)[entries], (weight * (stretch > 0))[entries]
            score = scores.calibration_slope(y, p[entries], weight, logistic)
            found.append(self._of_column(score, column, self._linear, p))
        return found

    def _duel(
        self, entries: Ints, a: Ints, b: Ints, contest: Contest, column: int, sign: int
    ) -> Ranked:
        """The chance that an entry of `a` ranks above one of `b`, by `sign` times an output."""
        p, weight = sign * self._outputs[:, column], self._weight
        below_a, below_b = (share_below(p[side], weight[side]) for side in (a, b))
        rate_a, rate_b = (weight[side].sum() / weight[entries].sum() for side in (a, b))
        pooled = float(np.average(below_b(p[a]), weights=weight[a]))
        signs, shares = sign * contest.signs[:, column], weight[contest.first]
        shares = shares * weight[contest.second]
        extra = (signs - np.sign(p[contest.first] - p[contest.second])) / 2
        value = pooled + np.average(extra, weights=shares)
        if contest.complete or contest.within:
            value = (np.average(signs, weights=shares) + 1) / 2
        codes_a, codes_b = (np.unique(self._y[side]) for side in (a, b))

        def influence(y: Floats, outputs: Floats) -> Floats:
            found, points = np.zeros(len(y)), sign * outputs[:, column]
            in_a, in_b = np.isin(y, codes_a), np.isin(y, codes_b)
            found[in_a] = (below_b(points[in_a]) - pooled) / rate_a
            found[in_b] = (1 - below_a(points[in_b]) - pooled) / rate_b
            return found

        moves, means = np.zeros(len(p)), self._means(contest, extra) - np.average(extra, 0, shares)
        moves[a], moves[b] = means[0, a] / rate_a, means[1, b] / rate_b
        return Ranked(float(np.clip(value, 0, 1)), influence, 2 * min(len(a), len(b)), moves)

    def _of_column(
        self, score: Linearised, column: int, view: Callable[..., Floats], p: Floats | None = None
    ) -> Ranked:
        """A score of one column of the `view` of the outputs, whose held-out values became `p`."""

        def influence(y: Floats, outputs: Floats) -> Floats:
            return score.influence(self._truth(y, column), view(outputs)[:, column])

        moves = np.zeros(len(self._y))
        if p is not None:
            moves = score.influence(self._truth(self._y, column), p)
            moves -= influence(self._y, self._outputs)
        return Ranked(score.value, influence, score.count, moves)

    def _truth(self, y: Floats, column: int) -> Floats:
        return y[:, column] if self._study.labels.classes is None else (y == column) * 1.0

    def _sides(self, entries: Ints, code: int) -> tuple[Ints, Ints]:
        return entries[self._y[entries] == code], entries[self._y[entries] != code]

    def _held(self, sides: list[tuple[Ints, Ints]]) -> list[Contest]:
        key = b"|".join(side.tobytes() for pair in sides for side in pair)
        if key not in self._contests:
            try:
                self._contests[key] = contests(self._study, self._result, sides, self._choose)
            except UndefinedScoreError:
                raise
            except ValueError as error:
                reason = f"it leaves out two rows at once, which fails. {error}".rstrip(".")
                raise UndefinedScoreError(reason) from error
        return self._contests[key]

    def _means(self, contest: Contest, values: Floats) -> Floats:
        """Each entry's (2, entries) mean over its pairs, as the first and as the second."""
        means, sides = [], (contest.first, contest.second)
        for own, other in (sides, sides[::-1]):
            weight, size = self._weight[other], len(self._y)
            totals, masses = sums_by(own, values * weight, size), sums_by(own, weight, size)
            overall = np.full(size, totals.sum() / masses.sum())
            means.append(np.divide(totals, masses, out=overall, where=masses > 0))
        return np.array(means)

    def _linear(self, outputs: Floats) -> Floats:
        """Outputs as they are, but probabilities as log odds. A 0 counts as half the least seen."""
        n_classes = self._study.labels.n_classes
        if n_classes is None or not self._result.probabilistic:
            # The score of a class that a fit lacks is so low that its square would overflow.
            return outputs if n_classes is None else outputs[..., :n_classes].clip(-1e100, 1e100)
        p = outputs[..., :n_classes]
        rest = p @ (1 - np.eye(n_classes))
        return np.log(p.clip(self._least_chance)) - np.log(rest.clip(self._least_chance))

    @cached_property
    def _least_chance(self) -> float:
        return float(self._outputs[self._outputs > 0].min() / 2)

    def _aligned(self, column: int, keep_ties: bool = False) -> tuple[Floats, Floats]:
        """A column of the linear outputs on the common scale, and how far each fit's stretched."""
        p = self._linear(self._outputs)[:, column]
        if self._scales is None:
            return p, np.ones(len(p))
        centres, spreads = self._scales[..., column]
        live = spreads > 1e-13 * abs(centres)
        stretch = live * spreads / (spreads[live].mean() if live.any() else 1)
        middle = centres[live].mean() if live.any() else 0.0
        aligned = middle + live * (p - centres) / np.where(live, stretch, 1)
        if keep_ties:
            ties = np.unique(p, return_inverse=True)[1]
            aligned = (sums_by(ties, aligned) / np.bincount(ties))[ties] if live.any() else aligned
        return aligned, stretch

    @cached_property
    def _scales(self) -> Floats | None:
        """The (2, entries, outputs) mean and spread of each entry's fit; None if they are alike."""
        splits = self._study.data.splits
        if splits.is_forward:
            return None
        order = self._study.data.random("scales").permutation(len(splits))
        found = self._scales_of(order[:_PILOT_SPLITS])
        tilts = found.std(axis=1).sum(axis=0) * np.sqrt(splits.n_entries)
        if (tilts < _LEAST_TILT * found[1].mean(axis=0)).all():
            return None
        found = np.concatenate([found, self._scales_of(order[_PILOT_SPLITS:])], axis=1)
        return found[:, np.argsort(order)[splits.split_of(np.arange(splits.n_entries))]]

    def _scales_of(self, which: Ints) -> Floats:
        study, data, width = self._study, self._study.data, self._linear(self._outputs[:1]).size
        found, candidates = np.empty((2, len(which), width)), self._result.candidates_of(which)
        size = at_once(max(_COMMON_ROWS * width, data.X.shape[1] * width, data.splits.mean_removed))
        for candidate in np.unique(candidates):
            own, X = np.flatnonzero(candidates == candidate), data.probe.X
            if study.route(candidate).reason is not None:
                X = take_rows(data.native, data.probe_rows)
            X = take_rows(X, slice(0, _COMMON_ROWS))
            for part in (own[run] for run in slices(len(own), size)):
                models = study.without(data.splits.removed_by(which[part]), candidate)
                outputs = self._linear(models.predict(X))
                found[:, part] = outputs.mean(axis=1), outputs.std(axis=1)
        return found
