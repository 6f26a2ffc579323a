"""`loo`: the held-out error of one model."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import hypot
from typing import TYPE_CHECKING, Any

import numpy as np

from leaveout._api.frames import target_columns
from leaveout._api.result import Panel, Plottable, retained
from leaveout._data.arrays import is_lazy, to_host
from leaveout._data.dataset import Labels
from leaveout._data.per_row import by_chunk, frozen, rowwise, weighted_mean
from leaveout._data.splits import Splits
from leaveout._driver.auc import leave_pair_out_auc
from leaveout._driver.diagnosis import diagnose
from leaveout._driver.distances import held_out_distances
from leaveout._driver.evaluation import Evaluation, evaluate, fitted_outputs
from leaveout._driver.shares import Correction, share_correction
from leaveout._driver.study import Study
from leaveout._driver.two_out import two_out
from leaveout._driver.two_out.sample import PairSample
from leaveout._inference.interval import Interval, risk_interval
from leaveout._inference.scores import CLASS_SCORES, REGRESSION_SCORES
from leaveout._inference.summary import LossSummary, merge, summarise
from leaveout._inference.units import summarise_units
from leaveout._losses import Loss, predicted, resolve_loss
from leaveout._notes import Note
from leaveout._text import figure
from leaveout._types import Array, Ints

if TYPE_CHECKING:
    import pandas as pd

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
        "squared" (the default for regression), "absolute", "poisson" (the deviance), "zero_one"
        (the default for classification), "log" or "brier". A function takes ``(y_true, y_pred)``
        and returns one value a row. With several targets, a row's loss is their mean.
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
    study = Study.of(
        model,
        X,
        y,
        loss=loss,
        groups=groups,
        cv=cv,
        sample_weight=sample_weight,
        method=method,
        n_jobs=n_jobs,
        rng=rng,
    )
    result = LooResult.of(study, evaluate(study, 0))
    if not study.data.owned:
        study.release()
    return result


@dataclass(frozen=True, eq=False, repr=False)
class LooResult(Plottable):
    """Held-out predictions and what follows from them. Arrays are read-only, in the caller's order.

    Attributes
    ----------
    risk : float
        The weighted mean of `losses`.
    method : {"exact", "approximate", "out-of-bag", "refit"}
    approximation_error : float
        How far an approximate `risk` may be from that of converged refits; otherwise 0.
    """

    risk: float
    method: str
    approximation_error: float
    _run: Evaluation
    _labels: Labels
    _splits: Splits
    _loss: Loss
    _study: Study | None
    # For nested results: the sampled cost of tuning, and the result of the best candidate alone.
    _offset: float = 0.0
    _offset_error: float = 0.0
    _plain: "LooResult | None" = field(default=None)

    @classmethod
    def of(cls, study: Study, run: Evaluation, **nesting: Any) -> "LooResult":
        data = study.data
        parts = (run, study.labels, data.splits, study.loss, study)
        result = cls(run.risk, run.method, run.error, *parts, **nesting)
        if not data.owned:
            result._read_data()
        return result

    def _read_data(self) -> None:
        """Work out now all that printing needs from X, which the caller may go on to change."""
        _ = self._pairs, self._correction, self._fitted, self.notes

    @property
    def loss(self) -> str:
        """The name of the loss."""
        return self._loss.name

    @cached_property
    def corrected_risk(self) -> float:
        """`risk`, less any bias from class shares. The interval and `compare` go by it.

        Leaving out a row makes its class rarer, and a classifier can read the label off that. Where
        that matters, this is the risk of fits that all see the same class counts.
        """
        if self._correction.changes is None:
            return self.risk
        corrected = weighted_mean(self._corrected_losses, self._labels.weight) + self._shift
        return float(np.clip(corrected, self._loss.lower, self._loss.upper))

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
        found = [*self._run.notes, *diagnose(self._data_study(), self._run, self._summary)]
        return tuple(dict.fromkeys(found))

    def confidence_interval(self, confidence_level: float = 0.95) -> Interval:
        """An interval for the true risk of the model fitted on all rows.

        It allows for skewed and heavy-tailed losses, for groups, and for the correlation between
        held-out losses. Its coverage is measured, not proved: `certify` gives a guarantee.
        """
        loss = self._loss
        summary = self._summary
        if self._correction.changes is not None:
            summary = self._summarise(np.asarray, self._corrected_losses)
        low, high = risk_interval(
            summary.centred_on(self.corrected_risk) if self._shift else summary,
            self._pairs.pairs.with_noise(self._noise),
            confidence_level=confidence_level,
            lower=loss.lower,
            upper=loss.upper,
            binary=self._is_binary,
        )
        if self._plain is not None:
            # The pairs do not see how unstable the choice itself is, but the gap to its plain
            # estimate does.
            plain = self._plain.confidence_interval(confidence_level)
            low, high = min(low, plain.low), max(high, plain.high)
        return Interval(low, high)

    def score(self, name: str) -> float:
        """A score of the pooled held-out predictions, weighted as the risk is.

        Parameters
        ----------
        name : str
            "rmse", "mae" or "r2"; for classifiers "accuracy", "balanced_accuracy", "f1" (of the
            second of two classes, or the mean over more), "log_loss", "brier" or "auc". Pooling
            would bias the AUC, so it leaves out both rows of each pair that it compares.
        """
        labels, outputs = self._labels, self._run.outputs
        pooled = REGRESSION_SCORES if labels.classes is None else CLASS_SCORES
        names = [*pooled, *([] if labels.classes is None else ["log_loss", "brier", "auc"])]
        if name not in names:
            raise ValueError(f"{name!r} is not a score for this model. Choose from {names}.")
        if name == "auc":
            return self._auc
        if name in pooled:
            weight = None if labels.weight is None else np.asarray(labels.weight)
            guesses = predicted(np.asarray(outputs), labels.n_classes)
            return pooled[name](np.asarray(labels.y), guesses, weight)
        if self.probabilities is None:
            raise ValueError(f"{name} needs probabilities, and this model has no predict_proba.")
        loss = resolve_loss(name.removesuffix("_loss"), labels)
        return weighted_mean(rowwise(loss, labels.y, outputs), labels.weight)

    def to_frame(self) -> "pd.DataFrame":
        """One row for each row of the data, with its index.

        The columns are "observed", "prediction" (one each per target), "loss", "leverage" (NaN
        where the model has none) and "influence": how much the loss at a row falls when the model
        is allowed to see that row, or its fold. PLS and PCA add Hotelling's "t2" and the squared
        residual "q", which like their leverage come from the fit without that row.
        """
        import pandas as pd

        columns = target_columns({"observed": self.targets, "prediction": self.predictions})
        losses, leverage = np.asarray(self.losses), self._run.leverage
        columns["loss"] = losses
        columns["leverage"] = (
            np.full(len(losses), np.nan) if leverage is None else np.asarray(leverage)
        )
        fitted = self._loss(np.asarray(self._labels.y), np.asarray(self._fitted)[self.rows])
        columns["influence"] = losses - fitted
        columns |= self._distances
        return pd.DataFrame(columns, index=self._labels.index)

    @property
    def _decoder(self) -> Callable[[Array], Array]:
        return replace(self._labels, y=None, weight=None, index=None).decoded

    @cached_property
    def _auc(self) -> float:
        study = self._unchanged_study()
        return leave_pair_out_auc(study, self._run, self._plain is not None and len(study.grid) > 1)

    @cached_property
    def _correction(self) -> Correction:
        if self._labels.classes is None:
            return Correction()
        return share_correction(self._data_study(), self._run, self._summary.standard_error)

    @property
    def _corrected_losses(self) -> Array:
        changes = self._correction.changes
        return self.losses if changes is None else np.asarray(self.losses) + changes

    @property
    def _shift(self) -> float:
        """What was estimated from a sample of the splits, and is in no row's loss."""
        return self._offset + self._correction.offset

    @property
    def _noise(self) -> float:
        return hypot(self._offset_error, self._correction.error)

    @property
    def _is_binary(self) -> bool:
        return self._loss.binary and self._splits.units is None

    @cached_property
    def _summary(self) -> LossSummary:
        return self._summarise(np.asarray, self.losses)

    def _summarise(self, function: Callable[..., Array], *arrays: Array) -> LossSummary:
        """The summary of a row-by-row function of `arrays`, over independent rows or groups."""
        groups, weight = self._splits.units, self._labels.weight
        if groups is None:
            threads = 1 if self._study is None else self._study.data.blocks.threads
            work = partial(_summary_of, function)
            return merge(by_chunk(work, *arrays, weight, threads=threads))
        values = function(*map(np.asarray, arrays))
        weight = np.ones(len(groups)) if weight is None else np.asarray(weight)
        return summarise_units(values, weight, groups, self._splits.series)

    @cached_property
    def _pairs(self) -> PairSample:
        if self._plain is not None:
            return self._plain._pairs
        return two_out(self._data_study(), self._run.candidate).sample(self._run)

    @cached_property
    def _fitted(self) -> Array:
        if self._plain is not None:
            return self._plain._fitted
        return fitted_outputs(self._data_study(), self._run)

    @cached_property
    def _distances(self) -> dict[str, Array]:
        return held_out_distances(self._data_study(), self._run)

    def _data_study(self) -> Study:
        return retained(self._study)

    def _unchanged_study(self) -> Study:
        study = self._data_study()
        study.data.check_unchanged()
        return study

    def _state(self) -> dict[str, Any]:
        state = super()._state()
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
            if several and y.ndim > 1 and 1 < y.shape[1] <= _MOST_TARGET_PANELS:
                return [
                    partial(
                        draw_predictions,
                        observed=y[:, j],
                        predicted=predictions[:, j],
                        name=f"target {j}",
                    )
                    for j in range(y.shape[1])
                ]
            return [partial(draw_predictions, observed=y, predicted=predictions)]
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
            ("method", how),
            *(("note", note.message) for note in self.notes),
        ]


def _summary_of(function: Callable[..., Array], *arrays: Array) -> LossSummary:
    """The last of `arrays` is the weights."""
    return summarise(function(*arrays[:-1]), arrays[-1])
