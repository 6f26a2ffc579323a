"""MultinomialNB, ComplementNB, BernoulliNB and CategoricalNB."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, ComplementNB, MultinomialNB

from leaveout._dispatch.delegation import ClassifierFit, shares
from leaveout._dispatch.reader import Params, Reader, Reading, Unsupported, number
from leaveout._engines.count_bayes import CountBayesEngine, CountBayesSpec
from leaveout._steps.design import Design

_MOST_CATEGORIES = 2_000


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
        ClassifierFit(estimator, "alpha", params),
    )
    check = partial(_check, bool(params["fit_prior"]))
    options = {"counts_columns": True, "takes_sparse": kind != "categorical", "check": check}
    return Reading("counts", CountBayesEngine, spec, alpha, **options)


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
        if max(X.max(), *spec.categories) > _MOST_CATEGORIES:
            raise Unsupported(f"a column has more than {_MOST_CATEGORIES:,} categories")
    return spec


READERS = [
    Reader(
        estimator,
        partial(_read, estimator, kind),
        {"alpha", "fit_prior", "class_prior", *own},
        {"force_alpha"},
    )
    for estimator, kind, *own in [
        (MultinomialNB, "multinomial"),
        (ComplementNB, "complement", "norm"),
        (BernoulliNB, "bernoulli", "binarize"),
        (CategoricalNB, "categorical", "min_categories"),
    ]
]
