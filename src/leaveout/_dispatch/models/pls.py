"""PLSRegression."""

from sklearn.cross_decomposition import PLSRegression

from leaveout._dispatch.delegation import dense_unweighted
from leaveout._dispatch.reader import Params, Reader, Reading, number, whole_number
from leaveout._engines.pls import PlsEngine, PlsSpec


def _read(params: Params) -> Reading:
    spec = PlsSpec(bool(params["scale"]), number(params, "tol"), whole_number(params, "max_iter"))
    return Reading(
        "PLS", PlsEngine, spec, whole_number(params, "n_components"), check=dense_unweighted
    )


READERS = [
    Reader(
        PLSRegression,
        _read,
        {"n_components", "tol", "max_iter"},
        {"copy"},
        {"scale": (True, False)},
    )
]
