"""PCA, directly ahead of a linear model, a discriminant or neighbours."""

from dataclasses import replace
from numbers import Integral

from sklearn.decomposition import PCA

from leaveout._dispatch.delegation import dense_unweighted, whole_number
from leaveout._dispatch.reader import Params, Reader, Reading, Unsupported, number
from leaveout._engines.discriminant import DiscriminantSpec
from leaveout._engines.glm import LogisticSpec
from leaveout._engines.neighbors import NeighborsSpec
from leaveout._engines.pca import heads
from leaveout._engines.pca.engine import PcaEngine, PcaSpec, Size
from leaveout._engines.ridge import RidgeSpec
from leaveout._steps.design import Design

_HEADS: dict[type, heads.Head] = {
    RidgeSpec: heads.ridge,
    LogisticSpec: heads.logistic,
    DiscriminantSpec: heads.discriminant,
    NeighborsSpec: heads.neighbours,
}
# Past this many rows and columns, a refit's randomised solver is quicker than an exact one.
_MOST_AXES = 500


def _size(params: Params) -> Size:
    if isinstance(params["n_components"], Integral):
        return whole_number(params, "n_components")
    if params["svd_solver"] in ("arpack", "randomized"):
        raise Unsupported("this solver of PCA needs a whole n_components")
    if params["n_components"] is None:
        return None
    return number(params, "n_components", 1e-12, 1 - 1e-12)


def _read(params: Params, model: Reading) -> Reading:
    head, whiten = _HEADS.get(type(model.spec)), bool(params["whiten"])
    if head is None or (head is heads.neighbours and model.spec.metric == "cosine"):
        raise Unsupported("PCA has no closed form without a row ahead of this model")
    # An axis along which the fitted rows do not differ gets no slope.
    ignores = not whiten and head in (heads.ridge, heads.logistic)

    def check(spec: PcaSpec, design: Design, is_sparse: bool) -> PcaSpec:
        if is_sparse or min(design.n_rows, design.n_columns) > _MOST_AXES:
            raise Unsupported(f"PCA is given sparse X, or over {_MOST_AXES} rows and columns")
        # A discriminant's own check is of the number of columns, and here it sees few.
        inner = dense_unweighted if head is heads.discriminant else model.check
        return replace(spec, inner=inner(spec.inner, design, False)) if inner else spec

    spec = PcaSpec(whiten, PCA, head, model.engine, model.spec, ignores)
    return Reading(f"PCA, {model.name}", PcaEngine, spec, (_size(params), model.value), check=check)


READERS = [
    Reader(
        PCA,
        _read,
        {"n_components"},
        {"copy", "tol", "iterated_power", "n_oversamples", "power_iteration_normalizer"}
        | {"random_state"},
        {
            "whiten": (True, False),
            "svd_solver": ("auto", "full", "covariance_eigh", "arpack", "randomized"),
        },
    )
]
