"""The report's drawings, as images that need no file and no network."""

import base64
import io
from collections import defaultdict
from dataclasses import dataclass

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from leaveout._api.result import Panel
from leaveout._plots.labels import keep_literal
from leaveout._plots.predictions import MOST_DOTS
from leaveout._plots.ranking import MOST_RANKED
from leaveout._plots.style import RiskScale
from leaveout._report.content import Analysis
from leaveout._report.findings import rises

# One width, which fits a phone, and half a desktop page.
_WIDTH_INCHES = 4.0
_INK = "#33414f"
_SETTINGS = {
    "font.size": 9.5,
    "text.color": _INK,
    "axes.labelcolor": _INK,
    "xtick.color": _INK,
    "ytick.color": _INK,
    # Text stays text, so the reader's browser finds a font for any script.
    "svg.fonttype": "none",
    "svg.hashsalt": "leaveout",
}
_PAGE_FONT = b'<style>text{font-family:system-ui,"Segoe UI",Roboto,sans-serif!important}</style>'
_CLASS_CHARTS = {
    "Confusion": "Rows on the diagonal were predicted rightly. Darker is more of the observed "
    "class.",
    "Calibration": "Probabilities that can be taken at face value lie on the dashed line. Larger "
    "dots hold more rows; bars are 95% intervals that take the rows as independent.",
}


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    source: str


def charts(analysis: Analysis) -> dict[str, list[Chart]]:
    """The drawings, by the section of the page that shows them."""
    scale = _scale(analysis)
    found = defaultdict(list, _questions(analysis, scale), predictions=_predictions(analysis))
    if analysis.comparison is not None:
        caption = (
            "The best is at the top. Intervals may overlap although one model is clearly better: "
            "the table compares them row by row."
        )
        height = 0.9 + 0.36 * len(analysis.ranked)
        ranked = RiskScale(capital(analysis.ranking_measure)) if analysis.score else scale
        image = _image(analysis.comparison._panels()[0], height, scale=ranked)
        found["models"].append(Chart("On new data", caption, image))
    for run in analysis.ranked:
        if run.tuning is not None:
            caption = f"The held-out error of each of {len(run.tuning.risks):,} settings."
            own = (
                scale if run.tuning.best_result.loss == analysis.loss else RiskScale("Brier score")
            )
            image = _image(run.tuning._panels()[0], 2.7, scale=own)
            found["tuning"].append(Chart(f"Tuning {run.name}", caption, image))
    if (stability := analysis.stability) is not None:
        caption = "q = 1 is the mean size of the change; a higher q stresses the rare large ones. "
        if stability.all_pairs:
            caption += f"Measured on all {stability.n_pairs:,} pairs of rows."
        else:
            caption += f"From {stability.n_pairs:,} sampled pairs of rows, ± two standard errors."
        image = _image(stability._panels()[0], 2.5)
        found["stability"].append(Chart("The effect of one row", caption, image))
    return found


def _questions(analysis: Analysis, scale: RiskScale) -> dict[str, list[Chart]]:
    found, on_scale = analysis.follow_ups, np.vectorize(scale.of, otypes=[float])
    drawn = {}
    if answer := found.get("importance"):
        frame, unit = rises(analysis, answer.result)
        ranked = {name: ends for name, *ends, _ in frame.itertuples()}
        label = f"Rise in the error ({unit.strip()})" if unit else "Rise in the error"
        height = 1 + 0.28 * min(len(ranked), MOST_RANKED)
        image = _image(answer.result._panels()[0], height, {"xlabel": label}, ranked=ranked)
        caption = "A bar that crosses the dashed line may be chance. This shows use, not cause."
        drawn["importance"] = [Chart("Without each column", caption, image)]
    if (answer := found.get("more_rows")) and len((result := answer.result).rows) > 1:
        curve = np.array([result.rows, *on_scale([result.risks, result.low, result.high])])
        label = scale.label + f" ({scale.suffix})" * bool(scale.suffix)
        changes = {"curve": curve, "guess": scale.of(result.extrapolated_risk)}
        image = _image(result._panels()[0], 2.8, {"ylabel": label}, **changes)
        caption = "The held-out error on random parts of the file, and a guess at twice its rows."
        drawn["more_rows"] = [Chart("The error against the rows", caption, image)]
    return drawn


def _predictions(analysis: Analysis) -> list[Chart]:
    panels, over_time = analysis.best.result._panels(), []
    if analysis.table.times is not None:
        caption = "The mean error in each period. A rise suggests that the process is changing."
        sizes = {"losses": np.sqrt(analysis.best.result.losses), "loss": "absolute"}
        image = _image(panels.pop(0), 2.7, None, **sizes if analysis.loss == "squared" else {})
        over_time.append(Chart("The error over time", caption, image))
    if analysis.best.result.classes is not None:
        pairs = zip(_CLASS_CHARTS.items(), panels, strict=False)
        return [Chart(*words, _image(panel, 3.4)) for words, panel in pairs] + over_time
    marks = (
        "Each dot is a row"
        if len(analysis.best.result.rows) <= MOST_DOTS
        else "Darker cells hold more rows"
    )
    caption = f"{marks}. A perfect model would put them all on the dashed line."
    image = _image(panels[0], 3.4, name=analysis.table.target)
    return [Chart("Predicted against observed", caption, image), *over_time]


def capital(text: str) -> str:
    return text[0].upper() + text[1:]


def _scale(analysis: Analysis) -> RiskScale:
    label = capital(analysis.measure)
    if analysis.loss == "zero_one":
        return RiskScale(label, lambda risk: 100 * risk, "%")
    return RiskScale(label, analysis.on_scale)


def _image(
    panel: Panel, height: float, labels: dict[str, str] | None = None, **changes: object
) -> str:
    file = io.BytesIO()
    # The page must not depend on the settings in its author's matplotlibrc.
    with matplotlib.style.context(["default", _SETTINGS]):
        figure = Figure((_WIDTH_INCHES, height), layout="constrained")
        panel(axes := figure.add_subplot(), **changes)
        axes.set(**labels or {})
        keep_literal(axes.xaxis.label, axes.yaxis.label)
        figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    svg = file.getvalue().replace(b"</svg>", _PAGE_FONT + b"</svg>")
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
