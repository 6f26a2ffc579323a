"""Exact leave-one-out for about the price of one fit, with error bars, stability and guarantees."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Names are imported on first use, so that the command starts without scikit-learn.
_MODULES = {
    "_api.loo": ("loo", "LooResult"),
    "_api.tune": ("tune", "TuneResult"),
    "_api.plan": ("plan", "Plan"),
    "_api.compare": ("compare", "Comparison", "Difference"),
    "_api.stability": ("stability", "Stability", "StabilityCurve"),
    "_api.certify": ("certify", "Certificate"),
    "_api.prediction_intervals": ("prediction_intervals", "PredictionIntervals"),
    "_estimators": ("RidgeLOO", "KNeighborsClassifierLOO", "KNeighborsRegressorLOO"),
    "_inference.interval": ("Interval",),
    "_notes": ("Note",),
    "_tables": ("read_table", "Table"),
}
__all__ = ["bounds", *(name for names in _MODULES.values() for name in names)]

if TYPE_CHECKING:
    pass


def __getattr__(name: str) -> Any:
    if name == "bounds":
        return import_module("leaveout.bounds")
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"leaveout.{module}"), name)
    raise AttributeError(f"module 'leaveout' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
