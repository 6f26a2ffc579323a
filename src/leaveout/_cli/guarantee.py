"""The guarantee for the best model, asked for in a way that its proof covers."""

from typing import Any

from .._report.content import CONFIDENCE_LEVEL, ModelRun
from .job import Job
from .models import AFFINE, CLASSIFICATION, REGRESSION, Model
from .recipe import Call, Script

_TUNED_BY_LOO: dict[tuple[str, ...], str] = {
    ("ridge", REGRESSION, "alpha"): "RidgeLOO",
    ("knn", REGRESSION, "n_neighbors"): "KNeighborsRegressorLOO",
    ("knn", CLASSIFICATION, "n_neighbors"): "KNeighborsClassifierLOO",
}
_INNER_FOLDS = 3
_SCORING = {
    "squared": "neg_mean_squared_error",
    "absolute": "neg_mean_absolute_error",
    "zero_one": "accuracy",
    "brier": "neg_brier_score",
}


def certify(
    model: Model, run: ModelRun, job: Job, y_range: tuple[float, float] | None, script: Script
) -> Any:
    """Return the certificate for `model`, which was chosen as the best of those asked for."""
    options = {key: value for key, value in job.options.items() if key != "cv"}
    if job.table.task == REGRESSION:
        options["y_range"] = y_range
    # One bound serves all linear models at once; each other model would need its own.
    linear = [name for name in job.asked if name in AFFINE] if _transfers(job) else []
    n_bounds = len(job.asked) - len(linear) + bool(linear)
    if model.name in linear:
        method, pipeline = "transfer", job.chosen(model, run)
    else:
        method, pipeline = "averaged", job.pipeline(model, _self_tuning(model, job))
    script.add("")
    X, y = job.data
    if method == "averaged" and job.table.is_streamed:
        X = script.assign("X", job.source.method("loaded").attribute("X"))
    if n_bounds > 1:
        script.add(f"# The chance of a miss is split among the {n_bounds} bounds chosen from.")
    level = 1 - (1 - CONFIDENCE_LEVEL) / n_bounds
    call = Call(
        "leaveout.certify", pipeline, X, y, **options, method=method, confidence_level=level
    )
    return script.assign("guarantee", call).value


def _transfers(job: Job) -> bool:
    """Whether the bound that holds however a linear model was chosen applies."""
    table = job.table
    if job.loss != "squared" or table.groups is not None:
        return False
    if table.has_gaps and table.is_streamed:  # Until it is read, a file may or may not have gaps.
        return not any(batch[table.numbers].isna().any(axis=None) for batch in table.X.batches())
    return not table.has_gaps


def _self_tuning(model: Model, job: Job) -> Call:
    """Return a last step that tunes itself on the rows it is fitted on, and on no others."""
    if not model.grid:
        return model.estimator
    name = _TUNED_BY_LOO.get((model.name, model.task, *model.grid))
    if name is not None and not model.given:
        return Call(f"leaveout.{name}", *model.grid.values(), loss=job.loss)
    return Call(
        "sklearn.model_selection.GridSearchCV",
        model.estimator,
        model.grid,
        cv=_INNER_FOLDS,
        scoring=_SCORING[job.loss],
    )
