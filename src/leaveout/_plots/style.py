"""The look that all drawings share. It is set on their axes, never on Matplotlib."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.ticker import Formatter, LogLocator, MaxNLocator, NullLocator, ScalarFormatter

from leaveout._plots.labels import keep_literal, shortened

ACCENT, HIGHLIGHT, GREY = "#1f63a8", "#c8501a", "#7b8794"
# Readers with any common kind of colour blindness can tell these apart.
SERIES = (ACCENT, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#6b4c9a")
SHADES = LinearSegmentedColormap.from_list("shades", ["#f4f7fb", "#7fb0de", "#123f6d"])
DENSITY = LinearSegmentedColormap.from_list("density", ["#b4d0ec", ACCENT, "#0b2543"])
_PANEL_INCHES = (4.8, 4.0)


@dataclass(frozen=True)
class RiskScale:
    """How risks are shown: an axis label, a rising function of the risk, and a sign after ticks."""

    label: str
    of: Callable[[Any], Any] = float
    suffix: str = ""

    @classmethod
    def plain(cls, loss: str, score: str | None = None) -> "RiskScale":
        return cls(f"Held-out {shortened(score, 30) if score else f'risk ({loss_words(loss)})'}")


def loss_words(loss: str) -> str:
    return f"{shortened(loss, 30).replace('zero_one', 'zero-one')} loss"


class PlainNumbers(Formatter):
    """Ticks as people write numbers, with no shared offset and enough digits to differ."""

    def __init__(self, suffix: str = "") -> None:
        self.suffix = suffix

    def __call__(self, x: float, pos: int | None = None) -> str:
        return self.fix_minus(compact(x, 6)) + self.suffix

    def format_ticks(self, values: list[float]) -> list[str]:
        # Rounding leaves the tick for 0 at about 1e-17 on an evenly spaced axis.
        noise = 1e-9 * min((abs(a - b) for a, b in pairwise(values)), default=0)
        exact = [0.0 if abs(value) < noise else value for value in values]
        for digits in range(6, 16):
            labels = [compact(value, digits) for value in exact]
            if len(set(labels)) == len(labels):
                break
        return [self.fix_minus(label) + self.suffix for label in labels]


def compact(value: float, digits: int) -> str:
    """A number in few characters: 2,500, 40k, 1.5M, 1e-6."""
    if 1e4 <= abs(value) < 1e12:
        thousands = int(math.log10(abs(value)) // 3)
        return f"{value / 1000**thousands:.{max(digits, 3)}g}{' kMB'[thousands]}"
    digits = max(digits, 4) if 100 <= abs(value) < 1e4 else digits
    return f"{value:,.{digits}g}".replace("e-0", "e-").replace("e+", "e")


def number_ticks(axis: Axis, suffix: str = "") -> None:
    """Give a linear or logarithmic axis a few plain ticks. Call it once the data are drawn."""
    low, high = sorted(axis.get_view_interval())
    if axis.get_scale() == "linear" or (axis.get_scale() == "log" and high < 5 * low):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    elif axis.get_scale() == "log":
        between = (1, 2, 5) if high < 300 * low else (1,)
        axis.set_major_locator(LogLocator(subs=between, numticks=9 if len(between) > 1 else 6))
    axis.set_minor_locator(NullLocator())
    # Far from zero, plain ticks would run into each other: those get a shared offset.
    narrow = high - low < 1e-4 * abs(high) and not suffix
    axis.set_major_formatter(ScalarFormatter(useOffset=True) if narrow else PlainNumbers(suffix))


def new_axes(count: int) -> list[Axes]:
    """The panels of a new figure, two abreast."""
    import matplotlib.pyplot as plt

    width, height = _PANEL_INCHES
    columns, rows = min(count, 2), -(-count // 2)
    figure = plt.figure(figsize=(width * columns, height * rows), layout="constrained")
    return [figure.add_subplot(rows, columns, at + 1) for at in range(count)]


def dress(
    ax: Axes, xlabel: str, ylabel: str, grid: str = "xy", suffix: str = "", remark: str = ""
) -> None:
    """Finish a drawing: label the axes, quieten their frame, and add a legend if it needs one.

    The axes in `grid` get lines and plain numbers. `remark` goes above, in small type.
    """
    keep_literal(ax.set_xlabel(xlabel), ax.set_ylabel(ylabel))
    if remark:
        keep_literal(ax.set_title(remark, loc="left", fontsize="small"))
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(length=0, pad=5)
    ax.set_axisbelow(True)
    ax.grid(False)
    for axis in (ax.xaxis if name == "x" else ax.yaxis for name in grid):
        axis.grid(True, color=GREY, alpha=0.18, linewidth=0.7)
        number_ticks(axis, suffix)
    if ax.get_legend_handles_labels()[0]:
        box = ax.legend(fontsize="small", edgecolor="#dde3ea", handlelength=1.6, labelspacing=0.3)
        keep_literal(*box.get_texts())


def add_diagonal(ax: Axes, low: float, high: float) -> None:
    """Give both axes one range, and draw the line on which they agree."""
    margin = 0.04 * (high - low)
    ends = (low - margin, high + margin)
    ax.plot(ends, ends, color=GREY, linewidth=1, linestyle="--", zorder=2)
    ax.set(xlim=ends, ylim=ends)
