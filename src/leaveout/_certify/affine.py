"""Which models are affine in features that are fixed beforehand, and their coefficients."""

from collections import defaultdict
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import Binarizer, Normalizer, OneHotEncoder, PolynomialFeatures

from leaveout._certify.choices import parts_of, tolerant
from leaveout._data.arrays import to_host
from leaveout._data.dataset import Dataset
from leaveout._data.memory import require_memory
from leaveout._dispatch.pipeline import Encoding, check_pipelines, encode, unpack
from leaveout._dispatch.reader import Reading, Unsupported
from leaveout._dispatch.refitter import seeded
from leaveout._driver.study import Study
from leaveout._losses import resolve_loss
from leaveout._steps.design import Design
from leaveout._types import Floats

# The bound takes one eigendecomposition of this size, and is of no use this wide below 10⁵ rows.
MOST_COLUMNS = 4000

# Exact types, by module. Whatever their settings, these predict an affine function of their input.
_MODELS = {
    "sklearn.linear_model": """ARDRegression BayesianRidge ElasticNet ElasticNetCV HuberRegressor
        Lars LarsCV Lasso LassoCV LassoLars LassoLarsCV LassoLarsIC LinearRegression
        OrthogonalMatchingPursuit OrthogonalMatchingPursuitCV QuantileRegressor Ridge RidgeCV
        SGDRegressor TheilSenRegressor""",
    "sklearn.svm": "LinearSVR",
    "sklearn.cross_decomposition": "PLSRegression",
    "leaveout": "RidgeLOO",
}
# Unless it clips, each of these is an affine map, however it is fitted.
_SCALERS = {"sklearn.preprocessing": "MaxAbsScaler MinMaxScaler RobustScaler StandardScaler"}
_STEPS = _SCALERS | {
    "sklearn.decomposition": "PCA TruncatedSVD",
    "sklearn.feature_selection": """RFE RFECV SelectFdr SelectFpr SelectFromModel SelectFwe
        SelectKBest SelectPercentile SequentialFeatureSelector VarianceThreshold""",
}
_ROW_WISE = (Binarizer, Normalizer, OneHotEncoder, PolynomialFeatures, SimpleImputer)
_FEATURES_ONLY = Reading("transfer", Design, None, None, takes_sparse=True)


@dataclass(frozen=True)
class AffineFit:
    """A model fitted on all rows, as coefficients of all its candidate columns before scaling."""

    encoding: Encoding
    coef: Floats
    intercept: float


def split_affine(
    model: Any, data: Dataset, *, imputer_allowed: bool
) -> tuple[list[Any], list[Any]]:
    """The steps that make the candidate columns, and the affine rest, which ends in the model."""
    check_pipelines(model)
    steps, final, _ = unpack(model)
    if not _listed(final, _MODELS):
        raise Unsupported(f"{type(final).__name__} is not known to be a linear model")
    if getattr(data.X, "shape", (0,))[1:] > (MOST_COLUMNS,):
        raise Unsupported(f"X has more than {MOST_COLUMNS:,} columns")
    front, rest = [step for step in steps if step not in (None, "passthrough")], [final]
    while front and _listed(front[-1], _STEPS) and not getattr(front[-1], "clip", False):
        rest.insert(0, front.pop())

    _check_fixed(front, set(), imputer_allowed)
    return front, rest


def _check_fixed(steps: list[Any], ahead: set[type], imputer_allowed: bool) -> set[type]:
    """Raise unless the steps are a fixed map and then an affine one. Returns what has learnt."""
    for step in steps:
        kind = type(step)
        if kind is Pipeline:
            ahead = _check_fixed([inner for _, inner in step.steps], ahead, imputer_allowed)
        elif kind is ColumnTransformer:
            branches = [step.remainder, *(inner for _, inner, _ in step.transformers)]
            ahead = ahead.union(*(_check_fixed([b], ahead, imputer_allowed) for b in branches))
        elif not hasattr(step, "fit"):
            continue
        elif _listed(step, _SCALERS) and not getattr(step, "clip", False):
            ahead = ahead | {kind}
        elif kind not in _ROW_WISE or ahead - {OneHotEncoder}:
            raise Unsupported(f"the columns that {kind.__name__} makes depend on the rows")
        elif kind is SimpleImputer and (step.add_indicator or step.strategy != "constant"):
            if step.add_indicator or step.strategy != "mean":
                raise Unsupported("SimpleImputer learns more than a mean")
            if not imputer_allowed:
                raise Unsupported('a mean imputer is covered only if method="transfer" is named')
            ahead = ahead | {kind}
        elif kind is OneHotEncoder:
            if step.min_frequency is not None or step.max_categories is not None:
                raise Unsupported("OneHotEncoder learns which levels are rare")
            ahead = ahead | {kind}
        elif kind in (Binarizer, Normalizer) and ahead:
            raise Unsupported(f"{kind.__name__} may depend on which levels are one-hot encoded")
    return ahead


