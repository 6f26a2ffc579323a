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
    shown = list(ranked)[:MOST_RANKED]
    values = np.array([[*map(scale.of, ranked[name])] for name in shown])
    risks, ends = values[:, 0], values[:, 1:]
    draw_ranking(ax, shown, risks, scale, len(ranked))
    known = np.r_[risks, ends[np.isfinite(ends)]]
    margin = 0.06 * (np.ptp(known) or abs(known[0]) or 1)
    limits = (known.min() - margin, known.max() + margin)
    rows = np.arange(len(shown))
    lows, highs = ends.clip(*limits).T
    ax.hlines(rows, lows, highs, _colours(len(shown)), linewidth=2.5, alpha=0.45)
    for side, arrow in enumerate("<>"):
        open_ended = rows[np.isinf(ends[:, side])]
        edge = np.full(len(open_ended), limits[side])
        ax.plot(edge, open_ended, arrow, color=ACCENT, clip_on=False, in_layout=False)
    ax.set_xlim(limits)
    ax.set_xlabel(f"{scale.label}\nwith {100 * confidence_level:g}% intervals")


def draw_ranking(
    ax: Axes, names: Sequence[object], risks: Floats, scale: RiskScale, n_ranked: int
) -> None:
    """Draw the first few of `n_ranked` risks, the best at the top."""
    rows = np.arange(len(names))
    ax.scatter(risks, rows, 42, _colours(len(names)), linewidths=0, zorder=3)
    ax.set_yticks(rows, distinct_labels(names, 32))
    keep_literal(*ax.get_yticklabels())
    ax.set_ylim(len(names) - 0.4, -0.6)
    remark = f"The best {len(names)} of {n_ranked:,}" * (n_ranked > len(names))
    dress(ax, scale.label, "", grid="x", suffix=scale.suffix, remark=remark)
    ax.spines["left"].set_visible(False)


def _colours(count: int) -> list[str]:
    return [HIGHLIGHT] + [ACCENT] * (count - 1)
