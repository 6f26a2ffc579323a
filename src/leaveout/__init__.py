"""Exact leave-one-out for about the price of one fit, with error bars, stability and guarantees."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names are imported on first use, so that the command starts without scikit-learn.
_MODULES = {
    "_api.loo": ("loo", "LooResult"),
    "_api.tune": ("tune", "TuneResult"),
    "_api.last_known": ("last_known",),
    "_api.plan": ("plan", "Plan"),
    "_api.compare": ("compare", "Comparison", "Difference"),
    "_api.importance": ("importance", "Importance"),
    "_api.permutation": ("permutation_test", "PermutationTest"),
    "_api.learning_curve": ("learning_curve", "LearningCurve"),
    "_api.stability": ("stability", "Stability", "StabilityCurve"),
    "_certify": ("certify", "Certificate"),
    "_api.prediction_intervals": ("prediction_intervals", "PredictionIntervals"),
    "_data.splitters": ("Forward", "Buffered"),
    "_estimators": ("RidgeLOO", "KNeighborsClassifierLOO", "KNeighborsRegressorLOO"),
    "_inference.interval": ("Interval",),
    "_migration": ("load",),
    "_notes": ("Note",),
    "_tables": ("read_table", "Table"),
}
__all__ = [
    "Buffered",
    "Certificate",
    "Comparison",
    "Difference",
    "Forward",
    "Importance",
    "Interval",
    "KNeighborsClassifierLOO",
    "KNeighborsRegressorLOO",
    "LearningCurve",
    "LooResult",
    "Note",
    "PermutationTest",
    "Plan",
    "PredictionIntervals",
    "RidgeLOO",
    "Stability",
    "StabilityCurve",
    "Table",
    "TuneResult",
    "bounds",
    "certify",
    "compare",
    "importance",
    "last_known",
    "learning_curve",
    "load",
    "loo",
    "permutation_test",
    "plan",
    "prediction_intervals",
    "read_table",
    "stability",
    "tune",
]

if TYPE_CHECKING:
    from leaveout import bounds
    from leaveout._api.compare import Comparison, Difference, compare
    from leaveout._api.importance import Importance, importance
    from leaveout._api.last_known import last_known
    from leaveout._api.learning_curve import LearningCurve, learning_curve
    from leaveout._api.loo import LooResult, loo
    from leaveout._api.permutation import PermutationTest, permutation_test
    from leaveout._api.plan import Plan, plan
    from leaveout._api.prediction_intervals import PredictionIntervals, prediction_intervals
    from leaveout._api.stability import Stability, StabilityCurve, stability
    from leaveout._api.tune import TuneResult, tune
    from leaveout._certify import Certificate, certify
    from leaveout._data.splitters import Buffered, Forward
    from leaveout._estimators import KNeighborsClassifierLOO, KNeighborsRegressorLOO, RidgeLOO
    from leaveout._inference.interval import Interval
    from leaveout._migration import load
    from leaveout._notes import Note
    from leaveout._tables import Table, read_table


def __getattr__(name: str) -> Any:
    if name == "bounds":
        return import_module("leaveout.bounds")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"leaveout.{module}"), name)
    raise AttributeError(f"module 'leaveout' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
