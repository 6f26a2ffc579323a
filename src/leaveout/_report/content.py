"""All that the command found, and its figures as the terminal and the page show them.

Every string here may hold users' text (names, labels), unescaped: whoever shows it escapes it.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from leaveout._notes import Note
from leaveout._report.scores import SCORE_NAMES, ScoreRange, plain_number
from leaveout._tables import ColumnUse, Table
from leaveout._tables.names import counted

CONFIDENCE_LEVEL = 0.95
LAST = "last_known"
_ROLES = ("target", "groups", "number", "category", "date", "dropped")

# The name of the figure that is shown, and what the baseline predicts.
LOSS_WORDS = {
    "squared": ("root mean squared error", "the mean"),
    "absolute": ("mean absolute error", "the median"),
    "zero_one": ("error rate", "the commonest class"),
    "log": ("log loss", "each class's share"),
    "brier": ("Brier score", "each class's share"),
    "poisson": ("Poisson deviance", "the mean"),
}
_DROPPED_ROWS = {
    "no target": "with no value for the target",
    "totals": "of totals or other statistics",
    "repeated header": "repeating the header",
    "notes": "of notes below the table",
}


@dataclass(frozen=True, eq=False)
class ModelRun:
    """One model's held-out result.

    Attributes
    ----------
    name : str
        The command's name for the model, such as "ridge".
    params : dict
        The settings that were given or tuned, by their plain names ("alpha").
    result : LooResult
        For a tuned model, `tuning.nested()`: the cost of tuning is included.
    tuning : TuneResult or None
    tuned : tuple of str
        The keys of `params` that were tuned.
    notes : tuple of Note
        The notes of `result` and of `tuning`.
    """

    name: str
    params: dict[str, Any]
    result: Any
    tuning: Any = None
    tuned: tuple[str, ...] = ()
    notes: tuple[Note, ...] = ()

    @property
    def risk(self) -> float:
        """The figure that the command goes by: a classifier's is corrected for class shares."""
        return float(self.result.corrected_risk)

    @cached_property
    def interval(self) -> tuple[float, float]:
        """The interval for the risk, in the loss's own scale."""
        low, high = self.result.confidence_interval(CONFIDENCE_LEVEL)
        return float(low), float(high)

    @property
    def settings(self) -> str:
        """The settings in words, such as "alpha = 10 (tuned)"."""
        return ", ".join(
            f"{name} = {f'{value:g}' if isinstance(value, float) else value}"
            + " (tuned)" * (name in self.tuned)
            for name, value in self.params.items()
        )


@dataclass(frozen=True)
class FollowUp:
    """One of the library's results, and the model that it is about."""

    run: ModelRun
    result: Any


