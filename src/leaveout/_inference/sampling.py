"""Estimating a total from a few of its terms, drawn in proportion to how large they can be."""

import numpy as np

from leaveout._types import Floats, Ints


def proportional_sample(sizes: Floats, count: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """About `count` distinct positions of positive size, and the chance that each had."""
    chances = (sizes > 0).astype(float)
    if chances.sum() > count:
        # The largest sizes are certain to be drawn, and the rest share what is left of the count.
        ranked = np.sort(sizes)[::-1]
        scales = (count - np.arange(count)) / np.cumsum(ranked[::-1])[::-1][:count]
        chances = np.minimum(1, sizes * scales[np.argmax(scales * ranked[:count] <= 1)])
    order = rng.permutation(len(sizes))
    marks = np.floor(np.r_[0, np.cumsum(chances[order])] + rng.random())
    drawn = np.sort(order[np.diff(marks) > 0])
    return drawn, chances[drawn]


def estimated_total(terms: Floats, chances: Floats) -> tuple[float, float]:
    """Horvitz and Thompson's unbiased estimate, and a cautious standard error."""
    scaled = terms / chances
    return float(scaled.sum()), float(np.sqrt((1 - chances) @ scaled**2))
