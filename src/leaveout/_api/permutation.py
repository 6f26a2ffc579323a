"""`permutation_test`: whether the model does better than it would by chance."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from leaveout._api.loo import LooResult
from leaveout._api.result import Panel, Plottable
from leaveout._api.tune import Grid, grid_candidates
from leaveout._data.per_row import frozen
from leaveout._driver.evaluation import evaluate
from leaveout._driver.grid import grid_risks
from leaveout._driver.shuffles import QuickRisks, Shuffler
from leaveout._driver.study import Study
from leaveout._notes import Note
from leaveout._progress import progress
from leaveout._text import figure
from leaveout._types import Floats, Ints

_PILOT_SHUFFLES = 3
# Risks that differ by less than this share are equal, and count against the model.
_TIE = 1e-9


def permutation_test(
    model: Any,
    X: Any,
    y: Any,
    *,
    n_resamples: int = 999,
    param_grid: Grid | None = None,
    loss: str | Callable[..., Any] | None = None,
    groups: Any = None,
    cv: Any = None,
    sample_weight: Any = None,
    method: str = "auto",
    n_jobs: int | None = None,
    rng: Any = 0,
) -> "PermutationTest":
    """Test whether the held-out risk is lower than it is when X says nothing about y.

    The targets are dealt to other rows, and all is done again: the steps, any selection of columns,
    and the tuning. If each group has one target, whole groups swap theirs; otherwise targets stay
    in their groups. Under splits in time or space they are shifted round a circle, not shuffled.

    Parameters
    ----------
    model : scikit-learn estimator or pipeline
    X, y
    n_resamples : int
        The least p-value is 1 / (n_resamples + 1).
    param_grid : dict or list of dicts, optional
        As for `tune`. The best risk of the grid is then set against each permutation's best.
    loss, groups, cv, sample_weight, method, n_jobs, rng
        As for `loo`.

    Returns
    -------
    PermutationTest

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True)
    >>> permutation_test(Ridge(alpha=0.1), X, y).pvalue
    0.001
    """
    if not isinstance(n_resamples, Integral) or n_resamples < 1:
        raise ValueError(f"n_resamples must be a whole number, at least 1; got {n_resamples!r}.")
    grid = grid_candidates({} if param_grid is None else param_grid)
    study = Study.of(model, X, y, loss, groups, cv, sample_weight, method, n_jobs, rng, grid)
    study.data.blocks.in_memory("permutation_test", "pass a sample of its rows")
    observed, shuffler = _best(study), Shuffler(study.data)
    corrected = _shares_matter(study, shuffler)
    risk, null = observed.corrected_risk if corrected else observed.risk, []
    quick, plain = QuickRisks(study, n_resamples), not corrected and not shuffler.moves_weights
    with progress("Permuting", n_resamples, _fewer_resamples) as advance:
        for batch in shuffler.draw(n_resamples, quick.batch, "permutations"):
            risks = quick(batch) if plain else np.full(len(batch), np.nan)
            advance(int(np.isfinite(risks).sum()))
            for slot in np.flatnonzero(np.isnan(risks)):
                if (found := _shuffled(study, shuffler, batch[slot])) is not None:
                    risks[slot] = found.corrected_risk if corrected else found.risk
                advance(1)
            null += risks[~np.isnan(risks)].tolist()
    notes = observed.notes
    if len(null) < n_resamples:
        message = (
            f"Only {len(null):,} permutations exist or could be fitted, so the p-value cannot be "
            f"below {1 / (len(null) + 1):.2g}."
        )
        notes += (Note("few_permutations", message),)
    scheme = shuffler.description + f", each tuned over {len(grid):,} candidates" * (len(grid) > 1)
    return PermutationTest(risk, frozen(np.array(null)), observed.loss, scheme, notes)


@dataclass(frozen=True, eq=False, repr=False)
class PermutationTest(Plottable):
    """The held-out risk, among those of permuted targets.

    Attributes
    ----------
    risk : float
        That of the real targets; with a grid, the best candidate's, which is optimistic. It is the
        `LooResult.corrected_risk` where class shares would swamp the plain one.
    null_distribution : array
        The same figure for each permutation.
    loss : str
    scheme : str
        How the targets were permuted, in words.
    notes : tuple of Note
    """

    risk: float
    null_distribution: Floats
    loss: str
    scheme: str
    notes: tuple[Note, ...]

    @property
    def pvalue(self) -> float:
        """The share of the permutations, the real one included, whose risk is as low or lower."""
        as_low = self.null_distribution <= self.risk + _TIE * abs(self.risk)
        return float(as_low.sum() + 1) / (len(as_low) + 1)

    def to_frame(self) -> pd.DataFrame:
        """The "risk" of each permutation."""
        return pd.DataFrame({"risk": self.null_distribution}).rename_axis("permutation")

    def _panels(self, *, several: bool = True) -> list[Panel]:
        from leaveout._plots.questions import draw_permutations

        null = self.null_distribution
        return [
            partial(
                draw_permutations, null=null, risk=self.risk, pvalue=self.pvalue, loss=self.loss
            )
        ]

    def _rows(self) -> list[tuple[str, str]]:
        null = self.null_distribution
        rows = [("risk", f"{figure(self.risk)} ({self.loss} loss)")]
        if len(null):
            low, middle, high = map(figure, np.quantile(null, [0.025, 0.5, 0.975]))
            rows.append(("by chance", f"{middle}, and 95% of the time {low} to {high}"))
        return [
            *rows,
            ("p-value", f"{self.pvalue:.2g}"),
            ("permutations", f"{len(null):,}, with {self.scheme}"),
        ]


def _best(study: Study) -> LooResult:
    return LooResult.on(study, grid_risks(study).best if study.grid[1:] else evaluate(study, 0))


def _shuffled(study: Study, shuffler: Shuffler, donors: Ints) -> LooResult | None:
    """None if a fit fails, as when a forward split knows one class only. The test stays valid."""
    try:
        return _best(replace(study, data=shuffler.dealt(donors)))
    except ValueError:
        return None


def _shares_matter(study: Study, shuffler: Shuffler) -> bool:
    """Whether class shares move the risk of shuffled targets by over a standard error.

    They move all permutations alike, so the test is valid either way, but a large move would hide
    any signal. The real targets have no say in the choice.
    """
    if study.labels.classes is None:
        return False
    pilot = (
        _shuffled(study, shuffler, own) for (own,) in shuffler.draw(_PILOT_SHUFFLES, 1, "pilot")
    )
    moves = [(r.corrected_risk - r.risk, r._summary.standard_error) for r in pilot if r]
    return abs(sum(move for move, _ in moves)) > sum(error for _, error in moves)


def _fewer_resamples(seconds: float) -> str:
    return "A smaller n_resamples, such as 99, would be quicker."
