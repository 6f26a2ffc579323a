"""The answers to a reader's next questions, in plain words and in the target's units."""

from functools import partial
from typing import Any

import numpy as np

from leaveout._report.content import Analysis
from leaveout._report.doubts import plain_message
from leaveout._report.scores import FollowUp, FollowUps, plain_number

# A class is rare below this part of an equal share.
_RARE = 0.4
_MOST_NAMED = 5
_OUTLOOKS = ((0.1, "would help"), (0.02, "would help a little"), (-np.inf, "would hardly help"))


def headline(analysis: Analysis) -> list[str]:
    """The answer: the best model, the baseline, the runner-up, more scores, and any guarantee."""
    best, *others = analysis.verdict
    sentences = best, _rare_class_sentence(analysis), *others, *_score_sentences(analysis)
    return list(filter(None, (*sentences, analysis.guarantee_sentence)))


def _rare_class_sentence(analysis: Analysis) -> str:
    result = analysis.best.result
    if result.classes is None:
        return ""
    y = np.asarray(result.targets)
    rare = min((y == label for label in result.classes if (y == label).any()), key=np.sum)
    if rare.mean() >= _RARE / len(result.classes):
        return ""
    missed = int((result.predictions[rare] != y[rare]).sum())
    return (
        f'"{y[rare][0]}" is rare, so a low error rate says little about it: '
        f"{analysis.best.name} misses {missed:,} of its {rare.sum():,} rows."
    )


def _score_sentences(analysis: Analysis) -> list[str]:
    found, model = analysis.findings, analysis.best.name
    text = {name: found.score_text(name) for name in found.scores}
    label = "a class" if found.positive is None else f'"{found.positive}"'
    sentences = []
    if "r2" in text:
        share = found.scores["r2"]["estimate"]
        part = "none" if share < 0.005 else "over 99%" if share > 0.99 else f"about {share:.0%}"
        sentences.append(
            f'{model} accounts for {part} of the variation in "{analysis.table.target}" '
            f"(R² {text['r2'][0]}, interval {text['r2'][1]})."
        )
    if {"sensitivity", "specificity"} <= set(text):
        (found_share, found_ends), (cleared, cleared_ends) = (
            text["sensitivity"],
            text["specificity"],
        )
        sentences.append(
            f"{model} finds {found_share} of the rows of {label}"
            f"{' on average' * (found.positive is None)} (sensitivity, interval {found_ends}), and "
            f"rules out {cleared} of the others (specificity, interval {cleared_ends})."
        )
    if "auc" in text:
        sentences.append(
            f"Its AUC, the chance that it ranks a row of {label} above another row, is "
            f"{text['auc'][0]} (interval {text['auc'][1]}). Guessing gives 0.5."
        )
    return sentences


def sections(analysis: Analysis) -> dict[str, tuple[str, list[str]]]:
    """Return the title and the sentences of each question that was asked, by its key."""
    found, parts = analysis.findings, {}
    if found.asked:
        parts["importance"] = "Which columns matter?", _column_sentences(analysis)
        parts["more_rows"] = "Would more rows help?", _curve_sentences(analysis)
    if found.chance is not None:
        parts["chance"] = "Could it be chance?", _chance_sentences(found, found.chance)
    return parts


def rises(analysis: Analysis, importance: Any) -> tuple[Any, str]:
    """Return each column's rise in the error, the largest first, and their unit."""
    frame, risk = importance.to_frame().sort_values("estimate", ascending=False), importance.risk
    ends = ["estimate", "low", "high"]
    if not analysis.in_target_units:
        frame[ends] = 100 * frame[ends] / max(risk, 1e-12)
        return frame, "%"
    frame[ends] = (frame[ends] + risk).map(analysis.on_scale) - analysis.on_scale(risk)
    return frame, f" {analysis.table.unit}".rstrip()


def _column_sentences(analysis: Analysis) -> list[str]:
    if (answer := analysis.findings.columns) is None:
        return [_not_measured("importance")]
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
    return [*sentences, *map(plain_message, hidden), *_stand_in(analysis, answer)]


def _curve_sentences(analysis: Analysis) -> list[str]:
    if (answer := analysis.findings.curve) is None:
        return [_not_measured("learning_curve")]
    now, guess = answer.result.risks[-1], answer.result.extrapolated_risk
    if np.isnan(guess):
        return ["There are too few rows to tell."]
    # The curve is for fixed settings. Start from the figure that the table shows.
    shown = next(run.risk for run in analysis.runs if run.name == answer.model)
    now, guess = shown, guess * shown / now if now else shown
    gain = 1 - analysis.on_scale(guess) / analysis.on_scale(now) if now else 0
    verdict = next(words for least, words in _OUTLOOKS if gain >= least)
    change = f"fall from {analysis.with_unit(now)} to" if gain >= 0.005 else "stay at"
    return [
        f"More rows {verdict}: with twice as many, the {analysis.measure} might {change} about "
        f"{analysis.with_unit(guess)}. That is a guess, from how it fell on parts of the file.",
        *_stand_in(analysis, answer),
    ]


def _chance_sentences(found: FollowUps, answer: FollowUp) -> list[str]:
    test = answer.result
    count = len(test.null_distribution)
    as_well = round(test.pvalue * (count + 1)) - 1
    verdict = "Hardly" if found.pvalue <= 0.05 else "Yes" if as_well else "Too few shuffles to tell"
    allowing = f", allowing for the choice among {found.n_rivals} models" * (found.n_rivals > 1)
    return [
        f"{verdict}. With the target shuffled, {answer.model} did as well in {as_well:,} of "
        f"{count:,} tries (p = {found.pvalue:.2g}{allowing})."
    ]


def _stand_in(analysis: Analysis, answer: FollowUp) -> list[str]:
    best = analysis.best
    if answer.model == best.name:
        return []
    why = f", since {best.name} would take too long" * (best is not analysis.baseline)
    return [f"This is about {answer.model}{why}."]


def _not_measured(function: str) -> str:
    return (
        "Not measured: it would take too long on this file. --report allows more time, and "
        f"leaveout.{function} in Python has no limit."
    )
