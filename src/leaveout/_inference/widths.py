"""How far the target of a new row may lie from its prediction, going by the held-out errors.

An error is divided by the mean error on its side (above or below) among like predictions. One
quantile of those ratios then serves every row. The arrays that `learn_widths` gives are stored.
"""

import numpy as np
from scipy import sparse

from leaveout._types import Floats, Ints, Mask

_KNOTS = 33
# A knot's mean takes in about this many times units ** (2/3) units.
_WINDOW = 1.5
# As many units' worth of a wider mean steady each local one.
_PRIOR = 4.0
_TINY = 1e-150


def learn_widths(
    predictions: Floats, targets: Floats, weight: Floats, units: Ints
) -> dict[str, Floats]:
    """Learn from the held-out predictions of one target. `units` are codes from 0."""
    order = np.argsort(predictions, kind="stable")
    predictions, errors, units = predictions[order], (targets - predictions)[order], units[order]
    members = sparse.csr_array((weight[order], (units, np.arange(len(order)))))
    n_units = _effective_count(members.sum(axis=1))
    members *= n_units / members.sum()
    weight, sizes = members.sum(axis=0), abs(errors)
    ranks = (weight.cumsum() - weight / 2) / n_units
    knots = np.unique(np.interp(np.linspace(0, 1, _KNOTS), ranks, predictions))

    window, typical = _WINDOW * n_units ** (2 / 3), max(float(weight @ sizes) / n_units, _TINY)
    apart = abs(ranks[:, None] - np.interp(knots, predictions, ranks)) * n_units / window
    near = np.maximum(1 - apart, 0)
    # Rows with one prediction get held-out ones in the order of their errors. Keep them together.
    near[abs(predictions[:, None] - knots) <= 4 * typical / window] = 1

    def local_mean(values: Floats, counted: Floats | Mask, prior: Floats | float) -> Floats:
        """At each knot: without each unit in turn, and last with all."""
        sums = (members @ (near * part[:, None]) for part in (values * counted, counted))
        total, count = (np.vstack([own.sum(axis=0) - own, own.sum(axis=0)]) for own in sums)
        return (total + _PRIOR * prior) / (count + _PRIOR)

    both = local_mean(sizes, np.ones(len(sizes)), typical)
    scales = np.stack([local_mean(sizes, side, both) for side in (errors < 0, errors > 0)])
    place = np.interp(predictions, knots, np.arange(len(knots)))
    left, right = scales[(errors > 0) * 1, units, np.array([place, np.ceil(place)], np.intp)]
    ratios = sizes / (left + (right - left) * (place % 1))

    order = np.argsort(ratios)
    shares = weight[order].cumsum() / n_units
    # A new row may be worse than all; the more alike a unit's rows, the likelier that is.
    centred = (shares - weight[order] / n_units / 2 - 0.5)[np.argsort(order)]
    alike = np.sum((members @ centred) ** 2) / max(np.sum((weight * centred) ** 2), _TINY)
    count = max(_effective_count(weight) / max(alike, 1), n_units)
    return {
        "knots": knots,
        "scales": scales[:, -1].copy(),
        "ratios": ratios[order],
        "levels": shares * count / (count + 1),
        "highest_level": np.array(len(order) / (len(order) + 1)),
        "floor": np.array(0.0 if targets.min() >= 0 else -np.inf),
    }


def interval_ends(widths: dict[str, Floats], predictions: Floats, level: float) -> Floats:
    """The (2, rows) low and high ends. They are infinite if too few errors were seen."""
    enough = level <= widths["highest_level"] + 1e-9
    ratio = np.interp(level, widths["levels"], widths["ratios"]) if enough else np.inf
    below, above = (ratio * np.interp(predictions, widths["knots"], s) for s in widths["scales"])
    floor = np.minimum(widths["floor"], predictions) if enough else -np.inf
    return np.stack([np.maximum(predictions - below, floor), predictions + above])


def _effective_count(weight: Floats) -> float:
    return float(1 / np.sum((weight / weight.sum()) ** 2))
