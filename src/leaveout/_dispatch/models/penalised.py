"""LassoCV, ElasticNetCV, LogisticRegressionCV, and logistic regression with an L1 penalty."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.linear_model import ElasticNetCV, LassoCV, LogisticRegression, LogisticRegressionCV

from leaveout._data.splits import Splits
from leaveout._dispatch.delegation import EstimatorFit
from leaveout._dispatch.few_splits import decline_if_slower
from leaveout._dispatch.logistic import logistic_base, logistic_penalty
from leaveout._dispatch.reader import (
    Params,
    Reader,
    Reading,
    Unsupported,
    flag,
    number,
    positive,
    whole_number,
)
from leaveout._dispatch.searches import inner_splitter, scoring_rule
from leaveout._dispatch.versions import require_1_9
from leaveout._engines.choosing.rule import Rule
from leaveout._engines.penalised.logistic import ElasticLogisticEngine, ElasticLogisticSpec
from leaveout._steps.design import Design

# Past so many coefficients that may be active, scikit-learn's own solvers are as quick.
_MOST_ACTIVE, _MOST_ACTIVE_IF_TUNED, _MOST_LASSO_COLUMNS = 200, 100, 1_000


def _check_active(count: int, most: int) -> None:
    if count > most:
        raise Unsupported(f"up to {count:,} coefficients may be active, past the limit of {most}")


def _listed(params: Params, key: str, read: Callable[[Params, str], float]) -> list[float]:
    if not np.size(params[key]):
        raise Unsupported(f"{key} is empty")
    return [read({key: value}, key) for value in np.ravel(params[key]).tolist()]


def _k_folds(params: Params, classifier: bool, scoring: Any, design: Design) -> Rule:
    if (splitter := inner_splitter(params["cv"], classifier)) is None:
        raise Unsupported("the inner cv is LeaveOneOut")
    rule = scoring_rule(scoring, splitter, design)
    # Unlike a grid search, these tell their score of all the classes.
    return replace(rule, form="mean") if rule.form == "of_all_classes" else rule


def elastic_logistic(params: Params, options: list[Params] | None = None) -> Reading:
    """One logistic regression, or LogisticRegressionCV's choice among `options`."""
    pairs = [logistic_penalty(option) for option in options or [params]]
    if not all(strength for strength, _ in pairs):
        raise Unsupported("a candidate has no penalty")
    base, settle = logistic_base(params)
    penalties = tuple((1 / strength if options else 1.0, ratio) for strength, ratio in pairs)
    estimator, key = (LogisticRegressionCV, "Cs") if options else (LogisticRegression, "C")

    def active(design: Design) -> int:
        """How many coefficients may be other than zero."""
        width, n_scores = design.n_columns, 1 if design.n_classes == 2 else design.n_classes or 0
        sparse = all(ratio == 1 for _, ratio in pairs)
        return n_scores * (min(width, design.n_rows // 2) if sparse else width)

    def check(_: None, design: Design, is_sparse: bool) -> ElasticLogisticSpec:
        settled, own = settle(base, design), params | {"random_state": params["random_state"] or 0}
        _check_active(active(design), _MOST_ACTIVE_IF_TUNED if options else _MOST_ACTIVE)
        spec = ElasticLogisticSpec(settled, penalties, EstimatorFit(estimator, key, own))
        if not options:
            return spec
        scoring = None if params["scoring"] == "warn" else params["scoring"]
        return replace(spec, rule=_k_folds(params, True, scoring, design))

    def check_speed(reading: Reading, design: Design, splits: Splits) -> None:
        size, n_scores = active(design), (design.n_classes or 0) - 1
        # With inner folds, this and a refit are both for each inner fit, which starts warm.
        each = 4e-10 * size**2 + 1e-8 * n_scores**3 if options else 3e-9 * size**2
        decline_if_slower(len(splits) * design.n_rows * each, design, splits)

    name = "tuned logistic" if options else "L1 logistic"
    reading = Reading(name, ElasticLogisticEngine, None, params[key], "approximate", check=check)
    quick = params["solver"] in ("lbfgs", "liblinear")
    return replace(reading, check_speed=check_speed) if quick else reading


def _tuned_logistic(params: Params) -> Reading:
    if isinstance(params["Cs"], Integral):
        params = params | {"Cs": np.logspace(-4, 4, whole_number(params, "Cs"))}
    given = params["l1_ratios"]
    unset = given is None or isinstance(given, str)
    ratios = [None] if unset else _listed(params, "l1_ratios", partial(number, high=1))
    inverses = _listed(params, "Cs", positive)
    options = [params | {"C": C, "l1_ratio": ratio} for C in inverses for ratio in ratios]
    if len(set(ratios)) > 1 and params["solver"] != "saga":
        raise Unsupported("only saga takes several l1_ratios")
    return elastic_logistic(params, options)


def _tuned_lasso(estimator: type, params: Params) -> Reading:
    from leaveout._engines.penalised.lasso import TunedLassoEngine, TunedLassoSpec

    ratios = _listed({"l1_ratio": 1.0} | params, "l1_ratio", partial(number, high=1))
    if isinstance(params["alphas"], str) and params["alphas"] == "warn":
        params = params | {"alphas": 100}
    if relative := isinstance(params["alphas"], Integral):
        if not all(ratios) or not number(params, "eps", high=1) > 0:
            raise Unsupported("a grid of alphas needs l1_ratio and eps above 0")
        if params["positive"]:
            require_1_9("a grid of alphas for positive coefficients")
        alphas = np.geomspace(1, params["eps"], whole_number(params, "alphas"))
    else:
        alphas = np.sort(_listed(params, "alphas", positive))[::-1]
    settings = np.array(ratios), flag(params, "fit_intercept"), flag(params, "positive")
    fit = EstimatorFit(estimator, "alphas", params)

    def check(_: None, design: Design, is_sparse: bool) -> TunedLassoSpec:
        if design.head.y.shape[1] > 1:
            raise Unsupported(f"{estimator.__name__} takes one target")
        _check_active(design.n_columns, _MOST_LASSO_COLUMNS)
        width = min(design.n_columns, design.n_rows) if min(ratios) == 1 else design.n_columns
        _check_active(width, _MOST_ACTIVE_IF_TUNED)
        rule = _k_folds(params, False, "neg_mean_squared_error", design)
        return TunedLassoSpec(alphas, relative, *settings, fit, rule)

    return Reading(
        "tuned lasso", TunedLassoEngine, None, params["alphas"], "approximate", check=check
    )


_HARMLESS = {"max_iter", "tol", "n_jobs", "random_state", "verbose"}
READERS = [
    Reader(
        LogisticRegressionCV,
        _tuned_logistic,
        {"Cs", "l1_ratios", "fit_intercept", "cv", "dual", "penalty", "scoring", "solver"}
        | {"class_weight"},
        {"use_legacy_attributes", *_HARMLESS},
        {"refit": (True,), "intercept_scaling": (1,)},
    ),
    *(
        Reader(
            estimator,
            partial(_tuned_lasso, estimator),
            {"eps", "alphas", "l1_ratio", "fit_intercept", "cv", "positive"},
            {"copy_X", *_HARMLESS},
            {"precompute": ("auto", False, True), "selection": ("cyclic", "random")}
            | {"n_alphas": ("deprecated",)},
        )
        for estimator in (LassoCV, ElasticNetCV)
    ),
]
