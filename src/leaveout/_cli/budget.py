"""Keep the default command quick. Costs come from formulas, never a clock, so results repeat.

The one rule: while the default models would take longer than the allowance, the costliest steps
down to its next lighter version, and in the end is left out. What the user names is run in full.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from leaveout._cli.catalogue import BASELINE, CATALOGUE
from leaveout._cli.effort import formula_seconds
from leaveout._cli.holdout import Holdout
from leaveout._cli.job import Job
from leaveout._cli.models import Model, needs_probabilities

_SECONDS, _ROWS = 5.0, 5_000
_LEAST_THINNED_GRID = 5


def allowance(n_rows: int) -> float:
    """The seconds of one core that the default models may take together."""
    return float(_SECONDS * max(1, n_rows / _ROWS) ** (1 / 3))


@dataclass(frozen=True)
class _Version:
    """A model as it would be run, and what it gives up, in words."""

    model: Model
    saving: str
    seconds: float


def fit_to_budget(job: Job) -> None:
    """Thin or leave out the job's default models, and list what was saved in `job.savings`."""
    free = [name for name in job.asked if name != BASELINE and not job.given.get(name)]
    if job.arguments.model or not free:
        return
    allowed, kept = allowance(len(job.table.y)), _thinned(job, free, job.holdout)

    def shortfall(kept: dict[str, _Version]) -> tuple[float, bool, bool]:
        seconds, first = sum(version.seconds for version in kept.values()), kept.get(free[0])
        return max(allowed, seconds), first is None, first is None or first.model.name != free[0]

    # Fewer splits change the question a little, so they serve only to keep the first model.
    if shortfall(kept) > (allowed, False, False) and (fewer := job.fewer_splits()) is not None:
        others = _thinned(job, free, fewer)
        if shortfall(others) < shortfall(kept):
            job.use(fewer)
            kept = others
            job.savings.append(
                f"the models were refitted only {fewer.count} times"
                if fewer.trained_on
                else f"the rows were held out in {fewer.count} folds"
            )
    for name in free:
        if saving := kept[name].saving if name in kept else "was left out":
            job.savings.append(f"{name} {saving}")
    chosen = {n: job.model(n, job.holdout.n_training) for n in job.asked if n not in free}
    chosen |= {name: version.model for name, version in kept.items()}
    job.models = {chosen[name].name: chosen[name] for name in job.asked if name in chosen}
    job.asked = list(job.models)


def _thinned(job: Job, names: list[str], splits: Holdout) -> dict[str, _Version]:
    def priced(name: str) -> Iterator[_Version]:
        for model, saving in _versions(job, name, splits.n_training):
            yield _Version(model, saving, formula_seconds(model, job, splits.cv))

    ladders = {name: priced(name) for name in names}
    kept = {name: next(ladder) for name, ladder in ladders.items()}
    while sum(version.seconds for version in kept.values()) > allowance(len(job.table.y)):
        name = max(kept, key=lambda name: kept[name].seconds)
        if lighter := next((v for v in ladders[name] if v.seconds < kept[name].seconds), None):
            kept[name] = lighter
        elif len(kept) > 1:
            del kept[name]
        else:
            break
    return kept


def _versions(job: Job, name: str, n_training: int) -> Iterator[tuple[Model, str]]:
    model, record = job.model(name, n_training), CATALOGUE[name]
    yield model, ""
    if job.arguments.wants_guarantee:  # It must be about a model that the rows had no say in.
        return
    if any(len(values) >= _LEAST_THINNED_GRID for values in model.grid.values()):
        grid = {key: values[1::2] for key, values in model.grid.items()}
        yield replace(model, grid=grid), "was tuned among fewer settings"
    if model.grid:
        middle = {key: values[len(values) // 2] for key, values in model.grid.items()}
        yield replace(model, given=model.given | middle, grid={}), "was not tuned"
    for settings in record.lighter(model.task, n_training):
        yield replace(model, given=model.given | settings), "was made lighter"
    if record.stand_in and not needs_probabilities(job.loss, job.score):
        for other, saving in _versions(job, record.stand_in, n_training):
            yield other, f"gave way to {other.name}" + f", which {saving}" * bool(saving)
