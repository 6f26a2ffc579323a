"""`load`: open a pickle of any release.

Format 1 (release 0.1.0) named private classes and functions. They are read as inert records, and
today's state is built from their data, so nothing here depends on what those names mean today.
"""

import io
import os
import pickle
import struct
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle
import numpy as np
from joblib.numpy_pickle import NumpyUnpickler
from joblib.numpy_pickle_utils import _validate_fileobject_and_memmap
from scipy import sparse
from sklearn.dummy import DummyClassifier, DummyRegressor

from leaveout._certify import Certificate
from leaveout._stored import FORMAT_KEY, Stored

_MOVED = {
    "leaveout._api.certify.predictors": "leaveout.predictors",
    "leaveout._api.certify.result": "leaveout",
    "leaveout._estimators": "leaveout",
}
_INERT = (
    *("_api.certify.averaged", "_data.arrays", "_data.numeric", "_data.row_sets"),
    *("_dispatch.flow", "_dispatch.levels", "_dispatch.pipeline", "_dispatch.refitter"),
    *("_dispatch.transformers", "_engines.neighbors"),
)
_STAGE_NAMES = {
    "off_device": "host",
    "_selected": "select",
    "numeric": "numbers",
    "_host_float64": "float64",
    "_dense": "dense",
    "one_hot": "one_hot",
}


def load(path: str | os.PathLike[str]) -> Any:
    """Open a file from `pickle.dump` or `joblib.dump`, whichever release of leaveout wrote it.

    Certified predictors and the LOO estimators are brought up to date wherever they lie in it, as
    in a dict or a pipeline. The file is not changed. Like any pickle it can run code, so open only
    files that you trust.

    Raises
    ------
    ValueError
        If the file is damaged or from a newer release, or holds an old result.
    """
    with Path(path).open("rb") as file, _validate_fileobject_and_memmap(file, path) as (plain, _):
        try:
            return _Unpickler(os.fspath(path), plain, True).load()
        except (EOFError, LookupError, pickle.UnpicklingError, struct.error) as error:
            raise ValueError(f"{path} is not a pickle, or is cut short: {error!r}") from error


class _Record:
    """An object of a private class of format 1. A subclass stands for the class or function."""

    was: str

    def tags(self) -> None:
        """The one method that format 1 refers to. Only its owner is of use."""


class _Unpickler(NumpyUnpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith(tuple(f"leaveout.{part}" for part in _INERT)):
            return type(name, (_Record,), {"was": name})
        try:
            return super().find_class(_MOVED.get(module, module), name)
        except (ImportError, AttributeError) as error:
            if module.partition(".")[0] != "leaveout":
                raise
            raise ValueError(
                f"The file holds {module}.{name}, which this leaveout lacks. It is from a newer "
                "release, or is a result: those open only in the release that made them."
            ) from error

    def load_build(self) -> None:
        owner, state = self.stack[-2:]
        if isinstance(owner, Stored) and FORMAT_KEY not in state:
            self.stack[-1] = _from_format_1(state)
        elif isinstance(owner, Certificate):  # Its predictor is in a pickle within the pickle.
            fields = _Unpickler("", io.BytesIO(state), True).load()
            self.stack[-1] = cloudpickle.dumps({"seed": None, "y_range": None} | fields)
        super().load_build()

    dispatch = NumpyUnpickler.dispatch | {pickle.BUILD[0]: load_build}


def _from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    state: dict[str, Any] = old | {FORMAT_KEY: 2}
    if isinstance(state.get("encode"), partial):
        state["stages"] = _stages(state.pop("encode"))
    for name in ("_model", "models"):
        if isinstance(state.get(name), _Record):
            state["_voters"] = _voters(state.pop(name))
    if "members" in state:
        state["models"] = [_estimator(each, state.get("classes")) for each in state.pop("members")]
    return state


def _stages(function: Any) -> list[tuple[Any, ...]]:
    """The stages that a function of the table ran."""
    if hasattr(function, "__self__"):
        return [("transform", function.__self__)]
    call = partial(function)
    was, arguments = getattr(call.func, "was", ""), (*call.args, *call.keywords.values())
    if was == "_through":
        return [stage for inner in arguments[0] for stage in _stages(inner)]
    if was == "_joined":
        return [("join", [_stages(branch) for branch in arguments[0]], arguments[1])]
    return [] if was == "unchanged" else [(_STAGE_NAMES[was], *arguments)]


def _voters(models: Any) -> dict[str, Any]:
    """The rows of a neighbour model, which held each distinct row once, and in two parts."""
    index, ballot = models.grid.finder, models.grid.ballot
    X, layout = index.points.dense, index.geometry.layout
    if layout.sparse is not None:
        X = sparse.hstack([sparse.csr_array(X), index.points.sparse], format="csr")
        X = X[:, np.argsort(np.r_[layout.dense, layout.sparse])]
    return {
        "X": X if index.members.point_of is None else X[index.members.point_of],
        "y": ballot.y,
        "k": models.k,
        "metric": models.grid.space.metric,
        "by_distance": ballot.power != 0,
        "seed": index.members._draw.__self__.seed,
        "n_classes": ballot.n_classes,
    }


def _estimator(member: Any, classes: np.ndarray | None) -> Any:
    """A member of a mixture: the user's fitted estimator, or one that predicts a constant."""
    if member.was == "Fitted":
        return member.model
    if classes is None:
        return DummyRegressor().fit([[0]], [member.values])
    return DummyClassifier().fit(np.zeros((len(classes), 1)), classes, member.values)
