"""Stability for each q, and against the number of rows."""

import numpy as np
from matplotlib.axes import Axes

from leaveout._plots.style import ACCENT, GREY, SERIES, dress, loss_words
from leaveout._text import figure
from leaveout._types import Floats, Ints

_MOST_LABELS = 8


def draw_stability(ax: Axes, q: Floats, values: Floats, errors: Floats | None, loss: str) -> None:
    """Draw a bar for each q, with two standard errors where the pairs were sampled."""
    order = np.argsort(q)
    values, places = values[order], np.arange(len(order))
    errors = None if errors is None else 2 * np.nan_to_num(errors[order])
    bars = ax.bar(places, values, 0.55, yerr=errors, color=ACCENT, ecolor="#1b2733")
    if len(order) <= _MOST_LABELS:
        ax.bar_label(bars, list(map(figure, values)), padding=3)
    labelled = places[:: -(-len(order) // _MOST_LABELS)]
    ax.set_xticks(labelled, list(map(_order, q[order][labelled])))
    ax.margins(y=0.12)
    ax.set(xlim=(-0.7, len(order) - 0.3), ylim=(0, None))
    dress(ax, "Order q", f"Change in {loss_words(loss)}", grid="y")


def draw_stability_curve(
    ax: Axes,
    sizes: Ints,
    q: Floats,
    values: Floats,
    exponents: Floats,
    proved_exponents: Floats | None,
    loss: str,
) -> None:
    """Draw against n, on log scales. A proved rate is only a slope, set at the data."""
    positive = values > 0
    logarithmic = positive.any()
    values = np.where(positive, values, np.nan if logarithmic else 0)
    shown = np.unique(np.linspace(0, len(q) - 1, len(SERIES)).round().astype(int))
    for j, colour in zip(shown, SERIES, strict=False):
        label = f"q = {_order(q[j])}"
        if np.isfinite(exponents[j]):
            label += f": slope {-exponents[j]:.2f}"
        if proved_exponents is not None and positive[:, j].any():
            first, rate = positive[:, j].argmax(), proved_exponents[j]
            proved = values[first, j] * (sizes / sizes[first]) ** -rate
            ax.plot(sizes, proved, "--", color=colour, linewidth=1, alpha=0.7)
            label += f" (proved {0 - rate:.2g})"
        ax.plot(
            sizes, values[:, j], "o-", color=colour, markersize=4, label=label.replace("-", "−")
        )
    if proved_exponents is not None and logarithmic:
        ax.plot([], [], "--", color=GREY, linewidth=1, label="proved rate")
    ax.set(xscale="log", yscale="log" if logarithmic else "linear")
    if logarithmic:  # Room for the legend, above the curves.
        low, high = ax.get_ylim()
        ax.set_ylim(low, high * (high / low) ** (0.07 * (len(shown) + 1)))
    remarks = [f"{len(shown)} of {len(q)} orders"] * (len(shown) < len(q))
    remarks += ["Values of 0 are not drawn"] * bool(logarithmic and not positive.all())
    dress(ax, "Rows", f"Change in {loss_words(loss)}", remark=". ".join(remarks))


def _order(q: float) -> str:
    return "∞" if np.isinf(q) else f"{q:.3g}"
