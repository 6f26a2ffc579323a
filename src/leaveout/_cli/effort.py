"""Say before a long job how long it will take, and what would be quicker."""

import logging
import sys
from typing import Any

from leaveout._cli.catalogue import BASELINE
from leaveout._cli.holdout import QUICK_FOLDS, folds
from leaveout._cli.job import Job
from leaveout._cli.models import Model
from leaveout._cli.recipe import make
from leaveout._progress import LOGGER, LONG_SECONDS, duration

# For the checks and the steps of any call.
_CALL_SECONDS, _CELL_SECONDS = 0.02, 2e-8


def announce_long_work(job: Job) -> None:
    costs = {}
    for name in job.models.keys() - {BASELINE}:
        plan = _plan(job.models[name], job)
        costs[name] = plan.seconds + plan.nested_seconds, plan.refits > 0
    if (total := sum(seconds for seconds, _ in costs.values())) <= LONG_SECONDS:
        return
    slowest = job.models[max(costs, key=costs.__getitem__)]
    seconds, refits = costs[slowest.name]
    advice = "Fewer rows or columns would be quicker"
    if slowest.grid:
        advice = f"Fixing {' and '.join(slowest.grid)} with --param would be quicker"
    if job.holdout.count > QUICK_FOLDS and job.holdout.trained_on is None:
        # A second timing would compare the machine's load at two moments.
        fewer = formula_seconds(slowest, job, folds(job.table, QUICK_FOLDS), bar=False)
        saved = seconds * (1 - fewer / formula_seconds(slowest, job, bar=False))
        if saved > total / 3:
            advice = f"--folds {QUICK_FOLDS} would take about {duration(total - saved)}"
    LOGGER.setLevel(logging.ERROR)  # Its parts need no announcement of their own.
    print(
        f"leaveout: this will take about {duration(total)}, mostly for "
        f"{'refits of ' * refits}{slowest.name}. {advice}. Ctrl-C stops it.",
        file=sys.stderr,
        flush=True,
    )


def formula_seconds(model: Model, job: Job, cv: Any = None, **parts: bool) -> float:
    """Return a time for one core that no clock has had a say in. `cv` replaces the job's."""
    steps = _CALL_SECONDS + _CELL_SECONDS * len(job.table.y) * job.table.n_encoded
    plan = _plan(model, job, cv=cv or job.options.get("cv"), n_jobs=1)
    return float(steps + plan._formula_seconds(**parts))


def _plan(model: Model, job: Job, **changes: Any) -> Any:
    call = job.call("plan", model, param_grid=job.grid(model), **changes)
    del call.kwargs["loss"]
    return make(call)
