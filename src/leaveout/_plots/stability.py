"""Stability for each q, and against the number of rows."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from leaveout._plots.style import ACCENT, GREY, SERIES, add_legend, dress, loss_words, number_ticks
from leaveout._text import figure

if TYPE_CHECKING:
    from leaveout._api.stability import Stability, StabilityCurve

_MOST_LABELS = 8


def draw_stability(stability: "Stability", ax: Axes) -> None:
    """Draw a bar for each q, with two standard errors where the pairs were sampled."""
    order = np.argsort(stability.q)
    values, places = stability.values[order], np.arange(len(order))
    errors = None if stability.all_pairs else 2 * np.nan_to_num(stability.standard_errors[order])
    bars = ax.bar(places, values, 0.55, yerr=errors, color=ACCENT, ecolor="#1b2733")
    if len(order) <= _MOST_LABELS:
        ax.bar_label(bars, list(map(figure, values)), padding=3)
    labelled = places[:: -(-len(order) // _MOST_LABELS)]
    ax.set_xticks(labelled, [_order(q) for q in stability.q[order][labelled]])
    ax.margins(y=0.12)
    ax.set(xlim=(-0.7, len(order) - 0.3), ylim=(0, None))
    dress(ax, "Order q", f"Change in {loss_words(stability.loss)}", grid="y")
    number_ticks(ax.yaxis)


def draw_stability_curve(curve: "StabilityCurve", ax: Axes) -> None:
    """Draw against n, on log scales. A proved rate is only a slope, set at the data."""
    sizes, positive = curve.sizes, curve.values > 0
    logarithmic = positive.any()
    values = np.where(positive, curve.values, np.nan if logarithmic else 0)
    shown = np.unique(np.linspace(0, len(curve.q) - 1, len(SERIES)).round().astype(int))
    for j, colour in zip(shown, SERIES, strict=False):
        label = f"q = {_order(curve.q[j])}"
        if np.isfinite(curve.exponents[j]):
            label += f": slope {-curve.exponents[j]:.2f}"
        if curve.proved_exponents is not None and positive[:, j].any():
            first, rate = positive[:, j].argmax(), curve.proved_exponents[j]
            proved = values[first, j] * (sizes / sizes[first]) ** -rate
            ax.plot(sizes, proved, "--", color=colour, linewidth=1, alpha=0.7)
            label += f" (proved {0 - rate:.2g})"
        ax.plot(
            sizes, values[:, j], "o-", color=colour, markersize=4, label=label.replace("-", "−")
        )
    if curve.proved_exponents is not None and logarithmic:
        ax.plot([], [], "--", color=GREY, linewidth=1, label="proved rate")
    ax.set(xscale="log", yscale="log" if logarithmic else "linear")
    if logarithmic:  # Room for the legend, above the curves.
        low, high = ax.get_ylim()
        ax.set_ylim(low, high * (high / low) ** (0.07 * (len(shown) + 1)))
    remarks = [f"{len(shown)} of {len(curve.q)} orders"] * (len(shown) < len(curve.q))
    remarks += ["Values of 0 are not drawn"] * bool(logarithmic and not positive.all())
    dress(ax, "Rows", f"Change in {loss_words(curve.loss)}", remark=". ".join(remarks))
    number_ticks(ax.xaxis)
    number_ticks(ax.yaxis)
    add_legend(ax)


def _order(q: float) -> str:
    return "∞" if np.isinf(q) else f"{q:.3g}"
