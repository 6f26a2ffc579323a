"""What a reader asks next: more scores, which columns matter, more rows, and chance."""

from contextlib import suppress
from functools import cache

from leaveout._cli.budget import allowance
from leaveout._cli.catalogue import REGRESSION
from leaveout._cli.effort import formula_seconds
from leaveout._cli.job import Job
from leaveout._cli.recipe import Named
from leaveout._inference.scores import UndefinedScoreError
from leaveout._report.content import Analysis, FollowUp, ModelRun
from leaveout._report.scores import ScoreRange

# Each question's share of the allowance, which a report multiplies.
_SHARE, _FOR_A_REPORT = 0.3, 10
# In runs of `loo`: a learning curve at its own sizes, one at two sizes, and clusters of columns.
_CURVE_RUNS, _SHORT_CURVE_RUNS, _CLUSTER_RUNS = 15, 4, 3
# On more rows than this, tuning flatters the AUC too little to be worth redoing for each pair.
_MOST_RETUNED_ROWS = 300


def ask(analysis: Analysis, job: Job) -> None:
    """Add the scores and the follow-ups to `analysis`."""
    arguments, table, runs = job.arguments, job.table, analysis.rivals
    if not runs:
        return
    job.script.add("")
    seconds = _SHARE * allowance(len(table.y)) * (_FOR_A_REPORT if arguments.report else 1)
    analysis.positive = job.positive
    if analysis.best is runs[0]:
        analysis.scores = _scores(analysis, job, seconds)

    @cache
    def affordable(run: ModelRun) -> float:
        return 0 if table.is_streamed else seconds / formula_seconds(job.chosen(run), job)

    def answer(function: str, n_runs: int) -> FollowUp | None:
        """Ask about the best model that there is time for."""
        for run in (run for run in runs if affordable(run) >= n_runs):
            call = job.call(function, model := job.chosen(run))
            if function == "importance":
                call.kwargs["loss"] = model.tuning_loss(job.loss)
            elif affordable(run) < _CURVE_RUNS:
                call.kwargs["sizes"] = [len(table.y) // 4, len(table.y) // 2]
            with suppress(ValueError):  # It cannot be fitted on fewer rows or columns.
                return FollowUp(run, job.script.assign(function, call).value)
        return None

    if arguments.report or not arguments.model:
        n_columns = len(table.numbers + table.categories)
        analysis.follow_ups["importance"] = answer("importance", n_columns + _CLUSTER_RUNS)
        analysis.follow_ups["more_rows"] = answer("learning_curve", _SHORT_CURVE_RUNS)
    if arguments.permutations:
        model = job.models[runs[0].name]
        call = job.call("permutation_test", model, n_resamples=arguments.permutations)
        if grid := job.grid(model):
            call.kwargs |= {"param_grid": grid, "loss": model.tuning_loss(job.loss)}
        analysis.follow_ups["chance"] = FollowUp(runs[0], job.script.assign("chance", call).value)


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
            found[name] = ScoreRange(
                value.value, *job.script.assign(f"{name}_interval", ends).value
            )
    return found


def _for_auc(result: Named, best: ModelRun, job: Job, seconds: float) -> Named:
    """The AUC needs a fit without each of many pairs of rows. Within folds it needs no more."""
    model, fewer = job.chosen(best), None if job.holdout.trained_on else job.fewer_splits()
    if fewer and formula_seconds(model, job, auc=True) > seconds >= formula_seconds(
        model, job, fewer.cv, bar=False
    ):
        job.savings.append(f"the AUC is from {fewer.count} folds")
        return job.script.assign("in_folds", job.call("loo", model, cv=fewer.cv))
    if best.tuning is not None and len(job.table.y) > _MOST_RETUNED_ROWS:
        return Named(f"{best.name}_tuning", best.tuning).attribute("best_result")
    return result
