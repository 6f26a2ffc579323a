"""Which part of a model gets `sample_weight`: the last, unless metadata routing says otherwise."""

from inspect import signature
from typing import Any

from sklearn import get_config
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from leaveout._dispatch.ensembles import last_step
from leaveout._dispatch.pipeline import unpack
from leaveout._dispatch.reader import Unsupported


def routes_weights() -> bool:
    return bool(get_config()["enable_metadata_routing"])


def weight_keyword(model: Any) -> str | None:
    """How `model.fit` takes weights. Neighbours take none: there they weight only the risk."""
    final, prefix = last_step(model)
    routed = routes_weights()
    if routed and _asks_for_weights(model):
        return "sample_weight"
    if any(hasattr(part, "fit_resample") for part in model.get_params().values()):
        raise ValueError("A sampler changes the rows, so the model cannot take sample_weight.")
    if not has_fit_parameter(final, "sample_weight"):
        if not any(p.kind is p.VAR_KEYWORD for p in signature(final.fit).parameters.values()):
            if hasattr(final, "kneighbors") or hasattr(final, "radius_neighbors"):
                return None
            raise ValueError(f"{type(final).__name__} takes no sample_weight.")
        # A search or a target transformer hands its options on to the model inside.
        inner = getattr(final, "regressor", getattr(final, "estimator", None))
        if hasattr(inner, "fit") and not routed:
            keyword = weight_keyword(inner)
            return keyword and prefix + keyword
    return "sample_weight" if routed else f"{prefix}sample_weight"


def check_routing(model: Any) -> None:
    """Raise `Unsupported` unless the weights go where engines put them: to the last step alone."""
    final = unpack(model)[1]
    if model is final or not routes_weights() or not weight_keyword(model):
        return
    for part in model.get_params().values():
        requests = get_routing_for_object(part)
        if isinstance(requests, MetadataRequest):
            asked = requests.fit.requests.get("sample_weight", False)
            if asked is not (part is final and has_fit_parameter(part, "sample_weight")):
                raise Unsupported(
                    f"metadata routing is on, and {type(part).__name__} has "
                    f"set_fit_request(sample_weight={asked!r})"
                )


def _asks_for_weights(model: Any) -> bool:
    return bool(get_routing_for_object(model).consumes("fit", ["sample_weight"]))
