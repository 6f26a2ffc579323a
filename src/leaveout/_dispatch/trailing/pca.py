"""PCA, directly ahead of a linear model, a discriminant or neighbours."""

from dataclasses import replace
from numbers import Integral

from sklearn.decomposition import PCA

from leaveout._data.splits import Splits
from leaveout._dispatch.delegation import dense_unweighted
from leaveout._dispatch.reader import Params, Reader, Reading, Unsupported, number, whole_number
from leaveout._engines import small_fits
from leaveout._engines.discriminant import DiscriminantSpec
from leaveout._engines.glm import LogisticSpec
from leaveout._engines.neighbors import NeighborsSpec
from leaveout._engines.pca import PcaEngine, PcaSpec, Size
from leaveout._engines.ridge import RidgeSpec
from leaveout._steps.design import Design

_SMALL_FITS: dict[type, small_fits.SmallFit] = {
    RidgeSpec: small_fits.ridge,
    LogisticSpec: small_fits.logistic,
    DiscriminantSpec: small_fits.discriminant,
    NeighborsSpec: small_fits.neighbours,
}
# Past this many rows and columns, a refit's truncated solver is quicker than an exact one.
_MOST_IF_TRUNCATED, _MOST_AXES = 300, 2_000
# Past this many coefficients of three or more classes, so is a refit's L-BFGS than Newton's method.
_MOST_COEFFICIENTS = 150
_MOST_FORWARD_AXES = 80


def _size(params: Params) -> Size:
    if isinstance(params["n_components"], Integral):
        return whole_number(params, "n_components")
    if params["svd_solver"] in ("arpack", "randomized"):
        raise Unsupported("this solver of PCA needs a whole n_components")
    if params["n_components"] is None:
        return None
    return number(params, "n_components", 1e-12, 1 - 1e-12)


def _read(params: Params, model: Reading) -> Reading:
    fit, whiten = _SMALL_FITS.get(type(model.spec)), bool(params["whiten"])
    if fit is None or (fit is small_fits.neighbours and model.spec.metric == "cosine"):
        raise Unsupported("PCA has no closed form without a row ahead of this model")
    size = _size(params)
    # An axis along which the fitted rows do not differ gets no slope.
    ignores = not whiten and fit in (small_fits.ridge, small_fits.logistic)

    def check(spec: PcaSpec, design: Design, is_sparse: bool) -> PcaSpec:
        axes, n_scores = min(design.n_rows, design.n_columns), (design.n_classes or 0) - 1
        truncated = isinstance(size, int) and params["svd_solver"] != "full"
        if is_sparse or axes > (most := _MOST_IF_TRUNCATED if truncated else _MOST_AXES):
            raise Unsupported(f"PCA is given sparse X, or over {most:,} rows and columns")
        # A guess for a fraction: 0.95 takes 60% of the axes, and 0.8 a tenth.
        count = size if isinstance(size, int) else axes * (size or 1) ** 10
        if fit is small_fits.logistic and n_scores > 1 and n_scores * count > _MOST_COEFFICIENTS:
            raise Unsupported("with so many classes and components, refits are quicker")
        # A discriminant's own check is of the number of columns, and here it sees few.
        inner = replace(model, check=dense_unweighted) if fit is small_fits.discriminant else model
        return replace(spec, inner=inner.checked(design, False).spec)

    spec = PcaSpec(whiten, PCA, fit, model.engine, model.spec, ignores)
    name, value = f"PCA, {model.name}", (size, model.value)
    return Reading(name, PcaEngine, spec, value, check=check, check_speed=_check_speed)


def _check_speed(reading: Reading, design: Design, splits: Splits) -> None:
    if splits.is_forward and min(design.n_rows, design.n_columns) > _MOST_FORWARD_AXES:
        raise Unsupported("each forward split finds its axes anew, so refits are as quick")
    many_queries = splits.n_entries > small_fits.MOST_QUERIES * len(splits)
    if many_queries and reading.spec.small_fit is small_fits.neighbours:
        raise Unsupported("for neighbours after PCA in such large folds, refits are quicker")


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
