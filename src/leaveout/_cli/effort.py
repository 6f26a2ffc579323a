"""Say before a long job how long it will take, and what would be quicker."""

import logging
import sys
from typing import Any

from leaveout._cli.catalogue import BASELINE
from leaveout._cli.job import Job
from leaveout._cli.models import Model
from leaveout._cli.recipe import Call, make
from leaveout._progress import LOGGER, LONG_SECONDS, duration

_QUICK_FOLDS = 10


def announce_long_work(job: Job) -> None:
    costs = [(*_cost(model, job), model) for name, model in job.models.items() if name != BASELINE]
    if (total := sum(seconds for seconds, _, _ in costs)) <= LONG_SECONDS:
        return
    seconds, refits, slowest = max(costs, key=lambda cost: cost[0])
    advice = "Fewer rows or columns would be quicker"
    if slowest.grid:
        advice = f"Fixing {' and '.join(slowest.grid)} with --param would be quicker"
    if job.n_folds > _QUICK_FOLDS and job.trained_on is None:
        fewer, _ = _cost(slowest, job, cv=job.splitter(_QUICK_FOLDS))
        if (quicker := total - seconds + fewer) < total / 1.5:
            advice = f"--folds {_QUICK_FOLDS} would take about {duration(quicker)}"
    LOGGER.setLevel(logging.ERROR)  # Its parts need no announcement of their own.
    print(
        f"leaveout: this will take about {duration(total)}, mostly for "
        f"{'refits of ' * refits}{slowest.name}. {advice}. Ctrl-C stops it.",
        file=sys.stderr,
        flush=True,
    )


def _cost(model: Model, job: Job, **changes: Any) -> tuple[float, bool]:
    """Return a rough time in seconds, and whether it goes on refits."""
    options = {key: value for key, value in job.options.items() if key != "loss"} | changes
    pipeline, grid = job.pipeline(model), job.grid(model)
    plan = make(Call("leaveout.plan", pipeline, *job.data, param_grid=grid, **options))
    return plan.seconds + plan.nested_seconds, plan.refits > 0
