"""The answer, for other programs: `--json` and `--rows`."""

import json
from dataclasses import asdict
from typing import Any, BinaryIO

import numpy as np

from leaveout._cli.spreadsheet import write_columns
from leaveout._report.content import CONFIDENCE_LEVEL, Analysis, ModelRun
from leaveout._report.doubts import sorted_doubts
from leaveout._report.findings import chance_pvalue, rises, sections
from leaveout._report.headline import headline

_GUARANTEE_KEYS = ("method", "low", "high", "y_range", "seed", "assumptions")


def as_json(analysis: Analysis) -> str:
    def entry(run: ModelRun) -> dict[str, Any]:
        return {
            "model": run.name,
            "params": run.params,
            "tuned": run.tuned,
            "loss": analysis.loss,
            "risk": run.risk,
            "mean_loss": run.result.risk,
            "low": run.interval[0],
            "high": run.interval[1],
            "score": asdict(analysis.standings[run.name])
            if analysis.score and run in analysis.ranked
            else None,
            "method": run.result.method,
            "notes": [asdict(note) for note in run.notes],
        }

    best, certificate = analysis.best, analysis.certificate
    warnings, details = sorted_doubts(analysis)
    document = {
        "n_rows": analysis.n_rows,
        "results": [entry(run) for run in analysis.runs],
        "best": best.name,
        "ranked_by": analysis.score or "risk",
        "baseline": entry(analysis.baseline),
        "last_known": analysis.last and entry(analysis.last),
        "forward": analysis.forward and {"time": analysis.forward[0], **entry(analysis.forward[1])},
        "differences": [_difference(analysis, run) for run in analysis.ranked if run is not best],
        "guarantee": certificate
        and {
            "model": best.name,
            **{name: getattr(certificate, name) for name in _GUARANTEE_KEYS},
            "notes": [asdict(note) for note in certificate.notes],
        },
        "predictions": analysis.predicted and analysis.predicted.sentences,
        "scores": {name: asdict(score) for name, score in analysis.scores.items()},
        "positive": analysis.positive,
        **{key: _follow_up(analysis, key) for key in ("importance", "more_rows", "chance")},
        "warnings": warnings,
        "details": details,
        "savings": analysis.savings,
        "confidence_level": CONFIDENCE_LEVEL,
        "summary": headline(analysis),
        "target": analysis.table.target,
        "task": analysis.table.task,
        "columns": [asdict(column) for column in analysis.table.columns],
        "dropped_rows": analysis.table.dropped_rows,
        "remarks": analysis.remarks,
    }
    # JSON has no word for what is not finite, so that becomes null.
    plain = json.loads(json.dumps(document, default=np.generic.item), parse_constant=lambda _: None)
    return json.dumps(plain, indent=2)


def _follow_up(analysis: Analysis, key: str) -> dict[str, Any] | None:
    if (answer := analysis.follow_ups.get(key)) is None:
        return None
    result = answer.result
    if key == "importance":
        frame, unit = rises(analysis, result)
        figures = {"unit": unit.strip(), "columns": frame.reset_index().to_dict("records")}
    elif key == "more_rows":
        lines = result.to_frame().to_dict("records")
        figures = {"curve": lines, "extrapolated_risk": result.extrapolated_risk}
    else:
        pvalue, count = chance_pvalue(analysis, result), len(result.null_distribution)
        figures = {"pvalue": pvalue, "permutations": count, "scheme": result.scheme}
    return {"model": answer.run.name, **figures, "summary": sections(analysis)[key][1]}


def _difference(analysis: Analysis, other: ModelRun) -> dict[str, Any]:
    found = analysis.comparison.difference(other.name, analysis.best.name)
    values = {name: getattr(found, name) for name in ("estimate", "low", "high", "pvalue")}
    values["pvalue_best"] = analysis.pvalue(other)
    return {"model": other.name, "minus": analysis.best.name, **values}


def write_rows(path: str | None, analysis: Analysis, file: BinaryIO) -> None:
    """Write one line for each row scored: all about the best model, and the others' predictions."""
    table, result = analysis.table, analysis.best.result
    frame, rows = result.to_frame(), result.rows
    columns = {"observed": table.y[rows]}
    columns |= {name: frame[name].to_numpy() for name in frame if name not in ("y", "observed")}
    if result.probabilities is not None:
        names = (f"probability_{label}" for label in result.classes)
        columns |= zip(names, result.probabilities.T, strict=True)
    for run in analysis.runs:
        if run is not analysis.best:
            columns[f"{run.name}_prediction"] = run.result.predictions
    own = [
        (name + " (in the file)" * (name in {"line", *columns}), cells.take(rows))
        for name, cells in table.identifiers.items()
    ]
    write_columns(path, [("line", table.lines[rows]), *own, *columns.items()], file)
