"""Models, losses and settings as the user types them, checked against the task."""

import re
from collections import ChainMap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from leaveout._cli.catalogue import BASELINE, CATALOGUE, CLASSIFICATION, REGRESSION, Settings
from leaveout._cli.recipe import Call, make
from leaveout._report.scores import SCORE_NAMES, SCORES
from leaveout._tables.names import choose, listing, quote

LOSSES = {
    REGRESSION: ("squared", "absolute", "poisson"),
    CLASSIFICATION: ("zero_one", "log", "brier"),
}
_LOSS_SYNONYMS = {"mse": "squared", "rmse": "squared", "mae": "absolute", "error": "zero_one"}
_LOSS_SYNONYMS |= {"zero-one": "zero_one", "log_loss": "log", "logloss": "log"}
_SCORE_SYNONYMS = {"r²": "r2", "roc_auc": "auc", "recall": "sensitivity", "log": "log_loss"}
_FORM = re.compile(r"\s*(?:(?P<model>[^.:=]+?)(?:[.:]|__))?(?P<name>[^.:=]+?)\s*=(?P<values>.+)")
_WORDS = {"true": True, "false": False, "none": None}


@dataclass(frozen=True)
class Model:
    """A model for one task: `given` settings are fixed, and `grid` is to be tuned."""

    name: str
    task: str
    given: dict[str, Any] = field(default_factory=dict)
    grid: Settings = field(default_factory=dict)

    @property
    def estimator(self) -> Call:
        record = CATALOGUE[self.name]
        return Call(f"sklearn.{record.estimator(self.task)}", **(record.presets | self.given))

    @property
    def is_probabilistic(self) -> bool:
        return hasattr(make(self.estimator), "predict_proba")

    def tuning_loss(self, loss: str) -> str:
        """Luck would settle ties in the error rate, and the Brier score has none."""
        return "brier" if loss == "zero_one" and self.is_probabilistic else loss


def model_names(typed: Sequence[str]) -> list[str]:
    names = (name for each in typed for name in each.split(","))
    return list(dict.fromkeys(choose(name, list(CATALOGUE), "model") for name in names))


def loss_name(typed: str) -> str:
    known = LOSSES[REGRESSION] + LOSSES[CLASSIFICATION]
    return choose(_LOSS_SYNONYMS.get(typed.lower(), typed), known, "loss")


def score_name(typed: str) -> str:
    return choose(_SCORE_SYNONYMS.get(typed.lower(), typed), list(SCORE_NAMES), "score")


def implied_task(names: Sequence[str], loss: str | None, score: str | None) -> str | None:
    """Return the one task that the models, the loss and the score allow, if there is just one."""
    tasks = [
        task
        for task, losses in LOSSES.items()
        if set(names) <= set(_suited_to(task))
        and loss in (None, *losses)
        and score in (None, *SCORES[task])
    ]
    return tasks[0] if len(tasks) == 1 else None


def needs_probabilities(loss: str, score: str | None) -> bool:
    return bool({loss, score} & {"log", "log_loss", "brier"})


def _suited_to(task: str) -> list[str]:
    return [name for name, record in CATALOGUE.items() if record.estimator(task)]


def check_suits_task(
    names: Sequence[str], loss: str, score: str | None, task: str, target: str
) -> None:
    def refuse(what: str, choices: Sequence[str]) -> None:
        kind = "classes" if task == CLASSIFICATION else "a number"
        raise ValueError(
            f'{what} does not suit {task}, and the target "{target}" is taken as {kind} '
            f"(see --task). Choose from {listing(choices)}."
        )

    if loss not in LOSSES[task]:
        refuse(f"The {loss} loss", LOSSES[task])
    if score not in (None, *SCORES[task]):
        refuse(f"The score {score}", list(SCORES[task]))
    for name in names:
        if name not in _suited_to(task):
            refuse(name, _suited_to(task))
        if needs_probabilities(loss, score) and not Model(name, task).is_probabilistic:
            what = f"{loss} loss" if needs_probabilities(loss, None) else f"score {score}"
            raise ValueError(
                f"The {what} needs probabilities, and {name} gives none. Use logistic."
            )


def read_settings(typed: Sequence[str], names: Sequence[str], task: str) -> dict[str, Settings]:
    """Return, for each model, the values given for each of its settings."""
    settings: dict[str, Settings] = {name: {} for name in names}
    forms = []
    for text in typed:
        if (form := _FORM.fullmatch(text)) is None:
            raise ValueError(f"--param takes NAME=VALUE, such as alpha=1; got {quote(text)}.")
        forms.append(form)
    seen = set()
    # A setting for one model by name overrides the same setting for all.
    for form in sorted(forms, key=lambda form: form["model"] is not None):
        owners = [name for name in names if name != BASELINE] or [BASELINE]
        if form["model"] is not None:
            owners = [choose(form["model"], names, "model in this run called")]
        known = {owner: make(Model(owner, task).estimator).get_params() for owner in owners}
        choices = list(dict.fromkeys(key for owner in owners for key in known[owner]))
        short = ChainMap(*(CATALOGUE[owner].short_names for owner in owners))
        key = short.get(form["name"].lower(), form["name"])
        key = choose(key, choices, f"{' or '.join(owners)} setting")
        if (form["model"], key) in seen:
            raise ValueError(f"--param gives {key} twice. To tune among values, write {key}=1,2,3.")
        seen.add((form["model"], key))
        for owner in owners:
            if key in known[owner]:
                settings[owner][key] = list(dict.fromkeys(map(_value, form["values"].split(","))))
    return settings


def _value(text: str) -> Any:
    text = text.strip()
    for convert in (int, float):
        with suppress(ValueError):
            return convert(text)
    return _WORDS.get(text.lower(), text)
