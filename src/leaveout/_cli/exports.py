"""The answer, for other programs: `--json` and `--rows`."""

import json
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, BinaryIO

import numpy as np

from leaveout._cli.spreadsheet import write_csv
from leaveout._report.content import CONFIDENCE_LEVEL, Analysis, ModelRun
from leaveout._report.doubts import sorted_doubts
from leaveout._report.findings import headline, rises, sections
from leaveout._report.scores import FollowUp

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
            "score": analysis.standings.get(run.name) if run in analysis.ranked else None,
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
        **_findings(analysis),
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


def _findings(analysis: Analysis) -> dict[str, Any]:
    found, words = analysis.findings, sections(analysis)

    def entry(key: str, answer: FollowUp | None, figures: Callable[[Any], dict[str, Any]]) -> Any:
        return answer and {
            "model": answer.model,
            **figures(answer.result),
            "summary": words[key][1],
        }

    def columns(importance: Any) -> dict[str, Any]:
        frame, unit = rises(analysis, importance)
        return {"unit": unit.strip(), "columns": frame.reset_index().to_dict("records")}

    def curve(result: Any) -> dict[str, Any]:
        lines = result.to_frame().to_dict("records")
        return {"curve": lines, "extrapolated_risk": result.extrapolated_risk}

    def chance(test: Any) -> dict[str, Any]:
        count = len(test.null_distribution)
        return {"pvalue": found.pvalue, "permutations": count, "scheme": test.scheme}

    return {
        "scores": found.scores,
        "positive": found.positive,
        "importance": entry("importance", found.columns, columns),
        "more_rows": entry("more_rows", found.curve, curve),
        "chance": entry("chance", found.chance, chance),
    }


def _difference(analysis: Analysis, other: ModelRun) -> dict[str, Any]:
    found = analysis.comparison.difference(other.name, analysis.best.name)
    values = {name: getattr(found, name) for name in ("estimate", "low", "high", "pvalue")}
    values["pvalue_best"] = analysis.pvalue(other)
    return {"model": other.name, "minus": analysis.best.name, **values}


def write_rows(analysis: Analysis, file: BinaryIO) -> None:
    """Write one line for each row scored: all about the best model, and the others' predictions."""
    best = analysis.best
    frame, rows = best.result.to_frame(), best.result.rows
    table, result = analysis.table, best.result
    columns = {"observed": table.y[rows]}
    columns |= {name: frame[name].to_numpy() for name in frame if name not in ("y", "observed")}
    if result.probabilities is not None:
        names = (f"probability_{label}" for label in result.classes)
        columns |= zip(names, result.probabilities.T, strict=True)
    for run in analysis.runs:
        if run is not best:
            columns[f"{run.name}_prediction"] = run.result.predictions
    own = [
        (name + " (in the file)" * (name in {"line", *columns}), cells.take(rows))
        for name, cells in table.identifiers.items()
    ]
    write_csv([("line", table.lines[rows]), *own, *columns.items()], file)
