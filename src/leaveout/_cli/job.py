"""What is to be run: the table, the models with their grids, and how rows are held out."""

from typing import Any

import numpy as np
import pandas as pd

from leaveout._cli import catalogue, holdout, models, predict
from leaveout._cli.arguments import Arguments
from leaveout._cli.catalogue import BASELINE, CATALOGUE, CLASSIFICATION, REGRESSION, Settings
from leaveout._cli.checks import check_target
from leaveout._cli.cluster import why_workers_cannot_read
from leaveout._cli.models import Model
from leaveout._cli.recipe import Call, Named, Script, without_home
from leaveout._data.memory import require_memory
from leaveout._report.content import ModelRun
from leaveout._tables import Table, read_table
from leaveout._tables.names import choose, listing

_STEP = "model"
_WIDE_NUMBERS, _WIDE_ROWS_EACH = 20, 5
_AFFIRMING = {"1", "true", "t", "yes", "y", "positive", "pos", "+"}
_COPIES = 3  # of the encoded table, at once


class Job:
    """Reads the file, and checks the arguments against it. `client` is Dask's.

    `models` are the ones `asked` for, and the baseline. `options` are the keywords of `loo` and
    `tune`. `savings` say what was given up for time.
    Whatever runs goes through `script`, so recipes stand for their values.
    """

    def __init__(self, arguments: Arguments, client: Any) -> None:
        self.arguments, self.script = arguments, Script()
        if arguments.log_target:
            self.script.add("import numpy as np", "")
        self.remarks: list[str] = []
        self.savings: list[str] = []
        asked = models.model_names(arguments.model)
        loss = arguments.loss and models.loss_name(arguments.loss)
        self.score = arguments.score and models.score_name(arguments.score)
        self.source = source = self._read(asked, loss, client)
        self.table: Table = source.value
        self.table.y.flags.writeable = False  # The results can then share it.
        self.asked = asked or self._default_models()
        self.loss = loss or models.LOSSES[self.table.task][0]
        models.check_suits_task(
            self.asked, self.loss, self.score, self.table.task, self.table.target
        )
        check_target(self.table, arguments, self.loss, self.score)
        self.positive = _positive_class(self.table, arguments.positive)

        self.data = [self.script.assign(name, source.attribute(name)) for name in ("X", "y")]
        self.new = predict.read_new_rows(arguments, source, self.script)
        self.options: dict[str, Any] = {"loss": self.loss}
        if self.table.groups is not None:
            self.options["groups"] = source.attribute("groups")
        self.use(holdout.asked_for(arguments, source))
        self.given = models.read_settings(arguments.param, self.asked, self.table.task)
        names = [*(name for name in self.asked if name != BASELINE), BASELINE]
        self.models = {name: self.model(name, self.holdout.n_training) for name in names}
        self._prepare = self.script.assign("prepare", self._preparation())

    def pipeline(self, model: Model, last_step: Call | None = None) -> Call:
        """Return a model with the steps ahead of it."""
        if model.name == BASELINE:
            return model.estimator
        last_step = last_step or model.estimator
        if self.arguments.log_target:
            both_ways = {"func": Named("np.log", np.log), "inverse_func": Named("np.exp", np.exp)}
            last_step = Call("sklearn.compose.TransformedTargetRegressor", last_step, **both_ways)
        return Call("sklearn.pipeline.Pipeline", [("prepare", self._prepare), (_STEP, last_step)])

    def grid(self, model: Model) -> Settings:
        """Return the settings to tune, by their names in the pipeline."""
        prefix = f"{_STEP}__{'regressor__' * self.arguments.log_target}" * (model.name != BASELINE)
        return {prefix + key: values for key, values in model.grid.items()}

    def chosen(self, run: ModelRun) -> Model:
        """Return a model with the settings that its run chose."""
        return Model(run.name, self.table.task, run.params)

    def call(self, function: str, model: Model, **changes: Any) -> Call:
        """Return a call of one of the library's functions that take the options of `loo`."""
        options = self.options | changes
        return Call(f"leaveout.{function}", self.pipeline(model), *self.data, **options)

    def score_options(self, score: str) -> dict[str, Any]:
        one_class = score in ("auc", "average_precision", "sensitivity", "specificity", "f1")
        return {"positive": self.positive} if one_class and self.positive is not None else {}

    def use(self, splits: holdout.Holdout) -> None:
        self.holdout = splits
        if splits.cv is not None:
            self.options["cv"] = self.script.assign("splits", splits.cv)

    def fewer_splits(self) -> holdout.Holdout | None:
        return holdout.fewer_splits(self.holdout, self.arguments, self.source)

    def _read(self, asked: list[str], loss: str | None, client: Any) -> Named:
        arguments, script = self.arguments, self.script
        options: dict[str, Any] = {}
        for name, unset in (read_table.__kwdefaults__ or {}).items():
            if (value := getattr(arguments, name, unset)) not in (unset, None):
                options[name] = list(value) if isinstance(value, tuple) else value
        if arguments.rows is not None:
            options["identifiers"] = True
        placed = arguments.time or arguments.coordinates
        whole = placed or arguments.log_target or arguments.permutations
        if all(CATALOGUE[name].streams for name in asked) and not whole:
            options["stream"] = True
        # A range says that the target is a number, however few values the sample shows.
        numeric = arguments.y_range or arguments.log_target
        if task := models.implied_task(asked, loss, self.score) or (numeric and REGRESSION):
            options.setdefault("task", task)
        if (file := without_home(arguments.file)) == "-":
            script.add('# "-" is standard input. Put the name of the file in its place.')
        call = Call("leaveout.read_table", file, arguments.target, **options)
        source = script.assign("table", call)
        if source.value.is_streamed and source.value.task == CLASSIFICATION:
            return script.assign("table", source.method("loaded"))
        if source.value.is_streamed and client is not None:
            if (reason := why_workers_cannot_read(client, source.value)) is None:
                return script.assign("table", source.method("on_cluster"))
            self.remarks.append(f"The file was read here and not on the cluster, since {reason}.")
        return source

    def _default_models(self) -> list[str]:
        wide = len(self.table.numbers) >= max(_WIDE_NUMBERS, len(self.table.y) / _WIDE_ROWS_EACH)
        usual = catalogue.defaults(self.table.task, wide=wide)
        left = [name for name in usual if self.table.is_streamed and not CATALOGUE[name].streams]
        if left:
            self.remarks.append(
                f"Left out, since the file is large: {listing(left)}. --model {left[0]} would load "
                "it whole."
            )
        return [name for name in usual if name not in left]

    def model(self, name: str, n_training: int) -> Model:
        """Return a model with the settings that suit fits on as few as `n_training` rows."""
        table, y_range, given = self.table, self.arguments.y_range, self.given.get(name, {})

        # A guarantee needs a grid that has seen neither the target nor the levels.
        def spread() -> float:
            if not self.arguments.log_target:
                return (y_range[1] - y_range[0]) / 4 if y_range else float(table.y.std()) or 1.0
            return 1.0 if y_range else float(np.log(table.y).std()) or 1.0

        n_columns = len(table.numbers + table.categories)
        width = n_columns if self.arguments.wants_guarantee else table.n_encoded
        situation = catalogue.Situation(
            table.task, self.loss, n_training, width, n_columns, spread, given
        )
        settings = CATALOGUE[name].settings(situation) | given
        grid = {key: values for key, values in settings.items() if len(values) > 1}
        if grid and not n_training:
            raise ValueError(
                f"Tuning {name} needs at least 3 folds or groups. Use more, or fix its settings "
                "with --param."
            )
        fixed = {key: values[0] for key, values in settings.items() if key not in grid}
        return Model(name, table.task, fixed, grid)

    def _preparation(self) -> Call:
        """Return the steps ahead of every model, which are refitted without each held-out row."""
        table, steps = self.table, []
        if not table.is_streamed and self.asked != [BASELINE]:
            what = f"Encoding {len(table.y):,} rows as {table.n_encoded:,} features"
            advice = "Use fewer columns, or drop categories with many levels."
            require_memory(_COPIES * len(table.y) * table.n_encoded, what, advice)
        if table.numbers:
            numbers = Call("sklearn.preprocessing.StandardScaler")
            new_gaps = self.new and self.new.value.X[table.numbers].isna().to_numpy().any()
            if table.has_gaps or new_gaps:
                imputer = Call("sklearn.impute.SimpleImputer")
                numbers = Call("sklearn.pipeline.make_pipeline", imputer, numbers)
            steps.append(("numbers", numbers, self.source.attribute("numbers")))
        if table.categories:
            options: dict[str, Any] = {"handle_unknown": "ignore", "sparse_output": False}
            if table.is_streamed:
                # This spares a pass. A level that a fold lacks gets no slope either way.
                options["categories"] = self.source.attribute("levels")
            encoder = Call("sklearn.preprocessing.OneHotEncoder", **options)
            steps.append(("categories", encoder, self.source.attribute("categories")))
        return Call("sklearn.compose.ColumnTransformer", steps)


def _positive_class(table: Table, typed: str | None) -> Any:
    """Return the class that sensitivity and the like are about. Of more than two, None is each."""
    if table.task == REGRESSION:
        if typed is not None:
            raise ValueError(
                f'--positive names a class, and "{table.target}" is taken as a number.'
            )
        return None
    counts = pd.Series(table.y).value_counts().sort_index()
    labels = {str(label): label for label in counts.index.tolist()}
    if typed is not None:
        return labels[choose(typed, list(labels), "class")]
    if len(labels) > 2:
        return None
    affirming = [text for text in labels if text.lower() in _AFFIRMING]
    return labels[affirming[0] if len(affirming) == 1 else str(counts[::-1].idxmin())]
