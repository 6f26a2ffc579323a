"""What is to be run: the table, the models with their grids, and how rows are held out."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from leaveout._cli import models
from leaveout._cli.arguments import Arguments
from leaveout._cli.catalogue import (
    BASELINE,
    CATALOGUE,
    CLASSIFICATION,
    REGRESSION,
    Settings,
    Situation,
    defaults,
)
from leaveout._cli.cluster import why_workers_cannot_read
from leaveout._cli.models import STEP, Model
from leaveout._cli.recipe import Call, Named, Script
from leaveout._cli.settings import read_settings
from leaveout._data.memory import require_memory
from leaveout._report.content import ModelRun
from leaveout._tables import Table, read_table
from leaveout._tables.names import counted, listing

_MIN_UNITS = 3
_COPIES = 3


@dataclass(frozen=True)
class Job:
    """`models` are the ones `asked` for, and the baseline. Recipes stand for their values."""

    source: Named
    models: list[Model]
    asked: list[str]
    loss: str
    n_folds: int
    prepare: Named
    data: tuple[Named, Named]
    options: dict[str, Any]  # the keywords of `loo` and `tune`
    remarks: list[str]

    @property
    def table(self) -> Table:
        return self.source.value

    def pipeline(self, model: Model, last_step: Call | None = None) -> Call:
        """Return a model with the steps ahead of it."""
        if model.name == BASELINE:
            return model.estimator
        steps = [("prepare", self.prepare), (STEP, last_step or model.estimator)]
        return Call("sklearn.pipeline.Pipeline", steps)

    def grid(self, model: Model) -> Settings:
        """Return the settings to tune, by their names in the pipeline."""
        prefix = f"{STEP}__" * (model.name != BASELINE)
        return {prefix + key: values for key, values in model.grid.items()}

    def chosen(self, model: Model, run: ModelRun) -> Call:
        """Return a model's pipeline with the settings that its run chose."""
        return self.pipeline(Model(model.name, model.task, run.params))


def prepare_job(arguments: Arguments, script: Script, client: Any) -> Job:
    """Check the arguments, read the file, and check them against it. `client` is Dask's."""
    asked = models.model_names(arguments.model)
    loss = arguments.loss and models.loss_name(arguments.loss)
    _check_numbers(arguments)
    source, remarks = _read(arguments, asked, loss, script), []
    if client is not None and source.value.is_streamed:
        if (reason := why_workers_cannot_read(client, source.value)) is None:
            source = script.assign("table", source.method("on_cluster"))
        else:
            remarks.append(f"The file was read here and not on the cluster, since {reason}.")
    table: Table = source.value
    table.y.flags.writeable = False  # The results can then share it.
    if not asked:
        usual = defaults(table.task)
        asked = [name for name in usual if CATALOGUE[name].streams or not table.is_streamed]
        if left := [name for name in usual if name not in asked]:
            remarks.append(
                f"The file is large, so {listing(left)} was left out. --model {left[0]} would "
                "load it whole."
            )
    loss = loss or models.LOSSES[table.task][0]
    models.check_suits_task(asked, loss, table.task, table.target)
    _check_target(table, arguments, loss)
    sizes = _unit_sizes(table, arguments.folds)

    data = script.assign("X", source.attribute("X")), script.assign("y", source.attribute("y"))
    options: dict[str, Any] = {"loss": loss}
    if table.groups is not None:
        options["groups"] = source.attribute("groups")
    if arguments.folds is not None:
        options["cv"] = script.assign("folds", splitter(table, arguments.folds))
        if table.groups is None:
            sizes = (len(table.y) + np.arange(arguments.folds)) // arguments.folds
        else:
            splits = options["cv"].value.split(table.y, groups=table.groups)
            sizes = np.array([len(test) for _, test in splits])
    # The choice among settings is itself made without a second fold.
    n_training = len(table.y) - int(np.partition(sizes, -2)[-2:].sum())
    settings = read_settings(arguments.param, asked, table.task)
    job_models = [
        _model(name, settings.get(name, {}), table, loss, n_training, arguments.y_range)
        for name in [*(name for name in asked if name != BASELINE), BASELINE]
    ]
    if not n_training and (tuned := [model.name for model in job_models if model.grid]):
        raise ValueError(
            f"Tuning {tuned[0]} needs at least 3 folds or groups. Use more, or fix its settings "
            "with --param."
        )
    prepare = script.assign("prepare", models.preparation(source))
    if not table.is_streamed and asked != [BASELINE]:
        what = f"Encoding {len(table.y):,} rows as {table.n_encoded:,} features"
        advice = "Use fewer columns, or drop categories with many levels."
        require_memory(_COPIES * len(table.y) * table.n_encoded, what, advice)
    return Job(source, job_models, asked, loss, len(sizes), prepare, data, options, remarks)


