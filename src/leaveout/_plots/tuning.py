"""The risks of a grid's candidates."""

import math
from numbers import Real
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from leaveout._plots.labels import shortened
from leaveout._plots.ranking import draw_ranking
from leaveout._plots.style import HIGHLIGHT, SERIES, RiskScale, dress, number_ticks
from leaveout._types import Floats, Mask

_MOST_MARKERS = 30
# A scale is logarithmic once its largest value is this many times its least.
_WIDE = 20


def draw_tuning(
    ax: Axes,
    params: list[dict[str, Any]],
    risks: Floats,
    exact: Mask,
    best: int,
    scale: RiskScale,
    errors: Floats | None = None,
    costs: Floats | None = None,
) -> None:
    """Draw risk against the numeric setting with most values, or rank the candidates if none is.

    There is a curve for each value of the other settings, or for the best few. `errors` are drawn
    either way from the risks. `costs` rank the candidates where those are scores.
    """
    candidates = _varied(params)
    ranked = np.argsort(risks if costs is None else costs, kind="stable")
    ranked = np.r_[best, ranked[ranked != best]]
    ends = risks + np.c_[[0, -1, 1]] * np.nan_to_num(0 if errors is None else errors)
    risks, lows, highs = np.vectorize(lambda v: scale.of(v) if np.isfinite(v) else np.nan)(ends)
    along = _numeric_setting(candidates)
    if along is None:
        settings = list(dict.fromkeys(name for each in candidates for name in each))
        names = [", ".join(_value(candidates[at].get(n, "–")) for n in settings) for at in ranked]
        values = np.c_[risks, lows, highs][ranked]
        draw_ranking(ax, [name or "as given" for name in names], values, scale)
        ax.set_ylabel(shortened(", ".join(settings), 44))
        return
    x = np.array([each.pop(along) for each in candidates], dtype=float)
    curves: dict[str, list[int]] = {}
    for at in ranked:
        curves.setdefault(_describe(candidates[at]), []).append(at)
    drawn = sorted(list(curves)[: len(SERIES)], key=lambda name: min(curves[name]))
    for name, colour in zip(drawn, SERIES, strict=False):
        on = sorted(curves[name], key=x.__getitem__)
        marker = "o" if len(on) <= _MOST_MARKERS else ""
        ax.plot(
            x[on], risks[on], marker=marker, markersize=3.5, color=colour, label=shortened(name, 36)
        )
        ax.vlines(x[on], lows[on], highs[on], colour, linewidth=1, alpha=0.35)
    visible = np.concatenate([curves[name] for name in drawn])
    rough = visible[~exact[visible]]
    if 0 < len(rough) < len(visible):
        hollow: dict[str, Any] = {"markersize": 4, "markerfacecolor": "white", "color": SERIES[0]}
        ax.plot(x[rough], risks[rough], "o", label="approximate", **hollow)
    ax.plot(x[best], risks[best], "o", color=HIGHLIGHT, markersize=7.5, zorder=4)
    if np.nanmax(risks[visible]) > _WIDE * risks[best] > 0:
        ax.set_yscale("log")
    remark = f"Best: {shortened(_describe({along: x[best]}), 40)}"
    remark += f". Top {len(drawn)} of {len(curves):,} curves" * (len(curves) > len(drawn))
    remark += ". Bars: ± 1 standard error" * (errors is not None)
    dress(ax, shortened(along, 40), scale.label, suffix=scale.suffix, remark=remark)
    _scale_settings(ax, x)


def _varied(candidates: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The settings that differ between candidates, without step names unless those are needed."""
    names = dict.fromkeys(name for params in candidates for name in params)
    varied = [n for n in names if len({repr(params.get(n, ...)) for params in candidates}) > 1]
    ends = [name.rpartition("__")[2] for name in varied]
    short = {n: end if ends.count(end) == 1 else n for n, end in zip(varied, ends, strict=True)}
    return [{short[n]: params[n] for n in varied if n in params} for params in candidates]


def _numeric_setting(candidates: list[dict[str, Any]]) -> str | None:
    def is_number(value: Any) -> bool:
        return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)

    numeric = [n for n in candidates[0] if all(is_number(params.get(n)) for params in candidates)]
    return max(numeric, key=lambda n: len({params[n] for params in candidates}), default=None)


def _describe(params: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {_value(value)}" for name, value in params.items())


def _value(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _scale_settings(ax: Axes, x: Floats) -> None:
    values = np.unique(x)
    positive, steps = values[values > 0], np.diff(values)
    logarithmic = (
        values[0] >= 0 and positive[-1] >= _WIDE * positive[0] and steps.max() > 2 * steps.min()
    )
    if logarithmic and values[0] == 0:
        # Zero has no logarithm, so it gets a linear stretch of its own at the left.
        first, last = math.floor(math.log10(positive[0])), math.floor(math.log10(positive[-1]))
        stride = (last - first) // 5 + 1
        ax.set_xscale("symlog", linthresh=10.0**first, linscale=stride)
        ax.set_xticks([0, *10.0 ** np.arange(first, last + 1, stride)])
    elif logarithmic:
        ax.set_xscale("log")
    number_ticks(ax.xaxis)
    if not logarithmic and (values % 1 == 0).all():
        ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
