"""Which drawing each kind of result gets."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from matplotlib.axes import Axes

from leaveout._plots.classes import draw_calibration, draw_confusion
from leaveout._plots.predictions import draw_predictions
from leaveout._plots.ranking import draw_comparison
from leaveout._plots.stability import draw_stability, draw_stability_curve
from leaveout._plots.tuning import draw_tuning

if TYPE_CHECKING:
    from leaveout._api.loo import LooResult

Panel = Callable[[Axes], object]

_MOST_TARGET_PANELS = 4
_PANEL_INCHES = (4.8, 4.0)
# By name, because the result types lie above this package.
_DRAWINGS: dict[str, Callable[[Any, Axes], None]] = {
    "TuneResult": draw_tuning,
    "Comparison": draw_comparison,
    "Stability": draw_stability,
    "StabilityCurve": draw_stability_curve,
}


def draw(result: Any, ax: Axes | None = None) -> Axes:
    """Draw `result` on `ax`, or in a new figure that may have more panels. Return the first."""
    drawing = _DRAWINGS.get(type(result).__name__)
    panels: list[Panel]
    panels = [partial(drawing, result)] if drawing else _held_out_panels(result, ax is None)
    axes = _new_axes(len(panels)) if ax is None else [ax]
    for panel, place in zip(panels, axes, strict=True):
        panel(place)
    return axes[0]


def _held_out_panels(result: "LooResult", several: bool) -> list[Panel]:
    if result.classes is not None:
        panels: list[Panel] = [partial(draw_confusion, result)]
        if several and result.probabilities is not None:
            panels.append(partial(draw_calibration, result))
        return panels
    n_targets = result.targets.shape[1] if result.targets.ndim > 1 else 1
    if several and 1 < n_targets <= _MOST_TARGET_PANELS:
        return [partial(draw_predictions, result, target=j) for j in range(n_targets)]
    return [partial(draw_predictions, result)]


def _new_axes(count: int) -> list[Axes]:
    import matplotlib.pyplot as plt

    width, height = _PANEL_INCHES
    columns, rows = min(count, 2), -(-count // 2)
    figure = plt.figure(figsize=(width * columns, height * rows), layout="constrained")
    return [figure.add_subplot(rows, columns, at + 1) for at in range(count)]
