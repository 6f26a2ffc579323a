"""Estimators that tune themselves by leave-one-out in `fit`."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from leaveout._data.arrays import off_device, to_host
from leaveout._data.targets import group_codes
from leaveout._dispatch.reader import OWN_READERS, Params, Reader, Reading
from leaveout._dispatch.searches import InnerSearch, loss_rule
from leaveout._driver.grid import first_least, grid_risks, target_risks
from leaveout._driver.study import Study
from leaveout._engines.ridge import RidgeEngine
from leaveout._engines.ridge.tall import TallRidge
from leaveout._stored import Stored, Voting
from leaveout._types import Array, Floats

_ALPHAS = tuple(float(10 ** (power / 4)) for power in range(-16, 17))
_NEIGHBOURS = (1, 3, 5, 7, 9, 13, 17, 23, 31, 41, 55, 75)
_NEIGHBOUR_RULE = {"n_neighbors", "weights", "metric", "loss"}


class _SelfTuning(Stored):
    loss: Any
    n_jobs: int | None

    def _study(
        self, model: Any, name: str, values: Sequence[Any], X: Any, y: Any, **options: Any
    ) -> Study:
        if not len(values):
            raise ValueError(f"There is no {name} to try on {X.shape[0]} sample(s).")
        grid = [{name: value} for value in values]
        return Study.of(
            model, X, y, grid=grid, loss=self.loss, method="exact", n_jobs=self.n_jobs, **options
        )

    def _checked_rows(self, X: Any, y: Any, **options: bool) -> tuple[Array, Array]:
        return validate_data(self, off_device(X), off_device(y), accept_sparse="csr", **options)

    def _checked(self, X: Any) -> Array:
        check_is_fitted(self)
        return validate_data(self, off_device(X), accept_sparse="csr", reset=False)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class RidgeLOO(MultiOutputMixin, RegressorMixin, _SelfTuning):
    """Ridge regression with the alpha of least exact leave-one-out risk.

    Parameters
    ----------
    alphas : sequence of float
        Each 0 or more. The default has four a decade, from 1e-4 to 1e4.
    fit_intercept : bool
    loss, cv, n_jobs
        As for `loo`.
    alpha_per_target : bool
        Choose for each column of a two-dimensional y apart. `alpha_`, `risk_` and `risks_` then
        end in an axis of targets.

    Attributes
    ----------
    alpha_ : float
    coef_, intercept_ : as for ``Ridge``
    risks_ : array
        The held-out risk of each alpha.
    risk_ : float
        The least of them, which is optimistic.
    """

    __module__ = "leaveout"
    alpha_: float | Floats
    risk_: float | Floats

    def __init__(
        self,
        alphas: Sequence[float] = _ALPHAS,
        *,
        fit_intercept: bool = True,
        loss: Any = None,
        cv: Any = None,
        n_jobs: int | None = None,
        alpha_per_target: bool = False,
    ) -> None:
        self.alphas = alphas
        self.fit_intercept = fit_intercept
        self.loss = loss
        self.cv = cv
        self.n_jobs = n_jobs
        self.alpha_per_target = alpha_per_target

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"alpha_per_target": False} | state)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose alpha, holding out together the rows of each of `groups`, and fit on all rows."""
        X, y = self._checked_rows(X, y, multi_output=True, y_numeric=True)
        if isinstance(sample_weight, int | float):
            sample_weight = np.full(len(y), sample_weight)
        model, alphas = Ridge(fit_intercept=self.fit_intercept), np.ravel(self.alphas).tolist()
        study = self._study(
            model, "alpha", alphas, X, y, sample_weight=sample_weight, groups=groups, cv=self.cv
        )
        engine = study.engine(0)[0]
        assert isinstance(engine, RidgeEngine)
        self.risks_ = _ridge_risks(study, engine, self.alpha_per_target and y.ndim > 1)
        best = first_least(self.risks_)
        if best.ndim:
            self.alpha_, self.risk_ = np.array(alphas)[best], self.risks_[best, range(len(best))]
        else:
            self.alpha_, self.risk_ = alphas[best], float(self.risks_[best])
        fit = engine.coefficients_by_target(np.broadcast_to(best, study.labels.y.shape[1]))
        slopes = fit.slopes[0]
        level = (fit.at_pivot[0] - slopes @ fit.pivot) * self.fit_intercept
        self.coef_ = slopes[0] if y.ndim == 1 else slopes
        self.intercept_ = float(level[0]) if y.ndim == 1 else level
        return self

    def predict(self, X: Any) -> Floats:
        """The predictions for the rows of X."""
        return self._checked(X) @ self.coef_.T + self.intercept_


