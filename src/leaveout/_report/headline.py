"""The sentences that open the answer: the best model, what it is up against, and its scores."""

from collections.abc import Iterator

import numpy as np

from leaveout._report.content import CONFIDENCE_LEVEL, LOSS_WORDS, Analysis, ModelRun
from leaveout._tables.names import counted

# A class is rare below this part of an equal share.
_RARE = 0.4


def headline(analysis: Analysis) -> list[str]:
    parts = (_best, _rare_class, _caveats, _baseline, _others, _scores, _guarantee)
    return [sentence for part in parts for sentence in part(analysis)]


def _best(analysis: Analysis) -> Iterator[str]:
    best, table = analysis.best, analysis.table
    value, ends = analysis.standing(best)
    wins = len(analysis.runs) > 1 and best is analysis.ranked[0]
    new = (
        "later rows" if table.times is not None else "new groups" if analysis.groups else "new rows"
    )
    yield (
        f'{best.name} predicts "{table.target}"{" best" * wins}: its {analysis.ranking_measure} on '
        f"{new} is about {value} ({CONFIDENCE_LEVEL:.0%} interval {ends})."
    )


def _rare_class(analysis: Analysis) -> Iterator[str]:
    result = analysis.best.result
    if result.classes is None:
        return
    y = np.asarray(result.targets)
    rare = min((y == label for label in result.classes if (y == label).any()), key=np.sum)
    if rare.mean() < _RARE / len(result.classes):
        missed = int((result.predictions[rare] != y[rare]).sum())
        yield (
            f'"{y[rare][0]}" is rare, so a low error rate says little about it: '
            f"{analysis.best.name} misses {missed:,} of its {counted(rare.sum(), 'row')}."
        )


def _caveats(analysis: Analysis) -> Iterator[str]:
    """Say where the question that was answered may not be the reader's."""
    if analysis.forward is not None:
        dates, run = analysis.forward
        value, ends = analysis.risk_text(run)
        yield (
            f'But the errors are alike from one "{dates}" to the next. As a forecast of the last '
            f"{len(run.result.rows):,} rows, each from earlier ones, {run.name} has about "
            f'{value} ({ends}). --time "{dates}" compares all the models in that way.'
        )
    if analysis.groups_found and (name := analysis.groups):
        yield (
            f'"{name}" looks like an identifier, so its rows were held out together, and the '
            f'answer is for a new "{name}". For new rows of a known one, pass '
            f'--category "{name}".'
        )
    if analysis.table.times is None and (name := analysis.table.ungrouped):
        yield (
            f'"{name}" looks like an identifier, but --drop left it out, so its rows were not kept '
            f'together. For a new "{name}" the error may be much larger: pass --groups "{name}".'
        )


def _baseline(analysis: Analysis) -> Iterator[str]:
    best, baseline = analysis.best, analysis.baseline
    rule = f"always predicting {LOSS_WORDS[analysis.loss][1]}"
    lead = f"The baseline, {rule}, has {analysis.standing(baseline)[0]}"
    if best is baseline:
        yield f"{'No model does better than' if analysis.rivals else 'The baseline is'} {rule}."
    elif analysis.leads(baseline):
        yield f"{lead}, so {best.name} does no better."
    elif analysis.score:
        yield f"{lead}: {_against_best(analysis, baseline)}."
    else:
        gain = 1 - analysis.on_scale(best.risk) / analysis.on_scale(baseline.risk)
        share = "over 99%" if gain > 0.99 else "under 1%" if gain < 0.01 else f"{gain:.0%}"
        if analysis.differs(baseline):
            yield f"{lead}, so {best.name} cuts the error by {share}."
        else:
            yield f"{lead}. {best.name} is {share} lower, but the data cannot tell the two apart."


def _others(analysis: Analysis) -> Iterator[str]:
    others = [("Repeating the last known value", analysis.last)] if analysis.last else []
    if analysis.best is not analysis.baseline:
        others += [(f"The runner-up, {run.name},", run) for run in analysis.rivals[1:2]]
    for subject, run in others:
        yield f"{subject} has {analysis.standing(run)[0]}: {_against_best(analysis, run)}."


def _against_best(analysis: Analysis, run: ModelRun) -> str:
    if not analysis.differs(run):
        return f"the data cannot tell it apart from {analysis.best.name}"
    if analysis.leads(run):
        return f"better than {analysis.best.name}, by more than chance explains"
    return "worse by more than chance explains"


def _scores(analysis: Analysis) -> Iterator[str]:
    model, positive = analysis.best.name, analysis.positive
    text = {name: score.text(name) for name, score in analysis.scores.items()}
    label = "a class" if positive is None else f'"{positive}"'
    if r2 := text.get("r2"):
        share = analysis.scores["r2"].estimate
        part = "none" if share < 0.005 else "over 99%" if share > 0.99 else f"about {share:.0%}"
        yield (
            f'{model} accounts for {part} of the variation in "{analysis.table.target}" '
            f"(R² {r2[0]}, interval {r2[1]})."
        )
    if (found := text.get("sensitivity")) and (cleared := text.get("specificity")):
        yield (
            f"{model} finds {found[0]} of the rows of {label}{' on average' * (positive is None)} "
            f"(sensitivity, interval {found[1]}), and rules out {cleared[0]} of the others "
            f"(specificity, interval {cleared[1]})."
        )
    if auc := text.get("auc"):
        yield (
            f"Its AUC, the chance that it ranks a row of {label} above another row, is "
            f"{auc[0]} (interval {auc[1]}). Guessing gives 0.5."
        )


def _guarantee(analysis: Analysis) -> Iterator[str]:
    if (certificate := analysis.certificate) is None:
        return
    subject, ranged = f"{analysis.best.name}, fitted on all rows,", ""
    if certificate.method == "averaged":
        mixture = "a random draw among" if analysis.loss == "zero_one" else "an average of"
        subject = f"{mixture} {analysis.best.name} models fitted on growing parts of the rows"
    if certificate.y_range is not None:
        ends = " and ".join(f"{end:.12g}" for end in certificate.y_range)
        ranged = f" and the target always lies between {ends}, to which predictions are clipped"
    yield (
        f"Guarantee: with probability at least {CONFIDENCE_LEVEL:.0%}, the {analysis.measure} of "
        f"{subject} is at most {analysis.with_unit(certificate.high, up=True)}, if the "
        f"{'groups' if analysis.groups else 'rows'} are independent draws from one population"
        f"{ranged}. --seed {certificate.seed} repeats it."
    )
