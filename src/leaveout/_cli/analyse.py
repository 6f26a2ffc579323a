"""From the arguments to an `Analysis`: read the file, run each model, compare them."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from leaveout._cli.arguments import Arguments
from leaveout._cli.budget import allowance, fit_to_budget
from leaveout._cli.catalogue import BASELINE, CLASSIFICATION
from leaveout._cli.cluster import connected
from leaveout._cli.effort import announce_long_work, formula_seconds
from leaveout._cli.guarantee import certify
from leaveout._cli.holdout import Holdout
from leaveout._cli.job import Job
from leaveout._cli.models import Model, needs_probabilities
from leaveout._cli.predict import predict
from leaveout._cli.questions import ask
from leaveout._cli.recipe import Call, Named
from leaveout._errors import RowsError
from leaveout._inference.doubts import serial_correlation
from leaveout._report.content import LAST, Analysis, ModelRun
from leaveout._tables.table import Table, release_buffers


def analyse(arguments: Arguments) -> Analysis:
    with warnings.catch_warnings(record=True) as caught, connected(arguments.scheduler) as client:
        job = Job(arguments, client)
        with _explained(job.table):
            fit_to_budget(job)
            announce_long_work(job)
            analysis = _run_models(job)
            with warnings.catch_warnings(action="ignore"):  # They would be about parts of the file.
                ask(analysis, job)
            if job.new is not None:
                best = job.pipeline(job.chosen(analysis.best))
                analysis.predicted = predict(analysis, best, job.new, job.script)
    messages = dict.fromkeys(str(warning.message).split("\n")[0] for warning in caught)
    analysis.remarks = (*job.table.remarks, *job.remarks, *messages)
    analysis.savings, analysis.code = tuple(job.savings), str(job.script)
    return analysis


def _run_models(job: Job) -> Analysis:
    arguments, script, splits = job.arguments, job.script, job.holdout
    runs = {name: _run_model(model, job) for name, model in job.models.items()}
    # The last known value is a sure call: it ranks no rows, and some losses of it are infinite.
    graded = needs_probabilities(job.loss, job.score) or job.score in ("auc", "average_precision")
    if arguments.time is not None and job.loss != "poisson" and not graded:
        last = script.assign(LAST, Call("leaveout.last_known", job.data[1], **job.options))
        runs[LAST] = ModelRun(LAST, {}, last.value)
    script.add("")
    results = script.assign("results", {name: Named(name, runs[name].result) for name in runs})
    rmse = ', "RMSE", result.risk**0.5' * (job.loss == "squared")
    risk = "corrected_risk" if job.table.task == CLASSIFICATION else "risk"
    script.add(
        "for name, result in results.items():",
        f'    print(name, "risk", result.{risk}{rmse}, result.confidence_interval())',
    )
    comparison = None
    if len(runs) > 1:
        by = {"score": job.score, **job.score_options(job.score)} if job.score else {}
        comparison = script.assign("comparison", Call("leaveout.compare", results, **by)).value
    piped = arguments.file == "-"
    analysis = Analysis(
        file_name="standard input" if piped else Path(arguments.file).absolute().name,
        table=job.table,
        loss=job.loss,
        score=job.score if comparison else None,
        log_target=arguments.log_target,
        groups_found=job.table.groups is not None and arguments.groups is None,
        folds=splits.count if splits.cv and not splits.trained_on else None,
        trained_on=splits.trained_on,
        last=runs.get(LAST),
        runs=tuple(runs[name] for name in job.asked),
        baseline=runs[BASELINE],
        comparison=comparison,
    )
    best = analysis.best
    if arguments.wants_guarantee:
        analysis.certificate = certify(best, job)
    if splits.trained_on is not None:
        return analysis
    # A model may hide the dependence by leaning on the neighbouring days, so any model's counts.
    found = (_serial_dates(job.table, run) for run in analysis.rivals)
    if best.name != BASELINE and (dates := next(filter(None, found), None)) is not None:
        analysis.forward = _run_forward(analysis, dates, job)
    quick = best.result.method in ("exact", "approximate") and not job.table.is_streamed
    if arguments.report is not None and quick:
        pipeline = job.pipeline(job.chosen(best))
        call = Call("leaveout.stability", pipeline, *job.data, loss=analysis.stability_loss)
        analysis.stability = script.assign("stability", call).value
    return analysis


def _serial_dates(table: Table, run: ModelRun) -> str | None:
    """Return the first column of dates in whose order the model's errors are alike, if any."""
    names = [column.name for column in table.columns if column.role == "date"]
    if not names or table.is_streamed:
        return None
    result = run.result
    if result.classes is None:
        errors = table.y - result.predictions
    else:
        commonest = result.classes[np.unique(table.y, return_counts=True)[1].argmax()]
        errors = 1.0 * (table.y == commonest) - (result.predictions == commonest)
    series = np.zeros(len(errors), np.intp) if table.groups is None else table.groups
    if table.groups is not None:  # A held-out group's own level says nothing of time.
        errors = errors - (np.bincount(series, errors) / np.bincount(series))[series]
    for name in names:
        days = table.X[name].to_numpy()
        usable = np.isfinite(days).all() and len(np.unique(days)) >= 10
        if usable and serial_correlation(errors[np.lexsort((days, series))]):
            return name
    return None


