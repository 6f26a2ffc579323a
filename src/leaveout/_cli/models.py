"""Models and losses as the user names them, checked against the task, and the steps ahead."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from leaveout._cli.catalogue import CATALOGUE, CLASSIFICATION, REGRESSION, ModelRecord, Settings
from leaveout._cli.recipe import Call, Named, make
from leaveout._tables.names import choose, listing

STEP = "model"
LOSSES = {
    REGRESSION: ("squared", "absolute", "poisson"),
    CLASSIFICATION: ("zero_one", "log", "brier"),
}
_LOSS_SYNONYMS = {"mse": "squared", "rmse": "squared", "mae": "absolute", "error": "zero_one"}
_LOSS_SYNONYMS |= {"zero-one": "zero_one", "log_loss": "log", "logloss": "log"}


@dataclass(frozen=True)
class Model:
    """A model for one task: `given` settings are fixed, and `grid` is to be tuned."""

    name: str
    task: str
    given: dict[str, Any] = field(default_factory=dict)
    grid: Settings = field(default_factory=dict)

    @property
    def record(self) -> ModelRecord:
        return CATALOGUE[self.name]

    @property
    def estimator(self) -> Call:
        path = self.record.estimators[self.task]
        return Call(f"sklearn.{path}", **{**self.record.presets, **self.given})


def model_names(typed: Sequence[str]) -> list[str]:
    names = (name for each in typed for name in each.split(","))
    return list(dict.fromkeys(choose(name, list(CATALOGUE), "model") for name in names))


def loss_name(typed: str) -> str:
    known = [name for names in LOSSES.values() for name in names]
    return choose(_LOSS_SYNONYMS.get(typed.lower(), typed), known, "loss")


def implied_task(names: Sequence[str], loss: str | None) -> str | None:
    """Return the one task that the models and the loss allow, if there is just one."""
    tasks = [
        task
        for task, losses in LOSSES.items()
        if set(names) <= set(_suited_to(task)) and loss in (None, *losses)
    ]
    return tasks[0] if len(tasks) == 1 else None


def _suited_to(task: str) -> list[str]:
    return [name for name, record in CATALOGUE.items() if task in record.estimators]


def check_suits_task(names: Sequence[str], loss: str, task: str, target: str) -> None:
    def refuse(what: str, choices: Sequence[str]) -> None:
        kind = "classes" if task == CLASSIFICATION else "a number"
        raise ValueError(
            f'{what} does not suit {task}, and the target "{target}" is taken as {kind} '
            f"(see --task). Choose from {listing(choices)}."
        )

    if loss not in LOSSES[task]:
        refuse(f"The {loss} loss", LOSSES[task])
    for name in names:
        if name not in _suited_to(task):
            refuse(name, _suited_to(task))
        estimator = Model(name, task).estimator
        if loss in ("log", "brier") and not hasattr(make(estimator), "predict_proba"):
            raise ValueError(
                f"The {loss} loss needs probabilities, and {name} gives none. Use logistic."
            )


def preparation(table: Named) -> Call:
    """Return the steps ahead of every model, which are refitted without each held-out row."""
    steps: list[tuple[str, Call, Named]] = []
    if table.value.numbers:
        numbers = Call("sklearn.preprocessing.StandardScaler")
        if table.value.has_gaps:
            imputer = Call("sklearn.impute.SimpleImputer")
            numbers = Call("sklearn.pipeline.make_pipeline", imputer, numbers)
        steps.append(("numbers", numbers, table.attribute("numbers")))
    if table.value.categories:
        options: dict[str, Any] = {"handle_unknown": "ignore", "sparse_output": False}
        if table.value.is_streamed:
            # This spares a pass. A level that a fold lacks gets no slope either way.
            options["categories"] = table.attribute("levels")
        encoder = Call("sklearn.preprocessing.OneHotEncoder", **options)
        steps.append(("categories", encoder, table.attribute("categories")))
    return Call("sklearn.compose.ColumnTransformer", steps)
