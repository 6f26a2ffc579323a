"""An analysis as one HTML page, which loads nothing and runs nothing."""

from importlib.metadata import version

import jinja2

from leaveout._plots.labels import shortened
from leaveout._report import tables
from leaveout._report.charts import charts
from leaveout._report.content import CONFIDENCE_LEVEL, Analysis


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
    columns, more_columns = tables.listed_columns(analysis)
    return environment.get_template("page.html").render(
        a=analysis,
        best=analysis.best,
        confidence_level=CONFIDENCE_LEVEL,
        sentence=lambda text: text[:1].upper() + text[1:],
        charts=charts(analysis),
        verdicts={run.name: tables.verdict(analysis, run) for run in analysis.ranked},
        influential_rows=tables.influential_rows(analysis),
        moving_rows=tables.moving_rows(analysis),
        columns=columns,
        more_columns=more_columns,
        version=version("leaveout"),
    )
