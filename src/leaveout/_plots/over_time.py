"""The held-out loss over time."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from leaveout._plots.style import ACCENT, GREY, dress, loss_words
from leaveout._types import Floats, Ints


def draw_over_time(
    ax: Axes, times: np.ndarray, losses: Floats, weights: Floats, stretches: Ints, loss: str
) -> None:
    """Draw the mean loss in each stretch of time, beside that of all rows."""
    order = np.argsort(times, kind="stable")
    starts = times[order][np.unique(stretches[order], return_index=True)[1]]
    with np.errstate(invalid="ignore"):
        means = np.bincount(stretches, losses * weights) / np.bincount(stretches, weights)
    edges, heights = np.append(starts, times.max()), np.append(means, means[-1])
    ax.step(edges, heights, where="post", color=ACCENT, label="In each period")
    ax.axhline(np.average(losses, weights=weights), color=GREY, linestyle="--", label="Overall")
    ax.set_ylim(bottom=min(0, np.nanmin(means)))
    dress(ax, "Time", f"Mean {loss_words(loss)}", grid="y")
    if times.dtype.kind == "M":
        ax.xaxis.set_major_locator(locator := AutoDateLocator(maxticks=7))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    else:  # Years among them, so with no mark for thousands.
        ax.locator_params("x", nbins=5, steps=[1, 2, 5, 10])
