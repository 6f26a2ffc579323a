"""Named risks from best to worst, with their intervals if they have any."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes

from leaveout._plots.labels import distinct_labels, keep_literal
from leaveout._plots.style import ACCENT, HIGHLIGHT, RiskScale, dress
from leaveout._types import Floats

MOST_RANKED = 15


def draw_comparison(
    ax: Axes, ranked: Mapping[str, Sequence[float]], confidence_level: float, scale: RiskScale
) -> None:
    """`ranked` gives each model's risk and the two ends of its interval, the best first."""
    values = np.array([[*map(scale.of, figures)] for figures in ranked.values()])
    draw_ranking(ax, list(ranked), values, scale)
    ax.set_xlabel(f"{scale.label}\nwith {100 * confidence_level:g}% intervals")


def draw_ranking(ax: Axes, names: Sequence[object], values: Floats, scale: RiskScale) -> None:
    """Draw the first few rows of `values`, each a risk and the ends of its bar, from the top."""
    shown = values[:MOST_RANKED]
    rows, colours = np.arange(len(shown)), [HIGHLIGHT] + [ACCENT] * (len(shown) - 1)
    ax.scatter(shown[:, 0], rows, 42, colours, linewidths=0, zorder=3)
    known = shown[finite] if (finite := np.isfinite(shown)).any() else np.zeros(1)
    margin = 0.06 * (np.ptp(known) or abs(known[0]) or 1)
    limits = (known.min() - margin, known.max() + margin)
    lows, highs = shown[:, 1:].clip(*limits).T
    ax.hlines(rows, lows, highs, colours, linewidth=2.5, alpha=0.45)
    for limit, ends, arrow in zip(limits, shown[:, 1:].T, "<>", strict=True):
        edge = np.full(np.isinf(ends).sum(), limit)
        ax.plot(edge, rows[np.isinf(ends)], arrow, color=ACCENT, clip_on=False, in_layout=False)
    ax.set(xlim=limits, ylim=(len(shown) - 0.4, -0.6))
    ax.set_yticks(rows, distinct_labels(names[:MOST_RANKED], 32))
    keep_literal(*ax.get_yticklabels())
    remark = f"The best {len(shown)} of {len(names):,}" * (len(names) > len(shown))
    dress(ax, scale.label, "", grid="x", suffix=scale.suffix, remark=remark)
    ax.spines["left"].set_visible(False)
