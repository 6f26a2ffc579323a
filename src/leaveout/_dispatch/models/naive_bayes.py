"""GaussianNB."""

import numpy as np
from sklearn.naive_bayes import GaussianNB

from leaveout._dispatch.reader import Params, Reader, Reading, Unsupported, number
from leaveout._engines.gaussian_bayes import GaussianBayesEngine, GaussianBayesSpec
from leaveout._steps.design import Design


def _check(spec: GaussianBayesSpec, design: Design, is_sparse: bool) -> GaussianBayesSpec:
    if is_sparse:
        raise Unsupported("GaussianNB does not take sparse X")
    return spec


def _read(params: Params) -> Reading:
    priors = params["priors"]
    if priors is not None:
        shares = np.asarray(priors, dtype=float)
        if shares.ndim != 1 or (shares < 0).any() or not np.isclose(shares.sum(), 1):
            raise Unsupported(f"priors={priors!r} are not shares that add up to 1")
        priors = tuple(shares.tolist())
    spec, smoothing = GaussianBayesSpec(priors), number(params, "var_smoothing")
    return Reading("naive Bayes", GaussianBayesEngine, spec, smoothing, check=_check)


READERS = [Reader(GaussianNB, _read, {"priors", "var_smoothing"})]