def keeps_span(step: Any) -> bool:
    """Whether the bound sees the same columns with this step as without it."""
    return all(
        type(part) is Pipeline
        or _listed(part, _SCALERS)
        or (type(part) is SimpleImputer and part.strategy == "mean")
        for part in parts_of(step)
    )


def fit_affine(model: Any, data: Dataset, *, imputer_allowed: bool = False) -> AffineFit:
    """Fit `model` on all rows, or raise `Unsupported` if it is not known to be affine."""
    model = seeded(tolerant(model), data.seed)
    front, rest = split_affine(model, data, imputer_allowed=imputer_allowed)
    fit = _by_engine(model, data, rest) or _by_scikit_learn(front, rest, data)

    # Which levels an encoder drops or ignores may depend on all rows, so the bound must see all.
    front, widened = clone(front), False
    for encoder in (part for step in front for part in parts_of(step)):
        if type(encoder) is OneHotEncoder:
            ignores = not isinstance(encoder.categories, str) and encoder.handle_unknown != "error"
            widened |= ignores or encoder.drop is not None
            encoder.set_params(drop=None, categories="auto" if ignores else encoder.categories)
    if not widened:
        return fit
    every = _checked(encode(front, _FEATURES_ONLY, data, data.blocks))
    values = defaultdict(list)
    for column, value in zip(fit.encoding.design.columns, fit.coef, strict=True):
        values[column.name].append(value)
    coef = [(values[column.name] or [0.0]).pop(0) for column in every.design.columns]
    return AffineFit(every, np.array(coef), fit.intercept)


def _by_engine(model: Any, data: Dataset, rest: list[Any]) -> AffineFit | None:
    # After any other step, such as a selector, an engine's columns need not be all the candidates.
    if type(rest[-1]) not in (Ridge, LinearRegression) or not all(map(keeps_span, rest[:-1])):
        return None
    study = Study(model, [{}], data, resolve_loss(None, data.labels))
    encoding = _checked(study.route(0).encoding)
    if (fit := study.fitted(0).coefficients) is None or not np.isfinite(fit.slopes).all():
        return None
    coef = fit.slopes[0, 0]
    return AffineFit(encoding, coef, float(fit.at_pivot[0, 0] - coef @ fit.pivot))


def _by_scikit_learn(front: list[Any], rest: list[Any], data: Dataset) -> AffineFit:
    encoding = _checked(encode(front, _FEATURES_ONLY, data, data.blocks))
    design = encoding.design
    X, steps = design.whole.X, design.steps
    prepare = steps.full.apply if steps.refitted else lambda table: table
    if steps.refitted:
        require_memory(float(design.n_rows) * design.n_columns, "The scaled table")
    elif not encoding.is_sparse:
        X = np.array(to_host(X), dtype=float)  # A copy, since a model may write to it.
    fitted: Pipeline = make_pipeline(*clone(rest)).fit(prepare(X), design.whole.y[:, 0])

    # The coefficients come from a long step along each column.
    origin = design.pivot
    reach = np.nan_to_num(np.abs(to_host(design.head.X[:64]).astype(float))).max(axis=0)
    points = origin + np.vstack([np.zeros_like(origin), np.diag(np.where(reach > 0, reach, 1.0))])
    lengths = np.diag(points[1:]) - origin
    values = np.ravel(fitted.predict(prepare(points)))
    coef = (values[1:] - values[0]) / lengths
    return AffineFit(encoding, coef, float(values[0] - origin @ coef))


def _checked(encoding: Encoding) -> Encoding:
    # An error and not a change of method, since how many levels there are depends on the sample.
    if encoding.design.n_columns > MOST_COLUMNS:
        raise ValueError(
            f"The model sees {encoding.design.n_columns:,} columns, and the bound for linear "
            f'models takes at most {MOST_COLUMNS:,}. Use method="averaged".'
        )
    return encoding


def _listed(estimator: Any, table: dict[str, str]) -> bool:
    kind = type(estimator)
    return any(
        kind.__name__ in names.split() and kind is getattr(import_module(module), kind.__name__)
        for module, names in table.items()
    )
