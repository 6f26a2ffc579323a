"""`certify`: check the question, choose the method, and put the answer into words."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from leaveout._certify.affine import fit_affine
from leaveout._certify.averaged import averaged
from leaveout._certify.choices import subset_cost
from leaveout._certify.question import (
    MEASURES,
    Answer,
    Question,
    check_class_count,
    check_count,
    checked_range,
)
from leaveout._certify.result import Certificate, rounded
from leaveout._certify.stability import knn_stability, ridge_stability
from leaveout._certify.transfer import transfer
from leaveout._dispatch.reader import Unsupported
from leaveout._driver.study import Study
from leaveout._losses import Loss
from leaveout._notes import Note

METHODS = ("auto", "transfer", "averaged", "stability")


def certify(
    model: Any,
    X: Any,
    y: Any,
    *,
    y_range: tuple[float, float] | None = None,
    confidence_level: float = 0.95,
    alternative: str | None = None,
    method: str = "auto",
    loss: str | None = None,
    groups: Any = None,
    cv: None = None,
    x_bound: float | None = None,
    n_classes: int | None = None,
    chosen_from: int | None = None,
    n_jobs: int | None = None,
    rng: Any = None,
) -> Certificate:
    """Bound the risk of a fitted model, for every population and at every sample size.

    Parameters
    ----------
    model : estimator
        A scikit-learn regressor, classifier or pipeline. It is copied and never changed.
    X, y
        As for `loo`. The rows must be independent draws from one population; their order does
        not matter. For ridge, X may be a memory map or a Dask collection.
    y_range : (low, high)
        For a regressor, limits that the target cannot leave. They must not be read off the sample.
    confidence_level : float
        To choose among m guarantees afterwards, give each 1 − (1 − confidence_level) / m.
    alternative : {"two-sided", "less"}, optional
        Whether to bound the risk from below too. By default only "stability" does. "averaged" can
        only under the 0-1 loss.
    method : {"auto", "transfer", "averaged", "stability"}
        "transfer" is for a linear model under the squared loss, fitted on all rows, however it was
        tuned. "averaged" is for any model, and is about a mixture of 16 fits on growing parts of
        the rows. "stability" is two-sided, for a bare `KNeighborsClassifier` or a bare
        ``Ridge(fit_intercept=False)`` with settings fixed beforehand. "auto" takes "transfer" for
        linear models, "stability" for that classifier, and otherwise "averaged".
    loss : {"squared", "absolute", "zero_one", "brier"}, optional
        By default "squared" for a regressor and "zero_one" for a classifier.
    groups : array-like, optional
        Labels of independent groups of rows. The bound is then on a new group's mean loss, and
        the method is "averaged".
    cv : None
        Splits are refused: the proofs need independent rows or groups, and split them themselves.
    x_bound : float, optional
        For ridge with "stability": a limit on the Euclidean length of any row of X.
    n_classes : int, optional
        The number of classes in the population. Declaring 2 tightens the bound for kNN. With more,
        the Brier score is the sum over the classes, and not half of it.
    chosen_from : int, optional
        If X's columns were picked after a look at these rows, the number they were picked from.
        The bound pays for that choice, as it does for the columns that a ColumnTransformer names.
    n_jobs : int, optional
        Threads for the passes over the rows.
    rng : int or numpy.random.Generator, optional
        Seeds the split of the rows. By default a fresh seed is drawn, as the proofs require, and
        the result's `seed` repeats it. The best of several seeds is no guarantee.

    Returns
    -------
    Certificate
        With `low`, `high`, the `predictor` that they are about, and the `assumptions`.

    Raises
    ------
    ValueError
        If a row breaks `y_range`, `x_bound` or `n_classes`, or no proof covers the `method` named,
        or the model holds a part that is already fitted.

    Notes
    -----
    For ridge, "transfer" costs three passes over the rows and O(d²) memory. "averaged" costs
    about as much as seven fits on all rows, if the time of a fit is in proportion to its rows.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> g = certify(Ridge(alpha=0.1), X, y, y_range=(0, 400))
    >>> g.method, bool(g.high < y.var())
    ('transfer', True)
    """
    if cv is not None:
        raise ValueError(
            f"certify takes no cv, such as this {type(cv).__name__}: its proofs need independent "
            "rows, and split them at random. Rows that lie in time or space are not independent. "
            "Use loo for an error bar, or pass independent series or regions as groups."
        )
    if alternative not in (None, "two-sided", "less"):
        raise ValueError(f'alternative={alternative!r} is unknown. Choose "two-sided" or "less".')
    if method not in METHODS:
        raise ValueError(f"method={method!r} is unknown. Choose from {', '.join(METHODS)}.")
    if not isinstance(confidence_level, Real) or not 0 < 1 - confidence_level < 1:
        raise ValueError(
            f"confidence_level must lie strictly between 0 and 1, not {confidence_level!r}."
        )
    study = Study.of(model, X, y, loss=loss, groups=groups, n_jobs=n_jobs, rng=rng)
    data, scorer = study.data, study.loss
    classifier = data.labels.classes is not None
    if scorer.name not in MEASURES:
        choices = '"zero_one" or "brier"' if classifier else '"squared" or "absolute"'
        raise ValueError(
            f"A guarantee needs a loss with a known bound, and the {scorer.name} loss has none. "
            f"Use {choices}."
        )
    if n_classes is not None:
        check_class_count(n_classes, data.labels)
        if scorer.name == "brier":
            scorer = _brier_among(n_classes, scorer)
    budget = -math.log1p(-float(confidence_level))
    if chosen_from is not None:
        n_columns = data.head.X.shape[-1]
        check_count("chosen_from", chosen_from, n_columns)
        budget += subset_cost(n_columns, chosen_from)
    limits = None if classifier else checked_range(y_range, data.labels)
    unit = "row" if groups is None else "group"
    question = Question(study.model, data, scorer, limits, budget, unit, alternative)
    answer = _answer(question, method, x_bound, n_classes)
    answer = replace(answer, low=0.0) if alternative == "less" else answer
    return _certificate(question, answer, float(confidence_level))


def _brier_among(n_classes: int, loss: Loss) -> Loss:
    """The Brier score on the scale for the population's classes, not for those of the sample."""
    upper = 1.0 if n_classes == 2 else 2.0
    return replace(loss, upper=upper, function=lambda *pair: loss(*pair) * upper / loss.upper)


