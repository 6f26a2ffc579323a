"""What refits must know of boosters and other ensembles. None of their packages is imported."""

from collections.abc import Callable, Hashable
from copy import copy
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from sklearn.pipeline import Pipeline

from leaveout._dispatch.reader import Params


@dataclass(frozen=True)
class Booster:
    """A package's names for its settings. Each tuple lists synonyms, and the first is the usual.

    Attributes
    ----------
    threads : tuple of str
        Left unset, it takes every core.
    quiet : dict
        What stops logs and log files, unless the caller has set a synonym.
    rounds : tuple of str
    stop_at : callable
        The options of `predict` that use only the first so many rounds.
    grows : callable
        Given all settings and the rounds, it is None if a longer fit would begin otherwise.
        Fits for which it gives the same value begin alike.
    """

    threads: tuple[str, ...]
    rounds: tuple[str, ...]
    stop_at: Callable[[int], Params]
    grows: Callable[[Params, int], Hashable]
    quiet: dict[tuple[str, ...], Any] = field(default_factory=dict)


def _xgboost_grows(params: Params, rounds: int) -> Hashable:
    plain = params.get("booster") in (None, "gbtree") and not params.get("callbacks")
    return plain or None


def _lightgbm_grows(params: Params, rounds: int) -> Hashable:
    # It has a dozen other names for the number of rounds, each of which would override ours.
    words = ("iter", "round", "num_tree", "early")
    renamed = any(word in key for key in params for word in words)
    kinds = {params.get(key) or "gbdt" for key in ("boosting_type", "boosting", "boost")}
    return None if renamed or not kinds <= {"gbdt", "goss"} else True


def _catboost_grows(params: Params, rounds: int) -> Hashable:
    # By default its rate follows from the number of rounds, and other defaults change at 200.
    shrinking = ("model_shrink_rate", "langevin", "posterior_sampling", "monotone_constraints")
    fixed = params.get("learning_rate") or params.get("eta")
    return rounds < 200 if fixed and not any(map(params.get, shrinking)) else None


_BOOSTERS = {
    "xgboost": Booster(
        ("n_jobs", "nthread"),
        ("n_estimators",),
        lambda rounds: {"iteration_range": (0, rounds)},
        _xgboost_grows,
    ),
    "lightgbm": Booster(
        ("n_jobs", "num_threads", "num_thread", "nthread", "nthreads"),
        ("n_estimators",),
        lambda rounds: {"num_iteration": rounds},
        _lightgbm_grows,
        {("verbose", "verbosity"): -1},
    ),
    "catboost": Booster(
        ("thread_count",),
        ("iterations", "n_estimators", "num_boost_round", "num_trees"),
        lambda rounds: {"ntree_end": rounds},
        _catboost_grows,
        {
            ("logging_level", "verbose", "silent"): "Silent",
            ("allow_writing_files", "train_dir"): False,
        },
    ),
}
# scikit-learn's ensembles: the setting that counts members, and the attributes that list them.
_OWN = {
    "GradientBoosting": ("n_estimators", ["estimators_"]),
    "HistGradientBoosting": ("max_iter", ["_predictors"]),
    "AdaBoost": ("n_estimators", ["estimators_", "estimator_weights_"]),
    "RandomForest": ("n_estimators", ["estimators_"]),
    "ExtraTrees": ("n_estimators", ["estimators_"]),
}


def booster_of(part: Any) -> Booster | None:
    packages = (kind.__module__.partition(".")[0] for kind in type(part).__mro__)
    return next((_BOOSTERS[package] for package in packages if package in _BOOSTERS), None)


def last_step(model: Any) -> tuple[Any, str]:
    """The final model and the prefix of its settings, in imbalanced-learn's pipelines too."""
    prefix = ""
    while isinstance(model, Pipeline):
        name, model = model.steps[-1]
        prefix += f"{name}__"
    return model, prefix


def clonable(model: Any) -> Any:
    """The model, with any lists in CatBoost's settings as tuples, without which `clone` fails."""
    if isinstance(model, Pipeline) and model.steps:
        model, (name, last) = copy(model), model.steps[-1]
        model.steps = [*model.steps[:-1], (name, clonable(last))]
    elif booster_of(model) is _BOOSTERS["catboost"]:
        settings = model.get_params().items()
        return type(model)(**{k: tuple(v) if isinstance(v, list) else v for k, v in settings})
    return model


def tame(model: Any, threads: int | None) -> None:
    """Quieten the boosters in `model`, and hold each of its parts to `threads`, if given."""
    for part in [model, *model.get_params().values()]:
        if not hasattr(part, "get_params") or isinstance(part, type):
            continue
        booster = booster_of(part)
        changes: Params = {}
        given = {k: v for k, v in part.get_params(deep=False).items() if v is not None}
        for names, value in booster.quiet.items() if booster else ():
            changes |= {} if given.keys() & set(names) else {names[0]: value}
        if threads is not None:
            names = booster.threads if booster else ("n_jobs",)
            # In scikit-learn, None means one thread.
            asked = {k: given[k] for k in names if k in given} or {names[0]: -1 if booster else 1}
            changes |= {k: threads for k, count in asked.items() if not 0 < count <= threads}
        if changes:
            part.set_params(**changes)


def growth(final: Any, params: Params) -> tuple[str, Hashable] | None:
    """The setting among `params` that only adds members to `final`, if there is one.

    Of two fits that differ in it alone, and get the same answer here, the larger holds the smaller.
    """
    kind, booster = type(final), booster_of(final)
    package, family = kind.__module__.partition(".")[0], _family(final)
    # XGBoost's forests grow all their trees in one round.
    if package in _BOOSTERS and booster and not family.endswith("RF"):
        names = booster.rounds
    else:
        booster, names = None, _OWN[family][:1] if package == "sklearn" and family in _OWN else ()
    for name in names:
        if isinstance(rounds := params.get(name), Integral) and int(rounds) > 0:
            era = booster.grows(final.get_params() | params, int(rounds)) if booster else True
            return None if era is None else (name, era)
    return None


def cut_short(model: Any, rounds: int) -> tuple[Any, Params]:
    """A fitted ensemble's first members: a model, and the options of its `predict`."""
    if booster := booster_of(last_step(model)[0]):
        return model, booster.stop_at(rounds)
    short = copy(model)
    if isinstance(model, Pipeline):
        name, last = model.steps[-1]
        short.steps = [*model.steps[:-1], (name, cut_short(last, rounds)[0])]
        return short, {}
    setting, lists = _OWN[_family(model)]
    for name in lists:
        setattr(short, name, getattr(model, name)[:rounds])
    return short.set_params(**{setting: rounds}), {}


def _family(final: Any) -> str:
    return type(final).__name__.removesuffix("Classifier").removesuffix("Regressor")
