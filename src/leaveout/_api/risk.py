"""A mean of held-out losses with its error bar, under a result's own loss or any other."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import hypot
from typing import Any, Self

import numpy as np

from leaveout._api.result import retained
from leaveout._data.dataset import Labels
from leaveout._data.per_row import weighted_mean
from leaveout._data.splits import Splits
from leaveout._driver.evaluation import Evaluation
from leaveout._driver.nested import Chooser
from leaveout._driver.shares import Correction, share_correction
from leaveout._driver.study import Study
from leaveout._driver.two_out import TwoOut, two_out
from leaveout._inference.interval import Interval, risk_interval
from leaveout._inference.pairs import NO_PAIRS, Pairs
from leaveout._inference.summary import LossSummary
from leaveout._inference.units import summarise_entries
from leaveout._losses import Loss
from leaveout._types import Array, Floats, Mask


@dataclass(frozen=True, eq=False, repr=False)
class HeldOutRisk:
    """What the error bar and `compare` work on."""

    risk: float
    _run: Evaluation
    _labels: Labels
    _splits: Splits
    _loss: Loss
    _study: Study | None
    # For nested results: the result of the best candidate alone, and how that was chosen.
    _plain: "HeldOutRisk | None" = None
    _choose: Chooser | None = None
    # The outputs of the further fits that have been made, which serve every loss.
    _answers: dict[bytes, Floats] = field(default_factory=dict)
    _strategy: TwoOut | None = None  # for the pairs, if not the study's own

    @classmethod
    def on(cls, study: Study, run: Evaluation, **further: Any) -> Self:
        return cls(run.risk, run, study.labels, study.data.splits, study.loss, study, **further)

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

    def _interval(self, confidence_level: float) -> Interval:
        summary = self._corrected_summary
        low, high = risk_interval(
            summary.centred_on(self.corrected_risk) if self._shift else summary,
            self._pairs.with_noise(self._noise),
            confidence_level=confidence_level,
            lower=self._loss.lower,
            upper=self._loss.upper,
            binary=self._is_binary,
        )
        if self._plain is not None:
            # The pairs do not see how unstable the choice itself is, but the gap to its plain
            # estimate does.
            plain = self._plain._interval(confidence_level)
            low, high = min(low, plain.low), max(high, plain.high)
        return Interval(low, high)

    def _under(
        self, loss: Loss, weight: Array | None, correction: Correction | None = None
    ) -> "HeldOutRisk":
        """The same predictions under another loss, or other weights. A `correction` is as given."""
        if loss is self._loss and weight is self._labels.weight:
            return self
        run = self._run
        losses = run.losses if loss is self._loss else loss.of_rows(self._labels.y, run.outputs)
        risk = weighted_mean(losses, weight)
        run = replace(run, losses=losses, risk=risk, offset=0.0, offset_error=0.0)
        plain = self._plain and self._plain._under(loss, weight, correction and Correction())
        parts = risk, run, replace(self._labels, weight=weight), self._splits, loss, self._study
        return _Rescored(
            *parts, _plain=plain, _answers=self._answers, _source=self, _given=correction
        )

    def _weight_within(self, level: Mask) -> Floats:
        return level * (1.0 if self._labels.weight is None else np.asarray(self._labels.weight))

    @cached_property
    def _correction(self) -> Correction:
        if self._labels.classes is None or self._splits.is_forward:
            return Correction()
        return share_correction(self._rescored_study(), self._run, self._summary.standard_error)

    @property
    def _corrected_losses(self) -> Array:
        changes = self._correction.changes
        return self._run.losses if changes is None else np.asarray(self._run.losses) + changes

    @property
    def _shift(self) -> float:
        """What was estimated from a sample of the splits, and is in no row's loss."""
        return self._run.offset + self._correction.offset

    @property
    def _noise(self) -> float:
        return hypot(self._run.offset_error, self._correction.error)

    @property
    def _is_binary(self) -> bool:
        return self._loss.binary and self._splits.units is None

    @cached_property
    def _summary(self) -> LossSummary:
        return self._summarise(self._run.losses)

    @property
    def _corrected_summary(self) -> LossSummary:
        if self._correction.changes is None:
            return self._summary
        return self._summarise(self._corrected_losses)

    def _summarise(self, values: Array) -> LossSummary:
        threads = 1 if self._study is None else self._study.data.blocks.threads
        return summarise_entries(values, self._splits, self._labels.weight, threads)

    @cached_property
    def _pairs(self) -> Pairs:
        if self._plain is not None:
            return self._plain._pairs
        strategy = self._strategy or two_out(self._rescored_study(), self._run.candidate)
        return strategy.sample(self._run)

    @property
    def _standard_error(self) -> float:
        """That of the mean, if the units were independent."""
        return self._corrected_summary.usual_error

    @property
    def _shared(self) -> float:
        """The covariance over the usual variance. It is at most 1, as for a model of pure noise."""
        return min(self._pairs.covariance(self._standard_error or np.inf), 1.0)

    @property
    def _is_large(self) -> bool:
        """Whether X is the caller's own, which may have changed or be gone."""
        return self._study is None or not self._study.data.owned

    def _data_study(self) -> Study:
        return retained(self._study)

    def _unchanged_study(self) -> Study:
        study = self._data_study()
        study.data.check_unchanged()
        return study

    def _rescored_study(self) -> Study:
        return self._data_study().rescored(self._loss, self._answers)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Rescored(HeldOutRisk):
    """Where X is large or only some rows count, it borrows what it can from its `_source`."""

    _source: HeldOutRisk
    _given: Correction | None

    @property
    def _is_part(self) -> bool:
        return self._labels.weight is not self._source._labels.weight

    @cached_property
    def _correction(self) -> Correction:
        if self._given is not None:
            return self._given
        if self._is_part:
            whole = self._source._under(self._loss, self._source._labels.weight)
            return Correction(whole._correction.expanded, error=whole._correction.error)
        if not self._loss.binary:
            return Correction()  # A smooth loss moves by about 1/n, which is worth no new fits.
        self._unchanged_study()
        return super()._correction

    @cached_property
    def _pairs(self) -> Pairs:
        if not self._is_large and not self._is_part:
            return super()._pairs
        source = self._source
        if not self._is_large:
            source = source._under(self._loss, source._labels.weight, Correction())
        # The losses are taken to be as strongly correlated as the source's.
        return NO_PAIRS.with_noise(source._shared**0.5 * self._standard_error)
