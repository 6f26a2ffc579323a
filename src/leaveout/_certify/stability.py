"""The method "stability": the leave-one-out risk, give or take a half-width known beforehand."""

from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier

from leaveout import bounds
from leaveout._certify.affine import fit_affine
from leaveout._certify.leave_many_out import LeaveManyOut
from leaveout._certify.question import Answer, Question, row_name
from leaveout._certify.transfer import linear_predictor
from leaveout._data.arrays import to_host
from leaveout._data.blocks import Block
from leaveout._dispatch.reader import Unsupported, read_model
from leaveout._driver.evaluation import evaluate
from leaveout._driver.study import Study
from leaveout.predictors import NeighborsPredictor

# Rows that were scaled to a length can exceed it by rounding.
_ROUNDING = 1e-12
# Of delta. The half-width gets the rest, since it grows much faster as its share shrinks.
_SHARE_LEAVING_MANY_OUT = 1 / 3


def knn_stability(question: Question, n_classes: int | None) -> Answer:
    model, data, classes = question.model, question.data, question.data.labels.classes
    if type(model) is not KNeighborsClassifier:
        raise Unsupported("among classifiers, only a bare KNeighborsClassifier is covered")
    reading = read_model(model)
    k, weighted = reading.value, reading.spec.by_distance
    question.require("zero_one")
    assert classes is not None
    if data.n_rows < k + 2:
        raise ValueError(
            f"This guarantee needs at least n_neighbors + 2 = {k + 2} rows, but there are "
            f"{data.n_rows}."
        )
    data.blocks.in_memory("A certified kNN classifier keeps its rows, so it", "use loo")
    study = Study(model, [{}], data, question.loss, "exact")
    encoding, risk = study.route(0).encoding, evaluate(study, 0).risk
    predictor = NeighborsPredictor(encoding.stages, classes)._expecting(data)
    predictor._keep(encoding.design, reading.spec, k, data.seed)
    share = 0.0 if weighted else _SHARE_LEAVING_MANY_OUT
    width = bounds.knn_half_width(
        data.n_rows, k=k, delta=(1 - share) * question.delta, n_classes=n_classes, weighted=weighted
    )
    assumptions = [
        f"k = {k}, the metric and any scaling of X were fixed without looking at these rows."
    ]
    if n_classes == 2:
        assumptions.append("The population has only two classes.")
    subject = "the classifier fitted on all rows, with ties in distance settled by random tags,"
    low, high = max(risk - width, 0.0), min(risk + width, 1.0)
    if share:
        high = min(high, _leaving_many_out(study, k, question.budget - np.log(share)))
    return Answer("stability", min(low, high), high, predictor, subject, tuple(assumptions))


def _leaving_many_out(study: Study, k: int, budget: float) -> float:
    data, y = study.data, np.asarray(study.labels.y)
    bound = LeaveManyOut(data.n_rows, k, budget)
    engine, local = replace(study, grid=[{"n_neighbors": bound.depth}]).engine(0)
    design, ranked = engine.design, engine.neighbour_pairs(local)
    assert ranked is not None
    blocks = design.whole.split(bound.depth * (design.n_classes or 1))
    total = sum(bound.errors(y[ranked(block)[0]] != block.y[:, None]).sum() for block in blocks)
    return bound.high(total / data.n_rows)


def ridge_stability(question: Question, x_bound: float | None) -> Answer:
    model, data, n = question.model, question.data, question.data.n_rows
    if type(model) is not Ridge:
        raise Unsupported("the model is neither a bare Ridge nor a bare KNeighborsClassifier")
    lam = read_model(model).value / (n - 1)
    if model.fit_intercept or lam == 0:
        raise Unsupported("Ridge needs fit_intercept=False and alpha > 0")
    question.require("squared")
    assert question.y_range is not None
    if x_bound is None:
        raise ValueError(
            'method="stability" for ridge needs x_bound: a limit on the Euclidean length of any '
            "row of X. The sample's longest row does not qualify."
        )
    given = {"lam": lam, "x_bound": x_bound, "y_bound": max(map(abs, question.y_range))}
    widths = bounds.ridge_half_widths(n, delta=question.delta, **given)
    # Leave-one-out fits have n − 1 rows, so the fit with the same λ on n rows has a larger alpha.
    fit = fit_affine(clone(model).set_params(alpha=lam * n), data)
    design = fit.encoding.design
    for found in design.blocks.map(partial(_first_long_row, x_bound), design.n_columns):
        if found is not None:
            raise ValueError(
                f"X has length {found[1]} at {row_name(found[0], data.labels)}, more than "
                f"x_bound={x_bound}. Give a bound that no row of the population can exceed."
            )
    risk, width = evaluate(Study(model, [{}], data, question.loss), 0).risk, min(widths.values())
    return Answer(
        "stability",
        max(risk - width, 0.0),
        min(risk + width, widths["largest_loss"]),
        linear_predictor(fit, data, (-np.inf, np.inf)),
        f"ridge fitted on all rows with alpha = {lam * n:.6g}",
        (
            f"No row of X is ever longer than {x_bound:g}.",
            "alpha and any scaling of X were fixed without looking at these rows.",
        ),
    )


def _first_long_row(x_bound: float, block: Block) -> tuple[int, float] | None:
    lengths = np.linalg.norm(to_host(block.X).astype(float, copy=False), axis=1)
    long = np.flatnonzero(lengths > x_bound * (1 + _ROUNDING))
    return (int(block.positions[long[0]]), float(lengths[long[0]])) if len(long) else None
