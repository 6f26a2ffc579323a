"""The report's drawings, as images that need no file and no network."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from leaveout._plots.classes import draw_calibration, draw_confusion
from leaveout._plots.predictions import MOST_DOTS, draw_predictions
from leaveout._plots.ranking import draw_comparison
from leaveout._plots.stability import draw_stability
from leaveout._plots.style import RiskScale
from leaveout._plots.tuning import draw_tuning
from leaveout._report.content import Analysis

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


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    source: str


def charts(analysis: Analysis) -> dict[str, list[Chart]]:
    """The drawings, by the section of the page that shows them."""
    # The page must not depend on the settings in its author's matplotlibrc.
    with matplotlib.style.context(["default", _SETTINGS]):
        return {
            "models": _models(analysis),
            "predictions": _predictions(analysis),
            "tuning": _tuning(analysis),
            "stability": _stability(analysis),
        }


def _models(analysis: Analysis) -> list[Chart]:
    if analysis.comparison is None:
        return []
    drawing = partial(draw_comparison, analysis.comparison, scale=_scale(analysis))
    caption = (
        "Further left is better. Intervals may overlap although one model is clearly better: "
        "the table compares them row by row."
    )
    return [Chart("Error on new data", caption, _image(drawing, 0.9 + 0.36 * len(analysis.ranked)))]


def _predictions(analysis: Analysis) -> list[Chart]:
    result = analysis.best.result
    if result.classes is None:
        marks = (
            "Each dot is a row" if analysis.n_rows <= MOST_DOTS else "Darker cells hold more rows"
        )
        caption = f"{marks}. A perfect model would put them all on the dashed line."
        image = _image(partial(draw_predictions, result, name=analysis.table.target), 3.4)
        return [Chart("Predicted against observed", caption, image)]
    caption = "Rows on the diagonal were predicted rightly. Darker is more of the observed class."
    found = [Chart("Confusion", caption, _image(partial(draw_confusion, result), 3.4))]
    if result.probabilities is not None:
        caption = (
            "Probabilities that can be taken at face value lie on the dashed line. Larger dots "
            "hold more rows; bars are 95% intervals that take the rows as independent."
        )
        found.append(Chart("Calibration", caption, _image(partial(draw_calibration, result), 3.4)))
    return found


def _tuning(analysis: Analysis) -> list[Chart]:
    return [
        Chart(
            f"Tuning {run.name}",
            f"The held-out error of each of {len(run.tuning.risks):,} settings.",
            _image(partial(draw_tuning, run.tuning, scale=_scale(analysis)), 2.7),
        )
        for run in analysis.ranked
        if run.tuning is not None and len(run.tuning.risks) > 1
    ]


def _stability(analysis: Analysis) -> list[Chart]:
    stability = analysis.stability
    if stability is None:
        return []
    caption = "q = 1 is the mean size of the change; a higher q stresses the rare large ones. "
    if stability.all_pairs:
        caption += f"Measured on all {stability.n_pairs:,} pairs of rows."
    else:
        caption += f"From {stability.n_pairs:,} sampled pairs of rows, ± two standard errors."
    return [
        Chart("The effect of one row", caption, _image(partial(draw_stability, stability), 2.5))
    ]


def _scale(analysis: Analysis) -> RiskScale:
    label = analysis.measure[0].upper() + analysis.measure[1:]
    if analysis.loss == "zero_one":
        return RiskScale(label, lambda risk: 100 * risk, "%")
    return RiskScale(label, analysis.on_scale)


def _image(drawing: Callable[[Axes], object], height: float) -> str:
    figure = Figure((_WIDTH_INCHES, height), layout="constrained")
    drawing(figure.add_subplot())
    file = io.BytesIO()
    figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    svg = file.getvalue().replace(b"</svg>", _PAGE_FONT + b"</svg>")
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
