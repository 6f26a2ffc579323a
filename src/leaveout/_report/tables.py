"""The cells of the report's tables."""

from collections import Counter
from typing import Any

import numpy as np

from leaveout._plots.labels import shortened
from leaveout._report.content import ROLES, Analysis, ModelRun, has_little_to_tell, plain_number
from leaveout._tables import ColumnUse

_MOST_ROWS = 10
_MOST_COLUMNS = 200


def verdict(analysis: Analysis, run: ModelRun) -> tuple[str, str]:
    """How `run` stands against the best model, by their paired losses, and the p-value."""
    best = analysis.best
    if run is best:
        return "–", ""
    difference = analysis.comparison.difference(run.name, best.name)
    p = "p < 0.001" if difference.pvalue < 0.001 else f"p = {difference.pvalue:.2g}"
    if not difference.distinguishable:
        return "too close to call", p
    return "worse" if difference.estimate > 0 else "better", p


def influential_rows(analysis: Analysis) -> list[dict[str, str]]:
    """The rows whose loss falls most when the best model may see them."""
    result = analysis.best.result
    frame = result.to_frame()
    influence = frame["influence"].to_numpy()
    rows = np.flatnonzero(influence > 0)
    # Right or wrong leaves many ties, of which the most confident mistakes come first.
    sure = np.zeros(len(rows))
    if result.probabilities is not None:
        sure = np.asarray(result.probabilities.max(axis=1))[rows]
    return [
        {
            "line": str(analysis.table.lines[row]),
            "observed": _cell(analysis, analysis.table.y[row]),
            "predicted": _cell(analysis, frame["prediction"].iloc[row]),
            "influence": plain_number(influence[row]),
        }
        for row in rows[np.lexsort((-sure, -influence[rows]))[:_MOST_ROWS]]
    ]


def moving_rows(analysis: Analysis) -> list[dict[str, str]]:
    """The rows whose removal changes the other rows' losses most."""
    stability = analysis.stability
    if stability is None:
        return []
    return [
        {
            "line": str(analysis.table.lines[row]),
            "observed": _cell(analysis, analysis.table.y[row]),
            "change": plain_number(change),
        }
        for row, change in zip(stability.influential_rows, stability.influences, strict=True)
        if change > 0
    ][: _MOST_ROWS // 2]


def listed_columns(analysis: Analysis) -> tuple[list[ColumnUse], dict[str, int]]:
    """The columns to list, by role, and how many more of each role there are."""
    telling = sorted(analysis.table.columns, key=has_little_to_tell)
    listed = set(telling[:_MOST_COLUMNS])
    columns = [column for column in analysis.table.columns if column in listed]
    columns.sort(key=lambda column: ROLES.index(column.role))
    return columns, Counter(column.role for column in telling[_MOST_COLUMNS:])


def _cell(analysis: Analysis, value: Any) -> str:
    if analysis.table.task == "classification":
        return shortened(value, 40)
    if float(value).is_integer() and abs(value) < 1e12:
        return f"{value:,.0f}"
    return plain_number(value)
