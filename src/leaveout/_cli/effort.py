"""What a job will cost, said before it starts."""

import math
import sys

from leaveout._cli.job import Job
from leaveout._cli.models import STEP, STREAMING, Model
from leaveout._cli.recipe import Call, make
from leaveout._data.memory import require_memory
from leaveout._report.content import BASELINE
from leaveout._tables.names import counted

_LONG_SECONDS = 60
_QUICK_FOLDS = 10
# Arithmetic in a second, as the engines reach it on a laptop. Only the order of size matters.
_OPERATIONS_PER_SECOND = 3e10
_COPIES = 3
_NESTED_FOLDS = 16


def check_memory(job: Job) -> None:
    """Refuse at once a model whose arrays cannot fit."""
    n_rows, width = len(job.table.y), job.table.n_encoded
    for model in job.models:
        if model.name == BASELINE:
            continue
        floats = width**2 if job.table.is_streamed else n_rows * width
        advice = "Use fewer columns, or drop categories with many levels."
        if model.name == "kernel":
            floats, advice = floats + n_rows**2, "It holds every pair of rows; try --model knn."
        what = f"{model.name} on {n_rows:,} rows and {width:,} features"
        require_memory(_COPIES * floats, what, advice)


def announce_long_work(job: Job) -> None:
    """Say on standard error how long the job will take, if that is long, and what is quicker."""
    costs = {model.name: _cost(model, job) for model in job.models}
    total = sum(seconds for seconds, _ in costs.values())
    if total <= _LONG_SECONDS:
        return
    slowest = max(costs, key=lambda name: costs[name][0])
    seconds, refits = costs[slowest]
    model = next(model for model in job.models if model.name == slowest)
    tuned = model.grid
    if refits > (fewer := _n_refits(model, _QUICK_FOLDS)):
        quicker = total - seconds + seconds * fewer / refits
        advice = f"--folds {_QUICK_FOLDS} would take about {_duration(quicker)}"
    elif tuned and slowest != "knn":
        advice = f"Fixing {' and '.join(tuned)} with --param would be quicker"
    else:
        advice = (
            "Fewer columns would be quicker" if slowest == "ridge" else "--model ridge is quicker"
        )
    why = f"{refits:,} refits of {slowest}" if refits else slowest
    print(
        f"leaveout: this will take about {_duration(total)}, mostly for {why}. {advice}. "
        "Ctrl-C stops it.",
        file=sys.stderr,
        flush=True,
    )


def _cost(model: Model, job: Job) -> tuple[float, int]:
    """Return a rough time in seconds, and the number of refits."""
    if model.name == BASELINE:
        return 0.0, 0
    # Planning costs a pass over the rows, which matters only beside the quickest models.
    if model.name not in STREAMING or {*model.given, *model.grid} - {"alpha"}:
        grid = {f"{STEP}__{key}": values for key, values in model.grid.items()}
        split = {key: job.options[key] for key in ("groups", "cv") if key in job.options}
        pipeline = job.pipeline(model)
        plan = make(Call("leaveout.plan", pipeline, *job.data, param_grid=grid, **split))
        if plan.refits:
            refits = _n_refits(model, job.folds or job.n_units)
            return plan.seconds * refits / plan.refits, refits
    return _operations(model, job) / _OPERATIONS_PER_SECOND, 0


def _n_refits(model: Model, n_folds: int) -> int:
    """Tuning is done on all rows, and again without each fold, or each of a sample."""
    searches = 1 + min(n_folds // 2, _NESTED_FOLDS) * bool(model.grid)
    return n_folds * model.n_candidates * searches


def _operations(model: Model, job: Job) -> float:
    n, width = len(job.table.y), job.table.n_encoded
    if model.name == "knn":
        return n * n * (width + 16) * (2 if model.grid else 0.5)
    if model.name == "kernel":
        return len(model.grid.get("gamma", [0])) * (10 * n**3 + 24_000 * n**2)
    each_candidate = 4 if model.name in STREAMING else 100
    return n * width * min(n, width) * (20 + each_candidate * model.n_candidates)


def _duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("hours", 3_600), ("minutes", 60)):
        if seconds >= 1.5 * size:
            return f"{seconds / size:,.0f} {unit}"
    return counted(math.ceil(seconds), "second")
