"""LinearDiscriminantAnalysis and QuadraticDiscriminantAnalysis."""

from functools import partial

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as Linear
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis as Quadratic

from leaveout._data.splits import Splits
from leaveout._dispatch.delegation import EstimatorFit, dense_unweighted
from leaveout._dispatch.reader import Params, Reader, Reading, Unsupported, number, shares
from leaveout._dispatch.versions import UNBIASED_DISCRIMINANTS
from leaveout._engines.discriminant import DiscriminantEngine, DiscriminantSpec
from leaveout._steps.design import Design

# Up to this many, a failed try at every fold costs little beside the refits.
_FEW_COLUMNS = 40


def _read(estimator: type, params: Params) -> Reading:
    quadratic, by_svd = estimator is Quadratic, params["solver"] == "svd"
    key = "reg_param" if quadratic and by_svd else "shrinkage"
    if by_svd and params["shrinkage"] is not None:
        raise Unsupported('solver="svd" takes no shrinkage')
    value = params[key] if params[key] in (None, "auto") else number(params, key, high=1)
    fit = EstimatorFit(estimator, key, params)
    priors, unbiased = shares(params, "priors"), by_svd and UNBIASED_DISCRIMINANTS
    spec = DiscriminantSpec(quadratic, by_svd, priors, number(params, "tol"), fit, unbiased)

    def check(spec: DiscriminantSpec, design: Design, is_sparse: bool) -> DiscriminantSpec:
        n_classes, width = design.n_classes or 0, design.n_columns
        if (by_svd or not value) and width >= design.n_rows - n_classes:
            raise Unsupported("there are too few rows for so many columns, and no shrinkage")
        if (params.get("n_components") or 0) > min(n_classes - 1, width):
            raise Unsupported("n_components is too large")
        return dense_unweighted(spec, design, is_sparse)

    return Reading(
        "discriminant",
        DiscriminantEngine,
        spec,
        value,
        counts_columns=True,
        check=check,
        check_speed=_check_speed,
    )


def _check_speed(reading: Reading, design: Design, splits: Splits) -> None:
    if design.n_columns > _FEW_COLUMNS and not reading.value:
        some = splits.removed_by(np.unique(np.arange(1, 3) * len(splits) // 3))
        engine = DiscriminantEngine(design, reading.spec, [reading.value], 0)
        if np.isnan(engine.held_out(some, [0])).all():
            raise Unsupported("the columns are nearly collinear, and there is no shrinkage")


def _reader(estimator: type, own: str, *solvers: str) -> Reader:
    used = {"shrinkage", "priors", "tol", own}
    restricted = {"solver": ("svd", "eigen", *solvers), "covariance_estimator": (None,)}
    return Reader(estimator, partial(_read, estimator), used, {"store_covariance"}, restricted)


READERS = [_reader(Linear, "n_components", "lsqr"), _reader(Quadratic, "reg_param")]