def _run_forward(analysis: Analysis, dates: str, job: Job) -> tuple[str, ModelRun] | None:
    """Return as a forecast the best model that there is time for, unless the rows are too few."""
    cv = Call("leaveout.Forward", Named(f"X[{dates!r}]", job.table.X[dates]))
    n_training = Holdout.of(job.table, cv).n_training
    seconds = math.inf if job.arguments.model else allowance(analysis.n_rows)
    models = (job.model(run.name, n_training) for run in analysis.rivals)
    model = next((m for m in models if formula_seconds(m, job, cv) <= seconds), None)
    if model is None:
        job.savings.append(f'no model was tried as a forecast, which --time "{dates}" does')
        return None
    try:
        job.script.add("")
        return dates, _assess("forward", model, job, job.data[0], job.options | {"cv": cv})
    except ValueError as error:
        job.remarks.append(f'{model.name} could not be tried forward by "{dates}": {error}')
        return None


def _run_model(model: Model, job: Job) -> ModelRun:
    script, X = job.script, job.data[0]
    script.add("")
    if model.name == BASELINE and job.table.is_streamed:
        script.add("# The baseline ignores X, so a stand-in spares a pass over the file.")
        X = script.assign("stand_in", Call("numpy.reshape", job.source.attribute("lines"), (-1, 1)))
    with _explained(job.table, model):
        run = _assess(model.name, model, job, X, job.options)
    release_buffers()
    return run


def _assess(variable: str, model: Model, job: Job, X: Named, options: dict[str, Any]) -> ModelRun:
    pipeline, tuning, params = job.pipeline(model), None, dict(model.given)
    script, y = job.script, job.data[1]
    if grid := job.grid(model):
        loss = model.tuning_loss(job.loss)
        call = Call("leaveout.tune", pipeline, grid, X, y, **options | {"loss": loss})
        search = script.assign(f"{variable}_tuning", call)
        judged = {} if loss == job.loss else {"loss": job.loss}
        result = script.assign(variable, search.method("nested", **judged)).value
        tuning = search.value
        params |= zip(model.grid, map(tuning.best_params.get, grid), strict=True)
    else:
        result = script.assign(variable, Call("leaveout.loo", pipeline, X, y, **options)).value
    notes = {note.code: note for note in (*getattr(tuning, "notes", ()), *result.notes)}
    return ModelRun(model.name, params, result, tuning, tuple(model.grid), tuple(notes.values()))


@contextmanager
def _explained(table: Table, model: Model | None = None) -> Iterator[None]:
    """The library counts the rows of X from 0; the user knows them by their place in the file."""
    lead = f"{model.name}: " if model else ""
    try:
        yield
    except RowsError as error:
        rest = np.unique(np.delete(table.y, error.rows))
        if model and table.task == CLASSIFICATION and len(rest) == 1:
            advice = ". A model needs at least two rows (or groups, or folds) of another class."
            if model.grid and (table.y != rest[0]).sum() > 1:
                advice = (
                    ". Tuning holds out two at a time, so it needs three rows (or groups, or "
                    f"folds) of another class. Add some, or fix {' and '.join(model.grid)} with "
                    "--param."
                )
            error = RowsError(f'Only the class "{rest[0]}" is left without ', error.rows, advice)
        raise ValueError(lead + error.worded(table.place, table.lines.item)) from error
    except ValueError as error:
        raise ValueError(f"{lead}{error}") from error
