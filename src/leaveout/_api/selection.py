"""How `tune` picks a candidate: by the risk or a score, and the best or the simplest near it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from leaveout._api.risk import HeldOutRisk
from leaveout._api.scoring import Score, ScoreEstimate, Scorer, check_options
from leaveout._data.memory import may_keep
from leaveout._driver.evaluation import evaluate
from leaveout._driver.grid import GridRisks, first_least, grid_risks, standard_error
from leaveout._driver.nested import best_feasible
from leaveout._driver.study import Study
from leaveout._inference.scores import UndefinedScoreError
from leaveout._losses import Loss
from leaveout._types import Floats, Ints, Mask

# The settings that make a model simpler as they rise, and those that do as they fall.
_RISING = """alpha ccp_alpha epsilon l1_ratio l2_regularization min_impurity_decrease
min_samples_leaf min_samples_split n_neighbors radius reg_param shrinkage var_smoothing"""
_FALLING = """C degree gamma k learning_rate max_depth max_features max_iter max_leaf_nodes
n_components n_estimators n_features_to_select n_knots percentile"""
_COMPLEXITY = dict.fromkeys(_RISING.split(), -1) | dict.fromkeys(_FALLING.split(), 1)
_MOST_FORWARD_CHOICES = 50


@dataclass(frozen=True, eq=False)
class ChoiceRule:
    """A `Chooser`. `options` are those of `LooResult.score`."""

    score: Score | None
    rule: str
    options: dict[str, Any]
    loss: Loss | None = None  # to choose by, if not the study's own

    @property
    def is_plain(self) -> bool:
        return self.score is None and self.rule == "best"

    def check(self, grid: list[dict[str, Any]]) -> None:
        if self.rule not in ("best", "one_se"):
            raise ValueError(f'rule must be "best" or "one_se", got {self.rule!r}.')
        check_options(self.score, self.options)
        if self.rule == "one_se" and len(grid) > 1 and not _complexity(grid).any():
            raise ValueError(
                'rule="one_se" cannot tell which of these candidates is simplest. The grid must '
                f"vary a number for one of: {', '.join(sorted(_COMPLEXITY))}."
            )

    def __call__(self, study: Study) -> int:
        return self.tune(study if self.loss is None else study.rescored(self.loss)).best.candidate

    def tune(self, study: Study) -> GridRisks:
        """The grid's risks, with the chosen candidate as the best."""
        if self.score is None:
            found = grid_risks(study)
            if self.rule == "best":
                return found
            chosen = self._pick(study, found.risks, standard_error(study, found.best.losses))
            best = found.best if chosen == found.best.candidate else evaluate(study, chosen)
            return replace(found, best=best)
        count, runs = len(study.grid), {}
        risks, errors, values, spreads, costs, units = np.full((6, count), np.nan)
        for own in (candidate for route in study.routes for candidate in route.candidates):
            run = evaluate(study, own)
            risks[own], errors[own] = run.risk, run.error
            if may_keep(run.outputs.size * count):
                runs[own] = run
            try:
                found_score = self._estimate(Scorer(HeldOutRisk.on(study, run)))
            except UndefinedScoreError as error:
                failure = error
                continue
            values[own], costs[own] = found_score.value, found_score.risk.corrected_risk
            units[own] = found_score.risk._standard_error
            spreads[own] = units[own] * abs(found_score.rate())
        if np.isnan(costs).all():
            raise UndefinedScoreError(f"No candidate has a score, since {failure}")
        costs[np.isnan(costs)] = np.inf
        chosen = self._pick(study, costs, units[first_least(costs)])
        best = runs.get(chosen) or evaluate(study, chosen)
        return GridRisks(risks, errors, best, np.empty(0, int), {}, spreads, values, costs)

    def forward_choices(self, study: Study) -> Ints:
        """Each forward split's candidate, by what was known at the last of some even times.

        The warm-up splits choose until as many scored rows are known as they have.
        """
        splits = study.data.splits
        assert splits.timeline is not None
        seen, ranks = splits.timeline.seen, splits.timeline.ranks[splits.rows]
        choices, least = np.zeros(len(splits), int), 2
        if splits.warm_up is not None:
            early = replace(study.data, splits=splits.warm_up)
            with suppress(ValueError):  # Then nothing is known yet, and the first candidate serves.
                choices += best_feasible(replace(study, data=early), self)
            least = max(least, splits.warm_up.n_entries)
        results = [HeldOutRisk.on(study, evaluate(study, c)) for c in range(len(study.grid))]
        scorers, times = [Scorer(result) for result in results], np.unique(seen)
        for time in times[:: -(-len(times) // _MOST_FORWARD_CHOICES)]:
            if (known := ranks < time).sum() >= least and results[0]._weight_within(known).any():
                found = [self._known(*each, known) for each in zip(results, scorers, strict=True)]
                costs, errors = np.transpose(found)
                if np.isfinite(costs).any():
                    choices[seen >= time] = self._pick(study, costs, errors[first_least(costs)])
        return choices

    def _known(self, result: HeldOutRisk, scorer: Scorer, known: Mask) -> tuple[float, float]:
        """The cost on the `known` entries, and its standard error."""
        part = result._under(result._loss, result._weight_within(known))
        try:
            risk = self._estimate(scorer, known).risk if self.score else part
        except UndefinedScoreError:
            return np.inf, 0.0
        return risk.corrected_risk, risk._standard_error

    def _estimate(self, scorer: Scorer, level: Mask | None = None) -> ScoreEstimate:
        assert self.score is not None
        return scorer.estimate(self.score, level=level, **self.options)

    def _pick(self, study: Study, costs: Floats, error: float) -> int:
        best = int(first_least(costs))
        if self.rule == "best":
            return best
        near = costs <= costs[best] + error
        return int(np.lexsort((costs, _complexity(study.grid), ~near))[0])


def _complexity(grid: Any) -> Floats:
    """The sum over the known settings of each candidate's place among their values, from 0 to 1."""
    total = np.zeros(len(grid))
    for name in dict.fromkeys(name for params in grid for name in params):
        if not (sign := _COMPLEXITY.get(name.rpartition("__")[2])):
            continue
        # None and "all" set no limit. A candidate without a number stands in the middle.
        values = [params.get(name, "") for params in grid]
        numbers = [sign * np.inf if value in (None, "all") else value for value in values]
        known = np.flatnonzero([isinstance(value, Real) for value in numbers])
        places = np.unique([sign * numbers[at] for at in known], return_inverse=True)[1]
        if places.any():
            total += 0.5
            total[known] += places / places.max() - 0.5
    return total