@dataclass(eq=False)
class Analysis:
    """One run of the command. The fields from `forward` on are added as the work goes on.

    Attributes
    ----------
    file_name : str
        Without its folder.
    table : Table
    remarks : tuple of str
        What was skipped or assumed on the way.
    loss : str
    score : str or None
        What ranks the models, if the loss does not.
    log_target : bool
    groups_found : bool
        Whether the groups are those of an identifier that the user did not name.
    folds : int or None
        None for leave-one-out.
    trained_on : str or None
        Under splits in time or space, what each row was predicted from.
    runs : tuple of ModelRun
        The models asked for, in that order.
    baseline : ModelRun
        Always there, and one of `runs` if it was asked for.
    last : ModelRun or None
        Under splits in time, the second baseline: the last known value.
    forward : (str, ModelRun) or None
        A column of dates along which the errors are alike, and the best model run forward by it.
    comparison : Comparison
        Of all of `ranked`, by name; None when the baseline is alone.
    stability : StabilityResult or None
        Of the best model, where a report was asked for and it needs no refits.
    certificate : Certificate or None
        Of the best model, where it was asked for.
    predicted : Predicted or None
        The best model's answers for new rows, where they were asked for.
    scores, positive
        Further scores of the best model, and the class that they are about.
    follow_ups : dict
        The answers to a reader's next questions. None is one that there was no time for.
    savings : tuple of str
        What was given up for time.
    code : str
        Python that reproduces the results.
    """

    file_name: str
    table: Table
    loss: str
    score: str | None
    log_target: bool
    groups_found: bool
    folds: int | None
    runs: tuple[ModelRun, ...]
    baseline: ModelRun
    trained_on: str | None = None
    last: ModelRun | None = None
    comparison: Any = None
    forward: tuple[str, ModelRun] | None = None
    stability: Any = None
    certificate: Any = None
    predicted: Any = None
    remarks: tuple[str, ...] = ()
    scores: dict[str, ScoreRange] = field(default_factory=dict)
    positive: Any = None
    follow_ups: dict[str, FollowUp | None] = field(default_factory=dict)
    savings: tuple[str, ...] = ()
    code: str = ""

    @property
    def n_rows(self) -> int:
        return len(self.table.y)

    @property
    def groups(self) -> str | None:
        """The column whose groups were held out whole."""
        return None if self.table.times is not None else self._grouping

    @property
    def _grouping(self) -> str | None:
        return next((c.name for c in self.table.columns if c.role == "groups"), None)

    @property
    def ranked(self) -> list[ModelRun]:
        """Every model, the baseline included, from the best to the worst."""
        runs = dict.fromkeys(filter(None, [self.baseline, self.last, *self.runs]))
        if self.score:
            return sorted(runs, key=lambda run: list(self.standings).index(run.name))
        return sorted(runs, key=lambda run: run.risk)

    @cached_property
    def standings(self) -> dict[str, ScoreRange]:
        """Each model's `score`, the best first."""
        if not self.score:
            return {}
        rows = self.comparison.to_frame().iloc[:, :3].itertuples()
        return {name: ScoreRange(*figures) for name, *figures in rows}

    def leads(self, run: ModelRun) -> bool:
        """Whether a baseline that was not asked for ranks above `best`."""
        return self.ranked.index(run) < self.ranked.index(self.best)

    def standing(self, run: ModelRun) -> tuple[str, str]:
        """The figure that ranks a model, and its interval."""
        return self.standings[run.name].text(self.score) if self.score else self.risk_text(run)

    def risk_text(self, run: ModelRun) -> tuple[str, str]:
        return self.with_unit(run.risk), " to ".join(map(self.figure, run.interval))

    @property
    def ranking_measure(self) -> str:
        return SCORE_NAMES[self.score] if self.score else self.measure

    @property
    def stability_loss(self) -> str:
        """Changes of the absolute error are in the target's units."""
        return "absolute" if self.table.task == "regression" else self.loss

    @property
    def best(self) -> ModelRun:
        """The best of the models asked for."""
        return next(run for run in self.ranked if run in self.runs)

    @property
    def rivals(self) -> list[ModelRun]:
        """The models other than the baselines, the best first."""
        return [run for run in self.ranked if run not in (self.baseline, self.last)]

    @property
    def measure(self) -> str:
        """The name of what `on_scale` gives."""
        return LOSS_WORDS[self.loss][0]

    def on_scale(self, risk: float) -> float:
        """Return a risk as it is shown: in the target's units, where it has them."""
        return math.sqrt(max(risk, 0.0)) if self.loss == "squared" else risk

    def figure(self, risk: float) -> str:
        """Return a risk as text, on the scale of `measure`."""
        if self.loss == "zero_one":
            return f"{100 * risk:.2g}%" if 1e-6 <= risk < 0.001 else f"{risk:.1%}"
        return plain_number(self.on_scale(risk))

    @property
    def method_sentence(self) -> str:
        """How the rows were held out."""
        rows = f"{self.n_rows:,} rows"
        each = f'Each "{self.groups}" among the {rows}' if self.groups else f"Each of the {rows}"
        how = f"{each} was held out in turn, and"
        if self.folds is not None:
            whole = f', each "{self.groups}" kept whole' if self.groups else ""
            how = f"The {rows} were split into {self.folds} folds{whole}, and each fold was"
        corrected = [run.name for run in self.ranked if run.risk != run.result.risk]
        how += " predicted from the others."
        if self.trained_on is not None:
            n_scored = len(self.best.result.rows)
            some = f"last {n_scored:,} of the " * (n_scored < self.n_rows)
            how = f"Each of the {some}{rows} was predicted from {self.trained_on}."
            if self._grouping and not self.groups:
                how += f' Each "{self._grouping}" is a series, and was not held out.'
        how += self.log_target * (
            " The models were fitted to the logarithm of the target, and judged in its own units."
        )
        return how + bool(corrected) * (
            " Holding a row out makes its class rarer, which distorts the error: that of "
            f"{' and '.join(corrected)} is corrected for this."
        )

    def columns(self, most: int) -> dict[str, list[ColumnUse]]:
        """The columns by their use. Past `most` of one use, those with most to tell come first."""
        found = {role: [c for c in self.table.columns if c.role == role] for role in _ROLES}
        for columns in found.values():
            if len(columns) > most:
                columns.sort(key=lambda column: not column.detail or "--features" in column.detail)
        return {role: columns for role, columns in found.items() if columns}

    @property
    def dropped_rows_sentence(self) -> str:
        parts = [
            f"{counted(count, 'row')} {_DROPPED_ROWS[why]}"
            for why, count in self.table.dropped_rows.items()
        ]
        return f"Dropped: {'; '.join(parts)}." if parts else "No rows were dropped."

    @property
    def savings_sentence(self) -> str:
        if not self.savings:
            return ""
        return f"To save time, {'; '.join(self.savings)}. A model named by --model is run in full."

    @property
    def in_target_units(self) -> bool:
        return self.loss in ("squared", "absolute")

    def with_unit(self, risk: float, *, up: bool = False) -> str:
        text = self.figure(risk)
        if up:  # A bound stays true only if it is rounded up.
            from leaveout._certify.result import rounded

            scale, sign = (100, "%") if self.loss == "zero_one" else (1, "")
            text = rounded(scale * self.on_scale(risk), up=True) + sign
        has_unit = self.table.unit and self.in_target_units
        return f"{text} {self.table.unit}" if has_unit else text

    def pvalue(self, run: ModelRun) -> float:
        """For no difference between `run` and `best`, which may trail the baseline."""
        if self.best.name == self.comparison.best:
            return float(self.comparison.pvalues[run.name])
        return float(self.comparison.difference(run.name, self.best.name).pvalue)

    def differs(self, run: ModelRun) -> bool:
        return bool(self.pvalue(run) < 1 - self.comparison.confidence_level)
