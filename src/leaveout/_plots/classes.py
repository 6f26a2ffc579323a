"""A classifier's held-out confusion and calibration. Rows are weighted as they are in the risk.

Observed and predicted classes are given by their position in `classes`.
"""

import numpy as np
from matplotlib.axes import Axes

from leaveout._plots.labels import distinct_labels, keep_literal, shortened
from leaveout._plots.style import ACCENT, SHADES, add_diagonal, compact, dress
from leaveout._types import Floats, Ints

_MOST_CLASSES = 12
_BINS = 10
_Z = 1.96


def draw_confusion(
    ax: Axes, classes: np.ndarray, observed: Ints, predicted: Ints, weights: Floats | None
) -> None:
    """Count rows by observed and predicted class, shaded by their share of the observed class."""
    totals = np.bincount(observed, weights, len(classes))
    shown = np.sort(np.argsort(-totals, kind="stable")[:_MOST_CLASSES])
    n_shown, cut = len(shown), len(shown) < len(classes)
    # All classes that are not shown share one more place.
    place = np.full(len(classes), n_shown)
    place[shown] = np.arange(n_shown)
    cells = place[observed] * (n_shown + 1) + place[predicted]
    counts = np.bincount(cells, weights, (n_shown + 1) ** 2).reshape(n_shown + 1, -1)
    counts = counts[:n_shown, : n_shown + cut]
    shares = counts / np.where(totals > 0, totals, 1)[shown, None]
    edges = [np.arange(size + 1) - 0.5 for size in counts.shape[::-1]]
    ax.pcolormesh(*edges, shares, cmap=SHADES, vmin=0, vmax=1, edgecolors="white", linewidth=1)
    ax.set_ylim(n_shown - 0.5, -0.5)
    size = "medium" if n_shown <= 5 else "small" if n_shown <= 7 else "x-small"
    for (row, column), count in np.ndenumerate(counts):
        if count or n_shown <= 5:
            text = _brief(count.item(), n_shown)
            colour = "white" if shares[row, column] > 0.65 else "#1b2733"
            ax.text(column, row, text, ha="center", va="center", fontsize=size, color=colour)
    labels = distinct_labels(classes[shown], 14)
    across = labels + ["(others)"] * cut
    slanted = max(map(len, across)) * len(across) > 28
    ax.set_xticks(range(len(across)), across, fontsize=size)
    if slanted:
        for label in ax.get_xticklabels():
            label.set(rotation=40, ha="right", rotation_mode="anchor")
    ax.set_yticks(range(n_shown), labels, fontsize=size)
    keep_literal(*ax.get_xticklabels(), *ax.get_yticklabels())
    remarks = [f"The {n_shown} commonest of {len(classes):,} classes"] * cut
    remarks += ["Sums of weights"] * (weights is not None)
    dress(ax, "Predicted", "Observed", grid="", remark=". ".join(remarks))
    ax.spines[:].set_visible(False)


def draw_calibration(
    ax: Axes, classes: np.ndarray, observed: Ints, probabilities: Floats, weights: Floats | None
) -> None:
    """Set stated probabilities against how often they came true, with 95% Wilson intervals.

    The probability is that of the second of two classes, or with more that of the likeliest.
    """
    if len(classes) == 2:
        stated, happened = probabilities[:, 1], observed == 1
        name = shortened(classes[1], 14)
        labels = f"Predicted probability of “{name}”", f"Share observed as “{name}”"
    else:
        stated, happened = probabilities.max(axis=1), observed == probabilities.argmax(axis=1)
        labels = "Probability given to the likeliest class", "Share that were that class"
    weights = np.ones(len(observed)) if weights is None else weights
    # The nudge keeps 0.3, which a vote gives as 0.3 or 0.2999..., in one bin.
    bins = np.clip(stated * _BINS + 1e-9, 0, _BINS - 1).astype(np.intp)
    sums = np.array([np.bincount(bins, weights * v) for v in (1, weights, stated, happened)])
    mass, squares, stated_sum, happened_sum = sums[:, sums[0] > 0]
    share, n = happened_sum / mass, mass**2 / squares
    centre = (n * share + _Z**2 / 2) / (n + _Z**2)
    reach = _Z * np.sqrt(n * share * (1 - share).clip(0) + _Z**2 / 4) / (n + _Z**2)
    x = 100 * stated_sum / mass
    ax.vlines(x, 100 * (centre - reach), 100 * (centre + reach), ACCENT, alpha=0.35, linewidth=1.5)
    ax.scatter(x, 100 * share, 14 + 70 * mass / mass.max(), ACCENT, linewidths=0, zorder=3)
    add_diagonal(ax, 0, 100)
    dress(ax, *labels, suffix="%")
    ax.set(xticks=range(0, 101, 25), yticks=range(0, 101, 25))


def _brief(count: float, n_classes: int) -> str:
    """A count that fits its cell."""
    if n_classes <= 3 and count >= 100:
        return f"{count:,.0f}"
    if n_classes > 7 and 1000 <= count < 999_500:
        return f"{count / 1000:.0f}k"
    return compact(count, 2)
