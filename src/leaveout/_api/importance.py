"""`importance`: which columns the model cannot do without."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from leaveout._api.compare import Difference, paired_test
from leaveout._api.loo import LooResult
from leaveout._api.result import Panel, Plottable
from leaveout._api.risk import HeldOutRisk
from leaveout._data.numeric import column_names
from leaveout._dispatch.reader import Unsupported
from leaveout._dispatch.refitter import is_pairwise
from leaveout._driver.columns import (
    NarrowedTwoOut,
    correlated_sets,
    quickly_without,
    without_columns,
)
from leaveout._driver.evaluation import evaluate
from leaveout._driver.study import Study
from leaveout._inference.interval import tail_probability
from leaveout._notes import Note
from leaveout._progress import progress
from leaveout._text import figure
from leaveout._types import Ints

_MOST_PRINTED, _MOST_CLUSTERS, _MOST_NAMED = 15, 5, 6


def importance(
    model: Any,
    X: Any,
    y: Any,
    *,
    columns: Mapping[Any, Any] | Sequence[Any] | None = None,
    confidence_level: float = 0.95,
    loss: str | Callable[..., Any] | None = None,
    groups: Any = None,
    cv: Any = None,
    sample_weight: Any = None,
    method: str = "auto",
    n_jobs: int | None = None,
    rng: Any = 0,
) -> "Importance":
    """Measure the rise in held-out risk when each column of X is left out of the pipeline.

    Every step is refitted without the column, so a category goes with all its levels, and a number
    with all its powers and products. A pipeline that is left with no column predicts the mean, or
    the class shares. The rises are tested as in `compare`.

    Parameters
    ----------
    model : scikit-learn estimator or pipeline
    X, y
    columns : list or dict, optional
        The columns to leave out in turn, by name or position; the default is all. A dict gives
        names to sets of columns that go together, as in ``{"size": ["height", "weight"]}``.
    confidence_level : float
    loss, groups, cv, sample_weight, method, n_jobs, rng
        As for `loo`.

    Returns
    -------
    Importance

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> importance(Ridge(alpha=0.1), X, y).to_frame()["estimate"].idxmax()
    'bmi'
    """
    tail_probability(confidence_level)
    study = Study.of(model, X, y, loss, groups, cv, sample_weight, method, n_jobs, rng)
    study.data.blocks.in_memory("importance", "pass a sample of its rows")
    if is_pairwise(model):
        raise ValueError(
            "importance needs columns, but this model takes X as a precomputed matrix."
        )
    sets, full = _column_sets(columns, study.data.X), LooResult.on(study, evaluate(study, 0))
    rises = _rises(full, sets, confidence_level)
    notes = (*full.notes, *_hidden_notes(full, sets, rises))
    return Importance(full.corrected_risk, full.loss, full.method, confidence_level, notes, rises)


@dataclass(frozen=True, eq=False, repr=False)
class Importance(Plottable):
    """The rise in risk without each column, or set of columns.

    Attributes
    ----------
    risk : float
        The `LooResult.corrected_risk` of the model with all its columns.
    loss, method : str
    confidence_level : float
    notes : tuple of Note
    """

    risk: float
    loss: str
    method: str
    confidence_level: float
    notes: tuple[Note, ...]
    _rises: dict[Hashable, Difference]

    def to_frame(self) -> pd.DataFrame:
        """The "estimate", "low", "high" and "pvalue" of each rise, in the order of the columns.

        Intervals and p-values hold for all lines at once (Bonferroni). The p-value is for no rise,
        so it is 1 where the risk falls.
        """
        index = pd.Index(list(self._rises), name="column", tupleize_cols=False)
        values = [astuple(rise)[:4] for rise in self._rises.values()]
        return pd.DataFrame(values, index, ["estimate", "low", "high", "pvalue"])

    @property
    def _ranked(self) -> list[tuple[Hashable, Difference]]:
        return sorted(self._rises.items(), key=lambda item: -item[1].estimate)

    def _panels(self, *, several: bool = True) -> list[Panel]:
        from leaveout._plots.questions import draw_importance

        ranked = {name: astuple(rise)[:3] for name, rise in self._ranked}
        level = self.confidence_level
        return [partial(draw_importance, ranked=ranked, confidence_level=level, loss=self.loss)]

    def _rows(self) -> list[tuple[str, str]]:
        rows = [("risk", f"{figure(self.risk)} ({self.loss} loss), with all columns")]
        for name, rise in self._ranked[:_MOST_PRINTED]:
            change = "+" * (rise.estimate > 0) + figure(rise.estimate)
            ends = f"{figure(rise.low)} to {figure(rise.high)}"
            rows.append((f"without {name}", f"{change} ({ends}), p = {rise.pvalue:.2g}"))
        if (more := len(self._rises) - _MOST_PRINTED) > 0:
            rows.append(("others", f"{more:,} more, with smaller rises, are in to_frame()"))
        level = f"{100 * self.confidence_level:g}%, for all {len(self._rises):,} at once"
        return [*rows, ("intervals", level)]


def _column_sets(columns: Any, X: Any) -> dict[Hashable, Ints]:
    width = len(column_names(X))
    positions = {name: j for j, name in enumerate(getattr(X, "columns", range(width)))}
    if len(positions) < width:
        raise ValueError("Some columns of X have the same name. Give each a name of its own.")

    def position(key: Any) -> int:
        if isinstance(key, Hashable) and not isinstance(key, bool | np.bool_):
            if key in positions:
                return positions[key]
            if isinstance(key, int | np.integer) and -width <= key < width:
                return int(key) % width
        raise ValueError(
            f"X has no column {key!r}. Give names or positions in a list, or named sets of them "
            'in a dict, such as {"size": ["height", "weight"]}.'
        )

    def listed(keys: Any) -> list[int]:
        return [position(key) for key in ([keys] if np.isscalar(keys) else keys)]

    if isinstance(columns, Mapping):
        sets = {name: np.unique(listed(keys)) for name, keys in columns.items()}
    else:
        names = list(positions)
        sets = {names[j]: np.array([j]) for j in listed(names if columns is None else columns)}
    if not min(map(len, sets.values()), default=0):
        raise ValueError(f"columns={columns!r} leaves nothing out: it, or a set in it, is empty.")
    return sets


def _rises(
    full: LooResult, sets: Mapping[Hashable, Ints], confidence_level: float
) -> dict[Hashable, Difference]:
    level, rises = 1 - (1 - confidence_level) / len(sets), {}
    with progress("Leaving out columns", len(sets), _fewer_columns) as advance:
        for name, less, whole in _results_without(full, sets):
            estimate = less.corrected_risk - full.corrected_risk
            interval, pvalue = paired_test(less, whole, level)
            pvalue = min(1.0, pvalue * len(sets)) if estimate > 0 else 1.0
            rises[name] = Difference(estimate, *interval, pvalue, pvalue < 1 - confidence_level)
            advance(1)
    return {name: rises[name] for name in sets}


def _results_without(
    full: LooResult, sets: Mapping[Hashable, Ints]
) -> Iterator[tuple[Hashable, HeldOutRisk, HeldOutRisk]]:
    """For each set, the risks without it and with it, which sample the same pairs."""
    study, names, pending = full._data_study(), list(sets), dict(sets)
    whole = HeldOutRisk.on(study, full._run, _strategy=NarrowedTwoOut(study))
    for slot, run, strategy in quickly_without(study, full._run, list(sets.values())):
        del pending[names[slot]]
        yield names[slot], HeldOutRisk.on(study, run, _strategy=strategy), whole
    for name, own in pending.items():
        try:
            part = without_columns(study, own)
            less = HeldOutRisk.on(part, evaluate(part, 0))
        except (ValueError, LookupError, AttributeError, Unsupported) as error:
            raise ValueError(
                f"The model cannot be fitted without {name!r}. Pass the others as columns=, or if "
                f"a step of your own needs it, apply that to X beforehand. The error was: {error}"
            ) from error
        yield name, less, full


def _fewer_columns(seconds: float) -> str:
    return "Fewer columns or sets of them, given as columns=, would be quicker."


def _hidden_notes(
    full: LooResult, sets: dict[Hashable, Ints], rises: dict[Hashable, Difference]
) -> Iterator[Note]:
    """Leave correlated columns out together, and see whether that costs more than their sum."""
    names, found = list(sets), correlated_sets(full._data_study(), list(sets.values()))
    clusters = [tuple(names[j] for j in own) for own in sorted(found, key=len, reverse=True)]
    for members in clusters[:_MOST_CLUSTERS]:
        joined = np.unique(np.concatenate([sets[name] for name in members]))
        rise = _rises(full, {members: joined}, 0.8)[members]
        apart = sum(max(rises[name].estimate, 0) for name in members)
        if rise.distinguishable and rise.estimate > 1.5 * apart:
            *others, last = map(str, members[:_MOST_NAMED])
            last = last if len(members) <= _MOST_NAMED else f"{len(members) - len(others)} more"
            yield Note(
                "hidden_columns",
                f"The columns {', '.join(others)} and {last} are correlated, and stand in for each "
                f"other. Without them all the risk rises by {figure(rise.estimate)}, but their own "
                f"rises add up to {figure(apart)}.",
            )
