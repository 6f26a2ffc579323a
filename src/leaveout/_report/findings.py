"""The answers to a reader's next questions, in plain words and in the target's units."""

from functools import partial
from typing import Any

import numpy as np

from leaveout._report.content import Analysis, FollowUp
from leaveout._report.doubts import plain_message
from leaveout._report.scores import plain_number

_MOST_NAMED = 5
_OUTLOOKS = ((0.1, "would help"), (0.02, "would help a little"), (-np.inf, "would hardly help"))
_NOT_MEASURED = (
    "Not measured: it would take too long on this file, or the model cannot be fitted on parts of "
    "it. --report allows more time than the summary, and leaveout.{} in Python has no limit."
)


def sections(analysis: Analysis) -> dict[str, tuple[str, list[str]]]:
    """Return the title and the sentences of each question that was asked, by its key."""
    questions = {
        "importance": ("Which columns matter?", "importance", _column_sentences),
        "more_rows": ("Would more rows help?", "learning_curve", _curve_sentences),
        "chance": ("Could it be chance?", "permutation_test", _chance_sentences),
    }
    parts, best = {}, analysis.best
    for key, answer in analysis.follow_ups.items():
        title, function, words = questions[key]
        sentences = words(analysis, answer) if answer else [_NOT_MEASURED.format(function)]
        if answer and answer.run is not best:
            why = f", since {best.name} would take too long" * (best is not analysis.baseline)
            sentences.append(f"This is about {answer.run.name}{why}.")
        parts[key] = title, sentences
    return parts


def chance_pvalue(analysis: Analysis, test: Any) -> float:
    """Return that of a permutation test, allowing for the choice among the models."""
    return float(min(1, test.pvalue * len(analysis.rivals)))


def rises(analysis: Analysis, importance: Any) -> tuple[Any, str]:
    """Return each column's rise in the error, the largest first, and their unit."""
    frame, risk = importance.to_frame().sort_values("estimate", ascending=False), importance.risk
    ends = ["estimate", "low", "high"]
    if not analysis.in_target_units:
        frame[ends] = 100 * frame[ends] / max(risk, 1e-12)
        return frame, "%"
    frame[ends] = (frame[ends] + risk).map(analysis.on_scale) - analysis.on_scale(risk)
    return frame, f" {analysis.table.unit}".rstrip()


def _column_sentences(analysis: Analysis, answer: FollowUp) -> list[str]:
    frame, unit = rises(analysis, answer.result)
    needed = frame[frame["pvalue"] < 1 - answer.result.confidence_level]
    error = "error of the probabilities" if answer.result.loss == "brier" else analysis.measure
    short = partial(plain_number, figures=2)
    listed = [
        f'{short(rise)}{unit} for "{name}" ({short(low)} to {short(high)})'
        for name, rise, low, high, _ in needed[:_MOST_NAMED].itertuples()
    ]
    listed += [f"and {len(needed) - _MOST_NAMED:,} more"] * (len(needed) > _MOST_NAMED)
    sentences = [f"Leaving one column out raises the {error} by {'; '.join(listed)}."]
    if not listed:
        sentences = ["No single column is clearly needed, once the others are known."]
    elif len(needed) < len(frame):
        sentences.append("No other is clearly needed, once the rest are known.")
    hidden = (note for note in answer.result.notes if note.code == "hidden_columns")
    return [*sentences, *map(plain_message, hidden)]


def _curve_sentences(analysis: Analysis, answer: FollowUp) -> list[str]:
    fixed, guess = answer.result.risks[-1], answer.result.extrapolated_risk
    if np.isnan(guess):
        return ["There are too few rows to tell."]
    # The curve is for fixed settings. Start from the figure that the table shows.
    now = answer.run.risk
    guess = guess * now / fixed if fixed else now
    gain = 1 - analysis.on_scale(guess) / analysis.on_scale(now) if now else 0
    verdict = next(words for least, words in _OUTLOOKS if gain >= least)
    before, after = analysis.with_unit(now), analysis.with_unit(guess)
    falls = gain >= 0.005 and before != after
    change = f"fall from {before} to about {after}" if falls else f"stay at about {before}"
    return [
        f"More rows {verdict if falls else _OUTLOOKS[-1][1]}: with twice as many, the "
        f"{analysis.measure} might {change}. "
        "That is a guess, from how it fell on parts of the file."
    ]


def _chance_sentences(analysis: Analysis, answer: FollowUp) -> list[str]:
    test, n_rivals = answer.result, len(analysis.rivals)
    pvalue, count = chance_pvalue(analysis, test), len(test.null_distribution)
    as_well = round(test.pvalue * (count + 1)) - 1
    verdict = "Hardly" if pvalue <= 0.05 else "Yes" if as_well else "Too few shuffles to tell"
    allowing = f", allowing for the choice among {n_rivals} models" * (n_rivals > 1)
    return [
        f"{verdict}. With the target shuffled, {answer.run.name} did as well in {as_well:,} of "
        f"{count:,} tries (p = {pvalue:.2g}{allowing})."
    ]
