"""`--param`: which model each setting belongs to, and what its values are."""

import re
from collections import ChainMap
from collections.abc import Sequence
from typing import Any

from leaveout._cli.catalogue import BASELINE, CATALOGUE, Settings
from leaveout._cli.models import Model
from leaveout._cli.recipe import make
from leaveout._tables.names import choose, quote

_FORM = re.compile(r"\s*(?:(?P<model>[^.:=]+?)(?:[.:]|__))?(?P<name>[^.:=]+?)\s*=(?P<values>.+)")
_WORDS = {"true": True, "false": False, "none": None}


def read_settings(typed: Sequence[str], names: Sequence[str], task: str) -> dict[str, Settings]:
    """Return, for each model, the values given for each of its settings."""
    settings: dict[str, Settings] = {name: {} for name in names}
    if not typed:
        return settings
    known = {name: list(make(Model(name, task).estimator).get_params()) for name in names}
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
        try:
            return convert(text)
        except ValueError:
            continue
    return _WORDS.get(text.lower(), text)
