"""What the parameters of scikit-learn's nearest-neighbour estimators mean."""

from collections.abc import Mapping
from typing import Any

from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from leaveout._dispatch.reader import Reader, Reading, Unsupported, number, whole_number
from leaveout._engines.neighbors import NeighborsEngine, NeighborsSpec
from leaveout._engines.neighbors.geometry import Metric

_NAMES: dict[str, Metric] = {
    "euclidean": "euclidean",
    "l2": "euclidean",
    "manhattan": "manhattan",
    "cityblock": "manhattan",
    "l1": "manhattan",
    "cosine": "cosine",
}
_POWERS: dict[float, Metric] = {1: "manhattan", 2: "euclidean"}


def _read(params: Mapping[str, Any]) -> Reading:
    k = whole_number(params, "n_neighbors")
    spec = NeighborsSpec(_metric(params), by_distance=params["weights"] == "distance")
    return Reading("neighbors", NeighborsEngine, spec, k, takes_sparse=True, tiles=True)


def _metric(params: Mapping[str, Any]) -> Metric:
    if params["metric_params"]:
        raise Unsupported(f"metric_params={params['metric_params']!r} changes the distance")
    if params["metric"] == "cosine" and params["algorithm"] in ("kd_tree", "ball_tree"):
        raise Unsupported(f"algorithm={params['algorithm']!r} does not take the cosine metric")
    if params["metric"] != "minkowski":
        return _NAMES[params["metric"]]
    power = number(params, "p")
    if power not in _POWERS:
        raise Unsupported(f"p={params['p']!r} is neither 1 (Manhattan) nor 2 (Euclidean)")
    return _POWERS[power]


READERS = [
    Reader(
        estimator,
        _read,
        used={"n_neighbors", "p", "metric_params"},
        harmless={"leaf_size", "n_jobs"},
        restricted={
            "weights": ("uniform", "distance", None),
            "metric": ("minkowski", *_NAMES),
            "algorithm": ("auto", "brute", "kd_tree", "ball_tree"),
        },
    )
    for estimator in (KNeighborsClassifier, KNeighborsRegressor)
]