def splitter(table: Table, n_folds: int) -> Call:
    name = "KFold" if table.groups is None else "GroupKFold"
    return Call(f"sklearn.model_selection.{name}", n_folds, shuffle=True, random_state=0)


def _check_numbers(arguments: Arguments) -> None:
    if arguments.folds is not None and arguments.folds < 2:
        raise ValueError(f"--folds must be at least 2; got {arguments.folds}.")
    if arguments.seed is not None and not 0 <= arguments.seed < 2**32:
        raise ValueError(f"--seed must be from 0 to {2**32 - 1}; got {arguments.seed}.")
    if arguments.y_range is not None:
        low, high = arguments.y_range
        if not -math.inf < low < high < math.inf:
            raise ValueError(f"--y-range takes LO below HI, both finite; got {low:g} and {high:g}.")


def _read(arguments: Arguments, asked: list[str], loss: str | None, script: Script) -> Named:
    # Each option that `read_table` has goes to it under the same name.
    keywords = read_table.__kwdefaults__ or {}
    given = {name: getattr(arguments, name, unset) for name, unset in keywords.items()}
    options: dict[str, Any] = {
        name: list(value) if isinstance(value, tuple) else value
        for name, value in given.items()
        if value != keywords[name]
    }
    if all(CATALOGUE[name].streams for name in asked):
        options["stream"] = True
    if arguments.file == "-":
        script.add('# "-" is standard input. Put the name of the file in its place.')
    if "task" not in options and (task := models.implied_task(asked, loss)):
        options["task"] = task
    if arguments.y_range is not None:  # However few values the sample shows.
        options.setdefault("task", REGRESSION)
    # The report shows this call, and need not show the name of the user's account.
    home = f"{Path.home()}{os.sep}"
    file = arguments.file
    if file.startswith(home):
        file = f"~{os.sep}{file.removeprefix(home)}"
    call = Call("leaveout.read_table", file, arguments.target, **options)
    source = script.assign("table", call)
    if source.value.is_streamed and source.value.task == CLASSIFICATION:
        return script.assign("table", source.method("loaded"))
    return source


def _check_target(table: Table, arguments: Arguments, loss: str) -> None:
    def refuse(bad: np.ndarray, why: str) -> None:
        if bad.any():
            at = bad.argmax()
            raise ValueError(
                f'The target "{table.target}" is {table.y[at]:.15g} on {table.place} '
                f"{table.lines[at]}, {why}."
            )

    if arguments.y_range is not None or arguments.certify:
        if loss in ("log", "poisson"):
            raise ValueError(f"A guarantee needs a bounded loss, and the {loss} loss has no bound.")
        if table.task == REGRESSION and arguments.y_range is None:
            raise ValueError("A guarantee for a number needs its range: pass --y-range LO HI.")
    if arguments.y_range is not None:
        if table.task != REGRESSION:
            raise ValueError("--y-range is for a number. For classes, pass --certify instead.")
        low, high = arguments.y_range
        refuse((table.y < low) | (table.y > high), f"outside --y-range {low:g} {high:g}")
    if loss == "poisson":
        refuse(table.y < 0, "and the poisson loss is for counts")


def _unit_sizes(table: Table, folds: int | None) -> np.ndarray:
    """Return the number of rows in each unit that is held out whole."""
    grouped = table.groups is not None
    sizes = np.ones(len(table.y), np.int8) if table.groups is None else np.bincount(table.groups)
    units = counted(len(sizes), "group" if grouped else "usable row")
    if len(sizes) < (least := 2 if grouped else _MIN_UNITS):
        raise ValueError(f"The file has {units}, and at least {least} are needed.")
    if folds is not None and folds > len(sizes):
        raise ValueError(f"--folds {folds} is more than the file's {units}.")
    return sizes


def _model(
    name: str,
    given: Settings,
    table: Table,
    loss: str,
    n_training: int,
    y_range: tuple[float, float] | None,
) -> Model:
    situation = Situation(loss, n_training, table.n_encoded, lambda: table.y.std() or 1.0, given)
    if y_range is not None:  # A guarantee needs a grid that has not seen the rows.
        n_columns, width = len(table.numbers + table.categories), y_range[1] - y_range[0]
        situation = Situation(loss, n_training, n_columns, lambda: width / 4, given)
    settings = CATALOGUE[name].settings(situation) | given
    fixed = {key: values[0] for key, values in settings.items() if len(values) == 1}
    return Model(name, table.task, fixed, {k: v for k, v in settings.items() if k not in fixed})
