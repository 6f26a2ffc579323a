"""Held-out predictions against observed values."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

from leaveout._data.arrays import to_host
from leaveout._plots.labels import shortened
from leaveout._plots.style import ACCENT, DENSITY, add_diagonal, dress, number_ticks
from leaveout._types import Array

MOST_DOTS = 2000
_MOST_VALUES = 1_000_000
_CELLS_ACROSS = 48


def draw_predictions(ax: Axes, observed: Array, predicted: Array, name: str = "") -> None:
    """Draw a dot a row, or past `MOST_DOTS` a count of rows in each cell.

    Several targets are pooled, each in its own standard deviations. Very many rows are sampled.
    """
    n_rows, remarks = observed.shape[0], []
    n_shown = max(2, _MOST_VALUES * n_rows // int(np.prod(observed.shape)))
    if n_shown < n_rows:
        rows = np.sort(np.random.default_rng(0).choice(n_rows, n_shown, replace=False))
        observed, predicted = observed[rows], predicted[rows]
        remarks.append(f"A sample of {n_shown:,} of {n_rows:,} rows")
    observed, predicted = (
        np.asarray(to_host(a), float).reshape(a.shape[0], -1) for a in (observed, predicted)
    )
    if observed.shape[1] > 1:
        centre, spread = observed.mean(axis=0), observed.std(axis=0)
        spread[spread == 0] = 1
        observed, predicted = (observed - centre) / spread, (predicted - centre) / spread
        name = f"({observed.shape[1]:,} targets, standardised)"
    known = np.isfinite(predicted)
    x, y = predicted[known], observed[known]
    if not known.all():
        remarks.append(f"{(~known).sum():,} without a finite prediction")
    low, high = x.min(initial=observed.min()), x.max(initial=observed.max())
    if high - low <= 1e-12 * abs(high):
        low, high = low - (abs(low) / 2 or 1), high + (abs(high) / 2 or 1)
    if len(x) <= MOST_DOTS:
        few = len(x) <= 100
        ax.scatter(x, y, 22 if few else 12, ACCENT, alpha=0.8 if few else 0.45, linewidths=0)
    else:
        extent = (low, high, low, high)
        cells = ax.hexbin(
            x, y, gridsize=_CELLS_ACROSS, extent=extent, mincnt=1, cmap=DENSITY, linewidths=0.2
        )
        cells.set_norm(LogNorm(1, np.asarray(cells.get_array()).max(initial=10)))
        # An inset takes no room from the other axes of the caller's figure.
        key = ax.figure.colorbar(cells, cax=ax.inset_axes((1.03, 0, 0.03, 1)))
        key.outline.set_visible(False)
        key.ax.tick_params(length=0, labelsize="small")
        key.ax.set_title("rows", fontsize="small", loc="left")
        number_ticks(key.ax.yaxis)
    add_diagonal(ax, low, high)
    name = shortened(name, 30)
    dress(ax, f"Predicted {name}".strip(), f"Observed {name}".strip(), remark="; ".join(remarks))
