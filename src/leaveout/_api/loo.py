"""`loo`: the held-out error of one model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from leaveout._api.headline import headline
from leaveout._api.result import Panel, Plottable, target_columns
from leaveout._api.risk import HeldOutRisk
from leaveout._api.score_table import score_table
from leaveout._api.scoring import Score, Scorer, check_options
from leaveout._data.arrays import is_lazy, to_host
from leaveout._data.per_row import frozen, rowwise
from leaveout._driver.diagnosis import diagnose, diagnose_losses
from leaveout._driver.distances import held_out_distances
from leaveout._driver.evaluation import Evaluation, evaluate, fitted_outputs
from leaveout._driver.predictor import Predictor, make_predictor
from leaveout._driver.shares import Correction
from leaveout._driver.study import Study
from leaveout._inference.interval import Interval
from leaveout._losses import Caller, predicted
from leaveout._notes import Note
from leaveout._text import figure
from leaveout._types import Array, Ints

_MOST_TARGET_PANELS = 4


def loo(
    model: Any,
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
) -> "LooResult":
    """Estimate how well `model`, fitted on all rows, will predict new ones.

    The prediction for row i is that of ``clone(model).fit(all other rows)``, with every pipeline
    step refitted and the solver run to convergence. For many models that costs about one fit; see
    `plan`.

    Parameters
    ----------
    model : scikit-learn estimator or pipeline
        It is never fitted or changed.
    X : array, sparse matrix, data frame, memory map, Dask collection or GPU array
    y : array of shape (rows,) or (rows, targets)
    loss : str or callable, optional
        "squared" (the default for regression), "absolute", "mape", "poisson" (the deviance),
        "zero_one" (the default for classification), "log" or "brier". A function takes
        ``(y_true, y_pred)`` and returns one value a row; name the second parameter ``y_proba`` to
        get (rows, classes) probabilities. With several targets, a row's loss is their mean.
    groups : array of shape (rows,), optional
        Leave out one group at a time, and cluster the error bar by group.
    cv : int or splitter, optional
        As in scikit-learn: a number of folds, a splitter such as `Forward` or `Buffered`, or a list
        of splits. With `groups`, no split may cut through a group, unless it goes forward in time.
    sample_weight : array of shape (rows,), optional
        Weights the final step's fit and the risk. For neighbours it weights only the risk.
    method : {"auto", "exact", "approximate", "refit"}
        "exact" and "approximate" raise an error in place of falling back on refits.
    n_jobs : int, optional
        Threads, or processes for refits. The default is all cores.
    rng : int or numpy.random.Generator
        Seeds tie-breaking, samples of rows, and any ``random_state`` left at None.

    Returns
    -------
    LooResult

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> result = loo(Ridge(alpha=0.1), X, y)
    >>> result.method, round(result.risk, 1)
    ('exact', 3004.6)
    """
    study = Study.of(model, X, y, loss, groups, cv, sample_weight, method, n_jobs, rng)
    result = LooResult.of(study, evaluate(study, 0))
    if not study.data.owned:
        study.release()
    return result


@dataclass(frozen=True, eq=False, repr=False)
class LooResult(HeldOutRisk, Plottable):
    """Held-out predictions and what follows from them. Arrays are read-only, in the caller's order.

    Attributes
    ----------
    risk : float
        The weighted mean of `losses`.
    """

    _stand_in: bool = False  # Whether the study's model is not what made the predictions.

    @classmethod
    def of(cls, study: Study, run: Evaluation, **further: Any) -> "LooResult":
        """With a large X, work out now what printing needs: the caller may go on to change it."""
        result = cls.on(study, run, **further)
        if result._is_large:
            _ = result._pairs, result._correction, result._call_correction
            _ = result._fitted, result.notes, result._splits.is_partition or result._headline
        return result

    @property
    def method(self) -> str:
        """How the risk was computed: "exact", "approximate", "out-of-bag" or "refit"."""
        return self._run.method

    @property
    def approximation_error(self) -> float:
        """How far an approximate `risk` may be from that of converged refits; otherwise 0."""
        return self._run.error

    @property
    def rows(self) -> Ints:
        """The position in X of each entry of the per-row arrays. `cv` may skip or repeat rows."""
        return frozen(self._splits.row_of(np.arange(self._splits.n_entries)))

    @property
    def losses(self) -> Array:
        """The held-out loss of each row."""
        return frozen(self._run.losses)

    @property
    def classes(self) -> np.ndarray | None:
        """The sorted classes, which order the columns of `probabilities`."""
        return frozen(self._labels.classes)

    @cached_property
    def targets(self) -> Array:
        """The observed values of y."""
        return frozen(rowwise(self._decoder, self._labels.y))

    @cached_property
    def predictions(self) -> Array:
        """Each row's held-out prediction, as ``cross_val_predict`` gives it."""
        codes = rowwise(partial(predicted, n_classes=self._labels.n_classes), self._run.outputs)
        return frozen(rowwise(self._decoder, codes))

    @cached_property
    def probabilities(self) -> Array | None:
        """Held-out (rows, classes) probabilities, or None if the model has none."""
        if self.classes is None or not self._run.probabilistic:
            return None
        return frozen(self._run.outputs[:, : len(self.classes)])

    @cached_property
    def notes(self) -> tuple[Note, ...]:
        """Doubts about the answer; each has a `code` and a `message`."""
        checks = diagnose_losses if self._stand_in else diagnose
        return self._run.noting(*checks(self._data_study(), self._run, self._summary)).notes

    def confidence_interval(
        self, confidence_level: float = 0.95, *, score: Score | None = None, **options: Any
    ) -> Interval:
        """An interval for the true risk of the model fitted on all rows, or for its true `score`.

        It allows for skewed and heavy-tailed losses, for groups, and for the correlation between
        held-out losses. Its coverage is measured, not proved: `certify` gives a guarantee. The
        `options` are those of `score`.
        """
        if isinstance(confidence_level, str):
            raise TypeError(f"Name the score: confidence_interval(score={confidence_level!r}).")
        check_options(score, options)
        if score is None:
            return self._interval(confidence_level)
        return self._scorer.estimate(score, **options).interval(confidence_level)

    def score(
        self,
        name: Score,
        *,
        threshold: float | None = None,
        target: Any = None,
        positive: Any = None,
    ) -> float:
        """A score of the held-out predictions, weighted as the risk is and free of pooling's bias.

        Parameters
        ----------
        name : str or callable
            For numbers "rmse", "mae", "mape", "r2", "pearson", "spearman" or "calibration_slope".
            For classes "accuracy", "balanced_accuracy", "recall" (or "sensitivity"), "specificity",
            "precision", "f1", "mcc", "auc", "average_precision", "log_loss", "brier" or
            "calibration_slope". Or any loss that `loo` takes, for its mean.
        threshold : float, optional
            Call a row positive when its probability is at least this.
        target : optional
            The name or position of one of several targets. The default is the mean over them.
        positive : optional
            The class to set against all others. The default is the second of two classes, or the
            mean over more.

        Raises
        ------
        ValueError
            With the reason, if the score is undefined on these rows.
        """
        return self._scorer.estimate(name, threshold, target, positive).value

    def scores(
        self, by: Any = None, *, confidence_level: float = 0.95, **options: Any
    ) -> pd.DataFrame:
        """All scores by name, with the columns "estimate", "low" and "high".

        An undefined score is NaN, and ``attrs["undefined"]`` says why.

        Parameters
        ----------
        by : array of shape (rows,), column name of X, or "target", optional
            Score the rows of each level, or each target, apart. The index is then (level, score).
        confidence_level : float
        **options
            As for `score`. A threshold applies to the scores that have one.
        """
        return score_table(self, self._scorer, by, confidence_level, **options)

    def predictor(self) -> Predictor:
        """The model fitted on all rows, to predict new ones and to store. It costs one fit.

        A regressor gains `predict_interval`, from these held-out errors.
        """
        if self._stand_in:
            raise ValueError("The last known value is no fitted model, so it has no predictor.")
        fit = self._unchanged_study().fitted((self._plain or self)._run.candidate)
        return make_predictor(fit.estimator, self._run.outputs, self._labels, self._splits)

    def to_frame(self) -> pd.DataFrame:
        """One row for each row of the data, with its index.

        The columns are "observed", "prediction" (one each per target), "loss", "leverage" (NaN
        where the model has none) and "influence": how much the loss at a row falls when the model
        is allowed to see that row, or its fold. PLS and PCA add Hotelling's "t2" and the squared
        residual "q", which like their leverage come from the fit without that row, and need X.
        """
        columns = target_columns({"observed": self.targets, "prediction": self.predictions})
        losses, leverage = np.asarray(self.losses), self._run.leverage
        columns["loss"] = losses
        columns["leverage"] = np.asarray(np.nan if leverage is None else leverage)
        fitted = self._loss(np.asarray(self._labels.y), np.asarray(self._fitted)[self.rows])
        columns["influence"] = losses - fitted
        columns |= self._distances
        return pd.DataFrame(columns, index=self._labels.index)

    @property
    def _decoder(self) -> Callable[[Array], Array]:
        return replace(self._labels, y=None, weight=None, index=None).decoded

    @cached_property
    def _scorer(self) -> Scorer:
        return Scorer(self, self._call_correction if self._is_large else None)

    @cached_property
    def _call_correction(self) -> Correction | None:
        """That of the 0-1 loss, which the class scores need, and which needs X."""
        n_classes = self._labels.n_classes
        return (
            None if n_classes is None else Scorer(self).wrong_calls(Caller(n_classes))._correction
        )

    @cached_property
    def _headline(self) -> list[tuple[str, str]]:
        return headline(self, self._scorer)

    @cached_property
    def _fitted(self) -> Array:
        if isinstance(self._plain, LooResult):
            return self._plain._fitted
        return fitted_outputs(self._data_study(), self._run)

    @cached_property
    def _distances(self) -> dict[str, Array]:
        return {} if self._study is None else held_out_distances(self._study, self._run)

    def _state(self) -> dict[str, Any]:
        state: dict[str, Any] = super()._state() | {"_answers": {}}
        state.pop("_scorer", None)
        if is_lazy(self.losses):
            import dask

            (state,) = dask.compute(state)
        return state

    def _panels(self, *, several: bool = True) -> list[Panel]:
        from leaveout._plots.over_time import draw_over_time

        panels, splits = self._prediction_panels(several), self._splits
        if splits.timeline is None or splits.units is None:
            return panels
        over_time = partial(
            draw_over_time,
            times=splits.timeline.times[self.rows],
            losses=self.losses,
            weights=self._labels.weights_at(np.arange(splits.n_entries)),
            stretches=splits.units,
            loss=self.loss,
        )
        return [over_time, *panels]

    def _prediction_panels(self, several: bool) -> list[Panel]:
        from leaveout._plots.classes import draw_calibration, draw_confusion
        from leaveout._plots.predictions import draw_predictions

        if self.classes is None:
            y, predictions = self.targets, self.predictions
            if not (several and y.ndim > 1 and 1 < y.shape[1] <= _MOST_TARGET_PANELS):
                return [partial(draw_predictions, observed=y, predicted=predictions)]
            names = self._labels.columns or [f"target {j}" for j in range(y.shape[1])]
            return [
                partial(draw_predictions, observed=y[:, j], predicted=predictions[:, j], name=name)
                for j, name in enumerate(map(str, names))
            ]
        labels, outputs = self._labels, np.asarray(to_host(self._run.outputs))
        rows: dict[str, Any] = {
            "classes": self.classes,
            "observed": np.asarray(to_host(labels.y), np.intp).ravel(),
            "weights": None if labels.weight is None else np.asarray(to_host(labels.weight)),
        }
        codes = np.asarray(predicted(outputs, n_classes=labels.n_classes), np.intp).ravel()
        panels: list[Panel] = [partial(draw_confusion, predicted=codes, **rows)]
        if self._run.probabilistic:
            panels.append(
                partial(draw_calibration, probabilities=outputs[:, : labels.n_classes], **rows)
            )
        return panels

    def _rows(self) -> list[tuple[str, str]]:
        low, high = self.confidence_interval()
        how = f"{self.method} {self._splits.describe()}"
        if self.approximation_error:
            how += f", within {self.approximation_error:.1g} of refits"
        if self._plain is not None:
            how += ", tuning included"
        corrected = f"{figure(self.corrected_risk)}, with the class shares held fixed"
        return [
            ("risk", f"{figure(self.risk)} ({self.loss} loss)"),
            *[("corrected", corrected)] * (self.corrected_risk != self.risk),
            ("95% interval", f"{figure(low)} to {figure(high)}"),
            *self._headline,
            ("method", how),
        ]