def _answer(
    question: Question, method: str, x_bound: float | None, n_classes: int | None
) -> Answer:
    """The choice must rest on the kind of model and data, never on the values in the rows."""
    if method == "averaged":
        return averaged(question)
    try:
        if question.y_range is None and method != "transfer":
            return knn_stability(question, n_classes)
        if method == "stability":
            return ridge_stability(question, x_bound)
        question.require("squared")
        question.require_enough()
        imputing = method == "transfer" or not question.data.blocks.resident
        fit = fit_affine(question.model, question.data, imputer_allowed=imputing)
    except Unsupported as reason:
        if method != "auto":
            raise ValueError(
                f'method="{method}" does not apply: {reason}. Use method="auto" or "averaged".'
            ) from None
        message = (
            "The guarantee is about a mixture of fits, the result's predictor. No bound on the "
            f"single fit to all rows applies: {reason}."
        )
    else:
        return transfer(question, fit)
    answer = averaged(question)
    return replace(answer, notes=(Note("averaged_instead", message), *answer.notes))


def _certificate(question: Question, answer: Answer, level: float) -> Certificate:
    limits = f"at most {rounded(answer.high, up=True)}"
    if answer.low > 0:
        limits = f"between {rounded(answer.low, up=False)} and {rounded(answer.high, up=True)}"
    where = "on new rows" if question.unit == "row" else "on new groups, each counting equally,"
    measure = MEASURES[question.loss.name]
    if question.loss.name == "brier":
        measure += f" ({'half ' * (question.loss.upper == 1)}the sum over the classes)"
    statement = (
        f"With probability at least {100 * level:.10g}%, the {measure} "
        f"{where} of {answer.subject} is {limits}."
    )
    assumptions = [
        f"The {question.unit}s are independent draws from the population that new ones come from."
    ]
    if question.y_range is not None:
        low, high = question.y_range
        assumptions.append(f"The target always lies between {low:.12g} and {high:.12g}.")
    assumptions += [
        *answer.assumptions,
        "This bound was not picked as the lowest of several, unless the level allows for that.",
    ]

    notes, (baseline, constant) = answer.notes, _baseline(question)
    if answer.high >= baseline:
        message = (
            f"The guarantee is no better than always predicting {constant}, which scores "
            f"{baseline:.4g} on these rows. More rows would tighten it"
            f"{'' if question.y_range is None else ', as would a narrower y_range'}."
        )
        notes += (Note("no_better_than_constant", message),)
    return Certificate(
        low=float(answer.low),
        high=float(answer.high),
        confidence_level=level,
        predictor=answer.predictor,
        method=answer.method,
        loss=question.loss.name,
        statement=statement,
        assumptions=tuple(assumptions),
        baseline=baseline,
        y_range=question.y_range,
        n_rows=question.data.n_rows,
        seed=question.data.seed,
        notes=notes,
    )


def _baseline(question: Question) -> tuple[float, str]:
    """The sample's risk under the best constant prediction, and what that constant is."""
    y, groups, loss = question.data.labels.y, question.data.splits.groups, question.loss
    if loss.name == "squared" and groups is None:
        return float(y.var(axis=0).mean()), "the mean"  # This leaves a Dask array on its workers.
    weights = np.ones(len(y)) if groups is None else 1 / np.bincount(groups)[groups]
    if loss.name == "squared":
        best, name = np.average(y, axis=0, weights=weights), "the mean"
    elif loss.name == "absolute":
        best = np.quantile(y, 0.5, axis=0, weights=weights, method="inverted_cdf")
        name = "the median"
    else:
        best = np.bincount(y, weights) / weights.sum()
        name = "the commonest class" if loss.binary else "the classes' shares"
    losses = loss(y, np.broadcast_to(best, (len(y), len(best))))
    return float(np.average(losses, weights=weights)), name