def _ridge_risks(study: Study, engine: RidgeEngine, by_target: bool) -> Floats:
    plain = study.loss.name == "squared" and study.data.splits.by_row
    if plain and isinstance(engine, TallRidge) and not study.labels.flat:
        risks = engine.squared_errors(by_target)
        if not np.isnan(risks).any():
            return risks
    return target_risks(study) if by_target else grid_risks(study).risks


class _NeighborsLOO(_SelfTuning, Voting):
    def __init__(
        self,
        n_neighbors: Sequence[int] = _NEIGHBOURS,
        *,
        weights: str = "uniform",
        metric: str = "euclidean",
        loss: Any = None,
        n_jobs: int | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.metric = metric
        self.loss = loss
        self.n_jobs = n_jobs
        self.random_state = random_state

    def _fit(self, kind: type, X: Array, y: Array, groups: Any) -> Self:
        largest = 1 if groups is None else np.bincount(group_codes(to_host(groups))).max()
        ks = np.ravel(self.n_neighbors).tolist()
        self.candidates_ = [k for k in ks if k <= X.shape[0] - largest]
        model = kind(weights=self.weights, metric=self.metric)
        study = self._study(
            model, "n_neighbors", self.candidates_, X, y, groups=groups, rng=self.random_state
        )
        found = grid_risks(study)
        self.risks_, self.risk_, best = found.risks, found.best.risk, found.best.candidate
        route, self.n_neighbors_ = study.route(best), self.candidates_[best]
        self._keep(route.encoding.design, route.reading.spec, self.n_neighbors_, study.data.seed)
        return self


class KNeighborsClassifierLOO(ClassifierMixin, _NeighborsLOO):
    """A neighbour vote with the k of least exact leave-one-out risk.

    It predicts with the same tie rule that the risks were measured with.

    Parameters
    ----------
    n_neighbors : sequence of int
        The values to try. Those above the number of rows that a fold keeps are passed over.
    weights : {"uniform", "distance"}
    metric : {"euclidean", "manhattan", "cosine"}
    loss, n_jobs
        As for `loo`.
    random_state : int
        Seeds the choice among equally near neighbours.

    Attributes
    ----------
    n_neighbors_ : int
    candidates_, risks_ : the values tried, and the held-out risk of each
    risk_ : float
        The least risk, which is optimistic.
    classes_ : array
    """

    __module__ = "leaveout"

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Choose k, holding out together the rows of each of `groups`, and keep the rows."""
        X, y = self._checked_rows(X, y)
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        return self._fit(KNeighborsClassifier, X, y, groups)

    def predict_proba(self, X: Any) -> Floats:
        """Each class's share of the vote, for the rows of X."""
        return self._votes(self._checked(X))

    def predict(self, X: Any) -> np.ndarray:
        """The class with the most votes, or the first of several."""
        votes = self._votes(self._checked(X))
        return self.classes_[votes.argmax(axis=1)]


class KNeighborsRegressorLOO(MultiOutputMixin, RegressorMixin, _NeighborsLOO):
    """A neighbour average with the k of least exact leave-one-out risk.

    The parameters and attributes are those of `KNeighborsClassifierLOO`, less `classes_`.
    """

    __module__ = "leaveout"

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Choose k, holding out together the rows of each of `groups`, and keep the rows."""
        X, y = self._checked_rows(X, y, multi_output=True, y_numeric=True)
        self._flat = y.ndim == 1
        return self._fit(KNeighborsRegressor, X, y, groups)

    def predict(self, X: Any) -> Floats:
        """The predictions for the rows of X."""
        outputs = self._votes(self._checked(X))
        return outputs[:, 0] if self._flat else outputs


def _read_ridge(params: Params) -> Reading:
    grid = [{"alpha": alpha} for alpha in np.ravel(params["alphas"]).tolist()]
    model = Ridge(fit_intercept=params["fit_intercept"])
    return InnerSearch(model, grid, partial(loss_rule, params["loss"])).reading()


def _read_neighbors(kind: type, params: Params) -> Reading:
    grid = [{"n_neighbors": k} for k in np.ravel(params["n_neighbors"]).tolist()]
    model = kind(weights=params["weights"], metric=params["metric"])
    return InnerSearch(model, grid, partial(loss_rule, params["loss"], weighted=False)).reading()


OWN_READERS[RidgeLOO] = Reader(
    RidgeLOO,
    _read_ridge,
    {"alphas", "fit_intercept", "loss"},
    {"n_jobs"},
    {"cv": (None,), "alpha_per_target": (False,)},
)
OWN_READERS.update(
    (own, Reader(own, partial(_read_neighbors, kind), _NEIGHBOUR_RULE, {"n_jobs", "random_state"}))
    for own, kind in [
        (KNeighborsClassifierLOO, KNeighborsClassifier),
        (KNeighborsRegressorLOO, KNeighborsRegressor),
    ]
)
