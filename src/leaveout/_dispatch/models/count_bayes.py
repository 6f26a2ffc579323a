"""MultinomialNB, ComplementNB, BernoulliNB and CategoricalNB."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, ComplementNB, MultinomialNB

from leaveout._data.memory import may_keep
from leaveout._data.splits import Splits
from leaveout._dispatch.delegation import EstimatorFit
from leaveout._dispatch.reader import Params, Reader, Reading, Unsupported, number, shares
from leaveout._engines.count_bayes import CountBayesEngine, CountBayesSpec
from leaveout._steps.design import Design

# With more dense numbers than this in a fold, scikit-learn's sparse counting is quicker.
_MOST_IN_A_FOLD = 100_000


def _read(estimator: type, kind: Any, params: Params) -> Reading:
    alpha, least = number(params, "alpha", low=1e-10), params.get("min_categories")
    least = np.atleast_1d(1 if least is None else least)
    if least.dtype.kind != "i" or least.ndim != 1 or least.min() < 1:
        raise Unsupported("min_categories is not made of whole numbers from 1")
    spec = CountBayesSpec(
        "normed complement" if params.get("norm") else kind,
        shares(params, "class_prior"),
        None if params.get("binarize") is None else number(params, "binarize"),
        tuple(least.tolist()),
        EstimatorFit(estimator, "alpha", params),
    )
    return Reading(
        "counts",
        CountBayesEngine,
        spec,
        alpha,
        counts_columns=True,
        takes_sparse=kind != "categorical",
        check=partial(_check, bool(params["fit_prior"])),
        check_speed=_check_speed,
    )


def _check(fit_prior: bool, spec: CountBayesSpec, design: Design, sparse: bool) -> CountBayesSpec:
    X, n_classes, refitted = design.whole.X, design.n_classes or 0, design.steps.refitted
    if spec.priors is None and not fit_prior:
        spec = replace(spec, priors=(1 / n_classes,) * n_classes)
    if spec.priors is not None and len(spec.priors) != n_classes:
        raise Unsupported("class_prior does not have one share for each class")
    if refitted and (sparse or spec.kind == "categorical"):
        raise Unsupported("a scaler or imputer changes the categories, or sparse counts")
    if not refitted and spec.threshold is None and X.min() < 0:
        raise Unsupported("X has negative values")
    if X.dtype.kind == "f" and X.dtype.itemsize < 8 and spec.threshold:
        raise Unsupported("binarize compares float32 values")
    if spec.kind == "categorical":
        if sparse or len(spec.categories) not in (1, design.n_columns):
            raise Unsupported("X is sparse, or min_categories does not match its columns")
        if not may_keep(design.n_rows * _width(spec, design)):
            raise Unsupported("there are too many rows and categories")
    return spec


def _check_speed(reading: Reading, design: Design, splits: Splits) -> None:
    thin = issparse(design.whole.X) or reading.spec.kind == "categorical"
    if (
        thin
        and not splits.by_row
        and splits.mean_removed * _width(reading.spec, design) > _MOST_IN_A_FOLD
    ):
        raise Unsupported("with folds as large as these, refits are quicker")


def _width(spec: CountBayesSpec, design: Design) -> float:
    if spec.kind != "categorical":
        return design.n_columns
    return np.maximum(design.whole.X.max(axis=0) + 1.0, spec.categories).sum()


def _reader(estimator: type, kind: str, *own: str) -> Reader:
    used = {"alpha", "fit_prior", "class_prior", *own}
    return Reader(estimator, partial(_read, estimator, kind), used, {"force_alpha"})


READERS = [
    _reader(MultinomialNB, "multinomial"),
    _reader(ComplementNB, "complement", "norm"),
    _reader(BernoulliNB, "bernoulli", "binarize"),
    _reader(CategoricalNB, "categorical", "min_categories"),
]
