"""Say before a long job how long it will take, and what would be quicker."""

import logging
import sys
from typing import Any

from leaveout._cli.catalogue import BASELINE
from leaveout._cli.job import QUICK_FOLDS, Job
from leaveout._cli.models import Model
from leaveout._cli.recipe import Call, make
from leaveout._progress import LOGGER, LONG_SECONDS, duration

# For the checks and the steps of any call.
_CALL_SECONDS, _CELL_SECONDS = 0.02, 2e-8


def announce_long_work(job: Job) -> None:
    costs = [(*_cost(model, job), model) for name, model in job.models.items() if name != BASELINE]
    if (total := sum(seconds for seconds, _, _ in costs)) <= LONG_SECONDS:
        return
    seconds, refits, slowest = max(costs, key=lambda cost: cost[0])
    advice = "Fewer rows or columns would be quicker"
    if slowest.grid:
        advice = f"Fixing {' and '.join(slowest.grid)} with --param would be quicker"
    if job.n_folds > QUICK_FOLDS and job.trained_on is None:
        # A second timing would compare the machine's load at two moments.
        fewer, now = (
            formula_seconds(slowest, job, job.options | changes, bar=False)
            for changes in ({"cv": job.splitter(QUICK_FOLDS)}, {})
        )
        if (quicker := total - seconds * (1 - fewer / now)) < total / 1.5:
            advice = f"--folds {QUICK_FOLDS} would take about {duration(quicker)}"
    LOGGER.setLevel(logging.ERROR)  # Its parts need no announcement of their own.
    print(
        f"leaveout: this will take about {duration(total)}, mostly for "
        f"{'refits of ' * refits}{slowest.name}. {advice}. Ctrl-C stops it.",
        file=sys.stderr,
        flush=True,
    )


def formula_seconds(model: Model, job: Job, options: dict[str, Any], **parts: bool) -> float:
    """Return a time for one core that no clock has had a say in."""
    steps = _CALL_SECONDS + _CELL_SECONDS * len(job.table.y) * job.table.n_encoded
    return float(steps + _plan(model, job, options | {"n_jobs": 1})._formula_seconds(**parts))


def _plan(model: Model, job: Job, options: dict[str, Any]) -> Any:
    options = {key: value for key, value in options.items() if key != "loss"}
    pipeline, grid = job.pipeline(model), job.grid(model)
    return make(Call("leaveout.plan", pipeline, *job.data, param_grid=grid, **options))


def _cost(model: Model, job: Job) -> tuple[float, bool]:
    """Return a rough time in seconds, and whether it goes on refits."""
    plan = _plan(model, job, job.options)
    return plan.seconds + plan.nested_seconds, plan.refits > 0
