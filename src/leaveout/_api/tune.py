"""`tune`: the held-out error of every setting in a grid."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import ParameterGrid

from leaveout._api.loo import LooResult
from leaveout._api.result import Panel, Plottable
from leaveout._api.scoring import Score, score_name
from leaveout._api.selection import ChoiceRule
from leaveout._data.per_row import frozen
from leaveout._driver.evaluation import evaluate
from leaveout._driver.grid import GridRisks, standard_error
from leaveout._driver.nested import nest, nest_by, with_choices
from leaveout._driver.predictor import Predictor, make_predictor
from leaveout._driver.study import Study
from leaveout._losses import resolve_loss
from leaveout._notes import Note
from leaveout._text import figure
from leaveout._types import Floats, Mask

Grid = Mapping[str, Any] | Sequence[Mapping[str, Any]]
_COUNTS = ("degree", "k", "max_depth", "min_samples_leaf", "n_components", "n_neighbors")


def tune(
    model: Any,
    param_grid: Grid,
    X: Any,
    y: Any,
    *,
    loss: str | Callable[..., Any] | None = None,
    groups: Any = None,
    cv: Any = None,
    sample_weight: Any = None,
    method: str = "auto",
    n_jobs: int | None = None,
    rng: Any = 0,
    score: Score | None = None,
    rule: str = "best",
    **score_options: Any,
) -> "TuneResult":
    """Find the setting of `model` with the least held-out risk, or the best score.

    All values of alpha, or of k, share one factorisation or one search. The least risk of a grid
    is optimistic: `TuneResult.nested` gives the risk of the whole procedure.

    Parameters
    ----------
    model : scikit-learn estimator or pipeline
    param_grid : dict or list of dicts
        Parameter names and the values to try, as for ``GridSearchCV``.
    X, y, loss, groups, cv, sample_weight, method, n_jobs, rng
        As for `loo`.
    score : str, optional
        Choose by this score of `LooResult.score`. The best calibration slope is the nearest to 1.
    rule : {"best", "one_se"}
        "one_se" takes the simplest candidate within one standard error of the best: the largest
        alpha or number of neighbours, the least C, depth or number of components, and so on.
    **score_options
        ``threshold``, ``target`` or ``positive``, as for `LooResult.score`.

    Returns
    -------
    TuneResult

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> tune(Ridge(), {"alpha": [0.001, 0.01, 0.1, 1]}, X, y).best_params
    {'alpha': 0.01}
    """
    grid = grid_candidates(param_grid)
    selection = ChoiceRule(score, rule, score_options)
    selection.check(grid)
    study = Study.of(model, X, y, loss, groups, cv, sample_weight, method, n_jobs, rng, grid)
    found = selection.tune(study)
    found = replace(found, best=found.best.noting(*_edge_notes(grid, found.best.candidate)))
    result = TuneResult(LooResult.of(study, found.best), tuple(grid), found, selection)
    if not study.data.owned:
        _ = result.best_estimator  # Fit it now: the caller may go on to change X.
    return result


@dataclass(frozen=True, eq=False, repr=False)
class TuneResult(Plottable):
    """The risks of a grid's candidates, in the order of ``ParameterGrid``.

    Attributes
    ----------
    best_result : LooResult
        The held-out result of the best candidate, as if it had been fixed beforehand.
    """

    best_result: LooResult
    _candidates: tuple[dict[str, Any], ...]
    _grid: GridRisks
    _selection: ChoiceRule
    _nested: dict[tuple[int | None, str | None], LooResult] = field(default_factory=dict)

    @property
    def params(self) -> list[dict[str, Any]]:
        """Each candidate's settings."""
        return [dict(params) for params in self._candidates]

    @property
    def risks(self) -> Floats:
        """Each candidate's held-out risk."""
        return frozen(self._grid.risks)

    @property
    def risk_errors(self) -> Floats:
        """A bound on the error of each risk. Large jobs only bound a candidate that cannot win."""
        return frozen(self._grid.errors)

    @property
    def scores(self) -> Floats | None:
        """Each candidate's `score`, NaN where it is undefined; None if the risk made the choice."""
        return frozen(self._grid.scores)

    @cached_property
    def standard_errors(self) -> Floats:
        """That of each score, or else of each risk. For a large X, only the best risk has one."""
        errors, best = self._grid.standard_errors.copy(), self.best_result
        if self.scores is None:
            if (study := best._study) is not None and study.data.owned:
                for candidate in np.flatnonzero(np.isnan(errors)).tolist():
                    errors[candidate] = standard_error(study, evaluate(study, candidate).losses)
            if np.isnan(errors[self.best_index]):
                errors[self.best_index] = best._standard_error
        return frozen(errors)

    @property
    def exact(self) -> Mask:
        """Which risks are exact."""
        return self.risk_errors == 0

    @property
    def best_index(self) -> int:
        """The chosen candidate; by default the first with the least risk."""
        return self._grid.best.candidate

    @property
    def best_params(self) -> dict[str, Any]:
        """The settings of the best candidate."""
        return dict(self._candidates[self.best_index])

    @property
    def best_risk(self) -> float:
        """The chosen candidate's risk. It is optimistic; see `nested`."""
        return self.best_result.risk

    @property
    def method(self) -> str:
        """How the best candidate's risk was computed."""
        return self.best_result.method

    @property
    def notes(self) -> tuple[Note, ...]:
        """Doubts about the best candidate and the grid."""
        return self.best_result.notes

    @cached_property
    def best_estimator(self) -> Any:
        """The model with `best_params`, fitted on all rows.

        Ridge and least squares get the engine's `coef_` and `intercept_`, without the solver's
        by-products such as `n_iter_`. Neighbours on rows that are not in memory give None.
        """
        return self.best_result._data_study().fitted(self.best_index).estimator

    def predictor(self) -> Predictor:
        """`best_estimator`, to predict new rows and to store; see `LooResult.predictor`.

        For intervals that allow for the choice among many candidates, use ``nested().predictor()``.
        """
        best = self.best_result
        return make_predictor(self.best_estimator, best._run.outputs, best._labels, best._splits)

    def nested(self, *, max_folds: int | None = None, loss: str | None = None) -> LooResult:
        """The held-out result of tuning and fitting, with the choice redone without each fold.

        Past a size (for ridge, rows² × candidates above 10⁹) the choice is redone for a seeded
        sample of rows, whose mean extra loss is added to the risk. A choice by a `score` or by
        "one_se" is then redone without each of some blocks of rows. A note says so.

        Parameters
        ----------
        max_folds : int, optional
            Redo the choice this many times, exactly, whatever it costs.
        loss : str, optional
            Give the result in this loss. The choice still goes by that of `tune`, so a model that
            is tuned by the smooth "brier" can be judged by "zero_one".
        """
        if max_folds is not None and max_folds < 1:
            raise ValueError(f"max_folds must be at least 1, got {max_folds!r}.")
        study = self.best_result._unchanged_study()
        if (max_folds, loss) not in self._nested:
            best, choose = self._grid.best, self._selection if len(study.grid) > 1 else None
            judge, plain = study, self.best_result
            if loss not in (None, plain.loss):
                judge = study.rescored(resolve_loss(loss, study.data.labels))
                best = evaluate(judge, best.candidate).noting(*best.notes)
                choose = None if choose is None else replace(choose, loss=study.loss)
                plain = LooResult.of(judge, best)
            if choose is None or choose.is_plain:
                nested = nest(study, self._grid, max_folds, judge, best)
            elif study.data.splits.is_forward:
                nested = with_choices(judge, best, choose.forward_choices(study))
            else:
                nested = nest_by(judge, best, choose, max_folds)
            self._nested[max_folds, loss] = LooResult.of(
                judge, nested, _plain=plain, _choose=choose
            )
        return self._nested[max_folds, loss]

    def to_frame(self) -> pd.DataFrame:
        """One row for each candidate: its settings, its risk, whether exact, and any score."""
        frame = pd.DataFrame(self.params).assign(risk=self.risks, exact=self.exact)
        if self._selection.score is not None:
            frame[score_name(self._selection.score)] = self.scores
        return frame

    def _panels(self, *, several: bool = True) -> list[Panel]:
        from leaveout._plots.style import RiskScale
        from leaveout._plots.tuning import draw_tuning

        score = self._selection.score
        draw = partial(
            draw_tuning,
            params=self.params,
            risks=self.risks if self.scores is None else self.scores,
            exact=self.exact,
            best=self.best_index,
            scale=RiskScale.plain(self.best_result.loss, score and score_name(score)),
            errors=self.standard_errors,
            costs=self._grid.costs,
        )
        return [draw]

    def _rows(self) -> list[tuple[str, str]]:
        settings = ", ".join(
            f"{name}={figure(float(value)) if isinstance(value, float) else value}"
            for name, value in self.best_params.items()
        )
        how = f"{settings or 'the model as given'}, of {len(self.risks)} candidates"
        if self.scores is not None:
            how += f", with {score_name(self._selection.score)} {self.scores[self.best_index]:.4g}"
        how += ": the simplest within one standard error" * (self._selection.rule == "one_se")
        return [("best", how), *self.best_result._rows()]

    def _printed(self) -> list[tuple[str, str]]:
        caution = "The best of a grid is optimistic; nested() allows for that."
        return [*super()._printed(), ("caution", caution)]


def grid_candidates(param_grid: Grid) -> list[dict[str, Any]]:
    if not (grid := list(ParameterGrid(param_grid))):
        raise ValueError("param_grid has no candidates.")
    return grid


def _edge_notes(grid: list[dict[str, Any]], best: int) -> tuple[Note, ...]:
    edges = []
    for name, value in grid[best].items():
        tried: list[Any] = [params[name] for params in grid if name in params]
        if any(isinstance(other, bool) or not isinstance(other, Real) for other in tried):
            continue
        # Nothing lies below a penalty of 0 or a count of 1.
        at_floor = value == 0 or (value == 1 and name.rpartition("__")[2] in _COUNTS)
        if len(set(tried)) > 1 and (value == max(tried) or (value == min(tried) and not at_floor)):
            side = "largest" if value == max(tried) else "smallest"
            edges.append(f"The best {name.rpartition('__')[2]}, {value:.4g}, is the {side} tried.")
    if not edges:
        return ()
    return (Note("grid_edge", " ".join([*edges, "A wider grid may do better."])),)
