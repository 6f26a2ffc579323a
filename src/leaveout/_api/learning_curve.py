"""`learning_curve`: whether more rows would help."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import nnls

from leaveout._api.loo import LooResult
from leaveout._api.result import Panel, Plottable
from leaveout._data.dataset import Dataset
from leaveout._data.per_row import frozen
from leaveout._data.splits import Splits
from leaveout._driver.evaluation import evaluate
from leaveout._driver.study import Study
from leaveout._notes import Note
from leaveout._progress import progress
from leaveout._text import figure
from leaveout._types import Floats, Ints

_SHARES = np.array([1 / 8, 1 / 5, 1 / 3, 1 / 2, 3 / 4])
_LEAST_TRAINING_ROWS, _LEAST_GROUPS = 8, 3
# Small tables are dealt again, until about this many rows have been scored at each size.
_SCORED_ROWS, _MOST_DEALS, _MOST_SUBSETS, _MOST_INTERVALS = 1_000, 5, 12, 4
# The excess risk of a model falls as rows to the power of minus one of these.
_EXPONENTS = (0.5, 0.75, 1.0)


def learning_curve(
    model: Any,
    X: Any,
    y: Any,
    *,
    sizes: Sequence[int] | None = None,
    confidence_level: float = 0.95,
    loss: str | Callable[..., Any] | None = None,
    groups: Any = None,
    cv: Any = None,
    sample_weight: Any = None,
    method: str = "auto",
    n_jobs: int | None = None,
    rng: Any = 0,
) -> "LearningCurve":
    """Measure how the held-out risk falls with the number of rows.

    For each size the table is dealt into random subsets, which keep groups whole and the classes in
    proportion, and `loo` is run on each under the same splits.

    Parameters
    ----------
    model : scikit-learn estimator or pipeline
    X, y
    sizes : sequence of int, optional
        Numbers of rows. The default is up to five, from an eighth of the rows on. All rows always
        come last.
    confidence_level : float
    loss, groups, cv, sample_weight, method, n_jobs, rng
        As for `loo`.

    Returns
    -------
    LearningCurve

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> curve = learning_curve(Ridge(alpha=0.1), X, y)
    >>> int(curve.rows[-1]), round(float(curve.risks[-1]), 1)
    (442, 3004.6)
    """
    study = Study.of(model, X, y, loss, groups, cv, sample_weight, method, n_jobs, rng)
    study.data.blocks.in_memory("learning_curve", "pass a sample of its rows")
    data, full = study.data, LooResult.on(study, evaluate(study, 0))
    last = (data.n_rows, full.corrected_risk, *full.confidence_interval(confidence_level))
    deals = 1 if full.method in ("refit", "out-of-bag") else _SCORED_ROWS // data.n_rows
    shares, lines, notes = _shares(data, sizes), [], full.notes
    with progress("Fitting subsets", len(shares)) as advance:
        for share in shares:
            subsets = _subsets(data, share, int(np.clip(deals, 1, _MOST_DEALS)))
            try:
                lines.append(_line(study, subsets, confidence_level))
            except ValueError as error:
                message = (
                    f"The model cannot be assessed on {share * data.n_rows:,.0f} rows: {error}"
                )
                if sizes is not None:
                    raise ValueError(message) from error
                notes = (*full.notes, Note("sizes_skipped", message))
            advance(1)
    counts, *curve = np.transpose([*lines, last])
    kept = np.r_[np.diff(counts.round()) > 0, True]
    counts, (risks, low, high) = counts.round().astype(int)[kept], frozen(np.array(curve)[:, kept])
    return LearningCurve(frozen(counts), risks, low, high, full.loss, confidence_level, notes)


@dataclass(frozen=True, eq=False, repr=False)
class LearningCurve(Plottable):
    """What `loo` gives, on average, for tables of each size. The last is the whole table.

    Attributes
    ----------
    rows : array of int
    risks, low, high : array
        The mean `LooResult.corrected_risk` of the subsets, and the ends of a typical interval.
    loss : str
    confidence_level : float
    notes : tuple of Note
    """

    rows: Ints
    risks: Floats
    low: Floats
    high: Floats
    loss: str
    confidence_level: float
    notes: tuple[Note, ...]

    @property
    def extrapolated_risk(self) -> float:
        """A guess at the risk with twice the rows; NaN with fewer than three sizes to go by.

        It continues the best fit of a + b × rows⁻ᶜ to the four largest sizes.
        """
        shares, risks = self.rows[-4:] / self.rows[-1], self.risks[-4:]
        if len(shares) < 3 or not np.isfinite(risks).all():
            return np.nan
        fits, floor = [], min(2 * risks.min(), 0.0)
        for exponent in _EXPONENTS:
            terms = np.column_stack([shares, shares ** (1 - exponent)])
            (_, excess), misfit = nnls(terms, shares * (risks - floor))
            fits.append((misfit, min(excess, risks[-1] - floor) * (1 - 2**-exponent)))
        return float(risks[-1] - min(fits)[1])

    @property
    def outlook(self) -> str:
        """One sentence on what twice the rows might give."""
        guess, now, twice = self.extrapolated_risk, self.risks[-1], f"{2 * self.rows[-1]:,}"
        if np.isnan(guess):
            return f"There are too few sizes for an extrapolation to twice the rows ({twice})."
        change = f"lower the risk from {figure(now)} to about {figure(guess)}"
        if now - guess <= 0.005 * abs(now):
            change = f"leave the risk at about {figure(now)}"
        return f"Twice the rows ({twice}) might {change}; this is an extrapolation."

    def to_frame(self) -> pd.DataFrame:
        """The "rows", "risk", "low" and "high" of each size. The last line is that of `loo`."""
        columns = {"rows": self.rows, "risk": self.risks, "low": self.low, "high": self.high}
        return pd.DataFrame(columns)

    def _panels(self, *, several: bool = True) -> list[Panel]:
        from leaveout._plots.questions import draw_learning_curve

        curve, level = np.array([self.rows, self.risks, self.low, self.high]), self.confidence_level
        draw = partial(draw_learning_curve, curve=curve, guess=self.extrapolated_risk)
        return [partial(draw, confidence_level=level, loss=self.loss)]

    def _rows(self) -> list[tuple[str, str]]:
        lines = [
            (f"{rows:,} rows", f"{figure(risk)} ({figure(low)} to {figure(high)})")
            for rows, risk, low, high in self.to_frame().itertuples(index=False)
        ]
        what = ("risk", f"{self.loss} loss, with {100 * self.confidence_level:g}% intervals")
        return [what, *lines, ("outlook", self.outlook)]


def _shares(data: Dataset, sizes: Sequence[int] | None) -> Floats:
    """The shares of the rows to try, ascending and below 1."""
    splits, n_rows = data.splits, data.n_rows
    if sizes is None:
        trained = (
            n_rows - splits.mean_removed if splits.timeline is None else splits.timeline.seen[0]
        )
        units = _units(splits).max() + 1
        return _SHARES[max(_LEAST_TRAINING_ROWS / trained, _LEAST_GROUPS / units) <= _SHARES]
    counts = np.unique(sizes)
    if counts.dtype.kind not in "iu" or counts[0] < 2 or counts[-1] > n_rows:
        raise ValueError(f"sizes must be numbers of rows from 2 to {n_rows:,}; got {sizes!r}.")
    return counts[counts < n_rows] / n_rows


def _units(splits: Splits) -> Ints:
    """What is dealt: whole groups, unless they are few, or are the series of a panel."""
    if splits.groups is None or splits.is_forward or splits.groups.max() + 1 < 2 * _LEAST_GROUPS:
        return np.arange(splits.n_rows)
    return splits.groups


def _subsets(data: Dataset, share: float, deals: int) -> Iterator[Ints]:
    """Subsets of ascending rows. Those of one deal hold each row about equally often."""
    splits, rng = data.splits, data.random(f"subsets of {share}")
    firsts = np.unique(units := _units(splits), return_index=True)[1]
    folds = splits.codes if splits.is_partition else splits.groups
    keys = [] if folds is None or folds.max() + 1 == len(firsts) else [folds[firsts]]
    keys += [] if data.labels.classes is None else [np.asarray(data.labels.y)[firsts]]
    count = min(int(np.ceil(1 / min(share, 1 - share) - 1e-9)), _MOST_SUBSETS)
    for _ in range(min(deals, _MOST_SUBSETS // count)):
        ranks = np.argsort(np.lexsort((rng.random(len(firsts)), *keys)))[units]
        for offset in (np.arange(count) + 0.5) / count:
            yield np.flatnonzero((ranks * share + offset) % 1 < share)


def _line(study: Study, subsets: Iterable[Ints], confidence_level: float) -> tuple[float, ...]:
    """The mean size and risk of the subsets, and the mean reach of the first few intervals."""
    found, reaches = [], list[Floats]()
    for rows in subsets:
        part = study.within(rows)
        if len(part.data.splits) < 1 + part.data.splits.is_partition:
            raise ValueError("they leave nothing to train on.")
        result = LooResult.on(part, evaluate(part, 0))
        found.append((len(rows), result.corrected_risk))
        if len(reaches) < _MOST_INTERVALS:
            reaches.append(np.subtract(result.confidence_interval(confidence_level), found[-1][1]))
    size, risk = np.mean(found, axis=0)
    return size, risk, *np.clip(risk + np.mean(reaches, axis=0), study.loss.lower, study.loss.upper)
