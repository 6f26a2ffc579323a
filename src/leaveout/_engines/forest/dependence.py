"""What leaving out a second unit does, read from trees that lack both.

For any one pair the trees' own noise swamps the change. Summed over all pairs to first order, with
no tree set against itself, the noise cancels.
"""

import numpy as np

from leaveout._data.row_sets import RowSets
from leaveout._engines.base import Dependence
from leaveout._types import Floats, Ints

TREES = 200
_MOST_ROWS = 1_000


def sampled_units(units: RowSets, random: np.random.Generator) -> RowSets:
    """Some folds, or rows. Units depend on each other more in a sample, so that is cautious."""
    return units.select(np.sort(random.permutation(len(units))[:_MOST_ROWS]))


def dependence(
    outputs: Floats, targets: Floats, weights: Floats, bags: Ints, units: RowSets
) -> Dependence:
    """From (trees, rows of `units`, outputs) `outputs`, and (trees, units) counts of draws."""
    lacks, n_rows, weights = bags == 0, len(weights), weights[units.rows]
    out = lacks[:, units.owners]
    shares = out / out.sum(axis=0).clip(1)
    held_out = np.einsum("tr,tro->ro", shares, outputs)
    outputs -= held_out
    errors, starts = held_out - targets, units.bounds[:-1]
    losses = (errors**2).sum(axis=1)
    losses = weights * (losses - weights @ losses / max(weights.sum(), 1e-300))
    variance = (np.add.reduceat(losses, starts) ** 2).sum()
    # A unit's loss without another is the sum over trees of its pull times the other's absence.
    pulls = np.add.reduceat(
        2 * weights * shares * np.einsum("tro,ro->tr", outputs, errors), starts, 1
    )
    products = pulls @ (lacks / lacks.mean(axis=0).clip(1e-9) - 1).T
    np.fill_diagonal(products, 0)
    covariance = max(0.0, (products * products.T).sum() / variance) if variance > 0 else 0.0
    # How a tree's mean output follows the mean target of its bag.
    drawn = bags[:, units.owners]
    mix = drawn @ targets / drawn.sum(axis=1, keepdims=True).clip(1)
    levels = np.einsum("tr,tro->to", out, outputs) / out.sum(axis=1, keepdims=True).clip(1)
    slopes = np.linalg.lstsq(mix - mix.mean(axis=0), levels, rcond=1e-6)[0]
    return Dependence(covariance, (mix.mean(axis=0) @ slopes - slopes) / (n_rows - 1))
