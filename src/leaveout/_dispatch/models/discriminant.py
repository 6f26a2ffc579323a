"""LinearDiscriminantAnalysis and QuadraticDiscriminantAnalysis."""

from functools import partial

from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as Linear
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis as Quadratic

from leaveout._dispatch.delegation import ClassifierFit, dense_unweighted, shares
from leaveout._dispatch.reader import Params, Reader, Reading, Unsupported, number
from leaveout._engines.discriminant import DiscriminantEngine, DiscriminantSpec
from leaveout._steps.design import Design


def _read(estimator: type, params: Params) -> Reading:
    quadratic, by_svd = estimator is Quadratic, params["solver"] == "svd"
    key = "reg_param" if quadratic and by_svd else "shrinkage"
    if by_svd and params["shrinkage"] is not None:
        raise Unsupported('solver="svd" takes no shrinkage')
    value = params[key] if params[key] in (None, "auto") else number(params, key, high=1)
    fit = ClassifierFit(estimator, key, params)
    spec = DiscriminantSpec(quadratic, by_svd, shares(params, "priors"), number(params, "tol"), fit)

    def check(spec: DiscriminantSpec, design: Design, is_sparse: bool) -> DiscriminantSpec:
        n_classes, width = design.n_classes or 0, design.n_columns
        if (by_svd or not value) and width >= design.n_rows - n_classes:
            raise Unsupported("there are too few rows for so many columns, and no shrinkage")
        if (params.get("n_components") or 0) > min(n_classes - 1, width):
            raise Unsupported("n_components is too large")
        return dense_unweighted(spec, design, is_sparse)

    return Reading(
        "discriminant", DiscriminantEngine, spec, value, counts_columns=True, check=check
    )


READERS = [
    Reader(
        estimator,
        partial(_read, estimator),
        {"shrinkage", "priors", "tol", own},
        {"store_covariance"},
        {"solver": ("svd", "eigen", *solvers), "covariance_estimator": (None,)},
    )
    for estimator, own, *solvers in [(Linear, "n_components", "lsqr"), (Quadratic, "reg_param")]
]
