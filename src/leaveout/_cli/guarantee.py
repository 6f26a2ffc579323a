"""The guarantee for the best model, asked for in a way that its proof covers."""

import secrets
from typing import Any

from leaveout._cli.catalogue import CATALOGUE, defaults
from leaveout._cli.job import Job
from leaveout._cli.models import Model
from leaveout._cli.recipe import Call
from leaveout._report.content import CONFIDENCE_LEVEL, ModelRun

_INNER_FOLDS = 3
_SCORING = {
    "squared": "neg_mean_squared_error",
    "absolute": "neg_mean_absolute_error",
    "zero_one": "accuracy",
    "brier": "neg_brier_score",
}


def certify(run: ModelRun, job: Job) -> Any:
    """Return the certificate for the model that was chosen as the best of those asked for."""
    table, arguments, script, model = job.table, job.arguments, job.script, job.models[run.name]
    options = {key: value for key, value in job.options.items() if key != "cv"}
    if arguments.y_range is not None:
        options["y_range"] = arguments.y_range
    if arguments.features or arguments.drop:
        used = {*table.numbers, *table.categories}
        others = {column.name for column in table.columns if column.role == "dropped"}
        options["chosen_from"] = len(used | others)
    # Drawn here, so that the report's code repeats the guarantee.
    options["rng"] = secrets.randbits(32) if arguments.seed is None else arguments.seed
    # The method rests on the options alone. One bound serves all linear models at once.
    transfers = job.loss == "squared" and table.groups is None and not arguments.log_target
    # The table has a say in which defaults run, so all of them count.
    possible = job.asked if arguments.model else {*defaults(table.task, wide=True), *job.asked}
    linear = [name for name in possible if CATALOGUE[name].affine and transfers]
    n_bounds = len(possible) - len(linear) + bool(linear)
    if model.name in linear:
        method, pipeline = "transfer", job.pipeline(job.chosen(run))
    else:
        method, pipeline = "averaged", job.pipeline(model, _self_tuning(model, job))
    script.add("")
    X, y = job.data
    if method == "averaged" and table.is_streamed:
        X = script.assign("X", job.source.method("loaded").attribute("X"))
    if n_bounds > 1:
        script.add(f"# The chance of a miss is split among the {n_bounds} bounds chosen from.")
    level = 1 - (1 - CONFIDENCE_LEVEL) / n_bounds
    call = Call(
        "leaveout.certify", pipeline, X, y, **options, method=method, confidence_level=level
    )
    return script.assign("guarantee", call).value


def _self_tuning(model: Model, job: Job) -> Call:
    """Return a last step that tunes itself on the rows it is fitted on, and on no others."""
    if not model.grid:
        return model.estimator
    loss = model.tuning_loss(job.loss)
    name = CATALOGUE[model.name].self_tuning.get((model.task, *model.grid))
    if name is not None and not model.given:
        return Call(f"leaveout.{name}", *model.grid.values(), loss=loss)
    return Call(
        "sklearn.model_selection.GridSearchCV",
        model.estimator,
        model.grid,
        cv=_INNER_FOLDS,
        scoring=_SCORING[loss],
    )
