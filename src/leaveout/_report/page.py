"""An analysis as one HTML page, which loads nothing and runs nothing."""

from importlib.metadata import version
from typing import Any

import jinja2
import numpy as np

from leaveout._plots.labels import shortened
from leaveout._report.charts import capital, charts
from leaveout._report.content import CONFIDENCE_LEVEL, Analysis, ModelRun
from leaveout._report.doubts import sorted_doubts
from leaveout._report.findings import sections
from leaveout._report.headline import headline
from leaveout._report.scores import SCORE_NAMES, plain_number

_MOST_ROWS = 10


def render(analysis: Analysis) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("leaveout._report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # Escaping keeps markup out. This also spells out control characters, and bounds the length.
    environment.filters["text"] = lambda value, most=2000: shortened(value, most)
    warnings, details = sorted_doubts(analysis)
    return environment.get_template("page.html").render(
        a=analysis,
        best=analysis.best,
        confidence_level=CONFIDENCE_LEVEL,
        sentence=capital,
        charts=charts(analysis),
        headline=headline(analysis),
        warnings=warnings,
        details=details,
        questions=sections(analysis),
        score_names=SCORE_NAMES,
        verdicts={run.name: _verdict(analysis, run) for run in analysis.ranked},
        influential_rows=_influential_rows(analysis),
        moving_rows=_moving_rows(analysis),
        version=version("leaveout"),
    )


def _verdict(analysis: Analysis, run: ModelRun) -> tuple[str, str]:
    """How `run` stands against the best model, by their paired losses, and the p-value."""
    best = analysis.best
    if run is best:
        return "–", ""
    pvalue = analysis.pvalue(run)
    p = "p < 0.001" if pvalue < 0.001 else f"p = {pvalue:.2g}"
    if not analysis.differs(run):
        return "too close to call", p
    return "better" if analysis.leads(run) else "worse", p


def _influential_rows(analysis: Analysis) -> dict[str, list[Any]]:
    """The rows whose error falls most when the best model may see them, as columns."""
    result = analysis.best.result
    frame = result.to_frame()
    losses, on_scale = frame["loss"].to_numpy(), np.vectorize(analysis.on_scale, otypes=[float])
    influence = on_scale(losses) - on_scale(losses - frame["influence"].to_numpy())
    rows = np.flatnonzero(influence > 0)
    # Right or wrong leaves many ties, of which the most confident mistakes come first.
    sure = np.zeros(len(rows))
    if result.probabilities is not None:
        sure = np.asarray(result.probabilities.max(axis=1))[rows]
    rows = rows[np.lexsort((-sure, -influence[rows]))[:_MOST_ROWS]]
    columns = _known(analysis, result.rows[rows])
    columns["Predicted"] = [_cell(analysis, value) for value in frame["prediction"].iloc[rows]]
    if analysis.loss != "zero_one":
        columns["Influence"] = list(map(plain_number, influence[rows]))
    return columns


def _moving_rows(analysis: Analysis) -> dict[str, list[Any]]:
    """The rows whose removal most changes the errors at others, as columns."""
    if (stability := analysis.stability) is None:
        return {}
    changes = [plain_number(change) for change in stability.influences[:5] if change > 0]
    return _known(analysis, stability.influential_rows[: len(changes)]) | {"Mean change": changes}


def _known(analysis: Analysis, rows: Any) -> dict[str, list[Any]]:
    table = analysis.table
    observed = [_cell(analysis, value) for value in table.y[rows]]
    return {table.place.capitalize(): list(table.lines[rows]), "Observed": observed}


def _cell(analysis: Analysis, value: Any) -> str:
    if analysis.table.task == "classification":
        return shortened(value, 40)
    if float(value).is_integer() and abs(value) < 1e12:
        return f"{value:,.0f}"
    return plain_number(value)
