"""What a reader asks next: more scores, which columns matter, more rows, and chance."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from leaveout._cli.budget import allowance
from leaveout._cli.catalogue import BASELINE, REGRESSION
from leaveout._cli.effort import formula_seconds
from leaveout._cli.job import Job
from leaveout._cli.models import Model
from leaveout._cli.recipe import Call, Named
from leaveout._inference.scores import UndefinedScoreError
from leaveout._report.content import Analysis, ModelRun
from leaveout._report.scores import FollowUp, FollowUps, ScoreRange

# Each question's share of the allowance, which a report multiplies.
_SHARE, _FOR_A_REPORT = 0.3, 10
# In runs of `loo`: a learning curve at its own sizes, one at two sizes, and clusters of columns.
_CURVE_RUNS, _SHORT_CURVE_RUNS, _CLUSTER_RUNS = 15, 4, 3
# On more rows than this, tuning flatters the AUC too little to be worth redoing for each pair.
_MOST_RETUNED_ROWS = 300


def ask(analysis: Analysis, job: Job) -> FollowUps:
    arguments, table = job.arguments, job.table
    runs = [run for run in analysis.ranked if run in analysis.runs and run.name != BASELINE]
    if not runs:
        return FollowUps()
    job.script.add("")
    seconds = _SHARE * allowance(len(table.y)) * (_FOR_A_REPORT if arguments.report else 1)
    found = FollowUps(positive=job.positive)
    if analysis.best is runs[0]:
        found = replace(found, scores=_scores(analysis, job, seconds))
    if arguments.permutations:
        found = replace(found, chance=_chance(runs[0], job), n_rivals=len(runs))
    if arguments.model and not arguments.report:
        return found
    costs: dict[str, float] = {}

    def answer(name: str, n_runs: int, call: Callable[[Model, float], Call]) -> FollowUp | None:
        """Ask about the best model that there is time for."""
        for run in runs * (not table.is_streamed):
            model = Model(run.name, table.task, run.params)
            if run.name not in costs:
                costs[run.name] = formula_seconds(model, job, job.options)
            if (affordable := seconds / costs[run.name]) >= n_runs:
                with suppress(ValueError):  # It cannot be fitted on fewer rows or columns.
                    return FollowUp(
                        run.name, job.script.assign(name, call(model, affordable)).value
                    )
        return None

    def importance(model: Model, _: float) -> Call:
        options = job.options | {"loss": model.tuning_loss(job.loss)}
        return Call("leaveout.importance", job.pipeline(model), *job.data, **options)

    def curve(model: Model, affordable: float) -> Call:
        sizes = (
            {} if affordable >= _CURVE_RUNS else {"sizes": [len(table.y) // 4, len(table.y) // 2]}
        )
        return Call(
            "leaveout.learning_curve", job.pipeline(model), *job.data, **job.options, **sizes
        )

    n_columns = len(table.numbers + table.categories)
    return replace(
        found,
        asked=True,
        columns=answer("importance", n_columns + _CLUSTER_RUNS, importance),
        curve=answer("curve", _SHORT_CURVE_RUNS, curve),
    )


def _scores(analysis: Analysis, job: Job, seconds: float) -> dict[str, ScoreRange]:
    best, found = analysis.best, {}
    for name in ("r2",) if job.table.task == REGRESSION else ("sensitivity", "specificity", "auc"):
        if name == analysis.score:
            found[name] = analysis.standings[best.name]
            continue
        result, options = Named(best.name, best.result), job.score_options(name)
        with suppress(UndefinedScoreError):
            result = _for_auc(result, best, job, seconds) if name == "auc" else result
            value = result.method("score", name, **options)
            ends = result.method("confidence_interval", score=name, **options)
            job.script.assign(name, value)
            low, high = job.script.assign(f"{name}_interval", ends).value
            found[name] = ScoreRange(estimate=value.value, low=low, high=high)
    return found


def _for_auc(result: Named, best: ModelRun, job: Job, seconds: float) -> Named:
    """The AUC needs a fit without each of many pairs of rows. Within folds it needs no more."""
    model = Model(best.name, job.table.task, best.params)
    fewer = None if job.trained_on else job.fewer_splits()
    if fewer is not None and formula_seconds(model, job, job.options, auc=True) > seconds:
        options: dict[str, Any] = job.options | {"cv": fewer.cv}
        if formula_seconds(model, job, options, bar=False) <= seconds:
            job.savings.append(f"the AUC is from {fewer.n_folds} folds")
            call = Call("leaveout.loo", job.pipeline(model), *job.data, **options)
            return job.script.assign("in_folds", call)
    if best.tuning is not None and len(job.table.y) > _MOST_RETUNED_ROWS:
        return Named(f"{best.name}_tuning", best.tuning).attribute("best_result")
    return result


def _chance(run: ModelRun, job: Job) -> FollowUp:
    model = job.models[run.name]
    options = job.options | {"n_resamples": job.arguments.permutations}
    if grid := job.grid(model):
        options |= {"param_grid": grid, "loss": model.tuning_loss(job.loss)}
    call = Call("leaveout.permutation_test", job.pipeline(model), *job.data, **options)
    return FollowUp(run.name, job.script.assign("chance", call).value)
