"""What is to be run: the table, the models with their grids, and how rows are held out."""

import math
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from leaveout._cli import models
from leaveout._cli.arguments import READING_OPTIONS, Arguments
from leaveout._cli.cluster import why_workers_cannot_read
from leaveout._cli.models import CLASSIFICATION, REGRESSION, STEP, Model
from leaveout._cli.recipe import Call, Named, Script
from leaveout._cli.settings import read_settings
from leaveout._report.content import BASELINE, ModelRun
from leaveout._tables import Table
from leaveout._tables.names import counted

_MIN_UNITS = 3


@dataclass(frozen=True)
class Job:
    """`models` are the ones `asked` for, and the baseline. Recipes stand for their values."""

    source: Named
    models: list[Model]
    asked: list[str]
    loss: str
    folds: int | None
    n_units: int  # rows, or groups if there are any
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
    if not asked and table.is_streamed:
        asked = [BASELINE, "ridge"]
        remarks.append("The file is large, so knn was left out. --model knn would load it whole.")
    asked = asked or [BASELINE, "logistic" if table.task == CLASSIFICATION else "ridge", "knn"]
    loss = loss or models.LOSSES[table.task][0]
    models.check_suits_task(asked, loss, table.task, table.target)
    _check_target(table, arguments, loss)
    sizes = _unit_sizes(table, arguments.folds)

    data = script.assign("X", source.attribute("X")), script.assign("y", source.attribute("y"))
    options: dict[str, Any] = {"loss": loss}
    if table.groups is not None:
        options["groups"] = source.attribute("groups")
    if arguments.folds is not None:
        splitter = f"sklearn.model_selection.{'KFold' if table.groups is None else 'GroupKFold'}"
        call = Call(splitter, arguments.folds, shuffle=True, random_state=0)
        options["cv"] = script.assign("folds", call)
        if table.groups is None:
            fold_sizes = (len(table.y) + np.arange(arguments.folds)) // arguments.folds
        else:
            splits = options["cv"].value.split(table.y, groups=table.groups)
            fold_sizes = np.array([len(test) for _, test in splits])
    else:
        fold_sizes = sizes
    # The choice among settings is itself made without a second fold.
    n_training = len(table.y) - int(np.partition(fold_sizes, -2)[-2:].sum())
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
    return Job(
        source,
        job_models,
        asked,
        loss,
        arguments.folds,
        len(sizes),
        prepare,
        data,
        options,
        remarks,
    )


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
    options = {name: getattr(arguments, name) for name in READING_OPTIONS}
    unset = Arguments("", target="")
    options = {name: value for name, value in options.items() if value != getattr(unset, name)}
    if all(name in models.STREAMING for name in asked):
        options["stream"] = True
    if arguments.file == "-":
        script.add('# "-" is standard input. Put the name of the file in its place.')
    if "task" not in options and (task := models.implied_task(asked, loss)):
        options["task"] = task
    if arguments.y_range is not None:  # However few values the sample shows.
        options.setdefault("task", REGRESSION)
    # The report shows this call, and need not show the name of the user's account.
    home = f"{Path.home()}{os.sep}"
    file = (
        f"~{os.sep}{arguments.file[len(home) :]}"
        if arguments.file.startswith(home)
        else arguments.file
    )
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
    settings: dict[str, list[Any]],
    table: Table,
    loss: str,
    n_training: int,
    y_range: tuple[float, float] | None,
) -> Model:
    given = {key: values[0] for key, values in settings.items() if len(values) == 1}
    if name == BASELINE and loss == "absolute":
        given.setdefault("strategy", "median")
    spread = 1.0
    if name == "lasso":  # A guarantee needs a grid that has not seen the target.
        spread = (y_range[1] - y_range[0]) / 4 if y_range else float(table.y.std()) or 1.0
    grid = models.default_grid(name, given, n_training, table.n_encoded, spread)
    grid |= {key: values for key, values in settings.items() if len(values) > 1}
    return Model(name, table.task, given, grid)
