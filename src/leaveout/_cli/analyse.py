"""From the arguments to an `Analysis`: read the file, run each model, compare them."""

import re
import warnings
from dataclasses import replace
from pathlib import Path

from leaveout._cli.arguments import Arguments
from leaveout._cli.cluster import connected
from leaveout._cli.effort import announce_long_work, check_memory
from leaveout._cli.guarantee import certify
from leaveout._cli.job import Job, prepare_job
from leaveout._cli.models import STEP, Model
from leaveout._cli.recipe import Call, Named, Script
from leaveout._report.content import BASELINE, Analysis, ModelRun
from leaveout._tables.table import Table, release_buffers


def analyse(arguments: Arguments) -> Analysis:
    script = Script()
    with warnings.catch_warnings(record=True) as caught, connected(arguments.scheduler) as client:
        job = prepare_job(arguments, script, client)
        check_memory(job)
        announce_long_work(job)
        analysis = _run_models(job, arguments, script)
    messages = dict.fromkeys(str(warning.message).split("\n")[0] for warning in caught)
    return replace(analysis, remarks=(*analysis.remarks, *messages), code=str(script))


def _run_models(job: Job, arguments: Arguments, script: Script) -> Analysis:
    runs = {model.name: _run_model(model, job, script) for model in job.models}
    script.add("")
    results = script.assign(
        "results", {name: Named(name, run.result) for name, run in runs.items()}
    )
    rmse = ', "RMSE", result.risk**0.5' * (job.loss == "squared")
    script.add(
        "for name, result in results.items():",
        f'    print(name, "risk", result.risk{rmse}, result.confidence_interval())',
    )
    comparison = None
    if len(runs) > 1:
        comparison = script.assign("comparison", Call("leaveout.compare", results)).value
    table = job.table
    analysis = Analysis(
        file_name="standard input"
        if arguments.file == "-"
        else Path(arguments.file).absolute().name,
        target=table.target,
        task=table.task,
        unit=table.unit,
        y=table.y,
        lines=table.lines,
        place=table.place,
        columns=table.columns,
        dropped_rows=table.dropped_rows,
        remarks=(*table.remarks, *job.remarks),
        loss=job.loss,
        groups=next((column.name for column in table.columns if column.role == "groups"), None),
        groups_found=table.groups is not None and arguments.groups is None,
        folds=job.folds,
        runs=tuple(runs[name] for name in job.asked),
        baseline=runs[BASELINE],
        comparison=comparison,
    )
    best = analysis.best
    model = next(model for model in job.models if model.name == best.name)
    if arguments.y_range is not None or arguments.certify:
        certificate = certify(model, best, job, arguments, script)
        analysis = replace(analysis, certificate=certificate)
    if arguments.report is not None and _has_quick_stability(best, job):
        call = Call("leaveout.stability", job.chosen(model, best), *job.data, loss=job.loss)
        analysis = replace(analysis, stability=script.assign("stability", call).value)
    return analysis


def _run_model(model: Model, job: Job, script: Script) -> ModelRun:
    script.add("")
    pipeline, tuning, params = job.pipeline(model), None, dict(model.given)
    X, y = job.data
    if model.name == BASELINE and job.table.is_streamed:
        script.add("# The baseline ignores X, so a stand-in spares a pass over the file.")
        X = script.assign("stand_in", Call("numpy.reshape", job.source.attribute("lines"), (-1, 1)))
    try:
        if model.grid:
            prefix = "" if model.name == BASELINE else f"{STEP}__"
            grid = {prefix + key: values for key, values in model.grid.items()}
            call = Call("leaveout.tune", pipeline, grid, X, y, **job.options)
            search = script.assign(f"{model.name}_tuning", call)
            result = script.assign(model.name, search.method("nested")).value
            tuning = search.value
            params |= {key: tuning.best_params[prefix + key] for key in model.grid}
        else:
            call = Call("leaveout.loo", pipeline, X, y, **job.options)
            result = script.assign(model.name, call).value
    except ValueError as error:
        raise ValueError(f"{model.name}: {_with_lines(str(error), job.table)}") from error
    release_buffers()
    notes = dict.fromkeys([*result.notes, *getattr(tuning, "notes", ())])
    return ModelRun(model.name, params, result, tuning, tuple(model.grid), tuple(notes))


def _with_lines(message: str, table: Table) -> str:
    """The library counts the rows of X from 0; the user knows them by their place in the file."""

    def place(found: re.Match[str]) -> str:
        row = int(found[1])
        return f"{table.place} {table.lines[row]}" if row < len(table.lines) else found[0]

    return re.sub(r"\brow (\d+)\b", place, message)


def _has_quick_stability(best: ModelRun, job: Job) -> bool:
    return best.result.method != "refit" and not job.table.is_streamed
