"""Columns by importance, a risk among those of permuted targets, and the learning curve."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from leaveout._plots.ranking import draw_comparison
from leaveout._plots.style import (
    ACCENT,
    GREY,
    HIGHLIGHT,
    RiskScale,
    dress,
    loss_words,
    number_ticks,
)
from leaveout._types import Floats


def draw_importance(
    ax: Axes, ranked: Mapping[Any, Sequence[float]], confidence_level: float, loss: str
) -> None:
    """`ranked` gives each column's rise and the two ends of its interval, the largest first."""
    scale = RiskScale(f"Rise in {loss_words(loss)} without the column")
    draw_comparison(ax, ranked, confidence_level, scale)
    ax.axvline(0, color=GREY, linewidth=1, linestyle="--")
    low, high = ax.get_xlim()
    ax.set_xlim(min(low, -0.04 * high), max(high, -0.04 * low))


def draw_permutations(ax: Axes, null: Floats, risk: float, pvalue: float, loss: str) -> None:
    """Draw the risks of permuted targets as a histogram, and the real one as a line."""
    values = np.unique(null)
    # An error rate comes in steps, and narrower bars would leave gaps.
    bins = min(30, len(values) // 2 + 1)
    ax.hist(null, bins, color=ACCENT, alpha=0.6, label="permuted targets")
    ax.axvline(risk, color=HIGHLIGHT, linewidth=2, label=f"real targets, p = {pvalue:.2g}")
    ax.margins(y=0.25)
    dress(ax, RiskScale.plain(loss).label, "Permutations", grid="y")
    number_ticks(ax.xaxis)


def draw_learning_curve(
    ax: Axes, curve: Floats, guess: float, confidence_level: float, loss: str
) -> None:
    """`curve` holds the rows, the risks and the two ends; `guess` is for twice the most rows."""
    rows, risks, low, high = curve
    # The smallest tables' intervals would flatten the curve.
    top = 1.1 * max(risks.max(), high[-1] if np.isfinite(high[-1]) else 0)
    band = f"{100 * confidence_level:g}% intervals"
    ends = np.maximum(low, -abs(top) + 2 * min(risks.min(), 0)), np.minimum(high, 2 * abs(top))
    ax.fill_between(rows, *ends, color=ACCENT, alpha=0.15, linewidth=0, label=band)
    ax.plot(rows, risks, "o-", color=ACCENT, markersize=4, label="measured")
    if np.isfinite(guess):
        beyond = [rows[-1], 2 * rows[-1]], [risks[-1], guess]
        ax.plot(*beyond, "o--", color=HIGHLIGHT, mfc="white", markevery=[1], label="extrapolated")
    ax.set_xscale("log")
    ax.set_ylim(top=min(top, ax.get_ylim()[1]) if top > 0 else None)
    dress(ax, "Rows", RiskScale.plain(loss).label)
